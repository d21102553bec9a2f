"""Interpolation in the parameters: what anyone gets from snapshots without a reduced model.

The samples are read as a product of factors. A parameter whose values all occur with every value
of the others is a factor alone, and gets the not-a-knot cubic spline. Those that remain are
scattered, and together get the polyharmonic spline Σ w_j |x - x_j|³ plus an affine function. So a
grid gives the tensor spline, and trajectories give a spline in time at each scattered site.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline
from scipy.spatial.distance import cdist

from netwright.arrays import Floats, Ints
from netwright.rom.archive import Archive
from netwright.rom.grid import evenly
from netwright.rom.regression.kernels import Regression
from netwright.rom.regression.tuning import spread_out, trajectories

_MOST_CENTRES = 4096  # their matrix is dense
_REFINEMENT = 4  # common times for each of a trajectory's own, where the trajectories differ
_MARGIN = 0.25  # how far beyond its centres a polyharmonic spline goes on
_RIDGE = 1e-12  # settles the affine term where the centres lie in a plane
_CHUNK = 2**22  # values of basis functions at once


def spline_through(knots: Floats, values: Floats, axis: int = 0) -> BSpline:
    """Cubic, or the polynomial through fewer than four knots."""
    return make_interp_spline(knots, values, min(3, len(knots) - 1), axis=axis, check_finite=False)


@dataclass(frozen=True)
class Splines:
    """The B-splines of one parameter. They go on for one interval past each end, then stay."""

    columns: tuple[int, ...]
    sites: Floats  # (m, 1), increasing

    @property
    def size(self) -> int:
        return len(self.sites)

    @property
    def limits(self) -> Floats:
        """Shape (2, 1)."""
        return np.asarray(2 * self.sites[[0, -1]] - self.sites[[1, -2]])

    @cached_property
    def basis(self) -> BSpline:
        """Its knots `t` and its degree `k`."""
        return spline_through(self.sites[:, 0], np.zeros(self.size))

    def __call__(self, x: Floats) -> Floats:
        """(n, 1) to (n, size)."""
        return _design(x[:, 0], self.basis.t, self.basis.k)

    def gradient(self, x: Floats) -> Floats:
        """Shape (n, 1, size)."""
        knots, degree = self.basis.t, self.basis.k
        lower = _design(x[:, 0], knots[1:-1], degree - 1)
        lower *= degree / (knots[degree + 1 : -1] - knots[1 : -degree - 1])
        return np.asarray(-np.diff(lower, prepend=0, append=0)[:, None])

    def solved(self, values: Floats) -> Floats:
        """The weights (size, k) that give `values` (m, k) at the sites."""
        return np.asarray(spline_through(self.sites[:, 0], values).c)


def _design(x: Floats, knots: Floats, degree: int) -> Floats:
    return np.asarray(BSpline.design_matrix(x, knots, degree, extrapolate=True).toarray())


@dataclass(frozen=True)
class Polyharmonics:
    """|x - site|³ for each site, then 1, then each coordinate of x."""

    columns: tuple[int, ...]
    sites: Floats  # (m, len(columns))

    @property
    def size(self) -> int:
        return len(self.sites) + 1 + len(self.columns)

    @property
    def limits(self) -> Floats:
        return np.array([self.sites.min(0) - _MARGIN, self.sites.max(0) + _MARGIN])

    def __call__(self, x: Floats) -> Floats:
        return np.column_stack([cdist(x, self.sites) ** 3, np.ones(len(x)), x])

    def gradient(self, x: Floats) -> Floats:
        radial = 3 * cdist(x, self.sites)[:, None] * (x[:, :, None] - self.sites.T)
        affine = np.eye(len(self.columns), 1 + len(self.columns), 1)
        return np.concatenate([radial, np.broadcast_to(affine, (len(x), *affine.shape))], 2)

    def solved(self, values: Floats) -> Floats:
        count = len(self.sites)
        matrix = -_RIDGE * np.eye(self.size)
        matrix[:count] = self(self.sites)
        matrix[count:, :count] = matrix[:count, count:].T
        matrix[range(count), range(count)] = _RIDGE**2
        return np.linalg.solve(matrix, np.pad(values, ((0, self.size - count), (0, 0))))


Factor = Splines | Polyharmonics


def factor_of(columns: tuple[int, ...], sites: Floats) -> Factor:
    return Splines(columns, sites) if len(columns) == 1 else Polyharmonics(columns, sites)


@dataclass(frozen=True)
class Table:
    """Values at every combination of the factors' sites."""

    factors: tuple[Factor, ...]
    values: Floats  # (*sites of each factor, k)
    is_resampled: bool  # whether the trajectories had times of their own

    @staticmethod
    def of(points: Floats, values: Floats) -> "Table":
        """From `values` (n, k) at `points` (n, p). Those at one point are averaged."""
        points, values = _distinct(points, values)
        if is_resampled := _lack_common_times(points):
            points, values = _at_common_times(points, values)
        columns = range(points.shape[1])
        alone = [k for k in columns if _is_factor(points, k)]
        rest = tuple(k for k in columns if k not in alone)
        factors, places = [], []
        for own in [(k,) for k in alone] + [rest] * bool(rest):
            sites, place = np.unique(points[:, own], axis=0, return_inverse=True)
            factors.append(factor_of(own, sites))
            places.append(place.ravel())
        table = np.empty((*(len(factor.sites) for factor in factors), values.shape[1]))
        table[tuple(places)] = values
        if rest:
            some = evenly(len(sites), 4 * _MOST_CENTRES)
            kept = some[spread_out(sites[some], _MOST_CENTRES)]
            factors[-1] = replace(factors[-1], sites=factors[-1].sites[kept])
            table = table[..., kept, :]
        return Table(tuple(factors), table, is_resampled)

    def interpolant(self) -> "Interpolant":
        weights = self.values
        for axis, factor in enumerate(self.factors):
            lines = np.moveaxis(weights, axis, 0)
            solved = factor.solved(lines.reshape(len(lines), -1))
            weights = np.moveaxis(solved.reshape(-1, *lines.shape[1:]), 0, axis)
        return Interpolant(self.factors, np.ascontiguousarray(weights).reshape(-1, lines.shape[-1]))


