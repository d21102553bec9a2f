"""Fit a layer of splines to exact edges, with few coefficients. Nothing here enters a bound.

pykan gives each input of a layer its own knots, but all inputs the same number of them and the same
degree. So each input's edges are surveyed for the density of knots that they need, and the least
number is sought at which the errors of least-squares fits add up to what the layer is allowed.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.interpolate import BSpline
from scipy.linalg import LinAlgError, solveh_banded

from netwright.arrays import Floats
from netwright.circuit.schedule import ARGUMENT
from netwright.formula.evaluate import evaluate, sample, sample_step
from netwright.formula.expr import Expr, add, walk
from netwright.kan.layer import KANLayer
from netwright.kan.layout import LARGEST, Stage
from netwright.rigor.roundoff import EPSILON

MAX_INTERVALS = 10_000
DEGREES = (1, 2, 3, 4, 5)
_PAD = 1 / 8  # of an end piece, by which the grid reaches past the range of its input
_SEARCH = np.linspace(0, 1, 1025)  # where a kink is looked for, as shares of a range
_TESTS = 200  # points at which a fit is tested, besides its own
_ROUNDS, _CHANCES = 30, 6  # fits for one degree, and those of them that may gain nothing


class Unfitted(Exception):
    """No splines were found for a layer. The edges of its input `source` are most to blame."""

    def __init__(self, source: int, *, is_too_fine: bool = False) -> None:
        super().__init__(source)
        self.source, self.is_too_fine = source, is_too_fine


@dataclass(frozen=True, eq=False)
class Fit:
    """A layer, with the sampled `errors` and `slopes` (inputs, sums) of its edges.

    Each input may stray by `pads` before it leaves its grid.
    """

    layer: KANLayer
    errors: Floats
    slopes: Floats
    pads: Floats


@dataclass(frozen=True, eq=False)
class _Splines:
    """For the m edges of one input: `errors` is (pieces, m), on the pieces between `breaks`."""

    breaks: Floats
    knots: Floats
    coefficients: Floats
    errors: Floats
    points: Floats
    worst: float  # the point that errs most


@cache
def _shares(count: int) -> Floats:
    """Chebyshev's points on [0, 1], ends included."""
    return np.asarray((1 - np.cos(np.linspace(0, np.pi, count))) / 2)


def _between(lo: Floats, hi: Floats, shares: Floats) -> Floats:
    return np.asarray(np.minimum(lo[:, None] + (hi - lo)[:, None] * shares, hi[:, None]))


def around(point: float, lo: float, hi: float) -> list[float]:
    """Points of a range at all distances from one of them."""
    near = (hi - lo) * np.geomspace(1e-7, 0.03, 8)
    return list(np.clip([*(point - near), *(point + near)], lo, hi).tolist())


