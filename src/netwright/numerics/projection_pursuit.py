"""Fit a function on [−1, 1]ᵈ by a plane plus polynomials gₖ(wₖ·u) that take few linear pieces.

Within εₖ, gₖ takes about Iₖ/(4√εₖ) pieces, with Iₖ = ∫√|gₖ″|. If the fit misses by δ and the εₖ
share the rest of a tolerance in the best way, that makes

    (Σ Iₖ^(2/3))^(3/2) / (4√(tolerance − δ))

pieces, which is what the fit minimises. Directions are added greedily, and then all are moved by
Levenberg–Marquardt steps on least squares that are reweighted to have the same gradient. Nothing
here is part of a proof.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy  # it loads a subpackage, which is slow, only on first use
from numpy.polynomial import chebyshev

from netwright.arrays import Floats, Ints
from netwright.numerics.least_squares import plane_fit

LOSS = 1.3  # a proof of the distance gives about this many times the largest miss
_MOST_MISS, _LEAST_MISS = 0.25, 0.01  # the shares of the tolerance at which the misses are aimed
_MAX_COLUMNS = 2800
_PATIENT, _OVERTIME = 0.25, 1.8  # shares of the work, while no fit meets the tolerance
_HOPELESS = 1.6  # times the hinges allowed; more directions seldom bring a fit down so far
_OVERHEAD = 2e7  # of one solve, in the operations by which work is counted


@dataclass(frozen=True)
class RidgeSum:
    """plane[0] + plane[1:]·u + Σₖ Σⱼ series[k, j]·Tⱼ(directions[k]·u), where each |wₖ|₁ is 1.

    On the samples it is within `miss` of the function, and it should take about `pieces`.
    """

    directions: Floats
    series: Floats
    plane: Floats
    miss: float = math.inf
    pieces: float = math.inf

    def __call__(self, points: Floats) -> Floats:
        along = map(chebyshev.chebval, self.directions @ points.T, self.series)
        return np.asarray(sum(along, points @ self.plane[1:] + self.plane[0]))


@dataclass(frozen=True)
class _Solution:
    """The best coefficients for some directions, with the weighted `matrix` and `residual`."""

    fit: RidgeSum
    matrix: Floats
    factor: tuple[Floats, bool]
    residual: Floats
    loss: float


class _Problem:
    """Least squares on some of the samples, which are scaled so that they are of order 1."""

    def __init__(self, points: Floats, values: Floats, tol: float, degree: int) -> None:
        self._all, self.tol, self.degree, self.work = (points, values), tol, degree, 0.0
        self.points, self._values, self._taken = points[:0], values[:0], np.zeros(len(values), bool)
        self._emphasis = np.full(len(values), 2.0)
        angles = (np.arange(2 * degree + 12) + 0.5) * np.pi / (2 * degree + 12)
        self._lengths = np.sin(angles) * np.pi / len(angles)
        self._bends = chebyshev.chebval(np.cos(angles), chebyshev.chebder(np.eye(degree + 1), 2)).T

    def take(self, some: Ints) -> None:
        self._taken[some] = True
        self.points, self._values = (each[self._taken] for each in self._all)

    def _columns(self, directions: Floats) -> Floats:
        """(directions, degree − 1, points): the polynomials from T₂ on."""
        table = chebyshev.chebvander(directions @ self.points.T, self.degree)
        return np.moveaxis(table, 2, 1)[:, 2:]

    def roughness(self, fit: RidgeSum) -> Floats:
        """Each Iₖ."""
        return np.asarray(np.sqrt(abs(fit.series @ self._bends.T)) @ self._lengths)

    def pieces(self, fit: RidgeSum, error: float) -> float:
        """Those of polylines that together stay within `error` of the fit."""
        return float((self.roughness(fit) ** (2 / 3)).sum() ** 1.5 / 4 / math.sqrt(error))

    def judged(self, fit: RidgeSum, misses: Floats) -> RidgeSum:
        miss = float(abs(misses).max())
        left = self.tol - LOSS * miss
        pieces = self.pieces(fit, left) if left > 0.15 * self.tol else math.inf
        return replace(fit, miss=miss, pieces=pieces)

    def checked(self, fit: RidgeSum) -> RidgeSum:
        """As all the samples see it. Those that it misses most are used from now on."""
        misses = abs(self._all[1] - fit(self._all[0]))
        self.work += 40 * misses.size * fit.series.size
        worse = np.flatnonzero(misses > 1.05 * misses[self._taken].max(initial=0.0))
        self.take(worse[np.argsort(-misses[worse])[: 8 + len(self.points) // 8]])
        return self.judged(fit, misses)

    def reweigh(self, fit: RidgeSum) -> None:
        """Weights for the samples and for gₖ″², from the slopes of the pieces' logarithm at `fit`.

        A fit that is still far off is weighed for a tolerance that it could soon meet.
        """
        misses = abs(self._values - fit(self.points)) + 1e-300
        misses /= (largest := misses.max())
        weights = np.ones(len(misses))
        if largest < 2 * self.tol:  # Lawson's iteration, which leads towards the least largest miss
            weights = self._emphasis[self._taken] * misses
            weights = self._emphasis[self._taken] = 0.8 * weights / weights.mean() + 0.2
        self._weights = np.sqrt(weights / weights.sum())
        tol = max(self.tol, 0.1 * largest)
        aim = min(max(largest, _LEAST_MISS * tol), _MOST_MISS * tol)
        spread = float(np.sum((self._weights * misses) ** 2))
        price = aim * spread * (tol - LOSS * aim) / LOSS * min(2 * aim / largest, 1.0)
        curvatures = (fit.series @ self._bends.T) ** 2
        roughness = self.roughness(fit)
        typical = float(roughness.mean()) + 2.0 / len(roughness)
        curvatures[roughness == 0], roughness[roughness == 0] = (typical / 2) ** 4, typical
        curvatures += 0.03 * (roughness[:, None] / 2) ** 4 + 1e-4 * self.tol**2
        scales = price * roughness ** (-1 / 3) / max((roughness ** (2 / 3)).sum(), 2.0)
        bends, weights = self._bends[:, 2:], scales[:, None] * self._lengths * curvatures**-0.75
        self._penalties = (bends.T * weights[:, None]) @ bends

    def solve(self, directions: Floats) -> _Solution:
        directions = directions / abs(directions).sum(axis=1, keepdims=True)
        (count, d), size = self.points.shape, self.degree - 1
        columns = self._columns(directions).reshape(-1, count)
        matrix = np.vstack([np.ones(count), self.points.T, columns]) * self._weights
        gram, target = matrix @ matrix.T, self._values * self._weights
        self.work += _OVERHEAD + (count + len(gram) / 3) * len(gram) * (len(gram) + 300)
        for k, penalty in enumerate(self._penalties):
            own = slice(d + 1 + k * size, d + 1 + (k + 1) * size)
            gram[own, own] += penalty
        gram[np.diag_indices_from(gram)] *= 1 + 1e-15 * len(gram)
        factor = scipy.linalg.cho_factor(gram, check_finite=False)
        found = scipy.linalg.cho_solve(factor, matrix @ target, check_finite=False)
        residual, series = target - found @ matrix, found[d + 1 :].reshape(-1, size)
        loss = residual @ residual + np.einsum("ki,kij,kj", series, self._penalties, series)
        fit = RidgeSum(directions, np.pad(series, [(0, 0), (2, 0)]), found[: d + 1])
        return _Solution(self.judged(fit, residual / self._weights), matrix, factor, residual, loss)

    def _unexplained(self, known: _Solution, columns: Floats) -> tuple[Floats, Floats]:
        """Two factors of the part of the Gram matrix of `columns` that the fit already has."""
        shared = known.matrix @ columns.T
        self.work += 2 * shared.size * (len(self.points) + len(shared))
        return shared.T, scipy.linalg.cho_solve(known.factor, shared, check_finite=False).T

    def moved(self, known: _Solution, damping: float) -> tuple[_Solution, float]:
        """One Levenberg–Marquardt step on the directions, and the next damping."""
        directions, series = known.fit.directions, known.fit.series
        t = directions @ self.points.T
        slopes = chebyshev.chebval(t.T, chebyshev.chebder(series.T), tensor=False).T
        moves = self.points.T - np.sign(directions)[:, :, None] * t[:, None]
        jacobian = (moves * (slopes * self._weights)[:, None]).reshape(directions.size, -1)
        shared, solved = self._unexplained(known, jacobian)
        normal, pull = jacobian @ jacobian.T - shared @ solved.T, jacobian @ known.residual
        for _ in range(4):
            step = np.linalg.solve(normal + damping * known.loss * np.eye(len(pull)), pull)
            trial = self.solve(directions + step.reshape(directions.shape).clip(-0.3, 0.3))
            if trial.loss < known.loss:
                return trial, damping / 4
            damping *= 8
        return known, damping

    def improved(self, fit: RidgeSum, rounds: int, work: float) -> _Solution:
        """Up to so many rounds, each with new weights, while the `work` lasts."""
        damping = 1.0
        for turn in range(rounds):
            self.reweigh(fit)
            known = self.solve(fit.directions)
            before = known.loss
            for _ in range(2):
                if self.work < work:
                    known, damping = self.moved(known, damping)
            is_settled = known.loss > (0.996 if fit.pieces < math.inf else 0.9) * before
            if (turn and is_settled and known.fit.pieces >= 0.996 * fit.pieces) or self.work > work:
                break
            fit = known.fit
        return known

    def grown(self, fit: RidgeSum, pool: Floats, count: int) -> RidgeSum:
        """With the `count` directions of the pool that would help most, though not close ones."""
        fit = _with(fit, pool[:1])
        self.reweigh(fit)
        self._penalties, penalty = self._penalties[:-1], self._penalties[-1]
        directions = fit.directions[:-1]
        known, columns = self.solve(directions), self._columns(pool) * self._weights
        shared, solved = (
            each.reshape(*columns.shape[:2], -1)
            for each in self._unexplained(known, columns.reshape(-1, len(self.points)))
        )
        grams = columns @ columns.mT - shared @ solved.mT + penalty + 1e-13 * np.eye(len(penalty))
        self.work += columns.size * (self.degree + 300)
        pulls = columns @ known.residual
        gains = (np.linalg.solve(grams, pulls[:, :, None])[:, :, 0] * pulls).sum(axis=1)
        chosen, spacing = [], 3 / (len(directions) + count) ** (1 / (pool.shape[1] - 1))
        for _ in range(count):
            chosen.append(best := int(gains.argmax()))
            gains *= np.minimum(_apart(pool, pool[best : best + 1]) / spacing**2, 1)
        return _with(known.fit, pool[chosen])


def _apart(pool: Floats, directions: Floats) -> Floats:
    """The squared sine of the angle from each of the pool to the nearest of some directions."""
    a, b = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (pool, directions))
    return np.asarray(1 - ((a @ b.T) ** 2).max(axis=1))


def _filled(fit: RidgeSum, pool: Floats, count: int) -> RidgeSum:
    """With `count` more directions, each in the widest gap. This needs no solve."""
    for _ in range(count):
        fit = _with(fit, pool[[_apart(pool, fit.directions).argmax()]])
    return fit


def _with(fit: RidgeSum, directions: Floats) -> RidgeSum:
    """With more directions, whose polynomials are zero."""
    series = np.pad(fit.series, [(0, len(directions)), (0, 0)])
    return replace(fit, directions=np.vstack([fit.directions, directions]), series=series)


def _only(fit: RidgeSum, kept: Ints) -> RidgeSum:
    return replace(fit, directions=fit.directions[kept], series=fit.series[kept])


def _pool(hints: Floats, count: int, random: np.random.Generator) -> Floats:
    pool = np.vstack([hints, random.normal(size=(count, hints.shape[1]))])
    return np.asarray(pool / abs(pool).sum(axis=1, keepdims=True))


def _rank(fit: RidgeSum) -> tuple[float, float]:
    return fit.pieces, fit.miss


def fit_ridge_sum(
    points: Floats, values: Floats, tol: float, degree: int, hints: Floats, work: float, most: float
) -> RidgeSum | None:
    """The best fit to `values` at `points` (n, d) that is found in about `work` operations.

    Any leading part of the points must be spread well. `hints` (m, d) are likely directions.
    The search is given up once a sum of `most` hinges looks out of reach.
    """
    d, random = points.shape[1], np.random.default_rng(0)
    plane, rest = plane_fit(points, values)
    scale = max(float(abs(rest).max()), tol)
    problem = _Problem(points, rest / scale, tol / scale, degree)
    best = fit = RidgeSum(np.empty((0, d)), np.empty((0, degree + 1)), np.zeros(d + 1))

    def settled(fit: RidgeSum, rounds: int) -> RidgeSum:
        limit = work if best.pieces < math.inf else _PATIENT * work
        return problem.checked(problem.improved(fit, rounds, limit).fit)

    try:
        stalls = 0
        while problem.work < work * (1 if best.pieces < math.inf else _OVERTIME):
            if stalls >= (2 if best.pieces < math.inf else 5):
                break
            is_rushed = best.pieces == math.inf and problem.work > _PATIENT * work
            is_far = fit.miss > (2 if is_rushed else 10) * problem.tol
            count = 1 + len(fit.directions) // (2 if is_far else 5)
            if (count := min(count, _MAX_COLUMNS // degree - len(fit.directions))) < 1:
                break
            freedom = min((len(fit.directions) + count) * degree, math.comb(degree + d, d))
            problem.take(np.arange(min(60 * 2**d + 3 * freedom, len(points))))
            pool = _pool(hints if count < 3 else hints[:0], 16 * (d - 1) + 3 * count, random)
            if is_rushed:
                fit = _filled(fit, pool, count)
                for _ in range(3):
                    fit = problem.checked(problem.improved(fit, 1, 0.0).fit)
                    if fit.miss > 2 * problem.tol or problem.work > _OVERTIME * work:
                        break
            else:
                fit = settled(problem.grown(fit, pool, count), 6)
            is_better = fit.pieces < 0.98 * best.pieces or (
                best.pieces == math.inf and (fit.miss < 0.95 * best.miss or count < 3)
            )
            best, stalls = min(best, fit, key=_rank), 0 if is_better else stalls + 1
            if problem.pieces(best, problem.tol) - len(best.directions) > _HOPELESS * most:
                return None
        if best.pieces == math.inf:
            return None
        while len(best.directions) > 1 and problem.work < work:  # drop the weakest, while that pays
            roughness = problem.roughness(best)
            count = max(1, int((roughness < 0.05 * roughness.mean()).sum()))
            fit = settled(_only(best, np.argsort(roughness)[count:]), 8)
            if not fit.pieces < 1.005 * best.pieces:
                break
            best = fit
        for _ in range(2):
            if problem.work < work:
                best = min(best, settled(best, 8), key=_rank)
        # Directions that lie along the axes are likely to be shared with other terms.
        if (is_slight := abs(best.directions) < 0.01).any() and problem.work < work:
            problem.reweigh(best)
            fit = problem.checked(problem.solve(np.where(is_slight, 0.0, best.directions)).fit)
            best = fit if fit.pieces < 1.01 * best.pieces else best
    except np.linalg.LinAlgError:  # the tolerance is near the rounding of the normal equations
        if best.pieces == math.inf:
            return None
    series, plane = best.series * scale, best.plane * scale + plane
    return RidgeSum(best.directions, series, plane, best.miss * scale, best.pieces)
