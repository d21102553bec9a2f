"""NetCDF files, whose dimensions have names."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from netwright.errors import InputError
from netwright.rom.gathering import gather
from netwright.rom.gathering.labelled import unpack
from netwright.rom.reading.variables import (
    Variable,
    check_memory,
    contents,
    damage_reported,
    extra,
    leaf,
    require,
)
from netwright.rom.snapshots import Snapshots

# Times stay the file's numbers. Without indexes, nothing is read before its size is checked.
_OPTIONS = {"decode_times": False, "decode_timedelta": False, "create_default_indexes": False}


@contextmanager
def open_dataset(path: Path, u: Sequence[str] = ()) -> Iterator[Any]:
    """Open the group that holds the first of `u`, or else the largest variable."""
    xarray = extra("xarray", "reading NetCDF")
    with path.open("rb") as stream:
        start = stream.read(4)
    with ExitStack() as stack:
        with damage_reported():
            if start == b"CDF\x05":
                extra("netCDF4", "reading 64-bit-data NetCDF", "netCDF4")
                image = path.read_bytes()  # given a path, netCDF4 reads zeros past a file's end
                data = stack.enter_context(xarray.open_dataset(image, engine="netcdf4", **_OPTIONS))
            elif start.startswith(b"CDF"):
                source = stack.enter_context(path.open("rb"))
                data = stack.enter_context(xarray.open_dataset(source, engine="scipy", **_OPTIONS))
            else:
                extra("h5py", "reading NetCDF 4")
                extra("h5netcdf", "reading NetCDF 4")
                groups = xarray.open_groups(path, engine="h5netcdf", phony_dims="sort", **_OPTIONS)
                data = _main_group({k: stack.enter_context(v) for k, v in groups.items()}, u)
        yield data


def _main_group(groups: dict[str, Any], u: Sequence[str]) -> Any:
    """Choose a group, and add the vectors of the others that share its dimensions."""

    def rank(group: str) -> tuple[bool, int]:
        sizes = {f"{group}/{name}": array.size for name, array in groups[group].variables.items()}
        is_named = any(path.endswith(f"/{name.strip('/')}") for path in sizes for name in u[:1])
        return is_named, max(sizes.values(), default=0)

    data = groups[max(groups, key=rank)]
    for group in groups.values():
        for name, array in group.variables.items():
            fits = array.ndim == 1 and data.sizes.get(array.dims[0]) == array.size
            if fits and name not in data.variables:
                check_memory(array.shape)
                data = data.assign({name: array})
    return data


def variables_of(data: Any) -> dict[str, Variable]:
    return {str(name): Variable(data[name].shape, data[name].load) for name in data.variables}


def is_linked(data: Any) -> bool:
    """Say whether any vector shares a dimension with an array, so that names can decide."""
    arrays = data.variables.values()
    shared = {dim for array in arrays if array.ndim > 1 for dim in array.dims}
    return any(array.ndim == 1 and array.dims[0] in shared for array in arrays)


def by_dimensions(
    data: Any, x: str | None, y: str | None, params: Sequence[str], u: Sequence[str]
) -> Snapshots:
    variables = variables_of(data)
    fields = [require(variables, leaf(name), "--u") for name in u]
    names = [require(variables, leaf(name), "--params") for name in params]
    grid = {"--x": x or (y and "x"), "--y": y}
    axes = [data[require(variables, leaf(name), key)] for key, name in grid.items() if name]
    for name in fields or variables:
        check_memory(variables[name].shape)
    try:
        with damage_reported():
            parts = unpack(data, axes, names, fields)
    except InputError as error:
        raise InputError(f"{error} {contents(variables)}") from None
    return gather(*parts)
