"""Proved upper bounds on a difference of support functions over the unit sphere.

In the plane a sweep gives the maximum in closed form. A transport plan gives a bound in any
dimension, and in a few dimensions branch and bound sharpens it.
"""

import itertools

import numpy as np
from scipy import sparse

from netwright.arrays import Floats
from netwright.rigor.matrices import spectral_norm
from netwright.rigor.roundoff import dot_error, round_up
from netwright.zonotopes.support import SupportDifference, half_turn, lengths, normalised


def sweep(function: SupportDifference) -> tuple[float, Floats]:
    """A proved upper bound, slack apart, and a direction that attains it but for rounding.

    Between neighbouring kinks the function is y·x, which is largest at an end or along y. Kinks
    are sorted by a rounded τ, which is the exact order for generators moved by a few units in the
    last place; `rounding` covers that, the running sums, and the same move of y.
    """
    normals, kinks = half_turn(function.generators[:, ::-1] * [1.0, -1.0])
    jumps = function.signs[:, None] * normals[:, ::-1] * [-1.0, 1.0]  # positive past the kink
    kinks, jumps = np.hstack([-1.0, kinks, 0.0]), np.vstack([[0.0, 0.0], jumps, [0.0, 0.0]])
    order = np.argsort(kinks, kind="stable")
    starts, ends = kinks[order], np.append(kinks[order][1:], 1.0)
    even = 2 * np.cumsum(jumps[order], axis=0) - jumps.sum(axis=0)
    slopes = np.stack([even + function.linear, even - function.linear])  # at x, and at -x

    tau = np.stack(np.broadcast_arrays(starts, ends, np.clip(half_turn(slopes)[1], starts, ends)))
    points = np.stack([-tau, 1 - abs(tau)], axis=-1)
    values = abs((points * slopes).sum(axis=-1)) / lengths(points)
    best = np.unravel_index(values.argmax(), values.shape)
    direction = normalised(points[best]) * (-1 if best[1] else 1)
    return float(values[best]) + 4 * function.rounding, direction


# A proved bound on a difference of support functions, in any dimension.
#
# For any matrix T whose columns have Σᵢ|Tᵢⱼ| ≤ 1, and E = P - TQ,
#
#     Σ|pᵢ·x| - Σ|qⱼ·x| ≤ Σ|eᵢ·x| ≤ ‖r‖·‖diag(1/r) E‖₂·‖x‖   for any r > 0.
#
# Heuristics suggest T and r. Only the two inequalities, evaluated with their rounding, are trusted.

_SWEEPS = 3
_SWEEP_WORK = 4e9  # products in one sweep, past which the shortest generators cancel nothing


def transport_bound(function: SupportDifference) -> float:
    """Bound the size of `function` on the sphere, slack apart."""
    plus, minus = function.generators[function.signs > 0], function.generators[function.signs < 0]
    sides = [
        _radius(np.vstack([p - _plan(p, q, function.mass) @ q, function.linear]), function.mass)
        for p, q in ((plus, minus), (minus, plus))
    ]
    return round_up(float(np.max(sides)) + 2 * function.rounding)


def _plan(p: Floats, q: Floats, mass: float) -> sparse.csc_array:
    """Lower Σ‖eᵢ‖ one column of T at a time; each step is an exact weighted soft threshold."""
    rest, sizes, axes = p / mass, lengths(q) / mass, normalised(q)
    squares = (rest * rest).sum(axis=1)
    rows, spent = [np.zeros(0, int)] * len(q), [np.zeros(0)] * len(q)
    order = np.argsort(-sizes)[: min(int((sizes > 1e-20).sum()), int(_SWEEP_WORK / max(p.size, 1)))]
    for j in np.tile(order, _SWEEPS) if len(p) else ():
        axis, before = axes[j], rows[j]
        rest[before] += spent[j][:, None] * axis
        squares[before] = np.square(rest[before]).sum(axis=1)
        along = rest @ axis
        size = abs(along)
        across = np.sqrt(np.maximum(squares - size * size, 1e-15 * squares + 1e-200))
        ranked = np.argsort(-size / across)
        levels = (np.cumsum(size[ranked]) - sizes[j]) / np.cumsum(across[ranked])
        taken = size - max(levels.max(), 0.0) * across
        rows[j] = after = np.flatnonzero(taken > 0)
        spent[j] = np.copysign(taken[after], along[after])
        rest[after] -= spent[j][:, None] * axis
        squares[after] = np.square(rest[after]).sum(axis=1)
    # Whatever happened above, this division keeps each column's exact sum within 1.
    columns = [
        values / (max(abs(values).sum(), size, 1e-20) * (1 + dot_error(len(values))))
        for values, size in zip(spent, sizes, strict=True)
    ]
    starts = np.cumsum([0, *map(len, rows)])
    entries = np.hstack([[], *columns]), np.hstack([np.zeros(0, int), *rows]), starts
    return sparse.csc_array(entries, shape=(len(p), len(q)))


