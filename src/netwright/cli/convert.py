"""`netwright convert`: the same network with another activation."""

import json
from pathlib import Path
from typing import Any

import click

import netwright
from netwright.cli.options import (
    json_option,
    new_dtype_option,
    on_option,
    one_tolerance,
    onnx_output,
)
from netwright.cli.printing import derived_lines, size_facts, written_words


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
@new_dtype_option
@onnx_output()
@json_option
def command(
    source: Path,
    activation: str,
    tol: float,
    ranges: tuple[str, ...],
    dtype: str | None,
    output: str | None,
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
    facts: dict[str, Any] = {
        "activation": activation,
        "domain": done.domain,
        **size_facts(network),
        "source_units": before.units,
        "distance": done.distance,
        "distances": done.distances,
        "evidence": "proved",
        "assumes": assumptions(network),
        "formulas": claim and claim.formulas,
        **({"where": claim.where} if claim and claim.where else {}),
        **({"clamped": claim.clamped} if claim and claim.clamped else {}),
        "error_bound": claim and claim.error_bound,
        "error_bound_evidence": claim and claim.evidence,
        "tol": tol,
        "file": output,
    }
    lines = derived_lines(done.distance, "on the whole box", facts["assumes"], network)
    if before.certificate and not claim:
        lines.append("the source's certificate is for another box, and is not kept")
    lines.append(
        "depth {depth}, width {width:,}, {units:,} {activation} units (from {source_units:,}), "
        "{weights:,} weights".format(**facts)
    )
    click.echo(json.dumps(facts) if as_json else "\n".join([*lines, written_words(output)]))
