"""A piecewise-linear function stored as one layer of ReLUs, and what is proved about it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats
from netwright.network.rounding import half_ulp, layer_rounding
from netwright.rigor.interval import Interval, quiet, round_up


@dataclass(frozen=True)
class Hinges:
    """The function bias + Σ weights[j] · relu(±scale · (x - knots[j])) on [knots[0], knots[-1]].

    Unit 0 is on throughout, and carries the line of piece `anchor`. The other units face away
    from that piece. `scale` is a power of two. Each knot, and its product with `scale`, is zero
    or a normal number of the dtype of `weights` and `bias`, so that the hidden layer is exact.
    """

    knots: Floats  # (pieces + 1,), increasing, held as float64
    scale: float
    anchor: int
    weights: Floats  # (pieces,)
    bias: Floats  # (1,)

    @cached_property
    def hidden_weights(self) -> Floats:
        weights = np.full(len(self.weights), self.scale)
        weights[1 : self.anchor + 1] *= -1
        return weights

    @cached_property
    def hidden_biases(self) -> Floats:
        return 0.0 - self.hidden_weights * self.knots[:-1]

    @cached_property
    def preactivations(self) -> Interval:
        """The range of each unit before its ReLU, whether exact or computed in the dtype."""
        ends = np.sort(self.hidden_weights * self.knots[[[0], [-1]]], axis=0)
        exact = Interval(*ends) + Interval(self.hidden_biases)
        dtype = self.weights.dtype
        return Interval(-rounded_up(-exact.lo, dtype), rounded_up(exact.hi, dtype))

    @cached_property
    def values(self) -> Interval:
        """The function at each knot, summed exactly in integers and then enclosed."""
        at, at_power = _integers(np.append(self.knots * self.scale, 1.0))
        weights, weight_power = _integers(np.append(self.weights, self.bias))
        at, one, weights, bias = at[:-1], at[-1], weights[:-1], weights[-1]
        left = slice(1, self.anchor + 1)
        # Every unit adds its weight to the slope at its knot, whichever way it faces.
        slopes = np.cumsum(weights) - weights[left].sum()
        start = bias * one + (weights[left] * (at[left] - at[0])).sum()
        exact = np.cumsum(np.concatenate([np.array([start], object), slopes * np.diff(at)]))
        nearest = (exact / 2 ** (at_power + weight_power)).astype(np.float64)
        return Interval(np.nextafter(nearest, -np.inf), np.nextafter(nearest, np.inf))

    def sample(self, x: Floats) -> Floats:
        """Values in plain floating point: for planning, never for proof."""
        y: Floats = np.interp(x * self.scale, self.knots * self.scale, self.values.middle)
        return y

    @cached_property
    @quiet
    def evaluation_error(self) -> float:
        """Bound the rounding of both layers, at any input of the dtype between the end knots."""
        dtype, count = self.weights.dtype, len(self.weights)
        # A hidden unit has one exact product and one addition, so it errs by half a unit in the
        # last place of its own value, and by flushed subnormals. Rounding is monotone, so a unit
        # that is off is exactly zero and adds nothing. Only one side of the anchor is ever on.
        tops = self.preactivations.hi
        slips = half_ulp(tops, dtype) + float(np.finfo(dtype).tiny) * (self.scale + 2)
        units = np.append(np.arange(count), 0)
        side = np.append(np.arange(count) > self.anchor, True).astype(np.intp)
        used = self.weights[units] != 0
        units, side = units[used], side[used]
        weights = self.weights[units].astype(np.float64)
        sums = layer_rounding(side, weights, Interval(0.0, tops[units]), np.repeat(self.bias, 2))
        inherited = np.bincount(side, abs(weights) * slips[units], 2)
        return float(round_up(sums.before + inherited).max())

    @cached_property
    @quiet
    def input_error(self) -> float:
        """Bound the effect of rounding the input to float32; a float64 input is exact.

        The knots are float32, so the rounded input is on the same piece as the real one.
        """
        if self.weights.dtype == np.float64:
            return 0.0
        knots = Interval(self.knots)
        slopes = (self.values[1:] - self.values[:-1]) / (knots[1:] - knots[:-1])
        moves = half_ulp(knots[1:].hull(knots[:-1]).magnitude, self.weights.dtype)
        return float(round_up(slopes.magnitude * moves).max())


@quiet
def store(x: Floats, y: Floats, dtype: np.dtype[Any], centre: float | None = None) -> Hinges | None:
    """Hinges close to the path through (x, y), covering its range; None if they would overflow.

    They face away from `centre`, or else from the piece that leaves the least rounding.
    """
    info = np.finfo(dtype)
    span = rounded_up(x[-1], dtype) / 2 + rounded_up(-x[0], dtype) / 2
    power = -int(np.frexp(np.nextafter(span, 0))[1]) - 1
    scale = 2.0 ** min(max(power, info.minexp), -info.minexp - 2)
    least = float(info.tiny) / min(scale, 1.0)
    ends = rounded_up([-x[0], x[-1]], dtype)
    ends = np.where(abs(ends) < least, least * (ends > 0), ends) * [-1, 1]
    inner = x[1:-1].astype(dtype).astype(np.float64)
    inner[abs(inner) < least] = 0.0
    knots = np.unique(np.concatenate([ends, inner[(x[0] < inner) & (inner < x[-1])]])) + 0.0

    piece = np.clip(np.searchsorted(x, knots, "right") - 1, 0, len(x) - 2)
    values = y[piece] + np.diff(y)[piece] * ((knots - x[piece]) / np.diff(x)[piece])
    at = (knots - knots[0]) * scale
    slopes = np.diff(values) / np.diff(knots * scale)
    turns = np.diff(slopes, prepend=slopes[0])
    intercepts = values[:-1] - slopes * at[:-1]

    # The anchor is the piece that leaves the fewest and smallest terms to add on either side.
    line = abs(intercepts) + abs(slopes) * at[-1]
    left = np.cumsum(abs(turns) * at[:-1])
    right = np.cumsum(np.append(abs(turns) * (at[-1] - at[:-1]), 0.0)[:0:-1])[::-1]
    terms = np.arange(2, len(slopes) + 2)
    anchor = int(np.maximum(terms * (line + left), terms[::-1] * (line + right)).argmin())
    if centre is not None:
        anchor = int(np.searchsorted(knots[1:-1], centre))
    stored = np.array([intercepts[anchor], slopes[anchor], *turns[1:].tolist()]).astype(dtype)
    stored[abs(stored) < info.tiny] = 0.0
    largest = abs(stored).sum(dtype=np.float64) * max(at[-1], 1.0)
    if not (largest < float(info.max) / 4 and np.isfinite(at[-1])):
        return None
    return Hinges(knots, scale, anchor, stored[1:], stored[:1])


@quiet
def rounded_up(values: ArrayLike, dtype: np.dtype[Any]) -> Floats:
    """The least numbers of `dtype` that are no smaller, as float64."""
    exact = np.asarray(values, np.float64)
    near = exact.astype(dtype)
    return np.where(near < exact, np.nextafter(near, dtype.type(np.inf)), near).astype(np.float64)


def _integers(values: Floats) -> tuple[Any, int]:
    """Python integers n and one power p >= 0 with values = n / 2^p exactly."""
    fractions, exponents = np.frexp(values.astype(np.float64))
    power = max(53 - int(exponents.min()), 0)
    digits = np.ldexp(fractions, 53).astype(np.int64).astype(object)
    return digits << (exponents + (power - 53)).astype(object), power
