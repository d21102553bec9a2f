"""Fixed subspaces for a family of polylines, and what an error in one costs in L²."""

import math
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats


def hinges(values: Floats) -> Floats:
    """Weights w with Σⱼ wⱼ (σ - σⱼ)₊ = polyline(σ) - polyline(0), for R even knots in [0, 1].

    The last axis goes from R values to R - 1 weights.
    """
    slopes = np.diff(values) * (values.shape[-1] - 1)
    return np.asarray(np.diff(slopes, prepend=0.0))


@dataclass(frozen=True)
class Subspace:
    """Polylines less their first value, projected so that their values change least.

    Projecting the weights themselves would minimise the error in the second derivative instead.
    """

    modes: Floats | None  # (R, r), orthonormal, of values; None for the whole space
    basis: Floats  # (R - 1, r), orthonormal, of hinge weights
    change: Floats | None  # (r, r), from coordinates in `modes` to those in `basis`
    allowed: float  # the largest change in a value

    @staticmethod
    def whole(knots: int) -> "Subspace":
        return Subspace(None, np.eye(knots - 1), None, np.inf)

    @staticmethod
    def fitted(samples: Floats, allowed: float) -> "Subspace":
        """The fewest singular vectors that leave each row of `samples` well within `allowed`.

        None are spent on rounding noise, even if `allowed` is smaller than that.
        """
        allowed = max(allowed, 8 * rounding(samples))
        left, sizes, right = np.linalg.svd(samples - samples[:, :1], full_matrices=False)
        tails = np.sqrt(np.cumsum(((left * sizes) ** 2)[:, ::-1], axis=1).max(axis=0))
        rank = int(np.clip(np.count_nonzero(tails > allowed / 8), 1, samples.shape[1] - 1))
        modes = right[:rank].T.copy()
        basis, change = np.linalg.qr(hinges(modes.T).T)
        return Subspace(modes, basis, change, allowed)

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])

    def coordinates(self, values: Floats) -> Floats:
        """Of one polyline's hinge weights, in `basis`."""
        if self.modes is None or self.change is None:
            return hinges(values)
        return np.asarray(self.change @ ((values - values[0]) @ self.modes))

    def miss(self, samples: Floats) -> float:
        """The largest change that projection makes to a value of `samples` (n, R)."""
        if self.modes is None:
            return 0.0
        rises = samples - samples[:, :1]
        return float(np.abs(rises - rises @ self.modes @ self.modes.T).max())


def shift_cost(places: Floats, values: Floats, shift: float) -> float:
    """Bound the L² change in any of the curves (n, R) if its places move by up to `shift`.

    At x the change is at most the variation ω(x) over x ± shift, and ∫ω² ≤ max ω · ∫ω, where
    ∫ω is 2·shift times the total variation. That is h√(2·shift) for a jump of height h. The
    moved places need not increase: any point at which they cross x will do.
    """
    variations = np.cumsum(np.abs(np.diff(values, prepend=values[:, :1])), axis=1)
    worst = 0.0
    for x, variation in zip(places, variations, strict=True):
        ahead = np.interp(x + 2 * shift, x, variation) - variation
        behind = variation - np.interp(x - 2 * shift, x, variation)
        worst = max(worst, max(ahead.max(), behind.max()) * variation[-1])
    return float(np.sqrt(2 * shift * worst))


def allowed_shift(places: Floats, values: Floats, cost: float) -> float:
    """About the largest shift that costs at most `cost`, but none below the rounding of places."""
    low, high = rounding(places), max(float(np.ptp(places)), rounding(places))
    while high > 2 * low:
        middle = float(np.sqrt(low) * np.sqrt(high))
        low, high = (middle, high) if shift_cost(places, values, middle) <= cost else (low, middle)
    return low


def rounding(samples: Floats) -> float:
    """About what rounding does to a polyline that is summed from its hinges."""
    scale = float(np.abs(samples).max()) + 1e-300
    return scale * float(np.finfo(float).eps) * (16 + math.sqrt(samples.shape[1]))
