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
from netwright.rom.fitting.problem import Level
from netwright.rom.fitting.transport.frames import Frame, energies_of, residual_of
from netwright.rom.fitting.transport.stencils import NormalEquations, Side
from netwright.rom.regression.tuning import Spectrum

_TYPICAL_RISE = 0.05  # between two nodes of a template, before the data have their say

_INDEPENDENT_ERRORS = {1: 100, 2: 30}  # that a snapshot's residual is taken to hold, by dimensions
_DAMPING = 1e-5
_HALVINGS = 3


def solve_templates(frames: list[Frame], level: Level, energies: Floats) -> list[Frame]:
    """`energies` are the snapshots' squared errors so far: one that fits badly counts less."""
    equations = _no_equations(frames, level)
    _add(equations, frames, level, _trust(energies), level.chunks())
    return _solved(frames, level, energies, equations)


def templates_without(
    frames: list[Frame], level: Level, energies: Floats, groups: list[Ints]
) -> Iterator[list[Frame]]:
    """The same, leaving out each group of snapshots in turn."""
    trust, equations = _trust(energies), _no_equations(frames, level)
    _add(equations, frames, level, trust, level.chunks())
    for rows in groups:
        rest = equations.copy()
        _add(rest, frames, level, -trust, (slice(i, i + 1) for i in rows))
        yield _solved(frames, level, energies, rest)


def _trust(energies: Floats) -> Floats:
    typical = 4 * np.mean(energies) + 1e-300
    return np.asarray(typical / np.maximum(energies, typical))


def _offsets(frames: list[Frame]) -> Ints:
    """Where each frame's unknowns start. They run over its nodes, and within one over its modes."""
    return np.cumsum([0, *(frame.templates[..., 0].size for frame in frames)])


def _no_equations(frames: list[Frame], level: Level) -> NormalEquations:
    reach = frames[0].reach if len(frames) == 1 else None
    size, modes = int(_offsets(frames)[-1]), len(frames[0].templates)
    return NormalEquations.empty(size, level.u.shape[1], reach, modes)


def _add(
    equations: NormalEquations,
    frames: list[Frame],
    level: Level,
    trust: Floats,
    chunks: Iterator[slice],
) -> None:
    """Add what the snapshots in `chunks` say, each as often as its `trust`."""
    offsets = _offsets(frames).tolist()
    for rows in chunks:
        sides = [
            Side(frame.stencil(rows, level.grid), frame.amplitudes[rows].copy(), offset)
            for frame, offset in zip(frames, offsets, strict=False)
        ]
        equations.add(sides, level.u[rows], trust[rows, None] * level.point_weights)


def _solved(
    frames: list[Frame], level: Level, energies: Floats, equations: NormalEquations
) -> list[Frame]:
    offsets = _offsets(frames)
    smoothing = np.median(energies) / level.u[0].size / _TYPICAL_RISE**2
    smoothing = max(smoothing, 1e-9 * equations.diagonal.max(), 1e-12)
    for frame, offset in zip(frames, offsets, strict=False):
        modes = len(frame.templates)
        left, right = (
            offset + modes * nodes[:, None] + np.arange(modes) for nodes in frame.neighbours()
        )
        equations.tie(left.ravel(), right.ravel(), smoothing)
    equations.diagonal[:] += 1e-2 * smoothing
    blocks = np.split(equations.solution(), offsets[1:-1])
    return [
        replace(frame, templates=block.reshape(-1, *frame.templates.shape[::2]).swapaxes(0, 1))
        for frame, block in zip(frames, blocks, strict=True)
    ]


@dataclass(frozen=True)
class Prior:
    """Coefficients are a combination of the spectrum's leading vectors, plus a free remainder."""

    spectrum: Spectrum
    unknowns: int  # the most in the combination, over all coefficients
    nugget: float = 1e-10


def linearise(frames: list[Frame], level: Level, residual: Floats) -> tuple[Floats, Floats]:
    """JᵀJ (n, k, k) and Jᵀr (n, k) for each snapshot."""
    return frames[0].linearised(frames[1:], level, residual)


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
    energies, start = energies_of(residual, level) + 1e-14 * level.norms**2, coefficients_of(frames)
    hessians, gradients = linearise(frames, level, residual)
    precisions = 2 * _INDEPENDENT_ERRORS[level.grid.dimensions] / (energies + np.median(energies))
    move = _newton(start, hessians, gradients, energies, precisions, plausible(frames), prior)
    residual, rows = residual.copy(), np.arange(len(start))
    for attempt in range(_HALVINGS + 2):
        frames = with_coefficients(frames, start + move)
        residual[rows] = residual_of(frames, level, rows)
        after = energies_of(residual[rows], level)
        rows = rows[after > 1.1 * energies[rows] + 0.2 * energies.mean()]
        if not len(rows):
            break
        move[rows] *= 0.4 * (attempt < _HALVINGS)
    return frames, residual


def _newton(
    start: Floats,
    hessians: Floats,
    gradients: Floats,
    energies: Floats,
    precisions: Floats,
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
