"""Linear interpolation on a fixed grid, and the frame that needs no more."""

from itertools import product

import numpy as np

from netwright.arrays import Floats
from netwright.rom.fitted_onnx.graph import Value, joined, total
from netwright.rom.parts.still import Still


def still(part: Still, coefficients: Value, place: Value) -> Value:
    """(n, k) and (n, dimensions) to (n, fields)."""
    modes = interpolated(part, place)
    weights = coefficients.apply("Pad", [0, 1, 0, 0], 1.0).shaped(-1, 1)
    return (modes * weights).sum(1)


def interpolated(part: Still, place: Value) -> Value:
    """The modes at each place: (n, 1 + k, fields)."""
    axes, modes = part.closed()
    cells, ends = [], []
    for k, (axis, period) in enumerate(zip(axes, part.home.periods, strict=True)):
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
