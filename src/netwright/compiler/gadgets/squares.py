"""z², z²/d, xy and xy/d, and the ways to cut a product of powers into them."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import UNIT_SIGNAL, Signal
from netwright.checker.steps import product_gains, square_gains
from netwright.checker.untrusted import Record
from netwright.compiler.algebra import Algebra, SignedRanges
from netwright.compiler.gadgets.base import IMPOSSIBLE, Estimate, Gadget, Style, Unbuildable
from netwright.compiler.witness import Witness
from netwright.constructions.fold import Polarisation, Span, polarise, polarise_samples
from netwright.formula.expr import Expr, add, multiply
from netwright.rigor.conversion import from_checker
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

_EVERY_SPLIT = 5  # with more factors than this, only a few splits are tried
_WORTH_A_PROOF = 0.75  # of a squarer's size, which samples must promise for a ratio to get a range
_Factors = Sequence[tuple[Expr, Fraction]]


class _Over(Gadget):
    """A numerator over an optional divisor of constant sign, which is the last argument."""

    def __init__(
        self, node: Expr, tops: Sequence[Expr], divisor: Expr | None, ranges: SignedRanges
    ) -> None:
        super().__init__(node, [*tops, divisor] if divisor else tops, ranges)
        self.divisor = divisor

    @property
    def seen_divisor(self) -> tuple[float, float]:
        lo, hi = sorted(map(abs, self.ranges.seen(self.divisor))) if self.divisor else (1.0, 1.0)
        return lo, hi

    @cached_property
    def side(self) -> int:
        side = self.ranges.sign(self.divisor) if self.divisor else 1
        if not side:
            raise Unbuildable(self)
        return side

    def _divides(self, k: int) -> bool:
        return self.divisor is not None and k == len(self.args) - 1 and self.side != 0

    def span(self, k: int) -> Interval:
        self._divides(k)  # proving the sign narrows the range
        return super().span(k)

    def room(self, k: int) -> float:
        return float(self.span(k).clearance) / 4 if self._divides(k) else math.inf

    @quiet
    def share(self, values: list[Interval], signals: list[Interval]) -> Floats | float:
        return values[-1].magnitude / signals[-1].magnitude if self.divisor else 1.0

    def positive_divisor(self, signals: list[Signal]) -> Signal:
        if not self.divisor:
            return UNIT_SIGNAL
        d = signals[-1] if self.side > 0 else signals[-1].negated()
        if not d.lo > 0:
            raise Unbuildable(self)
        return d

    @property
    def _tops(self) -> tuple[Expr, ...]:
        return self.args[:-1] if self.divisor else self.args

    def _ratio(self, *weights: float) -> Expr:
        """What a squarer folds: a sum of the numerator's factors, over the divisor."""
        total = add(zip(self._tops, map(Fraction, weights), strict=True))
        return multiply([(total, 1), (self.divisor, -1)]) if self.divisor else total

    def _stated(
        self, witness: Witness, signals: list[Signal], style: Style, *weights: float
    ) -> tuple[Span, float]:
        """The proved range of a ratio, with as much room as the signals have; and how much of it
        their own ranges leave to fold."""
        d = self.positive_divisor(signals)
        known = from_checker(witness.facts.of(witness.node(self._ratio(*weights)))) * self.side
        spans = [from_checker(witness.facts.of(witness.node(arg))) for arg in self.args]
        margins = [
            np.max([span.lo - signal.lo, signal.hi - span.hi, 0.0])
            + 8 * style.epsilon * span.magnitude
            for span, signal in zip(spans, signals, strict=True)
        ]
        gains = [*map(abs, weights), known.magnitude]
        room = sum(gain * margin for gain, margin in zip(gains, margins, strict=False)) / d.lo
        stated = known.widen(room + 1e-3 * (known.hi - known.lo))
        parts = (from_checker(s.span) * w for s, w in zip(signals, weights, strict=False))
        folded = (sum(parts, Interval(0.0)) / from_checker(d.span)).meet(stated)
        return (float(stated.lo), float(stated.hi)), float(folded.hi - folded.lo)

    @cached_property
    @abstractmethod
    def _seen(self) -> tuple[object, tuple[Expr, ...]]:
        """What samples say of its size, and the ratios that are to get ranges of their own."""

    def prove_ranges(self) -> None:
        super().prove_ranges()
        self.mentions = self._seen[1]
        for ratio in self.mentions:
            self.ranges.tight(ratio)


