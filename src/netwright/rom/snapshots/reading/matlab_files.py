"""MATLAB files: SciPy reads them up to version 7, and version 7.3 is HDF5."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from netwright.rom.snapshots.reading.hdf5_files import hdf5_file, hdf5_variable, is_numeric
from netwright.rom.snapshots.reading.stacks import refusing, stacked
from netwright.rom.snapshots.reading.variables import Variable, damage_reported

_NUMERIC = ("double", "single", "int", "uint", "logical", "sparse")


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
    yield variables


@contextmanager
def open_mat73(path: Path) -> Iterator[dict[str, Variable]]:
    with hdf5_file(path) as file:
        variables: dict[str, Variable] = {}
        with damage_reported():
            for name, node in file.items():
                if not name.startswith("#"):  # what the cells refer to
                    variables |= _hdf5_members(name, node)
        yield variables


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
    if not is_numeric(node):
        return {}
    if "MATLAB_class" not in node.attrs:  # another program has added it
        return {name: hdf5_variable(node)}
    return {name: replace(hdf5_variable(node).transposed(), by_columns=True)}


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
                f"element {odd[0] + 1} of {name} is empty or differs in shape from the others. "
                f"Fill it with a snapshot on the same grid, or remove it.",
            )
        else:
            stack = stacked([cell[name] for cell in cells], squeeze=True)
            joined[name] = replace(stack, cells=tuple(length for length in shape if length != 1))
    return joined
