"""Arrays of closed intervals, with arithmetic that rounds outward.

Only IEEE's correctly rounded operations are trusted here; everything transcendental goes through
Arb in `balls`. An end may be infinite but is never NaN. A result that is exact stays exact where
that is cheap to see, so that 1 - x² is proved non-negative on [-1, 1].
"""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Bools, Floats
from netwright.rigor.roundoff import EPSILON, LARGEST, quiet, ratio_bounds

_LOW_BITS = np.int64(2**27 - 1)
_SMALL, _LARGE = 1e-290, 1e300  # between these, nothing here underflows or overflows

Ends = tuple[Floats, Floats]
Operand: TypeAlias = "Interval | Fraction | float | Floats"


def float_bounds(value: Fraction) -> tuple[float, float]:
    """The nearest floats below and above a rational."""
    return ratio_bounds(*value.as_integer_ratio())


class Interval:
    """The reals between `lo` and `hi`, element by element; shapes broadcast as NumPy's do."""

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None

    def __init__(self, lo: ArrayLike, hi: ArrayLike | None = None) -> None:
        self.lo: Floats = np.asarray(lo, np.float64)
        self.hi: Floats = self.lo if hi is None else np.asarray(hi, np.float64)
        if self.lo.shape != self.hi.shape:
            self.lo, self.hi = np.broadcast_arrays(self.lo, self.hi)

    @staticmethod
    def of(value: Operand) -> "Interval":
        if isinstance(value, Interval):
            return value
        if isinstance(value, float | np.ndarray | np.floating):
            return Interval(value)
        return Interval(*ratio_bounds(int(value.numerator), int(value.denominator)))

    @staticmethod
    def where(condition: Bools, yes: "Interval", no: "Interval") -> "Interval":
        return Interval(np.where(condition, yes.lo, no.lo), np.where(condition, yes.hi, no.hi))

    @staticmethod
    def concatenate(parts: Sequence["Interval"], axis: int = -1) -> "Interval":
        return Interval(
            np.concatenate([part.lo for part in parts], axis),
            np.concatenate([part.hi for part in parts], axis),
        )

    def __repr__(self) -> str:
        return f"Interval({self.lo}, {self.hi})"

    def __getitem__(self, index: Any) -> "Interval":
        return Interval(self.lo[index], self.hi[index])

    def broadcast(self, shape: tuple[int, ...]) -> "Interval":
        return Interval(np.broadcast_to(self.lo, shape), np.broadcast_to(self.hi, shape))

    def transpose(self) -> "Interval":
        return Interval(self.lo.T, self.hi.T)

    @property
    def magnitude(self) -> Floats:
        """The largest absolute value."""
        return np.maximum(-self.lo, self.hi)

    @property
    def clearance(self) -> Floats:
        """The least absolute value."""
        return np.maximum(np.maximum(self.lo, -self.hi), 0.0)

    @property
    def middle(self) -> Floats:
        """A float inside."""
        lo, hi = np.maximum(self.lo, -LARGEST), np.minimum(self.hi, LARGEST)
        return np.minimum(np.maximum(lo / 2 + hi / 2, lo), hi)

    def widen(self, radius: ArrayLike) -> "Interval":
        return self + Interval(np.negative(radius), radius)

    def clip(self, lo: ArrayLike, hi: ArrayLike) -> "Interval":
        """The image under clamping to [lo, hi]: the intersection, wherever that is not empty."""
        return Interval(
            np.minimum(np.maximum(self.lo, lo), hi), np.minimum(np.maximum(self.hi, lo), hi)
        )

    def hull(self, other: "Interval") -> "Interval":
        return Interval(np.minimum(self.lo, other.lo), np.maximum(self.hi, other.hi))

    def maximum(self, other: "Interval") -> "Interval":
        return Interval(np.maximum(self.lo, other.lo), np.maximum(self.hi, other.hi))

    def meet(self, other: "Interval") -> "Interval":
        """The intersection, with lo > hi where it is empty."""
        return Interval(np.maximum(self.lo, other.lo), np.minimum(self.hi, other.hi))

    def __neg__(self) -> "Interval":
        return Interval(-self.hi, -self.lo)

    def __abs__(self) -> "Interval":
        return Interval(self.clearance, self.magnitude)

    def _scalar_ends(self) -> set[float]:
        """The distinct ends of a single finite interval; otherwise nothing."""
        if self.lo.ndim:
            return set()
        lo, hi = float(self.lo), float(self.hi)
        return {lo, hi} if math.isfinite(lo) and math.isfinite(hi) else set()

    def __add__(self, operand: Operand) -> "Interval":
        other = Interval.of(operand)
        if other is ZERO or self is ZERO:
            return self if other is ZERO else other
        if self.lo.ndim or other.lo.ndim:
            return Interval(*_sums((self.lo, self.hi), (other.lo, other.hi)))
        return Interval(
            _scalar_sum_below(float(self.lo), float(other.lo)),
            0.0 - _scalar_sum_below(-float(self.hi), -float(other.hi)),
        )

    __radd__ = __add__

    def __sub__(self, operand: Operand) -> "Interval":
        return self + -Interval.of(operand)

    def __rsub__(self, operand: Operand) -> "Interval":
        return -self + operand

    def __mul__(self, operand: Operand) -> "Interval":
        if isinstance(operand, Fraction | int | float):
            if operand == 1 or operand == -1:
                return self if operand == 1 else -self
            if not isinstance(operand, float) and (ends := self._scalar_ends()):
                return Interval(*_scalar_products(ends, [operand.as_integer_ratio()]))
        other = Interval.of(operand)
        if other is ONE or self is ONE:
            return self if other is ONE else other
        if (factors := other._scalar_ends()) and (ends := self._scalar_ends()):
            return Interval(*_scalar_products(ends, map(float.as_integer_ratio, factors)))
        return Interval(*_products((self.lo, self.hi), (other.lo, other.hi)))

    __rmul__ = __mul__

    def __truediv__(self, operand: Operand) -> "Interval":
        """Enclose the quotient wherever it is defined."""
        other = Interval.of(operand)
        divisors = other._scalar_ends()
        if divisors and (min(divisors) > 0 or max(divisors) < 0) and (ends := self._scalar_ends()):
            ratios = map(float.as_integer_ratio, divisors)
            inverses = [(q, p) if p > 0 else (-q, -p) for p, q in ratios]
            return Interval(*_scalar_products(ends, inverses))
        result = Interval(*_quotients((self.lo, self.hi), (other.lo, other.hi)))
        one_sided = (other.lo >= 0) != (other.hi <= 0)
        return result if one_sided.all() else Interval.where(one_sided, result, ENTIRE)

    def __rtruediv__(self, operand: Operand) -> "Interval":
        return Interval.of(operand) / self

    def __pow__(self, exponent: int) -> "Interval":
        if exponent < 0:
            return 1.0 / self**-exponent
        if exponent < 2:
            return self if exponent else ONE
        if exponent % 2 == 0:
            return Interval(*_unsigned_power((self.clearance, self.magnitude), exponent))
        sizes = abs(np.array([self.lo, self.hi]))
        below, above = _unsigned_power((sizes, sizes), exponent)
        return Interval(
            np.where(self.lo < 0, -above[0], below[0]), np.where(self.hi < 0, -below[1], above[1])
        )

    def sqrt(self) -> "Interval":
        """Enclose the root of the non-negative part."""
        return Interval(*_roots((self.lo, self.hi)))


