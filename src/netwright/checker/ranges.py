"""Where nodes are defined, and what values they take, by replaying bisections of the box.

The *domain* is the part of the box on which the claim's conditions hold. Let D be the set of its
points at which the claim's formulas are defined. Every node in `Ranges.defined` is defined on all
of D, and every range holds on the part of D where its node is.
"""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from .conditions import Conditions
from .formulas import Graph, Node, cost, evaluate, expand, walk
from .intervals import ENTIRE, LARGEST, NON_NEGATIVE, ZERO, Interval, quiet
from .taylor import Jet
from .untrusted import BadFile, Floats, Record, at_most, pick, reals, require, spend

LEAF, FIRST_DIRECTION = ".", "0"
MAX_SIDES = 2**25  # cells × directions, in one tree
_MAX_GRADIENT = 16  # inputs, up to which the mean value theorem is used
_BATCH = 2**21  # nodes × cells that are evaluated at once
_ROUNDS = 8  # in which conditions pass on what they say of each other's parts


@quiet
def cut_points(lo: Floats, hi: Floats) -> Floats:
    """Where a cell is cut: at the middle, or at the geometric mean if it spans decades."""
    cells = Interval(lo, hi)
    near, far = cells.clearance, cells.magnitude
    geometric = np.sign(cells.hi) * np.sqrt(near) * np.sqrt(far)
    return np.where((near > 0) & (far > 16 * near), geometric, cells.middle)


def halves(cells: Interval, directions: Any) -> Interval:
    """The lower halves of cells (directions, n), each along its direction; then the upper ones."""
    is_cut, cuts = np.arange(len(cells.lo))[:, None] == directions, cut_points(cells.lo, cells.hi)
    return Interval(
        np.hstack([cells.lo, np.where(is_cut, cuts, cells.lo)]),
        np.hstack([np.where(is_cut, cuts, cells.hi), cells.hi]),
    )


