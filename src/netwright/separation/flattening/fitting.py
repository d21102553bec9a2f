"""Few coordinates: grow a shallow network by least squares until its error can be proved."""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from netwright.network.layer import Layer, forward
from netwright.numerics.ridge_layer import RidgeLayer
from netwright.separation.flattening.distance import grid_for, prove_on_cells, prove_on_grid
from netwright.separation.flattening.regions import Chart, hull_of
from netwright.separation.flattening.ridges import Ridges

MAX_RANK = 6
_MAX_PARAMETERS = 2400
_PROOF_WORK = 3e8  # cells × units, in one attempt


def fit_directly(
    chart: Chart, activation: str, limit: float, max_units: int, seed: int, effort: float = 1.0
) -> tuple[Ridges | None, str]:
    """At most `max_units` ridges, proved within `limit`; or None, and how far the fit got."""
    random, rank = np.random.default_rng(seed), len(chart.rows)
    hull = sampled = hull_of(chart, random)
    trial, allowance = hull.sample(5000 * rank, random), _PROOF_WORK * effort
    truth = forward(chart.layers, trial)
    if not (abs(truth).max() < min(1e100, 1e9 * limit) and max_units):
        return None, ""
    source, points = partial(forward, chart.layers), hull.sample(300 * rank, random)
    is_cosine = activation == "cos"
    fit = RidgeLayer(source, chart.layers[0].weight, limit, points, random, is_cosine=is_cosine)
    most = min(max_units, int(_MAX_PARAMETERS * effort**0.7) // (rank + 1 + truth.shape[1]))
    history: list[tuple[int, float]] = []
    units, growth, aim = 0, 1.0, (0.9 if rank <= 3 else 0.75) * limit
    while units < most:
        units = min(math.ceil(units * growth + 0.5), most)
        fit.add(sampled.sample(max(8 * (rank + 2) * units - len(fit.points), 10), random))
        fit.grow(units)
        for _ in range(3 if units < 100 else 1):
            with suppress(np.linalg.LinAlgError):  # the fit is then as it was
                fit.improve()
            errors = abs(forward(_layers(fit, activation), trial) - truth).max(axis=1)
            fit.add(trial[np.argsort(errors)[-min(40 + 8 * units, 600) :: 2]])
            if not aim < errors.max() < 1.6 * aim:
                break
        history.append((units, float(errors.max())))
        if _is_hopeless(history, aim, most, (6.0 if is_cosine else 2.0) / min(rank, 4)):
            break
        excess = errors.max() / aim
        growth = 1.1 if excess <= 1 else 1.25 if excess < 1.8 else 1.6
        if excess > 1:
            continue
        hidden, last = shallow = _layers(fit, activation)
        grids = (grid_for(chart, shallow, part * limit, effort) for part in (0.2, 0.4))
        grid = next(filter(None, grids), None)
        if grid is None or sampled is hull:  # cells ask less of the fit, so they get a short try
            outcome = prove_on_cells(chart, hull, shallow, limit, allowance * (0.03 if grid else 1))
            allowance -= outcome.work / 2
        if grid and (sampled is not hull or outcome.ran_out):
            outcome = prove_on_grid(chart, hull, shallow, limit, grid)
            sampled, aim = hull.widened(grid.steps), 0.9 * (limit - grid.remainder.max())
            trial, history = sampled.sample(len(trial), random), []
            truth = forward(chart.layers, trial)
        if outcome.bounds is not None:
            parts = hidden.weight, hidden.bias, last.weight, last.bias
            return Ridges(activation, chart.rows, *parts, outcome.bounds), ""
        if outcome.ran_out:
            return None, f"a fit of {units:,} units meets it on samples, but its proof is too long"
        fit.add(random.permutation(outcome.witnesses)[: 200 + 4 * units])
    return None, f"no fit of up to {units:,} units was proved"


def _layers(fit: RidgeLayer, activation: str) -> tuple[Layer, Layer]:
    weight, bias, amplitudes, offsets = fit.parameters()
    return Layer(weight, bias, activation), Layer(amplitudes, offsets, "identity")


def _is_hopeless(history: list[tuple[int, float]], aim: float, most: int, rate: float) -> bool:
    """Whether `most` units would miss `aim`, if errors fell as units^−rate, or well above trend."""
    units, error = history[-1]
    if units > 60 and error > aim and (earlier := [h for h in history if h[0] <= units / 2.2]):
        fewer, larger = earlier[-1]
        rate = min(rate, 0.4 + 1.5 * math.log(max(larger / error, 1), units / fewer))
    return not math.isfinite(error) or (units > 30 and error > 1.3 * aim * (most / units) ** rate)
