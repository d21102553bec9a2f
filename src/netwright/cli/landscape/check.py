"""`netwright landscape check`: can this width have spurious valleys?"""

import json
import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from netwright.cli.landscape.data import read_data, target_option, x_option
from netwright.cli.options import decimal_option, idle_seed_option, json_option, sheet_option
from netwright.errors import InputError, listed

if TYPE_CHECKING:
    from netwright.landscape.verdicts import LandscapeCheck

_TARGET = re.compile(r"(y|target|label|output|class)s?[ _]?\d*", re.IGNORECASE)
_INPUT = re.compile(r"(x|input|feature)[ _]?\d*", re.IGNORECASE)


@click.command("check")
@click.option(
    "--activation", required=True, help="A name such as relu, or a polynomial such as 1+z+z^2."
)
@click.option("--inputs", type=int, help="The number of inputs; with --data it may be left out.")
@click.option("--width", type=int, required=True, help="The number of hidden units.")
@click.option("--bias", is_flag=True, help="The hidden units and the outputs have biases.")
@click.option("--outputs", type=int, help="The number of outputs: by default, of targets, or 1.")
@click.option("--data", metavar="FILE", help="A table, on whose rows the dimensions are taken.")
@target_option
@x_option
@decimal_option
@sheet_option
@json_option
@idle_seed_option
def command(
    activation: str,
    inputs: int | None,
    width: int,
    bias: bool,
    outputs: int | None,
    data: str | None,
    targets: tuple[str, ...],
    columns: tuple[str, ...],
    decimal: str | None,
    sheet: str | None,
    as_json: bool,
) -> None:
    """Say whether one hidden layer of this width can have spurious valleys.

    \b
    netwright landscape check --activation relu --inputs 10 --width 50 --data data.csv
    """
    from netwright.landscape.verdicts import check

    x, names, target_count = None, None, len(targets)
    if data is not None:
        table = read_data(data, targets, columns, decimal, sheet)
        kept = list(range(len(table.inputs)))
        if not targets and not columns:
            kept = _input_columns(table.inputs, inputs, outputs or 1)
            target_count = sum(
                bool(_TARGET.fullmatch(name))
                for k, name in enumerate(table.inputs)
                if k not in kept
            )
        elif not columns and inputs is not None:
            kept = _input_columns(table.inputs, inputs, 0)
        x, names = table.x[:, kept], [table.inputs[k] for k in kept]
        if inputs not in (None, len(kept)):
            raise InputError(
                f"--inputs is {inputs}, but {data} has {len(kept)} column(s) that could be inputs: "
                f"{listed(names, most=12)}; name the targets with --target or the inputs with "
                "--x, or leave --inputs out"
            )
    elif targets or columns:
        raise InputError("--target and --x name columns of a table; give it with --data")
    outputs = max(1, target_count) if outputs is None else outputs
    found = check(activation, inputs, width, bias=bias, outputs=outputs, x=x)
    click.echo(json.dumps(_facts(found) | {"columns": names}) if as_json else _words(found, names))


def _input_columns(headings: tuple[str, ...], inputs: int | None, outputs: int) -> list[int]:
    """The first reading that gives `inputs` columns; all of them if none does."""
    every = list(range(len(headings)))
    names = [name.lower() for name in headings]
    coordinates = ("y",) if "x" in names and len(names) > 2 else ()  # as in x, y, label
    others = [k for k in every if names[k] in coordinates or not _TARGET.fullmatch(names[k])]
    if inputs is None:
        return others or every
    readings = [every, others, [k for k in every if _INPUT.fullmatch(headings[k])]]
    if outputs > 0 and others == every:
        readings.append(every[:-outputs])  # targets come last
    return next((reading for reading in readings if len(reading) == inputs), every)


def _facts(found: "LandscapeCheck") -> dict[str, Any]:
    facts = asdict(found) | {"is_safe": found.is_safe}
    for key in ("upper_dimension", "lower_dimension"):
        dimension = getattr(found, key)
        facts[key] = dimension.exact
        facts[f"{key}_infinite"] = dimension.is_infinite
        facts[f"{key}_bounds"] = [dimension.least, dimension.most]
    return facts


def _words(found: "LandscapeCheck", names: list[str] | None) -> str:
    where = "for any data" if names is None else "on these inputs"
    lines = [
        f"{found.activation}, {found.inputs:,} input{'s' * (found.inputs > 1)}, "
        f"width {found.width:,}, {found.outputs:,} output{'s' * (found.outputs > 1)}, "
        f"{'with' if found.bias else 'no'} biases"
    ]
    if names is not None:
        lines.append(f"on {found.rows:,} rows of {listed(names, most=12)}")
    lines += [
        f"upper intrinsic dimension: {found.upper_dimension}",
        f"lower intrinsic dimension: {found.lower_dimension}",
        f"verdict: {found.verdict}",
        f"reason: {found.reason}" + f" (Venturi 2021, {found.theorem})" * bool(found.theorem),
        "safe width: none known for all data; on a data set, its number of rows is enough"
        if found.safe_width is None
        else f"safe width: {found.safe_width:,} {where}",
    ]
    return "\n".join(lines)
