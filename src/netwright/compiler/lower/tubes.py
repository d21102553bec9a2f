"""Fill the box with tubes of parallel lines, and prove the curvature along each.

Everything here is in the unit cube's coordinates u, where the box has measure 1. Lines run along
an axis or along a diagonal of two axes: where the Hessian is not zero, one of those bends.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.lower.polygon import NOISE
from netwright.compiler.lower.result import Line
from netwright.compiler.lower.target import Target, box_arrays, cost
from netwright.formula.box import Box
from netwright.formula.evaluate import evaluate, sample_step
from netwright.formula.expr import Expr
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet

_POINTS = 128
_STEP = 2.0**-12
_WORK = 1e8  # points times cost


@dataclass(frozen=True)
class Direction:
    """Coordinate `lead` rises at rate 1 and, unless `sign` is 0, `other` at rate `sign`."""

    lead: int
    other: int = -1
    sign: int = 0

    def line(self, box: Box) -> Line:
        """One of the longest lines."""
        _, lo, hi = box_arrays(box)
        start, end = lo.copy(), lo.copy()
        end[self.lead] = hi[self.lead]
        if self.sign:
            (end if self.sign > 0 else start)[self.other] = hi[self.other]
        return tuple(start.tolist()), tuple(end.tolist())


def directions(roots: Sequence[Expr], box: Box) -> list[tuple[int, Direction]]:
    """Outputs with directions, in the order of their sampled curvature."""
    variables, lo, hi = box_arrays(box)
    names = frozenset().union(*(root.variables for root in roots))
    used = [i for i, name in enumerate(box) if name in names]
    random = np.random.default_rng(0)
    options = [Direction(i) for i in used]
    options += [Direction(i, j, sign) for i, j in combinations(used[:64], 2) for sign in (1, -1)]
    count = max(int(_WORK / (3 * _POINTS * (cost(roots) + 20 * len(used)))), 4)
    if len(options) > count:
        options = [options[k] for k in random.choice(len(options), count, replace=False)]
    rates = np.zeros((len(box), len(options), 1, 1))
    for k, option in enumerate(options):
        rates[option.other, k], rates[option.lead, k] = option.sign, 1
    points = {}
    for i in used:
        u = random.uniform(_STEP, 1 - _STEP, _POINTS) + rates[i] * _STEP * np.c_[[-1, 0, 1]]
        points[variables[i]] = lo[i] * (1 - u) + hi[i] * u
    lengths = np.array([0.75 if option.sign else 1.0 for option in options])  # of typical lines
    scored = []
    for output, values in enumerate(evaluate(roots, points, sample_step)):
        before, here, after = np.moveaxis(np.broadcast_to(values, (len(options), 3, _POINTS)), 1, 0)
        bends = np.nan_to_num(abs(before - 2 * here + after) - NOISE * abs(here), posinf=0.0)
        scores = np.sqrt(np.maximum(bends, 0.0)).mean(axis=1) * lengths
        scored += [(s, output, o) for s, o in zip(scores.tolist(), options, strict=True) if s > 0]
    return [(output, option) for _, output, option in sorted(scored, key=lambda row: -row[0])]


def tube_curvature(
    target: Target, box: Box, direction: Direction, cells: int
) -> tuple[Floats, float]:
    """Signed curvatures (tubes, steps) as in `Target.curvature`, and the measure of one tube.

    The steps cut the leading coordinate's [0, 1] evenly. On a diagonal, a line is named by
    w = u - lead, with u the other coordinate or its mirror image; that shear keeps volumes. Cells
    that are not wholly inside the box get 0. Every cut is a multiple of a power of two, so exact.
    """
    variables, lo, hi = box_arrays(box)
    names = frozenset().union(*(node.variables for node in target.nodes))
    across = [direction.other] * abs(direction.sign)
    across += [
        i for i, name in enumerate(box) if name in names and i not in (*across, direction.lead)
    ]
    axes = [*across, direction.lead]
    # The halvings go first to the directions of the lines, and then round all the coordinates.
    order = [direction.lead] * 3 + [direction.other] * 3 * abs(direction.sign)
    order += [direction.lead, *across] * cells.bit_length()
    halvings = order[: cells.bit_length() - 1]
    index = np.arange(1 << len(halvings))
    steps, shares = 1 << halvings.count(direction.lead), {}
    for i in reversed(axes):
        parts = 1 << halvings.count(i)
        index, place = np.divmod(index, parts)
        shares[i] = Interval(place / parts, (place + 1) / parts)
    rates, inside = {direction.lead: 1}, np.ones(len(index), bool)
    measure = steps / len(index)
    if direction.sign:
        u = shares[direction.other] * 2 - 1 + shares[direction.lead]
        inside, u = (u.lo >= 0) & (u.hi <= 1), u.clip(0.0, 1.0)
        shares[direction.other] = u if direction.sign > 0 else 1 - u
        rates[direction.other], measure = direction.sign, 2 * measure
    given = {}
    for i in axes:
        width = Interval(hi[i]) - Interval(lo[i])
        terms = [(shares[i] * width + Interval(lo[i])).clip(lo[i], hi[i])]
        given[variables[i]] = Jet([*terms, width * rates[i]] if i in rates else terms, 2)
    curvature, _ = target.curvature(given)
    return np.where(inside, curvature, 0.0).reshape(-1, steps), measure
