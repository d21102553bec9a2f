"""Find tanh units for functions of one variable: sample, fit, have them proved, and try again."""

from contextlib import suppress

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.schedule import ARGUMENT, Schedule, Univariate
from netwright.compiler.smooth.prove import Approximant, prove_gap, prove_slope, steepest
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr
from netwright.numerics.ridges import Ridges, fit_ridges, resolve, subdivided
from netwright.rigor.roundoff import quiet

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
            ridges = fit_ridges(f, edges, error * 0.9 / 2**attempt, mass)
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


# Share a tolerance among a schedule's curves, and fit them. This is planning, not proof.
#
# Curves are fitted from the outputs back. So the slopes that magnify a curve's error are known when
# its turn comes, and what one curve leaves unused goes to the rest.

_HARDER = 3.0  # a curve's share, against a carry's


class Unfitted(Exception):
    """No approximant was found for `curve` within its share."""

    def __init__(self, curve: Univariate) -> None:
        super().__init__()
        self.curve = curve


@quiet
def fit_all(plan: Schedule, budget: Floats | float, noise: float) -> list[list[Approximant]]:
    """Approximants whose gaps, magnified, add up to at most each output's `budget`."""
    claims = [np.array([_HARDER if c.depth else 1.0 for c in row]) for row in plan.curves]
    reached = plan.stages[-1].weight != 0  # (outputs, curves)
    claimed = np.zeros(len(reached))
    for stage, claim in zip(plan.stages[-2::-1], claims[::-1], strict=True):
        claimed += reached @ claim
        reached = reached @ (stage.weight != 0)

    left, gains = np.full(len(claimed), budget), abs(plan.stages[-1].weight)
    rows = []
    for stage, curves, claim in zip(
        plan.stages[-2::-1], plan.curves[::-1], claims[::-1], strict=True
    ):
        row, slopes = [], []
        for curve, gain, share in zip(curves, gains.T, claim, strict=True):
            felt = gain > 0
            size = float(curve.values.hi - curve.values.lo) or float(curve.values.magnitude) or 1.0
            stray = float((budget / gain)[felt].min(initial=np.inf))
            error = float((left * share / claimed / gain)[felt].min(initial=np.inf))
            span = float(curve.span.lo), float(curve.span.hi)
            error = error if error < np.inf else size
            found = approximate(curve.body, span, error, stray=stray, noise=noise)
            if found is None:
                raise Unfitted(curve)
            left, claimed = left - gain * found.gap, claimed - felt * share
            # An argument that may stray past the reach must answer for the steepest slope.
            needed = stray / np.float64(found.reach[1] - span[1])
            slopes.append(max(found.slope, np.fmin(needed, steepest(found.ridges))))
            row.append(found)
        rows.append(row)
        gains = (gains * slopes) @ abs(stage.weight)
    return rows[::-1]
