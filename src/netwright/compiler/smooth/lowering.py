"""Write formulas as sums and compositions of functions of one variable.

Every identity here holds wherever the formula is defined.
"""

import itertools
import math
from collections.abc import Set
from fractions import Fraction
from typing import Literal

import numpy as np

from netwright.circuit.schedule import ARGUMENT, ApproximateForm, Quantity, Univariate, combine
from netwright.compiler.algebra import Algebra
from netwright.compiler.rewrites import floored_power
from netwright.errors import UnreachableError
from netwright.formula.definedness import conditions
from netwright.formula.evaluate import enclose
from netwright.formula.expr import ONE, PI, ZERO, Expr, Term, add, call, multiply, substitute, walk
from netwright.formula.implicit import is_root
from netwright.formula.operators import OPERATORS
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import round_up

# How products are built: factors of one sign through exp(Σ log), and the rest by squares; all by
# squares, two at a time; or several at a time by higher powers, which, like all
# else in that style, takes the fewest layers.
Products = Literal["logarithms", "squares", "powers"]
_MAX_POWER = 4
_MAX_RATIO = 1e5  # of a factor's largest to its least value, for its logarithm to be cheap
_ONE = Fraction(1)


class Lowering:
    """Forms for nodes in normal form. Nodes in `split` are built from their own arguments."""

    def __init__(self, algebra: Algebra, products: Products, split: Set[Expr], tol: float) -> None:
        self._algebra, self._ranges = algebra, algebra.ranges
        self._products, self._split, self._tol = products, split, tol
        self.inputs = [Quantity(self._ranges.of(v)) for v in self._ranges.variables]
        pairs = zip(self._ranges.variables, self.inputs, strict=True)
        self._forms = {v: ApproximateForm({signal: _ONE}) for v, signal in pairs}

    def form(self, node: Expr) -> ApproximateForm:
        if node not in self._forms:
            self._forms[node] = self._lower(node)
        return self._forms[node]

    def _lower(self, node: Expr) -> ApproximateForm:
        if node.op == "const":
            return ApproximateForm(constant=node.numbers[0])
        if not node.variables or node.op == "step":  # a jump counts as an error
            return ApproximateForm(constant=_ONE).times(self._ranges.of(node))
        varying = [arg for arg in node.args if arg.variables]
        factors = [t for t in node.terms if t[0].variables] if node.op == "mul" else []
        if factors and len(factors) < len(node.args):
            scale = multiply(t for t in node.terms if not t[0].variables)
            return self.form(_product(factors)).times(self._ranges.of(scale))
        if factors == [(varying[0], _ONE)]:
            return self.form(varying[0])
        if self._is_fast(node):
            slow, polynomial = slowed(node, self._ranges)
            return self._signal(polynomial, slow, self._ranges.of(slow), self._ranges.of(node))
        base = self._base(node)
        if node.op == "add" and (base is node or len(varying) == 1):
            return combine((self.form(arg), c) for arg, c in node.terms)
        if base is not node:
            return self._curve(node, base)
        if len(set(varying)) == 1:
            return self._curve(node, varying[0])
        if node.op == "mul":
            return self._multiplied(node)
        if node.op == "max":
            lead = self._algebra.sum([(node.args[0], 1), (node.args[1], -1)])
            excess = self._curve(call("max", lead, ZERO), lead)
            return combine([(self.form(node.args[1]), _ONE), (excess, _ONE)])
        if is_root(node):
            raise UnreachableError(
                "the root of an equation in several quantities is built only from ReLUs; leave out "
                "`activation`, or fix all but one of the equation's variables"
            )
        if floored := floored_power(node, self._algebra, self._tol / 16):
            form = self.form(floored.near)
            return ApproximateForm(form.terms, form.constant, round_up(form.slip + floored.slack))
        raise UnreachableError(
            "a power whose base and exponent can both reach 0 jumps there, so no network follows "
            "it; shrink the box"
        )

    def _base(self, node: Expr) -> Expr:
        """The deepest quantity of which the node is a function."""
        inputs = self._ranges.inputs_of(node)
        base = inputs[0] if len(inputs) == 1 else self._algebra.chain(node)[-1]
        is_split = node in self._split or any(map(self._is_fast, walk([node], {base})))
        return node if is_split else base

    def _is_fast(self, node: Expr) -> bool:
        return self._products != "powers" and is_fast(node, self._ranges)

    def _curve(self, node: Expr, base: Expr) -> ApproximateForm:
        if not base.variables:
            return ApproximateForm(constant=_ONE).times(self._ranges.of(node))
        values = self._ranges.tight(node)
        for need in conditions(node, self._ranges):
            if not need.strict:
                self._ranges.reaches_edge(need)
        argument, span, inner = base, self._ranges.tight(base), ARGUMENT
        is_whole = any(arg.variables and arg is not base for arg in node.args) or node.op == "add"
        if node not in self._split and (found := self._logarithm(base)):
            argument, span, inner = found
            is_whole = True
        body = substitute(node, {base: inner})
        return self._signal(body, argument, span, values, node if is_whole else None)

    def _signal(
        self, body: Expr, base: Expr, span: Interval, values: Interval, node: Expr | None = None
    ) -> ApproximateForm:
        argument = self.form(base)
        values = enclose(body, {ARGUMENT: span}).clip(values.lo, values.hi)
        return ApproximateForm(
            {Univariate(values, body, argument, span, argument.depth + 1, node): _ONE}
        )

    def _sign(self, factor: Term) -> int:
        """The sign of a factor's base, if it keeps one and its logarithm is worth taking."""
        values = self._ranges.samples(factor[0])
        if self._products != "logarithms" or not (values.min() > 0 or values.max() < 0):
            return 0
        if factor[1] > 0 and abs(values).max() > _MAX_RATIO * abs(values).min():
            return 0
        sign = self._ranges.sign(factor[0])
        return sign if sign > 0 or factor[1].denominator == 1 else 0

    def _logarithm(self, node: Expr) -> tuple[Expr, Interval, Expr] | None:
        """For a product that is best built as ±exp(s): s, its range, and that function of s."""
        if node.op != "mul" or len(node.args) < 2 or len(node.variables) < 2:
            return None
        signs = [self._sign(term) for term in node.terms]
        if not all(signs) or (node.numbers == (_ONE, _ONE) and self._are_level(node.args)):
            return None
        algebra, pairs = self._algebra, list(zip(node.terms, signs, strict=True))
        total = algebra.sum(
            (algebra.apply("log", arg if sign > 0 else algebra.sum([(arg, -1)])), p)
            for (arg, p), sign in pairs
        )
        known = OPERATORS["log"].enclose(abs(self._ranges.tight(node)))
        sign = math.prod(-1 if sign < 0 and p % 2 else 1 for (_, p), sign in pairs)
        span = self._ranges.tight(total).clip(known.lo, known.hi)
        return total, span, add([(call("exp", ARGUMENT), sign)])

    def _are_level(self, factors: tuple[Expr, ...]) -> bool:
        """Whether none of the factors is a curve, with which a logarithm would come for free."""
        return all(self.form(factor).depth == 0 for factor in factors)

    def _multiplied(self, node: Expr) -> ApproximateForm:
        if found := self._logarithm(node):
            total, span, body = found
            return self._signal(body, total, span, self._ranges.tight(node))
        signed = [term for term in node.terms if self._sign(term)]
        if not 1 < len(signed) < len(node.args):
            signed = []
        factors = [_product(signed)] if signed else []
        for arg, p in (term for term in node.terms if term not in signed):
            is_repeated = self._products == "powers" and p in range(2, _MAX_POWER)
            factors += [arg] * int(p) if is_repeated else [_product([(arg, p)])]
        most = _MAX_POWER if self._products == "powers" else 2
        while len(factors) > most:
            factors.sort(key=lambda factor: self.form(factor).depth)
            group = Expr("mul", tuple(factors[:most]), (_ONE,) * most)
            self._forms.setdefault(group, self._polarised(factors[:most]))
            factors = [*factors[most:], group]
        return self._polarised(factors)

    def _polarised(self, factors: list[Expr]) -> ApproximateForm:
        """x₁⋯xₖ = Σ ε₂⋯εₖ·(x₁ + ε₂x₂ + … + εₖxₖ)ᵏ / (2ᵏ⁻¹·k!), over all signs ε."""
        k, spans = len(factors), [self._ranges.tight(factor) for factor in factors]
        if not np.isfinite([span.magnitude for span in spans]).all():
            raise OverflowError
        # Each factor is scaled to a range of length about 1.
        scales = [Fraction(2) ** -math.frexp(float(s.hi - s.lo))[1] for s in spans]
        share = 1 / (math.prod(scales, start=_ONE) * 2 ** (k - 1) * math.factorial(k))
        parts = []
        for signs in itertools.product([1], *[(1, -1)] * (k - 1)):
            terms = [(x, e * c) for x, e, c in zip(factors, signs, scales, strict=True)]
            total = add(terms)
            self._forms.setdefault(total, combine((self.form(x), c) for x, c in terms))
            power = Expr("mul", (total,), (Fraction(k),))
            if power not in self._forms:
                span, body = self._ranges.tight(total), multiply([(ARGUMENT, k)])
                self._forms[power] = self._signal(body, total, span, self._ranges.of(power))
            parts.append((self._forms[power], share * math.prod(signs)))
        return combine(parts)


