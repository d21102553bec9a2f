"""Proved bounds on every unit and output of a network on a box, from its weights alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from netwright.arrays import Floats
from netwright.network.network import Network
from netwright.rigor.interval import Interval, quiet
from netwright.rigor.matrices import meet, sharp_image
from netwright.verify.bounds.deviation import folding_deviation
from netwright.verify.bounds.links import Link, links_of
from netwright.verify.bounds.ridges import ridge_image
from netwright.verify.bounds.subdivision import MAX_INPUTS, subdivide
from netwright.verify.bounds.substitution import Chain, cost, enclose

_CLOSE = 1e-3  # of a sampled range; a bound this near to it is left alone


@dataclass(frozen=True)
class UnitBounds:
    """Bounds for the exact function of the stored weights, and of a model that they were read from.

    An end is infinite after an overflow.

    Attributes
    ----------
    entering
        For each layer, the output layer included, the values that enter its activations.
    switching
        How many hidden units have a kink strictly inside their bounds, or are steps that may
        jump. No others can switch.
    """

    entering: tuple[Interval, ...]
    outputs: Interval
    switching: int


def bound_units(network: Network, box: Interval) -> UnitBounds:
    """Bound every unit on a finite `box` of shape (inputs,)."""
    links, cell = links_of(network), box[None]
    bounds = _on_whole_box(links, cell)
    if network.depth and np.count_nonzero(box.hi > box.lo) <= MAX_INPUTS:
        bounds = _subdivided(links, cell, bounds)
    outputs = links[-1].activate(bounds[-1])[0]
    if deviation := folding_deviation(network, box):
        bounds = [z.widen(moved) for z, moved in zip(bounds, deviation.entering, strict=True)]
        outputs = meet(outputs.widen(deviation.outputs), deviation.values)
    hidden = zip(links[:-1], bounds, strict=False)
    return UnitBounds(
        entering=tuple(z[0] for z in bounds),
        outputs=outputs,
        switching=sum(int(link.switching(z).sum()) for link, z in hidden),
    )


def _on_whole_box(links: Sequence[Link], cell: Interval) -> list[Interval]:
    chain = Chain(cell)
    chain.extend(links[0], sharp_image(cell, links[0].weight, links[0].bias))
    for before, link in pairwise(links):
        last = chain.steps[-1]
        ridges = ridge_image(before, last.source, last.z, link.weight, link.bias)
        chain.extend(link, meet(chain.entering(link.weight, link.bias), ridges))
    return [step.z for step in chain.steps]


@quiet
def _subdivided(links: Sequence[Link], cell: Interval, bounds: list[Interval]) -> list[Interval]:
    """Cut where bounds exceed what samples reach, and first where a unit only seems to switch."""
    lows, highs = _sampled(links, cell)  # these guide the cuts and are no part of any bound
    whole = Interval.concatenate(bounds[1:])
    kinked = np.concatenate([link.kinked for link in links[1:]])
    scale = highs - lows + 1e-9 * np.maximum(abs(lows), abs(highs)) + 1e-100
    scale[: len(scale) - len(links[-1].bias)] *= 10  # outputs matter most

    def on_cells(cells: Interval) -> Interval:
        return Interval.concatenate([step.z for step in enclose(links, cells, bounds).steps[1:]])

    def urgency(z: Interval) -> Floats:
        excess = np.nan_to_num(np.maximum(lows - z.lo, z.hi - highs) / scale)
        doubted = kinked & ((lows >= 0) | (highs <= 0)) & (z.lo < 0) & (z.hi > 0)
        scores: Floats = np.where(doubted, 30 * excess + 2 * _CLOSE, excess).max(axis=1) - _CLOSE
        return scores

    found = subdivide(cell, whole, on_cells, urgency, cost(links))
    edges = np.cumsum([0, *(len(link.bias) for link in links[1:])])
    return [bounds[0], *(found[:, start:stop] for start, stop in pairwise(edges))]


def _sampled(links: Sequence[Link], cell: Interval) -> tuple[Floats, Floats]:
    """The least and greatest pre-activations seen, from the second layer on."""
    work = sum(link.weight.size // 50 + len(link.bias) for link in links) + cell.lo.size
    shape = (int(np.clip(4e6 // work, 16, 4096)), cell.lo.size)
    shares = np.clip(np.random.default_rng(0).uniform(-0.1, 1.1, shape), 0, 1)  # faces too
    values: Floats = cell.lo * (1 - shares) + cell.hi * shares
    lows, highs = [], []
    for link in links:
        z = values @ link.weight.T + link.bias
        lows.append(z.min(axis=0))
        highs.append(z.max(axis=0))
        values = link.sample(z)
    return np.concatenate(lows[1:]), np.concatenate(highs[1:])
