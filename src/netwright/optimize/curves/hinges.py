"""A path as one hidden layer, and the error of those stored weights."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats
from netwright.network.network import Layer
from netwright.network.runtime.table import Dyadic
from netwright.optimize.curves.rows import Rows

_U = 2.0**-53  # the most that one operation errs, relative to its result
_FLUSHED = 1e-200  # covers subnormal numbers, at the sizes that rows may have
_SNAPPED_BITS = 20


@dataclass(frozen=True)
class Hinges:
    """f(x) = `start` + Σ bends[j]·(x - knots[j])₊, up to the last knot, which has no bend.

    Each hinge subtracts its own knot before anything is multiplied, so a large offset in x, as
    in timestamps, costs no accuracy.
    """

    knots: Floats
    bends: Floats
    start: float

    @staticmethod
    def through(x: Floats, y: Floats) -> "Hinges":
        return Hinges(x, np.diff(np.diff(y) / np.diff(x), prepend=0.0), float(y[0]))

    def snapped(self, rows: Rows) -> "Hinges":
        """With short binary numbers, which may meet a tolerance that leaves rounding no room."""
        span, size = float(np.ptp(self.knots)), rows.size
        inner = _snap(self.knots[1:-1], span).clip(*self.knots[[0, -1]])
        knots = np.concatenate([self.knots[:1], inner, self.knots[-1:]])
        if (np.diff(knots) <= 0).any():
            return self
        start = float(_snap(np.array(self.start), size))
        return Hinges(knots, _snap(self.bends, size / span), start)

    def layers(self) -> tuple[Layer, Layer]:
        """Hidden values are at most 1, by a power of two that changes no digit."""
        scale = self._scale
        hidden = Layer(np.full((len(self.bends), 1), scale), 0.0 - self.knots[:-1] * scale)
        return hidden, Layer(self.bends[None] / scale, np.array([self.start]), "identity")

    def unit_bounds(self) -> Floats:
        sums = (self.knots[[0, -1]] - self.knots[:-1, None]) * self._scale
        return np.where(sums == 0, 0.0, np.nextafter(sums, [-np.inf, np.inf]))

    @property
    def _scale(self) -> float:
        return math.ldexp(1.0, -math.frexp(np.ptp(self.knots))[1])

    def values(self) -> Floats:
        """f at each knot: computed exactly, then rounded once."""
        bends, knots = Dyadic.of(self.bends), Dyadic.of(self.knots)
        rises = np.cumsum(np.cumsum(bends.digits) * np.diff(knots.digits))
        exact = Dyadic(np.append(np.zeros(1, object), rises), bends.power + knots.power)
        return exact.plus(Dyadic.of(np.array([self.start]))).nearest(np.dtype(np.float64))

    def error(self, rows: Rows) -> float:
        """A bound on the distance from the rows and from the straight lines between neighbours.

        Both are piecewise linear, so the distance is largest at a row or at a knot. The bound
        covers evaluation in any order of summation; if that rounds nothing at any row, it is
        the distance of the exact function.
        """
        values = self.values()
        fitted = np.interp(rows.x, self.knots, values)
        seen = float(rows.misses(fitted).max())
        terms = self.bends * (self.knots[-1] - self.knots[:-1])
        # No partial sum exceeds that of the positive terms, or that of the negative ones.
        size = float(max(terms[terms > 0].sum(), -terms[terms < 0].sum())) + abs(self.start)
        if self._is_exact(rows, size):
            return max(seen, _exact_miss(rows, self.knots, values))
        seen = max(seen, float(rows.misses_between(self.knots, values).max()))
        # One rounding for each addition; two for each term, whose sizes add up to twice `size`.
        evaluation = (np.count_nonzero(terms) + 4) * _U * size * (1 + 2.0**-20)
        interpolation = 16 * _U * max(float(abs(values).max()), rows.size)
        return float((seen + evaluation + interpolation + _FLUSHED) * (1 + 8 * _U))

    def _is_exact(self, rows: Rows, size: float) -> bool:
        """Whether every operation is on whole multiples of one step, and so rounds nothing."""
        extent = max(size, rows.size)
        step = math.ldexp(1.0, math.frexp(extent)[1] - 51)

        def fits(numbers: Floats, unit: float) -> bool:
            return bool((np.rint(numbers / unit) * unit == numbers).all())

        if step < 1e-100 or not fits(np.array([self.start]), step):
            return not extent
        if self.bends.any():
            grain = math.ldexp(1.0, math.frexp(np.ptp(self.knots))[1] - _SNAPPED_BITS)
            on_grid = fits(self.knots, grain) and fits(rows.x, grain)
            if not (on_grid and fits(self.bends, step / grain)):
                return False
        return fits(rows.low, step) and fits(rows.high, step)


def _exact_miss(rows: Rows, x: Floats, y: Floats) -> float:
    """The largest of `rows.misses_between`, in exact arithmetic and then rounded up."""
    worst = Fraction(0)
    for at, value, k in zip(x, y, np.searchsorted(rows.x, x).clip(1), strict=True):
        left, right = map(Fraction, rows.x[k - 1 : k + 1])
        share = (Fraction(at) - left) / (right - left)
        for measured in (rows.low, rows.high):
            start, stop = map(Fraction, measured[k - 1 : k + 1])
            worst = max(worst, abs(start + share * (stop - start) - Fraction(value)))
    return float(worst) if float(worst) >= worst else math.nextafter(float(worst), math.inf)


def _snap(numbers: Floats, size: float) -> Floats:
    step = math.ldexp(1.0, math.frexp(size)[1] - _SNAPPED_BITS)
    return np.asarray(np.rint(numbers / step) * step)
