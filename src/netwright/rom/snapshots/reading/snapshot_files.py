"""Read snapshots from a file of any format."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.tables.names import matching_columns
from netwright.formats.tables.sheets import Sheet, read_sheet
from netwright.rom.snapshots.grid import MIN_POINTS
from netwright.rom.snapshots.reading.containers import (
    DATASETS,
    blamed_on,
    format_of,
    open_variables,
)
from netwright.rom.snapshots.reading.headings import numbered_columns
from netwright.rom.snapshots.reading.long_tables import from_long
from netwright.rom.snapshots.reading.netcdf_files import by_dimensions, is_linked, open_dataset
from netwright.rom.snapshots.reading.numpy_files import ARRAY
from netwright.rom.snapshots.reading.reopening import reopening
from netwright.rom.snapshots.reading.selection import Request, select
from netwright.rom.snapshots.reading.side_files import column_names
from netwright.rom.snapshots.reading.variables import contents, find, require
from netwright.rom.snapshots.reading.wide_tables import as_variables, from_wide
from netwright.rom.snapshots.reading.zarr_stores import note_absent_chunks
from netwright.rom.snapshots.snapshots import Snapshots

Name: TypeAlias = str | os.PathLike[str]


def read_snapshots(
    path: Name,
    *,
    x: Name | None = None,
    y: Name | None = None,
    params: Name | Sequence[Name] = (),
    u: str | Sequence[str] = (),
    layout: str | None = None,
) -> Snapshots:
    """Read .npz, .npy, .mat, HDF5, NetCDF, Zarr or CSV. Nothing is ever unpickled.

    The values of a large set stay in the file, until `fit` reads and checks them in parts.

    Parameters
    ----------
    x, y, params
        The variables that hold the grid and the parameters, or other files that do. By default
        x, y, and params or t and mu, in any letter case.
    u
        The variables that hold the fields. By default u, or the one other array that fits.
    layout
        The axes of `u` in order, such as "x,n", where the lengths fit several orders.

    Raises
    ------
    InputError
        If the file is missing or damaged, a variable is not found, the orientation is ambiguous,
        or the data fail the checks of `gather`.
    """
    x, y = os.fspath(x) if x else None, os.fspath(y) if y else None
    request = Request(x, y, _names(params), _names(u), layout)
    file = Path(path)
    with blamed_on(path):
        kind = format_of(file)
        if kind == "table":
            sheet = read_sheet(file.read_bytes(), likely=[x or "x", "t", "time", "mu"])
            return _from_table(sheet, request)
        if kind.startswith("zarr"):
            note_absent_chunks(file)
        if kind not in DATASETS:
            with open_variables(file, kind) as variables:
                variables = reopening(variables, file, kind, request.u)
                return select(variables, request, is_npz=kind in ("npz", "zarr"))
        with open_dataset(file, request.u) as (data, variables):
            variables = reopening(variables, file, kind, request.u)
            if layout or request.names_files(map(str, data.variables)) or not is_linked(data):
                return select(variables, request)
            return by_dimensions(data, variables, request.x, request.y, request.params, request.u)


def _names(given: Name | Sequence[Name]) -> list[str]:
    """Take one name or several, which commas may separate."""
    names = [given] if isinstance(given, str | os.PathLike) else given
    texts = [os.fspath(name) for name in names]
    parts = (p for text in texts for p in ([text] if os.path.exists(text) else text.split(",")))
    return list(dict.fromkeys(part.strip() for part in parts if part.strip()))


def _from_table(sheet: Sheet, request: Request) -> Snapshots:
    if not sheet.header:
        return select(as_variables({ARRAY: sheet.values}), request)
    run = numbered_columns(sheet.header)
    if len(run) >= MIN_POINTS and not _lists_points_again(sheet, request):
        return from_wide(sheet, request)

    columns = dict(zip(column_names(sheet.header), sheet.values.T, strict=True))
    variables = as_variables(columns)
    if request.names_files(columns):
        raise InputError(
            "a table with a row for each snapshot and point holds its own grid and parameters. "
            "Give --x and --params the names of columns."
        )
    x = require(variables, request.x, "--x") if request.x else find(variables, "x", "--x")
    if x is None:
        raise InputError(
            f"cannot find the grid: no column is called x, and the header has fewer than "
            f"{MIN_POINTS} coordinates. Name its column with --x. {contents(variables)}"
        )
    params = [require(variables, name, "--params") for name in request.params]
    u = [require(variables, name, "--u") for name in request.u]
    y = require(variables, request.y, "--y") if request.y else find(variables, "y", "--y")
    if y and not request.y and (y in (x, *params, *u) or not _is_axis(columns[y], columns[x])):
        y = None
    if y is None and "y" in columns and "y" not in (x, *params, *u) and np.ptp(columns["y"]) == 0:
        del columns["y"]  # a line through a plane
    return from_long(columns, [x, y] if y else [x], params, u)


def _lists_points_again(sheet: Sheet, request: Request) -> bool:
    """Tell a long table with fields such as c1, …, c9 by the repeats of its points."""
    x, y = matching_columns(sheet.header, [request.x or "x", request.y or "y"])
    return bool(x) and 2 * len(np.unique(sheet.values[:, x + y], axis=0)) <= len(sheet.values)


def _is_axis(y: Floats, x: Floats) -> bool:
    """Tell a second coordinate from a field called y, which seldom forms a grid with x."""
    count = len(np.unique(y))
    return count > 1 and 2 * count * len(np.unique(x)) <= len(x)
