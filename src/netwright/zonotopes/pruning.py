"""Fewer units, with a proved bound on the error."""

import math
from dataclasses import dataclass
from itertools import chain

import numpy as np

from netwright.arguments import checked_tolerance, whole_number
from netwright.arrays import frozen_array
from netwright.errors import InputError
from netwright.network.network import Network
from netwright.zonotopes.candidates import by_magnitude, candidates
from netwright.zonotopes.distances import Distance, DistanceSearch
from netwright.zonotopes.networks import Units

_MOST_UNITS = 10_000
_RTOL, _WORK = 1e-2, 3e7  # of branch and bound, for each candidate


@dataclass(frozen=True, eq=False)
class Pruned:
    """Every output of `network` is within `error_bound`·‖x‖₂ of the original's, at every x.

    The bound is proved for the weights as stored. It also covers evaluating both networks in
    their dtype, in any order of summation: at ‖x‖₂ = 1, and elsewhere if nothing overflows or
    underflows. It is no claim about a formula on a box, so `network` gains no certificate.

    Attributes
    ----------
    error
        The bracket around the largest error on the unit sphere, and where it was seen.
    magnitude_error
        The same for magnitude pruning to the width that was asked for, or found for `tol`.
    """

    network: Network
    error: Distance
    magnitude_error: Distance

    @property
    def error_bound(self) -> float:
        """The upper end of `error`. It is 0 only if `network` is the original itself."""
        return self.error.upper


def prune(
    network: Network, width: int | None = None, *, tol: float | None = None, seed: int = 0
) -> Pruned:
    """Narrow a bias-free network of one hidden layer to `width` units, or as far as `tol` allows.

    Generators are merged, selected and refitted, and each result is bounded with proof. Magnitude
    pruning is a candidate too, and the winner's bound is never above its bound; for a given
    `width`, nor is the error seen. For `tol` the width is found by bisection, so it is small but
    need not be the least. A network that need not or cannot be narrowed comes back itself, with
    the bound 0.
    """
    Units.of(network)
    if network.source and any(each.bias.any() for each in network.source.radii or ()):
        raise InputError(
            "`network` must have no biases, and the shifts in its model cancel only up to "
            "rounding; export the model without them, or prune `Network(network.layers)`"
        )
    if (width is None) == (tol is None):
        raise InputError("give either `width`, the units to keep, or `tol`, the error to allow")
    if network.width > _MOST_UNITS:
        raise InputError(
            f"`network` has {network.width:,} units, and at most {_MOST_UNITS:,} can be pruned; "
            f"prune it in parts, whose bounds add"
        )
    seed = whole_number(seed, "`seed`")
    if tol is None:
        return _to_width(network, whole_number(width, "`width`"), seed)
    return _to_tolerance(network, checked_tolerance(tol), seed)


def _to_width(network: Network, width: int, seed: int, tol: float = math.inf) -> Pruned:
    if width >= network.width:
        zero = Distance(0.0, 0.0, frozen_array(np.eye(1, len(network.inputs))[0]))
        return Pruned(network, zero, zero)
    plain = by_magnitude(network, width)
    baseline = DistanceSearch.between(network, plain, seed).distance(_RTOL, _WORK)
    best = Pruned(plain, baseline, baseline)
    tried = [(DistanceSearch.between(network, c, seed), c) for c in candidates(network, width)]
    for search, candidate in sorted(tried, key=lambda pair: pair[0].lower):
        if search.lower > min(baseline.lower, _middle(best.error)):
            break
        error = search.distance(_RTOL, _WORK)
        no_worse = error.lower <= baseline.lower and error.upper < baseline.upper
        if no_worse and error.upper <= tol and _middle(error) < _middle(best.error):
            best = Pruned(candidate, error, baseline)
    return best


def _middle(error: Distance) -> float:
    """The geometric mean of a bracket's ends, which weighs the error seen and the bound alike."""
    return math.sqrt(max(error.lower, 1e-3 * error.upper)) * math.sqrt(error.upper)


def _to_tolerance(network: Network, tol: float, seed: int) -> Pruned:
    failed, width, best = -1, network.width, None
    while width - failed > 1:
        middle = (failed + width) // 2
        for candidate in chain(candidates(network, middle), [by_magnitude(network, middle)]):
            search = DistanceSearch.between(network, candidate, seed)
            if search.lower <= tol and (error := search.distance(_RTOL, _WORK, tol)).upper <= tol:
                width, best = candidate.width, (candidate, error)
                break
        else:
            failed = middle
    result = _to_width(network, width, seed, tol)
    if best and result.error_bound > tol:
        return Pruned(*best, result.magnitude_error)
    return result
