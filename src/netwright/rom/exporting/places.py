"""Values between the points of a grid or a mesh as ONNX nodes, as `fitting.resampling` has them.

On a grid, each axis is searched by bisection. On a mesh, the nearest nodes are found exactly in a
k-d tree: a first descent gives a radius that holds enough of them, and a second keeps every box
that this radius reaches.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rom.exporting.graph import Operand, Value, joined, solved, total
from netwright.rom.fitting.resampling import RIDGE
from netwright.rom.grid import Grid, Scatter, Space
from netwright.rom.queries import FARTHEST

_HALVINGS = 3  # of a box, from one level of the tree to the next
_NOWHERE = 1e100  # the coordinates of a leaf's spare slot
_SLACK = 1e-9  # relative, on a radius


@dataclass(frozen=True)
class Stencil:
    columns: Value  # (n, count): which of the space's points
    weights: Value  # (n, count)
    nearest: Value  # (n, 1)


@dataclass(frozen=True)
class Place:
    """n points in the model's units, at which to take values that are known on `space`."""

    space: Space
    points: Value  # (n, dimensions)
    own: Value | None = None  # (n, 1): their indices, if they are points of `space` itself

    @property
    def nearest(self) -> Value:
        """Shape (n, 1)."""
        return self.own or self.stencil.nearest

    def interpolated(self, table: Operand, width: int) -> Value:
        """(size, `width`) to (n, `width`)."""
        if self.own:
            return self.own.pick(table).shaped(width)
        return (self.stencil.columns.pick(table) * self.stencil.weights.shaped(-1, 1)).sum(1)

    @cached_property
    def stencil(self) -> Stencil:
        if isinstance(self.space, Grid):
            return _multilinear(self.space, self.points)
        return _moving_least_squares(self.space, self.points.clip(-FARTHEST, FARTHEST))


def _multilinear(grid: Grid, points: Value) -> Stencil:
    stencil = None
    for k, length in enumerate(grid.shape):
        low, share = located(points.columns(k), grid.closed_axes[k], grid.periods[k])
        share, high = share.clip(0.0, 1.0), (low + 1).apply("Mod", length)
        columns, weights = joined([low, high]), joined([1.0 - share, share])
        nearest = share.apply("Greater", 0.5).where(high, low)
        if stencil:
            columns = ((stencil.columns * length).shaped(-1, 1) + columns.shaped(1, 2)).shaped(-1)
            weights = (stencil.weights.shaped(-1, 1) * weights.shaped(1, 2)).shaped(-1)
            nearest = stencil.nearest * length + nearest
        stencil = Stencil(columns, weights, nearest)
    assert stencil
    return stencil


def located(x: Value, axis: Floats, period: float = 0.0) -> tuple[Value, Value]:
    """By bisection, the interval of `axis` that holds each x, and how far along it is.

    Outside the axis that is below 0 or above 1.
    """
    if period:
        turns = x.affine(np.array([[-axis[0]], [1.0]]) / period).apply("Floor")
        x = x - turns.affine(np.array([[0.0], [period]]))
    last = len(axis) - 2
    cell = x.zeros()
    for power in reversed(range(last.bit_length())):
        ahead = (cell + 2**power).apply("Min", last)
        cell = x.apply("Less", ahead.pick(axis)).where(cell, ahead)
    low, high = cell.pick(axis), (cell + 1).pick(axis)
    return cell, (x - low) / (high - low)


