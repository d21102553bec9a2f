"""Compile each formula's floating-point code to an absolute error, and decode it in one layer.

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

from netwright.compiler.band import Band
from netwright.compiler.relative.exponent import BASE, code, log_size
from netwright.compiler.result import Compiled
from netwright.compiler.search import Request, attempt
from netwright.compiler.shallow_hinges import rounded_up
from netwright.formula.expr import Expr, add, call, constant
from netwright.network.network import Layer
from netwright.rigor.interval import Interval, float_bounds


@dataclass(frozen=True)
class _Output:
    """`scale`·G(`code`) is the band's centre, and may err by a share `rtol` of itself."""

    code: Expr
    scale: float
    steps: int
    rtol: Fraction
    largest: Fraction  # of the formula's magnitude


def compile_decoded(request: Request, band: Band, spans: Sequence[Interval]) -> Compiled | None:
    """A network inside the band, if every root keeps one sign within its proved `spans`."""
    found = (_output(request, band, *each) for each in zip(request.roots, spans, strict=True))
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
    coder = attempt(replace(request, roots=[o.code for o in outputs], tol=tol, depth=depth))
    if coder is None:
        return None

    bounds = []
    for output, error, rounding in zip(outputs, coder.error_bounds, roundings, strict=True):
        y = (BASE - 1) * Fraction(error) + rounding
        used = abs(band.shift) + band.reach * y / (1 - y) / output.rtol
        bounds.append(float_bounds(used * Fraction(band.rtol) * output.largest)[1])
    return _with_decoder(coder, outputs, tuple(bounds))


def _output(request: Request, band: Band, root: Expr, span: Interval) -> _Output | None:
    if not (span.clearance > 0 and np.isfinite(span.magnitude)):
        return None
    sign, info = 1 if span.lo > 0 else -1, np.finfo(request.dtype)
    factor = 1 + sign * band.shift * Fraction(band.rtol)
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
    rtol = band.reach * Fraction(band.rtol) / factor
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
    tops = rounded_up((codes[owner] - Interval(knots)).hi, dtype)
    units = np.column_stack([codes.lo, codes.hi]), np.column_stack([-knots, tops])
    return Compiled(layers, bounds, (*coder.unit_bounds, *units))