class _Source:
    """The edges that leave one input. An error of 1/`weights[j]` in edge j takes all there is."""

    def __init__(
        self,
        edges: dict[int, Expr],
        span: tuple[float, float],
        weights: Floats,
        seeds: list[float],
        is_input: bool,
    ) -> None:
        self.targets, self._bodies = list(edges), list(edges.values())
        self.weights, self._seeds, (self._lo, self._hi) = weights[self.targets], seeds, span
        if self._hi - self._lo <= 1e-14 * (size := max(map(abs, span))) or size < 1 / LARGEST:
            # It is constant, for all that float64 can tell. So are its edges, on a wider grid.
            middle, self._lo, self._hi = self._lo, self._lo - max(size, 1), self._hi + max(size, 1)
            values = [sample(body, {ARGUMENT: np.array(middle)}) for body in self._bodies]
            self._constants: Floats | None = np.array(values, np.float64)
        else:
            self._constants = None
        self._grain = 64 * EPSILON * max(-self._lo, self._hi)
        self._finest = 1e-24 if is_input else 0.25  # a node has no digits beyond those of its size
        self.kinks = self._find_kinks()
        tests = np.append(np.linspace(self._lo, self._hi, _TESTS), seeds)
        self._tests = tests, self.values(tests)

    @property
    def floor(self) -> float:
        """The share of the error that rounding takes at the least."""
        return float(
            4 * EPSILON * (np.nan_to_num(abs(self._tests[1])) * self.weights).max(initial=0)
        )

    def values(self, x: Floats) -> Floats:
        if self._constants is not None:
            return np.full((*x.shape, len(self._bodies)), self._constants)
        if not self._bodies:
            return np.zeros((*x.shape, 0))
        columns = evaluate(self._bodies, {ARGUMENT: x}, sample_step)
        return np.stack([np.broadcast_to(column, x.shape) for column in columns], axis=-1)

    def _find_kinks(self) -> Floats:
        """The zeros of the arguments of abs, max and step that samples show."""
        found, length = [np.zeros(0)], self._hi - self._lo
        x = np.union1d(self._lo + length * _SEARCH, self._seeds)
        for node in walk(self._bodies) if self._constants is None else ():
            if node.operator.has_kinks and node.variables:
                switch = add(zip(node.args, (1, -1), strict=False))
                sides = np.broadcast_to(sample(switch, {ARGUMENT: x}) > 0, x.shape)
                at = np.flatnonzero(sides[1:] != sides[:-1])
                lo, hi = x[at], x[at + 1]
                for _ in range(12 if len(at) else 0):
                    inner = _between(lo, hi, np.linspace(0, 1, 33))
                    is_past = (sample(switch, {ARGUMENT: inner}) > 0) != sides[at, None]
                    first, rows = np.maximum(is_past.argmax(axis=1), 1), np.arange(len(at))
                    lo, hi = inner[rows, first - 1], inner[rows, first]
                found.append(lo)
        kinks, near = np.unique(np.concatenate(found)), 64 * self._grain
        kinks = kinks[(kinks > self._lo + near) & (kinks < self._hi - near)]
        return np.asarray(kinks[np.diff(kinks, prepend=-np.inf) > near])

    def survey(self, degree: int, share: float) -> float:
        """About the pieces that keep to a `share` of the error. It sets the density of knots.

        A cell's Chebyshev coefficients past the degree give its error as one polynomial. That
        grows with the power degree + 1 of its length, and is larger by a known factor in a spline.
        """
        order, count = degree + 1, degree + 4
        to_series = np.linalg.inv(chebvander(2 * _shares(count) - 1, count - 1))[order:]
        factor = math.factorial(order) * (2 / math.pi) ** order / share
        start = np.union1d(np.linspace(self._lo, self._hi, 8), [*self.kinks, *self._seeds])
        lo, hi, cells = start[:-1], start[1:], []
        while len(lo):
            values = self.values(_between(lo, hi, _shares(count)))
            noise = 8 * EPSILON * abs(values).max(axis=1)
            errors = np.maximum(abs(to_series @ values).sum(axis=1) - noise, 0)
            pieces = (factor * errors @ self.weights) ** (1 / order)
            if not np.isfinite(pieces).all() or len(lo) > 4 * MAX_INTERVALS:
                return math.inf
            shortest = np.maximum(64 * EPSILON * np.maximum(-lo, hi), self._finest * self._grain)
            is_cut = (pieces > 0.7) & (hi - lo > shortest)
            cells.append(np.array([lo, np.minimum(pieces, 1.0)])[:, ~is_cut])
            middles = (lo + hi)[is_cut] / 2
            lo, hi = np.append(lo[is_cut], middles), np.append(middles, hi[is_cut])
        starts, pieces = (table := np.hstack(cells))[:, table[0].argsort()]
        self._cells = np.append(starts, self._hi)
        # A spline's pieces are coupled, so their length may change only gradually.
        lengths, centres = np.diff(self._cells), (self._cells[1:] + self._cells[:-1]) / 2
        steps = np.minimum(lengths / pieces, 4 * (self._hi - self._lo))
        for rows in (range(1, len(steps)), range(len(steps) - 2, -1, -1)):
            for i in rows:
                other = i - rows.step
                steps[i] = min(steps[i], steps[other] + 1.5 * abs(centres[i] - centres[other]))
        self._density = lengths / steps
        return float(self._density.sum()) + len(self.kinks) * degree

    def look_at(self, point: float) -> None:
        """Make sure that later surveys notice a feature at `point`."""
        self._seeds = [*self._seeds, *around(point, self._lo, self._hi)]

    def least(self, degree: int) -> int:
        """The pieces that its kinks take."""
        return 1 + degree * len(self.kinks)

    def breaks(self, count: int, degree: int) -> Floats:
        """The ends of so many pieces. A kink gets `degree` knots, so near that they act as one."""
        if count == 1:
            return np.array([self._lo, self._hi])
        mass = np.append(0.0, np.cumsum(self._density))
        ends = np.array([self._lo, *self.kinks, self._hi])
        marks = np.interp(ends, self._cells, mass)
        spare = count - self.least(degree)
        counts = 1 + np.diff(np.round(marks / marks[-1] * spare)).astype(int)
        parts = [
            np.interp(np.linspace(a, b, n + 1)[1:-1], mass, self._cells)
            for a, b, n in zip(marks, marks[1:], counts, strict=False)
        ]
        breaks = np.sort(np.concatenate([ends, *parts]))
        if degree == 1 or not len(self.kinks):
            return breaks
        at = np.searchsorted(breaks, self.kinks)
        room = np.minimum(self.kinks - breaks[at - 1], breaks[at + 1] - self.kinks) / 4
        radii = np.maximum(room[:, None] * 0.5 ** np.arange(80), 0.0)
        centres = self.values(self.kinks)[:, None]
        moves = sum(abs(self.values(self.kinks[:, None] + s * radii) - centres) for s in (-1, 1))
        is_fine = (moves @ self.weights < 0.1) | (radii < 64 * np.spacing(abs(self.kinks))[:, None])
        is_fine[:, -1] = True
        radius = radii[np.arange(len(at)), is_fine.argmax(axis=1)]
        clusters = _between(self.kinks - radius, self.kinks + radius, np.linspace(0, 1, degree))
        return np.sort(np.append(np.delete(breaks, at), clusters))

    def fit(self, breaks: Floats, degree: int) -> _Splines | None:
        """Least squares, with as much weight on each piece. None if the knots are too near."""
        lengths, steps = np.diff(breaks), np.arange(1, degree + 1) / degree
        lo, hi = breaks[0] - _PAD * lengths[0], breaks[-1] + _PAD * lengths[-1]
        outside = lo - lengths[0] * steps[::-1], hi + lengths[-1] * steps
        knots = np.concatenate([outside[0], [lo], breaks[1:-1], [hi], outside[1]])
        if not ((np.diff(knots) > 1 / LARGEST).all() and (lengths > 0).all()):
            return None
        x = _between(breaks[:-1], breaks[1:], _shares(2 * degree + 7)).ravel()
        y, matrix = self.values(x), BSpline.design_matrix(x, knots, degree, extrapolate=True)
        if not (abs(y) < LARGEST).all():
            return None
        gram = matrix.T @ matrix
        bands = np.array([np.pad(gram.diagonal(d), (0, d)) for d in range(degree + 1)])
        coefficients, errors = np.zeros((matrix.shape[1], y.shape[1])), y
        try:
            for _ in range(3 if self.targets else 0):  # which wins back what normal equations lose
                coefficients += solveh_banded(bands, matrix.T @ errors, lower=True)
                errors = y - matrix @ coefficients
        except LinAlgError:
            return None
        by_piece = abs(errors).reshape(len(lengths), 2 * degree + 7, y.shape[1]).max(axis=1)
        tests, wanted = self._tests
        missed = (
            abs(BSpline(knots, coefficients, degree)(tests) - wanted) if self.targets else wanted
        )
        np.maximum.at(by_piece, np.searchsorted(breaks[1:-1], tests), missed)
        worst = np.append(x, tests)[(np.vstack([abs(errors), missed]) @ self.weights).argmax()]
        return _Splines(breaks, knots, coefficients, by_piece, x, float(worst))

    def adapt(self, splines: _Splines, degree: int) -> None:
        """Move knots towards the pieces that err most."""
        loads = splines.errors @ self.weights
        if len(loads) > 1 and loads.max() > 1e-3:
            cells = np.union1d(self._cells, splines.breaks)
            mass = np.interp(cells, self._cells, np.append(0.0, np.cumsum(self._density)))
            piece = np.searchsorted(splines.breaks[1:-1], cells[:-1], "right")
            factors = np.maximum(loads / loads.max(), 1e-3) ** (0.6 / (degree + 1))
            density = np.diff(mass) * factors[piece]
            self._cells, self._density = cells, density / density.sum() + 1e-12


