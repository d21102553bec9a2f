"""Write the quadratic part of a sum with as many squarers as its rank."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from netwright.compiler.algebra import Algebra
from netwright.formula.expr import Expr

_MAX_ATOMS = 24
_Affine = dict[Expr, Fraction]


def as_squares(node: Expr, algebra: Algebra) -> Iterator[Expr]:
    """Lagrange's reduction, in exact arithmetic, where it needs fewer squarers than the sum."""
    if node.op != "add" or len(algebra.chain(node)) > 1:
        return
    rest: list[tuple[Expr, Fraction | int]] = []
    matrix: dict[Expr, _Affine] = defaultdict(lambda: defaultdict(Fraction))
    squarers = 0
    for term, coefficient in sorted(algebra.terms(node).items(), key=lambda t: t[0].key):
        factors = algebra.factors(term)
        if sorted(factors.values()) not in ([2], [1, 1]) or not all(a.variables for a in factors):
            rest.append((term, coefficient))
            continue
        squarers += len(factors)
        left, right = (algebra.terms(a) for a in [*factors, *factors][:2])
        if len(left) + len(right) > 2 * _MAX_ATOMS:
            return
        for a, p in left.items():
            for b, q in right.items():
                if a.variables and b.variables:
                    matrix[a][b] += coefficient * p * q / 2
                    matrix[b][a] += coefficient * p * q / 2
                else:
                    rest.append((algebra.product([(a, 1), (b, 1)]), coefficient * p * q))
    if squarers < 2 or len(matrix) > _MAX_ATOMS:
        return

    widths = {a: float(np.ptp(algebra.ranges.samples(a))) for a in matrix}
    used = 0
    while entries := [(a, b) for a, row in matrix.items() for b, entry in row.items() if entry]:
        # The largest pivot keeps the squares, and so their cancellation, small.
        a, b = max(
            entries,
            key=lambda e: (
                abs(matrix[e[0]][e[1]]) * widths[e[0]] * widths[e[1]] * (1 + (e[0] is e[1]))
            ),
        )
        first = {k: v for k, v in matrix[a].items() if v}
        if a is not b:  # the direction a ± b has a large diagonal entry
            side = 1 if (matrix[a][a] + matrix[b][b]) * matrix[a][b] >= 0 else -1
            step = side * Fraction(widths[b] / (widths[a] or 1) or 1).limit_denominator(64) or side
            first = {k: matrix[a][k] + step * matrix[b][k] for k in list(matrix)}
            pivot = first[a] + step * first[b]
        else:
            pivot = first[a]
        if not pivot:
            return
        for k, v in first.items():
            for m, w in first.items():
                matrix[k][m] -= v * w / pivot
        rest.append((algebra.product([(algebra.sum(first.items()), 2)]), 1 / pivot))
        used += 1
    if used < squarers:
        yield algebra.sum(rest)
