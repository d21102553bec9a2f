"""Equations between nodes. Each holds on D, the set where the claim's formulas are defined.

A *comparison* decides that two given nodes are equal, by exact arithmetic on their terms. A
*rewrite* makes from one node another that is equal to it, and is defined wherever it is.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from flint import fmpq

from .formulas import Graph, Node, Terms, rational_power, walk
from .intervals import Interval
from .ranges import Ranges
from .untrusted import Exact, Record, counted, require, spend

_SPARE_TERMS = 20_000  # that multiplying out one equation may make, beyond 50 for each of its own
_LOG_SIZE = "log|·|"  # an op of this module alone: log|u|, for a u that is never zero

Monomial = tuple[tuple[Node, Exact], ...]


class Facts(Ranges):
    """Ranges, and classes of nodes that are proved equal."""

    def __init__(self, graph: Graph, box: Interval, proof: Record) -> None:
        super().__init__(graph, box, proof)
        self._parents: dict[Node, Node] = {}

    def replay(self, equations: Any) -> None:
        """Each equation is the name of its rule, its left side, and the rule's other nodes."""
        for rule, *rows in equations:
            spend(100 + 10 * len(rows))
            left, *others = map(self.node, rows)
            self.define(left)
            if rule in _REWRITES:
                right = self.define(_REWRITES[rule](self, left, *others), is_given=True)
            else:
                (right,) = map(self.define, others)
                require(_COMPARISONS[rule](self, left, right), f"an equation by {rule} is false")
            self.share(left, right)
            if (a := self._class(left)) is not (b := self._class(right)):
                self._parents[a] = b

    def _class(self, node: Node) -> Node:
        while node in self._parents:
            spend(1)
            node = self._parents[node]
        return node

    def are_equal(self, a: Node, b: Node) -> bool:
        """Whether two nodes are defined and equal, by the equations so far or by algebra."""
        self.define(a), self.define(b)
        return self._class(a) is self._class(b) or is_zero(self, [(a, 1), (b, -1)])


# Comparisons.


def _same_logarithm(facts: Facts, a: Node, b: Node) -> bool:
    """Positive numbers are equal if their logarithms are."""
    terms = [(_log_size(facts.graph, a), 1), (_log_size(facts.graph, b), -1)]
    return facts.is_positive(a) and facts.is_positive(b) and is_zero(facts, terms)


def is_zero(facts: Facts, terms: Terms) -> bool:
    """Whether Σ coefficient·node cancels as a polynomial, as sums in it are multiplied out.

    Every monomial is defined on D. Each round divides all of them by a power s^m of one sum s,
    where m is no more than any power of s, and then opens one factor s in each that has one. The
    quotient is defined, and if it is zero so is the original.
    """
    total: dict[Monomial, Exact] = defaultdict(fmpq)
    queue = _Queue(terms)
    for node, coefficient in queue:
        if node.op == "add":
            queue.add((arg, coefficient * c) for arg, c in node.terms)
        else:
            scale, monomial = _monomial(facts, [(node, 1)])
            total[monomial] = counted(total[monomial] + coefficient * scale)
    allowance = _SPARE_TERMS + 50 * len(total)
    while polynomial := [(dict(monomial), c) for monomial, c in total.items() if c]:
        if not (choice := _sum_to_open(facts.graph, [factors for factors, _ in polynomial])):
            return False
        (atom, least, parts), total = choice, defaultdict(fmpq)
        for factors, coefficient in polynomial:
            power = factors.pop(atom, 0) - least
            rest = [*factors.items(), (atom, power - 1 if power >= 1 else power)]
            for part, c in parts if power >= 1 else [(facts.graph.one, 1)]:
                if (allowance := allowance - 1) < 0:
                    return False
                scale, monomial = _monomial(facts, [*rest, (part, 1)])
                total[monomial] = counted(total[monomial] + coefficient * c * scale)
    return True


def _sum_to_open(
    graph: Graph, monomials: list[dict[Node, Exact]]
) -> tuple[Node, Exact, list[tuple[Node, Exact]]] | None:
    """A sum, the power of it to divide out, and its terms.

    Any choice is sound. The outermost goes first, so that common parts cancel unopened. Only as a
    last resort is a denominator cleared, or a common factor opened in case it is itself zero.
    """
    powers = defaultdict(list)
    for factors in monomials:
        for atom, power in factors.items():
            powers[atom].append(power)
    for is_last_resort in (False, True):
        for atom in sorted(powers, key=lambda node: -node.index):
            is_missing = len(powers[atom]) < len(monomials)
            least = min(powers[atom] + [0] * (is_missing or is_last_resort))
            most = max(powers[atom] + [0] * is_last_resort)
            if most >= least + 1 and (parts := _summands(graph, atom)) is not None:
                return atom, least, parts
    return None


