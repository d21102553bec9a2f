"""What every gadget offers to planning, and how it becomes a step of the proof.

`Gadget.estimate`, `demands` and `estimate_gains` may rest on samples. `design` only chooses the
parameters of a rule in `checker.steps`, so no estimate can enter a bound.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import Signal
from netwright.checker.gadgets.splines import Modulus
from netwright.checker.steps import Gains
from netwright.checker.untrusted import Record
from netwright.compiler.algebra import Pair, SignedRanges
from netwright.compiler.witness import Witness
from netwright.constructions.fold import even_radices, fold_price, pieces_of, radices_for
from netwright.formula.expr import Expr
from netwright.rigor.conversion import to_checker
from netwright.rigor.interval import Interval

_MAX_PIECES = 2.0**60
_MAX_RADIX = 50_000
_NEGLIGIBLE = 1e-100  # a range this small comes of outward rounding


class Estimate(NamedTuple):
    """About what a gadget will cost: units, with carries at their price, and layers."""

    units: float
    layers: float


IMPOSSIBLE = Estimate(math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Profile:
    """How many times its allowance a gadget may err, where its argument lies between `edges`."""

    edges: Floats
    multiples: Floats

    def on(self, knots: Floats) -> Floats:
        """The least multiple on each piece."""
        return -Modulus(self.edges, -self.multiples).steepest(knots[:-1], knots[1:])


class LayerPrices(NamedTuple):
    """The carries that the rest of a network saves for each layer by which a gadget stays `below`
    the number `planned`, and adds for each one `above`."""

    planned: int
    below: float
    above: float

    def of(self, layers: float) -> float:
        return (layers - self.planned) * (self.above if layers > self.planned else self.below)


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
    flats
        How many holders of each square are hinges too. Each gives more pieces for no more units.
    precise
        Whether to spend units on rounding less.
    stray
        About how far the gadget's arguments will err.
    prices
        What its layers cost the rest of the network, once that is scheduled.
    profile
        Where it may err more than elsewhere, if it `is_local`.
    """

    epsilon: float
    layer_price: float = 0.0
    carry_price: float = 1.0
    layers: float = math.inf
    radix: float = math.inf
    order: int = 5
    flats: int = 0
    precise: bool = False
    stray: float = 0.0
    prices: LayerPrices | None = None
    profile: Profile | None = None

    def _level_price(self, carries: float, sharers: int) -> float:
        return carries * self.carry_price + self.layer_price / sharers

    def radices(
        self,
        size: float,
        error: float,
        carries: float,
        *,
        reserved: int = 0,
        sharers: int = 1,
        is_square: bool = True,
    ) -> tuple[int, ...] | None:
        """For a fold that errs by size/K² with K pieces; None if the layers do not allow it.

        The gadget needs `reserved` layers besides, and has `sharers` folds side by side.
        """
        pieces = math.sqrt(size / max(error, 1e-300)) * (1 + 1e-6)
        count = max(1, math.ceil(pieces)) if pieces < _MAX_PIECES else int(_MAX_PIECES)
        flats = self.flats if is_square else 0
        return self.radices_of(count, carries, reserved=reserved, sharers=sharers, flats=flats)

    def pieces(self, radices: tuple[int, ...]) -> int:
        """Those of a square."""
        return pieces_of(radices, self.flats)

    def radices_of(
        self, pieces: int, carries: float, *, reserved: int = 0, sharers: int = 1, flats: int = 0
    ) -> tuple[int, ...] | None:
        if self.layers - reserved < (pieces > 1):
            return None
        price = self._level_price(carries, sharers)
        radices = radices_for(pieces, price, self.layers - reserved, self.radix, flats)
        if radices and (prices := self.prices):
            near = prices.planned - reserved
            counts = {len(radices), near - 1, near, near + 1}
            radices = min(
                (
                    even_radices(pieces, n, flats)
                    for n in sorted(counts)
                    if 0 < n <= (pieces - 1).bit_length()
                ),
                key=lambda r: (
                    fold_price(r, price) + prices.of(len(r) + reserved) / sharers,
                    -pieces_of(r, flats),
                ),
            )
        return radices if max(radices, default=0) <= _MAX_RADIX else None

    def size(self, radices: Sequence[int] | None, carries: float) -> Estimate:
        """A fold's size. One so fine that rounding rivals its error counts for more."""
        if radices is None:
            return IMPOSSIBLE
        units = max(fold_price(radices, carries * self.carry_price) - self.carry_price, 0.0)
        rounding = 60 * self.epsilon * float(math.prod(radices)) ** 2
        return Estimate(units * (1 + min(rounding, 10.0)), len(radices))

    def worth(self, size: Estimate) -> float:
        if not size.units < math.inf:
            return math.inf
        rest = self.prices.of(size.layers) if self.prices else 0.0
        return size.units + self.layer_price * size.layers + rest


