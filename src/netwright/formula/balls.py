"""The bridge to Arb's ball arithmetic, which proves every transcendental value."""

import threading
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from netwright.arrays import Floats
from netwright.formula.interval import LARGEST, Interval, quiet

_BITS = 128
_precision = threading.RLock()  # Arb's working precision is one global, shared by threads

BallFunction = Callable[[Any], Any]


@quiet
def at_points(function: BallFunction, points: Floats) -> Interval:
    """Enclose a function of an Arb ball at floats; where Arb has no answer, the whole line."""
    distinct, index = np.unique(points, return_inverse=True)
    with _precision, ctx.workprec(_BITS):
        balls = [function(arb(point)) for point in distinct.tolist()]
        middle = np.array([float(ball) for ball in balls])
        radius = np.array([float(ball.rad()) for ball in balls])
        exact = np.array(
            [
                r == 0 and ball == m
                for ball, m, r in zip(balls, middle.tolist(), radius, strict=True)
            ],
            bool,
        )
    # Each conversion to a float is within one step; doubling the radius covers its own.
    below = np.nextafter(np.minimum(middle, LARGEST), -np.inf)
    above = np.nextafter(np.maximum(middle, -LARGEST), np.inf)
    lo = np.where(exact, middle, np.nextafter(below - 2 * radius, -np.inf))
    hi = np.where(exact, middle, np.nextafter(above + 2 * radius, np.inf))
    known = ~(np.isnan(lo) | np.isnan(hi) | np.isinf(distinct))
    result = Interval(np.where(known, lo, -np.inf), np.where(known, hi, np.inf))
    return result[index.reshape(points.shape)]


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


def rational_pi() -> Any:
    """A rational within 2^-120 of π."""
    with _precision, ctx.workprec(_BITS):
        mantissa, exponent = arb.pi().mid().man_exp()
    return fmpq(mantissa) * fmpq(2) ** int(exponent)