def _distinct(points: Floats, values: Floats) -> tuple[Floats, Floats]:
    distinct, labels, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(distinct), values.shape[1]))
    np.add.at(sums, labels.ravel(), values)
    return distinct, sums / counts[:, None]


def _is_factor(points: Floats, column: int) -> bool:
    others = len(np.unique(np.delete(points, column, 1), axis=0)) if points.shape[1] > 1 else 1
    own = len(np.unique(points[:, column]))
    return own > 1 and own * others == len(points)


def _lack_common_times(points: Floats) -> bool:
    """Whether they are trajectories, long enough for splines, whose times differ."""
    lengths = [len(rows) for rows in trajectories(points)]
    return len(lengths) > 1 and bool(np.median(lengths) >= 4) and not _is_factor(points, 0)


def _at_common_times(points: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Resample each trajectory by its own spline. Past its ends, the others stand in for it."""
    tracks, times = trajectories(points), np.unique(points[:, 0])
    times = times[evenly(len(times), _REFINEMENT * max(map(len, tracks)))]
    sites = np.array([points[rows[0], 1:] for rows in tracks])
    table = np.empty((len(tracks), len(times), values.shape[1]))
    gaps = np.empty(table.shape[:2])  # how far past its ends, in halves of the last interval
    for k, rows in enumerate(tracks):
        own = points[rows, 0]
        table[k] = interpolated(points[rows, :1], values[rows], times[:, None])
        first, last = np.diff(own)[[0, -1]] / 2 if len(own) > 1 else (_RIDGE, _RIDGE)
        gaps[k] = np.maximum((own[0] - times) / first, (times - own[-1]) / last)
    patterns, labels = np.unique(gaps <= 1, axis=1, return_inverse=True)
    for label, known in enumerate(patterns.T):
        if not known.all():
            when = labels.ravel() == label
            seen = table[np.ix_(known, when)]
            filled = interpolated(sites[known], seen.reshape(len(seen), -1), sites[~known])
            table[np.ix_(~known, when)] = filled.reshape(-1, *seen.shape[1:])
    common = np.column_stack([np.tile(times, len(sites)), np.repeat(sites, len(times), 0)])
    return common, table.reshape(len(common), -1)


def interpolated(points: Floats, values: Floats, queries: Floats) -> Floats:
    """`values` (n, k) at `points` (n, p), which may be one point, carried to `queries`."""
    varies: Ints = np.flatnonzero(np.ptp(points, 0))
    if not len(varies):
        return np.tile(values.mean(0), (len(queries), 1))
    return Interpolant.through(points[:, varies], values)(queries[:, varies])


@dataclass(frozen=True)
class Interpolant(Regression):
    """coefficients = (the Kronecker product of the factors' functions) @ weights.

    Each factor takes its own parameters, clipped to its limits.
    """

    kind = "splines"

    factors: tuple[Factor, ...]
    weights: Floats  # (the product of the factors' sizes, k)

    @staticmethod
    def through(points: Floats, values: Floats) -> "Interpolant":
        """It takes `values` (n, k) at `points` (n, p), in which every parameter must vary."""
        return Table.of(points, values).interpolant()

    @property
    def size(self) -> int:
        return int(self.weights.shape[1])

    def leading(self, size: int) -> "Interpolant":
        return Interpolant(self.factors, np.ascontiguousarray(self.weights[:, :size]))

    def __call__(self, points: Floats) -> Floats:
        out, step = np.empty((len(points), self.size)), max(_CHUNK // len(self.weights), 1)
        for start in range(0, len(points), step):
            out[start : start + step] = self._combined(self._bases(points[start : start + step]))
        return out

    def gradient(self, points: Floats) -> Floats:
        out = np.empty((*points.shape, self.size))
        bases = self._bases(points) if len(points) else []
        for k, factor in enumerate(self.factors[: len(bases)]):
            own = points[:, factor.columns]
            clipped = np.clip(own, *factor.limits)
            slopes = factor.gradient(clipped) * (clipped == own)[..., None]
            for column, slope in zip(factor.columns, slopes.swapaxes(0, 1), strict=True):
                out[:, column] = self._combined([*bases[:k], slope, *bases[k + 1 :]])
        return out

    def packed(self) -> Archive:
        sites = {f"sites{k}": factor.sites for k, factor in enumerate(self.factors)}
        header = {"factors": [factor.columns for factor in self.factors]}
        return Archive(header, sites | {"weights": self.weights})

    @classmethod
    def unpacked(cls, archive: Archive, parameters: int) -> Self:
        groups = [tuple(map(int, columns)) for columns in archive.header["factors"]]
        if sorted(sum(groups, ())) != list(range(parameters)):
            raise ValueError("the splines do not match the parameters")
        factors = tuple(
            factor_of(columns, archive.array(f"sites{k}", None, len(columns)))
            for k, columns in enumerate(groups)
        )
        steps = [np.diff(f.sites[:, 0]) for f in factors if isinstance(f, Splines)]
        if not all(len(step) and (step > 0).all() for step in steps):
            raise ValueError("the knots of a spline are out of order")
        return cls(factors, archive.array("weights", math.prod(f.size for f in factors), None))

    def _bases(self, points: Floats) -> list[Floats]:
        return [f(np.clip(points[:, f.columns], *f.limits)) for f in self.factors]

    def _combined(self, bases: list[Floats]) -> Floats:
        product = bases[0]
        for basis in bases[1:]:
            product = (product[:, :, None] * basis[:, None]).reshape(len(product), -1)
        return product @ self.weights