ZERO, ONE = Interval(0.0), Interval(1.0)  # adding the first or multiplying by the second is free
ENTIRE = Interval(-np.inf, np.inf)
PI = Interval(math.pi, math.nextafter(math.pi, 4.0))


def _unsigned_power(base: Ends, exponent: int) -> Ends:
    result = base
    for bit in f"{exponent:b}"[1:]:
        result = _unsigned_products(result, result)
        if bit == "1":
            result = _unsigned_products(result, base)
    return result


# Outward rounding of +, × and ÷ on the ends. Each comes twice: on single floats, where NumPy's
# overhead would be most of the cost, and on arrays. Zero times infinity is zero, since an infinite
# end only stands for large reals.


def _scalar_products(
    ends: Iterable[float], ratios: Iterable[tuple[int, int]]
) -> tuple[float, float]:
    """The tightest bounds on each finite end times each ratio, whose denominator is positive."""
    exact = [end.as_integer_ratio() for end in ends]
    lows, highs = zip(
        *[ratio_bounds(a * p, b * q) for p, q in ratios for a, b in exact], strict=True
    )
    return min(lows), max(highs)


def _scalar_sum_below(a: float, b: float) -> float:
    total = a + b
    part = total - a
    return total if (a - (total - part)) + (b - part) >= 0 else math.nextafter(total, -math.inf)


