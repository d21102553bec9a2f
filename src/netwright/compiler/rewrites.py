"""Identities that offer the planner another expression for a node.

Each holds wherever the node is defined, and tells `algebra.why` how the checker can see that.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from netwright.compiler.algebra import Algebra, parity
from netwright.formula.expr import PI, Expr, add, call, constant, multiply, substitute
from netwright.formula.ranges import LONG_CHAIN

_MAX_FACTORED = 60  # terms
_HALF = Fraction(1, 2)


def fold_period(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """F(sin u) = F(sin(wave u)), and cos u = sin(u + π/2)."""
    for inner in algebra.chain(node):
        if (phase := inner.operator.phase) is not None and inner.args[0].op != "wave":
            written = angle = inner.args[0]
            if phase != _HALF:
                terms = [(angle, Fraction(1)), (PI, _HALF - phase)]
                written, angle = add(terms), algebra.sum(terms)
            turns = algebra.ranges.samples(angle) / math.pi - 0.5
            if turns.max() > turns.min() // 1 + 1.01:  # it passes a crest or a trough
                why, wave = algebra.why, call("wave", written)
                sine = why.rule(inner, call("sin", wave), "period")
                folded = why.chain(inner, sine, why.with_args(sine, [why.with_args(wave, [angle])]))
                yield algebra.replace(node, inner, folded)


def fold_even(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """f(t) = f(|t|) for an even f."""
    for base in algebra.chain(node)[1:][-2:]:
        values = algebra.ranges.samples(base)
        if values.min() < 0 < values.max() and parity(node, base) > 0:
            yield algebra.why.rule(node, substitute(node, {base: call("abs", base)}), "even", base)


def through_logarithms(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """Π aᵢ^pᵢ = exp(Σ pᵢ·log aᵢ) for positive aᵢ."""
    base = algebra.chain(node)[-1]
    if base.op != "mul" or node.op == "add":
        return
    factors = [(a, p) for a, p in base.terms if algebra.ranges.of(a).lo > 0]
    if len(factors) == len(base.args) and (
        len(factors) > 2 or base is not node or any(abs(p) != 1 for _, p in factors)
    ):
        total = algebra.sum((algebra.apply("log", a), p) for a, p in factors)
        if total.op == "add":
            power = call("exp", total)
            yield algebra.replace(node, base, algebra.why.rule(base, power, "logarithms", power))


def merge_exponentials(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """exp(a)^p·exp(b)^q = exp(p·a + q·b)."""
    if node.op == "mul":
        factors = algebra.factors(node)
        powers = [(a, p) for a, p in factors.items() if a.op == "exp" and a.variables]
        if len(powers) > 1:
            apart, merged = (
                multiply(powers),
                call("exp", algebra.sum((a.args[0], p) for a, p in powers)),
            )
            algebra.why.rule(apart, merged, "logarithms", merged)
            bases, exponents = zip(
                *(f for f in factors.items() if f not in powers), (apart, Fraction(1)), strict=True
            )
            grouped = Expr("mul", bases, exponents)
            yield algebra.why.chain(node, grouped, algebra.rebuild(grouped, [*bases[:-1], merged]))


def power_of_root(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """s^(k/2) = (√s)^k, for an odd k or a sum of squares s."""
    if node.op == "mul" and len(node.args) == 1:
        total, power = node.terms[0]
        is_length = power.denominator == 1 and power != 2 and legs_of(total, algebra)
        if power != _HALF and (power.denominator == 2 or is_length):
            yield Expr("mul", (Expr("mul", (total,), (_HALF,)),), (2 * power,))


def _is_left_alone(total: Expr, algebra: Algebra) -> bool:
    """A sum in one quantity is a spline, and a long loop has too many ways to regroup its sums."""
    return len(algebra.chain(total)) > 1 or algebra.ranges.height(total) > LONG_CHAIN


def factor_out(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """ab + ac + d = a(b + c) + d."""
    terms = algebra.terms(node) if node.op == "add" else {}
    if _is_left_alone(node, algebra) or not 1 < len(terms) <= _MAX_FACTORED:
        return
    parts = {term: algebra.factors(term) for term in sorted(terms, key=lambda t: t.key)}
    counts = Counter((a, p > 0) for f in parts.values() for a, p in f.items() if a.variables)
    for (base, above), count in counts.most_common(2 if len(terms) <= 4 else 1):
        group = [t for t, f in parts.items() if base in f and (f[base] > 0) == above]
        if count < 2:
            break
        common = {}
        for a in parts[group[0]]:
            powers = [parts[t].get(a, Fraction(0)) for t in group]
            if a.variables and (min(powers) > 0 or max(powers) < 0):
                common[a] = min(powers, key=abs)
        inner = algebra.sum(
            (algebra.product((a, p - common.get(a, 0)) for a, p in parts[t].items()), terms[t])
            for t in group
        )
        factored = algebra.product([(inner, 1), *common.items()])
        yield algebra.sum([(factored, 1), *((t, c) for t, c in terms.items() if t not in group)])


_MAX_ATOMS = 24
_Affine = dict[Expr, Fraction]


def as_squares(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """The quadratic part of a sum in as many squares as its rank, where that saves a squarer.

    This is Lagrange's reduction, in exact arithmetic.
    """
    if node.op != "add" or _is_left_alone(node, algebra):
        return
    rest: list[tuple[Expr, Fraction | int]] = []
    matrix: dict[Expr, _Affine] = defaultdict(lambda: defaultdict(Fraction))
    squarers = 0
    for term, coefficient in sorted(algebra.terms(node).items(), key=lambda t: t[0].key):
        factors = algebra.factors(term)
        if sorted(factors.values()) not in ([2], [1, 1]) or not all(a.variables for a in factors):
            rest.append((term, coefficient))
            continue
        squarers += len(factors)
        left, right = (algebra.terms(a) for a in [*factors, *factors][:2])
        if len(left) + len(right) > 2 * _MAX_ATOMS:
            return
        for a, p in left.items():
            for b, q in right.items():
                if a.variables and b.variables:
                    matrix[a][b] += coefficient * p * q / 2
                    matrix[b][a] += coefficient * p * q / 2
                else:
                    rest.append((algebra.product([(a, 1), (b, 1)]), coefficient * p * q))
    if squarers < 2 or len(matrix) > _MAX_ATOMS:
        return

    widths = {a: float(np.ptp(algebra.ranges.samples(a))) for a in matrix}
    used = 0
    while entries := [(a, b) for a, row in matrix.items() for b, entry in row.items() if entry]:
        # The largest pivot keeps the squares, and so their cancellation, small.
        a, b = max(
            entries,
            key=lambda e: (
                abs(matrix[e[0]][e[1]]) * widths[e[0]] * widths[e[1]] * (1 + (e[0] is e[1]))
            ),
        )
        first = {k: v for k, v in matrix[a].items() if v}
        if a is not b:  # the direction a ± b has a large diagonal entry
            side = 1 if (matrix[a][a] + matrix[b][b]) * matrix[a][b] >= 0 else -1
            step = side * Fraction(widths[b] / (widths[a] or 1) or 1).limit_denominator(64) or side
            first = {k: matrix[a][k] + step * matrix[b][k] for k in list(matrix)}
            pivot = first[a] + step * first[b]
        else:
            pivot = first[a]
        if not pivot:
            return
        for k, v in first.items():
            for m, w in first.items():
                matrix[k][m] -= v * w / pivot
        rest.append((algebra.product([(algebra.sum(first.items()), 2)]), 1 / pivot))
        used += 1
    if used < squarers:
        yield algebra.sum(rest)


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


Rule = Callable[[Expr, Algebra], Iterator[Expr]]


RULES: tuple[Rule, ...] = (
    fold_period,
    fold_even,
    through_logarithms,
    merge_exponentials,
    power_of_root,
    factor_out,
    as_squares,
)


class Floored(NamedTuple):
    """x^y as `near`, whose base is kept above 2^−`bits`, which changes it by at most `slack`.

    The checker expects it as `written`.
    """

    near: Expr
    written: Expr
    bits: int
    slack: float


def floored_power(node: Expr, algebra: Algebra, error: float) -> Floored | None:
    if node.op != "pow" or not all(arg.variables for arg in node.args):
        return None
    base, power = node.args
    least = float(algebra.ranges.tight(power).lo)
    if least <= 0:
        return None
    bits = min(max(math.ceil(-math.log2(error / 16) / least), 1), 900)
    factors = [(power, 1), (call("log", call("max", base, constant(2.0**-bits))), 1)]
    written = call("exp", multiply(factors))
    near = algebra.why.with_args(written, [algebra.product(factors)])
    return Floored(near, written, bits, 2.0 ** -min(math.floor(bits * Fraction(least)), 1000))
