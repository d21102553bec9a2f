"""From a formula as it is written to one without branches or singular points.

One node *extends* another if it is defined wherever that is, and equal to it there. A formula is
extended by an extension of any of its parts, and a bound for the extension holds for the formula.
Where the extension is continuous, the bound also holds for the formula's limit.
"""

import copy
from collections.abc import Callable
from typing import Any

from ..formulas import Node
from ..identities import Facts
from ..intervals import ENTIRE, Interval
from ..ranges import limits_on_arguments
from ..untrusted import require, spend
from . import branches
from .branches import number
from .limits import Expansion
from .substitution import Rewriter, linear_form, replaced


def _limit(r: Rewriter, node: Node, u: Node, k: Node, side: Node) -> Node:
    return r.needs(Expansion(r, u, k, 1 if number(side) > 0 else -1).regular(node))


def _factor(r: Rewriter, node: Node, u: Node, k: Node, side: Node) -> Node:
    return r.needs(Expansion(r, u, k, 1 if number(side) > 0 else -1).factored(node))


def _clamp(r: Rewriter, node: Node, argument: Node, edge: Node, side: Node) -> Node:
    """An argument held to an edge that it cannot pass where the node is defined."""
    end, sign = Interval.of(number(edge)), number(side)
    domains = (domain for arg, domain, _ in limits_on_arguments(node) if arg is argument)
    domain = next(domains, ENTIRE)
    require(end.hi <= domain.lo if sign > 0 else end.lo >= domain.hi, "a clamp cuts into a domain")
    return branches.clamp(r, node, argument, edge, side)


def _reflect(r: Rewriter, node: Node, part: Node, side: Node) -> Node:
    """A function written by what it lacks of its limit on one side, with the sums above it opened.

    exp(v) = 1/exp(−v), erfc(v) = 2 − erfc(−v) and sigmoid(v) = 1 − sigmoid(−v). For σ = ±1,
    erf(v) = σ·(1 − erfc(σv)) and tanh(v) = σ·(1 − 2·sigmoid(−2σv)).
    """
    graph, sign = r.graph, 1 if number(side) > 0 else -1
    forms = {  # each is a + b·ψ(c·v)^p
        "exp": (0, 1, "exp", -1, -1),
        "erfc": (2, -1, "erfc", -1, 1),
        "sigmoid": (1, -1, "sigmoid", -1, 1),
        "erf": (sign, -sign, "erfc", sign, 1),
        "tanh": (sign, -2 * sign, "sigmoid", -2 * sign, 1),
    }
    require(part.op in forms, "a function has no such reflection")
    a, b, name, c, p = forms[part.op]
    rest = graph.multiply([(graph.call(name, r.total((part.args[0], c))), p)])
    result = replaced(graph, node, part, r.total((graph.one, a), (rest, b))).get(node, node)
    if node.op != "add":
        return result
    r.needs(node)  # opening its sums may drop a term
    return r.total(*((term or graph.one, c) for term, c in linear_form([(result, 1)]).items()))


# Each takes a node and the step's other nodes, of which the parameters are rationals.
RULES: dict[str, Callable[..., Node]] = {
    "limit": _limit,
    "factor": _factor,
    "reflect": _reflect,
    "clamp": _clamp,
    "taken": branches.taken,
    "split": branches.split,
    "restrict": branches.restrict,
    "guard": branches.guard,
    "glue": branches.glue,
    "gate": branches.gate,
    "angle": branches.angle,
}


def extended(facts: Facts, root: Node, steps: Any, *, may_clamp: bool, may_limit: bool) -> Node:
    """Replay steps, each of which is a rule, the part that it extends, and its other nodes.

    Only a limit and a clamp can make a formula defined where it was not, so the claim must say so.
    It is not shown that a limit fills in only points at which the formula has one.
    The obligations of a limit are proved where its part is defined, and all others everywhere.
    """
    for rule, *rows in steps:
        spend(2000)
        require(
            may_clamp or rule != "clamp", "an argument is clamped, and the claim does not say so"
        )
        rewriter, (left, *others) = Rewriter(facts.graph, facts.box), map(facts.node, rows)
        right, known = RULES[rule](rewriter, left, *others), facts
        if rule in ("limit", "factor"):
            known = _copied(facts)
            known.define(left, is_given=may_clamp or (may_limit and rule == "limit"))
        for node, follows in rewriter.obligations.items():
            known.define(node, is_given=follows and known is not facts)
        root = replaced(facts.graph, root, left, right).get(root, root)
    return root


def _copied(facts: Facts) -> Facts:
    """The same facts, to which more can be added without changing these."""
    other = copy.copy(facts)
    for name, value in vars(facts).items():
        if isinstance(value, dict | set):
            spend(len(value) / 10)
            setattr(other, name, value.copy())
    return other
