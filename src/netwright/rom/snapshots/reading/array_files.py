"""Files of named arrays: NumPy's .npy and .npz, plain HDF5, and MATLAB's .mat.

Nothing is unpickled. SciPy reads MATLAB files up to version 7, and version 7.3 is HDF5.
"""

import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from netwright.errors import InputError
from netwright.rom.snapshots.decoding import Block, Reader, hdf5_reader, optional_module
from netwright.rom.snapshots.lazy import Lazy, Source
from netwright.rom.snapshots.reading.stacks import refusing, stacked
from netwright.rom.snapshots.reading.variables import ARRAY, Variable, damage_reported

_NUMERIC = ("double", "single", "int", "uint", "logical", "sparse")


# NumPy


@contextmanager
def open_npy(path: Path) -> Iterator[dict[str, Variable]]:
    with damage_reported():
        variable = _variable(lambda: path.open("rb"), "it")
    if not variable.shape:
        variable.read()  # a saved dict gets the message about pickles
    yield {ARRAY: variable}


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, Variable]]:
    with damage_reported():
        archive = zipfile.ZipFile(path)
    with archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        if archive.namelist() and not names:
            raise InputError(
                "it is an archive without NumPy arrays, such as a PyTorch file; "
                "save the data as .npz or CSV"
            )
        with damage_reported():
            variables = {n[:-4]: _variable(partial(archive.open, n), n[:-4]) for n in names}
        yield variables


def _variable(opener: Callable[[], IO[bytes]], name: str) -> Variable:
    with opener() as stream:
        is_first = npy.read_magic(stream) == (1, 0)
        header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = header(stream)
        start = stream.tell()

    def read() -> Any:
        if dtype.hasobject:
            raise InputError(
                f"{name} holds pickled objects, which are never loaded because that can run code; "
                f"save plain arrays, as in np.savez(file, x=x, params=params, u=u)"
            )
        with opener() as stream:
            return npy.read_array(stream, allow_pickle=False)

    stored = shape[::-1] if is_fortran else shape

    @contextmanager
    def opened() -> Iterator[Reader]:
        def run(block: Block) -> Any:
            """A block is one run of the file, and follows the last: an archive cannot go back."""
            lengths = [axis.stop - axis.start for axis in block]
            first = int(np.ravel_multi_index([axis.start for axis in block], stored))
            stream.seek(start + first * dtype.itemsize)
            if len(data := stream.read(size := math.prod(lengths) * dtype.itemsize)) < size:
                raise EOFError(f"the data of {name} end early")
            return np.frombuffer(data, dtype).reshape(lengths)

        with opener() as stream:
            yield run

    source = Source(stored, (1,) * len(shape), dtype.itemsize, opened)
    view = partial(Lazy.of, source, is_reversed=is_fortran)
    return Variable(shape, read, view if dtype.kind in "biufc" else None)


# HDF5


@contextmanager
def hdf5_file(path: Path) -> Iterator[Any]:
    h5py = optional_module("h5py", "reading HDF5, NetCDF 4 or MATLAB 7.3")
    with damage_reported():
        file = h5py.File(path, "r")
    with file:
        yield file


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, Variable]]:
    """List the numeric datasets by their paths."""
    variables = {}

    def visit(name: str, node: Any) -> None:
        if hasattr(node, "fillvalue") and _is_numeric(node):
            variables[name] = _hdf5_variable(node)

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


def _is_numeric(dataset: Any) -> bool:
    is_typed = dataset.dtype.kind in "biufc" or dataset.dtype.names is not None
    return is_typed and dataset.shape is not None


def _hdf5_variable(dataset: Any) -> Variable:
    return Variable.of(dataset, partial(hdf5_reader, dataset))


# MATLAB


