"""NetCDF files and Zarr datasets, whose dimensions have names."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from netwright.errors import InputError, listed
from netwright.rom.snapshots.assembly import gather
from netwright.rom.snapshots.decoding import extra, hdf5_reader, xarray_reader
from netwright.rom.snapshots.labelled import unpack
from netwright.rom.snapshots.memory import memory_limit
from netwright.rom.snapshots.reading.hdf5_files import hdf5_file
from netwright.rom.snapshots.reading.variables import (
    Variable,
    check_memory,
    contents,
    damage_reported,
    leaf,
    require,
)
from netwright.rom.snapshots.reading.zarr_stores import open_zarr, zarr_groups
from netwright.rom.snapshots.snapshots import Snapshots

# Times stay the file's numbers. Without indexes, nothing is read before its size is checked.
_OPTIONS = dict.fromkeys(
    ("decode_times", "decode_timedelta", "mask_and_scale", "create_default_indexes"), False
)


@contextmanager
def open_dataset(path: Path, u: Sequence[str] = ()) -> Iterator[tuple[Any, dict[str, Variable]]]:
    """Open the group that holds the first of `u`, or else the largest variable.

    The dataset gives the names and dimensions, and the variables give the decoded values.
    """
    xarray = extra("xarray", "reading NetCDF")
    with ExitStack() as stack:
        start = b"" if path.is_dir() else stack.enter_context(path.open("rb")).read(4)
        with damage_reported():
            if path.is_dir():
                stored = stack.enter_context(open_zarr(path))
                groups = zarr_groups(path)
            elif start.startswith(b"CDF"):
                stored, groups = {}, {"/": stack.enter_context(_classic(xarray, path, start))}
            else:
                file = stack.enter_context(hdf5_file(path))
                extra("h5netcdf", "reading NetCDF 4")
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
    is_large = size > memory_limit() / 8
    if not is_large and start != b"CDF\x05":
        with path.open("rb") as file, xarray.open_dataset(file, engine="scipy", **_OPTIONS) as data:
            yield data
        return
    netcdf = extra("netCDF4", "reading this NetCDF file")
    with netcdf.Dataset(path, memory=None if is_large else path.read_bytes()) as file:
        if sum(v.size * v.dtype.itemsize for v in file.variables.values()) > size:
            raise EOFError("it holds less than it declares")
        if is_large:
            _read_ends(netcdf, path)
        yield xarray.open_dataset(xarray.backends.NetCDF4DataStore(file), **_OPTIONS)


def _read_ends(netcdf: Any, path: Path) -> None:
    """Read each variable's last value from a memory map, whose end netCDF4 does respect."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            image = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError:  # the address space is capped
            return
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
        raise InputError(
            f"its groups {listed(tied)} hold arrays of one size. Name the one to read, as in "
            f"--u {main.strip('/')}/u."
        )
    places = dict.fromkeys(data.variables, main)
    for place, group in groups.items():
        for name, array in group.variables.items():
            fits = array.ndim == 1 and data.sizes.get(array.dims[0]) == array.size
            if fits and name not in data.variables:
                check_memory(array.shape)
                data, places[name] = data.assign({name: array}), place
    return data, {name: f"{place}/{name}".lstrip("/") for name, place in places.items()}


def is_linked(data: Any) -> bool:
    """Say whether any vector shares a dimension with an array, so that names can decide."""
    arrays = data.variables.values()
    shared = {dim for array in arrays if array.ndim > 1 for dim in array.dims}
    return any(array.ndim == 1 and array.dims[0] in shared for array in arrays)


def by_dimensions(
    data: Any,
    variables: dict[str, Variable],
    x: str | None,
    y: str | None,
    params: Sequence[str],
    u: Sequence[str],
) -> Snapshots:
    fields = [require(variables, leaf(name), "--u") for name in u]
    names = [require(variables, leaf(name), "--params") for name in params]
    grid = {"--x": x or (y and "x"), "--y": y}
    axes = [data[require(variables, leaf(name), key)] for key, name in grid.items() if name]
    for name, variable in variables.items():
        if len(variable.shape) < 2 or name in names:  # the fields are read in parts if need be
            check_memory(variable.shape)
    try:
        with damage_reported():
            read, view = (lambda key: variables[key].read()), (lambda key: variables[key].lazy())
            parts = unpack(data, axes, names, fields, read, view)
    except InputError as error:
        raise InputError(f"{error} {contents(variables)}") from None
    return gather(*parts)
