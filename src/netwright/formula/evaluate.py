"""Evaluate an expression graph on floats, on intervals, or on Taylor jets.

All three see the same total function: an argument past the edge of its function's domain is
clamped to that edge. Enclosures hold wherever the expression is defined.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from operator import add, mul
from typing import TypeVar

import numpy as np

from netwright.arrays import Floats
from netwright.formula.expr import Expr, walk
from netwright.formula.functions import FUNCTIONS
from netwright.formula.series import Series
from netwright.rigor import balls
from netwright.rigor.interval import LARGEST, PI, Interval, quiet
from netwright.rigor.jet import Jet

T = TypeVar("T")
_Rigorous = TypeVar("_Rigorous", Interval, Jet)


def evaluate(
    roots: Sequence[Expr], given: Mapping[Expr, T], step: Callable[[Expr, list[T]], T]
) -> list[T]:
    """Apply `step` up the graph from the `given` nodes, dropping each value after its last use."""
    order = walk(roots, given)
    uses = Counter(arg for node in order for arg in node.args)
    uses.update(roots)
    values: dict[Expr, T] = {}
    for node in order:
        values[node] = step(node, [given[a] if a in given else values[a] for a in node.args])
        for arg in node.args:
            uses[arg] -= 1
            if not uses[arg]:
                values.pop(arg, None)
    return [given[root] if root in given else values[root] for root in roots]


def sample(root: Expr, given: Mapping[Expr, Floats]) -> Floats:
    """Values in plain floating point: for planning, never for proof."""
    return evaluate([root], given, sample_step)[0]


def enclose(root: Expr, given: Mapping[Expr, Interval]) -> Interval:
    return evaluate([root], given, enclose_step)[0]


def expand(root: Expr, given: Mapping[Expr, Jet]) -> Jet:
    order = next(iter(given.values())).order
    return evaluate([root], given, lambda node, args: _expand_step(node, args, order))[0]


def _nearest(number: Fraction) -> float:
    try:
        return number.numerator / number.denominator
    except OverflowError:
        return LARGEST if number > 0 else -LARGEST


@quiet
def sample_step(node: Expr, args: list[Floats]) -> Floats:
    match node.op:
        case "const":
            return np.asarray(_nearest(node.numbers[0]))
        case "pi":
            return np.asarray(math.pi)
        case "add":
            return reduce(
                np.add, (a * _nearest(c) for a, c in zip(args, node.numbers, strict=True))
            )
        case "mul":
            powers = (
                (a if p.denominator == 1 else np.maximum(a, 0.0)) ** _nearest(p)
                for a, p in zip(args, node.numbers, strict=True)
            )
            return reduce(np.multiply, powers)
        case "pow":
            return np.maximum(args[0], 0.0) ** args[1]
        case "abs":
            return abs(args[0])
        case "max":
            return np.maximum(args[0], args[1])
        case Series() as series:
            return series.sample(args[0])
    function = FUNCTIONS[node.op]
    lo, hi = function.domain
    return function.sample(np.minimum(np.maximum(args[0], lo), hi))


def _arithmetic(
    node: Expr, args: list[_Rigorous], power: Callable[[_Rigorous, Fraction], _Rigorous]
) -> _Rigorous:
    """A sum or a product, which intervals and jets spell alike."""
    terms = list(zip(args, node.numbers, strict=True))
    if node.op == "add":
        total: _Rigorous = reduce(add, (a * c for a, c in terms))
        return total
    above = [power(a, p) for a, p in terms if p >= 0]
    below = [power(a, -p) for a, p in terms if p < 0]
    if not above:
        return power(reduce(mul, below), Fraction(-1))
    top: _Rigorous = reduce(mul, above)
    return top / reduce(mul, below) if below else top


def enclose_step(node: Expr, args: list[Interval]) -> Interval:
    match node.op:
        case "const":
            return Interval.of(node.numbers[0])
        case "pi":
            return PI
        case "add" | "mul":
            return _arithmetic(node, args, balls.power)
        case "pow":
            base, exponent = args
            return FUNCTIONS["exp"].enclose(exponent * _log_from_zero(base))
        case "abs":
            return abs(args[0])
        case "max":
            a, b = args
            return Interval(np.maximum(a.lo, b.lo), np.maximum(a.hi, b.hi))
        case Series() as series:
            return series.enclose(args[0])
    return FUNCTIONS[node.op].enclose(args[0])


def _log_from_zero(base: Interval) -> Interval:
    """The logarithm, with a finite upper end even where the base is no more than zero."""
    return FUNCTIONS["log"].enclose(Interval(base.lo, np.maximum(base.hi, 5e-324)))


def _expand_step(node: Expr, args: list[Jet], order: int) -> Jet:
    if not node.variables:
        return Jet([enclose_step(node, [arg[0] for arg in args])], order)
    match node.op:
        case "add" | "mul":
            return _arithmetic(node, args, Jet.__pow__)
        case "pow":
            base, exponent = args
            smooth = FUNCTIONS["exp"].expand(exponent * FUNCTIONS["log"].expand(base))
            value = enclose_step(node, [base[0], exponent[0]])
            return Jet([value, *smooth.terms[1:]], order).rough_where(base[0].lo <= 0)
        case "abs":
            return abs(args[0])
        case "max":
            return args[0].maximum(args[1])
        case Series() as series:
            return series.expand(args[0])
    return FUNCTIONS[node.op].expand(args[0])
