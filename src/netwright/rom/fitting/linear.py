"""The two methods without motion, which every other has to beat.

Both use the modes of the proper orthogonal decomposition (POD). Interpolation keeps all that
matter, with splines through their coefficients, and so equals a spline through the snapshots.
POD regresses the coefficients by kernels, which can follow smooth data further and average noise.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.candidate import (
    Candidate,
    Trial,
    affine_weights,
    judge,
    principal_components,
    trial_of,
)
from netwright.rom.fitting.parts import PodModes, affine
from netwright.rom.fitting.problem import Problem
from netwright.rom.regression.interpolation import Table
from netwright.rom.regression.spline_misses import spline_misses

_RANKS = (128, 1024)  # the second only if the first loses something
_MOST_REGRESSED = 256  # modes
_ROUNDING = 1e-13  # of the first singular value
_LOST = 0.01  # by dropping modes, as a share of the interpolation's own error


@dataclass(frozen=True)
class Decomposition:
    scores: Floats  # (n, k), on orthonormal directions
    losses: Floats  # (k,): the mean relative error, beyond the noise, of the first 1, 2, ... modes

    @staticmethod
    def of(problem: Problem, most: int) -> "Decomposition":
        data = problem.data
        weighted = data.u - data.u.mean(0)
        if data.weights is not None:
            weighted *= np.sqrt(data.weights)
        weighted = weighted.reshape(len(weighted), -1)
        weighted /= data.norms[:, None]
        scores = principal_components(weighted, most, _ROUNDING)
        tails = np.cumsum(np.pad(scores[:, :0:-1] ** 2, ((0, 0), (1, 0))), 1)[:, ::-1]
        if scores.shape[1] == most:
            rest = np.einsum("nx,nx->n", weighted, weighted) - (scores**2).sum(1)
            tails += np.where(rest > 1e-13 * (scores**2).sum(1), rest, 0)[:, None]
        clean = np.maximum(tails - (data.noise_energy / data.norms**2)[:, None], 0.02 * tails)
        return Decomposition(scores * data.norms[:, None], np.sqrt(clean).mean(0))

    def rank_for(self, loss: float) -> int:
        return min(int((self.losses > loss).sum()) + 1, len(self.losses))


def interpolation_trial(problem: Problem, most: int) -> tuple[Trial, Decomposition]:
    """With up to `most` modes."""
    points, holdout = problem.points, problem.holdout
    for rank in _RANKS:
        modes = Decomposition.of(problem, min(rank, most))
        table = Table.of(points, modes.scores)
        misses = spline_misses(points, modes.scores, table, holdout)
        sizes = np.linalg.norm(misses.total, axis=1) / problem.data.norms[holdout.rows]
        loss = _LOST * float(sizes @ holdout.shares)
        if modes.losses[-1] <= loss or len(modes.losses) < rank:
            break
    rank = modes.rank_for(loss)
    regressor = replace(table, values=table.values[..., :rank]).interpolant()
    candidate = _candidate(problem, "interpolation", modes.scores[:, :rank])
    misses = misses._replace(total=misses.total[:, :rank])
    return trial_of(problem, candidate, regressor, misses, thorough=True), modes


def pod_trial(problem: Problem, modes: Decomposition, rank: int, *, search: bool) -> Trial:
    """A thorough trial with `rank` modes, or more while dropping the others limits it."""
    most = min(len(modes.losses), _MOST_REGRESSED)
    while True:
        candidate = _candidate(problem, "pod", modes.scores[:, : min(rank, most)])
        trial = judge(problem, candidate, thorough=True, search=search)
        if rank >= most or modes.losses[rank - 1] < trial.scores.min() / 5:
            return trial
        rank = max(2 * rank, modes.rank_for(trial.scores.min() / 30))


def _candidate(problem: Problem, method: str, scores: Floats) -> Candidate:
    data, rows = problem.data, problem.holdout.rows
    weights = affine_weights(scores, np.ones(len(scores), bool))
    modes = np.tensordot(weights, data.u, 1)
    # Products of the modes and of what they leave: errors then cost nothing on a large grid.
    products, crosses, rests = [], [], []
    for own, u in zip(modes.swapaxes(0, 1), data.u.swapaxes(0, 1), strict=True):
        rest = affine(scores[rows], own) - u[rows]
        weighted = own[1:] if data.weights is None else own[1:] * data.weights
        products.append(weighted @ own[1:].T)
        crosses.append(rest @ weighted.T)
        rests.append(data.energies(rest))
    noise = data.noise_energies
    sums = np.array(products), np.array(crosses), np.array(rests)
    measure = partial(_measured, *sums, weights[:, rows], noise)
    parts = (PodModes(modes, data.grid),)
    return Candidate(method, parts, scores, np.arange(len(scores)), measure=measure)


def _measured(
    products: Floats,
    crosses: Floats,
    rests: Floats,
    own_weights: Floats,
    noise: Floats,
    both: Floats,
    sizes: Ints,
) -> Floats:
    """A `Measure`. The modes have learnt a share of each snapshot's noise, which is put back."""
    out = []
    for size in sizes:
        cut = both * (np.arange(both.shape[-1]) < size)
        gaps = (cut - both[1])[:, None]
        energies = ((gaps @ products + 2 * crosses) * gaps).sum(-1) + rests
        learnt = np.clip(own_weights[0] + (cut * own_weights[1:].T).sum(-1), 0, 1)
        out.append(np.maximum(energies, 0).swapaxes(1, 2) + 2 * learnt[..., None] * noise)
    return np.array(out)
