"""NetCDF files and Zarr stores (versions 2 and 3), whose dimensions may have names.

xarray describes such a dataset, with its dimensions and coordinates. The values are read through
the format's own library wherever only that knows which of them were never written.
"""

import logging
import mmap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from netwright.errors import InputError, listed
from netwright.rom.snapshots.decoding import (
    absent_chunks,
    hdf5_reader,
    optional_module,
    xarray_reader,
    zarr_reader,
)
from netwright.rom.snapshots.reading.array_files import hdf5_file
from netwright.rom.snapshots.reading.variables import (
    ARRAY,
    Variable,
    check_size,
    damage_reported,
    leaf,
)

# Times stay the file's numbers. Without indexes, nothing is read before its size is checked.
_OPTIONS = dict.fromkeys(
    ("decode_times", "decode_timedelta", "mask_and_scale", "create_default_indexes"), False
)

_NUMERIC = "biufcmM"
_LARGEST_READ_WHOLE = 2**28  # bytes of a classic NetCDF file
_MARKS = ("zarr.json", ".zgroup", ".zarray")


# NetCDF


@contextmanager
def open_dataset(path: Path, u: Sequence[str] = ()) -> Iterator[tuple[Any, dict[str, Variable]]]:
    """Open the group that holds the first of `u`, or else the largest variable.

    The dataset gives the names and dimensions, and the variables give the decoded values.
    """
    xarray = optional_module("xarray", "reading NetCDF")
    with ExitStack() as stack:
        start = b"" if path.is_dir() else stack.enter_context(path.open("rb")).read(4)
        with damage_reported():
            if path.is_dir():
                stored = stack.enter_context(open_zarr(path))
                groups = _zarr_groups(path)
            elif start.startswith(b"CDF"):
                stored, groups = {}, {"/": stack.enter_context(_classic(xarray, path, start))}
            else:
                file = stack.enter_context(hdf5_file(path))
                optional_module("h5netcdf", "reading NetCDF 4")
                groups = xarray.open_groups(path, engine="h5netcdf", phony_dims="sort", **_OPTIONS)
                groups = {name: stack.enter_context(group) for name, group in groups.items()}
                stored = _hdf5_variables(file, groups)
            data, places = _main_group(groups, u)
        variables = {}
        for name, array in data.variables.items():
            own = Variable.of(array, partial(xarray_reader, array, is_netcdf=True))
            variables[name] = replace(stored.get(places[name], own), dims=array.dims)
        yield data, variables


@contextmanager
def _classic(xarray: Any, path: Path, start: bytes) -> Iterator[Any]:
    """Only netCDF4 reads a file in parts, but given a path it reads zeros past the file's end."""
    size = path.stat().st_size
    if size <= _LARGEST_READ_WHOLE and start != b"CDF\x05":  # SciPy cannot read version 5
        with path.open("rb") as file, xarray.open_dataset(file, engine="scipy", **_OPTIONS) as data:
            yield data
        return
    netcdf = optional_module("netCDF4", "reading this NetCDF file")
    with netcdf.Dataset(path) as file:
        if sum(v.size * v.dtype.itemsize for v in file.variables.values()) > size:
            raise EOFError("it holds less than it declares")
        _read_ends(netcdf, path)
        yield xarray.open_dataset(xarray.backends.NetCDF4DataStore(file), **_OPTIONS)


