"""What an iteration towards a root relies on: ranges of the root, and of F(x)/(x − root)."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from netwright.arrays import Floats
from netwright.formula import implicit
from netwright.formula.expr import Expr, add, call
from netwright.formula.ranges import EMPTY, Ranges, Space
from netwright.rigor.bisection import Partition
from netwright.rigor.conversion import to_checker
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

MAX_ITERATES = 64  # of one root
_ROUNDS, _CELLS = 20, 48  # of bisection, and the cells that each round cuts
_LEAST_SAVING = 4  # in an exponent, for which a cap is worth its units
_SLACK = 0.1  # the share of its width by which the range of a root may be too wide


def clamp(value: Expr, lo: Expr, hi: Expr) -> Expr:
    return call("max", lo, add([(call("max", add([(value, -1)]), add([(hi, -1)])), -1)]))


class Secants:
    """Proved ranges about one `root`. The subdivisions behind them go into `ranges`.

    If it is said which of the root and its parameters are `negative`, F is taken in logarithms.
    """

    def __init__(self, root: Expr, ranges: Ranges, negative: list[Expr] | None = None) -> None:
        self.root, self.ranges, self.negative = root, ranges, negative

    @cached_property
    def span(self) -> Interval:
        """A range of the root near that of its samples."""
        ranges, (least, most) = self.ranges, self.ranges.seen(self.root)
        slack = _SLACK * (most - least)
        floor = max(least - slack, 0.7 * least) if least > 0 else least - slack
        ceiling = min(most + slack, 0.7 * most) if most < 0 else most + slack

        def excess(values: Interval, turn: int) -> Floats:
            return np.asarray(np.maximum(floor - values.lo, values.hi - ceiling))

        if excess(ranges.tight(self.root), 0) > 0:
            self._narrow(self.root, [], excess, _ROUNDS)
        # Enclosures of a root are sought only so finely, so the checker's may differ a little.
        span, ends = ranges.of(self.root), [ranges.of(end) for end in self.root.args[:2]]
        room = 0.1 * min(slack, float(span.clearance) or math.inf)
        return span.widen(room).clip(ends[0].lo, ends[1].hi).hull(span)

    def iterate(self, count: int) -> Expr:
        """One of the leaves that may be any number in `span`."""
        label = self.root.key % 2**40 * MAX_ITERATES + count
        return implicit.iterate(label, self.span, self.ranges.inputs_of(self.root))

    def between_ends(self, value: Expr) -> Expr:
        return clamp(value, *self.root.args[:2])

    @cached_property
    def secant(self) -> Expr:
        return self._secant(self.caps, self.negative)

    def _secant(self, caps: dict[Expr, int], negative: list[Expr] | None) -> Expr:
        return implicit.secant(self.root, self.between_ends(self.iterate(0)), caps, negative)

    @cached_property
    def _spans(self) -> list[Interval]:
        """Of the unknown, and of each parameter."""
        return [self.span, *map(self.ranges.tight, self.root.args[2:])]

    def _is_defined(self, secant: Expr) -> bool:
        """Whether an altered equation is defined, which that of the root does not imply."""
        spans = list(map(to_checker, self._spans))
        return not implicit.equation_of(secant).checked.may_be_undefined(spans)

    def in_logarithms(self) -> "Secants | None":
        """The same for F in logarithms, if that is defined and F has no caps."""
        operands = zip([self.root, *self.root.args[2:]], self._spans, strict=True)
        negative = [operand for operand, span in operands if span.hi < 0]
        if self.caps or not self._is_defined(self._secant({}, negative)):
            return None
        other = Secants(self.root, self.ranges, negative)
        other.span, other.caps = self.span, {}
        return other

    def residual(self, x: Expr) -> Expr:
        """F(x), with its caps or in logarithms."""
        return implicit.residual(self.secant, x)

    @cached_property
    def caps(self) -> dict[Expr, int]:
        """Proved bounds at the root on the exponents that are far larger elsewhere in `span`."""
        ranges, caps = self.ranges, {}
        sweep = self.between_ends(self.iterate(0))
        for power, exponent in implicit.exponents(self.root, sweep).items():
            cap = implicit.least_cap(self.root, power, self._spans)
            if cap is not None and ranges.seen(exponent)[1] > cap + _LEAST_SAVING:
                caps[power] = cap
        return caps if caps and self._is_defined(self._secant(caps, None)) else {}

    @cached_property
    @quiet
    def slopes(self) -> Interval:
        """A range of the secant. If it can, it keeps one sign and is about as good as samples."""
        ranges, node = self.ranges, self.secant
        side = 1 if np.nanmedian(ranges.samples(node)) > 0 else -1
        least, most = sorted(side * value for value in ranges.seen(node))
        if not 0 < least <= most < math.inf:
            return ranges.of(node)
        # Where the slope varies much, a step halves the error whatever the upper bound is.
        room = (most - least) / most / 2
        floor, ceiling = least * (1 - room) * 0.97, most * (1.03 + room)
        if most > 6 * least:
            floor, ceiling = least / 4, math.inf

        def excess(values: Interval, turn: int) -> Floats:
            values = values * side
            if turn >= _ROUNDS // 2:  # only the sign is worth a long search
                return np.asarray(least / 16 - values.lo)
            above = np.nan_to_num(values.hi / ceiling) - 1
            return np.asarray(np.maximum(1 - values.lo / floor, above))

        self._narrow(node, [self.iterate(0)], excess, 3 * _ROUNDS)
        return ranges.of(node)

    def _narrow(
        self,
        node: Expr,
        iterates: list[Expr],
        excess: Callable[[Interval, int], Floats],
        rounds: int,
    ) -> None:
        """Branch and bound by plain enclosures, with iterates cut as if they were variables."""
        ranges = self.ranges
        region = ranges.region_of(ranges.linked(ranges.inputs_of(node)))
        inputs = [*region.variables, *iterates]
        space = Space([node], inputs, ranges.of, region.conditions)
        # Cutting the parts of many parameters of few variables makes cells that hold no point.
        is_few = len(region.variables) <= sum(bool(arg.variables) for arg in self.root.args[2:])
        count = len(inputs if is_few else space.directions)

        def enclose(cells: Interval) -> Interval:
            rest = space.box[count:, None].broadcast(
                (len(space.directions) - count, *cells.lo.shape[1:])
            )
            whole = Interval(np.vstack([cells.lo, rest.lo]), np.vstack([cells.hi, rest.hi]))
            (value,), is_empty = space.enclose(whole)
            return Interval.where(is_empty, EMPTY, value)

        partition = Partition(space.box[:count], enclose, labels=space.directions[:count])
        for turn in range(rounds):
            if partition.refine(excess(partition.values, turn), _CELLS):
                continue
            # A cell's own enclosure, which is all that the checker sees, may be wider than the
            # one that it took over from its parent.
            partition.restart(enclose, enclose(partition.cells))
            if not (excess(partition.values, turn) > 0).any():
                break
        else:
            partition.restart(enclose, enclose(partition.cells))
        ranges.narrow_by(node, partition)
