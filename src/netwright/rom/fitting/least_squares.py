"""The two halves of the alternating least squares that fits frames to snapshots.

`solve_templates` freezes the maps and amplitudes, which leaves a linear problem. `step` freezes
the templates, and takes a damped Gauss-Newton step on the coefficients of all snapshots at once.

A snapshot alone leaves some coefficients open: where two waves overlap, or one has left the domain.
A prior that is smooth in the parameters fills those in, and fades where the data decide.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from netwright.arrays import Floats, Ints
from netwright.jit import compiled
from netwright.rom.fitting.frames import Frame, energies_of, residual_of
from netwright.rom.fitting.problem import Level
from netwright.rom.tuning import Spectrum

_TYPICAL_RISE = 0.05  # between two nodes of a template, before the data have their say

_INDEPENDENT_ERRORS = 100  # that a snapshot's residual is taken to hold
_DAMPING = 1e-5
_HALVINGS = 3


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


@dataclass(frozen=True)
class Prior:
    """Coefficients are a combination of the spectrum's leading vectors, plus a free remainder."""

    spectrum: Spectrum
    unknowns: int  # the most in the combination, over all coefficients
    nugget: float = 1e-10


def linearise(frames: list[Frame], level: Level, residual: Floats) -> tuple[Floats, Floats]:
    """JᵀJ (n, k, k) and Jᵀr (n, k) for each snapshot."""
    pairs, hessians, gradients = [(frame.part(), frame.coefficients) for frame in frames], [], []
    for rows in level.chunks():
        blocks = [part.differentiate(values[rows], level.grid) for part, values in pairs]
        jacobian = np.concatenate(blocks, -1) if len(blocks) > 1 else blocks[0]
        jacobian = jacobian.reshape(len(jacobian), -1, jacobian.shape[-1])
        hessians.append(jacobian.swapaxes(1, 2) @ jacobian)
        gradients.append((residual[rows].reshape(len(jacobian), 1, -1) @ jacobian)[:, 0])
    return np.concatenate(hessians), np.concatenate(gradients)


def coefficients_of(frames: list[Frame]) -> Floats:
    return np.hstack([frame.coefficients for frame in frames])


def with_coefficients(frames: list[Frame], coefficients: Floats) -> list[Frame]:
    splits = np.cumsum([frame.coefficients.shape[1] for frame in frames])[:-1]
    blocks = np.split(coefficients, splits, 1)
    return [frame.with_coefficients(block) for frame, block in zip(frames, blocks, strict=True)]


def plausible(frames: list[Frame]) -> Floats:
    return np.concatenate([np.append(f.plausible(), np.ones(len(f.templates))) for f in frames])


def step(
    frames: list[Frame], level: Level, residual: Floats, prior: Prior
) -> tuple[list[Frame], Floats]:
    """The frames after one step, and their residual."""
    energies, start = energies_of(residual) + 1e-14 * level.norms**2, coefficients_of(frames)
    move = _newton(start, *linearise(frames, level, residual), energies, plausible(frames), prior)
    residual, rows = residual.copy(), np.arange(len(start))
    for attempt in range(_HALVINGS + 2):
        frames = with_coefficients(frames, start + move)
        residual[rows] = residual_of(frames, level, rows)
        rows = rows[energies_of(residual[rows]) > 1.1 * energies[rows] + 0.2 * energies.mean()]
        if not len(rows):
            break
        move[rows] *= 0.4 * (attempt < _HALVINGS)
    return frames, residual


def _newton(
    start: Floats,
    hessians: Floats,
    gradients: Floats,
    energies: Floats,
    ranges: Floats,
    prior: Prior,
) -> Floats:
    count, size = start.shape
    spectrum = prior.spectrum
    rank = min(prior.unknowns // size, len(spectrum.values) - 1)
    nugget = max(float(spectrum.values[rank:].sum()) / count, prior.nugget)
    rank = min(rank, int(np.count_nonzero(spectrum.values > 0.1 * nugget)))
    basis, values = spectrum.basis[:, :rank], spectrum.values[:rank]
    features = np.column_stack([np.full(count, 10.0), basis * np.sqrt(values)])

    # The prior's covariance between coefficients: as seen, plus room to explain the residual.
    centred = start - start.mean(0)
    smooth = basis.T @ centred
    rough = centred - basis @ smooth
    covariance = (smooth.T / (values + nugget) @ smooth + rough.T @ rough / nugget) / count
    mean_hessian = hessians.mean(0)
    covariance += np.linalg.inv(mean_hessian / (100 * energies.mean()) + np.diag(ranges**-2))
    variances, axes = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 1e-15 * variances[-1])
    root, current = axes * np.sqrt(variances), centred @ axes / np.sqrt(variances)

    precisions = 2 * _INDEPENDENT_ERRORS / (energies + np.median(energies))
    damped = hessians + _DAMPING * mean_hessian * min(
        1, 1e3 * energies.mean() / (mean_hessian.diagonal() @ ranges**2 + 1e-100)
    )
    stiffness, turns = np.linalg.eigh(root.T @ damped @ root * precisions[:, None, None])
    stiffness = np.maximum(stiffness, 0)
    # In each snapshot's own axes its free remainder drops out of the equations.
    pull = stiffness * np.einsum("nka,nk->na", turns, current)
    pull += np.einsum("nka,nk->na", turns, gradients @ root) * precisions[:, None]
    give = 1 / (1 + nugget * stiffness)
    weights = turns * (stiffness * give)[:, None] @ turns.swapaxes(1, 2)
    target = np.einsum("nka,na->nk", turns, pull * give).T @ features

    matrix = np.zeros((size, rank + 1, size, rank + 1))
    for k in range(size):
        weighted = (weights[:, k, k:, None] * features[:, None]).reshape(count, -1)
        matrix[k, :, k:] = (features.T @ weighted).reshape(rank + 1, size - k, rank + 1)
    flat = matrix.reshape(target.size, target.size)
    flat[np.diag_indices(len(flat))] += 1 + 1e-13 * flat.diagonal()
    factor = cho_factor(flat.T, lower=True, overwrite_a=True, check_finite=False)
    trend = features @ cho_solve(factor, target.ravel(), check_finite=False).reshape(size, -1).T
    moved = give * (nugget * pull + np.einsum("nka,nk->na", turns, trend))
    return np.asarray((np.einsum("nka,na->nk", turns, moved) - current) @ root.T)
