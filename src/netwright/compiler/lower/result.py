"""Counts of linear pieces, kinks and regions, and the units that they force at each depth."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
from flint import arb, fmpz

from netwright.arguments import whole_number
from netwright.arrays import Floats
from netwright.checker.intervals import precision

Norm: TypeAlias = Literal["sup", "l2", "l1"]
Line: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]
Argument: TypeAlias = Literal["pieces", "kinks", "volume"]

ARGUMENT_WORDS: dict[Argument, str] = {
    "pieces": "the pieces along a line",
    "kinks": "the kinks of both signs",
    "volume": "the volume of linear regions",
}

_RANKED_DIMENSION, _RANKED_UNITS = 4, 64  # past these, counting by rank would take too long
_SLACK = 1 + 1e-9  # far above the rounding of a few thousand sums and products of positive terms


@dataclass(frozen=True)
class Regions:
    """On an affine slice of this `dimension`, a network has at least 2^`log2_count` regions."""

    dimension: int
    log2_count: float

    def units_at_least(self, depth: int) -> int:
        """The fewest units that give so many regions in at most `depth` hidden layers."""
        units = self.switching_at_least(depth)
        if self.dimension > _RANKED_DIMENSION or not 0 < units <= _RANKED_UNITS:
            return units
        limit = 32 * math.ceil(1.5 * units / 32)
        counts = _most_regions(self.dimension, min(depth, limit), limit)[-1]
        return max(units, int((counts * _SLACK < 2.0**self.log2_count).sum()))

    def switching_at_least(self, depth: int) -> int:
        """The same for the units that switch, beside any number of others.

        On each region of the earlier layers, n such units of a layer switch on n hyperplanes.
        They cut it into at most S(n) = Σ C(n, j) parts, the sum being over j <= `dimension`.
        S(n)/2ⁿ is the tail of a negative binomial distribution, so S is log-concave. The product
        over the layers is therefore largest when they differ by at most one unit.
        """
        layers = min(checked_depth(depth), int(self.log2_count) + 1)  # a unit can double the count

        @cache
        def log_parts(units: int) -> Any:
            term = parts = arb(1)
            for j in range(min(units, self.dimension)):
                term = term * (units - j) / (j + 1)
                parts += term
            return parts.log()

        def may_do(narrow: int, wider: int = 0) -> bool:
            most = (layers - wider) * log_parts(narrow) + wider * log_parts(narrow + 1)
            return not most < arb(self.log2_count) * arb(2).log()

        with precision():
            if may_do(0):
                return 0
            few = least_count(may_do) - 1
            return layers * few + bisect_left(range(layers), True, key=lambda k: may_do(few, k))


@lru_cache(maxsize=1024)
def _most_regions(dimension: int, depth: int, limit: int) -> Floats:
    """Entry (r, u) bounds the regions of at most `depth` layers and u units, in r dimensions.

    A first layer of n units makes at most Σ C(n, j) regions, for j <= r. At most C(n, j) of them
    have exactly j units off, and the layer maps each of those into min(r, n − j) dimensions, which
    is all that the later layers can cut. Fewer dimensions give no more regions, so the total is
    largest if the regions are those with the fewest units off.

    The n units are all those of the layer. One that is always on cuts nothing but adds to the rank,
    so this is no bound on the units that switch.

    References
    ----------
    Serra, Tjandraatmadja and Ramalingam (2018), Bounding and counting linear regions of deep neural
    networks, which has this count for given widths.
    """
    if depth == 0:
        return np.ones((dimension + 1, limit + 1))
    later = _most_regions(dimension, depth - 1, limit)
    if depth > 1 and later is _most_regions(dimension, depth - 2, limit):
        return later
    widths = np.arange(1, limit + 1)
    left = np.arange(limit + 1)[:, None] - widths
    most = later.copy()
    for r in range(1, dimension + 1):
        total = np.zeros(left.shape)
        for j in range(r + 1):
            patterns = np.array([math.comb(n, j) for n in widths.tolist()], np.float64)
            total += patterns * later[np.clip(widths - j, 0, r), left.clip(0)]
        most[r] = np.maximum(most[r], (total * (left >= 0)).max(axis=1))
    return later if (most == later).all() else np.maximum.accumulate(most)


@dataclass(frozen=True)
class LowerBound:
    """What every ReLU network within `tol` must have.

    Attributes
    ----------
    pieces
        It has at least so many linear pieces on a line, as has every continuous piecewise-linear
        function within `tol`.
    norm
        "sup" is the largest error on the domain. "l2" is the root mean square and "l1" the mean
        absolute error, under the uniform probability measure on the domain.
    output
        The index of the formula that needs these pieces.
    line
        The ends of a segment, in the order of the inputs. In the sup norm the pieces lie on it;
        in the others, on some line parallel to it.
    kinks
        The kinks of one output at which its slope rises along one line, plus those at which it
        falls along another. With one hidden layer, each is a unit of its own.
    regions
        Counts of linear regions, each with the `dimension` of the slice that holds them and their
        `log2_count`. They are proved for the sup norm, in two variables or more.
    """

    pieces: int
    tol: float
    norm: Norm
    output: int
    line: Line
    kinks: int = 0
    regions: tuple[Regions, ...] = ()

    def units_at_least(self, depth: int) -> int:
        """The fewest units of any ReLU network within `tol` that has at most `depth` hidden layers.

        It is the best that any of the arguments gives. The network is evaluated in exact
        arithmetic, and its weights may be any reals. Each layer reads only the one before.
        """
        return max(self._units(checked_depth(depth)).values())

    def switching_at_least(self, depth: int) -> int:
        """The same for the units that switch on the domain, which may be fewer than all.

        It also bounds the ReLUs of a network with skip connections.
        """
        units = self._units(checked_depth(depth))
        by_volume = (each.switching_at_least(depth) for each in self.regions)
        return max(units["pieces"], units["kinks"], *by_volume)

    def argument(self, depth: int) -> Argument:
        """Which argument gives `units_at_least`: "pieces", "kinks" or "volume"."""
        units = self._units(checked_depth(depth))
        return max(units, key=units.__getitem__)

    def _units(self, depth: int) -> dict[Argument, int]:
        return {
            "pieces": _units_for_pieces(self.pieces, depth),
            "kinks": self.kinks if depth == 1 else 0,
            "volume": max((each.units_at_least(depth) for each in self.regions), default=0),
        }


def _units_for_pieces(pieces: int, depth: int) -> int:
    """On each piece that the earlier layers leave of a line, a unit changes sign at most once.

    So layers of n₁, n₂, ... units give at most Π(nₗ + 1) pieces, and for a given total that product
    is largest when the layers differ by at most one unit.

    References
    ----------
    Venturi (2021), Theorem 1.6; Wu (2024), Deep Neural Networks, Theorem 2.
    """
    layers = min(depth, pieces.bit_length())
    factor = int(fmpz(pieces).root(layers))
    wider = 0
    while (factor + 1) ** wider * factor ** (layers - wider) < pieces:
        wider += 1
    return layers * (factor - 1) + wider


def least_count(suffices: Callable[[int], bool]) -> int:
    """A count from 1 up that suffices, where one fewer is 0 or has been seen not to."""
    few, enough = 0, 1
    while not suffices(enough):
        few, enough = enough, 16 * enough
    while enough - few > 1:
        middle = (few + enough) // 2
        few, enough = (few, middle) if suffices(middle) else (middle, enough)
    return enough


def checked_depth(depth: object) -> int:
    return whole_number(depth, "the depth", 1)
