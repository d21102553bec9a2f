"""A damped Gauss-Newton step on the maps and amplitudes of all snapshots at once.

A snapshot alone leaves some coefficients open: where two waves overlap, or one has left the domain.
A prior that is smooth in the parameters fills those in, and fades where the data decide.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from netwright.arrays import Floats
from netwright.rom.fitting.frame import Frame, energies_of, residual_of
from netwright.rom.fitting.problem import Level
from netwright.rom.regression.spectrum import Spectrum

_INDEPENDENT_ERRORS = 100  # that a snapshot's residual is taken to hold
_DAMPING = 1e-5
_HALVINGS = 3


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
