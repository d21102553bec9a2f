"""The triangle wave that has the same sine as its argument: a fold with a step of π."""

import math
from collections.abc import Iterator

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.circuit import UNIT_SIGNAL, Circuit, Part, Signal, above, exact
from netwright.compiler.algebra import Algebra
from netwright.compiler.gadgets.base import Gadget, Unbuildable
from netwright.compiler.style import Size, Style
from netwright.constructions.fold import fold
from netwright.formula.expr import Expr
from netwright.rigor.balls import rational_pi
from netwright.rigor.interval import Interval, round_up


class Wave(Gadget):
    is_exact = True

    def estimate(self, error: float, style: Style) -> Size:
        lo, hi = self.seen(self.args[0])
        turns = math.floor(min(hi / math.pi, 1e18) - 0.5) - math.floor(
            max(lo / math.pi, -1e18) - 0.5
        )
        units, layers = style.size(style.radices_of(max(turns, 1) + 1, 1), 1)
        return Size(units + style.carry_price, layers)

    def gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        return [np.ones(())]

    def build(self, circuit: Circuit, signals: list[Signal], error: float, style: Style) -> Part:
        (u,) = signals
        pi = rational_pi()
        turn = int((exact(u.lo) / pi - exact(0.5)).floor())  # the last crest or trough before u
        start = (turn + exact(0.5)) * pi
        reach = exact(u.hi) - start
        radices = style.radices_of(int((reach / pi).ceil()), 1)
        if radices is None:
            raise Unbuildable(self)
        z, step, levels = u.form.shift(-start), pi * math.prod(radices), []
        for i, radix in enumerate(radices):
            step /= radix
            hold = i + 1 < len(radices)
            levels.append(fold(circuit, z, UNIT_SIGNAL, step, radix, cap=above(reach), hold=hold))
            z = levels[-1].folded

        def noise(errors: Floats) -> float:
            drift = 0.0  # a fold is 1-Lipschitz
            for level in levels:
                if not drift <= level.margin:
                    return math.inf
                held, hinges = level.slips(errors)
                drift = round_up(drift + held + 2 * hinges)
            return drift

        # The period is rational, so the wave runs ahead by a share 2^-120 of its argument.
        lag = round_up((max(-u.lo, u.hi) + 8) * 2.0**-118)
        return Part(z.shift(-pi / 2) * (1 if turn % 2 else -1), lag, noise)


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.op == "wave":
        yield Wave(node, node.args, algebra.ranges)