def _log_size(graph: Graph, node: Node) -> Node:
    return graph.make(_LOG_SIZE, [node])


def _summands(graph: Graph, node: Node) -> list[tuple[Node, Exact]] | None:
    """A node as a sum, if it is one: a logarithm turns products and powers into sums."""
    if node.op in ("add", "log"):
        return node.terms if node.op == "add" else [(_log_size(graph, *node.args), 1)]
    if node.op != _LOG_SIZE:
        return None
    (u,) = node.args
    if u.op == "exp":
        return [(u.args[0], 1)]
    if u.op == "pow":
        return [(graph.multiply([(u.args[1], 1), (_log_size(graph, u.args[0]), 1)]), 1)]
    if u.op == "mul" or u.op == "abs":
        factors = u.terms if u.op == "mul" else [(u.args[0], 1)]
        return [(_log_size(graph, base), power) for base, power in factors if power]
    if u.op == "add" and len(u.args) == 1:
        return [
            (_log_size(graph, part), 1) for part in (graph.constant(abs(u.numbers[0])), *u.args)
        ]
    return [] if u is graph.one else None


def _monomial(facts: Facts, factors: Terms) -> tuple[Exact, Monomial]:
    """Π node^power, where each power is defined on D, as a rational times other such powers.

    Powers of one base merge, since each is defined. A whole power passes to a product's factors.
    For a fractional p, (c·u)ᵖ = cᵖ·uᵖ if c > 0, and (uᵏ)ᵖ is |u|ᵏᵖ for an even k and else uᵏᵖ.
    |u|ᵖ is (±u)ᵖ if u keeps one sign, and uᵖ if p is even. What is not `taken` apart so stays.
    """
    graph, scale, atoms = facts.graph, fmpq(1), dict[Node, Exact]()
    queue = _Queue(factors)
    for node, power in queue:
        power += atoms.pop(node, 0)
        taken, is_single = fmpq(power.floor()), len(node.args) == 1
        if node.op == "const" and (value := rational_power(node.numbers[0], taken)) is not None:
            scale, taken = counted(scale * value), power if node is graph.one else taken
        elif node.op == "add" and is_single:
            taken = power if node.numbers[0] > 0 else taken
            queue.add([(graph.constant(node.numbers[0]), taken), (node.args[0], taken)])
        elif node.op == "mul" and is_single and power != taken:
            (base, k), taken = node.terms[0], power
            queue.add([(graph.call("abs", base) if (k / 2).q == 1 else base, k * power)])
        elif node.op == "mul":
            queue.add((base, k * taken) for base, k in node.terms)
        elif node.op == "abs":
            value = facts.of(base := node.args[0])
            sign = 1 if value.lo >= 0 else -1 if value.hi <= 0 else 0
            taken = power if sign else 2 * fmpq((power / 2).floor())
            queue.add([(graph.add([(base, sign or 1)]), taken)])
        else:
            taken = 0
        if power != taken:
            atoms[node] = power - taken
    return scale, tuple(sorted(atoms.items(), key=lambda factor: factor[0].index))


class _Queue:
    """Nodes with numbers, the latest node first. The numbers of one node add up; zeros drop out."""

    def __init__(self, terms: Terms) -> None:
        self._numbers, self._heap = dict[Node, Exact](), list[tuple[int, Node]]()
        self.add(terms)

    def add(self, terms: Terms) -> None:
        for node, number in terms:
            spend(20)
            if node not in self._numbers:
                heapq.heappush(self._heap, (-node.index, node))
            self._numbers[node] = counted(self._numbers.get(node, fmpq(0)) + number)

    def __iter__(self) -> Iterator[tuple[Node, Exact]]:
        while self._heap:
            if number := self._numbers.pop(node := heapq.heappop(self._heap)[1]):
                yield node, number


_COMPARISONS: dict[str, Callable[[Facts, Node, Node], bool]] = {
    "algebra": Facts.are_equal,
    "logarithms": _same_logarithm,
}


# Rewrites.


