"""Real numbers from whatever holds them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.rom.snapshots.decoding import FLOAT_FILL, decoded

Array: TypeAlias = NDArray[Any]

MISSING = "NaN or missing (unwritten, masked, a fill value, or outside the valid range)"

# Spectral solvers leave an imaginary part of the size of their truncation error, not of rounding.
_NEGLIGIBLE = 1e-4


def real(value: Any, name: str) -> Array:
    """View `value` as real numbers of any width; missing entries become NaN."""
    value = _without_masks(value)
    try:
        array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if array.dtype.kind == "O" and value is not None:
            array = array.astype(complex)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} is not an array of numbers. Give numbers only, in rows of one length."
        ) from None
    if array.dtype.kind not in "biufc":
        kind = "text" if array.dtype.kind in "SUT" else array.dtype
        raise InputError(
            f"{name} is missing. Give the grid, the parameters and the snapshots."
            if value is None
            else f"{name} holds {kind}, not numbers. Give an array of numbers."
        )
    return _real_part(array, name) if array.dtype.kind == "c" else array


def _without_masks(value: Any) -> Any:
    """Put NaN for what is missing, in nested lists too, whose masks NumPy would drop."""
    if isinstance(value := decoded(value), list | tuple):
        return value if all(map(np.isscalar, value)) else list(map(_without_masks, value))
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "biufcO" and value.mask.any():
        return np.where(value.mask, np.nan, value.data)
    return value


def floats(value: Any, name: str) -> Floats:
    """Give coordinates or parameters, among which NetCDF's fill value counts as missing."""
    values = real(value, name).astype(np.float64, copy=False)
    return np.where(gaps, np.nan, values) if (gaps := values == FLOAT_FILL).any() else values


def seconds_or_floats(value: Any, name: str) -> Floats:
    """Like `floats`, with durations in seconds and dates in seconds after the earliest."""
    value = decoded(value)
    kind = getattr(getattr(value, "dtype", None), "kind", "")
    if kind == "O" and hasattr(next(np.asarray(value).flat, None), "year"):  # such as cftime's
        dates = np.asarray(value)
        value, kind = (dates - dates.min()).astype("timedelta64[us]"), "m"
    if kind in ("m", "M"):
        times = np.asarray(value, dtype=getattr(value.dtype, "base", None))
        if np.ma.is_masked(value):
            times = np.where(np.ma.getmaskarray(value), np.array("NaT", times.dtype), times)
        if times.dtype.kind == "M":
            times = times - np.fmin.reduce(times, axis=None, initial=np.datetime64("NaT"))
        return np.asarray(times / np.timedelta64(1, "s"), dtype=np.float64)
    return floats(value, name)


def _real_part(array: Array, name: str) -> Array:
    if not (finite := np.isfinite(array)).all():
        return np.where(finite, array.real, np.nan)  # reported later, with its snapshot
    check_real(name, _largest(array.real), _largest(array.imag))
    return array.real


def check_real(name: str, size: float, imaginary: float) -> None:
    """Judge by the largest real and imaginary parts."""
    if imaginary > _NEGLIGIBLE * size:
        raise InputError(
            f"{name} is complex: its imaginary part reaches {imaginary:.3g} and its real part "
            f"{size:.3g}. Give the real part, the modulus, or both parts as two fields."
        )


def _largest(array: Array) -> float:
    return float(max(array.max(initial=0), -array.min(initial=0)))
