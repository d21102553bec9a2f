"""Outward rounding of +, × and ÷ on the ends of intervals.

Each operation comes twice: on arrays, and on single floats, where NumPy's overhead would be most
of the cost. Zero times infinity is zero, since an infinite end only stands for large reals.
"""

import math
from collections.abc import Iterable

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.rigor.roundoff import EPSILON, LARGEST, TINY, quiet, ratio_bounds  # noqa: F401

_LOW_BITS = np.int64(2**27 - 1)
_SMALL, _LARGE = 1e-290, 1e300  # between these, nothing here underflows or overflows

Ends = tuple[Floats, Floats]


def scalar_products(
    ends: Iterable[float], ratios: Iterable[tuple[int, int]]
) -> tuple[float, float]:
    """The tightest bounds on each finite end times each ratio, whose denominator is positive."""
    exact = [end.as_integer_ratio() for end in ends]
    lows, highs = zip(
        *[ratio_bounds(a * p, b * q) for p, q in ratios for a, b in exact], strict=True
    )
    return min(lows), max(highs)


def scalar_sum_below(a: float, b: float) -> float:
    total = a + b
    part = total - a
    return total if (a - (total - part)) + (b - part) >= 0 else math.nextafter(total, -math.inf)


@quiet
def sums(x: Ends, y: Ends) -> Ends:
    lo, below = _two_sum(x[0], y[0])
    hi, above = _two_sum(x[1], y[1])
    return (
        np.where(below >= 0, lo, np.nextafter(lo, -np.inf)),
        np.where(above <= 0, hi, np.nextafter(hi, np.inf)),
    )


@quiet
def products(x: Ends, y: Ends) -> Ends:
    a, b = _corners(x, y)
    return _hull(*_widen(a * b, _short(a, b), np.logical_and(a, b)))


@quiet
def unsigned_products(x: Ends, y: Ends) -> Ends:
    """As `products`, for ends of one shape that are not negative."""
    a, b = np.array(x), np.array(y)
    lows, highs = _widen(a * b, _short(a, b), np.logical_and(a, b))
    return lows[0], highs[1]


@quiet
def quotients(x: Ends, y: Ends) -> Ends:
    """Bounds that hold where `y` lies on one side of zero, which it may touch."""
    # An end at zero takes the sign of the side that the interval lies on.
    a, b = _corners(x, (y[0] + 0.0, -(0.0 - y[1])))
    q = a / b
    exact = _short(q, b) & (q * b == a) & (abs(a) > _SMALL)
    return _hull(*_widen(q, exact, (a != 0) & np.isfinite(b)))


@quiet
def roots(x: Ends) -> Ends:
    """Bounds on the square root of the part that is not negative."""
    ends = np.maximum(np.array(x), 0.0)
    near = np.sqrt(ends)
    exact = _short(near, near) & (near * near == ends) & ((ends > _SMALL) | (ends == 0))
    return (
        np.where(exact[0], near[0], np.nextafter(near[0], 0.0)),
        np.where(exact[1], near[1], np.nextafter(near[1], np.inf)),
    )


def _two_sum(a: Floats, b: Floats) -> Ends:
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
