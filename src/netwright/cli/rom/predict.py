"""`netwright rom predict`: a reduced model's solutions at new parameters."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netwright.cli.options import decimal_option, json_option, sheet_option
from netwright.errors import InputError, listed

if TYPE_CHECKING:
    from netwright.rom.predictions.predicted import Predicted


@click.command("predict")
@click.argument("file", metavar="MODEL")
@click.argument("queries", metavar="PARAMS")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    required=True,
    help="An .npz with the solutions as `u`, .csv, .nc, or for ParaView .vtu, .pvd or .xdmf.",
)
@click.option(
    "--points",
    type=click.IntRange(2, 10**7),
    help="Use this many equally spaced points an axis, ends included.  "
    "[default: the training grid or mesh, or 1024]",
)
@json_option
@decimal_option
@sheet_option
def command(
    file: str,
    queries: str,
    output: str,
    points: int | None,
    as_json: bool,
    decimal: str | None,
    sheet: str | None,
) -> None:
    """Evaluate a model at each row of a table or an .npy file, time first.

    The table is text or .xlsx; give - to read standard input. Several rows to a .vtu give
    numbered files and a .pvd that lists them.

    \b
    netwright rom predict model.nwr params.csv -o out.npz
    netwright rom predict model.nwr params.csv -o out.xdmf
    """
    from netwright import rom
    from netwright.cli.printing import json_ready
    from netwright.progress import steps
    from netwright.rom.predictions.predicted import Predicted
    from netwright.rom.predictions.writing import stacked_shape, writer_of
    from netwright.rom.snapshots.reading import read_params

    write, model = writer_of(output), rom.load(file)
    params = read_params(
        queries, len(model.ranges), model.param_names, decimal=decimal, sheet=sheet
    )
    with steps() as show, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", rom.OutsideRangeWarning)
        show("predicting")
        predicted = Predicted.of(model, params, points and _spaced(model.x, points))
        files = write(predicted, output)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        click.echo(f"warning: {message}", err=True)

    errors = model.error_at(params) if isinstance(model, rom.FittedModel) else None
    facts = {
        "queries": len(params),
        "outside_range": any(warning.category is rom.OutsideRangeWarning for warning in caught),
        "shape": stacked_shape(predicted),
        "estimated_error": model.estimated_error,
        "largest_error": None if errors is None else errors.max(),
        "errors": errors,
        "evidence": "estimated",
        "file": files[0],
        "files": files,
    }
    click.echo(json.dumps(json_ready(facts)) if as_json else _words(facts, predicted))


def _spaced(x: Any, points: int) -> Any:
    """Equally spaced points in place of each axis of a model's `x`."""
    import numpy as np

    if isinstance(x, tuple):
        return tuple(_spaced(axis, points) for axis in x)
    if x is None:
        raise InputError("this model is of scalars, which lie at no point; leave out `points`")
    if x.ndim > 1:
        raise InputError(
            "this model is on a mesh, which has no axes to divide; leave out `points`, and if you "
            "need a grid, apply ParaView's Resample To Image to the result"
        )
    return np.linspace(x[0], x[-1], points)


def _words(facts: dict[str, Any], predicted: "Predicted") -> str:
    first, *others = facts["files"]
    count, lines = facts["queries"], []
    if facts["errors"] is not None:
        worst = f" in row {facts['errors'].argmax() + 1}, the worst of {count}" * (count > 1)
        lines.append(f"estimated: relative L2 error {facts['largest_error']:.2g}{worst}")
    if Path(first).suffix.lower() in (".npz", ""):
        return "\n".join([*lines, f"wrote {first}: u has the shape {facts['shape']}"])
    files = " and ".join([first, " to ".join(others[:1] + others[1:][-1:])]) if others else first
    fields = listed([field.name for field in predicted.form.fields])
    lines.append(f"wrote {files}: {fields} for {count} {'query' if count == 1 else 'queries'}")
    if not predicted.has_times and Path(first).suffix.lower() != ".csv":
        name = listed(predicted.param_names[:1])
        lines.append(f"  the steps are counted from 0, since {name} does not rise from row to row")
    return "\n".join(lines)
