"""Gegenbauer polynomials by three-term recurrences, and their Gauss rule.

P_k is the polynomial of degree k that is orthogonal for one coordinate of the sphere and has
P_k(1) = 1, so |P_k| ≤ 1 and nothing overflows. √N(d, k)·P_k is the orthonormal one.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import whole_number
from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.harmonics.sphere import checked_cosines, checked_degrees, checked_dimension

MAX_NODES = 10_000


def gegenbauer(d: int, k: ArrayLike, t: ArrayLike) -> Floats:
    """P_k(t) on the sphere in d dimensions, with P_k(1) = 1.

    `k` and `t` broadcast. All degrees together cost no more than the highest alone, so ask for a
    table with `k=np.arange(n)[:, None]`. Values below 1e-308 underflow; see `log_gegenbauer`.
    """
    d, degrees, cosines = checked_dimension(d), checked_degrees(k), checked_cosines(t)
    return _gather(degrees, cosines, normalised(d, cosines))[()]


def log_gegenbauer(d: int, k: ArrayLike, t: ArrayLike) -> tuple[Floats, Floats]:
    """The sign of P_k(t) and the natural logarithm of its size; 0 and −inf at a zero."""
    return log_normalised(checked_dimension(d), checked_degrees(k), checked_cosines(t))


def log_normalised(d: int, degrees: Ints, cosines: Floats) -> tuple[Floats, Floats]:
    """`log_gegenbauer` without its checks."""
    both = _gather(degrees[..., None], cosines[..., None].repeat(2, -1), _logarithmic(d, cosines))
    return both[..., 0][()], both[..., 1][()]


def quadrature(d: int, nodes: int) -> tuple[Floats, Floats]:
    """Gauss nodes t and weights w with Σ w·g(t) = E[g(x₁)] for polynomials below degree 2·nodes."""
    from scipy.linalg import eigvalsh_tridiagonal

    d, count = checked_dimension(d), whole_number(nodes, "`nodes`", 1, MAX_NODES)
    t = eigvalsh_tridiagonal(np.zeros(count), np.sqrt(_coupling(d, np.arange(1.0, count))))
    t = (t - t[::-1]) / 2
    with np.errstate(over="ignore", invalid="ignore"):  # where the weight underflows
        kernel = sum(p * p for p in itertools.islice(orthonormal(d, t), count))
    weights = np.nan_to_num(1 / np.asarray(kernel))
    return t, weights / weights.sum()


def envelope(d: int, k: int, t: Floats) -> Floats:
    """A bound on |P_n(t)| for all n ≥ k, which grows with |t|.

    By Laplace's integral P_n(t) = E[(t + i·s·√(1 − t²))ⁿ], with s a coordinate in d − 1 dimensions.
    """
    if d == 2:
        return np.ones_like(t)
    s, weights = quadrature(d - 1, k // 2 + 1)
    return np.asarray((1 - np.outer(1 - t * t, 1 - s * s)) ** (k // 2) @ weights)


def normalised(d: int, t: Floats) -> Iterator[Floats]:
    """P_0(t), P_1(t), … without end."""
    before, now = np.ones_like(t), t
    yield before
    for k in itertools.count(1):
        yield now
        before, now = now, _advance(d, k, t, before, now)


def orthonormal(d: int, t: Floats, first: Floats | float = 1.0) -> Iterator[Floats]:
    """`first`·√N(d, k)·P_k(t) for k = 0, 1, …, in the precision of `t`."""
    before, now = np.zeros_like(t), first * np.ones_like(t)
    below = np.zeros((), t.dtype)
    for k in itertools.count(1):
        yield now
        above = np.sqrt(_coupling(d, np.asarray(k, t.dtype)))
        before, now, below = now, (t * now - below * before) / above, above


def _coupling(d: int, k: Floats) -> Floats:
    """The squared off-diagonal of the Jacobi matrix; at k = 1 a common factor d − 2 cancels."""
    return np.asarray(k / (2 * k + d - 2) * np.where(k == 1, 1, (k + d - 3) / _safe(2 * k + d - 4)))


def _safe(divisor: Floats) -> Floats:
    return np.where(divisor == 0, 1, divisor)


def _advance(d: int, k: int, t: Floats, before: Floats, now: Floats) -> Floats:
    """P_(k+1), in a form that is exact at t = ±1."""
    product = t * now
    step = product - before
    step *= k / (k + d - 2)
    step += product
    return step


def _logarithmic(d: int, t: Floats) -> Iterator[Floats]:
    """The sign and the logarithm of each P_k(t), on a last axis."""
    before, now, exponent = np.ones_like(t), t, np.zeros_like(t)
    yield np.stack([before, exponent], axis=-1)
    for k in itertools.count(1):
        with np.errstate(divide="ignore"):
            logarithm = np.log(abs(now)) + exponent * np.log(2)
        yield np.stack([np.sign(now), logarithm], axis=-1)
        before, now = now, _advance(d, k, t, before, now)
        shift = np.frexp(np.maximum(abs(before), abs(now)))[1]
        before, now, exponent = np.ldexp(before, -shift), np.ldexp(now, -shift), exponent + shift


def _gather(degrees: Ints, t: Floats, rows: Iterator[Floats]) -> Floats:
    """Row `degrees` of a recurrence at `t`, broadcast."""
    try:
        shape = np.broadcast_shapes(degrees.shape, t.shape)
    except ValueError:
        raise InputError(
            "k and t do not broadcast; for a table of degrees by points, pass k[:, None]"
        ) from None
    values = np.empty(shape)
    if not values.size:
        return values
    degrees = degrees.reshape((1,) * (len(shape) - degrees.ndim) + degrees.shape)
    order = np.argsort(degrees, axis=None, kind="stable")
    places = np.unravel_index(order, degrees.shape) if shape else ()
    wanted, starts = np.unique(degrees.ravel()[order], return_index=True)
    reached = -1
    for k, start, end in zip(wanted, starts, [*starts[1:], len(order)], strict=True):
        row, reached = next(itertools.islice(rows, k - reached - 1, None)), k
        index = tuple(
            slice(None) if size == 1 else place[start] if end - start == 1 else place[start:end]
            for size, place in zip(degrees.shape, places, strict=True)
        )
        values[index] = np.broadcast_to(row, shape)[index]
    return values