def _moving_least_squares(nodes: Scatter, points: Value) -> Stencil:
    count = min(4 * nodes.dimensions + 1, nodes.size)
    coordinates = [points.columns(k) for k in range(nodes.dimensions)]
    squares, columns = _Tree.of(nodes.points, count).nearest(coordinates, count)
    distances = squares.apply("Sqrt")
    radius = distances.columns(count - 1)
    radius = (radius + radius * _SLACK).apply("Max", 1e-290)
    weights = (radius - distances) / distances.apply("Max", radius * 1e-12)
    weights = weights * weights
    weights = weights / weights.sum(1, keep=True)

    offsets = (columns.pick(nodes.points) - points.shaped(1, -1)) / radius.shaped(1, 1)
    centre = weights.shaped(1, -1).apply("MatMul", offsets)
    offsets = offsets - centre
    weighted = offsets * weights.shaped(-1, 1)
    spread = weighted.apply("Transpose", perm=[0, 2, 1]).apply("MatMul", offsets)
    identity = np.eye(nodes.dimensions)
    ridge = ((spread * identity).shaped(1, -1).sum(2, keep=True) * RIDGE).apply("Max", 1e-200)
    factors = solved(spread + ridge * identity, centre.shaped(-1), nodes.dimensions)
    slopes = weighted.apply("MatMul", factors.shaped(-1, 1)).shaped(-1)
    slopes = slopes / (slopes.apply("Abs").sum(1, keep=True) * 0.5).apply("Max", 1.0)
    return Stencil(columns, weights - slopes, columns.columns(0))


@dataclass(frozen=True)
class _Tree:
    """A balanced k-d tree."""

    boxes: list[Floats]  # for each level: (dimensions, low and high, parents, children)
    members: Ints  # (leaves, slots)
    coordinates: Floats  # (dimensions, leaves, slots)

    @staticmethod
    def of(points: Floats, least: int) -> "_Tree":
        """Each leaf holds at least `least` points."""
        depth = (len(points) // least).bit_length() - 1
        order, corners = np.arange(len(points)), []
        for level in range(depth + 1):
            cuts = np.arange(2**level + 1) * len(points) // 2**level
            lows, highs = (f.reduceat(points[order], cuts[:-1]) for f in (np.minimum, np.maximum))
            corners.append(np.stack([lows.T, highs.T], 1))
            owners = np.repeat(np.arange(2**level), np.diff(cuts))
            longest = (highs - lows).argmax(1)[owners]
            order = order[np.lexsort([points[order, longest], owners])]
        levels = sorted({0, *range(depth, 0, -_HALVINGS)})
        boxes = [corners[b].reshape(-1, 2, 2**a, 2 ** (b - a)) for a, b in pairwise(levels)]
        slots = cuts[:-1, None] + np.arange(np.diff(cuts).max())
        members = order.take(slots, mode="clip")
        return _Tree(
            boxes, members, np.where(slots < cuts[1:, None], points.T[:, members], _NOWHERE)
        )

    def nearest(self, point: list[Value], count: int) -> tuple[Value, Value]:
        """The squared distances and the indices (n, `count`) of the nearest points."""
        reach = self._among(self._leaves(point, None), point, count)[0].columns(count - 1)
        leaves = self._leaves(point, reach)
        squares, slots = self._among(leaves, point, count)
        return squares, leaves.pick(self.members).shaped(-1).apply("GatherElements", slots, axis=1)

    def _leaves(self, point: list[Value], reach: Value | None) -> Value:
        """One that is near each point, or all within the squared distance `reach` and some more."""
        kept = point[0].zeros()  # the root
        for level in self.boxes:
            gaps = [
                x - x.clip(kept.pick(lows).shaped(-1), kept.pick(highs).shaped(-1))
                for x, (lows, highs) in zip(point, level, strict=True)
            ]
            squares = total([gap * gap for gap in gaps])
            if reach is None:
                chosen = squares.least([1])[1]
            else:
                counts = squares.apply("LessOrEqual", reach).floats().sum(1)
                chosen = squares.least(counts.apply("ReduceMax").integers())[1]
            children = kept.shaped(-1, 1) * level.shape[-1] + np.arange(level.shape[-1])
            kept = children.shaped(-1).apply("GatherElements", chosen, axis=1)
        return kept

    def _among(self, leaves: Value, point: list[Value], count: int) -> list[Value]:
        pairs = zip(point, self.coordinates, strict=True)
        gaps = [x - leaves.pick(known).shaped(-1) for x, known in pairs]
        return total([gap * gap for gap in gaps]).least([count])
