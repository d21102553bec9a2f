"""Options, arguments and input files that several commands share."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from netwright.errors import InputError

_Command = TypeVar("_Command", bound=Callable[..., Any])


class FormulaCommand(click.Command):
    """A command whose formulas may start with a minus sign."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        takes = {name: 0 if o.is_flag else o.nargs for o in options for name in o.opts}
        marked, values = [], 0
        for arg in args:
            if values:
                values -= 1
            elif arg in takes:
                values = takes[arg]
            elif arg.startswith("-") and not arg.startswith("--"):
                arg = f" {arg}"  # no longer an option; `formula_text` takes the space off
            marked.append(arg)
        return super().parse_args(ctx, marked)


def formula_text(argument: str) -> str:
    """The formula that an argument holds, or that @FILE does."""
    if not argument.startswith("@"):
        return argument[1:] if argument.startswith(" -") else argument
    try:
        return read_bytes(argument[1:]).decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InputError(f"{argument[1:]} is not UTF-8 text; save it in that encoding") from None


def _tolerances(_: object, __: object, values: tuple[str, ...]) -> float | list[float] | None:
    """One number, or the list that commas and repeats make."""
    parts = [part.strip() for value in values for part in value.split(",")]
    if any(re.fullmatch(r"0,\d+|\d+,0\d+", value.strip()) for value in values):
        raise click.BadParameter("write the decimal mark as a point, as in 0.001.")
    tols = [click.FLOAT(part) for part in parts]
    return tols if len(tols) > 1 else next(iter(tols), None)


def _tolerance(_: object, __: object, values: tuple[str, ...]) -> float | None:
    if isinstance(tol := _tolerances(_, __, values), list):
        raise InputError("only compile and verify take a list of tolerances; give --tol one number")
    return tol


def one_tolerance(help: str, *, required: bool = False) -> Callable[[_Command], _Command]:
    """--tol, for a command that takes one number."""
    return click.option(
        "--tol", metavar="FLOAT", multiple=True, required=required, callback=_tolerance, help=help
    )


def _onnx_name(_: object, __: object, name: str | None) -> str | None:
    """The suffix of an export would promise other contents."""
    if name is not None and Path(name).suffix.lower() not in ("", ".onnx"):
        from netwright.optimize.exporting import FORMATS

        if Path(name).suffix.lower() in FORMATS:
            raise InputError(
                "this command writes ONNX; give -o f.onnx, then run: "
                f"netwright export f.onnx -o {name}"
            )
    return name


def onnx_output(help: str = "Write the network as ONNX.") -> Callable[[_Command], _Command]:
    return click.option("-o", "--output", metavar="FILE", callback=_onnx_name, help=help)


tol_option = one_tolerance("The largest absolute error allowed.", required=True)
tols_option = click.option(
    "--tol",
    metavar="FLOAT[,...]",
    multiple=True,
    callback=_tolerances,
    help="The largest absolute error allowed: one for all outputs, or one for each.",
)
where_option = click.option(
    "--where",
    metavar="CONDITION",
    multiple=True,
    help='Keep to the part of the box where this holds, such as "x + y <= 1". May be repeated.',
)
on_option = click.option(
    "--on",
    "ranges",
    metavar="NAME=LO:HI",
    multiple=True,
    help="A variable and its range, such as x=0:2*pi. Once a variable, in the order of the inputs.",
)
new_dtype_option = click.option(
    "--dtype",
    type=click.Choice(["float64", "float32"]),
    help="The type of the new weights and of evaluation. The default is the source's.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="Fixes whatever is random."
)
idle_seed_option = click.option(
    "--seed", type=int, expose_value=False, help="No effect: nothing here is left to chance."
)
dtype_option = click.option(
    "--dtype",
    type=click.Choice(["float64", "float32"]),
    default="float64",
    show_default=True,
    help="The type of the weights and of evaluation; its rounding is inside the bound.",
)
minimize_option = click.option(
    "--minimize",
    type=click.Choice(["units", "switching", "depth"]),
    default="units",
    show_default=True,
    help="What to make least. Switching units are those that need a binary in a MILP.",
)


MARKS = {"point": ".", "comma": ","}

decimal_option = click.option(
    "--decimal",
    type=click.Choice(list(MARKS)),
    help="The table's decimal mark, where its numbers leave that open.",
)
sheet_option = click.option("--sheet", help="A workbook's sheet, by name or by number from 1.")


def read_bytes(name: str) -> bytes:
    """The file, or standard input for -."""
    try:
        return sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
