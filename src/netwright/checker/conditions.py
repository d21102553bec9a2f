"""What conditions c ≥ 0 say of another node f, when both are multiplied out as polynomials.

Lemma: if f = q·c + r, then f ≥ r where q ≥ 0, and f ≤ r where q ≤ 0. Two kinds of identity are
used, and both are found by exact arithmetic:

- q is a number that cancels a monomial of f. So 1 − x − y ≥ 0.001 if 0.999 − x − y ≥ 0.
- r is 0 or ±1, and c divides f − r. So x² − y² ≥ 0 and y/x ≤ 1 if x − y ≥ 0 and x, y > 0.

The polynomials are in *atoms*, the nodes that are not multiplied out, with whole powers of either
sign. An identity holds wherever f and c are defined and no atom with a negative power is zero.

Only `op`, `args`, `numbers` and `terms` of a node are read, so the compiler uses this on its own
graph too.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq

from .intervals import ENTIRE, ONE, ZERO, Interval, exact
from .untrusted import Exact, counted, spend

_MAX_TERMS = 2048  # in a sum; a longer one is an atom
_MAX_PRODUCT = 64  # terms in a product, and the size of an exponent
_MAX_QUOTIENT = 16  # terms

Monomial: TypeAlias = frozenset[tuple[int, int]]  # the number of each atom, and its power
Polynomial: TypeAlias = dict[Monomial, Exact]
_CONSTANT: Monomial = frozenset()


class Conditions:
    """The nodes `roots`, all of which are defined and ≥ 0 on the domain."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.roots, self._atoms = roots, list[Any]()
        self._polynomials: dict[Any, Polynomial] = {}
        self._identities: dict[Any, list[tuple[Polynomial, Polynomial]]] = {}

    def bounds(self, node: Any, known: Callable[[Any], Interval]) -> Interval:
        """Enclose a node, given the ranges of its parts and of those of the conditions.

        If lo > hi, the node is defined nowhere on the domain.
        """
        if not self.roots:
            return ENTIRE
        if node not in self._identities:
            f = self._expanded(node)
            found = (each for c in self.roots for each in _identities(f, self._expanded(c)))
            self._identities[node] = list(found)
        lo, hi = -np.inf, np.inf
        for identity in self._identities[node]:
            q, r = (self._enclosed(polynomial, known) for polynomial in identity)
            lo = max(lo, float(r.lo)) if q.lo >= 0 else lo
            hi = min(hi, float(r.hi)) if q.hi <= 0 else hi
        return Interval(lo, hi)

    def _enclosed(self, polynomial: Polynomial, known: Callable[[Any], Interval]) -> Interval:
        total = ZERO
        for monomial, coefficient in polynomial.items():
            spend(100 * (1 + len(monomial)))
            product = ONE
            for number, power in sorted(monomial):
                value = known(self._atoms[number])
                if power < 0 and not value.clearance > 0:
                    return ENTIRE
                product = value**power if product is ONE else product * value**power
            total = total + product * coefficient
        return total

    def _expanded(self, root: Any) -> Polynomial:
        stack = [root]
        while stack:
            if (node := stack[-1]) in self._polynomials:
                stack.pop()
                continue
            parts = node.args if node.op in ("add", "mul") else ()
            if waiting := [arg for arg in parts if arg not in self._polynomials]:
                stack += waiting
                continue
            if (polynomial := self._opened(node)) is None:
                polynomial = {frozenset([(len(self._atoms), 1)]): fmpq(1)}
                self._atoms.append(node)
            self._polynomials[node] = polynomial
        return self._polynomials[root]

    def _opened(self, node: Any) -> Polynomial | None:
        """A node as a polynomial, from those of its arguments; None if it is an atom."""
        if node.op == "const":
            return _sum([(_CONSTANT, exact(node.numbers[0]))])
        if node.op not in ("add", "mul"):
            return None
        terms = [(self._polynomials[arg], exact(number)) for arg, number in node.terms]
        if node.op == "add":
            total = _sum((m, c * weight) for part, weight in terms for m, c in part.items())
            return total if len(total) <= _MAX_TERMS else None
        product = {_CONSTANT: fmpq(1)}
        for factor, power in terms:
            if power.q != 1 or abs(power) > _MAX_PRODUCT or (power < 0 and len(factor) != 1):
                return None
            if power < 0:
                factor = {_inverse(m): 1 / c for m, c in factor.items()}
            for _ in range(abs(int(power.p))):
                if len(product) * len(factor) > _MAX_PRODUCT:
                    return None
                product = _sum(_products(product, factor))
        is_moderate = all(abs(p) <= _MAX_PRODUCT for monomial in product for _, p in monomial)
        return product if is_moderate else None


def _identities(f: Polynomial, c: Polynomial) -> Iterator[tuple[Polynomial, Polynomial]]:
    """Pairs (q, r) with f = q·c + r."""
    spend(len(f) + len(c))
    ratios = {str(q := f[m] / c[m]): q for m in c if m and m in f}
    for ratio in ratios.values():
        yield {_CONSTANT: ratio}, _sum([*f.items(), *_products({_CONSTANT: -ratio}, c)])
    if len(c) > 1 and len(f) <= _MAX_PRODUCT and _atoms_of(c) <= _atoms_of(f):
        for rest in (0, 1, -1):
            if quotient := _divided(_sum([*f.items(), (_CONSTANT, fmpq(-rest))]), c):
                yield quotient, _sum([(_CONSTANT, fmpq(rest))])


def _divided(f: Polynomial, c: Polynomial) -> Polynomial | None:
    """f/c by long division in lexicographic order, if that soon leaves no remainder."""
    atoms = sorted(_atoms_of(f) | _atoms_of(c))

    def rank(monomial: Monomial) -> list[int]:
        spend(len(atoms))
        powers = dict(monomial)
        return [powers.get(atom, 0) for atom in atoms]

    lead, quotient = max(c, key=rank), list[tuple[Monomial, Exact]]()
    while f and len(quotient) < _MAX_QUOTIENT:
        top = max(f, key=rank)
        monomial, coefficient = _times(top, _inverse(lead)), counted(f[top] / c[lead])
        quotient.append((monomial, coefficient))
        f = _sum([*f.items(), *_products({monomial: -coefficient}, c)])
    return None if f else _sum(quotient)


def _atoms_of(polynomial: Polynomial) -> set[int]:
    return {atom for monomial in polynomial for atom, _ in monomial}


def _sum(terms: Iterable[tuple[Monomial, Exact]]) -> Polynomial:
    total: Polynomial = {}
    for monomial, coefficient in terms:
        spend(3 + len(monomial))
        total[monomial] = counted(total.get(monomial, fmpq(0)) + coefficient)
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def _products(a: Polynomial, b: Polynomial) -> Iterator[tuple[Monomial, Exact]]:
    return ((_times(m, n), c * d) for m, c in a.items() for n, d in b.items())


def _times(a: Monomial, b: Monomial) -> Monomial:
    powers = dict(a)
    for atom, power in b:
        powers[atom] = powers.get(atom, 0) + power
    return frozenset((atom, power) for atom, power in powers.items() if power)


def _inverse(monomial: Monomial) -> Monomial:
    return frozenset((atom, -power) for atom, power in monomial)
