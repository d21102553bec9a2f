"""`fit`: from a user's snapshots to a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import checked_tolerance
from netwright.rom.fitting.candidate import Trial, judge
from netwright.rom.fitting.pod import pod
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.search import Limits, Progress, search
from netwright.rom.gathering import gather
from netwright.rom.model import Errors, Example, FittedModel, Layout
from netwright.rom.parts.base import draw_all
from netwright.rom.parts.grid import edges_around
from netwright.rom.queries import Parameters
from netwright.rom.regression.holdout import Holdout
from netwright.rom.regression.regressor import Regressor
from netwright.rom.regression.tuning import Tuner
from netwright.rom.sampling import check_values, sampling_of
from netwright.rom.scaling import Scaling
from netwright.rom.snapshots import Snapshots

_LIMITS = {
    1: Limits(modes=20, frames=12, clear=1e-2, enough=3e-4),
    2: Limits(modes=40, frames=36, clear=2e-2, enough=1e-3),
}
_MOST_PARAMETERS = 32
_THRIFT = 0.5  # between methods, doubling the size must divide the error by 2 to this power


def fit(
    x: Any,
    params: Any = None,
    u: Any = None,
    *,
    values: Literal["points", "cells"] | None = None,
    periodic: bool | Sequence[bool] = False,
    tol: float | None = None,
    layout: str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> FittedModel:
    """Fit a reduced model to snapshots `u` (n, nx) or (n, nx, ny) at `params` (n, p), time first.

    `x` is the grid, or (x, y); or it is all the data, as xarray or `read_snapshots` gives them.
    `values` says whether `u` holds point values or cell averages; by default points, unless the
    grid lists cell edges. `periodic` holds for all axes, or is given for each. With `tol` the
    result is the smallest model whose estimated mean relative L² error meets it, or else an
    `UnreachableError`. `progress` is called with the name of each step.
    """
    check_values(values)
    tol = None if tol is None else checked_tolerance(tol)
    snapshots = gather(x, params, u, layout=layout)
    dimensions = len(snapshots.axes)
    has_cells, wraps = sampling_of(snapshots, values, periodic)
    scaling = Scaling.of(snapshots, wraps, has_cells)
    parameters = Parameters(snapshots.params.min(0), snapshots.params.max(0), snapshots.param_names)
    edges = None
    if dimensions == 1 and has_cells:
        edges = snapshots.edges[0] if snapshots.edges else edges_around(snapshots.axes[0])
    form = Layout(snapshots.axes, edges, snapshots.field_names, snapshots.field_axis)

    # The matrices are small: more threads gain nothing, and would change the rounding.
    with threadpool_limits(1):
        problem = _problem(snapshots, scaling, parameters, form, seed)
        report = progress or (lambda step: None)
        limits = _LIMITS[dimensions]
        trials = search(problem, limits, tol, report)
        if tol is not None and min(trial.errors.min() for trial in trials) > tol:
            wider = replace(limits, modes=3 * limits.modes, frames=2 * limits.frames)
            trials = search(problem, wider, tol, report) + trials
        trial, index = _chosen(trials, tol, limits)
        errors = _errors(problem, trial, index, trials[0])

    size, full = int(trial.sizes[index]), trial.regressor
    lift = np.eye(size + 1, len(full.kernels), -1)
    parts = tuple(part.through(lift) for part in trial.candidate.parts)
    regressor = Regressor(full.centres, full.weights[:, :size].copy(), full.kernels[:size])
    examples = _examples(
        problem, draw_all(parts, trial.predicted[:, :size], problem.data.grid), scaling, parameters
    )
    return FittedModel(
        trial.candidate.method, parts, regressor, parameters, scaling, form, errors, examples
    )


def _problem(
    snapshots: Snapshots, scaling: Scaling, parameters: Parameters, form: Layout, seed: int
) -> Problem:
    if not 0 < (count := parameters.varies.sum()) <= _MOST_PARAMETERS:
        raise InputError(
            f"{count} parameters vary, and a model takes 1 to {_MOST_PARAMETERS}. "
            f"params needs a row for each snapshot and a column for each parameter."
        )
    points = parameters.scaled(snapshots.params).round(11)
    order = np.lexsort(points.T)  # by trajectory, then time
    u = snapshots.u[order].reshape(len(order), len(scaling.levels), -1)
    u -= scaling.levels[:, None]
    u /= scaling.heights[:, None]
    data = Level.of(scaling.grid(form.axes, form.edges), u)
    holdout = Holdout.of(points[order], seed)
    return Problem(data, Tuner(points[order]), holdout, -scaling.levels / scaling.heights)


def _chosen(trials: list[Trial], tol: float | None, limits: Limits) -> tuple[Trial, int]:
    options = [(trial, k) for trial in trials for k in range(len(trial.sizes))]
    if tol is None:
        eligible = [trial for trial in trials if trial.score <= trials[0].score + 1e-7]  # POD's
        best = min(eligible, key=lambda t: (t.score + 1e-6) * t.sizes[t.choice] ** _THRIFT)
        if best is trials[0] or best.sizes[best.choice] <= limits.frames:
            return best, best.choice
        allowed = min(max(1.3 * best.score, limits.enough), trials[0].score)
        small = [
            (t, i) for t, i in options if t.sizes[i] <= limits.frames and t.scores[i] <= allowed
        ]
        return min(
            small, key=lambda pair: float(pair[0].scores[pair[1]]), default=(best, best.choice)
        )
    if enough := [(t, i) for t, i in options if t.errors[i] <= tol]:
        return min(enough, key=_size_then_error)
    trial = trials[int(np.argmin([each.errors.min() for each in trials]))]
    k = int(trial.errors.argmin())
    is_regression = trial.reductions[k] < trial.errors[k] / 2
    raise UnreachableError(
        f"No model reaches {tol:g}: the least estimated error is {trial.errors[k]:.2g}, with "
        f"{trial.sizes[k]} coefficients. Raise the tolerance"
        + (", or give more snapshots: most of the error is regression." if is_regression else ".")
    )


def _size_then_error(option: tuple[Trial, int]) -> tuple[int, float]:
    trial, k = option
    return int(trial.sizes[k]), float(trial.errors[k])


def _errors(problem: Problem, trial: Trial, index: int, linear: Trial) -> Errors:
    size, data = int(trial.sizes[index]), problem.data
    if size not in linear.sizes and size < linear.sizes[-1]:
        same = judge(problem, pod(data, size), thorough=True).errors[-1]
    else:
        same = linear.errors[min(int(np.searchsorted(linear.sizes, size)), len(linear.sizes) - 1)]
    sizes = np.sqrt(((data.u[problem.holdout.rows] - problem.zeros[:, None]) ** 2).mean((0, 2)))
    return Errors(
        total=float(trial.errors[index]),
        reduction=float(trial.reductions[index]),
        pod=float(same),
        noise=float((data.noise / (sizes + 1e-300)).mean()),
        held_out=len(problem.holdout.rows),
        trajectories=len(problem.holdout.groups) * bool(problem.holdout.times),
        by_size=tuple(zip(trial.sizes.tolist(), trial.errors.tolist(), strict=True)),
        pod_by_size=tuple(zip(linear.sizes.tolist(), linear.errors.tolist(), strict=True)),
    )


def _examples(
    problem: Problem, predicted: Floats, scaling: Scaling, parameters: Parameters
) -> tuple[Example, ...]:
    """The best, the median and the worst of the held-out predictions."""
    rows = problem.holdout.rows
    truth = problem.data.u[rows]
    order = np.argsort(np.linalg.norm(predicted - truth, axis=(1, 2)) / problem.data.norms[rows])
    params = np.tile(parameters.lows, (len(rows), 1))
    params[:, parameters.varies] += (
        problem.points[rows] * (parameters.highs - parameters.lows)[parameters.varies]
    )
    return tuple(
        Example(
            params[i],
            *(
                u[i] * scaling.heights[:, None] + scaling.levels[:, None]
                for u in (truth, predicted)
            ),
        )
        for i in order[[0, (len(order) - 1) // 2, -1]]
    )
