"""A piecewise-linear formula of one variable as a chain, so that it can be subtracted exactly."""

import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
from flint import arb, fmpq

from netwright.arrays import Ints
from netwright.formula.evaluate import evaluate
from netwright.formula.expr import Expr, rational_power
from netwright.rigor.balls import precision
from netwright.verify.line.chain import Chain, Step

_ONE, _VARIABLE = -1, 0  # the other units are absolute values, numbered from 1
_BITS = 160
_HALF = Fraction(1, 2)
_MAX_TERMS = 200_000  # nested maxima take quadratically many


class _NotLinear(Exception):
    """The formula curves, is too large, or has a constant that Arb cannot pin down."""


@dataclass(frozen=True)
class _Form:
    """Σ weights[unit]·unit is within `error` of a node, and no larger than `size`."""

    weights: dict[int, Fraction]
    error: Fraction
    size: Fraction

    @property
    def is_constant(self) -> bool:
        return self.weights.keys() <= {_ONE}

    @property
    def offset(self) -> Fraction:
        return self.weights.get(_ONE, Fraction(0))


def linear_chain(root: Expr, variable: Expr, reach: float) -> tuple[Chain, Fraction] | None:
    """A chain, and how far it can be from `root` for |variable| <= `reach`; None if it curves.

    That distance is zero if every constant is rational.
    """
    arguments: list[_Form] = []  # of the units from 1 on
    terms = 0

    def absolute(form: _Form) -> _Form:
        if form.is_constant:
            return _constant(abs(form.offset), form.error)
        arguments.append(form)
        return _Form({len(arguments): Fraction(1)}, form.error, form.size)

    def maximum(a: _Form, b: _Form) -> _Form:
        apart = absolute(_sum((a, _HALF), (b, -_HALF)))
        form = _sum((a, _HALF), (b, _HALF), (apart, Fraction(1)))
        return _Form(form.weights, max(a.error, b.error), max(a.size, b.size))

    def step(node: Expr, args: list[_Form]) -> _Form:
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

    def counted(node: Expr, args: list[_Form]) -> _Form:
        nonlocal terms
        if (terms := terms + sum(len(arg.weights) for arg in args)) > _MAX_TERMS:
            raise _NotLinear
        return step(node, args)

    given = {variable: _Form({_VARIABLE: Fraction(1)}, Fraction(0), Fraction(reach))}
    try:
        with precision(_BITS):
            (form,) = evaluate([root], given, counted)
        return _lay_out([*arguments, form]), form.error
    except _NotLinear:
        return None


def _constant(value: Fraction, error: Fraction = Fraction(0)) -> _Form:
    return _Form({_ONE: value}, error, abs(value))


def _sum(*terms: tuple[_Form, Fraction]) -> _Form:
    weights: dict[int, Fraction] = defaultdict(Fraction)
    error = size = Fraction(0)
    for form, factor in terms:
        error, size = error + abs(factor) * form.error, size + abs(factor) * form.size
        for unit, weight in form.weights.items():
            weights[unit] += factor * weight
    return _Form({unit: weight for unit, weight in weights.items() if weight}, error, size)


def _product(factors: list[tuple[_Form, Fraction]]) -> _Form:
    result = _constant(Fraction(1))
    for base, exponent in factors:
        factor = base if exponent == 1 else _power(base, exponent)
        scalar, other = (factor, result) if factor.is_constant else (result, factor)
        if not scalar.is_constant:
            raise _NotLinear
        form = _sum((other, scalar.offset))
        error = form.error + scalar.error * (other.size + other.error)
        result = _Form(form.weights, error, form.size)
    return result


def _power(base: _Form, exponent: Fraction) -> _Form:
    ball = _ball(base)
    if not base.error and (exact := rational_power(base.offset, exponent)) is not None:
        return _constant(exact)
    return _rounded(ball ** _ball(_constant(exponent)))


def _ball(form: _Form) -> Any:
    if not form.is_constant:
        raise _NotLinear
    middle, radius = (arb(fmpq(*each.as_integer_ratio())) for each in (form.offset, form.error))
    return middle + radius * arb(0, 1)


def _rounded(ball: Any) -> _Form:
    if not (ball.is_finite() and ball.rad() < 2.0**-100 * (1 + abs(ball.mid()))):
        raise _NotLinear
    parts = [tuple(map(int, part.man_exp())) for part in (ball.mid(), ball.rad())]
    if any(abs(power) > 4096 for _, power in parts):
        raise _NotLinear
    return _constant(*(digits * Fraction(2) ** power for digits, power in parts))


def _lay_out(forms: list[_Form]) -> Chain:
    """Unit k is |forms[k - 1]|, and the last form is the output. Each comes as early as it can."""
    depth, needed = {_ONE: 0, _VARIABLE: 0}, defaultdict[int, int](int)
    for unit, form in enumerate(forms, start=1):
        depth[unit] = 1 + max((depth[used] for used in form.weights), default=0)
    output = len(forms)
    needed[output] = depth[output] + 1
    for unit in range(output, 0, -1):
        for used in forms[unit - 1].weights if needed[unit] else ():
            needed[used] = max(needed[used], depth[unit])
    if sum(max(needed[unit] - depth[unit], 0) for unit in range(output)) > _MAX_TERMS:
        raise _NotLinear

    steps, scales = [], {_VARIABLE: 1}
    for layer in range(1, depth[output] + 1):
        sums = {
            unit: forms[unit - 1].weights if depth[unit] == layer else {unit: Fraction(1)}
            for unit in range(output + 1)
            if depth[unit] <= layer < needed[unit]
        }
        left = [-1 if unit != _VARIABLE and depth[unit] == layer - 1 else 1 for unit in scales]
        step, scales = _step(sums, scales, np.array(left, np.int64))
        steps.append(step)
    return Chain(tuple(steps), scales[output])


def _step(
    sums: dict[int, dict[int, Fraction]], scales: dict[int, int], left: Ints
) -> tuple[Step, dict[int, int]]:
    """One layer in integers, from inputs with these scales, and the scale of each of its units."""
    place = {unit: column for column, unit in enumerate(scales)}
    entries, bias, after = [], [], {}
    for row, (unit, terms) in enumerate(sums.items()):
        offset = terms.get(_ONE, Fraction(0))
        weights = {place[u]: weight / scales[u] for u, weight in terms.items() if u != _ONE}
        after[unit] = math.lcm(*(number.denominator for number in [offset, *weights.values()]))
        entries += [(row, column, int(w * after[unit])) for column, w in weights.items()]
        bias.append(int(offset * after[unit]))
    table = np.array(entries, object).reshape(-1, 3).T
    rows, columns = table[:2].astype(np.intp)
    return Step(left, abs(left), rows, columns, table[2], np.array(bias, object)), after
