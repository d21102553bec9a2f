"""`netwright report`: one page about a network or a reduced model."""

import json

import click

import netwright
from netwright.cli.options import idle_seed_option, json_option, on_option
from netwright.progress import steps


@click.command("report")
@click.argument("file", metavar="FILE")
@click.option("-o", "--output", metavar="PAGE.html", required=True, help="The page to write.")
@on_option
@click.option(
    "--timeout",
    type=float,
    default=20.0,
    show_default=True,
    help="Seconds for building the networks or models to compare with; 0 builds none.",
)
@json_option
@idle_seed_option
def command(file: str, output: str, ranges: tuple[str, ...], timeout: float, as_json: bool) -> None:
    """Write one HTML page, which works offline, about a network or a reduced model.

    A network is drawn on its certificate's box. If it has none, give one with --on.

    \b
    netwright report f.onnx -o f.html
    netwright report model.nwr -o model.html
    """
    from netwright.formula.box import parse_box

    domain = parse_box(ranges) if ranges else None
    with steps() as show:
        netwright.report(file, output, domain=domain, timeout=timeout, progress=show)
    click.echo(json.dumps({"source": file, "file": output}) if as_json else f"wrote {output}")
