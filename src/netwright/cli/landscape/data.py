"""The table of a data set, as the landscape commands take it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from netwright.cli.options import MARKS, read_bytes

if TYPE_CHECKING:
    from netwright.formats.tables.columns import DataSet

target_option = click.option(
    "--target",
    "targets",
    metavar="COLUMN",
    multiple=True,
    help="A target's heading, or its column's number from 1. Once a target.",
)
x_option = click.option(
    "--x",
    "columns",
    metavar="COLUMN",
    multiple=True,
    help="An input's column, once an input. By default, all other columns of numbers.",
)


def read_data(
    file: str,
    targets: Sequence[str],
    columns: Sequence[str],
    decimal: str | None,
    sheet: str | None,
    expected: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> "DataSet":
    from netwright.formats.tables.columns import read_data_set

    return read_data_set(
        read_bytes(file),
        targets,
        columns,
        expected=expected,
        outputs=outputs,
        source="standard input" if file == "-" else file,
        decimal=MARKS.get(decimal or ""),
        sheet=sheet,
    )
