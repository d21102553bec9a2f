"""A relative error, from an absolute error in a floating-point code that two more layers decode.

Let G be the piecewise-linear function through (j, 4ʲ) for j = 0, 1, 2, …. The code of a value 4ᵗ,
t ≥ 0, is the q with G(q) = 4ᵗ:

    q = t + p(t mod 1),   p(u) = (4ᵘ − 1)/3 − u.

With w the distance from t to the nearest integer, p(t mod 1) is p(w) on the first half of each
period and p(1 − w) on the second. Their half difference E = (p(w) − p(1 − w))/2 is concave, is 0
at w = 0 and 1/2, and has slopes within ±1. So 0 ≤ E ≤ |s| for the triangular wave s of slope ±1
that is positive on first halves, and p(t mod 1) = p(1 − w) + (s + E)₊ − (s − E)₊.

The decoder is G(q) = 1 + 3q + Σ 9·4ʲ⁻¹·(q − j)₊ over 0 < j < n, times a scale of ± a power of two.

- G′ ≤ 3G for q ≥ 0, so an error δ in the code is a factor within exp(±3δ).
- The code is summed once, in a ReLU of its own; as q ≥ 0, that ReLU adds no error.
- The n weights are exact. The terms share one sign, and each is rounded at most n + 2 times.
- The scale is so far above the subnormal numbers that flushing them counts for less than that.

With y = 3δ + (n + 4)·eps, the factor in all lies between 1 − y and 1/(1 − y).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from .hinges import as_computed
from .intervals import ONE, Interval
from .untrusted import Floats, require

MAX_STEPS = 1100
N = TypeVar("N")


def code(parse: Callable[[str, Mapping[str, N]], N], logarithm: N, steps: int) -> N:
    """The code of a value between 1 and 4^`steps`, from its natural logarithm."""
    t = parse("u/log(4)", {"u": logarithm})
    w = _to_integer(parse, t, Fraction(0), steps)
    s = parse(
        "u - 1/4", {"u": _to_integer(parse, parse("t + 1/4", {"t": t}), Fraction(1, 4), steps)}
    )
    early, late = (
        parse("exp(u*log(4))/3 - 1/3 - u", {"u": u}) for u in (w, parse("1 - w", {"w": w}))
    )
    names = {"t": t, "s": s, "p": late, "E": parse("a/2 - b/2", {"a": early, "b": late})}
    return parse("t + p + relu(s + E) - relu(s - E)", names)


def _to_integer(parse: Callable[[str, Mapping[str, N]], N], u: N, lo: Fraction, length: int) -> N:
    """The distance to the nearest integer, for u in [lo, lo + length] with lo ≥ 0.

    That distance is even about every multiple of 1/2, so u is folded at those.
    """
    hi, phase = lo + length, Fraction(0)
    while hi > Fraction(1, 2):
        crease = Fraction(math.ceil(lo + hi), 2)
        u = parse(f"abs(u - {crease})", {"u": u})
        lo, hi, phase = Fraction(0), crease - lo, (phase + crease) % 1
    return parse("1/2 - u", {"u": u}) if phase else u


def decoder_layers(
    scales: Sequence[float], steps: Sequence[int], dtype: np.dtype[Any]
) -> list[tuple[Floats, Floats]]:
    """The weights and biases of the hinges and of the outputs."""
    info = np.finfo(dtype)
    for scale, count in zip(scales, steps, strict=True):
        is_in_range = (
            info.minexp + info.nmant + 15 <= math.frexp(scale)[1] < info.maxexp - 2 * count - 4
        )
        require(is_in_range and abs(math.frexp(scale)[0]) == 0.5, "a decoder has a wrong scale")
    owner = np.repeat(np.arange(len(steps)), steps)
    knots = np.concatenate([np.arange(count) for count in steps])
    reads = (owner[:, None] == np.arange(len(steps))).astype(np.float64)
    turns = np.ldexp(np.array(scales)[owner] * np.where(knots, 9, 3), np.maximum(2 * knots - 2, 0))
    layers = (reads, -knots), (reads.T * turns + 0.0, np.array(scales))
    return [(weight.astype(dtype), bias.astype(dtype)) for weight, bias in layers]


def decoded(
    errors: Floats, steps: Sequence[int], dtype: np.dtype[Any]
) -> tuple[Interval, list[Interval]]:
    """For codes that err by `errors`: the factor on each output, and two layers' unit bounds."""
    rest = ONE - (Interval(errors) * 3 + (np.array(steps) + 4) * float(np.finfo(dtype).eps))
    require(rest.lo > 0, "a code errs too much")
    codes = Interval(0.0, np.array(steps)).widen(errors)
    knots = np.concatenate([np.arange(count) for count in steps])
    hinges = as_computed(Interval(0.0, np.repeat(codes.hi, steps)) - Interval(knots), dtype)
    return Interval(rest.lo, (ONE / rest).hi), [codes, hinges]
