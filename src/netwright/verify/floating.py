"""Look for a point where a claim fails when the network is evaluated in its file's own types."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.network.activations import ACTIVATIONS
from netwright.network.network import Network
from netwright.network.source import Runtime
from netwright.rigor.interval import LARGEST, Interval, quiet
from netwright.verify.bounds.links import Link, links_of
from netwright.verify.points import climb

_RUNTIMES = (
    Runtime("library"),
    Runtime("fused", centres=False),
    Runtime("left", inaccuracy=2, centres=False),
    Runtime("right", inaccuracy=-2),
)
_WORK = 5e7  # products, in each of a search's two rounds of samples
_SECONDS = 1.5  # for each round, and for the climb between them
_CANDIDATES = 24
_FAR = 1000  # times the rounding that was seen: a margin so wide is searched in one runtime only


class Failure(NamedTuple):
    """A point where evaluation breaks a claim; it `is_certain` if it does in every `Runtime`."""

    point: tuple[float, ...]
    is_certain: bool


def input_type(network: Network) -> np.dtype[Any]:
    """The type that the network's file takes, which the layers may exceed after folding."""
    return network.source.dtype if network.source else network.dtype


def evaluated(network: Network, points: Floats) -> Floats:
    """The values that the model itself computes."""
    return network.source.run(points, Runtime()) if network.source else network(points)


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
    run = network.source.run if network.source else partial(_forward, network, links_of(network))
    snapped, random = _snapping(box, input_type(network)), np.random.default_rng(seed)
    cost = sum(layer.weight.size + 10 * len(layer.bias) for layer in network.layers)
    count = int(np.clip(share * _WORK / cost, 64, 2**16))

    def heights(points: Floats, runtime: Runtime) -> Floats:
        return np.nan_to_num(excess(points, run(points, runtime)), nan=LARGEST)

    def worst_points(runtime: Runtime) -> Floats:
        kept = []

        def height(points: Floats) -> Floats:
            points, found = snapped(points), np.full(len(points), -np.inf)
            start, step, deadline = 0, 512, time.monotonic() + share * _SECONDS
            while start < len(points) and (not start or time.monotonic() < deadline):
                found[start : start + step] = heights(points[start : start + step], runtime)
                start, step = start + step, start + step
            best = np.argsort(-found)[:_CANDIDATES]
            kept.append(np.column_stack([-found[best], points[best]]))
            return found

        top = climb(height, box, count, seed, time.monotonic() + share * _SECONDS)
        # Rounding errors are like noise, so many tries find the largest ones, and no climb does.
        centres = np.array([top, *suspects])
        radii = 10 ** random.uniform(-8, 0, (count, 1)) * (box.hi / 2 - box.lo / 2)
        steps = radii * random.normal(size=radii.shape)
        height(np.vstack([centres, centres[np.arange(count) % len(centres)] + steps]))
        return np.unique(np.vstack(kept), axis=0)[:_CANDIDATES, 1:]

    shares = random.uniform(size=(_CANDIDATES, len(box.lo)))
    spread = snapped(np.vstack([*suspects, box.lo * (1 - shares) + box.hi * shares]))
    points = np.vstack([worst_points(_RUNTIMES[0]), spread])
    table = np.array([heights(points, runtime) for runtime in _RUNTIMES])
    if table.max() + _FAR * np.ptp(table, axis=0).max() < 0:
        return None
    if not table.min(axis=0).max() > 0:
        points = np.vstack([points, *map(worst_points, _RUNTIMES[1:])])
    values = [run(points, runtime) for runtime in _RUNTIMES] + [evaluated(network, points)]
    table = np.nan_to_num([excess(points, each) for each in values], nan=LARGEST)
    for k in np.argsort(-table[:-1].min(axis=0))[:_CANDIDATES]:
        if all(fails(points[k], each[k]) for each in values[:-1]):
            alone = run(points[k, None], _RUNTIMES[0])[0]  # a library sums one row in another order
            if fails(points[k], alone):
                return Failure(tuple(points[k].tolist()), is_certain=True)
    for k in np.argsort(-table.max(axis=0))[:_CANDIDATES]:
        worst = values[table[:, k].argmax()][k]
        if np.isnan(worst).any() or fails(points[k], worst):
            return Failure(tuple(points[k].tolist()), is_certain=False)
    return None


def _snapping(box: Interval, dtype: np.dtype[Any]) -> Callable[[Floats], Floats]:
    """To the nearest points of the box that `dtype` holds, on each axis that has any."""
    lo, hi = box.lo.astype(dtype), box.hi.astype(dtype)
    lo = np.where(lo < box.lo, np.nextafter(lo, dtype.type(np.inf)), lo)
    hi = np.where(hi > box.hi, np.nextafter(hi, dtype.type(-np.inf)), hi)
    return lambda points: np.where(lo <= hi, np.clip(points.astype(dtype), lo, hi), box.lo)


def _forward(network: Network, links: list[Link], points: Floats, runtime: Runtime) -> Floats:
    values = points.astype(network.dtype)
    for layer, link in zip(network.layers, links, strict=True):
        values = sums = runtime.product(values, layer.weight.T) + layer.bias
        if layer.activation == "relu":
            values = np.maximum(sums, 0)
        elif layer.activation != "identity":
            values = link.sample(sums.astype(np.float64)).astype(network.dtype)
            for name, units in link.curves.items():
                values[:, units] = runtime.activate(ACTIVATIONS[name], sums[:, units])
    return values.astype(np.float64)
