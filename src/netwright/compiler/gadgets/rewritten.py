"""A node computed as another expression of the same value."""

from collections.abc import Iterator

from netwright.circuit.circuit import Circuit, Part, Signal
from netwright.compiler.algebra import Algebra, may_be_equal
from netwright.compiler.gadgets.base import Gadget, Unbuildable
from netwright.compiler.gadgets.linear import Linear
from netwright.compiler.rewrites import RULES, floored_power
from netwright.compiler.style import Style
from netwright.formula.expr import ONE, ZERO, Expr


class Alias(Linear):
    def build(self, circuit: Circuit, signals: list[Signal], error: float, style: Style) -> Part:
        if not self.slack and not may_be_equal(self.node, self.args[0], self.ranges):
            raise Unbuildable(self)
        return super().build(circuit, signals, error, style)


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    for rule in RULES if node.variables else ():
        for equal in rule(node, algebra):
            yield Alias(node, [(equal, ONE)], ZERO, algebra.ranges)
    if floored := floored_power(node, algebra, error):
        yield Alias(node, [(floored[0], ONE)], ZERO, algebra.ranges, slack=floored[1])
