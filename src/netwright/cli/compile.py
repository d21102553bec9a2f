"""`netwright compile`: formulas in, a proved network out."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import netwright
from netwright.cli.options import (
    FormulaCommand,
    dtype_option,
    formula_text,
    json_option,
    on_option,
    tol_option,
)
from netwright.cli.printing import rounded_up

if TYPE_CHECKING:
    from netwright.compiler.search import Objective
    from netwright.network.network import Network


@click.command("compile", cls=FormulaCommand)
@click.argument("formulas", metavar="FORMULA...", nargs=-1, required=True)
@on_option
@tol_option
@dtype_option
@click.option(
    "--depth", type=int, help="The most hidden layers. 1 gives one variable the fewest pieces."
)
@click.option("--width", type=int, help="The most units in a hidden layer.")
@click.option(
    "--minimize",
    type=click.Choice(["units", "switching", "depth"]),
    default="units",
    show_default=True,
    help="What to make least. Switching units are those that need a binary in a MILP.",
)
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write the network as ONNX.")
@json_option
@click.option("--seed", type=int, expose_value=False, help="No effect: nothing here is random.")
def command(
    formulas: tuple[str, ...],
    ranges: tuple[str, ...],
    tol: float,
    dtype: str,
    depth: int | None,
    width: int | None,
    minimize: "Objective",
    output: Path | None,
    as_json: bool,
) -> None:
    """Compile formulas into a ReLU network with a proved error bound.

    Several formulas give one network with several outputs.

    \b
    netwright compile "exp(-x^2/2)*sin(3*y)" --on x=-2:2 --on y=0:pi --tol 1e-6 -o f.onnx
    """
    from netwright.compiler.lower.api import certified_bound
    from netwright.formula.box import parse_box

    texts = [formula_text(text) for text in formulas]
    network = netwright.compile(
        texts, parse_box(ranges), tol, dtype=dtype, depth=depth, width=width, minimize=minimize
    )
    if output is not None:
        netwright.save(network, output)
    facts = _facts(network) | {"tol": tol, "file": output and str(output)}
    assert network.certificate is not None
    facts["shallow_units_at_least"] = certified_bound(network.certificate, tol).units_at_least(1)
    click.echo(json.dumps(facts) if as_json else _words(facts))


def _facts(network: "Network") -> dict[str, Any]:
    certificate = network.certificate
    assert certificate is not None
    return {
        "formulas": certificate.formulas,
        "domain": dict(certificate.domain),
        "dtype": network.dtype.name,
        "depth": network.depth,
        "width": network.width,
        "units": network.units,
        "switching": network.switching,
        "weights": network.weights,
        "error_bound": certificate.error_bound,
        "error_bounds": certificate.error_bounds,
        "evidence": certificate.evidence,
        "clamped": certificate.clamped,
        "scope": "wherever the formula is defined" if certificate.clamped else "on the whole box",
    }


def _words(facts: dict[str, Any]) -> str:
    lines = [
        f"{facts['evidence']}: error <= {rounded_up(facts['error_bound'])} {facts['scope']}, "
        f"{facts['dtype']} rounding included",
        *(
            f"clamped: {part} may reach the edge of its function's domain"
            for part in facts["clamped"]
        ),
        "depth {depth}, width {width:,}, {units:,} units ({switching:,} switching), "
        "{weights:,} weights".format(**facts),
        "proved: one hidden layer needs at least {shallow_units_at_least:,} units".format(**facts),
        f"wrote {facts['file']}" if facts["file"] else "nothing written; give -o FILE to save it",
    ]
    return "\n".join(lines)
