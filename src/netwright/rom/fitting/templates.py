"""The templates that fit best with the maps and amplitudes frozen: linear least squares."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from netwright.arrays import Floats, Ints
from netwright.jit import compiled
from netwright.rom.fitting.frame import Frame
from netwright.rom.fitting.problem import Level

_TYPICAL_RISE = 0.05  # between two nodes of a template, before the data have their say


def solve_templates(frames: list[Frame], level: Level, energies: Floats) -> list[Frame]:
    """`energies` are the snapshots' squared errors so far: one that fits badly counts less."""
    matrix, target = _normal_equations(frames, level, _trust(energies), level.chunks())
    return _solved(frames, level, energies, matrix, target)


def templates_without(
    frames: list[Frame], level: Level, energies: Floats, groups: list[Ints]
) -> Iterator[list[Frame]]:
    """The same, leaving out each group of snapshots in turn."""
    trust = _trust(energies)
    matrix, target = _normal_equations(frames, level, trust, level.chunks())
    for rows in groups:
        part = _normal_equations(frames, level, trust, (slice(i, i + 1) for i in rows))
        yield _solved(frames, level, energies, matrix - part[0], target - part[1])


def _trust(energies: Floats) -> Floats:
    typical = 4 * np.mean(energies) + 1e-300
    return np.asarray(typical / np.maximum(energies, typical))


def _offsets(frames: list[Frame]) -> Ints:
    """Where each frame's unknowns start. They run over its nodes, and within one over its modes."""
    return np.cumsum([0, *(frame.templates[..., 0].size for frame in frames)])


def _normal_equations(
    frames: list[Frame], level: Level, trust: Floats, chunks: Iterator[slice]
) -> tuple[Floats, Floats]:
    """The matrix's blocks on and above the diagonal, and the right-hand side."""
    offsets = _offsets(frames)
    matrix, target = np.zeros((offsets[-1], offsets[-1])), np.zeros((offsets[-1], level.u.shape[1]))
    for rows in chunks:
        sides = []
        for frame, offset in zip(frames, offsets, strict=False):
            stencil = frame.stencil(rows, level.grid)
            index = stencil.indptr.astype(np.int32), stencil.indices.astype(np.int32)
            amplitudes = np.ascontiguousarray(frame.amplitudes[rows] * np.sqrt(trust[rows, None]))
            sides.append((*index, stencil.data, amplitudes, int(offset)))
        u = level.u[rows] * np.sqrt(trust[rows, None, None])
        for k, side in enumerate(sides):
            _add_target(*side, u, target)
            for other in sides[k:]:
                _add_block(*side, *other, matrix)
    return matrix, target


def _solved(
    frames: list[Frame], level: Level, energies: Floats, matrix: Floats, target: Floats
) -> list[Frame]:
    offsets = _offsets(frames)
    smoothing = np.median(energies) / level.u[0].size / _TYPICAL_RISE**2
    smoothing = max(smoothing, 1e-9 * matrix.diagonal().max(), 1e-12)
    for frame, offset in zip(frames, offsets, strict=False):
        roughness, modes = (
            (frame.differences().T @ frame.differences()).tocoo(),
            len(frame.templates),
        )
        for m in range(modes):
            rows, columns = (offset + modes * index + m for index in roughness.coords)
            matrix[rows, columns] += smoothing * roughness.data
    matrix[np.diag_indices(len(matrix))] += 1e-2 * smoothing
    factor = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    blocks = np.split(cho_solve(factor, target, check_finite=False), offsets[1:-1])
    return [
        replace(frame, templates=block.reshape(-1, *frame.templates.shape[::2]).swapaxes(0, 1))
        for frame, block in zip(frames, blocks, strict=True)
    ]


@compiled
def _add_target(
    starts: Ints,
    nodes: Ints,
    weights: Floats,
    amplitudes: Floats,
    offset: int,
    u: Floats,
    out: Floats,
) -> None:
    modes, size = amplitudes.shape[1], u.shape[2]
    for i in range(len(u)):
        for f in range(u.shape[1]):
            for m in range(modes):
                for cell in range(size):
                    value = amplitudes[i, m] * u[i, f, cell]
                    for a in range(starts[i * size + cell], starts[i * size + cell + 1]):
                        out[offset + nodes[a] * modes + m, f] += weights[a] * value


@compiled
def _add_block(
    starts: Ints,
    nodes: Ints,
    weights: Floats,
    amplitudes: Floats,
    offset: int,
    other_starts: Ints,
    other_nodes: Ints,
    other_weights: Floats,
    other_amplitudes: Floats,
    other_offset: int,
    out: Floats,
) -> None:
    modes, other_modes = amplitudes.shape[1], other_amplitudes.shape[1]
    size = (len(starts) - 1) // len(amplitudes)
    for i in range(len(amplitudes)):
        for m in range(modes):
            for k in range(other_modes):
                product = amplitudes[i, m] * other_amplitudes[i, k]
                for row in range(i * size, (i + 1) * size):
                    for a in range(starts[row], starts[row + 1]):
                        here, weight = offset + nodes[a] * modes + m, product * weights[a]
                        for b in range(other_starts[row], other_starts[row + 1]):
                            there = other_offset + other_nodes[b] * other_modes + k
                            out[here, there] += weight * other_weights[b]
