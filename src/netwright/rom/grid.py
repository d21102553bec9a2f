"""Where a model is evaluated, and the change from a user's units to the model's own.

In the model's units, the scales and offsets of space and of the fields have no say.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from scipy.spatial import KDTree

from netwright.arrays import Bools, Floats, Ints
from netwright.errors import InputError
from netwright.rom.snapshots.fields import Form
from netwright.rom.snapshots.mesh import Mesh, grid_points
from netwright.rom.snapshots.snapshots import Snapshots

_FARTHEST_PLACE = 1e9
_FLAT = 1e-6  # of a mesh's extent: a coordinate that varies less is constant
_SAME_END = 1e-4  # of the steps beside a seam: its two ends then differ by rounding alone
_MOST_ASPECT = 4.0  # up to this ratio of its sides, a plane keeps its angles


@dataclass(frozen=True)
class Grid:
    """An increasing rectilinear grid. Values on it are flat, the last axis running fastest."""

    axes: tuple[Floats, ...]
    periods: tuple[float, ...]  # 0 for an axis that is not periodic
    edges: Floats | None = None  # in one dimension, if the values are cell averages

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dimensions(self) -> int:
        return len(self.axes)

    @cached_property
    def points(self) -> Floats:
        """Shape (size, dimensions)."""
        return grid_points(self.axes)

    @cached_property
    def closed_axes(self) -> tuple[Floats, ...]:
        """The axes, each periodic one with its seam at both ends."""
        return tuple(
            np.append(x, x[0] + period) if x[0] + period - x[-1] > 1e-9 * period else x
            for x, period in zip(self.axes, self.periods, strict=True)
        )

    @property
    def spacing(self) -> float:
        """The typical distance between neighbours, on the finest axis."""
        return min(float(np.median(np.diff(axis))) for axis in self.axes)

    def bounds(self, axis: int = 0) -> Floats:
        """The edges of the cells, or of the intervals that the points stand for."""
        return edges_around(self.axes[axis]) if self.edges is None else self.edges


@dataclass(frozen=True)
class Scatter:
    """Points that form no grid. Scalars lie at one point, in no dimension."""

    points: Floats  # (size, dimensions)
    periods: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def size(self) -> int:
        return len(self.points)

    @property
    def dimensions(self) -> int:
        return int(self.points.shape[1])

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False)

    @cached_property
    def spacing(self) -> float:
        """The typical distance from a point to the next on each axis, were they a grid."""
        some, count = self.points[evenly(self.size, 2048)], min(2 * self.dimensions, self.size - 1)
        return float(np.median(self.tree.query(some, [count + 1])[0])) or 1.0


Space = Grid | Scatter


def edges_around(centres: Floats) -> Floats:
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])


def evenly(length: int, most: int) -> Ints:
    """At most `most` indices below `length`, evenly spread from the first to the last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(np.int64)


def wrapped(offsets: Floats, periods: tuple[float, ...]) -> Floats:
    """Offsets (..., dimensions), each periodic one replaced by its shortest equal."""
    if not any(periods):
        return offsets
    lengths = np.array(periods)
    return np.asarray(offsets - lengths * np.round(offsets / np.where(lengths > 0, lengths, 1)))


@dataclass(frozen=True)
class Layout:
    """Where the training data lay in the user's units, and the form in which the fields came."""

    axes: tuple[Floats, ...]  # none for a mesh or scalars
    edges: Floats | None  # in one dimension, for cell averages
    form: Form
    mesh: Mesh | None = None
    mask: Bools | None = None  # (size,): where there are no values
    cell_edges: tuple[Floats, ...] | None = None  # in a plane or in space, if the grid came so
    places: Ints | None = None  # as in `Snapshots`: the user's own order and shape of the points
    is_stacked: bool = False  # whether the fields came joined along the axis of the points

    @property
    def coordinates(self) -> int:
        """How many a point has."""
        return self.mesh.nodes.shape[1] if self.mesh else len(self.axes)

    @property
    def is_on_cells(self) -> bool:
        """Whether a value stands for a cell of a line or a mesh."""
        return self.mesh.on_cells if self.mesh else self.edges is not None


