"""What planning knows of a formula: proved signs, a normal form, and symmetries.

The normal form shows a formula's parts in one variable.
Every rule keeps the value wherever the original is defined, and leaves the result defined there.
In normal form a sum or a product is flat, except that terms or factors that depend on the same
single quantity are grouped, and constants are pulled outside. `Derivations` records why each result
equals what it came from, in the rules of `checker.identities`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from netwright.formula.definedness import Condition, conditions, sign_of, stays_beyond
from netwright.formula.evaluate import evaluate
from netwright.formula.expr import ONE, Expr, add, call, constant, rational_power, walk
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet


class SignedRanges(Ranges):
    """For formulas known to be defined.

    A divisor that is only just proved non-zero would make everything above it look huge, so its
    range is narrowed to near its least absolute value before anything is built on it.
    """

    def __init__(self, earlier: Ranges) -> None:
        super().__init__(earlier.whole, earlier.conditions)
        self.partitions = earlier.partitions  # one proof uses those of both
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


@quiet
def signed_range(root: Expr, ranges: Ranges) -> Interval:
    """A proved range that stays clear of zero, where the samples do and subdivision shows it."""
    span, seen = ranges.tight(root), ranges.samples(root)
    least = float(abs(seen).min())
    if (
        not root.variables
        or span.clearance >= least / 2
        or not seen.min() * np.sign(seen.max()) > 0
    ):
        return span
    partition = ranges.partition(root)
    for _ in range(60):
        if not partition.refine(least / 2 - partition.values.clearance, 64):
            break
    if partition.hull.clearance > span.clearance:
        ranges.narrow_by(root, partition)
    return ranges.of(root)


Terms = Iterable[tuple[Expr, Fraction | int]]
Pair = tuple[Expr, Expr]


class Derivations:
    """Why pairs of nodes are equal. A pair that is not recorded is equal by the rule "algebra"."""

    def __init__(self) -> None:
        self._reasons: dict[Pair, tuple[Sequence[Pair], tuple[Any, ...]]] = {}

    def rule(self, a: Expr, b: Expr, rule: str, *others: Expr, needs: Sequence[Pair] = ()) -> Expr:
        """b is a by a rule, which takes the `others` too, given the pairs that it `needs`."""
        self._reasons.setdefault((a, b), (needs, (rule, a, *others)))
        return b

    def chain(self, *nodes: Expr) -> Expr:
        """The last node is the first, since each is the one before."""
        if len(distinct := list(dict.fromkeys(nodes))) > 2:
            self._reasons.setdefault((nodes[0], nodes[-1]), (list(pairwise(distinct)), ()))
        return nodes[-1]

    def with_args(self, node: Expr, args: Sequence[Expr]) -> Expr:
        """A node on arguments that equal its own."""
        pairs = [(old, new) for old, new in zip(node.args, args, strict=True) if old is not new]
        others = (each for pair in pairs for each in pair)
        return self.rule(node, node.with_args(args), "arguments", *others, needs=pairs)

    def explain(self, pairs: Iterable[Pair]) -> list[tuple[Any, ...]]:
        """Equations, each a rule and its nodes, that lead to the pairs."""
        equations, seen = [], set()

        def visit(pair: Pair) -> None:
            if pair[0] is not pair[1] and pair not in seen:
                seen.add(pair)
                needs, equation = self._reasons.get(pair, ((), ("algebra", *pair)))
                for need in needs:
                    visit(need)
                if equation:
                    equations.append(equation)

        for pair in pairs:
            visit(pair)
        return equations


class Algebra:
    """Constructors that return normal forms, using the signs that `ranges` proves."""

    def __init__(self, ranges: SignedRanges) -> None:
        self.ranges, self.why = ranges, Derivations()
        self._sealed: set[Expr] = set()  # nonlinear sums that are used twice, and so kept whole
        self._chains: dict[Expr, tuple[Expr, ...]] = {}
        self._quantities: dict[Expr, Expr] = {}
        self.outputs: list[Expr] = []  # the nodes that the planner starts from

    @cached_property
    def given(self) -> set[Expr]:
        """The parts of the `outputs`. Rules that could feed each other for ever keep to these."""
        return set(walk(self.outputs))

    def simplify(self, roots: list[Expr]) -> list[Expr]:
        nodes = walk(roots)
        uses = Counter(arg for node in nodes for arg in node.args)
        done: dict[Expr, Expr] = {}
        for node in nodes:
            done[node] = result = self.rebuild(node, [done[arg] for arg in node.args])
            if uses[node] > 1 and result.op == "add":
                terms = self.terms(result)
                if len(terms) > 1 and any(term.args and term.variables for term in terms):
                    self._sealed.add(result)
        return [done[root] for root in roots]

    def rebuild(self, node: Expr, args: list[Expr]) -> Expr:
        """`node` on new arguments, which equal its own and are in normal form."""
        result = changed = self.why.with_args(node, args)
        if node.op in ("add", "mul"):
            combine = self.sum if node.op == "add" else self.product
            result = combine(zip(args, node.numbers, strict=True))
        elif args and not node.numbers:  # `apply` has no rule for a function with parameters
            result = self.apply(node.op, *args)
        return self.why.chain(node, changed, result)

    def apply(self, op: str, *args: Expr) -> Expr:
        node, x, why = call(op, *args), args[0], self.why
        if (op, x.op) == ("log", "exp"):
            return x.args[0]
        if (op, x.op) == ("exp", "log"):
            return why.rule(node, x.args[0], "logarithms", x.args[0])
        if op == "abs" and (size := self._size(x)) is not node:
            return x if size is x else self.sum([(x, -1)])
        if op == "max":
            lead = self.sum([(x, 1), (args[1], -1)])
            for sign, larger, smaller in ((1, x, args[1]), (-1, args[1], x)):
                if (self.ranges.of(lead) * sign).lo >= 0:
                    margin = add([(larger, 1), (smaller, -1)]), add([(lead, sign)])
                    return why.rule(node, larger, "larger", larger, needs=[margin])
        return self._power(node) if op == "pow" else node

    def _power(self, node: Expr) -> Expr:
        (x, y), why = node.args, self.why
        if x.op == "mul" and len(x.args) == 1 and x.numbers[0] % 2 == 0 < x.numbers[0]:
            even = call("pow", call("abs", *x.args), add([(y, x.numbers[0])]))
            args = [self.apply("abs", *x.args), self.sum([(y, x.numbers[0])])]
            return why.chain(node, why.rule(node, even, "even base"), self.rebuild(even, args))
        if y.op == "const" and self.ranges.of(x).lo > 0:
            result = self.product([(x, y.numbers[0])])
        elif y.variables and self.ranges.sign(x) > 0:
            result = self.apply("exp", self.product([(y, 1), (self.apply("log", x), 1)]))
        else:
            return node
        return why.rule(node, result, "logarithms", result)

    def chain(self, root: Expr) -> tuple[Expr, ...]:
        """The node, then each deeper node of which it is a kink-free function of one variable."""
        for node in walk([root], self._chains):
            chains = [self._chains[arg] for arg in node.args if arg.variables]
            common: tuple[Expr, ...] = ()
            if chains and not node.operator.has_kinks and not is_enclosed(node):
                common = min(chains, key=len)
                while common and any(chain[-len(common)] is not common[0] for chain in chains):
                    common = common[1:]
            self._chains[node] = (node, *common)
        return self._chains[root]

    def quantity(self, root: Expr) -> Expr:
        """The deepest node of which this one is a continuous function alone, kinks included."""
        for node in walk([root], self._quantities):
            bases = {self._quantities[arg] for arg in node.args if arg.variables}
            is_own = len(bases) != 1 or node.op in ("step", "wave", "iterate")
            self._quantities[node] = node if is_own else bases.pop()
        return self._quantities[root]

    def terms(self, node: Expr) -> dict[Expr, Fraction]:
        """A sum taken apart: each term, `ONE` for the rational one, with its coefficient."""
        return self.collect([(node, 1)])

    def collect(self, weighted: Terms) -> dict[Expr, Fraction]:
        """The same for a sum of several nodes with coefficients."""
        flat: dict[Expr, Fraction] = defaultdict(Fraction)
        stack = [(node, Fraction(c)) for node, c in weighted]
        while stack:
            node, scale = stack.pop()
            if node.op == "add" and node not in self._sealed:
                stack += [(arg, scale * c) for arg, c in node.terms]
            elif node.op == "const":
                flat[ONE] += scale * node.numbers[0]
            else:
                flat[node] += scale
        return {node: c for node, c in flat.items() if c}

    def sum(self, terms: Terms) -> Expr:
        flat = self.collect(terms)
        constants = [(node, c) for node, c in flat.items() if not node.variables]
        groups = self.grouped(flat)
        if len(groups) < 2:
            return add(flat.items())
        # The part that varies is scaled so that its multiples all share it.
        lead = flat[min((node for node in flat if node.variables), key=lambda node: node.key)]
        parts = [[(node, c / lead) for node, c in group] for group in groups.values()]
        varying = add(part[0] if len(part) == 1 else (add(part), 1) for part in parts)
        return add([(varying, lead), *constants])

    def factors(self, *nodes: Expr) -> dict[Expr, Fraction]:
        """A product taken apart: each factor, constants included, with its exponent."""
        scale, flat = self._flatten((node, 1) for node in nodes)
        if scale != 1:
            flat[constant(scale)] = flat.get(constant(scale), Fraction(0)) + 1
        return flat

    def _flatten(self, powers: Terms) -> tuple[Fraction, dict[Expr, Fraction]]:
        scale = Fraction(1)
        flat: dict[Expr, Fraction] = {}
        stack = [(node, Fraction(p)) for node, p in powers]
        while stack:
            node, power = stack.pop()
            power += flat.pop(node, 0)
            whole = power.denominator == 1
            single = len(node.args) == 1
            if power == 0:
                continue
            if node.op == "const" and (value := rational_power(node.numbers[0], power)) is not None:
                scale *= value
            elif node.op == "add" and single and (whole or node.numbers[0] > 0):
                stack += [(constant(node.numbers[0]), power), (node.args[0], power)]
            elif is_enclosed(node):
                flat[node] = power
            elif node.op == "mul" and whole:
                stack += [(arg, p * power) for arg, p in node.terms]
            elif node.op == "mul" and single:  # (x²)^(1/2) is |x|
                base, inner = node.terms[0]
                stack.append((self._size(base) if inner % 2 == 0 else base, inner * power))
            elif node.op == "abs" and power % 2 == 0:
                stack.append((node.args[0], power))
            elif node is not ONE:
                flat[node] = power
        return scale, flat

    def _size(self, x: Expr) -> Expr:
        """|x|, as a multiple of x if its sign is known."""
        span = self.ranges.of(x)
        return x if span.lo >= 0 else add([(x, -1)]) if span.hi <= 0 else call("abs", x)

    def product(self, factors: Terms) -> Expr:
        scale, flat = self._flatten(factors)
        constants = [(node, p) for node, p in flat.items() if not node.variables]
        varying = {node: p for node, p in flat.items() if node.variables}
        if varying:
            constants.append((self._monomial(varying), Fraction(1)))
        return add([(_raw_product(constants), scale)])

    def _monomial(self, flat: dict[Expr, Fraction]) -> Expr:
        # Beside a function of x·y, the factors x and y are one more function of x·y.
        for root in list(self.grouped(flat)):
            if root.op == "mul":
                inside = self.factors(root)
                ratios = {flat.get(node, Fraction(0)) / p for node, p in inside.items()}
                if len(ratios) == 1 and (power := ratios.pop()) and power.denominator == 1:
                    flat = {node: p for node, p in flat.items() if node not in inside}
                    flat[root] = flat.get(root, Fraction(0)) + power
        groups = self.grouped(flat)
        if len(groups) > 1 and all(p.denominator == 1 for p in flat.values()):
            common = math.gcd(*(p.numerator for p in flat.values()))
            common *= -1 if all(p < 0 for p in flat.values()) else 1
            if common not in (0, 1):
                inner = self._monomial({node: p / common for node, p in flat.items()})
                return _raw_product([(inner, Fraction(common))])
        if len(groups) == 1:
            return _raw_product(list(flat.items()))
        return _raw_product(
            [g[0] if len(g) == 1 else (_raw_product(g), Fraction(1)) for g in groups.values()]
        )

    def grouped(self, flat: dict[Expr, Fraction]) -> dict[Expr, list[tuple[Expr, Fraction]]]:
        """The nodes that vary, with their numbers, by the one quantity that each depends on."""
        groups = defaultdict(list)
        for node in sorted(flat, key=lambda node: node.key):
            if node.variables:
                groups[self.chain(node)[-1]].append((node, flat[node]))
        return groups

    def replace(self, root: Expr, old: Expr, new: Expr) -> Expr:
        """`root` in normal form, with `new` for `old`, which it equals."""
        return self.replace_all(root, {old: new})

    def replace_all(self, root: Expr, equals: Mapping[Expr, Expr]) -> Expr:
        """The same for several nodes at once."""
        done = dict(equals)
        for node in walk([root], equals):
            if any(arg in done for arg in node.args):
                done[node] = self.rebuild(node, [done.get(arg, arg) for arg in node.args])
        return done.get(root, root)


def enclosed(node: Expr) -> Expr:
    """The node as a first power, which products keep whole. To the checker it is the same node."""
    return Expr("mul", (node,), (Fraction(1),))


def is_enclosed(node: Expr) -> bool:
    return node.op == "mul" and node.numbers == (Fraction(1),)


def is_multiple(node: Expr) -> bool:
    """Whether a node is a product of constants and one factor that varies."""
    return node.op == "mul" and [p for arg, p in node.terms if arg.variables] == [1]


def has_one_term(node: Expr) -> bool:
    """Whether a node is a sum of constants and one term that varies."""
    return node.op == "add" and sum(bool(arg.variables) for arg in node.args) == 1


def unscaled(node: Expr) -> Expr:
    """A node without its constant factors and offsets."""
    while is_multiple(node) or has_one_term(node):
        (node,) = (arg for arg in node.args if arg.variables)
    return node


def is_polygonal_step(node: Expr) -> bool:
    """Whether a node is piecewise linear in its arguments."""
    return node.op == "add" or bool(node.operator.branches) or is_multiple(node)


def is_polygonal(root: Expr, base: Expr | None = None) -> bool:
    """Whether a node is piecewise linear by its form: in `base`, or else in the inputs."""
    parts = walk([root], {base} if base else ())
    return all(not part.variables or part.op == "var" or is_polygonal_step(part) for part in parts)


def _raw_product(factors: list[tuple[Expr, Fraction]]) -> Expr:
    factors = sorted(((node, p) for node, p in factors if p), key=lambda term: term[0].key)
    if not factors:
        return ONE
    if len(factors) == 1 and factors[0][1] == 1:
        return factors[0][0]
    return Expr("mul", tuple(node for node, _ in factors), tuple(p for _, p in factors))


def parity(node: Expr, base: Expr) -> int:
    """1 if `node`, a function of `base` alone, is even in it; -1 if odd; 0 if neither is seen."""
    return evaluate([node], {base: -1}, _parity_step)[0]


def _parity_step(node: Expr, args: list[int]) -> int:
    if all(arg == 1 for arg in args):
        return 1
    if 0 in args:
        return 0
    if node.op == "add":
        return 0 if 1 in args else -1
    if node.op == "mul":
        powers = [p for arg, p in zip(args, node.numbers, strict=True) if arg < 0]
        return 0 if any(p.denominator > 1 for p in powers) else -1 if sum(powers) % 2 else 1
    return node.operator.parity
