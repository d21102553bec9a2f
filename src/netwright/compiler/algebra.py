"""What planning knows of a formula: proved signs, a normal form, and symmetries.

The normal form shows a formula's parts in one variable.
Every rule keeps the value wherever the original is defined, and leaves the result defined there.
In normal form a sum or a product is flat, except that terms or factors that depend on the same
single quantity are grouped, and constants are pulled outside.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction

import numpy as np

from netwright.errors import UndecidedError
from netwright.formula.definedness import Condition, conditions, sign_of, stays_beyond
from netwright.formula.evaluate import enclose_step, evaluate
from netwright.formula.expr import ONE, Expr, add, call, constant, rational_power, walk
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet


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
    return span.clip(partition.values.lo.min(), partition.values.hi.max())


Terms = Iterable[tuple[Expr, Fraction | int]]


class Algebra:
    """Constructors that return normal forms, using the signs that `ranges` proves."""

    def __init__(self, ranges: SignedRanges) -> None:
        self.ranges = ranges
        self._sealed: set[Expr] = set()  # nonlinear sums that are used twice, and so kept whole
        self._chains: dict[Expr, tuple[Expr, ...]] = {}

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
        if not all(may_be_equal(root, done[root], self.ranges) for root in roots):
            raise UndecidedError("simplifying changed the formula's value; please report this bug")
        return [done[root] for root in roots]

    def rebuild(self, node: Expr, args: list[Expr]) -> Expr:
        """`node` on new arguments, which are in normal form."""
        if node.op in ("add", "mul"):
            combine = self.sum if node.op == "add" else self.product
            return combine(zip(args, node.numbers, strict=True))
        if args and node.numbers:  # `apply` has no rule for a function with parameters
            return node.with_args(args)
        return self.apply(node.op, *args) if args else node

    def apply(self, op: str, *args: Expr) -> Expr:
        x = args[0]
        if (op, x.op) in (("log", "exp"), ("exp", "log")):
            return x.args[0]
        if op == "abs" and self.ranges.of(x).lo >= 0:
            return x
        if op == "abs" and self.ranges.of(x).hi <= 0:
            return self.sum([(x, -1)])
        if op == "max":
            lead = self.ranges.of(self.sum([(x, 1), (args[1], -1)]))
            if lead.lo >= 0 or lead.hi <= 0:
                return x if lead.lo >= 0 else args[1]
        if (
            op == "pow"
            and x.op == "mul"
            and len(x.args) == 1
            and x.numbers[0] % 2 == 0 < x.numbers[0]
        ):
            return self.apply(op, self.apply("abs", *x.args), self.sum([(args[1], x.numbers[0])]))
        if op == "pow" and args[1].op == "const" and self.ranges.of(x).lo > 0:
            return self.product([(x, args[1].numbers[0])])
        if op == "pow" and args[1].variables and self.ranges.sign(x) > 0:
            return self.apply("exp", self.product([(args[1], 1), (self.apply("log", x), 1)]))
        return call(op, *args)

    def chain(self, root: Expr) -> tuple[Expr, ...]:
        """The node, then each deeper node of which it is a kink-free function of one variable."""
        for node in walk([root], self._chains):
            chains = [self._chains[arg] for arg in node.args if arg.variables]
            common: tuple[Expr, ...] = ()
            if chains and not node.operator.has_kinks:
                common = min(chains, key=len)
                while common and any(chain[-len(common)] is not common[0] for chain in chains):
                    common = common[1:]
            self._chains[node] = (node, *common)
        return self._chains[root]

    def terms(self, node: Expr) -> dict[Expr, Fraction]:
        """A sum taken apart: each term, `ONE` for the rational one, with its coefficient."""
        return self._collect([(node, 1)])

    def _collect(self, weighted: Terms) -> dict[Expr, Fraction]:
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
        flat = self._collect(terms)
        constants = [(node, c) for node, c in flat.items() if not node.variables]
        groups = self._grouped(flat)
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
            elif node.op == "mul" and whole:
                stack += [(arg, p * power) for arg, p in node.terms]
            elif node.op == "mul" and single:  # (x²)^(1/2) is |x|
                base, inner = node.terms[0]
                stack.append((self.apply("abs", base) if inner % 2 == 0 else base, inner * power))
            elif node.op == "abs" and power % 2 == 0:
                stack.append((node.args[0], power))
            elif node is not ONE:
                flat[node] = power
        return scale, flat

    def product(self, factors: Terms) -> Expr:
        scale, flat = self._flatten(factors)
        constants = [(node, p) for node, p in flat.items() if not node.variables]
        varying = {node: p for node, p in flat.items() if node.variables}
        if varying:
            constants.append((self._monomial(varying), Fraction(1)))
        return add([(_raw_product(constants), scale)])

    def _monomial(self, flat: dict[Expr, Fraction]) -> Expr:
        # Beside a function of x·y, the factors x and y are one more function of x·y.
        for root in list(self._grouped(flat)):
            if root.op == "mul":
                inside = self.factors(root)
                ratios = {flat.get(node, Fraction(0)) / p for node, p in inside.items()}
                if len(ratios) == 1 and (power := ratios.pop()) and power.denominator == 1:
                    flat = {node: p for node, p in flat.items() if node not in inside}
                    flat[root] = flat.get(root, Fraction(0)) + power
        groups = self._grouped(flat)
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

    def _grouped(self, flat: dict[Expr, Fraction]) -> dict[Expr, list[tuple[Expr, Fraction]]]:
        groups = defaultdict(list)
        for node in sorted(flat, key=lambda node: node.key):
            if node.variables:
                groups[self.chain(node)[-1]].append((node, flat[node]))
        return groups

    def replace(self, root: Expr, old: Expr, new: Expr) -> Expr:
        """`root` in normal form, with `new` for `old`."""
        done = {old: new}
        for node in walk([root], {old}):
            args = [done[arg] for arg in node.args]
            done[node] = node if tuple(args) == node.args else self.rebuild(node, args)
        return done[root]


def may_be_equal(a: Expr, b: Expr, ranges: SignedRanges) -> bool:
    """False if the two are proved to differ at one of a few inner points: a guard on the rules."""
    points = zip(ranges.variables, ranges.points[:, -4:], strict=True)
    first, second = evaluate([a, b], {v: Interval(x) for v, x in points}, enclose_step)
    return not ((first.lo > second.hi) | (first.hi < second.lo)).any()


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
