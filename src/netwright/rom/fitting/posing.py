"""Snapshots in the user's units as a problem in the model's own, and the way back."""

from dataclasses import dataclass, replace

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.thinning import Thinned
from netwright.rom.model import Layout
from netwright.rom.parts.grid import edges_around
from netwright.rom.queries import Parameters
from netwright.rom.regression.holdout import Holdout
from netwright.rom.regression.tuning import Tuner
from netwright.rom.scaling import Scaling
from netwright.rom.snapshots.snapshots import Snapshots

_MOST_PARAMETERS = 32


@dataclass(frozen=True)
class Posed:
    problem: Problem
    order: Ints  # the snapshot in each of the problem's rows
    parameters: Parameters
    scaling: Scaling
    layout: Layout


def parameters_of(snapshots: Snapshots) -> Parameters:
    parameters = Parameters(snapshots.params.min(0), snapshots.params.max(0), snapshots.param_names)
    if not 0 < (count := parameters.varies.sum()) <= _MOST_PARAMETERS:
        raise InputError(
            f"{count} parameters vary, and a model takes 1 to {_MOST_PARAMETERS}. "
            f"params needs a row for each snapshot and a column for each parameter."
        )
    return parameters


def points_of(parameters: Parameters, params: Floats) -> Floats:
    return parameters.scaled(params).round(11)


def layout_of(snapshots: Snapshots, has_cells: bool) -> Layout:
    edges = None
    if len(snapshots.axes) == 1 and has_cells:
        edges = snapshots.edges[0] if snapshots.edges else edges_around(snapshots.axes[0])
    return Layout(snapshots.axes, edges, snapshots.field_names, snapshots.field_axis)


def pose(
    whole: Snapshots, thin: Thinned | None, has_cells: bool, periodic: tuple[bool, ...], seed: int
) -> Posed:
    """The problem of `thin`, if there is one, with the ranges and the extent of the `whole`."""
    snapshots, parameters = thin.snapshots if thin else whole, parameters_of(whole)
    scaling = Scaling.of(snapshots, periodic, has_cells)
    is_averaged = len(whole.axes) == 1 and len(snapshots.axes[0]) < len(whole.axes[0])
    layout = layout_of(snapshots, has_cells or is_averaged)
    if thin:
        space = Scaling.of(replace(whole, u=thin.close_ups), periodic, has_cells)
        scaling = replace(space, levels=scaling.levels, heights=scaling.heights)
        if is_averaged and periodic[0] and layout.edges is not None:  # a seam may be listed twice
            edges = np.append(layout.edges[:-1], layout.edges[0] + scaling.lengths[0])
            layout = replace(layout, edges=edges)

    points = points_of(parameters, snapshots.params)
    order = np.lexsort(points.T)  # by trajectory, then time
    u = snapshots.u[order].reshape(len(order), len(scaling.levels), -1)
    u -= scaling.levels[:, None]
    u /= scaling.heights[:, None]
    data = Level.of(scaling.grid(layout.axes, layout.edges), u)
    holdout = Holdout.of(points[order], seed)
    problem = Problem(data, Tuner(points[order]), holdout, -scaling.levels / scaling.heights)
    return Posed(problem, order, parameters, scaling, layout)
