"""Coordinates or parameters that are written in a table's header: 0.5, x=0.5, u(0.5)."""

import re
from collections.abc import Sequence

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.tables.cells import (
    DoubtfulMarkError,
    checked_number,
    decimal_mark,
    is_number,
)
from netwright.formats.tables.names import bare_name

_NUMBER = r"([-+\u2212]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_ASSIGNED = re.compile(rf"(\w+)\s*=\s*{_NUMBER}")
_EMBEDDED = re.compile(rf"([^\W\d_]+)[_ (\[]*{_NUMBER}")
_WITH_UNIT = re.compile(rf"{_NUMBER} ?[^\W\d_]+")


def _numbers(heading: str) -> dict[str, str]:
    """Give the numbers of a heading, each under the word in front of it."""
    if is_number(bare := bare_name(heading)):
        return {"": bare}
    if measure := _WITH_UNIT.fullmatch(bare):
        return {"": measure[1]}
    found = _ASSIGNED.findall(heading) or _EMBEDDED.findall(heading)
    return dict(found) if len(dict(found)) == len(found) else {}


def numbered_columns(header: Sequence[str]) -> list[int]:
    """Find the longest run of headings that differ only in their numbers."""
    best: list[int] = []
    run: list[int] = []
    previous: tuple[str, ...] = ()
    for k, heading in enumerate(header):
        words = tuple(_numbers(heading))
        if not words or words != previous:
            run = []
        if words:
            run.append(k)
        best, previous = run if len(run) > len(best) else best, words
    return best


def read_headings(headings: Sequence[str], delimiter: str) -> dict[str, Floats]:
    """Read a run of headings. Counters such as u0, u1, u2 give nothing."""
    parsed = [_numbers(heading) for heading in headings]
    cells = [cell for numbers in parsed for cell in numbers.values()]
    try:
        mark = decimal_mark(((0, cell) for cell in cells), [], delimiter)
        values = [checked_number(cell, mark, mark_is_stated=False) for cell in cells]
    except DoubtfulMarkError:
        raise InputError(
            "a mark in the header's numbers may set off decimals or thousands. "
            "Write decimal points and no grouping."
        ) from None
    table = np.reshape(values, (len(headings), -1))
    counts = table[0, 0] in (0, 1) and (np.diff(table[:, 0]) == 1).all()
    if counts and re.fullmatch(r"[^\W\d]+\d+", headings[0]):
        return {}
    return dict(zip(parsed[0], table.T, strict=True))
