"""Bias-free networks of one hidden layer, to and from differences of zonotopes.

A unit of slope s left of zero is σ(z) = (1 - s)/2·|z| + (1 + s)/2·z. Its even part gives a
generator, and its odd part moves the centre.
"""

import itertools
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from netwright.arguments import whole_number
from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.network.activations import ACTIVATIONS, Hinge
from netwright.network.network import Layer, Network, check_network
from netwright.rigor.roundoff import dot_error, gamma, quiet, round_up, unit_roundoff
from netwright.zonotopes.support import LARGEST, SupportDifference, lengths, normalised
from netwright.zonotopes.zonotope import Zonotope, check_pair, difference

_HINGES = {name: row.left for name, row in ACTIVATIONS.items() if isinstance(row, Hinge)}
_NAMES = {slope: name for name, slope in _HINGES.items()}  # None stands for any other slope


@dataclass(frozen=True, eq=False)
class Units:
    """Σᵢ outer[i]·σᵢ(inner[i]·x), with shapes (units, outputs) and (units, inputs), in float64."""

    inner: Floats
    outer: Floats
    slopes: Floats

    @staticmethod
    def of(network: Network, name: str = "network") -> "Units":
        if not isinstance(network, Network):
            raise InputError(f"`{name}` must be a Network, not {network!r:.40}")
        check_network(network)
        if network.depth != 1:
            raise InputError(f"`{name}` must have one hidden layer, not {network.depth}")
        hidden, last = network.layers
        if np.isnan(hidden.slopes).any():
            raise InputError(
                f"`{name}` must have only units of two lines ({', '.join(_HINGES)}), "
                f"not {', '.join(sorted(hidden.names))}"
            )
        if last.activation != "identity":
            raise InputError(f"`{name}` must have no activation on its outputs; take it off first")
        if hidden.bias.any() or last.bias.any():
            raise InputError(
                f"`{name}` must have no biases; make the hidden ones the weights of one more "
                f"input, which is 1, and add those of the outputs afterwards"
            )
        inner, outer = hidden.weight.astype(np.float64), last.weight.T.astype(np.float64)
        units = Units(inner, outer, hidden.slopes)
        if not units.reach <= largest_reach(network.dtype):
            raise InputError(f"`{name}` has weights so large that its sums may overflow; scale it")
        return units

    @property
    @quiet
    def reach(self) -> float:
        """A crude bound on every weight, and on every value met at a point of the sphere."""
        inner, outer = abs(self.inner).sum(axis=1), abs(self.outer).max(axis=1)
        return float(((1 + inner) * (1 + outer) * (1 + abs(self.slopes))).sum())

    @property
    def sizes(self) -> Floats:
        """The largest size of each unit's term on the sphere; shape (units, outputs)."""
        return abs(self.outer) * (np.maximum(abs(self.slopes), 1) * lengths(self.inner))[:, None]

    @property
    def even(self) -> Floats:
        """The coefficients of |inner[i]·x|; shape (units, outputs)."""
        return self.outer * ((1 - self.slopes) / 2)[:, None]

    @property
    def odd(self) -> Floats:
        """The coefficients of inner[i]·x; shape (units, outputs)."""
        return self.outer * ((1 + self.slopes) / 2)[:, None]

    def __add__(self, other: "Units") -> "Units":
        return Units(
            np.vstack([self.inner, other.inner]),
            np.vstack([self.outer, other.outer]),
            np.hstack([self.slopes, other.slopes]),
        )

    def __neg__(self) -> "Units":
        return Units(self.inner, -self.outer, self.slopes)

    def support_difference(self, output: int) -> SupportDifference:
        even, odd = self.even[:, output], self.odd[:, output]
        slack = dot_error(len(even)) * float(self.sizes[:, output].sum()) + 1e-300 * self.reach
        return SupportDifference(
            abs(even)[:, None] * self.inner, np.sign(even), odd @ self.inner, slack
        )

    def evaluation_error(self, dtype: np.dtype[np.floating]) -> Floats:
        """Bound each output's rounding at ‖x‖ ≤ 1, in any order, subnormals flushed or not."""
        info, (count, inputs) = np.finfo(dtype), self.inner.shape
        roundings = count + inputs + 4
        if roundings * unit_roundoff(dtype) > 0.25:
            raise InputError(f"the network has too many units to bound in {dtype}; use float64")
        flushed = 8 * (inputs + 2) * float(info.tiny) * self.reach
        errors: Floats = gamma(roundings, dtype) * self.sizes.sum(axis=0) + flushed
        return round_up(errors)

    def network(self, dtype: np.dtype[np.floating]) -> Network:
        names = tuple(_NAMES.get(slope, _NAMES[None]) for slope in self.slopes.tolist())
        inner, outer = self.inner.astype(dtype), self.outer.T.astype(dtype)
        hidden = Layer(inner, np.zeros(len(inner), dtype), names, slope=self.slopes)
        return Network((hidden, Layer(outer, np.zeros(len(outer), dtype), "identity")))


def largest_reach(dtype: np.dtype[np.floating]) -> float:
    return min(LARGEST, float(np.finfo(dtype).max) / 16)


# Make units for a given even part, and face them towards a given linear part.


def kinked(directions: Floats, even: Floats, slope: float) -> Units:
    """Units of one slope whose even part is Σ even[i]·|directions[i]·x|."""
    return Units(directions, even * (2 / (1 - slope)), np.full(len(even), slope))


