"""`netwright landscape teacher-student`: how often gradient descent gets stuck."""

import json
from typing import TYPE_CHECKING, Any

import click

from netwright.cli.options import json_option, seed_option
from netwright.cli.workers import workers, workers_options
from netwright.progress import steps

if TYPE_CHECKING:
    from netwright.landscape.teacher.experiment import TeacherRuns


@click.command("teacher-student")
@click.option("--teacher", type=int, required=True, help="The teacher's units, and the inputs.")
@click.option("--width", type=int, help="The student's units.  [default: the teacher's]")
@click.option("--runs", type=int, default=200, show_default=True, help="How many random starts.")
@click.option("--step", type=float, default=0.1, show_default=True, help="The step size.")
@click.option(
    "--max-steps",
    type=int,
    default=1_000_000,
    show_default=True,
    help="A run still going after so many steps is reported as unfinished.",
)
@workers_options
@click.option("--plot", metavar="FILE", help="Draw where runs end, as .png, .svg, .pdf or .jpg.")
@json_option
@seed_option
def command(
    teacher: int,
    width: int | None,
    runs: int,
    step: float,
    max_steps: int,
    jobs: int | None,
    scheduler: str | None,
    plot: str | None,
    as_json: bool,
    seed: int,
) -> None:
    """Count the runs of gradient descent that miss a ReLU teacher.

    The loss is half the exact mean squared error on Gaussian inputs. A run stops when every
    unit's gradient is below 1e-7 or the loss below 1e-6, and is stuck if its loss is then above
    1e-3.

    \b
    netwright landscape teacher-student --teacher 10 --width 10 --runs 200
    """
    from netwright.landscape.teacher.experiment import teacher_student

    if plot is not None:
        from netwright.reports.figures import figure_format, save_figure
        from netwright.reports.teacher import draw_runs

        figure_format(plot)
    width = teacher if width is None else width
    with workers(jobs, scheduler) as executor, steps() as show:
        found = teacher_student(
            teacher,
            width,
            runs,
            seed=seed,
            step=step,
            max_steps=max_steps,
            executor=executor,
            progress=show,
        )
    if plot is not None:
        save_figure(draw_runs(found), plot)
    facts = _facts(found) | {"plot": plot}
    click.echo(json.dumps(facts, allow_nan=False) if as_json else _words(facts))


def _facts(found: "TeacherRuns") -> dict[str, Any]:
    import numpy as np

    from netwright.landscape.teacher.experiment import LEVEL

    return {
        "teacher": found.teacher,
        "width": found.width,
        "runs": len(found.runs),
        "seed": found.seed,
        "step": found.step,
        "max_steps": found.max_steps,
        "stuck_share": found.stuck_share,
        "stuck_interval": found.stuck_interval,
        "interval_level": LEVEL,
        "interval_method": "Clopper-Pearson",
        "evidence": "estimated",
        **found.counts,
        "best_loss": found.best_loss,
        "above_best_share": found.above_best_share,
        "median_steps": float(np.median(found.steps)),
        "most_steps": int(found.steps.max()),
    }


def _words(facts: dict[str, Any]) -> str:
    lo, hi = facts["stuck_interval"]
    lines = [
        f"stuck: {facts['stuck']:,} of {facts['runs']:,} runs, {facts['stuck_share']:.1%} "
        f"(estimated; exact {facts['interval_level']:.0%} interval {lo:.2%} to {hi:.2%})",
        f"solved: {facts['solved']:,}",
    ]
    if facts["unfinished"]:
        lines.append(
            f"unfinished: {facts['unfinished']:,} after {facts['max_steps']:,} steps; "
            f"raise --max-steps"
        )
    if facts["diverged"]:
        lines.append(
            f"diverged: {facts['diverged']:,}; the step {facts['step']:g} is "
            f"too long for this width, try --step {min(facts['step'] / 2, 2 / facts['width']):.2g}"
        )
    if facts["unfinished"] or facts["diverged"]:
        lines.append("runs that met no stopping rule count as stuck only in the interval's top")
    lines.append(f"steps: median {facts['median_steps']:,.0f}, most {facts['most_steps']:,}")
    if facts["width"] < facts["teacher"] and facts["stuck"]:
        lines.append(
            f"a narrower student cannot match the teacher, so even its optimum counts as stuck: "
            f"{facts['above_best_share']:.1%} of runs stopped more than 1e-3 above the best loss "
            f"found, {facts['best_loss']:.4g}"
        )
    if facts["plot"]:
        lines.append(f"wrote {facts['plot']}")
    return "\n".join(lines)
