"""Write the proof that `netwright.checker` replays, and search for the trees of cuts in it.

Nothing here is trusted. A search uses the checker's own enclosures, so that what it finds replays.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.checker import taylor
from netwright.checker.formulas import Graph, Node
from netwright.checker.gaps import Gap
from netwright.checker.identities import Facts
from netwright.checker.intervals import Interval
from netwright.checker.ranges import FIRST_DIRECTION, LEAF, halves
from netwright.checker.untrusted import Record
from netwright.compiler.algebra import Derivations
from netwright.formula import implicit
from netwright.formula.expr import Expr, call, walk
from netwright.formula.operators import Operator
from netwright.formula.ranges import LocalPartition, Ranges
from netwright.formula.series import Series
from netwright.rigor.bisection import Partition
from netwright.rigor.conversion import from_checker, jet_from_checker, jet_to_checker, to_checker

_MAX_GENERATIONS = 1200


class Witness:
    """A proof's table of nodes, the trees that prove their ranges, and the equations among them.

    `facts` has replayed these, for `roots` that are taken to be defined. It raises `Rejected` if an
    equation does not check.
    """

    def __init__(
        self,
        ranges: Ranges,
        roots: Sequence[Expr],
        others: Iterable[Expr] = (),
        equations: Iterable[tuple[Expr, Expr]] = (),
        derivations: Derivations | None = None,
    ) -> None:
        self._ranges, self._rows = ranges, dict[Expr, int]()
        self._functions = dict(taylor.FUNCTIONS)
        self.record: Record = {"nodes": [], "ranges": [], "offsets": ["0"] * len(roots)}
        for node in (*roots, *others, *ranges.conditions):
            self.row(node)
        steps = derivations.explain(equations) if derivations else []
        self.record["equations"] = [[rule, *map(self.row, nodes)] for rule, *nodes in steps]
        graph = Graph(len(ranges.variables), self._functions)
        self.facts = Facts(graph, Interval(*np.array(list(ranges.whole.values())).T), self.record)
        if ranges.conditions:
            self.record["box"] = [list(ends) for ends in ranges.box.values()]
            self.facts.restrict(list(map(self.node, ranges.conditions)), self.record["box"])
        for root in roots:
            self.facts.define(self.node(root), is_given=True)
        self.facts.replay(self.record["equations"])

    def row(self, root: Expr) -> int:
        """The place of a node in the table, to which it is added if need be."""
        for node in walk([root], self._rows):
            if node in self._rows:  # a nested call has added it
                continue
            self._rows[node] = len(self._rows)
            args = [self._rows[arg] for arg in node.args]
            if node.op == "var":
                args = [self._ranges.variables.index(node)]
            op, numbers = node.op, node.numbers
            if isinstance(op, Series) and (coefficients := op.numbers):
                op, numbers = "chebyshev", tuple(map(Fraction, coefficients))
            elif isinstance(op, Series):
                self._functions[op] = _Tabulated(abs, None, operator=node.operator)
            self.record["nodes"].append([op, args, [str(number) for number in numbers]])
            for partition in self._ranges.partitions.get(node, ()):
                entry = [self._rows[node], *self.cover(partition)]
                if isinstance(partition, LocalPartition):
                    entry.append([self.row(start) for start in partition.labels])
                self.record["ranges"].append(entry)
            if (
                node.op == "pow"
                and (either := call("max", *node.args[::-1])) in self._ranges.partitions
            ):
                self.row(either)
            if implicit.is_root(node):  # the checker makes these itself, and needs their trees
                for part in implicit.bracket(node):
                    if any(each in self._ranges.partitions for each in walk([part], self._rows)):
                        self.row(part)
        return self._rows[root]

    def node(self, node: Expr) -> Node:
        return self.facts.node(self._rows[node])

    def cover(self, partition: Partition) -> list[Any]:
        """The sides of a partition's box that it cuts, and its tree."""
        cuts = partition.cuts()
        used = {
            direction: k for k, direction in enumerate(sorted({i for i in cuts if i is not None}))
        }
        box, nodes = partition.box, partition.labels
        sides = [[self.row(nodes[i]), float(box.lo[i]), float(box.hi[i])] for i in used]
        first = ord(FIRST_DIRECTION)
        return [sides, "".join(LEAF if i is None else chr(first + used[i]) for i in cuts)]


