"""A node computed as another expression of the same value."""

from collections.abc import Iterator

from netwright.compiler.algebra import Algebra
from netwright.compiler.gadgets.base import Gadget
from netwright.compiler.gadgets.linear import alias
from netwright.compiler.rewrites import RULES, floored_power
from netwright.formula.expr import Expr


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    for rule in RULES if node.variables else ():
        for equal in rule(node, algebra):
            yield alias(node, equal, algebra.ranges)
    if floored := floored_power(node, algebra, error):
        yield alias(node, floored[0], algebra.ranges, slack=floored[1])
