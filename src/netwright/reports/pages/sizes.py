"""A reduced model's error against its size, beside POD's."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from netwright.arrays import Floats
from netwright.network.summary import shown
from netwright.parallel import until_deadline
from netwright.reports.pages.charts import HUGE, Chart, chart, new_axes
from netwright.reports.pages.searches import model_sizes
from netwright.reports.pages.states import affordable_solutions
from netwright.reports.reduced import draw_errors
from netwright.rom.equations.model import EquationModel
from netwright.rom.model import FittedModel
from netwright.rom.summary import equation_formulas

_TESTS, _SNAPSHOTS, _MODES = 100, 1200, 2 ** np.arange(8)
_FLOOR = 1e-17  # a log axis has no 0


@dataclass(frozen=True)
class Sizes:
    chart: Chart
    notes: list[str]
    unit: str
    rows: list[tuple[str, int, float]]  # method, size, error


def fitted_sizes(model: FittedModel) -> Sizes:
    """What the fit measured, which its file keeps."""
    axes, errors = new_axes(), model._errors
    draw_errors(axes, model)
    axes.set_title("")
    source = f" from {errors.trajectories:,} trajectories" * bool(errors.trajectories)
    notes = [
        f"This model is POD itself, with the identity for its map. Its error is {errors.total:.2g}."
        if model.method == "pod"
        else f"This model's error is {errors.total:.2g}, and that of POD with as many "
        f"coefficients is {errors.pod:.2g}.",
        f"Errors are means of ‖prediction − u‖ / ‖u‖ over {errors.held_out:,} held-out snapshots"
        f"{source}, as the fit recorded them. They are estimated, not proved. The reduction "
        f"leaves {errors.reduction:.2g}, and the regression over the parameters "
        f"{model.regression_error:.2g}; the two add in squares, and more snapshots shrink the "
        "second.",
    ]
    rows = [(model.method, *point) for point in errors.by_size if model.method != "pod"]
    rows += [("POD", *point) for point in errors.pod_by_size]
    description = f"Error against the number of coefficients, on log axes. {notes[0]}"
    return Sizes(chart(axes, description), notes, "Coefficients", rows)


def equation_sizes(model: EquationModel, seconds: float) -> Sizes:
    """The file keeps one point. Coarser models are built, and POD is taken of its solutions."""
    pod, snapshots, size = _pod(model)
    tolerances = [model.tol * 10**k for k in range(6, 0, -1) if model.tol * 10**k < size / 2]
    problem = {"domain": model.domain, "equation": model.equation, **equation_formulas(model)}
    search = partial(model_sizes, tolerances, **problem)
    coarser, reason = until_deadline(search, seconds) if tolerances else ([], None)
    own = (model.numbers, model.estimated_error)
    coarser = [point for point in dict.fromkeys(coarser) if point != own]
    axes = new_axes()

    def draw(points: list[tuple[int, float]], look: str, **more: object) -> None:
        axes.loglog(*np.clip(points, (1, _FLOOR), HUGE).T, look, **more)

    draw(
        pod, "s-", color="tab:orange", markersize=4, label=f"POD, 1 to {2 ** (len(pod) - 1)} modes"
    )
    if coarser:
        draw([*coarser, own], "o-", color="tab:blue", label="at larger tolerances")
    draw([own], "k*", markersize=13, label="this model")
    axes.set(xlabel="numbers stored", ylabel="largest L² error in x, estimated")
    axes.grid(alpha=0.3)
    axes.legend()
    notes = [
        f"This model stores {own[0]:,} numbers beside its formulas, for an error of {own[1]:.2g}. "
        f"POD with {pod[-1][0]:,} leaves {pod[-1][1]:.2g}.",
        f"Errors are estimated, not proved. POD's modes come from {snapshots:,} of this model's "
        f"solutions on {len(model.x):,} points. Its error is the largest on {_TESTS} others, with "
        "the best coefficients for each, which no real POD model has.",
    ]
    if reason:
        reason = shown(reason, 300).rstrip(".")
        notes.append(f"Not every model at a larger tolerance was built: {reason}.")
    rows = [("larger tolerance", size, error) for size, error in coarser] + [("this model", *own)]
    rows += [("POD", *point) for point in pod]
    description = f"Error against the numbers stored, on log axes. {notes[0]}"
    return Sizes(chart(axes, description), notes, "Numbers", rows)


def _pod(model: EquationModel) -> tuple[list[tuple[int, float]], int, float]:
    """POD's sizes and errors, the snapshots that it had, and the largest norm of a solution."""
    count = int(np.clip(affordable_solutions(model), 200, _SNAPSHOTS))
    lows, highs = model.ranges.T
    u = model(np.random.default_rng(0).uniform(lows, highs, (count + _TESTS, len(lows))))
    height = float(abs(u).max()) or 1.0
    u = u / height
    modes, tests = np.linalg.svd(u[:count], full_matrices=False).Vh, u[count:]
    scale = height * math.sqrt(np.ptp(model.x) / len(model.x))

    def largest(left: Floats) -> float:
        return scale * float(np.linalg.norm(left, axis=1).max())

    points = [
        (int(k) * len(model.x), largest(tests - tests @ modes[:k].T @ modes[:k]))
        for k in _MODES
        if k <= count / 4
    ]
    return points, count, largest(tests)
