"""The valleys of smooth non-negative activations, such as sigmoid and softplus, at any width.

Let the k-th derivative of σ be non-negative with one peak: k is 1 for the sigmoid and 2 for
softplus. The rows lie on a line, and D(j) is the k-th difference of a function from row j on. While
u·wᵏ > 0, with w the weight along the line, a unit has D >= 0, and its D has one peak in j.

The trapped network g has one peak for each unit, with troughs between. A network f of one unit
fewer has no peak between some two troughs j ± 1, so D(j) - D(j - 1) - D(j + 1) is at most 0 on f,
while it is positive on g. The targets add a bump with D < 0, far from the peaks of g.

References
----------
Venturi (2021), Corollary 4.12, which also assumes σ(0) = 0 and has no biases.
"""

import math
from typing import Any

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.checker.intervals import precision
from netwright.errors import UnreachableError
from netwright.landscape.activation import ParsedActivation
from netwright.landscape.valleys.construction import (
    Construction,
    Units,
    axis_rows,
    check_size,
    convex_valley,
)
from netwright.rigor.balls import ball_bounds

_STRIDE = 8  # of a unit's sum, from one row to the next
_GAP = 6  # rows that are left out between the bump and the others
_COPIES = 4  # of the bump's later rows, so that most of it lies in the first
_HEIGHT = 1 / 2  # of the line above the origin, and at least half its length
# D of g at the bump. The floor of the valley lies below g's loss by at most twice that times the
# bump's height, which is then far less than the rounding of the loss.
_MOST_LEAK = 1e-20


def smooth_valley(
    activation: ParsedActivation, order: int, inputs: int, width: int
) -> Construction:
    """With one input the units need biases; otherwise the second input stands in for them."""
    check_size(2 * (width + inputs) + 8, inputs)
    difference = np.diff(np.eye(order + 1), order, axis=0)[0]
    contrast = np.convolve(difference, [-1, 1, -1])
    places = np.r_[np.arange(order + 1) - order - _GAP, np.arange(2 * width + order + 1)]
    # One more unit, for the better network, faces left and reaches the bump's first row alone.
    centres = np.append(2 * np.arange(width) + 1 + order / 2, places[0] + 1 / 2)
    rates = _STRIDE * np.append(np.ones(width), -1)

    with precision():
        # The contrast around one unit's peak, of the unit that is m peaks further left.
        parts = [
            _applied(activation, contrast, 2 * m - centres[0]) for m in range(1 - width, width)
        ]
        own = parts.pop(width - 1)
        least = ball_bounds(own + sum(part.min(0) for part in parts))[0]
        leak = sum(_applied(activation, difference, places[0] - c) for c in centres[:-1])
        if not (least > 0 and leak < _MOST_LEAK):
            raise UnreachableError(
                f"no valley is constructed for {activation.text}: its derivative of order {order} "
                f"does not fall off within {_STRIDE} of 0"
            )

    middle = (places[0] + places[-1]) // 2
    spacing = 2.0 ** math.floor(math.log2(_HEIGHT / (places[-1] - middle)))  # keeps rows exact
    x, weight = np.zeros((len(places), inputs)), np.zeros((width + 1, inputs))
    x[:, 0], weight[:, 0] = (places - middle) * spacing, rates / spacing
    bias = rates * (middle - centres)
    if inputs > 1:
        x[:, 1], weight[:, 1], bias = _HEIGHT, bias / _HEIGHT, np.zeros(width + 1)
        # Rows off the line give every input some spread. They are fitted, so they can only add.
        first = x[order + 1]
        x = np.vstack([x, first / 2, first + axis_rows(range(2, inputs), inputs, _HEIGHT)])
    bump, counts = np.zeros(len(x)), np.ones(len(x), dtype=np.int64)
    counts[1 : order + 1] = _COPIES * abs(difference[1:])
    bump[: order + 1] = -difference / counts[: order + 1]
    trapped = Units(weight[:-1], bias[:-1], np.ones(width))
    shortfall = least**2 / float(contrast @ contrast) * (1 - 1e-9)
    return convex_valley(activation, x, counts, bump, trapped, (weight[-1], bias[-1]), shortfall)


def _applied(activation: ParsedActivation, stencil: Floats, start: float) -> Any:
    """`stencil` on a unit's values, from `start` rows right of its centre, as a ball."""
    return sum(
        entry * activation.row.ball(arb(_STRIDE * (float(start) + j)))
        for j, entry in enumerate(stencil.tolist())
    )
