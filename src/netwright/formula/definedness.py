"""Check that a formula, exactly as written, is defined throughout its domain.

Each operator puts conditions on its arguments: to stay on one side of a value. A condition is
proved from the argument's form or by branch and bound, or else refuted at a point.
"""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, NetwrightError, UndecidedError
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import ONE, Expr, add, call, walk
from netwright.formula.implicit import is_root
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.formula.region import Region
from netwright.formula.spellings import maximum
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet


@dataclass(frozen=True)
class Condition:
    """`argument` must stay above (side 1), below (side -1) or away from (side 0) `edge`."""

    argument: Expr
    edge: float
    side: int
    strict: bool
    reason: str = field(default="", compare=False)  # for an argument that nobody wrote

    def __str__(self) -> str:
        if self.side == 0:
            return "must not be 0"
        words = ("above", "below") if self.strict else ("at least", "at most")
        return f"must be {words[self.side < 0]} {self.edge:g}"


@dataclass(frozen=True)
class Finding:
    """A verdict, with the worst point found in the domain.

    That has a value for each of the node's variables, and then for those `linked` to them.

    "crosses" is proved at that point. "touches" means that rounding hides which side it is on.
    """

    verdict: Literal["proved", "crosses", "touches", "undecided"]
    point: Floats


_PROVED = Finding("proved", np.empty(0))


@dataclass(frozen=True)
class Fault:
    """A condition of `node` that is not proved. `finding` is about `culprit`, in its argument."""

    node: Expr
    condition: Condition
    culprit: Expr
    finding: Finding

    @property
    def is_clamped(self) -> bool:
        """Whether an argument may reach the closed edge of a domain, and was not seen past it."""
        return not self.condition.strict and self.finding.verdict != "crosses"

    def error(self, formula: Formula, ranges: Ranges) -> NetwrightError:
        node, condition, culprit, finding = self.node, self.condition, self.culprit, self.finding
        if condition.reason:
            need = condition.reason
        elif formula.spans[condition.argument] == formula.spans[node]:  # as in tan and asec
            need = "its argument is outside the function's domain"
        else:
            need = f"{formula.quote(condition.argument)} {condition}"
        place = at_point(ranges.inputs_of(culprit), finding.point, ranges)
        shrink = "shrink the box" + ", or tighten `where`," * bool(ranges.conditions)
        if finding.verdict == "undecided":
            if not _domain_of(culprit, ranges)[0].seems_to_contain(finding.point):
                return UndecidedError(
                    f"cannot prove that {formula.quote(node)} is defined: {need}, and changes "
                    f"sign in a gap of the domain{place}; take each side of the gap by itself"
                )
            return UndecidedError(
                f"cannot prove that {formula.quote(node)} is defined: {need}, and comes "
                f"close{place}; {shrink} or rewrite that part"
            )
        value = value_at(culprit, finding.point, ranges)
        if finding.verdict == "touches" and not value.lo == value.hi == condition.edge:
            place += ", as far as float64 can tell"
        return InputError(
            f"{formula.quote(node)} is undefined{place}: {need}"
            + (f"; {shrink} to leave that out" if culprit.variables else "")
        )


def faults(
    nodes: Sequence[Expr],
    ranges: Ranges,
    findings: dict[Condition, tuple[Expr, Finding]],
    given: Container[Condition] = (),
) -> Iterator[Fault]:
    """The conditions of some nodes that are neither proved nor `given`. `findings` is a cache."""
    for node in nodes:
        for condition in dict.fromkeys(conditions(node, ranges)):
            if condition in given:
                continue
            if condition not in findings:
                findings[condition] = examine(condition, ranges)
            if findings[condition][1].verdict != "proved":
                yield Fault(node, condition, *findings[condition])


@quiet
def check_defined(formula: Formula, ranges: Ranges) -> list[str]:
    """Raise where a formula without branches is undefined; return the parts that are clamped."""
    nodes = walk([formula.root])
    if piecewise := [node for node in nodes if node.operator.is_piecewise or is_root(node)]:
        raise InputError(
            f"{formula.quote(piecewise[-1])} has a branch or an equation, which only compile, "
            "verify, frontier and minimize take; write it out, with max, min and abs for a branch"
        )
    clamped = []
    for fault in faults(nodes, ranges, {}):
        if not fault.is_clamped:
            raise fault.error(formula, ranges)
        clamped.append(formula.quote(fault.node))
    return list(dict.fromkeys(clamped))


def at_point(inputs: list[Expr], point: Floats, ranges: Ranges) -> str:
    """A point in words. Variables that do not matter are given too, unless they are many."""
    others = ranges.points[:, 0] if ranges.conditions else ranges.limits.lo
    values = dict(zip(ranges.box, others.tolist(), strict=True)) if len(ranges.box) <= 12 else {}
    values.update(zip((v.name for v in ranges.linked(inputs)), point.tolist(), strict=False))
    words = [f"{name}={value:.15g}" for name, value in values.items()]
    if len(words) > 24:
        words[24:] = [f"and {len(words) - 24} more"]
    return " at " + ", ".join(words) if words else ""


