"""Fit a plane plus as few hinges as will do to a function on [−1, 1]ᵈ, in the largest error.

Each hinge is placed freely. New ones are drawn along the principal directions of the function's
curvature. All are then moved by Levenberg–Marquardt steps under Lawson's weights, and those that
matter least are dropped. The new hinges of a cone all pass through its apex, and are then kept
there. Nothing here is part of a proof.
"""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy  # it loads a subpackage, which is slow, only on first use

from netwright.arrays import Bools, Floats, Ints
from netwright.numerics.least_squares import forward_selection, homogeneous, plane_fit

_MOST = 500  # hinges that seem to be needed, at an error that falls with their number squared
_FEW = 32  # hinges in a small fit
_ROUNDS, _MOVING = 8, 4
_STEP = 2e-3  # of the differences that give the curvature
_VERTICES, _SECTORS = 20_000, 256
_ROUGH_SIZES = (6, 12, 24, 48)  # hinges, in the fits from which a size is estimated
_OVERHEAD = 2e7  # of one step, in the operations by which work is counted

Sampler = Callable[[Floats], Floats]
Domain = Callable[[Floats], Bools]


@dataclass(frozen=True)
class HingeSum:
    """plane·(1, u) + Σ weights[j]·(rows[j]·(1, u))₊, which is seen to err by `miss`."""

    rows: Floats
    weights: Floats
    plane: Floats
    miss: float = math.inf

    def __call__(self, points: Floats) -> Floats:
        lifted = homogeneous(points)
        return np.asarray(np.maximum(lifted @ self.rows.T, 0) @ self.weights + lifted @ self.plane)


@lru_cache(maxsize=4)
def _combinations(count: int, size: int) -> Ints:
    return np.array(list(itertools.combinations(range(count), size)))


def _meeting_point(rows: Floats) -> Floats | None:
    """A point (1, u) through which nearly all of some hinges pass, if there is just one."""
    weights = np.ones((len(rows), 1))
    for _ in range(5):
        point, _, _, sizes = np.linalg.lstsq(rows[:, 1:] * weights, -rows[:, :1] * weights)
        distances = abs(rows[:, 1:] @ point + rows[:, :1])
        weights = 1 / (distances + np.median(distances) + 1e-12)
    is_found = np.quantile(distances, 0.85) < 1e-3 and sizes[-1] > 0.02 * sizes[0]
    return np.append(1.0, point) if is_found else None


