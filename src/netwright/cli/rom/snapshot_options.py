"""The options that say where in a file its snapshots are."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option(
        "--x",
        metavar="NAME|FILE",
        help="The variable or file with the grid's points or cell edges.  [default: x]",
    ),
    click.option(
        "--y", metavar="NAME|FILE", help="The same for the second axis.  [default: y, if any]"
    ),
    click.option(
        "--params",
        metavar="NAME|FILE",
        multiple=True,
        help="A variable or file with times or parameters; repeat for several.  "
        "[default: params, or t and mu]",
    ),
    click.option(
        "--u",
        metavar="NAME",
        multiple=True,
        help="The variable with the snapshots; repeat for several fields.  "
        "[default: u, or the one array that fits]",
    ),
    click.option(
        "--layout",
        metavar="AXES",
        help="The axes of the snapshots, where their lengths leave that open: n,x if each row "
        "is a snapshot, x,n if each column is, or such as y,x,n or mu,t,x.",
    ),
)


def snapshot_options(command: Command) -> Command:
    """Add the keyword arguments of `read_snapshots`: x, y, params, u and layout."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
