"""The root of an equation in several quantities, by the checker's `gadgets.corrections`.

The planner prices a `Root` as one gadget. Once its share of the error is known, it is unrolled:
each correction has its own copy of the equation, which is planned like any formula, and only as
finely as that correction needs. A root in one quantity is a spline instead.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import Signal
from netwright.checker.untrusted import Record
from netwright.compiler.algebra import Algebra
from netwright.compiler.gadgets.base import IMPOSSIBLE, Estimate, Gadget, Style, Unbuildable
from netwright.compiler.witness import Witness
from netwright.formula import implicit
from netwright.formula.definedness import conditions, examine
from netwright.formula.expr import Expr, add, constant, walk
from netwright.formula.secants import MAX_ITERATES, Secants
from netwright.rigor.interval import Interval

_AIM = 0.9  # the share of its error that a root is unrolled for
_FOR_X = 0.01  # the share of a correction's error that is for holding its guess between the ends
_FOR_SLOPES = 0.002  # and for the checker's range of the slopes, which may be a little wider
_BITS = 6  # of accuracy, that cost about as many units as the coarsest copy of an equation
_UNITS_A_PART, _LAYERS_A_PART = 20, 3  # about, for a nonlinear part of the equation

Price = Callable[[Expr, float], float]  # the units that a node takes, to within an error


class _Rate(NamedTuple):
    """Corrections that shrink a distance of 1 to `ratio`, in the terms of `gadgets.corrections`."""

    ratio: float
    alpha: float
    limit: float
    eta: float

    @staticmethod
    def of(ratio: float, evenness: float) -> "_Rate":
        """The largest α, and with it the largest η, if α/β is `evenness`."""
        r = ratio * (1 - _FOR_X - _FOR_SLOPES)
        alpha = min(2 * (1 - r) * evenness / max(1 - 2 * r + evenness, 1e-300), 1.0)
        return _Rate(ratio, alpha, 1 - r, r - 1 + alpha)


def _schedule(shrinking: float, evenness: float) -> tuple[int, _Rate] | None:
    """The number of corrections that shrink a distance so much with about the fewest units.

    More of them can each be coarser, and a copy of the equation grows with the bits asked of it.
    """
    rates = {n: _Rate.of(shrinking ** (1 / n), evenness) for n in range(1, MAX_ITERATES)}
    bits = _BITS - math.log2(shrinking) / 2
    costs = {n: n * (bits + math.log2(r.alpha / r.eta)) for n, r in rates.items() if r.eta > 0}
    return (count := min(costs, key=costs.__getitem__), rates[count]) if costs else None


class Root(Gadget):
    """A root, as the planner sees it."""

    def __init__(self, node: Expr, algebra: Algebra) -> None:
        super().__init__(node, [], algebra.ranges)
        self._algebra, template = algebra, implicit.equation_of(node).template
        self.secants = Secants(node, self.ranges)
        self._parts = sum(bool(part.args) and part.op != "add" for part in walk([template]))

    def estimate(self, error: float, style: Style) -> Estimate:
        lo, hi = self.ranges.seen(self.node)
        count = max(math.log2(max(hi - lo, 1e-300)) - math.log2(max(error, 1e-300)), 1.0)
        if style.layers < min(count, 3.0) * 3:
            return IMPOSSIBLE
        layers = min(math.ceil(count) * (2 + _LAYERS_A_PART * self._parts), style.layers)
        return Estimate(100 + count * (10 + _UNITS_A_PART * self._parts), layers)

    def estimate_gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        return []

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        raise Unbuildable(self)

    def in_normal_form(self, written: Expr) -> Expr:
        """A node that is defined, once the trees are found that show it to the checker."""
        for part in walk([written], set(walk(self.node.args))):
            for need in conditions(part, self.ranges):
                examine(need, self.ranges)
        return self._algebra.simplify([written])[0]

    @cached_property
    def _logarithmic(self) -> Secants | None:
        return self.secants.in_logarithms()

    def _cost(self, secants: Secants, error: float, price: Price) -> float:
        """About the units of all corrections, by samples and by the price of a middling one."""
        least, most = self.ranges.seen(secants.secant)
        distance = float(secants.span.hi - secants.span.lo) / 2 + 1e-290
        if not 0 < least * most < math.inf:
            return math.inf
        slope, steepest = sorted([abs(least), abs(most)])
        if not (schedule := _schedule(min(error / distance, 0.9), slope / steepest / 2)):
            return math.inf
        x = self.in_normal_form(secants.between_ends(secants.iterate(1)))
        step = self.in_normal_form(secants.residual(x))
        return schedule[0] * price(step, slope * math.sqrt(error * distance) / 16)

    def unrolled(self, error: float, price: Price) -> list[Gadget]:
        """Gadgets that reach `error`, but for those of the equation and of the ends."""
        span, forms = self.secants.span, [self.secants]
        if not np.isfinite(span.magnitude):
            raise Unbuildable(self)
        if self._logarithmic:
            forms = sorted([*forms, self._logarithmic], key=lambda f: self._cost(f, error, price))
        if not (secants := next((form for form in forms if form.slopes.clearance > 0), None)):
            raise Unbuildable(self)
        start, slopes = float(span.middle), secants.slopes
        distance = float((span - start).magnitude) * (1 + 1e-9) + 1e-290
        evenness = float(slopes.clearance / slopes.magnitude)
        if not (schedule := _schedule(min(_AIM * error / distance, 0.9), evenness)):
            raise Unbuildable(self)
        count, rate = schedule
        gadgets: list[Gadget] = []
        guess, earlier = constant(start), None
        for k in range(1, count + 1):
            # A term that cancels tells the earlier values of the root apart.
            node = self.node if k == count else add([(self.node, 1), (constant(k), 0)])
            gadgets.append(Correction(node, self, secants, guess, earlier, distance, rate))
            guess, earlier, distance = self.secants.iterate(k), node, distance * rate.ratio
            if k < count:
                gadgets.append(Iterate(guess, earlier, self, distance))
        return gadgets


class _Unrolled(Gadget):
    """Its arguments' errors are limited by `room`, and are not passed on."""

    def __init__(self, node: Expr, args: list[Expr], root: Root) -> None:
        super().__init__(node, args, root.ranges)
        self.root = root

    @property
    def label(self) -> tuple[str, Expr, tuple[Expr, ...]]:
        return self.root.label

    def estimate(self, error: float, style: Style) -> Estimate:
        return Estimate(2 + style.carry_price, 1) if style.layers else IMPOSSIBLE

    def estimate_gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        return [np.zeros(())] * len(self.args)

    def demands(self, error: float) -> list[float]:
        return [self.room(k) / 4 for k in range(len(self.args))]


