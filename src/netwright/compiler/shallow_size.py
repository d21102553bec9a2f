"""Estimate what one hidden layer would cost, in a time that does not grow with its size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.compiler.shallow_curve import Curve
from netwright.rigor.interval import quiet

_PARTS = 16
_MAX_CELLS = 2048
_MAX_ROUNDS = 100


@dataclass(frozen=True)
class Size:
    """About how many `pieces` a tolerance takes, and the least tolerance that rounding allows.

    Both are estimated from samples. `floor` overlooks a few steep pieces, and so errs low.
    """

    pieces: float
    floor: float


@quiet
def estimate_size(curve: Curve, tol: float, dtype: np.dtype[Any]) -> Size:
    """Cut cells until a line fits each, following only a random share of them when they are many.

    A cell that the best line misses by e <= tol is worth √(e/tol) pieces, as on a parabola.
    """
    random = np.random.default_rng(0)
    lo, hi = curve.seeds[:-1], curve.seeds[1:]
    weight, pieces, height, leverage = 1.0, 0.0, 0.0, 0.0
    fits = max(tol, 256 * curve.noise)
    for rounds in range(_MAX_ROUNDS + 1):
        shares = (np.arange(_PARTS + 1) + random.uniform(-0.3, 0.3, _PARTS + 1))[:, None] / _PARTS
        x = np.minimum(lo + (hi - lo) * shares, hi)
        x[0], x[-1] = lo, hi
        y = curve(x)
        misses = y - y[0] - (y[-1] - y[0]) * ((x - lo) / (hi - lo))
        error = np.ptp(misses, axis=0) / 2
        height = max(height, float(abs(y).max()))
        loose = (error > fits) & (rounds < _MAX_ROUNDS)
        bent = ~loose & (error > curve.noise / 2)
        if bent.any():
            pieces += weight * float(np.sqrt(error[bent]).sum()) / tol**0.5
            # The slope turns by 16·error/width, and that ReLU stays on up to the nearer end.
            arms = (16 * error * (np.minimum(lo - curve.lo, curve.hi - hi) / (hi - lo)))[bent]
            leverage += weight * float(np.minimum(arms, np.quantile(arms, 0.9)).sum())
        lo, hi = x[:-1, loose].ravel(), x[1:, loose].ravel()
        lo, hi = lo[lo < hi], hi[lo < hi]
        if not len(lo):
            break
        if len(lo) > _MAX_CELLS:
            kept = random.choice(len(lo), _MAX_CELLS, replace=False)
            weight, lo, hi = weight * len(lo) / _MAX_CELLS, lo[kept], hi[kept]
    # Half of the units are on at once, and each addition rounds a sum of about this size.
    step = max(height, leverage / 4) * float(np.finfo(dtype).eps) / 3
    # With t left for the pieces the error is t + b/√t, which is least at t = (b/2)^(2/3).
    b = pieces / 2 * tol**0.5
    return Size(max(pieces, 1.0), max(3 * (b / 2) ** (2 / 3) * step ** (2 / 3), step, curve.noise))
