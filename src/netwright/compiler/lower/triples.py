"""Kinks forced by three points that no line passes. This needs no derivatives.

Take a < b < c with f(b) more than 2·tol below the chord from a to c. Any g within tol of f at
those three points is below its own chord at b, so it is not concave on [a, c]: if it is continuous
and piecewise linear, its slope rises at a kink strictly inside. The same holds upside down.

For one sign of curvature, the greedy chain of such triples matches the fewest pieces possible.

References
----------
Wu (2024), Deep Neural Networks, Lemma 3, is the case of x².
"""

import math

import numpy as np

from netwright.compiler.lower.polygon import NOISE, Polygon
from netwright.compiler.lower.windows import Window
from netwright.rigor.interval import Interval


def triple_windows(polygon: Polygon, most: int) -> list[Window]:
    """Up to `most` triples, found among the polygon's corners and then proved."""
    finite = np.isfinite(polygon.y)
    t, y = polygon.t[finite], polygon.y[finite]
    gaps = (2 * polygon.tol * (1 + 1e-6) + NOISE * abs(y)).tolist()
    found = [
        (*triple, sign)
        for sign in (1, -1)
        for triple in _chain(t.tolist(), (sign * y).tolist(), gaps)
    ]
    if not found:
        return []
    table = np.array(sorted(found)[:most]).T
    corners, index = np.unique(table[:3].ravel(), return_inverse=True)
    index, signs = index.reshape(3, -1), table[3]
    values, inside = polygon.segment.values(t[corners])
    a, b, c = (Interval(t[row]) for row in table[:3])
    at_a, at_b, at_c = (values[row] for row in index)
    sag = (at_c - at_a) * ((b - a) / (c - a)) - (at_b - at_a)
    proved = np.where(signs > 0, sag.lo, -sag.hi) > 2 * polygon.tol
    proved &= inside[index].all(axis=0) & (a.lo < b.lo) & (b.lo < c.lo)
    rows = zip(a.lo[proved].tolist(), c.lo[proved].tolist(), signs[proved].tolist(), strict=True)
    return [Window(lo, hi, sign, 1) for lo, hi, sign in rows]


def _chain(t: list[float], y: list[float], gaps: list[float]) -> list[tuple[int, int, int]]:
    """Successive triples that sag by more than the gap, each ending as early as it can.

    The ray from a corner a through a later corner b raised by its gap is kept as flat as possible,
    and the first corner above it is c. The best a is on the upper hull and only moves forward.
    """
    triples = []
    hull, first, b, slope = [0], 0, 0, math.inf
    for c in range(1, len(t)):
        a, place, height = hull[first], t[c], y[c]
        ray = y[a] + slope * (place - t[a])
        if height > ray:
            triples.append((a, b, c))
            hull, first, slope = [c], 0, math.inf
            continue
        if (raised := height + gaps[c]) < ray:
            b, slope = c, (raised - y[a]) / (place - t[a])
            while first + 1 < len(hull):
                a = hull[first + 1]
                if (flatter := (raised - y[a]) / (place - t[a])) > slope:
                    break
                first, slope = first + 1, flatter
        while len(hull) > first + 1:
            p, q = hull[-2], hull[-1]
            if (y[q] - y[p]) / (t[q] - t[p]) > (height - y[p]) / (place - t[p]):
                break
            hull.pop()
        hull.append(c)
    return triples
