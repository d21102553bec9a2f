"""`netwright rom widths`: whether a linear model can work."""

import json
import zipfile
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

import click
from click.core import ParameterSource

from netwright.cli.options import json_option
from netwright.cli.progress import steps
from netwright.cli.rom.equation_options import built, equation_options
from netwright.cli.rom.snapshot_options import snapshot_options
from netwright.cli.rom.width_words import described
from netwright.errors import InputError, UnreachableError

if TYPE_CHECKING:
    from netwright.rom import Widths

_PROBLEM = ("equation", "speed", "initial", "velocity", "ranges")
_ACCURACY = 1e-4  # of the model that is built when no tolerance is given


@click.command("widths")
@click.argument("file", metavar="[SNAPSHOTS|MODEL]", required=False)
@click.option(
    "--tol",
    type=float,
    help="Count the modes that bring every snapshot within this absolute L2 error.  "
    "[default: four, from 10% of the snapshots' spread down]",
)
@click.option("--plot", metavar="FILE", help="Draw the widths, as .png, .svg, .pdf or .jpg.")
@click.option(
    "--values",
    type=click.Choice(["cells", "points"], case_sensitive=False),
    help="Whether the snapshots hold cell averages or point values.  "
    "[default: points, unless the grid lists cell edges]",
)
@click.option("--periodic", is_flag=True, help="The domain closes on itself.")
@snapshot_options
@equation_options
@json_option
def command(
    file: str | None,
    tol: float | None,
    plot: str | None,
    values: Literal["cells", "points"] | None,
    periodic: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Say whether a linear model can work, from the Kolmogorov N-widths.

    The N-width is the least L2 error, on the worst snapshot, of any N modes. SNAPSHOTS is a file
    as `rom fit` reads it. A MODEL from `rom build`, or an equation, also gets the lower bounds
    for linear models and for shallow networks.

    \b
    netwright rom widths snapshots.npz --tol 1e-2 --plot widths.png
    netwright rom widths --speed m --initial "step(-x)" --on x=0:1 --on t=0:1 --on m=0:1
    """
    from netwright import rom

    if plot is not None:
        from netwright.reports.figures import figure_format, save_figure
        from netwright.reports.widths import draw_widths

        figure_format(plot)
    with steps() as show:
        show("reading" if file else "following the characteristics")
        source = _source(file, tol, options)
        widths = rom.widths(source, values=values, periodic=periodic, tol=tol, progress=show)
    if plot is not None:
        save_figure(draw_widths(widths), plot)
    if as_json:
        click.echo(json.dumps({**_facts(widths), "plot": plot}))
    else:
        click.echo("\n".join(described(widths) + [f"wrote {plot}"] * (plot is not None)))


def _facts(widths: "Widths") -> dict[str, Any]:
    lists = ("lower", "upper", "continuum_lower", "continuum_upper")
    return {
        **asdict(widths),
        "n": list(widths.n),
        **{key: getattr(widths, key).tolist() for key in lists},
        "evidence": "computed",
        **{f"{key}_evidence": "estimated" for key in ("continuum", "rate", "laws")},
    }


def _source(file: str | None, tol: float | None, options: dict[str, Any]) -> Any:
    """The snapshots or the model in `file`, or else the model of the equation in `options`."""
    from netwright import rom
    from netwright.formula.box import checked_tolerance

    context = click.get_current_context()
    given = {key for key in options if context.get_parameter_source(key) != ParameterSource.DEFAULT}
    problem = {key: options.pop(key) for key in _PROBLEM}
    if (file is None) == given.isdisjoint(problem):
        raise InputError(
            "Give either a file of snapshots or a model, or an equation with --speed, --initial "
            "and --on."
        )
    if file is not None and not _is_model(file):
        return rom.read_snapshots(file, **options)
    if stray := sorted(given.intersection(options)):
        raise InputError(f"--{stray[0]} applies to a file of snapshots only. Leave it out.")
    if file is not None:
        return rom.load(file)
    accuracy = _ACCURACY if tol is None else checked_tolerance(tol) / 10
    with suppress(UnreachableError):
        return built(accuracy, **problem)
    return built(10 * accuracy, **problem)


def _is_model(file: str) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return "header.json" in archive.namelist()
    return file.lower().endswith(".nwr")
