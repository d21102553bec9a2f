"""Ranges in which every divisor is first pressed away from zero."""

import math
from collections.abc import Mapping

from netwright.formula.conditions import Condition, conditions
from netwright.formula.expr import Expr, walk
from netwright.formula.ranges import Ranges
from netwright.formula.signs import sign_of, stays_beyond
from netwright.rigor.interval import Interval


class SignedRanges(Ranges):
    """For formulas known to be defined.

    A divisor that is only just proved non-zero would make everything above it look huge, so its
    range is narrowed to near its least absolute value before anything is built on it.
    """

    def __init__(self, box: Mapping[str, tuple[float, float]]) -> None:
        super().__init__(box)
        self._prepared: set[Expr] = set()
        self._edges: dict[Condition, bool] = {}
        self._signs: dict[Expr, int] = {}

    def tight(self, root: Expr) -> Interval:
        for node in walk([root], self._prepared):
            self._prepared.add(node)
            for need in conditions(node, self):
                if need.strict and need.edge == 0:
                    self.sign(need.argument)
                elif need.strict:
                    stays_beyond(self, need.argument, need.edge, need.side, strict=True)
            super().tight(node)
        return super().tight(root)

    def reaches_edge(self, need: Condition) -> bool:
        """Whether an argument may reach the closed edge of a domain. If so, it is held to it."""
        if need not in self._edges:
            self.tight(need.argument)
            finding = stays_beyond(self, need.argument, need.edge, need.side, strict=True)
            self._edges[need] = finding.verdict != "proved"
            self.narrow(need.argument, *sorted((need.edge, need.side * math.inf)))
        return self._edges[need]

    def sign(self, node: Expr) -> int:
        """1 or -1 if the node is proved to keep that sign, never reaching zero; otherwise 0."""
        if node not in self._signs:
            self.tight(node)
            self._signs[node] = side = sign_of(self, node)
            least = float(abs(self.samples(node)).min())
            for share in (0.4, 0.04, 0.001) if side else ():
                if (
                    stays_beyond(self, node, side * share * least, side, strict=True).verdict
                    == "proved"
                ):
                    break
        return self._signs[node]
