"""Read snapshots from a file of any format.

What the caller has not named is found by the names of dimensions, if the file has them, and
otherwise by the usual names of variables and by which shapes fit together.
"""

import csv
import io
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from netwright.errors import InputError, listed
from netwright.formats.reading import blamed_on
from netwright.formats.tables.columns import Sheet, read_sheet
from netwright.formats.tables.layout import Wanted
from netwright.formats.tables.reader import Table, sheets_with_numbers
from netwright.formats.tables.rows import data_rows
from netwright.rom.snapshots.gather import assemble
from netwright.rom.snapshots.labelled import unpack
from netwright.rom.snapshots.lazy import as_lazy
from netwright.rom.snapshots.reading.by_names import by_names
from netwright.rom.snapshots.reading.containers import format_of, open_variables
from netwright.rom.snapshots.reading.datasets import as_dataset
from netwright.rom.snapshots.reading.meshes import is_mesh_file, read_meshes
from netwright.rom.snapshots.reading.side_files import Selection, column_names, without_index
from netwright.rom.snapshots.reading.tables import from_table
from netwright.rom.snapshots.reading.variables import (
    ARRAY,
    Variable,
    contents,
    damage_reported,
    leaf,
    require,
)
from netwright.rom.snapshots.sampling import PARAMETER_NAMES
from netwright.rom.snapshots.snapshots import Snapshots

Name: TypeAlias = str | os.PathLike[str]
_Reader: TypeAlias = Callable[..., Sheet]

_GAPS = ("", "NA", "#N/A")  # how pandas, R and spreadsheets write NaN


def read_snapshots(
    path: Name | Sequence[Name],
    *,
    x: Name | None = None,
    y: Name | None = None,
    z: Name | None = None,
    cells: Name | None = None,
    params: Name | Sequence[Name] = (),
    u: str | Sequence[str] = (),
    layout: str | None = None,
    sheet: str | None = None,
) -> Snapshots:
    """Read .npz, .npy, .mat, HDF5, NetCDF, Zarr, CSV, a workbook, XDMF or VTK files.

    Nothing is ever unpickled. The values of a large set stay in the file, until `fit` reads and
    checks them in parts. `path` may be a pattern or a list only for XDMF and VTK.

    Parameters
    ----------
    x, y, z, cells, params
        The variables that hold the grid or the nodes, the cells and the parameters, or other files
        that do. By default x, y, z, cells or triangles, and params or t and mu, in any letter case.
    u
        The variables that hold the fields. By default u, or the one other array that fits.
    layout
        The axes of `u` in order, such as "x,n", where the lengths fit several orders.
    sheet
        The sheet of a workbook, by its name or its number from 1.

    Raises
    ------
    InputError
        If the file is missing or damaged, a variable is not found, the orientation is ambiguous,
        or the data fail the checks of `gather`.
    """
    given = {"x": x, "y": y, "z": z, "cells": cells}
    grid = {role: os.fspath(name) for role, name in given.items() if name}
    selection = Selection(grid, _names(params), _names(u), layout)
    paths = _texts(path)
    if is_mesh_file(paths):
        for role in [*grid, *["layout"] * bool(layout), *["sheet"] * bool(sheet)]:
            raise InputError(f"XDMF and VTK files have no use for `{role}`; leave it out")
        data = read_meshes(paths, selection.params, selection.u)
    elif len(paths) != 1:
        raise InputError(
            f"there are {len(paths)} files; give one, or a series of XDMF or VTK files"
        )
    else:
        with blamed_on(paths[0]):
            data = _read(Path(paths[0]), selection, sheet)
    if data.mask is not None:
        logging.getLogger("netwright").warning(
            "%s: %d of the %d points are missing in every snapshot, and are taken as a mask",
            *(listed(paths, most=2), data.mask.sum(), data.mask.size),
        )
    return data


def _texts(given: Name | Sequence[Name]) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def _names(given: Name | Sequence[Name]) -> list[str]:
    """Take one name or several, which commas may separate."""
    texts = _texts(given)
    parts = (p for text in texts for p in ([text] if os.path.exists(text) else text.split(",")))
    return list(dict.fromkeys(part.strip() for part in parts if part.strip()))