def leaves(cells: Interval, tree: str) -> tuple[Interval, Any]:
    """The leaves of a tree of cuts, which cover `cells`, and the cell that each is a part of.

    The tree has one character for each cell, a generation at a time: `LEAF`, or the direction in
    which to cut it, counted from `FIRST_DIRECTION`. Any other character copies the cell.
    """
    at_most(len(tree) * len(cells.lo), MAX_SIDES, "sides of cells in a tree")
    spend(len(tree) * (1 + len(cells.lo)))
    codes = np.array([ord(character) for character in tree], np.intp)
    origins, start, found = np.arange(cells.lo.shape[1]), 0, []
    while len(origins):
        spend(200)
        these, start = codes[start : start + len(origins)], start + len(origins)
        if len(these) < len(origins):
            raise BadFile("a tree of cuts ends early")
        is_cut = these != ord(LEAF)
        found.append((cells.lo[:, ~is_cut], cells.hi[:, ~is_cut], origins[~is_cut]))
        cells = halves(cells[:, is_cut], these[is_cut] - ord(FIRST_DIRECTION))
        origins = np.tile(origins[is_cut], 2)
    if start < len(codes):
        raise BadFile("a tree of cuts goes on past its leaves")
    lo, hi, origins = (np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
    return Interval(lo, hi), origins


def batches(cells: int, nodes: int) -> Iterator[slice]:
    size = min(max(_BATCH // (nodes + 1), 16), 2048)
    return (slice(start, start + size) for start in range(0, cells, size))


class Ranges:
    """A graph with a proof's table of nodes, and what is known of them."""

    def __init__(self, graph: Graph, box: Interval, proof: Record) -> None:
        self.graph, self.box, self.table = graph, box, graph.read(proof["nodes"])
        self.defined, self._nonzero, self._divisors = set[Node](), set[Node](), set[Node]()
        self._known = {variable: box[i] for i, variable in enumerate(graph.variables)}
        self._conditions, self._in_conditions = Conditions(()), set[Node]()
        self._trees: dict[Node, list[Any]] = {}
        for node, *cover in proof["ranges"]:
            self._trees.setdefault(self.node(node), []).append(cover)

    def restrict(self, conditions: Sequence[Node], ends: Any) -> None:
        """Keep to the points at which the conditions are defined and ≥ 0. This comes first.

        The proof gives the `ends` of a box around those points, which then replaces `box`.
        """
        for condition in conditions:
            self.of(self.define(condition, is_given=True))
        nodes = walk(conditions)
        self._conditions, self._in_conditions = Conditions(conditions), set(nodes)
        for _ in range(_ROUNDS):
            before = [self._known[node] for node in nodes]
            for node in nodes:
                self._derive(node)
            if all(map(Interval.is_within, before, map(self.of, nodes))):
                break
        box = Interval(*(reals(pair[k] for pair in ends) for k in (0, 1)))
        for variable, lo, hi in zip(self.graph.variables, box.lo, box.hi, strict=True):
            require(self.of(variable).is_within(Interval(lo, hi)), "the domain may leave its box")
        self.box = box

    def node(self, row: Any) -> Node:
        return pick(self.table, row)

    def of(self, root: Node) -> Interval:
        """A node's range: from those of its arguments, the conditions, and each of its trees."""
        for node in () if root in self._known else walk([root], self._known):
            self._derive(node)
        return self._known[root]

    def _derive(self, node: Node) -> None:
        spend(cost([node], 1, 0))
        if node.op != "var":
            value = expand(node, [Jet([self._known[a]], 0) for a in node.args], 0)[0]
            self._known[node] = value.clip(self._known[node]) if node in self._known else value
        if self._conditions.roots:
            bounds = self._conditions.bounds(node, self._known.__getitem__)
            self._known[node] = self._known[node].clip(bounds)
        for sides, tree, *rest in self._trees.get(node, ()):
            starts = {self.node(row) for rows in rest for row in rows}
            tighter = self._on_cells(node, *self.cells(sides, tree), starts)
            self._known[node] = tighter.clip(self._known[node])
        if self._is_nonzero_by_form(node):
            self._nonzero.add(node)

    def cells(self, sides: Any, tree: str) -> tuple[list[Node], Interval]:
        """Some nodes, and cells that cover all their values: the outermost have no outer end."""
        spend(200 + 5 * len(sides))
        nodes = [self.node(node) for node, _, _ in sides]
        box = Interval(*(reals(side[k] for side in sides)[:, None] for k in (1, 2)))
        require(box.lo <= box.hi, "a tree starts from an empty cell")
        cells = leaves(box, tree)[0]
        lo = np.where(cells.lo == box.lo, -np.inf, cells.lo)
        return nodes, Interval(lo, np.where(cells.hi == box.hi, np.inf, cells.hi))

    def enclose(
        self,
        roots: Sequence[Node],
        directions: Sequence[Node],
        cells: Interval,
        starts: Container[Node] = (),
    ) -> tuple[list[Interval], Any]:
        """The roots where the `directions` lie in each cell, and which cells hold no such point.

        It is about the points of D where all the roots are defined. A direction that is no part of
        a root or a condition is ignored, so it need not be defined. Any of the `starts` is taken
        from its range, as a variable is, which saves evaluating what lies below it.
        """
        count, sides = cells.lo.shape[1], {node: cells[i] for i, node in enumerate(directions)}
        is_empty = np.zeros(count, bool)

        def narrow(node: Node, jet: Jet) -> Jet:
            value, known = jet[0], self.of(node)
            if node in self._in_conditions:  # defined on all of D, so it must meet its range
                is_empty[(value.lo > known.hi) | (value.hi < known.lo)] = True
            value = value.clip(known)
            if (side := sides.get(node)) is not None:
                is_empty[(value.lo > side.hi) | (value.hi < side.lo)] = True
                value = value.clip(side)
            return Jet([value], 0)

        everything = [*roots, *self._conditions.roots]
        nodes = walk(everything, starts)
        first = [n for n in nodes if n.op == "var" or not n.inputs]
        first += [arg for node in nodes for arg in node.args if arg in starts]
        spend(cost(nodes, count, 0, len(nodes)) + 3 * len(sides))
        given = {n: narrow(n, Jet([self.of(n)], 0)) for n in first}
        jets = evaluate(everything, given, 0, narrow)[: len(roots)]
        return [jet[0].broadcast(count) for jet in jets], is_empty

    def _on_cells(
        self, root: Node, directions: list[Node], cells: Interval, starts: set[Node]
    ) -> Interval:
        nodes = walk([root], starts)
        inputs = [node for node in nodes if node.op == "var"]
        inputs += {arg: None for node in nodes for arg in node.args if arg in starts}
        lo, hi = np.inf, -np.inf
        for batch in batches(cells.lo.shape[1], len(nodes) * min(len(inputs), _MAX_GRADIENT)):
            some = cells[:, batch]
            (value, *sides), is_empty = self.enclose([root, *inputs], directions, some, starts)
            if 0 < len(inputs) <= _MAX_GRADIENT:
                spend(2 * cost(nodes, len(is_empty) * len(inputs), 1, len(inputs)))
                value = _mean_value(root, inputs, sides).clip(value)
            lo, hi = value.lo[~is_empty].min(initial=lo), value.hi[~is_empty].max(initial=hi)
        require(lo <= hi, "a part of the formula is defined nowhere")
        return Interval(lo, hi)

    def is_nonzero(self, node: Node) -> bool:
        return bool(self.of(node).clearance > 0) or node in self._nonzero or node in self._divisors

    def is_positive(self, node: Node) -> bool:
        return bool(self.of(node).lo >= 0) and self.is_nonzero(node)

    def _is_nonzero_by_form(self, node: Node) -> bool:
        """These hold however small the value is, where a range would reach zero by underflow."""
        if node.op == "add" and len(node.args) > 1:
            is_sum_of_sizes = all(c > 0 and self.of(arg).lo >= 0 for arg, c in node.terms)
            return is_sum_of_sizes and any(map(self.is_nonzero, node.args))
        if factors := _factors(node):
            return all(map(self.is_nonzero, factors))
        return node.op in ("exp", "sigmoid", "erfc") or (
            node.op == "pow" and self.is_nonzero(node.args[0])
        )

    def define(self, root: Node, *, is_given: bool = False) -> Node:
        """Prove that a node is defined on D, unless that `is_given`; and learn what follows.

        Arguments come first, and a fact is learnt only once it is proved or given. So until
        something is given, every fact holds on the whole domain, and a node is defined there.
        """
        for node in walk([root], self.defined):
            # What is given of a branch holds only where it is taken.
            is_plain = node.op != "atan2" and not (is_given and node.op == "where")
            require(is_plain, f"a {node.op} is left in a formula")
            for arg, domain, is_nonzero in limits_on_arguments(node):
                spend(60)
                holds = self.of(arg).is_within(domain) and (not is_nonzero or self.is_nonzero(arg))
                require(is_given or holds, f"an argument of {node.op} may be outside its domain")
                self._learn(arg, domain, is_nonzero)
            if node.op == "pow" and not is_given:
                either = (*node.args, self.graph.call("max", *reversed(node.args)))
                require(any(map(self.is_positive, either)), "a power may be 0 to the 0 or less")
            if node.function and node.op != "log" and not is_given:  # log has u ≠ 0 instead
                is_unsure = node.function.may_be_undefined(self.of(node.args[0]))
                require(not is_unsure, f"an argument of {node.op} may be at an end of its domain")
            if node.equation and not is_given:
                unique, width, first, last = map(self.of, self.graph.bracket(node))
                require(unique.lo > 0, "an equation may be undefined, or have a second root")
                require(width.lo >= 0 and (first * last).hi <= 0, "an equation may have no root")
            self.defined.add(node)
        return root

    def _learn(self, node: Node, domain: Interval, is_nonzero: bool) -> None:
        """No factor of a non-zero node is zero; and if c·u or u^odd is ≥ 0, for c > 0, so is u."""
        stack = [node] if is_nonzero else []
        while stack:
            if (factor := stack.pop()) not in self._divisors:
                self._divisors.add(factor)
                stack += _factors(factor)
        self._known[node] = self.of(node).clip(domain)
        while domain is NON_NEGATIVE and node.op in ("add", "mul") and len(node.args) == 1:
            number = node.numbers[0]
            if not (number > 0 if node.op == "add" else number.q == 1 and number.p % 2 == 1):
                break
            spend(20)
            node = node.args[0]
            self._known[node] = self.of(node).clip(domain)

    def share(self, a: Node, b: Node) -> None:
        """Two nodes that are equal on D have the same range."""
        self._known[a] = self._known[b] = self.of(a).clip(self.of(b))
        if self.is_nonzero(a) or self.is_nonzero(b):
            self._nonzero.update((a, b))


def _factors(node: Node) -> list[Node]:
    """Nodes of which one is zero just where `node` is, if it is defined."""
    if node.op == "mul":
        return [arg for arg, exponent in node.terms if exponent]
    is_multiple = node.op == "add" and len(node.args) == 1 and node.numbers[0] != 0
    return list(node.args) if is_multiple or node.op == "abs" else []


def limits_on_arguments(node: Node) -> Iterator[tuple[Node, Interval, bool]]:
    """Each argument that is restricted, with a closed domain, and whether it must not be zero."""
    if node.op == "mul":
        for base, exponent in node.terms:
            if exponent.denominator > 1 or exponent < 0:
                yield base, NON_NEGATIVE if exponent.denominator > 1 else ENTIRE, exponent < 0
    elif node.op == "pow":
        yield node.args[0], NON_NEGATIVE, False
    elif node.function and node.function.domain is not ENTIRE:
        yield node.args[0], node.function.domain, node.op == "log"


@quiet
def baumann_centres(cells: Interval, slopes: Interval) -> Floats:
    """Along a new first axis, the points of each cell about which the mean value theorem gives the
    best lower and the best upper end. They are finite, even if the cell is not."""
    falling = np.nan_to_num(np.clip(slopes.lo / (slopes.lo - slopes.hi), 0, 1), nan=0.5)
    falling = np.where(slopes.lo >= 0, 0.0, np.where(slopes.hi <= 0, 1.0, falling))
    shares = np.array([falling, 1 - falling])
    lo, hi = np.maximum(cells.lo, -LARGEST), np.minimum(cells.hi, LARGEST)
    return np.asarray(np.clip(lo * (1 - shares) + hi * shares, lo, hi))


@quiet
def _mean_value(root: Node, inputs: list[Node], sides: list[Interval]) -> Interval:
    """f(x) lies in f(c) + ∇f(cell)·(x − c), for any centre c in the cell."""
    cells = Interval([side.lo for side in sides], [side.hi for side in sides])
    axes = np.eye(len(inputs))[:, :, None]
    jets = {v: Jet([cells[i], Interval(axes[i])], 1) for i, v in enumerate(inputs)}
    slopes = evaluate([root], jets, 1)[0][1].broadcast(*cells.lo.shape)
    centres = Interval(baumann_centres(cells, slopes))
    value = evaluate([root], {v: Jet([centres[:, i]], 0) for i, v in enumerate(inputs)}, 0)[0][0]
    changes = slopes * (cells - centres)
    both = value + sum((changes[:, i] for i in range(len(inputs))), ZERO)
    return Interval(both.lo[0], both.hi[1])
