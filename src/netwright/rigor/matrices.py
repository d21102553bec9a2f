"""Matrix products of intervals, rounded outward.

A sum of n products, taken in any order and with or without fused operations, errs by less than
`dot_error(n)` times the sum of their sizes, apart from underflow.
"""

import numpy as np

from netwright.arrays import Floats
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import FLOOR, dot_error, finite_or_inf, quiet

_FEW = 200_000  # products, up to which each may be rounded on its own


@quiet
def image(x: Interval, weight: Floats, bias: Floats | float = 0.0) -> Interval:
    """Enclose x @ weight.T + bias."""
    plus, minus = np.maximum(weight, 0.0).T, np.minimum(weight, 0.0).T
    error = dot_error(weight.shape[1]) * (x.magnitude @ (plus - minus) + np.abs(bias)) + FLOOR
    lo, hi = x.lo @ plus + x.hi @ minus + bias, x.hi @ plus + x.lo @ minus + bias
    return Interval(-finite_or_inf(error - lo), finite_or_inf(hi + error))


def sharp_image(x: Interval, weight: Floats, bias: Floats | float = 0.0) -> Interval:
    """The same; if the product is small, exact ends such as that of 1 - x on [0, 1] stay exact."""
    if x.lo.size * len(weight) > _FEW:
        return image(x, weight, bias)
    return total(x[..., None, :] * Interval(weight)) + Interval(bias)


def total(terms: Interval) -> Interval:
    """Sum along the last axis."""
    if not terms.lo.shape[-1]:
        return Interval(np.zeros(terms.lo.shape[:-1]))
    while half := terms.lo.shape[-1] // 2:
        pairs = terms[..., :half] + terms[..., half : 2 * half]
        terms = Interval.concatenate([pairs, terms[..., 2 * half :]])
    return terms[..., 0]


drift, above, meet = dot_error, finite_or_inf, Interval.meet  # until their importers have moved
