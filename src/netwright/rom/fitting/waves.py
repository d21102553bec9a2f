"""Track the features of one-dimensional snapshots: the anchors that a map must carry along."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.signal import find_peaks

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.curves import Curve

_LEAST_SHARES = (0.015, 0.001)  # of the total variation, for a wave of its own
_VALLEY = 4.0  # two waves of one sign are apart if the slope between them drops by this factor
_MOST_WAVES = 12

_HALF = np.array([0.001, 0.008, 0.04, 0.12, 0.28])
_MANY = np.concatenate([_HALF, [0.5], 1 - _HALF[::-1]])
_FEW = np.array([0.05, 0.5, 0.95])
_EVEN = np.concatenate([_HALF[:2], np.linspace(0, 1, 33)[1:-1], 1 - _HALF[1::-1]])


def anchor_sets(curves: list[Curve]) -> Iterator[tuple[Ints, Floats]]:
    """Several choices of rows, with their anchors (rows, count), increasing along each row.

    The rows are those that show the commonest number of waves. In the others, such as the start
    of a shock tube, the waves cannot be told apart, and regression has to place them.
    """
    yield np.arange(len(curves)), _anchors(curves, [np.array([0.0, 1.0])] * len(curves), _EVEN, 1)
    strong, all_waves = zip(*map(_split, curves), strict=True)
    seen: dict[int, int] = {}
    for splits in ([_join_like_signs(*split) for split in strong], strong, all_waves):
        counts = np.array([len(signs) for _, signs in splits])
        waves = int(np.bincount(counts).argmax())
        rows = np.flatnonzero(counts == waves)
        if waves > _MOST_WAVES or len(rows) <= max(0.5 * len(curves), 3, seen.get(waves, 0)):
            continue
        shares, tracked = [splits[i][0] for i in rows], [curves[i] for i in rows]
        for levels, power in ((_MANY, 1), (_FEW, 1), (_FEW, 4))[: 2 if seen else 3]:
            yield rows, _anchors(tracked, shares, levels, power)
        seen[waves] = len(rows)


def _anchors(curves: list[Curve], shares: list[Floats], levels: Floats, power: int) -> Floats:
    """Quantiles of |slope|^power within each wave. A high power finds the steepest part."""
    rows = []
    for curve, cuts in zip(curves, shares, strict=True):
        running = np.append(0, np.cumsum(curve.variation)) / curve.variation.sum()
        slopes = curve.variation / np.diff(curve.x)
        row = []
        for low, high in pairwise(cuts):
            if power == 1 or high - low < 1e-9:
                row.append(curve.quantiles(low + (high - low) * levels))
            else:
                weights = np.diff(running.clip(low, high)) * slopes ** (power - 1)
                row.append(curve.quantiles(levels, weights))
        rows.append(np.concatenate(row))
    return np.maximum.accumulate(rows, 1)


def _split(curve: Curve) -> Iterator[tuple[Floats, Floats]]:
    """For each of the least shares, the shares at which waves meet, and each wave's direction."""
    variation, rises = curve.variation, curve.rises
    running = np.append(0, np.cumsum(variation))
    heights = np.log(variation / np.diff(curve.x) + 1e-3 * running[-1])
    lowest = heights.min() - 2 * np.log(_VALLEY)
    # Between the segments, and at the ends, stand valleys wherever the slope turns round.
    between = np.minimum(heights[1:], heights[:-1])
    between[(rises[:, 1:] * rises[:, :-1]).sum(0) < 0] = lowest
    profile = np.full(2 * len(heights) + 1, lowest)
    profile[1::2], profile[2:-1:2] = heights, between
    found = find_peaks(profile, prominence=np.log(_VALLEY))[0]
    for least in _LEAST_SHARES:
        peaks = found
        for _ in range(2):
            cuts = [a + profile[a:b].argmin() for a, b in pairwise(peaks)]
            nodes = np.array([0, *cuts, len(profile) - 1]) // 2
            sizes = np.diff(running[nodes])
            peaks = peaks[sizes >= min(least * running[-1], sizes.max())]
        yield running[nodes] / running[-1], np.sign(np.add.reduceat(rises[0], nodes[:-1]))


def _join_like_signs(shares: Floats, signs: Floats) -> tuple[Floats, Floats]:
    turns = np.append(True, signs[1:] != signs[:-1])
    return np.append(shares[:-1][turns], 1.0), signs[turns]