class Square(_Over):
    """z² or z²/d: one squarer."""

    gains = staticmethod(square_gains)

    @quiet
    def _size(self, z: tuple[float, float], d: tuple[float, float]) -> float:
        return float(np.ptp(np.divide.outer(z, d)) ** 2 * d[1] / 8)

    @cached_property
    def _seen(self) -> tuple[float, tuple[Expr, ...]]:
        size = self._size(self.ranges.seen(self.args[0]), self.seen_divisor)
        if self.ranges.are_dependent(self.args):
            joint = self._size(self.ranges.seen(self._ratio(1)), (1, 1)) * self.seen_divisor[1]
            if joint < _WORTH_A_PROOF * size:
                return joint, (self._ratio(1),)
        return size, ()

    def estimate(self, error: float, style: Style) -> Estimate:
        carries = 1 + len(self.args)
        return style.size(style.radices(self._seen[0], error, carries), carries)

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        z, d = signals[0], self.positive_divisor(signals)
        size, record = self._size(z[1:], d[1:]), {"rule": "square", "flats": style.flats}
        if self.mentions:
            ratio, width = self._stated(witness, signals, style, 1)
            if (joint := width * width * d.hi / 8) < 0.99 * size:
                size, record = joint, record | {"ratios": [ratio]}
        radices = style.radices(size, error, 1 + len(signals))
        if radices is None:
            raise Unbuildable(self)
        return record | {"radices": [radices]}


class Product(_Over):
    """xy or xy/d: two squarers side by side."""

    gains = staticmethod(product_gains)

    def _plan(
        self, sizes: Sequence[float], error: float, style: Style, shares: Sequence[float]
    ) -> tuple[Estimate, list[tuple[int, ...]]]:
        """The best of giving the first squarer each of `shares` of the error."""
        carries = (1 + len(self.args)) / 2  # they share the sum and the divisor
        options: list[tuple[Estimate, list[tuple[int, ...]]]] = [(IMPOSSIBLE, [])]
        styles = [style]
        if style.prices:  # within a number of layers, each squarer pays only for its own holder
            counts = range(max(style.prices.planned - 1, 1), style.prices.planned + 2)
            styles += [
                Style(style.epsilon, carry_price=1 / carries, layers=n, flats=style.flats)
                for n in counts
            ]
        for share, each in itertools.product(shares, styles):
            one = each.radices(sizes[0], error * share, carries, sharers=2)
            rest = error - sizes[0] / style.pieces(one or ()) ** 2
            other = each.radices(sizes[1], rest, carries, sharers=2)
            if one is not None and other is not None:
                layers = max(len(one), len(other))
                alone = abs(len(one) - len(other)) * (carries - 1) * style.carry_price
                units = style.size(one, carries).units + style.size(other, carries).units + alone
                options.append((Estimate(units, layers), [one, other]))

        def rank(option: tuple[Estimate, list[tuple[int, ...]]]) -> tuple[float, float]:
            """Of equal sizes, the least error leaves the most to the other gadgets."""
            errors = (
                size / style.pieces(r) ** 2 for size, r in zip(sizes, option[1], strict=False)
            )
            return style.worth(option[0]), sum(errors)

        return min(options, key=rank)

    @cached_property
    def _seen(self) -> tuple[Polarisation, tuple[Expr, ...]]:
        x, y, d = self.ranges.seen(self.args[0]), self.ranges.seen(self.args[1]), self.seen_divisor
        choice = polarise(x, y, d)
        if self.ranges.are_dependent(self.args):
            joint = polarise_samples(*map(self.ranges.samples, self.args))
            if math.prod(joint.sizes) < _WORTH_A_PROOF**2 * math.prod(choice.sizes):
                return joint, (self._ratio(1, joint.alpha), self._ratio(1, -joint.alpha))
        return choice, ()

    def estimate(self, error: float, style: Style) -> Estimate:
        sizes = [size * self.seen_divisor[1] for size in self._seen[0].sizes]
        return self._plan(sizes, error, style, [0.5])[0]

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        x, y, d = signals[0], signals[1], self.positive_divisor(signals)
        choice, record = polarise(x[1:], y[1:], d[1:]), {"rule": "product", "flats": style.flats}
        if self.mentions:
            alpha = self._seen[0].alpha
            ratios, (plus, minus) = zip(
                *(self._stated(witness, signals, style, 1, a) for a in (alpha, -alpha)), strict=True
            )
            joint = Polarisation(alpha, (plus / (32 * alpha) * plus, minus / (32 * alpha) * minus))
            if math.prod(joint.sizes) < 0.98 * math.prod(choice.sizes):
                choice, record = joint, record | {"ratios": ratios}
        sizes = [size * d.hi * 1.001 for size in choice.sizes]
        radices = self._plan(sizes, error, style, [0.5, 0.4, 0.6, 0.7])[1]
        if not radices:
            raise Unbuildable(self)
        return record | {"alpha": choice.alpha, "radices": radices}


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.op != "mul" or not all(arg.variables for arg in node.args):
        return
    factors = node.terms
    if len(factors) == 1:
        base, power = factors[0]
        if power.denominator == 1 and power % 2 and power > 1:  # x³ = x²·x
            yield Product(node, [algebra.product([(base, power - 1)]), base], None, algebra.ranges)
    is_open = node in algebra.given or len(factors) < 4
    divisor: Expr | None
    for top, bottom in _inverted(factors, algebra) if is_open else ():
        divisor = algebra.product((base, -p) for base, p in bottom)
        if all(p % 2 == 0 for _, p in top):
            root = algebra.product((base, p / 2) for base, p in top)
            yield Square(node, [root], divisor, algebra.ranges)
        else:
            tops = [algebra.product([factor]) for factor in top]
            yield Product(node, tops, divisor, algebra.ranges)
    for top, bottom in _fractions(factors, algebra.ranges):
        divisor = algebra.product((base, -p) for base, p in bottom) if bottom else None
        if all(p % 2 == 0 for _, p in top):
            root = algebra.product((base, p / 2) for base, p in top)
            yield Square(node, [root], divisor, algebra.ranges)
        for left, right in halves(top, divided=bool(bottom)):
            tops = [algebra.product(left), algebra.product(right)]
            yield Product(node, tops, divisor, algebra.ranges)


