"""A piecewise-linear function stored as one layer of ReLUs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.checker.hinges import Polyline
from netwright.checker.intervals import Interval, above
from netwright.checker.untrusted import Exact
from netwright.network.layer import Layer
from netwright.network.rounding import storable
from netwright.network.runtime.table import Dyadic
from netwright.rigor.roundoff import ceil_to, quiet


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

    @staticmethod
    def rightward(knots: Floats, bends: Floats, start: float) -> "Hinges":
        """`start` + Σ bends[j]·(x - knots[j])₊ in float64, with hidden values of at most 1.

        Each hinge subtracts its own knot before anything is multiplied, so a large offset in x, as
        in timestamps, costs no accuracy.
        """
        scale = math.ldexp(1.0, -math.frexp(np.ptp(knots))[1])
        return Hinges(knots, scale, 0, bends / scale, np.array([start]))

    @staticmethod
    def through(x: Floats, y: Floats) -> "Hinges":
        """The path through (x, y), with every hinge facing right. `store` rounds less."""
        return Hinges.rightward(x, np.diff(np.diff(y) / np.diff(x), prepend=0.0), float(y[0]))

    @cached_property
    def hidden_weights(self) -> Floats:
        weights = np.full(len(self.weights), self.scale)
        weights[1 : self.anchor + 1] *= -1
        return weights

    @cached_property
    def hidden_biases(self) -> Floats:
        return 0.0 - self.hidden_weights * self.knots[:-1]

    @cached_property
    def nearest_values(self) -> Floats:
        """The function at each knot, summed exactly in integers and then rounded once."""
        at, weights = Dyadic.of(self.knots * self.scale), Dyadic.of(self.weights)
        left = slice(1, self.anchor + 1)
        # Every unit adds its weight to the slope at its knot, whichever way it faces.
        slopes = np.cumsum(weights.digits) - weights.digits[left].sum()
        start = (weights.digits[left] * (at.digits[left] - at.digits[0])).sum()
        rises = np.concatenate([np.array([start], object), slopes * np.diff(at.digits)])
        exact = Dyadic(np.cumsum(rises), at.power + weights.power).plus(Dyadic.of(self.bias))
        return exact.nearest(np.dtype(np.float64))

    @cached_property
    def polyline(self) -> Polyline:
        """What the checker proves of it. Raises `Rejected` if a sum may overflow."""
        used, span = self.weights != 0, Interval(self.knots[0], self.knots[-1])
        terms = self.hidden_weights, self.hidden_biases, self.weights.astype(np.float64)
        scales, offsets, weights = (each[used] for each in terms)
        return Polyline(scales, offsets, weights, self.bias, span)

    @property
    def bends(self) -> Floats:
        """The weights on hinges of slope ±1."""
        return self.weights * self.scale

    def layers(self) -> tuple[Layer, Layer]:
        """The network of one input and one output."""
        dtype = self.weights.dtype
        hidden = Layer(self.hidden_weights[:, None].astype(dtype), self.hidden_biases.astype(dtype))
        return hidden, Layer(self.weights[None], self.bias, "identity")

    def sample(self, x: Floats) -> Floats:
        """Values in plain floating point: for planning, never for proof."""
        line = self.polyline
        y: Floats = np.interp(x * self.scale, line.knots * self.scale, line.values.middle)
        return y


@quiet
def store(x: Floats, y: Floats, dtype: np.dtype[Any], centre: float | None = None) -> Hinges | None:
    """Hinges close to the path through (x, y), covering its range; None if they would overflow.

    They face away from `centre`, or else from the piece that leaves the least rounding.
    """
    info = np.finfo(dtype)
    span = ceil_to(x[-1], dtype) / 2 + ceil_to(-x[0], dtype) / 2
    power = -int(np.frexp(np.nextafter(span, 0))[1]) - 1
    scale = 2.0 ** min(max(power, info.minexp), -info.minexp - 2)
    least = float(info.tiny) / min(scale, 1.0)
    ends = ceil_to([-x[0], x[-1]], dtype)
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
    left, right = hinge_sizes(abs(turns[1:]), at)
    terms = np.arange(2, len(slopes) + 2)
    anchor = int(np.maximum(terms * (line + left), terms[::-1] * (line + right)).argmin())
    if centre is not None:
        anchor = int(np.searchsorted(knots[1:-1], centre))
    stored = storable(np.array([intercepts[anchor], slopes[anchor], *turns[1:].tolist()]), dtype)
    largest = abs(stored).sum(dtype=np.float64) * max(at[-1], 1.0)
    if not (largest < float(info.max) / 8 and np.isfinite(at[-1])):
        return None
    return Hinges(knots, scale, anchor, stored[1:], stored[:1])


def hinge_sizes(turns: Floats, x: Floats) -> tuple[Floats, Floats]:
    """For each piece, the most that hinges which face away from it add up to, left and right.

    `turns` (..., pieces - 1) are the sizes of the changes of slope at the inner knots of `x`.
    """
    inner, zero = x[1:-1], np.zeros((*turns.shape[:-1], 1))
    left = np.cumsum(turns * (inner - x[0]), axis=-1)
    right = np.cumsum((turns * (x[-1] - inner))[..., ::-1], axis=-1)[..., ::-1]
    return np.concatenate([zero, left], axis=-1), np.concatenate([right, zero], axis=-1)


@quiet
def best_pivot(knots: Sequence[float], tables: Sequence[Sequence[Exact]]) -> int:
    """The piece that the hinges of `checker.gadgets.circuit.interpolate` had best face away from.

    There their terms, each table's against its least, are smallest. Steep pieces are then not made
    by cancelling large terms.
    """
    x, values = np.array(knots), np.array([list(map(above, table)) for table in tables])
    totals = np.add(*hinge_sizes(abs(np.diff(np.diff(values) / np.diff(x))), x))
    return int(np.nan_to_num(totals / totals.min(axis=1, keepdims=True)).sum(axis=0).argmin())
