"""A continuous piecewise Chebyshev series, as one more function in the expression graph.

A proof can name only a series of one piece, which `checker.series.chebyshev` encloses. A sampled
function may have hundreds, so they are enclosed here in one pass over all the pieces.
"""

import hashlib
import math
from functools import cached_property
from typing import Any

import numpy as np
from flint import arb
from numpy.polynomial import chebyshev

from netwright.arrays import Floats, Ints
from netwright.checker.series.chebyshev import LARGEST_NUMBER, MAX_DEGREE
from netwright.formula.operators import Operator, Tabulated
from netwright.rigor.balls import ball_bounds
from netwright.rigor.interval import ENTIRE, Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import EPSILON, quiet, round_up

_MAX_ORDER = 4  # higher coefficients of a jet are left unbounded
_TERMS = 5  # of the Taylor expansion that encloses each coefficient, remainder included
_CELLS_A_DEGREE = 8


class Series(Tabulated):
    """The function that is `values[p]` at `breaks[p]`, and a polynomial between breaks.

    With t mapping piece p onto [-1, 1], the polynomial is Σ `coefficients[p, j]`·T_j(t). Terms 0
    and 1 are ignored, in favour of the real numbers that meet `values` exactly. Past the outer
    breaks nothing is proved.

    As a string it is a digest of those tables. So it is its own `op`: `call(series, x)` is a node
    that any rewrite can rebuild, and equal series are one node.
    """

    breaks: Floats
    _values: Floats
    _coefficients: Floats

    def __new__(cls, breaks: Floats, values: Floats, coefficients: Floats) -> "Series":
        table = np.pad(coefficients, [(0, 0), (0, max(2 - coefficients.shape[1], 0))])
        table[:, 0] = (values[1:] + values[:-1]) / 2 - table[:, 2::2].sum(axis=1)
        table[:, 1] = (values[1:] - values[:-1]) / 2 - table[:, 3::2].sum(axis=1)
        data = np.concatenate([[len(breaks)], breaks, values, table.ravel()]).tobytes()
        self = super().__new__(cls, f"series_{hashlib.sha256(data).hexdigest()[:32]}")
        self.breaks, self._values, self._coefficients = breaks.copy(), values.copy(), table
        return self

    @classmethod
    def polynomial(cls, lo: float, hi: float, coefficients: Floats) -> "Series":
        """A series of one piece."""
        ends = chebyshev.chebval([-1.0, 1.0], coefficients)
        return cls(np.array([lo, hi]), ends, np.array([coefficients], np.float64))

    @property
    def numbers(self) -> list[float]:
        """Those of the checker's node "chebyshev" for it, up to rounding; none if there is none."""
        (pieces, size), numbers = (
            self._coefficients.shape,
            np.r_[self.breaks, self._coefficients[0]],
        )
        is_named = pieces == 1 and size <= MAX_DEGREE + 1 and abs(numbers).max() <= LARGEST_NUMBER
        return list(numbers.tolist()) if is_named else []

    @property
    def operator(self) -> Operator:
        return Operator(
            name=self, sample=self.sample, enclose=self.enclose, expand=self.expand, ball=self.ball
        )

    def _local(self, x: Floats, piece: Ints) -> Floats:
        """t, which is within 2 `EPSILON` of its exact value if x is in the piece."""
        lo, hi = self.breaks[piece], self.breaks[piece + 1]
        return np.asarray(((x - lo) - (hi - x)) / (hi - lo))

    def sample(self, x: Floats) -> Floats:
        piece = np.asarray(np.searchsorted(self.breaks[1:-1], x, "right"))
        columns = self._coefficients.T
        columns = columns[:, piece] if len(self.breaks) > 2 else columns[:, 0]
        return np.asarray(chebyshev.chebval(self._local(x, piece), columns, tensor=False))

    def enclose(self, x: Interval) -> Interval:
        return self._taylor(x, 0)[0]

    def expand(self, x: Jet) -> Jet:
        terms = self._taylor(x[0], min(x.order, _MAX_ORDER))
        return x.compose(terms + [ENTIRE] * (x.order - _MAX_ORDER))

    def ball(self, x: Any) -> Any:
        """The value on an Arb ball, though no sharper than on an interval."""
        value = self.enclose(Interval(*ball_bounds(x)))
        return arb(float(value.lo)).union(arb(float(value.hi)))

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats, Floats]:
        """The series (pieces, k, j) of p⁽ᵏ⁾(t)/k!; bounds on it, and on its computed values' error.

        Differentiation adds terms with positive weights, so doing it to absolute values bounds
        its rounding. The recurrence for T_j errs by under 2·j²·eps, as |U_j| ≤ j + 1.
        """
        pieces, size = self._coefficients.shape
        tables = np.zeros((2, pieces, _MAX_ORDER + _TERMS, size))
        both = np.array([self._coefficients, abs(self._coefficients)])
        ends = abs(self._values[1:]) + abs(self._values[:-1])
        both[1, :, :2] = (both[1].sum(axis=1) + ends)[:, None]  # these two are rounded sums
        for k in range(min(size, tables.shape[2])):
            tables[:, :, k, : size - k] = both
            both = chebyshev.chebder(both, axis=2) / (k + 1)
        order, j = np.ogrid[: tables.shape[2], :size]
        slack = round_up(EPSILON * (tables[1] * (2 * j * j + (order + 2) * (size + 4))).sum(axis=2))
        return tables[0], round_up(abs(tables[0]).sum(axis=2) + slack), slack

    def _inside(self, lo: Floats, hi: Floats, piece: Ints, order: int) -> Interval:
        """Taylor coefficients (order + 1, n) on short cells, each of which lies in its piece."""
        series, sizes, slack = self._derivatives
        start, end = self._local(lo, piece), self._local(hi, piece)
        middle = np.clip((start + end) / 2, -1, 1)
        radius = round_up(abs(end - start) / 2 + 8 * EPSILON)
        basis = chebyshev.chebvander(middle, series.shape[2] - 1)
        values = np.empty((order + _TERMS - 1, len(piece)))
        for p in np.unique(piece):
            values[:, piece == p] = series[p, : len(values)] @ basis[piece == p].T
        errors = slack[piece].T
        bounds = abs(values) + errors[: len(values)]
        spread = np.empty((order + 1, len(piece)))
        for k in range(order + 1):
            rest = math.comb(k + _TERMS - 1, k) * sizes[piece, k + _TERMS - 1]
            for i in range(_TERMS - 2, 0, -1):
                rest = round_up(math.comb(k + i, k) * bounds[k + i] + radius * rest)
            spread[k] = round_up(errors[k] + radius * rest)
        scale = self._scales[: order + 1][:, piece]
        return Interval(values[: order + 1]).widen(spread) * scale

    @cached_property
    def _scales(self) -> Interval:
        """Powers (k, pieces) of dt/dx."""
        rate = 2.0 / (Interval(self.breaks[1:]) - Interval(self.breaks[:-1]))
        powers = [(rate**k).broadcast((1, len(self.breaks) - 1)) for k in range(_MAX_ORDER + 1)]
        return Interval(np.vstack([p.lo for p in powers]), np.vstack([p.hi for p in powers]))

    @cached_property
    def _cells(self) -> tuple[Floats, Ints, Interval]:
        """Edges of short cells, their pieces, and their Taylor coefficients."""
        count = _CELLS_A_DEGREE * max(self._coefficients.shape[1], 8)
        shares = np.sin(np.linspace(0, np.pi / 2, count, endpoint=False)) ** 2
        inner = self.breaks[:-1, None] + np.diff(self.breaks)[:, None] * shares
        edges = np.union1d(np.minimum(inner, self.breaks[-1]), self.breaks)
        piece = np.searchsorted(self.breaks[1:-1], edges[:-1], "right")
        return edges, piece, self._inside(edges[:-1], edges[1:], piece, _MAX_ORDER)

    @quiet
    def _taylor(self, x: Interval, order: int) -> list[Interval]:
        """On any intervals: the hull over their two ends' cells, and over the cells between."""
        edges, piece, table = self._cells
        lo, hi = (np.clip(end.ravel(), edges[0], edges[-1]) for end in (x.lo, x.hi))
        first, last = (np.searchsorted(edges[1:-1], end, "right") for end in (lo, hi))
        left = self._inside(lo, np.minimum(hi, edges[first + 1]), piece[first], order)
        least, most = left.lo.copy(), left.hi.copy()

        def include(some: Ints, more: Interval) -> None:
            least[:, some] = np.minimum(least[:, some], more.lo)
            most[:, some] = np.maximum(most[:, some], more.hi)

        if (some := np.flatnonzero(last > first)).size:
            include(some, self._inside(edges[last[some]], hi[some], piece[last[some]], order))
        if (some := np.flatnonzero(last > first + 1)).size:
            some = some[np.argsort(first[some])]  # reduceat also runs over the gaps between runs
            runs = np.column_stack([first[some] + 1, last[some]]).ravel()
            below = np.minimum.reduceat(table.lo[: order + 1], runs, axis=1)[:, ::2]
            above = np.maximum.reduceat(table.hi[: order + 1], runs, axis=1)[:, ::2]
            include(some, Interval(below, above))
        outside = (x.lo.ravel() < edges[0]) | (x.hi.ravel() > edges[-1])
        kinked = (np.arange(order + 1) >= 2)[:, None] & (piece[first] != piece[last])
        result = Interval.where(outside | kinked | ~(least <= most), ENTIRE, Interval(least, most))
        return [
            Interval(a.reshape(x.lo.shape), b.reshape(x.lo.shape))
            for a, b in zip(result.lo, result.hi, strict=True)
        ]
