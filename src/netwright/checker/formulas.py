"""Formulas as graphs: making them, reading them from a proof, and enclosing them on cells."""

import json
import operator
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from flint import fmpq

from . import equations, remainders, special
from .implicit import KINDS, Cells
from .intervals import PI, Interval, above, exact
from .series.bsplines import bspline
from .series.chebyshev import chebyshev
from .taylor import FUNCTIONS, Function, Jet
from .untrusted import (
    BadFile,
    Exact,
    Rejected,
    at_most,
    counted,
    pick,
    rational,
    require,
    spend,
    whole,
)

MAX_NODES = 2**20  # in one graph, with all that a proof makes
_MAX_CELLS = 2**21
_FOLDED_BITS = 4096  # a larger power of a number stays a node
_ARITIES = {"pi": 0, "abs": 1, "max": 2, "pow": 2, "atan2": 2, "where": 3}
# Each makes a function from a node's numbers, such as an order, or refuses them.
FAMILIES: dict[str, Callable[..., Function]] = (
    special.FAMILIES | remainders.FAMILIES | {"bspline": bspline, "chebyshev": chebyshev}
)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A real number that depends on the inputs whose bits are set in `inputs`.

    | op | value |
    |---|---|
    | "const", "var", "pi" | `numbers[0]`, the input of that number, π |
    | "add", "mul" | Σ numbers[i]·args[i], Π args[i]^numbers[i] |
    | "pow", "max", "abs" | args[0]^args[1], the larger argument, the absolute value |
    | "atan2" | the angle in (−π, π] of the point (args[1], args[0]), which is not the origin |
    | "where" | args[1] if args[0] > 0, else args[2]; only the one taken need be defined |
    | "slot" | a leaf of an equation's template; it has no value of its own |
    | "iterate" | any number between `numbers[1]` and `numbers[2]`, the same wherever it is used |
    | one with an `equation` | the root that `implicit` defines, or another of its `KINDS` |
    | any other | `function` of the argument |

    A fractional power needs a base ≥ 0, a negative one a base ≠ 0, and u⁰ is 1. "pow" needs a base
    ≥ 0, and an exponent > 0 where the base is 0. A node's `index` is above those of its arguments.
    """

    op: str
    args: tuple["Node", ...]
    numbers: tuple[Exact, ...]
    function: Function | None
    inputs: int
    index: int
    equation: "Equation | None" = None

    @property
    def terms(self) -> list[tuple["Node", Exact]]:
        return list(zip(self.args, self.numbers, strict=True))


Terms = Iterable[tuple[Node, Exact]]


@dataclass(frozen=True, eq=False)
class Equation:
    """A `kind` of function of the equation `template` = 0, in these `slots`."""

    kind: str
    template: Node
    slots: tuple[Node, ...]

    def _evaluate(self, operands: Sequence[Jet], narrow: Callable[[Node, Jet], Jet]) -> Jet:
        order, cells = operands[0].order, max(t.lo.size for x in operands for t in x.terms)
        at_most(cells, _MAX_CELLS, "cells of an equation")  # each level of nesting multiplies them
        spend(cost(walk([self.template]), cells, order))
        given = dict(zip(self.slots, operands, strict=True))
        return evaluate([self.template], given, order, narrow)[0]

    def expand(self, operands: Sequence[Jet]) -> Jet:
        return self._evaluate(operands, lambda node, jet: jet)

    def may_be_undefined(self, operands: Sequence[Interval]) -> Any:
        values, doubts = dict(zip(self.slots, operands, strict=True)), [False]

        def note(node: Node, jet: Jet) -> Jet:
            values[node] = jet[0]
            doubts.append(_may_be_undefined(node, [values[arg] for arg in node.args]))
            return jet

        self._evaluate([Jet([x], 0) for x in operands], note)
        return reduce(np.logical_or, doubts)


def _may_be_undefined(node: Node, args: list[Interval]) -> Any:
    """False only where a node is defined and continuous, if its arguments are."""
    if node.equation is not None and node.equation.kind == "solve":
        cells = Cells(node.equation, args)
        return ~cells.is_defined().reshape(cells.shape)
    if node.op == "mul":
        doubts = (
            ((p < 0) & (x.clearance == 0)) | ((p.q > 1) & (x.lo < 0))
            for x, p in zip(args, node.numbers, strict=True)
        )
        return reduce(np.logical_or, doubts)
    if node.op == "pow":
        return (args[0].lo < 0) | ((args[0].lo == 0) & (args[1].lo <= 0))
    if node.function is not None and node.op != "step":
        return node.function.may_be_undefined(args[0])
    return node.op not in ("const", "pi", "add", "abs", "max")


def rational_power(base: Exact, exponent: Exact) -> Exact | None:
    """base^exponent, if that is a rational of moderate size."""
    if exponent.denominator != 1 or (base == 0 and exponent < 0):
        return None
    if base.height_bits() <= 1:  # 0 and ±1 repeat
        return base ** (2 - int(exponent.numerator % 2) if exponent else 0)
    is_moderate = (base.height_bits() - 1) * abs(exponent) <= _FOLDED_BITS
    return base ** int(exponent.numerator) if is_moderate else None


class Graph:
    """Makes each node once, so that nodes with the same terms are one object.

    Making a node only merges equal terms and works out constants. That changes neither its value
    nor where it is defined: a term with coefficient 0 stays, and x/x is not 1.
    """

    def __init__(self, inputs: int, functions: Mapping[str, Function] = FUNCTIONS) -> None:
        self._functions, self._nodes, self._own_bit = functions, dict[Any, Node](), 1 << inputs
        self._equations, self._ops = dict[str, Equation](), dict[tuple[str, Node], str]()
        self.variables = [self.make("var", (), (fmpq(i),)) for i in range(inputs)]
        self.one, self.pi = self.constant(1), self.make("pi", ())

    def make(self, op: str, args: Sequence[Node], numbers: Sequence[Exact] = ()) -> Node:
        spend(20 + 5 * len(args))
        # Numbers are looked up as text, since a file could choose integers whose hashes collide.
        places, texts = [arg.index for arg in args], [str(counted(n)) for n in numbers]
        is_unordered = op in ("add", "mul")
        key = op, *(sorted(zip(places, texts, strict=True)) if is_unordered else places + texts)
        if key not in self._nodes:
            at_most(len(self._nodes) + 1, MAX_NODES, "nodes")
            inputs = 1 << int(numbers[0].numerator) if op == "var" else 0
            inputs |= self._own_bit if op in ("slot", "iterate") else 0
            inputs = reduce(operator.or_, (arg.inputs for arg in args), inputs)
            function = FAMILIES[op](*numbers) if op in FAMILIES else self._functions.get(op)
            rest = inputs, len(self._nodes), self._equations.get(op)
            self._nodes[key] = Node(op, tuple(args), tuple(numbers), function, *rest)
        return self._nodes[key]

    def constant(self, value: Any) -> Node:
        return self.make("const", (), (exact(value),))

    def call(self, op: str, *args: Node, numbers: Sequence[Exact] = ()) -> Node:
        arity = 1 if op in self._functions or op in FAMILIES else _ARITIES.get(op)
        if arity != len(args) or (numbers and op not in FAMILIES):
            raise BadFile(f"there is no function {op!r:.40} of {len(args)} argument(s)")
        return self.make(op, args, numbers)

    def add(self, terms: Terms) -> Node:
        merged: dict[Node, Exact] = {}
        for node, coefficient in terms:
            spend(5)
            merged[node] = counted(merged.get(node, fmpq(0)) + coefficient)
        if all(node.op == "const" for node in merged):
            parts = (node.numbers[0] * coefficient for node, coefficient in merged.items())
            return self.constant(reduce(lambda a, b: counted(a + b), parts, fmpq(0)))
        return self._combine("add", list(merged.items()))

    def multiply(self, factors: Terms) -> Node:
        scale, merged, others = fmpq(1), dict[Node, Exact](), []
        for node, exponent in ((node, exact(p)) for node, p in factors):
            spend(5)
            value = rational_power(node.numbers[0], exponent) if node.op == "const" else None
            if value is not None:
                scale = counted(scale * value)
            elif exponent.denominator == 1 and exponent > 0:
                merged[node] = merged.get(node, 0) + exponent
            else:
                others.append((node, exponent))
        terms = [*merged.items(), *others]
        return self.add([(self._combine("mul", terms) if terms else self.one, scale)])

    def _combine(self, op: str, terms: list[tuple[Node, Exact]]) -> Node:
        if len(terms) == 1 and terms[0][1] == 1:
            return terms[0][0]
        return self.make(op, [node for node, _ in terms], [number for _, number in terms])

    def rebuild(self, op: str, args: Sequence[Node], numbers: Sequence[Exact]) -> Node:
        if op in ("add", "mul"):
            return (self.add if op == "add" else self.multiply)(zip(args, numbers, strict=True))
        if op == "const":
            return self.constant(numbers[0])
        if op == "slot":  # a proof that could make an `unknown` could make two of them the same
            require(numbers[0] >= 0, "a slot has a negative number")
            return self.slot(numbers[0])
        if op == "iterate":  # its arguments only tell the compiler that it varies
            label, lo, hi = numbers
            require(lo <= hi, "an iterate has an empty range")
            return self.make(op, (), (label, lo, hi))
        if op.partition(" ")[0] in KINDS:
            equation = self.equation(op, len(args))
            return self.implicit(equation.kind, equation.template, args)
        return self.call(op, *args, numbers=numbers)

    def nodes(self, root: Node) -> list[Node]:
        return walk([root])

    def slot(self, number: Any) -> Node:
        return self.make("slot", (), (exact(number),))

    def unknown(self) -> Node:
        """A leaf that no node holds yet, for `solve`."""
        return self.slot(-len(self._nodes))

    def solve(self, residual: Node, unknown: Node, lo: Node, hi: Node) -> Node:
        """The value of the unknown between `lo` and `hi` at which the residual is zero."""
        if unknown not in walk([residual]):
            raise BadFile("an equation does not hold its unknown")
        if cases := equations.cases(self, residual, unknown):
            return self.call(
                "where", cases[0], *(self.solve(f, unknown, lo, hi) for f in cases[1:])
            )
        template, parameters = equations.separated(self, residual, unknown)
        return self.implicit("solve", template, [lo, hi, *parameters])

    def implicit(self, kind: str, template: Node, args: Sequence[Node]) -> Node:
        """A function of an equation. Its parameters are put in order, each of them once."""
        leading, given = args[:2], args[2:]
        parameters = sorted(set(given), key=lambda node: node.index)
        slots = [self.slot(k) for k in range(len(parameters) + 1)]
        places = dict(zip(parameters, slots[1:], strict=True))
        template = equations.substituted(self, template, [slots[0], *(places[p] for p in given)])
        if (key := (kind, template)) not in self._ops:
            numbered = {slot: k for k, slot in enumerate(slots)}
            self._ops[key] = equations.op_of(self, kind, template, numbered)
            self._equations[self._ops[key]] = Equation(kind, template, tuple(slots))
        return self.make(self._ops[key], [*leading, *parameters])

    def equation(self, op: str, arity: int) -> Equation:
        """Read the equation from the op of a node that has so many arguments."""
        spend(len(op))
        kind, _, table = op.partition(" ")
        template = self.read(json.loads(table))[-1]
        count = whole(arity - 2, 0, MAX_NODES)
        slots = tuple(self.slot(k) for k in range(count + 1))
        leaves = {node for node in walk([template]) if node.inputs and not node.args}
        if leaves != set(slots):
            raise BadFile("the leaves of an equation are not its unknown and its parameters")
        return Equation(kind, template, slots)

    def residual(self, root: Node, s: Node) -> Node:
        """The left side less the right side of a root's equation, at s."""
        assert root.equation is not None
        node: Node = equations.substituted(self, root.equation.template, [s, *root.args[2:]])
        return node

    def bracket(self, root: Node) -> list[Node]:
        """Nodes that show a root to be defined: "unique", HI − LO, F(LO) and F(HI)."""
        assert root.equation is not None
        require(root.equation.kind == "solve", "a part of a proof about a root is used as a value")
        unique, (lo, hi) = self.implicit("unique", root.equation.template, root.args), root.args[:2]
        width = self.add([(hi, 1), (lo, -1)])
        return [unique, width, self.residual(root, lo), self.residual(root, hi)]

    def read(self, rows: Any) -> list[Node]:
        """A proof's table. Each row is an op, its arguments as earlier rows, and its numbers."""
        table: list[Node] = []
        for op, args, numbers in rows:
            if op == "var":
                table.append(self.variables[whole(args[0], 0, len(self.variables) - 1)])
            else:
                nodes = [pick(table, arg) for arg in args]
                table.append(self.rebuild(op, nodes, [rational(text) for text in numbers]))
        return table


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Every node under `roots` once, arguments first, passing over what is `known`."""
    found, stack = set[Node](), list(roots)
    while stack:
        if (node := stack.pop()) not in found and node not in known:
            spend(2 + len(node.args))
            found.add(node)
            stack += node.args
    return sorted(found, key=lambda node: node.index)


def cost(nodes: Iterable[Node], cells: float, order: int, operations: int = 0) -> float:
    """About the steps that `evaluate` takes, with so many `operations` on jets besides.

    The constants are fitted to measured times. No bound depends on them.
    """
    calls = 0  # of Arb, at both ends of every cell
    for node in nodes:
        calls += (node.function is not None) + 2 * (node.op == "pow")
        operations += len(node.args) + sum(n.height_bits() // 8192 for n in node.numbers)
        if node.op == "mul":  # by Arb, or by repeated squaring
            calls += sum(2 for p in node.numbers if p.q > 2)
            operations += sum(p.height_bits() for p in node.numbers if p.q <= 2)
    on_jets = (operations + 4 * calls) * (order + 1) * (order + 2) * (30 + cells / 20)
    return float(on_jets + 6 * calls * cells)


def evaluate(
    roots: Sequence[Node],
    given: Mapping[Node, Jet],
    order: int,
    narrow: Callable[[Node, Jet], Jet] = lambda node, value: value,
) -> list[Jet]:
    """The jets of `roots` as functions of the `given` nodes. The caller counts the `cost`."""
    nodes, values = walk(roots, given), dict(given)
    uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    for node in nodes:
        values[node] = narrow(node, expand(node, [values[arg] for arg in node.args], order))
        for arg in node.args:
            uses[arg] -= 1
            if not uses[arg]:
                del values[arg]
    return [values[root] for root in roots]


def expand(node: Node, args: list[Jet], order: int) -> Jet:
    """The jet of one node, from those of its arguments."""
    if node.function is not None:
        return node.function.expand(*args)
    if node.equation is not None:  # it counts its own work
        return KINDS[node.equation.kind](node.equation, args, order)
    if node.op in ("var", "slot"):
        raise Rejected("a function of one quantity depends on another")
    if node.op == "iterate":
        return Jet([Interval(-above(-node.numbers[1]), above(node.numbers[2]))], order)
    if node.op in ("const", "pi"):
        return Jet([Interval.of(*node.numbers) if node.numbers else PI], order)
    if node.op == "add":
        return reduce(Jet.__add__, map(Jet.__mul__, args, node.numbers))
    if node.op == "mul":  # with one division at most, which keeps x/y tight
        top: list[Jet] = [x**p for x, p in zip(args, node.numbers, strict=True) if p >= 0]
        bottom: list[Jet] = [x**-p for x, p in zip(args, node.numbers, strict=True) if p < 0]
        if not top:
            return reduce(Jet.__mul__, bottom) ** -1
        product = reduce(Jet.__mul__, top)
        return product / reduce(Jet.__mul__, bottom) if bottom else product
    if node.op == "pow":  # a base of 0 lies in [0, 5e-324], where the logarithm has an upper bound
        base, exponent = args
        value = Interval(base[0].lo, np.maximum(base[0].hi, 5e-324))
        logarithm = FUNCTIONS["log"].expand(Jet([value, *base.terms[1:]], order))
        return FUNCTIONS["exp"].expand(exponent * logarithm).rough_where(value.lo <= 0)
    if node.op == "where":
        return args[0].choose(args[1], args[2])
    if node.op == "atan2":  # `branches` replaces it, so this need not be tight
        return Jet([PI.hull(-PI)], order).rough_where(True)
    return abs(args[0]) if node.op == "abs" else args[0].maximum(args[1])
