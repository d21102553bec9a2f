"""tmp"""
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from netwright.errors import InputError, NetwrightError, UndecidedError
from netwright.formula.definedness import *
from netwright.formula.definedness import Condition, Finding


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
        if finding.verdict == "undecided":
            return UndecidedError(
                f"cannot prove that {formula.quote(node)} is defined: {need}, and comes "
                f"close{place}; shrink the box or rewrite that part"
            )
        value = value_at(culprit, finding.point, ranges)
        if finding.verdict == "touches" and not value.lo == value.hi == condition.edge:
            place += ", as far as float64 can tell"
        return InputError(
            f"{formula.quote(node)} is undefined{place}: {need}"
            + ("; shrink the box to leave that out" if culprit.variables else "")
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
