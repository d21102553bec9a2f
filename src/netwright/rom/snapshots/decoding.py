"""The real numbers that an array of any library stands for: unpacked, and NaN where missing.

The attributes are those of the NetCDF User's Guide (appendix A) and the CF conventions, in
whichever format they are found. xarray unpacks. The gaps are found here, since xarray knows neither
valid ranges nor default fill values, netCDF4 passes over an attribute of another type than its
variable, and neither looks for chunks that were never written.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats
from netwright.errors import InputError, optional_module
from netwright.formats.atomic import spare

Array: TypeAlias = NDArray[Any]

MISSING = "NaN or missing (unwritten, masked, a fill value, or outside the valid range)"

# Spectral solvers leave an imaginary part of the size of their truncation error, not of rounding.
_NEGLIGIBLE = 1e-4

Block: TypeAlias = tuple[slice, ...]
Reader: TypeAlias = Callable[[Block], Any]
Attributes: TypeAlias = Mapping[str, Any]

FLOAT_FILL = 9.969209968386869e36  # NetCDF's default fill value, in both widths
UNWRITTEN = -FLOAT_FILL  # stands for a value that was certainly never written
_DEFAULT_FILLS = {
    "i1": -127,
    "u1": 255,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": FLOAT_FILL,
    "f8": FLOAT_FILL,
}
_PACKING = ("scale_factor", "add_offset", "_Unsigned")


def numbers(value: Any, name: str) -> Array:
    """View `value` as numbers of any width; missing entries become NaN."""
    value = _without_masks(value)
    try:
        array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if array.dtype.kind == "O" and value is not None:
            array = array.astype(complex)
    except (TypeError, ValueError):
        rows = value if isinstance(value, list) else ()
        if len(shapes := [*dict.fromkeys(row.shape for row in rows if hasattr(row, "shape"))]) > 1:
            raise InputError(
                f"{name} has parts of the shapes {shapes[0]} and {shapes[1]}; give rows of one "
                f"length, and if the mesh changes between snapshots, interpolate all onto one"
            ) from None
        raise InputError(
            f"{name} is not an array of numbers; give numbers only, in rows of one length"
        ) from None
    if array.dtype.kind not in "biufc":
        kind = "text" if array.dtype.kind in "SUT" else array.dtype
        raise InputError(
            f"{name} is missing; give the grid, the parameters and the snapshots"
            if value is None
            else f"{name} holds {kind}, not numbers; give an array of numbers"
        )
    return array


def _without_masks(value: Any) -> Any:
    """Put NaN for what is missing, in nested lists too, whose masks NumPy would drop."""
    if isinstance(value := decoded(value), list | tuple):
        return value if all(map(np.isscalar, value)) else list(map(_without_masks, value))
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "biufcO" and value.mask.any():
        return np.where(value.mask, np.nan, value.data)
    return value


def floats(value: Any, name: str) -> Floats:
    """Give coordinates or parameters, among which NetCDF's fill value counts as missing."""
    if is_complex([values := numbers(value, name)]):
        raise InputError(f"{name} is complex; give its real and imaginary parts as two columns")
    values = values.real.astype(np.float64, copy=False)
    return (
        np.where(gaps, np.nan, values) if (gaps := np.abs(values) == FLOAT_FILL).any() else values
    )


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


def is_complex(parts: Iterable[Array]) -> bool:
    """Whether the `parts` of an array have more of an imaginary part than a real solver leaves."""
    size = imaginary = 0.0
    for part in parts:
        if not np.iscomplexobj(part):
            return False
        finite = np.ma.filled(part, np.nan)
        finite = finite[np.isfinite(finite) & (np.abs(finite.real) != FLOAT_FILL)]
        size = max(size, np.abs(finite.real).max(initial=0))
        imaginary = max(imaginary, np.abs(finite.imag).max(initial=0))
    return bool(imaginary > _NEGLIGIBLE * size)


# Readers for the arrays of each library


def decoded(array: Any) -> Any:
    """Read the whole of an array of any library. Other objects are returned as they are."""
    read = _reader_of_library(array)
    return array if read is None else read(whole(array.shape))


def reader(array: Any) -> Reader:
    """Read blocks of an array of any library."""
    return _reader_of_library(array) or array.__getitem__


def whole(shape: Iterable[int]) -> Block:
    return tuple(slice(0, length) for length in shape)


