"""Steps that several fits share: a plane, a greedy choice of columns, robust and minimax fits."""

import math
from typing import NamedTuple

import numpy as np

from netwright.arrays import Bools, Floats


def homogeneous(points: Floats) -> Floats:
    """Rows (1, x) for `points` (n, d)."""
    return np.column_stack([np.ones(len(points)), points])


def plane_fit(points: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The constant and the slopes of the plane of least squares, and what it leaves of `values`."""
    design = homogeneous(points)
    plane = np.linalg.lstsq(design, values)[0]
    return plane, values - design @ plane


def forward_selection(gram: Floats, products: Floats, count: int, floor: float) -> list[int]:
    """`count` columns, each the one that most lowers the squared error that those before it leave.

    `gram` (m, m) and `products` (m, targets) hold the columns' products with each other and with
    the targets, and are overwritten. Rounding takes no column's squared norm below `floor`.
    """
    chosen: list[int] = []
    for _ in range(count):
        gains = (products**2).sum(axis=1) / gram.diagonal().clip(floor)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        shares = gram[best] / gram[best, best]
        products -= np.outer(shares, products[best])
        gram -= np.outer(shares, gram[best])
    return chosen


def robust_fit(design: Floats, data: Floats, least: float) -> tuple[Floats, Bools]:
    """Coefficients for `data` (n, k), and the stray rows. A miss below `least` is never stray.

    Reweighting tends to the least sum of distances first, and then lets far rows go.
    """
    weights = np.ones(len(data))
    for sweep in range(24):
        fit = np.linalg.lstsq(design * weights[:, None], data * weights[:, None])[0]
        misses = np.linalg.norm(design @ fit - data, axis=1)
        scale = max(float(np.median(misses)), least / 4)
        weights = 1 / np.sqrt(misses + scale / 4 if sweep < 12 else 1 + (misses / (2 * scale)) ** 4)
    return fit, misses > 4 * scale


class MinimaxFit(NamedTuple):
    """`terms` miss the values by `error` at most, and any others miss one by `floor` at least."""

    terms: Floats
    error: float
    floor: float


def lawson_fit(basis: Floats, values: Floats, damping: float = 0.0) -> MinimaxFit:
    """Nearly the least largest error, by a few of Lawson's steps of reweighted least squares.

    A step multiplies each weight by `damping` plus its error's share of the largest.
    """
    weights = np.ones(len(values))
    for _ in range(4):
        weights /= weights.sum()
        weighted = basis.T * weights
        gram = weighted @ basis
        terms = np.linalg.solve(gram + 1e-14 * np.eye(len(gram)), weighted @ values)
        errors = abs(basis @ terms - values)
        floor = math.sqrt(weights @ errors**2)
        weights *= damping + (errors + 1e-100) / (errors.max() + 1e-100)
    return MinimaxFit(terms, float(errors.max()), floor)
