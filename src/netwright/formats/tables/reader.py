"""The one reader of tables as people save them, and a writer of plain CSV.

A sheet of a workbook is first turned into lines of text, so that one reader serves every table.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import webencodings

from netwright.arrays import Floats, Ints
from netwright.errors import InputError, listed, naming
from netwright.formats.tables.cells import ChoiceError, is_number
from netwright.formats.tables.layout import Layout, Wanted, find_layout
from netwright.formats.tables.names import (
    counts_from_zero,
    matching_columns,
    misplaced,
    note_pairing,
)
from netwright.formats.tables.rows import data_rows, read_values
from netwright.formats.tables.summaries import refuse_unlabelled_summary

_BATCH_ROWS = 4096
_MARKS = {"point": ".", "comma": ","}
_FORMULA_STARTS = ("=", "+", "-", "@")
_INDEX = re.compile(r"|Unnamed: \d+|\.\.\.\d+|index|level_\d+|id|row", re.IGNORECASE)

_Cells: TypeAlias = list[list[Any]]

WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of .xlsx and .ods, and of .xls
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Table:
    """A table whose layout is known, and whose columns are yet to be chosen and converted.

    Columns count from 0. Whatever is ambiguous raises an `InputError` that names the cause.
    """

    lines: list[str]
    layout: Layout
    decimal: str | None

    @staticmethod
    def of(data: bytes, wanted: Wanted, sheet: str | None = None) -> "Table":
        """Lay out text, or a workbook in which `sheet` chooses."""
        wanted = replace(wanted, decimal=_MARKS.get(wanted.decimal or "", wanted.decimal))
        lines = table_lines(data, wanted, sheet)
        return Table(lines, find_layout(lines, wanted), wanted.decimal)

    def heading(self, column: int) -> str:
        """As written, on one line; empty if there is none."""
        return " ".join(self.layout.header[column].split()) if self.layout.header else ""

    def offer(self) -> str:
        """What a message lists for the user to choose from."""
        if headings := [cell for cell in self.layout.header if cell]:
            return f"the headings are {listed(headings, most=24, quoted=True)}"
        return f"the table has no header, so give numbers from 1 to {self.layout.width}"

    def column(self, name: str) -> int:
        """The column with this heading, or with this number from 1."""
        (match,) = matching_columns(self.layout.header, [name])
        if name.isdecimal() and 1 <= int(name) <= self.layout.width:
            match = sorted({*match, int(name) - 1})
        if len(match) > 1:
            remedy = "rename the headings" if name.isdecimal() else "give its number"
            raise InputError(
                f"columns {match[0] + 1} and {match[1] + 1} both match {name!r}; {remedy}"
            )
        if not match:
            raise InputError(f"there is no column {name!r:.60}; {self.offer()}")
        return match[0]

    def number_columns(self, count: int, taken: Sequence[int] = ()) -> list[int]:
        """The columns of numbers that are not `taken`, less those that label the rows.

        A data frame's index of whole numbers never counts. Any other is measured, and counts if
        the rest are fewer than `count`.
        """
        layout = self.layout
        cells = {k: layout.cells(k) for k in range(layout.width) if k not in taken}
        columns = [k for k in cells if any(map(is_number, cells[k]))]
        labels = set(range(layout.has_row_names))
        if any(layout.header):
            for k, heading in enumerate(layout.header):
                if not _INDEX.fullmatch(heading):
                    break
                if all(map(str.isdecimal, layout.cells(k))):
                    labels.add(k)
        columns = [k for k in columns if k not in labels]
        if len(columns) > count and any(layout.header) and not layout.header[0]:
            return [k for k in columns if k]
        return columns

    def columns_for(
        self, names: Sequence[str], taken: Sequence[int] = (), *, remedy: str = ""
    ) -> list[int]:
        """The column of each name: all by their headings, or all by position."""
        remedy = remedy or f"name the columns {listed(names)} in a header"
        layout = self.layout
        header = ["" if k in taken else cell for k, cell in enumerate(layout.header)]
        matches = matching_columns(header, names)
        if all(matches):
            return _single(matches, names, header)
        columns = self.number_columns(len(names), taken)
        given = [self.heading(k) for k in columns]
        line, above = layout.above or (0, [])
        if not header and layout.delimiter != " ":
            matches = matching_columns(above, names)
        if any(matches) and not counts_from_zero(given, names):
            found = [name for name, match in zip(names, matches, strict=True) if match]
            missing = [name for name in names if name not in found]
            lack = f"not {listed(missing)}" if missing else "does not fit the rows below it"
            raise InputError(f"line {line} names {listed(found)} but {lack}; {remedy}")
        self.require_columns(columns, len(names), remedy)
        if not header:
            words = re.findall(r"[^\W_]+", " ".join(above))
            mentions = [match[0] for match in matching_columns(words, names) if match]
            if mentions != sorted(mentions):
                raise InputError(
                    f"line {line} suggests another order than {listed(names)}; {remedy}"
                )
        elif cause := misplaced(given, names):
            raise InputError(f"line {line}: {cause}; {remedy}")
        self.note_positions(columns, names)
        return columns

    def require_columns(self, columns: list[int], count: int, remedy: str) -> None:
        """Refuse to take `columns` by position unless there are `count` of them."""
        if not self.layout.sample:
            raise InputError(f"there are no rows of numbers; {remedy}")
        if len(columns) != count:
            raise InputError(
                f"{self.tally(columns)} for {count} input(s), and no heading matches; {remedy}"
            )

    def tally(self, columns: list[int]) -> str:
        """Say how many columns `number_columns` found, for a message."""
        layout = self.layout
        is_index = layout.has_row_names or (
            any(layout.header) and _INDEX.fullmatch(layout.header[0])
        )
        aside = ", row labels aside," * bool(is_index and 0 not in columns and layout.cells(0))
        return f"{len(columns)} column(s) of numbers{aside} are left"

    def note_positions(self, columns: list[int], names: Sequence[str]) -> None:
        """Tell the user which column became which name, unless there was no choice to make."""
        if self.layout.header or len(names) > 1:
            given = [repr(h) if (h := self.heading(k)) else f"column {k + 1}" for k in columns]
            note_pairing("columns", given, names)

    def values(self, columns: list[int]) -> Floats:
        """The numbers in these columns, of shape (rows, columns)."""
        values = read_values(self.lines, self.layout, columns, self.decimal)
        refuse_unlabelled_summary(values, self.line_numbers)
        return values

    def finite_values(self, columns: list[int]) -> Floats:
        """`values`, of which none may be NaN or infinite."""
        values = self.values(columns)
        if len(bad := np.argwhere(~np.isfinite(values))):
            row, k = bad[0]
            raise InputError(
                f"line {self.line_numbers()[row]}, column {columns[k] + 1}: {values[row, k]} is "
                f"not a finite number; correct it or remove the row"
            )
        return values

    def line_numbers(self) -> Ints:
        """Of each row of data, from 1. This takes a second pass over the table."""
        return np.array([line for line, _ in data_rows(self.lines, self.layout)])


def table_lines(data: bytes, wanted: Wanted, sheet: str | None = None) -> list[str]:
    """The lines of text, or of a workbook in which `sheet` chooses."""
    if data.startswith(WORKBOOK_STARTS):
        return _sheet_lines(data, wanted, sheet)
    if sheet is not None:
        raise InputError("this is no workbook, so it has no sheets; leave out `sheet`")
    text, _ = webencodings.decode(data, "utf-8", errors="replace")
    if "\0" in text:
        raise InputError("this is not a text table; save it as CSV in UTF-8")
    return io.StringIO(text, newline=None).readlines()


def read_table(
    data: bytes,
    names: Sequence[str],
    *,
    source: str = "the table",
    decimal: str | None = None,
    sheet: str | None = None,
) -> Floats:
    """Read the columns called `names` or, where no heading matches, the columns in order.

    `data` is text or a workbook, in which `sheet` chooses. `decimal` is "point" or "comma", or the
    mark itself; by default the numbers tell. The result has shape (rows, names).
    """
    with naming(source):
        table = Table.of(data, Wanted(names, count=len(names), decimal=decimal), sheet)
        return table.values(table.columns_for(names))


def as_text(cell: str) -> str:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def csv_chunks(names: Sequence[str], values: Floats) -> Iterator[bytes]:
    """Write a header and rows of `values` that read back exactly, as UTF-8."""
    header = io.StringIO()
    safe = list(map(as_text, names))
    # "unix" quotes every name, so that it stays one cell where semicolons or tabs split cells.
    dialect = "unix" if re.search("[;\t\r]", "".join(names)) else "excel"
    csv.writer(header, dialect, lineterminator="\n").writerow(safe)
    yield header.getvalue().encode(errors="replace")
    row = ",".join(["%r"] * len(names)) + "\n"
    for start in range(0, len(values), _BATCH_ROWS):
        batch = values[start : start + _BATCH_ROWS]
        yield (row * len(batch) % tuple(batch.ravel().tolist())).encode()


def _single(matches: list[list[int]], names: Sequence[str], header: list[str]) -> list[int]:
    """Each name's one column, which no other name has."""
    owners: dict[int, str] = {}
    for name, (column, *others) in zip(names, matches, strict=True):
        if others:
            raise InputError(
                f"columns {column + 1} and {others[0] + 1} both match the input {name}; rename one"
            )
        if owners.setdefault(column, name) != name:
            raise InputError(
                f"the heading {header[column]!r} matches both {owners[column]} and {name}; "
                f"name the columns {listed(names)}"
            )
    return list(owners)