def conditions(node: Expr, ranges: Ranges) -> Iterator[Condition]:
    """What one node asks of its arguments."""
    if node.operator.has_poles:  # its argument stays between the two poles around one of its values
        (arg,), reason = node.args, "it has a pole at 0 and at each negative whole number"
        below = min(math.floor(np.median(np.nan_to_num(ranges.samples(arg)))), 0)
        for pole, side in ((below, 1), (below + 1, -1))[: 1 + (below < 0)]:
            # The first condition finds the pole itself, and the second narrows the range.
            yield Condition(add([(arg, 1), (ONE, -pole)]) if pole else arg, 0.0, 0, True, reason)
            yield Condition(arg, float(pole), side, True, reason)
    for places, edge, side, strict, reason in node.operator.domain(*node.numbers):
        args = [node.args[place] for place in places]
        if len(args) == 1:
            yield Condition(args[0], edge, side, strict, reason)
            continue
        # One of several is past zero just where the largest of these is positive.
        heights = [add([(arg, side)]) if side else call("abs", arg) for arg in args]
        if not any(
            ranges.tight(height).lo > 0
            or _is_positive(height, ranges)
            or sign_of(ranges, height) > 0
            for height in heights
        ):
            yield Condition(maximum(*heights), 0.0, 1, True, reason)


def examine(condition: Condition, ranges: Ranges) -> tuple[Expr, Finding]:
    """The finding on a condition, and the part of its argument that the finding is about."""
    node, side = condition.argument, condition.side
    is_about_zero = condition.edge == 0 and side >= 0
    factors = vanishing_factors(node) if is_about_zero and condition.strict else [node]
    if factors != [node] and (side == 0 or ranges.of(node).lo >= 0):
        for factor in factors:
            culprit, finding = examine(Condition(factor, 0.0, 0, True), ranges)
            if finding.verdict != "proved":
                return culprit, finding
        if side:
            sign_of(ranges, node)  # narrows its range, unless the product underflows
        return node, _PROVED
    if is_about_zero and ranges.of(node).lo <= 0 and _is_positive(node, ranges):
        return node, _PROVED
    if side:
        finding = stays_beyond(ranges, node, condition.edge, side, strict=condition.strict)
    else:
        side, finding = _keeps_sign(node, ranges)
    if finding.verdict == "proved" and condition.strict:
        finding = _past_the_ends(node, condition.edge, side, ranges)
    return node, finding


def vanishing_factors(root: Expr) -> list[Expr]:
    """Nodes of which one is zero wherever `root` is."""
    factors, stack = [], [root]
    while stack:
        node = stack.pop()
        if node.op == "mul":
            stack += [base for base, exponent in node.terms if exponent > 0]
        elif node.operator.keeps_zeros or (
            node.op == "add" and len(node.args) == 1 and node.numbers[0]
        ):
            stack += node.args
        else:
            factors.append(node)
    return list(dict.fromkeys(factors))


def _is_positive(root: Expr, ranges: Ranges) -> bool:
    """Whether its form makes a node positive, even where floats underflow."""
    positive: set[Expr] = set()
    for node in walk([root]):
        known = [arg in positive for arg in node.args]
        if (
            node.operator.is_positive(known)
            or ranges.of(node).lo > 0
            or (
                node.op == "add"
                and any(known)
                and all(c > 0 and ranges.of(arg).lo >= 0 for arg, c in node.terms)
            )
        ):
            positive.add(node)
    return root in positive


def _keeps_sign(node: Expr, ranges: Ranges) -> tuple[int, Finding]:
    """The sign that a node seems to have, and whether it never reaches zero."""
    known = ranges.of(node)
    if known.clearance > 0:
        return (1 if known.lo > 0 else -1), _PROVED
    (region, points), values = _domain_of(node, ranges), ranges.samples(node)
    surest = np.argmax(np.where(np.isfinite(values), abs(values), 0.0))
    side, start = -1 if values[surest] < 0 else 1, points[:, surest]
    finding = stays_beyond(ranges, node, 0.0, side, strict=True)
    if finding.verdict != "crosses":
        return side, finding
    if not (value_at(node, start, ranges) * side).lo > 0:  # rounding chose the side
        return -side, stays_beyond(ranges, node, 0.0, -side, strict=True)
    zero = points[:, np.argmax(values == 0)]
    if value_at(node, zero, ranges).magnitude == 0 and region.contains(Interval(zero)):
        return side, Finding("crosses", zero)
    inputs, inside, outside = region.variables, start, finding.point
    for _ in range(80):  # a change of sign has a zero in between
        middle = inside / 2 + outside / 2
        if side * sample(node, dict(zip(inputs, middle, strict=True))) > 0:
            inside = middle
        else:
            outside = middle
    noise = 1e-20 * abs(finding.point / 2 - start / 2)
    zero = np.where(abs(outside) < noise, 0.0, outside)
    if region.contains(Interval(zero).hull(Interval(inside)).hull(Interval(outside))):
        return side, Finding("crosses", zero)
    # The domain may have a gap just where the sign changes, as for 1/x where |x| ≥ 1.
    finding = stays_beyond(ranges, call("abs", node), 0.0, 1, strict=True)
    return side, Finding("undecided", zero) if finding.verdict == "proved" else finding


