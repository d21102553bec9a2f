"""The valleys of ReLU, leaky ReLU and abs, at any width: on a line, and on a polygon."""

import math

import numpy as np

from netwright.landscape.activation import ParsedActivation
from netwright.landscape.valleys.construction import (
    Construction,
    Units,
    axis_rows,
    check_size,
    convex_valley,
)

# The valley of ReLU, leaky ReLU or abs, with any number of inputs and at any width.
#
# The rows lie on a line, where each unit is one kink. Each kink of the trapped network has three
# rows to itself, so a network with a unit fewer is straight across one such triple.

_OFFSET = 1 / 4  # of a kink from its middle row, so that the loss is smooth at the floor
_HEIGHT = 1 / 2  # of the line above the origin, and half its length
# On the first three rows. Weighted by the counts, it is the second difference (−1, 2, −1).
_BUMP, _BUMP_COUNTS = (-1, 1 / 2, -1 / 2), (1, 4, 2)


def kinked_valley(
    activation: ParsedActivation, slope: float, inputs: int, width: int
) -> Construction:
    """With one input the units need biases; otherwise the second input stands in for them."""
    check_size(2 * (width + inputs) + 8, inputs)
    places = np.arange(2 * width + 4) - (width + 1.5)
    spacing = _HEIGHT / places[-1]
    # Units face outwards, which keeps the targets and the curvature low.
    faces = np.where(np.arange(width) < (width - 1) // 2, -1.0, 1.0)
    kinks = places[4::2] + _OFFSET * faces
    # One more unit, for the better network, reaches the bump's first row alone.
    faces, kinks = np.append(faces, -1), np.append(kinks, places[1] - _OFFSET)

    x, weight = np.zeros((len(places), inputs)), np.zeros((width + 1, inputs))
    x[:, 0], weight[:, 0], bias = places * spacing, faces / spacing, -faces * kinks
    if inputs > 1:
        x[:, 1], weight[:, 1], bias = _HEIGHT, bias / _HEIGHT, np.zeros(width + 1)
        # Rows off the line give every input some spread. They are fitted, so they can only add.
        middle = x[3 + 2 * ((width - 1) // 2)]
        x = np.vstack([x, middle / 2, middle + axis_rows(range(2, inputs), inputs, _HEIGHT)])
    if inputs > 2:
        # Across the line, the bump has a unit that is 0 on the line, as abs otherwise cannot be.
        x[:3], weight[-1] = middle, np.eye(1, inputs, 2) / _HEIGHT
        x[:3, 2] = 2 * _HEIGHT, 0, -2 * _HEIGHT
    bump, counts = np.zeros(len(x)), np.ones(len(x), dtype=np.int64)
    bump[:3], counts[:3] = _BUMP, _BUMP_COUNTS
    trapped = Units(weight[:-1], bias[:-1], np.full(width, 1 / (1 - slope)))
    # A straight line misses three values by (second difference)² / 6 at least.
    shortfall = (1 - _OFFSET) ** 2 / 6
    return convex_valley(activation, x, counts, bump, trapped, (weight[-1], bias[-1]), shortfall)


# The valley of ReLU, or one that leaks a little, with three inputs or more and at any width.
#
# The rows are the corners of a regular polygon, the middles of its sides and its centre. Each unit
# of the trapped network lifts one corner alone, so the curvature does not grow with the width, as
# it does on a line. A unit cannot lift two corners without the middle of a side.

_SIZE = 1 / 2  # the polygon's radius, and its height above the origin
_COPIES = 4  # of the centre, and of the bump's middle row


def cornered_valley(
    activation: ParsedActivation, slope: float, inputs: int, width: int
) -> Construction:
    """The third input is the same all over the polygon, and stands in for the biases."""
    sides = max(4, width + 2 - width % 2)  # even, with a corner to spare
    check_size(2 * (sides + inputs + _COPIES), inputs)
    angles = 2 * np.pi * np.arange(sides) / sides
    corners = np.column_stack([np.cos(angles), np.sin(angles)])
    rho = math.cos(math.pi / sides) ** -2  # a corner over the mean of the two middles beside it
    middles = (corners + np.roll(corners, 1, axis=0)) / 2
    plane = np.vstack([np.zeros(2), corners[0] / rho, corners, middles])
    x = np.zeros((len(plane), inputs))
    x[:, :2], x[:, 2] = plane, 1
    # Rows off the plane give every input some spread. They are fitted, so they can only add.
    x = _SIZE * np.vstack([x, x[0] / 2, x[0] + axis_rows(range(3, inputs), inputs)])

    # A unit is 1 at its corner, and −1 before its activation at the middles beside it.
    cut = (1 + 1 / rho) / 2
    weight = np.zeros((width + 1, inputs))
    weight[:, :2], weight[:, 2] = corners[: width + 1], -cut
    weight /= _SIZE * (1 - cut)
    bump, counts = np.zeros(len(x)), np.ones(len(x), dtype=np.int64)
    bump[:3], counts[:2] = ((1 - rho) / _COPIES, rho / _COPIES, -1), _COPIES
    trapped = Units(weight[1:], np.zeros(width), np.full(width, 1 / (1 - slope)))
    # One over the squared norm of a functional that is 1 on `trapped`, and at most 0 on a network
    # that has no unit for this corner.
    shortfall = 1 / (3 + (2 - rho) ** 2 / 2 + (3 - rho) ** 2 / _COPIES)
    return convex_valley(activation, x, counts, bump, trapped, (weight[0], 0.0), shortfall)