def _product(factors: list[Term]) -> Expr:
    if len(factors) == 1 and factors[0][1] == 1:
        return factors[0][0]
    return Expr("mul", tuple(arg for arg, _ in factors), tuple(p for _, p in factors))


# Sines and cosines of many periods, in a few narrow layers, by cos kθ = Tₖ(cos θ).

_FEW_PERIODS = 12
MAX_PERIODS = 10_000  # past this, the polynomials magnify errors a million times or more
_MAX_DOUBLINGS = 4


def periods(node: Expr, ranges: Ranges) -> float:
    """About how many periods a sine or a cosine runs through; 0 for any other node."""
    if node.operator.phase is None:
        return 0.0
    return float(np.ptp(ranges.samples(node.args[0]))) / (2 * math.pi)


def is_fast(node: Expr, ranges: Ranges) -> bool:
    return _FEW_PERIODS < periods(node, ranges) <= MAX_PERIODS


def slowed(node: Expr, ranges: Ranges) -> tuple[Expr, Expr]:
    """A slower cosine, and the Chebyshev polynomial of it that equals the node."""
    doublings = min(math.ceil(math.log2(periods(node, ranges) / _FEW_PERIODS)) + 1, _MAX_DOUBLINGS)
    share = Fraction(1, 2**doublings)
    phase = [(PI, -share * node.operator.phase)] if node.operator.phase else []
    polynomial = ARGUMENT
    for _ in range(doublings):
        polynomial = add([(multiply([(polynomial, 2)]), 2), (ONE, -1)])
    return call("cos", add([(node.args[0], share), *phase])), polynomial
