"""How far floating-point evaluation of one layer can stray, in any order of summation.

Write a unit's sum as P - N, its positive and its negative terms. No partial sum, in any order,
exceeds max(P, N) by more than rounding does, so each of the n - 1 additions errs by at most half
a unit in the last place of that figure. A product errs by half a unit in its own last place, or
not at all if its weight is a power of two or it is fused into an addition. A zero weight adds an
exact zero. Subnormal numbers may be flushed to zero.

Behind a ReLU the bound is sharper: once N clearly exceeds P, the exact sum and the computed one
are both negative and the unit is exactly zero, so only N up to about P counts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rigor.interval import Interval, quiet, round_up


@dataclass(frozen=True)
class Rounding:
    """For each unit, bounds on computed minus intended: `before` a ReLU and `after` it.

    They are infinite where a sum might overflow. Where `never_negative`, the computed sum is ≥ 0.
    """

    before: Floats
    after: Floats
    never_negative: Any


def half_ulp(size: Floats | float, dtype: np.dtype[Any]) -> Floats:
    """The most that rounding to `dtype` moves a number no larger than `size`."""
    info = np.finfo(dtype)
    fraction, exponent = np.frexp(size)
    binade = np.ldexp(1.0, exponent - np.where(fraction == 0.5, 2, 1))
    error = np.where(np.equal(size, 0), 0.0, binade * (float(info.eps) / 2)) + float(info.tiny)
    return np.where(np.less_equal(size, float(info.max)), error, np.inf)


@quiet
def layer_rounding(
    rows: Ints,
    weights: Floats,
    values: Interval,
    bias: Floats,
    *,
    weight_slips: Floats | float = 0.0,
    bias_slips: Floats | float = 0.0,
) -> Rounding:
    """Bound the rounding in every unit of a layer, in the dtype of `bias`.

    Entry i of the layer adds `weights[i]`, not zero or subnormal, times a value within
    `values[i]` to unit `rows[i]`. The slips bound how far each intended weight and bias lies from
    the stored one; a weight's is at most one unit in its last place.
    """
    dtype, count = bias.dtype, len(bias)
    info = np.finfo(dtype)
    weight, offset = weights.astype(np.float64), bias.astype(np.float64)

    def total(parts: Floats) -> Floats:
        return np.bincount(rows, parts, count).astype(np.float64)

    terms = values * Interval(weight)
    up, down = np.maximum(terms.hi, 0.0), np.maximum(-terms.lo, 0.0)
    positive = round_up(total(up) + np.maximum(offset, 0.0) + bias_slips)
    negative = round_up(total(down) + np.maximum(-offset, 0.0) + bias_slips)
    summands = np.bincount(rows, minlength=count) + (offset != 0)
    growth = round_up(np.exp2(np.minimum((summands + 4) * 2.0 * float(info.eps), 900.0)))
    inexact = abs(np.frexp(weight)[0]) != 0.5
    flushed = float(info.tiny) * (total(abs(weight)) + 2 * summands + 1)

    def error(cap: Floats) -> Floats:
        size = np.maximum(up, np.minimum(down, cap[rows]))
        products = np.where(inexact, half_ulp(size, dtype), 0.0) + weight_slips / abs(weight) * size
        largest = round_up(np.maximum(positive, np.minimum(negative, cap)) * growth)
        additions = np.maximum(summands - 1, 0) * half_ulp(largest, dtype)
        bound = round_up(total(products) + additions + bias_slips + flushed)
        safe = np.maximum(positive, negative) * growth < float(info.max) / 2
        return np.where(safe, bound, np.inf)

    return Rounding(
        before=error(negative),
        after=error(round_up((positive + 2 * flushed) * growth * growth)),
        never_negative=(total(down) == 0) & (offset >= 0),
    )
