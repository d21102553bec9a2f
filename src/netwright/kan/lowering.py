"""The ways to write formulas as sums and compositions of functions of one variable, for a KAN.

The compiler's `Lowering` does the writing. What differs is the price: an edge holds any function of
one node for nothing, and a node or a layer is what costs.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Set
from fractions import Fraction
from typing import Literal

from netwright.circuit.schedule import ApproximateForm, combine
from netwright.compiler import rewrites
from netwright.compiler.algebra import Algebra
from netwright.compiler.scaling import Rescaler
from netwright.compiler.smooth.lowering import Lowering
from netwright.errors import UnreachableError
from netwright.formula.expr import ONE, Expr, add, multiply, walk
from netwright.formula.implicit import is_root

# Those of `Lowering`, and logarithms of factors that are first shifted to be positive.
Style = Literal["logarithms", "shifts", "squares", "powers"]
STYLES: tuple[Style, ...] = ("logarithms", "shifts", "squares", "powers")
_MAX_SHIFTED = 2  # factors; each doubles the nodes
_MAX_EXPANDED = 8  # terms
_MAX_REWRITTEN = 200  # nodes of a formula


class EdgeLowering(Lowering):
    def __init__(self, algebra: Algebra, style: Style, split: Set[Expr], tol: float) -> None:
        super().__init__(algebra, "logarithms" if style == "shifts" else style, split, tol)
        self._shifts = style == "shifts"

    def _is_fast(self, node: Expr) -> bool:
        return False  # a finer grid takes more periods

    def _are_level(self, factors: tuple[Expr, ...]) -> bool:
        return False  # a logarithm takes no layer

    def _lower(self, node: Expr) -> ApproximateForm:
        varying = {arg for arg in node.args if arg.variables}
        if is_root(node) and len(varying) > 1 and self._base(node) is node:
            raise UnreachableError(
                "the root of an equation in several quantities is not built as a KAN; use "
                "netwright.compile, or fix all but one of the equation's variables"
            )
        return super()._lower(node)

    def _curve(self, node: Expr, base: Expr) -> ApproximateForm:
        """What keeps log(a·base + b) defined is proved of its argument, and is passed down."""
        ranges = self._ranges
        ranges.tight(node)
        for outer in reversed(walk([node], {base})):
            terms = [term for term in outer.terms if term[0].variables] if outer.op == "add" else []
            if len(terms) == 1 and (a := terms[0][1]):
                b = add(term for term in outer.terms if not term[0].variables)
                span = (ranges.of(outer) - ranges.of(b)) * (1 / a)
                ranges.narrow(terms[0][0], float(span.lo), float(span.hi))
        return super()._curve(node, base)

    def _multiplied(self, node: Expr) -> ApproximateForm:
        """m·u = m·(u + c) − c·m, so a factor u of either sign takes one more node, and no layer."""
        signed = [term for term in node.terms if self._sign(term)]
        others = [multiply([term]) for term in node.terms if term not in signed]
        if not (self._shifts and signed and 0 < len(others) <= _MAX_SHIFTED):
            return super()._multiplied(node)
        choices = []
        for factor in others:
            span = self._ranges.tight(factor)
            if not 0 < (length := float(span.hi - span.lo)) < math.inf:
                return super()._multiplied(node)
            shift = Fraction(length) - Fraction(float(span.lo))
            choices.append([(add([(factor, 1), (ONE, shift)]), Fraction(1)), (None, -shift)])
        parts = []
        for chosen in itertools.product(*choices):
            product = multiply([*signed, *((each, 1) for each, _ in chosen if each)])
            if not all(self._sign((each, Fraction(1))) for each, _ in chosen if each):
                return super()._multiplied(node)
            parts.append((self.form(product), math.prod((c for _, c in chosen), start=Fraction(1))))
        return combine(parts)


def _expanded(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """a·(b + c) = ab + ac, which saves the layers that b + c would take first."""
    factors = algebra.factors(node) if node.op == "mul" else {}
    sums = [
        base
        for base, p in factors.items()
        if p == 1 and base.op == "add" and len(algebra.chain(base)[-1].variables) > 1
    ]
    choices = [algebra.terms(total).items() for total in sums]
    if sums and math.prod(map(len, choices)) <= _MAX_EXPANDED:
        rest = [factor for factor in factors.items() if factor[0] not in sums]
        yield algebra.sum(
            (
                algebra.product([*rest, *((t, 1) for t, _ in chosen)]),
                math.prod(c for _, c in chosen),
            )
            for chosen in itertools.product(*choices)
        )


def _as_ratio(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """a/(a + b) = (a/b)/(a/b + 1) for a positive b, which is a function of one quantity."""
    factors = algebra.factors(node) if node.op == "mul" else {}
    for total, p in factors.items():
        if total.op == "add" and p < 0 and p.denominator == 1 and len(total.variables) > 1:
            terms = algebra.terms(total)
            positive = [t for t in terms if t.variables and algebra.ranges.of(t).lo > 0]
            if len(terms) == 2 and ONE not in terms and positive:
                b = min(positive, key=lambda term: term.key)
                rest = algebra.sum(
                    (algebra.product([(t, 1), (b, -1)]), c) for t, c in terms.items()
                )
                others = (factor for factor in factors.items() if factor[0] is not total)
                yield algebra.product([*others, (b, p), (rest, p)])


_RULES: tuple[rewrites.Rule, ...] = (
    _expanded,
    _as_ratio,
    rewrites.as_squares,
    rewrites.factor_out,
    rewrites.product_to_sum,
    rewrites.divide,
)


def variants(roots: list[Expr], algebra: Algebra) -> Iterator[list[Expr]]:
    """Formulas in normal form, and then equal ones. `algebra.why` can tell the checker why."""
    yield roots
    if len(walk(roots)) > _MAX_REWRITTEN:
        return
    seen = {tuple(roots)}
    ways = [_everywhere(rule, algebra) for rule in _RULES] + [Rescaler(algebra).rewrite]
    for way in ways:
        if (equal := tuple(map(way, roots))) not in seen:
            seen.add(equal)
            yield list(equal)


def _everywhere(rule: rewrites.Rule, algebra: Algebra) -> Callable[[Expr], Expr]:
    """Apply a rule once at each node in several variables, from the inputs up."""
    done: dict[Expr, Expr] = {}

    def rewrite(root: Expr) -> Expr:
        for node in walk([root], done):
            args = [done[arg] for arg in node.args]
            result = changed = node if args == list(node.args) else algebra.rebuild(node, args)
            if len(changed.variables) > 1:
                result = next(rule(changed, algebra), changed)
            done[node] = algebra.why.chain(node, changed, result)
        return done[root]

    return rewrite
