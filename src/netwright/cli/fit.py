"""`netwright fit`: the fewest straight pieces through a measured curve."""

import json
from typing import TYPE_CHECKING, Any

import click

from netwright.cli.options import (
    decimal_option,
    idle_seed_option,
    json_option,
    one_tolerance,
    onnx_output,
    read_bytes,
    sheet_option,
)
from netwright.errors import UnreachableError, naming
from netwright.rigor.decimals import rounded_up

if TYPE_CHECKING:
    from netwright.formats.tables.columns import CurveTable
    from netwright.optimize.curves.fit import CurveFit


@click.command("fit")
@click.argument("file", metavar="DATA.csv")
@click.option("--x", metavar="COLUMN", help="The input's heading, or its column's number from 1.")
@click.option("--y", metavar="COLUMN", help="The output's. Two columns of numbers need neither.")
@one_tolerance("The largest absolute error allowed at any row.")
@click.option("--pieces", type=int, help="In place of --tol: the most pieces to use.")
@click.option(
    "--depth", type=int, default=1, help="Hidden layers: 1, or 2 for about 3*sqrt(pieces) units."
)
@onnx_output()
@click.option("--plot", metavar="FILE", help="Draw the rows, the fit and its errors.")
@sheet_option
@decimal_option
@json_option
@idle_seed_option
def command(
    file: str,
    x: str | None,
    y: str | None,
    tol: float | None,
    pieces: int | None,
    depth: int,
    output: str | None,
    plot: str | None,
    sheet: str | None,
    decimal: str | None,
    as_json: bool,
) -> None:
    """Fit the fewest continuous straight pieces to a measured curve.

    With --tol they pass within the tolerance of every row, and of the straight lines between
    neighbouring rows; with --pieces they have the least largest error. The table is text or
    .xlsx; give - to read standard input.

    \b
    netwright fit pump.csv --x flow --y head --tol 0.05 -o pump.onnx
    netwright fit pump.xlsx --pieces 4 --plot pump.png
    """
    from netwright.formats.tables.columns import read_curve
    from netwright.optimize.curves.fit import check_goal, fit_curve
    from netwright.optimize.curves.rows import ConflictError

    check_goal(tol, pieces, depth)
    if plot is not None:
        from netwright.reports.curve import draw_curve
        from netwright.reports.figures import figure_format, save_figure

        figure_format(plot)
    source = "standard input" if file == "-" else file
    table = read_curve(read_bytes(file), x, y, source=source, decimal=decimal, sheet=sheet)
    try:
        with naming(source):
            curve = fit_curve(table.x, table.y, tol, pieces=pieces, depth=depth, names=table.names)
    except ConflictError as error:
        lines = table.lines()[error.pairs].tolist()
        raise UnreachableError(f"{source}: {error.describe('lines', lines)}") from None
    if plot is not None:
        save_figure(draw_curve(curve, table.x, table.y, table.headings, tol), plot)
    if output is not None:
        from netwright.formats.files import save

        save(curve.network, output)
    facts = _facts(curve, table) | {"tol": tol, "file": output, "plot": plot}
    click.echo(json.dumps(facts) if as_json else _words(facts, pieces, depth))


def _facts(curve: "CurveFit", table: "CurveTable") -> dict[str, Any]:
    network = curve.network
    assert network.certificate is not None
    return {
        "inputs": network.inputs,
        "outputs": network.outputs,
        "rows": len(table.x),
        "domain": dict(network.certificate.domain),
        "pieces": curve.pieces,
        "pieces_at_least": curve.pieces_at_least,
        "units": network.units,
        "depth": network.depth,
        "max_error": curve.error,
        "error_bound": curve.error,
        "evidence": network.certificate.evidence,
        "method": network.certificate.method,
        "breakpoints": list(zip(curve.x.tolist(), curve.y.tolist(), strict=True)),
    }


def _words(facts: dict[str, Any], asked: int | None, depth: int) -> str:
    ((name, (low, high)),) = facts["domain"].items()
    count, least = facts["pieces"], facts["pieces_at_least"]
    if asked is not None:
        claim = "the least error for so many" if count == asked else f"{asked:,} would do no better"
    elif count == least:
        claim = f"the fewest within {facts['tol']!r}"
    else:
        claim = f"{least:,} would do but for rounding, so a slightly larger --tol may save some"
    lines = [
        f"{facts['outputs'][0]} against {name} on [{low:.15g}, {high:.15g}]",
        f"{count:,} piece{'s' * (count != 1)}: {claim}",
        f"error <= {rounded_up(facts['max_error'])} at each of {facts['rows']:,} rows, rounding "
        f"included, and along the straight lines between them",
        f"wrote {facts['file']}"
        if facts["file"]
        else "no network written; give -o FILE to save it",
    ]
    if depth == 2:
        layers = (
            "two layers"
            if facts["depth"] == 2
            else "one layer; two would take as many, or round too much"
        )
        lines.insert(2, f"{facts['units']:,} unit{'s' * (facts['units'] != 1)} in {layers}")
    return "\n".join(lines + [f"drew {facts['plot']}"] * bool(facts["plot"]))
