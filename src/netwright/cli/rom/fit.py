"""`netwright rom fit`: a reduced model from snapshots."""

import json
import os
import sys
from dataclasses import asdict
from typing import Any, Literal

import click

from netwright.cli.options import json_option, seed_option
from netwright.cli.rom.options import snapshot_options, values_option
from netwright.cli.workers import workers, workers_options
from netwright.progress import steps


@click.command("fit")
@click.argument("files", metavar="SNAPSHOTS...", nargs=-1, required=True)
@click.option(
    "-o", "--output", metavar="FILE", required=True, help="The model file, such as model.nwr."
)
@values_option
@click.option("--periodic", is_flag=True, help="What leaves on one side enters on the other.")
@click.option("--tol", type=float, help="Take the smallest model with this mean relative L2 error.")
@click.option("--plot", metavar="FILE", help="Draw the fit, as .png, .svg, .pdf or .jpg.")
@snapshot_options
@workers_options
@json_option
@seed_option
def command(
    files: tuple[str, ...],
    output: str,
    values: Literal["cells", "points"] | None,
    periodic: bool,
    tol: float | None,
    plot: str | None,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    seed: int,
    **variables: Any,
) -> None:
    """Fit a model that predicts unseen times and parameters.

    SNAPSHOTS is .npz, .npy, .mat, HDF5, NetCDF, Zarr, CSV or .xlsx; or .xdmf, .pvd or numbered VTK
    files. An .npz holds params (n, p) with time first, u (n, *points), and the axes x (y, z) or the
    nodes x (m, d). A large set is read in chunks and thinned.

    \b
    netwright rom fit snapshots.npz -o model.nwr --values cells --plot fit.png
    """
    if "numpy" not in sys.modules:  # a fit uses one, and each idle thread takes address space
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from netwright import rom
    from netwright.rom.fitting.fit import fitted

    if plot is not None:
        from netwright.reports.figures import figure_format, save_figure
        from netwright.reports.reduced import draw_fit

        figure_format(plot)
    with steps() as show, workers(jobs, scheduler) as executor:
        show("reading")
        snapshots = rom.read_snapshots(files, **variables)
        outcome = fitted(snapshots, values, periodic, tol, seed, show, executor)
    model, thinning = outcome.model, outcome.thinning
    rom.save(model, output)
    if plot is not None:
        save_figure(draw_fit(outcome.sketch), plot)
    facts = {
        "method": model.method,
        "frames": model.frames,
        "coefficients": model.coefficients,
        "estimated_error": model.estimated_error,
        "reduction_error": model.reduction_error,
        "regression_error": model.regression_error,
        "pod_error": model.pod_error,
        "spline_error": model.spline_error,
        "noise": model._errors.noise,
        "evidence": "estimated",
        "snapshots": len(snapshots.params),
        "held_out_snapshots": model._errors.held_out,
        "held_out_trajectories": model._errors.trajectories,
        "thinned": thinning and asdict(thinning),
        "file": output,
        "plot": plot,
    }
    note = thinning.words(snapshots.u.shape) if thinning else None
    click.echo(json.dumps(facts) if as_json else _words(facts, note))


def _words(facts: dict[str, Any], thinning: str | None) -> str:
    from netwright.network.summary import counted

    held = counted(facts["held_out_snapshots"], "snapshot")
    if facts["held_out_trajectories"]:  # there are then at least two
        held = f"{facts['held_out_trajectories']} trajectories"
    size = f"{counted(facts['frames'], 'frame')}, {counted(facts['coefficients'], 'coefficient')}"
    lines = [
        f"{facts['method']}: {size}",
        f"estimated: mean relative L2 error {facts['estimated_error']:.2g}, "
        f"from {held} held out in turn",
        f"  reduction {facts['reduction_error']:.2g}, regression {facts['regression_error']:.2g} "
        f"(they add in squares)",
        f"  POD of the same size: {facts['pod_error']:.2g}",
        f"  a spline through the snapshots: {facts['spline_error']:.2g}",
    ]
    if facts["noise"] > facts["estimated_error"] / 10:
        lines.append(f"  the estimate includes white noise of {facts['noise']:.2g} in the data")
    if thinning:
        lines.append(f"thinned: {thinning}")
    elif facts["regression_error"] > max(2 * facts["reduction_error"], 1e-3):
        lines.append("  more snapshots would lower it")
    return "\n".join(
        [*lines, f"wrote {' and '.join(filter(None, (facts['file'], facts['plot'])))}"]
    )
