"""The array types used throughout, aligned arrays, and frozen arrays and mappings."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netwright.errors import InputError

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

ALIGNMENT = 64  # bytes: a cache line, and the widest vector

Value = TypeVar("Value")


def real_array(values: ArrayLike, what: str) -> NDArray[Any]:
    """View `values` as an array of real numbers, in whatever dtype they have."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind in "fiub":
        return array
    # Fractions, huge integers and mixed data frames arrive as objects.
    if array.dtype.kind == "O" and not any(
        item is None or isinstance(item, str | bytes | complex) for item in array.flat
    ):
        try:
            return array.astype(np.float64)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"{what} must be real numbers: {error}") from None
    found = {"c": "complex numbers", "U": "text", "S": "text"}.get(array.dtype.kind, array.dtype)
    raise InputError(f"{what} must be real numbers, not {found}")


def finite_array(values: ArrayLike, name: str) -> Floats:
    """A float64 copy."""
    with np.errstate(over="ignore"):
        array = real_array(values, name).astype(np.float64)
    if not (finite := np.isfinite(array)).all():
        place = np.argwhere(~finite)[0].tolist() or ""
        raise InputError(f"`{name}` must be finite, but {name}{place} is {array[~finite][0]}")
    return array


def finite_matrix(values: ArrayLike, name: str, axes: str, columns: int | None = None) -> Floats:
    """A finite array with at least one row and column, whose `axes` are named in errors."""
    array = finite_array(values, name)
    if array.ndim != 2 or not array.size or columns not in (None, array.shape[1]):
        raise InputError(
            f"`{name}` must have shape ({axes}) and not be empty; it has {array.shape}"
        )
    return array


def function_values(values: ArrayLike, count: int) -> Floats:
    """What a user's function gave at `count` points, as float64 of shape (count,)."""
    array = real_array(values, "the function's values")
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"the function must give one value for each of {count:,} points, not an array of "
            f"shape {array.shape}"
        )
    return array.reshape(count).astype(np.float64, copy=False)


def frozen_array(array: Floats) -> Floats:
    """Return the same values in memory that nobody can write to, copying only if they are not.

    Whoever holds an array can switch its `writeable` flag back on, unless the memory belongs
    to a `bytes` object.
    """
    owner: object = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        owner = owner.base
    if isinstance(owner, bytes) and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def aligned_zeros(size: int, dtype: np.dtype[Any]) -> Floats:
    """`size` zeros that start at a multiple of `ALIGNMENT` bytes."""
    memory = np.zeros(size * dtype.itemsize + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size * dtype.itemsize].view(dtype)


class FrozenMapping(Mapping[str, Value]):
    """An ordered, read-only mapping that, unlike `MappingProxyType`, hashes and pickles."""

    def __init__(self, items: Mapping[str, Value]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Value:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)
