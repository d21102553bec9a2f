"""A root s of F(s; p) = 0 from a rough value of it, by a step that is never longer than a limit.

Let x lie between the ends, within δ of s, let w·F(x)/(x − s) lie in [α, β] with α ≥ 0, and let z be
within η of w·F(x). Then

    x − clamp(z, −h, h)   is within   max((1 − α)₊·δ + η, δ − h, h − (h − η)₊/β)   of s.

For say e = x − s ≥ 0, and σ·e = w·F(x). The new error is at most max((1 − σ)·e + η, e − h), and so
at most one of the first two terms. Its negative is at most min((σ − 1)·e + η, h − e). That is at
most η if σ ≤ 1 or h ≤ η, and otherwise largest at e = (h − η)/σ. The bound grows by no more than δ
does, and the result by no more than z moves.

With α = 1 and h = η = δ/2 the bound is δ/2, whatever β is. So a step halves the error, as bisection
does, from a very rough F. It does much better where the slope varies little.

The step starts from what the network has computed, not from an exact iterate. That value is a leaf
of the graph, an "iterate", and all facts hold whatever value in its range it has. So the errors of
earlier steps do not pass through the gadgets that evaluate F.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..intervals import NON_NEGATIVE, ONE, Interval, exact, quiet, round_up
from ..untrusted import Floats, require
from .circuit import Circuit, Part, Signal, unit


def clamped(circuit: Circuit, z: Signal, lo: float, hi: float) -> Part:
    """clamp(z, lo, hi) = lo + (z − lo)₊ − (z − hi)₊."""
    require(lo <= hi, "a clamp has an empty range")
    hinges = [circuit.relu(Signal.within(z.form.shift(-exact(e)), z.span - e)) for e in (lo, hi)]
    form = (unit(hinges[0]) - unit(hinges[1])).shift(exact(lo))
    return Part(form, 0.0, lambda errors: round_up(float(errors[hinges].sum())))


def distance_after(slopes: Interval, distance: float, limit: float, error: float) -> float:
    """The bound above, for [α, β] = `slopes`, δ = `distance`, h = `limit` and η = `error`."""
    require(slopes.lo >= 0 and slopes.hi > 0, "a correction may lead away from its root")
    short = (ONE - Interval(slopes.lo)).clip(NON_NEGATIVE) * distance + error
    long = Interval(limit) - (Interval(limit) - error).clip(NON_NEGATIVE) / Interval(0.0, slopes.hi)
    return float(np.max([short.hi, (Interval(distance) - limit).hi, long.hi]))


@quiet
def excess_gains(allowances: Sequence[float], errors: Sequence[Floats]) -> list[Any]:
    """Gains with which only the part of each error that is above its allowance counts."""
    pairs = zip(allowances, errors, strict=True)
    return [np.where(e <= a, 0.0, np.fmin(round_up((e - a) / e), 1.0)) for a, e in pairs]
