"""Local descent on a formula. It is a heuristic: only enclosures at its points are claimed."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from netwright.arrays import Floats
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr
from netwright.rigor.interval import Interval, quiet

_STEP = 1e-6  # of a variable's range, for central differences
_HUGE = 1e300


@quiet
def descend(root: Expr, inputs: Sequence[Expr], limits: Interval, start: Floats) -> Floats:
    """A point of the box that is near a local minimum below `start`."""
    lo, hi, count = limits.lo[:, None], limits.hi[:, None], len(inputs)

    def place(shares: Floats) -> Floats:
        return np.clip(lo * (1 - shares) + hi * shares, lo, hi)

    def at(shares: Floats) -> Floats:
        values = sample(root, dict(zip(inputs, place(shares), strict=True)))
        return np.nan_to_num(values, nan=_HUGE, posinf=_HUGE, neginf=-_HUGE)

    def with_slope(share: Floats) -> tuple[float, Floats]:
        up, down = (np.clip(share[:, None] + s * np.eye(count), 0, 1) for s in (_STEP, -_STEP))
        values = at(np.column_stack([share, up, down]))
        return values[0], (values[1 : count + 1] - values[count + 1 :]) / np.diag(up - down)

    first = np.clip((start / 2 - limits.lo / 2) / (limits.hi / 2 - limits.lo / 2), 0, 1)
    options = {"maxfun": 150, "ftol": 1e-15, "gtol": 0}
    found = minimize(
        with_slope, first, jac=True, method="L-BFGS-B", bounds=[(0, 1)] * count, options=options
    )
    # Random steps of every length get past the kinks at which a gradient method stalls.
    best, random = np.nan_to_num(found.x), np.random.default_rng(0)
    for _ in range(12):
        steps = random.normal(size=(count, 256)) * np.geomspace(1e-1, 1e-13, 256)
        trials = np.column_stack([best, np.clip(best[:, None] + steps, 0, 1)])
        if not (winner := at(trials).argmin()):
            break
        best = trials[:, winner]
    return place(best[:, None])[:, 0]
