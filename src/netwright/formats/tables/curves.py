"""Read the two columns of a measured curve, and remember the line that each row came from."""

from collections.abc import Callable
from dataclasses import dataclass

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.formats.tables.layout import Wanted
from netwright.formats.tables.names import bare_name, matching_columns
from netwright.formats.tables.reader import Table, naming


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
        columns = _columns(table, x, y)
        values = table.finite_values(columns)
    first, second = map(table.heading, columns)
    is_named = first and second and first != second and not (first + second).isdecimal()
    headings = (first, second) if is_named else ("x", "output")
    asked = zip((x, y), headings, strict=True)
    first, second = (bare_name(h if not n or n.isdecimal() else n) or h for n, h in asked)
    bare = (first, second) if first != second else headings
    return CurveTable(values[:, 0], values[:, 1], headings, bare, table.line_numbers)


def _columns(table: Table, x: str | None, y: str | None) -> list[int]:
    if not table.layout.sample or table.layout.width < 2:
        raise InputError("there are no rows with two numbers; give a column of x and one of y")
    chosen = [None if name is None else table.column(name) for name in (x, y)]
    if chosen[0] is not None and chosen[0] == chosen[1]:
        raise InputError(f"--x and --y both name column {chosen[0] + 1}; choose two columns")
    headed = matching_columns(table.layout.header, "xy")
    if chosen == [None, None] and all(len(match) == 1 for match in headed):
        return [match[0] for match in headed]
    free = table.number_columns(chosen.count(None), [k for k in chosen if k is not None])
    if None in chosen and len(free) != chosen.count(None):
        raise InputError(
            f"{table.tally(free)}; choose the columns with --x and --y; {table.offer()}"
        )
    return [free.pop(0) if column is None else column for column in chosen]
