"""Gadgets whose only error is rounding: sums, kinks, odd reflections and triangle waves."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.circuit import (
    UNIT_SIGNAL,
    Circuit,
    Exact,
    Form,
    Part,
    Signal,
    exact,
    unit,
)
from netwright.compiler.algebra import Algebra, SignedRanges, may_be_equal, parity
from netwright.compiler.gadgets.base import (
    IMPOSSIBLE,
    ClosedForm,
    Estimate,
    Gadget,
    ProvedGains,
    Style,
    Unbuildable,
)
from netwright.compiler.rewrites import RULES, floored_power
from netwright.constructions.fold import fold
from netwright.constructions.hinges import absolute, maximum
from netwright.formula.evaluate import expand
from netwright.formula.expr import ONE, ZERO, Expr, add, call, multiply
from netwright.rigor.balls import rational_pi
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import float_above, round_up


class Linear(ClosedForm):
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

    def estimate(self, error: float, style: Style) -> Estimate:
        return Estimate(0, 0)

    def demands(self, error: float) -> list[float]:
        return [error / max(float(gain), 1e-300) for gain in self.gains([], [])]

    def gains(self, values: list[Interval], errors: list[Floats]) -> ProvedGains:
        return ProvedGains(
            [self.ranges.of(coefficient).magnitude for coefficient in self.coefficients]
        )

    def _rational(self, number: Expr) -> tuple[Exact, float]:
        """A rational for a constant, and how far off it may be."""
        if number.op == "const":
            return exact(number.numbers[0]), 0.0
        value = self.ranges.of(number)
        if not np.isfinite(value.magnitude):
            raise OverflowError
        return exact(float(value.middle)), float((value - Interval(value.middle)).magnitude)

    def add_units(
        self, circuit: Circuit, signals: list[Signal], error: float, style: Style
    ) -> Part:
        offset, slip = self._rational(self.offset)
        parts = []
        for coefficient, signal in zip(self.coefficients, signals, strict=True):
            weight, radius = self._rational(coefficient)
            parts.append((weight, signal.form))
            slip += radius and radius * max(-signal.lo, signal.hi)
        return Part(Form.combine(parts, offset), round_up(slip + self.slack), lambda errors: 0.0)


def linear_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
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


class Alias(Linear):
    """A node computed as another expression of the same value."""

    def add_units(
        self, circuit: Circuit, signals: list[Signal], error: float, style: Style
    ) -> Part:
        if not self.slack and not may_be_equal(self.node, self.args[0], self.ranges):
            raise Unbuildable(self)
        return super().add_units(circuit, signals, error, style)


def alias_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    for rule in RULES if node.variables else ():
        for equal in rule(node, algebra):
            yield Alias(node, [(equal, ONE)], ZERO, algebra.ranges)
    if floored := floored_power(node, algebra, error):
        yield Alias(node, [(floored[0], ONE)], ZERO, algebra.ranges, slack=floored[1])


class Kink(ClosedForm):
    """An absolute value, or the larger of two values."""

    is_exact = True

    def estimate(self, error: float, style: Style) -> Estimate:
        return Estimate(1 + style.carry_price, 1) if style.layers else IMPOSSIBLE

    def gains(self, values: list[Interval], errors: list[Floats]) -> ProvedGains:
        if len(values) == 1:
            return ProvedGains([np.ones(())])
        a, b = values  # an argument that is surely the smaller does not matter
        return ProvedGains([np.where(a.hi < b.lo, 0.0, 1.0), np.where(b.hi < a.lo, 0.0, 1.0)])

    def add_units(
        self, circuit: Circuit, signals: list[Signal], error: float, style: Style
    ) -> Part:
        if len(signals) == 1:
            return absolute(circuit, signals[0], two_sided=style.precise)
        # The second is the one that must be carried past the hinge.
        a, b = sorted(signals, key=lambda signal: not signal.form.terms)
        return maximum(circuit, a, b)


def kink_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.op in ("abs", "max"):
        yield Kink(node, node.args, algebra.ranges)


class Odd(ClosedForm):
    """An odd function from its values on one side: f(t) = g - 2(g - M·t₊)₊, where g = f(|t|).

    That needs 0 ≤ f(s) ≤ M·s for s ≥ 0, which is proved; a function below zero is negated first.
    The arguments are g and t₊; `slope` is M with the sign of g.
    """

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

    def estimate(self, error: float, style: Style) -> Estimate:
        return Estimate(1 + style.carry_price, 1) if style.layers else IMPOSSIBLE

    def gains(self, values: list[Interval], errors: list[Floats]) -> ProvedGains:
        return ProvedGains([np.ones(()), np.asarray(abs(self.slope))])

    def add_units(
        self, circuit: Circuit, signals: list[Signal], error: float, style: Style
    ) -> Part:
        if not np.isfinite(self.slope):
            raise Unbuildable(self)
        g, rising = signals
        side, half = (1 if self.slope > 0 else -1), abs(self.slope) / 2
        span = g.span * side - rising.span * half
        form = g.form * side - rising.form * exact(half)
        number = circuit.relu(Signal(form, float(span.lo), float(span.hi)))
        return Part(g.form - unit(number) * (2 * side), 0.0, lambda e: 2 * float(e[number]))


def odd_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    base = algebra.chain(node)[-1]
    # A multiple of one term is left to that term.
    if base is node or (node.op == "add" and sum(bool(arg.variables) for arg in node.args) < 2):
        return
    values = algebra.ranges.samples(base)
    if values.min() < 0 < values.max() and parity(node, base) < 0:
        gadget = Odd(node, base, algebra)
        if np.isfinite(gadget.slope) and gadget.args[0].variables:
            yield gadget


class Wave(ClosedForm):
    """The triangle wave that has the same sine as its argument: a fold with a step of π."""

    is_exact = True

    def estimate(self, error: float, style: Style) -> Estimate:
        lo, hi = self.seen(self.args[0])
        turns = math.floor(min(hi / math.pi, 1e18) - 0.5) - math.floor(
            max(lo / math.pi, -1e18) - 0.5
        )
        units, layers = style.size(style.radices_of(max(turns, 1) + 1, 1), 1)
        return Estimate(units + style.carry_price, layers)

    def gains(self, values: list[Interval], errors: list[Floats]) -> ProvedGains:
        return ProvedGains([np.ones(())])

    def add_units(
        self, circuit: Circuit, signals: list[Signal], error: float, style: Style
    ) -> Part:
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
            levels.append(
                fold(circuit, z, UNIT_SIGNAL, step, radix, cap=float_above(reach), hold=hold)
            )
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


def wave_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.op == "wave":
        yield Wave(node, node.args, algebra.ranges)
