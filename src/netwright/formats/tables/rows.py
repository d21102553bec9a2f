"""Convert the rows of a table, once its layout is known, into numbers."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.tables.cells import checked_number, decimal_mark
from netwright.formats.tables.layout import Layout, Row, is_comment, split_rows
from netwright.formats.tables.summaries import refuse_labelled_summary, refuse_summary_words

_BATCH_ROWS = 256


def data_rows(lines: list[str], layout: Layout) -> Iterator[Row]:
    """The rows that `read_values` converts, in its order."""
    every = split_rows(lines, layout.delimiter, layout.start)
    return (row for row in every if not is_comment(row[1]))


def read_values(
    lines: list[str], layout: Layout, columns: list[int], decimal: str | None
) -> Floats:
    """Read `columns` of every row of data, by the fastest path that the table allows."""
    if layout.width == 1 and (line := _gap(lines, layout)):
        _read_row((line, [""]), layout, columns, ".", stated=False)  # refuses it
    if layout.sample and decimal != ",":
        with suppress(ValueError):
            return _read_plain(lines[layout.start :], layout)[:, columns]
    cells = (
        (line, row[k]) for line, row in data_rows(lines, layout) for k in columns if k < len(row)
    )
    neighbours = (cell for _, row in layout.sample for cell in row)
    mark = decimal or decimal_mark(cells, neighbours, layout.delimiter)
    if layout.sample and mark == "," and layout.delimiter != ",":
        text = "".join(lines[layout.start :])
        if "." not in text:
            with suppress(ValueError):
                return _read_plain(text.replace(",", ".").split("\n"), layout)[:, columns]
    return _read_cells(lines, layout, columns, mark, stated=decimal is not None)


def _read_cells(
    lines: list[str], layout: Layout, columns: list[int], mark: str, *, stated: bool
) -> Floats:
    """Convert a table that holds more than numbers, and refuse its summary rows."""
    batches: list[Floats] = [np.empty((0, len(columns)))]
    labels: dict[int, list[str]] = {k: [] for k in sorted(set(range(layout.width)) - set(columns))}
    numbers: list[int] = []
    remaining = data_rows(lines, layout)
    try:
        while batch := list(islice(remaining, _BATCH_ROWS)):
            numbers += [line for line, _ in batch]
            for k, column in labels.items():
                column += [row[k] if k < len(row) else "" for _, row in batch]
            try:
                batches.append(_read_regular(batch, layout, columns, mark))
            except ValueError:
                rows = [_read_row(row, layout, columns, mark, stated) for row in batch]
                batches.append(np.array(rows))
    finally:  # a summary is the cause to name, even if it has an empty cell
        for k, column in labels.items():
            refuse_summary_words(column, numbers, is_leading=k < min(columns, default=0))
    values = np.concatenate(batches)
    if numbers:
        refuse_labelled_summary(list(labels.values()), values, numbers[-1])
    return values


def _gap(lines: list[str], layout: Layout) -> int | None:
    """The line of a single column's first missing value, which pandas writes as `""`.

    Passing over it as a blank row would move every later value up by one.
    """
    if not layout.sample:
        return None
    try:
        line = lines.index('""\n', layout.start if layout.header else layout.sample[0][0]) + 1
    except ValueError:
        return None
    return line if any(text.strip('" \n') for text in lines[line:]) else None


def _read_plain(lines: list[str], layout: Layout) -> Floats:
    """Convert a table of nothing but numbers with decimal points, or raise ValueError."""
    delimiter = None if layout.delimiter == " " else layout.delimiter
    values = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2)
    if values.shape[1] != layout.width:
        raise ValueError("the rows do not fit the header")
    return values


def _read_regular(batch: list[Row], layout: Layout, columns: list[int], mark: str) -> Floats:
    """Convert full rows of ordinary numbers at once; raise ValueError for anything else."""
    cells = [row[k] for _, row in batch if len(row) == layout.width for k in columns]
    text = "\0".join(cells)
    if "_" in text or (mark == "," and "." in text):
        raise ValueError("not ordinary numbers")
    numbers = list(map(float, text.replace(mark, ".").split("\0")))
    return np.array(numbers).reshape(len(batch), len(columns))


def _read_row(row: Row, layout: Layout, columns: list[int], mark: str, stated: bool) -> list[float]:
    line, cells = row
    is_short = len(cells) < layout.width and layout.delimiter == " "  # which cell is missing?
    if is_short or "".join(cells[layout.width :]).strip():
        hint = ", and semicolons between decimal commas" if layout.delimiter == "," else ""
        raise InputError(
            f"line {line} has {len(cells)} cell(s) where the table has {layout.width} column(s); "
            f"give each row one cell a column{hint}"
        )
    values = []
    for k in columns:
        try:
            cell = cells[k] if k < len(cells) else ""
            values.append(checked_number(cell, mark, mark_is_stated=stated))
        except InputError as error:
            name = " ".join(layout.header[k].split()) if layout.header else ""
            heading = f" ({name})" if name else ""
            cause, *remedy = error.args
            raise type(error)(f"line {line}, column {k + 1}{heading}: {cause}", *remedy) from None
    return values
