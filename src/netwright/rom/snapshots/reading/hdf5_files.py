"""Plain HDF5 files, and the datasets of the formats that are built on HDF5."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from netwright.rom.snapshots.decoding import extra, hdf5_reader
from netwright.rom.snapshots.reading.variables import Variable, damage_reported


@contextmanager
def hdf5_file(path: Path) -> Iterator[Any]:
    h5py = extra("h5py", "reading HDF5, NetCDF 4 or MATLAB 7.3")
    with damage_reported():
        file = h5py.File(path, "r")
    with file:
        yield file


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, Variable]]:
    """List the numeric datasets by their paths."""
    variables = {}

    def visit(name: str, node: Any) -> None:
        if hasattr(node, "fillvalue") and is_numeric(node):
            variables[name] = hdf5_variable(node)

    with hdf5_file(path) as file:
        with damage_reported():
            file.visititems(visit)
        yield variables


def hdf5_kind(path: Path) -> str:
    """Give netcdf, mat 7.3 or hdf5, by the attributes that their writers leave."""
    with hdf5_file(path) as file, damage_reported():
        if "_NCProperties" in file.attrs:
            return "netcdf"
        nodes = (file.get(name) for name in file)
        is_matlab = any(node is not None and "MATLAB_class" in node.attrs for node in nodes)
        return "mat 7.3" if is_matlab else "hdf5"


def is_numeric(dataset: Any) -> bool:
    is_typed = dataset.dtype.kind in "biufc" or dataset.dtype.names is not None
    return is_typed and dataset.shape is not None


def hdf5_variable(dataset: Any) -> Variable:
    return Variable.of(dataset, partial(hdf5_reader, dataset))
