"""MATLAB files up to version 7; version 7.3 is HDF5."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from netwright.rom.reading.variables import Variable, damage_reported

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
                variables[name] = Variable(shape, reader)
            elif kind in ("struct", "cell"):
                variables.update(_members(name, Variable(shape, reader).read()))
    yield variables


def _load(path: Path, name: str) -> Any:
    from scipy.io import loadmat

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Unreadable variable")
        return loadmat(str(path), appendmat=False, variable_names=[name])[name]


def _members(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names:
        for field in value.dtype.names:
            yield from _members(f"{name}/{field}", value[field])
    elif value.dtype.kind in "biufc":
        yield name, Variable(value.shape, lambda: value)
    elif value.dtype.kind == "O" and value.size == 1:
        yield from _members(name, value.item())
    elif value.dtype.kind == "O" and len({np.shape(cell) for cell in value.flat}) == 1:
        stacked = np.array([np.squeeze(cell) for cell in value.flat])  # a cell for each snapshot
        if stacked.dtype.kind in "biufc":
            yield from _members(name, stacked)
