"""Absolute values and maxima, exactly."""

from collections.abc import Iterator

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.circuit import Circuit, Part, Signal
from netwright.compiler.algebra import Algebra
from netwright.compiler.gadgets.base import Gadget
from netwright.compiler.style import IMPOSSIBLE, Size, Style
from netwright.constructions.hinges import absolute, maximum
from netwright.formula.expr import Expr
from netwright.rigor.interval import Interval


class Kink(Gadget):
    is_exact = True

    def estimate(self, error: float, style: Style) -> Size:
        return Size(1 + style.carry_price, 1) if style.layers else IMPOSSIBLE

    def gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        if len(values) == 1:
            return [np.ones(())]
        a, b = values  # an argument that is surely the smaller does not matter
        return [np.where(a.hi < b.lo, 0.0, 1.0), np.where(b.hi < a.lo, 0.0, 1.0)]

    def build(self, circuit: Circuit, signals: list[Signal], error: float, style: Style) -> Part:
        if len(signals) == 1:
            return absolute(circuit, signals[0], two_sided=style.precise)
        # The second is the one that must be carried past the hinge.
        a, b = sorted(signals, key=lambda signal: not signal.form.terms)
        return maximum(circuit, a, b)


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.op in ("abs", "max"):
        yield Kink(node, node.args, algebra.ranges)
