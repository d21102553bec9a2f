"""Read every number of a table whose columns are not known in advance."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.tables.cells import is_number
from netwright.formats.tables.layout import Layout, Wanted
from netwright.formats.tables.reader import Table, without_options

_UNNAMED = re.compile(r"^(Unnamed: \d+)?$", re.IGNORECASE)  # as pandas reads an empty heading


@dataclass(frozen=True)
class Sheet:
    """The columns of a table that hold numbers."""

    headers: list[list[str]]  # none, one, or several that each start with a label
    values: Floats
    delimiter: str

    @property
    def header(self) -> list[str]:
        return self.headers[-1] if self.headers else []


def read_sheet(data: bytes, *, likely: Sequence[str] = ()) -> Sheet:
    """Read a table whose headings may be numbers themselves, as in `t,0.0,0.1,0.2`.

    The `likely` headings tell the header from other rows of words, such as a title. A data frame's
    index keeps its column, under an empty heading.
    """
    with without_options():
        table = Table.of(data, Wanted(likely=likely, numeric_headings=True))
        layout = table.layout
        if not layout.sample:
            raise InputError("there are no rows of numbers; check that it is the right file")
        columns = [k for k in range(layout.width) if _holds_numbers(layout, k)]
        if layout.header:  # a frame that was read and saved again has two indices
            while len(columns) > 1 and all(_is_index(layout, k) for k in columns[:2]):
                del columns[0]
        elif layout.has_row_names:
            columns = [k for k in columns if k]
        values = table.values(columns)
    headers = [[_UNNAMED.sub("", header[k]) for k in columns] for header in layout.headers]
    return Sheet(headers, values, layout.delimiter)


def _holds_numbers(layout: Layout, column: int) -> bool:
    """Pass over text and padding. Empty cells under a heading are numbers that are missing."""
    cells = layout.cells(column)
    return any(map(is_number, cells)) if cells else bool(layout.header and layout.header[column])


def _is_index(layout: Layout, column: int) -> bool:
    is_unnamed = bool(_UNNAMED.fullmatch(layout.header[column]))
    return is_unnamed and all(map(str.isdecimal, layout.cells(column)))
