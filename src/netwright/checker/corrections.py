"""A root s of F(s; p) = 0 from a rough value of it, by a step that is never longer than a limit.

Let x lie between the ends, within δ of s, and let w·F(x)/(x − s) lie in [α, β] with α ≥ 0. Then

    x − clamp(w·F(x), −h, h)   is within   max((1 − α)·δ, δ − h, (1 − 1/β)·h, 0)   of s.

For say e = x − s ≥ 0, and σ·e = w·F(x). The new error is max((1 − σ)·e, e − h). That is at most one
of the first two terms. Its negative is min((σ − 1)·e, h − e), which is largest at e = h/σ.

With q = (1 − α/β)/2, the choices α = 1 − q and h = (1 − q)·δ make that bound q·δ. So each step at
least halves the error, as bisection does, and does much better where the slope varies little. The
bound grows by no more than δ does.

The step starts from what the network has computed, not from an exact iterate. That value is a leaf
of the graph, an "iterate", and all facts hold whatever value in its range it has. So the errors of
earlier steps do not pass through the gadgets that evaluate F.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .circuit import Circuit, Part, Signal, unit
from .intervals import ONE, Interval, exact, quiet, round_up
from .untrusted import Floats, require


def clamped(circuit: Circuit, z: Signal, lo: float, hi: float) -> Part:
    """clamp(z, lo, hi) = lo + (z − lo)₊ − (z − hi)₊."""
    require(lo <= hi, "a clamp has an empty range")
    hinges = [circuit.relu(Signal.within(z.form.shift(-exact(e)), z.span - e)) for e in (lo, hi)]
    form = (unit(hinges[0]) - unit(hinges[1])).shift(exact(lo))
    return Part(form, 0.0, lambda errors: round_up(float(errors[hinges].sum())))


def distance_after(slopes: Interval, distance: float, limit: float) -> float:
    """The bound above, for [α, β] = `slopes`, δ = `distance` and h = `limit`."""
    require(slopes.lo >= 0 and slopes.hi > 0, "a correction may lead away from its root")
    short = (ONE - Interval(slopes.lo)) * distance
    long = (ONE - ONE / Interval(0.0, slopes.hi)) * limit
    return float(np.max([short.hi, (Interval(distance) - limit).hi, long.hi, 0.0]))


@quiet
def excess_gains(allowances: Sequence[float], errors: Sequence[Floats]) -> list[Any]:
    """Gains with which only the part of each error that is above its allowance counts."""
    pairs = zip(allowances, errors, strict=True)
    return [np.where(e <= a, 0.0, np.fmin(round_up((e - a) / e), 1.0)) for a, e in pairs]
