"""Matrix products of intervals, and upper bounds on the norms of matrices or of stacks of them.

Products are taken in plain floating point, and widened by `dot_error`.
"""

from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import FLOOR, dot_error, finite_or_inf, quiet, round_up

_MAX_WORK = 2e10  # short side² × long side, past which no eigenvalues are computed
_FEW = 200_000  # products, up to which each may be rounded on its own


@quiet
def image(x: Interval, weight: Any, bias: Floats | float = 0.0) -> Interval:
    """Enclose x @ weight.T + bias. The weight may be one of SciPy's sparse arrays."""
    if isinstance(weight, np.ndarray):
        plus, minus = np.maximum(weight, 0.0).T, np.minimum(weight, 0.0).T
    else:
        plus, minus = weight.maximum(0.0).T, weight.minimum(0.0).T
    error = dot_error(weight.shape[1]) * (x.magnitude @ (plus - minus) + np.abs(bias)) + FLOOR
    lo, hi = x.lo @ plus + x.hi @ minus + bias, x.hi @ plus + x.lo @ minus + bias
    return Interval(-finite_or_inf(error - lo), finite_or_inf(hi + error))


def sharp_image(x: Interval, weight: Any, bias: Floats | float = 0.0) -> Interval:
    """The same; if the product is small, exact ends such as that of 1 - x on [0, 1] stay exact."""
    if x.lo.size * weight.shape[0] > _FEW:
        return image(x, weight, bias)
    return total(x[..., None, :] * Interval(weight)) + Interval(bias)


def total(terms: Interval) -> Interval:
    """Sum along the last axis."""
    if not terms.lo.shape[-1]:
        return Interval(np.zeros(terms.lo.shape[:-1]))
    while half := terms.lo.shape[-1] // 2:
        pairs = terms[..., :half] + terms[..., half : 2 * half]
        terms = Interval.concatenate([pairs, terms[..., 2 * half :]])
    return terms[..., 0]


@quiet
def frobenius_norm(matrix: Floats) -> Floats:
    scaled, exponent = _scaled(matrix)
    return _restored(_frobenius(scaled), exponent, matrix)


@quiet
def spectral_norm(matrix: Floats) -> Floats:
    """Bound the largest singular value, to about eight digits unless the matrix is huge.

    For any Q and diagonal Λ, ‖W‖² = ‖WWᵀ‖ ≤ max|Λ|·‖QᵀQ‖ + ‖WWᵀ - QΛQᵀ‖. A floating-point
    eigendecomposition only suggests Q and Λ; the right side is bounded with its rounding.
    """
    w, exponent = _scaled(matrix if matrix.shape[-2] <= matrix.shape[-1] else matrix.mT)
    short, long = w.shape[-2:]
    size = _frobenius(w)
    bound = np.minimum(size, round_up(np.sqrt(_row_sum(w) * _row_sum(w.mT))))
    if short > 1 and short * short * long <= _MAX_WORK:
        gram = w @ w.mT
        values, q = np.linalg.eigh(gram)
        top, spread = abs(values).max(axis=-1), dot_error(short) * _frobenius(q) ** 2
        residual = _frobenius(gram - (q * values[..., None, :]) @ q.mT)
        square = top * (_row_sum(q.mT @ q) + 2 * spread) + residual + dot_error(long) * size**2
        bound = np.fmin(bound, round_up(np.sqrt(square + FLOOR)))
    return _restored(bound, exponent, matrix)


def _scaled(matrix: Floats) -> tuple[Floats, Floats]:
    """Bring the largest entry to [1/2, 1) by a power of two, so that underflow is negligible."""
    finite = np.where(np.isfinite(matrix), matrix, 0.0).astype(np.float64)
    exponent = np.frexp(abs(finite).max(axis=(-2, -1), initial=0.0))[1]
    return np.ldexp(finite, -exponent[..., None, None]), exponent


def _restored(bound: Floats, exponent: Floats, matrix: Floats) -> Floats:
    bound = finite_or_inf(np.nextafter(np.ldexp(bound, exponent), np.inf))
    bound = np.where(matrix.any(axis=(-2, -1)), bound, 0.0)
    return np.where(np.isfinite(matrix).all(axis=(-2, -1)), bound, np.inf)


def _frobenius(matrix: Floats) -> Floats:
    squares = (matrix * matrix).sum(axis=(-2, -1))
    root: Floats = np.sqrt(squares * (1 + dot_error(matrix.shape[-2] * matrix.shape[-1])) + FLOOR)
    return round_up(root)


def _row_sum(matrix: Floats) -> Floats:
    """The largest sum of sizes in a row, which bounds the spectral norm of a symmetric matrix."""
    sums: Floats = abs(matrix).sum(axis=-1).max(axis=-1, initial=0.0)
    return sums * (1 + dot_error(matrix.shape[-1]))
