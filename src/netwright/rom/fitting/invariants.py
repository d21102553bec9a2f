"""Bounds and totals that the snapshots show, and the projection that keeps them in a prediction.

At scaled parameters p, each field u becomes clip(u + λ, low(p), high(p)). The number λ is 0 unless
the field has a total, and is then such that the mean of the result under `quadrature` is that
total. This is the nearest field with those properties, so it is no farther from a solution that
has them. Each bound moves outward by its `widening` times Σ |p - clip(p, 0, 1)|.
"""

import itertools
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.jit import compiled
from netwright.rom.archive import Archive
from netwright.rom.grid import Grid, Space, edges_around
from netwright.rom.regression.kernels import Kernel, Regressor
from netwright.rom.regression.tuning import Tuner, trajectories

NO_BOUND = 1e90
_SAME_TOTAL = 1e-6  # of a field's height: what float32 or a solver's own tolerance leaves
_SAME_EXTREME = 1e-3  # likewise
_NEAR_ONE = 0.9  # fractions that reach this are taken to end at 1
_WIDENING = 4.0  # times the change of the extreme values across the range
_MOST_CHANGE = 1.5  # times a model's error; a true invariant changes it by less than its error
# Likewise for a total that every snapshot meets exactly, which is surer than the estimate of that
# error, and for one that has an error of its own.
_MOST_EXACT_CHANGE, _MOST_REGRESSED_CHANGE = 3.0, 0.5


@dataclass(frozen=True)
class Total:
    """A field's mean: `level` + `regressor` at the parameters, with time 0 if `is_timeless`."""

    field: int
    level: float
    regressor: Regressor
    is_timeless: bool

    @property
    def is_exact(self) -> bool:
        return self.regressor.kernels[0].family == "quadratic"

    def used(self, count: int) -> Floats:
        """1 for each of `count` parameters that it depends on, and otherwise 0."""
        return np.asarray(np.arange(count) >= self.is_timeless, float)

    def __call__(self, points: Floats) -> Floats:
        return self.level + self.regressor(points * self.used(points.shape[1]))[:, 0]

    def gradient(self, points: Floats) -> Floats:
        used = self.used(points.shape[1])
        return np.asarray(self.regressor.gradient(points * used)[..., 0] * used)


