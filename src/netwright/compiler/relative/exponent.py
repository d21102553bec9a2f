"""A positive value as a floating-point code: a formula that an absolute error suits.

Let G be the piecewise-linear function through (j, Bʲ) for j = 0, 1, 2, …. The code of a value
Bᵗ, t >= 0, is the q with G(q) = Bᵗ:

    q = t + p(t mod 1),   p(u) = (Bᵘ - 1)/(B - 1) - u.

With w the distance from t to the nearest integer, p(t mod 1) is p(w) on the first half of each
period and p(1 - w) on the second. Their half difference E = (p(w) - p(1 - w))/2 is concave, is 0
at w = 0 and 1/2, and has slopes within ±1 for B <= 16. So 0 <= E <= |s| for the triangular wave s
of slope ±1 that is positive on first halves, and

    p(t mod 1) = p(1 - w) + (s + E)₊ - (s - E)₊.
"""

import math
from fractions import Fraction

from netwright.compiler.band import signed_range
from netwright.formula.expr import ONE, ZERO, Expr, add, call, constant, multiply
from netwright.formula.ranges import Ranges

BASE = 4
_HALF, _QUARTER = Fraction(1, 2), Fraction(1, 4)
_LOG_BASE = call("log", constant(BASE))


def code(logarithm: Expr, steps: int) -> Expr:
    """The code of a value between 1 and BASE^`steps`, from its natural logarithm."""
    t = multiply([(logarithm, 1), (_LOG_BASE, -1)])
    w = _to_integer(t, Fraction(0), Fraction(steps))
    ahead = _to_integer(add([(t, 1), (ONE, _QUARTER)]), _QUARTER, steps + _QUARTER)
    wave = add([(ahead, 1), (ONE, -_QUARTER)])
    rising, falling = _bump(w), _bump(add([(ONE, 1), (w, -1)]))
    half_gap = add([(rising, _HALF), (falling, -_HALF)])
    above, below = (call("max", add([(wave, 1), (half_gap, k)]), ZERO) for k in (1, -1))
    return add([(t, 1), (falling, 1), (above, 1), (below, -1)])


def _bump(u: Expr) -> Expr:
    power, share = call("exp", multiply([(u, 1), (_LOG_BASE, 1)])), Fraction(1, BASE - 1)
    return add([(power, share), (ONE, -share), (u, -1)])


def _to_integer(value: Expr, lo: Fraction, hi: Fraction) -> Expr:
    """The distance to the nearest integer, for a value in [lo, hi] with lo >= 0.

    That distance is even about every multiple of 1/2, so the value is folded at those.
    """
    phase = Fraction(0)
    while hi > _HALF:
        crease = Fraction(math.ceil(lo + hi), 2)
        value = call("abs", add([(value, 1), (ONE, -crease)]))
        lo, hi, phase = Fraction(0), crease - lo, (phase + crease) % 1
    return add([(ONE, _HALF), (value, -1)]) if phase else value


def log_size(node: Expr, ranges: Ranges) -> Expr | None:
    """log |node|, with products and powers taken apart; None unless it is proved never zero."""
    if node.op == "exp":
        return node.args[0]
    if node.op == "abs":
        return log_size(node.args[0], ranges)
    if node.op == "add" and len(node.args) == 1 and node.numbers[0]:
        inner, factor = log_size(node.args[0], ranges), call("log", constant(abs(node.numbers[0])))
        return inner and add([(inner, 1), (factor, 1)])
    if node.op == "mul":
        parts = [(part, p) for base, p in node.terms if (part := log_size(base, ranges))]
        if len(parts) == len(node.args):
            return add(parts)
    if node.op == "pow" and (inner := log_size(node.args[0], ranges)):
        return multiply([(inner, 1), (node.args[1], 1)])
    span = signed_range(node, ranges)
    if not span.clearance > 0:
        return None
    return call("log", add([(node, 1 if span.lo > 0 else -1)]))