def straight(directions: Floats, outer: Floats, slope: float) -> Units:
    """Σ outer[i]·(directions[i]·x) as pairs σ(z) - σ(-z), or else as identity units."""
    if abs(slope) == 1:
        return Units(directions, outer, np.ones(len(outer)))
    half = Units(directions, outer / (1 + slope), np.full(len(outer), slope))
    return half + Units(-directions, -half.outer, half.slopes)


def turned(units: Units, linear: Floats) -> Units:
    """Flip units, which keeps their even part, towards a linear part of shape (outputs, inputs).

    The best flips solve a subset-sum problem. These are greedy.
    """
    inner, odd = units.inner.copy(), units.odd
    miss = linear - odd.T @ inner
    squares = np.square(lengths(inner) * lengths(odd))
    for _ in range(2 * len(inner)):
        changes = ((inner @ miss.T) * odd).sum(axis=1) + squares
        if changes[k := changes.argmin()] >= -1e-9 * squares[k]:
            break
        miss += 2 * np.outer(odd[k], inner[k])
        inner[k] *= -1
    return Units(inner, units.outer, units.slopes)


# From a network to a difference of zonotopes, and back.

_MOST_TRIED = 12  # generators, up to which every choice of flips is tried


def from_network(network: Network, output: int | None = None) -> tuple[Zonotope, Zonotope]:
    """Zonotopes (plus, minus) with network(x) = plus.support(x) - minus.support(x), up to rounding.

    The network has one hidden layer of relu, leaky_relu, abs or identity units, and no biases.
    Each unit with a kink gives one generator, and its linear part moves the centre. `output`
    numbers the output from 0, if there are several.

    References
    ----------
    Venturi (2021), section 5.1.
    """
    units, count = Units.of(network), len(network.outputs)
    if output is None and count > 1:
        raise InputError(f"`network` has {count} outputs; choose one, as in `output=0`")
    k = 0 if output is None else whole_number(output, "`output`", 0, count - 1)
    function, odd = units.support_difference(k), units.odd[:, k]
    bent, below = function.generators.any(axis=1), function.signs < 0
    return (
        Zonotope(function.generators[bent & ~below], odd[~below] @ units.inner[~below]),
        Zonotope(function.generators[bent & below], -odd[below] @ units.inner[below]),
    )


def to_network(
    plus: Zonotope,
    minus: Zonotope | None = None,
    *,
    activation: str = "relu",
    slope: float | None = None,
) -> Network:
    """The float64 network that computes plus.support(x) - minus.support(x), up to rounding.

    `activation` is "relu", "abs", or "leaky_relu" with a `slope`. Parallel generators share a
    unit. A linear part that the units do not bring along costs at most two more, or one identity
    unit beside "abs". A network of one activation comes back from `from_network` no wider.
    """
    if minus is None:
        check_pair(plus, plus, "`plus`", "`plus`")
        minus = Zonotope(np.zeros((0, plus.dimension)))
    check_pair(plus, minus, "`plus`", "`minus`")
    slope = _checked_slope(activation, slope)
    whole = difference(plus, minus)
    function = whole.merged()
    units = kinked(function.generators, function.signs[:, None], slope)
    negligible = whole.rounding * max(1.0, abs((1 + slope) / (1 - slope)))
    choices = (
        _completed(u, function.linear, slope, negligible) for u in _flips(units, function.linear)
    )
    return min(choices, key=lambda choice: len(choice.inner)).network(np.dtype(np.float64))


def _flips(units: Units, linear: Floats) -> Iterator[Units]:
    """Ways to face the units that may bring `linear` along."""
    yield units
    terms = units.odd * units.inner
    if not terms.any():
        return
    if len(terms) <= _MOST_TRIED:
        every = np.array(list(itertools.product((1.0, -1.0), repeat=len(terms))))
        signs = every[lengths(every @ terms - linear).argmin()]
        yield replace(units, inner=units.inner * signs[:, None])
    shares = np.linalg.lstsq(terms.T, linear)[0]
    yield replace(units, inner=units.inner * np.where(shares < 0, -1.0, 1.0)[:, None])
    yield turned(units, linear[None])


def _completed(units: Units, linear: Floats, slope: float, negligible: float) -> Units:
    miss = linear - units.odd[:, 0] @ units.inner
    if lengths(miss) <= negligible:
        return units
    axes = normalised(units.inner)
    along = axes @ miss
    across = lengths(miss - along[:, None] * axes)
    if slope == -1 or across.min(initial=np.inf) > negligible:
        return units + straight(miss[None], np.ones((1, 1)), slope)
    k = across.argmin()  # this unit serves as one half of the pair
    share, outer = along[k] / lengths(units.inner[k]) / (1 + slope), units.outer.copy()
    outer[k] += share
    return replace(units, outer=outer) + Units(
        -units.inner[[k]], np.array([[-share]]), np.array([slope])
    )


def _checked_slope(activation: str, slope: float | None) -> float:
    kinked_names = [name for name, left in _HINGES.items() if left != 1]
    if not isinstance(activation, str) or activation not in kinked_names:
        raise InputError(
            f"`activation` must be one of {', '.join(kinked_names)}, not {activation!r:.40}"
        )
    if (left := _HINGES[activation]) is not None:
        if slope is not None:
            raise InputError(f"{activation} has a slope of its own; leave out `slope`")
        return left
    if not isinstance(slope, numbers.Real) or not -1e6 <= float(slope) <= 1e6 or slope == 1:
        raise InputError(f"`slope` must be a number within ±1e6 other than 1, not {slope!r:.40}")
    return float(slope)
