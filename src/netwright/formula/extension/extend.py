"""Extend a formula as it is written to one that has no branch and no singular point.

`checker.extensions` says what that means, and has the rules. First every part is made to be defined
on the whole box, whether its branch is taken or not; then the branches are written out.
"""

from dataclasses import dataclass, replace

from netwright.errors import InputError, NetwrightError, UndecidedError
from netwright.formula.brackets import check_roots, failures
from netwright.formula.definedness import Fault, at_point, stays_beyond
from netwright.formula.expr import Expr, walk
from netwright.formula.extension import branches, limits
from netwright.formula.extension.jumps import tidied
from netwright.formula.extension.rewriting import Rewriting, Step
from netwright.formula.implicit import is_root
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.rigor.roundoff import quiet

MAX_STEPS = 500


@dataclass(frozen=True)
class Extension:
    """`root` is defined on the box, and equals the formula wherever that is defined.

    Attributes
    ----------
    clamped
        As for `check_defined`. If there are any, `root` need be defined only where the formula is.
    singularities
        The places where the formula stands for its limit.
    steps
        How the checker gets from the formula to `root`.
    """

    root: Expr
    clamped: list[str]
    singularities: list[str]
    steps: list[Step]


@quiet
def extend(formula: Formula, ranges: Ranges, *, is_relative: bool = False) -> Extension:
    """Raise where the formula is undefined and has no limit.

    If it `is_relative`, the formula will be held to a relative error, and must keep its digits.
    """
    state, singularities, clamped = Rewriting(formula, ranges), list[str](), list[str]()

    def check_size() -> None:
        if len(state.steps) > MAX_STEPS:
            raise InputError(
                f"the formula has more than {MAX_STEPS} branches and singularities; split it"
            )

    while node := _next_part(state):
        check_size()
        if isinstance(node, Expr):
            branches.write_angle(state, node)
        elif node.is_clamped:
            need = node.condition
            if not branches.keep_to_branch(state, node.node):
                clamped.append(state.formula.quote(node.node))
                if not state.take(
                    state.attempt("clamp", node.node, need.argument, need.edge, need.side)
                ):
                    raise _undecided(state, node.node)
        elif node.condition.strict and (place := limits.take_limit(state, node)):
            singularities.append(place)
        elif not _cure_in_branch(state, node):
            error = _error(state, node)  # about the formula as it stands
            if not (node.condition.strict and limits.invert_exponential(state, node)):
                raise error
    while any(
        is_root(part) and failures(part, ranges) and branches.keep_to_branch(state, part)
        for part in walk([state.root])
    ):
        check_size()
    while wheres := [node for node in walk([state.root]) if node.op == "where"]:
        check_size()
        if not branches.remove_branch(state, wheres[-1]):
            raise _undecided(state, wheres[-1])
    clamped += [state.formula.quote(fault.node) for fault in state.faults()]
    clamped += check_roots(state.with_dropped_roots(), ranges)
    limits.cure_cancellation(state, is_relative=is_relative)
    return Extension(
        state.root, list(dict.fromkeys(clamped)), list(dict.fromkeys(singularities)), state.steps
    )


def _next_part(state: Rewriting) -> Fault | Expr | None:
    """The innermost fault or angle. Without branches, an argument that may touch its edge stays."""
    nodes = walk([state.root])
    is_piecewise = any(node.operator.is_piecewise for node in nodes)
    for node in nodes:
        for fault in state.faults([node]):
            if is_piecewise or not fault.is_clamped:
                return fault
        if node.op == "atan2":
            return node
    return None


def _cure_in_branch(state: Rewriting, fault: Fault) -> bool:
    inner = [node for node in walk([fault.node]) if node.op == "where"]
    if any(node.op == "where" for node in state.above(fault.node)) and (
        branches.keep_to_branch(state, fault.node) or branches.guard(state, fault)
    ):
        return True
    return bool(inner) and branches.remove_branch(state, inner[-1])


def _undecided(state: Rewriting, node: Expr) -> UndecidedError:
    return UndecidedError(
        f"cannot prove that {state.formula.quote(node)} is defined up to its switch; "
        "write the condition with one variable on its left"
    )


def _error(state: Rewriting, fault: Fault) -> NetwrightError:
    formula, ranges = state.formula, state.ranges
    if fault.node.op == "atan2" and branches.crosses_cut(state, fault.node):
        place = at_point(ranges.inputs_of(fault.culprit), fault.finding.point, ranges)
        return InputError(
            f"{formula.quote(fault.node)} is undefined{place}, and jumps by 2*pi across its cut, "
            "where its first argument is 0 and its second is negative; shrink the box to leave "
            "both out"
        )
    if state.is_used(fault.node).all():
        return fault.error(formula, ranges)
    room = branches.room_in_branch(state, fault)
    finding = stays_beyond(ranges, room, 0.0, 1, strict=True)
    if finding.verdict == "crosses" and fault.condition.side:
        return replace(fault, culprit=room, finding=finding).error(formula, ranges)
    inputs = ranges.inputs_of(room)
    place = at_point(inputs, tidied(finding.point[: len(inputs)], inputs, ranges), ranges)
    return InputError(
        f"{formula.quote(fault.node)} has a pole or is undefined in its branch or at its switch"
        f"{place}; move the switch, or shrink the box to leave that out"
    )