class Iterate(_Unrolled):
    """What has been computed of a root, to within `distance`, as a number in its own right."""

    is_exact = True

    def __init__(self, node: Expr, earlier: Expr, root: Root, distance: float) -> None:
        super().__init__(node, [earlier], root)
        self._distance = distance

    def room(self, k: int) -> float:
        return 2 * self._distance

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        return {"rule": "iterate"}


class Correction(_Unrolled):
    """The root within `rate.ratio`·`distance`, from a `guess` that is within `distance` of it."""

    def __init__(
        self,
        node: Expr,
        root: Root,
        secants: Secants,
        guess: Expr,
        earlier: Expr | None,
        distance: float,
        rate: _Rate,
    ) -> None:
        self._negative = secants.negative
        slope = float(secants.slopes.clearance) * (1 if secants.slopes.lo > 0 else -1)
        self._weight = Fraction(rate.alpha / slope)
        between = secants.between_ends(guess)
        x = root.in_normal_form(between)
        written = add([(secants.residual(x), self._weight)])
        step = root.in_normal_form(written)
        super().__init__(node, [x, step, *([earlier] if earlier else [])], root)
        exponents = implicit.exponents(root.node, root.node)
        self._caps = {exponents[power]: cap for power, cap in secants.caps.items()}
        self.mentions = root.node, guess, secants.iterate(0), secants.secant, *self._caps
        self.equations = (between, x), (written, step)
        self._allowances = [share * distance for share in (_FOR_X * rate.ratio, rate.eta, 1.0)]
        self._limit, self._error = rate.limit * distance, rate.ratio * distance / _AIM

    def estimate(self, error: float, style: Style) -> Estimate:
        """The last stands for the whole root, so that it gets the share that was unrolled for."""
        own = super().estimate(error, style)
        if self.node is not self.root.node or not style.layers:
            return own
        wanted, built = (self.root.estimate(e, Style(style.epsilon)) for e in (error, self._error))
        return own._replace(units=own.units + wanted.units - built.units)

    def room(self, k: int) -> float:
        return self._allowances[k] * (2.0 if k == 2 else 1.8)

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        root, guess, sweep = map(witness.row, self.mentions[:3])
        return {
            "rule": "correction",
            "root": root,
            "guess": guess,
            "sweep": sweep,
            "caps": [[witness.row(exponent), cap] for exponent, cap in self._caps.items()],
            "negative": None if self._negative is None else list(map(witness.row, self._negative)),
            "weight": str(self._weight),
            "limit": self._limit,
            "allowances": self._allowances,
        }


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.variables and implicit.is_root(node):
        yield Root(node, algebra)
