"""Stretches of a line inside which an approximation must have kinks, and how they add up.

Three points that no line passes
--------------------------------
This needs no derivatives.
Take a < b < c with f(b) more than 2·tol below the chord from a to c. Any g within tol of f at
those three points is below its own chord at b, so it is not concave on [a, c]: if it is continuous
and piecewise linear, its slope rises at a kink strictly inside. The same holds upside down.

For one sign of curvature, the greedy chain of such triples matches the fewest pieces possible.

Proved curvature
----------------
This takes a time that does not grow with the number of kinks.
Where f″ >= c > 0, the middle of a stretch of length h sags by at least c·h²/8. So the ends and the
middle of every stretch longer than 4√(tol/c) are a triple as above, and force a kink.

References
----------
Wu (2024), Deep Neural Networks, Lemma 3; Venturi (2021), Theorem 1.6. The lemma is the case
of x².
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.compiler.lower.target import Segment
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import EPSILON


class Window(NamedTuple):
    """Strictly between `lo` and `hi`, the slope rises (sign 1) or falls (-1) at `kinks` points."""

    lo: float
    hi: float
    sign: int
    kinks: int


def kinks_forced(windows: Sequence[Window]) -> dict[int, int]:
    """For each sign, the kinks of the best choice of windows that do not overlap.

    Windows of opposite signs may overlap: no kink turns both ways.
    """
    kinks = {}
    for sign in (1, -1):
        chosen = sorted((w for w in windows if w.sign == sign), key=lambda w: w.hi)
        ends = [window.hi for window in chosen]
        most = [0]  # kinks, from the first so many windows
        for k, window in enumerate(chosen):
            most.append(max(most[-1], window.kinks + most[bisect_right(ends, window.lo, 0, k)]))
        kinks[sign] = most[-1]
    return kinks


NOISE = 8 * EPSILON  # of a sampled value, relative to its size
_SURVEY = 256


@dataclass(frozen=True)
class Polygon:
    """Values `y` at increasing `t`, dense where the formula bends. They enter no proof."""

    segment: Segment
    tol: float
    t: Floats
    y: Floats

    @staticmethod
    def survey(segment: Segment, tol: float, rounds: int) -> "Polygon":
        """A thousand points or so, which close in on singularities."""
        shares = np.linspace(0, 1, _SURVEY + 1)
        # Every eighth point stays on the grid, where kinks are likely; the rest avoid aliasing.
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(shares)) / _SURVEY
        shares += jitter * (np.arange(len(shares)) % 8 > 0)
        t = segment.lo * (1 - shares) + segment.hi * shares
        t = np.unique(np.clip(t, segment.lo, segment.hi))
        polygon = Polygon(segment, tol, t, segment.sample(t)).refined(2 * _SURVEY)
        for _ in range(rounds):
            if polygon.worth.max() <= max(polygon.pieces / _SURVEY, 0.01):
                break
            polygon = polygon.refined(_SURVEY)
        return polygon

    @cached_property
    def worth(self) -> Floats:
        """About how many pieces each cell takes: its width times √(|f″|/16 tol)."""
        t, y, widths = self.t, self.y, np.diff(self.t)
        sags = abs(y[:-2] - y[1:-1] + (y[2:] - y[:-2]) * (widths[:-1] / (t[2:] - t[:-2])))
        sags = np.where(np.isfinite(sags) & (sags > NOISE * abs(y[1:-1])), sags, 0.0)
        ratio = np.sqrt(widths[:-1] / widths[1:])
        size = np.sqrt(sags / 8) / np.sqrt(self.tol)
        worth = np.zeros(len(widths))
        worth[:-1] += size * ratio / 2
        worth[1:] += size / ratio / 2
        worth[[0, -1]] *= 2
        return np.nan_to_num(worth, posinf=1e300)

    @property
    def pieces(self) -> float:
        return float(self.worth.sum())

    def refined(self, extra: int) -> "Polygon":
        """With at most `extra` more points, shared among the cells by their worth."""
        if not self.pieces:
            return self
        t = split(self.t, 1 + (self.worth / self.pieces * extra).astype(np.intp))
        return Polygon(self.segment, self.tol, t, self.segment.sample(t))


def split(edges: Floats, parts: Ints) -> Floats:
    """Increasing edges that cut each cell into so many equal parts."""
    cell = np.repeat(np.arange(len(parts)), parts)
    shares = (np.arange(len(cell)) - (np.cumsum(parts) - parts)[cell]) / parts[cell]
    lo, hi = edges[cell], edges[cell + 1]
    return np.unique(np.append(np.clip(lo * (1 - shares) + hi * shares, lo, hi), edges[-1]))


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


_FIRST_CELLS = 768
_LOSS = 0.01  # the share of the count that may be left to the width of the cells
_ZOOM = 16
_MAX_KINKS = 1e300  # in one cell


def block_windows(polygon: Polygon, cells: int, passes: int) -> list[Window]:
    """Windows from at most `passes` enclosures of the curvature, each on about `cells` cells."""
    edges, curvature = _curvature(polygon, cells, passes)
    lengths = (Interval(polygon.tol).sqrt() * 4 / Interval(abs(curvature)).sqrt()).hi
    steps = np.where(curvature == 0, np.inf, np.nextafter(lengths, np.inf))
    return _laid(edges.tolist(), np.sign(curvature).astype(int).tolist(), steps.tolist())


def _laid(edges: list[float], signs: list[int], steps: list[float]) -> list[Window]:
    """Lay stretches end to end. One that spans several cells has the longest of their steps."""
    windows = []
    start, step, previous = edges[0], math.inf, 0
    for lo, hi, sign, own in zip(edges, edges[1:], signs, steps, strict=False):
        step = max(step, own)
        if sign != previous or start + step >= lo + own:
            start, step = lo, own
        previous = sign
        if (end := max(_up(start + step), lo)) <= hi:
            more = int(min(max(_down(_down(hi - end) / own), 0.0), _MAX_KINKS))
            end = min(_up(end + _up(more * own)), hi)
            windows.append(Window(start, end, sign, 1 + more))
            start, step = end, own
    return windows


def _up(value: float) -> float:
    return math.nextafter(value, math.inf)


def _down(value: float) -> float:
    return math.nextafter(value, -math.inf)


def _curvature(polygon: Polygon, cells: int, passes: int) -> tuple[Floats, Floats]:
    """Edges, and the proved curvature between them. Cells that lose the most pieces are cut."""
    total = np.append(0.0, np.cumsum(polygon.worth))
    first = min(cells, _FIRST_CELLS, 64 + 8 * int(min(total[-1], cells)))
    marks = np.interp(np.linspace(0, total[-1], first + 1), total, polygon.t)
    marks = np.clip(marks[np.isfinite(marks)], polygon.t[0], polygon.t[-1])
    edges = np.union1d(marks, polygon.t[[0, -1]])
    least, most = polygon.segment.curvature(Interval(edges[:-1], edges[1:]))
    pursued = np.ones(len(least), bool)
    for turn in range(passes - 1):
        scale = np.diff(edges) / (4 * math.sqrt(polygon.tol))
        proved = scale * np.sqrt(abs(least))
        sampled = np.diff(np.interp(edges, polygon.t, total))
        hoped = np.minimum(scale * np.sqrt(most), np.where(most < np.inf, 4, 1) * sampled)
        loss = np.nan_to_num(np.maximum(hoped - proved, 0.0) * pursued, posinf=0.0)
        enough = max(2 * _LOSS * proved.sum(), 1.0)  # half of a loss is hoped for in vain
        if not loss.sum() > enough:
            break
        if turn and proved.sum() < 0.05 * loss.sum():
            # The cells are still far too wide, so settle for a part of the segment.
            pursued = np.zeros(len(loss), bool)
            pursued[np.argsort(-loss, kind="stable")[: cells // _ZOOM]] = True
            parts = np.where(pursued, _ZOOM, 1)
        else:
            # A cell's loss falls as 1/parts.
            weights = np.sqrt(loss)
            count = min(1.5 * weights.sum() ** 2 / enough, cells)
            parts = np.maximum(np.rint(weights / weights.sum() * count), 1).astype(np.intp)
        finer = split(edges, parts)
        parent = np.searchsorted(edges, finer[:-1], side="right") - 1
        fresh = (finer[:-1] != edges[parent]) | (finer[1:] != edges[parent + 1])
        if not fresh.any():
            break
        edges, least, most, pursued = finer, least[parent], most[parent], pursued[parent]
        least[fresh], most[fresh] = polygon.segment.curvature(
            Interval(edges[:-1], edges[1:])[fresh]
        )
    return edges, least
