"""Read a table's columns as the inputs and the targets of a network."""

from collections.abc import Sequence
from dataclasses import dataclass

from netwright.arrays import Floats
from netwright.errors import InputError, listed
from netwright.formats.tables.layout import Wanted
from netwright.formats.tables.names import counts_from_zero, matching_columns
from netwright.formats.tables.reader import Table, naming


@dataclass(frozen=True)
class DataSet:
    """Finite `x` (rows, inputs) and `y` (rows, targets), with the headings of their columns."""

    x: Floats
    y: Floats
    inputs: tuple[str, ...]
    targets: tuple[str, ...]


def read_data_set(
    data: bytes,
    targets: Sequence[str] = (),
    inputs: Sequence[str] = (),
    *,
    expected: Sequence[str] = (),
    outputs: Sequence[str] = (),
    source: str = "the table",
    decimal: str | None = None,
    sheet: str | None = None,
) -> DataSet:
    """Read the columns `targets` and `inputs`, each a heading or a number from 1.

    `expected` and `outputs` name a network's inputs and outputs. Without `inputs` they are the
    columns headed as `expected`, or else all the other columns of numbers, in order.
    """
    names = [name for name in (*targets, *inputs) if not name.isdecimal()]
    count = len(inputs or expected) + len(targets) if inputs or expected else None
    with naming(source):
        table = Table.of(data, Wanted(names, expected, count, decimal), sheet)
        if not table.layout.sample:
            raise InputError("there are no rows of numbers; give the inputs and the targets")
        y = _chosen(table, "--target", targets, outputs)
        x = _chosen(table, "--x", inputs, expected) or _other_columns(table, y, expected)
        if twice := [k for k in x + y if (x + y).count(k) > 1]:
            raise InputError(f"column {twice[0] + 1} is named twice; use each column once")
        values = table.finite_values(x + y)
    first, second = (tuple(table.heading(k) or f"column {k + 1}" for k in ks) for ks in (x, y))
    return DataSet(values[:, : len(x)], values[:, len(x) :], first, second)


def _chosen(table: Table, option: str, given: Sequence[str], own: Sequence[str]) -> list[int]:
    """The columns of an option, which go by name if it has all of the network's `own` names."""
    columns = [table.column(name) for name in given]
    if len(given) != len(own) or counts_from_zero(given, own):
        return columns
    matches = matching_columns(given, own)
    if sorted(matches) == [[k] for k in range(len(own))]:
        return [columns[k] for (k,) in matches]
    for place, match in enumerate(matches):
        if match and place not in match:
            raise InputError(
                f"{option} has {given[match[0]]} in another place than the network, which has "
                f"{listed(own)}; change the order, or give the columns by number"
            )
    return columns


def _other_columns(table: Table, targets: list[int], expected: Sequence[str]) -> list[int]:
    remedy = f"choose the inputs with --x; {table.offer()}"
    if expected:
        return table.columns_for(expected, targets, remedy=remedy)
    if not (columns := table.number_columns(1, targets)):
        raise InputError(f"no column of numbers is left for the inputs; {remedy}")
    return columns