@contextmanager
def open_mat(path: Path) -> Iterator[dict[str, Variable]]:
    """List the numeric arrays, with the fields of a structure s as s/field."""
    from scipy.io import whosmat

    variables = {}
    with damage_reported():
        listed = whosmat(str(path), appendmat=False)
        if listed:  # a file that is cut short ends in its last variable, whichever is wanted
            last = Variable(listed[-1][1], partial(_load, path, listed[-1][0])).read()
        for name, shape, kind in listed:
            reader = (lambda: last) if name == listed[-1][0] else partial(_load, path, name)
            if kind.startswith(_NUMERIC) and not name.startswith("__"):
                variables[name] = Variable(shape, reader, by_columns=True)
            elif kind in ("struct", "cell"):
                variables |= _members(name, Variable(shape, reader).read())
    yield _as_written(path, variables)


@contextmanager
def open_mat73(path: Path) -> Iterator[dict[str, Variable]]:
    with hdf5_file(path) as file:
        variables: dict[str, Variable] = {}
        with damage_reported():
            for name, node in file.items():
                if not name.startswith("#"):  # what the cells refer to
                    variables |= _hdf5_members(name, node)
        yield _as_written(path, variables)


def _as_written(path: Path, variables: dict[str, Variable]) -> dict[str, Variable]:
    """The header tells MATLAB's own files from those of Python, which may flatten either way.

    MATLAB spells its platform in capitals, as GLNXA64, where SciPy has posix or nt.
    """
    with path.open("rb") as file:
        is_foreign = re.match(rb"MATLAB \S+ MAT-file,? Platform: \w*[a-z]", file.read(116))
    return {k: replace(v, by_columns=False) if is_foreign else v for k, v in variables.items()}


def _load(path: Path, name: str) -> Any:
    from scipy.io import loadmat

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Unreadable variable")
        return loadmat(str(path), appendmat=False, variable_names=[name])[name]


def _members(name: str, value: Any) -> dict[str, Variable]:
    if hasattr(value, "toarray"):
        return {name: Variable(value.shape, value.toarray, by_columns=True)}
    if not isinstance(value, np.ndarray):
        return {}
    if value.dtype.names:
        fields = (_members(f"{name}/{field}", value[field]) for field in value.dtype.names)
        return {key: member for members in fields for key, member in members.items()}
    if value.dtype.kind == "O":
        return _joined(value.shape, [_members(name, cell) for cell in value.ravel(order="F")])
    if value.dtype.kind in "biufc" and value.size:
        return {name: Variable(value.shape, lambda: value, by_columns=True)}
    return {}


def _hdf5_members(name: str, node: Any) -> dict[str, Variable]:
    """HDF5 lists the axes in reverse. Cells, and fields of structure arrays, are references."""
    if hasattr(node, "items"):
        fields = (_hdf5_members(f"{name}/{field}", child) for field, child in node.items())
        return {key: member for members in fields for key, member in members.items()}
    if "MATLAB_empty" in node.attrs or node.attrs.get("MATLAB_class") in (b"char", "char"):
        return {}
    if node.dtype.kind == "O" and "ref" in (node.dtype.metadata or {}):
        references = np.ravel(Variable(node.shape, partial(node.__getitem__, ())).read())
        cells = [_hdf5_members(name, node.file[cell]) if cell else {} for cell in references]
        return _joined(node.shape[::-1], cells)
    if not _is_numeric(node):
        return {}
    if "MATLAB_class" not in node.attrs:  # another program has added it
        return {name: _hdf5_variable(node)}
    return {name: replace(_hdf5_variable(node).transposed(), by_columns=True)}


def _joined(shape: Sequence[int], cells: list[dict[str, Variable]]) -> dict[str, Variable]:
    """Stack what the cells have in common. They come by columns, as u(:) lists them."""
    if len(cells) == 1:
        return cells[0]
    joined = {}
    for name in dict.fromkeys(name for cell in cells for name in cell):
        shapes = [
            tuple(length for length in cell[name].shape if length != 1) if name in cell else None
            for cell in cells
        ]
        usual = next(found for found in shapes if found is not None)
        if odd := [k for k, found in enumerate(shapes) if found != usual]:
            joined[name] = refusing(
                len(cells),
                f"element {odd[0] + 1} of {name} is empty or differs in shape from the others; "
                f"fill it with a snapshot on the same grid, or remove it",
            )
        else:
            stack = stacked([cell[name] for cell in cells], squeeze=True)
            joined[name] = replace(stack, cells=tuple(length for length in shape if length != 1))
    return joined
