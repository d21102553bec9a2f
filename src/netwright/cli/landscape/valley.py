"""`netwright landscape valley`: a data set that traps a network."""

import json
from typing import Any

import click

from netwright.cli.options import json_option, seed_option
from netwright.rigor.decimals import rounded_down


@click.command("valley")
@click.option(
    "--activation",
    required=True,
    help="relu, leaky_relu, abs, sigmoid, softplus, square, or an even power such as z^4.",
)
@click.option("--inputs", type=int, required=True, help="The number of inputs.")
@click.option("--width", type=int, required=True, help="The number of hidden units.")
@click.option(
    "--barrier",
    type=float,
    help="The least climb out of the valley, and the least gain from it. By default, scale 1.",
)
@click.option(
    "-o", "--output", metavar="FOLDER", help="For data.csv, trapped.onnx and better.onnx."
)
@click.option("--overwrite", is_flag=True, help="Replace files of those names in the folder.")
@json_option
@seed_option
def command(
    activation: str,
    inputs: int,
    width: int,
    barrier: float | None,
    output: str | None,
    overwrite: bool,
    as_json: bool,
    seed: int,
) -> None:
    """Write a data set, a network trapped on it, and a better one.

    \b
    netwright landscape valley --activation relu --inputs 5 --width 3 --barrier 10 -o trap/
    """
    from netwright.formats.atomic import check_folder
    from netwright.landscape.valleys.valley import valley

    if output is not None:
        check_folder(output)
    found = valley(activation, inputs, width, barrier, seed=seed)
    if output is not None:
        found.save(output, overwrite=overwrite)
    facts = {
        "activation": found.activation,
        "inputs": inputs,
        "width": width,
        "rows": len(found.y),
        "better_loss": found.better_loss,
        "trapped_loss": found.trapped_loss,
        "barrier_loss": found.barrier_loss,
        "barrier_loss_with_biases": found.barrier_loss_with_biases,
        "gap": found.trapped_loss - found.better_loss,
        "barrier": found.barrier_loss_with_biases - found.trapped_loss,
        "scale": found.scale,
        "step": found.step,
        "folder": output,
    }
    click.echo(json.dumps(facts) if as_json else _words(facts))


def _words(facts: dict[str, Any]) -> str:
    held, free = facts["barrier_loss"], facts["barrier_loss_with_biases"]
    lines = [
        f"mean squared error on {facts['rows']:,} rows, at scale {facts['scale']:.6g}",
        f"  better   {facts['better_loss']:.8g}",
        f"  trapped  {facts['trapped_loss']:.8g}",
        f"  barrier  {held:.8g}" + f", or {free:.8g} if the biases train" * (free != held),
        f"trapped is a local minimum, {rounded_down(facts['gap'])} above better",
        f"every path to a lower loss climbs by at least {rounded_down(facts['barrier'])}, "
        "whether or not the biases train",
        f"gradient descent is stable there with steps up to {rounded_down(facts['step'])}",
    ]
    if facts["folder"] is not None:
        lines.append(f"wrote data.csv, trapped.onnx and better.onnx in {facts['folder']}")
    return "\n".join(lines)
