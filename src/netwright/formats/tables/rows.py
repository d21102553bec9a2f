"""Convert the rows of a table, once its layout is known, into numbers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.tables.cells import checked_number, decimal_mark, is_number
from netwright.formats.tables.layout import Layout, Row, is_comment, split_rows

_BATCH_ROWS = 256
_SUMMARY = re.compile(
    r"\W*(?:(?P<extreme>(?:min|max)(?:imum)?\W*)"
    r"|(?:(?:grand|sub|overall|column|weighted)[ -]?)?"
    r"(?:totals?|sums?|summe|gesamt|somme|suma|totale|totaal|σ|∑|合计|合計|means?|averages?|avg"
    r"|median|mittelwert|moyenne|promedio|std|stdev|std\.? ?dev|standard deviation|variance)"
    r"(?:\W*|\s*\(.*\)\W*|(?: of| for|:) .*| values?| \d+)"
    r"|.+ (?:sub)?total\W*)",
    re.IGNORECASE,
)
_LEAST_SUMMED = 3  # rows; that fewer add up to the next is too often chance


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
            _refuse_summary_words(column, numbers, is_leading=k < min(columns, default=0))
    values = np.concatenate(batches)
    if len(values) > 2 and values.size and np.isfinite(values).all():
        _refuse_summary_values(list(labels.values()), values, numbers[-1])
    return values


def _refuse_summary_words(labels: list[str], lines: list[int], *, is_leading: bool) -> None:
    """Refuse a row labelled Total, Mean or the like, unless every row has such a label.

    In a column that follows the numbers, such a word above other words is a category, as `average`
    is between `good` and `poor`.
    """
    distinct = set(labels)
    found = {cell: match for cell in distinct if (match := _SUMMARY.fullmatch(cell))}
    words = [cell for cell, match in found.items() if not match["extreme"]]
    if words and len(found) < len(distinct):
        row = min(map(labels.index, words))
        if is_leading or all(cell in found or not cell.strip() for cell in labels[row:]):
            raise InputError(
                f"line {lines[row]} is headed {labels[row].strip()!r:.60}, as a summary is; "
                "remove it, or label it otherwise"
            )


def _refuse_summary_values(labels: list[list[str]], values: Floats, line: int) -> None:
    """Refuse a last row whose numbers show it to be a summary of those above.

    Min and Max may label measurements, and Total may be in any language or have no label.
    """
    above, last = values[:-1], values[-1]
    stands_out = any(_kind(c[0]) == _kind(c[-2]) != _kind(c[-1]) for c in labels)
    is_extreme = any(_SUMMARY.fullmatch(c[-1]) and c[-1] != c[-2] for c in labels)
    summaries: dict[str, Floats] = {}
    with np.errstate(over="ignore", invalid="ignore"):
        if is_extreme:
            summaries |= {"least": above.min(axis=0), "largest": above.max(axis=0)}
        if stands_out or (values.shape[1] > 1 and len(above) >= _LEAST_SUMMED):
            summaries["sum"] = above.sum(axis=0)
        if stands_out:
            summaries["mean"] = above.mean(axis=0)
    is_labelled = stands_out or any(_kind(column[-1]) == "text" for column in labels)
    for name, summary in summaries.items():
        if is_labelled and last.any() and np.allclose(last, summary, rtol=1e-9, atol=0):
            raise InputError(
                f"line {line} holds the {name} of the rows above it, as a summary does; "
                "remove it, or move it up if it is a measurement"
            )


def _kind(cell: str) -> str:
    return "number" if is_number(cell) else "text" if cell.strip() else "empty"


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
