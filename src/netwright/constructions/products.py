"""Products and quotients from two squarers: xy/d = ((x + αy)² - (x - αy)²) / (4αd)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netwright.circuit.circuit import Circuit, Part, Signal, above, exact
from netwright.constructions.fold import Squarer
from netwright.rigor.interval import Interval, quiet, round_up

Span = tuple[float, float]


@dataclass(frozen=True)
class Polarisation:
    """A choice of α. With K pieces, squarer i errs by about d·`sizes[i]`/K²."""

    alpha: float
    sizes: tuple[float, float]


@quiet
def polarise(x: Span, y: Span, d: Span) -> Polarisation:
    """The α that makes the two squarers cheapest together."""
    if d[0] == d[1]:
        alphas = np.array([np.float64(x[1] - x[0]) / (y[1] - y[0])])
    else:
        alphas = np.float64(max(map(abs, x))) / max(map(abs, y)) * _TRIALS
    alphas = np.where((alphas > 0) & np.isfinite(alphas), alphas, 1.0)
    lo = x[0] + alphas * np.array([[y[0]], [-y[1]]])
    hi = x[1] + alphas * np.array([[y[1]], [-y[0]]])
    widths = np.maximum(hi / d[0], hi / d[1]) - np.minimum(lo / d[0], lo / d[1])
    sizes = widths / (32 * alphas) * widths
    best = int((np.sqrt(sizes[0]) * np.sqrt(sizes[1])).argmin())
    fraction, exponent = math.frexp(alphas[best])
    alpha = math.ldexp(round(fraction * 64), exponent - 6)  # few bits, so it is stored exactly
    return Polarisation(alpha, (float(sizes[0, best]), float(sizes[1, best])))


_TRIALS = 2.0 ** np.arange(-3, 3.1, 0.25)


def square_over(circuit: Circuit, z: Signal, d: Signal, radices: Sequence[int]) -> Squarer:
    """z²/d, for a positive d."""
    ratio = z.span / d.span
    cap = (z.span - d.span * Interval(ratio.lo)).hi
    return Squarer(circuit, z.form, d, ratio, radices, cap=float(cap))


def multiply(
    circuit: Circuit,
    x: Signal,
    y: Signal,
    d: Signal,
    alpha: float,
    radices: Sequence[Sequence[int]],
) -> Part:
    """xy/d, for a positive d. The error shrinks in proportion to d, from `error` at d.hi."""
    plus, minus = (
        square_over(circuit, Signal(x.form + y.form * exact(a), *map(float, (z.lo, z.hi))), d, r)
        for a, r in zip((alpha, -alpha), radices, strict=True)
        for z in [x.span + y.span * a]
    )
    return Part(
        (plus.form - minus.form) * (1 / (4 * exact(alpha))),
        above(
            (exact(plus.truncation) + exact(minus.truncation)) * exact(d.hi) / (4 * exact(alpha))
        ),
        lambda errors: round_up((plus.noise(errors) + minus.noise(errors)) / (4 * alpha)),
    )
