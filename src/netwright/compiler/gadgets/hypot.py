"""The root of a sum of squares, by folding angles."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.algebra import Algebra
from netwright.compiler.gadgets.base import Gadget, Size, Style, fold_size, pieces_for
from netwright.constructions.fold import radices_for
from netwright.constructions.hinges import absolute
from netwright.constructions.part import Part
from netwright.constructions.rotation import cone_angle, length
from netwright.formula.expr import Expr, constant
from netwright.formula.interval import Interval, quiet, round_up
from netwright.network.circuit import Circuit, Signal

_HALF = Fraction(1, 2)


def _size(spans: list[Interval]) -> float:
    """With K sectors the error is about size/K²: the radius times tan²(angle/4K)."""
    a, b = ((float(span.clearance), float(span.magnitude)) for span in spans)
    return math.hypot(a[1], b[1]) * (cone_angle(a, b) * 1.03 / 4) ** 2 * 1.06


class Hypot(Gadget):
    def estimate(self, error: float) -> Size:
        spans = [Interval(*self.seen(arg)) for arg in self.args]
        units, layers = fold_size(_size(spans), error, 2)
        signed = sum(bool(span.lo < 0 < span.hi) for span in spans)
        return Size(units + signed + 2 * bool(signed), layers + bool(signed))

    @quiet
    def gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        a, b = values
        return [
            np.fmin(round_up(x.magnitude / np.hypot(x.magnitude, y.clearance)), 1.0)
            for x, y in ((a, b), (b, a))
        ]

    @quiet
    def share(self, values: list[Interval], signals: list[Interval]) -> Floats | float:
        here, most = (np.hypot(a.magnitude, b.magnitude) for a, b in (values, signals))
        return np.fmin(round_up(here / most), 1.0)

    def build(self, circuit: Circuit, signals: list[Signal], error: float, style: Style) -> Part:
        legs = [absolute(circuit, signal) for signal in signals]
        spans = [abs(signal.span) for signal in signals]
        a, b = (
            Signal(leg.form, float(span.lo), float(span.hi))
            for leg, span in zip(legs, spans, strict=True)
        )
        radices = radices_for(pieces_for(_size(spans), error), 2 + style.layer_price)
        return length(circuit, a, b, radices, lambda e: round_up(sum(x.noise(e) for x in legs)))


def legs_of(total: Expr, algebra: Algebra) -> list[Expr]:
    """Expressions whose squares add up to `total`, or none."""
    legs = []
    for term, coefficient in sorted(algebra.terms(total).items(), key=lambda t: t[0].key):
        factors = algebra.factors(constant(coefficient), term)
        fixed = algebra.product(f for f in factors.items() if not f[0].variables)
        varying = [(base, p) for base, p in factors.items() if base.variables]
        if algebra.ranges.of(fixed).lo <= 0 or any(p % 2 for _, p in varying):
            return []
        legs.append(algebra.product([(fixed, _HALF), *((base, p / 2) for base, p in varying)]))
    return legs if len(legs) > 1 else []


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.op == "mul" and node.numbers == (_HALF,) and (legs := legs_of(node.args[0], algebra)):
        halves = [legs[: len(legs) // 2], legs[len(legs) // 2 :]]
        args = [
            algebra.product([(algebra.sum((algebra.product([(x, 2)]), 1) for x in half), _HALF)])
            if half[1:]
            else half[0]
            for half in halves
        ]
        yield Hypot(node, args, algebra.ranges)