def _reader_of_library(array: Any) -> Reader | None:
    def has(*names: str) -> bool:
        return all(hasattr(type(array), name) for name in names)

    if has("dims", "encoding"):
        return xarray_reader(getattr(array, "variable", array))
    if has("ncattrs", "set_auto_maskandscale"):
        attrs = {name: array.getncattr(name) for name in array.ncattrs()}
        return _decoding(partial(_as_stored, array), array, attrs, is_netcdf=True)
    if has("dimensions", "attrs", "shape"):  # h5netcdf
        return _decoding(array.__getitem__, array, array.attrs, is_netcdf=True)
    if has("id", "fillvalue"):
        return hdf5_reader(array)
    if has("attrs", "fill_value"):
        return zarr_reader(array)
    if has("compute", "chunks"):  # Dask, whose chunks may be masked
        return lambda block: array[block].compute()
    return None


def xarray_reader(variable: Any, *, is_netcdf: bool = False) -> Reader:
    """xarray moves the attributes that it has applied to `encoding`, and the rest are due."""
    attrs, encoding = variable.attrs, variable.encoding
    is_stored = "dtype" in encoding or any(name in attrs for name in _PACKING)
    is_netcdf = is_netcdf or (is_stored and "compressors" not in encoding)  # Zarr has those

    def read(block: Block) -> Any:
        part = variable[block]
        return part.data.compute() if hasattr(part.data, "compute") else part.values

    fills = [encoding["fill_value"]] if encoding.get("fill_value") else []
    return _decoding(read, variable, attrs, fills, encoding, is_netcdf=is_netcdf)


def zarr_reader(array: Any, *, is_zero_missing: bool = False) -> Reader:
    """Zarr stores no chunk that holds only the fill value, so its default of 0 is no gap."""
    attrs = dict(array.attrs)
    if isinstance(text := attrs.get("_FillValue"), str) and text.endswith("="):  # base64
        coder = optional_module("xarray.backends.zarr", "reading this Zarr store").FillValueCoder
        attrs["_FillValue"] = coder.decode(text, array.dtype)
    fills = [array.fill_value] if array.fill_value or is_zero_missing else []
    # xarray packs into version 3 so: what was never written would be read as the offset.
    has_offset = any(_numbers(attrs, "add_offset")) and "_FillValue" in attrs
    if has_offset and not fills and absent_chunks(array):
        raise InputError(
            f"{array.basename} has missing chunks, and the store's fill value is not its "
            f"_FillValue; write every chunk, with write_empty_chunks=True"
        )
    read = _decoding(array.__getitem__, array, attrs, fills)
    if not fills or array.nchunks_initialized == array.nchunks:
        return read
    return lambda block: np.where(np.isnan(values := read(block)), FLOAT_FILL, values)


def absent_chunks(array: Any) -> int:
    """Count the chunks that a Zarr array does not store, and reads as zeros. Others have none."""
    if not hasattr(type(array), "nchunks_initialized") or array.fill_value:
        return 0
    return int(array.nchunks - array.nchunks_initialized)


def hdf5_reader(dataset: Any, *, is_netcdf: bool = False) -> Reader:
    """A block may reach past the dataset's end, as where NetCDF's last records lack a variable."""
    fill = dataset.fillvalue if dataset.dtype.kind in "iufc" and not is_netcdf else 0
    blanks = [fill] if fill else []
    read = _decoding(
        dataset.__getitem__, dataset, dataset.attrs, blanks=blanks, is_netcdf=is_netcdf
    )
    chunks, written = _written_chunks(dataset)

    def read_written(block: Block) -> Any:
        held = tuple(
            slice(min(axis.start, length), min(axis.stop, length))
            for axis, length in zip(block, dataset.shape, strict=True)
        )
        values = np.asarray(read(held))
        if values.dtype.names == ("real", "imag"):  # MATLAB's complex numbers
            values = values["real"] + 1j * values["imag"]
        if values.dtype.kind not in "biufc" or (written is None and held == block):
            return values
        shape = [axis.stop - axis.start for axis in block]
        padded = np.full(shape, UNWRITTEN, np.result_type(values, np.float64))
        padded[whole(values.shape)] = values
        starts = (
            range(a.start - a.start % n, a.stop, n) for a, n in zip(held, chunks, strict=True)
        )
        for chunk in itertools.product(*starts) if written is not None else ():
            if chunk not in (written or ()):
                spans = zip(chunk, chunks, block, strict=True)
                part = (slice(max(k - a.start, 0), k + n - a.start) for k, n, a in spans)
                padded[*part] = UNWRITTEN
        return padded

    return read_written


