"""Single points: finding bad ones in floating point, and proving what happens there."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flint import arb, arb_poly

from netwright.arguments import whole_number
from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula.functions import FUNCTIONS
from netwright.network.network import Network, check_network
from netwright.rigor.balls import precision
from netwright.rigor.interval import Interval, quiet

BITS = 1024
_STARTS, _TRIES = 16, 24


def exact_outputs(network: Network, point: Sequence[Any]) -> list[Any]:
    """Arb balls around the network's exact values at one point, of floats or balls."""
    with precision(BITS):
        values = [arb(x) for x in point]
        for layer in network.layers:
            sums = [arb(bias) for bias in layer.bias.tolist()]
            rows, columns = np.nonzero(layer.weight * [not value.is_zero() for value in values])
            weights = layer.weight[rows, columns].tolist()
            for row, column, weight in zip(rows.tolist(), columns.tolist(), weights, strict=True):
                sums[row] += values[column] * weight
            names = layer.activation
            values = [
                _curve(names if isinstance(names, str) else names[i], layer.coefficients, z)
                if slope != slope
                else z.max(0) + z.min(0) * slope
                for i, (z, slope) in enumerate(zip(sums, layer.slopes.tolist(), strict=True))
            ]
    return values


def _curve(name: str, coefficients: tuple[float, ...] | None, z: Any) -> Any:
    if name == "square":
        return z * z
    if name == "polynomial":
        return arb_poly(list(coefficients or ()))(z)
    return FUNCTIONS[name].ball(z)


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


def has_steps(network: Network) -> bool:
    return any(layer.uses("step").any() for layer in network.layers)


def check_request(network: Network, seed: int) -> None:
    """The searches and their witnesses take the network to be continuous."""
    check_network(network)
    whole_number(seed, "the seed")
    if has_steps(network):
        raise InputError(
            "the network has step units, and only continuous networks can be verified; "
            "inspect proves bounds on its units and outputs"
        )


def is_smooth(network: Network) -> bool:
    """Whether any unit is not piecewise linear."""
    return any(np.isnan(layer.slopes).any() for layer in network.layers)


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
    starts = points[np.argsort(-measured(points))[:_STARTS]]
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
