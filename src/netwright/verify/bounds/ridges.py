"""Units with parallel weights are functions of one number, so a sum of them has an exact range.

That is the shape of a fold, of a hinge spline and of any first layer over one input, where bounds
that treat each kink on its own are at their worst.
"""

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rigor.interval import Interval, quiet
from netwright.rigor.matrices import sharp_image, total
from netwright.verify.bounds.links import Link, bend

_WORK = 3_000_000  # interval operations for one layer


def ridge_image(
    link: Link, source: Interval, z: Interval, weight: Floats, bias: Floats
) -> Interval:
    """Enclose weight @ activation(z) + bias, where `link` takes `source` to `z`, on one cell."""
    alone = np.ones(len(link.bias), bool)
    result, work = Interval(bias), 0
    for group in _parallel(link):
        needed = len(group) * (len(group) * (1 + len(bias) // 30) + source.lo.size) + 5000
        if work + needed <= _WORK and (values := _at_knots(link, group, source, z)) is not None:
            sums = sharp_image(values, weight[:, group])
            result = result + Interval(sums.lo.min(axis=0), sums.hi.max(axis=0))
            alone[group], work = False, work + needed
    return result + sharp_image(link.activate(z)[:, alone], weight[:, alone])


@quiet
def _parallel(link: Link) -> list[Ints]:
    """Groups of piecewise linear units whose weights look parallel. A false match is only loose."""
    units = np.flatnonzero(link.hinged & link.weight.any(axis=1))
    if not len(units):
        return []
    rows = link.weight[units]
    pivots = np.take_along_axis(rows, abs(rows).argmax(axis=1)[:, None], axis=1)
    keys = (rows / pivots) @ np.random.default_rng(0).uniform(1, 2, rows.shape[1])
    order = np.argsort(keys, kind="stable")
    groups = np.split(units[order], np.flatnonzero(np.diff(keys[order]) > 1e-6) + 1)
    return [group for group in groups if len(group) > 1]


@quiet
def _at_knots(link: Link, group: Ints, source: Interval, z: Interval) -> Interval | None:
    """Boxes (points, units) whose convex hull holds the group's activations.

    With t the first unit's pre-activation, each unit's is scale·(t - knot) + rest. Without the
    rest, the activations run along straight lines from knot to knot.
    """
    rows, bias, t = link.weight[group], link.bias[group], z[0, group[0]]
    pivot = abs(rows[0]).argmax()
    ratios = rows[:, pivot] / rows[0, pivot]
    knots = bias[0] - bias / ratios
    if not np.isfinite([ratios, knots]).all() or not np.isfinite(t.magnitude):
        return None
    scale = Interval(ratios)
    rest = total((Interval(rows) - scale[:, None] * Interval(rows[0])) * source)
    rest = rest + Interval(bias) + scale * (Interval(knots) - Interval(bias[0]))
    points = np.unique(np.clip(np.append(knots, [t.lo, t.hi]), t.lo, t.hi))
    values = bend(scale * (Interval(points[:, None]) - Interval(knots)), link.slopes[group])
    return values.widen((rest * Interval(np.maximum(abs(link.slopes[group]), 1.0))).magnitude)