@dataclass(frozen=True)
class Scaling:
    """Scaled = (user's - origin) / length in space, and (user's - level) / height in value."""

    origins: Floats  # (dimensions,)
    lengths: Floats  # (dimensions,), negative for an axis that decreases
    periods: tuple[float, ...]  # scaled; 0 for an axis that is not periodic
    levels: Floats  # (fields,)
    heights: Floats  # (fields,)
    columns: tuple[int, ...]  # the coordinates that vary: a plane mesh may have a constant third

    @staticmethod
    def of(snapshots: Snapshots, periodic: tuple[bool, ...], has_cells: bool) -> "Scaling":
        """The snapshots must have values at masked points too."""
        u, ends = snapshots.u, []
        for k, axis in enumerate(snapshots.axes):
            own = edges_around(axis) if snapshots.edges is None else snapshots.edges[k]
            if periodic[k] and not has_cells and repeats_seam(u, k + 2):
                own = axis
            ends.append(own[[0, -1]])
        columns = tuple(range(len(ends)))
        if snapshots.mesh:
            box = np.column_stack([(points := snapshots.points).min(0), points.max(0)])
            extents = np.ptp(box, 1)
            # Cells span as many coordinates as they have dimensions, however thin they are.
            spanned = np.sort(extents)[::-1][: max(snapshots.mesh.dimension, 1)].min()
            least = min(_FLAT * extents.max(), spanned / 2)
            columns = tuple(np.flatnonzero(extents > least).tolist())
            ends, periodic = list(box[list(columns)]), (False,) * len(columns)
        origins, last = np.reshape(ends, (-1, 2)).T
        scales = sides = np.abs(last - origins)
        if len(sides) and sides.max() <= _MOST_ASPECT * sides.min():
            scales = np.full(len(sides), sides.max())
        periods = tuple(float(p) for p in sides / scales * periodic)

        background = _rim(u) if u.ndim > 3 else u[..., :: -(-u.shape[2] // 2**14)]
        levels = np.array([np.median(background[:, f]) for f in range(u.shape[1])])
        others = (0, *range(2, u.ndim))
        heights = np.maximum(u.max(others) - levels, levels - u.min(others))
        # The parts of a vector or of a complex number share their unit.
        owners = snapshots.form.owners
        heights = np.array([heights[owners == owner].max() for owner in owners])
        heights[heights == 0] = 1
        lengths = scales * np.sign(last - origins)
        return Scaling(origins, lengths, periods, levels, heights, columns)

    @property
    def units(self) -> Floats:
        """Where the user's 0 and 1 lie in each field: shape (2, fields)."""
        return np.asarray(([[0], [1]] - self.levels) / self.heights)

    def position(self, x: Floats, axis: int | slice) -> Floats:
        with np.errstate(over="ignore"):
            scaled = (x - self.origins[axis]) / self.lengths[axis]
        return np.asarray(np.clip(scaled, -_FARTHEST_PLACE, _FARTHEST_PLACE))

    def scatter(self, points: Floats) -> Scatter:
        """From `points` (m, coordinates) in the user's units."""
        return Scatter(self.position(points[:, list(self.columns)], slice(None)), self.periods)

    def grid(self, axes: tuple[Floats, ...], edges: Floats | None) -> Grid:
        scaled = tuple(self.position(axis, k) for k, axis in enumerate(axes))
        return Grid(scaled, self.periods, None if edges is None else self.position(edges, 0))

    def space(self, layout: Layout) -> Space:
        """Where the training data lay."""
        if layout.axes:
            return self.grid(layout.axes, layout.edges)
        return self.scatter(layout.mesh.points if layout.mesh else np.empty((1, 0)))


def _rim(u: Floats) -> Floats:
    """The values on the faces of a grid: (n, fields, count)."""
    faces = (u.take([0, -1], axis).reshape(*u.shape[:2], -1) for axis in range(2, u.ndim))
    return np.concatenate(list(faces), 2)


def repeats_seam(u: Floats, axis: int) -> bool:
    """Whether a ring lists its seam at both ends.

    The ends are then close, and the ring is smoother with one left out. A sharp front is no
    smoother that way, but shows the repeat by stopping dead between the ends as it passes them.
    """
    if u.shape[axis] < 4:
        return False
    once, twice = (u.take([last - 2, last - 1, last, 0, 1, 2], axis) for last in (-1, -2))
    kept, dropped = (np.abs(np.diff(seam, 3, axis)).sum() for seam in (once, twice))
    _, before, gap, after, _ = np.moveaxis(np.diff(once, axis=axis), axis, 0)
    slopes = np.minimum(np.abs(before), np.abs(after))[np.sign(before) == np.sign(after)]
    if np.abs(gap).max() < _SAME_END * slopes.max(initial=0):
        return True
    is_close = np.abs(gap).sum() < 0.3 * np.abs(after).sum()
    return bool(is_close and dropped < kept and u.shape[axis] >= 8)  # no shorter ring is smooth


def sampling_of(
    snapshots: Snapshots, values: str | None, periodic: bool | Sequence[bool]
) -> tuple[bool, tuple[bool, ...]]:
    """Whether they are cell averages, and for each axis whether it is periodic."""
    if values not in (None, "points", "cells"):
        raise InputError(f"values is {values!r}; give 'points' or 'cells'")
    dimensions = len(snapshots.axes)
    if not dimensions:
        if np.any(periodic):
            raise InputError("only a grid can be periodic; leave that option out, or give axes")
        return False, ()
    if np.shape(periodic) not in ((), (dimensions,)):
        raise InputError(
            f"periodic must be true or false, or one of them for each of {dimensions} axes"
        )
    has_cells = values == "cells" or (values is None and snapshots.edges is not None)
    return has_cells, tuple(np.broadcast_to(periodic, dimensions).astype(bool))
