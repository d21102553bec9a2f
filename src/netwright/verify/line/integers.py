"""Arrays of exact integers: int64 while any two can be multiplied, Python's own beyond."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netwright.arrays import Floats

Whole: TypeAlias = NDArray[Any]

SMALL = 2**31


def narrow(numbers: Whole) -> Whole:
    """The same numbers, as int64 if all are below `SMALL` in size and otherwise as objects."""
    try:
        fixed = numbers.astype(np.int64, copy=False)
    except OverflowError:
        return numbers
    small = fixed.min(initial=0) > -SMALL and fixed.max(initial=0) < SMALL
    return fixed if small else wide(numbers)


def wide(numbers: Whole) -> Whole:
    """The same numbers as Python's integers, which never overflow."""
    return numbers.astype(object, copy=False)


def integers(values: ArrayLike) -> tuple[Whole, int]:
    """Python integers n and the least k with values = n/2^k; k may be negative."""
    fractions, exponents = np.frexp(np.asarray(values, np.float64))
    digits = np.ldexp(fractions, 53).astype(np.int64)
    used = digits != 0
    if not used.any():
        return wide(digits), 0
    zeros = np.where(used, np.frexp(digits & -digits)[1] - 1, 0)
    places = exponents + zeros - 53
    least = int(places[used].min())
    return wide(digits >> zeros) << wide(np.where(used, places - least, 0)), -least


def over_one_power(values: ArrayLike) -> tuple[Whole, int]:
    """Python integers n and the least power of two d >= 1 with values = n/d."""
    numbers, power = integers(values)
    return (numbers, 1 << power) if power >= 0 else (numbers << -power, 1)


def nearest(tops: Whole, bottoms: Whole | int) -> Floats:
    """Quotients rounded to nearest, which keeps their order; int64 operands must be small."""
    try:
        return np.asarray(tops / bottoms, np.float64)
    except OverflowError:
        return np.asarray(np.frompyfunc(_quotient, 2, 1)(tops, bottoms), np.float64)


def _quotient(top: int, bottom: int) -> float:
    try:
        return top / bottom
    except OverflowError:
        return math.inf if (top > 0) == (bottom > 0) else -math.inf
