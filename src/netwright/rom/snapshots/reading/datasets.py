"""NetCDF files and Zarr stores (versions 2 and 3), and arrays with named dimensions as a dataset.

xarray opens NetCDF, and relates the dimensions and coordinates of any such file. The values are
read through the format's own library wherever only that knows which of them were never written.
"""

import mmap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from netwright.errors import InputError, listed, optional_module
from netwright.rom.snapshots.decoding import hdf5_reader, xarray_reader, zarr_reader
from netwright.rom.snapshots.geometry import NODE_NAMES
from netwright.rom.snapshots.labelled import lazy_dataset
from netwright.rom.snapshots.lazy import as_lazy
from netwright.rom.snapshots.reading.array_files import hdf5_file
from netwright.rom.snapshots.reading.variables import (
    ARRAY,
    Variable,
    Variables,
    damage_reported,
    leaf,
)

# Times stay the file's numbers. Without indexes, nothing is read before its size is checked.
_UNUSED = ("decode_times", "decode_timedelta", "decode_coords", "mask_and_scale")
_OPTIONS = dict.fromkeys((*_UNUSED, "create_default_indexes"), False)

_NUMERIC = "biufcmM"
_LARGEST_READ_WHOLE = 2**28  # bytes of a classic NetCDF file
_PADDING = b"\xff" * 2**16  # netCDF4 reads a header in blocks, which may pass a small file's end
_MARKS = ("zarr.json", ".zgroup", ".zarray")


def is_named(variables: Variables) -> bool:
    """Whether every array names its dimensions."""
    return ARRAY not in variables and all(v.dims or not v.shape for v in variables.values())


def main_group(variables: Variables, u: Sequence[str]) -> Variables:
    """The variables of the group that holds `u`, or the largest one, without the group's name.

    The vectors of other groups that share its dimensions are added to it.
    """
    groups: dict[str, Variables] = defaultdict(dict)
    for path, variable in variables.items():
        groups[f"/{path.rpartition('/')[0]}"][leaf(path)] = variable

    def rank(group: str) -> tuple[bool, int]:
        paths = [f"{group}/{name}" for name in groups[group]]
        has_u = any(path.endswith(f"/{name.strip('/')}") for path in paths for name in u[:1])
        return has_u, max((variable.size for variable in groups[group].values()), default=0)

    own = groups[main := max(groups, key=rank, default="/")]
    if len(tied := [group for group in groups if rank(group) == rank(main)]) > 1 and rank(main)[1]:
        raise InputError(
            f"its groups {listed(tied)} hold arrays of one size; name the one to read, as in "
            f'`u="{main.strip("/")}/u"`'
        )
    sizes = {pair for v in own.values() for pair in zip(v.dims, v.shape, strict=True)}
    for path, variable in variables.items():
        if (*variable.dims, *variable.shape) in sizes:
            own.setdefault(leaf(path), variable)
    return own


def as_dataset(variables: Variables) -> Any:
    """The lazy dataset of the variables, if dimensions relate them."""
    arrays = [v for v in variables.values() if len(v.shape) > 1] or variables.values()
    shared = {dim for array in arrays for dim in array.dims}
    links = (v for name, v in variables.items() if len(v.dims) == 1 or NODE_NAMES.fullmatch(name))
    is_linked = any(shared.intersection(v.dims) for v in links)
    if not is_linked or not is_named(variables) or any("/" in name for name in variables):
        return None
    named = " ".join(str(v.attrs.get("coordinates", "")) for v in variables.values()).split()
    with damage_reported():
        return lazy_dataset({k: (v.dims, v.array, v.attrs) for k, v in variables.items()}, named)


# NetCDF


@contextmanager
def open_netcdf(path: Path) -> Iterator[Variables]:
    xarray = optional_module("xarray", "reading NetCDF")
    with ExitStack() as stack:
        start, file = stack.enter_context(path.open("rb")).read(4), None
        with damage_reported():
            if start.startswith(b"CDF"):
                groups = {"/": stack.enter_context(_classic(xarray, path, start))}
            else:
                file = stack.enter_context(hdf5_file(path))
                optional_module("h5netcdf", "reading NetCDF 4")
                groups = xarray.open_groups(path, engine="h5netcdf", phony_dims="sort", **_OPTIONS)
                groups = {name: stack.enter_context(group) for name, group in groups.items()}
            variables = {
                f"{group}/{name}".lstrip("/"): _netcdf_variable(name, array, file and file[group])
                for group, data in groups.items()
                for name, array in data.variables.items()
            }
        yield variables


