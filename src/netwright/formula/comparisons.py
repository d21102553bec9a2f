"""Comparisons and logic, written with the node where(c, a, b), which is a if c > 0, else b.

A condition is a number: a tree of such nodes whose leaves are 1 for true and 0 for false. To
choose by it is to put other values at its leaves. So the second part of `a and b` need be defined
only where the first holds.
"""

from netwright.errors import InputError
from netwright.formula.expr import ONE, ZERO, Expr, add, call

MAX_COMPARISONS = 500  # in one condition, whose size a named step can double
RELATIONS = ("<", "<=", ">", ">=", "==", "!=")


def where(switch: Expr, above: Expr, otherwise: Expr) -> Expr:
    if switch.op == "const":
        return above if switch.numbers[0] > 0 else otherwise
    return call("where", switch, above, otherwise)


def compare(left: Expr, relation: str, right: Expr) -> Expr:
    """The condition that one of the `RELATIONS` holds."""
    if relation in ("<", ">="):
        left, right = right, left
    yes, no = (ONE, ZERO) if relation in ("<", ">", "!=") else (ZERO, ONE)
    if relation in ("==", "!="):
        no = where(_difference(right, left), yes, no)
    return where(_difference(left, right), yes, no)


def _difference(left: Expr, right: Expr) -> Expr:
    return add((node, sign) for node, sign in ((left, 1), (right, -1)) if node is not ZERO)


def choose(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    done, seen = {ONE: if_true, ZERO: if_false}, set[Expr]()

    def chosen(node: Expr) -> Expr:
        if node in done:
            return done[node]
        if node.op != "where":
            raise InputError("a condition must be a comparison; write it as in x > 0 or x != 0")
        seen.add(node)
        if len(seen) > MAX_COMPARISONS:
            raise InputError(f"a condition has more than {MAX_COMPARISONS} comparisons; use fewer")
        done[node] = where(node.args[0], chosen(node.args[1]), chosen(node.args[2]))
        return done[node]

    return chosen(condition)


def all_of(*conditions: Expr) -> Expr:
    result = ONE
    for condition in reversed(conditions):
        result = choose(condition, result, ZERO)
    return result


def any_of(*conditions: Expr) -> Expr:
    result = ZERO
    for condition in reversed(conditions):
        result = choose(condition, ONE, result)
    return result


def negation(condition: Expr) -> Expr:
    return choose(condition, ZERO, ONE)


def inequalities(condition: Expr) -> dict[Expr, Expr]:
    """Nodes that are all ≥ 0 wherever `condition` holds, each with the switch it comes from.

    A strict comparison is taken as its closure: x > 0 gives x.
    """
    found: dict[Expr, Expr] = {}
    if choose(condition, ONE, ZERO) is ZERO:
        raise InputError("the condition is never true, so the domain is empty; correct it")
    while condition is not ONE:
        if condition.op != "where" or ZERO not in condition.args[1:]:
            raise InputError(
                "a domain cannot be a union, as with `or` and !=; write max(a, b) >= 0 for "
                "a >= 0 or b >= 0, and leave != out"
            )
        switch, above, otherwise = condition.args
        node, condition = (switch, above) if otherwise is ZERO else (_opposite(switch), otherwise)
        if _opposite(node) in found:
            raise InputError(
                "a domain cannot be an equation; solve it for one variable and put that in the "
                "formula, or give a band, as in abs(a - b) <= 0.01"
            )
        found[node] = switch
    return found


def _opposite(node: Expr) -> Expr:
    return add((arg, -c) for arg, c in node.terms) if node.op == "add" else add([(node, -1)])
