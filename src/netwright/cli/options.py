"""Options, arguments and input files that several commands share."""

import sys
from pathlib import Path

import click

from netwright.errors import InputError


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


on_option = click.option(
    "--on",
    "ranges",
    metavar="NAME=LO:HI",
    multiple=True,
    help="A variable and its range, such as x=0:2*pi. Once a variable, in the order of the inputs.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="Fixes whatever is random."
)
idle_seed_option = click.option(
    "--seed", type=int, expose_value=False, help="No effect: nothing here is left to chance."
)
tol_option = click.option(
    "--tol", type=float, required=True, help="The largest absolute error allowed."
)
dtype_option = click.option(
    "--dtype",
    type=click.Choice(["float64", "float32"]),
    default="float64",
    show_default=True,
    help="The type of the weights and of evaluation; its rounding is inside the bound.",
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
