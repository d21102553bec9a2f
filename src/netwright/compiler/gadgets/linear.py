"""Sums with constant coefficients, which take no units."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.circuit import Circuit, Exact, Form, Part, Signal, exact
from netwright.compiler.algebra import Algebra
from netwright.compiler.gadgets.base import Gadget
from netwright.compiler.signed_ranges import SignedRanges
from netwright.compiler.style import Size, Style
from netwright.formula.expr import ONE, Expr, add, multiply
from netwright.rigor.interval import Interval, round_up


class Linear(Gadget):
    """`node` = `offset` + Σ coefficient · argument, to within `slack`."""

    is_exact = is_affine = True

    def __init__(
        self,
        node: Expr,
        terms: Sequence[tuple[Expr, Expr]],
        offset: Expr,
        ranges: SignedRanges,
        slack: float = 0.0,
    ) -> None:
        super().__init__(node, [arg for arg, _ in terms], ranges)
        self.coefficients = [coefficient for _, coefficient in terms]
        self.offset, self.slack = offset, slack

    @property
    def is_rational(self) -> bool:
        """Whether the coefficients are exact, so that the size of the arguments is no matter."""
        return all(coefficient.op == "const" for coefficient in self.coefficients)

    def estimate(self, error: float, style: Style) -> Size:
        return Size(0, 0)

    def demands(self, error: float) -> list[float]:
        return [error / max(float(gain), 1e-300) for gain in self.gains([], [])]

    def gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        return [self.ranges.of(coefficient).magnitude for coefficient in self.coefficients]

    def _rational(self, number: Expr) -> tuple[Exact, float]:
        """A rational for a constant, and how far off it may be."""
        if number.op == "const":
            return exact(number.numbers[0]), 0.0
        value = self.ranges.of(number)
        if not np.isfinite(value.magnitude):
            raise OverflowError
        return exact(float(value.middle)), float((value - Interval(value.middle)).magnitude)

    def build(self, circuit: Circuit, signals: list[Signal], error: float, style: Style) -> Part:
        offset, slip = self._rational(self.offset)
        parts = []
        for coefficient, signal in zip(self.coefficients, signals, strict=True):
            weight, radius = self._rational(coefficient)
            parts.append((weight, signal.form))
            slip += radius and radius * max(-signal.lo, signal.hi)
        return Part(Form.combine(parts, offset), round_up(slip + self.slack), lambda errors: 0.0)


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if not node.variables:
        yield Linear(node, [], node, algebra.ranges)
    elif node.op == "add":
        terms = [(arg, add([(ONE, c)])) for arg, c in node.terms if arg.variables]
        offset = add((arg, c) for arg, c in node.terms if not arg.variables)
        yield Linear(node, terms, offset, algebra.ranges)
    elif node.op == "mul":
        varying = [(arg, p) for arg, p in node.terms if arg.variables]
        if [p for _, p in varying] == [Fraction(1)]:
            scale = multiply((arg, p) for arg, p in node.terms if not arg.variables)
            yield Linear(node, [(varying[0][0], scale)], add([]), algebra.ranges)
