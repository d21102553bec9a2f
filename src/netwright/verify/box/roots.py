"""A root of an equation in several quantities, as steps that a tape can hold.

For any x between the ends, the root is x − F(x)/σ for some σ in the range of the secant. So the
steps that lead to x need no proof: the better x is, the less that range matters. A few clamped
steps come near the root, and Newton's, with a difference for the slope, do the rest.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.formula.evaluate import sample
from netwright.formula.expr import ONE, Expr, add, call, constant, multiply
from netwright.formula.secants import Secants, clamp

_MAX_CLAMPED, _MAX_NEWTON = 24, 5  # steps
_DIFFERENCE = 1 / 64  # half its step, as a share of the root's range or, if less, of its size


class Iteration(NamedTuple):
    """The `steps` each give a new value of `leaf`, and `x` is the last, held between the ends."""

    leaf: Expr
    start: float
    steps: list[Expr]
    x: Expr
    residual: Expr


def iteration(secants: Secants, accuracy: float) -> Iteration:
    """About the shortest with which samples come within a share `accuracy` of the root's size."""
    root, ranges, span, slopes = secants.root, secants.ranges, secants.span, secants.slopes
    leaf, ends = secants.iterate(0), [constant(float(end)) for end in (span.lo, span.hi)]
    x, width, start = secants.between_ends(leaf), float(span.hi - span.lo), float(span.middle)
    weight = Fraction((1 if slopes.lo > 0 else -1) / float(slopes.clearance))

    def scaled(s: Expr) -> Expr:
        return add([(secants.residual(s), weight)])

    def moved(step: Expr) -> Expr:
        return clamp(add([(x, 1), (step, -1)]), *ends)

    reach = Fraction(_DIFFERENCE * min(width, max(float(span.clearance), width / 16)) or 1e-300)
    before, after = (
        secants.between_ends(clamp(add([(leaf, 1), (ONE, side * reach)]), *ends))
        for side in (-1, 1)
    )
    rise = call("max", add([(scaled(after), 1), (scaled(before), -1)]), constant(reach / 4))
    newton = moved(multiply([(scaled(x), 1), (add([(after, 1), (before, -1)]), 1), (rise, -1)]))
    given, goal = dict(zip(ranges.variables, ranges.points, strict=True)), accuracy * span.magnitude

    def advanced(step: Expr, values: Floats) -> Floats:
        return sample(step, given | {leaf: values})

    ratio = (1 - float(slopes.clearance / slopes.magnitude)) / 2  # as in a correction step
    clamped, values = list[Expr](), np.full(ranges.points.shape[1], start)
    while True:
        polished, count = values, 0
        while not (is_near := abs(polished - ranges.samples(root)).max() <= goal):
            if count == _MAX_NEWTON:
                break
            polished, count = advanced(newton, polished), count + 1
        if is_near or len(clamped) == _MAX_CLAMPED:
            return Iteration(leaf, start, clamped + [newton] * count, x, secants.residual(x))
        limit = Fraction((1 - ratio) * width / 2 * ratio ** len(clamped))
        step = add([(scaled(x), Fraction(1 - ratio))])
        clamped.append(moved(clamp(step, constant(-limit), constant(limit))))
        values = advanced(clamped[-1], values)
