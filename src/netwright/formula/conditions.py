"""What a node asks of its arguments in order to be defined, and whether they comply."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from netwright.arrays import Floats
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr, add, call, walk
from netwright.formula.ranges import Ranges
from netwright.formula.signs import Finding, sign_of, stays_beyond
from netwright.formula.spellings import maximum
from netwright.rigor.interval import Interval

_PROVED = Finding("proved", np.empty(0))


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


def conditions(node: Expr, ranges: Ranges) -> Iterator[Condition]:
    """What one node asks of its arguments."""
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
    points, values = ranges.points_of(node), ranges.samples(node)
    surest = np.argmax(np.where(np.isfinite(values), abs(values), 0.0))
    side, start = -1 if values[surest] < 0 else 1, points[:, surest]
    finding = stays_beyond(ranges, node, 0.0, side, strict=True)
    if finding.verdict != "crosses":
        return side, finding
    if not (value_at(node, start, ranges) * side).lo > 0:  # rounding chose the side
        return -side, stays_beyond(ranges, node, 0.0, -side, strict=True)
    zero = points[:, np.argmax(values == 0)]
    if value_at(node, zero, ranges).magnitude == 0:
        return side, Finding("crosses", zero)
    inputs, inside, outside = ranges.inputs_of(node), start, finding.point
    for _ in range(80):  # a change of sign has a zero in between
        middle = inside / 2 + outside / 2
        if side * sample(node, dict(zip(inputs, middle, strict=True))) > 0:
            inside = middle
        else:
            outside = middle
    noise = 1e-20 * abs(finding.point / 2 - start / 2)
    return side, Finding("crosses", np.where(abs(outside) < noise, 0.0, outside))


def _past_the_ends(node: Expr, edge: float, side: int, ranges: Ranges) -> Finding:
    """Catch an edge that only the rounding of the box keeps out, as for tan on [0, π/2]."""
    room = np.nan_to_num(side * (ranges.samples(node) - edge), nan=np.inf)
    if room.min() > 1e-9 * room.max():
        return _PROVED
    point = ranges.points_of(node)[:, room.argmin()]
    lo, hi = np.array([ranges.box[v.name] for v in ranges.inputs_of(node)]).reshape(-1, 2).T
    outward = (1.0 * (point == hi) - (point == lo)) * (
        point != point.round()
    )  # whole ends are exact
    outside = point + np.spacing(abs(point)) * outward
    crosses = ((value_at(node, outside, ranges) - edge) * side).hi < 0
    return Finding("touches", point) if crosses else _PROVED


def value_at(node: Expr, point: Floats, ranges: Ranges) -> Interval:
    return enclose(node, dict(zip(ranges.inputs_of(node), map(Interval, point), strict=True)))
