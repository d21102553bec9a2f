"""The part of a large set that the search works on: fewer snapshots, on a coarser grid."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata

from netwright.arrays import Floats, Ints
from netwright.rom.grid import edges_around, evenly
from netwright.rom.snapshots.snapshots import Piece, Snapshots, scan
from netwright.rom.tuning import spread_out, trajectories

# For a line and for a plane. None depends on the machine, since the model depends on them.
_MOST_SNAPSHOTS = (900, 600)
_MOST_VALUES = (2**22, 2**22)
_MOST_POINTS = (2**13, 2**16)
_CANDIDATES = 2**15
RUN = 32  # consecutive points, in a close-up


@dataclass(frozen=True)
class Thinned:
    snapshots: Snapshots  # on a line that was coarsened, cell averages
    rows: Ints  # which they are in the whole set
    close_ups: Floats  # some of them at full resolution: runs of points, the ends among them


def thinned(whole: Snapshots, rows: Ints) -> Thinned:
    """Read and check every value once, and keep these `rows`."""
    u, kind, fields = whole.u, len(whole.axes) - 1, whole.u.shape[1]
    room = min(_MOST_VALUES[kind] // (len(rows) * min(fields, 4)), _MOST_POINTS[kind])
    steps, stored = _steps(u.grid, room), u.rows[rows]
    axes, edges = whole.axes, whole.edges
    coarse: _Averages | _Picks
    if kind == 0 and steps[0] > 1:
        coarse = _Averages(whole, stored, edges[0] if edges else edges_around(axes[0]), steps[0])
        axes, edges = ((coarse.edges[1:] + coarse.edges[:-1]) / 2,), (coarse.edges,)
    else:
        picks = [np.arange((n - 1) % k // 2, n, k) for n, k in zip(u.grid, steps, strict=True)]
        coarse = _Picks(whole, stored, picks)
        axes = tuple(axis[pick] for axis, pick in zip(axes, picks, strict=True))
        edges = edges if kind == 0 else None
    runs = [_runs(length, (64, 4)[kind]) for length in u.grid]
    close = _Picks(whole, stored[evenly(len(rows), (256, 64)[kind])], runs)
    for piece in scan(whole):
        coarse.add(piece)
        close.add(piece)
    part = replace(whole, axes=axes, edges=edges, params=whole.params[rows], u=coarse.values)
    return Thinned(part, rows, close.values)


def kept_rows(points: Floats, dimensions: int, times: int) -> Ints:
    """Trajectories, or scattered snapshots, spread as all are; of each, evenly spaced times.

    Trajectories are dropped only so far that each keeps as many `times`.
    """
    most = _MOST_SNAPSHOTS[dimensions - 1]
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
    """Strides that leave about `room` points, taken from the longer axis first."""
    side = math.isqrt(room) if len(shape) == 2 else 1
    short = -(-min(shape) // side) if len(shape) == 2 else 0
    room //= -(-min(shape) // short) if short else 1
    return [-(-n // room) if k == np.argmax(shape) else short for k, n in enumerate(shape)]


def _runs(length: int, count: int) -> Ints:
    count = min(count, length // RUN)
    if count < 2:
        return np.arange(length)
    return (evenly(length - RUN + 1, count)[:, None] + np.arange(RUN)).ravel()


def _places(count: int, chosen: Ints) -> Ints:
    """For each of `count` items its place among the `chosen`, or -1."""
    places = np.full(count, -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    return places


class _Picks:
    """Collects the values of some stored rows at some indices on each axis."""

    def __init__(self, whole: Snapshots, rows: Ints, indices: list[Ints]) -> None:
        cells = np.ravel_multi_index(np.ix_(*indices), whole.u.grid).ravel()
        self._rows = _places(whole.u.stored_rows, rows)
        self._cells = _places(math.prod(whole.u.grid), cells)
        self.values = np.zeros((len(rows), whole.u.shape[1], *map(len, indices)))

    def add(self, piece: Piece) -> None:
        if len(i := np.flatnonzero((rows := self._rows[piece.rows]) >= 0)):
            j = np.flatnonzero((cells := self._cells[piece.cells]) >= 0)
            flat = self.values.reshape(*self.values.shape[:2], -1)[:, piece.field]
            flat[np.ix_(rows[i], cells[j])] = piece.values[np.ix_(i, j)]


class _Averages:
    """Collects the averages of some stored rows over each `step` cells of a line.

    They place a jump as exactly as the fine cells do, which picked points would not.
    """

    def __init__(self, whole: Snapshots, rows: Ints, edges: Floats, step: int) -> None:
        self.edges = np.append(edges[:-step:step], edges[-1])  # the last cell takes the remainder
        self._rows, self._fine, self._step = _places(whole.u.stored_rows, rows), edges, step
        self.values = np.zeros((len(rows), whole.u.shape[1], len(self.edges) - 1))

    def add(self, piece: Piece) -> None:
        if len(i := np.flatnonzero((rows := self._rows[piece.rows]) >= 0)):
            cells = np.minimum(piece.cells // self._step, len(self.edges) - 2)
            widths = self._fine[piece.cells + 1] - self._fine[piece.cells]
            starts = np.flatnonzero(np.diff(cells, prepend=-1))
            sums = np.add.reduceat(piece.values[i] * widths, starts, 1)
            places = np.ix_(rows[i], cells[starts])
            self.values[:, piece.field][places] += sums / np.diff(self.edges)[cells[starts]]
