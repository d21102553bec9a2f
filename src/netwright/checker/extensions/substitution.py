"""Substitution into a formula, with the values worked out that are known exactly, such as exp(0).

Every node that is made here *extends* the one that it stands for: it is defined wherever that is,
and equal to it there. Nothing here depends on a proof, so the compiler gets the same nodes.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from flint import fmpq

from ..formulas import Graph, Node, Terms, walk
from ..identities import Facts, is_zero
from ..intervals import Interval
from ..remainders import BOUNDED, SERIES, coefficients
from ..untrusted import Exact, counted, spend

_NO_PROOF: dict[str, list[None]] = {"nodes": [], "ranges": []}
_MAX_ROOT = 16  # the highest root of a rational that is tried
_ZEROS = {"log": 1, "acos": 1, "acosh": 1}  # where these functions are zero


class Rewriter:
    """`obligations` are the nodes that must be defined for its results to hold, in order.

    Each comes with whether that follows from the earlier ones, wherever the original is defined.
    """

    def __init__(self, graph: Graph, box: Interval) -> None:
        spend(30 * len(box.lo))
        self.graph, self.zero, self.obligations = graph, graph.constant(0), dict[Node, bool]()
        shares = 0.2 + 0.6 * (np.arange(1, len(box.lo) + 1) * 0.618 % 1)  # any point would do
        point = Interval(box.lo * (1 - shares) + box.hi * shares).clip(box)
        self._facts, self.probe = Facts(graph, box, _NO_PROOF), Facts(graph, point, _NO_PROOF).of
        self._keys: dict[Node, int] = {}

    def needs(self, node: Node, *, follows: bool = False) -> Node:
        self.obligations.setdefault(node, follows)
        return node

    def needs_sign(self, node: Node, *, is_strict: bool) -> None:
        """A node is positive where its logarithm is defined, and at least 0 where its root is."""
        graph = self.graph
        self.needs(graph.call("log", node) if is_strict else graph.multiply([(node, fmpq(1, 2))]))

    def is_zero(self, node: Node, less: Exact = 0) -> bool:
        """True only if the node is `less` wherever it is defined. One point rules most out."""
        if (self.probe(node) - less).clearance > 0:
            return False
        return is_zero(self._facts, [(node, 1), (self.graph.one, -less)])

    def key(self, root: Node) -> int:
        """An order among nodes that is the same in every graph."""
        for node in walk([root], self._keys):
            numbers, keys = list(map(str, node.numbers)), [self._keys[arg] for arg in node.args]
            terms = node.op in ("add", "mul") and sorted(zip(keys, numbers, strict=True))
            self._keys[node] = zlib.crc32(repr((node.op, terms or (keys, numbers))).encode())
        return self._keys[root]

    def total(self, *terms: tuple[Node, Exact]) -> Node:
        return self.graph.add((node, c) for node, c in terms if c and node is not self.zero)

    def product(self, *factors: Node | tuple[Node, Exact]) -> Node:
        powers = [(f, fmpq(1)) if isinstance(f, Node) else (f[0], fmpq(f[1])) for f in factors]
        if any(node is self.zero and p > 0 for node, p in powers):
            return self.zero
        return self.graph.multiply(self._root(node, p) for node, p in powers if p)

    def _root(self, node: Node, p: Exact) -> tuple[Node, Exact]:
        if node.op == "const" and node.numbers[0] > 0 and 1 < p.q <= _MAX_ROOT:
            root = fmpq(*(part.root(int(p.q)) for part in (node.numbers[0].p, node.numbers[0].q)))
            if root ** int(p.q) == node.numbers[0]:
                return self.graph.constant(root), fmpq(p.p)
        return node, p

    def substitute(self, root: Node, images: Mapping[Node, Node]) -> Node:
        done = dict(images)
        for node in walk([root], done):
            args = [done[arg] for arg in node.args]
            done[node] = node if args == list(node.args) else self.make(node.op, args, node.numbers)
        return done[root]

    def call(self, op: str, *args: Node) -> Node:
        return self.make(op, args, ())

    def make(self, op: str, args: Sequence[Node], numbers: Sequence[Exact]) -> Node:
        if op == "mul":
            return self.product(*zip(args, numbers, strict=True))
        if op == "add":
            terms = list(zip(args, numbers, strict=True))
            # The rationals are added up, so that sin(x + 3 − 3) is the node sin(x).
            rest = self.total(*(term for term in terms if term[0].op == "const")).numbers[0]
            terms = [term for term in terms if term[0].op != "const"]
            node = self.total(*terms, (self.graph.constant(abs(rest)), 1 if rest > 0 else -1))
            return self.zero if self.is_zero(node) else node
        node = self.graph.rebuild(op, args, numbers)
        return self._exact(node) or node

    def _exact(self, node: Node) -> Node | None:
        graph, (x, *others) = self.graph, node.args
        if node.op == "where" and (others[0] is others[1] or not x.inputs):
            value = self.probe(x)
            is_above = value.lo > 0 or others[0] is others[1]
            return others[0] if is_above else others[1] if value.hi <= 0 else None
        if node.op == x.op == "max" and x.args[1].op == others[0].op == "const":
            return graph.call("max", x.args[0], max(x.args[1], others[0], key=lambda c: c.numbers))
        if node.op == "max":
            lead = self.total((x, 1), (others[0], -1))
            if self.is_zero(lead):
                return min(node.args, key=self.key)
            if lead.inputs:
                return None
            value = self.probe(lead)
            return x if value.lo > 0 else others[0] if value.hi < 0 else None
        if node.op == "pow":
            if others[0].op == "const" and (others[0].numbers[0] > 0 or x is not self.zero):
                return self.product((x, others[0].numbers[0]))
            return graph.one if self.is_zero(x, 1) else self.zero if x is self.zero else None
        if node.op == "abs" and x.op == "const":
            return graph.constant(abs(x.numbers[0]))
        if node.op in ("sin", "cos") and not x.inputs:
            turns = round(float(np.clip(self.probe(x).middle, -1e9, 1e9)) / (np.pi / 2))
            if self.is_zero(self.total((x, 1), (graph.pi, fmpq(-turns, 2)))):
                return graph.constant([0, 1, 0, -1][(turns + (node.op == "cos")) % 4])
        if node.op == "remainder" and not x.inputs and self.probe(x).clearance > 0:
            return self._quotient(x, *series_of(node) or ())
        if node.op in _ZEROS:
            return self.zero if self.is_zero(x, _ZEROS[node.op]) else None
        return self._at_zero(node) if node.op != "where" and self.is_zero(x) else None

    def _quotient(self, z: Node, name: str, k: int, order: Exact) -> Node:
        """A remainder as it is defined for z ≠ 0."""
        graph, one = self.graph, self.graph.one
        numbers, shift = [order] * name.startswith("bessel"), int(name == "log")
        value = self.make(name, [self.total((z, 1), (one, shift))], numbers)
        if name == "erf":
            value = self.product(value, (graph.pi, fmpq(1, 2)), (graph.constant(2), -1))
        for c in coefficients(name, order)[:k]:
            value = self.product(self.total((value, 1), (one, -c)), (z, -1))
        return value

    def _at_zero(self, node: Node) -> Node | None:
        if node.op in ("abs", "step", "xlogx") or is_flat(node):
            return self.zero
        if node.op in ("erfc", "sigmoid"):
            return self.graph.constant(1 if node.op == "erfc" else 0.5)
        if expansion := series_of(node):
            name, k, order = expansion
            return self.graph.constant(coefficients(name, order)[k])
        return None


def replaced(graph: Graph, root: Node, old: Node, new: Node) -> dict[Node, Node]:
    """What each node under `root` that holds `old` becomes."""
    done = {old: new}
    for node in walk([root], done):
        if any(arg in done for arg in node.args):
            args = [done.get(arg, arg) for arg in node.args]
            done[node] = graph.rebuild(node.op, args, node.numbers)
    return done


def is_flat(node: Node) -> bool:
    """Whether a node is exp(−1/z), which vanishes at 0 faster than any power."""
    return node.op == "at infinity" and BOUNDED[int(node.numbers[0])] == "exp"


def series_of(node: Node) -> tuple[str, int, Exact] | None:
    """The φ, k and Bessel order of a remainder; φ itself is its own for k = 0, up to a factor."""
    if node.op == "remainder":
        return SERIES[int(node.numbers[0])], int(node.numbers[1]), node.numbers[2]
    order = node.numbers[0] if node.numbers else fmpq(0)
    has_series = node.op in SERIES and node.op != "log" and order in range(9)
    return (node.op, 0, order) if has_series else None


def linear_form(terms: Terms) -> dict[Node | None, Exact]:
    """Σ coefficient·node with its sums opened: each term's coefficient, and None's the rational.

    A term that cancels stays unless it is a variable, since it may be undefined.
    """
    terms, scales, form = list(terms), defaultdict[Node, Exact](fmpq), dict[Node | None, Exact]()
    sums, stack = set[Node](), [node for node, _ in terms]
    while stack:
        if (node := stack.pop()) not in sums:
            spend(5 + len(node.args))
            sums.add(node)
            stack += node.args if node.op == "add" else ()
    for node, coefficient in terms:
        scales[node] += coefficient
    for node in sorted(sums, key=lambda node: -node.index):
        if node.op == "add":
            for arg, coefficient in node.terms:
                scales[arg] = counted(scales[arg] + scales[node] * coefficient)
        elif node.op == "const":
            form[None] = counted(form.get(None, 0) + scales[node] * node.numbers[0])
        else:
            form[node] = scales[node]
    return {node: c for node, c in form.items() if c or (node and node.args)}
