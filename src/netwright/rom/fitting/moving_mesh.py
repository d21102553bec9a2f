"""A frame in one dimension: a polyline whose nodes move, and the kernels that lay it over a grid.

A polyline has nodes at `places` and is constant beyond its ends, or closes on itself with period
1. `breaks` are the edges of cells, or the points. Where a map folds, the branches count with
alternating signs (Brenier's transport-collapse), so a stray node harms only its own segments.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.jit import compiled
from netwright.rom.archive import Archive
from netwright.rom.fitting.parts import AffinePart, affine, composed
from netwright.rom.grid import Grid, Space

_NO_LENGTH = 1e-13
MOST_TURNS = 4.0  # a wild map must not cost more than this many passes over the grid

_inner = partial(compiled, no_cpython_wrapper=True)  # for kernels to call, and not Python


@dataclass(frozen=True)
class MovingMesh(AffinePart):
    """The polyline through (T(ξ), U(ξ)) at fixed reference nodes ξ, which is U(T⁻¹(x))."""

    kind = "mesh"

    places: Floats  # (1 + k, nodes)
    values: Floats  # (1 + k, fields, nodes)

    def evaluate(self, coefficients: Floats, grid: Space) -> Floats:
        places, values = affine(coefficients, self.places), affine(coefficients, self.values)
        return rasterise(places, values, *layout(grid))

    def differentiate(self, coefficients: Floats, grid: Space) -> Floats:
        return _rasterised_derivatives(
            affine(coefficients, self.places),
            affine(coefficients, self.values),
            np.moveaxis(self.places[1:], 0, -1).copy(),
            np.moveaxis(self.values[1:], 0, -1).copy(),
            *layout(grid),
        )

    def through(self, lift: Floats) -> "MovingMesh":
        return MovingMesh(composed(lift, self.places), composed(lift, self.values))

    def origins(self, coefficients: Floats, grid: Space) -> Floats:
        """The reference nodes lie where they do on average over the snapshots."""
        places = affine(coefficients, self.places)
        shifts = (self.places[0] - places)[:, None]
        return np.asarray(grid.points + rasterise(places, shifts, *layout(grid))[..., None])

    def packed(self) -> Archive:
        return Archive({}, {"places": self.places, "values": self.values})

    @classmethod
    def unpacked(cls, archive: Archive, coefficients: int, fields: int, grid: Space) -> Self:
        if not isinstance(grid, Grid) or grid.dimensions != 1:
            raise ValueError("a moving mesh is not on a line")
        places = archive.array("places", 1 + coefficients, None)
        return cls(places, archive.array("values", len(places), fields, places.shape[1]))


def layout(grid: Space) -> tuple[Floats, bool, bool]:
    """The grid as the kernels take it."""
    assert isinstance(grid, Grid)
    breaks = grid.axes[0] if grid.edges is None else grid.edges
    return np.array(breaks), grid.edges is not None, grid.periods[0] > 0


@_inner
def _located(places: Floats, breaks: Floats, size: int, periodic: bool) -> tuple[Floats, Ints]:
    """The nodes with those that continue the polyline, and how many breaks lie before each."""
    nodes = len(places)
    count = nodes + 2 - periodic
    at, index = np.empty(count), np.empty(count, np.int64)
    for k in range(count):
        if periodic:
            reach = places[k] - places[0] if k < nodes else 1.0
            at[k] = (places[0] - breaks[0]) % 1.0 + min(max(reach, -MOST_TURNS), MOST_TURNS)
            at[k] += breaks[0]
        elif k == 0:
            at[k] = min(places[0], breaks[0]) - 1.0
        else:
            at[k] = places[k - 1] if k <= nodes else max(places[-1], breaks[-1]) + 1.0
    passed = 0
    for k in range(count):
        turns = int(np.floor(at[k] - breaks[0])) if periodic else 0
        while passed < len(breaks) and breaks[passed] < at[k] - turns:
            passed += 1
        while passed > 0 and breaks[passed - 1] >= at[k] - turns:
            passed -= 1
        index[k] = passed + turns * size
    return at, index


@_inner
def _segment(
    k: int, nodes: int, at: Floats, index: Ints, size: int, has_cells: bool, periodic: bool
) -> tuple[int, int, float, float, int, int]:
    """Its two nodes, its extent, and the range of cells that it meets."""
    low, high = min(at[k], at[k + 1]), max(at[k], at[k + 1])
    first, last = min(index[k], index[k + 1]) - has_cells, max(index[k], index[k + 1])
    if periodic:
        return k, k + 1 if k + 1 < nodes else 0, low, high, first, last
    return max(k - 1, 0), min(k, nodes - 1), low, high, max(first, 0), min(last, size)


@_inner
def _pieces(places: Floats, breaks: Floats, has_cells: bool, periodic: bool) -> tuple[Ints, Floats]:
    """Each overlap of a segment with a cell or a point.

    Returns rows (cell, left node, right node) and rows (signed share of the cell, mean position
    along the segment, that share over the segment's length).
    """
    nodes, size = len(places), len(breaks) - has_cells
    at, index = _located(places, breaks, size, periodic)
    count = total = len(at)
    for k in range(count - 1):
        total += abs(index[k + 1] - index[k])
    links, numbers, found = np.empty((total, 3), np.int64), np.empty((total, 3)), 0
    for k in range(count - 1):
        left, right, low, high, first, last = _segment(
            k, nodes, at, index, size, has_cells, periodic
        )
        sign = 1.0 if at[k + 1] >= at[k] else -1.0
        inverse = 1 / (high - low) if high - low > _NO_LENGTH else 0.0
        turns = first // size if periodic else 0
        cell = first - turns * size
        for _ in range(last - first):
            if has_cells:
                start = max(low, breaks[cell] + turns)
                end = min(high, breaks[cell + 1] + turns)
                density = 1 / (breaks[cell + 1] - breaks[cell])
                share, middle = (end - start) * density, (start + end) / 2
                rate = share * inverse if inverse else density
            else:
                share, middle, rate = 1.0, breaks[cell] + turns, inverse
            links[found, 0], links[found, 1], links[found, 2] = cell, left, right
            numbers[found, 0] = sign * share
            numbers[found, 1] = sign * (middle - at[k]) * inverse if inverse else 0.5
            numbers[found, 2] = rate
            found += 1
            cell += 1
            if cell == size:
                cell, turns = 0, turns + 1
    return links[:found], numbers[:found]


@compiled
def rasterise(
    places: Floats, values: Floats, breaks: Floats, has_cells: bool, periodic: bool
) -> Floats:
    """(n, nodes) and (n, fields, nodes) to (n, fields, size)."""
    size, nodes = len(breaks) - has_cells, places.shape[1]
    out = np.zeros((len(places), values.shape[1], size))
    middles = np.empty(size)
    for cell in range(size):
        middles[cell] = (breaks[cell + 1] + breaks[cell]) / 2 if has_cells else breaks[cell]
    for i in range(len(places)):
        at, index = _located(places[i], breaks, size, periodic)
        for k in range(len(at) - 1):
            left, right, low, high, first, last = _segment(
                k, nodes, at, index, size, has_cells, periodic
            )
            sign = 1.0 if at[k + 1] >= at[k] else -1.0
            inverse = 1 / (high - low) if high - low > _NO_LENGTH else 0.0
            while first < last:  # a turn of the circle at a time
                turns = first // size if periodic else 0
                begin, end = first - turns * size, min(last - turns * size, size)
                first, origin = first + end - begin, at[k] - turns
                for f in range(values.shape[1]):
                    row, level = out[i, f], sign * values[i, f, left]
                    slope = (values[i, f, right] - values[i, f, left]) * inverse
                    # Only the first and the last cell can be partly covered.
                    for cell in range(begin + has_cells, end - has_cells):
                        row[cell] += level + slope * (middles[cell] - origin)
                    for cell in range(begin, end * has_cells, max(end - begin - 1, 1)):
                        a, b = max(low - turns, breaks[cell]), min(high - turns, breaks[cell + 1])
                        share = (b - a) / (breaks[cell + 1] - breaks[cell])
                        row[cell] += share * (level + slope * ((a + b) / 2 - origin))
    return out


@compiled
def _rasterised_derivatives(
    places: Floats,
    values: Floats,
    place_rates: Floats,
    value_rates: Floats,
    breaks: Floats,
    has_cells: bool,
    periodic: bool,
) -> Floats:
    """The derivatives of `rasterise` along directions (nodes, k) and (fields, nodes, k)."""
    directions = place_rates.shape[1]
    out = np.zeros((len(places), values.shape[1], len(breaks) - has_cells, directions))
    for i in range(len(places)):
        links, numbers = _pieces(places[i], breaks, has_cells, periodic)
        for f in range(values.shape[1]):
            for j in range(len(links)):
                cell, left, right = links[j, 0], links[j, 1], links[j, 2]
                share, s = numbers[j, 0], numbers[j, 1]
                slope = (values[i, f, right] - values[i, f, left]) * numbers[j, 2]
                for k in range(directions):
                    out[i, f, cell, k] += (1 - s) * (
                        share * value_rates[f, left, k] - slope * place_rates[left, k]
                    ) + s * (share * value_rates[f, right, k] - slope * place_rates[right, k])
    return out


@compiled
def hat_matrix(
    places: Floats, breaks: Floats, has_cells: bool, periodic: bool
) -> tuple[Ints, Ints, Floats]:
    """`rasterise` as a CSR matrix: a row for each snapshot and cell, a column for each node."""
    size = len(breaks) - has_cells
    room = 0  # a segment meets at most one cell more than it passes breaks
    for i in range(len(places)):
        index = _located(places[i], breaks, size, periodic)[1]
        for k in range(len(index) - 1):
            room += 2 * (abs(index[k + 1] - index[k]) + 1)
    starts, free = np.empty(len(places) * size + 1, np.int32), np.empty(size, np.int32)
    columns, weights, starts[0] = np.empty(room, np.int32), np.empty(room), 0
    for i in range(len(places)):
        links, numbers = _pieces(places[i], breaks, has_cells, periodic)
        for cell in range(size):
            free[cell] = 0
        for j in range(len(links)):
            free[links[j, 0]] += 2
        for cell in range(size):
            row = i * size + cell
            starts[row + 1], free[cell] = starts[row] + free[cell], starts[row]
        for j in range(len(links)):
            slot = free[links[j, 0]]
            free[links[j, 0]] += 2
            columns[slot], columns[slot + 1] = links[j, 1], links[j, 2]
            weights[slot + 1] = numbers[j, 0] * numbers[j, 1]
            weights[slot] = numbers[j, 0] - weights[slot + 1]
    return starts, columns[: starts[-1]], weights[: starts[-1]]
