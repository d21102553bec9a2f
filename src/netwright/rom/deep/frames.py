"""From samples of transported profiles, their subspaces and the bisections that they need."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from netwright.arrays import Floats
from netwright.rom.deep.polylines import Subspace, allowed_shift, rounding, shift_cost
from netwright.rom.queries import Parameters

Curves: TypeAlias = Callable[[Floats], Sequence[tuple[Floats, Floats]]]

_FIRST_SAMPLES, _MOST_SAMPLES = 256, 1024  # fitted to; as many again test the fit
_MOST_BISECTIONS = 50
_PLACES, _VALUES, _BISECTION = 0.5, 0.25, 0.25  # their shares of the tolerance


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
        self._tables = self._drawn(_FIRST_SAMPLES)
        self.frames = len(self._tables) // 2

    def first(self, count: int, table: int) -> Floats:
        """Table 2k holds the places of frame k, and table 2k + 1 its values."""
        if (missing := count - len(self._tables[0])) > 0:
            pairs = zip(self._tables, self._drawn(missing), strict=True)
            self._tables = [np.vstack(pair) for pair in pairs]
        return self._tables[table][:count]

    def _drawn(self, count: int) -> list[Floats]:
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
