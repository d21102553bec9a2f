"""ReLU units that follow tanh on a range, with a proved gap.

On a piece of length h, tanh minus its chord lies in −tanh″·[0, h²/8], and within the piece's rise.
The chord minus the polygon lies between its values at the two ends.
"""

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.smooth.approximant import Approximant, Ridges
from netwright.compiler.smooth.taylor import TANH_ERROR, tanh
from netwright.rigor.interval import Interval, round_up

_EPS = 2.0**-52
_ROUNDS = 12


def piece_count(lo: float, hi: float, error: float) -> float:
    """An estimate of the units that `polygon` takes."""
    return float(_density(lo, hi, error)[1][-1]) + 1


def polygon(lo: float, hi: float, error: float) -> Approximant:
    """Within `error` of tanh on [lo, hi], unless rounding forbids; its gap holds either way."""
    grid, pieces = _density(lo, hi, error)
    inner = np.interp(np.linspace(0, pieces[-1], int(pieces[-1]) + 2), pieces, grid)
    knots = np.union1d(inner.clip(lo, hi), [lo, max(hi, np.nextafter(lo, np.inf))])
    limit = 2 * len(knots) + 16
    for _ in range(_ROUNDS):
        ridges = _hinges(knots, error)
        gaps = _gaps(ridges, knots)
        if gaps.max() <= error or len(knots) > limit:
            break
        knots = np.union1d(knots, (knots[1:] / 2 + knots[:-1] / 2)[gaps > error])
    slope = abs(np.cumsum(ridges.weights)).max() + len(ridges) * _EPS * ridges.steepest
    return Approximant(ridges, float(gaps.max()), round_up(float(slope)), (-np.inf, np.inf))


def _density(lo: float, hi: float, error: float) -> tuple[Floats, Floats]:
    """Points where tanh is not yet flat, and about how many pieces lie left of each."""
    flat = max(np.log(4 / error) / 2, 1.0)
    grid = np.linspace(min(max(lo, -flat), flat), min(max(hi, -flat), flat), 257)
    value = np.tanh(grid)
    bend = (1 - value**2) * (2 * abs(value) + 4 * error ** (1 / 3))
    density = np.sqrt(bend / (14 * error)) + 1
    return grid, np.append(0.0, np.cumsum((density[1:] + density[:-1]) / 2 * np.diff(grid)))


def _hinges(knots: Floats, error: float) -> Ridges:
    """Knots are moved off the curve by half the sag of their chords."""
    values, lengths = np.tanh(knots), np.diff(knots)
    around = np.pad(lengths, 1, mode="edge")
    sag = 2 * values * (1 - values**2) * np.maximum(around[1:], around[:-1]).clip(0, 4) ** 2 / 16
    room = np.minimum(0.9 * error, (1 - abs(values)) / 2)
    values = values + sag.clip(-room, room)
    weights = np.diff(np.diff(values) / lengths, prepend=0.0)
    return Ridges(np.ones(len(weights)), knots[:-1], weights, float(values[0]))


def _gaps(ridges: Ridges, knots: Floats) -> Floats:
    """A bound on |tanh − ridges| on each piece."""
    rises = np.cumsum(ridges.weights) * np.diff(knots)
    heights = ridges.offset + np.append(0.0, np.cumsum(rises))
    size = abs(ridges.weights) @ (knots[-1] - knots[:-1]) + abs(ridges.offset)
    exact = Interval(tanh(knots)).widen(TANH_ERROR)
    ends = exact - Interval(heights).widen(round_up((len(knots) + 4) * _EPS * size))

    values = exact[:-1].hull(exact[1:]).clip(-1.0, 1.0)
    lengths = Interval(knots[1:]) - Interval(knots[:-1])
    rise = (exact[1:] - exact[:-1]).magnitude
    sag = (values * (1 - values**2) * Interval(0.0, (lengths**2).hi) * 0.25).clip(-rise, rise)
    return (ends[:-1].hull(ends[1:]) + sag).magnitude
