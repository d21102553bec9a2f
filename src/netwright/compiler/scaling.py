"""Ratios, logarithms and roots of badly scaled sums, through the logarithms of their terms.

A gadget's error is absolute, so a sum that spans many decades is lost where it is small. Its
logarithm is not. With L(z) = log(1 + eᶻ), which is the function "log1pexp",

    log(a + b) = log a + L(log b − log a) = max(log a, log b) + L(−|log b − log a|).

So n terms take n − 1 splines, and no term is ever formed. The first form is used where log a
cancels against a numerator, which makes a/(a + b) a function of log b − log a alone. The second
keeps plain intervals tight. A term that may be zero has no logarithm until it gets a floor, which
`gadgets.scaled` provides.
"""

import math
from collections.abc import Collection, Iterator
from fractions import Fraction

import numpy as np

from netwright.compiler.algebra import Algebra
from netwright.formula.expr import ONE, ZERO, Expr, Term, add, call, constant, multiply, walk
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

# Spreads, as the logarithm of a sum's largest sample over its least. Past the first, the planner is
# offered the logarithms. Past the second there is no other way, if the terms are exponentials.
_WIDE, _HOPELESS = math.log(100), 100.0
_WIDE_IF_QUADRATIC = math.log(1e4)  # since squares and products are cheap at any accuracy
_MAX_TERMS, _MAX_DISTRIBUTED = 64, 8
_OF_EXPONENTIALS = ("cosh", "sinh", "sigmoid")
_HALF, _MINUS_ONE = Fraction(1, 2), constant(-1)

Numbered = dict[Expr, Fraction]  # terms with their coefficients, or factors with their exponents


def prepared(roots: list[Expr], algebra: Algebra) -> list[Expr]:
    """The roots in normal form, with the sums of exponentials rewritten that leave no choice."""
    rescaler = Rescaler(algebra, is_urgent=True)
    algebra.outputs = [
        algebra.why.chain(root, simple, rescaler.rewrite(simple))
        for root, simple in zip(roots, algebra.simplify(roots), strict=True)
    ]
    return algebra.outputs


class _NoLogarithm(Exception):
    """`node` is not proved to keep clear of zero."""

    def __init__(self, node: Expr) -> None:
        self.node = node


