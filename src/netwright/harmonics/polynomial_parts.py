"""The components of a polynomial, in rational arithmetic.

A form p of degree k + 2j has the component Π(Δ^j p)/(4^j·j!·(k + d/2)_j) of degree k, where
Πq = Σ_i c_i·‖x‖^(2i)·Δ^i q, with c_i = 1/(4^i·i!·(2 − k − d/2)_i), is the harmonic part of a form
of degree k. Its energy is Σ_i c_i·[Δ^i q]²/(d(d + 2)…(d + 2k − 2)), where [q]² = Σ α!·q_α².
"""

import itertools
import math
from collections import Counter, defaultdict
from fractions import Fraction
from functools import reduce
from typing import TypeAlias

import numpy as np
from scipy import sparse

from netwright.arrays import Floats
from netwright.formula.evaluate import evaluate, sample
from netwright.formula.expr import Expr, variable
from netwright.harmonics.targets import Energies

# A formula is first multiplied out into monomials with rational coefficients, where that is small.

# A monomial lists its variables in order, each as often as its power.
Polynomial: TypeAlias = dict[tuple[int, ...], Fraction]

MAX_DEGREE = 100
_MAX_WORK = 200_000  # products of terms, in all


class _NotSmallPolynomialError(Exception):
    pass


def expand(root: Expr, active: list[int]) -> Polynomial | None:
    """The polynomial in variables 0, 1, … that stand for the `active` ones; None if there is none.

    Constants that are not rational are rounded to float64.
    """
    work = 0

    def product(p: Polynomial, q: Polynomial) -> Polynomial:
        nonlocal work
        work += len(p) * len(q)
        if work > _MAX_WORK or sum(max(map(len, r), default=0) for r in (p, q)) > MAX_DEGREE:
            raise _NotSmallPolynomialError
        terms: Polynomial = defaultdict(Fraction)
        for a, x in p.items():
            for b, y in q.items():
                terms[tuple(sorted(a + b))] += x * y
        return terms

    def step(node: Expr, args: list[Polynomial]) -> Polynomial:
        if node.op == "const":
            return {(): node.numbers[0]}
        if not node.variables:
            return {(): Fraction(_finite(float(sample(node, {}))))}
        if node.op == "add":
            return combine(list(zip(args, node.numbers, strict=True)))
        if node.op != "mul":
            raise _NotSmallPolynomialError
        factors: list[Polynomial] = []
        for arg, (base, power) in zip(args, node.terms, strict=True):
            if not base.variables:
                value = float(sample(Expr("mul", (base,), (power,)), {}))
                factors.append({(): Fraction(_finite(value))})
            elif power.denominator == 1 and 0 <= power <= MAX_DEGREE:
                factors += [arg] * int(power)
            else:
                raise _NotSmallPolynomialError
        return reduce(product, factors) if factors else {(): Fraction(1)}

    given: dict[Expr, Polynomial] = {
        variable(f"x{i + 1}"): {(n,): Fraction(1)} for n, i in enumerate(active)
    }
    try:
        return combine([(evaluate([root], given, step)[0], Fraction(1))])
    except _NotSmallPolynomialError:
        return None


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise _NotSmallPolynomialError
    return value


def combine(parts: list[tuple[Polynomial, Fraction]]) -> Polynomial:
    """Σ factor · polynomial, without zero terms."""
    terms: Polynomial = defaultdict(Fraction)
    for polynomial, factor in parts:
        for monomial, coefficient in polynomial.items():
            terms[monomial] += coefficient if factor == 1 else coefficient * factor
    return {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}


def laplacian(polynomial: Polynomial) -> Polynomial:
    terms: Polynomial = defaultdict(Fraction)
    for monomial, coefficient in polynomial.items():
        for index, power in Counter(monomial).items():
            if power > 1:
                at = monomial.index(index)
                terms[monomial[:at] + monomial[at + 2 :]] += coefficient * power * (power - 1)
    return {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}


def factorial(monomial: tuple[int, ...]) -> int:
    """α!, for the monomial x^α."""
    return math.prod(map(math.factorial, Counter(monomial).values()))


# The harmonic decomposition.

_MAX_TERMS = 100_000  # in all the Laplacians together
_MAX_SPLITS = 200_000
_MAX_DENSE = 600
_ROUNDING = 1e-15
_UNDERFLOW = 5e-324  # an energy that is not zero never counts as zero


class TooManyTermsError(Exception):
    """The exact decomposition would take longer than sampling."""


