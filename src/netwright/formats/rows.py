"""Convert the rows of a table, once its layout is known, into numbers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.cells import checked_number, decimal_mark, is_number
from netwright.formats.layout import Layout, Row, is_comment, split_rows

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
    labels = _labels(lines, layout, columns)
    _refuse_summary_words(labels, leading=min(columns, default=0))
    values = _read_cells(lines, layout, columns, decimal)
    _refuse_summary_values(labels, values)
    return values


def _read_cells(
    lines: list[str], layout: Layout, columns: list[int], decimal: str | None
) -> Floats:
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
    batches: list[Floats] = [np.empty((0, len(columns)))]
    remaining = data_rows(lines, layout)
    while batch := list(islice(remaining, _BATCH_ROWS)):
        try:
            batches.append(_read_regular(batch, layout, columns, mark))
        except ValueError:
            stated = decimal is not None
            batches.append(np.array([_read_row(r, layout, columns, mark, stated) for r in batch]))
    return np.concatenate(batches)


def _labels(lines: list[str], layout: Layout, columns: list[int]) -> list[Row]:
    """Each row's cells in the columns that are not read, if there are any."""
    if not (others := sorted(set(range(layout.width)) - set(columns))):
        return []
    rows = data_rows(lines, layout)
    return [(line, [row[k] if k < len(row) else "" for k in others]) for line, row in rows]


def _refuse_summary_words(labels: list[Row], leading: int) -> None:
    """Refuse a row labelled Total, Mean or the like, unless every row has such a label.

    Only the `leading` columns stand before the numbers. In the others, such a word in the middle
    of the table is a category, as `average` is between `good` and `poor`, unless it stands alone.
    """
    for k, column in enumerate(zip(*(cells for _, cells in labels), strict=True)):
        distinct = set(column)
        found = {cell: match for cell in distinct if (match := _SUMMARY.fullmatch(cell))}
        words = {cell for cell, match in found.items() if not match["extreme"]}
        if words and len(found) < len(distinct):
            row = min(map(column.index, words))
            if k >= leading and any(cell.strip() and cell not in found for cell in column[row:]):
                continue
            raise InputError(
                f"line {labels[row][0]} is headed {column[row].strip()!r:.60}, as a summary is; "
                "remove it, or label it otherwise"
            )


def _refuse_summary_values(labels: list[Row], values: Floats) -> None:
    """Refuse closing rows that their numbers show to be summaries of those above.

    Min and Max may label measurements, and Total may be in any language or have no label.
    """
    if len(labels) < 3 or not values.size or not np.isfinite(values).all():
        return
    line, cells = labels[-1]
    above, last = values[:-1], values[-1]
    pairs = zip(labels[0][1], labels[-2][1], cells, strict=True)
    stands_out = any(_kind(first) == _kind(before) != _kind(cell) for first, before, cell in pairs)
    is_extreme = any(map(_SUMMARY.fullmatch, cells)) and cells != labels[-2][1]
    summaries: dict[str, Floats] = {}
    with np.errstate(over="ignore", invalid="ignore"):
        if is_extreme:
            summaries |= {"least": above.min(axis=0), "largest": above.max(axis=0)}
        if stands_out or (values.shape[1] > 1 and len(above) >= _LEAST_SUMMED):
            summaries["sum"] = above.sum(axis=0)
        if stands_out:
            summaries["mean"] = above.mean(axis=0)
    is_labelled = stands_out or any(_kind(cell) == "text" for cell in cells)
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
