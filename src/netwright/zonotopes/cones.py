"""Branch and bound over simplicial cones, for a difference of support functions."""

import itertools

import numpy as np

from netwright.arrays import Floats
from netwright.rigor.interval import round_up
from netwright.zonotopes.folds import Folds
from netwright.zonotopes.vectors import normalised

MOST_DIMENSIONS = 6
_MOST_SPLITS = 48  # of one cone, so that midpoints are exact
_BLOCK = 2**16


def branch_and_bound(
    folds: Folds, direction: Floats, *, rtol: float, enough: float, work: float
) -> tuple[float, Floats]:
    """A proved bound on the size of `folds` on the sphere, slack apart, and the best direction.

    It stops within `rtol` of the best value, or below `enough`, or after about `work` products of
    a point with a generator. The function is even + linear, so the larger of its sizes at ±x is
    |even| + |linear|, and half of the orthants suffice.
    """
    d = len(direction)
    sides = folds.generators[folds.signs > 0], folds.generators[folds.signs < 0]
    flips = np.array([(*signs, 1.0) for signs in itertools.product((1.0, -1.0), repeat=d - 1)])
    corners = flips[:, :, None] * np.eye(d)
    supports = _supports(sides, corners.reshape(-1, d)).reshape(-1, d, 2)
    bounds, splits = _bounds(folds, sides, corners, supports), np.zeros(len(corners), int)
    best, settled = abs(float(folds(direction))), 0.0
    first, second = np.triu_indices(d, 1)
    left = work / (len(folds.generators) + 12 * d * d)
    while True:
        target = max(best * (1 + rtol), enough, best + 16 * folds.rounding)
        is_open = (bounds > target) & (splits < _MOST_SPLITS)
        settled = bounds[~is_open].max(initial=settled)
        if left <= 0 or not is_open.any():
            return float(bounds.max(initial=settled)), direction
        count = int(min(max(is_open.sum() // 2, 64), is_open.sum(), left + 1))
        chosen = np.argpartition(np.where(is_open, -bounds, np.inf), count - 1)[:count]
        is_open[chosen], left, rows = False, left - count, np.arange(count)

        parents = corners[chosen]
        edges = parents[:, first] - parents[:, second]
        longest = np.einsum("cek,cek->ce", edges, edges).argmax(axis=1)
        middles = (parents[rows, first[longest]] + parents[rows, second[longest]]) / 2
        heights = _supports(sides, middles)
        even, linear = heights[:, 0] - heights[:, 1], middles @ folds.linear
        values = (abs(even) + abs(linear)) / np.linalg.norm(middles, axis=1)
        if values[top := values.argmax()] > best:
            agree = (even[top] < 0) == (linear[top] < 0)
            best, direction = values[top], normalised(middles[top]) * (1 if agree else -1)

        halves, known = np.stack([parents] * 2), np.stack([supports[chosen]] * 2)
        for half, end in enumerate((first[longest], second[longest])):
            halves[half, rows, end], known[half, rows, end] = middles, heights
        halves, known = halves.reshape(-1, d, d), known.reshape(-1, d, 2)
        found = np.minimum(_bounds(folds, sides, halves, known), np.tile(bounds[chosen], 2))
        corners = np.concatenate([corners[is_open], halves])
        supports = np.concatenate([supports[is_open], known])
        bounds = np.concatenate([bounds[is_open], found])
        splits = np.concatenate([splits[is_open], np.tile(splits[chosen] + 1, 2)])


def _bounds(folds: Folds, sides: tuple[Floats, ...], corners: Floats, supports: Floats) -> Floats:
    """On a cone, a support function lies below its chord and above y·x for any of its points y.

    And ‖x‖ ≥ u·x for a unit vector u. A ratio of two linear functions is largest at a corner.
    """
    centres = corners.sum(axis=1)
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    below = [
        np.einsum("cvk,ck->cv", corners, np.vstack([np.sign(b @ side.T) @ side for b in blocks]))
        for side in sides
        for blocks in [_blocks(centres, len(side))]
    ]
    even = np.maximum(supports[..., 0] - below[1], supports[..., 1] - below[0])
    tops = np.maximum(even, 0.0) + abs(corners @ folds.linear) + 2 * folds.rounding
    ratios = tops / np.einsum("cvk,ck->cv", corners, centres)  # no term is negative
    largest: Floats = ratios.max(axis=1)
    return round_up(largest)


def _supports(sides: tuple[Floats, ...], points: Floats) -> Floats:
    columns = [
        np.hstack([abs(b @ side.T).sum(axis=1) for b in _blocks(points, len(side))])
        for side in sides
    ]
    return np.stack(columns, axis=1)


def _blocks(points: Floats, generators: int) -> list[Floats]:
    return np.array_split(points, min(1 + len(points) * generators // _BLOCK, len(points)))
