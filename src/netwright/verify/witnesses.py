"""Points that refute a claim: finding them in floating point, and proving what happens there.

`climb` finds a point where the exact function may break a claim, and `exact_outputs` settles it
in ball arithmetic. `find_failure` looks for a point where the claim fails only when the network is
evaluated in its file's own types, in each of several simulated runtimes.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from flint import arb

from netwright.arrays import Bools, Floats
from netwright.checker.intervals import precision
from netwright.network.activations import Hinge, Polynomial, Smooth
from netwright.network.layer import Layer, activate
from netwright.network.network import Network
from netwright.network.softmax import apply_softmax
from netwright.network.source import Runtime
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import LARGEST, ceil_to, quiet

BITS = 1024
_STARTS, _TRIES, _COORDINATES = 16, 24, 2048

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


def exact_outputs(network: Network, point: Sequence[Any]) -> list[Any]:
    """Arb balls around the network's exact values at one point, of floats or balls."""
    with precision(BITS):
        values = [arb(x) for x in point]
        for layer in network.layers:
            sums = [arb(bias) for bias in layer.bias.tolist()]
            is_live = np.array([not value.is_zero() for value in values], bool)
            rows, columns = np.nonzero((layer.weight != 0) & is_live)
            weights = layer.weight[rows, columns].tolist()
            for row, column, weight in zip(rows.tolist(), columns.tolist(), weights, strict=True):
                sums[row] += values[column] * weight
            values = _activated(layer, sums)
    return values


def _activated(layer: Layer, sums: list[Any]) -> list[Any]:
    values, slopes = list(sums), layer.slopes.tolist()
    for row, units, parameter in layer.groups:
        for unit in np.flatnonzero(units).tolist():
            values[unit] = row.ball(
                sums[unit], slopes[unit] if isinstance(row, Hinge) else parameter
            )
    return values


def feedable(point: Floats, box: Interval) -> list[Floats]:
    """The point itself, after the nearest points of the box that float32 holds exactly.

    A network in float64 may have come from a float32 file, in which a witness is replayed.
    """
    with np.errstate(over="ignore"):
        near = point.astype(np.float32)
    under, over = (np.nextafter(near, np.float32(side)) for side in (-np.inf, np.inf))
    near = np.where(near < box.lo, over, np.where(near > box.hi, under, near))
    points = [p.astype(np.float64) for p in (near, under, over)]
    return [*(p for p in points if ((box.lo <= p) & (p <= box.hi)).all()), point]


def warm_up(network: Network) -> None:
    """Have Numba compile or load what evaluates a network."""
    network(np.zeros((1, len(network.inputs))))


