"""Recognise a file's format by its first bytes, and open it as named variables.

The view of a large array outlasts the open file: it opens the file again whenever it is read.
"""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from netwright.errors import InputError
from netwright.formats.reading import blamed_on
from netwright.rom.snapshots.decoding import Reader
from netwright.rom.snapshots.reading.array_files import (
    hdf5_kind,
    open_hdf5,
    open_mat,
    open_mat73,
    open_npy,
    open_npz,
)
from netwright.rom.snapshots.reading.datasets import (
    is_named,
    is_zarr,
    main_group,
    open_netcdf,
    open_zarr,
)
from netwright.rom.snapshots.reading.stacks import with_steps_stacked
from netwright.rom.snapshots.reading.variables import Variable, Variables, damage_reported

_OPENERS = {
    "npy": open_npy,
    "npz": open_npz,
    "mat": open_mat,
    "mat 7.3": open_mat73,
    "hdf5": open_hdf5,
    "netcdf": open_netcdf,
    "zarr": open_zarr,
}
_HDF5 = b"\x89HDF\r\n\x1a\n"
_STARTS = {
    "npy": (b"\x93NUMPY",),
    "npz": (b"PK\x03\x04", b"PK\x05\x06"),
    "netcdf": (b"CDF\x01", b"CDF\x02", b"CDF\x05"),
    "mat 7.3": (b"MATLAB 7.3",),
    "mat": (b"MATLAB 5.0 MAT-file",),
}
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")


def format_of(path: Path) -> str:
    """Give a key of `_OPENERS`, or table."""
    if path.is_dir():
        if not is_zarr(path):
            raise InputError("it is a folder, and no Zarr store; name a file in it")
        return "zarr"
    if path.exists() and not path.is_file():  # a pipe can be read only once
        return "table"
    with path.open("rb") as stream:
        start = stream.read(4096 + len(_HDF5))
    suffix = path.suffix.lower()
    if not start:
        raise InputError("it is empty; save or copy it again")
    if start.startswith(_STARTS["npz"]) and _is_workbook(path):
        return "table"
    for kind, starts in _STARTS.items():
        if start.startswith(starts):
            return kind
    if any(start.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048, 4096)):
        return "netcdf" if suffix in _NETCDF_SUFFIXES else hdf5_kind(path)
    if start.startswith(_PICKLES):
        raise InputError(
            "it is a pickle, which is never opened because that can run code; save it as .npz"
        )
    if start.startswith(b"# Created by Octave"):
        raise InputError("it is in Octave's text format; save it with save -v7")
    if suffix == ".mat" and b"\0" in start:  # version 4 has no signature
        return "mat"
    if suffix in (".npy", ".npz", ".mat", ".h5", ".hdf5", *_NETCDF_SUFFIXES):
        raise InputError(f"it is damaged, or is not a {suffix} file; save or copy it again")
    return "table"


def _is_workbook(path: Path) -> bool:
    """Like .npz, the formats .xlsx and .ods are ZIP archives, but each has a fixed member."""
    with damage_reported(), zipfile.ZipFile(path) as archive:
        return not {"[Content_Types].xml", "META-INF/manifest.xml"}.isdisjoint(archive.namelist())


@contextmanager
def open_variables(path: Path, kind: str, u: Sequence[str] = ()) -> Iterator[Variables]:
    """Of a file with several groups of named dimensions, open the one that holds `u`."""
    place, stamp, is_open = path.resolve(), _stamp(path), True

    @contextmanager
    def opened(name: str) -> Iterator[Reader]:
        with ExitStack() as stack:
            found = variables
            if not is_open:
                stack.enter_context(blamed_on(path))
                found = stack.enter_context(_contents(place, kind, u))
                if _stamp(place) != stamp or found[name].shape != variables[name].shape:
                    raise InputError("it has changed since it was opened; let its writer finish")
            with damage_reported():
                read = stack.enter_context(found[name].array.source.opened())
            yield damage_reported()(read)

    def lasting(name: str, variable: Variable) -> Variable:
        source = replace(variable.array.source, opened=partial(opened, name))
        return replace(variable, array=replace(variable.array, source=source))

    with _contents(path, kind, u) as variables:
        yield {name: lasting(name, variable) for name, variable in variables.items()}
    is_open = False


@contextmanager
def _contents(path: Path, kind: str, u: Sequence[str]) -> Iterator[Variables]:
    with _OPENERS[kind](path) as variables:
        is_dataset = kind in ("netcdf", "zarr") and is_named(variables)
        yield main_group(variables, u) if is_dataset else with_steps_stacked(variables)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