def fit_layer(
    stage: Stage, loads: Floats, degrees: Sequence[int], seeds: Sequence[list[float]]
) -> Fit:
    """The fewest coefficients found for which `loads` @ (each sum's sampled error) is at most 1.

    `seeds` has, for each input, points at which an earlier fit was found to miss a feature.
    """
    spans = zip(stage.spans.lo.tolist(), stage.spans.hi.tolist(), strict=True)
    weights = loads.max(axis=0)
    sources = [
        _Source(edges, span, weights, own, stage.is_first)
        for edges, span, own in zip(stage.edges, spans, seeds, strict=True)
    ]
    if not max(floors := [source.floor for source in sources]) < 1:
        raise Unfitted(int(np.argmax(floors)))
    search = _Search(sources, loads)
    for degree in degrees:
        if found := search.attempt(1, degree):
            return _finished(sources, found, degree, loads.shape[1])
    best: tuple[int, int, list[_Splines]] | None = None
    failure = Unfitted(search.culprit)
    # Low degrees win only by their kinks, or at a loose tolerance.
    for degree in dict.fromkeys([degrees[-1], *degrees[:3:2]]):
        try:
            for count, found in search.descent(degree, best[0] - degree if best else math.inf):
                best = count + degree, degree, found
        except Unfitted as error:
            failure = error if degree == degrees[-1] else failure
    if best is None:
        raise failure
    return _finished(sources, best[2], best[1], loads.shape[1])