def _read_ends(netcdf: Any, path: Path) -> None:
    """Read each variable's last value from a memory map, whose end netCDF4 does respect."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            image = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise InputError(
                f"it cannot be mapped into memory to check that it is whole ({error.strerror}); "
                f"lift the limit on the address space, or convert it to NetCDF 4"
            ) from None
        for variable in stack.enter_context(netcdf.Dataset(path, memory=image)).variables.values():
            if variable.size:
                variable.set_auto_maskandscale(False)
                variable[(-1,) * variable.ndim]


def _hdf5_variables(file: Any, groups: dict[str, Any]) -> dict[str, Variable]:
    """Only HDF5 knows which chunks of a NetCDF 4 file were written."""
    variables = {}
    for group, data in groups.items():
        for name, array in data.variables.items():
            if array.dtype.kind in "biufc":
                # NetCDF renames a variable that is called like a dimension but is not its axis.
                dataset = file[group].get(f"_nc4_non_coord_{name}", file[group].get(name))
                reader = partial(hdf5_reader, dataset, is_netcdf=True)
                variables[f"{group}/{name}".lstrip("/")] = Variable.of(dataset, reader, array.shape)
    return variables


def _main_group(groups: dict[str, Any], u: Sequence[str]) -> tuple[Any, dict[str, str]]:
    """Choose a group, add the vectors of others that share its dimensions, and give their paths."""

    def rank(group: str) -> tuple[bool, int]:
        sizes = {f"{group}/{name}": array.size for name, array in groups[group].variables.items()}
        is_named = any(path.endswith(f"/{name.strip('/')}") for path in sizes for name in u[:1])
        return is_named, max(sizes.values(), default=0)

    data = groups[main := max(groups, key=rank)]
    if len(tied := [group for group in groups if rank(group) == rank(main)]) > 1 and rank(main)[1]:
        example = main.strip("/")
        raise InputError(
            f"its groups {listed(tied)} hold arrays of one size; name the one to read, as in "
            f'`u="{example}/u"`'
        )
    places = dict.fromkeys(data.variables, main)
    for place, group in groups.items():
        for name, array in group.variables.items():
            fits = array.ndim == 1 and data.sizes.get(array.dims[0]) == array.size
            if fits and name not in data.variables:
                check_size(array.shape)
                data, places[name] = data.assign({name: array}), place
    return data, {name: f"{place}/{name}".lstrip("/") for name, place in places.items()}


# Zarr


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS)


def has_dimensions(path: Path) -> bool:
    """Say whether every array names its dimensions, as xarray requires."""
    arrays = _arrays(path)
    is_named = (_dimensions(array) or not array.shape for array in arrays.values())
    return ARRAY not in arrays and bool(arrays) and all(is_named)


@contextmanager
def open_zarr(path: Path) -> Iterator[dict[str, Variable]]:
    arrays = {name: array for name, array in _arrays(path).items() if array.dtype.kind in _NUMERIC}
    is_declared = _declares_fill_values(arrays)

    def variable(array: Any) -> Variable:
        dims = _dimensions(array)
        is_zero_missing = is_declared and bool(dims) and array.fill_value == 0
        reader = partial(zarr_reader, array, is_zero_missing=is_zero_missing)
        return replace(Variable.of(array, reader), dims=dims)

    # Each chunk in flight takes memory, and each thread address space.
    with optional_module("zarr", "reading Zarr").config.set({"async.concurrency": 2}):
        yield {name: variable(array) for name, array in arrays.items()}


def _zarr_groups(path: Path) -> dict[str, Any]:
    """Describe each group as an xarray dataset, in which zeros stand for the numbers.

    xarray's own reader rejects a _FillValue of version 3 that it has not written itself.
    """
    xarray = optional_module("xarray", "reading Zarr with named dimensions")
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, array in _arrays(path).items():
        is_text = array.dtype.kind not in _NUMERIC
        if is_text or array.ndim == 1:
            check_size(array.shape)
        values = array[...] if is_text else np.broadcast_to(np.zeros((), array.dtype), array.shape)
        attrs = {key: array.attrs[key] for key in ("axis", "coordinates") if key in array.attrs}
        groups[f"/{name.rpartition('/')[0]}"][leaf(name)] = (_dimensions(array), values, attrs)
    return {name: xarray.decode_cf(xarray.Dataset(group)) for name, group in groups.items()}


def note_absent_chunks(path: Path) -> bool:
    """Say whether there are any. Nothing tells a chunk of zeros from one that was never written."""
    is_any = False
    for name, array in _arrays(path).items():
        with damage_reported():
            absent = absent_chunks(array) if array.dtype.kind in _NUMERIC else 0
        is_any |= absent > 0
        if absent and array.ndim > 1:
            logging.getLogger("netwright").warning(
                "%s: %d of the %d chunks of %s are not stored, which in Zarr means zeros; "
                "check that its writer has finished",
                *(path, absent, array.nchunks, name),
            )
    return is_any


def _declares_fill_values(arrays: dict[str, Any]) -> bool:
    """Say whether a fill value of 0 is a _FillValue, and not merely Zarr's default.

    In version 2, xarray keeps _FillValue as the fill value, and gives NaN or none to the other
    arrays. The coordinates tell: a writer that leaves the default gives them 0 too.
    """
    vectors = {name: array for name, array in arrays.items() if len(_dimensions(array)) == 1}
    coordinates = [array for name, array in vectors.items() if _dimensions(array) == (leaf(name),)]
    fills = [a.fill_value for a in coordinates or vectors.values() if a.metadata.zarr_format == 2]
    return 0 not in fills and any(fill is None or np.isnan(fill) for fill in fills)


def _arrays(path: Path) -> dict[str, Any]:
    zarr = optional_module("zarr", "reading Zarr")
    with damage_reported():
        root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
        if isinstance(root, zarr.Array):
            arrays = {ARRAY: root}
        else:
            root = zarr.open_group(root.store, mode="r", use_consolidated=False)
            members = sorted(root.members(max_depth=None), key=lambda member: member[0])
            arrays = {name: node for name, node in members if isinstance(node, zarr.Array)}
    for name, array in arrays.items():
        metadata = array.metadata.to_dict()
        codecs = [metadata.get(key) for key in ("codecs", "filters", "compressor")]
        if "pickle" in repr(codecs).casefold():
            raise InputError(
                f"{name} holds pickled objects, which are never loaded because that can run code; "
                f"save plain arrays"
            )
    return arrays


def _dimensions(array: Any) -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    is_named = isinstance(names, list | tuple) and len(names) == array.ndim and all(names)
    return tuple(map(str, names or ())) if is_named else ()
