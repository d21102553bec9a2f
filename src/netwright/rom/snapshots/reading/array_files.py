"""Files of named arrays: NumPy's .npy and .npz, plain HDF5, and MATLAB's .mat.

Nothing is unpickled. SciPy reads MATLAB files up to version 7, and version 7.3 is HDF5.
"""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from numpy.lib import format as npy

from netwright.errors import InputError, optional_module
from netwright.rom.snapshots.decoding import Reader
from netwright.rom.snapshots.lazy import Lazy, Source, as_lazy, check_size, in_one_piece, read_run
from netwright.rom.snapshots.reading.stacks import refusing, stacked
from netwright.rom.snapshots.reading.variables import (
    ARRAY,
    Variable,
    Variables,
    damage_reported,
    leaf,
)

_NUMERIC = ("double", "single", "int", "uint", "logical", "sparse")


# NumPy


@contextmanager
def open_npy(path: Path) -> Iterator[Variables]:
    with damage_reported():
        variable = _variable(lambda: path.open("rb"), "it")
        if not variable.shape:
            variable.array.read()  # a saved dict gets the message about pickles
    yield {ARRAY: variable}


@contextmanager
def open_npz(path: Path) -> Iterator[Variables]:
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


def _variable(opener: Callable[[], Any], name: str) -> Variable:
    with opener() as stream:
        is_first = npy.read_magic(stream) == (1, 0)
        header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = header(stream)
        start = stream.tell()
    stored = shape[::-1] if is_fortran else shape

    @contextmanager
    def opened() -> Iterator[Reader]:
        if dtype.hasobject:
            raise InputError(
                f"{name} holds pickled objects, which are never loaded because that can run code; "
                f"save plain arrays, as in np.savez(file, x=x, params=params, u=u)"
            )
        with opener() as stream:
            stream.read(start)  # an archive verifies its checksum only if no byte is skipped
            yield partial(read_run, stream, start, stored, dtype)

    source = Source(stored, (1,) * len(shape), dtype, opened, dtype.kind in "biufc")
    return Variable(Lazy.of(source).transpose() if is_fortran else Lazy.of(source))


# HDF5


@contextmanager
def hdf5_file(path: Path) -> Iterator[Any]:
    h5py = optional_module("h5py", "reading HDF5, NetCDF 4 or MATLAB 7.3")
    with damage_reported():
        file = h5py.File(path, "r")
    with file:
        yield file


@contextmanager
def open_hdf5(path: Path) -> Iterator[Variables]:
    """List the numeric datasets by their paths."""
    variables = {}

    def visit(name: str, node: Any) -> None:
        if hasattr(node, "fillvalue") and _is_numeric(node):
            variables[name] = Variable(as_lazy(node), _dimensions(node))

    with hdf5_file(path) as file:
        with damage_reported():
            file.visititems(visit)
        yield variables


def _dimensions(dataset: Any) -> tuple[str, ...]:
    """The names of its dimension scales or labels, if every axis has one of its own."""
    if dataset.is_scale and dataset.ndim == 1:
        return (leaf(dataset.name),)
    names = [leaf(dim[0].name) if len(dim) else dim.label for dim in dataset.dims]
    return tuple(names) if all(names) and len(set(names)) == len(names) else ()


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


# MATLAB


@contextmanager
def open_mat(path: Path) -> Iterator[Variables]:
    """List the numeric arrays, with the fields of a structure s as s/field."""
    from scipy.io import whosmat

    variables = {}
    with damage_reported():
        listed = whosmat(str(path), appendmat=False)
        for name, shape, kind in listed:
            load: Callable[[], Any] = partial(_load, path, name, shape)
            if name == listed[-1][0]:  # a file that is cut short ends here, whichever is wanted
                (load := cache(load))()
            if kind.startswith(_NUMERIC) and not name.startswith("__"):
                variables[name] = Variable(in_one_piece(shape, load), by_columns=True)
            elif kind in ("struct", "cell"):
                variables |= _members(name, load())
    yield _as_written(path, variables)


@contextmanager
def open_mat73(path: Path) -> Iterator[Variables]:
    with hdf5_file(path) as file:
        variables: Variables = {}
        with damage_reported():
            for name, node in file.items():
                if not name.startswith("#"):  # what the cells refer to
                    variables |= _hdf5_members(name, node)
        yield _as_written(path, variables)


def _as_written(path: Path, variables: Variables) -> Variables:
    """The header tells MATLAB's own files from those of Python, which may flatten either way.

    MATLAB spells its platform in capitals, as GLNXA64, where SciPy has posix or nt.
    """
    with path.open("rb") as file:
        is_foreign = re.match(rb"MATLAB \S+ MAT-file,? Platform: \w*[a-z]", file.read(116))
    return {k: replace(v, by_columns=False) if is_foreign else v for k, v in variables.items()}


def _load(path: Path, name: str, shape: tuple[int, ...]) -> Any:
    from scipy.io import loadmat

    check_size(shape)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Unreadable variable")
        return loadmat(str(path), appendmat=False, variable_names=[name])[name]


def _members(name: str, value: Any) -> Variables:
    if not hasattr(value, "dtype"):
        return {}
    if value.dtype.names:
        fields = (_members(f"{name}/{field}", value[field]) for field in value.dtype.names)
        return {key: member for members in fields for key, member in members.items()}
    if value.dtype.kind == "O":
        return _joined(value.shape, [_members(name, cell) for cell in value.ravel(order="F")])
    if value.dtype.kind in "biufc" and all(value.shape):
        return {name: Variable(in_one_piece(value.shape, lambda: value), by_columns=True)}
    return {}


def _hdf5_members(name: str, node: Any) -> Variables:
    """HDF5 lists the axes in reverse. Cells, and fields of structure arrays, are references."""
    if hasattr(node, "items"):
        fields = (_hdf5_members(f"{name}/{field}", child) for field, child in node.items())
        return {key: member for members in fields for key, member in members.items()}
    if "MATLAB_empty" in node.attrs or node.attrs.get("MATLAB_class") in (b"char", "char"):
        return {}
    if node.dtype.kind == "O" and "ref" in (node.dtype.metadata or {}):
        references = in_one_piece(node.shape, lambda: node[()]).read().ravel()
        cells = [_hdf5_members(name, node.file[cell]) if cell else {} for cell in references]
        return _joined(node.shape[::-1], cells)
    if not _is_numeric(node):
        return {}
    if "MATLAB_class" not in node.attrs:  # another program has added it
        return {name: Variable(as_lazy(node))}
    return {name: Variable(as_lazy(node).transpose(), by_columns=True)}


def _joined(shape: Sequence[int], cells: list[Variables]) -> Variables:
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