class Unbuildable(Exception):
    """A gadget that looked possible in planning is not; the planner tries without it."""

    def __init__(self, gadget: "Gadget") -> None:
        super().__init__(gadget.label)
        self.gadget = gadget


class Gadget(ABC):
    """One way to compute `node` from `args`, which equals a function g of them."""

    is_exact: ClassVar[bool] = False  # whether its error is all rounding, whatever it is allowed
    is_affine: ClassVar[bool] = False
    is_local: ClassVar[bool] = False  # whether its error may vary along its one argument
    is_risky: ClassVar[bool] = False  # whether a plan that misses its bound is redone without it
    divisor: Expr | None = None  # its last argument, if it carries that through its layers
    gains: Gains  # those of its lemma, where they are known before it is designed
    mentions: tuple[Expr, ...] = ()  # the other nodes that its step names
    equations: tuple[Pair, ...] = ()  # what its step needs to be shown beforehand

    def __init__(self, node: Expr, args: Sequence[Expr], ranges: SignedRanges) -> None:
        self.node, self.args, self.ranges = node, tuple(args), ranges

    @property
    def label(self) -> tuple[str, Expr, tuple[Expr, ...]]:
        return type(self).__name__, self.node, self.args

    @abstractmethod
    def estimate(self, error: float, style: Style) -> Estimate:
        """About what it takes to reach `error` within the style's layers."""

    def demands(self, error: float) -> list[float]:
        """About how far each argument may err, for `error` in the result."""
        spans = [Interval(*self.ranges.seen(arg)) for arg in self.args]
        gains = self.estimate_gains(spans, [np.zeros(())] * len(spans))
        return [error / max(float(gain), 1e-300) for gain in gains]

    def estimate_gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        """About what the gains of its lemma will be."""
        return self.gains([to_checker(value) for value in self.felt(values, errors)], errors)

    def felt(self, values: list[Interval], errors: list[Floats]) -> list[Interval]:
        """The values of the arguments on which to estimate gains.

        A node that is the same on every sample, as behind an idle ReLU, shows no slope there. Yet
        errors can wake it, so it is judged on the proved ranges and as far as the errors reach.
        """
        lo, hi = self.ranges.seen(self.node)
        if lo < hi or not values:
            return values
        return [self.span(k).widen(error) for k, error in enumerate(errors)]

    def share(self, values: list[Interval], signals: list[Interval]) -> Floats | float:
        """The share of its error that it makes within `values`, if built on `signals`' ranges."""
        return 1.0

    def span(self, k: int) -> Interval:
        """The proved range of argument k."""
        return self.ranges.tight(self.args[k])

    def spans(self) -> list[Interval]:
        """The ranges of the arguments on which its step relies."""
        return [self.span(k) for k in range(len(self.args))]

    def prove_ranges(self) -> None:
        """Find all the ranges on which its step relies, which adds their proofs to `ranges`."""
        self.spans()

    def extent(self) -> tuple[float, float]:
        """About the range of the node. One that is 0 on every sample has its proved range."""
        (lo, hi), span = self.ranges.seen(self.node), self.ranges.of(self.node)
        if lo or hi:
            return lo, hi
        return 0.0, (size if _NEGLIGIBLE < (size := float(span.magnitude)) < 1 else 1.0)

    def room(self, k: int) -> float:
        """How far argument k may stray outside its range."""
        return math.inf

    def is_steep(self) -> bool:
        """Whether rounding in an argument is magnified so much that it should be summed once."""
        return False

    @abstractmethod
    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        """The rule, and its parameters, for a step that errs by at most `error`."""
