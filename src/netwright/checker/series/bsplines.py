"""A sum of B-splines as a function of one argument, and its Taylor coefficients on cells.

For knots t₀ < … < tₘ and a degree k ≥ 1, the function is Σ cᵢ·Bᵢ(x) over i < m − k, where Bᵢ is
the B-spline on tᵢ, …, tᵢ₊ₖ₊₁. It is 0 outside the knots, and a polynomial between two of them. Its
first k − 1 derivatives are continuous on the whole line, and the last of those is Lipschitz. So on
a cell that meets several pieces, Taylor's theorem holds up to order k with the hull of their
coefficients, as it does up to order 1 across a kink. The higher coefficients are then unbounded.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from flint import arb, arb_poly, fmpq, fmpq_poly

from ..intervals import ENTIRE, Interval, above, quiet, round_up
from ..taylor import BySeries, Function, Jet
from ..untrusted import BadFile, Exact, Floats, spend

MAX_DEGREE = 10
_MAX_BITS = 1200  # of a numerator or a denominator, which every float64 meets
_LARGEST = 2**500  # so that no sum in `on_pieces` overflows
_BATCH = 2**13  # pairs of a cell and a piece that it meets, which are evaluated at once
_EPS = 2.0**-52
_UNIT = Interval(-1.0, 1.0)


def _intervals(values: Sequence[Exact]) -> Interval:
    return Interval([0.0 - above(-value) for value in values], [above(value) for value in values])


class BSpline:
    """Piece p lies between knots p − 1 and p, so the first and the last are the zero outside.

    With u mapping a piece onto [−1, 1], its polynomial q(u) is found exactly, by de Boor's
    algorithm. Its coefficients are then rounded, and each q⁽ʳ⁾(u)/r! is evaluated by Horner's rule.
    A term is rounded at most 2k + 3 times on the way, so for |u| ≤ 1 the result errs by under
    (k + 2)·eps times the sum of its coefficients' sizes.
    """

    def __init__(self, degree: int, knots: Sequence[Exact], coefficients: Sequence[Exact]) -> None:
        k, bits = degree, max(number.height_bits() for number in (*knots, *coefficients))
        spend(500 + len(knots) * (k + 1) ** 2 * (10 + (k * k * bits / 2000) ** 2))
        self.degree, self._exact_knots, self._knots = k, knots, _intervals(knots)
        # Any knots may go before and after, since their B-splines get the coefficient 0.
        t = [knots[0]] * k + list(knots) + [knots[-1]] * k
        c = [fmpq(0)] * k + list(coefficients) + [fmpq(0)] * k
        self._maps = [((a + b) / 2, 2 / (b - a)) for a, b in pairwise(knots)]
        self._polynomials = []
        for j, (centre, rate) in enumerate(self._maps):
            x, d = fmpq_poly([centre, 1 / rate]), [fmpq_poly([each]) for each in c[j : j + k + 1]]
            for r in range(1, k + 1):
                for i in range(k, r - 1, -1):
                    share = (x - t[j + i]) / (t[j + i + k + 1 - r] - t[j + i])
                    d[i] = d[i - 1] + share * (d[i] - d[i - 1])
            self._polynomials.append(d[k])
        rows = np.array([[above(q[i]) for i in range(k + 1)] for q in self._polynomials])
        self._table = np.zeros((k + 1, k + 1, len(knots) + 1))  # the power, r, and the piece
        for r in range(k + 1):
            for i in range(k + 1 - r):
                self._table[i, r, 1:-1] = math.comb(r + i, r) * rows[:, r + i]
        self._errors = round_up(abs(self._table).sum(axis=0) * ((k + 2) * _EPS))
        outside = fmpq(0), fmpq(0)
        self._centres, self._rates = map(
            _intervals, zip(outside, *self._maps, outside, strict=True)
        )
        powers = [Interval(np.ones(len(knots) + 1))]
        for _ in range(k):
            powers.append(powers[-1] * self._rates)
        self._powers = Interval([p.lo for p in powers], [p.hi for p in powers])

    def _horner(self, u: Floats, piece: Any, rows: int) -> Floats:
        values = np.zeros((rows, *np.shape(u)))
        for column in self._table[::-1, :rows]:
            values = values * u + column[:, piece]
        return values

    @quiet
    def sample(self, x: Floats) -> Floats:
        """Values in plain floating point, on which no bound rests."""
        piece = np.searchsorted(self._knots.lo, x, "right")
        u = np.clip((x - self._centres.lo[piece]) * self._rates.lo[piece], -1.0, 1.0)
        return np.asarray(self._horner(u, piece, 1)[0])

    @quiet
    def on_pieces(self, x: Interval, piece: Any, order: int) -> Interval:
        """Taylor coefficients (up to `order` and the degree, n) on each cell's part in its piece.

        About a point, q⁽ʳ⁾/r! has the Taylor coefficients C(r + i, i)·q⁽ʳ⁺ⁱ⁾/(r + i)!.
        """
        k, rows = self.degree, min(order, self.degree) + 1
        u = ((x - self._centres[piece]) * self._rates[piece]).clip(_UNIT)
        radius, values = (u - u.middle).magnitude, self._horner(u.middle, piece, k + 1)
        errors = self._errors[:, piece]
        sizes, spreads = abs(values) + errors, []
        for r in range(rows):
            rest = np.zeros(len(piece))
            for i in range(k - r, 0, -1):
                rest = round_up(radius * (math.comb(r + i, i) * sizes[r + i] + rest))
            spreads.append(round_up(errors[r] + rest))
        return Interval(values[:rows]).widen(np.array(spreads)) * self._powers[:rows, piece]

    def series(self, x: Interval, order: int) -> Jet:
        """On cells of any shape: the hull over the closed pieces that each may meet."""
        lo, hi = x.lo.ravel(), x.hi.ravel()
        first = np.searchsorted(self._knots.hi, lo, "left")
        counts = np.maximum(np.searchsorted(self._knots.lo, hi, "right") - first, 0) + 1
        spend((self.degree + 1) * (order + 2) * (20 + int(counts.sum()) / 20))
        ends = np.empty((2, min(order, self.degree) + 1, len(lo)))
        cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _BATCH)) + 1
        for some in np.split(np.arange(len(lo)), cuts):
            sizes = counts[some]
            starts, cell = np.cumsum(sizes) - sizes, np.repeat(some, sizes)
            piece = np.arange(len(cell)) + np.repeat(first[some] - starts, sizes)
            parts = self.on_pieces(Interval(lo[cell], hi[cell]), piece, order)
            ends[0][:, some] = np.minimum.reduceat(parts.lo, starts, axis=1)
            ends[1][:, some] = np.maximum.reduceat(parts.hi, starts, axis=1)
        hull = Interval(*ends.reshape(*ends.shape[:2], *x.lo.shape))
        higher = ENTIRE.where((counts > 1).reshape(x.lo.shape), Interval(0.0))
        return Jet([hull[r] if r <= self.degree else higher for r in range(order + 1)], order)

    def ball(self, x: Any) -> Any:
        ends = self._exact_knots[0], self._exact_knots[-1]
        values = [] if x > ends[0] and x < ends[1] else [arb(0)]
        for (a, b), (centre, rate), q in zip(
            pairwise(self._exact_knots), self._maps, self._polynomials, strict=True
        ):
            if not (x < a or x > b):
                values.append(arb_poly(q.coeffs())((x - centre) * rate))
        total = values[0]
        for value in values[1:]:
            total = total.union(value)
        return total


def checked(numbers: Sequence[Exact]) -> BSpline:
    """The spline of a node whose numbers are k, then the n + k + 1 knots, then the n cᵢ."""
    if not numbers or numbers[0].q != 1 or not 1 <= numbers[0] <= MAX_DEGREE:
        raise BadFile(f"the degree of a bspline must be a whole number from 1 to {MAX_DEGREE}")
    degree = int(numbers[0].p)
    count, odd = divmod(len(numbers) - degree - 2, 2)
    if odd or count < 1:
        raise BadFile("write bspline(k, n + k + 1 knots, n coefficients, x), for a degree k")
    knots = numbers[1:-count]
    if any(number.height_bits() > _MAX_BITS or abs(number) > _LARGEST for number in numbers):
        raise BadFile("a bspline has a number that is too long or too large; rescale it")
    if not all(a < b for a, b in pairwise(knots)):
        raise BadFile("the knots of a bspline must increase; sort them, and repeat none")
    return BSpline(degree, knots, numbers[-count:])


def as_function(spline: BSpline) -> Function:
    return BySeries(spline.ball, None, "", series=spline.series)


def bspline(*numbers: Exact) -> Function:
    return as_function(checked(numbers))
