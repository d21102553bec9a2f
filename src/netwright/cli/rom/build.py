"""`netwright rom build`: a reduced model from an equation."""

import json
from typing import Any

import click

from netwright.cli.options import idle_seed_option, json_option
from netwright.cli.rom.options import built, equation_options
from netwright.progress import steps


@click.command("build")
@equation_options
@click.option(
    "--tol", type=float, required=True, help="The largest L2 error in x, over all t and parameters."
)
@click.option(
    "-o", "--output", metavar="FILE", required=True, help="The model file, such as model.nwr."
)
@json_option
@idle_seed_option
def command(tol: float, output: str, as_json: bool, **problem: Any) -> None:
    """Build a model from the equation, with no snapshots.

    \b
    netwright rom build --speed "1+m*sin(2*pi*x)" --initial "step(0.1-x)" \\
        --on x=0:1 --on t=0:0.7 --on m=-0.5:0.5 --tol 1e-4 -o model.nwr
    """
    from netwright import rom

    with steps() as show:
        show("following the characteristics")
        model = built(tol, **problem)
    rom.save(model, output)
    facts = {
        "equation": model.equation,
        "domain": model.domain,
        "tol": tol,
        "estimated_error": model.estimated_error,
        "evidence": "estimated",
        "numbers": model.numbers,
        "file": output,
    }
    words = (
        f"{model.equation} in ({', '.join(model.domain)}): {facts['numbers']:,} numbers\n"
        f"estimated: L2 error in x {model.estimated_error:.2g}, the largest at sampled times and "
        f"parameters\nwrote {output}"
    )
    click.echo(json.dumps(facts) if as_json else words)
