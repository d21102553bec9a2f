"""Check array arguments, each with a message that names it."""

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats, real_array
from netwright.errors import InputError


def finite_array(values: ArrayLike, name: str) -> Floats:
    """A float64 copy."""
    with np.errstate(over="ignore"):
        array = real_array(values, name).astype(np.float64)
    if not (finite := np.isfinite(array)).all():
        place = np.argwhere(~finite)[0].tolist() or ""
        raise InputError(f"`{name}` must be finite, but {name}{place} is {array[~finite][0]}")
    return array


def matrix(values: ArrayLike, name: str, axes: str, columns: int | None = None) -> Floats:
    """A finite array with at least one row and column, whose `axes` are named in errors."""
    array = finite_array(values, name)
    if array.ndim != 2 or not array.size or columns not in (None, array.shape[1]):
        raise InputError(
            f"`{name}` must have shape ({axes}) and not be empty; it has {array.shape}"
        )
    return array