def _radius(rows: Floats, mass: float) -> float:
    """Bound Σ|rows[i]·x| on the sphere, but for an error of one rounding in each entry.

    The best r solves a semidefinite programme; a block power iteration approaches it.
    """
    sizes = lengths(rows)
    large = sizes > max(1e-14 * mass, 1e-280)
    small, rows, sizes = float(sizes[~large].sum()), rows[large], sizes[large]
    bound = float(sizes.sum())
    if len(rows) > 1:
        scaled = rows / mass
        block = scaled.T @ np.random.default_rng(0).standard_normal((len(rows), 24))
        for _ in range(60):
            images = scaled @ (block / (np.linalg.norm(block) + 1e-300))
            weights = np.linalg.norm(images, axis=1) + 1e-4 * sizes / mass
            block = scaled.T @ (images / weights[:, None])
        for r in np.sqrt(weights), np.sqrt(sizes / mass):
            bound = min(bound, float(lengths(r) * spectral_norm(rows / r[:, None])))
    return round_up(bound + small)


# Branch and bound over simplicial cones, for a difference of support functions.

MOST_DIMENSIONS = 6
_MOST_SPLITS = 48  # of one cone, so that midpoints are exact
_BLOCK = 2**16


def branch_and_bound(
    function: SupportDifference, direction: Floats, *, rtol: float, enough: float, work: float
) -> tuple[float, Floats]:
    """A proved bound on the size of `function` on the sphere, slack apart, and the best direction.

    It stops within `rtol` of the best value, or below `enough`, or after about `work` products of
    a point with a generator. The function is even + linear, so the larger of its sizes at ±x is
    |even| + |linear|, and half of the orthants suffice.
    """
    d = len(direction)
    sides = function.generators[function.signs > 0], function.generators[function.signs < 0]
    flips = np.array([(*signs, 1.0) for signs in itertools.product((1.0, -1.0), repeat=d - 1)])
    corners = flips[:, :, None] * np.eye(d)
    supports = _supports(sides, corners.reshape(-1, d)).reshape(-1, d, 2)
    bounds, splits = _bounds(function, sides, corners, supports), np.zeros(len(corners), int)
    best, settled = abs(float(function(direction))), 0.0
    first, second = np.triu_indices(d, 1)
    left = work / (len(function.generators) + 12 * d * d)
    while True:
        target = max(best * (1 + rtol), enough, best + 16 * function.rounding)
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
        even, linear = heights[:, 0] - heights[:, 1], middles @ function.linear
        values = (abs(even) + abs(linear)) / np.linalg.norm(middles, axis=1)
        if values[top := values.argmax()] > best:
            agree = (even[top] < 0) == (linear[top] < 0)
            best, direction = values[top], normalised(middles[top]) * (1 if agree else -1)

        halves, known = np.stack([parents] * 2), np.stack([supports[chosen]] * 2)
        for half, end in enumerate((first[longest], second[longest])):
            halves[half, rows, end], known[half, rows, end] = middles, heights
        halves, known = halves.reshape(-1, d, d), known.reshape(-1, d, 2)
        found = np.minimum(_bounds(function, sides, halves, known), np.tile(bounds[chosen], 2))
        corners = np.concatenate([corners[is_open], halves])
        supports = np.concatenate([supports[is_open], known])
        bounds = np.concatenate([bounds[is_open], found])
        splits = np.concatenate([splits[is_open], np.tile(splits[chosen] + 1, 2)])


def _bounds(
    function: SupportDifference, sides: tuple[Floats, ...], corners: Floats, supports: Floats
) -> Floats:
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
    tops = np.maximum(even, 0.0) + abs(corners @ function.linear) + 2 * function.rounding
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
