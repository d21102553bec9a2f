"""The rounding of one layer, for callers that hold it dense or know only the sizes of its sums.

`checker.rounding` has the argument: with a unit's sum written as P - N, its positive and its
negative terms, no partial sum in any order exceeds max(P, N) by more than rounding does.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.checker import intervals, rounding
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import TINY, gamma, quiet, round_up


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
    The bound is affine in M, so an L² norm of M gives one of the error. The caller must round it
    up, and rule out overflow. The result is not finite where (n + 1)·u reaches 1/2.
    """
    # Each value read, product and partial sum may be flushed to zero.
    flushed = float(np.finfo(dtype).tiny) * (np.asarray(weights, np.float64) + 2 * summands + 1)
    return gamma(summands + 1, dtype) * size + flushed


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


def layer_rounding(rows: Ints, weights: Floats, values: Interval, bias: Floats) -> Rounding:
    """Bound the rounding in every unit of a layer, in the dtype of `bias`.

    Entry i of the layer adds `weights[i]`, not zero or subnormal, times a value within `values[i]`
    to unit `rows[i]`.
    """
    layer = rounding.Layer(rows, np.arange(len(rows)), weights.astype(np.float64), bias)
    found = rounding.layer_rounding(layer, intervals.Interval(values.lo, values.hi))
    return Rounding(found.before, found.after, found.never_negative)
