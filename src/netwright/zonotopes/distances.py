"""Distances between zonotopes, and between networks, bracketed with proof."""

import numbers
from dataclasses import dataclass

import numpy as np

from netwright.arguments import check_places, whole_number
from netwright.arrays import Floats, frozen_array
from netwright.errors import InputError
from netwright.network.network import Network
from netwright.rigor.interval import Interval, round_up
from netwright.verify.bounds.deviation import folding_error
from netwright.zonotopes.cones import MOST_DIMENSIONS, branch_and_bound
from netwright.zonotopes.folds import Folds
from netwright.zonotopes.plane import sweep
from netwright.zonotopes.transport import transport_bound
from netwright.zonotopes.units import Units
from netwright.zonotopes.witness import climb
from netwright.zonotopes.zonotope import Zonotope, check_pair, difference

_WORK = 1e8


@dataclass(frozen=True, eq=False)
class Distance:
    """The largest difference of two functions on the unit sphere lies in [`lower`, `upper`].

    Both ends are proved, rounding included. The difference at `direction` is at least `lower`.
    """

    lower: float
    upper: float
    direction: Floats


def hausdorff(first: Zonotope, second: Zonotope, *, rtol: float = 1e-3, seed: int = 0) -> Distance:
    """The Hausdorff distance, which is the largest difference of the support functions.

    In the plane the two ends differ only by rounding. Up to dimension 6, branch and bound works
    for about a second to bring them within `rtol`. Above that they may stay far apart.
    """
    check_pair(first, second, "first", "second")
    _check_search(rtol, seed)
    return Search([difference(first, second).merged()], seed).distance(rtol, _WORK)


def sphere_distance(
    first: Network, second: Network, *, rtol: float = 1e-3, seed: int = 0
) -> Distance:
    """The largest difference on the unit sphere, in any output, of two bias-free shallow networks.

    It is bracketed as in `hausdorff`. The bracket also covers the rounding of evaluating each
    network in its dtype. Inputs and outputs are matched by position, unless names contradict it.
    """
    Units.of(first, "first"), Units.of(second, "second")
    shapes = [(len(network.inputs), len(network.outputs)) for network in (first, second)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"first has (inputs, outputs) = {shapes[0]} but second has {shapes[1]}. "
            f"Give two networks of one shape."
        )
    check_places(second.inputs, first.inputs, "the input", "give both the same order of inputs")
    check_places(second.outputs, first.outputs, "the output", "give both the same order of outputs")
    _check_search(rtol, seed)
    return Search.between(first, second, seed).distance(rtol, _WORK)


class Search:
    """The largest size among some functions: a lower bound at once, an upper one on demand."""

    def __init__(self, functions: list[Folds], seed: int) -> None:
        self._functions = functions
        self._directions = [_start(folds, seed) for folds in functions]

    @staticmethod
    def between(first: Network, second: Network, seed: int) -> "Search":
        a, b = Units.of(first), Units.of(second)
        eps = max(float(np.finfo(network.dtype).eps) for network in (first, second))
        errors = a.evaluation_error(first.dtype) + b.evaluation_error(second.dtype)
        cube = Interval(np.zeros(len(first.inputs))).widen(1.0)
        errors = errors + folding_error(first, cube) + folding_error(second, cube)
        functions = []
        for output, error in enumerate(errors.tolist()):
            f = (a + -b).folds(output).merged(max(2 * eps, 2.0**-48))
            functions.append(Folds(f.generators, f.signs, f.linear, round_up(f.slack + error)))
        return Search(functions, seed)

    @property
    def lower(self) -> float:
        return max(map(_attained, self._functions, self._directions))

    def distance(self, rtol: float, work: float, enough: float = 0.0) -> Distance:
        """No effort goes into proving less than `enough`."""
        upper, work = 0.0, work / len(self._functions)
        for k, folds in enumerate(self._functions):
            target = max(upper, enough, self.lower) * (1 - 2.0**-20) - folds.slack
            bound, self._directions[k] = _bound(folds, self._directions[k], rtol, target, work)
            upper = float(np.maximum(upper, (bound + folds.slack) * (1 + 2.0**-50)))
        best = np.argmax(list(map(_attained, self._functions, self._directions)))
        return Distance(self.lower, upper, frozen_array(self._directions[best]))


def _start(folds: Folds, seed: int) -> Floats:
    if len(folds.linear) == 1:
        return np.array([1.0 if abs(folds(np.ones(1))) >= abs(folds(-np.ones(1))) else -1.0])
    return sweep(folds)[1] if len(folds.linear) == 2 else climb(folds, seed)


def _attained(folds: Folds, direction: Floats) -> float:
    return max((abs(float(folds(direction))) - folds.rounding - folds.slack) * (1 - 2.0**-50), 0.0)


def _bound(
    folds: Folds, direction: Floats, rtol: float, enough: float, work: float
) -> tuple[float, Floats]:
    seen = abs(float(folds(direction)))
    if len(direction) == 1:
        return seen + 2 * folds.rounding, direction
    if len(direction) == 2:
        return sweep(folds)[0], direction
    bound = transport_bound(folds)
    if len(direction) > MOST_DIMENSIONS or bound <= max(enough, seen * (1 + rtol)):
        return bound, direction
    sharper, direction = branch_and_bound(folds, direction, rtol=rtol, enough=enough, work=work)
    return min(bound, sharper), direction


def _check_search(rtol: float, seed: int) -> None:
    if not isinstance(rtol, numbers.Real) or not 0 <= rtol <= 1:
        raise InputError(f"rtol must be a number from 0 to 1, not {rtol!r:.40}.")
    whole_number(seed, "seed")
