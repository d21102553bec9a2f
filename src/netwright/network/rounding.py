"""How far floating-point evaluation of one layer can stray, in any order of summation.

Write a unit's sum as P - N, its positive and its negative terms. No partial sum, in any order,
exceeds max(P, N) by more than rounding does, so each of the n - 1 additions errs by at most half
a unit in the last place of that figure. A product errs by half a unit in its own last place, or
not at all if its weight is a power of two or it is fused into an addition. A zero weight adds an
exact zero. Subnormal numbers may be flushed to zero.

Behind a ReLU the bound is sharper: once N clearly exceeds P, the exact sum and the computed one
are both negative and the unit is exactly zero, so only N up to about P counts.

`layer_rounding` and `dense_rounding` take ranges of the values that a layer reads. `sum_rounding`
is the same argument in closed form, for callers that know only a size or a norm of each sum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import TINY, gamma, half_ulp, quiet, round_up


@dataclass(frozen=True)
class Rounding:
    """For each unit, bounds on computed minus intended: `before` a ReLU and `after` it.

    They are infinite where a sum might overflow. Where `never_negative`, the computed sum is ≥ 0.
    """

    before: Floats
    after: Floats
    never_negative: Any


def storable(values: Floats, dtype: np.dtype[Any]) -> Floats:
    """Round to `dtype`, and make zero what would be subnormal, since a runtime may flush it."""
    with np.errstate(over="ignore", under="ignore"):
        stored = np.asarray(values).astype(dtype)
    return np.where(abs(stored) < np.finfo(dtype).tiny, 0, stored)


@quiet
def sum_rounding(
    summands: Ints | int, size: Floats | float, dtype: np.dtype[Any], weights: Floats | float = 0.0
) -> Floats:
    """Bound the rounding in sums of `summands` terms that are not zero, the bias among them.

    `size` bounds M = max(P, N), and so may be Σ|terms|. `weights` is each sum's Σ|weight|. With u
    the unit roundoff and n summands, the products err by at most u·(P + N) ≤ 2u·M, and the k-th
    addition by at most u·M·(1 + u)ᵏ. That is no more than γₙ₊₁·M in all, where γₖ = ku/(1 - ku).
    The bound is affine in M, so an L² norm of M gives one of the error. The caller must rule out
    overflow. The result is not finite where (n + 1)·u reaches 1/2.
    """
    return round_up(gamma(summands + 1, dtype) * size + _flushed(summands, weights, dtype))


def _flushed(summands: Ints | int, weights: Floats | float, dtype: np.dtype[Any]) -> Floats:
    """What a sum loses if each value read, product and partial sum is flushed to zero."""
    count = np.asarray(weights, np.float64) + 2 * summands + 1
    return float(np.finfo(dtype).tiny) * count


@quiet
def dense_rounding(
    weight: Floats,
    values: Interval,
    bias: Floats,
    *,
    weight_slips: Floats | float = 0.0,
    bias_slips: Floats | float = 0.0,
) -> Rounding:
    """`layer_rounding` for a stored `weight` (units, inputs) that reads `values` (inputs,).

    A weight may be zero, and its slip of any size: slips are added to both bounds in full, since
    they move the intended sum and not the computed one. A unit with a subnormal weight, which a
    runtime may use or flush, gets infinite bounds; `storable` makes no such weights.
    """
    is_normal = abs(weight) >= np.finfo(bias.dtype).tiny
    rows, columns = np.nonzero(is_normal)
    slips = np.zeros(weight.shape) + weight_slips
    has_subnormal = (~is_normal & (weight != 0)).any(axis=1)
    moved = np.where(slips > 0, slips * values.magnitude + TINY, 0.0).sum(axis=1) + bias_slips
    moved = np.where(has_subnormal, np.inf, moved)
    own = layer_rounding(rows, weight[rows, columns], values[columns], bias)
    before, after = (np.where(moved == 0, e, round_up(e + moved)) for e in (own.before, own.after))
    return Rounding(before, after, own.never_negative & ~has_subnormal)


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
    flushed = _flushed(summands, total(abs(weight)), dtype)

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