def _fractions(factors: _Factors, ranges: SignedRanges) -> Iterator[tuple[_Factors, _Factors]]:
    """Ways to take some of the negative powers as the divisor."""
    below = [
        (base, p)
        for base, p in factors
        if p < 0 and ((ranges.samples(base) > 0).all() or (ranges.samples(base) < 0).all())
    ]
    counts = range(len(below), -1, -1)
    if len(factors) <= _EVERY_SPLIT:
        bottoms = [c for count in counts for c in itertools.combinations(below, count)]
    else:
        bottoms = [tuple(below[:n]) for n in counts if n in (len(below), 1)]
    for bottom in bottoms:
        yield [factor for factor in factors if factor not in bottom], bottom


def _inverted(factors: _Factors, algebra: Algebra) -> Iterator[tuple[_Factors, _Factors]]:
    """Ways to put positive powers into the divisor too: x²·y/z² is x²/(z²/y), in two squarers, and
    x·y·f(z) is xy/(1/f(z)), where a spline gives 1/f as cheaply as f."""
    if not 1 < len(factors) < _EVERY_SPLIT or any(p.denominator > 1 for _, p in factors):
        return
    evens = [factor for factor in factors if factor[1] % 2 == 0]
    tops = [[factor for factor in evens if factor[1] > 0], evens]
    if len(factors) == 3 and all(p > 0 for _, p in factors):
        curved = (f for f in factors if f[1] > 1 or len(algebra.chain(f[0])) > 1)
        tops += ([other for other in factors if other is not f] for f in curved)
    for top in dict.fromkeys(map(tuple, tops)):
        bottom = [factor for factor in factors if factor not in top]
        is_new = any(p > 0 for _, p in top) and any(p > 0 for _, p in bottom)
        if is_new and all(algebra.ranges.of(base).clearance > 0 for base, _ in bottom):
            yield top, bottom


def halves(factors: _Factors, *, divided: bool) -> Iterator[tuple[_Factors, _Factors]]:
    """Ways to part factors in two. Over a divisor, one part may be 1."""
    if divided and factors:
        yield factors, ()
    if len(factors) >= _EVERY_SPLIT:
        ordered = sorted(factors, key=lambda factor: factor[1])
        yield ordered[::2], ordered[1::2]
        return
    for count in range(1, len(factors)):
        for right in itertools.combinations(factors[1:], count):
            yield [factor for factor in factors if factor not in right], right
