"""Compile each formula's floating-point code to an absolute error, and decode it in one layer.

The code
--------
Let G be the piecewise-linear function through (j, Bʲ) for j = 0, 1, 2, …. The code of a value
Bᵗ, t >= 0, is the q with G(q) = Bᵗ:

    q = t + p(t mod 1),   p(u) = (Bᵘ - 1)/(B - 1) - u.

With w the distance from t to the nearest integer, p(t mod 1) is p(w) on the first half of each
period and p(1 - w) on the second. Their half difference E = (p(w) - p(1 - w))/2 is concave, is 0
at w = 0 and 1/2, and has slopes within ±1 for B <= 16. So 0 <= E <= |s| for the triangular wave s
of slope ±1 that is positive on first halves, and

    p(t mod 1) = p(1 - w) + (s + E)₊ - (s - E)₊.

The decoder
-----------
The decoder is G(q) = 1 + (B - 1)·q + Σ (B - 1)²·Bʲ⁻¹·(q - j)₊, times ± a power of two.

- G' <= (B - 1)·G for q >= 0, so an error δ in the code is a factor within exp(±(B - 1)·δ).
- The code is summed once, in a ReLU of its own; as q >= 0, that ReLU adds no error.
- The decoder's n weights are exact. Its terms share one sign, and each is rounded at most n + 2
  times in any order of summation, so rounding is a factor within exp(±(n + 2)·eps/2), nearly.
- The bias is far above the subnormal numbers, so flushing them counts for less than one rounding.

With y the sum of those exponents, the relative error is at most eʸ - 1 <= y/(1 - y).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from netwright.compiler.algebra import signed_range
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled
from netwright.compiler.search import attempt
from netwright.formula.expr import ONE, ZERO, Expr, add, call, constant, multiply
from netwright.formula.ranges import Ranges
from netwright.network.network import Layer
from netwright.rigor.interval import Interval, float_bounds
from netwright.rigor.roundoff import ceil_to

BASE = 4
_HALF, _QUARTER = Fraction(1, 2), Fraction(1, 4)
_LOG_BASE = call("log", constant(BASE))


@dataclass(frozen=True)
class _Output:
    """`scale`·G(`code`) is the band's centre, and may err by a share `rtol` of itself."""

    code: Expr
    scale: float
    steps: int
    rtol: Fraction
    largest: Fraction  # of the formula's magnitude


def compile_decoded(request: Request, spans: Sequence[Interval]) -> Compiled | None:
    """A network inside the band, if every root keeps one sign within its proved `spans`."""
    found = (_output(request, *each) for each in zip(request.roots, spans, strict=True))
    outputs = [each for each in found if each]
    if len(outputs) < len(spans) or (request.depth or math.inf) < 3:
        return None
    if sum(each.steps for each in outputs) > (request.width or math.inf):
        return None
    eps = Fraction(float(np.finfo(request.dtype).eps))
    roundings = [(each.steps + 4) * eps for each in outputs]
    room = min(o.rtol / (1 + o.rtol) - r for o, r in zip(outputs, roundings, strict=True))
    if room <= 0:
        return None
    tol, depth = float_bounds(room / (BASE - 1))[0], request.depth and request.depth - 2
    codes = [output.code for output in outputs]
    coder = attempt(replace(request.absolute(tol), roots=codes, side=None, depth=depth))
    if coder is None:
        return None

    bounds = []
    for output, error, rounding in zip(outputs, coder.error_bounds, roundings, strict=True):
        y = (BASE - 1) * Fraction(error) + rounding
        used = abs(request.shift) + request.reach * y / (1 - y) / output.rtol
        bounds.append(float_bounds(used * Fraction(request.rtol) * output.largest)[1])
    return _with_decoder(coder, outputs, tuple(bounds))


def _output(request: Request, root: Expr, span: Interval) -> _Output | None:
    if not (span.clearance > 0 and np.isfinite(span.magnitude)):
        return None
    sign, info = 1 if span.lo > 0 else -1, np.finfo(request.dtype)
    factor = 1 + sign * request.shift * Fraction(request.rtol)
    least, largest = Fraction(float(span.clearance)), Fraction(float(span.magnitude))
    if not float(info.tiny) * 2.0**16 / float(info.eps) < least <= largest < float(info.max) / 256:
        return None
    scale = Fraction(2) ** (math.frexp(float_bounds(least * factor)[0])[1] - 1)
    steps = 1
    while scale * BASE**steps < largest * factor:
        steps += 1
    if (logarithm := log_size(root, request.ranges)) is None:
        return None
    logarithm = add([(logarithm, 1), (call("log", constant(factor / scale)), 1)])
    rtol = request.reach * Fraction(request.rtol) / factor
    return _Output(code(logarithm, steps), sign * float(scale), steps, rtol, largest)


def _with_decoder(coder: Compiled, outputs: list[_Output], bounds: tuple[float, ...]) -> Compiled:
    *hidden, last = coder.layers
    dtype, count = last.bias.dtype, len(outputs)
    owner = np.repeat(np.arange(count), [each.steps for each in outputs])
    knots = np.concatenate([np.arange(each.steps) for each in outputs])
    reads = np.eye(count)[owner]
    scales = np.array([each.scale for each in outputs])
    turns = [
        float(Fraction(scale) * ((BASE - 1) ** 2 * BASE ** (j - 1) if j else BASE - 1))
        for scale, j in zip(scales[owner].tolist(), knots.tolist(), strict=True)
    ]
    layers = (
        *hidden,
        Layer(last.weight, last.bias),
        Layer(reads.astype(dtype), (-knots).astype(dtype)),
        Layer((reads.T * turns + 0.0).astype(dtype), scales.astype(dtype), "identity"),
    )
    codes = Interval(0.0, [each.steps for each in outputs]).widen(np.array(coder.error_bounds))
    tops = ceil_to((codes[owner] - Interval(knots)).hi, dtype)
    units = np.column_stack([codes.lo, codes.hi]), np.column_stack([-knots, tops])
    return Compiled(layers, bounds, (*coder.unit_bounds, *units))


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
