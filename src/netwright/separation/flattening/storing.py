"""From a sum of ridges in a chart's coordinates to stored layers, and what that costs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.smooth.runtime import accuracy
from netwright.network.layer import Layer
from netwright.rigor.interval import round_up
from netwright.rigor.matrices import drift
from netwright.separation.flattening.regions import Region


@dataclass(frozen=True)
class Ridges:
    """amplitudes @ activation(rates @ t + phases) + offsets, within `gaps` of the source.

    Here t = rows·(x − centre), and the arithmetic is exact.
    """

    activation: str
    rows: Floats
    rates: Floats
    phases: Floats
    amplitudes: Floats
    offsets: Floats
    gaps: Floats


def store(ridges: Ridges, region: Region, dtype: np.dtype[Any]) -> tuple[tuple[Layer, ...], Floats]:
    """The layers in `dtype`, and each output's bound, for evaluation in any order of summation.

    There are no layers, and the bounds are infinite, if anything might overflow.
    """
    info, centre, size = np.finfo(dtype), region.centre, abs(region.centre)
    tiny = float(info.tiny)

    def rounded(values: Floats) -> Floats:
        return np.where(abs(values) < tiny, 0, values).astype(dtype).astype(np.float64)

    def gamma(terms: Any) -> Any:
        share = (terms + 2) * float(info.eps) / 2
        return np.where(share < 0.5, share / (1 - share), np.inf)

    weight = rounded(ridges.rates @ ridges.rows)
    exact = ridges.phases - weight @ centre
    bias, outer, offsets = map(rounded, (exact, ridges.amplitudes, ridges.offsets))
    sums = region.reach(weight) + abs(weight) @ size + abs(bias)
    sums += region.deviation * abs(weight).sum(axis=1)  # the L² norm of Σ|wᵢxᵢ|
    terms = np.count_nonzero(weight, axis=1)
    slips = (
        region.reach_of_product(ridges.rates, ridges.rows, weight)
        + abs(bias - exact)
        + drift(len(centre)) * (abs(weight) @ size + abs(ridges.phases))
        + gamma(terms) * sums
        + tiny * (abs(weight).sum(axis=1) + 2 * terms + 2)
    )
    if ridges.activation == "cos":
        slips, heights = slips + accuracy(dtype), np.full(len(bias), 1 + accuracy(dtype))
    else:
        heights = region.reach(weight) + np.maximum(ridges.phases, 0) + slips
    total = abs(outer) @ heights + abs(offsets)
    if ridges.activation == "relu" and not region.deviation:
        # No partial sum passes that of the terms of one sign. L² norms do not keep that maximum.
        total = np.maximum(outer.clip(0) @ heights, (-outer).clip(0) @ heights) + abs(offsets)
    bounds = round_up(
        ridges.gaps
        + abs(ridges.amplitudes) @ slips
        + abs(outer - ridges.amplitudes) @ heights
        + abs(offsets - ridges.offsets)
        + gamma(np.count_nonzero(outer, axis=1)) * total
        + tiny * (abs(outer).sum(axis=1) + 2 * len(bias) + 2)
    )
    if not (np.concatenate([sums, total, bounds]) < float(info.max) / 4).all():
        return (), np.full(len(offsets), np.inf)
    hidden = Layer(weight.astype(dtype), bias.astype(dtype), ridges.activation)
    return (hidden, Layer(outer.astype(dtype), offsets.astype(dtype), "identity")), bounds
