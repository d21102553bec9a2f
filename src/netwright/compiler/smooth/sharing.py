"""Share a tolerance among a schedule's curves, and fit them. This is planning, not proof.

Curves are fitted from the outputs back. So the slopes that magnify a curve's error are known when
its turn comes, and what one curve leaves unused goes to the rest.
"""

import numpy as np

from netwright.compiler.smooth.approximant import Approximant
from netwright.compiler.smooth.curves import approximate
from netwright.compiler.smooth.forms import Curve
from netwright.compiler.smooth.schedule import Schedule
from netwright.rigor.interval import quiet

_HARDER = 3.0  # a curve's share, against a carry's


class Unfitted(Exception):
    """No approximant was found for `curve` within its share."""

    def __init__(self, curve: Curve) -> None:
        super().__init__()
        self.curve = curve


@quiet
def fit_all(plan: Schedule, budget: float, noise: float) -> list[list[Approximant]]:
    """Approximants whose gaps, magnified, add up to at most `budget` in each output."""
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
            slopes.append(max(found.slope, np.fmin(needed, found.ridges.steepest)))
            row.append(found)
        rows.append(row)
        gains = (gains * slopes) @ abs(stage.weight)
    return rows[::-1]
