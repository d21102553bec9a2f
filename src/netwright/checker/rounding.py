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

MAX_WIDTH = 2**23  # of a layer, so that no sum over one is too long for `round_up`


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
    overflow. `sums` encloses the exact sums. Where `never_negative`, so are the computed ones.
    The slips of the weights move a sum by no more than `slipped`."""

    before: Floats
    after: Floats
    sums: Interval
    never_negative: Any
    slipped: Floats


def half_ulp(size: Floats | float, dtype: np.dtype[Any]) -> Floats:
    """The most that rounding to `dtype`, or flushing to zero, moves a number up to `size`."""
    info = np.finfo(dtype)
    # The step of float64 just below `size`, and the dtype's half step as a multiple of that.
    step = np.spacing(np.nextafter(np.minimum(size, float(info.max), dtype=np.float64), 0.0))
    error = step * (2.0**51 * float(info.eps)) + float(info.tiny)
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
    info, weights = np.finfo(dtype), layer.weights
    # Each term lies between these two products, which are rounded to float64 here.
    low_end = np.where(weights > 0, values.lo[layer.columns], values.hi[layer.columns])
    high_end = np.where(weights > 0, values.hi[layer.columns], values.lo[layer.columns])
    lows, highs = low_end * weights, high_end * weights
    up, down = np.nextafter(np.maximum([highs, -lows], 0.0), np.inf)
    positive = round_up(total(up) + np.maximum(bias, 0.0))
    negative = round_up(total(down) + np.maximum(-bias, 0.0))

    count = np.bincount(layer.rows, minlength=len(bias)) + (bias != 0)
    growth = round_up(1 + gamma(count + 8, dtype))  # the additions, a product, and the slips
    flushed = float(info.tiny) * (total(abs(weights)) + 2 * count + 1)
    is_safe = np.maximum(positive, negative) * growth < float(info.max) / 2
    is_inexact = abs(np.frexp(weights)[0]) != 0.5

    def error(cap: Floats, slips: Floats | float) -> Floats:
        """The rounding wherever N is at most `cap`."""
        size = np.maximum(up, np.minimum(down, cap[layer.rows]))
        products = np.where(is_inexact, half_ulp(size, dtype), 0.0) + slips * size
        largest = round_up((np.maximum(positive, np.minimum(negative, cap)) + flushed) * growth)
        additions = np.maximum(count - 1, 0) * half_ulp(largest, dtype)
        return np.where(is_safe, round_up(total(products) + additions + flushed), np.inf)

    # Each term at an end of `sums` is rounded by its product, the additions, and the slack's.
    slack = round_up(gamma(count + 2, np.dtype(np.float64)) * (positive + negative))
    lo, hi = total(lows) + bias - slack, total(highs) + bias + slack
    never_negative = (total(low_end * np.sign(weights) < 0) == 0) & (bias >= 0)
    return Rounding(
        before=error(negative, 0.0),
        after=error(round_up((positive + 2 * flushed) * growth * growth), slips),
        sums=Interval(np.where(never_negative, np.maximum(lo, 0.0), lo), hi),
        never_negative=never_negative,
        slipped=round_up(total(slips * np.maximum(up, down))),
    )
