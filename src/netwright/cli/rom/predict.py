"""`netwright rom predict`: a reduced model's solutions at new parameters."""

import json
import warnings
from pathlib import Path
from typing import Any

import click

from netwright.cli.options import decimal_option, json_option, sheet_option
from netwright.errors import InputError


@click.command("predict")
@click.argument("file", metavar="MODEL")
@click.argument("queries", metavar="PARAMS")
@click.option(
    "-o", "--output", metavar="FILE", required=True, help="An .npz file; the solutions are `u`."
)
@click.option(
    "--points",
    type=click.IntRange(2, 10**7),
    help="Use this many equally spaced points an axis, ends included.  "
    "[default: the training grid, or 1024]",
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
    """Evaluate MODEL at each row of PARAMS, a table or an .npy file, time first.

    The table is text or .xlsx; give - to read standard input.

    \b
    netwright rom predict model.nwr params.csv -o out.npz
    """
    import numpy as np

    from netwright import rom
    from netwright.formats.atomic import write_atomically
    from netwright.rom.archive import npz_bytes
    from netwright.rom.snapshots.reading import read_params

    if Path(output).suffix.lower() not in (".npz", ""):
        raise InputError(f"cannot write {output}: predictions are saved as .npz; end the name so")
    model = rom.load(file)
    params = read_params(
        queries, len(model.ranges), model.param_names, decimal=decimal, sheet=sheet
    )
    axes = model.x if isinstance(model.x, tuple) else (model.x,)
    if points is not None:
        axes = tuple(np.linspace(axis[0], axis[-1], points) for axis in axes)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", rom.OutsideRangeWarning)
        u = model(params, None if points is None else axes[0] if len(axes) == 1 else axes)
    for warning in caught:
        click.echo(f"warning: {warning.message}", err=True)

    arrays: dict[str, Any] = dict(zip("xy", axes, strict=False)) | {"params": params}
    fields = u if isinstance(u, dict) else {"u": u}
    arrays |= {f"field_{name}" if name in arrays else name: field for name, field in fields.items()}
    if "u" not in arrays:
        arrays["u"] = np.stack(list(fields.values()), 1)
    write_atomically(output, [npz_bytes(arrays)])
    facts = {
        "queries": len(params),
        "outside_range": any(warning.category is rom.OutsideRangeWarning for warning in caught),
        "shape": arrays["u"].shape,
        "estimated_error": model.estimated_error,
        "evidence": "estimated",
        "file": output,
    }
    click.echo(
        json.dumps(facts) if as_json else f"wrote {output}: u has the shape {arrays['u'].shape}"
    )
