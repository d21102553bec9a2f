"""Check array arguments, each with a message that names it."""

from numpy.typing import ArrayLike

from netwright.arrays import Floats, finite_array
from netwright.errors import InputError


def matrix(values: ArrayLike, name: str, axes: str, columns: int | None = None) -> Floats:
    """A finite array with at least one row and column, whose `axes` are named in errors."""
    array = finite_array(values, name)
    if array.ndim != 2 or not array.size or columns not in (None, array.shape[1]):
        raise InputError(
            f"`{name}` must have shape ({axes}) and not be empty; it has {array.shape}"
        )
    return array