class _Problem:
    """Weighted least squares on samples, of which those that are missed most are added in turn."""

    def __init__(self, function: Sampler, contains: Domain, points: Floats, tol: float) -> None:
        self._function, self._contains, self._tol, self.work = function, contains, tol, 0.0
        self._random, self._checks = np.random.default_rng(0), (points, function(points))
        self._spread, self._extra, self._lawson = 0, points[:0], np.empty(0)
        self._apex = _meeting_point(self._pool(points[: min(len(points), 200)]))
        if self._apex is not None:  # a cone's error peaks on the faces, so those points come first
            order = np.argsort(np.arange(len(points)) / (1 + 15 * (abs(points).max(axis=1) == 1)))
            self._checks = points[order], self._checks[1][order]

    def _sample(self, units: int) -> None:
        """Enough of the spread points for so many units, before the points that were added."""
        points = self._checks[0]
        count = min(max(self._spread, 300 + 8 * points.shape[1] * units), len(points))
        self._lawson = np.insert(self._lawson, self._spread, np.ones(count - self._spread))
        self._spread, points = count, np.vstack([points[:count], self._extra])
        self._points, self._values = homogeneous(points), self._function(points)

    def _placed(self, rows: Floats) -> Floats:
        """With normals of length 1, and through the apex if there is one."""
        rows = np.asarray(rows / np.linalg.norm(rows[:, 1:], axis=1, keepdims=True))
        if self._apex is not None:
            rows[:, 0] -= rows @ self._apex
        return rows

    def _features(self, rows: Floats) -> Floats:
        """(hinges + d + 1, points), weighted."""
        hinges = np.maximum(rows @ self._points.T, 0)
        return np.asarray(np.vstack([hinges, self._points.T]) * np.sqrt(self._lawson))

    def _solve(self, rows: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The features, the inverse of their Gram matrix, the best weights and the residual."""
        features, target = self._features(rows), self._values * np.sqrt(self._lawson)
        self.work += _OVERHEAD / 2 + features.size * (len(features) + 200)
        gram = features @ features.T
        gram[np.diag_indices_from(gram)] += 1e-3 * self._tol**2 * len(target) + 1e-9
        inverse = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), np.eye(len(gram)))
        found = inverse @ (features @ target)
        found += inverse @ (features @ (target - found @ features))
        return features, inverse, found, target - found @ features

    def _vertices(self, rows: Floats) -> Floats:
        """Points where d hinges or faces meet, and the error tends to peak."""
        d = rows.shape[1] - 1
        planes = np.vstack([rows, *(homogeneous(side * np.eye(d)) for side in (1, -1))])
        if math.comb(len(planes), d) <= _VERTICES:
            sets = planes[_combinations(len(planes), d)]
        else:
            planes = np.vstack([planes, *[planes[-2 * d :]] * (len(rows) // (4 * d))])
            sets = planes[self._random.integers(len(planes), size=(_VERTICES, d))]
        sets = sets[abs(np.linalg.det(sets[:, :, 1:])) > 1e-9]
        points = np.linalg.solve(sets[:, :, 1:], -sets[:, :, :1])[:, :, 0]
        points = points[(abs(points) < 1 + 1e-9).all(axis=1)].clip(-1, 1)
        return np.asarray(points[self._contains(points)])

    def _include(self, points: Floats) -> None:
        """Take these as samples too, in place of added ones that have come to weigh little."""
        is_kept = self._lawson[self._spread :] > 0.3
        self._extra = np.vstack([self._extra[is_kept], points])
        old = self._lawson[: self._spread], self._lawson[self._spread :][is_kept]
        self._lawson = np.concatenate([*old, np.full(len(points), 2.0)])
        self._sample(0)

    def _checked(self, fit: HingeSum) -> HingeSum:
        vertices = self._vertices(fit.rows)
        points, values = (each[: 2000 + 200 * len(fit.rows)] for each in self._checks)
        points = np.vstack([points, vertices])
        misses = abs(np.append(values, self._function(vertices)) - fit(points))
        self.work += 100 * len(points) * (len(fit.rows) + 30)
        for radius in (0.02, 0.007) if misses.max() < 1.1 * self._tol else ():  # climb the peaks
            near = np.repeat(points[np.argsort(-misses)[: 100 + 8 * len(fit.rows)]], 6, axis=0)
            near = (near + radius * self._random.normal(size=near.shape)).clip(-1, 1)
            near = near[self._contains(near)]
            points = np.vstack([points, near])
            misses = np.append(misses, abs(self._function(near) - fit(near)))
        own = abs(self._values - fit(self._points[:, 1:]))
        worse = np.flatnonzero(misses > np.quantile(own, 0.99))
        # Drawn at random, since the very worst are all neighbours.
        keys = np.log(misses[worse]) * 8 + self._random.gumbel(size=len(worse))
        picks = worse[np.argsort(-keys)[: 20 + 2 * len(fit.rows)]]
        self._include(points[np.append(picks, misses.argmax())])
        return HingeSum(fit.rows, fit.weights, fit.plane, float(max(misses.max(), own.max())))

    def _reweigh(self, rows: Floats, floor: float) -> HingeSum:
        """The best weights for some hinges, and then a step of Lawson's iteration."""
        _, _, found, residual = self._solve(rows)
        lawson = abs(residual) * np.sqrt(self._lawson) + 1e-300
        self._lawson = (1 - floor) * lawson / lawson.mean() + floor
        return HingeSum(rows, found[: len(rows)], found[len(rows) :])

    def _moved(self, rows: Floats, damping: float) -> tuple[Floats, float]:
        """One Levenberg–Marquardt step, and the next damping."""
        (units, width), (features, inverse, found, residual) = rows.shape, self._solve(rows)
        loss, levers, scales = residual @ residual, features[units:], found[:units].repeat(width)
        if self._apex is not None:
            levers = levers - np.outer(self._apex, levers[0])
        moves = ((features[:units, None] > 0) * levers.astype(np.float32)).reshape(rows.size, -1)
        shared = moves @ features.T.astype(np.float32) * scales[:, None]
        normal = moves @ moves.T * np.outer(scales, scales)
        # A small share of the diagonal covers the rounding of the products in float32.
        normal += np.diag(2e-5 * normal.diagonal()) - shared @ inverse @ shared.T
        pull = moves @ residual.astype(np.float32) * scales
        self.work += _OVERHEAD + moves.size * (len(moves) + 200) + len(moves) ** 3
        for _ in range(4):
            step = np.linalg.solve(normal + (damping * loss + 1e-30) * np.eye(len(pull)), pull)
            trial = self._placed(rows + step.reshape(rows.shape))
            if np.sum(self._solve(trial)[3] ** 2) < loss:
                return trial, damping / 3
            damping = min(5 * damping, 1e4)
        return rows, damping

    def improved(self, rows: Floats) -> HingeSum:
        """The best of some rounds, which stop once the tolerance is met or out of reach.

        Hinges move only in the first rounds, under weights that are nearly even. Otherwise they
        would dodge the few samples that weigh most.
        """
        self._sample(len(rows))
        self._lawson, damping, fits = 0.2 * self._lawson + 0.8, 10.0, list[HingeSum]()
        for turn in range(_ROUNDS):
            is_moving = turn < _MOVING and not self._is_fan(len(rows))
            for _ in range(4):
                if is_moving:
                    rows, damping = self._moved(rows, damping)
                fit = self._reweigh(rows, 0.6 if is_moving else 0.02)
            fits.append(self._checked(fit))
            least = min(each.miss for each in fits) / self._tol
            if least <= 1 or least > 1 + 0.02 * (_ROUNDS - turn) ** 2:
                break
        return min(fits, key=lambda each: each.miss)

    def roughly_improved(self, rows: Floats) -> tuple[Floats, float]:
        """The hinges after a few steps of plain least squares, and the L⁴ norm of their error."""
        self._sample(len(rows))
        damping = 10.0
        for _ in range(3):
            rows, damping = self._moved(rows, damping)
        return rows, float(np.mean(self._solve(rows)[3] ** 4) ** 0.25)

    def _is_fan(self, count: int) -> bool:
        return self._apex is not None and len(self._apex) == 3 and count > 6

    def _curvatures(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Points a little inside the box, with the eigenvalues and vectors of the Hessian there."""
        (count, d), steps = points.shape, _STEP * np.eye(points.shape[1])
        points = points.clip(2 * _STEP - 1, 1 - 2 * _STEP)
        hessians = np.zeros((count, d, d))
        for i, j, a, b in itertools.product(range(d), range(d), (1, -1), (1, -1)):
            hessians[:, i, j] += a * b * self._function(points + a * steps[i] + b * steps[j])
        sizes, axes = np.linalg.eigh(np.nan_to_num(hessians, posinf=0.0, neginf=0.0))
        return points, abs(sizes), axes

    def _pool(self, points: Floats) -> Floats:
        """Through each point, a hinge across one of the principal directions of curvature."""
        points, sizes, axes = self._curvatures(points)
        keys = np.log(sizes + 1e-300) + self._random.gumbel(size=sizes.shape)
        normals = axes[np.arange(len(points)), :, keys.argmax(axis=1)]
        return np.column_stack([-(normals * points).sum(axis=1), normals])

    def _fan(self, count: int) -> Floats:
        """Hinges through the apex of a cone in the plane, with equal errors between them.

        A sector of angle θ errs by θ²/16 times the most that curvature·distance² is in it.
        """
        assert self._apex is not None
        points, sizes, _ = self._curvatures(self._checks[0])
        x, y = (points - self._apex[1:]).T
        # The angles start opposite the box, unless they go all round.
        start = math.atan2(self._apex[2], self._apex[1]) + np.pi / 2
        angles = (np.arctan2(y, x) - start) % np.pi
        edges, densities = np.linspace(angles.min(), angles.max(), _SECTORS + 1), np.zeros(_SECTORS)
        sectors = np.searchsorted(edges[1:-1], angles)
        np.maximum.at(densities, sectors, np.sqrt(sizes.max(axis=1) * (x * x + y * y)))
        shares = np.append(0, np.cumsum(densities + 1e-300))
        places = np.arange(1, count + 1) / (count + 1)
        if np.ptp(angles) > 0.99 * np.pi:
            places = (np.arange(count) + 0.5) / count
        angles = start + np.interp(places * shares[-1], shares, edges)
        return self._placed(np.column_stack([0 * angles, -np.sin(angles), np.cos(angles)]))

    def resized(self, rows: Floats, change: int) -> Floats:
        """A start with so many more hinges, or fewer."""
        if self._is_fan(len(rows) + change):
            return self._fan(len(rows) + change)
        return self._grown(rows, change) if change > 0 else self._pruned(rows, -change)

    def _grown(self, rows: Floats, count: int) -> Floats:
        """With those hinges of a pool that most reduce the squared error, one after another."""
        self._sample(len(rows) + count)
        features, inverse, _, residual = self._solve(rows)
        chances = abs(residual) + abs(residual).mean() + 1e-300
        some = self._random.choice(len(chances), 100 + 6 * count, p=chances / chances.sum())
        pool = self._placed(self._pool(self._points[some, 1:]))
        shapes = self._features(pool)[: len(pool)]
        shared, matches = shapes @ features.T, (shapes @ residual)[:, None]
        overlaps = shapes @ shapes.T - shared @ inverse @ shared.T
        overlaps += (self._tol**2 + 1e-9) * len(residual) * np.eye(len(pool))
        self.work += 2 * shapes.size * (len(pool) + len(rows))
        return np.vstack([rows, pool[forward_selection(overlaps, matches, count, 1e-12)]])

    def _pruned(self, rows: Floats, count: int) -> Floats:
        """Without the hinges whose loss the others best make up for, one after another."""
        self._sample(len(rows))
        _, inverse, found, _ = self._solve(rows)
        kept = np.arange(len(rows))
        for _ in range(count):
            worst = kept[(found[kept] ** 2 / inverse.diagonal()[kept]).argmin()]
            shares = inverse[worst] / inverse[worst, worst]
            found = found - shares * found[worst]
            inverse = inverse - np.outer(shares, inverse[worst])
            kept = kept[kept != worst]
        return rows[kept]


def _less_plane(function: Sampler, points: Floats, tol: float) -> tuple[Sampler, Floats, float]:
    """The function less its plane of least squares, scaled to order 1; the plane; the scale."""
    plane, rest = plane_fit(points, function(points))
    scale = max(float(abs(rest).max()), tol)
    return lambda at: (function(at) - homogeneous(at) @ plane) / scale, plane, scale


def estimated_hinges(
    function: Sampler, contains: Domain, points: Floats, tol: float, most: float
) -> float:
    """A low estimate of the hinges that `tol` takes, from a few small fits that are left rough.

    The error falls at best with the square of the number, so a larger fit tends to raise the
    estimate. None is made once that is past `most`, or that would itself be far past it.
    """
    scaled, _, scale = _less_plane(function, points, tol)
    rows, estimate = np.empty((0, points.shape[1] + 1)), 0.0
    with suppress(np.linalg.LinAlgError):
        problem = _Problem(scaled, contains, points, tol / scale)
        for size in _ROUGH_SIZES:
            rows, error = problem.roughly_improved(problem.resized(rows, size - len(rows)))
            estimate = size * math.sqrt(error * scale / tol)
            if estimate <= size or (max(estimate, 1.5 * size) > most and size > _ROUGH_SIZES[0]):
                break
    return estimate


def _hope(units: int, most: float) -> float:
    """The most hinges that a fit of so many may seem to need, if `most` could still do.

    A small fit may seem to need twice as many as it will. A large one errs less, and is slow.
    """
    return min(most * (1 + min(_FEW / units, 1.0)), _MOST)


def fit_hinge_sum(
    function: Sampler, contains: Domain, points: Floats, tol: float, most: float, work: float
) -> list[HingeSum]:
    """Ever smaller sums that seem within `tol`, as far as about `work` operations go.

    The domain is where `contains` holds, and any leading part of the `points` is spread over it.
    The search is given up once a sum of `most` hinges looks out of reach.
    """
    (scaled, plane, scale), failures = _less_plane(function, points, tol), 0
    found: list[HingeSum] = []
    with suppress(np.linalg.LinAlgError):
        problem = _Problem(scaled, contains, points, tol / scale)
        rows = problem.resized(np.empty((0, points.shape[1] + 1)), 1)
        while problem.work < work:
            fit = problem.improved(rows)
            units, excess = len(fit.rows), fit.miss * scale / tol
            if excess <= 1:
                sizes = fit.weights * scale, fit.plane * scale + plane, fit.miss * scale
                found.append(HingeSum(fit.rows, *sizes))
            if found:
                failures += excess > 1
                share = 0.1 / 2**failures + (1 - found[-1].miss / tol) / 3
                count = math.ceil(len(found[-1].rows) * share)
                is_stuck = failures > (3 if len(found[-1].rows) < 1.25 * most else 0)
                if is_stuck or count >= len(found[-1].rows):
                    break
                rows = problem.resized(found[-1].rows, -count)
            elif units < 1.3 * most and (units < 7 or units * excess**0.5 < _hope(units, most)):
                rows = problem.resized(fit.rows, math.ceil(units * min(excess**0.5 - 0.97, 0.6)))
            else:
                break
    return found
