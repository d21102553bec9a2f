"""The parameters of the snapshots, as one table or as factors that span a product."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.rom.snapshots.values import seconds_or_floats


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
    columns = _columns(params)
    if not columns:
        raise InputError("There are no parameters. Give the time or parameters of each snapshot.")
    time = time_name(columns)
    tables = {}
    for name in sorted(columns, key=lambda name: name != time):
        table = seconds_or_floats(columns[name], name)
        if table.ndim > 2 or (table.ndim == 2 and len(table) and not table.size):
            raise InputError(
                f"{name} has shape {table.shape}. Give a row for each snapshot and a column for "
                f"each parameter."
            )
        is_vector = table.ndim < 2 or (len(table) == 1 and len(columns) > 1)
        tables[name] = table.reshape(-1, 1) if is_vector else table
    return tables


def _columns(params: Any) -> dict[str, Any]:
    if hasattr(params, "keys") and getattr(params, "ndim", 2) == 2:  # a mapping or a frame
        return {str(name): params[name] for name in params}
    if names := getattr(getattr(params, "dtype", None), "names", None):
        return {name: params[name] for name in names}
    if isinstance(params, list | tuple) and params and all(map(_is_record, params)):
        for k, record in enumerate(params):
            if set(record) != set(params[0]):
                raise InputError(
                    f"Snapshot {k} has the parameters {sorted(record)} but snapshot 0 has "
                    f"{sorted(params[0])}. Give each the same ones."
                )
        return {str(name): [record[name] for record in params] for name in params[0]}
    name = getattr(params, "name", None)  # of a pandas Series or a DataArray
    return {name if isinstance(name, str) else "params": params}


def _is_record(value: Any) -> bool:
    """Recognise a dict or pyMOR's Mu."""
    return hasattr(value, "keys") and not hasattr(value, "ndim")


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