@dataclass(frozen=True)
class Proof:
    """A witness, and the `rest` of the proof's record, which is about one network."""

    witness: Witness
    rest: Mapping[str, Any] = field(default_factory=dict)

    def updated(self, **entries: Any) -> "Proof":
        return replace(self, rest={**self.rest, **entries})

    @property
    def record(self) -> Record:
        return {**self.witness.record, **self.rest}

    @cached_property
    def text(self) -> str:
        return json.dumps(self.record, separators=(",", ":"), allow_nan=False)


@dataclass(frozen=True, kw_only=True)
class _Tabulated(taylor.Function):
    """A function of several pieces that was fitted to samples. No file can name one."""

    operator: Operator

    def expand(self, x: taylor.Jet) -> taylor.Jet:
        if not x.terms[1:]:
            return taylor.Jet([to_checker(self.operator.enclose(from_checker(x[0])))], x.order)
        return jet_to_checker(self.operator.expand(jet_from_checker(x)))


@dataclass(frozen=True)
class Cover:
    """A `tree` for a gap, and the `bounds` that it proves around each of the `points`.

    About `seen` occurs at `where`. If it `is_exhausted`, the search ran out of cells.
    """

    tree: str
    points: Floats
    bounds: Floats
    seen: float
    where: float
    is_exhausted: bool

    @property
    def upper(self) -> float:
        return float(self.bounds.max())


def bisect_gap(
    gap: Gap,
    goal: Callable[[Floats, Any], Floats | float],
    *,
    halvings: int = 0,
    centre: float = 0.0,
    spare: int = 100_000,
    by_piece: bool = False,
) -> Cover:
    """Cut cells in four until the distance of the gap from `centre` meets a goal on each.

    `goal` takes the distance at the middle of each cell, and the largest seen so far; with
    `by_piece`, the largest on each cell's piece. Each piece is first halved `halvings` times, and
    `spare` cells may be used beyond a few dozen for each.
    """
    (cells, piece), tree, done = gap.pieces(), [], []
    allowance, seen, where = spare + 40 * len(piece) * 2**halvings, 0.0, float(cells.lo[0, 0])
    peaks = np.zeros(len(gap.edges))
    while True:
        for _ in range(halvings):
            tree.append(FIRST_DIRECTION * len(piece))
            cells, piece = halves(cells, 0), np.tile(piece, 2)
        middle = cells.middle[0]
        at_middle, bounds = ((each - centre).magnitude for each in gap.enclose(cells[0], piece))
        at_middle = np.where(np.isfinite(at_middle), at_middle, 0.0)
        if at_middle.max() > seen:
            seen, where = float(at_middle.max()), float(middle[at_middle.argmax()])
        np.maximum.at(peaks, piece, at_middle)
        most = goal(at_middle, peaks[piece] if by_piece else seen)
        is_loose = (bounds > most) & (cells.lo[0] < middle) & (middle < cells.hi[0])
        allowance -= 4 * int(is_loose.sum())
        is_loose &= allowance >= 0 and len(tree) < _MAX_GENERATIONS
        tree.append("".join(np.where(is_loose, FIRST_DIRECTION, LEAF).tolist()))
        done.append(np.array([middle, bounds])[:, ~is_loose])
        if not is_loose.any():
            points, bounds = np.hstack(done)
            return Cover("".join(tree), points, bounds, seen, where, allowance < 0)
        cells, piece, halvings = halves(cells[:, is_loose], 0), np.tile(piece[is_loose], 2), 1


def within(limit: float) -> Callable[[Floats, float], Floats]:
    """The goal of a limit. A cell that is seen to fail is cut until it is clear by how much."""
    return lambda at_middle, _: np.where(at_middle > limit, 1.25 * at_middle, limit)
