"""Gadgets whose only error is rounding: sums, kinks, odd reflections and triangle waves."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import Signal
from netwright.checker.gadgets.folds import wave_start
from netwright.checker.steps import constant_gains, kink_gains, odd_slopes
from netwright.checker.untrusted import Record, Rejected
from netwright.compiler.algebra import Algebra, SignedRanges, has_one_term, is_multiple, parity
from netwright.compiler.gadgets.base import IMPOSSIBLE, Estimate, Gadget, Style, Unbuildable
from netwright.compiler.rewrites import RULES, Floored, floored_power
from netwright.compiler.witness import Witness
from netwright.formula.expr import ONE, ZERO, Expr, add, call, multiply, substitute
from netwright.rigor.conversion import from_checker, to_checker
from netwright.rigor.interval import Interval


class Linear(Gadget):
    """`node` = `offset` + Σ coefficient · argument."""

    is_exact = is_affine = True

    def __init__(
        self, node: Expr, terms: Sequence[tuple[Expr, Expr]], offset: Expr, ranges: SignedRanges
    ) -> None:
        super().__init__(node, [arg for arg, _ in terms], ranges)
        self.mentions = (*(coefficient for _, coefficient in terms), offset)

    def estimate(self, error: float, style: Style) -> Estimate:
        return Estimate(0, 0)

    def demands(self, error: float) -> list[float]:
        return [error / max(float(gain), 1e-300) for gain in self.estimate_gains([], [])]

    def estimate_gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        return [self.ranges.of(coefficient).magnitude for coefficient in self.mentions[:-1]]

    @cached_property
    def coefficients(self) -> list[float]:
        return [float(self.ranges.of(coefficient).middle) for coefficient in self.mentions[:-1]]

    def spans(self) -> list[Interval]:
        is_rational = all(number.op == "const" for number in self.mentions[:-1])
        return [] if is_rational else super().spans()

    def _rational(self, number: Expr) -> Fraction:
        if number.op == "const":
            return number.numbers[0]
        if not np.isfinite(self.ranges.of(number).magnitude):
            raise OverflowError
        return Fraction(float(self.ranges.of(number).middle))

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        return {
            "rule": "linear",
            "constants": [witness.row(number) for number in self.mentions],
            "weights": [str(self._rational(number)) for number in self.mentions],
        }


def _is_jump(node: Expr, levels: int = 4) -> bool:
    """Whether a node is a step, a sum of jumps and constants, or a product with a jump in it."""
    if node.op not in ("add", "mul") or not (levels and node.variables):
        return node.op == "step"
    parts = (_is_jump(arg, levels - 1) for arg in node.args if arg.variables)
    return all(parts) if node.op == "add" else any(parts)


def linear_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.op == "mul" and all(arg.variables for arg in node.args) and _is_jump(node):
        yield WholeJump(node, algebra.ranges)
    if not node.variables:
        yield Linear(node, [], node, algebra.ranges)
    elif node.op == "step":
        yield Jump(node, algebra.ranges)
    elif node.op == "add":
        terms = [(arg, add([(ONE, c)])) for arg, c in node.terms if arg.variables]
        offset = add((arg, c) for arg, c in node.terms if not arg.variables)
        yield Linear(node, terms, offset, algebra.ranges)
    elif is_multiple(node):
        scale = multiply((arg, p) for arg, p in node.terms if not arg.variables)
        terms = [(arg, scale) for arg in node.args if arg.variables]
        yield Linear(node, terms, add([]), algebra.ranges)


class Jump(Linear):
    """A step, or a step times a small jump, as the constant in the middle of its range."""

    def __init__(self, node: Expr, ranges: SignedRanges) -> None:
        super().__init__(node, [], node, ranges)
        span = ranges.tight(node)
        self.error = float(span.hi - span.lo) / 2


class WholeJump(Jump):
    """It errs by the largest jump everywhere. Where that is too much, a product is built."""

    is_risky = True


class Alias(Linear):
    """A node computed as another expression of the same value."""

    def __init__(self, node: Expr, equal: Expr, ranges: SignedRanges) -> None:
        super().__init__(node, [(equal, ONE)], ZERO, ranges)
        self.equations = ((node, equal),)


class FlooredPower(Alias):
    """A power computed with its base kept away from zero."""

    def __init__(self, node: Expr, floored: Floored, ranges: SignedRanges) -> None:
        super().__init__(node, floored.near, ranges)
        self._bits, self.equations = floored.bits, ((floored.written, floored.near),)

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        return {"rule": "floored power", "bits": self._bits}


def alias_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    terms = algebra.terms(node) if node.op == "add" else {}
    if jumps := [term for term in terms if _is_jump(term)]:  # a rewrite would spread their error
        rest = algebra.sum(term for term in terms.items() if term[0] not in jumps)
        yield Alias(
            node, add([(rest, 1), *((term, terms[term]) for term in jumps)]), algebra.ranges
        )
        return
    for rule in RULES if node.variables else ():
        for equal in rule(node, algebra):
            yield Alias(node, equal, algebra.ranges)
    if floored := floored_power(node, algebra, error):
        yield FlooredPower(node, floored, algebra.ranges)


class Kink(Gadget):
    """An absolute value, or the larger of two values."""

    is_exact = True
    gains = staticmethod(kink_gains)

    def estimate(self, error: float, style: Style) -> Estimate:
        return Estimate(1 + style.carry_price, 1) if style.layers else IMPOSSIBLE

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        return {"rule": "kink", "two_sided": int(style.precise)}


def kink_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.op in ("abs", "max"):
        yield Kink(node, node.args, algebra.ranges)


class Odd(Gadget):
    """An odd function f(t) from f(|t|) and 2t₊, with one hinge.

    That needs 0 ≤ ±f(s) ≤ M·s for s ≥ 0. `slope` is ±M, or infinite if there is none. Its
    arguments count the error of t several times.
    """

    is_exact = is_risky = True

    def __init__(self, node: Expr, base: Expr, algebra: Algebra) -> None:
        size = call("abs", base)
        mirrored, rising = substitute(node, {base: size}), algebra.sum([(size, 1), (base, 1)])
        super().__init__(node, [algebra.replace(mirrored, size, size), rising], algebra.ranges)
        # That |f| is even shows where f(|t|) is defined.
        sizes = call("abs", node), call("abs", mirrored)
        algebra.why.rule(*sizes, "even", base)
        self.mentions, self.equations = (base,), (sizes, (mirrored, self.args[0]))
        span = self.ranges.tight(base)
        values = self.ranges.samples(node) * self.ranges.samples(base)
        self._side = 1 if values[abs(values).argmax()] > 0 else -1
        self.slope = self._slope(Witness(self.ranges, [], [node]), span)
        self.gains = constant_gains([np.ones(()), np.asarray(abs(self.slope))])

    def _slope(self, witness: Witness, span: Interval) -> float:
        try:
            nodes = witness.node(self.node), witness.node(*self.mentions)
            return self._side * odd_slopes(*nodes, to_checker(span), self._side)
        except Rejected:
            return math.inf

    def estimate(self, error: float, style: Style) -> Estimate:
        return Estimate(1 + style.carry_price, 1) if style.layers else IMPOSSIBLE

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        span = from_checker(witness.facts.of(witness.node(*self.mentions)))
        if not math.isfinite(slope := self._slope(witness, span) * (1 + 2**-20)):
            raise Unbuildable(self)
        return {"rule": "odd", "base": witness.row(*self.mentions), "slope": slope}


def odd_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    base = algebra.chain(node)[-1]
    # A multiple of one term is left to that term.
    if base is node or has_one_term(node):
        return
    values = algebra.ranges.samples(base)
    if values.min() < 0 < values.max() and parity(node, base) < 0:
        gadget = Odd(node, base, algebra)
        if np.isfinite(gadget.slope) and gadget.args[0].variables:
            yield gadget


class Wave(Gadget):
    """The triangle wave that has the same sine as its argument: a fold with a step of π."""

    is_exact = True
    gains = staticmethod(constant_gains([np.ones(())]))

    def estimate(self, error: float, style: Style) -> Estimate:
        lo, hi = self.ranges.seen(self.args[0])
        turns = math.floor(min(hi / math.pi, 1e18) - 0.5) - math.floor(
            max(lo / math.pi, -1e18) - 0.5
        )
        units, layers = style.size(style.radices_of(max(turns, 1) + 1, 1), 1)
        return Estimate(units + style.carry_price, layers)

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        radices = style.radices_of(int(wave_start(*signals)[1].ceil()), 1)
        if radices is None:
            raise Unbuildable(self)
        return {"rule": "wave", "radices": [radices]}


def wave_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.op == "wave":
        yield Wave(node, node.args, algebra.ranges)
