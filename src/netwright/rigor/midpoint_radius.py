"""Midpoint-radius arithmetic on arrays, in which a reader folds constants into weights.

The midpoint is what plain float64 gives. The radius is exactly 0 for most results that are exact,
so that a fold which loses nothing costs a proof nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Bools, Floats
from netwright.rigor.interval import Interval, two_sum
from netwright.rigor.roundoff import TINY, UNIT_ROUNDOFF, round_up


class Ball(NamedTuple):
    """Reals within `radius` of `middle`, element by element; both have one shape."""

    middle: Floats
    radius: Floats

    @staticmethod
    def of(values: "Ball | ArrayLike") -> "Ball":
        if isinstance(values, Ball):
            return values
        middle = np.asarray(values, np.float64)
        return Ball(middle, np.broadcast_to(0.0, middle.shape))

    @staticmethod
    def around(middle: Floats, truth: Interval) -> "Ball":
        return Ball(middle, (truth - Interval(middle)).magnitude)

    def at(self, index: Any) -> "Ball":
        return Ball(self.middle[index], self.radius[index])

    def plus(self, other: "Ball") -> "Ball":
        a, b = self.middle, other.middle
        total, lost = two_sum(a, b)
        total = np.where(b == 0, np.where(np.signbit(b) & (a == 0), b, a), total)  # -0.0 survives
        radius = self.radius + other.radius + abs(lost)
        return Ball(total, np.where(radius == 0, 0.0, round_up(radius)))

    def times(self, other: "Ball") -> "Ball":
        (a, r), (b, s) = self, other
        product = np.multiply(a, b, dtype=np.float64)
        fits = (_has_bits(a, 26) & _has_bits(b, 27)) | _has_bits(a, 1) | _has_bits(b, 1)
        is_exact = fits & (abs(product) > TINY)
        is_zero = (a == 0) & (r == 0) | (b == 0) & (s == 0)
        lost = np.where(is_exact, 0.0, abs(product) * UNIT_ROUNDOFF)
        radius = lost + abs(a) * s + (abs(b) + s) * r
        is_sharp = is_zero | is_exact & (r == 0) & (s == 0)
        return Ball(product, np.where(is_sharp, 0.0, round_up(radius)))

    def total(self) -> "Ball":
        """Sum along the last axis, which must not be empty."""
        terms = self
        while half := terms.middle.shape[-1] // 2:
            pairs = terms.at(np.s_[..., :half]).plus(terms.at(np.s_[..., half : 2 * half]))
            rest = terms.at(np.s_[..., 2 * half :])
            terms = Ball(*(np.concatenate(both, -1) for both in zip(pairs, rest, strict=True)))
        return terms.at(np.s_[..., 0])


def reciprocal(values: ArrayLike) -> Ball:
    divisor = np.asarray(values, np.float64)
    return Ball.around(np.asarray(1 / divisor), 1.0 / Interval(divisor))


def normalising_scale(gain: Floats, variance: Floats, epsilon: float) -> Ball:
    """The factor gain / √(variance + epsilon) of batch normalisation."""
    truth = Interval(gain) / (Interval(variance) + Interval(epsilon)).sqrt()
    return Ball.around(np.asarray(gain / np.sqrt(variance + epsilon)), truth)


def _has_bits(values: Floats, most: int) -> Bools:
    """Where a float has at most so many significant bits."""
    whole = np.frexp(values)[0] * 2.0**most
    return np.asarray(whole == np.rint(whole))
