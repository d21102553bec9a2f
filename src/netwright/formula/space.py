"""The directions in which branch and bound may cut, and enclosures on its cells."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from netwright.arrays import Bools
from netwright.formula.evaluate import enclose, enclose_step, evaluate, expand
from netwright.formula.expr import Expr, walk
from netwright.rigor.interval import Interval, quiet
from netwright.rigor.jet import Jet

EMPTY = Interval(np.inf, -np.inf)
_MAX_SHARED = 4


class Space:
    """A cell is a range for each of `inputs`, and then for a few nodes that are used twice.

    Cutting the range of A settles sqrt(A² + B) - A long before cutting the variables inside A
    would. `known` gives each node's range on the whole box.
    """

    def __init__(
        self, roots: Sequence[Expr], inputs: Sequence[Expr], known: Callable[[Expr], Interval]
    ) -> None:
        self._roots, self._inputs, self._known = roots, inputs, known
        uses = Counter(arg for node in walk(roots) for arg in node.args)
        shared = [
            node
            for node, count in uses.items()
            if count > 1 and len(node.variables) > 1 and np.isfinite(known(node).magnitude)
        ][-_MAX_SHARED:]
        self._rows = {node: len(inputs) + i for i, node in enumerate(shared)}
        spans = [known(node) for node in (*inputs, *shared)]
        self.box = Interval([span.lo for span in spans], [span.hi for span in spans])

    def enclose(self, cells: Interval) -> tuple[list[Interval], Bools]:
        """The roots on each cell, and which cells are proved to hold no point."""
        empty = np.zeros(cells.lo.shape[1], bool)

        def step(node: Expr, args: list[Interval]) -> Interval:
            span = self._known(node)
            if not node.variables:
                return span
            value = enclose_step(node, args).clip(span.lo, span.hi)
            if node not in self._rows:
                return value
            allowed = cells[self._rows[node]]
            empty[(value.lo > allowed.hi) | (value.hi < allowed.lo)] = True
            return value.clip(allowed.lo, allowed.hi)

        return evaluate(self._roots, {v: cells[i] for i, v in enumerate(self._inputs)}, step), empty


@quiet
def mean_value(root: Expr, inputs: Sequence[Expr], cells: Interval) -> Interval:
    """Enclose by the mean value theorem, about the centres that are best for each end.

    Any centre in the cell is valid. Baumann's lie on a face wherever the node is monotone.
    """
    cells = cells[: len(inputs)]
    axes = np.eye(len(inputs))[:, :, None]
    jets = {v: Jet([cells[i], Interval(axes[i])], 1) for i, v in enumerate(inputs)}
    slopes = expand(root, jets)[1].broadcast(cells.lo.shape)
    falling = np.nan_to_num(np.clip(slopes.lo / (slopes.lo - slopes.hi), 0, 1), nan=0.5)
    falling = np.where(slopes.lo >= 0, 0.0, np.where(slopes.hi <= 0, 1.0, falling))
    shares = np.array([falling, 1 - falling])
    centres = Interval(np.clip(cells.lo * (1 - shares) + cells.hi * shares, cells.lo, cells.hi))
    steps = slopes * (cells - centres)
    value = enclose(root, {v: centres[:, i] for i, v in enumerate(inputs)})
    both = sum((steps[:, i] for i in range(len(inputs))), value)
    return Interval(both.lo[0], both.hi[1])
