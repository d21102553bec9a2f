"""Choose a table's columns for a purpose, and read them.

A curve has two columns, a data set has inputs and targets, and a sheet has every column of numbers.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from netwright.arrays import Floats, Ints
from netwright.errors import InputError, listed, naming
from netwright.formats.tables.cells import ChoiceError, DoubtfulMarkError, is_number
from netwright.formats.tables.layout import Layout, Wanted
from netwright.formats.tables.names import bare_name, counts_from_zero, matching_columns
from netwright.formats.tables.reader import Table

_UNNAMED = re.compile(r"^(Unnamed: \d+)?$", re.IGNORECASE)  # as pandas reads an empty heading


@dataclass(frozen=True)
class CurveTable:
    """Finite `x` and `y`, in the order of the file."""

    x: Floats
    y: Floats
    headings: tuple[str, str]  # as written, units included
    names: tuple[str, str]  # as asked for, or else as written; without units
    lines: Callable[[], Ints]  # of each row, from 1; it takes a second pass over the file


def read_curve(
    data: bytes,
    x: str | None = None,
    y: str | None = None,
    *,
    source: str = "the table",
    decimal: str | None = None,
    sheet: str | None = None,
) -> CurveTable:
    """Read the columns with these headings, or with these numbers from 1.

    A table with just two columns of numbers needs neither.
    """
    names = [name for name in (x, y) if name is not None and not name.isdecimal()]
    with naming(source):
        table = Table.of(data, Wanted(names, ("x", "y"), 2, decimal), sheet)
        columns = _curve_columns(table, x, y)
        values = table.finite_values(columns)
    first, second = map(table.heading, columns)
    is_named = first and second and first != second and not (first + second).isdecimal()
    headings = (first, second) if is_named else ("x", "output")
    asked = zip((x, y), headings, strict=True)
    first, second = (bare_name(h if not n or n.isdecimal() else n) or h for n, h in asked)
    bare = (first, second) if first != second else headings
    return CurveTable(values[:, 0], values[:, 1], headings, bare, table.line_numbers)


def _curve_columns(table: Table, x: str | None, y: str | None) -> list[int]:
    if not table.layout.sample or table.layout.width < 2:
        raise InputError("there are no rows with two numbers; give a column of x and one of y")
    chosen = [None if name is None else table.column(name) for name in (x, y)]
    if chosen[0] is not None and chosen[0] == chosen[1]:
        raise InputError(f"`x` and `y` both name column {chosen[0] + 1}; choose two columns")
    headed = matching_columns(table.layout.header, "xy")
    if chosen == [None, None] and all(len(match) == 1 for match in headed):
        return [match[0] for match in headed]
    free = table.number_columns(chosen.count(None), [k for k in chosen if k is not None])
    if None in chosen and len(free) != chosen.count(None):
        raise InputError(
            f"{table.tally(free)}; choose the columns with `x` and `y`; {table.offer()}"
        )
    return [free.pop(0) if column is None else column for column in chosen]


@dataclass(frozen=True)
class DataSet:
    """Finite `x` (rows, inputs) and `y` (rows, targets), with the headings of their columns."""

    x: Floats
    y: Floats
    inputs: tuple[str, ...]
    targets: tuple[str, ...]


def read_data_set(
    data: bytes,
    target: Sequence[str] = (),
    x: Sequence[str] = (),
    *,
    expected: Sequence[str] = (),
    outputs: Sequence[str] = (),
    source: str = "the table",
    decimal: str | None = None,
    sheet: str | None = None,
) -> DataSet:
    """Read the columns `target` and `x`, each a heading or a number from 1.

    `expected` and `outputs` name a network's inputs and outputs. Without `x` the inputs are the
    columns headed as `expected`, or else all the other columns of numbers, in order.
    """
    names = [name for name in (*target, *x) if not name.isdecimal()]
    count = len(x or expected) + len(target) if x or expected else None
    with naming(source):
        table = Table.of(data, Wanted(names, expected, count, decimal), sheet)
        if not table.layout.sample:
            raise InputError("there are no rows of numbers; give the inputs and the targets")
        targets = _chosen(table, "`target`", target, outputs)
        inputs = _chosen(table, "`x`", x, expected) or _other_columns(table, targets, expected)
        columns = inputs + targets
        if twice := [k for k in columns if columns.count(k) > 1]:
            raise InputError(f"column {twice[0] + 1} is named twice; use each column once")
        values = table.finite_values(columns)
    headings, split = tuple(table.heading(k) or f"column {k + 1}" for k in columns), len(inputs)
    return DataSet(values[:, :split], values[:, split:], headings[:split], headings[split:])


def _chosen(table: Table, argument: str, given: Sequence[str], own: Sequence[str]) -> list[int]:
    """The columns of an argument, which go by name if it has all of the network's `own` names."""
    columns = [table.column(name) for name in given]
    if len(given) != len(own) or counts_from_zero(given, own):
        return columns
    matches = matching_columns(given, own)
    if sorted(matches) == [[k] for k in range(len(own))]:
        return [columns[k] for (k,) in matches]
    for place, match in enumerate(matches):
        if match and place not in match:
            raise InputError(
                f"{argument} has {given[match[0]]} in another place than the network, which has "
                f"{listed(own)}; change the order, or give the columns by number"
            )
    return columns


def _other_columns(table: Table, targets: list[int], expected: Sequence[str]) -> list[int]:
    remedy = f"choose the inputs with `x`; {table.offer()}"
    if expected:
        return table.columns_for(expected, targets, remedy=remedy)
    if not (columns := table.number_columns(1, targets)):
        raise InputError(f"no column of numbers is left for the inputs; {remedy}")
    return columns


@dataclass(frozen=True)
class Sheet:
    """The columns of a table that hold numbers."""

    headers: list[list[str]]  # none, one, or several that each start with a label
    values: Floats
    delimiter: str

    @property
    def header(self) -> list[str]:
        return self.headers[-1] if self.headers else []


def read_sheet(data: bytes, *, likely: Sequence[str] = (), sheet: str | None = None) -> Sheet:
    """Read a table whose headings may be numbers themselves, as in `t,0.0,0.1,0.2`.

    The `likely` headings tell the header from other rows of words, such as a title. A data frame's
    index keeps its column, under an empty heading.
    """
    with _without_options():
        table = Table.of(data, Wanted(likely=likely, numeric_headings=True), sheet)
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


@contextmanager
def _without_options() -> Iterator[None]:
    """Give remedies that suit a caller that takes neither `decimal` nor `sheet`."""
    try:
        yield
    except DoubtfulMarkError as error:
        raise InputError(f"{error.args[0]}; write decimal points and no grouping") from None
    except ChoiceError as error:
        raise InputError(f"{error.args[0]}; save the one that you mean on its own") from None


def _holds_numbers(layout: Layout, column: int) -> bool:
    """Pass over text and padding. Empty cells under a heading are numbers that are missing."""
    cells = layout.cells(column)
    return any(map(is_number, cells)) if cells else bool(layout.header and layout.header[column])


def _is_index(layout: Layout, column: int) -> bool:
    is_unnamed = bool(_UNNAMED.fullmatch(layout.header[column]))
    return is_unnamed and all(map(str.isdecimal, layout.cells(column)))
