"""Identities that offer the planner another expression for a node.

Each holds wherever the node is defined, and tells `algebra.why` how the checker can see that.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from netwright.compiler.algebra import Algebra, enclosed, is_enclosed, parity
from netwright.formula.expr import ONE, PI, Expr, add, call, constant, multiply, substitute
from netwright.formula.ranges import LONG_CHAIN

_MAX_FACTORED = 60  # terms
_MAX_DIVIDED = 4  # factors of a quotient, and terms above and below it
_MAX_DEGREE, _MAX_SINUSOIDS = 8, 8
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
    is_plain = len(base.args) == 2 and set(map(abs, base.numbers)) <= {1, 2}
    if any(map(is_enclosed, base.args)) or (
        is_plain and node is base and node not in algebra.given
    ):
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


def pair_powers(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """aᵖ·bᵖ = √(ab)²ᵖ, for as many pairs of positive factors as there are, and again for pairs of
    those. A geometric mean is cheaper than a product or a logarithm."""
    if node.op != "mul" or node not in algebra.given or len(factors := algebra.factors(node)) < 3:
        return
    while True:
        unpaired: dict[Fraction, Expr] = {}
        paired = dict(factors)
        for base, p in sorted(factors.items(), key=lambda f: (len(f[0].variables), f[0].key)):
            if base.variables and p.denominator == 1 and algebra.ranges.of(base).lo > 0:
                if (other := unpaired.pop(p, None)) is None:
                    unpaired[p] = base
                    continue
                mean = Expr("mul", (multiply([(other, 1), (base, 1)]),), (_HALF,))
                del paired[other], paired[base]
                paired[enclosed(mean)] = 2 * p
        if len(paired) == len(factors):
            return
        yield algebra.product((factors := paired).items())


def _is_left_alone(total: Expr, algebra: Algebra) -> bool:
    """A sum in one quantity is a spline, and a long loop has too many ways to regroup its sums."""
    return len(algebra.chain(total)) > 1 or algebra.ranges.height(total) > LONG_CHAIN


def factor_out(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """ab + ac + d = a(b + c) + d."""
    terms = algebra.terms(node) if node.op == "add" else {}
    if _is_left_alone(node, algebra) or len(terms) < 2:
        return
    parts = {term: algebra.factors(term) for term in sorted(terms, key=lambda t: t.key)}
    counts = Counter((a, p > 0) for f in parts.values() for a, p in f.items() if a.variables)
    for (base, above), count in counts.most_common(2 if len(terms) <= 4 else 1):
        group = [t for t, f in parts.items() if base in f and (f[base] > 0) == above]
        # A long sum must lose a share of its terms, or each would be planned many times.
        if count < (2 if len(terms) <= _MAX_FACTORED else len(terms) / 4):
            break
        if factored := _factored([(parts[t], terms[t]) for t in group], algebra):
            others = ((t, c) for t, c in terms.items() if t not in group)
            yield algebra.sum([(factored, 1), *others])


def _factored(terms: list[tuple[dict[Expr, Fraction], Fraction]], algebra: Algebra) -> Expr | None:
    """A sum as the factors that all its terms share, times what is left; None if they share none.

    Each term is given by its factors and its coefficient.
    """
    common = {}
    for base in terms[0][0]:
        powers = [factors.get(base, Fraction(0)) for factors, _ in terms]
        if base.variables and (min(powers) > 0 or max(powers) < 0):
            common[base] = min(powers, key=abs)
    if not common:
        return None
    inner = algebra.sum(
        (algebra.product((a, p - common.get(a, 0)) for a, p in factors.items()), c)
        for factors, c in terms
    )
    return algebra.product([(inner, 1), *common.items()])


def factor_inside(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """(ab + ac)·d = a·(b + c)·d, so that a can join the other factors."""
    if node.op != "mul" or len(node.args) < 2 or algebra.ranges.height(node) > LONG_CHAIN:
        return
    factors = algebra.factors(node)
    for total, power in (f for f in factors.items() if f[0] in algebra.given):
        if total.op == "add" and power.denominator == 1 and not _is_left_alone(total, algebra):
            factored = _without_common(total, algebra)
            if factored is not total:
                yield algebra.product(
                    (factored if b is total else b, p) for b, p in factors.items()
                )


def _without_common(total: Expr, algebra: Algebra) -> Expr:
    """A short sum with its common factors taken out."""
    if not 1 < len(terms := algebra.terms(total)) <= _MAX_FACTORED:
        return total
    return _factored([(algebra.factors(term), c) for term, c in terms.items()], algebra) or total


def divide(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """n/d = q + (n − q·d)/d, where the quotient q takes one term of the sum d out of n.

    So (a·x + b·y)/(a + b) is x + b·(y − x)/(a + b), which is a single product.
    """
    factors = algebra.factors(node) if node.op == "mul" else {}
    if not 1 < len(factors) <= _MAX_DIVIDED or algebra.ranges.height(node) > LONG_CHAIN:
        return
    for divisor in (base for base, p in factors.items() if p == -1 and base.op == "add"):
        if divisor not in algebra.given:
            continue
        below = algebra.terms(divisor)
        for top in (b for b, p in factors.items() if p == 1) if len(below) <= _MAX_DIVIDED else ():
            if top not in algebra.given:
                continue
            above = algebra.terms(top)
            # A spline takes any other quotient in one quantity.
            is_curve = algebra.chain(top)[-1] is algebra.chain(divisor)[-1]
            if len(above) > _MAX_DIVIDED or (is_curve and len({ONE, *above, *below}) > 2):
                continue
            others = [f for f in factors.items() if f[0] not in (top, divisor)]
            for lead in sorted((t for t in below if t.variables), key=lambda t: t.key):
                parts = algebra.factors(lead).items()
                quotient = [
                    (algebra.product([(term, 1), (lead, -1)]), c / below[lead])
                    for term, c in above.items()
                    if all(algebra.factors(term).get(base, 0) / p >= 1 for base, p in parts)
                ]
                taken = [
                    (algebra.product([(q, 1), (t, 1)]), -c * k)
                    for q, c in quotient
                    for t, k in below.items()
                ]
                left = algebra.collect([(top, 1), *taken])
                if quotient and 0 < len(left) <= len(above):
                    remainder = _without_common(algebra.sum(left.items()), algebra)
                    fraction = algebra.product([(remainder, 1), (divisor, -1)])
                    yield algebra.product([(algebra.sum([*quotient, (fraction, 1)]), 1), *others])


def product_to_sum(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """sin a·sin b = (cos(a − b) − cos(a + b))/2, and so on, for whole powers of several of them.

    In a sum, all terms are taken together, since their sines may cancel.
    """
    terms = algebra.terms(node) if node.op in ("add", "mul") else {}
    if len(terms) > _MAX_FACTORED:
        return
    equals = {}
    for term in terms:
        factors = algebra.factors(term)
        waves = {
            base: int(p)
            for base, p in factors.items()
            if base.op in ("sin", "cos") and base.variables and p > 0 and p.denominator == 1
        }
        if not 1 < sum(waves.values()) <= _MAX_DEGREE:
            continue
        if total := _sinusoids([base for base, p in waves.items() for _ in range(p)], algebra):
            product, others = (
                multiply(waves.items()),
                (f for f in factors.items() if f[0] not in waves),
            )
            grouped = multiply([(product, 1), *others])
            equals[term] = algebra.why.chain(
                term, grouped, algebra.replace(grouped, product, total)
            )
    if equals and (node.op == "mul" or len(equals) > 1):
        flat = add(terms.items())
        yield algebra.why.chain(node, flat, algebra.replace_all(flat, equals))


def _sinusoids(waves: list[Expr], algebra: Algebra) -> Expr | None:
    """A product of sines and cosines as a sum of them, unless that has too many terms."""
    why, total = algebra.why, waves[0]
    for count, wave in enumerate(waves[1:], start=1):
        terms, before = algebra.terms(total), multiply((each, 1) for each in waves[:count])
        pairs = {term: multiply([(term, 1), (wave, 1)]) for term in terms}
        opened = add((pairs[term], c) for term, c in terms.items())
        equals = {pairs[t]: _two_sinusoids(t, wave, algebra) for t in terms if t.variables}
        grouped = multiply([(before, 1), (wave, 1)])
        summed = why.with_args(grouped, [total if a is before else a for a in grouped.args])
        total = algebra.replace_all(opened, equals)
        why.chain(
            multiply((each, 1) for each in waves[: count + 1]), grouped, summed, opened, total
        )
        if len(algebra.terms(total)) > _MAX_SINUSOIDS:
            return None
    return total


def _two_sinusoids(a: Expr, b: Expr, algebra: Algebra) -> Expr:
    """Each angle has a positive leading term, so that equal sinusoids are one node."""
    why, (a, b) = algebra.why, sorted((a, b), key=lambda wave: wave.op == "cos")
    op, sign = "cos" if a.op == b.op else "sin", -1 if b.op == "sin" else 1
    less, more = (call(op, add([(a.args[0], 1), (b.args[0], k)])) for k in (-1, 1))
    product, equals = multiply([(a, 1), (b, 1)]), {}
    written = why.rule(product, add([(less, _HALF), (more, sign * _HALF)]), "product to sum", a, b)
    for wave in (less, more):
        angle = algebra.terms(wave.args[0])
        lead = min((term for term in angle if term.variables), key=lambda t: t.key, default=None)
        turned = wave
        if lead is not None and angle[lead] < 0:
            turned = call(op, add([(wave.args[0], -1)]))
        plain = why.with_args(turned, [algebra.sum([(turned.args[0], 1)])])
        signed = add([(turned, -1 if turned is not wave and op == "sin" else 1)])
        if turned is not wave:
            why.rule(wave, signed, "opposite")
        equals[wave] = why.chain(wave, signed, algebra.replace(signed, turned, plain))
    return why.chain(product, written, algebra.replace_all(written, equals))


_MAX_ATOMS = 24
_Affine = dict[Expr, Fraction]


class Quadratic(NamedTuple):
    """A node as Σ `matrix`[a][b]·a·b + `rest`. `products` has the squarers of each written term."""

    matrix: dict[Expr, _Affine]
    rest: list[tuple[Expr, Fraction | int]]
    products: dict[Expr, int]


def quadratic_part(node: Expr, algebra: Algebra) -> Quadratic | None:
    """None if a product would multiply out to too many terms."""
    rest: list[tuple[Expr, Fraction | int]] = []
    matrix: dict[Expr, _Affine] = defaultdict(lambda: defaultdict(Fraction))
    products = {}
    for term, coefficient in sorted(algebra.terms(node).items(), key=lambda t: t[0].key):
        factors = algebra.factors(term)
        if sorted(factors.values()) not in ([2], [1, 1]) or not all(a.variables for a in factors):
            rest.append((term, coefficient))
            continue
        products[term] = len(factors)
        left, right = (algebra.terms(a) for a in [*factors, *factors][:2])
        if len(left) + len(right) > 2 * _MAX_ATOMS:
            return None
        for a, p in left.items():
            for b, q in right.items():
                if a.variables and b.variables:
                    matrix[a][b] += coefficient * p * q / 2
                    matrix[b][a] += coefficient * p * q / 2
                else:
                    rest.append((algebra.product([(a, 1), (b, 1)]), coefficient * p * q))
    return Quadratic(matrix, rest, products)


def as_squares(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """The quadratic part of a sum in as many squares as its rank, where that saves a squarer.

    This is Lagrange's reduction, in exact arithmetic.
    """
    if node.op != "add" or _is_left_alone(node, algebra):
        return
    matrix, rest, products = quadratic_part(node, algebra) or Quadratic({}, [], {})
    squarers = sum(products.values())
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
        if (leg := leg_of(term, coefficient, algebra)) is None:
            return []
        legs.append(leg)
    return legs if len(legs) > 1 else []


def leg_of(term: Expr, coefficient: Fraction, algebra: Algebra) -> Expr | None:
    """An expression whose square is coefficient·term."""
    factors = algebra.factors(constant(coefficient), term)
    fixed = algebra.product(f for f in factors.items() if not f[0].variables)
    varying = [(base, p) for base, p in factors.items() if base.variables]
    if algebra.ranges.of(fixed).lo <= 0 or any(p % 2 for _, p in varying):
        return None
    return algebra.product([(fixed, _HALF), *((base, p / 2) for base, p in varying)])


Rule = Callable[[Expr, Algebra], Iterator[Expr]]


RULES: tuple[Rule, ...] = (
    fold_period,
    fold_even,
    through_logarithms,
    merge_exponentials,
    power_of_root,
    pair_powers,
    factor_out,
    as_squares,
    factor_inside,
    divide,
    product_to_sum,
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
