"""A proved approximant for a function of one variable: sample, fit, prove, and try again."""

from contextlib import suppress

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.smooth.approximant import Approximant, Ridges
from netwright.compiler.smooth.bounds import ARGUMENT, prove_gap, prove_slope
from netwright.compiler.smooth.fitting import fit
from netwright.compiler.smooth.mesh import resolve, subdivided
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr
from netwright.rigor.interval import quiet

LARGEST_ARGUMENT = 1e150
_MAX_MASS = 100.0
_FINEST = 2e-14  # of a curve's size; the proof's own rounding is about this


@quiet
def approximate(
    curve: Expr, span: tuple[float, float], error: float, *, stray: float, noise: float
) -> Approximant | None:
    """Tanh units proved within `error` of a curve on `span`; None if none were found.

    `stray` is how far errors in the argument are expected to move the value. `noise` is the
    relative rounding of a sum. Cancellation magnifies that twice, in this layer and in the next,
    so it limits the weights.
    """

    def f(s: Floats) -> Floats:
        return np.broadcast_to(sample(curve, {ARGUMENT: s}), s.shape)

    lo, hi = span
    if not max(-lo, hi) < LARGEST_ARGUMENT:
        return None
    start = subdivided(np.array(span), 4) if lo < hi else np.array(span)
    for attempt in range(4):
        edges = resolve(f, start, error / 12)
        if edges is None:
            return None
        points = subdivided(edges, 24) if lo < hi else edges
        values = f(points)
        if error < _FINEST * abs(values).max():
            return None
        mass = float(np.clip(np.sqrt(error / (np.ptp(values) * noise)), 1.0, _MAX_MASS))
        ridges = None
        with suppress(np.linalg.LinAlgError):
            ridges = fit(f, edges, error * 0.9 / 2**attempt, mass)
        if ridges is None:
            return None
        gap = prove_gap(curve, ridges, points, error)
        if gap.upper <= error:
            return _with_slope(ridges, gap.upper, points, stray)
        if gap.seen <= error:
            return None  # the proof failed, not the fit
        start = np.union1d(edges, [gap.where])
    return None


def _with_slope(ridges: Ridges, gap: float, points: Floats, stray: float) -> Approximant:
    lo, hi = float(points[0]), float(points[-1])
    seen = np.fmax.reduce(abs(np.diff(ridges.sample(points)) / np.diff(points)), initial=0.0)
    margin = float(np.fmin(stray / seen, (hi - lo) / 16))
    reach = lo - margin, hi + margin
    slope = prove_slope(ridges, np.concatenate([reach[:1], points, reach[1:]]))
    return Approximant(ridges, gap, slope, reach)
