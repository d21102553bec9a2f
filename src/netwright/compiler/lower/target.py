"""The formulas to be bounded: where they are proved to be defined, and what they cost to prove."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.formula.box import Box
from netwright.formula.conditions import Condition, conditions
from netwright.formula.evaluate import enclose_step, evaluate, expand
from netwright.formula.expr import Expr, constant, substitute, variable, walk
from netwright.formula.functions import FUNCTIONS
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet

_ARB = 25  # the cost of a value from Arb, in operations on intervals


@dataclass(frozen=True)
class Target:
    """One output. A claim about it holds only where all of `guards` do."""

    root: Expr
    guards: tuple[Condition, ...]

    @property
    def nodes(self) -> list[Expr]:
        return [self.root, *(guard.argument for guard in self.guards)]

    def fixing(self, values: Mapping[Expr, float]) -> "Target":
        """The same with some variables as constants, whose kinks then spoil no derivative."""
        if not values:
            return self
        given = {key: constant(value) for key, value in values.items()}
        root, *arguments = substitute(Expr("tuple", tuple(self.nodes)), given).args
        pairs = zip(arguments, self.guards, strict=True)
        return Target(root, tuple(Condition(a, g.edge, g.side, g.strict) for a, g in pairs))

    def values(self, given: Mapping[Expr, Interval]) -> tuple[Interval, Bools]:
        """Enclosures on some cells, and the cells that are proved to be in the domain."""
        shape = next(iter(given.values())).lo.shape
        values, *arguments = evaluate(self.nodes, given, enclose_step)
        return values.broadcast(shape), self._inside(arguments, shape)

    def curvature(self, given: Mapping[Expr, Jet]) -> tuple[Floats, Floats]:
        """On each cell a number c, with f″ >= c > 0 or f″ <= c < 0 or c = 0; and |f″| at most.

        Where c is not 0, the formula is defined and has no kink on the closed cell.
        """
        cells = {key: jet[0] for key, jet in given.items()}
        shape = next(iter(cells.values())).lo.shape
        jet = expand(self.root, given)
        second = (jet[2] * 2).broadcast(shape)
        smooth = np.isfinite(second.magnitude) & np.isfinite(jet[1].magnitude)
        smooth &= self._inside(evaluate(self.nodes[1:], cells, enclose_step), shape)
        return np.where(smooth, np.sign(second.lo) * second.clearance, 0.0), second.magnitude

    def _inside(self, arguments: Sequence[Interval], shape: tuple[int, ...]) -> Bools:
        inside = np.ones(shape, bool)
        for guard, value in zip(self.guards, arguments, strict=True):
            inside &= value.lo >= guard.edge if guard.side > 0 else value.hi <= guard.edge
        return inside


def guards_of(clamped: Sequence[Expr], box: Box) -> tuple[Condition, ...]:
    """The closed edges of domains in formulas that passed `check_defined` with a clamp.

    That check has proved every strict condition.
    """
    if not clamped:
        return ()
    ranges = Ranges(box)
    found = (each for node in walk(clamped) for each in conditions(node, ranges))
    return tuple(dict.fromkeys(each for each in found if not each.strict))


def box_arrays(box: Box) -> tuple[list[Expr], Floats, Floats]:
    lo, hi = np.array(list(box.values())).T
    return [variable(name) for name in box], lo, hi


def cost(roots: Sequence[Expr]) -> int:
    """About how many operations on intervals one enclosure takes. It sets every budget."""
    return sum(1 + len(node.args) + _ARB * _needs_arb(node) for node in walk(roots))


def _needs_arb(node: Expr) -> int:
    if node.op == "mul":
        return sum(exponent.denominator > 2 for exponent in node.numbers)
    return 2 if node.op == "pow" else node.op in FUNCTIONS