@quiet
def _sums(x: Ends, y: Ends) -> Ends:
    lo, below = two_sum(x[0], y[0])
    hi, above = two_sum(x[1], y[1])
    return (
        np.where(below >= 0, lo, np.nextafter(lo, -np.inf)),
        np.where(above <= 0, hi, np.nextafter(hi, np.inf)),
    )


@quiet
def _products(x: Ends, y: Ends) -> Ends:
    a, b = _corners(x, y)
    return _hull(*_widen(a * b, _short(a, b), np.logical_and(a, b)))


@quiet
def _unsigned_products(x: Ends, y: Ends) -> Ends:
    """As `_products`, for ends of one shape that are not negative."""
    a, b = np.array(x), np.array(y)
    lows, highs = _widen(a * b, _short(a, b), np.logical_and(a, b))
    return lows[0], highs[1]


@quiet
def _quotients(x: Ends, y: Ends) -> Ends:
    """Bounds that hold where `y` lies on one side of zero, which it may touch."""
    # An end at zero takes the sign of the side that the interval lies on.
    a, b = _corners(x, (y[0] + 0.0, -(0.0 - y[1])))
    q = a / b
    exact = _short(q, b) & (q * b == a) & (abs(a) > _SMALL)
    return _hull(*_widen(q, exact, (a != 0) & np.isfinite(b)))


@quiet
def _roots(x: Ends) -> Ends:
    """Bounds on the square root of the part that is not negative."""
    ends = np.maximum(np.array(x), 0.0)
    near = np.sqrt(ends)
    exact = _short(near, near) & (near * near == ends) & ((ends > _SMALL) | (ends == 0))
    return (
        np.where(exact[0], near[0], np.nextafter(near[0], 0.0)),
        np.where(exact[1], near[1], np.nextafter(near[1], np.inf)),
    )


def two_sum(a: Floats, b: Floats) -> Ends:
    """The rounded sum and exactly what it lost (Knuth); the loss is NaN after an overflow."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _corners(x: Ends, y: Ends) -> Ends:
    """The ends of two intervals, shaped so that their four pairs span the two leading axes."""
    axes = max(x[0].ndim, y[0].ndim)
    return (
        np.array(x).reshape((2, 1) + (1,) * (axes - x[0].ndim) + x[0].shape),
        np.array(y).reshape((1, 2) + (1,) * (axes - y[0].ndim) + y[0].shape),
    )


def _short(a: Floats, b: Floats) -> Bools:
    """Where two floats each have at most 26 significant bits, so that their product is exact."""
    short: Bools = ((a.view(np.int64) | b.view(np.int64)) & _LOW_BITS) == 0
    return short


def _widen(values: Floats, exact: Bools, nonzero: Bools) -> Ends:
    """Bounds on results that were rounded to nearest, and are zero unless marked `nonzero`."""
    size = abs(values)
    if size.max(initial=0.0) < _LARGE and np.count_nonzero(size > _SMALL) == np.count_nonzero(
        nonzero
    ):
        size *= EPSILON  # at least one unit in the last place
        size[exact] = 0.0
        return values - size, values + size
    values = np.where(nonzero, values, 0.0)
    size = abs(values)
    kept = ~nonzero | (exact & (size > _SMALL) & (size < _LARGE))
    # A result that underflowed to zero still has its sign.
    negative = np.signbit(values)
    return (
        np.where(kept, values, np.nextafter(values, np.where(negative, -np.inf, 0.0))),
        np.where(kept, values, np.nextafter(values, np.where(negative, 0.0, np.inf))),
    )


def _hull(lows: Floats, highs: Floats) -> Ends:
    return np.minimum.reduce(lows, (0, 1)), np.maximum.reduce(highs, (0, 1))
