"""Check that a formula, exactly as written, is defined throughout its box."""

from netwright.arrays import Floats
from netwright.errors import InputError, UndecidedError
from netwright.formula.conditions import Condition, conditions, examine, value_at
from netwright.formula.expr import Expr, walk
from netwright.formula.formula import Formula
from netwright.formula.ranges import Ranges
from netwright.formula.signs import Finding
from netwright.rigor.interval import quiet


@quiet
def check_defined(formula: Formula, ranges: Ranges) -> list[str]:
    """Raise where the formula is undefined; return the subexpressions that must be clamped.

    Those have an argument that may reach the closed edge of a domain, and that was neither
    proved to stay inside nor seen outside.
    """
    clamped = []
    findings: dict[Condition, tuple[Expr, Finding]] = {}
    for node in walk([formula.root]):
        for condition in dict.fromkeys(conditions(node, ranges)):
            if condition not in findings:
                findings[condition] = examine(condition, ranges)
            culprit, finding = findings[condition]
            if finding.verdict == "proved":
                continue
            if not condition.strict and finding.verdict != "crosses":
                clamped.append(formula.quote(node))
                continue
            if condition.reason:
                need = condition.reason
            elif formula.spans[condition.argument] == formula.spans[node]:  # as in tan and asec
                need = "its argument is outside the function's domain"
            else:
                need = f"{formula.quote(condition.argument)} {condition}"
            place = at_point(ranges.inputs_of(culprit), finding.point, ranges)
            if finding.verdict == "undecided":
                raise UndecidedError(
                    f"cannot prove that {formula.quote(node)} is defined: {need}, and comes "
                    f"close{place}; shrink the box or rewrite that part"
                )
            value = value_at(culprit, finding.point, ranges)
            if finding.verdict == "touches" and not value.lo == value.hi == condition.edge:
                place += ", as far as float64 can tell"
            raise InputError(
                f"{formula.quote(node)} is undefined{place}: {need}"
                + ("; shrink the box to leave that out" if culprit.variables else "")
            )
    return list(dict.fromkeys(clamped))


def at_point(inputs: list[Expr], point: Floats, ranges: Ranges) -> str:
    """A point in words. Variables that do not matter are given too, unless they are many."""
    values = {name: lo for name, (lo, _) in ranges.box.items()} if len(ranges.box) <= 12 else {}
    values.update(zip((v.name for v in inputs), point.tolist(), strict=False))
    words = [f"{name}={value:.15g}" for name, value in values.items()]
    if len(words) > 24:
        words[24:] = [f"and {len(words) - 24} more"]
    return " at " + ", ".join(words) if words else ""
