"""Few squares of linear forms whose combinations give several quadratic forms at once.

A product of quaternions has four outputs, with 32 squares as they are written. The least number
that will do is the rank of a partially symmetric tensor, which is hard to find, so there are two
ways. An identity takes one square for each product and one for each factor. For small tensors,
Levenberg–Marquardt iterations then remove one square at a time. What their floating-point
coefficients miss stays in the formula as a remainder, whose range the checker counts as an error.
"""

from collections import defaultdict
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.algebra import Algebra, is_multiple, unscaled
from netwright.compiler.gadgets.exact import Linear
from netwright.compiler.rewrites import Quadratic, quadratic_part
from netwright.formula.expr import ONE, Expr, add, constant, multiply, walk
from netwright.formula.ranges import LONG_CHAIN

_MOST_ATOMS, _MOST_FORMS = 64, 64
_MOST_UNKNOWNS = 300  # of the search, each step of which solves for all of them
_STARTS = 3
_PENALTIES = (3e-2, 3e-3, 1e-4)  # on the size of the coefficients, before the last steps with none
_MISS = 1e-14
_MOST_GROWTH = 3.0  # of the squares' total size; past it they cancel, and must be more accurate


def shared_squares(roots: list[Expr], algebra: Algebra) -> list[Linear]:
    """Steps that give the quadratic forms under `roots` from common squares, if those are fewer."""
    nodes = walk(roots)
    read = [
        *roots,
        *(arg for n in nodes if n.op != "add" and not is_multiple(n) for arg in n.args),
    ]
    forms = {}
    # A spline reads the sum itself, and not a multiple of it.
    for node in map(unscaled, dict.fromkeys(read)):
        if node.op in ("add", "mul") and algebra.ranges.height(node) <= LONG_CHAIN:
            form = quadratic_part(node, algebra)
            if form and form.products:
                forms[node] = form
    return [step for group in _groups(forms) for step in _shared(group, algebra)]


def _groups(forms: dict[Expr, Quadratic]) -> list[dict[Expr, Quadratic]]:
    """Forms that are linked by common factors, and of which none reads another."""
    if len(forms) < 2:
        return []
    depths: dict[Expr, int] = {}  # the most forms on a path down from each node
    for node in walk(forms):
        depths[node] = max((depths[arg] for arg in node.args), default=0) + (node in forms)
    readers = defaultdict(list)
    for node, form in forms.items():
        for atom in form.matrix:
            readers[atom, depths[node]].append(node)
    groups, seen = [], set[Expr]()
    for first in forms:
        group, stack = {}, [first]
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                group[node] = forms[node]
                stack += (n for a in forms[node].matrix for n in readers.pop((a, depths[node]), ()))
        groups.append(group)
    return [group for group in groups if 1 < len(group) <= _MOST_FORMS]


def _shared(forms: dict[Expr, Quadratic], algebra: Algebra) -> list[Linear]:
    atoms = sorted({atom for form in forms.values() for atom in form.matrix}, key=lambda a: a.key)
    widths = np.array([np.ptp(algebra.ranges.seen(atom)) for atom in atoms])
    if len(atoms) > _MOST_ATOMS or not ((widths > 1e-50) & (widths < 1e50)).all():
        return []
    tensor = np.array(
        [[[float(f.matrix[a].get(b, 0)) for b in atoms] for a in atoms] for f in forms.values()]
    )
    widths = np.exp2(np.round(np.log2(widths)))
    tensor *= np.outer(widths, widths)
    sizes = abs(tensor).max(axis=(1, 2))
    if not ((sizes > 1e-200) & (sizes < 1e200)).all():
        return []
    sizes = np.exp2(np.round(np.log2(sizes)))
    written = {term: count for form in forms.values() for term, count in form.products.items()}
    if (found := fewest_squares(tensor / sizes[:, None, None], sum(written.values()))) is None:
        return []
    lines = [
        {a: Fraction(c) for a, c in zip(atoms, line, strict=True) if c}
        for line in (found[0] / widths).tolist()
    ]
    squares = [algebra.product([(algebra.sum(line.items()), 2)]) for line in lines]
    steps = []
    for (node, form), row in zip(forms.items(), (found[1] * sizes[:, None]).tolist(), strict=True):
        weights = [Fraction(c) for c in row]
        missed = add(
            (multiply([(a, 1), (b, 1)]), c * (1 if a is b else 2))
            for k, a in enumerate(atoms)
            for b in atoms[k:]
            if (
                c := form.matrix[a].get(b, 0)
                - sum(
                    w * e[a] * e[b]
                    for w, e in zip(weights, lines, strict=True)
                    if a in e and b in e
                )
            )
        )
        terms = [(square, constant(w)) for square, w in zip(squares, weights, strict=True) if w]
        steps.append(Linear(node, [*terms, (algebra.sum(form.rest), ONE)], missed, algebra.ranges))
    return steps


