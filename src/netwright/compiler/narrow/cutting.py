"""Look for the plane that settles most of one wall and crosses none of the other. A heuristic."""

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.narrow.patches import Patches
from netwright.jit import compiled

_FRESH, _KEPT, _LOCAL = 40, 12, 16
_NARROWINGS = (0.3, 0.1, 0.03)
TRIES = _FRESH + _KEPT + _LOCAL * len(_NARROWINGS)


class Cutter:
    """The search for one wall, which remembers slopes that did well."""

    def __init__(self, size: int, random: np.random.Generator) -> None:
        self._random, self._kept = random, np.zeros((0, size))

    def best(self, wall: Patches, guard: Patches, steepness: float) -> tuple[Floats, float]:
        """A slope, and about the volume that it settles. Up to `steepness`, more is tried."""
        random, volume = self._random, wall.half.prod(axis=0)
        # Tangent planes, tilted to fall away inwards from the outermost cells.
        points = wall.centre.T
        middle = (guard.centre.min(axis=1) + guard.centre.max(axis=1)) / 2
        directions = random.standard_normal((_FRESH, points.shape[1]))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        picks = (directions @ wall.centre).argmax(axis=1)
        picks[::4] = random.integers(len(wall), size=len(picks[::4]))
        picks[1] = ((points - middle) ** 2).sum(axis=1).argmax()
        directions[1] = points[picks[1]] - middle
        tilts = steepness * 10 ** random.uniform(-2.5, 0, (_FRESH, 1))
        tilts[::4] = 0
        slopes = np.vstack([wall.slope.T[picks] + tilts * directions, self._kept])
        scales = np.vstack([tilts, np.zeros((len(self._kept), 1))])

        def gains(tries: Floats) -> Floats:
            return _gains(tries, wall.arrays, guard.arrays, volume)

        found = gains(slopes)
        self._kept = slopes[np.argsort(-found)[1 : _KEPT + 1]]
        slope, gain = slopes[found.argmax()], found.max()
        near = ((wall.slope.T - slope) ** 2).sum(axis=1) ** 0.5
        reach = max(float(np.median(near)), float(scales[found.argmax(), 0]), 1e-9)
        for narrowing in _NARROWINGS:
            tries = slope + narrowing * reach * random.standard_normal((_LOCAL, len(slope)))
            if (found := gains(tries)).max() > gain:
                slope, gain = tries[found.argmax()], found.max()
        return slope, float(gain)


@compiled
def _gains(
    tries: Floats, wall: tuple[Floats, ...], guard: tuple[Floats, ...], volume: Floats
) -> Floats:
    centre, half, value, slope = wall
    guard_centre, guard_half, guard_value, guard_slope = guard
    gains = np.empty(len(tries))
    top, margin, spread = np.empty(len(guard_value)), np.empty(len(value)), np.empty(len(value))
    for k in range(len(tries)):
        for n in range(len(top)):
            top[n] = guard_value[n]
        for n in range(len(margin)):
            margin[n], spread[n] = -value[n], 1e-300
        for i in range(tries.shape[1]):
            a = tries[k, i]
            for n in range(len(top)):
                top[n] += a * guard_centre[i, n] + abs(a + guard_slope[i, n]) * guard_half[i, n]
            for n in range(len(margin)):
                margin[n] += a * centre[i, n]
                spread[n] += abs(a - slope[i, n]) * half[i, n]
        highest, gain = -np.inf, 0.0
        for n in range(len(top)):
            highest = max(highest, top[n])
        for n in range(len(margin)):
            depth = margin[n] - highest + spread[n]
            if depth > 0:
                share = min(depth / (2 * spread[n]), 1.0)
                gain += volume[n] * share * share * (3 - 2 * share)
        gains[k] = gain
    return gains
