"""Choose how the checker's rules are to write each `where` and `atan2` out. Nothing is trusted."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain

import numpy as np

from netwright.checker.extensions.substitution import linear_form
from netwright.formula import brackets
from netwright.formula.definedness import Fault
from netwright.formula.expr import ONE, ZERO, Expr, add, call, substitute, walk
from netwright.formula.extension.jumps import across, cost_of_steps
from netwright.formula.extension.rewriting import Rewriting, Step
from netwright.formula.implicit import is_root

_MOST_QUANTITIES, _MOST_PARTS = 6, 16  # that are tried for one switch
_ROUNDING = 1e-12  # of the formula's size: a jump below this is none


def write_angle(state: Rewriting, node: Expr) -> None:
    """The first form of `checker.extensions.branches.angle` that holds. The last always does."""
    y, x = map(state.ranges.samples, node.args)
    is_likely = (x > 0).all(), (y > 0).all(), (y < 0).all(), not crosses_cut(state, node), True
    for form in np.flatnonzero(np.array(is_likely)).tolist():
        if state.take(state.attempt("angle", node, form)):
            return


def crosses_cut(state: Rewriting, angle: Expr) -> bool:
    y, x = map(state.ranges.samples, angle.args)
    return bool(((x < 0) & (y >= 0)).any() and ((x < 0) & (y < 0)).any())


def take_one_branch(state: Rewriting, node: Expr) -> bool:
    """Drop the branch that is never taken, if there is one."""
    is_above = state.ranges.samples(node.args[0]) > 0
    is_settled = is_above.all() or not is_above.any()
    return bool(is_settled) and state.take(state.attempt("taken", node, 1 if is_above[0] else -1))


def _terms(state: Rewriting, node: Expr) -> list[tuple[Expr, Fraction]]:
    form = linear_form([(state.node(node), 1)]).items()
    terms = [(state.expr(term), Fraction(int(c.p), int(c.q))) for term, c in form if term and c]
    return sorted(((term, c) for term, c in terms if term.variables), key=lambda term: term[0].key)


def _quantities(state: Rewriting, condition: Expr) -> list[tuple[Expr, Fraction]]:
    """Each u that may be held to a side of the switch, and its α: sums as written, then terms."""
    terms = _terms(state, condition)
    sums = (
        [(arg, c) for arg, c in condition.terms if arg.variables] if condition.op == "add" else []
    )
    if len(terms) > 1:
        terms = [*(sums if len(sums) == 1 else [(condition, Fraction(1))]), *terms]
    return terms[:_MOST_QUANTITIES]


def _split(state: Rewriting, node: Expr) -> bool:
    kinks = (term for term, _ in _terms(state, node.args[0]) if term.op in ("abs", "max"))
    written = (kink for kink in kinks if kink in state.written.spans or kink.op == "abs")
    return any(state.take(state.attempt("split", node, kink)) for kink in written)


def keep_to_branch(state: Rewriting, part: Expr) -> bool:
    """Cure a part that is undefined outside its branch, by holding the switch's quantity."""
    outer = [node for node in reversed(state.above(part)) if node.op == "where"]
    if any(take_one_branch(state, node) for node in outer):
        return True
    done = {step.nodes[0].args[0] for step in state.steps if step.rule == "restrict"}
    options = []
    for node in outer:
        before = _failures(state, node)
        for u, alpha in _quantities(state, node.args[0]):
            step = state.attempt("restrict", node, u, alpha)
            if step and part not in walk(step.right.args[1:]):
                gain = before - _failures(state, step.right)
                options += [(gain, step)] * (gain > 0 or node.args[0] not in done)
        if any(gain > 0 for gain, _ in options):
            break
    options.sort(key=lambda option: -option[0])
    return any(state.take(step) for _, step in options) or any(_split(state, n) for n in outer)


def _failures(state: Rewriting, root: Expr) -> int:
    """How often samples leave the domain of a part, in whichever branch."""
    count = 0
    for node in walk([root]):
        count += 2 * brackets.failures(node, state.ranges) if is_root(node) else 0
        for (place, *others), edge, side, strict, _ in node.operator.domain(*node.numbers):
            room = state.ranges.samples(node.args[place]) - edge
            if not others:
                outside = min((room * sign < 0).sum() for sign in ([side] if side else [1, -1]))
                count += int(2 * outside + strict * (room == 0).sum())
    return count


