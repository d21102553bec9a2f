"""The bridge to Arb's ball arithmetic, which proves every transcendental value."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, fmpq

from netwright.arrays import Floats
from netwright.checker.intervals import precision
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import LARGEST, TINY, quiet

_SHARP, _EXACT = 60, 256  # bits of relative accuracy
_FEW = 48  # points, up to which plain Python is quicker than NumPy
_UNKNOWN = (-math.inf, math.inf)

BallFunction = Callable[[Any], Any]


def at_points(function: BallFunction, points: Floats) -> Interval:
    """Enclose a function of an Arb ball at floats; where Arb has no answer, the whole line."""
    if points.size > _FEW:
        distinct, index = np.unique(points, return_inverse=True)
        return _at_many(function, distinct)[index.reshape(points.shape)]
    listed = points.ravel().tolist()
    with precision():
        bounds = {
            point: ball_bounds(function(arb(point))) if math.isfinite(point) else _UNKNOWN
            for point in set(listed)
        }
    ends = np.array([bounds[point] for point in listed]).reshape(*points.shape, 2)
    return Interval(ends[..., 0], ends[..., 1])


@quiet
def _at_many(function: BallFunction, points: Floats) -> Interval:
    """The same, with the common case of `ball_bounds` done on whole arrays."""
    with precision():
        balls = list(map(function, map(arb, points.tolist())))
        middle = np.fromiter(map(float, balls), np.float64, len(balls))
        bits = np.fromiter(map(arb.rel_accuracy_bits, balls), np.int64, len(balls))
        lo, hi = np.nextafter(middle, -np.inf), np.nextafter(middle, np.inf)
        size = abs(middle)
        common = (bits > _SHARP) & (bits < _EXACT) & (size > TINY) & (size < LARGEST)
        for i in np.flatnonzero(~(common & np.isfinite(points))):
            lo[i], hi[i] = ball_bounds(balls[i]) if math.isfinite(points[i]) else _UNKNOWN
    return Interval(lo, hi)


def ball_bounds(ball: Any) -> tuple[float, float]:
    """Floats below and above a ball."""
    middle, bits = float(ball), ball.rel_accuracy_bits()
    if bits > _SHARP and TINY < abs(middle) < LARGEST:
        # The middle is rounded to nearest and the radius is far below half a step.
        if bits >= _EXACT and ball == middle:
            return middle, middle
        return math.nextafter(middle, -math.inf), math.nextafter(middle, math.inf)
    if not ball.is_finite():
        return _UNKNOWN
    if ball.is_zero():
        return 0.0, 0.0
    # Each conversion to a float is within one step, and keeps the sign.
    lo, hi = ball.lower(), ball.upper()
    return (
        math.nextafter(float(lo), 0.0 if lo >= 0 else -math.inf),
        math.nextafter(float(hi), 0.0 if hi <= 0 else math.inf),
    )


def between_ends(function: BallFunction, x: Interval) -> Interval:
    """The hull of a function's values at the two ends of each interval."""
    ends = at_points(function, np.array([x.lo, x.hi]))
    return ends[0].hull(ends[1])


def monotone(function: BallFunction, x: Interval, *, rising: bool) -> Interval:
    """Enclose a monotone function."""
    ends = at_points(function, np.array([x.lo, x.hi] if rising else [x.hi, x.lo]))
    return Interval(ends.lo[0], ends.hi[1])


def power(x: Interval, exponent: Fraction) -> Interval:
    """Enclose x^exponent; a fractional power sees only the non-negative part of x."""
    if exponent.denominator == 1:
        return x**exponent.numerator
    if exponent.denominator == 2:
        return x.sqrt() ** exponent.numerator
    exact = fmpq(exponent.numerator, exponent.denominator)
    return monotone(
        lambda ball: ball if exponent > 0 and ball.is_zero() else ball ** arb(exact),
        x.clip(0.0, np.inf),
        rising=exponent > 0,
    ).clip(0.0, np.inf)
