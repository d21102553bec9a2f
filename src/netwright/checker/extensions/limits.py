"""Removable singularities: write a node as a power of s = ±(u − k) times a cofactor, and cancel.

The *value* of a node v is v₀ = v with k for u. Divided differences through the graph give
v − v₀ = sᵐ·q for some m > 0, since φ(v) − φ(v₀) is (v − v₀) times a slope that can be written with
Taylor remainders. If v₀ is identically zero then v = sᵐ·q, and the same goes on with q.

Each identity holds wherever the node and the rewriter's obligations are defined. A negative power
of s, or log|s|, arises only from a divisor or a logarithm of some sᵐ·q with m > 0. The node is then
undefined where s = 0, so it is enough that the identities hold for s ≠ 0.

Where a node is taken apart into new nodes, its value must be made of theirs. So u, whose value is
k, must not be one of the new nodes.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache
from itertools import product
from typing import NamedTuple

from flint import fmpq

from ..formulas import Node, walk
from ..remainders import BOUNDED, MAX_VANISHING, SERIES
from ..untrusted import Exact, Rejected, at_most, require, spend
from .substitution import Rewriter, is_flat, series_of

_MAX_TERMS, _MAX_POWER = 256, 64
_SOME = 1e-9  # a power of s that is just positive
# The derivative of each, with its sign.
_PARTNERS = {"sin": ("cos", 1), "cos": ("sin", -1), "sinh": ("cosh", 1), "cosh": ("sinh", 1)}


class Term(NamedTuple):
    """sᵐ·(log|s|)ⁿ·q"""

    m: Exact
    q: Node
    n: int = 0


class Expansion:
    """Nodes about the set where `u` = `k`, with s = `side`·(u − k)."""

    def __init__(self, rewriter: Rewriter, u: Node, k: Node, side: int) -> None:
        require(u.inputs != 0, "a limit is taken in a constant")
        self.r, self.graph, self.u, self.side = rewriter, rewriter.graph, u, side
        self.s = rewriter.needs(rewriter.total((u, side), (k, -side)))
        self._values, self._wanted = {u: k}, math.inf
        self.terms: Callable[[Node], list[Term]] = cache(self._terms)
        self.change: Callable[[Node], list[Term]] = cache(self._change)
        self.regular: Callable[[Node], Node] = cache(lambda node: self._joined(self.terms(node)))

    def value(self, root: Node) -> Node:
        for node in walk([root], self._values):
            images = {arg: self._values[arg] for arg in node.args}
            self._values[node] = self.r.substitute(node, images)
        return self._values[root]

    def factored(self, node: Node) -> Node:
        """The node with every factor s shown, so that nothing cancels in it as s nears 0."""
        m, q, _ = self._leading([Term(fmpq(0), self.regular(node))])
        return self.r.product((self.s, m), q)

    # Poles and logarithms.

    def _joined(self, terms: list[Term]) -> Node:
        """A sum of terms without a pole."""
        parts = []
        for n in sorted({term.n for term in terms}):
            m, q, _ = self._leading([term for term in terms if term.n == n], _SOME * bool(n))
            require(q is self.r.zero or m > 0 or m == n == 0, "a singularity is not removable")
            if n and q is not self.r.zero:
                parts.append(self.r.product(self._damped_logarithm(m, n), q))
            else:
                parts.append(self.r.product(q, (self.s, m)))
        return self.r.total(*((part, 1) for part in parts))

    def _damped_logarithm(self, m: Exact, n: int) -> Node:
        """sᵐ·(log|s|)ⁿ for m > 0. For s ≥ 0 it is (z·log z·n/m)ⁿ with z = s^(m/n), which is 0 at 0.

        Unless s ≥ 0 is an obligation, m is whole, and max(s, 0) and max(−s, 0) give a term each.
        """
        r = self.r

        def half(size: Node) -> Node:
            entropy = self.graph.call("xlogx", r.product((size, m / n)))
            return r.product((r.total((entropy, n / m)), n))

        if m.q > 1 or r.product((self.s, fmpq(1, 2))) in r.obligations:
            r.needs_sign(self.s, is_strict=False)
            return half(self.s)
        above, below = (self.graph.call("max", r.total((self.s, side)), r.zero) for side in (1, -1))
        return r.total((half(above), 1), (half(below), -1 if m.p % 2 else 1))

    def _leading(self, terms: list[Term], enough: float = math.inf) -> Term:
        """Terms with one power of log s as one, with factors s taken out until m is `enough`."""
        require(len({term.n for term in terms}) <= 1, "a logarithm's pole is inside a function")
        for _ in range(MAX_VANISHING):
            m = min((term.m for term in terms), default=fmpq(0))
            q = self.r.total(*((self.r.product(t.q, (self.s, t.m - m)), 1) for t in terms))
            if self.r.is_zero(q):
                return Term(fmpq(0), self.r.zero)
            if float(m) >= enough or not self.r.is_zero(self.value(q)):
                return Term(m, q, terms[0].n)
            self._wanted = enough - float(m)
            terms = [Term(m + t.m, t.q, terms[0].n) for t in self.change(q)]
        raise Rejected("a zero is of too high an order")

    def _terms(self, node: Node) -> list[Term]:
        """The node as a sum of terms. It is one term with m = n = 0, unless it may have a pole."""
        if node is self.u or self.value(node) is node:
            return [Term(fmpq(0), node)]
        if node.op == "add":
            return [
                t._replace(q=self.r.total((t.q, c))) for a, c in node.terms for t in self.terms(a)
            ]
        if node.op == "mul":
            return self._product(node)
        if node.op == "log" and (terms := self._logarithm(*node.args)):
            return terms
        first = self.terms(node.args[0])
        if node.op == "pow":  # where s = 0 it is undefined, as 0⁰ or for the exponent's pole
            base, exponent = self._plain(first), self._plain(self.terms(node.args[1]), _SOME)
            if exponent.m < 0 or (exponent.m > 0 and base.m > 0):
                self.r.needs_sign(base.q, is_strict=True)
                return self.terms(self._exponential(*node.args))
        if (
            node.op in BOUNDED
            and not any(t.n for t in first)
            and (lead := self._plain(first, 0)).m < 0
        ):
            sign = 1 if self.r.probe(lead.q).lo > 0 else -1
            require(node.op != "exp" or sign < 0, "a singularity is not removable")
            z = self.r.total((self.r.product((self.s, -lead.m), (lead.q, -1)), sign))
            numbers = fmpq(BOUNDED.index(node.op)), fmpq(sign)
            return [Term(fmpq(0), self.r.needs(self.graph.call("at infinity", z, numbers=numbers)))]
        args = [self.regular(arg) for arg in node.args]
        return [Term(fmpq(0), self.graph.rebuild(node.op, args, node.numbers))]

    def _logarithm(self, v: Node) -> list[Term]:
        """log(sᵐ·q) = m·log|s| + log q if sᵐ > 0, and log|sᵐ·q| = m·log|s| + log|q|."""
        r, is_size = self.r, v.op == "abs" and v is not self.u
        m, q, _ = self._plain(self.terms(v.args[0] if is_size else v))
        if not m:
            return []
        if not is_size and (m / 2).q > 1:
            r.needs_sign(self.s, is_strict=False)
        rest = r.needs(r.call("log", r.call("abs", q) if is_size else q), follows=True)
        return [Term(fmpq(0), self.graph.constant(m), 1), Term(fmpq(0), rest)]

    def _plain(self, terms: list[Term], enough: float = math.inf) -> Term:
        if any(term.n for term in terms):
            terms = [Term(fmpq(0), self._joined(terms))]
        return self._leading(terms, enough)

    def _product(self, node: Node) -> list[Term]:
        """Divisors come first, since they say how many factors s are wanted from the others."""
        factors, others = [], []
        for base, p in sorted(node.terms, key=lambda factor: self.r.key(factor[0])):
            terms = self.terms(base)
            if p.q == 1 and p > 0 and any(term.n for term in terms):
                at_most(int(p), _MAX_POWER, "factors in a power")
                factors += [terms] * int(p)
            elif (lead := self._plain(terms, math.inf if p < 0 else 0)).m * p < 0 or p < 0:
                require(lead.q is not self.r.zero, "a divisor is zero everywhere")
                factors.append([self._power(lead, p, follows=True)])
            else:
                others.append((lead, p))
        wanted = -sum(min(term.m for term in terms) for terms in factors)
        wanted = float(wanted) + _SOME * any(term.n for terms in factors for term in terms)
        for lead, p in others:
            lead = self._leading([lead], wanted / float(p)) if wanted > 0 and p else lead
            factors.append([self._power(lead, p, follows=lead.m <= 0 or p.q == 1)])
            wanted -= float(lead.m * p)
        at_most(math.prod(map(len, factors)), _MAX_TERMS, "terms in a product")
        return [
            Term(sum(t.m for t in ts), self.r.product(*(t.q for t in ts)), sum(t.n for t in ts))
            for ts in product(*factors)
        ]

    def _power(self, term: Term, p: Exact, *, follows: bool = False) -> Term:
        """If the term's own power is defined and s ≠ 0, it `follows` that the cofactor's is."""
        power = self.r.product((term.q, p))
        if term.m and p.q > 1:
            self.r.needs_sign(self.s, is_strict=False)
        return Term(term.m * p, self.r.needs(power, follows=follows))

    def _exponential(self, base: Node, exponent: Node) -> Node:
        logarithm = self.graph.call("log", base)
        return self.graph.call("exp", self.graph.multiply([(exponent, 1), (logarithm, 1)]))

    # Divided differences.

    def _change(self, node: Node) -> list[Term]:
        """The node less its value, as a sum of terms with m > 0."""
        spend(200)
        r, value = self.r, self.r.needs(self.value(node))
        if node is self.u:
            return [Term(fmpq(1), self.graph.constant(self.side))]
        if value is node:
            return []
        if node.op == "add":
            return self._merged(
                t
                for a, c in node.terms
                for t in self._times(self.change(a), self.graph.constant(c))
            )
        if node.op == "mul" and len(node.args) > 1:
            # Πfᵢ − Πfᵢ₀ = Σᵢ f₁₀⋯fᵢ₋₁,₀·(fᵢ − fᵢ₀)·fᵢ₊₁⋯, which is short if f₁₀ = 0.
            parts = [(r.product((a, p)), r.product((self.value(a), p))) for a, p in node.terms]
            parts.sort(key=lambda pair: (pair[1] is not r.zero, r.key(pair[0])))
            terms, before = [], self.graph.one
            for i, (part, start) in enumerate(parts):
                if before is not r.zero:
                    rest = r.product(before, *(later for later, _ in parts[i + 1 :]))
                    terms += self._times(self.change(part), rest) if start is not part else []
                    before = r.product(before, r.needs(start))
            return self._merged(terms)
        if equal := self._written_out(node):
            return self.change(r.needs(equal))
        v, v0 = node.args[0], self.value(node.args[0])
        if is_flat(node) and r.is_zero(v0):
            return [self._flat(node)]
        if node.op in ("mul", "abs") and r.is_zero(v0):
            lead = self._leading(self.change(v), 0)
            if node.op == "mul":
                require(node.numbers[0] > 0, "a singularity is not removable")
                return [self._power(lead, node.numbers[0])]
            r.needs_sign(self.s, is_strict=False)
            return [Term(lead.m, r.call("abs", lead.q))]
        return self._times(self.change(v), r.needs(self._slope(node, v, v0)))

    def _flat(self, node: Node) -> Term:
        """exp(−1/z) = (−w·E·log E)ⁿ with w = n·z and E = exp(−1/w), for any n, as log E = −1/w."""
        r, wanted, (z,) = self.r, self._wanted, node.args
        m, q, _ = self._leading(self.change(z), 0)
        require(m > 0 and wanted < math.inf, "a zero is of too high an order")
        at_most(n := max(math.ceil(wanted / float(m)), 1), _MAX_POWER, "factors in a power")
        flat = self.graph.call(node.op, r.total((z, n)), numbers=node.numbers)
        rest = r.total((r.needs(self.graph.call("xlogx", flat)), -n))
        return Term(m * n, r.product((q, n), (rest, n)))

    def _times(self, terms: list[Term], factor: Node) -> list[Term]:
        return [Term(term.m, self.r.product(term.q, factor)) for term in terms]

    def _merged(self, terms: Iterable[Term]) -> list[Term]:
        groups: dict[Exact, list[tuple[Node, int]]] = {}
        for term in terms:
            groups.setdefault(term.m, []).append((term.q, 1))
        return [Term(m, self.r.total(*group)) for m, group in groups.items()]

    def _written_out(self, node: Node) -> Node | None:
        """The node in functions whose slopes are known. Their values are equal too."""
        r, one, v = self.r, self.graph.one, node.args[0]
        if node.op == "pow":
            require(self.graph.call("log", v) is not self.u, "a limit is taken in a base's log")
            r.needs_sign(self.value(v), is_strict=True)
            return self._exponential(*node.args)
        if node.op == "mul" and not r.is_zero(self.value(v)):
            p = node.numbers[0]
            if p.q > 2 or abs(p.p) > _MAX_POWER:
                r.needs_sign(self.value(v), is_strict=True)
                return self._exponential(v, self.graph.constant(p))
            if p.q == 2 and p.p != 1:
                return self.graph.multiply([(self.graph.multiply([(v, fmpq(1, 2))]), 2 * p)])
        if node.op == "erfc":
            return r.total((one, 1), (self.graph.call("erf", v), -1))
        if node.op == "sigmoid":
            return r.total(
                (one, fmpq(1, 2)), (r.call("tanh", r.total((v, fmpq(1, 2)))), fmpq(1, 2))
            )
        if node.op == "tanh" and not r.is_zero(self.value(v)):
            return r.product(r.call("sinh", v), (r.call("cosh", v), -1))
        return None

    def _remainder(self, name: str, k: int, z: Node, order: Exact = 0) -> Node:
        require(k <= MAX_VANISHING, "a zero is of too high an order")
        return self.r.make("remainder", [z], [fmpq(SERIES.index(name)), fmpq(k), fmpq(order)])

    def _slope(self, node: Node, v: Node, v0: Node) -> Node:
        """(φ(v) − φ(v₀))/(v − v₀), for the function φ of a node."""
        r, series = self.r, series_of(node)
        if node.op == "mul":
            if (p := node.numbers[0]).q == 2:
                return r.product((r.total((node, 1), (self.value(node), 1)), -1))
            n, shift = abs(int(p)), min(p, 0)  # v⁻ⁿ − v₀⁻ⁿ = −(vⁿ − v₀ⁿ)·v⁻ⁿ·v₀⁻ⁿ
            powers = (r.product((v, i + shift), (v0, n - 1 - i + shift)) for i in range(n))
            return r.total(*((power, 1 if p > 0 else -1) for power in powers))
        if node.op == "log":
            z = r.total((r.product(v, (v0, -1)), 1), (self.graph.one, -1))
            return r.product(self._remainder("log", 1, z), (v0, -1))
        if series is None:
            raise Rejected(f"no limit is known through {node.op:.40}")
        name, k, order = series
        if r.is_zero(v0):
            gauss = [(self.graph.pi, fmpq(-1, 2)), (self.graph.constant(2), fmpq(1))]
            scale = gauss if node.op == "erf" else []
            return r.product(self._remainder(name, k + 1, v, order), *scale)
        slope = self._shifted_slope(name, v, v0)
        for j in range(1, k + 1):  # from z·Rⱼ(z) = Rⱼ₋₁(z) − cⱼ₋₁
            slope = r.product(r.total((slope, 1), (self._remainder(name, j, v), -1)), (v0, -1))
        return slope

    def _shifted_slope(self, name: str, v: Node, v0: Node) -> Node:
        """By the addition theorem: φ(v₀ + z) = φ(v₀)·even(z) + φ′(v₀)·odd(z)."""
        r, z = self.r, self.r.total((v, 1), (v0, -1))
        if name == "exp":
            return r.product(r.call("exp", v0), self._remainder("exp", 1, z))
        if name in ("atan", "atanh"):  # φ(v) − φ(v₀) = φ(z/w) where w = 1 ± v·v₀ is positive
            w = r.total((self.graph.one, 1), (r.product(v, v0), 1 if name == "atan" else -1))
            r.needs_sign(w, is_strict=True)
            return r.product(self._remainder(name, 1, r.product(z, (w, -1))), (w, -1))
        require(name in _PARTNERS, f"no limit is known through {name} away from 0")
        (partner, sign), h = _PARTNERS[name], "h" * name.endswith("h")
        return r.total(
            (r.product(r.call(name, v0), self._remainder("cos" + h, 1, z)), 1),
            (r.product(r.call(partner, v0), self._remainder("sin" + h, 1, z)), sign),
        )