def _sheet_lines(data: bytes, wanted: Wanted, sheet: str | None) -> list[str]:
    """One line for each row from the first, so that lines and rows have the same numbers.

    Without `sheet`, it is the only visible one with numbers, or else the only one that has `names`.
    `decimal` is the mark of numbers that are stored as text; the others are written to match.
    """
    names, decimal = wanted.names, wanted.decimal
    sheets = _read_sheets(data, sheet, unmerges=wanted.numeric_headings)
    filled = [name for name, rows in sheets.items() if _has_numbers(rows)] or list(sheets)[:1]
    headed = [name for name in filled if names and _has_headings(sheets[name], names)]
    if len(found := headed or filled) > 1:
        raise ChoiceError(
            f"several sheets hold such a table: {listed(found, most=24, quoted=True)}",
            "choose one with `sheet`",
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


def sheets_with_numbers(data: bytes) -> list[str]:
    """The names of those that are visible. Text has none."""
    sheets = _read_sheets(data, None) if data.startswith(WORKBOOK_STARTS) else {}
    return [name for name, rows in sheets.items() if _has_numbers(rows)]


def _read_sheets(data: bytes, sheet: str | None, *, unmerges: bool = False) -> dict[str, _Cells]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        tabs = [tab for tab in book.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
        if sheet is None:
            chosen = [tab.name for tab in tabs if tab.visible == SheetVisibleEnum.Visible]
        else:
            chosen = [_named_sheet([tab.name for tab in tabs], sheet)]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=unmerges) for name in chosen}
        return {name: _cells(tab, unmerges) for name, tab in sheets.items()}
    except CalamineError as error:
        raise InputError(
            f"this is not a text table, nor a workbook that can be opened ({error!s:.80}); save it "
            "as .xlsx without a password or cells far from the table, or as CSV in UTF-8"
        ) from None


def _cells(tab: Any, unmerges: bool) -> _Cells:
    """If it `unmerges`, a number fills the cells merged with it, as in a frame's outer index.

    Across a row it does so only after a label, since on its own it is a title.
    """
    rows: _Cells = tab.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in (unmerges and tab.merged_cell_ranges) or ():
        first = rows[top] if top < len(rows) else []
        is_number_cell = left < len(first) and isinstance(first[left], float | int)
        if is_number_cell and (left == right or any(first[:left])):
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = [first[left]] * len(row[left : right + 1])
    return rows


def _named_sheet(names: list[str], sheet: str) -> str:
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
