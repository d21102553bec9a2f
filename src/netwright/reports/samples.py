"""A network's values at many points, and which of its linear regions each point lies in."""

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.network.network import Network
from netwright.rigor.interval import quiet
from netwright.verify.bounds.links import links_of


@quiet
def sample(network: Network, points: Floats, outputs: int) -> tuple[Floats, Ints]:
    """The first `outputs` in float64, NaN if too large to draw, and a hash of the units' phases."""
    links, random = links_of(network), np.random.default_rng(0)
    keys = [random.integers(2**63, size=len(link.bias)) * link.kinked for link in links]
    block = max(1, 200_000 // max(network.width, len(network.inputs), len(network.outputs)))
    results, phases = [], np.zeros(len(points), np.int64)
    for start in range(0, len(points), block):
        values = points[start : start + block]
        for link, key in zip(links, keys, strict=True):
            z = values @ link.weight.T + link.bias
            phases[start : start + block] += (z > 0) @ key
            values = link.sample(z)
        results.append(values[:, :outputs])
    values = np.concatenate(results)
    return np.where(abs(values) < 1e300, values, np.nan), phases


def affordable(network: Network, least: int, most: int) -> int:
    """How many points to evaluate it at."""
    work = sum(layer.weight.size / 100 + len(layer.bias) for layer in network.layers)
    return int(np.clip(1.5e8 / work, least, most))
