"""`netwright convert`: the same network with another activation."""

import json
from pathlib import Path
from typing import Any

import click

import netwright
from netwright.cli.options import json_option, on_option, one_tolerance
from netwright.rigor.decimals import rounded_up


@click.command("convert")
@click.argument("source", metavar="FILE", type=click.Path(path_type=Path))
@click.option(
    "--activation",
    type=click.Choice(["relu", "tanh", "sigmoid"]),
    required=True,
    help="The activation of every hidden unit.",
)
@one_tolerance("The largest distance from the source.", required=True)
@on_option
@click.option(
    "--dtype",
    type=click.Choice(["float64", "float32"]),
    help="The type of the new weights and of evaluation. The default is the source's.",
)
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write the network as ONNX.")
@json_option
def command(
    source: Path,
    activation: str,
    tol: float,
    ranges: tuple[str, ...],
    dtype: str | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Change a network's activation at the same depth, with a proved bound.

    The box is that of the file's certificate, unless --on gives one.

    \b
    netwright convert net.onnx --activation tanh --tol 1e-3 --on x=-1:1 -o smooth.onnx
    """
    from netwright.compiler.smooth.runtime import assumptions
    from netwright.convert.activation import convert
    from netwright.formula.box import parse_box

    before = netwright.load(source)
    done = convert(before, activation, tol, parse_box(ranges) if ranges else None, dtype=dtype)
    network, claim = done.network, done.network.certificate
    if output is not None:
        netwright.save(network, output)
    facts = {
        "activation": activation,
        "domain": done.domain,
        "dtype": network.dtype.name,
        "depth": network.depth,
        "width": network.width,
        "units": network.units,
        "weights": network.weights,
        "source_units": before.units,
        "distance": done.distance,
        "distances": done.distances,
        "evidence": "proved",
        "assumes": assumptions(network),
        "formulas": claim and claim.formulas,
        **({"where": claim.where} if claim and claim.where else {}),
        "error_bound": claim and claim.error_bound,
        "error_bound_evidence": claim and claim.evidence,
        "tol": tol,
        "file": output and str(output),
    }
    click.echo(json.dumps(facts) if as_json else _words(facts, before.certificate is not None))


def _words(facts: dict[str, Any], had_certificate: bool) -> str:
    from netwright.network.summary import where_words

    lines = [
        f"proved: within {rounded_up(facts['distance'])} of the source on the whole box, "
        f"{facts['dtype']} rounding included",
        *(f"assumed: {text}" for text in facts["assumes"]),
    ]
    if facts["formulas"]:
        lines.append(
            f"{facts['error_bound_evidence']}, given the source's certificate: error <= "
            f"{rounded_up(facts['error_bound'])} against its formula"
            + where_words(facts.get("where", ()))
        )
    elif had_certificate:
        lines.append("the source's certificate is for another box, and is not kept")
    lines += [
        "depth {depth}, width {width:,}, {units:,} {activation} units (from {source_units:,}), "
        "{weights:,} weights".format(**facts),
        f"wrote {facts['file']}" if facts["file"] else "nothing written; give -o FILE to save it",
    ]
    return "\n".join(lines)