def _written_chunks(dataset: Any) -> tuple[tuple[int, ...], set[tuple[int, ...]] | None]:
    """Give the shape of a chunk, and where each that was written starts, unless all were."""
    chunks = dataset.chunks or tuple(max(length, 1) for length in dataset.shape)
    others = [name for name, *_ in dataset.external or ()]
    others += [each.file_name for each in dataset.virtual_sources()] if dataset.is_virtual else []
    for name in filter(".".__ne__, others):
        spare(name)
        spare(os.path.join(os.path.dirname(dataset.file.filename), name))
    if dataset.is_virtual:
        _check_sources(dataset)
        return chunks, None
    if not dataset.chunks:
        return chunks, None if dataset.id.get_storage_size() or dataset.external else set()
    count = math.prod(-(-length // n) for length, n in zip(dataset.shape, chunks, strict=True))
    if dataset.id.get_num_chunks() == count:
        return chunks, None
    written: set[tuple[int, ...]] = set()
    dataset.id.chunk_iter(lambda chunk: written.add(chunk.chunk_offset))
    return chunks, written


def _check_sources(dataset: Any) -> None:
    """HDF5 reads the fill value wherever a virtual dataset has no source, or cannot open it."""
    if dataset.fillvalue:
        return
    h5py, sources = import_module("h5py"), dataset.virtual_sources()
    folder = os.path.dirname(dataset.file.filename)
    for source in sources:
        names = [os.path.join(folder, source.file_name), source.file_name]
        if source.file_name == ".":
            is_found = source.dset_name in dataset.file
        elif is_found := any(map(os.path.isfile, names)):
            with h5py.File(next(filter(os.path.isfile, names)), "r") as file:
                is_found = source.dset_name in file
        if not is_found:
            raise InputError(
                f"{dataset.name} takes values from {source.dset_name} in {source.file_name}, "
                f"which is missing; put that file beside this one"
            )
    if sum(source.vspace.get_select_npoints() for source in sources) < dataset.size:
        raise InputError(
            f"a part of the virtual dataset {dataset.name} has no source, and is missing; "
            f"map all of it, or make it smaller"
        )


def _as_stored(variable: Any, block: Block) -> Any:
    """netCDF4 would unpack by an integer scale_factor in the stored type, which overflows."""
    masks, scales = variable.mask, variable.scale
    variable.set_auto_maskandscale(False)
    try:
        return variable[block]
    finally:
        variable.set_auto_mask(masks)
        variable.set_auto_scale(scales)


def _decoding(
    read: Reader,
    array: Any,
    attrs: Attributes,
    fills: Iterable[Any] = (),
    applied: Attributes | None = None,
    *,
    blanks: Sequence[Any] = (),
    is_netcdf: bool = False,
) -> Reader:
    """Decode what `read` gives of `array`.

    `fills` mark gaps besides those that `attrs` name. `blanks` are what the format holds until
    something is written; they become `FLOAT_FILL`, which may or may not be meant as a mask.
    `applied` has the stored type and the attributes by which a library has decoded the values.
    """
    if getattr(array.dtype, "kind", "O") not in "iufc":
        return read
    applied = applied or {}
    dtype = np.dtype(applied.get("dtype", array.dtype))
    dtype = dtype if dtype.kind in "iufc" else array.dtype
    due, done = _packing(attrs), {name: applied[name] for name in _PACKING if name in applied}
    is_unsigned = "_Unsigned" in due | done

    def as_read(given: Iterable[Any]) -> Any:
        return _unpacked(_representable(given, dtype, is_unsigned), done)

    marks = [*fills, *_numbers(attrs, "_FillValue"), *_numbers(attrs, "missing_value")]
    byte_fill = None
    if is_netcdf and "_FillValue" not in attrs and applied.get("_FillValue") is None:
        default = [_DEFAULT_FILLS[key]] if (key := dtype.str[1:]) in _DEFAULT_FILLS else []
        if dtype.itemsize > 1:
            blanks = default
        elif len(array.shape) > 1:
            (byte_fill,) = as_read(default)
    missing, (low, high) = as_read(marks), _valid_range(attrs, dtype, due | done)
    unwritten = np.setdiff1d(as_read(blanks), missing)

    @cache
    def is_unwritten(record: int) -> bool:
        """Bytes have no value to spare, so only a whole record of the default fill is a gap."""
        return bool((read((slice(record, record + 1), *whole(array.shape[1:]))) == byte_fill).all())

    def decode(block: Block) -> Any:
        part = read(block)
        stored = np.asarray(part)
        values = _unpacked(stored, due)
        gaps: Any = np.ma.getmask(part)
        for mark in missing:
            gaps = gaps | (stored == mark)
        if low > -np.inf or high < np.inf:
            gaps = gaps | (values.real < low) | (values.real > high)
        if byte_fill is not None:
            gaps = gaps | np.zeros(stored.shape, bool)
            for k in np.flatnonzero((stored == byte_fill).all(axis=tuple(range(1, stored.ndim)))):
                gaps[k] |= is_unwritten(block[0].start + k)
        values = np.where(gaps, np.nan, values) if gaps.any() else values
        for mark in unwritten:
            if (gaps := stored == mark).any():
                values = np.where(gaps, FLOAT_FILL, values)
        return values

    return decode


def _numbers(attrs: Attributes, name: str) -> list[Any]:
    """List the numbers of an attribute, which may be written as text."""
    found = []
    for value in np.ravel(attrs[name]) if name in attrs else ():
        with suppress(TypeError, ValueError):
            found.append(value if isinstance(value, np.number) else np.float64(float(value)))
    return found


def _packing(attrs: Attributes) -> dict[str, Any]:
    """Give the attributes in the types that make xarray unpack to float64."""
    packing: dict[str, Any] = {}
    for name in ("scale_factor", "add_offset"):
        if name in attrs:
            if len(given := _numbers(attrs, name)) != 1:
                raise InputError(
                    f"{name} is {np.ravel(attrs[name]).tolist()[:4]}, so the values cannot be "
                    f"unpacked; make it one number"
                )
            packing[name] = np.float64(given[0])
    if "_Unsigned" in attrs:
        is_unsigned = np.ravel(attrs["_Unsigned"]).astype(str)[0].lower() in ("true", "1")
        packing["_Unsigned"] = "true" if is_unsigned else "false"
    return packing


def _unpacked(stored: Any, packing: Attributes) -> Any:
    if stored.dtype.kind not in "iu":
        packing = {name: value for name, value in packing.items() if name != "_Unsigned"}
    if not packing:
        return stored
    if stored.dtype.kind == "c":  # xarray would drop the imaginary part
        return _unpacked(stored.real, packing) + 1j * stored.imag * packing.get("scale_factor", 1)
    xarray = optional_module("xarray", "unpacking values")
    packed = xarray.Dataset({"values": ("index", stored.ravel(), packing)})
    return xarray.decode_cf(packed)["values"].values.reshape(stored.shape)


def _representable(given: Iterable[Any], dtype: np.dtype[Any], is_unsigned: bool) -> Any:
    """Give those of `given` that an array of `dtype` can hold, as it would hold them."""
    given = [number for number in given if np.isfinite(number)]
    if dtype.kind in "fc":
        # A float32 attribute of a float64 variable may stand for the decimal that it prints as.
        given += [float(str(number)) for number in given if isinstance(number, np.float32)]
        with np.errstate(over="ignore"):
            return np.unique(np.array(given, dtype.newbyteorder("=")))
    size, limits = 2 ** (8 * dtype.itemsize), np.iinfo(dtype)
    low, high = (-size // 2, size - 1) if is_unsigned else (limits.min, limits.max)
    held = [int(n) % size for n in given if n == int(n) and low <= int(n) <= high]
    return np.array(held, f"u{dtype.itemsize}").astype(dtype.newbyteorder("="))


def _valid_range(attrs: Attributes, dtype: np.dtype[Any], packing: Attributes) -> tuple[Any, Any]:
    """Give the least and the greatest valid value, unpacked."""
    pair, scale = _numbers(attrs, "valid_range"), packing.get("scale_factor", 1.0)
    lows, highs = _numbers(attrs, "valid_min"), _numbers(attrs, "valid_max")
    if len(pair) == 2:
        lows, highs = pair[:1], pair[1:]
    bounds = [lows[0] if lows else -np.inf, highs[0] if highs else np.inf]
    is_packed = dtype.kind in "iu" and ("scale_factor" in packing or "add_offset" in packing)
    if is_packed and any(np.isfinite(bound) and bound != int(bound) for bound in bounds):
        # No packed value is a fraction: some writers give the range of the unpacked ones.
        return bounds[0] - abs(scale) / 2, bounds[1] + abs(scale) / 2

    def unpacked(bound: Any) -> Any:
        if len(held := _representable([bound], dtype, "_Unsigned" in packing)):
            return _unpacked(held[:1], packing)[0].real
        return np.float64(bound) * (scale or 1.0) + packing.get("add_offset", 0.0)

    low, high = map(unpacked, bounds)
    return (high, low) if scale < 0 else (low, high)