def _arguments(facts: Facts, node: Node, *pairs: Node) -> Node:
    """f(u) = f(v) if u = v. The pairs are u₁, v₁, u₂, v₂, …."""
    new = dict(zip(pairs[::2], pairs[1::2], strict=True))
    require(all(facts.are_equal(*pair) for pair in new.items()), "an argument is replaced wrongly")
    return facts.graph.rebuild(node.op, [new.get(arg, arg) for arg in node.args], node.numbers)


def _larger(facts: Facts, node: Node, larger: Node) -> Node:
    """max(u, v) = u if u − v ≥ 0."""
    require(node.op == "max" and larger in node.args, "a maximum is rewritten wrongly")
    lead = facts.graph.add([(larger, 1), (node.args[larger is node.args[0]], -1)])
    require(facts.of(lead).lo >= 0, "an argument of a maximum may not be the larger")
    return larger


def _even_base(facts: Facts, node: Node) -> Node:
    """(uᵏ)^v = |u|^(k·v) for an even k > 0."""
    require(node.op == "pow" and node.args[0].op == "mul", "a power is rewritten wrongly")
    graph, ((u, k),) = facts.graph, node.args[0].terms
    require(k > 0 and (k / 2).q == 1, "the base of a power is not an even power")
    return graph.call("pow", graph.call("abs", u), graph.add([(node.args[1], k)]))


def _exponentials(facts: Facts, node: Node) -> Node:
    """cosh u = (eᵘ + e⁻ᵘ)/2, sinh u = (eᵘ − e⁻ᵘ)/2, and sigmoid u = 1/(1 + e⁻ᵘ)."""
    require(node.op in ("cosh", "sinh", "sigmoid"), "a function is not made of exponentials")
    graph, (u,), half = facts.graph, node.args, fmpq(1, 2)
    up, down = graph.call("exp", u), graph.call("exp", graph.add([(u, -1)]))
    if node.op == "sigmoid":
        return graph.multiply([(graph.add([(graph.one, 1), (down, 1)]), -1)])
    return graph.add([(up, half), (down, half if node.op == "cosh" else -half)])


def _logarithms_of_terms(facts: Facts, node: Node, a: Node, b: Node, sign: int) -> list[Node]:
    """log a, then log(b/a) as log b − log a, then log b, once `node` is shown to be log(a ± b)."""
    graph = facts.graph
    is_total = node.op == "log" and facts.are_equal(node.args[0], graph.add([(a, 1), (b, sign)]))
    require(is_total, "the logarithm of a sum is taken apart wrongly")
    first, second = (facts.define(graph.call("log", term)) for term in (a, b))
    return [first, graph.add([(second, 1), (first, -1)]), second]


def _log_sum(facts: Facts, node: Node, a: Node, b: Node) -> Node:
    """log(a + b) = log a + log(1 + b/a), for positive a and b."""
    first, lead, _ = _logarithms_of_terms(facts, node, a, b, 1)
    return facts.graph.add([(first, 1), (facts.graph.call("log1pexp", lead), 1)])


def _log_sum_from_larger(facts: Facts, node: Node, a: Node, b: Node) -> Node:
    """The same with the larger term for a, so that log(b/a) is −|log b − log a|."""
    graph, (first, lead, second) = facts.graph, _logarithms_of_terms(facts, node, a, b, 1)
    rest = graph.call("log1pexp", graph.add([(graph.call("abs", lead), -1)]))
    return graph.add([(graph.call("max", first, second), 1), (rest, 1)])


def _log_difference(facts: Facts, node: Node, a: Node, b: Node) -> Node:
    """log(a − b) = log a + log(1 − b/a), for positive a and b. As a − b > 0, so is 1 − b/a."""
    graph, (first, lead, _) = facts.graph, _logarithms_of_terms(facts, node, a, b, -1)
    rest = graph.add([(graph.one, 1), (graph.call("exp", lead), -1)])
    return graph.add([(first, 1), (graph.call("log", rest), 1)])


def _period(facts: Facts, node: Node) -> Node:
    """sin u = sin(wave u), and cos u = sin(u + π/2)."""
    require(node.op in ("sin", "cos"), "only a sine or a cosine has this period")
    graph, (angle,) = facts.graph, node.args
    if node.op == "cos":
        angle = graph.add([(angle, 1), (graph.pi, fmpq(1, 2))])
    return graph.call("sin", graph.call("wave", angle))