class _Search:
    """`load` is that of the last attempt, and `culprit` the input that added most to it."""

    def __init__(self, sources: list[_Source], loads: Floats) -> None:
        self._sources, self._loads = sources, loads
        self.load, self.culprit, self._last = math.inf, 0, list[_Splines]()

    def attempt(self, count: int, degree: int) -> list[_Splines] | None:
        errors, self._last = np.zeros((len(self._sources), self._loads.shape[1])), []
        for i, source in enumerate(self._sources):
            if (splines := source.fit(source.breaks(count, degree), degree)) is None:
                self.load, self.culprit = math.inf, i
                return None
            errors[i, source.targets] = splines.errors.max(axis=0)
            self._last.append(splines)
        shares = errors @ self._loads.T
        self.load, self.culprit = float(shares.sum(axis=0).max()), int(shares.max(axis=1).argmax())
        return self._last if self.load <= 1 else None

    def descent(self, degree: int, to_beat: float) -> Iterator[tuple[int, list[_Splines]]]:
        """Fits with ever fewer pieces, all below `to_beat`."""
        least = max(2, *(source.least(degree) for source in self._sources))
        if least >= to_beat or (to_beat < math.inf and not self._may_win(to_beat)):
            return
        count = max(least, self._surveyed(degree))
        if degree == 1 and to_beat < math.inf:  # the edges may be polylines
            count = least
        is_met, chances, record = False, _CHANCES, math.inf
        for _ in range(_ROUNDS):
            count = int(min(count, to_beat - 1, MAX_INTERVALS))
            if found := self.attempt(count, degree):
                yield count, found
                to_beat, is_met, chances = count, True, _CHANCES // 2
            is_stalled = not found and (to_beat < math.inf or self.load > 0.9 * record)
            chances, record = chances - is_stalled, min(record, self.load)
            if to_beat <= least or not chances or self.load == math.inf:
                break
            change = min(max(self.load ** (1 / (degree + 1)), 0.5), 1.5)
            count = max(least, math.floor(count * change) + (self.load > 1))
            if is_stalled and to_beat == math.inf:  # the survey has missed something
                self._sources[self.culprit].look_at(self._last[self.culprit].worst)
                count, record = max(count, self._surveyed(degree)), self.load
            else:
                for source, splines in zip(self._sources, self._last, strict=True):
                    source.adapt(splines, degree)
        if not is_met:
            raise Unfitted(self.culprit, is_too_fine=count >= MAX_INTERVALS)

    def _surveyed(self, degree: int) -> int:
        needs = [source.survey(degree, 0.7) for source in self._sources]
        if not max(needs) <= MAX_INTERVALS:
            raise Unfitted(int(np.argmax(needs)), is_too_fine=True)
        return round(max(needs))

    def _may_win(self, to_beat: float) -> bool:
        return to_beat <= 8 or any(len(source.kinks) for source in self._sources)


def _finished(sources: list[_Source], found: list[_Splines], degree: int, sums: int) -> Fit:
    coefficients = np.zeros((len(sources), sums, len(found[0].coefficients)))
    errors, slopes = np.zeros((2, len(sources), sums))
    for i, (source, splines) in enumerate(zip(sources, found, strict=True)):
        coefficients[i, source.targets] = splines.coefficients.T
        errors[i, source.targets] = splines.errors.max(axis=0)
        if source.targets:
            curve = BSpline(splines.knots, splines.coefficients, degree)
            points = np.append(splines.points, splines.knots[[degree, -degree - 1]])
            slopes[i, source.targets] = abs(curve(points, 1)).max(axis=0)
    pads = np.array([_PAD * np.diff(splines.breaks)[[0, -1]].min() for splines in found])
    layer = KANLayer(np.array([splines.knots for splines in found]), coefficients)
    return Fit(layer, errors, slopes, pads)
