"""`netwright rom export`: a reduced model as ONNX."""

import json

import click

from netwright.cli.options import json_option
from netwright.progress import steps


@click.command("export")
@click.argument("file", metavar="MODEL")
@click.option("-o", "--output", metavar="FILE", required=True, help="The ONNX file.")
@json_option
def command(file: str, output: str, as_json: bool) -> None:
    """Write a model as one ONNX network, from x, t and the parameters to u.

    \b
    netwright rom export model.nwr -o model.onnx
    """
    from netwright import rom
    from netwright.network.summary import shown_list
    from netwright.rom.exporting.fitted import column_names

    model = rom.load(file)
    with steps() as show:
        show("compiling")
        network = rom.export(model, output)
    if isinstance(model, rom.FittedModel):
        inputs, outputs = column_names(model)
    else:
        inputs, outputs = list(model.domain), ["u"]
    sizes = {key: network and getattr(network, key) for key in ("depth", "width", "units")}
    facts = {"inputs": inputs, "outputs": outputs, **sizes, "file": output}
    kind = "standard ONNX operators"
    if network is not None:
        kind = (
            f"{network.units:,} ReLU and step units, depth {network.depth}, width {network.width}"
        )
    results = outputs[0] if len(outputs) == 1 else f"({shown_list(outputs)})"
    words = f"wrote {output}: ({', '.join(inputs)}) -> {results} in float64; {kind}"
    click.echo(json.dumps(facts) if as_json else words)
