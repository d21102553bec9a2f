"""Fixed subspaces for the polylines of transported profiles, found from samples.

What an error in a polyline costs in L² sets both their ranks and the number of bisections.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from netwright.arrays import Floats
from netwright.rigor.roundoff import EPSILON
from netwright.rom.lowrank.network import needed_rank
from netwright.rom.queries import Parameters

Curves: TypeAlias = Callable[[Floats], Sequence[tuple[Floats, Floats]]]

_FIRST_SAMPLES, _MOST_SAMPLES = 256, 1024  # fitted to; as many again test the fit
_MOST_BISECTIONS = 50
_PLACES, _VALUES, _BISECTION = 0.5, 0.25, 0.25  # their shares of the tolerance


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
        rank = min(needed_rank((left * sizes) ** 2, allowed / 8), samples.shape[1] - 1)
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
    return scale * EPSILON * (16 + math.sqrt(samples.shape[1]))


@dataclass(frozen=True)
class Frame:
    """The subspaces for the map T and the profile V of one term V(T⁻¹(x))."""

    places: Subspace
    values: Subspace


class _Samples:
    """Ever more curves, at parameters that are often on the faces and corners of their box."""

    def __init__(self, curves: Curves, parameters: Parameters) -> None:
        self._curves, self._parameters = curves, parameters
        self._random = np.random.default_rng(0)
        self._tables = self._sampled(_FIRST_SAMPLES)
        self.frames = len(self._tables) // 2

    def first(self, count: int, table: int) -> Floats:
        """Table 2k holds the places of frame k, and table 2k + 1 its values."""
        if (missing := count - len(self._tables[0])) > 0:
            pairs = zip(self._tables, self._sampled(missing), strict=True)
            self._tables = [np.vstack(pair) for pair in pairs]
        return self._tables[table][:count]

    def _sampled(self, count: int) -> list[Floats]:
        lows, highs = self._parameters.lows, self._parameters.highs
        shares = self._random.random((count, len(lows)))
        on_face = self._random.random(shares.shape) < np.linspace(-1.5, 1, count)[:, None]
        shares = np.where(on_face, shares.round(), shares)
        rows = np.clip(lows * (1 - shares) + highs * shares, lows, highs)
        return [np.asarray(table, float) for frame in self._curves(rows) for table in frame]


def find_frames(
    curves: Curves, parameters: Parameters, tol: float
) -> tuple[tuple[Frame, ...], int, float]:
    """The frames, the number of bisections, and the largest L² error bound on the samples."""
    samples = _Samples(curves, parameters)
    share, frames = tol / samples.frames, []
    error = steepness = 0.0
    for k in range(0, 2 * samples.frames, 2):
        places, values = (samples.first(_FIRST_SAMPLES, table) for table in (k, k + 1))
        root = math.sqrt(np.ptp(places, axis=1).max()) + 1e-100
        moved, shift = _subspace(samples, k, allowed_shift(places, values, _PLACES * share))
        bent, miss = _subspace(samples, k + 1, _VALUES * share / root)
        frames.append(Frame(moved, bent))
        error += shift_cost(places, values, shift + rounding(places))
        error += root * (miss + rounding(values))
        steepness += root * float(np.abs(np.diff(values)).max()) * (values.shape[1] - 1)
    # n bisections leave σ within 2^-(n+1). One more allows for steeper profiles than were seen.
    needed = math.ceil(math.log2(max(steepness / (_BISECTION * tol), 2)))
    bisections = min(needed, _MOST_BISECTIONS)
    return tuple(frames), bisections, error + steepness * 2.0 ** -(bisections + 1)


def _subspace(samples: _Samples, table: int, allowed: float) -> tuple[Subspace, float]:
    """One that holds fresh samples too, and what it misses of them; else the whole space.

    A rank near the number of samples means that rare curves are still to be seen, as where a
    shock swallows one knot after another.
    """
    count = _FIRST_SAMPLES
    while True:
        seen = samples.first(count, table)
        found = Subspace.fitted(seen, allowed)
        if 2 * found.rank > seen.shape[1] or 4 * found.rank > _MOST_SAMPLES:
            break
        if 4 * found.rank <= count:
            miss = found.miss(samples.first(2 * count, table))
            if miss <= found.allowed / 4:
                return found, miss
        if (count := 2 * count) > _MOST_SAMPLES:
            break
    return Subspace.whole(seen.shape[1]), 0.0
