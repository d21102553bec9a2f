"""A grid or parameters that lie in a file of their own."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from netwright.errors import InputError
from netwright.formats.tables.names import bare_name, matching_columns
from netwright.formats.tables.sheets import Sheet, read_sheet
from netwright.rom.snapshots.labelled import PARAMETER_NAMES
from netwright.rom.snapshots.reading.containers import blamed_on, format_of, open_variables
from netwright.rom.snapshots.reading.variables import contents, find, visible


def read_axis(path: str, role: str) -> Any:
    """Read the coordinates `role`, x or y. A file for x may hold both."""
    with blamed_on(path):
        if (kind := format_of(Path(path))) != "table":
            return read_array(Path(path), kind, role)
        sheet = without_index(read_sheet(Path(path).read_bytes(), likely=("x", "y")))
        x, y = matching_columns(sheet.header, "xy")
        columns = (y if role == "y" else x and x + y) or slice(None)
        return sheet.values[:, columns]


def read_parameters(path: str, *, alone: bool) -> dict[str, Any]:
    """Read named columns; unnamed ones take the file's name, if that says anything."""
    stem = Path(path).stem
    name = "params" if alone and not PARAMETER_NAMES.fullmatch(stem) else stem
    with blamed_on(path):
        if (kind := format_of(Path(path))) != "table":
            return {name: read_array(Path(path), kind, "params")}
        sheet = without_index(read_sheet(Path(path).read_bytes(), likely=("t", "time", "mu")))
        if not sheet.header:
            return {name: sheet.values}
        return dict(zip(column_names(sheet.header), sheet.values.T, strict=True))


def read_array(path: Path, kind: str, name: str) -> Any:
    """Read the variable `name`, or the only one."""
    with open_variables(path, kind) as variables:
        shown = visible(variables)
        key = next(iter(shown)) if len(shown) == 1 else find(variables, name, "a new file")
        if key is None:
            raise InputError(f"no array is called {name}. {contents(variables)}")
        return variables[key].read()


def without_index(sheet: Sheet) -> Sheet:
    """Leave out the unnamed first column that a data frame writes."""
    if len(sheet.header) > 1 and not sheet.header[0]:
        return Sheet([row[1:] for row in sheet.headers], sheet.values[:, 1:], sheet.delimiter)
    return sheet


def column_names(header: Iterable[str]) -> list[str]:
    names = [bare_name(cell) or cell or f"column{k + 1}" for k, cell in enumerate(header)]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"two columns are called {repeated}. Rename one.")
    return names
