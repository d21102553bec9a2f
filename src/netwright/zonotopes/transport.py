"""A proved bound on a difference of support functions, in any dimension.

For any matrix T whose columns have Σᵢ|Tᵢⱼ| ≤ 1, and E = P - TQ,

    Σ|pᵢ·x| - Σ|qⱼ·x| ≤ Σ|eᵢ·x| ≤ ‖r‖·‖diag(1/r) E‖₂·‖x‖   for any r > 0.

Heuristics suggest T and r. Only the two inequalities, evaluated with their rounding, are trusted.
"""

import numpy as np
from scipy import sparse

from netwright.arrays import Floats
from netwright.rigor.interval import round_up
from netwright.rigor.matrices import drift
from netwright.rigor.norms import spectral_norm
from netwright.zonotopes.folds import Folds
from netwright.zonotopes.vectors import lengths, normalised

_SWEEPS = 3
_WORK = 4e9  # products in one sweep, past which the shortest generators cancel nothing


def transport_bound(folds: Folds) -> float:
    """Bound the size of `folds` on the sphere, slack apart."""
    plus, minus = folds.generators[folds.signs > 0], folds.generators[folds.signs < 0]
    sides = [
        _radius(np.vstack([p - _plan(p, q, folds.mass) @ q, folds.linear]), folds.mass)
        for p, q in ((plus, minus), (minus, plus))
    ]
    return round_up(float(np.max(sides)) + 2 * folds.rounding)


def _plan(p: Floats, q: Floats, mass: float) -> sparse.csc_array:
    """Lower Σ‖eᵢ‖ one column of T at a time; each step is an exact weighted soft threshold."""
    rest, sizes, axes = p / mass, lengths(q) / mass, normalised(q)
    squares = (rest * rest).sum(axis=1)
    rows, spent = [np.zeros(0, int)] * len(q), [np.zeros(0)] * len(q)
    order = np.argsort(-sizes)[: min(int((sizes > 1e-20).sum()), int(_WORK / max(p.size, 1)))]
    for j in np.tile(order, _SWEEPS) if len(p) else ():
        axis, before = axes[j], rows[j]
        rest[before] += spent[j][:, None] * axis
        squares[before] = np.square(rest[before]).sum(axis=1)
        along = rest @ axis
        size = abs(along)
        across = np.sqrt(np.maximum(squares - size * size, 1e-15 * squares + 1e-200))
        ranked = np.argsort(-size / across)
        levels = (np.cumsum(size[ranked]) - sizes[j]) / np.cumsum(across[ranked])
        taken = size - max(levels.max(), 0.0) * across
        rows[j] = after = np.flatnonzero(taken > 0)
        spent[j] = np.copysign(taken[after], along[after])
        rest[after] -= spent[j][:, None] * axis
        squares[after] = np.square(rest[after]).sum(axis=1)
    # Whatever happened above, this division keeps each column's exact sum within 1.
    columns = [
        values / (max(abs(values).sum(), size, 1e-20) * (1 + drift(len(values))))
        for values, size in zip(spent, sizes, strict=True)
    ]
    starts = np.cumsum([0, *map(len, rows)])
    entries = np.hstack([[], *columns]), np.hstack([np.zeros(0, int), *rows]), starts
    return sparse.csc_array(entries, shape=(len(p), len(q)))


def _radius(rows: Floats, mass: float) -> float:
    """Bound Σ|rows[i]·x| on the sphere, but for an error of one rounding in each entry.

    The best r solves a semidefinite programme; a block power iteration approaches it.
    """
    sizes = lengths(rows)
    large = sizes > max(1e-14 * mass, 1e-280)
    small, rows, sizes = float(sizes[~large].sum()), rows[large], sizes[large]
    bound = float(sizes.sum())
    if len(rows) > 1:
        scaled = rows / mass
        block = scaled.T @ np.random.default_rng(0).standard_normal((len(rows), 24))
        for _ in range(60):
            images = scaled @ (block / (np.linalg.norm(block) + 1e-300))
            weights = np.linalg.norm(images, axis=1) + 1e-4 * sizes / mass
            block = scaled.T @ (images / weights[:, None])
        for r in np.sqrt(weights), np.sqrt(sizes / mass):
            bound = min(bound, float(lengths(r) * spectral_norm(rows / r[:, None])))
    return round_up(bound + small)
