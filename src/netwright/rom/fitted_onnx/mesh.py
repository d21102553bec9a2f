"""A moving polyline as a sum of ramps.

Each segment adds its rise times a ramp from 0 at its lower end to 1 at its upper end. That needs
no search, and where a map folds it is the sum of the branches with alternating signs, as in
`parts.sweep`. On a circle the ramp repeats, and becomes the mean of ⌊x - s⌋ over s in the segment.
"""

from dataclasses import replace

import numpy as np

from netwright.rom.fitted_onnx.graph import Value
from netwright.rom.fitted_onnx.still import interpolated
from netwright.rom.parts.grid import Grid
from netwright.rom.parts.mesh import Mesh
from netwright.rom.parts.still import Still
from netwright.rom.parts.sweep import _MOST_TURNS

_SHORTEST = 1e-14  # of a segment, so that a jump is a steep ramp

Window = tuple[Value, Value]  # start and width, (n, 1) each


def cell_around(x: Value, grid: Grid) -> Window:
    """The grid's own cell at each centre, and between the centres a linear blend of two."""
    edges = grid.bounds()
    table = np.array([[edges[:-1] - grid.axes[0], np.diff(edges)]])
    local = interpolated(Still(table, replace(grid, edges=None)), x).shaped(2)
    return x + local.columns(0), local.columns(1)


def mesh(part: Mesh, coefficients: Value, where: Value | Window, is_periodic: bool) -> Value:
    """(n, k) to (n, fields): the values at points (n, 1), or the means over windows."""
    places, values = part.places, part.values
    if is_periodic or places.shape[1] == 1:
        places, values = (np.concatenate([a, a[..., :1]], -1) for a in (places, values))
        places[0, -1] += 1
    x, width = (where, None) if isinstance(where, Value) else where
    if is_periodic:
        x = x - coefficients.affine(places[:, :1])
        x = x - x.apply("Floor")
        nodes = coefficients.affine(places - places[:, :1]).clip(-_MOST_TURNS, _MOST_TURNS)
    else:
        nodes = coefficients.affine(places)
    left, right = nodes.columns(0, -1), nodes.columns(1, places.shape[1])
    length = (right - left).apply("Abs").apply("Max", _SHORTEST)
    past = x - left.apply("Max", right)

    ramp, integral = (_stairs, _stairs_over) if is_periodic else (_ramp, _ramp_over)
    shares = ramp(past, length) if width is None else integral(past, length, width) / width
    rises = coefficients.affine(np.diff(values))
    return coefficients.affine(values[..., 0]) + (rises * shares.shaped(1, -1)).sum(2)


def _ramp(past: Value, length: Value) -> Value:
    """At a distance `past` beyond the upper end of a segment."""
    return (past / length + 1.0).clip(0.0, 1.0)


def _ramp_over(past: Value, length: Value, width: Value) -> Value:
    """The integral of `_ramp` from `past` to `past + width`."""
    end = past + width
    low, high = _ramp(past, length), _ramp(end, length)
    return (high - low) * (high + low) * length * 0.5 + end.clip(0.0, width)


def _stairs(past: Value, length: Value) -> Value:
    """The mean of ⌊z⌋ for z from `past` to `past + length`."""
    turns, steps, rest = _crossings(past, length)
    return turns + steps * (rest + (steps - 1.0) * 0.5) / length


def _stairs_over(past: Value, length: Value, width: Value) -> Value:
    """The integral of `_stairs` from `past` to `past + width`."""

    def antiderivative(z: Value) -> Value:
        turns, steps, rest = _crossings(z, length)
        more = steps - 1.0
        squares = steps * (rest * (rest + more) + more * (more + steps) / 6.0)  # Σ (rest + i)²
        return turns * (z + (length - turns - 1.0) * 0.5) + squares / length * 0.5

    return antiderivative(past + width) - antiderivative(past)


def _crossings(z: Value, length: Value) -> tuple[Value, Value, Value]:
    """⌊z⌋, how many integers lie between z and z + length, and the way from the last to the end."""
    turns = z.apply("Floor")
    end = z - turns + length
    steps = end.apply("Floor")
    return turns, steps, end - steps
