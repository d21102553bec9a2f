"""Compiled kernels for frames in the plane: polynomial maps and uniform cubic splines."""

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.jit import compiled


@compiled
def mapped(
    points: Floats,
    periods: Floats,
    centre: Floats,
    turn: Floats,
    exponents: Ints,
    polynomial: Floats,
    window: Floats,
) -> tuple[Ints, Floats, Floats, Floats]:
    """For the points with |z| ≤ 1 and S(z) inside `window`, where z = (point - centre) @ turn.

    Returns their rows, their monomials (z itself first), S, and ∂S/∂z as (m, z, S).
    """
    rows, found = np.empty(len(points), np.int64), 0
    monomials, images = np.empty((len(points), len(exponents))), np.empty((len(points), 2))
    rates, powers = np.empty((len(points), 2, 2)), np.ones((2, exponents.max() + 1))
    for row in range(len(points)):
        x, y = points[row, 0] - centre[0], points[row, 1] - centre[1]
        if periods[0]:
            x -= periods[0] * np.rint(x / periods[0])
        if periods[1]:
            y -= periods[1] * np.rint(y / periods[1])
        x, y = x * turn[0, 0] + y * turn[1, 0], x * turn[0, 1] + y * turn[1, 1]
        if not x * x + y * y <= 1:
            continue
        for k in range(1, powers.shape[1]):
            powers[0, k], powers[1, k] = powers[0, k - 1] * x, powers[1, k - 1] * y
        first = second = 0.0
        for k in range(len(exponents)):
            monomials[found, k] = powers[0, exponents[k, 0]] * powers[1, exponents[k, 1]]
            first += monomials[found, k] * polynomial[k, 0]
            second += monomials[found, k] * polynomial[k, 1]
        if not (window[0, 0] < first < window[0, 1] and window[1, 0] < second < window[1, 1]):
            continue
        xx = xy = yx = yy = 0.0
        for k in range(len(exponents)):
            a, b = exponents[k, 0], exponents[k, 1]
            along_x = a * powers[0, max(a - 1, 0)] * powers[1, b]
            along_y = b * powers[0, a] * powers[1, max(b - 1, 0)]
            xx, xy = xx + along_x * polynomial[k, 0], xy + along_x * polynomial[k, 1]
            yx, yy = yx + along_y * polynomial[k, 0], yy + along_y * polynomial[k, 1]
        rows[found], images[found, 0], images[found, 1] = row, first, second
        rates[found, 0, 0], rates[found, 0, 1] = xx, xy
        rates[found, 1, 0], rates[found, 1, 1] = yx, yy
        found += 1
    return rows[:found], monomials[:found], images[:found], rates[:found]


@compiled
def splines(x: Floats, low: float, high: float, count: int) -> tuple[Ints, Floats, Floats]:
    """Of `count` B-splines on [low, high], the first of the four at each x; values; slopes."""
    firsts, values, slopes = (
        np.empty(len(x), np.int32),
        np.empty((len(x), 4)),
        np.empty((len(x), 4)),
    )
    rate = (count - 3) / (high - low)
    for i in range(len(x)):
        place = (x[i] - low) * rate
        firsts[i] = max(min(int(place), count - 4), 0)
        t = place - firsts[i]
        s = 1 - t
        values[i, 0], values[i, 1] = s * s * s / 6, 2 / 3 - t * t * (1 - t / 2)
        values[i, 2], values[i, 3] = 2 / 3 - s * s * (1 - s / 2), t * t * t / 6
        slopes[i, 0], slopes[i, 1] = -rate * s * s / 2, rate * t * (1.5 * t - 2)
        slopes[i, 2], slopes[i, 3] = rate * s * (2 - 1.5 * s), rate * t * t / 2
    return firsts, values, slopes


@compiled
def blended(table: Floats, rows: Ints, across: Floats, columns: Ints, along: Floats) -> Floats:
    """(m, k): the 4 × 4 block of `table` (a, b, k) at each row and column, under these weights."""
    out = np.empty((len(rows), table.shape[2]))
    for i in range(len(rows)):
        for k in range(table.shape[2]):
            total = 0.0
            for a in range(4):
                line = 0.0
                for b in range(4):
                    line += along[i, b] * table[rows[i] + a, columns[i] + b, k]
                total += across[i, a] * line
            out[i, k] = total
    return out
