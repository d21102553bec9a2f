"""The coordinates of a set of snapshots: its grid in space, and its parameters.

The grid is rectilinear, and comes as vectors, mesh arrays or a list of points. The parameters come
as one table, or as factors that span a product. Both may allow several readings, such as points
or cell edges, among which `orientation` chooses by the shape of the fields.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.rom.queries import named_columns
from netwright.rom.snapshots.decoding import MISSING, floats, seconds_or_floats

MIN_POINTS = 4
_NOT_RECTILINEAR = "interpolate the snapshots onto a rectilinear grid"


# The grid


@dataclass(frozen=True)
class Grid:
    """Points or cell edges: only the shape of the snapshots tells which."""

    axes: tuple[Floats, ...]
    mesh: str | None = None  # "xy" or "yx", the order of the axes of mesh arrays
    order: Ints | None = None  # sorts a list of points by x, then y
    is_fortran: bool = False  # whether the mesh arrays are stored by columns


def read_grid(x: Any) -> Grid:
    parts = [floats(part, name) for part, name in zip(_parts(x), "xy", strict=False)]
    for part, name in zip(parts, "xy", strict=False):
        if not np.isfinite(part).all():
            where = np.isfinite(part).argmin()
            cause = f", so it is {MISSING}" if np.isnan(part.flat[where]) else ""
            raise InputError(
                f"{name} is {part.flat[where]} at index {where}{cause}; correct the grid"
            )
    parts = [part.ravel() if np.squeeze(part).ndim < 2 else part for part in parts]
    if all(part.ndim == 1 for part in parts):
        grid = _from_points(parts) or Grid(tuple(parts))
    elif len(parts) == 2 and parts[0].ndim == 2 and parts[0].shape == parts[1].shape:
        grid = _from_mesh(*parts)
    else:
        shapes = " and ".join(str(part.shape) for part in parts)
        raise InputError(
            f"the grid has shape {shapes}; give a vector x, or x and y as two vectors or as "
            f"two mesh arrays"
        )
    for axis, name in zip(grid.axes, "xy", strict=False):
        _check_order(axis, name)
    return grid


def _parts(x: Any) -> list[Any]:
    if isinstance(x, tuple | list) and 0 < len(x) <= 3 and all(hasattr(a, "__len__") for a in x):
        if len(x) == 3:
            raise InputError("the grid has three axes; give one or two, such as a slice of it")
        return list(x)
    array = floats(x, "x")
    if array.ndim in (2, 3) and len(array) == 2 and array[0].size > 1:
        return list(array)
    return list(array.T) if array.ndim == 2 and array.shape[1] == 2 < len(array) else [array]


def _from_mesh(x: Floats, y: Floats) -> Grid:
    for mesh, (a, b) in {"xy": (x, y), "yx": (x.T, y.T)}.items():
        if _rows_are_constant(a) and _rows_are_constant(b.T):
            is_fortran = 0 < abs(x.strides[0]) < abs(x.strides[1])
            return Grid((a[:, 0].copy(), b[0].copy()), mesh, is_fortran=is_fortran)
    raise InputError(f"the mesh is curved: x or y varies along both its axes; {_NOT_RECTILINEAR}")


def _rows_are_constant(array: Floats) -> bool:
    return bool(array.size and np.ptp(array, axis=1).max() <= 1e-9 * np.ptp(array))


def _from_points(parts: list[Floats]) -> Grid | None:
    """Recognise x and y that list every point of a grid once, in any order."""
    if len(parts) != 2 or len(parts[0]) != len(parts[1]):
        return None
    (x, i), (y, j) = (np.unique(part, return_inverse=True) for part in parts)
    if max(len(x), len(y)) * 2 > len(i) or not len(i):
        return None
    if len(x) * len(y) != len(i) or np.bincount(i * len(y) + j).max() > 1:
        raise InputError(
            f"the {len(i)} points have {len(x)} values of x and {len(y)} of y, but not each "
            f"pair once; {_NOT_RECTILINEAR}"
        )
    return Grid((x, y), order=np.lexsort((j, i)))


def _check_order(axis: Floats, name: str) -> None:
    check_length(axis, name)
    rises, falls = axis[1:] > axis[:-1], axis[1:] < axis[:-1]
    ordered = rises if rises.sum() >= falls.sum() else falls
    if not ordered.all():
        k = ordered.argmin()
        remedy = "remove the repeated point" if axis[k] == axis[k + 1] else "sort the points"
        raise InputError(
            f"the grid is out of order: {name}[{k}] = {axis[k]:.9g} is followed by "
            f"{name}[{k + 1}] = {axis[k + 1]:.9g}; {remedy}, in the snapshots too, so that "
            f"{name} is strictly increasing or strictly decreasing"
        )


def check_length(axis: Floats, name: str) -> None:
    if len(axis) < MIN_POINTS:
        raise InputError(
            f"the grid has {len(axis)} point(s) in {name}, too few; give at least {MIN_POINTS}"
        )


# The parameters


@dataclass(frozen=True)
class Sampling:
    """One way in which named tables of shape (length, columns) may index the snapshots."""

    tables: dict[str, Floats]
    axes: dict[str, tuple[str, ...]]  # the label of an axis of u, and the tables along it
    folded: tuple[int, ...] | None = None  # the axes' lengths, if the tables list every snapshot

    @property
    def lengths(self) -> dict[str, int]:
        if self.folded:
            return dict(zip(self.axes, self.folded, strict=True))
        return {label: len(self.tables[names[0]]) for label, names in self.axes.items()}

    def rows(self) -> Floats:
        """List the parameters of each snapshot, the last of `axes` varying fastest."""
        if self.folded:
            return np.hstack(list(self.tables.values()))
        indices = np.indices(tuple(self.lengths.values())).reshape(len(self.axes), -1)
        along = {n: k for names, k in zip(self.axes.values(), indices, strict=True) for n in names}
        constant = np.zeros(indices.shape[1], dtype=int)
        return np.hstack([table[along.get(name, constant)] for name, table in self.tables.items()])

    def names(self) -> tuple[str, ...] | None:
        if list(self.tables) == ["params"]:
            return None
        return tuple(
            name if table.shape[1] == 1 else f"{name}{k + 1}"
            for name, table in self.tables.items()
            for k in range(table.shape[1])
        )


def time_name(names: Iterable[str]) -> str | None:
    """Pick the name that means time. T does only if no other does, as it may be a temperature."""
    found = [name for name in names if name.casefold() in ("t", "time", "times")]
    return min(found, key=lambda name: name == "T", default=None)


def read_tables(params: Any) -> dict[str, Floats]:
    """Give each named parameter as a matrix, time first. An unnamed table is called params."""
    if (columns := named_columns(params)) is None:
        own = getattr(params, "name", None)  # of a pandas Series or a DataArray
        columns = {own if isinstance(own, str) else "params": params}
    if not columns:
        raise InputError("there are no parameters; give the time or parameters of each snapshot")
    time = time_name(columns)
    tables = {}
    for name in sorted(columns, key=lambda name: name != time):
        table = seconds_or_floats(columns[name], name)
        if table.ndim > 2 or (table.ndim == 2 and len(table) and not table.size):
            raise InputError(
                f"{name} has shape {table.shape}; give a row for each snapshot and a column for "
                f"each parameter"
            )
        is_vector = table.ndim < 2 or (len(table) == 1 and len(columns) > 1)
        tables[name] = table.reshape(-1, 1) if is_vector else table
    return tables


def samplings(tables: dict[str, Floats]) -> Iterator[list[Sampling]]:
    """Yield the ways to read `tables` as they stand, then with matrices transposed."""
    matrices = [name for name, table in tables.items() if table.shape[1] > 1][:4]
    for flips in product((False, True), repeat=len(matrices)):
        flipped = {name: tables[name].T for name, flip in zip(matrices, flips, strict=True) if flip}
        yield list(_groupings(tables | flipped))


def _groupings(tables: dict[str, Floats]) -> Iterator[Sampling]:
    varying = [name for name, table in tables.items() if len(table) != 1] or list(tables)
    first, *others = varying
    if time_name([first]) and tables[first].shape[1] > 1:
        yield from _with_own_times(tables, first)
        return
    if others and all(_is_mesh(tables[name], tables[first].shape) for name in varying):
        yield from _with_own_times(tables, first)
        return

    def alike(names: list[str]) -> bool:
        return len({len(tables[name]) for name in names}) == 1

    def distinct(names: list[str]) -> bool:
        rows = np.hstack([tables[name] for name in names])
        return len(np.unique(rows, axis=0)) == len(rows)

    if others and not (alike(varying) and not distinct([first])):
        if len(others) > 1 and alike(others):  # a row of parameters for each trajectory
            yield Sampling(tables, {_label(others[0]): tuple(others), _label(first): (first,)})
        if len(varying) <= 5:
            order = [*others, first] if time_name([first]) else varying
            yield Sampling(tables, {_label(name): (name,) for name in order})
    if alike(varying):
        yield Sampling(tables, {"n": tuple(varying)})


def _is_mesh(table: Floats, shape: tuple[int, ...]) -> bool:
    """Recognise a parameter that meshgrid has repeated along one axis."""
    is_repeated = (table == table[:1]).all() or (table == table[:, :1]).all()
    return table.shape == shape and min(shape) > 1 and bool(is_repeated)


def _with_own_times(tables: dict[str, Floats], time: str) -> Iterator[Sampling]:
    """Read a matrix of times, or another mesh array, as a row for each trajectory."""
    shape, listed = tables[time].shape, {}
    for name, table in tables.items():
        if table.shape == shape:
            listed[name] = table.reshape(-1, 1)
        elif len(table) in (1, shape[0]):
            listed[name] = np.repeat(table, tables[time].size // len(table), axis=0)
        else:
            return
    if shape[0] > 1:
        yield Sampling(listed, {"n": (), _label(time): ()}, shape)


def _label(name: str) -> str:
    """Name a parameter's axis, apart from those of the grid and the fields."""
    label = "_".join(name.split())
    return f"{label}_" if label.casefold() in ("n", "f", "x", "y", "xy", "yx") else label
