"""A formula's values on the two sides of a switch. These are samples, and enter no bound."""

import numpy as np

from netwright.arrays import Floats
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.rigor.roundoff import quiet

_HALVINGS = 80


def tidied(point: Floats, inputs: list[Expr], ranges: Ranges) -> Floats:
    """A point for a message, without the last digits that a search leaves."""
    widths = np.array([np.ptp(ranges.box[v.name]) for v in inputs])
    return np.array([float(f"{x:.10g}") for x in np.where(abs(point) < 1e-20 * widths, 0.0, point)])


@quiet
def across(root: Expr, condition: Expr, ranges: Ranges) -> tuple[Floats, Floats]:
    """Points (variables, n) where a condition turns positive, and the values (2, n) beside them.

    Each joins a sample to one on the other side: directly, and by changing one variable alone.
    """

    def at(node: Expr, points: Floats) -> Floats:
        values = sample(node, dict(zip(ranges.variables, points, strict=True)))
        return np.broadcast_to(values, points.shape[1:])

    is_above = ranges.samples(condition) > 0
    if is_above.all() or not is_above.any():
        return ranges.points[:, :0], np.empty((2, 0))
    starts = ranges.points
    ends = np.empty_like(starts)
    for side in (is_above, ~is_above):
        ends[:, side] = starts[:, np.resize(np.flatnonzero(~side), side.sum())]
    is_free = np.array([v.name in condition.variables for v in ranges.variables])[:, None]
    ends = np.where(is_free, ends, starts)
    above, below = np.where(is_above, starts, ends), np.where(is_above, ends, starts)
    for _ in range(_HALVINGS):
        middle = above / 2 + below / 2
        is_up = at(condition, middle) > 0
        above, below = np.where(is_up, middle, above), np.where(is_up, below, middle)
    is_inside = ranges.region.seems_to_contain(above) & ranges.region.seems_to_contain(below)
    return below[:, is_inside], np.array([at(root, above), at(root, below)])[:, is_inside]
