"""The expression graph. Equal subexpressions are one object, so identity is equality."""

import threading
import weakref
import zlib
from collections.abc import Container, Iterable, Mapping
from fractions import Fraction
from typing import Any

from netwright.formula.operators import OPERATORS, Operator, Tabulated

_MAX_BITS = 4096  # a rational past this size stays an expression rather than being multiplied out

Term = tuple["Expr", Fraction]


class Expr:
    """A node: the operator named `op`, applied to the rationals `numbers` and the nodes `args`.

    Four operators make up the normal form, and code that walks the graph tells them by name:

    | op | meaning |
    |---|---|
    | "const", "var" | the rational `numbers[0]`, the variable `name` |
    | "add" | Σ numbers[i] · args[i] |
    | "mul" | Π args[i] ^ numbers[i] |

    About any other node, ask its `operator`.
    `key` orders nodes in the same way in every run.
    """

    __slots__ = ("__weakref__", "args", "key", "name", "numbers", "op", "variables")
    op: str
    args: tuple["Expr", ...]
    numbers: tuple[Fraction, ...]
    name: str
    variables: frozenset[str]
    key: int

    def __new__(
        cls,
        op: str,
        args: tuple["Expr", ...] = (),
        numbers: tuple[Fraction, ...] = (),
        name: str = "",
    ) -> "Expr":
        ratios = tuple((n.numerator, n.denominator) for n in numbers)
        identity = (op, args, ratios, name)
        with _interning:
            node = _nodes.get(identity)
            if node is None:
                node = _nodes[identity] = super().__new__(cls)
                node.op, node.args, node.numbers, node.name = op, args, numbers, name
                node.variables = frozenset([name] if name else []).union(
                    *(arg.variables for arg in args)
                )
                label = zlib.crc32(f"{op} {name}".encode())
                doubled = tuple((2 * p, q) for p, q in ratios)  # -1 and -2 hash alike
                node.key = hash((label, tuple(arg.key for arg in args), doubled))
        return node

    @property
    def terms(self) -> list[Term]:
        """Each argument with its coefficient, or with its exponent."""
        return list(zip(self.args, self.numbers, strict=True))

    @property
    def operator(self) -> Operator:
        """The node's row in the table of operators."""
        return self.op.operator if isinstance(self.op, Tabulated) else OPERATORS[self.op]

    @property
    def branches(self) -> list["Expr"]:
        """The linear forms in its arguments of which the node is the maximum; none for most."""
        return [
            add((arg, c) for arg, c in zip(self.args, form, strict=True) if c)
            for form in self.operator.branches
        ]

    def with_args(self, args: Iterable["Expr"]) -> "Expr":
        return Expr(self.op, tuple(args), self.numbers, self.name)

    def __repr__(self) -> str:
        if not self.args:
            return str(self.numbers[0]) if self.numbers else self.name or self.op
        if self.op == "add":
            return f"({' + '.join(f'{a}' if c == 1 else f'{c}*{a}' for a, c in self.terms)})"
        if self.op == "mul":
            return f"[{' '.join(f'{a}' if p == 1 else f'{a}^{p}' for a, p in self.terms)}]"
        return f"{self.op}({', '.join([*map(str, self.numbers), *map(repr, self.args)])})"


_nodes: "weakref.WeakValueDictionary[Any, Expr]" = weakref.WeakValueDictionary()
_interning = threading.RLock()


def constant(value: Fraction | float) -> Expr:
    return Expr("const", numbers=(Fraction(value),))


def variable(name: str) -> Expr:
    return Expr("var", name=name)


def call(op: str, *args: Expr) -> Expr:
    return Expr(op, args)


ZERO, ONE, PI = constant(0), constant(1), Expr("pi")
E = call("exp", ONE)


def rational_power(base: Fraction, exponent: Fraction) -> Fraction | None:
    """base^exponent, if that is a rational of moderate size."""
    if exponent.denominator != 1 or (base == 0 and exponent < 0):
        return None
    bits = max(base.numerator.bit_length(), base.denominator.bit_length())
    return base**exponent.numerator if (bits - 1) * abs(exponent) <= _MAX_BITS else None


def add(terms: Iterable[tuple[Expr, Fraction | int]]) -> Expr:
    """Σ coefficient · node. A term that cancels stays, since it must still be defined."""
    merged: dict[Expr, Fraction] = {}
    for node, coefficient in terms:
        merged[node] = merged.get(node, Fraction(0)) + coefficient
    if all(node.op == "const" for node in merged):
        total = Fraction(0)
        for node, coefficient in merged.items():
            if total.denominator.bit_length() > 4 * _MAX_BITS:
                break
            total += node.numbers[0] * coefficient
        else:
            return constant(total)
    return _combine("add", list(merged.items()))


def multiply(factors: Iterable[tuple[Expr, Fraction | int]]) -> Expr:
    """Π node ^ exponent. Only positive whole powers merge: x/x must still have x ≠ 0."""
    whole: dict[Expr, Fraction] = {}
    others: list[Term] = []
    scale = Fraction(1)
    for node, exponent in factors:
        exponent = Fraction(exponent)
        value = rational_power(node.numbers[0], exponent) if node.op == "const" else None
        if value is not None and rational_power(scale * value, Fraction(1)) is not None:
            scale *= value
        elif exponent.denominator == 1 and exponent > 0:
            whole[node] = whole.get(node, Fraction(0)) + exponent
        else:
            others.append((node, exponent))
    if not whole and not others:
        return constant(scale)
    return add([(_combine("mul", [*whole.items(), *others]), scale)])


def _combine(op: str, terms: list[Term]) -> Expr:
    if len(terms) == 1 and terms[0][1] == 1:
        return terms[0][0]
    terms.sort(key=lambda term: (term[0].key, term[1]))
    return Expr(op, tuple(node for node, _ in terms), tuple(number for _, number in terms))


def walk(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Every node under `roots` once, arguments first, passing over what is `known`."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return order


def above(root: Expr, part: Expr) -> list[Expr]:
    """A part and every node under `root` that holds it, from the inside out."""
    found = {part: None}
    for node in walk([root]):
        if any(arg in found for arg in node.args):
            found[node] = None
    return list(found)


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    done = dict(replacements)
    for node in walk([root], replacements):
        done[node] = node.with_args(done[arg] for arg in node.args)
    return done[root]
