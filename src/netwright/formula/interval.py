"""Arrays of closed intervals, with arithmetic that rounds outward.

Only IEEE's correctly rounded operations are trusted here; everything transcendental goes through
Arb in `balls`. An end may be infinite but is never NaN. A result that is exact stays exact where
that is cheap to see, so that 1 - x² is proved non-negative on [-1, 1].
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Bools, Floats

LARGEST = float(np.finfo(np.float64).max)
TINY = float(np.finfo(np.float64).tiny)
_EPS = 2.0**-52
_LOW_BITS = np.int64(2**27 - 1)

Operand: TypeAlias = "Interval | Fraction | float"
_Real = TypeVar("_Real", float, Floats)
quiet = np.errstate(all="ignore")


def round_up(value: _Real) -> _Real:
    """Bound a result of up to 2^24 rounded sums, products and quotients of non-negative floats."""
    return value * (1 + 2.0**-28) + TINY


def float_bounds(value: Fraction) -> tuple[float, float]:
    """The nearest floats below and above a rational."""
    if abs(value) > LARGEST:
        return (LARGEST, math.inf) if value > 0 else (-math.inf, -LARGEST)
    near = float(value)
    return (
        near if near <= value else math.nextafter(near, -math.inf),
        near if near >= value else math.nextafter(near, math.inf),
    )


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
        if isinstance(value, Fraction | int):
            return Interval(*float_bounds(Fraction(value)))
        return Interval(value)

    @staticmethod
    def where(condition: Bools, yes: "Interval", no: "Interval") -> "Interval":
        return Interval(np.where(condition, yes.lo, no.lo), np.where(condition, yes.hi, no.hi))

    @staticmethod
    def concatenate(parts: Sequence["Interval"]) -> "Interval":
        """Join along the last axis."""
        return Interval(
            np.concatenate([part.lo for part in parts], axis=-1),
            np.concatenate([part.hi for part in parts], axis=-1),
        )

    def __repr__(self) -> str:
        return f"Interval({self.lo}, {self.hi})"

    def __getitem__(self, index: Any) -> "Interval":
        return Interval(self.lo[index], self.hi[index])

    def broadcast(self, shape: tuple[int, ...]) -> "Interval":
        return Interval(np.broadcast_to(self.lo, shape), np.broadcast_to(self.hi, shape))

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
        return np.clip(self.lo / 2 + self.hi / 2, self.lo, self.hi)

    def widen(self, radius: ArrayLike) -> "Interval":
        return self + Interval(np.negative(radius), radius)

    def clip(self, lo: ArrayLike, hi: ArrayLike) -> "Interval":
        """The image under clamping to [lo, hi]: the intersection, wherever that is not empty."""
        return Interval(
            np.minimum(np.maximum(self.lo, lo), hi), np.minimum(np.maximum(self.hi, lo), hi)
        )

    def hull(self, other: "Interval") -> "Interval":
        return Interval(np.minimum(self.lo, other.lo), np.maximum(self.hi, other.hi))

    def __neg__(self) -> "Interval":
        return Interval(-self.hi, -self.lo)

    def __abs__(self) -> "Interval":
        return Interval(self.clearance, self.magnitude)

    @quiet
    def __add__(self, operand: Operand) -> "Interval":
        other = Interval.of(operand)
        lo, below = _two_sum(self.lo, other.lo)
        hi, above = _two_sum(self.hi, other.hi)
        return Interval(
            np.where(below >= 0, lo, np.nextafter(lo, -np.inf)),
            np.where(above <= 0, hi, np.nextafter(hi, np.inf)),
        )

    __radd__ = __add__

    def __sub__(self, operand: Operand) -> "Interval":
        return self + -Interval.of(operand)

    def __rsub__(self, operand: Operand) -> "Interval":
        return -self + operand

    @quiet
    def __mul__(self, operand: Operand) -> "Interval":
        if not isinstance(operand, Interval) and abs(operand) == 1:
            return self if operand == 1 else -self
        a, b = _corners(self, Interval.of(operand))
        nonzero = (a != 0) & (b != 0)
        return _outward(np.where(nonzero, a * b, 0.0), _short(a) & _short(b), nonzero)

    __rmul__ = __mul__

    @quiet
    def __truediv__(self, operand: Operand) -> "Interval":
        """Enclose the quotient wherever it is defined."""
        other = Interval.of(operand)
        # An end at zero takes the sign of the side that the interval lies on.
        a, b = _corners(self, Interval(other.lo + 0.0, -(0.0 - other.hi)))
        q = a / b
        q = np.where(np.isnan(q), 0.0, q)
        result = _outward(q, _short(q) & _short(b) & (q * b == a) & (abs(a) > 1e-290), a != 0)
        one_sided = (other.lo >= 0) != (other.hi <= 0)
        return result if one_sided.all() else Interval.where(one_sided, result, ENTIRE)

    def __rtruediv__(self, operand: Operand) -> "Interval":
        return Interval.of(operand) / self

    def __pow__(self, exponent: int) -> "Interval":
        if exponent < 0:
            return 1.0 / self**-exponent
        if exponent < 2:
            return self if exponent else Interval(1.0)
        if exponent % 2 == 0:
            root = abs(self) ** (exponent // 2)
            return (root * root).clip(0.0, np.inf)
        ends = Interval(np.array([self.lo, self.hi]))
        ends = ends * ends ** (exponent - 1)
        return Interval(ends.lo[0], ends.hi[1])

    @quiet
    def sqrt(self) -> "Interval":
        """Enclose the root of the non-negative part."""
        ends = np.maximum(np.array([self.lo, self.hi]), 0.0)
        roots = np.sqrt(ends)
        exact = _short(roots) & (roots * roots == ends) & ((ends > 1e-290) | (ends == 0))
        return Interval(
            np.where(exact[0], roots[0], np.nextafter(roots[0], 0.0)),
            np.where(exact[1], roots[1], np.nextafter(roots[1], np.inf)),
        )


ENTIRE = Interval(-np.inf, np.inf)
PI = Interval(math.pi, math.nextafter(math.pi, 4.0))


def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded sum and exactly what it lost (Knuth); the loss is NaN after an overflow."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _corners(x: Interval, y: Interval) -> tuple[Floats, Floats]:
    """The ends of two intervals, shaped so that their four pairs span the two leading axes."""
    axes = max(x.lo.ndim, y.lo.ndim)
    return (
        np.array([x.lo, x.hi]).reshape((2, 1) + (1,) * (axes - x.lo.ndim) + x.lo.shape),
        np.array([y.lo, y.hi]).reshape((1, 2) + (1,) * (axes - y.lo.ndim) + y.lo.shape),
    )


def _short(values: Floats) -> Bools:
    """Where a float has at most 26 significant bits; a product of two such is exact."""
    short: Bools = (values.view(np.int64) & _LOW_BITS) == 0
    return short


def _outward(values: Floats, exact: Bools, nonzero: Bools) -> Interval:
    """The hull of four rounded results. `TINY` covers underflow and vanishes otherwise."""
    slack = np.minimum(abs(values), LARGEST) * (_EPS * ~exact) + TINY * nonzero
    return Interval(
        np.minimum((values - slack).min(axis=(0, 1)), LARGEST * (1 - 2 * _EPS)),
        np.maximum((values + slack).max(axis=(0, 1)), -LARGEST * (1 - 2 * _EPS)),
    )
