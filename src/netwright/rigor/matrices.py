"""Matrix products of intervals, rounded outward.

A sum of n products, taken in any order and with or without fused operations, errs by less than
`drift(n)` times the sum of their sizes, apart from underflow.
"""

import numpy as np

from netwright.arrays import Floats
from netwright.rigor.interval import Interval, quiet

FLOOR = 1e-200  # far above all that underflow can lose in one sum, and not itself subnormal
_FEW = 200_000  # products, up to which each may be rounded on its own


def drift(terms: int) -> float:
    """Twice the usual γ, which leaves room for rounding the bound itself and for adding it."""
    return (terms + 8) * 2.0**-52


def above(values: Floats) -> Floats:
    """Upper bounds, with those that overflowed on the way made infinite."""
    return np.where(np.isfinite(values), values, np.inf)


def meet(a: Interval, b: Interval) -> Interval:
    """The intersection, with lo > hi where it is empty."""
    return Interval(np.maximum(a.lo, b.lo), np.minimum(a.hi, b.hi))


@quiet
def image(x: Interval, weight: Floats, bias: Floats | float = 0.0) -> Interval:
    """Enclose x @ weight.T + bias."""
    plus, minus = np.maximum(weight, 0.0).T, np.minimum(weight, 0.0).T
    error = drift(weight.shape[1]) * (x.magnitude @ (plus - minus) + np.abs(bias)) + FLOOR
    lo, hi = x.lo @ plus + x.hi @ minus + bias, x.hi @ plus + x.lo @ minus + bias
    return Interval(-above(error - lo), above(hi + error))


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