@quiet
def climb(
    height: Callable[[Floats], Floats], box: Interval, samples: int, seed: int, deadline: float
) -> Floats:
    """The highest point that sampling, and then a shrinking random search, finds in a box."""
    random = np.random.default_rng(seed)
    size = len(box.lo)

    def measured(points: Floats) -> Floats:
        heights = height(points.reshape(-1, size))
        return np.where(np.isnan(heights), -np.inf, heights).reshape(points.shape[:-1])

    shares = random.uniform(size=(samples, size))
    on_face = random.uniform(size=shares.shape) < np.linspace(1, -2, samples)[:, None]
    shares = np.where(on_face, shares.round(), shares)
    shares[-1] = 0.5
    points = np.clip(box.lo * (1 - shares) + box.hi * shares, box.lo, box.hi)
    count = min(_STARTS, 1 + _COORDINATES // size)  # random steps find little among many inputs
    starts = points[np.argsort(-measured(points))[:count]]
    for radius in np.geomspace(0.3, 1e-7, 30):
        if time.monotonic() > deadline:
            break
        steps = random.normal(size=(len(starts), _TRIES, size)) * (radius * (box.hi - box.lo))
        steps[:, 0] = 0
        tries = np.clip(starts[:, None] + steps, box.lo, box.hi)
        starts = tries[np.arange(len(starts)), measured(tries).argmax(axis=1)]
    best: Floats = starts[measured(starts).argmax()]
    return best


def sample_count(network: Network) -> int:
    """As many points as take a small fraction of a second."""
    cost = network.weights + 50 * len(network.inputs)
    return int(np.clip(4e8 / cost, 256, 50_000))


class Failure(NamedTuple):
    """A point where evaluation breaks a claim; it `is_certain` if it does in every `Runtime`."""

    point: tuple[float, ...]
    is_certain: bool


def _single_inputs(network: Network) -> Bools | bool:
    """Which inputs the network's file takes in float32. Folded layers may be in float64 anyway."""
    if network.source and network.source.singles is not None:
        return network.source.singles
    return bool((network.source or network).dtype == np.float32)


@quiet
def held(network: Network, points: Floats) -> Floats:
    """The points with each input rounded to the type in which the network's file takes it."""
    return np.where(_single_inputs(network), points.astype(np.float32), points)


def evaluated(network: Network, points: Floats) -> Floats:
    """The values that the model itself computes."""
    return _run(network, points, Runtime()) if network.source else network(points)


def _run(network: Network, points: Floats, runtime: Runtime) -> Floats:
    source = network.source
    values = source.run(points, runtime) if source else _forward(network.logits, points, runtime)
    if not network.softmax:
        return values
    if source:
        return source.finish(network.softmax, values)
    return apply_softmax(network.softmax, values.astype(network.dtype)).astype(np.float64)


@quiet
def find_failure(
    network: Network,
    box: Interval,
    excess: Callable[[Floats, Floats], Floats],
    fails: Callable[[Floats, Floats], bool],
    suspects: Sequence[Floats],
    seed: int,
    share: float = 1.0,
    deadline: float = np.inf,
) -> Failure | None:
    """Search the points of `box` that the inputs' types hold, and most closely around `suspects`.

    `excess(points, values)` is roughly how far the claim fails at each point, and guides the
    search. `fails(point, values)` decides it exactly. `share` scales the effort. Past the
    `deadline` it takes few more samples, and judges those that it has.
    """
    run = partial(_run, network)
    snapped, random = _snapping(network, box), np.random.default_rng(seed)
    cost = sum(layer.weight.size + 10 * len(layer.bias) for layer in network.layers)
    count = int(np.clip(share * _WORK / cost, 64, 2**16))

    def heights(points: Floats, runtime: Runtime) -> Floats:
        return np.nan_to_num(excess(points, run(points, runtime)), nan=LARGEST)

    def round_end() -> float:
        return min(time.monotonic() + share * _SECONDS, deadline)

    def worst_points(runtime: Runtime) -> Floats:
        kept = []

        def height(points: Floats) -> Floats:
            points, found = snapped(points), np.full(len(points), -np.inf)
            start, step, end = 0, 512, round_end()
            while start < len(points) and (not start or time.monotonic() < end):
                found[start : start + step] = heights(points[start : start + step], runtime)
                start, step = start + step, start + step
            best = np.argsort(-found)[:_CANDIDATES]
            kept.append(np.column_stack([-found[best], points[best]]))
            return found

        top = climb(height, box, count, seed, round_end())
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
        others = (worst_points(each) for each in _RUNTIMES[1:] if time.monotonic() < deadline)
        points = np.vstack([points, *others])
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


@quiet
def best_nearby(
    network: Network, box: Interval, excess: Callable[[Floats, Floats], Floats], point: Floats
) -> Floats:
    """The point beside `point`, in the inputs' types, where evaluation gives the most `excess`."""
    shares = np.repeat([0.0, 2.0**-51, 2.0**-24, 2.0**-21], [1, 64, 64, 64])[:, None]
    steps = np.random.default_rng(0).normal(size=(len(shares), len(point))) * shares * abs(point)
    points = _snapping(network, box)(point + steps)
    heights = np.nan_to_num(excess(points, evaluated(network, points)), nan=-np.inf)
    best: Floats = points[heights.argmax()]
    return best


def _snapping(network: Network, box: Interval) -> Callable[[Floats], Floats]:
    """To the nearest points of the box that the inputs' types hold, on each axis that has any."""
    single = np.dtype(np.float32)
    inner = ceil_to(box.lo, single), 0.0 - ceil_to(-box.hi, single)
    lo, hi = np.where(_single_inputs(network), inner, (box.lo, box.hi))
    return lambda points: np.where(lo <= hi, np.clip(held(network, points), lo, hi), box.lo)


def _forward(network: Network, points: Floats, runtime: Runtime) -> Floats:
    values = points.astype(network.dtype)
    for layer in network.layers:
        sums = runtime.product(values, layer.weight.T) + layer.bias
        if layer.of_kind(Hinge).all():
            values = activate(layer, sums)
            continue
        values = activate(layer, sums.astype(np.float64)).astype(network.dtype)
        for row, units, parameter in layer.groups:
            # A saved polynomial rounds after each Mul and each Add, unless a runtime fuses them.
            is_stepwise = isinstance(row, Polynomial) and runtime.sums != "fused"
            if is_stepwise or (isinstance(row, Smooth) and not row.is_periodic):
                values[:, units] = runtime.activate(row, sums[:, units], parameter)
    return values.astype(np.float64)