def room_in_branch(state: Rewriting, fault: Fault) -> Expr:
    """How far a fault's argument is past its edge where that matters, and 1 elsewhere."""
    need = fault.condition
    room = add([(need.argument, need.side), (ONE, -need.side * Fraction(need.edge))])
    room = room if need.side else call("abs", need.argument)
    return state.where_used(fault.node, room)


def guard(state: Rewriting, fault: Fault) -> bool:
    """Cure a fault in a branch by holding the argument itself to where it is in that branch."""
    need = fault.condition
    values = (state.ranges.samples(need.argument) - need.edge)[state.is_used(fault.node)]
    side = need.side or (1 if (values > 0).all() else -1)
    least = float((values * side).min(initial=1.0))
    edges = (need.edge + side * least * share for share in (0.25, 1e-3) if least > 0)
    steps = (state.attempt("guard", state.root, fault.node, need.argument, e, side) for e in edges)
    return need.argument in fault.node.args and any(map(state.take, steps))


def remove_branch(state: Rewriting, node: Expr) -> bool:
    """Write a `where` out, in the least part whose jump is hardly more than the formula's own.

    A step is built as the constant 1/2, so each way is judged by what that changes at the samples.
    """
    if take_one_branch(state, node):
        return True
    enough = _ROUNDING * float(np.nanmax(abs(state.ranges.samples(state.root))))
    known, options = set(walk([state.root])), list[tuple[float, Step]]()
    for step in _glued(state, node):
        options.append((_change(state, step, known), step))
        if len(options) == 1 and options[0][0] > enough:
            enough += 1.05 * _fair_cost(state, step, node.args[0], known)
        if options[-1][0] <= enough and state.take(step):
            return True
    if _split(state, node):
        return True
    if gated := _gated(state, node):
        options.append((_change(state, gated, known), gated))
    least = min((change for change, _ in options), default=np.inf)
    best = [step for change, step in options if change <= 1.05 * least]
    rest = [step for _, step in sorted(options, key=lambda option: option[0])]
    return any(map(state.take, chain(best, rest)))


def _glued(state: Rewriting, node: Expr) -> Iterator[Step]:
    parts = state.above(node)
    for part in dict.fromkeys([*parts[:_MOST_PARTS], parts[-1]]):
        for u, alpha in _quantities(state, node.args[0]):
            if step := state.attempt("glue", part, node.args[0], u, alpha):
                yield step


def _gated(state: Rewriting, node: Expr) -> Step | None:
    """The gate's slope is a few times the steepest that is seen away from the switch."""
    condition, above, below = map(state.ranges.samples, node.args)
    is_clear = condition > 1e-3 * condition.max()
    slope = 4 * (abs(above - below) / condition)[is_clear].max(initial=0.0)
    return state.attempt("gate", node, float(f"{slope:.2g}")) if np.isfinite(slope) else None


def _fresh_steps(step: Step, known: set[Expr]) -> list[Expr]:
    return [node for node in walk([step.right], known) if node.op == "step"]


def _change(state: Rewriting, step: Step, known: set[Expr]) -> float:
    fresh = _fresh_steps(step, known)
    if step.rule == "gate":  # its step times what is left is small, and is dropped as a whole
        root = state.result(step)
        dropped = substitute(root, dict.fromkeys(fresh, ZERO))
        return float(np.nanmax(abs(state.ranges.samples(dropped) - state.ranges.samples(root))))
    return cost_of_steps(state.result(step), fresh, state.ranges) if fresh else 0.0


def _fair_cost(state: Rewriting, step: Step, condition: Expr, known: set[Expr]) -> float:
    """Half the largest jump that is seen across or on a switch, for each step that it needs."""
    sides = across(state.result(step), condition, state.ranges)[1]
    jump = float(np.nanmax(abs(sides[0] - sides[1]), initial=0.0))
    return jump / 2 * len(_fresh_steps(step, known))
