"""The root of an equation in several quantities, by the corrections of `checker.corrections`.

The planner prices a `Root` as one gadget. Once its share of the error is known, it is unrolled:
each correction has its own copy of the equation, which is planned like any formula, and only as
finely as that correction needs. A root in one quantity is a spline instead.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property

import numpy as np

from netwright.arrays import Floats
from netwright.checker.circuit import Signal
from netwright.checker.untrusted import Record
from netwright.compiler.algebra import Algebra
from netwright.compiler.gadgets.base import IMPOSSIBLE, Estimate, Gadget, Style, Unbuildable
from netwright.compiler.witness import Witness
from netwright.formula import implicit
from netwright.formula.definedness import conditions, examine
from netwright.formula.expr import Expr, add, call, constant, walk
from netwright.formula.ranges import EMPTY, Space
from netwright.rigor.bisection import Partition
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

_MAX_CORRECTIONS = 60
_AIM = 0.9  # the share of its error that a root is unrolled for
_SPARE, _LEAST_SPARE = 0.1, 0.03  # for evaluating F: shares of the new distance, and of the old
_ROUNDS, _CELLS = 20, 48  # of bisection, and the cells that each round cuts
_SLACK = 0.1  # the share of its width by which the range of a root may be too wide
_UNITS_A_PART, _LAYERS_A_PART = 20, 3  # about, for a nonlinear part of the equation


class Root(Gadget):
    """A root, as the planner sees it."""

    def __init__(self, node: Expr, algebra: Algebra) -> None:
        super().__init__(node, [], algebra.ranges)
        self._algebra, template = algebra, implicit.equation_of(node).template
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

    @cached_property
    def span_of_root(self) -> Interval:
        """A range of the root near that of its samples, since every copy of F is built for it."""
        ranges, (least, most) = self.ranges, self.ranges.seen(self.node)
        slack = _SLACK * (most - least)
        floor = max(least - slack, 0.7 * least) if least > 0 else least - slack
        ceiling = min(most + slack, 0.7 * most) if most < 0 else most + slack
        if not floor <= ranges.tight(self.node).lo <= ranges.of(self.node).hi <= ceiling:
            partition = self._partition(self.node)
            for _ in range(_ROUNDS):
                excess = np.maximum(floor - partition.values.lo, partition.values.hi - ceiling)
                if not partition.refine(excess, _CELLS):
                    break
            ranges.narrow_by(self.node, partition)
        return ranges.of(self.node)

    def _partition(self, node: Expr, *iterates: Expr) -> Partition:
        """Branch and bound by plain enclosures, with iterates cut as if they were variables."""
        region = self.ranges.region_of(self.ranges.linked(self.ranges.inputs_of(node)))
        space = Space([node], [*region.variables, *iterates], self.ranges.of, region.conditions)

        def enclose(cells: Interval) -> Interval:
            (value,), is_empty = space.enclose(cells)
            return Interval.where(is_empty, EMPTY, value)

        return Partition(space.box, enclose, labels=space.directions)

    def iterate(self, count: int) -> Expr:
        label = self.node.key % 2**40 * (_MAX_CORRECTIONS + 1) + count
        return implicit.iterate(label, self.span_of_root, self.ranges.inputs_of(self.node))

    def between_ends(self, value: Expr) -> Expr:
        lo, hi = self.node.args[:2]
        return call("max", lo, add([(call("max", add([(value, -1)]), add([(hi, -1)])), -1)]))

    @cached_property
    def secant(self) -> Expr:
        return implicit.secant(self.node, self.between_ends(self.iterate(0)))

    @cached_property
    @quiet
    def slopes(self) -> Interval:
        """A range of the secant that keeps one sign, and is about as good as its samples."""
        ranges, node = self.ranges, self.secant
        for arg in node.args[1:]:
            ranges.tight(arg)
        side = 1 if np.nanmedian(ranges.samples(node)) > 0 else -1
        least, most = sorted(side * value for value in ranges.seen(node))
        if not 0 < least <= most < math.inf:
            raise Unbuildable(self)
        # Where the slope varies much, each step halves the error whatever the bounds on it.
        room = 0.5 * (most - least) / most
        floor, ceiling = least * max(1 - room, 0.25) * 0.97, most * (1.03 + room)
        floor, ceiling = (least / 4, math.inf) if most > 6 * least else (floor, ceiling)
        partition = self._partition(node, self.iterate(0))
        for turn in range(3 * _ROUNDS):
            values = partition.values * side
            if turn >= _ROUNDS // 2 and values.lo.min() > least / 16:
                break
            urgency = np.maximum(1 - values.lo / floor, np.nan_to_num(values.hi / ceiling) - 1)
            if not partition.refine(urgency, _CELLS):
                break
        ranges.narrow_by(node, partition)
        if not ranges.of(node).clearance > 0:
            raise Unbuildable(self)
        return ranges.of(node)

    def in_normal_form(self, written: Expr) -> Expr:
        """A node that is defined, once the trees are found that show it to the checker."""
        for part in walk([written], set(walk(self.node.args))):
            for need in conditions(part, self.ranges):
                examine(need, self.ranges)
        return self._algebra.simplify([written])[0]

    def unrolled(self, error: float) -> list[Gadget]:
        """Gadgets that reach `error`, but for those of the equation and of the ends."""
        span, slopes = self.span_of_root, self.slopes
        start = float(span.middle)
        distance = float((span - start).magnitude) * (1 + 1e-9) + 1e-290
        contraction = (1 - float(slopes.clearance / slopes.magnitude)) / 2
        ratio = max(contraction / (1 - _SPARE), contraction + _LEAST_SPARE)
        shrinking = math.log(min(_AIM * error / distance, ratio))
        if not shrinking / math.log(ratio) <= _MAX_CORRECTIONS:
            raise Unbuildable(self)
        count = math.ceil(shrinking / math.log(ratio))
        ratio = math.exp(shrinking / count)
        gadgets: list[Gadget] = []
        guess, earlier = constant(start), None
        for k in range(1, count + 1):
            # A term that cancels tells the earlier values of the root apart.
            node = self.node if k == count else add([(self.node, 1), (constant(k), 0)])
            gadgets.append(Correction(node, self, guess, earlier, distance, contraction, ratio))
            guess, earlier, distance = self.iterate(k), node, distance * ratio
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
    """The root within `ratio`·`distance`, from a `guess` that is within `distance` of it.

    Exact arithmetic would reach `contraction`·`distance`; the rest is for evaluating the equation.
    """

    def __init__(
        self,
        node: Expr,
        root: Root,
        guess: Expr,
        earlier: Expr | None,
        distance: float,
        contraction: float,
        ratio: float,
    ) -> None:
        slope = float(root.slopes.clearance) * (1 if root.slopes.lo > 0 else -1)
        self._weight = Fraction((1 - contraction) / slope)
        between = root.between_ends(guess)
        x = root.in_normal_form(between)
        written = add([(implicit.residual(root.node, x), self._weight)])
        step = root.in_normal_form(written)
        super().__init__(node, [x, step, *([earlier] if earlier else [])], root)
        self.mentions = root.node, guess, root.iterate(0), root.secant
        self.equations = (between, x), (written, step)
        spare, for_x = 0.99 * (ratio - contraction) * distance, 0.01 if x is guess else 0.2
        self._allowances = [for_x * spare, (1 - for_x) * spare, distance]
        self._limit, self._error = (1 - contraction) * distance, ratio * distance / _AIM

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
        root, guess, sweep, _ = map(witness.row, self.mentions)
        return {
            "rule": "correction",
            "root": root,
            "guess": guess,
            "sweep": sweep,
            "weight": str(self._weight),
            "limit": self._limit,
            "allowances": self._allowances,
        }


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.variables and implicit.is_root(node):
        yield Root(node, algebra)
