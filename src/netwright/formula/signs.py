"""Prove that an expression stays on one side of a value, or find a point where it does not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netwright.arrays import Floats
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval, quiet


@dataclass(frozen=True)
class Finding:
    """A verdict, with the worst point found (a value for each of the node's variables).

    "crosses" is proved at that point. "touches" means that rounding hides which side it is on.
    """

    verdict: Literal["proved", "crosses", "touches", "undecided"]
    point: Floats


@quiet
def stays_beyond(ranges: Ranges, node: Expr, edge: float, side: int, *, strict: bool) -> Finding:
    """Whether side·(node - edge) ≥ 0, or > 0 if `strict`, on the box. A proof narrows `ranges`."""
    inputs = ranges.inputs_of(node)
    limits = Interval(*np.array([ranges.box[v.name] for v in inputs]).reshape(-1, 2).T)

    def room(values: Interval) -> Floats:
        return values.lo - edge if side > 0 else edge - values.hi

    def clear(values: Interval) -> bool:
        return bool((room(values) > 0 if strict else room(values) >= 0).all())

    def height(points: Floats) -> Floats:
        values = side * (sample(node, dict(zip(inputs, points, strict=True))) - edge)
        return np.broadcast_to(np.where(np.isnan(values), np.inf, values), points.shape[1:])

    def judge(point: Floats, *, final: bool = False) -> Finding:
        # The ends of a box are rounded, so a point stands for its neighbours too.
        near = Interval(point).widen(2 * np.spacing(abs(point)))
        value = enclose(node, {v: near[i] for i, v in enumerate(inputs)})
        if (value.hi < edge) if side > 0 else (value.lo > edge):
            return Finding("crosses", point)
        if not final:  # while a proof may yet be found, only the point itself counts
            value = enclose(node, {v: Interval(point[i]) for i, v in enumerate(inputs)})
        is_close = room(value) <= 0 and np.isfinite(value.magnitude)  # an overflow says nothing
        return Finding("touches" if is_close else "undecided", point)

    def settled(finding: Finding) -> bool:
        return finding.verdict == "crosses" or (strict and finding.verdict == "touches")

    if clear(ranges.of(node)) or clear(ranges.tight(node)):
        return Finding("proved", limits.lo)
    origin = np.clip(0.0, limits.lo, limits.hi)  # where a sum of many squares is least
    points = np.column_stack([ranges.points_of(node), origin])
    points = points[:, np.argsort(height(points), kind="stable")[:8]]
    if settled(finding := judge(points[:, 0])) or not inputs:
        return finding

    best = points[:, :1]
    partition = ranges.partition(node)
    # Cutting a box of hundreds of variables costs much and gains little.
    most = min(256 if strict else 32, 4096 // len(inputs))
    for turn in range(120 if strict and len(inputs) <= 64 else 24):
        shortfall = -room(partition.values)
        if clear(partition.values):
            ranges.narrow(node, partition.values.lo.min(), partition.values.hi.max())
            return Finding("proved", limits.lo)
        worst = np.argsort(-shortfall)[:64]
        tries = np.column_stack([best, partition.cells[: len(inputs), worst].middle])
        best = tries[:, [height(tries).argmin()]]
        if turn % 8 == 7:
            best = _descend(height, np.column_stack([best, points]), limits)
            if settled(finding := judge(best[:, 0])):
                return finding
        urgency = np.where(shortfall == 0, float(strict) * 1e-300, shortfall)
        if not partition.refine(urgency, most):
            break
    return judge(_descend(height, best, limits)[:, 0], final=True)


def _descend(height: Callable[[Floats], Floats], starts: Floats, limits: Interval) -> Floats:
    """The lowest point (variables, 1) that a shrinking random search finds from `starts`."""
    random = np.random.default_rng(0)
    lo, hi = limits.lo[:, None, None], limits.hi[:, None, None]
    for radius in np.geomspace(0.3, 1e-17, 60):
        steps = random.normal(size=(*starts.shape, 24)) * radius * (hi - lo)
        steps[:, :, 0] = 0
        tries = np.clip(starts[:, :, None] + steps, lo, hi)
        heights = height(tries.reshape(len(starts), -1)).reshape(tries.shape[1:])
        starts = tries[:, np.arange(len(heights)), heights.argmin(axis=1)]
    lowest = starts[:, [height(starts).argmin()]]
    # A zero usually lies at a round number, which the search only comes near.
    digits = np.arange(15) - np.floor(np.log10(np.maximum(limits.magnitude, 1e-290)))[:, None]
    rounded = np.round(lowest * 10.0**digits) / 10.0**digits + 0.0
    tries = np.column_stack([np.clip(rounded, lo[:, 0], hi[:, 0]), lowest])
    return tries[:, [height(tries).argmin()]]


def sign_of(ranges: Ranges, node: Expr) -> int:
    """1 or -1 if the node is proved to keep that sign, never reaching zero; otherwise 0."""
    values = ranges.samples(node)
    side = 1 if values[0] > 0 else -1
    if not (side * values > 0).all():
        return 0
    return side if stays_beyond(ranges, node, 0.0, side, strict=True).verdict == "proved" else 0
