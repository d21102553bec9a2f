"""What a network should be good at, as the gadgets see it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netwright.constructions.fold import fold_price, radices_for

_MAX_PIECES = 2.0**60
_MAX_RADIX = 50_000


class Size(NamedTuple):
    """A cost in units, with carries at their price, and the layers taken."""

    units: float
    layers: float


IMPOSSIBLE = Size(math.inf, math.inf)


@dataclass(frozen=True)
class Style:
    """Prices, in switching units, and limits for one gadget.

    Attributes
    ----------
    epsilon
        The dtype's precision.
    layer_price, carry_price
        What one more layer, and one more always-active unit, is worth.
    layers
        The most that the gadget may take.
    radix, order
        The largest radix, where the layers allow it, and the highest order of a spline. Lower
        ones make a narrower network.
    precise
        Whether to spend units on rounding less.
    stray
        About how far the gadget's arguments will err.
    """

    epsilon: float
    layer_price: float = 0.0
    carry_price: float = 1.0
    layers: float = math.inf
    radix: float = math.inf
    order: int = 5
    precise: bool = False
    stray: float = 0.0

    def _level_price(self, carries: float, sharers: int) -> float:
        return carries * self.carry_price + self.layer_price / sharers

    def radices(
        self, size: float, error: float, carries: float, *, reserved: int = 0, sharers: int = 1
    ) -> tuple[int, ...] | None:
        """For a fold that errs by size/K² with K pieces; None if the layers do not allow it.

        The gadget needs `reserved` layers besides, and has `sharers` folds side by side.
        """
        pieces = math.sqrt(size / max(error, 1e-300)) * (1 + 1e-6)
        count = max(1, math.ceil(pieces)) if pieces < _MAX_PIECES else int(_MAX_PIECES)
        return self.radices_of(count, carries, reserved=reserved, sharers=sharers)

    def radices_of(
        self, pieces: int, carries: float, *, reserved: int = 0, sharers: int = 1
    ) -> tuple[int, ...] | None:
        if self.layers - reserved < (pieces > 1):
            return None
        price = self._level_price(carries, sharers)
        radices = radices_for(pieces, price, self.layers - reserved, self.radix)
        return radices if max(radices, default=0) <= _MAX_RADIX else None

    def size(self, radices: Sequence[int] | None, carries: float) -> Size:
        """A fold's size. One so fine that rounding rivals its error counts for more."""
        if radices is None:
            return IMPOSSIBLE
        units = max(fold_price(radices, carries * self.carry_price) - self.carry_price, 0.0)
        rounding = 60 * self.epsilon * float(math.prod(radices)) ** 2
        return Size(units * (1 + min(rounding, 10.0)), len(radices))

    def worth(self, size: Size) -> float:
        return size.units + self.layer_price * size.layers if size.units < math.inf else math.inf
