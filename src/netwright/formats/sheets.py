"""Read every number of a table whose columns are not known in advance."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.cells import DoubtfulMarkError, is_number
from netwright.formats.layout import (
    Layout,
    Row,
    as_header,
    best_layout,
    holds_units,
    is_comment,
    matching_columns,
)
from netwright.formats.rows import read_values
from netwright.formats.tables import text_lines


@dataclass(frozen=True)
class Sheet:
    """The columns of a table that hold numbers."""

    headers: list[list[str]]  # none, one, or several that each start with a label
    values: Floats
    delimiter: str

    @property
    def header(self) -> list[str]:
        return self.headers[-1] if self.headers else []


def read_sheet(data: bytes, wanted: Sequence[str] = ()) -> Sheet:
    """Read a table whose headings may be numbers themselves, as in `t,0.0,0.1,0.2`.

    If the header has every name in `wanted`, only those columns are read, in the file's order.
    """
    lines = text_lines(data)
    headers: dict[str, list[list[str]]] = {}

    def lay_out(rows: list[Row], delimiter: str) -> Layout:
        layout, headers[delimiter] = _lay_out(rows, delimiter)
        return layout

    layout = best_layout(lines, lay_out)
    if not layout.sample:
        raise InputError("there are no rows of numbers. Check that it is the right file.")
    rows = [cells for _, cells in layout.sample]
    columns = [
        k for k in range(layout.width) if any(k < len(row) and is_number(row[k]) for row in rows)
    ]
    if wanted and all(matches := matching_columns(layout.header or [], wanted)):
        columns = sorted({k for match in matches for k in match})
    try:
        values = read_values(lines, layout, columns, None)
    except DoubtfulMarkError as error:
        cause = str(error).rpartition("thousands.")[0]
        raise InputError(f"{cause}thousands. Write decimal points and no grouping.") from None
    found = [[header[k].strip() for k in columns] for header in headers[layout.delimiter]]
    return Sheet(found, values, layout.delimiter)


def _lay_out(rows: list[Row], delimiter: str) -> tuple[Layout, list[list[str]]]:
    """Find the first row that is mostly numbers; the header is that row or lies above it."""
    numeric = [(row, _count(row[1])) for row in rows if not is_comment(row[1])]
    widths = Counter(_width(row[1]) for row, count in numeric[len(numeric) // 2 :] if count)
    if not widths:
        return Layout(delimiter, None, False, 0, 0, None, []), []
    width = max(widths, key=lambda width: (widths[width], width))
    most = max((count for row, count in numeric if _width(row[1]) == width), default=0)
    first = next(k for k, (_, count) in enumerate(numeric) if 2 * count > most)
    body = [row for row, _ in numeric[first:]]
    above = rows[: rows.index(body[0])]

    start, headers = above[-1][0] if above else 0, []
    units = [line for line, cells in above[-1:] if holds_units(cells)]
    for line, cells in reversed(above[: len(above) - len(units)]):
        header = as_header(cells, delimiter)
        if _width(header) == width and not (width == 1 and len(header[0].split()) > 2):
            start, headers = max([line, *units]), [header]
            break
    if any(is_number(cells[0]) for _, cells in body) and not headers:
        labelled = list(takewhile(lambda row: not is_number(row[1][0]), body))
    else:  # the first column may hold labels in every row
        pairs = zip(body[0][1], body[-1][1], strict=False)
        is_header = any(not is_number(top) and is_number(last) for top, last in pairs)
        labelled = body[:1] if is_header and not headers else []
    if labelled and width > 1:
        start, headers = labelled[-1][0], [as_header(cells, delimiter) for _, cells in labelled]
        start = next((n for n, c in rows if n == start + 1 and holds_units(c)), start)

    sample = [row for row in body if row[0] > start]
    layout = Layout(delimiter, None, False, start, width, None, sample)
    if not headers:
        return layout, []
    width = max(width, *map(_width, headers))
    headers = [(header + [""] * width)[:width] for header in headers]
    return replace(layout, header=headers[-1], width=width), headers


def _count(cells: list[str]) -> int:
    return sum(map(is_number, cells))


def _width(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    return next((k for k in range(len(cells), 0, -1) if cells[k - 1].strip()), 0)
