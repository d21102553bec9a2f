"""One-dimensional snapshots as polylines, with jumps placed inside their cells.

On a circle each snapshot is cut open opposite to its centre, which is an angle and has to be
unwrapped over the parameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import Akima1DInterpolator, CubicSpline
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial import KDTree

from netwright.arrays import Floats
from netwright.rom.fitting.moving_mesh import rasterise
from netwright.rom.fitting.problem import Level
from netwright.rom.grid import Grid
from netwright.rom.regression.tuning import trajectories

_GHOSTS = 3
_ENOUGH_POINTS = 1024
_DECONVOLUTIONS = 3  # each leaves at most about a third of the error in the averages
_LEAST_JUMP = 1e-3  # of a field's height
_STEEP, _SHARP = 1.5, 10.0  # the change across a cell over that beside it, which is 1 on a slope

_TREE_NEIGHBOURS = 12


@dataclass(frozen=True)
class Polyline:
    """One snapshot. A periodic one is cut opposite to where it varies most."""

    x: Floats  # (m,), increasing
    u: Floats  # (fields, m)
    denoised: Floats | None = None  # the rises, if u is noisy

    @property
    def rises(self) -> Floats:
        """Shape (fields, m - 1): the differences of u, without its noise."""
        return np.diff(self.u) if self.denoised is None else self.denoised

    @cached_property
    def variation(self) -> Floats:
        return np.asarray(np.linalg.norm(self.rises, axis=0) + 1e-9 * np.diff(self.x))

    def at(self, x: Floats) -> Floats:
        return np.array([np.interp(x, self.x, field) for field in self.u])

    def quantiles(self, levels: Floats, weights: Floats | None = None) -> Floats:
        """Where the running sum of the variation, or of `weights`, reaches these shares."""
        running = np.append(0, np.cumsum(self.variation if weights is None else weights))
        return np.asarray(np.interp(levels * running[-1], running, self.x))


def polylines_of(data: Level, points: Floats) -> list[Polyline]:
    grid, is_periodic = data.grid, data.grid.periods[0] > 0
    assert isinstance(grid, Grid)
    centres, data = grid.axes[0], _bridged(data, grid)
    if is_periodic:
        steps = np.linalg.norm(data.u - np.roll(data.u, 1, -1), axis=1)
        steps = np.maximum(steps - 4 * np.linalg.norm(data.noise), 0)
        # Follow the slopes, unless they are spread evenly round the circle, as in a sine.
        options = [(steps, grid.bounds()[:-1]), (data.u[:, 0] * np.diff(grid.bounds()), centres)]
        clarity = [
            (np.abs(m @ np.exp(2j * np.pi * x)) / (np.abs(m).sum(1) + 1e-300)).min()
            for m, x in options
        ]
        masses, places = options[bool(clarity[0] < 0.2 * clarity[1])]
        middles = circular_centres(masses, places, points)
        direction = steps @ np.exp(2j * np.pi * grid.bounds()[:-1]) @ np.exp(-2j * np.pi * middles)
        middles += np.angle(direction) / (2 * np.pi)
    polylines: list[Polyline] = []
    is_sharp = grid.edges is not None and has_sharp_jumps(data.u)
    for i, u in enumerate(data.u):
        x, edges = centres, grid.edges
        if is_periodic:
            once = int(np.searchsorted(x, x[0] + 1 - 1e-9))  # without a repeated seam
            first = np.searchsorted(x[:once], x[0] + (middles[i] - 0.5 - x[0]) % 1)
            first += once * int(np.floor(middles[i] - 0.5 - x[0]))
            turns, index = np.divmod(first + np.arange(-_GHOSTS, once + _GHOSTS + 1), once)
            x, u = x[index[:-1]] + turns[:-1], u[:, index[:-1]]
            edges = None if edges is None else edges[index] + turns
            ends = middles[i] + np.array([-0.5, 0.5])
        else:
            ends = (x if edges is None else edges)[[0, -1]]
        polyline = _curve(x, edges, u, data.noise, ends, is_sharp)
        if polylines and np.array_equal(polyline.x, polylines[-1].x):  # hold the places once
            polyline = replace(polyline, x=polylines[-1].x)
        polylines.append(polyline)
    return polylines


def _bridged(data: Level, grid: Grid) -> Level:
    """With straight lines across the masked points, which would otherwise seem to hold jumps."""
    if data.weights is None or (is_known := data.weights > 0).all():
        return data
    x, period = grid.axes[0], grid.periods[0] or None
    u = np.apply_along_axis(
        lambda values: np.interp(x, x[is_known], values[is_known], period=period), 2, data.u
    )
    return replace(data, u=u)


def has_sharp_jumps(u: Floats) -> bool:
    """Whether the steep fronts in these cell averages mostly lie within one cell.

    A finite-volume solver smears its shocks over several. Such a front would pass for a jump at
    some places between the edges of a cell and not at others, and no regression follows that.
    """
    strengths = []
    for snapshot in u:
        steps = np.pad(np.diff(snapshot), ((0, 0), (2, 2)), "edge")
        across = np.linalg.norm(steps[:, 1:-2] + steps[:, 2:-1], axis=0)
        sizes = np.linalg.norm(steps, axis=0)
        strengths.append((across / (sizes[:-3] + sizes[3:] + _LEAST_JUMP)).max())
    steep = [strength for strength in strengths if strength > _STEEP]
    return bool(steep and np.median(steep) > _SHARP)


def _curve(
    x: Floats, edges: Floats | None, u: Floats, noise: Floats, ends: Floats, is_sharp: bool
) -> Polyline:
    is_noisy = noise.max() > 1e-4
    if not is_noisy and edges is None:
        x, u = _smooth_polyline(x, u)
    elif not is_noisy and edges is not None:
        x, u = _sharp_polyline(edges, u) if is_sharp else _conservative_polyline(x, edges, u)
    inner = np.concatenate([ends[:1], x[(x > ends[0]) & (x < ends[1])], ends[1:]])
    u = np.array([np.interp(inner, x, field) for field in u])
    if not is_noisy:
        return Polyline(inner, u)
    width = min(max(40 * np.sqrt(noise.max()), 1), len(x) / 64)
    rises = gaussian_filter1d(np.diff(u), width)
    limit = 3.5 * noise[:, None] / np.sqrt(4 * np.sqrt(np.pi) * max(width, 0.5) ** 3)
    return Polyline(inner, u, rises - np.clip(rises, -limit, limit))


def _smooth_polyline(x: Floats, u: Floats) -> tuple[Floats, Floats]:
    """A cubic spline if the points resolve the snapshot, else Akima's, which rings less."""
    factor = min(-(-_ENOUGH_POINTS // len(x)), 8)
    if factor == 1 or len(x) < 3:
        return x, u
    fine = np.interp(np.arange((len(x) - 1) * factor + 1) / factor, np.arange(len(x)), x)
    if np.abs(np.diff(u, 4)).max(initial=0) < 0.2 * np.abs(np.diff(u)).max():
        return fine, CubicSpline(x, u, axis=1)(fine)
    return fine, Akima1DInterpolator(x, u, axis=1, method="makima")(fine)


def _conservative_polyline(x: Floats, edges: Floats, u: Floats) -> tuple[Floats, Floats]:
    """A smooth polyline whose cell averages are `u`, by Van Cittert's iteration."""
    values = u
    for _ in range(_DECONVOLUTIONS):
        places, fine = _smooth_polyline(x, values)
        averages = rasterise(np.array([places]), np.array([fine]), np.array(edges), True, False)
        values = values + u - averages[0]
    return _smooth_polyline(x, values)


def _sharp_polyline(edges: Floats, u: Floats) -> tuple[Floats, Floats]:
    """Two points a cell: on a limited slope, or either side of a jump that conserves the average.

    A cell holds a jump if the change across it dwarfs that beside it (Harten's subcell resolution).
    """
    widths, centres = np.diff(edges), (edges[1:] + edges[:-1]) / 2
    slopes = np.pad(np.diff(u) / np.diff(centres), ((0, 0), (2, 2)), "edge")
    far_left, left, right, far_right = (slopes[:, k : k + len(widths)] for k in range(4))
    limit = 2 * np.minimum(np.abs(left), np.abs(right)) * (left * right > 0)
    slope = np.clip((left + right) / 2, -limit, limit)

    across = np.linalg.norm(left + right, axis=0)
    beside = np.linalg.norm(far_left, axis=0) + np.linalg.norm(far_right, axis=0)
    strength = np.where(
        across > 4 * beside + _LEAST_JUMP / widths, across / (beside + 1e-9 * across + 1e-300), 0
    )
    padded = np.pad(strength, 1)
    jumps = np.flatnonzero((strength > padded[:-2]) & (strength >= padded[2:]))
    jumps = jumps[(jumps > 0) & (jumps < len(widths) - 1)]
    slope[:, jumps - 1], slope[:, jumps + 1] = far_left[:, jumps], far_right[:, jumps]

    offsets = widths[:, None] * np.array([-0.29, 0.29])
    x, values = centres[:, None] + offsets, u[..., None] + slope[..., None] * offsets
    before = u[:, jumps - 1] + far_left[:, jumps] * (centres[jumps] - centres[jumps - 1])
    after = u[:, jumps + 1] + far_right[:, jumps] * (centres[jumps] - centres[jumps + 1])
    height = before - after
    share = ((u[:, jumps] - after) * height).sum(0) / ((height**2).sum(0) + 1e-300)
    x[jumps] = edges[jumps, None] + widths[jumps, None] * (
        share.clip(0.002, 0.998)[:, None] + [-1e-3, 1e-3]
    )
    values[:, jumps, 0] = before + far_left[:, jumps] * (x[jumps, 0] - centres[jumps])
    values[:, jumps, 1] = after + far_right[:, jumps] * (x[jumps, 1] - centres[jumps])
    return x.ravel(), values.reshape(len(u), -1)


def unwrapped(turns: Floats, points: Floats) -> Floats:
    """Add whole numbers to `turns` so that it changes little between nearby `points`.

    The walk follows a spanning tree that prefers short steps and small changes.
    """
    count = len(points)
    near = KDTree(points).query(points, min(_TREE_NEIGHBOURS + 1, count))[1][:, 1:]
    pairs = [np.stack([np.repeat(np.arange(count), near.shape[1]), near.ravel()])]
    tracks = trajectories(points) or [np.arange(count)]
    pairs += [np.stack([rows[:-1], rows[1:]]) for rows in tracks]
    pairs.append(np.array([[rows[0] for rows in part] for part in (tracks[:-1], tracks[1:])], int))
    a, b = np.unique(np.hstack(pairs), axis=1).astype(np.int32)  # csgraph before SciPy 1.17.1
    changes = np.abs((turns[a] - turns[b] + 0.5) % 1 - 0.5)
    costs = np.linalg.norm(points[a] - points[b], axis=1) + 0.1 * changes + 1e-12
    tree = minimum_spanning_tree(coo_array((costs, (a, b)), (count, count)))
    order, parents = breadth_first_order(tree, 0, directed=False)
    result = turns.copy()
    for row in order[1:]:
        result[row] += np.round(result[parents[row]] - result[row])
    return result


def circular_centres(masses: Floats, x: Floats, points: Floats) -> Floats:
    """The unwrapped centres of `masses` (n, len(x)) on a circle of length 1."""
    return unwrapped(np.angle(masses @ np.exp(2j * np.pi * x)) / (2 * np.pi), points)
