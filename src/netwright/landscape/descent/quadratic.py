"""Quadratic networks with one output. Venturi (2021), Theorem 4.9.

The network is the form A = Σ u_i·w_i·w_iᵀ in D variables, and the loss is convex in A. Units of one
sign can be rotated among themselves without changing A. That brings the positive and the negative
ones onto the same D lines, where each pair merges. D free units then move to the eigenvectors of
the best form, and only the output layer travels there: a straight line in all weights at once, as
the thesis has it, can rise.
"""

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.landscape.descent.path import PathBuilder, Problem, Weights, hyperbola
from netwright.landscape.dimensions import column_space, polynomial_terms, whitening

_MAX_WORK = 5e11


def reach_best_form(problem: Problem, route: PathBuilder) -> bool:
    """Add the stages to a form of least loss. Returns whether a minimum exists."""
    matrix, centre = whitening(problem.x, problem.bias)
    z = (problem.x - centre) @ matrix
    lift = np.vstack([matrix, -centre @ matrix])  # from a form's variables to weights and bias
    if problem.bias:
        z = np.column_stack([z, np.ones(len(z))])
        lift = np.column_stack([lift, np.eye(len(lift))[-1]])
    values, axes, is_attained = _best_axes(problem, z)
    # a₂z² + a₁z + a₀ is a₂(z + shift)² + constant, so the work is done on shifted biases.
    a0, a1, a2 = polynomial_terms(problem.network.layers[0])[:3]
    shift, constant = np.eye(len(lift))[-1] * a1 / (2 * a2), a0 - a1 * a1 / (4 * a2)
    hidden, last = route.end
    inner = PathBuilder((hidden + shift, last))
    _balance(inner)
    sums = (problem.x @ inner.end[0][:, :-1].T + inner.end[0][:, -1]).T
    idle = _merge(inner, sums @ z / len(z))
    moved = inner.end[0].copy()
    moved[idle[: len(axes)]] = axes @ lift.T
    inner.go_straight("move the free units to the best form's axes", (moved, inner.end[1]))
    best = np.zeros_like(last)
    best[0, idle[: len(axes)]], best[0, -1] = values / a2, -constant * last[0, :-1].sum()
    inner.go_straight("fit the output layer", (moved, best))

    def outside(weights: Weights) -> Weights:
        layer = weights[1].copy()
        layer[0, -1] += constant * (last[0, :-1].sum() - layer[0, :-1].sum())
        return weights[0] - shift, layer

    for stage in inner.stages:
        route.follow(stage.name, lambda s, at=stage.at: outside(at(s)))  # type: ignore[misc]
    return is_attained


def _best_axes(problem: Problem, z: Floats) -> tuple[Floats, Floats, bool]:
    """The eigenvalues and the eigenvectors, as rows, of a form of least loss."""
    rows, columns = np.triu_indices(z.shape[1])
    if len(z) * len(rows) * min(len(z), len(rows)) > _MAX_WORK or len(z) * len(rows) > 1e8:
        raise InputError(
            f"the best quadratic form has {len(rows):,} unknowns on {len(z):,} rows, which is "
            "past the limit; use fewer inputs or rows"
        )
    products = z[:, rows] * z[:, columns]
    basis = column_space(products)
    best = problem.loss.minimum(basis, np.zeros((len(z), 1)))
    form = np.zeros((z.shape[1],) * 2)
    form[rows, columns] = np.linalg.lstsq(basis.T @ products, basis.T @ best.outputs[:, 0])[0]
    values, vectors = np.linalg.eigh((form + form.T) / 2)
    return values, vectors.T, best.is_attained


def _balance(route: PathBuilder) -> None:
    """Give all output weights one size, and the units' weights the rest."""
    hidden, last = route.end
    signs, sizes = np.where(last[0, :-1] < 0, -1.0, 1.0), abs(last[0, :-1])
    size = sizes.max() or 1.0

    def at(s: float) -> Weights:
        p, q = hyperbola(np.sqrt(sizes / size), s)
        return hidden * q[:, None], np.append(signs * size * p * p, last[0, -1])[None]

    if (sizes < size).any():
        route.follow("even out the output weights", at)


def _merge(route: PathBuilder, forms: Floats) -> Ints:
    """Leave at most one unit for each variable. `forms` holds the units in those variables.

    With forms = Q·R and Q₊ᵀQ₊ = V·c²·Vᵀ, the columns of Q₊V are orthogonal, and so are those of
    Q₋V. Turned onto the axes, they leave units c_i·g_i and s_i·g_i, with g the rows of VᵀR.
    """
    hidden, last = route.end
    outer = last[0, :-1]
    groups = np.flatnonzero(outer > 0), np.flatnonzero(outer < 0)
    basis = np.linalg.qr(forms)[0]
    basis = basis @ np.linalg.eigh(basis[groups[0]].T @ basis[groups[0]])[1]
    orders = np.arange(basis.shape[1])[::-1], np.arange(basis.shape[1])  # the largest first
    turns = [
        _GivensRotations(basis[group][:, order])
        for group, order in zip(groups, orders, strict=True)
    ]

    def at(s: float) -> Weights:
        turned = hidden.copy()
        for group, turn in zip(groups, turns, strict=True):
            turned[group] = turn.apply(hidden[group], s)
        return turned, last

    route.follow("rotate the units of each sign", at)
    lengths, owners = np.zeros((2, basis.shape[1])), np.zeros((2, basis.shape[1]), int)
    for side, (group, order, turn) in enumerate(zip(groups, orders, turns, strict=True)):
        count = len(turn.lengths)
        lengths[side, order[:count]], owners[side, order[:count]] = turn.lengths, group[:count]
    kept = owners[lengths.argmax(axis=0), np.arange(basis.shape[1])]
    merged = np.zeros_like(last)
    merged[0, kept] = outer[kept] * (1 - (lengths.min(axis=0) / lengths.max(axis=0)) ** 2)
    merged[0, -1] = last[0, -1]
    route.go_straight("merge parallel units", (route.end[0], merged))
    return np.setdiff1d(np.arange(len(outer)), kept)


class _GivensRotations:
    """Plane rotations that take orthogonal columns onto the first axes, with `lengths`."""

    def __init__(self, columns: Floats) -> None:
        self.planes: list[tuple[int, Floats, float]] = []
        columns = columns.copy()
        count = min(columns.shape)
        for i in range(count):
            below = columns[i + 1 :, i].copy()
            if (size := float(np.linalg.norm(below))) > 1e-100:
                angle = np.arctan2(size, abs(columns[i, i])) * (-1 if columns[i, i] < 0 else 1)
                self.planes.append((i, below / size, angle))
                _turn(columns, *self.planes[-1])
        self.lengths = abs(np.diag(columns))

    def apply(self, rows: Floats, s: float) -> Floats:
        rows = rows.copy()
        for i, direction, angle in self.planes:
            _turn(rows, i, direction, s * angle)
        return rows


def _turn(rows: Floats, i: int, direction: Floats, angle: float) -> None:
    """Rotate, in place, `direction` of the rows below row i towards row i."""
    first, second = rows[i].copy(), direction @ rows[i + 1 :]
    rows[i] = np.cos(angle) * first + np.sin(angle) * second
    rows[i + 1 :] += np.outer(direction, (np.cos(angle) - 1) * second - np.sin(angle) * first)
