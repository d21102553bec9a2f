"""An odd function from its values on one side: f(t) = g - 2(g - M·t₊)₊, where g = f(|t|).

That needs 0 ≤ f(s) ≤ M·s for s ≥ 0, which is proved; a function below zero is negated first.
"""

from collections.abc import Iterator

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.circuit import Circuit, Part, Signal, exact, unit
from netwright.compiler.algebra import Algebra
from netwright.compiler.gadgets.base import Gadget, Unbuildable
from netwright.compiler.style import IMPOSSIBLE, Size, Style
from netwright.compiler.symmetry import parity
from netwright.formula.evaluate import expand
from netwright.formula.expr import Expr, call
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet


class Odd(Gadget):
    """From the arguments g and t₊; `slope` is M with the sign of g."""

    is_exact = repeats_errors = True

    def __init__(self, node: Expr, base: Expr, algebra: Algebra) -> None:
        size = call("abs", base)
        rising = algebra.sum([(size, 1), (base, 1)])  # 2t₊
        super().__init__(node, [algebra.replace(node, base, size), rising], algebra.ranges)
        edges = np.linspace(0, float(self.ranges.tight(base).magnitude), 129)
        cells = Interval(edges[:-1], edges[1:])
        jet = expand(node, {base: Jet.variable(cells, 1)})
        side = 1 if jet[0].broadcast((128,)).hi[-1] > 0 else -1
        values, slopes = (jet[k].broadcast((128,)) * side for k in (0, 1))
        # From f(0) = 0, f stays ≥ 0 as long as it rises, and after that if its values say so.
        holds = np.logical_and.accumulate(slopes.lo >= 0) | (values.lo >= 0)
        self.slope = side * float(slopes.hi.max()) if holds.all() else np.inf

    def estimate(self, error: float, style: Style) -> Size:
        return Size(1 + style.carry_price, 1) if style.layers else IMPOSSIBLE

    def gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        return [np.ones(()), np.asarray(abs(self.slope))]

    def build(self, circuit: Circuit, signals: list[Signal], error: float, style: Style) -> Part:
        if not np.isfinite(self.slope):
            raise Unbuildable(self)
        g, rising = signals
        side, half = (1 if self.slope > 0 else -1), abs(self.slope) / 2
        span = g.span * side - rising.span * half
        form = g.form * side - rising.form * exact(half)
        number = circuit.relu(Signal(form, float(span.lo), float(span.hi)))
        return Part(g.form - unit(number) * (2 * side), 0.0, lambda e: 2 * float(e[number]))


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    base = algebra.chain(node)[-1]
    # A multiple of one term is left to that term.
    if base is node or (node.op == "add" and sum(bool(arg.variables) for arg in node.args) < 2):
        return
    values = algebra.ranges.samples(base)
    if values.min() < 0 < values.max() and parity(node, base) < 0:
        gadget = Odd(node, base, algebra)
        if np.isfinite(gadget.slope) and gadget.args[0].variables:
            yield gadget
