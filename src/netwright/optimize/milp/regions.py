"""Tighten the relaxation of a large network of few inputs.

The box is cut into regions, with proved bounds on every unit in each. A binary for each region
then selects those bounds, for the inputs, the units and the outputs. Every point of the graph
stays feasible. Continuous weights would be valid too, but a solver needs to branch on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netwright.errors import InputError
from netwright.formula.expr import variable
from netwright.network.network import Network
from netwright.optimize.milp.program import Affine, Builder
from netwright.optimize.milp.tightening import certified_roots, enclose_formulas
from netwright.rigor.bisection import halve
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet
from netwright.verify.bounds.relaxation import relaxed_layers
from netwright.verify.bounds.substitution import cost, enclose

_REGIONS = 64
_MAX_WORK = 2e7  # for each region, as `cost` counts it


@dataclass(frozen=True)
class Regions:
    """Boxes (regions, inputs), and for each layer what enters it on them (regions, units)."""

    boxes: Interval
    entering: list[Interval]

    @property
    def overall(self) -> list[Interval]:
        return [Interval(z.lo.min(axis=0), z.hi.max(axis=0)) for z in self.entering]


@quiet
def divide(network: Network, limits: Interval, bounds: Sequence[Interval]) -> Regions | None:
    """Cut finest where the certified formulas are least and greatest.

    The outputs' bounds on a region are the formulas', widened by the certified error: far
    tighter than any that the weights give. None without such a certificate, or if too costly.
    """
    relaxed = relaxed_layers(network)
    if (roots := certified_roots(network, limits)) is None or cost(relaxed).cell > _MAX_WORK:
        return None
    assert network.certificate is not None
    errors = np.array(network.certificate.error_bounds)
    inputs = [variable(name) for name in network.inputs]
    boxes = limits[None]
    values = enclose_formulas(roots, inputs, boxes)
    while len(boxes.lo) < _REGIONS:
        extreme = np.minimum(values.lo.argsort(0).argsort(0), (-values.hi).argsort(0).argsort(0))
        rank = np.where(values.hi - values.lo > errors, extreme, _REGIONS).min(axis=1)
        count = min(int(np.count_nonzero(rank < _REGIONS)), 4)
        if not count:
            break
        cut, kept = np.split(np.argsort(rank, kind="stable"), [count])
        sides = np.nan_to_num((boxes.hi - boxes.lo)[cut] / (limits.hi - limits.lo))
        halves = halve(boxes[cut].transpose(), sides.argmax(axis=1)).transpose()
        boxes = Interval.concatenate([boxes[kept], halves], axis=0)
        values = Interval.concatenate(
            [values[kept], enclose_formulas(roots, inputs, halves)], axis=0
        )
    *hidden, last = (step.z for step in enclose(relaxed, boxes, [z[None] for z in bounds]).steps)
    values = values.widen(errors)
    if np.any((values.lo > last.hi) | (values.hi < last.lo)):
        raise InputError("the certificate does not hold for these weights; compile them again")
    return Regions(boxes, [*hidden, last.clip(values.lo, values.hi)])


def weigh(builder: Builder, regions: Regions) -> Affine:
    """A binary for each region; exactly one is set."""
    count = len(regions.boxes.lo)
    weights = Affine.of(builder.columns("region", np.arange(count), integer=True))
    builder.equate(weights.mapped(np.ones((1, count)), -1))
    return weights


def confine(builder: Builder, weights: Affine, values: Affine, bounds: Interval) -> None:
    """Hold `values` between the mixtures of their `bounds` (regions, values)."""
    least, most = bounds.lo.min(axis=0), bounds.hi.max(axis=0)
    wide = np.flatnonzero(most - least > 1e-6 * np.maximum(-least, most))
    scale = 1 / (most - least)[wide]
    for sign, ends, end in ((1, bounds.hi, most), (-1, bounds.lo, least)):
        inward = np.maximum(sign * (end - ends)[:, wide] * scale - 1e-5, 0)  # past any rounding
        excess = values[wide].times(sign * scale)
        builder.limit(excess + weights.mapped(inward.T, -sign * end[wide] * scale))


def confine_units(
    builder: Builder,
    weights: Affine,
    plus: Affine,
    minus: Affine,
    on: Affine,
    local: Interval,
    overall: Interval,
) -> None:
    """Give each switching unit its regions' big M, and their phase where they settle it."""
    builder.limit(weights.mapped(1.0 * (local.lo > 0).T) + -on)
    builder.limit(weights.mapped(1.0 * (local.hi < 0).T) + on.shifted(-1))
    for part, share in ((plus, local.hi / overall.hi), (minus, local.lo / overall.lo)):
        most = np.where(share > 0, np.minimum(share + 1e-5, 1), 0)
        builder.limit(part + weights.mapped(-most.T))