def _netcdf_variable(name: str, array: Any, group: Any) -> Variable:
    """Read through the HDF5 `group`, if there is one: only that knows which chunks were written."""
    if group is None or array.dtype.kind not in "biufc":
        view = as_lazy(array, partial(xarray_reader, is_netcdf=True))
    else:
        # NetCDF renames a variable that is called like a dimension but is not its axis.
        dataset = group.get(f"_nc4_non_coord_{name}", group.get(name))
        view = as_lazy(dataset, partial(hdf5_reader, is_netcdf=True))
        view = replace(view, source=replace(view.source, shape=array.shape))
    return Variable(view, array.dims, array.attrs)


@contextmanager
def _classic(xarray: Any, path: Path, start: bytes) -> Iterator[Any]:
    """SciPy reads what it can, since a damaged header may crash netCDF4.

    Only netCDF4 reads version 5, or a file in parts. Given a path it reads zeros past the file's
    end, so the last values must agree with those of an image in memory.
    """
    size = path.stat().st_size
    if size <= _LARGEST_READ_WHOLE and start != b"CDF\x05":
        with path.open("rb") as file, xarray.open_dataset(file, engine="scipy", **_OPTIONS) as data:
            yield data
        return
    netcdf = optional_module("netCDF4", "reading this NetCDF file")

    def ends(file: Any) -> list[bytes]:
        file.set_auto_maskandscale(False)
        return [v[(-1,) * v.ndim].tobytes() for v in file.variables.values() if v.size]

    with netcdf.Dataset(path) as file:
        if sum(v.size * v.dtype.itemsize for v in file.variables.values()) > size:
            raise EOFError("it holds less than it declares")
        with _image(path) as image, netcdf.Dataset(path, memory=image) as copy:
            if ends(copy) != ends(file):
                raise EOFError("its last values are missing")
        yield xarray.open_dataset(xarray.backends.NetCDF4DataStore(file), **_OPTIONS)


def _image(path: Path) -> AbstractContextManager[Any]:
    """The file's bytes, past whose end netCDF4 finds no zeros: it finds padding, or fails."""
    if path.stat().st_size <= _LARGEST_READ_WHOLE:
        return nullcontext(path.read_bytes() + _PADDING)
    try:
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise InputError(
            f"it cannot be mapped into memory to check that it is whole ({error.strerror}); "
            f"lift the limit on the address space, or convert it to NetCDF 4"
        ) from None


# Zarr


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS)


@contextmanager
def open_zarr(path: Path) -> Iterator[Variables]:
    """xarray's own reader needs named dimensions, and its own spelling of a _FillValue."""
    arrays = _arrays(path)
    is_declared = _declares_fill_values(arrays)

    def variable(array: Any) -> Variable:
        dims = _dimensions(array)
        is_zero_missing = is_declared and bool(dims) and array.fill_value == 0
        view = as_lazy(array, partial(zarr_reader, is_zero_missing=is_zero_missing))
        return Variable(view, dims, dict(array.attrs))

    variables = {name: variable(array) for name, array in arrays.items()}
    if not is_named(variables):
        variables = {name: v for name, v in variables.items() if v.array.dtype.kind in _NUMERIC}
    # Each chunk in flight takes memory, and each thread address space.
    with optional_module("zarr", "reading Zarr").config.set({"async.concurrency": 2}):
        yield variables


def _declares_fill_values(arrays: dict[str, Any]) -> bool:
    """Say whether a fill value of 0 is a _FillValue, and not merely Zarr's default.

    In version 2, xarray keeps _FillValue as the fill value, and gives NaN or none to the other
    arrays. The coordinates tell: a writer that leaves the default gives them 0 too.
    """
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in _NUMERIC}
    vectors = {name: array for name, array in numeric.items() if len(_dimensions(array)) == 1}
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