def _product_to_sum(facts: Facts, node: Node, a: Node, b: Node) -> Node:
    """2·sin u·sin v = cos(u − v) − cos(u + v), and 2·cos u·cos v = cos(u − v) + cos(u + v), and
    2·sin u·cos v = sin(u − v) + sin(u + v)."""
    graph, half, ops = facts.graph, fmpq(1, 2), (a.op, b.op)
    is_product = node is graph.multiply([(a, 1), (b, 1)])
    is_known = ops in (("sin", "sin"), ("cos", "cos"), ("sin", "cos"))
    require(is_product and is_known, "a product of sines is taken apart wrongly")
    op, sign = "cos" if a.op == b.op else "sin", -1 if b.op == "sin" else 1
    less, more = (graph.call(op, graph.add([(a.args[0], 1), (b.args[0], k)])) for k in (-1, 1))
    return graph.add([(less, half), (more, sign * half)])


def _opposite(facts: Facts, node: Node) -> Node:
    """sin u = −sin(−u), and cos u = cos(−u)."""
    require(node.op in ("sin", "cos"), "only a sine or a cosine has its angle negated")
    opposite = facts.graph.call(node.op, facts.graph.add([(node.args[0], -1)]))
    return facts.graph.add([(opposite, -1 if node.op == "sin" else 1)])


def _homogeneous(facts: Facts, root: Node, scale: Node, *pairs: Node) -> Node:
    """u = dᵏ·v for a positive d, where v is u with each rᵢ for aᵢ = d·rᵢ. The pairs are a₁, r₁, ….

    By induction, each part of u is a power of d, its degree, times its image in v. So the image is
    defined wherever the part is.
    """
    graph, images = facts.graph, dict(zip(pairs[::2], pairs[1::2], strict=True))
    require(facts.is_positive(facts.define(scale)), "a scale may not be positive")
    for part, image in images.items():
        is_scaled = facts.are_equal(part, graph.multiply([(scale, 1), (image, 1)]))
        require(is_scaled, "a part is scaled wrongly")
    degrees = dict.fromkeys(images, fmpq(1))
    for node in walk([root], images):
        args = [degrees[arg] for arg in node.args]
        if node.op == "mul":
            degrees[node] = fmpq(0)
            for k, p in zip(args, node.numbers, strict=True):
                degrees[node] = counted(degrees[node] + counted(k * p))
        else:
            degrees[node] = args[0] if node.op == "add" else fmpq(0)
            require(all(k == degrees[node] for k in args), "a node is not homogeneous")
        parts = [images[arg] for arg in node.args]
        images[node] = graph.rebuild(node.op, parts, node.numbers) if parts else node
    return graph.multiply([(scale, degrees[root]), (images[root], 1)])


def _even(facts: Facts, node: Node, base: Node) -> Node:
    """f(t) = f(|t|) for an even f."""
    return mirrored(facts.graph, node, base, 1)


def mirrored(graph: Graph, root: Node, base: Node, parity: int) -> Node:
    """`root` with |base| for `base`, once it is shown even (1) or odd (−1) in it.

    Every part must be even or odd too, so that it is defined at −t wherever it is at t.
    """
    images, parities = {base: graph.call("abs", base)}, {base: -1}
    for node in walk([root], images):
        parities[node] = _parity(node, [parities[arg] for arg in node.args])
        require(parities[node] != 0, "a function is neither even nor odd")
        args = [images[arg] for arg in node.args]
        images[node] = graph.rebuild(node.op, args, node.numbers) if args else node
    require(parities[root] == parity, "a function has the wrong parity")
    return images[root]


def _parity(node: Node, args: list[int]) -> int:
    """1 for even, −1 for odd and 0 for neither, given that each argument is even or odd."""
    if -1 not in args:
        return 1
    if node.op == "add":
        return 0 if 1 in args else -1
    if node.op == "mul":
        powers = [power for arg, power in zip(args, node.numbers, strict=True) if arg < 0]
        return 0 if any(p.q > 1 for p in powers) else -1 if sum(p.p for p in powers) % 2 else 1
    return node.function.parity if node.function else int(node.op == "abs")


_REWRITES: dict[str, Callable[..., Node]] = {
    "arguments": _arguments,
    "larger": _larger,
    "even base": _even_base,
    "exponentials": _exponentials,
    "log sum": _log_sum,
    "log sum from larger": _log_sum_from_larger,
    "log difference": _log_difference,
    "period": _period,
    "product to sum": _product_to_sum,
    "opposite": _opposite,
    "even": _even,
    "homogeneous": _homogeneous,
}