def _read(file: Path, selection: Selection, sheet: str | None) -> Snapshots:
    if (kind := format_of(file)) == "table":
        return _with_mask(file.read_bytes(), selection, sheet)
    if sheet:
        raise InputError("it is no workbook; leave out `sheet`")
    with open_variables(file, kind, selection.u) as variables:
        data = (
            None if selection.layout or selection.names_files(variables) else as_dataset(variables)
        )
        if data is None:
            return by_names(variables, selection, is_npz=kind in ("npz", "zarr"))
        if kind == "hdf5" and "u" in variables:  # as without dimension scales, it is the only field
            selection = replace(selection, u=selection.u or ["u"])
        return _by_dimensions(data, variables, selection)


def _with_mask(data: bytes, selection: Selection, name: str | None) -> Snapshots:
    """Cells without a number are refused, unless they are gaps that form a mask."""
    try:
        return _from_text(data, selection, name, read_sheet)
    except InputError as error:
        try:
            if (found := _from_text(data, selection, name, _filled_sheet)).mask is not None:
                return found
        except InputError as second:
            if "the cell is empty" in str(error):
                cause = str(second).splitlines()[0]
                raise InputError(f"{error}\nIf empty cells are a mask, then {cause}") from None
        raise


def _filled_sheet(data: bytes, *, likely: Sequence[str], sheet: str | None) -> Sheet:
    table = Table.of(data, Wanted(likely=likely, numeric_headings=True), sheet)
    layout, text = table.layout, io.StringIO()
    text.writelines(table.lines[: layout.start])
    rows = (cells for _, cells in data_rows(table.lines, layout))
    padding = {k for k, heading in enumerate(layout.header) if not heading} | {layout.width}
    csv.writer(text, delimiter=layout.delimiter, lineterminator="\n").writerows(
        ["nan" if c.strip() in _GAPS and k not in padding else c for k, c in enumerate(row)]
        for row in rows
    )
    return read_sheet(text.getvalue().encode(), likely=likely)


def _from_text(data: bytes, selection: Selection, name: str | None, read: _Reader) -> Snapshots:
    tabs = [] if name else sheets_with_numbers(data)
    named = [t for t in tabs if PARAMETER_NAMES.fullmatch(t) or t in selection.params]
    if len(tabs) > 1 and named:
        return _from_sheets(data, tabs, named, selection, read)
    if len(tabs) > 1:
        raise InputError(
            f"several sheets hold numbers: {listed(tabs, most=24, quoted=True)}; choose one with "
            f"`sheet`, or call them x, params and u"
        )
    likely = [selection.grid.get("x", "x"), "t", "time", "mu", *selection.params]
    sheet = read(data, likely=likely, sheet=name)
    if sheet.header:
        return from_table(sheet, selection)
    return by_names({ARRAY: Variable(as_lazy(sheet.values))}, selection)


def _from_sheets(
    data: bytes, tabs: list[str], named: list[str], selection: Selection, read: _Reader
) -> Snapshots:
    """Each sheet is a variable, and so is each named column of the sheets of parameters."""
    variables: dict[str, Variable] = {}
    params: list[str] = []
    for tab in tabs:
        sheet = without_index(read(data, likely=("x", "t", "mu"), sheet=tab))
        arrays = {tab: sheet.values}
        if tab in named:
            if sheet.header and not sheet.header[0].isdecimal():
                arrays = dict(zip(column_names(sheet.header), sheet.values.T, strict=True))
            params += arrays
        variables |= {name: Variable(as_lazy(values)) for name, values in arrays.items()}
    is_chosen = selection.params and not set(selection.params) & set(named)
    return by_names(variables, selection if is_chosen else replace(selection, params=params))


def _by_dimensions(data: Any, variables: dict[str, Variable], selection: Selection) -> Snapshots:
    fields = [require(variables, leaf(name), "u") for name in selection.u]
    params = [require(variables, leaf(name), "params") for name in selection.params]
    given = {"x": "x"} | selection.grid if selection.grid.keys() & {"y", "z"} else selection.grid
    if "z" in given and "y" in variables:
        given = {"y": "y"} | given
    grid = {role: require(variables, leaf(name), role) for role, name in sorted(given.items())}
    cells = grid.pop("cells", None)
    try:
        with damage_reported():
            parts = unpack(data, list(grid.values()), params, fields, cells)
    except InputError as error:
        raise InputError(f"{error}; {contents(variables)}") from None
    return assemble(*parts)
