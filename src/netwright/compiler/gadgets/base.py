"""What the planner, the budget and the proof need to know of any gadget."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.circuit import Circuit, Part, Signal
from netwright.compiler.signed_ranges import SignedRanges
from netwright.compiler.style import Size, Style
from netwright.formula.expr import Expr
from netwright.rigor.interval import Interval


class Unbuildable(Exception):
    """A gadget that looked possible in planning is not; the planner tries without it."""

    def __init__(self, gadget: "Gadget") -> None:
        super().__init__(gadget.label)
        self.gadget = gadget


class Gadget(ABC):
    """One way to compute `node` from `args`, which equals a function g of them.

    Built on signals for the arguments, its part is within `share`·error + noise of g(signals),
    and g moves by at most Σ gains[k]·(error of argument k). Only `estimate` and `demands` may
    rest on samples.
    """

    is_exact: ClassVar[bool] = False  # whether its error is all rounding, whatever it is allowed
    is_affine: ClassVar[bool] = False
    repeats_errors: ClassVar[bool] = False  # whether its arguments count one error several times

    def __init__(self, node: Expr, args: Sequence[Expr], ranges: SignedRanges) -> None:
        self.node, self.args, self.ranges = node, tuple(args), ranges

    @property
    def label(self) -> tuple[str, Expr, tuple[Expr, ...]]:
        return type(self).__name__, self.node, self.args

    def seen(self, node: Expr) -> tuple[float, float]:
        """The sampled range of a node."""
        values = self.ranges.samples(node)
        return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))

    @abstractmethod
    def estimate(self, error: float, style: Style) -> Size:
        """About what it takes to reach `error` within the style's layers."""

    def demands(self, error: float) -> list[float]:
        """About how far each argument may err, for `error` in the result."""
        spans = [Interval(*self.seen(arg)) for arg in self.args]
        gains = self.gains(spans, [np.zeros(())] * len(spans))
        return [error / max(float(gain), 1e-300) for gain in gains]

    @abstractmethod
    def gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        """Lipschitz bounds between exact and computed arguments, all within `values`."""

    def share(self, values: list[Interval], signals: list[Interval]) -> Floats | float:
        """The share of its error that it makes within `values`, if built on `signals`' ranges."""
        return 1.0

    def span(self, k: int) -> Interval:
        """The proved range of argument k."""
        return self.ranges.tight(self.args[k])

    def room(self, k: int) -> float:
        """How far argument k may stray outside its range."""
        return math.inf

    def is_steep(self) -> bool:
        """Whether rounding in an argument is magnified so much that it should be summed once."""
        return False

    def forget(self) -> None:  # noqa: B027
        """Drop whatever the last `build` taught it."""

    @abstractmethod
    def build(self, circuit: Circuit, signals: list[Signal], error: float, style: Style) -> Part:
        """Add units that err by at most `error`."""
