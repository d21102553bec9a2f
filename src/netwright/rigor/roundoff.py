"""The standard model of floating-point arithmetic, and rounding in a chosen direction.

One operation that neither overflows nor underflows gives its exact result times 1 + δ, where
|δ| ≤ u, the unit roundoff. A product of n factors (1 + δ)^±1 then lies within
γₙ = n·u / (1 − n·u) of 1. So a sum of n products, taken in any order and with or without fused
operations, errs by at most γₙ times the sum of their absolute values.
"""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats

UNIT_ROUNDOFF = 2.0**-53  # u for float64
EPSILON = 2 * UNIT_ROUNDOFF  # the distance from 1 to the next float64
LARGEST = float(np.finfo(np.float64).max)
TINY = float(np.finfo(np.float64).tiny)  # the least normal float64
FLOOR = 1e-200  # far above all that underflow can lose in one sum, and not itself subnormal
GROWTH = 1 + 2.0**-28  # γₙ is about 2^-29 for n = 2^24; the rest pays for applying this factor

quiet = np.errstate(all="ignore")

_Dtype = np.dtype[Any] | type[Any] | str
_Real = TypeVar("_Real", float, Floats)


def unit_roundoff(dtype: _Dtype) -> float:
    """The largest relative error of one rounding to `dtype`: half of NumPy's `eps`."""
    return float(np.finfo(dtype).eps) / 2


@quiet
def gamma(roundings: ArrayLike, dtype: _Dtype = np.float64) -> Floats:
    """γₙ for n `roundings` in `dtype`, or infinity once n·u reaches 1/2.

    It is itself rounded to nearest, so a bound that uses it must end in `round_up`.
    """
    share = np.multiply(roundings, unit_roundoff(dtype))
    return np.where(share < 0.5, share / (1 - share), np.inf)


def dot_error(terms: int) -> float:
    """A factor on Σ|aᵢ·bᵢ| that bounds the error of a float64 dot product, apart from underflow.

    It is about twice γₙ for eight more terms, which leaves room for rounding the bound itself and
    for adding it to the result.
    """
    return (terms + 8) * EPSILON


def round_up(value: _Real) -> _Real:
    """Bound a result of up to 2^24 rounded sums, products and quotients of non-negative float64s.

    An underflow is covered only if nothing scales it up afterwards. NaN, as from 0·∞, becomes
    infinity, so that no comparison or maximum can pass over it.

    Raises
    ------
    AssertionError
        For a negative value, which would move down, or a float32, which would not move. Either is
        a fault in the caller's proof. Bound a quantity of either sign with an `Interval`.
    """
    bound = value * GROWTH + TINY
    if isinstance(bound, float):
        if value >= 0:
            return bound
    elif bound.dtype != np.float64:
        raise AssertionError(f"round_up needs float64, not {bound.dtype}")
    elif np.minimum.reduce(value, None, initial=0) >= 0:
        return bound
    if np.any(value < 0):
        raise AssertionError("round_up cannot bound a negative value")
    return math.inf if isinstance(bound, float) else np.where(np.isnan(bound), np.inf, bound)


def finite_or_inf(bounds: Floats) -> Floats:
    """Upper bounds, with those that overflowed on the way (to NaN or either infinity) at +inf."""
    return np.where(np.isfinite(bounds), bounds, np.inf)


@quiet
def ceil_to(values: ArrayLike, dtype: np.dtype[Any]) -> Floats:
    """The least numbers of `dtype` that are no smaller than `values`, as float64."""
    exact = np.asarray(values, np.float64)
    near = exact.astype(dtype)
    return np.where(near < exact, np.nextafter(near, dtype.type(np.inf)), near).astype(np.float64)


def float_above(value: Any) -> float:
    """The least float that is no smaller than a rational: an int, a Fraction or an fmpq."""
    return ratio_bounds(int(value.numerator), int(value.denominator))[1]


def ratio_bounds(top: int, bottom: int) -> tuple[float, float]:
    """The nearest floats below and above top/bottom, for a positive `bottom`."""
    try:
        near = top / bottom
    except OverflowError:
        return (LARGEST, math.inf) if top > 0 else (-math.inf, -LARGEST)
    p, q = near.as_integer_ratio()
    excess = p * bottom - top * q
    return (
        near if excess <= 0 else math.nextafter(near, -math.inf),
        near if excess >= 0 else math.nextafter(near, math.inf),
    )
