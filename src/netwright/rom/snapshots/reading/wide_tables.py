"""Tables with a row for each snapshot and a column for each point, or the other way round."""

import re
from typing import Any

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.tables.cells import is_number
from netwright.formats.tables.names import bare_name
from netwright.formats.tables.sheets import Sheet
from netwright.rom.snapshots.assembly import gather
from netwright.rom.snapshots.labelled import PARAMETER_NAMES
from netwright.rom.snapshots.parameters import time_name
from netwright.rom.snapshots.reading.headings import numbered_columns, read_headings
from netwright.rom.snapshots.reading.long_tables import COUNTERS
from netwright.rom.snapshots.reading.selection import Request, is_file
from netwright.rom.snapshots.reading.side_files import column_names, read_axis, read_parameters
from netwright.rom.snapshots.reading.variables import Variable, find, require
from netwright.rom.snapshots.snapshots import Snapshots

_AXIS_NAMES = ("x", "y", "z", "pos", "position")
_BROKEN = re.compile(r"|n/a|#\S+[!?]|#n/a|[-+(]?[\d.].*|.*[\s=(][-+]?[\d.,]+\)?", re.IGNORECASE)


def from_wide(sheet: Sheet, request: Request) -> Snapshots:
    """Read a table in which a run of headings holds coordinates or parameters."""
    if request.u:
        raise InputError("a table with a column for each point or snapshot has no use for --u.")
    run = numbered_columns(sheet.header)
    others = sorted(set(range(len(sheet.header))) - set(run))
    for k in others:
        if _BROKEN.fullmatch(sheet.header[k]) and (k or sheet.header[k]):
            raise InputError(
                f"the heading {sheet.header[k]!r} is neither a name nor a number in line with "
                f"{sheet.header[run[0]]!r} to {sheet.header[run[-1]]!r}. Correct the header."
            )
    names = column_names(sheet.header[k] for k in others)
    down = {name: sheet.values[:, k] for name, k in zip(names, others, strict=True)}
    across = read_headings([sheet.header[k] for k in run], sheet.delimiter)
    values = sheet.values[:, run[0] : run[-1] + 1]

    if not _is_transposed(sheet, request, names, across):
        return gather(_grid(across, request), _params(down, request), values)
    if len(sheet.headers) > 1 or (list(across) == [""] and time_name(names[:1])):
        across = _labelled_rows(sheet, run)
    for name in down if len(down) > 1 and not request.x else ():
        if name.casefold() not in _AXIS_NAMES and not COUNTERS.fullmatch(name):
            raise InputError(
                f"the column {name} is neither the grid nor a snapshot. Correct its heading, or "
                f"name the grid's column with --x."
            )
    return gather(_grid(down, request), _params(across, request), values.T)


def _is_transposed(
    sheet: Sheet, request: Request, names: list[str], across: dict[str, Floats]
) -> bool:
    if request.layout is not None:
        layout = request.layout.replace(" ", "").casefold()
        if layout not in ("n,x", "x,n"):
            raise InputError(f"the layout {request.layout} does not fit a table. Give n,x or x,n.")
        return layout == "x,n"
    if len(sheet.headers) > 1 or request.x in names:
        return True
    if any(word.casefold() in _AXIS_NAMES for word in across) or set(request.params) & set(names):
        return False
    if any(map(PARAMETER_NAMES.fullmatch, across)):
        return True
    named = [name for name in names if not COUNTERS.fullmatch(name)]
    if not named and not (request.x and request.params):
        raise InputError(
            "the orientation is ambiguous: no heading says whether the rows are snapshots or "
            "points. Head the first column t or x, or give --layout n,x or --layout x,n."
        )
    return bool(named) and named[0].casefold() in _AXIS_NAMES


def _labelled_rows(sheet: Sheet, run: list[int]) -> dict[str, Floats]:
    """Read header rows that each start with a parameter's name, but not a data frame's index."""
    rows = {}
    for row in sheet.headers:
        name, cells = bare_name(row[0]), [row[k] for k in run]
        if not all(map(is_number, cells)):
            raise InputError(f"the row {name} must hold one number in each cell.")
        values = read_headings(cells, sheet.delimiter)[""]
        is_named = name and name.casefold() not in _AXIS_NAMES
        if is_named or values.tolist() != list(range(len(run))):
            rows[name if is_named else "params"] = values
    return rows


def _grid(vectors: dict[str, Floats], request: Request) -> Any:
    def take(name: str, option: str) -> Any:
        if is_file(name, vectors):
            return read_axis(name, option[2:])
        return vectors[require(as_variables(vectors), name, option)]

    names = [name for name in vectors if not COUNTERS.fullmatch(name)] or list(vectors)
    x = request.x or (find(as_variables(vectors), "x", "--x") if len(names) > 1 else None)
    if not x and len(names) != 1:
        raise InputError("it does not give the grid's coordinates. Give them with --x FILE.")
    first = take(x, "--x") if x else vectors[names[0]]
    y = request.y or (find(as_variables(vectors), "y", "--y") if x in vectors else None)
    return (first, take(y, "--y")) if y else first


def _params(vectors: dict[str, Floats], request: Request) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for name in request.params:
        if is_file(name, vectors):
            params |= read_parameters(name, alone=len(request.params) == 1)
        else:
            key = require(as_variables(vectors), name, "--params")
            params[key] = vectors[key]
    names = [name for name in vectors if not COUNTERS.fullmatch(name)] or list(vectors)[-1:]
    if not params and not names:
        raise InputError("it does not give the parameters. Give them with --params FILE.")
    unnamed = names in ([""], ["u"], ["U"], ["column1"])
    return params or {"params" if unnamed else name: vectors[name] for name in names}


def as_variables(columns: dict[str, Floats]) -> dict[str, Variable]:
    return {name: Variable(column.shape, column.view) for name, column in columns.items()}
