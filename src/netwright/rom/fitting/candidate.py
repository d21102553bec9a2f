"""Reduced descriptions of the snapshots, and their errors on those held out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.rom.fitting.parts import AffinePart, Part, evaluate_all
from netwright.rom.fitting.problem import Problem
from netwright.rom.regression.holdout import Misses
from netwright.rom.regression.kernels import Ensemble, Regression, Regressor
from netwright.rom.regression.spline_misses import least_ratios
from netwright.rom.regression.tuning import Hyperparameters

SIZE_EXPONENT = 0.12  # twice the coefficients must divide the error by 2 to this power
_SLACK = 1.05  # a smaller size is preferred if its error is within this factor of the least
_NEGLIGIBLE = 1e-6
_ROUNDING = 1e-12
_ENOUGH_HELD_OUT = 20
_NOISY = 1e-4
_KERNEL_GAIN = 1.4  # empirical: how much more than a spline a kernel gains as a hole closes
_LEAST_LIKELIHOOD = 0.05  # of a regression in a mean, over that of the best
_SIZES = np.array([*range(1, 9), *range(10, 21, 2), *np.geomspace(24, 3072, 29).round()], int)

# From the held-out rows' coefficients (2, rows, k), predicted and exact, and some sizes to cut them
# to, the squared errors (sizes, 2, rows, fields).
Measure = Callable[[Floats, Ints], Floats]


@dataclass(frozen=True)
class Candidate:
    """`parts` give each snapshot from its row of `coefficients`: centred, the weightiest first."""

    method: str
    parts: tuple[Part, ...]
    coefficients: Floats
    rows: Ints  # the snapshots that have coefficients, in increasing order
    # The parts as they would be without each of some groups of rows.
    without: Callable[[list[Ints]], Iterator[tuple[Part, ...]]] | None = None
    measure: Measure | None = None  # if there is a faster way than to evaluate the parts
    # Held-out predictions of some rows for a figure, if coefficients alone cannot give them.
    shown: Callable[[Ints], Floats] | None = None


@dataclass(frozen=True)
class Trial:
    """A candidate cut to each of several sizes. Errors are means over held-out snapshots."""

    candidate: Candidate
    regressor: Regression
    predicted: Floats  # the coefficients of the held-out snapshots, as regression gave them
    sizes: Ints
    scores: Floats  # without noise, over the distance from the background: offsets have no say
    floors: Floats  # the part of `scores` that exact coefficients would leave
    errors: Floats  # with the noise, relative to the snapshots as given
    reductions: Floats  # the part of `errors` that exact coefficients would leave
    by_row: Floats  # (sizes, 2, rows): the two, for each held-out snapshot
    near: Floats  # (2, rows): `Misses.near`, over the size of the row's own miss

    @staticmethod
    def of(
        problem: Problem,
        candidate: Candidate,
        regressor: Regression,
        predicted: Floats,
        sizes: Ints,
        energies: Floats,
        near: Floats,
    ) -> "Trial":
        """From `energies` as a `Measure` gives them."""
        data, rows, shares = problem.data, problem.holdout.rows, problem.holdout.shares
        clean = without_noise(energies, data.noise_energies)
        scores = np.sqrt(clean.sum(-1)) / data.norms[rows] @ shares
        noisy = clean + data.noise_energies
        sums, counts = relative_errors(noisy, energies_as_given(problem), problem.owners)
        errors = sums @ shares / max(float(counts @ shares), 1e-300)
        by_row = sums / np.maximum(counts, 1)
        figures = scores[:, 0], scores[:, 1], errors[:, 0], errors.min(1)
        return Trial(candidate, regressor, predicted, sizes, *figures, by_row, near)

    @property
    def choice(self) -> int:
        """The index of the size worth having."""
        method = self.candidate.method
        if method == "interpolation":
            return len(self.sizes) - 1
        if len(self.predicted) < _ENOUGH_HELD_OUT:
            return self._needed
        # A few large misses, which are the least sure, must not hide what most snapshots gain.
        typical = np.exp(np.log(self.by_row[:, 0] + _NEGLIGIBLE).mean(1))
        least = self._needed if method == "pod" else self._paying(self.scores + _NEGLIGIBLE)
        return max(least, self._paying(typical))

    def _paying(self, errors: Floats) -> int:
        return int(np.argmin(errors * self.sizes**SIZE_EXPONENT))

    @property
    def _needed(self) -> int:
        """Drop only what cannot matter."""
        is_pod = self.candidate.method == "pod"
        best = int(self.scores.argmin()) if self.scores.min() < 0.7 * self.scores[-1] else -1
        dropped = np.sqrt(np.maximum(self.floors**2 - self.floors[best] ** 2, 0))
        limit = self.scores[best] + (_ROUNDING if is_pod else _NEGLIGIBLE)
        return int(np.argmax((dropped <= limit / 4) & (self.scores <= _SLACK * limit)))

    @property
    def score(self) -> float:
        return float(self.scores[self.choice])

    @property
    def size(self) -> int:
        return int(self.sizes[self.choice])

    @property
    def floor(self) -> float:
        return float(self.floors.min())

    @property
    def is_regression(self) -> bool:
        """Whether a better regression would matter."""
        return self.floor < 0.8 * self.score


def linear_candidate(
    method: str, scores: Floats, table: Floats, rows: Ints, build: Callable[[Floats], AffinePart]
) -> Candidate:
    """`build` makes a part from the affine terms that best give `table` from `scores`."""
    everything = affine_weights(scores, np.ones(len(rows), bool))
    parts = (build(np.tensordot(everything, table, 1)),)
    return Candidate(method, parts, scores, rows, partial(_without, scores, table, rows, build))


def _without(
    scores: Floats,
    table: Floats,
    rows: Ints,
    build: Callable[[Floats], AffinePart],
    groups: list[Ints],
) -> Iterator[tuple[AffinePart, ...]]:
    for group in groups:
        kept = ~np.isin(rows, group)
        yield (build(np.tensordot(affine_weights(scores, kept | (not kept.any())), table, 1)),)


def affine_weights(scores: Floats, kept: Bools) -> Floats:
    """(1 + k, n): the combinations of rows that are their affine terms, by least squares."""
    shares, sizes = kept / kept.sum(), np.abs(scores).max(0) + 1e-100
    centre = shares @ scores
    slopes = np.linalg.pinv((scores - centre) / sizes * kept[:, None], 1e-10) / sizes[:, None]
    slopes -= np.outer(slopes.sum(1), shares)  # 0 but for rounding, which small scores magnify
    return np.vstack([shares - centre @ slopes, slopes])


def principal_components(data: Floats, most: int, least: float = 1e-9) -> Floats:
    """The scores (n, k) of `data` (n, m) on its k leading directions, for k up to `most`.

    Directions below `least` times the first are dropped.
    """
    if min(data.shape) > 4 * most + 20:  # first narrow it down by subspace iteration
        frame = np.random.default_rng(0).normal(size=(data.shape[1], 2 * most + 10))
        for _ in range(3):
            frame = np.linalg.qr(data.T @ np.linalg.qr(data @ frame)[0])[0]
        data = data @ frame
    elif data.shape[1] > 2 * len(data):
        data = np.transpose(np.linalg.qr(data.T, mode="r"))
    left, roots, _ = np.linalg.svd(data, full_matrices=False)
    rank = min(most, max(int(np.count_nonzero(roots > least * roots[0])), 1))
    return np.asarray(left[:, :rank] * roots[:rank])


def sizes_up_to(rank: int) -> Ints:
    return np.append(_SIZES[rank > _SIZES], rank)


def judge(
    problem: Problem, candidate: Candidate, *, thorough: bool = False, search: bool = False
) -> Trial:
    """With a regression by kernels. A thorough trial has every size, and a quick one the largest.

    With `search`, new kernels are sought; else those found so far serve.
    """
    tuner, known = problem.tuner.on(candidate.rows), candidate.coefficients
    options = [tuner.settings(known, search=False)]
    if search:
        options += [tuner.settings(known, search=True)]
    options += [tuner.common_settings(known)]
    among = problem.holdout.on(candidate.rows)

    def error(columns: Floats, settings: list[Hyperparameters]) -> float:
        return float(np.linalg.norm(among.misses(tuner, columns, settings).total, axis=1).mean())

    # A kernel has two settings for each parameter. Tuned to fewer trajectories, it flatters itself.
    is_checked = len(among.groups) >= 2 * problem.points.shape[1]
    if search and among.times and is_checked and candidate.method != "pod":
        options += filter(None, [tuner.settings_by(error, known)])
    options = [own for k, own in enumerate(options) if own not in options[:k]]
    regressors = [tuner.regressor(known, settings) for settings in options]
    least = _least_ratios(problem, candidate, regressors[0])
    misses = [among.misses(tuner, known, settings, least) for settings in options]
    fits = list(zip(regressors, misses, strict=True))
    quick = [trial_of(problem, candidate, *fit, thorough=False) for fit in fits]
    scores = np.array([trial.score for trial in quick]) + 1e-300
    best = int(scores.argmin())
    if not thorough:
        return quick[best]
    # Each trajectory is one observation of the error, whose scale is unknown.
    likelihoods = (scores[best] / scores) ** len(among.groups)
    fit = _averaged(fits, likelihoods) if among.times and not is_checked else fits[best]
    return trial_of(problem, candidate, *fit, thorough=True)


def _least_ratios(problem: Problem, candidate: Candidate, regressor: Regressor) -> Floats:
    """For the held-out rows that have coefficients. `regressor` gives those of all other rows."""
    points, holdout = problem.points, problem.holdout
    values = regressor(points)
    values[candidate.rows] = candidate.coefficients
    # POD competes with a spline through the same coefficients, so it gets no head start.
    gain = 1.0 if candidate.method == "pod" else _KERNEL_GAIN
    return least_ratios(points, values, holdout, gain)[:, np.isin(holdout.rows, candidate.rows)]


def _averaged(
    fits: list[tuple[Regressor, Misses]], likelihoods: Floats
) -> tuple[Regression, Misses]:
    """The weighted mean of those that may be the best. The greatest of the `likelihoods` is 1.

    A few trajectories cannot rank regressions that differ most where none was held out.
    """
    is_likely = likelihoods >= _LEAST_LIKELIHOOD
    if is_likely.sum() < 2:
        return fits[int(likelihoods.argmax())]
    regressors, misses = zip(*compress(fits, is_likely), strict=True)
    shares = likelihoods[is_likely] / likelihoods[is_likely].sum()
    total, near = (np.tensordot(shares, each, 1) for each in zip(*misses, strict=True))
    return Ensemble.of(regressors, shares), Misses(total, near)


def trial_of(
    problem: Problem,
    candidate: Candidate,
    regressor: Regression,
    misses: Misses,
    *,
    thorough: bool,
) -> Trial:
    """`misses` are those of the held-out rows that have coefficients."""
    rows, rank = problem.holdout.rows, regressor.size
    is_known = np.isin(rows, candidate.rows)
    exact, near = regressor(problem.points[rows]), np.ones((2, len(rows))) / np.sqrt(2)
    exact[is_known] = candidate.coefficients[np.searchsorted(candidate.rows, rows[is_known])]
    predicted = exact.copy()
    predicted[is_known] -= misses.total
    near[:, is_known] = misses.near / (np.linalg.norm(misses.total, axis=1) + 1e-300)
    sizes = sizes_up_to(rank) if thorough else np.array([rank])
    measure = candidate.measure or partial(_evaluated, problem, candidate, thorough)
    energies = measure(np.stack([predicted, exact]), sizes)
    return Trial.of(problem, candidate, regressor, predicted, sizes, energies, near)


def _evaluated(
    problem: Problem, candidate: Candidate, thorough: bool, both: Floats, sizes: Ints
) -> Floats:
    """A `Measure`, which evaluates the parts."""
    data, holdout, rank = problem.data, problem.holdout, both.shape[-1]
    # Modes from an SVD hold a snapshot's own direction, but the miss in its coefficients counts
    # that already. They must be solved again only where they would learn its noise.
    is_refitted = thorough if candidate.method == "transport" else data.noise.max() > _NOISY
    folds = (candidate.parts for _ in holdout.groups)
    refits = candidate.without(holdout.groups) if is_refitted and candidate.without else folds
    out, start = np.empty((len(sizes), *both.shape[:2], data.u.shape[1])), 0
    for rows, parts in zip(holdout.scored, refits, strict=True):
        own = slice(start, start := start + len(rows))
        for k, size in enumerate(sizes):
            cut = (both[:, own] * (np.arange(rank) < size)).reshape(-1, rank)
            values = evaluate_all(parts, cut, data.grid).reshape(2, len(rows), *data.u.shape[1:])
            out[k, :, own] = [_squared_errors(problem, v, rows, projects=thorough) for v in values]
    return out


def _squared_errors(problem: Problem, values: Floats, rows: Ints, *, projects: bool) -> Floats:
    """Of `values` for the snapshots `rows`: (rows, fields).

    With `projects` they are first given the bounds and totals, unless that harms them, as a
    finished model drops those that do.
    """
    data = problem.data
    plain = data.energies(values - data.u[rows])
    if not projects or problem.invariants.is_empty:
        return plain
    kept = problem.invariants.applied(values.copy(), problem.points[rows])
    return np.minimum(plain, data.energies(kept - data.u[rows]))


def energies_as_given(problem: Problem) -> Floats:
    """The held-out snapshots' squared distances (rows, fields) from the user's 0.

    One that nearly vanishes stands for queries beside it, which do not.
    """
    data, holdout = problem.data, problem.holdout
    rows, places = np.unique(
        np.column_stack([holdout.rows, holdout.neighbours]), return_inverse=True
    )
    energies = np.array([data.energies(data.u[k] - problem.zeros[:, None]) for k in rows])[places]
    return np.asarray(np.maximum(energies[:, 0], energies[:, 1:].min(1) / 4))


def by_owner(energies: Floats, owners: Ints) -> Floats:
    """Sum the last axis over the parts of each vector or complex field."""
    return np.add.reduceat(energies, np.flatnonzero(np.diff(owners, prepend=-1)), -1)


def relative_errors(energies: Floats, norms: Floats, owners: Ints) -> tuple[Floats, Ints]:
    """Each row's sum of its fields' relative errors, and their number. A field that is 0 has none.

    The squared errors `energies` are (..., rows, fields), and the squared `norms` (rows, fields).
    """
    errors, sizes = (np.sqrt(by_owner(squares, owners)) for squares in (energies, norms))
    counts = sizes > 1e-9 * sizes.max(0)
    return (errors / np.where(counts, sizes, np.inf)).sum(-1), counts.sum(-1)


def without_noise(energies: Floats, noise: Floats) -> Floats:
    """Take what their own noise adds off squared errors (..., rows, fields), as far as is sure."""
    mean = energies.mean(-2, keepdims=True)
    return np.asarray(energies * np.maximum(mean - noise, 0.02 * mean) / (mean + 1e-300))
