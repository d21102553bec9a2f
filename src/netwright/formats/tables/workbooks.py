"""A sheet of a workbook as lines of text, so that one reader serves every table."""

import csv
import io
from collections.abc import Sequence
from itertools import islice
from typing import Any, TypeAlias

from netwright.errors import InputError, listed
from netwright.formats.tables.cells import ChoiceError, is_number
from netwright.formats.tables.names import matching_columns

_Cells: TypeAlias = list[list[Any]]

_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of .xlsx and .ods, and of .xls
_SAMPLE_ROWS = 200


def is_workbook(data: bytes) -> bool:
    return data.startswith(_STARTS)


def sheet_lines(
    data: bytes, names: Sequence[str], sheet: str | None, decimal: str | None
) -> list[str]:
    """One line for each row from the first, so that lines and rows have the same numbers.

    Without `sheet`, it is the only visible one with numbers, or else the only one that has `names`.
    `decimal` is the mark of numbers that are stored as text; the others are written to match.
    """
    sheets = _read(data, sheet)
    filled = [name for name, rows in sheets.items() if _has_numbers(rows)] or list(sheets)[:1]
    headed = [name for name in filled if names and _has_headings(sheets[name], names)]
    if len(found := headed or filled) > 1:
        raise ChoiceError(
            f"several sheets hold such a table: {listed(found, most=24, quoted=True)}",
            "choose one with --sheet",
        )

    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal or ".")
        return " ".join(str(cell).split())

    stream = io.StringIO()
    writer = csv.writer(stream, delimiter="\t", lineterminator="\n")
    rows = ([*map(text, row)] for name in found for row in sheets[name])
    writer.writerows(row if any(row) else [] for row in rows)  # "" would be a missing value
    stream.seek(0)
    return stream.readlines()


def _read(data: bytes, sheet: str | None) -> dict[str, _Cells]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        tabs = [tab for tab in book.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
        if sheet is None:
            chosen = [tab.name for tab in tabs if tab.visible == SheetVisibleEnum.Visible]
        else:
            chosen = [_named([tab.name for tab in tabs], sheet)]
        return {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in chosen}
    except CalamineError as error:
        raise InputError(
            f"this is not a text table, nor a workbook that can be opened ({error!s:.80}); save it "
            "as .xlsx without a password or cells far from the table, or as CSV in UTF-8"
        ) from None


def _named(names: list[str], sheet: str) -> str:
    """The sheet of that name, in any letter case, or else of that number from 1."""
    known = {str(k): name for k, name in enumerate(names, start=1)}
    known |= {name.strip().casefold(): name for name in names}
    if (key := sheet.strip().casefold()) not in known:
        raise InputError(
            f"there is no sheet {sheet!r:.60}; choose from {listed(names, most=24, quoted=True)}"
        )
    return known[key]


def _has_numbers(rows: _Cells) -> bool:
    return any(
        is_number(str(cell)) for row in islice(filter(any, rows), _SAMPLE_ROWS) for cell in row
    )


def _has_headings(rows: _Cells, names: Sequence[str]) -> bool:
    return any(all(matching_columns([*map(str, row)], names)) for row in rows[:_SAMPLE_ROWS])