def fewest_squares(tensor: Floats, written: int) -> tuple[Floats, Floats] | None:
    """Lines (r, n) and weights (m, r) with tensor[k] = Σⱼ weights[k, j]·lines[j]ᵀ·lines[j].

    The m symmetric matrices have entries of order 1. None, unless r is less than the squares
    that they take as `written`, and than the sum of their ranks.
    """
    count, size, _ = tensor.shape
    ranks = np.linalg.matrix_rank(tensor)
    apart = min(int(ranks.sum()), written)
    least = max(int(ranks.max()), int(np.linalg.matrix_rank(tensor.reshape(count, -1))))
    best = _by_pairs(tensor)
    best_count = min(len(best[0]), apart)
    found = best if best_count < apart else None
    random, most = np.random.default_rng(0), _MOST_GROWTH * _weight(*best)
    for squares in range(best_count - 1, least - 1, -1):
        if squares * (count + size) > _MOST_UNKNOWNS:
            break
        tries = (_fitted(tensor, squares, random) for _ in range(_STARTS))
        if (fit := next((each for each in tries if each and _weight(*each) < most), None)) is None:
            break
        found = fit
    return found


def _weight(lines: Floats, weights: Floats) -> float:
    """The total size of the squares in the outputs."""
    return float((abs(weights) @ (lines**2).sum(axis=1)).sum())


def _by_pairs(tensor: Floats) -> tuple[Floats, Floats]:
    """2ab = (a + b)² − a² − b²."""
    unit = np.eye(tensor.shape[1])
    a, b = np.nonzero(np.triu(tensor.any(axis=0), 1))
    alone = 2 * np.diagonal(tensor, axis1=1, axis2=2) - tensor.sum(axis=2)
    needed = alone.any(axis=0)
    return np.vstack([unit[a] + unit[b], unit[needed]]), np.hstack(
        [tensor[:, a, b], alone[:, needed]]
    )


def _fitted(
    tensor: Floats, squares: int, random: np.random.Generator
) -> tuple[Floats, Floats] | None:
    """From a random start. A penalty that fades keeps the squares from growing and cancelling."""
    count, size, _ = tensor.shape
    point = 0.5 * random.standard_normal((squares, size + count))

    def miss(point: Floats) -> Floats:
        lines, weights = point[:, :size], point[:, size:]
        return np.asarray(np.einsum("jk,ja,jb->kab", weights, lines, lines) - tensor)

    for penalty in (*_PENALTIES, 0.0):
        damping, left = 1.0 if penalty == _PENALTIES[0] else 1e-3, miss(point)
        loss = (left**2).sum() + penalty * (point**2).sum()
        for _ in range(40):
            gradient, normal = _normal_equations(point[:, :size], point[:, size:], left)
            normal[np.diag_indices(point.size)] += penalty + damping
            step = np.linalg.solve(normal, (gradient + penalty * point).ravel())
            after = miss(trial := point - step.reshape(point.shape))
            gain = loss - ((after**2).sum() + penalty * (trial**2).sum())
            if gain > 0:
                point, left, damping = trial, after, max(damping / 4, 1e-9)
                loss = (left**2).sum() + penalty * (point**2).sum()
            else:
                damping *= 5
            if 0 < gain < 3e-4 * loss or abs(left).max() < _MISS / 10:
                break
        if penalty == _PENALTIES[-1] and (left**2).sum() > 1e-4:
            return None
    return (point[:, :size], point[:, size:].T) if abs(left).max() < _MISS else None


def _normal_equations(lines: Floats, weights: Floats, miss: Floats) -> tuple[Floats, Floats]:
    """JᵀR (r, n + m) and JᵀJ for the miss R, from Gram matrices, so that J is never formed."""
    (squares, size), count = lines.shape, weights.shape[1]
    inner, outer = lines @ lines.T, weights @ weights.T
    moved = np.einsum("kab,jb->jka", miss, lines)
    gradient = np.hstack(
        [2 * np.einsum("jk,jka->ja", weights, moved), np.einsum("ja,jka->jk", lines, moved)]
    )
    normal = np.empty((squares, size + count, squares, size + count))
    normal[:, :size, :, :size] = np.einsum("ij,ab->iajb", 2 * outer * inner, np.eye(size))
    normal[:, :size, :, :size] += np.einsum("ij,ja,ib->iajb", 2 * outer, lines, lines)
    normal[:, :size, :, size:] = mixed = np.einsum("ij,ja,ik->iajk", 2 * inner, lines, weights)
    normal[:, size:, :, :size] = mixed.transpose(2, 3, 0, 1)
    normal[:, size:, :, size:] = np.einsum("ij,kl->ikjl", inner**2, np.eye(count))
    return gradient, normal.reshape(gradient.size, gradient.size)
