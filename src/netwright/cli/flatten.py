"""`netwright flatten`: a deep network, or a radial function, as one hidden layer."""

import json
from dataclasses import asdict
from typing import Any

import click

import netwright
from netwright.cli.options import FormulaCommand, formula_text, json_option, seed_option, tol_option
from netwright.errors import InputError
from netwright.progress import steps
from netwright.rigor.decimals import rounded_up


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
@click.option(
    "--dtype",
    type=click.Choice(["float64", "float32"]),
    help="The type of the new weights and of evaluation. The default is the source's.",
)
@click.option(
    "--max-units",
    type=click.IntRange(min=1),
    default=100_000,
    show_default=True,
    help="Refuse to build more units than this.",
)
@seed_option
@click.option("-o", "--output", metavar="FILE", help="Write the network as ONNX.")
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
        "formula_error_bound": claim and claim.error_bound,
        "formula_evidence": claim and claim.evidence,
        "tol": tol,
        "file": output,
    }
    click.echo(json.dumps(facts) if as_json else _words(facts))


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


def _words(facts: dict[str, Any]) -> str:
    from netwright.network.summary import where_words

    where = "in L2 under the Gaussian" if facts["norm"] == "L2" else "on the whole {region}"
    lines = [
        f"proved: within {rounded_up(facts['error_bound'])} of the source "
        f"{where.format(**facts)}, {facts['dtype']} rounding included",
        *(f"assumed: {text}" for text in facts["assumes"]),
    ]
    if facts["formulas"]:
        lines.append(
            f"{facts['formula_evidence']}, given the source's certificate: error <= "
            f"{rounded_up(facts['formula_error_bound'])} against its formula"
            + where_words(facts.get("where", ()))
        )
    lines += [
        "depth {depth}, {units:,} {activation} units, {weights:,} weights".format(**facts),
        f"wrote {facts['file']}" if facts["file"] else "nothing written; give -o FILE to save it",
    ]
    return "\n".join(lines)
