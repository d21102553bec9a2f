"""Share a tolerance among a network's units, and choose their replacements within a size limit."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from netwright.arrays import Floats
from netwright.convert.replacements import Replacement, TooFine, Unit, estimated_units, replacement
from netwright.errors import UnreachableError
from netwright.network.activations import ACTIVATIONS, Smooth
from netwright.network.network import Network

MAX_UNITS = 1_000_000
MAX_WEIGHTS = 20_000_000  # zeros included, since layers are stored dense
_FINEST = 1e-100  # the least error asked of a unit, however narrow its range


def choose(
    network: Network, units: list[list[Unit]], target: str, budget: float, noise: float
) -> list[list[Replacement]]:
    """Replacements whose gaps, magnified on their way to an output, add up to about `budget`."""
    sizes = _estimated_sizes(network, units, target, budget)
    if _excess(network, sizes):
        raise UnreachableError(_too_large(network, units, target, budget, sizes))
    gains, rows = _output_gains(network), []
    waiting = sum(not unit.is_exact_in(target) for row in units for unit in row)
    for layer, row in zip(network.layers[-2::-1], units[::-1], strict=True):
        errors, count = _errors(gains, row, target, budget / max(waiting, 1))
        found = [replacement(u, target, e, noise) for u, e in zip(row, errors, strict=True)]
        budget -= float((gains @ [each.approximant.gap for each in found]).max())
        waiting -= count
        gains = (gains * [each.approximant.slope for each in found]) @ abs(layer.weight)
        rows.append(found)
    rows.reverse()
    sizes = [sum(len(each.approximant.ridges) for each in row) for row in rows]
    if excess := _excess(network, sizes):
        raise UnreachableError(f"{target} units would take {excess}; raise the tolerance")
    return rows


def output_slopes(network: Network) -> Floats:
    """Lipschitz constants of the output layer's own activations."""
    last = network.layers[-1]
    slopes = np.fmax(abs(last.slopes), 1.0)
    for row, units, _ in last.groups:
        if isinstance(row, Smooth):
            slopes[units] = row.lipschitz
    return slopes


def _output_gains(network: Network) -> Floats:
    return output_slopes(network)[:, None] * abs(network.layers[-1].weight)


def _errors(gains: Floats, row: list[Unit], target: str, share: float) -> tuple[list[float], int]:
    """An error for each unit, and how many are inexact: together those cost `share` apiece."""
    inexact = np.array([not unit.is_exact_in(target) for unit in row])
    if not inexact.any():
        return [1.0] * len(row), 0
    worst = np.maximum(gains.max(axis=0), 1e-100)
    errors = share * inexact.sum() / worst / max((gains @ (inexact / worst)).max(), 1.0)
    if not (errors[inexact] > _FINEST).all():
        raise TooFine
    caps = [0.25 if unit.is_smooth else max(-unit.lo, unit.hi) or 1.0 for unit in row]
    errors = np.minimum(errors, np.maximum(caps, _FINEST))
    return np.where(inexact, errors, 1.0).tolist(), int(inexact.sum())


def _estimated_sizes(
    network: Network, units: list[list[Unit]], target: str, budget: float
) -> list[float]:
    gains, sizes = _output_gains(network), []
    share = budget / max(sum(not unit.is_exact_in(target) for row in units for unit in row), 1)
    for layer, row in zip(network.layers[-2::-1], units[::-1], strict=True):
        errors, _ = _errors(gains, row, target, share)
        sizes.append(sum(estimated_units(u, target, e) for u, e in zip(row, errors, strict=True)))
        gains = (gains * [_steepest(unit) for unit in row]) @ abs(layer.weight)
    return sizes[::-1]


def _steepest(unit: Unit) -> float:
    if unit.is_smooth:
        return ACTIVATIONS[unit.activation].lipschitz
    return abs(unit.slope) if unit.hi <= 0 else max(abs(unit.slope), 1.0)


def _excess(network: Network, sizes: Sequence[float]) -> str:
    """The limit that hidden layers of these sizes pass, in words; empty if they pass none."""
    weights = sum(a * b for a, b in pairwise([len(network.inputs), *sizes, len(network.outputs)]))
    for size, limit, what in ((sum(sizes), MAX_UNITS, "units"), (weights, MAX_WEIGHTS, "weights")):
        if size > limit:
            return f"about {size:.2g} {what}, and the limit is {limit:,}"
    return ""


def _too_large(
    network: Network, units: list[list[Unit]], target: str, budget: float, sizes: list[float]
) -> str:
    message = f"{target} units would take {_excess(network, sizes)}"
    for _ in range(40):
        budget *= 4
        if not _excess(
            network, [1.2 * n for n in _estimated_sizes(network, units, target, budget)]
        ):
            return f"{message}; raise the tolerance to about {1.1 * budget:.2g}"
    return f"{message}; convert a smaller network"
