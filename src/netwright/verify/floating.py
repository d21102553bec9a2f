"""Look for a point where a claim fails when the network is evaluated in its file's own types."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.network.network import Network
from netwright.rigor.interval import Interval, quiet
from netwright.verify.bounds.links import Link, links_of
from netwright.verify.points import climb

_WORK = 5e7  # products, in each of the two rounds of samples
_SECONDS = 2.0  # for the climb between them
_CANDIDATES = 24


class Failure(NamedTuple):
    """A point where evaluation breaks a claim.

    It `is_certain` if it does so both with a matrix product and with plain sums, so that the point
    does not depend on one order of summation or on fused operations.
    """

    point: tuple[float, ...]
    is_certain: bool


def input_type(network: Network) -> np.dtype[Any]:
    """The type that the network's file takes, which the layers may exceed after folding."""
    return network.source.dtype if network.source else network.dtype


def evaluated(network: Network, points: Floats) -> Floats:
    """The values that the model itself computes."""
    return network.source.run(points) if network.source else network(points)


@quiet
def find_failure(
    network: Network,
    box: Interval,
    excess: Callable[[Floats, Floats], Floats],
    fails: Callable[[Floats, Floats], bool],
    suspects: Sequence[Floats],
    seed: int,
    share: float = 1.0,
) -> Failure | None:
    """Search the points of `box` that the input type holds, and most closely around `suspects`.

    `excess(points, values)` is roughly how far the claim fails at each point, and guides the
    search. `fails(point, values)` decides it exactly. `share` scales the effort.
    """
    if network.source:
        runs = [network.source.run]
    else:
        links = links_of(network)
        runs = [partial(_forward, network, links, each) for each in (np.matmul, _plain_sums)]
    snapped = _snapping(box, input_type(network))
    kept: list[Floats] = []

    def height(points: Floats) -> Floats:
        points = snapped(points)
        heights = np.nan_to_num(excess(points, runs[0](points)), nan=np.inf)
        best = np.argsort(-heights)[:_CANDIDATES]
        kept.append(np.column_stack([-heights[best], points[best]]))
        return heights

    cost = sum(layer.weight.size + 10 * len(layer.bias) for layer in network.layers)
    count = int(np.clip(share * _WORK / cost, 64, 2**13 if network.source else 2**16))
    top = climb(height, box, count, seed, time.monotonic() + share * _SECONDS)
    # Rounding errors are like noise, so the largest ones are found by many tries, not by climbing.
    random, centres = np.random.default_rng(seed), np.array([top, *suspects])
    radii = 10 ** random.uniform(-8, 0, (count, 1)) * (box.hi / 2 - box.lo / 2)
    steps = radii * random.normal(size=radii.shape)
    height(np.vstack([centres, centres[np.arange(count) % len(centres)] + steps]))

    ranked = np.unique(np.vstack(kept), axis=0)[:_CANDIDATES]
    points = np.vstack([ranked[ranked[:, 0] <= 0, 1:], snapped(centres)])
    for point in points:  # one at a time, as a witness is replayed
        if all(fails(point, run(point[None])[0]) for run in runs):
            return Failure(tuple(point.tolist()), is_certain=True)
    for run in [runs[0], lambda points: evaluated(network, points)]:
        for point, values in zip(points, run(points), strict=True):
            if np.isnan(values).any() or fails(point, values):
                return Failure(tuple(point.tolist()), is_certain=False)
    return None


def _snapping(box: Interval, dtype: np.dtype[Any]) -> Callable[[Floats], Floats]:
    """To the nearest points of the box that `dtype` holds, on each axis that has any."""
    lo, hi = box.lo.astype(dtype), box.hi.astype(dtype)
    lo = np.where(lo < box.lo, np.nextafter(lo, dtype.type(np.inf)), lo)
    hi = np.where(hi > box.hi, np.nextafter(hi, dtype.type(-np.inf)), hi)
    return lambda points: np.where(lo <= hi, np.clip(points.astype(dtype), lo, hi), box.lo)


def _forward(
    network: Network, links: list[Link], product: Callable[[Floats, Floats], Floats], points: Floats
) -> Floats:
    values = points.astype(network.dtype)
    for layer, link in zip(network.layers, links, strict=True):
        values = product(values, layer.weight.T) + layer.bias
        if layer.activation == "relu":
            values = np.maximum(values, 0)
        elif layer.activation != "identity":
            values = link.sample(values.astype(np.float64)).astype(network.dtype)
    return values.astype(np.float64)


def _plain_sums(values: Floats, weight: Floats) -> Floats:
    """A matrix product from left to right, in which every product and every sum is rounded."""
    partial_sums = np.cumsum(values[:, :, None] * weight, axis=1)
    return partial_sums[:, -1] if len(weight) else values @ weight
