"""Narrower networks that may be close to a given one. Nothing here is trusted."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from netwright.arrays import Floats, Ints
from netwright.network.network import Network
from netwright.zonotopes.networks import Units, kinked, largest_reach, straight, turned
from netwright.zonotopes.support import lengths, normalised


def by_magnitude(network: Network, width: int) -> Network:
    """Keep the units with the largest products of incoming and outgoing lengths."""
    units = Units.of(network)
    order = np.argsort(-lengths(units.inner) * lengths(units.outer), kind="stable")
    kept = np.sort(order[:width])
    return _like(network, Units(units.inner[kept], units.outer[kept], units.slopes[kept]))


def candidates(network: Network, width: int) -> Iterator[Network]:
    """Networks of at most `width` units, with the commonest activation of `network`."""
    units = Units.of(network)
    scale = float(units.sizes.max(initial=0.0))
    if scale < 1e-250:
        return
    even = units.even * lengths(units.inner)[:, None] / scale
    bent = lengths(even) > 1e-30
    target = normalised(units.inner[bent]), even[bent]
    linear = units.odd.T @ units.inner / scale
    slopes, counts = np.unique(units.slopes[bent], return_counts=True)
    slope = float(slopes[counts.argmax()]) if bent.any() else float(units.slopes[0])
    carrier = 1.0 if slope == -1 or (units.slopes == 1).any() else slope
    slope = 0.0 if slope == 1 else slope
    lean, price = (1 + slope) / (1 - slope), 1 if carrier == 1 else 2

    # The linear part gets units of its own, or is left to the way that the others face.
    rank = min(*linear.shape, width // price) if linear.any() else 0
    for lines in sorted({0, rank}, reverse=True):
        count = width - price * lines
        merged = merge(*target, count)
        shapes = [merged, balance(*target, count), select(*target, count)]
        if 0 < count < len(target[0]):
            faced = turned(kinked(*merged, slope), linear).inner
            is_free = lines == min(linear.shape)
            shapes.insert(0, refit(faced, merged[1], target, linear, 0.0 if is_free else lean))
        for axes, coefficients in shapes:
            found = turned(kinked(axes, coefficients, slope), linear)
            if lines:
                left, values, right = np.linalg.svd(linear - found.odd.T @ found.inner, False)
                used = np.flatnonzero(values[:lines] > 1e-14)
                found += straight(right[used], (left * values).T[used], carrier)
            found = replace(found, outer=found.outer * scale)
            if found.reach <= largest_reach(network.dtype) / 2:
                yield _like(network, found)


def _like(network: Network, units: Units) -> Network:
    return replace(units.network(network.dtype), inputs=network.inputs, outputs=network.outputs)


# Heuristics for fewer terms in Σ even[i]·|axes[i]·x|, where the axes have length 1.

_REFIT_WORK = 1e10  # products, in all


def merge(axes: Floats, even: Floats, count: int) -> tuple[Floats, Floats]:
    """Merge near-parallel terms of either sign, cheapest first, down to `count`.

    Where dropping a term errs by less than merging it, it is dropped.
    """
    axes, even = axes.copy(), even.copy()
    while len(axes) > count:
        order = np.argsort(-lengths(even), kind="stable")
        axes, even = axes[order], even[order]
        sizes = lengths(even)
        partners, costs = _partners(axes, sizes)
        merges = costs < sizes
        costs = np.minimum(costs, sizes)
        gone, busy = np.zeros((2, len(axes)), bool)
        for i in np.argsort(costs, kind="stable")[: (len(axes) - count + 2) // 3]:
            j = partners[i]
            if busy[i] or (merges[i] and gone[j]):
                continue
            gone[i] = True
            if merges[i]:
                busy[j], pair = True, [i, j]
                weights = lengths(even[pair]) * [np.copysign(1, axes[i] @ axes[j]), 1]
                axis = normalised(weights @ axes[pair])
                axes[j], even[j] = axis, abs(axes[pair] @ axis) @ even[pair]
        axes, even = axes[~gone], even[~gone]
    return axes, even


def _partners(axes: Floats, sizes: Floats) -> tuple[Ints, Floats]:
    """For each term, the earlier one that it merges into with the least error, and that error."""
    partners, costs = np.zeros(len(axes), int), np.zeros(len(axes))
    for start in range(0, len(axes), 256):
        rows = np.arange(start, stop := min(start + 256, len(axes)))
        sines = np.sqrt(np.maximum(1 - np.square(axes[rows] @ axes[:stop].T), 1e-18))
        own = sizes[rows, None]
        errors = 2 * sines * own * sizes[:stop] / (own + sizes[:stop] + 1e-300)
        errors[rows[:, None] <= np.arange(stop)] = np.inf
        partners[rows], costs[rows] = errors.argmin(axis=1), errors.min(axis=1)
    return partners, costs


def refit(
    axes: Floats, even: Floats, target: tuple[Floats, Floats], linear: Floats, lean: float
) -> tuple[Floats, Floats]:
    """Move all terms to lower the mean square error on the sphere, which has a closed form.

    Each term brings `lean` times its argument along, and those should add up to `linear`.
    """
    sizes = lengths(even)[:, None]
    sizes = np.maximum(sizes, 1e-3 * sizes.max() + 1e-30)  # these scale the moves alike
    count, inputs = axes.shape

    def unpack(flat: Floats) -> tuple[Floats, Floats]:
        return flat[: axes.size].reshape(axes.shape), flat[axes.size :].reshape(even.shape)

    def loss(flat: Floats) -> tuple[float, Floats]:
        points, b = unpack(flat)
        norms = np.linalg.norm(points, axis=1, keepdims=True)
        u = points / norms
        others, weights = np.vstack([u, target[0]]), np.vstack([b, -target[1]])
        cosines = np.clip(u @ others.T, -1, 1)
        angles = np.arcsin(cosines)
        kernel = np.sqrt(1 - cosines * cosines) + cosines * angles  # E|u·x||v·x|, times π/2
        by_b = kernel @ weights
        value = (b * (by_b - kernel[:, count:] @ target[1])).sum() / 2
        miss = lean * b.T @ u - linear * bool(lean)
        by_b += np.pi / 2 * lean * u @ miss.T
        by_u = (angles * (b @ weights.T)) @ others + np.pi / 2 * lean * b @ miss
        by_u -= (by_u * u).sum(axis=1, keepdims=True) * u
        value += np.pi / 4 * np.square(miss).sum()
        return value, np.hstack([(by_u / norms).ravel(), by_b.ravel()])

    cost = count * (count + len(target[0])) * (2 * inputs + 200)
    steps = int(np.clip(_REFIT_WORK / cost, 10, 150))
    options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 0, "gtol": 1e-12}
    start = np.hstack([(axes * sizes).ravel(), even.ravel()])
    points, even = unpack(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)
    return normalised(points), even


# Heuristics that keep some terms of Σ even[i]·|axes[i]·x| as they are, and drop the rest.
#
# The error is at most the largest radius, over outputs and signs, of a zonotope of dropped terms.

_SWAPS = 32  # to try, times the number of radii that each takes


def select(axes: Floats, even: Floats, count: int) -> tuple[Floats, Floats]:
    """Keep the terms that most lower the spectral bound on the rest, in the worst output and sign.

    For generators g that bound is R = √(Σ‖g‖·λ), with λ the top eigenvalue of Σggᵀ/‖g‖.
    """
    if len(axes) <= count:
        return axes, even
    sides = np.maximum(np.hstack([even, -even]), 0.0).T
    left = np.ones(len(axes), bool)
    start = axes.T @ np.random.default_rng(0).standard_normal((len(axes), 16))
    blocks = [start] * len(sides)
    for batch in np.array_split(np.arange(count), max(1, min(count, 40))):
        radii, gains = np.zeros(len(sides)), np.zeros(sides.shape)
        for k, side in enumerate(sides):
            if not len(rows := np.flatnonzero(left & (side > 1e-30))):
                continue
            part, sizes, block = axes[rows], side[rows], blocks[k]
            for _ in range(2):
                block = part.T @ (sizes[:, None] * (part @ block))
                block /= np.linalg.norm(block) + 1e-300
            shares = sizes * (np.square(part @ block).sum(axis=1) + 1e-30)
            radii[k] = np.sqrt(sizes.sum() * shares.sum())
            gains[k, rows] = sizes / sizes.sum() + shares / shares.sum()
            blocks[k] = block + 0.3 * start / np.linalg.norm(start)
        scores = (radii / (radii.max() + 1e-300)) ** 24 @ gains
        left[np.argsort(np.where(left, -scores, np.inf))[: len(batch)]] = False
    return axes[~left], even[~left]


def balance(axes: Floats, even: Floats, count: int) -> tuple[Floats, Floats]:
    """Keep the longest terms, with each output and sign weighted so that the radii come level.

    Then try to keep those that add most to the largest radius, in exchange for short ones.
    """
    if len(axes) <= count or not count:
        return axes[:count], even[:count]
    sides = np.maximum(np.hstack([even, -even]), 0.0).T
    start = np.random.default_rng(0).standard_normal((len(axes), 6))

    def shares(dropped: Ints) -> Floats:
        return np.array([_shares(axes[dropped], side[dropped], start[dropped]) for side in sides])

    weights, trials = np.ones(len(sides)), []
    for step in np.geomspace(0.4, 0.005, 10):
        order = np.argsort(-(weights**2) @ sides**2, kind="stable")
        trials.append((order, parts := shares(order[count:])))
        weights *= np.exp(step * np.sign(parts.sum(axis=1) - parts.sum() / len(sides)))
    order, parts = min(trials, key=lambda trial: trial[1].sum(axis=1).max())
    for k in range(max(_SWAPS // len(sides), 2)):
        ranked = count + np.argsort(-parts[parts.sum(axis=1).argmax()])
        pair = [count - 1 - k // 2 % count, ranked[k % 2 % len(ranked)]]
        swapped = order.copy()
        swapped[pair] = order[pair[::-1]]
        if (trial := shares(swapped[count:])).sum(axis=1).max() < parts.sum(axis=1).max():
            order, parts = swapped, trial
    return axes[order[:count]], even[order[:count]]


def _shares(axes: Floats, sizes: Floats, start: Floats) -> Floats:
    """The terms of Σ sizes[i]·‖axes[i]·X‖ near its maximum at ‖X‖ = 1, which estimates a radius."""
    used, shares = sizes > 0, np.zeros(len(sizes))
    axes, sizes, images = axes[used], sizes[used], start[used]
    for _ in range(20):
        block = axes.T @ (images * (sizes / (np.linalg.norm(images, axis=1) + 1e-100))[:, None])
        images = axes @ (block / (np.linalg.norm(block) + 1e-100))
    shares[used] = sizes * np.linalg.norm(images, axis=1)
    return shares
