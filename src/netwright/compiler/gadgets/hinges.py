"""Many kinks of one quantity as one polyline, and the choice between one layer and two for it."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from weakref import WeakKeyDictionary

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import Signal
from netwright.checker.gadgets.polylines import as_hinges, vertices
from netwright.checker.gadgets.splines import Modulus
from netwright.checker.intervals import exact
from netwright.checker.untrusted import BadFile, Record, Rejected, work_limit
from netwright.compiler.algebra import Algebra, SignedRanges, is_polygonal_step
from netwright.compiler.gadgets.base import IMPOSSIBLE, Estimate, Gadget, Style, Unbuildable
from netwright.compiler.gadgets.exact import Alias
from netwright.compiler.witness import Witness
from netwright.formula.expr import Expr, add, walk
from netwright.formula.ranges import LONG_CHAIN
from netwright.piecewise.hinges import best_pivot
from netwright.piecewise.two_layers import choose_cells, construct
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

Path = tuple[Floats, Floats]  # the knots of a polyline, and its values there

_FEWEST_KINKS = 10
# The work allowed for finding a polyline, by node. Nested kinks can double the pieces each time.
_WORK_A_NODE = 5000


def two_layer_units(path: Path) -> float:
    """Infinite if one layer takes no more."""
    cells = choose_cells(*path)
    return cells.units if cells else math.inf


def cheaper_size(one: float, two: float, style: Style) -> Estimate:
    """From the units in one layer and in two. Two cannot be spread out to make a narrow network."""
    sizes = [Estimate(one, 1), Estimate(two, 2 if style.radix == math.inf else math.inf)]
    fitting = [size for size in sizes if size.layers <= min(style.layers, 2)]
    return min(fitting, key=style.worth, default=IMPOSSIBLE)


def polyline_step(path: Path, style: Style) -> Record:
    """The step for a polyline, in the cheaper number of layers, without the proof of its gap."""
    (knots, values), cells = path, choose_cells(*path)
    record = {"rule": "spline", "knots": knots.tolist(), "values": values.tolist()}
    tables = values[None]
    if cells and cheaper_size(len(knots) - 1, cells.units, style).layers == 2:
        two = construct(knots, values, cells)
        if np.isfinite(two.tables).all():
            keys = ("coarse", "tables", "signs", "owners")
            record["two_layers"] = {key: getattr(two, key).tolist() for key in keys}
            knots, tables = knots[two.coarse], two.tables
    pivot = best_pivot(knots.tolist(), [list(map(exact, table)) for table in tables.tolist()])
    return record | {"bends": [], "radices": [], "pivot": pivot}


def exact_path(witness: Witness, node: Expr, base: Expr, lo: float, hi: float) -> Path | None:
    """The vertices of a polygonal node, rounded; None if they are too many or too large."""
    with suppress(Rejected, BadFile, OverflowError):
        with work_limit(_WORK_A_NODE * len(walk([node], {base}))):
            ends = exact(lo), exact(hi)
            hinges, _ = as_hinges(witness.facts, witness.node(node), witness.node(base), *ends)
            points = np.array([[float(x), float(y)] for x, y in vertices(hinges, *ends)])
        knots, firsts = np.unique(points[:, 0], return_index=True)
        return (knots, points[firsts, 1]) if np.isfinite(points).all() else None
    return None


class Kinks(Gadget):
    """A polygonal `node` as the polyline that it is, over the range of `base`."""

    is_exact = is_risky = True  # so where it rounds too much, each kink gets a unit instead

    def __init__(self, node: Expr, base: Expr, ranges: SignedRanges, path: Path) -> None:
        super().__init__(node, [base], ranges)
        self._path, self.units = path, two_layer_units(path)

    def estimate(self, error: float, style: Style) -> Estimate:
        size = cheaper_size(len(self._path[0]) - 1, self.units, style)
        return size if style.radix == math.inf else IMPOSSIBLE

    @quiet
    def estimate_gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        (knots, heights), (span,) = self._path, values
        return [Modulus(knots, abs(np.diff(heights) / np.diff(knots))).steepest(span.lo, span.hi)]

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        (z,) = signals
        if (path := exact_path(witness, self.node, self.args[0], z.lo, z.hi)) is None:
            raise Unbuildable(self)
        return polyline_step(path, style) | {"order": 0, "tree": None}


class _Structure:
    """What is kept of one formula from node to node."""

    def __init__(self, algebra: Algebra) -> None:
        self.readers = Counter([*algebra.outputs, *(a for n in algebra.given for a in n.args)])
        self._bases: dict[Expr, Expr] = {}

    def base(self, root: Expr) -> Expr:
        """The deepest node of which this one is a piecewise-linear function alone."""
        for node in walk([root], self._bases):
            bases = {self._bases[arg] for arg in node.args if arg.variables}
            is_passed = len(bases) == 1 and is_polygonal_step(node)
            self._bases[node] = bases.pop() if is_passed else node
        return self._bases[root]


_structures: WeakKeyDictionary[Algebra, _Structure] = WeakKeyDictionary()


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if node.op not in ("add", "max", "abs") or not node.variables:
        return
    if algebra.ranges.height(node) > LONG_CHAIN and node not in algebra.outputs:
        return
    if algebra not in _structures:
        _structures[algebra] = _Structure(algebra)
    base_of = _structures[algebra].base
    if base_of(node) is not node:
        if gadget := _if_smaller(node, base_of(node), algebra):
            yield gadget
    elif node.op == "add" and len(terms := algebra.terms(node)) >= _FEWEST_KINKS:
        groups: dict[Expr, list[tuple[Expr, Fraction]]] = {}
        for term, c in terms.items():
            groups.setdefault(base_of(term), []).append((term, c))
        sums = {base: add(group) for base, group in groups.items() if len(group) >= _FEWEST_KINKS}
        if whole := {base: each for base, each in sums.items() if _if_smaller(each, base, algebra)}:
            rest = algebra.sum(t for base in groups if base not in whole for t in groups[base])
            yield Alias(node, add((each, 1) for each in (*whole.values(), rest)), algebra.ranges)


def _if_smaller(node: Expr, base: Expr, algebra: Algebra) -> Kinks | None:
    """The gadget, if it takes clearly fewer units than the node's share of its own kinks."""
    ranges, parts = algebra.ranges, walk([node], {base})
    kinks = [part for part in parts if part.variables and part.op in ("abs", "max")]
    if len(kinks) < _FEWEST_KINKS or (
        len(kinks) < 2 * _levels(parts) and node not in algebra.outputs
    ):
        return None
    shares, readers = {node: 1.0}, _structures[algebra].readers
    for part in reversed(parts):
        for arg in part.args:
            shares[arg] = shares.get(arg, 0.0) + shares[part] / max(readers[arg], 1)
    saved, span = sum(min(shares[kink], 1.0) for kink in kinks), ranges.tight(base)
    if saved < _FEWEST_KINKS or not 0 < float(span.hi) - float(span.lo) < math.inf:
        return None
    path = exact_path(Witness(ranges, [], [node, base]), node, base, float(span.lo), float(span.hi))
    gadget = Kinks(node, base, ranges, path) if path else None
    # Its second layer may cost the rest of the network some carries.
    return gadget if gadget and 1.2 * gadget.units + 1 < saved else None


def _levels(parts: list[Expr]) -> int:
    """How deeply kinks are nested."""
    levels: dict[Expr, int] = {}
    for part in parts:
        below = max((levels.get(arg, 0) for arg in part.args), default=0)
        levels[part] = below + (part.op in ("abs", "max"))
    return max(levels.values())