def _past_the_ends(node: Expr, edge: float, side: int, ranges: Ranges) -> Finding:
    """Catch an edge that only the rounding of the box keeps out, as for tan on [0, π/2]."""
    room = np.nan_to_num(side * (ranges.samples(node) - edge), nan=np.inf)
    if room.min() > 1e-9 * room.max():
        return _PROVED
    region, points = _domain_of(node, ranges)
    point = points[:, room.argmin()]
    lo, hi = np.array([ranges.whole[v.name] for v in region.variables]).reshape(-1, 2).T
    outward = (1.0 * (point == hi) - (point == lo)) * (
        point != point.round()
    )  # whole ends are exact
    outside = point + np.spacing(abs(point)) * outward
    crosses = ((value_at(node, outside, ranges) - edge) * side).hi < 0
    is_inside = region.seems_to_contain(outside)
    return Finding("touches", point) if crosses and is_inside else _PROVED


def _domain_of(node: Expr, ranges: Ranges) -> tuple[Region, Floats]:
    """The domain in a node's variables and those linked to them, and the sample points there."""
    region = ranges.region_of(ranges.linked(ranges.inputs_of(node)))
    rows = {v: row for row, v in enumerate(ranges.variables)}
    return region, ranges.points[[rows[v] for v in region.variables]]


def value_at(node: Expr, point: Floats, ranges: Ranges) -> Interval:
    inputs = ranges.inputs_of(node)
    return enclose(node, dict(zip(inputs, map(Interval, point[: len(inputs)]), strict=True)))


@quiet
def stays_beyond(ranges: Ranges, node: Expr, edge: float, side: int, *, strict: bool) -> Finding:
    """Whether side·(node - edge) ≥ 0, or > 0 if `strict`, throughout. A proof narrows `ranges`."""
    region, points = _domain_of(node, ranges)
    inputs = region.variables
    limits = Interval(*np.array([ranges.box[v.name] for v in inputs]).reshape(-1, 2).T)

    def room(values: Interval) -> Floats:
        return values.lo - edge if side > 0 else edge - values.hi

    def clear(values: Interval) -> bool:
        return bool((room(values) > 0 if strict else room(values) >= 0).all())

    def height(points: Floats) -> Floats:
        values = side * (sample(node, dict(zip(inputs, points, strict=True))) - edge)
        return np.where(np.isnan(values) | ~region.seems_to_contain(points), np.inf, values)

    def judge(point: Floats, *, final: bool = False) -> Finding:
        # The ends of a box are rounded, so a point stands for its neighbours too.
        near = Interval(point).widen(2 * np.spacing(abs(point)))
        value = enclose(node, {v: near[i] for i, v in enumerate(inputs)})
        if (value.hi < edge) if side > 0 else (value.lo > edge):
            return Finding("crosses" if region.contains(Interval(point)) else "undecided", point)
        if not final:  # while a proof may yet be found, only the point itself counts
            value = enclose(node, {v: Interval(point[i]) for i, v in enumerate(inputs)})
        is_close = room(value) <= 0 and np.isfinite(value.magnitude)  # an overflow says nothing
        return Finding("touches" if is_close else "undecided", point)

    def settled(finding: Finding) -> bool:
        return finding.verdict == "crosses" or (strict and finding.verdict == "touches")

    if clear(ranges.of(node)) or clear(ranges.tight(node)):
        return Finding("proved", limits.lo)
    origin = np.clip(0.0, limits.lo, limits.hi)  # where a sum of many squares is least
    points = np.column_stack([points, origin])
    points = points[:, np.argsort(height(points), kind="stable")]
    if settled(finding := judge(points[:, 0])) or not inputs:
        return finding
    if region.conditions:  # the lowest points lie on the boundary, where few are proved inside
        for point in points[:, region.contains(Interval(points))].T[:1]:
            if settled(finding := judge(point)):
                return finding
    points = points[:, :8]

    best = points[:, :1]
    partition = ranges.partition(node)
    # Cutting a box of hundreds of variables costs much and gains little.
    most = min(256 if strict else 32, 4096 // len(inputs))
    for turn in range(120 if strict and len(inputs) <= 64 else 24):
        shortfall = -room(partition.values)
        if clear(partition.values):
            ranges.narrow_by(node, partition)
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
