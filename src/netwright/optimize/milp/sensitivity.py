"""How far a solver's tolerances can move a network's outputs: an estimate, from samples."""

from collections.abc import Sequence

import numpy as np

from netwright.arrays import Floats
from netwright.network.network import Network
from netwright.optimize.milp.big_m import switching
from netwright.rigor.interval import Interval, quiet

_POINTS = 64
_CORNERS = 256
_MAX_OUTPUTS = 16


@quiet
def amplification(network: Network, limits: Interval, bounds: Sequence[Interval]) -> float:
    """The most that an output moves, for each unit by which one binary misses 0 or 1.

    A binary that is off by ε lets its unit stray by ε times its big M, which no scaling of rows
    can undo. The slope of the outputs by that unit carries the error on.
    """
    random = np.random.default_rng(0)
    values: Floats = random.uniform(limits.lo, limits.hi, (_POINTS, len(limits.lo)))
    gains = []
    for layer in network.layers:
        z = values @ layer.weight.T + layer.bias
        gains.append(np.where(z > 0, 1.0, layer.slopes))
        values = z * gains[-1]
    spans = np.ptp(values, axis=0)
    most = float(spans.max())
    for output in np.argsort(-spans)[:_MAX_OUTPUTS]:
        slopes = np.zeros(values.shape)
        slopes[:, output] = 1
        for layer, gain, entering in reversed([*zip(network.layers, gains, bounds, strict=True)]):
            big_m = entering.magnitude * abs(1 - layer.slopes) * switching(entering, layer.slopes)
            most = max(most, float((abs(slopes) * big_m).max(initial=0)))
            slopes = (slopes * gain) @ layer.weight
    return most


@quiet
def straightening(
    network: Network, limits: Interval, bounds: Sequence[Interval]
) -> tuple[Floats, Floats]:
    """How far each output moves where kinks too near a bound are left out, and its range.

    Such a kink in the first layer lies in a corner of the box, so corners are sampled too.
    """
    random = np.random.default_rng(0)
    shares = random.uniform(size=(_POINTS, len(limits.lo)))
    rising = network.layers[0].weight[~switching(bounds[0], network.layers[0].slopes)] > 0
    shares = np.vstack([shares, shares.round(), rising[:_CORNERS], ~rising[:_CORNERS]])
    values = straight = limits.lo * (1 - shares) + limits.hi * shares
    for layer, entering in zip(network.layers, bounds, strict=True):
        z, w = (each @ layer.weight.T + layer.bias for each in (values, straight))
        on = np.where(switching(entering, layer.slopes), w > 0, entering.hi > -entering.lo)
        values, straight = np.where(z > 0, z, z * layer.slopes), np.where(on, w, w * layer.slopes)
    return abs(values - straight).max(axis=0), np.ptp(values, axis=0)
