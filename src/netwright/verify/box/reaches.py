"""How far a network's units reach on a box, which a tape needs for waves and polynomials."""

from typing import NamedTuple

import numpy as np

from netwright.arrays import Bools
from netwright.network.network import Network
from netwright.rigor.interval import ENTIRE, Interval
from netwright.rigor.roundoff import quiet
from netwright.verify.bounds.relaxation import relaxed_layers
from netwright.verify.bounds.substitution import enclose

_LARGE = 1e100


class Reach(NamedTuple):
    """For each unit of a layer, proved bounds on its sum, and whether its powers stay moderate.

    The search kernel's squares and products are written for ranges that do not overflow.
    """

    spans: Interval
    is_tame: Bools


@quiet
def reaches_of(network: Network, box: Interval) -> list[Reach]:
    names = frozenset[str]().union(*(layer.names for layer in network.layers))
    spans = [ENTIRE.broadcast(layer.bias.shape) for layer in network.layers]
    if names & {"cos", "sin"}:
        spans = [step.z[0] for step in enclose(relaxed_layers(network), box[None]).steps]
    if not names & {"square", "polynomial"}:
        return [Reach(span, np.ones(span.lo.shape, bool)) for span in spans]

    reaches, sizes = [], box.magnitude  # no less than plain interval arithmetic gives
    for layer, span in zip(network.layers, spans, strict=True):
        sums = abs(layer.weight) @ sizes + abs(layer.bias)
        slopes, terms = layer.slopes, np.abs(layer.coefficients or (0.0,))
        sizes = np.where(np.isnan(slopes), 1.0, sums * np.maximum(abs(slopes), 1.0))
        sizes = np.where(layer.uses("square"), sums**2, sizes)
        sizes = np.where(layer.uses("polynomial"), np.polyval(terms[::-1], sums), sizes)
        highest = sums ** np.where(layer.uses("polynomial"), len(terms) - 1, 2)
        reaches.append(Reach(span, (sizes < _LARGE) & (highest < _LARGE)))
    return reaches
