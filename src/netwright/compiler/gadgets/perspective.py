"""The perspective d·f(z/d) of a function of one quantity, as one spline with no division.

A product that holds a function of a ratio is regrouped to expose one: m/√(1 − v²/c²) is m·c over
the perspective c·√(1 − (v/c)²), which spares the two squarers of v/c.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import Signal
from netwright.checker.untrusted import Record
from netwright.compiler.algebra import Algebra, enclosed, is_enclosed
from netwright.compiler.gadgets import spline
from netwright.compiler.gadgets.base import Estimate, Gadget, Style, Unbuildable
from netwright.compiler.gadgets.exact import Alias
from netwright.compiler.witness import Witness
from netwright.formula.expr import ONE, Expr, call, multiply, walk
from netwright.formula.ranges import LONG_CHAIN
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

_MOST_FACTORS = 5  # of a ratio
_OFFERS = 2  # for one ratio in one product

_Powers = Mapping[Expr, Fraction]


class Perspective(Gadget):
    """`node` = d·f(z/d) for a positive d, where `curve` is the spline of f."""

    def __init__(self, node: Expr, z: Expr, d: Expr, curve: spline.SplineGadget) -> None:
        super().__init__(node, [z, d], curve.ranges)
        self._curve, self.mentions = curve, (curve.node, *curve.args)

    def estimate(self, error: float, style: Style) -> Estimate:
        units, layers = self._curve.estimate(error / self.ranges.seen(self.args[1])[1], style)
        return Estimate(units + style.carry_price * (layers > 0), layers)

    def demands(self, error: float) -> list[float]:
        for_z, for_d = super().demands(error)
        return [for_z, min(for_d, self.room(1) / 4)]

    @quiet
    def estimate_gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        ratio = values[0] / values[1]
        return [each.steepest(ratio.lo, ratio.hi) for each in self._curve.perspective_slopes]

    def share(self, values: list[Interval], signals: list[Interval]) -> Floats | float:
        return np.asarray(values[1].magnitude / signals[1].magnitude)

    def room(self, k: int) -> float:
        return float(self.span(k).clearance) / 4 if k else math.inf

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        z, d = signals
        if not d.lo > 0:
            raise Unbuildable(self)
        ratio = Signal.within(z.form, z.span / d.span)
        style = replace(style, stray=style.stray * (1 + float(ratio.span.magnitude)) / d.lo)
        try:
            record = self._curve.design(witness, [ratio], error / d.hi / (1 + 1e-6), style)
        except Unbuildable:
            raise Unbuildable(self) from None
        curve, base = map(witness.row, self.mentions)
        return {**record, "rule": "perspective", "curve": curve, "base": base}


class _Way(NamedTuple):
    """A product as `rest`·(d·f(r)^`power`·r^`shift`)^`power`, for its ratio r = z/d."""

    squarers: float
    d: _Powers
    power: int
    shift: Fraction
    rest: _Powers


def whole_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    """For a node that is a perspective as it stands."""
    if node.op == "mul":
        yield from _regrouped(node, node, algebra, error, is_whole=True)


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node not in algebra.given and len(node.args) > 3:
        return
    if node.op != "mul" or algebra.ranges.height(node) > LONG_CHAIN or is_enclosed(node):
        return
    if not all(arg.variables for arg in node.args):
        return
    yield from _regrouped(node, node, algebra, error)
    for base, power in algebra.factors(node).items():
        if (power < 0 or power.denominator > 1) and node in algebra.given:
            for written in _with_ratio(node, base, power, algebra):
                yield from _regrouped(node, written, algebra, error)


def _with_ratio(node: Expr, total: Expr, power: Fraction, algebra: Algebra) -> Iterator[Expr]:
    """The product with a sum of two monomials in it, a + b, as a·(1 + b/a)."""
    terms = algebra.terms(total) if total.op == "add" else {}
    if len(terms) != 2 or not all(term.variables for term in terms):
        return
    first = max(terms, key=lambda term: (abs(terms[term]) * algebra.ranges.seen(term)[1], term.key))
    lead, why = algebra.factors(first), algebra.why
    if not all(base.variables and algebra.ranges.sign(base) > 0 for base in lead):
        return
    scaled = algebra.sum((algebra.product([(t, 1), (first, -1)]), c) for t, c in terms.items())
    if not scaled.variables or not _is_ratio(algebra.chain(scaled)[-1], algebra):
        return
    if power.denominator > 1 and algebra.ranges.sign(scaled) <= 0:
        return
    old = multiply([(total, power)])
    whole = why.with_args(old, [multiply([(first, 1), (scaled, 1)])])
    split = algebra.product([(scaled, power), *((base, p * power) for base, p in lead.items())])
    if power.denominator > 1:
        why.rule(whole, split, "logarithms", split)
    why.chain(old, whole, split)
    others = [factor for factor in algebra.factors(node).items() if factor[0] is not total]
    grouped = multiply([(old, 1), *others])
    yield why.chain(node, grouped, algebra.replace(grouped, old, split))


def _is_ratio(node: Expr, algebra: Algebra) -> bool:
    powers = algebra.factors(node).values() if node.op == "mul" else ()
    return (
        1 < len(powers) <= _MOST_FACTORS
        and min(powers) < 0 < max(powers)
        and all(p.denominator == 1 for p in powers)
    )


def _regrouped(
    node: Expr, written: Expr, algebra: Algebra, error: float, *, is_whole: bool = False
) -> Iterator[Gadget]:
    """`written` equals the node, and is searched for functions of a ratio."""
    factors, ranges = algebra.factors(written), algebra.ranges
    plain = {base: p for base, p in factors.items() if not is_enclosed(base)}
    for ratio, group in algebra.grouped(plain).items():
        if not _is_ratio(ratio, algebra) or ratio in factors:
            continue
        others = {base: p for base, p in factors.items() if (base, p) not in group}
        inside = algebra.factors(ratio)
        ways = sorted(_ways(inside, others, algebra), key=lambda way: way.squarers)
        if is_whole:
            ways = [way for way in ways if not way.rest and way.power > 0]
        most = _squarers(inside) + _squarers({**others, ratio: Fraction(1)}) - 0.5
        most = min(
            math.inf if is_whole or written is not node else most,
            *(w.squarers + 1 for w in ways[:1]),
            99,
        )
        for way in (way for way in ways[:_OFFERS] if way.squarers < most):
            if way.power < 0 and not all(ranges.sign(base) for base, _ in group):
                continue
            d = algebra.product(way.d.items())
            curve = algebra.product([*((b, p * way.power) for b, p in group), (ratio, way.shift)])
            if way.rest or way.power < 0:
                inner = enclosed(algebra.product([(d, 1), (curve, 1)]))
                equal = algebra.product([(inner, way.power), *way.rest.items()])
                yield Alias(node, algebra.why.chain(node, written, equal), ranges)
            elif written is not node:
                yield Alias(node, algebra.why.chain(node, written, enclosed(written)), ranges)
            else:
                z, size = algebra.product([(ratio, 1), (d, 1)]), ranges.seen(d)[1]
                if fitted := spline.smooth_spline(curve, ratio, ranges, error / size):
                    yield Perspective(node, z, d, fitted)
                    yield from _mirrored(node, z, d, fitted, algebra, error / size)


def _mirrored(
    node: Expr, z: Expr, d: Expr, plain: spline.SplineGadget, algebra: Algebra, error: float
) -> Iterator[Gadget]:
    """d·f(|z|/d), where z changes sign and f has only even powers of its ratio."""
    curve, (ratio,), why = plain.node, plain.args, algebra.why
    lo, hi = algebra.ranges.seen(z)
    if not lo < 0 < hi:
        return
    size = multiply([(call("abs", z), 1), (d, -1)])
    images: dict[Expr, Expr] = {}
    for part in walk([curve], {ratio}):
        changed = image = why.with_args(part, [images.get(arg, arg) for arg in part.args])
        if ratio in part.args:
            if part.op != "mul" or any(p % 2 for base, p in part.terms if base is ratio):
                return
            image = changed.with_args(size if arg is ratio else arg for arg in changed.args)
        images[part] = why.chain(part, changed, image)
    if curve in images and (
        fitted := spline.smooth_spline(images[curve], size, algebra.ranges, error)
    ):
        gadget, whole = Perspective(node, call("abs", z), d, fitted), multiply([(d, 1), (curve, 1)])
        equal = why.with_args(whole, [fitted.node if arg is curve else arg for arg in whole.args])
        gadget.equations = ((node, why.chain(node, whole, equal)),)
        yield gadget


def _ways(ratio: _Powers, others: _Powers, algebra: Algebra) -> Iterator[_Way]:
    """Each choice of a positive d, and of a power of the ratio that cancels a factor."""
    positive = [base for base in ratio if algebra.ranges.sign(base) > 0]
    for count in range(1, len(ratio)):
        for chosen in itertools.combinations(positive, count):
            d = {base: -ratio[base] for base in chosen}
            z = {base: p for base, p in ratio.items() if base not in d}
            for power in (1, -1):
                left = {b: others.get(b, Fraction(0)) - power * d.get(b, 0) for b in ratio}
                for taken in dict.fromkeys([Fraction(0), *(left[b] / ratio[b] for b in ratio)]):
                    if taken.denominator > 1 or (taken and len(positive) < len(ratio)):
                        continue
                    rest = {**others, **{b: left[b] - taken * ratio[b] for b in ratio}}
                    rest = {base: p for base, p in rest.items() if p}
                    size = _squarers(z) + _squarers(d) + _squarers({**rest, ONE: Fraction(power)})
                    yield _Way(size + abs(taken) / 100, d, power, taken * power, rest)


def _squarers(monomial: _Powers) -> float:
    """About how many a product of powers takes. Two take two factors and a divisor."""
    powers = [p for base, p in monomial.items() if base.variables or base is ONE]
    above, below = sum(p > 0 for p in powers), sum(p < 0 for p in powers)
    products = 2 * max(above - 1, below) if above else 2 * below - 0.7
    raised = sum(1.0 if abs(p) == 2 else 1.4 for p in powers if abs(p) != 1)
    return min(products + raised, 1.5 * (len(powers) + 1))