@dataclass(frozen=True)
class Invariants:
    """In the model's units."""

    bounds: Floats  # (2, fields): the low and the high, or ∓NO_BOUND
    widening: Floats  # (2, fields)
    totals: tuple[Total, ...] = ()
    quadrature: Floats | None = None  # (size,), with the sum 1, if there are totals

    @staticmethod
    def none(fields: int) -> "Invariants":
        return Invariants(np.outer([-NO_BOUND, NO_BOUND], np.ones(fields)), np.zeros((2, fields)))

    @staticmethod
    def of(
        points: Floats, extremes: Floats, means: list[tuple[Floats, Floats]], units: Floats
    ) -> "Invariants":
        """Find them in snapshots at `points` (n, p).

        `extremes` (2, n, fields) holds their least and greatest values. `means` holds for each
        rule of integration its weights (size,) and the means (n, fields) under it. `units`
        (2, fields) says where the user's 0 and 1 lie.
        """
        found = [_bounds(points, extremes[..., f], units[:, f]) for f in range(units.shape[1])]
        bounds, widening = np.stack(found, -1)
        # Far enough inside that the rounding back to the user's units stays inside.
        inset = 4 * np.spacing(1 + np.abs(units[0]))
        bounds += np.outer([1, -1], inset * (bounds[1] - bounds[0] > 2 * inset))
        best = Invariants(bounds, widening)
        for weights, table in means if len(means[0][0]) > 1 else ():
            totals = [_total(points, column, f) for f, column in enumerate(table.T)]
            if len(kept := tuple(filter(None, totals))) > len(best.totals):
                best = replace(best, totals=kept, quadrature=weights / weights.sum())
        return best

    @property
    def is_empty(self) -> bool:
        return not self.totals and bool((np.abs(self.bounds) == NO_BOUND).all())

    def applied(self, values: Floats, points: Floats, shifts: Floats | None = None) -> Floats:
        """Project `values` (n, fields, size) at `points` (n, p), in place.

        Away from the training points, give the `shifts` that were found on them.
        """
        if self.is_empty:
            return values
        if self.totals:
            values += (self.shifts(values, points) if shifts is None else shifts)[..., None]
        lows, highs = self._limits(points)[..., None]
        return np.asarray(np.clip(values, lows, highs, out=values))

    def shifts(self, values: Floats, points: Floats) -> Floats:
        """λ, of shape (n, fields), from `values` at the training points."""
        out, limits = np.zeros(values.shape[:2]), self._limits(points)
        for total in self.totals:
            assert self.quadrature is not None
            own = np.ascontiguousarray(values[:, total.field])
            lows, highs = limits[..., total.field].copy()
            out[:, total.field] = _shifts(own, self.quadrature, lows, highs, total(points))
        return out

    def shift_rates(self, values: Floats, slopes: Floats, points: Floats, rates: Floats) -> Floats:
        """The derivatives (n, fields, q) of λ in q directions `rates` (p, q) of the parameters.

        `values` are projected, and `slopes` (n, fields, size, q) are those before the projection.
        """
        out = np.zeros((*values.shape[:2], rates.shape[1]))
        is_free, unshifted = self._followed(values, slopes, points, rates)
        for total in self.totals:
            assert self.quadrature is not None
            lacking = total.gradient(points) @ rates - self.quadrature @ unshifted[:, total.field]
            free = is_free[:, total.field] @ self.quadrature
            out[:, total.field] = lacking / np.where(free > 0, free, np.inf)[:, None]
        return out

    def derivative(self, values: Floats, slopes: Floats, points: Floats, rates: Floats) -> Floats:
        """Of the projected `values`, where `slopes` are those of u + λ."""
        return slopes if self.is_empty else self._followed(values, slopes, points, rates)[1]

    def _followed(
        self, values: Floats, slopes: Floats, points: Floats, rates: Floats
    ) -> tuple[Bools, Floats]:
        """Which values are off the bounds, and `slopes` with a bound's own for the others."""
        lows, highs = self._limits(points)[..., None]
        outward = (np.sign(points - points.clip(0, 1)) @ rates)[:, None, None]
        low, high = self.widening[..., None]
        moved = np.where(values <= lows, -low, high)[..., None] * outward
        is_free = (lows < values) & (values < highs)
        return is_free, np.where(is_free[..., None], slopes, moved)

    def _limits(self, points: Floats) -> Floats:
        """Shape (2, n, fields)."""
        outside = np.abs(points - points.clip(0, 1)).sum(1)[:, None]
        return np.asarray(self.bounds[:, None] + (self.widening * [[-1], [1]])[:, None] * outside)

    def changes(self, values: Floats, point: Floats) -> Floats:
        """How far the low bounds, the high ones and the totals each move `values` (fields, size).

        The shape is (3, fields), and the distances are root-mean-square.
        """
        none = Invariants.none(len(values))
        sides = (np.where(row, self.bounds, none.bounds) for row in np.eye(2)[..., None])
        each = [
            *(replace(self, bounds=side, totals=()) for side in sides),
            replace(self, bounds=none.bounds),
        ]
        gaps = (one.applied(values[None].copy(), point[None])[0] - values for one in each)
        return np.sqrt([np.einsum("fx,fx->f", gap, gap) / values.shape[1] for gap in gaps])

    def confirmed(self, changes: Floats, allowed: Floats) -> "Invariants":
        """Without those whose `changes` to a model are well above its errors `allowed` (fields,).

        Such a bound is an accident of the sampling, as when no snapshot catches a peak.
        """
        none = Invariants.none(len(allowed))
        bounds = np.where(changes[:2] > _MOST_CHANGE * allowed, none.bounds, self.bounds)
        totals = tuple(
            total
            for total in self.totals
            if changes[2, total.field]
            <= allowed[total.field]
            * (_MOST_EXACT_CHANGE if total.is_exact else _MOST_REGRESSED_CHANGE)
        )
        return Invariants(bounds, self.widening, totals, self.quadrature if totals else None)

    def packed(self) -> Archive:
        arrays, entries = {"bounds": self.bounds, "widening": self.widening}, []
        for k, total in enumerate(self.totals):
            own = total.regressor.packed()
            facts = {"field": total.field, "level": total.level, "timeless": total.is_timeless}
            entries.append(facts | own.header)
            arrays |= own.prefixed(f"total{k}/")
        if self.quadrature is not None:
            arrays["quadrature"] = self.quadrature
        return Archive({"totals": entries}, arrays)

    @staticmethod
    def unpacked(archive: Archive, parameters: int, fields: int, size: int) -> "Invariants":
        bounds, widening = (archive.array(name, 2, fields) for name in ("bounds", "widening"))
        totals = tuple(
            Total(
                range(fields).index(entry["field"]),
                float(entry["level"]),
                Regressor.unpacked(archive.within(f"total{k}/", entry), parameters),
                bool(entry["timeless"]),
            )
            for k, entry in enumerate(archive.header["totals"])
        )
        if (bounds[0] > bounds[1]).any() or (widening < 0).any():
            raise ValueError("the bounds are impossible")
        quadrature = archive.array("quadrature", size) if totals else None
        return Invariants(bounds, widening, totals, quadrature)


@compiled
def _shifts(values: Floats, weights: Floats, lows: Floats, highs: Floats, means: Floats) -> Floats:
    """For each row, Newton's method on a rising polyline, with bisection where it strays."""
    out = np.zeros(len(values))
    for i in range(len(values)):
        shift, below, above = 0.0, -np.inf, np.inf
        for _ in range(100):
            excess, slope = -means[i], 0.0
            for j in range(len(weights)):
                value = values[i, j] + shift
                excess += weights[j] * min(max(value, lows[i]), highs[i])
                slope += weights[j] * (lows[i] <= value <= highs[i])
            if excess > 0:
                above = shift
            else:
                below = shift
            if not abs(excess) > 1e-14 or above - below < 1e-14:
                break
            shift = shift - excess / slope if slope > 0 else shift - np.sign(excess)
            if not below < shift < above:
                shift = (below + above) / 2 if above - below < np.inf else out[i]
            out[i] = shift
    return out


