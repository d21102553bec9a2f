"""Files that hold only a grid or parameters, those at which a model is to predict among them."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.reading import blamed_on
from netwright.formats.tables.columns import Sheet, read_sheet
from netwright.formats.tables.layout import Wanted
from netwright.formats.tables.names import bare_name, matching_columns
from netwright.formats.tables.reader import Table
from netwright.rom.queries import check_time_is_first, numbered
from netwright.rom.snapshots.decoding import floats
from netwright.rom.snapshots.geometry import AXES
from netwright.rom.snapshots.reading.containers import format_of, open_variables
from netwright.rom.snapshots.reading.variables import contents, is_file, matches, visible
from netwright.rom.snapshots.sampling import PARAMETER_NAMES


@dataclass(frozen=True)
class Selection:
    """The variables or other files that the caller of `read_snapshots` has named."""

    grid: dict[str, str]  # under x, y, z and cells
    params: Sequence[str]
    u: Sequence[str]
    layout: str | None

    def names_files(self, known: Mapping[str, Any]) -> bool:
        return any(is_file(name, known) for name in (*self.grid.values(), *self.params))


def read_params(
    path: str | os.PathLike[str],
    count: int,
    names: Sequence[str] | None,
    *,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Floats:
    """Read finite parameters of shape (n, `count`) from a table, a .npy, or `params` in a .npz.

    A table's columns go by `names` if its header has them all, and by position if it has none.
    `decimal` and `sheet` are as in `read_table`. The path - stands for a table on standard input.
    """
    with blamed_on("standard input" if path == "-" else path):
        if (kind := "table" if path == "-" else format_of(Path(path))) == "table":
            data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
            wanted = Wanted(names or (), () if names else ("t",), count, decimal)
            values = _from_table(Table.of(data, wanted, sheet), count, names)
        elif decimal or sheet:
            raise InputError("it is no table; leave out `decimal` and `sheet`")
        else:
            values = floats(_read_array(Path(path), kind, "params"), "params")
        if not values.size:
            raise InputError("there are no rows of numbers; give a row for each query")
        if values.ndim < 2 or (count == 1 and len(values) == 1 and kind != "table"):
            values = values.reshape((-1, 1) if count == 1 else (1, -1))
        if values.ndim > 2 or values.shape[1] != count:
            listed = f" ({', '.join(names)})" if names else ""
            raise InputError(
                f"it holds numbers of shape {values.shape}, but the model has {count} "
                f"parameter(s){listed}; give a row for each query and a column for each parameter"
            )
        if len(rows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
            raise InputError(f"row {rows[0] + 1} of the data holds NaN or infinity; correct it")
    return np.ascontiguousarray(values)


def _from_table(table: Table, count: int, names: Sequence[str] | None) -> Floats:
    if names:
        return table.finite_values(table.columns_for(names))
    columns = table.number_columns(count)
    table.require_columns(columns, count, f"give the model's {count} parameter(s) in order")
    check_time_is_first([bare_name(table.heading(k)) for k in columns])
    table.note_positions(columns, numbered(count))
    return table.finite_values(columns)


def read_axis(path: str, role: str) -> Any:
    """Read the coordinates `role`, x, y or z, or the cells. A file for x may hold all axes."""
    with blamed_on(path):
        if (kind := format_of(Path(path))) != "table":
            return _read_array(Path(path), kind, role)
        sheet = without_index(read_sheet(Path(path).read_bytes(), likely=("x", "y")))
        named = dict(zip(AXES, matching_columns(sheet.header, AXES), strict=True))
        together = named["x"] and [k for own in named.values() for k in own]
        columns = (together if role == "x" else named.get(role)) or slice(None)
        return sheet.values[:, columns]


def read_parameters(path: str, *, alone: bool) -> dict[str, Any]:
    """Read named columns; unnamed ones take the file's name, if that says anything."""
    stem = Path(path).stem
    name = "params" if alone and not PARAMETER_NAMES.fullmatch(stem) else stem
    with blamed_on(path):
        if (kind := format_of(Path(path))) != "table":
            return {name: _read_array(Path(path), kind, "params")}
        sheet = without_index(read_sheet(Path(path).read_bytes(), likely=("t", "time", "mu")))
        if not sheet.header:
            return {name: sheet.values}
        return dict(zip(column_names(sheet.header), sheet.values.T, strict=True))


def _read_array(path: Path, kind: str, name: str) -> Any:
    """Read the variable `name`, or the only one."""
    with open_variables(path, kind) as variables:
        shown = visible(variables)
        keys = list(shown) if len(shown) == 1 else matches(variables, name)
        if not keys:
            raise InputError(f"no array is called {name}; {contents(variables)}")
        if len(keys) > 1:
            raise InputError(f"{keys[0]} and {keys[1]} both match {name}; save one in a new file")
        return variables[keys[0]].array.read()


def without_index(sheet: Sheet) -> Sheet:
    """Leave out the unnamed first column that a data frame writes."""
    if len(sheet.header) > 1 and not sheet.header[0]:
        return Sheet([row[1:] for row in sheet.headers], sheet.values[:, 1:], sheet.delimiter)
    return sheet


def column_names(header: Iterable[str]) -> list[str]:
    names = [bare_name(cell) or cell or f"column{k + 1}" for k, cell in enumerate(header)]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"two columns are called {repeated}; rename one")
    return names
