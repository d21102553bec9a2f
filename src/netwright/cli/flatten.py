"""`netwright flatten`: a deep network, or a radial function, as one hidden layer."""

import json
from dataclasses import asdict
from typing import Any

import click

import netwright
from netwright.cli.options import (
    FormulaCommand,
    formula_text,
    json_option,
    new_dtype_option,
    onnx_output,
    seed_option,
    tol_option,
)
from netwright.cli.printing import derived_lines, written_words
from netwright.errors import InputError
from netwright.progress import steps


@click.command("flatten", cls=FormulaCommand)
@click.argument("source", metavar="FILE")
@click.option(
    "--on",
    "ranges",
    metavar="[NAME=]LO:HI",
    multiple=True,
    help="An input and its range, once an input; or one range without a name, for all of them.",
)
@click.option("--ball", metavar="R", type=float, help="Instead of a box: the ball of radius R.")
@click.option(
    "--gaussian",
    metavar="SIGMA",
    type=float,
    help="Instead of a box: the L2 error under independent normal inputs of this deviation.",
)
@click.option(
    "--dim", type=int, help="Read FILE as a formula in r = |x|, on a ball in this dimension."
)
@tol_option
@click.option(
    "--activation",
    type=click.Choice(["cos", "relu"]),
    default="cos",
    show_default=True,
    help="The activation of the hidden units.",
)
@new_dtype_option
@click.option(
    "--max-units",
    type=click.IntRange(min=1),
    default=100_000,
    show_default=True,
    help="Refuse to build more units than this.",
)
@seed_option
@onnx_output()
@json_option
def command(
    source: str,
    ranges: tuple[str, ...],
    ball: float | None,
    gaussian: float | None,
    dim: int | None,
    tol: float,
    activation: str,
    output: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Flatten a deep network into one hidden layer, with a proved bound.

    The domain is the box of the file's certificate, unless an option gives one.

    \b
    netwright flatten deep.onnx --on -1:1 --tol 0.01 -o shallow.onnx
    netwright flatten "exp(-r^2)" --dim 20 --ball 1 --tol 0.01
    """
    from netwright.separation.flattening.flatten import flatten
    from netwright.separation.flattening.radial import flatten_radial

    source = formula_text(source)
    if bool(ranges) + (ball is not None) + (gaussian is not None) > 1:
        raise InputError("give only one of --on, --ball and --gaussian")
    if dim is not None:
        if ranges or gaussian is not None:
            raise InputError("a radial formula is flattened on a ball; give --ball R, or nothing")
        options |= {"radius": 1.0 if ball is None else ball, "dtype": options["dtype"] or "float64"}
    with steps() as show:
        show("building one hidden layer and proving its bound")
        if dim is None:
            before = netwright.load(source)
            if (domain := _domain(ranges, ball, gaussian)) is None and not before.certificate:
                raise InputError(
                    "the network carries no box; give --on NAME=LO:HI for each input, --on LO:HI "
                    "for them all, --ball R or --gaussian SIGMA"
                )
            done = flatten(before, domain, tol, activation, **options)
        else:
            done = flatten_radial(source, dim, tol, activation, **options)
    network, claim, where = done.network, done.network.certificate, done.domain
    if output is not None:
        netwright.save(network, output)
    facts = {
        "units": network.units,
        "depth": network.depth,
        "weights": network.weights,
        "activation": activation,
        "dtype": network.dtype.name,
        "error_bound": done.error_bound,
        "error_bounds": done.error_bounds,
        "evidence": done.evidence,
        "norm": done.norm,
        "assumes": done.assumptions,
        "region": "box" if isinstance(where, dict) else type(where).__name__.lower(),
        "domain": where if isinstance(where, dict) else asdict(where),
        "method": done.method,
        "formulas": claim and claim.formulas,
        **({"where": claim.where} if claim and claim.where else {}),
        **({"clamped": claim.clamped} if claim and claim.clamped else {}),
        "formula_error_bound": claim and claim.error_bound,
        "formula_evidence": claim and claim.evidence,
        "tol": tol,
        "file": output,
    }
    scope = "in L2 under the Gaussian" if done.norm == "L2" else f"on the whole {facts['region']}"
    lines = [
        *derived_lines(done.error_bound, scope, done.assumptions, network),
        "depth {depth}, {units:,} {activation} units, {weights:,} weights".format(**facts),
        written_words(output),
    ]
    click.echo(json.dumps(facts) if as_json else "\n".join(lines))


def _domain(ranges: tuple[str, ...], ball: float | None, gaussian: float | None) -> Any:
    from netwright.formula.box import parse_box
    from netwright.separation.flattening.regions import Ball, Gaussian

    if ball is not None:
        return Ball(ball)
    if gaussian is not None:
        return Gaussian(gaussian)
    if len(ranges) == 1 and "=" not in ranges[0] and ranges[0].count(":") == 1:
        return tuple(ranges[0].split(":"))
    return parse_box(ranges) if ranges else None
