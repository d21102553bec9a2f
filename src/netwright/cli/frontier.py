"""`netwright frontier`: what can be built at each depth, and what cannot."""

import json
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import netwright
from netwright.cli.options import (
    FormulaCommand,
    dtype_option,
    formula_text,
    json_option,
    on_option,
    seed_option,
    tol_option,
    where_option,
)
from netwright.cli.printing import right_aligned, scope_words
from netwright.cli.workers import workers, workers_options
from netwright.progress import steps
from netwright.rigor.decimals import rounded_up

if TYPE_CHECKING:
    from netwright.compiler.frontier import Frontier, Point
    from netwright.compiler.lower.result import Norm

_NORMS = {
    "sup": "everywhere",
    "l2": "in root mean square over the box",
    "l1": "in mean absolute error over the box",
}


@click.command("frontier", cls=FormulaCommand)
@click.argument("formulas", metavar="FORMULA...", nargs=-1, required=True)
@on_option
@where_option
@tol_option
@dtype_option
@click.option(
    "--norm",
    type=click.Choice(list(_NORMS)),
    default="sup",
    show_default=True,
    help="The error that the lower bounds are for: largest, root mean square, or mean absolute.",
)
@click.option("--max-depth", type=int, help="The last depth to list.")
@click.option("--train", is_flag=True, help="Also train a PyTorch network of each shape.")
@workers_options
@click.option("--plot", metavar="FILE", help="Draw the frontier, as .png, .svg, .pdf or .jpg.")
@json_option
@seed_option
def command(
    formulas: tuple[str, ...],
    ranges: tuple[str, ...],
    where: tuple[str, ...],
    tol: float,
    dtype: str,
    norm: "Norm",
    max_depth: int | None,
    train: bool,
    jobs: int | None,
    scheduler: str | None,
    plot: str | None,
    as_json: bool,
    seed: int,
) -> None:
    """List the smallest network at each depth, and a proved lower bound.

    \b
    netwright frontier "exp(x)" --on x=0:1 --tol 1e-6 --plot frontier.png
    """
    from netwright.formula.box import parse_box

    if not train and (jobs is not None or scheduler is not None):
        raise click.UsageError(
            "--jobs and --scheduler share out the training, so they need --train."
        )
    if plot is not None:
        from netwright.reports.figures import figure_format, save_figure
        from netwright.reports.frontier import draw_frontier

        figure_format(plot)
    with workers(jobs, scheduler) as executor, steps() as show:
        found = netwright.frontier(
            [formula_text(text) for text in formulas],
            parse_box(ranges),
            tol,
            where=where,
            dtype=dtype,
            norm=norm,
            max_depth=max_depth,
            train=train,
            seed=seed,
            executor=executor,
            progress=show,
        )
    if plot is not None:
        save_figure(draw_frontier(found), plot)
    facts = _facts(found) | {"dtype": dtype, "plot": plot}
    click.echo(json.dumps(facts) if as_json else _words(facts, train))


def _facts(found: "Frontier") -> dict[str, Any]:
    bound = found.bound
    return {
        "formulas": found.formulas,
        "domain": found.domain,
        **({"where": found.where} if found.where else {}),
        "tol": bound.tol,
        "norm": bound.norm,
        "lower_bound": {
            "pieces": bound.pieces,
            "output": bound.output,
            "line": bound.line,
            "kinks": bound.kinks,
            "regions": [asdict(each) for each in bound.regions],
            "evidence": "proved",
        },
        "points": [_point(p) | {"argument": bound.argument(p.depth)} for p in found.points],
    }


def _point(point: "Point") -> dict[str, Any]:
    network = point.network
    certificate = None if network is None else network.certificate
    return {
        "depth": point.depth,
        "units": point.units,
        "units_at_least": point.units_at_least,
        "width": None if network is None else network.width,
        "switching": None if network is None else network.switching,
        "error_bound": certificate and certificate.error_bound,
        "evidence": certificate and certificate.evidence,
        "clamped": certificate and certificate.clamped,
        "trained": point.trained and asdict(point.trained),
    }


def _words(facts: dict[str, Any], has_training: bool) -> str:
    points = facts["points"]
    rows = [["depth", "units", "at least", "by", "width", "error <="]]
    rows[0] += ["trained error"] * has_training
    for point in points:
        counts = (point[key] for key in ("depth", "units", "units_at_least", "width"))
        rows.append(["-" if count is None else f"{count:,}" for count in counts])
        rows[-1].insert(3, point["argument"])
        rows[-1].append("-" if point["units"] is None else rounded_up(point["error_bound"]))
        if has_training:
            rows[-1].append(f"{point['trained']['max_error']:.2g}" if point["trained"] else "-")
    lines = right_aligned(rows)
    bound, is_sup = facts["lower_bound"], facts["norm"] == "sup"
    start, end = map(_place, bound["line"])
    norm = _NORMS[facts["norm"]]
    if where := facts.get("where", ()):
        norm = "on the domain" if is_sup else norm.replace("the box", "the domain")
    lines += [
        "",
        f"proved: a ReLU network within {facts['tol']:g} {norm} has at least "
        f"{bound['pieces']:,} linear piece{'s' * (bound['pieces'] != 1)} on "
        f"{'the line' if is_sup else 'a line parallel to that'} from {start} to {end}",
    ]
    if any(point["argument"] == "kinks" for point in points):
        lines.append(
            f"proved: it has {bound['kinks']:,} kinks, as rises on one line and falls on another"
        )
    if any(point["argument"] == "volume" for point in points):
        lines += [
            f"proved: by their volume, it has at least "
            f"2^{math.floor(10 * each['log2_count']) / 10} linear regions "
            f"in {each['dimension']:,} dimensions"
            for each in bound["regions"]
        ]
    if any(point["units"] is not None for point in points):
        is_clamped = any(point["clamped"] for point in points)
        scope = scope_words(where, is_clamped)
        lines.append(f"proved: each error bound {scope}, {facts['dtype']} rounding included")
    if trained := next((point["trained"] for point in points if point["trained"]), None):
        lines.append(
            f"estimated: trained errors are the largest on {trained['samples']:,} samples, "
            f"after {trained['steps']:,} steps"
        )
    if any("-" in row for row in rows):
        lines.append("-: nothing was built" + ", or it is too large to train" * has_training)
    if facts["plot"]:
        lines.append(f"wrote {facts['plot']}")
    return "\n".join(lines)


def _place(point: tuple[float, ...]) -> str:
    return f"({', '.join(f'{value:.6g}' for value in point[:6])}{', ...' * (len(point) > 6)})"
