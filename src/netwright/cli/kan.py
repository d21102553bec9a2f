"""`netwright kan`: formulas into Kolmogorov-Arnold networks, and those into ReLU networks."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import netwright
from netwright.cli.listing import ListedGroup
from netwright.cli.options import (
    FormulaCommand,
    dtype_option,
    formula_text,
    idle_seed_option,
    json_option,
    minimize_option,
    on_option,
    onnx_output,
    tols_option,
    where_option,
)
from netwright.cli.printing import caveat_lines, claim_lines, scope_words, size_facts, written_words
from netwright.errors import InputError
from netwright.progress import steps

if TYPE_CHECKING:
    from netwright.compiler.request import Objective
    from netwright.network.certificate import Certificate


_Tolerance = float | list[float] | None


@click.group("kan", cls=ListedGroup)
def command() -> None:
    """Build Kolmogorov-Arnold networks from formulas, and turn them into ReLU networks."""


@command.command("compile", cls=FormulaCommand)
@click.argument("formulas", metavar="FORMULA...", nargs=-1, required=True)
@on_option
@where_option
@tols_option
@click.option(
    "--degree", type=int, help="The degree of every spline. By default each layer gets its best."
)
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write the KAN to this file.")
@click.option("--plot", type=click.Path(path_type=Path), help="Draw its nodes and edges.")
@json_option
@idle_seed_option
def compile_command(
    formulas: tuple[str, ...],
    ranges: tuple[str, ...],
    where: tuple[str, ...],
    tol: _Tolerance,
    degree: int | None,
    output: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Compile formulas into a KAN, made of sums of splines, with a proved error bound.

    Several formulas give one KAN with several outputs. @FILE reads a formula from a file.

    \b
    netwright kan compile "exp(-x^2/2)*sin(3*y)" --on x=-2:2 --on y=0:pi --tol 1e-6 -o f.kan
    """
    from netwright.formula.box import parse_box

    if tol is None:
        raise InputError("no tolerance is given; give `tol`")
    if plot is not None:
        from netwright.reports.figures import figure_format, save_figure

        figure_format(plot)
    texts, box = list(map(formula_text, formulas)), parse_box(ranges)
    with steps() as show:
        kan = netwright.kan.compile(texts, box, tol, where=where, degree=degree, progress=show)
        if plot is not None:
            save_figure(kan.plot(), plot)
        if output is not None:
            kan.save(output)
    assert kan.certificate is not None
    facts = _claim(kan.certificate, tol, output) | {
        "formulas": texts,
        "width": kan.width,
        "degrees": [layer.degree for layer in kan.layers],
        "intervals": [layer.intervals for layer in kan.layers],
        "coefficients": kan.coefficients,
        "plot": plot and str(plot),
    }
    sizes = (
        f"width {list(kan.width)}, degrees {facts['degrees']}, intervals {facts['intervals']}, "
        f"{kan.coefficients:,} coefficients"
    )
    click.echo(json.dumps(facts) if as_json else _words(facts, kan.certificate, sizes))


@command.command("convert")
@click.argument("source", metavar="FILE", type=click.Path(path_type=Path))
@on_option
@where_option
@tols_option
@dtype_option
@click.option("--depth", type=int, help="The most hidden layers.")
@click.option("--width", type=int, help="The most units in a hidden layer.")
@minimize_option
@onnx_output()
@json_option
@idle_seed_option
def convert_command(
    source: Path,
    ranges: tuple[str, ...],
    where: tuple[str, ...],
    tol: _Tolerance,
    dtype: str,
    depth: int | None,
    width: int | None,
    minimize: "Objective",
    output: str | None,
    as_json: bool,
) -> None:
    """Turn a KAN into a ReLU network that is proved to stay near it.

    FILE comes from kan compile, or from netwright.kan.from_pykan(model).save("model.kan") in
    Python. pykan's checkpoints are pickles, and are never opened. A compiled KAN has its own box.

    \b
    netwright kan convert model.kan --on x=-1:1 --on y=-1:1 --tol 1e-3 -o net.onnx
    """
    from netwright.formula.box import parse_box

    kan, box = netwright.kan.load(source), parse_box(ranges) if ranges else None
    options: dict[str, Any] = {"dtype": dtype, "depth": depth, "width": width, "minimize": minimize}
    with steps() as show:
        network = netwright.kan.to_network(
            kan, box, tol, where=where or None, progress=show, **options
        )
        if output is not None:
            netwright.save(network, output)
    assert network.certificate is not None
    facts = _claim(network.certificate, tol, output) | {
        **size_facts(network),
        "switching": network.switching,
        "has_proof": network.certificate.proof is not None,
        "source_width": kan.width,
        "source_coefficients": kan.coefficients,
    }
    sizes = (
        "depth {depth}, width {width:,}, {units:,} units ({switching:,} switching), "
        "{weights:,} weights"
    ).format(**facts)
    words = _words(facts, network.certificate, sizes, " against the KAN")
    click.echo(json.dumps(facts) if as_json else words)


def _claim(
    certificate: "Certificate", tol: _Tolerance, output: Path | str | None
) -> dict[str, Any]:
    return {
        "domain": dict(certificate.domain),
        "dtype": "float64",
        "error_bound": certificate.error_bound,
        "error_bounds": certificate.error_bounds,
        "evidence": certificate.evidence,
        "where": certificate.where,
        "singularities": certificate.singularities,
        "clamped": certificate.clamped,
        "scope": scope_words(certificate.where, bool(certificate.clamped)),
        "tol": tol,
        "file": output and str(output),
    }


def _words(facts: dict[str, Any], claim: "Certificate", sizes: str, against: str = "") -> str:
    by_output = isinstance(facts["tol"], list)
    lines = claim_lines(claim, facts["dtype"], by_output=by_output, against=against)
    written = written_words(facts["file"], facts.get("plot"))
    return "\n".join([*lines, *caveat_lines(claim), sizes, written])
