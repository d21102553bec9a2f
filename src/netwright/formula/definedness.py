"""Check that a formula, exactly as written, is defined throughout its box."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, UndecidedError
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr, walk
from netwright.formula.formula import Formula
from netwright.formula.functions import FUNCTIONS
from netwright.formula.ranges import Ranges
from netwright.formula.signs import Finding, stays_beyond


@dataclass(frozen=True)
class Condition:
    """`argument` must stay above (side 1), below (side -1) or away from (side 0) `edge`."""

    argument: Expr
    edge: float
    side: int
    strict: bool

    def __str__(self) -> str:
        if self.side == 0:
            return "must not be 0"
        words = ("above", "below") if self.strict else ("at least", "at most")
        return f"must be {words[self.side < 0]} {self.edge:g}"


def conditions(node: Expr, ranges: Ranges) -> Iterator[Condition]:
    """What one node asks of its arguments."""
    if node.op == "mul":
        for base, exponent in node.terms:
            if exponent.denominator != 1:
                yield Condition(base, 0.0, 1, strict=exponent < 0)
            elif exponent < 0:
                yield Condition(base, 0.0, 0, strict=True)
    elif node.op == "pow":
        base, power = node.args
        yield Condition(base, 0.0, 1, strict=bool(ranges.tight(power).lo <= 0))
    elif node.op in FUNCTIONS:
        function = FUNCTIONS[node.op]
        for edge, side in zip(function.domain, (1, -1), strict=True):
            if math.isfinite(edge):
                yield Condition(node.args[0], edge, side, function.is_open)


def check_defined(formula: Formula, ranges: Ranges) -> list[str]:
    """Raise where the formula is undefined; return the subexpressions that must be clamped.

    Those have an argument that may reach the closed edge of a domain, and that was neither
    proved to stay inside nor seen outside.
    """
    clamped = []
    for node in walk([formula.root]):
        for condition in conditions(node, ranges):
            culprit, finding = _examine(condition, ranges)
            if finding.verdict == "proved":
                continue
            if not condition.strict and finding.verdict != "crosses":
                clamped.append(formula.quote(node))
                continue
            need = f"{formula.quote(condition.argument)} {condition}"
            if formula.spans[condition.argument] == formula.spans[node]:  # as in tan and asec
                need = "its argument is outside the function's domain"
            place = _place(ranges.inputs_of(culprit), finding.point, ranges)
            if finding.verdict == "undecided":
                raise UndecidedError(
                    f"cannot prove that {formula.quote(node)} is defined: {need}, and comes "
                    f"close{place}; shrink the box or rewrite that part"
                )
            raise InputError(
                f"{formula.quote(node)} is undefined{place}: {need}"
                + ("; shrink the box to leave that out" if culprit.variables else "")
            )
    return list(dict.fromkeys(clamped))


def _examine(condition: Condition, ranges: Ranges) -> tuple[Expr, Finding]:
    """The finding on a condition, and the part of its argument that the finding is about."""
    node, side = condition.argument, condition.side
    if condition.edge == 0 and node.op in ("exp", "sigmoid"):
        return node, Finding("proved", np.empty(0))  # positive, even where floats underflow
    if side:
        return node, stays_beyond(ranges, node, condition.edge, side, strict=condition.strict)
    if node.op in ("mul", "abs") or (node.op == "add" and len(node.args) == 1 and node.numbers[0]):
        for factor in node.args:
            culprit, finding = _examine(Condition(factor, 0.0, 0, True), ranges)
            if finding.verdict != "proved":
                return culprit, finding
        return node, finding
    inputs = ranges.inputs_of(node)
    points = ranges.points[[v.name in node.variables for v in ranges.variables]]
    values = ranges.samples(node)
    side = -1 if values[0] < 0 else 1
    finding = stays_beyond(ranges, node, 0.0, side, strict=True)
    if finding.verdict != "crosses" or not inputs:
        return node, finding
    if (values == 0).any():
        return node, Finding("crosses", points[:, np.argmax(values == 0)])
    inside, outside = points[:, 0], finding.point
    for _ in range(80):  # a change of sign has a zero in between
        middle = inside / 2 + outside / 2
        if side * sample(node, dict(zip(inputs, middle, strict=True))) > 0:
            inside = middle
        else:
            outside = middle
    noise = 1e-20 * abs(finding.point - points[:, 0])
    return node, Finding("crosses", np.where(abs(outside) < noise, 0.0, outside))


def _place(inputs: list[Expr], point: Floats, ranges: Ranges) -> str:
    """A point in words. Variables that do not matter are given too, unless they are many."""
    values = {name: lo for name, (lo, _) in ranges.box.items()} if len(ranges.box) <= 12 else {}
    values.update(zip((v.name for v in inputs), point.tolist(), strict=False))
    return " at " + ", ".join(f"{k}={v:.15g}" for k, v in values.items()) if values else ""
