"""Refuse the rows that sum a table up, which would otherwise pass for measurements.

Such a row is known by its label, by its numbers together with a label that stands out, or by
numbers alone that chance does not explain.
"""

import re
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.formats.tables.cells import is_number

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
_CLOSING_ROWS = 3  # a table may end in several summaries
_SAMPLE_ROWS = 200
_DIGITS = 12  # beyond these, the order of summation shows
_ODDS, _HIGH_ODDS = 1e2, 1e4  # against a match by chance


def refuse_summary_words(labels: list[str], lines: list[int], *, is_leading: bool) -> None:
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


def refuse_labelled_summary(labels: list[list[str]], values: Floats, line: int) -> None:
    """Refuse a last row whose numbers show it to be a summary of those above.

    Min and Max may label measurements, and Total may be in any language or have no label.
    """
    if len(values) < 3 or not values.size or not np.isfinite(values).all():
        return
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
            raise _summary(line, name)


def _kind(cell: str) -> str:
    return "number" if is_number(cell) else "text" if cell.strip() else "empty"


def refuse_unlabelled_summary(values: Floats, lines: Callable[[], Ints]) -> None:
    """Refuse a closing row that holds the sums, or the means, of all rows above it.

    This is a heuristic, which can only refuse. It lets pass what round numbers give by chance, as
    1, 2, 3, 4, 10 do, and what a plan of points gives on purpose, such as its centre.
    """
    for row in range(max(len(values) - _CLOSING_ROWS, _LEAST_SUMMED), len(values)):
        table = values[: row + 1]
        with np.errstate(over="ignore", invalid="ignore"):
            sums = table[:-1].sum(axis=0)
            for name, summary in (("sum", sums), ("mean", sums / row)):
                if (
                    all(map(_ends_in, table.T, summary))
                    and not all(_is_planned(column, name) for column in table.T)
                    and np.prod([*map(_steps, table.T)]) > _odds_needed(table, name)
                ):
                    raise _summary(lines()[row], name)


def _odds_needed(table: Floats, summary: str) -> float:
    """A measurement often lies near the mean, but seldom near the sum or with more decimals."""
    is_finer = any(_last_place(column) < _last_place(column[:-1]) for column in table.T)
    return _ODDS if summary == "sum" or is_finer else _HIGH_ODDS


def _last_place(column: Floats) -> float:
    """The unit of the last decimal place that a column's closing rows use."""
    numbers = (Decimal(f"{value:.{_DIGITS}g}") for value in column[-_SAMPLE_ROWS:] if value)
    return 10.0 ** min((int(n.normalize().as_tuple().exponent) for n in numbers), default=0)


def _ends_in(column: Floats, value: float) -> bool:
    """Whether the last number is `value`, rounded to the places of the column."""
    if not np.isfinite([value, column[-1]]).all():
        return False
    return bool(np.isclose(column[-1], value, rtol=1e-9, atol=_last_place(column) / 2))


def _is_planned(column: Floats, summary: str) -> bool:
    """Whether the last number repeats a level, continues a progression, or is a plan's centre."""
    levels = np.unique(column[:-1])
    if column[-1] in levels or len(levels) < _LEAST_SUMMED:
        return True
    if summary == "sum":
        return _ends_in(column, 2 * column[-2] - column[-3]) or _ends_in(column, 2 * column[-2])
    return len(levels) == _LEAST_SUMMED or _ends_in(column, (levels[0] + levels[-1]) / 2)


def _steps(column: Floats) -> float:
    """How many numbers as round as a column's own lie in its range."""
    sample = column[-_SAMPLE_ROWS:]
    unit = max(_last_place(column), 10.0**-_DIGITS * np.abs(sample).max(), np.finfo(float).tiny)
    counts = np.rint(sample / unit).astype(np.int64)
    return float(max(np.ptp(counts) / max(np.gcd.reduce(counts), 1), 1))


def _summary(line: int, name: str) -> InputError:
    return InputError(
        f"line {line} holds the {name} of the rows above it, as a summary does; "
        "remove it, or move it up if it is a measurement"
    )
