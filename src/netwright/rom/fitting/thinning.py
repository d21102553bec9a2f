"""The part of a large set that the search works on: fewer snapshots, at fewer points.

A line is averaged over blocks of cells, a plane or a volume keeps every k-th point on each axis,
and a mesh keeps nodes that are spread as all its nodes are.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata

from netwright.arrays import Bools, Floats, Ints
from netwright.rom.grid import edges_around, evenly
from netwright.rom.regression.tuning import spread_out, trajectories
from netwright.rom.snapshots.mesh import Mesh
from netwright.rom.snapshots.snapshots import Piece, Snapshots

# None of the limits depends on the machine, since the model depends on them.
_MOST_VALUES = 2**22
_MOST_SNAPSHOTS = (900, 600)  # on a line, and elsewhere
_MOST_POINTS = (2**13, 2**16)
_CANDIDATES = 2**15
_LEAST_UNMASKED = 0.05  # of a coarser grid; with less it is thinned as a mesh is
_RUN = 4  # consecutive points, in a close-up; also the fewest that an axis keeps
_RUNS = (2, 32, 8)  # on each axis, in one to three dimensions


@dataclass(frozen=True)
class Thinned:
    snapshots: Snapshots  # on a line that was coarsened, cell averages
    rows: Ints  # which they are in the whole set
    weights: Floats | None  # of its points in a norm, with a mean of 1
    close_ups: Floats  # runs of a grid's points, to show how its ends meet; 0 where masked


def thinned(
    whole: Snapshots, pieces: Iterable[Piece], rows: Ints, weights: Floats | None, room: int
) -> Thinned:
    """Keep these `rows` of all the `pieces`, at about `room` points."""
    stored = whole.u.rows[rows]
    coarse = _collector(whole, stored, weights, room)
    close = _close_ups(whole, stored)
    for piece in pieces:
        coarse.add(piece)
        close.add(piece)
    part = replace(coarse.place, params=whole.params[rows], u=coarse.values)
    if part.u.shape[2:] != whole.u.grid:
        part = replace(part, places=None)
    weights = None if coarse.weights is None else coarse.weights / coarse.weights.mean()
    return Thinned(part, rows, weights, np.nan_to_num(close.values, copy=False))


def most_snapshots(whole: Snapshots) -> int:
    return _MOST_SNAPSHOTS[_is_beyond_a_line(whole)]


def most_points(whole: Snapshots, rows: int) -> int:
    """Fields beyond the fourth do not make the grid coarser."""
    room = _MOST_VALUES // (rows * min(whole.u.shape[1], 4))
    return min(room, _MOST_POINTS[_is_beyond_a_line(whole)])


def _is_beyond_a_line(whole: Snapshots) -> bool:
    return whole.mesh is not None or len(whole.axes) > 1


def kept_rows(points: Floats, most: int, times: int) -> Ints:
    """Trajectories, or scattered snapshots, spread as all are; of each, evenly spaced times.

    Trajectories are dropped only so far that each keeps as many `times`.
    """
    if len(points) <= most:
        return np.arange(len(points))
    if not (tracks := trajectories(points)):
        return _spread(points, most)
    typical = math.ceil(len(points) / len(tracks))
    if len(tracks) > (count := max(most // min(times, typical), 2)):
        tracks = [tracks[k] for k in _spread(points[[rows[0] for rows in tracks], 1:], count)]
    tracks = [rows[np.argsort(points[rows, 0])] for rows in tracks]
    return np.sort(np.concatenate([r[evenly(len(r), most // len(tracks))] for r in tracks]))


def _spread(points: Floats, count: int) -> Ints:
    """Far apart in the ranks of their coordinates, so that logarithmic sampling stays so."""
    order = np.lexsort(points.T)
    if len(order) > _CANDIDATES:
        order = order[np.sort(np.random.default_rng(0).permutation(len(order))[:_CANDIDATES])]
    ranks = rankdata(points[order], axis=0) / len(order)
    return np.asarray(np.sort(order[spread_out(ranks, count)]))


def _steps(shape: tuple[int, ...], room: int) -> list[int]:
    """Strides that leave about `room` points. What a short axis cannot use goes to the others."""
    steps = [1] * len(shape)
    for done, k in enumerate(sorted(range(len(shape)), key=lambda k: (shape[k], -k))):
        side = max(int(room ** (1 / (len(shape) - done)) + 1e-9), _RUN)
        steps[k] = -(-shape[k] // side)
        room //= -(-shape[k] // steps[k])
    return steps


def _places(count: int, chosen: Ints) -> Ints:
    """For each of `count` items its place among the `chosen`, or -1."""
    places = np.full(count, -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    return places


class _Picks:
    """Collects the values of some stored rows at `cells`: flat indices, in the shape to keep."""

    def __init__(self, whole: Snapshots, rows: Ints, cells: Ints) -> None:
        self._rows = _places(whole.u.stored_rows, rows)
        self._cells = _places(math.prod(whole.u.grid), cells.ravel())
        self.values = np.zeros((len(rows), whole.u.shape[1], *cells.shape))

    def add(self, piece: Piece) -> None:
        if len(i := np.flatnonzero((rows := self._rows[piece.rows]) >= 0)):
            j = np.flatnonzero((cells := self._cells[piece.span]) >= 0)
            flat = self.values.reshape(*self.values.shape[:2], -1)[:, piece.field]
            flat[np.ix_(rows[i], cells[j])] = piece.values[np.ix_(i, j)]


class _Strided(_Picks):
    """At some indices on each axis of a grid. Scalars have no axis, and are all kept."""

    def __init__(
        self, whole: Snapshots, rows: Ints, weights: Floats | None, indices: list[Ints]
    ) -> None:
        super().__init__(whole, rows, cells := _flat(indices, whole.u.grid))
        self.weights = None if weights is None else weights[cells.ravel()]
        self.place = replace(
            whole,
            axes=tuple(axis[own] for axis, own in zip(whole.axes, indices, strict=False)),
            edges=whole.edges if cells.shape == whole.u.grid else None,
            mask=None if whole.mask is None else whole.mask[cells.ravel()],
        )


class _Scattered(_Picks):
    """At one point from each of `room` clusters, all with as many unmasked points."""

    def __init__(self, whole: Snapshots, rows: Ints, weights: Floats | None, room: int) -> None:
        points = whole.points
        cells = np.arange(len(points)) if whole.mask is None else np.flatnonzero(~whole.mask)
        cells = cells[KDTree(points[cells], compact_nodes=False).indices]  # leaf by leaf
        bounds = evenly(len(cells) + 1, room + 1)
        self.weights = None if weights is None else np.add.reduceat(weights[cells], bounds[:-1])
        # At random, since a fixed place in each cluster could follow the lines of a lattice.
        cells = cells[np.random.default_rng(0).integers(bounds[:-1], bounds[1:])]
        super().__init__(whole, rows, cells)
        self.place = replace(whole, axes=(), edges=None, mesh=Mesh(points[cells]), mask=None)


class _Averages:
    """Collects the averages of some stored rows over each `step` cells of a line.

    They place a jump as exactly as the fine cells do, which picked points would not.
    """

    def __init__(self, whole: Snapshots, rows: Ints, weights: Floats | None, step: int) -> None:
        fine = whole.edges[0] if whole.edges else edges_around(whole.axes[0])
        edges = np.append(fine[:-step:step], fine[-1])  # the last cell takes the remainder
        self._rows, self._step, self._mask = _places(whole.u.stored_rows, rows), step, whole.mask
        self._widths = np.diff(fine) if whole.mask is None else np.diff(fine) * ~whole.mask
        starts = np.arange(len(edges) - 1) * step
        sums = np.diff(edges) if whole.mask is None else np.add.reduceat(self._widths, starts)
        self._sums = np.where(sums == 0, 1, sums)
        self.values = np.zeros((len(rows), whole.u.shape[1], len(starts)))
        self.weights = None if weights is None else np.add.reduceat(weights, starts)
        centres, mask = (edges[1:] + edges[:-1]) / 2, None if sums.all() else sums == 0
        self.place = replace(whole, axes=(centres,), edges=(edges,), mask=mask)

    def add(self, piece: Piece) -> None:
        if len(i := np.flatnonzero((rows := self._rows[piece.rows]) >= 0)):
            cells = np.minimum(piece.cells // self._step, len(self._sums) - 1)
            starts = np.flatnonzero(np.diff(cells, prepend=-1))
            values = unmasked(piece, self._mask)[i] * self._widths[piece.span]
            sums = np.add.reduceat(values, starts, 1) / self._sums[cells[starts]]
            self.values[:, piece.field][np.ix_(rows[i], cells[starts])] += sums


def unmasked(piece: Piece, mask: Bools | None) -> Floats:
    """Its values, with 0 where they are masked."""
    return piece.values if mask is None else np.where(mask[piece.span], 0.0, piece.values)


def _collector(
    whole: Snapshots, rows: Ints, weights: Floats | None, room: int
) -> _Strided | _Scattered | _Averages:
    shape = whole.u.grid
    steps = _steps(shape, room)
    if max(steps) > 1 and whole.mesh:
        return _Scattered(whole, rows, weights, room)
    if max(steps) > 1 and len(shape) == 1:
        return _Averages(whole, rows, weights, steps[0])
    indices = [np.arange((n - 1) % k // 2, n, k) for n, k in zip(shape, steps, strict=True)]
    mask = whole.mask if max(steps) > 1 else None
    if mask is not None and (~mask[_flat(indices, shape)]).mean() < _LEAST_UNMASKED:
        return _Scattered(whole, rows, weights, room)
    return _Strided(whole, rows, weights, indices)


def _close_ups(whole: Snapshots, rows: Ints) -> _Picks:
    shape = whole.u.grid
    runs = [_runs(length, _RUNS[len(shape) - 1]) for length in shape]
    return _Picks(whole, rows[evenly(len(rows), 64 if shape[1:] else 256)], _flat(runs, shape))


def _runs(length: int, count: int) -> Ints:
    if (count := min(count, length // _RUN)) < 2:
        return np.arange(length)
    return (evenly(length - _RUN + 1, count)[:, None] + np.arange(_RUN)).ravel()


def _flat(indices: list[Ints], shape: tuple[int, ...]) -> Ints:
    return np.asarray(np.ravel_multi_index(np.ix_(*indices), shape))