class PolynomialParts:
    """On the sphere, f_k is the sum of `forms[k]`, which have degrees k, k − 2, …."""

    def __init__(self, polynomial: Polynomial, d: int, max_degree: int) -> None:
        self.max_degree, self._terms = max_degree, 0
        top = max([max_degree, *map(len, polynomial)])
        by_degree: list[Polynomial] = [{} for _ in range(top + 1)]
        for monomial, coefficient in polynomial.items():
            by_degree[len(monomial)][monomial] = coefficient
        leading: list[list[tuple[Polynomial, Fraction]]] = [[] for _ in by_degree]
        for n, form in enumerate(by_degree):
            for j, lowered in enumerate(self._laplacians(form)):
                rising = math.prod(2 * (n - 2 * j + i) + d for i in range(j))
                leading[n - 2 * j].append((lowered, Fraction(1, _even_product(j) * rising)))
        self.forms: list[list[Polynomial]] = [[] for _ in by_degree]
        values = np.zeros(top + 1)
        for k, parts in enumerate(leading):
            energy = Fraction(0)
            for i, form in enumerate(self._laplacians(combine(parts))):
                falling = math.prod(4 - 2 * k - d + 2 * n for n in range(i))
                factor = Fraction(1, _even_product(i) * falling)
                energy += factor * sum(factorial(m) * c * c for m, c in form.items())
                self.forms[k].append(combine([(form, factor)]))
            if energy:
                values[k] = float(energy / math.prod(range(d, d + 2 * k, 2))) or _UNDERFLOW
            else:
                self.forms[k] = []
        errors = np.maximum(_ROUNDING * values, _UNDERFLOW * (values > 0))
        self.energies = Energies(values, errors, float(values.sum()), True, is_polynomial=True)
        self._tables = [
            (k, np.array(list(form), int).reshape(len(form), -1), np.array([*form.values()], float))
            for k, forms in enumerate(self.forms[: max_degree + 1])
            for form in forms
        ]
        self.cost = 10.0 + 3 * sum(monomials.size + len(c) for _, monomials, c in self._tables)

    def _laplacians(self, form: Polynomial) -> list[Polynomial]:
        """The form, its Laplacian, and so on while they are not zero."""
        found = []
        while form:
            found.append(form)
            self._terms += len(form)
            if self._terms > _MAX_TERMS:
                raise TooManyTermsError
            form = laplacian(form)
        return found

    def __call__(self, points: Floats) -> Floats:
        values = np.zeros((self.max_degree + 1, len(points)))
        for k, monomials, coefficients in self._tables:
            rows = max(1_000_000 // max(monomials.size, 1), 1)
            for start in range(0, len(points), rows):
                products = points[start : start + rows].T[monomials].prod(axis=1)
                values[k, start : start + rows] += coefficients @ products
        return values

    def sup_bounds(self) -> Floats:
        """An upper bound on each ‖f_k‖∞, up to rounding."""
        return np.array([sum(map(_sup_bound, forms)) for forms in self.forms], float)


def _even_product(n: int) -> int:
    """2·4·…·2n"""
    return math.prod(range(2, 2 * n + 1, 2))


def _sup_bound(form: Polynomial) -> float:
    """The smaller of two bounds on a form over the unit ball.

    One adds the maxima of the monomials. The other writes the form as u(x)ᵀ·M·v(x), where u and
    v list the monomials of half the degree, scaled to have norm at most 1, and takes ‖M‖.
    """
    degree = len(next(iter(form)))
    powers = [Counter(monomial) for monomial in form]
    by_terms = sum(
        abs(float(c)) * math.prod((p / degree) ** (p / 2) for p in counts.values())
        for counts, c in zip(powers, form.values(), strict=True)
    )
    if sum(math.prod(p + 1 for p in counts.values()) for counts in powers) > _MAX_SPLITS:
        return float(by_terms)
    half = degree // 2
    rows: dict[tuple[int, ...], int] = defaultdict(itertools.count().__next__)
    columns: dict[tuple[int, ...], int] = defaultdict(itertools.count().__next__)
    entries = []
    for counts, (monomial, coefficient) in zip(powers, form.items(), strict=True):
        for taken in itertools.product(*(range(p + 1) for p in counts.values())):
            if sum(taken) == half:
                part = Counter(dict(zip(counts, taken, strict=True)))
                left, right = tuple(part.elements()), tuple((counts - part).elements())
                entry = float(coefficient) / _orderings(monomial)
                entry *= math.sqrt(_orderings(left)) * math.sqrt(_orderings(right))
                entries.append((entry, rows[left], columns[right]))
    values, row, column = zip(*entries, strict=True)
    matrix = sparse.csr_array((values, (row, column)))
    gram = matrix @ matrix.T if len(rows) <= len(columns) else matrix.T @ matrix
    if gram.shape[0] <= _MAX_DENSE:
        return float(min(by_terms, math.sqrt(np.linalg.eigvalsh(gram.toarray())[-1])))
    return float(min(by_terms, math.sqrt(abs(gram).sum(axis=1).max())))


def _orderings(monomial: tuple[int, ...]) -> int:
    return math.factorial(len(monomial)) // factorial(monomial)
