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
from .substitution import Rewriter, replaced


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


# Each takes a node and the step's other nodes, of which the parameters are rationals.
RULES: dict[str, Callable[..., Node]] = {
    "limit": _limit,
    "factor": _factor,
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
