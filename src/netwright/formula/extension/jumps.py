"""How far a formula jumps at its switches. These are samples, and enter no bound."""

from collections.abc import Iterable

import numpy as np

from netwright.arrays import Floats
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr, above, add, call, walk
from netwright.formula.ranges import Ranges
from netwright.rigor.roundoff import quiet

_HALVINGS = 80


def tidied(point: Floats, inputs: list[Expr], ranges: Ranges) -> Floats:
    """A point for a message, without the last digits that a search leaves."""
    widths = np.array([np.ptp(ranges.box[v.name]) for v in inputs])
    return np.array([float(f"{x:.10g}") for x in np.where(abs(point) < 1e-20 * widths, 0.0, point)])


@quiet
def across(root: Expr, condition: Expr, ranges: Ranges) -> tuple[Floats, Floats]:
    """Points (variables, n) where a condition turns positive, and the least and the largest
    value (2, n) on and beside each. Each lies between a sample and one on the other side.
    """

    def at(node: Expr, points: Floats, off: Iterable[Expr] = ()) -> Floats:
        given = dict(zip(ranges.variables, points, strict=True))
        values = sample(node, given | dict.fromkeys(off, np.zeros(())))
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
    steps = (call("step", add([(condition, sign)])) for sign in (1, -1))
    values = np.array([at(root, above), at(root, below), at(root, below, steps)])[:, is_inside]
    return below[:, is_inside], np.array([values.min(axis=0), values.max(axis=0)])


@quiet
def cost_of_steps(root: Expr, steps: Iterable[Expr], ranges: Ranges) -> float:
    """About how far a formula moves if each of some steps is replaced by 1/2."""
    total = np.zeros(1)
    for step in steps:
        holders = set(above(root, step))
        given = {node: ranges.samples(node) for node in walk([root]) if node not in holders}
        # A value in between shows what a period could hide, as in cos(atan2(y, x)).
        off, part, on = (sample(root, given | {step: np.asarray(x)}) for x in (0, 0.31, 1))
        total = total + np.maximum(abs(on - off), abs(part - off) / 0.31) / 2
    return float(np.nan_to_num(total, nan=np.inf).max())
