"""How far floating-point evaluation of one layer can stray, in any order of summation.

Write a unit's sum as P − N, its positive and its negative terms. No partial sum, in any order,
exceeds max(P, N) by more than rounding does, so each of the n − 1 additions errs by at most half
a unit in the last place of that figure. A product errs by half a unit in its own last place, or
not at all if its weight is a power of two or it is fused into an addition. A zero weight adds an
exact zero. Each value read, product and partial sum may be flushed to zero if it is subnormal.

Behind a ReLU the bound is sharper: once N clearly exceeds P, the exact sum and the computed one
are both negative and the unit is exactly zero, so only N up to about P counts.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .intervals import Interval, quiet, round_up
from .untrusted import Floats, spend

Dense: TypeAlias = tuple[Floats, Floats]  # a layer's weight (units, inputs) and its bias


class Layer(NamedTuple):
    """Entry i adds `weights[i]`, neither zero nor subnormal, times value `columns[i]` to the sum
    `rows[i]`, in the dtype of `bias`. Entries are in the order of their rows."""

    rows: Any
    columns: Any
    weights: Floats
    bias: Floats

    @staticmethod
    def of(weight: Floats, bias: Floats) -> "Layer":
        rows, columns = np.nonzero(weight)
        return Layer(rows, columns, weight[rows, columns].astype(np.float64), bias)

    def total(self, entries: Floats) -> Floats:
        """The sum of a figure over the entries of each row."""
        return np.bincount(self.rows, entries, len(self.bias)).astype(np.float64)


class Rounding(NamedTuple):
    """Bounds on computed minus exact `before` a ReLU and `after` it, infinite where a sum might
    overflow. `sums` encloses the exact sums. Where `never_negative`, so are the computed ones."""

    before: Floats
    after: Floats
    sums: Interval
    never_negative: Any


def half_ulp(size: Floats | float, dtype: np.dtype[Any]) -> Floats:
    """The most that rounding to `dtype`, or flushing to zero, moves a number up to `size`."""
    info = np.finfo(dtype)
    fraction, exponent = np.frexp(size)
    binade = np.ldexp(1.0, exponent - np.where(fraction == 0.5, 2, 1))
    error = np.where(np.equal(size, 0), 0.0, binade * float(info.eps) / 2) + float(info.tiny)
    return np.where(np.less_equal(size, float(info.max)), error, np.inf)


@quiet
def gamma(roundings: Any, dtype: np.dtype[Any]) -> Floats:
    """A product of n factors (1 ± u)^±1 is within n·u/(1 − n·u) of 1, for the unit roundoff u."""
    share = roundings * float(np.finfo(dtype).eps) / 2
    bound: Floats = np.where(share < 0.5, round_up(share / (1 - share)), np.inf)
    return bound


@quiet
def layer_rounding(layer: Layer, values: Interval, slips: Floats | float = 0.0) -> Rounding:
    """The rounding of a layer that reads `values`.

    `after` compares with any weights that differ from the stored ones by a share `slips` of each,
    which is at most 2·eps.
    """
    spend(500 + len(layer.weights) + len(layer.bias))
    dtype, total, bias = layer.bias.dtype, layer.total, layer.bias.astype(np.float64)
    info, terms = np.finfo(dtype), values[layer.columns] * layer.weights
    up, down = np.maximum(terms.hi, 0.0), np.maximum(-terms.lo, 0.0)
    positive = round_up(total(up) + np.maximum(bias, 0.0))
    negative = round_up(total(down) + np.maximum(-bias, 0.0))
    count = total(np.ones(len(up))) + (bias != 0)
    growth = round_up(1 + gamma(count + 8, dtype))  # the additions, a product, and the slips
    flushed = float(info.tiny) * (total(abs(layer.weights)) + 2 * count + 1)
    is_inexact = abs(np.frexp(layer.weights)[0]) != 0.5

    def error(cap: Floats, slips: Floats | float) -> Floats:
        size = np.maximum(up, np.minimum(down, cap[layer.rows]))
        products = np.where(is_inexact, half_ulp(size, dtype), 0.0) + slips * size
        largest = round_up((np.maximum(positive, np.minimum(negative, cap)) + flushed) * growth)
        additions = np.maximum(count - 1, 0) * half_ulp(largest, dtype)
        is_safe = np.maximum(positive, negative) * growth < float(info.max) / 2
        return np.where(is_safe, round_up(total(products) + additions + flushed), np.inf)

    # The ends of `sums` are themselves summed in float64.
    slack = round_up(gamma(count, np.dtype(np.float64)) * (positive + negative))
    sums = Interval(total(terms.lo) + bias, total(terms.hi) + bias).widen(slack)
    never_negative = (total(down) == 0) & (bias >= 0)
    return Rounding(
        before=error(negative, 0.0),
        after=error(round_up((positive + 2 * flushed) * growth * growth), slips),
        sums=Interval(np.where(never_negative, np.maximum(sums.lo, 0.0), sums.lo), sums.hi),
        never_negative=never_negative,
    )