class Rescaler:
    """Rewrites nodes in normal form. If it `is_urgent`, it leaves all that can be built as it is.

    `zeros` gathers the nodes that stood in its way, since they may be zero.
    """

    def __init__(self, algebra: Algebra, *, is_urgent: bool = False) -> None:
        self._algebra, self._ranges, self._why = algebra, algebra.ranges, algebra.why
        self._is_urgent, self._done, self.zeros = is_urgent, dict[Expr, Expr](), list[Expr]()

    def rewrite(self, root: Expr) -> Expr:
        """An equal node, in which every part is rewritten that is due and can be."""
        for node in walk([root], self._done):
            args = [self._done[arg] for arg in node.args]
            result = changed = (
                node if args == list(node.args) else self._algebra.rebuild(node, args)
            )
            try:
                result = self._rewritten(changed, was_changed=changed is not node)
            except _NoLogarithm as failure:
                self.zeros.append(failure.node)
            self._done[node] = self._why.chain(node, changed, result)
        return self._done[root]

    # Which nodes are rewritten.

    def is_due(self, node: Expr) -> bool:
        """Whether a node is a logarithm, a root or a negative power of a badly scaled sum."""
        if not node.variables or node.op not in ("log", "pow", "mul"):
            return False
        if node.op == "mul":
            return bool(self._divisors(self._algebra.factors(node)))
        # Where the exponent is always positive, `rewrites.floored_power` serves.
        if node.op == "pow" and not self._is_urgent and self._ranges.tight(node.args[1]).lo <= 0:
            return True
        return any(map(self._is_badly_scaled, self._algebra.factors(node.args[0])))

    def _is_badly_scaled(self, total: Expr) -> bool:
        """Whether the logarithm of a sum is better taken from those of its terms."""
        if not total.variables or total.op not in ("add", *_OF_EXPONENTIALS):
            return False
        terms = self._terms(total)
        varying = [term for term in terms if term.variables]
        if len(terms) > _MAX_TERMS or all(term.op == "var" for term in varying):
            return False
        grow = [self._has_exponential(term) for term in varying]
        if self._is_urgent and not any(grow):
            return False
        spread = self._spread(total)
        if any(grow) and spread > _HOPELESS:
            return True
        if self._is_urgent or not (all(grow) or self._have_one_sign(terms)):
            return False
        powers = {p for term in varying for p in self._algebra.factors(term).values()}
        if not any(grow) and powers <= {1, 2} and spread < _WIDE_IF_QUADRATIC:
            return False
        # A spline takes any function of one quantity, unless that quantity is itself hard to form.
        quantity = self._algebra.chain(total)[-1]
        if quantity.op == "pow" or (quantity.op == "mul" and self._have_one_sign(terms)):
            return spread > _WIDE
        if len(self._algebra.grouped(terms)) == 1:
            return False
        return spread > _WIDE or (all(grow) and self._have_one_sign(terms))

    def _divisors(self, factors: Numbered) -> list[Expr]:
        """The factors of a product that are to go through their logarithms.

        Beside those that are badly scaled, that is a large one which cancels another's growth.
        A square root has gadgets of its own, whose size grows only slowly with the spread.
        """
        found = [base for base, p in factors.items() if p < 0 or p.denominator > 1]
        growing = {base: p for base, p in factors.items() if self._grows(base)}
        is_ratio = not self._is_urgent and len(self._algebra.grouped(growing)) > 1
        return [
            base
            for base in found
            if base.op != "sigmoid" and (factors[base] != _HALF or base in growing)
            if self._is_badly_scaled(base)
            or (is_ratio and base in growing and self._spread(base) > _WIDE)
        ]

    def _grows(self, total: Expr) -> bool:
        return any(base.op in ("exp", "cosh", "sinh") for base in self._bases(total))

    @quiet
    def _spread(self, total: Expr) -> float:
        sizes = abs(self._ranges.samples(total))
        spread = float(np.log(sizes.max()) - np.log(sizes.min()))
        return math.inf if math.isnan(spread) else spread

    def _has_exponential(self, term: Expr) -> bool:
        bases = self._algebra.factors(term)
        return any(base.variables and base.op in ("exp", *_OF_EXPONENTIALS) for base in bases)

    def _signed_range(self, term: Expr, coefficient: Fraction) -> Interval:
        return self._ranges.of(term) if coefficient > 0 else -self._ranges.of(term)

    def _have_one_sign(self, terms: Numbered) -> bool:
        spans = [self._signed_range(term, c) for term, c in terms.items()]
        return all(span.lo >= 0 for span in spans) or all(span.hi <= 0 for span in spans)

    def _rewritten(self, node: Expr, *, was_changed: bool) -> Expr:
        is_log_of_result = was_changed and node.op == "log" and self._has_exponential(*node.args)
        if not (self.is_due(node) or is_log_of_result):
            return self._multiplied_out(node) if was_changed and node.op == "mul" else node
        opened = self._in_exponentials(node)
        if opened.op == "log":
            result = self._logarithm(opened.args[0])
        elif opened.op == "pow":  # the normal form has no other power of a positive base
            self._side(opened.args[0])
            result = opened
        else:
            result = self._product(opened)
        return self._why.chain(node, opened, result)

    def _in_exponentials(self, node: Expr) -> Expr:
        """The hyperbolic functions among a node's factors and their terms, written out."""
        algebra, why = self._algebra, self._why
        factors = algebra.factors(node if node.op == "mul" else node.args[0])
        is_alone = sum(bool(base.variables) for base in factors) == 1
        equals = {}
        for base in (part for factor in factors for part in self._bases(factor)):
            if base.op in _OF_EXPONENTIALS and (base.op != "sigmoid" or node.op == "log"):
                u, mirrored = base.args[0], base
                lo, hi = self._ranges.seen(u)
                if base.op == "cosh" and base in factors and is_alone and lo < 0 < hi:
                    mirrored = why.rule(base, call("cosh", call("abs", u)), "even", u)
                    u = mirrored.args[0]
                written = why.rule(mirrored, _exponentials(base.op, u), "exponentials")
                equals[base] = why.chain(base, mirrored, written, algebra.replace(written, u, u))
        return algebra.replace_all(node, equals)

    def _terms(self, total: Expr) -> Numbered:
        """A sum taken apart, even if the normal form keeps it whole because it is used twice."""
        return self._algebra.collect(total.terms if total.op == "add" else [(total, 1)])

    def _bases(self, total: Expr) -> Iterator[Expr]:
        """The varying factors of a node's terms."""
        for term in self._terms(total):
            yield from (base for base in self._algebra.factors(term) if base.variables)

    # The rewrites.

    def _product(self, node: Expr) -> Expr:
        """The badly scaled sums, and the factors that balance them, as one exponential."""
        algebra, why = self._algebra, self._why
        factors = algebra.factors(node)
        inside = {base: factors[base] for base in self._divisors(factors)}
        if not inside:
            return node
        sums, shared = list(inside), {base for total in inside for base in self._bases(total)}
        for base, p in factors.items():
            is_wide = base.op != "add" or self._spread(base) > _WIDE
            is_akin = self._grows(base) or not shared.isdisjoint(self._bases(base))
            if base in inside or not (base in shared or (is_wide and is_akin)):
                continue
            terms = self._terms(base)
            is_positive = self._have_one_sign(terms) or (len(terms) == 1 and p % 2 == 0)
            if p == 1 and 1 < len(terms) <= _MAX_DISTRIBUTED:
                others = {other: q for other, q in factors.items() if other is not base}
                means = (self._mean(terms, total, others) for total in sums if factors[total] == -1)
                parts = next(filter(None, means), None)
                if parts and (len(parts) == 2 or not is_positive):
                    return self._distributed(node, parts)
                if not is_positive:
                    parts = [
                        algebra.product([*_scaled(*t), *others.items()]) for t in terms.items()
                    ]
                    return self._distributed(node, parts)
            if is_positive:
                inside[base] = p
        sizes = [(self._size(base), p) for base, p in inside.items()]
        flips = sum(p for (size, p), base in zip(sizes, inside, strict=True) if size is not base)
        positive, written = multiply(sizes), call("exp", _sum_of_logarithms(sizes))
        why.rule(positive, written, "logarithms", written)
        power = algebra.rebuild(written, [self._of_factors(sizes, balancing=inside)])
        why.chain(positive, written, power)
        outside = [factor for factor in factors.items() if factor[0] not in inside]
        grouped = multiply([*outside, (_MINUS_ONE, flips), (positive, 1)])
        return why.chain(node, grouped, algebra.replace(grouped, positive, power))

    def _mean(self, top: Numbered, total: Expr, others: Numbered) -> list[Expr] | None:
        """Σ wᵢ·tᵢ over Σ tᵢ is w₀ + Σ (wᵢ − w₀)·tᵢ/Σ tᵢ, which has one share less.

        These are its terms times the `others` but 1/`total`, if the terms on `top` have that form.
        """
        algebra, bottom = self._algebra, self._terms(total)
        weights: dict[Expr, list[Term]] = {t: [] for t in bottom}
        for term, c in top.items():
            has = algebra.factors(term).items()
            fits = [t for t in bottom if algebra.factors(t).items() <= has]
            if not fits:
                return None
            t = max(fits, key=lambda t: (len(algebra.factors(t)), t.key))
            weights[t].append((algebra.product([(term, 1), (t, -1)]), c / bottom[t]))
        if not all(weights.values()):
            return None
        (_, first), *rest = (
            (t, algebra.sum(weights[t])) for t in sorted(bottom, key=lambda t: t.key)
        )
        parts = [algebra.product([(first, 1), *others.items(), (total, 1)])]
        for t, weight in rest:
            lead = algebra.sum([(weight, 1), (first, -1)])
            share = algebra.product([*_scaled(t, bottom[t]), *others.items()])
            parts.append(multiply([(lead, 1), (share, 1)]))
        return parts

    def _distributed(self, node: Expr, parts: list[Expr]) -> Expr:
        """`node` is the sum of `parts`, which are rewritten one by one."""
        written = add((part, 1) for part in parts)
        equals = {part: self.rewrite(part) for part in parts}
        return self._why.chain(node, written, self._algebra.replace_all(written, equals))

    def _multiplied_out(self, node: Expr) -> Expr:
        """T·(a/T + L) = a + T·L, where the sum is a logarithm that was taken apart here."""
        algebra, factors = self._algebra, self._algebra.factors(node)
        for total in (base for base, p in factors.items() if p == 1 and base.op == "add"):
            terms, others = self._terms(total), [f for f in factors.items() if f[0] is not total]
            inverse = {(base, -p) for base, p in others if base.variables}
            opened = [(t, c) for t, c in terms.items() if inverse <= algebra.factors(t).items()]
            if inverse and opened and any(term.op == "log1pexp" for term in terms):
                rest = algebra.sum(t for t in terms.items() if t not in opened)
                parts = [(rest, Fraction(1)), *opened]
                return algebra.sum((algebra.product([(part, 1), *others]), c) for part, c in parts)
        return node

    def _of_factors(self, sizes: list[Term], balancing: Collection[Expr]) -> Expr:
        """Σ exponent·log(factor), for positive factors."""
        logarithms = {call("log", size): self._logarithm(size, balancing) for size, _ in sizes}
        return self._algebra.replace_all(_sum_of_logarithms(sizes), logarithms)

    def _logarithm(self, node: Expr, balancing: Collection[Expr] = ()) -> Expr:
        """log(node) for a positive node, which is a factor of a product beside `balancing`."""
        algebra, plain = self._algebra, call("log", node)
        if node is ONE or node.op == "exp":
            return ZERO if node is ONE else node.args[0]
        if node.op == "pow":
            inner = call("log", self._size(node.args[0]))
            written = multiply([(inner, 1), (node.args[1], 1)])
            result = algebra.replace(written, inner, self._logarithm(inner.args[0]))
            return self._why.chain(plain, written, result)
        if self._is_badly_scaled(node) and len(self._terms(node)) > 1:
            return self._of_sum(node, balancing)
        factors = algebra.factors(node)
        sizes = [(self._size(base), p) for base, p in factors.items() if base is not _MINUS_ONE]
        if sizes == [(node, Fraction(1))] or len(self._terms(node)) > 1:
            self._side(node)
            return plain
        return self._why.chain(plain, _sum_of_logarithms(sizes), self._of_factors(sizes, factors))

    def _of_sum(self, total: Expr, balancing: Collection[Expr]) -> Expr:
        algebra, plain, terms = self._algebra, call("log", total), self._terms(total)
        less = {t: c for t, c in terms.items() if self._signed_range(t, c).lo < 0}
        if len(less) == len(terms) or not self._have_one_sign(less):
            self._side(total)
            return plain
        pivots = [t for t in terms if balancing and set(self._bases(t)) <= set(balancing)]
        if less:
            part = [term for term in terms if term not in less]
        elif pivots:
            part = [max(pivots, key=lambda term: (len(list(self._bases(term))), term.key))]
        else:
            part = self._half(terms)
        a = algebra.sum((term, terms[term]) for term in part)
        b = algebra.sum((term, -c if less else c) for term, c in terms.items() if term not in part)
        first, second = call("log", a), call("log", b)
        logarithms = {first: self._logarithm(a), second: self._logarithm(b)}
        lead = add([(second, 1), (first, -1)])
        if less:
            rest = add([(ONE, 1), (call("exp", lead), -1)])
            if self._ranges.sign(algebra.replace_all(rest, logarithms)) <= 0:
                self._side(total)
                return plain
            rule, parts = "log difference", (first, call("log", rest))
        elif pivots or self._are_alike(*logarithms.values()):
            rule, parts = "log sum", (first, call("log1pexp", lead))
        else:
            rest = call("log1pexp", add([(call("abs", lead), -1)]))
            rule, parts = "log sum from larger", (call("max", first, second), rest)
        written = self._why.rule(plain, add((each, 1) for each in parts), rule, a, b)
        return self._why.chain(plain, written, algebra.replace_all(written, logarithms))

    def _are_alike(self, a: Expr, b: Expr) -> bool:
        """Whether a maximum of two logarithms would hide that they share a quantity or a factor."""
        if len(self._algebra.grouped({a: _HALF, b: _HALF})) == 1:
            return True
        varying = [term for total in (a, b) for term in self._terms(total) if term.variables]
        return bool(set.intersection(*(set(self._bases(term)) for term in varying)))

    def _half(self, terms: Numbered) -> list[Expr]:
        """About half of the terms. The linear ones stay together, as do those of one quantity."""
        linear = [term for term in terms if term.op == "var" or not term.variables]
        others = self._algebra.grouped({t: c for t, c in terms.items() if t not in linear})
        groups = [linear] * bool(linear) + [[t for t, _ in group] for group in others.values()]
        if len(groups) == 1:
            groups = [[term] for term in groups[0]]
        return [term for group in groups[: (len(groups) + 1) // 2] for term in group]

    def _size(self, node: Expr) -> Expr:
        return node if self._side(node) > 0 else add([(node, -1)])

    def _side(self, node: Expr) -> int:
        """The sign of a node that is never zero. The form shows it where floats underflow."""
        of = self._ranges.of
        if of(node).clearance > 0 or node.op in ("exp", "sigmoid"):
            return 1 if of(node).lo >= 0 else -1
        if node.op == "pow":
            return self._side(node.args[0])
        if node.op == "mul" and all(p % 2 == 0 or of(base).lo >= 0 for base, p in node.terms):
            for base in node.args:
                self._side(base)
            return 1
        if node.op == "add" and all(c > 0 and of(term).lo >= 0 for term, c in node.terms):
            if len(node.args) == 1 or self._is_badly_scaled(node):  # each term needs a logarithm
                return min(map(self._side, node.args))
            if any(term.op == "exp" for term in node.args):
                return 1
        if side := self._ranges.sign(node):
            return side
        raise _NoLogarithm(node)


def _sum_of_logarithms(sizes: list[Term]) -> Expr:
    return add((call("log", size), p) for size, p in sizes)


def _scaled(term: Expr, coefficient: Fraction) -> list[Term]:
    """A term as two factors."""
    return [(constant(coefficient), Fraction(1)), (term, Fraction(1))]


def _exponentials(op: str, u: Expr) -> Expr:
    up, down = call("exp", u), call("exp", add([(u, -1)]))
    if op == "sigmoid":
        return multiply([(add([(ONE, 1), (down, 1)]), -1)])
    return add([(up, _HALF), (down, _HALF if op == "cosh" else -_HALF)])
