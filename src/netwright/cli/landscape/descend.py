"""`netwright landscape descend`: walk a network downhill on a data set."""

import json
from typing import Any

import click

import netwright
from netwright.cli.landscape.data import read_data, target_option, x_option
from netwright.cli.options import decimal_option, idle_seed_option, json_option, sheet_option
from netwright.errors import InputError, listed


@click.command("descend")
@click.argument("network_file", metavar="NET.onnx")
@click.argument("data_file", metavar="DATA.csv")
@target_option
@x_option
@click.option(
    "--loss",
    type=click.Choice(["square", "cross-entropy"]),
    default="square",
    show_default=True,
    help="For cross-entropy the outputs are logits, and the targets classes or probabilities.",
)
@click.option("--bias/--no-bias", default=None, help="Whether biases may move; by default they do.")
@click.option("-o", "--output", metavar="FILE", help="Write the end of the path as ONNX.")
@click.option("--plot", metavar="FILE", help="Draw the loss and the weights along the path.")
@sheet_option
@decimal_option
@json_option
@idle_seed_option
def command(
    network_file: str,
    data_file: str,
    targets: tuple[str, ...],
    columns: tuple[str, ...],
    loss: str,
    bias: bool | None,
    output: str | None,
    plot: str | None,
    sheet: str | None,
    decimal: str | None,
    as_json: bool,
) -> None:
    """Walk a network to the optimum on a path whose loss never rises.

    \b
    netwright landscape descend net.onnx data.csv --target y -o best.onnx --plot path.png
    """

    if not targets:
        raise InputError("name the column to predict, as in --target y")
    if plot is not None:
        from netwright.reports.descent import draw_descent
        from netwright.reports.figures import figure_format, save_figure

        figure_format(plot)
    network = netwright.load(network_file)
    if len(targets) != len(network.outputs) and (loss == "square" or len(targets) > 1):
        raise InputError(
            f"the network has {len(network.outputs)} output(s), but --target names {len(targets)} "
            "column(s); give it once for each output"
        )
    data = read_data(data_file, targets, columns, decimal, sheet, network.inputs, network.outputs)
    path = netwright.landscape.descent_path(network, data.x, data.y, loss=loss, bias=bias)
    if plot is not None:
        save_figure(draw_descent(path), plot)
    if output is not None:
        netwright.save(path(1), output)
    facts = {
        "rows": len(data.x),
        "inputs": data.inputs,
        "targets": data.targets,
        "loss": loss,
        "start_loss": path.loss(0),
        "end_loss": path.loss(1),
        "is_global": path.is_global,
        "reason": path.reason,
        "bias": path.bias,
        "stages": path.stages,
        "evidence": "computed",
        "file": output,
        "plot": plot,
    }
    click.echo(json.dumps(facts) if as_json else _words(facts))


def _words(facts: dict[str, Any]) -> str:
    inputs = listed(facts["inputs"], most=12)
    lines = [
        f"{facts['rows']:,} rows: ({inputs}) -> ({', '.join(facts['targets'])})",
        f"{facts['loss']} loss: {facts['start_loss']:.6g} at the start, "
        f"{facts['end_loss']:.6g} at the end",
        f"path: {'; '.join(facts['stages']) or 'the start is already the end'}",
        "The end is a global minimum. " * facts["is_global"] + facts["reason"],
    ]
    return "\n".join(lines + [f"wrote {name}" for name in (facts["file"], facts["plot"]) if name])
