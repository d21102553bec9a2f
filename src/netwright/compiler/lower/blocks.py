"""Kinks forced by proved curvature, in a time that does not grow with their number.

Where f″ >= c > 0, the middle of a stretch of length h sags by at least c·h²/8. So the ends and the
middle of every stretch longer than 4√(tol/c) are a triple as in `triples`, and force a kink.

References
----------
Wu (2024), Deep Neural Networks, Lemma 3; Venturi (2021), Theorem 1.6.
"""

import math

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.lower.polygon import Polygon, split
from netwright.compiler.lower.windows import Window
from netwright.rigor.interval import Interval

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
