"""A network of one input and one hidden layer, as an exact table of its linear pieces.

Its value at x is the number of the dtype nearest to f(x), where f is the network in exact
arithmetic. That is no sum of products in the dtype, yet every certificate covers it. A
certificate bounds |f - formula| and adds an allowance for |y - f(x)|, where y is what such a sum
gives. But y is a number of the dtype, so the nearest one is at least as close to f(x) as y is,
and is within the same allowance. Where the allowance is zero, both are f(x) itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats
from netwright.network.activations import ACTIVATIONS
from netwright.network.layer import Layer, activations_of
from netwright.network.runtime.steps import Worker

MIN_UNITS = 32  # fewer are as quick to add up
_MAX_OUTPUTS = 16  # with more, building the table takes longer than it is likely to save
_MAX_CELLS = 2**21  # units × outputs, each of which holds two long integers


class Dyadic(NamedTuple):
    """The exact numbers `digits` / 2^`power`, with Python integers for digits."""

    digits: NDArray[Any]
    power: int

    @staticmethod
    def of(values: Floats) -> "Dyadic":
        """From finite floats."""
        digits, exponents = _decompose(values)
        power = 53 - int(exponents.min(initial=53))
        return Dyadic(digits << (exponents + (power - 53)).astype(object), power)

    def at(self, index: Any) -> "Dyadic":
        return Dyadic(self.digits[index], self.power)

    def times(self, other: "Dyadic") -> "Dyadic":
        return Dyadic(self.digits * other.digits, self.power + other.power)

    def plus(self, other: "Dyadic") -> "Dyadic":
        low, high = (self, other) if self.power <= other.power else (other, self)
        return Dyadic((low.digits << (high.power - low.power)) + high.digits, high.power)

    def nearest(self, dtype: np.dtype[Any]) -> Floats:
        """Round to nearest, ties to even, overflowing to infinity."""
        fits = abs(self.digits) < (2**1024 - 2**970) << self.power
        near = (np.where(fits, self.digits, 0) / (1 << self.power)).astype(np.float64)
        if dtype != np.float64:  # by way of an odd float64, so that rounding twice does no harm
            rest = self.minus(near).digits
            moves = (rest != 0) & (near.view(np.uint64) % 2 == 0)
            near = np.where(moves, np.nextafter(near, np.where(rest > 0, np.inf, -np.inf)), near)
        near[~fits] = np.where(self.digits[~fits] > 0, np.inf, -np.inf)
        with np.errstate(over="ignore"):
            return near.astype(dtype)

    def minus(self, rounded: Floats) -> "Dyadic":
        """What is left by `rounded`, which is finite and a rounding of these very numbers."""
        digits, exponents = _decompose(rounded)
        shifted = (digits << (exponents + self.power).astype(object)) >> 53
        return Dyadic(self.digits - shifted, self.power)


def _decompose(values: Floats) -> tuple[NDArray[Any], NDArray[Any]]:
    """Integers n and e with values = n · 2^(e - 53)."""
    fractions, exponents = np.frexp(values.astype(np.float64))
    return np.ldexp(fractions, 53).astype(np.int64).astype(object), exponents


@dataclass(frozen=True)
class Table:
    """f(x) = slopes[k]·x + intercepts[k], where k counts the knots at or below the float x.

    As a routine it works in integers, which is slow but needs nothing compiled.
    """

    knots: Floats  # (pieces - 1,), increasing, float64; the last may be +∞
    slopes: Dyadic  # (pieces, outputs)
    intercepts: Dyadic  # (pieces, outputs)
    dtype: np.dtype[Any]
    tile: int = 1
    cost: int = 2**13

    def worker(self) -> Worker:
        return lambda points, values: np.copyto(values, self.values(points[:, 0]))

    def values(self, x: Floats) -> Floats:
        """The values (n, outputs) at x (n,), and their limits at ±∞."""
        pieces = np.searchsorted(self.knots, x.astype(np.float64), "right")
        slopes = self.slopes.at(pieces)
        finite = Dyadic.of(np.where(np.isfinite(x), x, 0)[:, None])
        values = slopes.times(finite).plus(self.intercepts.at(pieces)).nearest(self.dtype)
        rows, columns = np.nonzero(np.isinf(x)[:, None] & (slopes.digits != 0))
        values[rows, columns] = np.where(slopes.digits[rows, columns] > 0, x[rows], -x[rows])
        values[np.isnan(x)] = np.nan
        return values + 0  # never -0


def tabulate(layers: Sequence[Layer]) -> Table | None:
    """The table of a network that is to have one."""
    if len(layers) != 2 or layers[0].weight.shape[1] != 1:
        return None
    hidden, last = layers
    outputs, units = last.weight.shape
    if units < MIN_UNITS or outputs > _MAX_OUTPUTS or units * outputs > _MAX_CELLS:
        return None
    leaks = hidden.slopes
    if activations_of([last]) != [ACTIVATIONS["identity"]] or np.isnan(leaks).any():
        return None

    weight, bias = hidden.weight[:, 0].astype(np.float64), hidden.bias.astype(np.float64)
    kinks = np.flatnonzero((weight != 0) & (leaks != 1))
    knots = _knots(weight[kinks], bias[kinks])
    order = np.argsort(knots, kind="stable")
    kinks, knots = kinks[order], knots[order]
    kept = np.append(knots[1:] != knots[:-1], True)[: len(knots)]  # the last of equal knots

    # A unit is its sum times a gain, which is 1 or its leak and changes at its knot.
    starts_on = np.where(weight == 0, bias > 0, weight < 0)
    gains = Dyadic.of(np.where([starts_on, ~starts_on], 1.0, leaks)[:, :, None])
    first, after = gains.digits
    changes = (after - first)[kinks]
    shares = Dyadic.of(last.weight.T)

    def accumulate(coefficients: Floats) -> Dyadic:
        terms = shares.times(Dyadic.of(coefficients[:, None]))
        start = (terms.digits * first).sum(axis=0, keepdims=True)
        running = np.cumsum(np.concatenate([start, terms.digits[kinks] * changes]), axis=0)
        return Dyadic(running[np.append(True, kept)], terms.power + gains.power)

    intercepts = accumulate(bias).plus(Dyadic.of(last.bias))
    return Table(knots[kept], accumulate(weight), intercepts, last.bias.dtype)


def _knots(weight: Floats, bias: Floats) -> Floats:
    """The least float64 at or above each -bias / weight, so that comparing with it is exact."""
    largest = np.finfo(np.float64).max
    with np.errstate(over="ignore", under="ignore"):
        near = np.clip(-bias / weight, -largest, largest)
        sums = Dyadic.of(weight).times(Dyadic.of(near)).plus(Dyadic.of(bias)).digits
        below = np.where(weight > 0, sums < 0, sums > 0)
        return np.where(below, np.nextafter(near, np.inf), near)
