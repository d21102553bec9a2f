"""`fit`: from a user's snapshots to a model."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

from threadpoolctl import threadpool_limits

from netwright.arguments import checked_tolerance, whole_number
from netwright.parallel import Workers, checked_executor
from netwright.progress import Show, shown
from netwright.rom.fitting.large_sets import Outcome, is_too_large, of_large_set
from netwright.rom.fitting.model import FittedModel
from netwright.rom.fitting.problem import normalise
from netwright.rom.fitting.search import chosen, model_of, search
from netwright.rom.grid import sampling_of
from netwright.rom.snapshots.gather import gather
from netwright.rom.snapshots.snapshots import Snapshots


def fit(
    x: Any,
    params: Any = None,
    u: Any = None,
    *,
    values: Literal["points", "cells"] | None = None,
    periodic: bool | Sequence[bool] = False,
    tol: float | None = None,
    cells: Any = None,
    layout: str | None = None,
    seed: int = 0,
    progress: Show | bool | None = None,
    executor: Workers = None,
) -> FittedModel:
    """Fit a reduced model to snapshots `u` (n, *points) at `params` (n, p), time first.

    `x` is the grid, a tuple of two or three axes, the nodes (m, 2) or (m, 3) of a mesh, or None for
    a few scalars; or it is all the data, as xarray or `read_snapshots` gives them. `cells` lists
    the nodes of each of a mesh's cells. Points that are NaN in every snapshot are a mask.
    `values` says whether `u` holds point values or cell averages; by default points, unless the
    grid lists cell edges. `periodic` holds for all axes, or is given for each. With `tol` the
    result is the smallest model whose estimated mean relative L² error meets it, or else an
    `UnreachableError`. `progress` is called with the name of each step, or if True shows it on a
    terminal. `executor` is a `concurrent.futures.Executor` or a Dask client, on which the
    candidates of rearrangement are judged; the model does not depend on it, and only a fit on a
    line uses it.

    A set of more than 2²⁴ values or 2¹⁴ snapshots is read in parts and thinned, with a warning
    that says how. Its error is measured on the whole grid.
    """
    snapshots = gather(x, params, u, cells=cells, layout=layout)
    with shown(progress) as show:
        outcome = fitted(snapshots, values, periodic, tol, seed, show, executor)
    if outcome.thinning:
        warnings.warn(f"a large set: {outcome.thinning.words(snapshots.u.shape)}", stacklevel=2)
    return outcome.model


def fitted(
    snapshots: Snapshots,
    values: str | None,
    periodic: bool | Sequence[bool],
    tol: float | None,
    seed: int,
    progress: Show,
    executor: Workers,
) -> Outcome:
    tol, executor = None if tol is None else checked_tolerance(tol), checked_executor(executor)
    seed = whole_number(seed, "`seed`")
    has_cells, wraps = sampling_of(snapshots, values, periodic)
    # The matrices are small: more threads gain nothing, and would change the rounding.
    with threadpool_limits(1):
        if is_too_large(snapshots):
            return of_large_set(snapshots, has_cells, wraps, tol, seed, progress, executor)
        normalised = normalise(snapshots, None, has_cells, wraps, seed)
        trials = search(normalised.problem, tol, progress, executor)
        model = model_of(normalised, *chosen(trials, tol), trials)
        model._confirm_invariants()
    return Outcome(model, model)
