"""The shallow network: from series to a sum of ridge functions, and from that to stored layers.

Each step adds what it loses to the proved gap, and `store` adds the rounding of evaluation.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats, Ints
from netwright.compiler.smooth.runtime import accuracy
from netwright.network.layer import Layer
from netwright.network.rounding import storable, sum_rounding
from netwright.rigor.elementary import phasor
from netwright.rigor.roundoff import dot_error, round_up
from netwright.separation.flattening.activations import SLACK
from netwright.separation.flattening.regions import Chart, Region
from netwright.separation.flattening.series import Series, merged, wave_values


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

    def rounded(values: Floats) -> Floats:
        return storable(values, dtype).astype(np.float64)

    def rounding(matrix: Floats, sizes: Floats) -> Floats:
        summands = np.count_nonzero(matrix, axis=1) + 1
        return sum_rounding(summands, sizes, dtype, abs(matrix).sum(axis=1))

    weight = rounded(ridges.rates @ ridges.rows)
    exact = ridges.phases - weight @ centre
    bias, outer, offsets = map(rounded, (exact, ridges.amplitudes, ridges.offsets))
    sums = region.reach(weight) + abs(weight) @ size + abs(bias)
    sums += region.deviation * abs(weight).sum(axis=1)  # the L² norm of Σ|wᵢxᵢ|
    slips = (
        region.reach_of_product(ridges.rates, ridges.rows, weight)
        + abs(bias - exact)
        + dot_error(len(centre)) * (abs(weight) @ size + abs(ridges.phases))
        + rounding(weight, sums)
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
        + rounding(outer, total)
    )
    if not (np.concatenate([sums, total, bounds]) < float(info.max) / 4).all():
        return (), np.full(len(offsets), np.inf)
    hidden = Layer(weight.astype(dtype), bias.astype(dtype), ridges.activation)
    return (hidden, Layer(outer.astype(dtype), offsets.astype(dtype), "identity")), bounds


# Series as hidden units: a cosine for each frequency, or ReLUs along each direction.


@dataclass(frozen=True)
class FourierSum:
    """offsets + Re(values @ exp(i·keys @ basis @ t)), within `gaps` of the chart's network.

    The product keys @ basis is exact in float64.
    """

    chart: Chart
    basis: Floats
    keys: Ints
    values: NDArray[Any]
    offsets: Floats
    gaps: Floats


def sum_of_series(
    chart: Chart, rate: float, outputs: list[Series], errors: Floats, limit: float
) -> FourierSum:
    """The outputs over one list of frequencies, less the smallest while `limit` holds."""
    keys, places, flipped = merged(np.concatenate([each.keys for each in outputs]))
    terms = np.concatenate([each.values for each in outputs])
    owners = np.repeat(np.arange(len(outputs)), [len(each.values) for each in outputs])
    values = np.zeros((len(outputs), len(keys)), complex)
    np.add.at(values, (owners, places), np.where(flipped, terms.conj(), terms))
    errors = errors + dot_error(len(keys)) * np.array([each.mass for each in outputs])
    moving = keys.any(axis=1)
    offsets = values[:, ~moving].real.sum(axis=1)
    order = np.flatnonzero(moving)[np.argsort(abs(values[:, moving]).max(axis=0))]
    totals = errors[:, None] + np.cumsum(abs(values[:, order]), axis=1)
    gone, kept = np.split(order, [int((totals <= limit).all(axis=0).sum())])
    gaps = round_up(errors + abs(values[:, gone]).sum(axis=1))
    keys, values, rank = keys[kept], values[:, kept], keys.shape[1]
    if not len(kept):  # one idle unit, so that there is still a hidden layer
        keys, values = np.eye(1, rank, dtype=np.int16), np.zeros((len(outputs), 1), complex)
    return FourierSum(chart, rate * np.eye(rank), keys, values, offsets, gaps)


def sum_of_cosines(chart: Chart, cosines: Ridges) -> FourierSum:
    """Each of these units as a frequency of its own."""
    cos, sin = phasor(cosines.phases)
    gaps = round_up(cosines.gaps + SLACK * abs(cosines.amplitudes) @ (1 + abs(cosines.phases)))
    keys, values = np.eye(len(cos), dtype=np.int16), cosines.amplitudes * (cos + 1j * sin)
    return FourierSum(chart, cosines.rates, keys, values, cosines.offsets, gaps)


class CosineUnits:
    """One unit for each frequency; two where the outputs differ in phase."""

    def __init__(self, source: FourierSum) -> None:
        self.source = source
        self.shared = np.count_nonzero(source.values, axis=0) > 1
        self.count = len(source.keys) + int(self.shared.sum())

    def ridges(self) -> Ridges:
        source, shared = self.source, self.shared
        phases = np.angle(source.values.sum(axis=0))
        cos, sin = phasor(phases)
        turned = source.values * (cos - 1j * sin)
        left = abs(turned.imag[:, ~shared]).sum(axis=1) + 4 * SLACK * abs(turned).sum(axis=1)
        return Ridges(
            "cos",
            source.chart.rows,
            np.vstack([source.keys, source.keys[shared]]) @ source.basis,
            np.concatenate([phases, phases[shared] + math.pi / 2]),
            np.hstack([turned.real, turned.imag[:, shared]]),
            source.offsets,
            round_up(source.gaps + left),
        )


class ReluUnits:
    """Frequencies along one direction form one profile, which is interpolated at even steps."""

    def __init__(self, source: FourierSum, limit: float) -> None:
        self.source = source
        multiples = np.gcd.reduce(source.keys, axis=1)
        keys, self.places, flipped = merged(source.keys // multiples[:, None])
        self.orders = np.where(flipped, -1.0, 1.0) * multiples
        self.rates, chart = keys @ source.basis, source.chart
        self.reach = round_up(chart.region.reach_of_product(self.rates, chart.rows)) + 1e-9
        bends = abs(source.values) * self.orders**2
        self.bends = np.array([np.bincount(self.places, row) for row in bends])
        # n pieces err by cost/n², and the fewest in all have n in proportion to the cube root.
        costs = self.bends * self.reach**2 / 2
        shape = np.cbrt(costs.max(axis=0)) + 1e-30
        room = np.maximum(limit - source.gaps, 1e-3 * limit)
        scale = math.sqrt(float(((costs / shape**2).sum(axis=1) / room).max()))
        self.pieces = np.ceil(shape * scale * 1.001).clip(1, 1e12).astype(np.int64)
        self.count = int(self.pieces.sum())

    def ridges(self) -> Ridges:
        source, knots, weights = self.source, [], []
        offsets, gaps = source.offsets.copy(), source.gaps.copy()
        groups = np.split(np.argsort(self.places), np.cumsum(np.bincount(self.places))[:-1])
        for members, reach, count, bend in zip(
            groups, self.reach, self.pieces, self.bends.T, strict=True
        ):
            step = float(np.float32(2 * reach / count * (1 + 2.0**-20)))  # so knots are exact
            points = (np.arange(count + 1) - count / 2) * step
            terms, orders = source.values[:, members], self.orders[members]
            values = np.array([wave_values(row, orders, points) for row in terms])
            slopes = np.diff(values) / step
            turns = np.diff(slopes, prepend=0.0)
            offsets += values[:, 0]
            noise = SLACK * abs(terms) @ (1 + abs(orders) * points[-1] + len(orders))
            sizes = (abs(turns).sum(axis=1) + abs(slopes).max(axis=1)) * count * step
            gaps += bend * step * step / 8 + noise + dot_error(0) * (sizes + abs(offsets))
            knots.append(points[:-1])
            weights.append(turns)
        rates, phases = np.repeat(self.rates, self.pieces, axis=0), -np.concatenate(knots)
        rows = source.chart.rows
        return Ridges("relu", rows, rates, phases, np.hstack(weights), offsets, round_up(gaps))
