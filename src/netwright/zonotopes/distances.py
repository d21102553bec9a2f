"""Distances between zonotopes, and between networks, bracketed with proof."""

import numbers
from dataclasses import dataclass

import numpy as np

from netwright.arguments import check_places, whole_number
from netwright.arrays import Floats, frozen_array
from netwright.errors import InputError
from netwright.network.network import Network
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import round_up
from netwright.verify.bounds.deviation import folding_error
from netwright.zonotopes.bounds import MOST_DIMENSIONS, branch_and_bound, sweep, transport_bound
from netwright.zonotopes.networks import Units
from netwright.zonotopes.support import SupportDifference, lengths, normalised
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
    check_pair(first, second, "`first`", "`second`")
    _check_search(rtol, seed)
    return DistanceSearch([difference(first, second).merged()], seed).distance(rtol, _WORK)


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
            f"`first` has (inputs, outputs) = {shapes[0]} but `second` has {shapes[1]}; "
            f"give two networks of one shape"
        )
    check_places(second.inputs, first.inputs, "the input", "give both the same order of inputs")
    check_places(second.outputs, first.outputs, "the output", "give both the same order of outputs")
    _check_search(rtol, seed)
    return DistanceSearch.between(first, second, seed).distance(rtol, _WORK)


class DistanceSearch:
    """The largest size among some functions: a lower bound at once, an upper one on demand."""

    def __init__(self, functions: list[SupportDifference], seed: int) -> None:
        self._functions = functions
        self._directions = [_start(function, seed) for function in functions]

    @staticmethod
    def between(first: Network, second: Network, seed: int) -> "DistanceSearch":
        a, b = Units.of(first), Units.of(second)
        eps = max(float(np.finfo(network.dtype).eps) for network in (first, second))
        errors = a.evaluation_error(first.dtype) + b.evaluation_error(second.dtype)
        cube = Interval(np.zeros(len(first.inputs))).widen(1.0)
        errors = errors + folding_error(first, cube) + folding_error(second, cube)
        functions = []
        for output, error in enumerate(errors.tolist()):
            f = (a + -b).support_difference(output).merged(max(2 * eps, 2.0**-48))
            functions.append(
                SupportDifference(f.generators, f.signs, f.linear, round_up(f.slack + error))
            )
        return DistanceSearch(functions, seed)

    @property
    def lower(self) -> float:
        return max(map(_attained, self._functions, self._directions))

    def distance(self, rtol: float, work: float, enough: float = 0.0) -> Distance:
        """No effort goes into proving less than `enough`."""
        upper, work = 0.0, work / len(self._functions)
        for k, function in enumerate(self._functions):
            target = max(upper, enough, self.lower) * (1 - 2.0**-20) - function.slack
            bound, self._directions[k] = _bound(function, self._directions[k], rtol, target, work)
            upper = float(np.maximum(upper, (bound + function.slack) * (1 + 2.0**-50)))
        best = np.argmax(list(map(_attained, self._functions, self._directions)))
        return Distance(self.lower, upper, frozen_array(self._directions[best]))


def _start(function: SupportDifference, seed: int) -> Floats:
    if len(function.linear) == 1:
        return np.array([1.0 if abs(function(np.ones(1))) >= abs(function(-np.ones(1))) else -1.0])
    return sweep(function)[1] if len(function.linear) == 2 else climb(function, seed)


def _attained(function: SupportDifference, direction: Floats) -> float:
    return max(
        (abs(float(function(direction))) - function.rounding - function.slack) * (1 - 2.0**-50), 0.0
    )


def _bound(
    function: SupportDifference, direction: Floats, rtol: float, enough: float, work: float
) -> tuple[float, Floats]:
    seen = abs(float(function(direction)))
    if len(direction) == 1:
        return seen + 2 * function.rounding, direction
    if len(direction) == 2:
        return sweep(function)[0], direction
    bound = transport_bound(function)
    if len(direction) > MOST_DIMENSIONS or bound <= max(enough, seen * (1 + rtol)):
        return bound, direction
    sharper, direction = branch_and_bound(function, direction, rtol=rtol, enough=enough, work=work)
    return min(bound, sharper), direction


def _check_search(rtol: float, seed: int) -> None:
    if not isinstance(rtol, numbers.Real) or not 0 <= rtol <= 1:
        raise InputError(f"`rtol` must be a number from 0 to 1, not {rtol!r:.40}")
    whole_number(seed, "`seed`")


# Look for the direction in which a difference of support functions is largest. A heuristic.

_CLIMBERS = 16  # for each sign
_STEPS = np.geomspace(1.5, 2e-3, 80)


def climb(function: SupportDifference, seed: int) -> Floats:
    """Climb along the sphere, with shrinking steps, from the best of many starts."""
    random = np.random.default_rng(seed)
    rows, linear = function.generators / function.mass, function.linear / function.mass
    signed, scaled = function.signs[:, None] * rows, SupportDifference(rows, function.signs, linear)
    longest = rows[np.argsort(-lengths(rows))[:128]]
    starts = np.vstack([random.standard_normal((256, len(linear))), longest, linear])
    starts = normalised(starts[starts.any(axis=1)])
    starts = np.vstack([starts, -starts])
    order = np.argsort(scaled(starts))
    x = starts[np.hstack([order[:_CLIMBERS], order[-_CLIMBERS:]])]
    senses = np.repeat([-1.0, 1.0], _CLIMBERS)[:, None]
    best, direction, heading = -1.0, x[0], np.zeros_like(x)
    for step in _STEPS:
        slopes = np.sign(x @ rows.T) @ signed + linear
        values = (slopes * x).sum(axis=1, keepdims=True)
        if abs(values).max() > best:
            best, direction = abs(values).max(), x[abs(values).argmax()]
        heading = heading / 2 + senses * (slopes - values * x)
        heading -= (heading * x).sum(axis=1, keepdims=True) * x
        x = x + step * heading / (np.linalg.norm(heading, axis=1, keepdims=True) + 1e-150)
        x /= np.linalg.norm(x, axis=1, keepdims=True)
    for _ in range(20):  # a local maximum inside a linear piece lies along its gradient
        slope = np.sign(rows @ direction) @ signed + linear
        trial = normalised(slope) * np.sign(slope @ direction)
        if abs(scaled(trial)) <= abs(scaled(direction)):
            break
        direction = trial
    return np.array(direction)
