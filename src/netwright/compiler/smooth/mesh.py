"""Cells on each of which a curve is nearly a polynomial. They say where to sample it."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from netwright.arrays import Floats

MAX_CELLS = 600
_SHARES = np.sin(np.linspace(0, np.pi / 2, 17)) ** 2
_BASIS = np.linalg.qr(chebvander(2 * _SHARES - 1, 7))[0]

Sampler = Callable[[Floats], Floats]


def resolve(f: Sampler, edges: Floats, error: float) -> Floats | None:
    """Halve cells until degree 7 fits each within `error`; None if f is not finite or too wild."""
    lo, hi = edges[:-1], edges[1:]
    while len(edges) <= MAX_CELLS:
        # Each is also tried a little past its ends, or a kink on an edge would go unseen.
        start = np.array([lo, np.maximum(lo - (hi - lo) / 16, edges[0])])[:, :, None]
        stop = np.array([hi, np.minimum(hi + (hi - lo) / 16, edges[-1])])[:, :, None]
        values = f(np.minimum(start + (stop - start) * _SHARES, stop))
        if not np.isfinite(values).all():
            return None
        values = values - values[:, :, :1]
        middle = lo / 2 + hi / 2
        rough = abs(values - values @ _BASIS @ _BASIS.T).max(axis=(0, 2)) > error
        rough &= (lo < middle) & (middle < hi)
        if not rough.any():
            return edges
        edges = np.union1d(edges, middle[rough])
        lo, hi = np.append(lo[rough], middle[rough]), np.append(middle[rough], hi[rough])
    return None


def balanced(edges: Floats) -> Floats:
    """Halve cells until none is more than about twice as long as a neighbour."""
    while len(edges) <= 2 * MAX_CELLS:
        sizes = np.diff(edges)
        around = np.pad(sizes, 1, constant_values=np.inf)
        middles = (edges[:-1] + sizes / 2)[sizes > 2.5 * np.minimum(around[:-2], around[2:])]
        if len(finer := np.union1d(edges, middles)) == len(edges):
            break
        edges = finer
    return edges


def subdivided(edges: Floats, parts: int) -> Floats:
    """The edges, with each cell cut into equal parts."""
    inner = edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(parts) / parts)
    return np.union1d(np.minimum(inner, edges[-1]), edges)
