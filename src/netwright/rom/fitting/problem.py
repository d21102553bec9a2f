"""The problem that every method solves: normalised snapshots, at full and at coarser resolution."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.rom.fitting.invariants import Invariants, quadratures
from netwright.rom.fitting.resampling import fill, interpolation, resampled
from netwright.rom.fitting.thinning import Thinned
from netwright.rom.grid import Grid, Layout, Scaling, Scatter, Space, edges_around
from netwright.rom.queries import Parameters
from netwright.rom.regression.holdout import Holdout
from netwright.rom.regression.tuning import Tuner
from netwright.rom.snapshots.snapshots import Snapshots

_CHUNK = 2**17  # values handled at once

_MOST_PARAMETERS = 32


@dataclass(frozen=True)
class Level:
    """Snapshots on one grid or mesh. Their background is 0, and each field reaches 1 in size.

    Masked points have no weight, and hold a continuation of the values around them.
    """

    grid: Space
    u: Floats  # (n, fields, size)
    noise: Floats  # (fields,): the deviation of the white noise in `u`
    is_finest: bool = True
    weights: Floats | None = None  # (size,), of the squares in a norm, with a mean of 1; or all 1

    @staticmethod
    def of(grid: Space, u: Floats, weights: Floats | None = None) -> "Level":
        is_grid = isinstance(grid, Grid)
        noise = noise_of(u.reshape(*u.shape[:2], *grid.shape)) if is_grid else np.zeros(u.shape[1])
        return Level(grid, u, noise, True, weights)

    @property
    def point_weights(self) -> Floats:
        """The `weights`, written out even if all are 1."""
        return np.ones(self.grid.size) if self.weights is None else self.weights

    def energies(self, values: Floats) -> Floats:
        """The squared norms along the last axis."""
        if self.weights is None:
            return np.asarray(np.einsum("...x,...x->...", values, values))
        return np.asarray(np.einsum("...x,...x,x->...", values, values, self.weights))

    def raster(self, most: int) -> "Level":
        """On a uniform grid of about `most` points at most, unless it is on a grid already.

        Points in a hole of the mesh, or outside it, get no weight.
        """
        if not isinstance(nodes := self.grid, Scatter):
            return self
        lows, sides = nodes.points.min(0), np.ptp(nodes.points, 0)
        step = max(nodes.spacing / 1.5, (sides.prod() / most) ** (1 / len(sides)))
        counts = np.maximum(np.round(sides / step).astype(int) + 1, 4)
        axes = tuple(np.linspace(a, a + b, n) for a, b, n in zip(lows, sides, counts, strict=True))
        grid = Grid(axes, nodes.periods)
        gaps, closest = nodes.tree.query(grid.points)
        local = nodes.tree.query(nodes.points[closest], [min(2 * len(sides) + 1, nodes.size)])[0]
        is_covered = gaps <= np.maximum(local[:, 0], step)
        if self.weights is not None:
            is_covered &= self.weights[closest] > 0
        u = resampled(interpolation(nodes, grid.points), self.u)
        return Level(grid, u, self.noise, False, is_covered / is_covered.mean())

    @property
    def noise_energies(self) -> Floats:
        """The squared norm that noise adds to each field of a snapshot."""
        return self.noise**2 * self.grid.size

    @property
    def noise_energy(self) -> float:
        """That of all fields together."""
        return float((self.noise**2).sum() * self.grid.size)

    @cached_property
    def norms(self) -> Floats:
        """What each snapshot's error is measured against; never near 0."""
        energies = self.energies(self.u).sum(1)
        return np.asarray(np.sqrt(energies + 0.01 * energies.mean() + 1e-300))

    def chunks(self) -> Iterator[slice]:
        step = max(_CHUNK // self.u[0].size, 1)
        return (slice(start, start + step) for start in range(0, len(self.u), step))

    def coarse(self, most: int) -> "Level":
        """Averages over blocks, at most `most` of them on each axis."""
        assert isinstance(self.grid, Grid)
        if max(self.grid.shape) <= most:
            return self
        weights = self.weights
        if weights is not None:
            weights = Level(self.grid, weights[None, None], self.noise).coarse(most).u[0, 0]
        u, axes = self.u.reshape(*self.u.shape[:2], *self.grid.shape), []
        is_circle = self.grid.dimensions == 1 and self.grid.periods[0] > 0
        for k, count in enumerate(self.grid.shape):
            starts = np.arange(0, count, -(-count // most))
            bounds = self.grid.bounds(k)
            if is_circle:  # a seam that is listed twice has no length to make a block of
                starts = starts[bounds[starts] < bounds[0] + 1 - 1e-9]
            edges, shape = np.append(bounds[starts], bounds[-1]), (-1, *[1] * (u.ndim - 3 - k))
            sums = np.add.reduceat(u * np.diff(bounds).reshape(shape), starts, k + 2)
            u = sums / np.diff(edges).reshape(shape)
            axes.append((edges[1:] + edges[:-1]) / 2)
        if is_circle:
            edges[-1] = edges[0] + 1
        grid = Grid(tuple(axes), self.grid.periods, edges if len(axes) == 1 else None)
        noise = self.noise * np.sqrt(grid.size / self.grid.size)
        return Level(grid, u.reshape(*u.shape[:2], -1), noise, False, weights)


@dataclass(frozen=True)
class Problem:
    """What every method starts from, and is judged on."""

    data: Level
    tuner: Tuner
    holdout: Holdout
    zeros: Floats  # (fields,): where the user's 0 lies
    owners: Ints  # (fields,): the parts of one vector or complex field have one relative error
    invariants: Invariants

    @property
    def points(self) -> Floats:
        """The parameters, scaled to [0, 1]."""
        return self.tuner.points


def noise_of(u: Floats) -> Floats:
    """From the median of high differences, which fronts and smooth slopes leave alone.

    Noise gives the same estimate at two orders; structure near the grid's scale does not. What
    is most of the data is not taken for noise.
    """
    if u.shape[-1] < 16:
        return np.zeros(u.shape[1])
    few = u[:: max(len(u) // 64, 1)].swapaxes(0, 1)
    low, high = (
        np.median(np.abs(np.diff(few, order)).reshape(len(few), -1), 1) / (0.6745 * np.sqrt(gain))
        for order, gain in ((3, 20), (6, 924))
    )
    return np.where((low < 1.3 * high) & (high < 0.5 * few.reshape(len(few), -1).std(1)), high, 0.0)


@dataclass(frozen=True)
class Normalised:
    problem: Problem
    order: Ints  # the snapshot in each of the problem's rows
    parameters: Parameters
    scaling: Scaling
    layout: Layout


def parameters_of(snapshots: Snapshots) -> Parameters:
    parameters = Parameters(snapshots.params.min(0), snapshots.params.max(0), snapshots.param_names)
    if not 0 < (count := parameters.varies.sum()) <= _MOST_PARAMETERS:
        raise InputError(
            f"{count} parameters vary, and a model takes 1 to {_MOST_PARAMETERS}; "
            "params needs a row for each snapshot and a column for each parameter"
        )
    return parameters


def points_of(parameters: Parameters, params: Floats) -> Floats:
    return parameters.scaled(params).round(11)


def layout_of(snapshots: Snapshots, has_cells: bool) -> Layout:
    """With its own copy of a grid, which the caller may go on to change."""
    axes, given = deepcopy((snapshots.axes, snapshots.edges))
    edges = None
    if len(axes) == 1 and has_cells:
        edges = given[0] if given else edges_around(axes[0])
    return Layout(
        axes,
        edges,
        snapshots.form,
        snapshots.mesh,
        snapshots.mask,
        given if len(axes) > 1 else None,
        snapshots.places,
        snapshots.is_stacked,
    )


def weights_of(snapshots: Snapshots, layout: Layout) -> Floats | None:
    """Of the squares in a norm: the sizes of the cells where there are cells, and 0 on a mask."""
    weights = snapshots.mesh.sizes if snapshots.mesh else None
    if edges := snapshots.edges or (() if layout.edges is None else (layout.edges,)):
        weights = reduce(np.multiply.outer, [np.abs(np.diff(axis)) for axis in edges]).ravel()
    if weights is not None and np.ptp(weights) <= 1e-5 * weights.max():
        weights = None
    if snapshots.mask is not None:
        weights = np.where(snapshots.mask, 0.0, 1.0 if weights is None else weights)
    return None if weights is None else weights / weights.mean()


def normalise(
    whole: Snapshots, thin: Thinned | None, has_cells: bool, periodic: tuple[bool, ...], seed: int
) -> Normalised:
    """The problem of `thin`, if there is one, with the ranges and the extent of the `whole`."""
    snapshots, parameters = thin.snapshots if thin else whole, parameters_of(whole)
    points = points_of(parameters, snapshots.params)
    order = np.lexsort(points.T)  # by trajectory, then time
    snapshots = replace(snapshots, u=np.ascontiguousarray(snapshots.u[order]))
    u = snapshots.u.reshape(*snapshots.u.shape[:2], -1)
    if snapshots.mask is not None:
        fill(u, snapshots.points, snapshots.mask)
    scaling = Scaling.of(snapshots, periodic, has_cells)
    is_averaged = len(whole.axes) == 1 and len(snapshots.axes[0]) < len(whole.axes[0])
    layout = layout_of(snapshots, has_cells or is_averaged)
    if thin:
        space = Scaling.of(replace(whole, u=thin.close_ups), periodic, has_cells)
        scaling = replace(space, levels=scaling.levels, heights=scaling.heights)
        if is_averaged and periodic[0] and layout.edges is not None:  # a seam may be listed twice
            edges = np.append(layout.edges[:-1], layout.edges[0] + scaling.lengths[0])
            layout = replace(layout, edges=edges)

    u -= scaling.levels[:, None]
    u /= scaling.heights[:, None]
    data = Level.of(scaling.space(layout), u, weights_of(snapshots, layout))
    holdout, units = Holdout.of(points[order], seed), scaling.units
    means = [(rule, u @ rule) for rule in quadratures(data.grid, data.weights)]
    invariants = Invariants.of(points[order], np.stack([u.min(2), u.max(2)]), means, units)
    problem = Problem(data, Tuner(points[order]), holdout, units[0], layout.form.owners, invariants)
    return Normalised(problem, order, parameters, scaling, layout)
