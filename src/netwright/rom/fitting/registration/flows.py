"""Fields on uniform lattices: their values anywhere, and the flows of velocities.

Positions and values may be complex. Every branch depends on real parts only, so a tiny imaginary
part carries a derivative along exactly (complex-step differentiation).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import spline_filter1d

from netwright.arrays import Floats, Ints
from netwright.jit import compiled
from netwright.rom.grid import Grid

Numbers = NDArray[Any]  # float64 or complex128

STEPS = 4  # of the midpoint rule, along one flow
_MARGIN = 12  # a spline's end conditions fade by 0.27 a point


@dataclass(frozen=True)
class Box:
    """A lattice on it has points on all its faces, so it lists a periodic axis's seam twice."""

    lows: Floats  # (dimensions,)
    sides: Floats
    periodic: tuple[bool, ...]

    @staticmethod
    def of(grid: Grid) -> "Box":
        lows, highs = np.array([axis[[0, -1]] for axis in grid.closed_axes]).T
        return Box(lows, highs - lows, tuple(period > 0 for period in grid.periods))

    def lattice(self, shape: Sequence[int]) -> Grid:
        ends = zip(self.lows, self.lows + self.sides, shape, strict=True)
        axes = tuple(np.linspace(low, high, count) for low, high, count in ends)
        return Grid(axes, (0.0,) * len(axes))

    def linear(self, tables: Numbers, rows: Ints, places: Numbers) -> Numbers:
        """Interpolate `tables[rows]` (k, channels, *shape) at `places` (k, dimensions, m).

        The result (k, channels, m) levels off outside the box.
        """
        return self._sampled(tables, rows, places, 2)

    def cubic(self, splines: Floats, rows: Ints, places: Numbers) -> Numbers:
        """As `linear`, for the result of `splines`."""
        return self._sampled(splines, rows, places, 4)

    def splines(self, values: Floats) -> Floats:
        """The natural or periodic cubic B-splines through `values` (..., *shape).

        Each axis gains a coefficient at both ends.
        """
        for axis, is_periodic in enumerate(self.periodic, -len(self.periodic)):
            values = np.moveaxis(values, axis, -1)
            others = [(0, 0)] * (values.ndim - 1)
            if is_periodic:
                wide = np.pad(values[..., :-1], [*others, (_MARGIN, _MARGIN + 1)], "wrap")
            else:
                wide = np.pad(values, [*others, (_MARGIN, _MARGIN)], "reflect", reflect_type="odd")
            values = np.moveaxis(spline_filter1d(wide)[..., _MARGIN - 1 : 1 - _MARGIN], -1, axis)
        return np.ascontiguousarray(values)

    def padded(self, cover: Floats) -> tuple["Box", Floats]:
        """The box and `cover` (*shape), with a cell of zeros past each face that is no seam."""
        margins = np.logical_not(self.periodic).astype(np.int64)
        reach = margins * self.sides / (np.array(cover.shape) - 1)
        wider = replace(self, lows=self.lows - reach, sides=self.sides + 2 * reach)
        return wider, np.pad(cover, np.column_stack([margins, margins]))

    def coverage(self, cover: Floats, places: Numbers) -> Numbers:
        """Interpolate `cover` (*shape), which falls to 0 one cell outside the box: (k, 1, m)."""
        wider, table = self.padded(cover)
        return wider.linear(table[None, None], np.zeros(len(places), np.int64), places)

    def displacements(self, velocities: Numbers) -> Numbers:
        """How far lattice points move in unit time with `velocities` (k, dimensions, *shape)."""
        start = np.ascontiguousarray(self.lattice(velocities.shape[2:]).points.T)
        rows, steps = np.arange(len(velocities)), velocities / STEPS
        places = np.broadcast_to(start, (len(rows), *start.shape)).astype(steps.dtype)
        for _ in range(STEPS):
            places += self.linear(steps, rows, places + self.linear(steps, rows, places) / 2)
        return np.reshape(places - start, velocities.shape)

    def _sampled(self, tables: Numbers, rows: Ints, places: Numbers, taps: int) -> Numbers:
        out = np.empty((len(rows), tables.shape[1], places.shape[2]), places.dtype)
        flat = np.ascontiguousarray(tables).reshape(*tables.shape[:2], -1)
        box = np.array([self.lows, self.sides, self.periodic])
        _sample(flat, tables.shape[2:], (0,) * taps, box, rows, np.ascontiguousarray(places), out)
        return out


def closed(grid: Grid, values: Floats) -> Floats:
    """`values` (..., grid.size) on `grid.closed_axes`."""
    values = values.reshape(*values.shape[:-1], *grid.shape)
    for k, axis in enumerate(grid.closed_axes, -grid.dimensions):
        if len(axis) > values.shape[k]:
            values = values.take(np.arange(len(axis)), k, mode="wrap")
    return values


def along_axes(matrices: Sequence[Floats], values: Numbers) -> Numbers:
    """Apply one matrix to each of the last axes of `values`."""
    for axis, matrix in enumerate(matrices, values.ndim - len(matrices)):
        before, after = values.shape[:axis], values.shape[axis + 1 :]
        if after:
            values = matrix @ values.reshape(-1, values.shape[axis], int(np.prod(after)))
        else:
            values = values.reshape(-1, values.shape[axis]) @ matrix.T
        values = values.reshape(*before, len(matrix), *after)
    return values


@partial(compiled, error_model="numpy")
def _sample(
    tables: Numbers,
    shape: tuple[int, ...],
    stencil: tuple[int, ...],
    box: Floats,
    rows: Ints,
    places: Numbers,
    out: Numbers,
) -> None:
    """The lengths of the tuples are known when this is compiled, which unrolls the inner loops."""
    dimensions, taps = len(shape), len(stencil)
    weights = np.empty((3, 4), out.dtype)
    weights[0, 0] = weights[1, 0] = 1.0  # of the axes that a grid lacks
    row = shape[dimensions - 1]
    plane = row * shape[max(dimensions - 2, 0)]
    for k in range(len(rows)):
        for point in range(places.shape[2]):
            corner = 0
            for axis in range(dimensions):
                x = (places[k, axis, point] - box[0, axis]) / box[1, axis]
                if box[2, axis]:
                    x -= np.floor(x.real)
                if not x.real >= 0:  # or NaN
                    x = 0.0
                elif x.real > 1:
                    x = 1.0
                cells = shape[axis] - taps + 1
                cell = min(int(x.real * cells), cells - 1)
                corner = corner * shape[axis] + cell
                t, own = x * cells - cell, axis + 3 - dimensions
                s = 1 - t
                if taps == 2:
                    weights[own, 0], weights[own, 1] = s, t
                else:
                    weights[own, 0] = s * s * s * (1 / 6)
                    weights[own, 1] = 2 / 3 - t * t * (1 - 0.5 * t)
                    weights[own, 2] = 2 / 3 - s * s * (1 - 0.5 * s)
                    weights[own, 3] = t * t * t * (1 / 6)
            for channel in range(tables.shape[1]):
                total = 0.0
                for a in range(taps if dimensions > 2 else 1):
                    for b in range(taps if dimensions > 1 else 1):
                        first, line = corner + a * plane + b * row, 0.0
                        for c in range(taps):
                            line += weights[2, c] * tables[rows[k], channel, np.uint64(first + c)]
                        total += weights[0, a] * weights[1, b] * line
                out[k, channel, point] = total
