"""Read a piecewise-linear formula as rational linear forms and their absolute values.

Quantity 0 is the constant 1, the variables follow, and each later quantity is the absolute value of
a form in earlier ones. A maximum is (a + b)/2 + |a - b|/2. An irrational constant becomes a nearby
rational, and each form carries a bound on what that changes.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

from flint import arb, fmpq

from netwright.checker.intervals import precision
from netwright.formula.evaluate import evaluate
from netwright.formula.expr import Expr, rational_power

CONSTANT = 0
MAX_TERMS = 200_000  # nested maxima take quadratically many
_BITS = 160
_HALF = Fraction(1, 2)


class _NotLinear(Exception):
    """The formula curves, is too large, or has a constant that Arb cannot pin down."""


@dataclass(frozen=True)
class LinearForm:
    """Σ weights[k]·(quantity k) is within `error` of a node, and no larger than `size`."""

    weights: dict[int, Fraction]
    error: Fraction
    size: Fraction

    @property
    def is_constant(self) -> bool:
        return self.weights.keys() <= {CONSTANT}

    @property
    def offset(self) -> Fraction:
        return self.weights.get(CONSTANT, Fraction(0))


def linear_forms(root: Expr, reaches: Mapping[Expr, float]) -> list[LinearForm] | None:
    """The argument of each absolute value in turn, and then the formula; None if it curves.

    `reaches` bounds the size of each variable. Errors are zero if every constant is rational.
    """
    arguments: list[LinearForm] = []
    terms = 0

    def absolute(form: LinearForm) -> LinearForm:
        if form.is_constant:
            return _constant(abs(form.offset), form.error)
        arguments.append(form)
        return LinearForm({len(reaches) + len(arguments): Fraction(1)}, form.error, form.size)

    def maximum(a: LinearForm, b: LinearForm) -> LinearForm:
        apart = absolute(_sum((a, _HALF), (b, -_HALF)))
        form = _sum((a, _HALF), (b, _HALF), (apart, Fraction(1)))
        return LinearForm(form.weights, max(a.error, b.error), max(a.size, b.size))

    def step(node: Expr, args: list[LinearForm]) -> LinearForm:
        match node.op:
            case "const":
                return _constant(node.numbers[0])
            case "add":
                return _sum(*zip(args, node.numbers, strict=True))
            case "mul":
                return _product(list(zip(args, node.numbers, strict=True)))
        if forms := node.operator.branches:
            branches = (_sum(*zip(args, map(Fraction, form), strict=True)) for form in forms)
            return reduce(maximum, branches)
        return _rounded(node.operator.ball(*node.numbers, *map(_ball, args)))

    def counted(node: Expr, args: list[LinearForm]) -> LinearForm:
        nonlocal terms
        if (terms := terms + sum(len(arg.weights) for arg in args)) > MAX_TERMS:
            raise _NotLinear
        return step(node, args)

    given = {
        variable: LinearForm({k: Fraction(1)}, Fraction(0), Fraction(reach))
        for k, (variable, reach) in enumerate(reaches.items(), start=1)
    }
    try:
        with precision(_BITS):
            (form,) = evaluate([root], given, counted)
    except _NotLinear:
        return None
    return [*arguments, form]


def _constant(value: Fraction, error: Fraction = Fraction(0)) -> LinearForm:
    return LinearForm({CONSTANT: value}, error, abs(value))


def _sum(*terms: tuple[LinearForm, Fraction]) -> LinearForm:
    weights: dict[int, Fraction] = defaultdict(Fraction)
    error = size = Fraction(0)
    for form, factor in terms:
        error, size = error + abs(factor) * form.error, size + abs(factor) * form.size
        for unit, weight in form.weights.items():
            weights[unit] += factor * weight
    return LinearForm({unit: weight for unit, weight in weights.items() if weight}, error, size)


def _product(factors: list[tuple[LinearForm, Fraction]]) -> LinearForm:
    result = _constant(Fraction(1))
    for base, exponent in factors:
        factor = base if exponent == 1 else _power(base, exponent)
        scalar, other = (factor, result) if factor.is_constant else (result, factor)
        if not scalar.is_constant:
            raise _NotLinear
        form = _sum((other, scalar.offset))
        error = form.error + scalar.error * (other.size + other.error)
        result = LinearForm(form.weights, error, form.size)
    return result


def _power(base: LinearForm, exponent: Fraction) -> LinearForm:
    ball = _ball(base)
    if not base.error and (exact := rational_power(base.offset, exponent)) is not None:
        return _constant(exact)
    return _rounded(ball ** _ball(_constant(exponent)))


def _ball(form: LinearForm) -> Any:
    if not form.is_constant:
        raise _NotLinear
    middle, radius = (arb(fmpq(*each.as_integer_ratio())) for each in (form.offset, form.error))
    return middle + radius * arb(0, 1)


def _rounded(ball: Any) -> LinearForm:
    if not (ball.is_finite() and ball.rad() < 2.0**-100 * (1 + abs(ball.mid()))):
        raise _NotLinear
    parts = [tuple(map(int, part.man_exp())) for part in (ball.mid(), ball.rad())]
    if any(abs(power) > 4096 for _, power in parts):
        raise _NotLinear
    return _constant(*(digits * Fraction(2) ** power for digits, power in parts))