def quadratures(grid: Space, weights: Floats | None) -> list[Floats]:
    """The rules of integration by which a solver may have conserved a total."""
    rules = [np.ones(grid.size) if weights is None else weights]
    if isinstance(grid, Grid) and grid.edges is None:
        midpoint = [edges_around(axis) for axis in grid.axes]
        trapezoid = [np.r_[a[0], (a[1:] + a[:-1]) / 2, a[-1]] for a in grid.axes]
        for edges in (midpoint, trapezoid):
            sizes = reduce(np.multiply.outer, map(np.diff, edges)).ravel()
            rules.append(sizes * (rules[0] > 0))
    return [rule / rule.sum() for rule in rules]


def _bounds(points: Floats, extremes: Floats, units: Floats) -> Floats:
    """The low and the high bound of one field, and their widening: shape (2, 2)."""
    (zero, one), lows, highs = units, -extremes[0], extremes[1]
    slack = _SAME_TOTAL * min(one - zero, 1)
    is_positive = extremes.min() >= zero - slack
    is_fraction = is_positive and zero + _NEAR_ONE * (one - zero) < extremes.max() <= one + slack
    natural = [
        -zero if is_positive else NO_BOUND,
        one if is_fraction else zero if extremes.max() <= zero + slack else NO_BOUND,
    ]
    tracks, out = [rows[np.argsort(points[rows, 0])] for rows in trajectories(points)], []
    for peaks, limit in zip((lows, highs), natural, strict=True):
        is_top = peaks >= peaks.max() - _SAME_EXTREME
        bound = peaks.max() if _is_plateau(peaks, is_top, tracks) else max(limit, peaks.max())
        out.append([bound, 0 if is_top.mean() > 3 / 4 else _WIDENING * np.ptp(peaks)])
    return np.asarray(np.transpose(out) * [[-1, 1], [1, 1]])


def _is_plateau(peaks: Floats, is_top: Bools, tracks: list[Ints]) -> bool:
    """Whether most trajectories stay at the greatest of the `peaks`, or only fall from it."""
    if not tracks:
        return bool(is_top.sum() >= max(len(peaks) / 2, 3))

    def shows(rows: Ints) -> bool:
        top = is_top[rows]
        stays = (top[2:] & top[1:-1] & top[:-2]).sum() >= max(len(rows) / 8, 1)
        return bool(stays or (top[0] and (np.diff(peaks[rows]) <= _SAME_TOTAL).all()))

    return sum(map(shows, tracks)) > len(tracks) / 2


def _total(points: Floats, means: Floats, field: int) -> Total | None:
    """A mean that is a polynomial of degree up to 2, or that does not change in time."""
    tracks, level = trajectories(points), float(means.mean())
    is_timeless = bool(tracks) and all(np.ptp(means[rows]) <= _SAME_TOTAL for rows in tracks)
    if is_timeless:
        points = points[[rows[0] for rows in tracks]] * (np.arange(points.shape[1]) > 0)
        means = np.array([means[rows].mean() for rows in tracks])
    regressor = _polynomial(points, means - level, is_timeless)
    if regressor is None and is_timeless:
        tuner, column = Tuner(points), (means - level)[:, None]
        regressor = tuner.regressor(column, tuner.settings(column, search=True))
    return None if regressor is None else Total(field, level, regressor, is_timeless)


def _polynomial(points: Floats, values: Floats, is_sure: bool) -> Regressor | None:
    """The one of least degree through the values, as a sum of quadratic kernels.

    Unless a total `is_sure` to exist, it needs twice as many values as it has terms.
    """
    count = points.shape[1]
    axes = np.vstack([np.zeros(count), np.eye(count)])
    pairs = list(itertools.combinations_with_replacement(range(count + 1), 2))
    centres = np.array([(axes[i] + axes[j]) / 2 for i, j in pairs])

    def monomials(at: Floats, terms: int) -> Floats:
        padded = np.column_stack([np.ones(len(at)), at - 0.5])
        return np.column_stack([padded[:, i] * padded[:, j] for i, j in pairs[:terms]])

    for terms in (1, count + 1, len(pairs)):
        fit, _, rank, _ = np.linalg.lstsq(design := monomials(points, terms), values)
        is_checked = len(values) >= 2 * rank or (is_sure and (len(values) > rank or rank <= 3))
        if is_checked and np.abs(design @ fit - values).max() <= _SAME_TOTAL:
            kernel = Kernel("quadratic", (0,) * count, (0,) * count)
            weights = np.linalg.solve(kernel(centres, centres), monomials(centres, terms) @ fit)
            return Regressor(centres, weights[:, None], (kernel,))
    return None
