"""Each kind of frame of a fitted model as ONNX nodes.

POD's modes are interpolated linearly on their grid. A frame in the plane is its polynomial inverse
map, and then its spline template. A moving mesh is a sum of ramps.

Each segment adds its rise times a ramp from 0 at its lower end to 1 at its upper end. That needs
no search, and where a map folds it is the sum of the branches with alternating signs, as in
`fitting.moving_mesh`. On a circle the ramp repeats, and becomes the mean of ⌊x - s⌋ over s in the
segment.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from netwright.arrays import Floats
from netwright.rom.exporting.graph import Value, joined, total
from netwright.rom.fitting.moving_mesh import MOST_TURNS, MovingMesh
from netwright.rom.fitting.parts import PodModes
from netwright.rom.fitting.warped_spline import POSE, WarpedSpline, exponents
from netwright.rom.grid import Grid

# The four cubic B-splines on an interval: a column each, a row for each power of t from 0 to 3.
_SPLINES = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6

_SHORTEST = 1e-14  # of a segment, so that a jump is a steep ramp

Window = tuple[Value, Value]  # start and width, (n, 1) each


def pod_modes(part: PodModes, coefficients: Value, place: Value) -> Value:
    """(n, k) and (n, dimensions) to (n, fields)."""
    modes = interpolated(part, place)
    weights = coefficients.apply("Pad", [0, 1, 0, 0], 1.0).shaped(-1, 1)
    return (modes * weights).sum(1)


def interpolated(part: PodModes, place: Value) -> Value:
    """The modes at each place: (n, 1 + k, fields)."""
    axes, modes = part.closed()
    cells, ends = [], []
    for k, (axis, period) in enumerate(zip(axes, part.grid.periods, strict=True)):
        cell, share = _located(place.columns(k), axis, period)
        cells.append(cell)
        ends.append(joined([1.0 - share, share]))
    strides = [len(axes[-1]), 1][-len(axes) :]
    first = total([cell * stride for cell, stride in zip(cells, strides, strict=True)])

    corners = list(product((0, 1), repeat=len(axes)))
    weights = ends[0] if len(axes) == 1 else ends[0].shaped(2, 1) * ends[1].shaped(1, 2)
    values = first.apply("Add", np.dot(corners, strides)).pick(
        modes.reshape(-1, *part.modes.shape[:2])
    )
    return (values * weights.shaped(len(corners), 1, 1)).sum(1)


def _located(x: Value, axis: Floats, period: float) -> tuple[Value, Value]:
    """By bisection, the interval of `axis` that holds each x (n, 1), and how far along it is."""
    if period:
        turns = x.affine(np.array([[-axis[0]], [1.0]]) / period).apply("Floor")
        x = x - turns.affine(np.array([[0.0], [period]]))
    last = len(axis) - 2
    knots = x.graph("Identity", axis)
    cell = x.apply("Less", x).integers()  # zeros
    for power in reversed(range(last.bit_length())):
        ahead = (cell + 2**power).apply("Min", last)
        cell = x.apply("Less", ahead.pick(knots)).apply("Where", cell, ahead)
    low, high = cell.pick(knots), (cell + 1).pick(knots)
    return cell, ((x - low) / (high - low)).clip(0.0, 1.0)


def warped_spline(
    part: WarpedSpline, coefficients: Value, place: Value, periods: tuple[float, ...]
) -> Value:
    """(n, k) and (n, 2) to (n, fields)."""
    chart, (rows, columns, fields, modes) = part.chart, part.templates.shape
    z = _local(part, coefficients, place, periods)
    is_far = (z * z).sum(1, keep=True).apply("Greater", 1.0)
    monomials = _monomials(z.clip(-1.0, 1.0), chart.degree)
    polynomial = coefficients.affine(part.maps[:, POSE:].reshape(len(part.maps), -1, 2))
    reference = (polynomial * monomials.shaped(-1, 1)).sum(1)

    low, high = chart.window.T
    inside = reference.apply("Greater", low).apply("And", reference.apply("Less", high)).floats()
    is_shown = inside.columns(0) * inside.columns(1) * is_far.apply("Not").floats()

    counts = np.array([rows, columns])
    knots = (reference.clip(low, high) - low) * ((counts - 3) / (high - low))
    firsts = knots.integers().clip(0, counts - 4)
    t = knots - firsts.floats()
    across, along = (_splines(t.columns(k)) for k in range(2))
    weights = (across.shaped(4, 1) * along.shaped(1, 4)).shaped(16, 1, 1)
    block = np.add.outer(columns * np.arange(4), np.arange(4)).ravel()
    indices: Value = firsts.columns(0) * columns + firsts.columns(1) + block
    values = (indices.pick(part.templates.reshape(-1, fields, modes)) * weights).sum(1)
    return (values * coefficients.affine(part.amplitudes[:, None])).sum(2) * is_shown


def _local(
    part: WarpedSpline, coefficients: Value, place: Value, periods: tuple[float, ...]
) -> Value:
    """z = R(-angle)(x - centre) / scale."""
    offsets = place - coefficients.affine(part.maps[:, :2])
    if any(periods):
        lengths = np.array(periods, float)
        offsets = offsets - (offsets / np.where(lengths > 0, lengths, 1)).apply("Round") * lengths
    offsets = offsets / np.full(2, float(part.chart.scale))
    angle = coefficients.affine(part.maps[:, 2:POSE])
    # Older releases of onnxruntime have Sin in float64, but not Cos.
    cos, sin = (angle + np.pi / 2).apply("Sin"), angle.apply("Sin")
    x, y = offsets.columns(0), offsets.columns(1)
    return joined([x * cos + y * sin, y * cos - x * sin])


def _monomials(z: Value, degree: int) -> Value:
    powers = [z]
    while len(powers) < degree:
        powers.append(powers[-1] * z)
    table = joined(powers).apply("Pad", [0, 2, 0, 0], 1.0)  # 1, 1, x, y, x², y², ...
    a, b = exponents(degree).T
    return table.apply("Gather", 2 * a, axis=1) * table.apply("Gather", 2 * b + 1, axis=1)


def _splines(t: Value) -> Value:
    square = t * t
    return joined([t, square, square * t]).affine(_SPLINES)


def cell_around(x: Value, grid: Grid) -> Window:
    """The grid's own cell at each centre, and between the centres a linear blend of two."""
    edges = grid.bounds()
    table = np.array([[edges[:-1] - grid.axes[0], np.diff(edges)]])
    local = interpolated(PodModes(table, replace(grid, edges=None)), x).shaped(2)
    return x + local.columns(0), local.columns(1)


def moving_mesh(
    part: MovingMesh, coefficients: Value, where: Value | Window, is_periodic: bool
) -> Value:
    """(n, k) to (n, fields): the values at points (n, 1), or the means over windows."""
    places, values = part.places, part.values
    if is_periodic or places.shape[1] == 1:
        places, values = (np.concatenate([a, a[..., :1]], -1) for a in (places, values))
        places[0, -1] += 1
    x, width = (where, None) if isinstance(where, Value) else where
    if is_periodic:
        x = x - coefficients.affine(places[:, :1])
        x = x - x.apply("Floor")
        nodes = coefficients.affine(places - places[:, :1]).clip(-MOST_TURNS, MOST_TURNS)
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
