"""Exact pieces of a function of one variable, enclosed in floats."""

from functools import cached_property

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rigor.interval import Interval
from netwright.verify.line.integers import Whole, nearest, over_one_power, wide
from netwright.verify.line.sweep import Segments


class Pieces:
    """A batch of adjoining segments of one output, which is divided by `scale`.

    Attributes
    ----------
    outer, inner
        The floats just outside and just inside the ends of each piece. On a piece that holds no
        float, `inner` is reversed.
    anchor, height, slope
        Each line is height + slope·(x - anchor). The anchor is a float at the piece's left end,
        so nothing cancels, and the other two are their exact values rounded to nearest.
    """

    def __init__(self, segments: Segments, scale: int) -> None:
        ends = segments.lo + segments.hi[-1:]
        self._top, self._bottom, self._scale = wide(ends.top), wide(ends.bottom), scale
        self._a, self._b = wide(segments.lines[:, :, 0])
        tops, bottom = over_one_power(ends.near)
        excess = self._top * bottom - tops * self._bottom
        below = np.where(excess < 0, np.nextafter(ends.near, -np.inf), ends.near)
        above = np.where(excess > 0, np.nextafter(ends.near, np.inf), ends.near)
        self.outer, self.inner = Interval(below[:-1], above[1:]), Interval(above[:-1], below[1:])
        self.anchor = ends.near[:-1]
        self.height = nearest(self._a * tops[:-1] + self._b * bottom, scale * bottom)
        self.slope = nearest(self._a, scale)

    def __len__(self) -> int:
        return len(self.anchor)

    def slopes(self, piece: Ints) -> Interval:
        return _around(self.slope[piece])

    def values(self, x: Interval, piece: Ints) -> Interval:
        """Enclose the lines of these pieces, which go on beyond their ends."""
        run = x - Interval(self.anchor[piece])
        return run * self.slopes(piece) + _around(self.height[piece])

    def within(self, x: Floats, piece: Ints) -> Floats:
        """The nearest floats that truly lie on these pieces; NaN where there is none."""
        inner = self.inner[piece]
        return np.where(inner.lo <= inner.hi, np.clip(x, inner.lo, inner.hi), np.nan)

    def spans(self, piece: Ints) -> Interval:
        """Enclose the range of each piece between its true ends."""
        start, end = (_around(nearest(*self._at(piece + k, piece))) for k in (0, 1))
        return start.hull(end)

    @cached_property
    def corners(self) -> tuple[Whole, Whole]:
        """The exact values at all the ends, as numerators and positive denominators."""
        ends = np.arange(len(self) + 1)
        return self._at(ends, np.minimum(ends, len(self) - 1))

    def _at(self, end: Ints, piece: Ints) -> tuple[Whole, Whole]:
        top, bottom = self._top[end], self._bottom[end]
        return self._a[piece] * top + self._b[piece] * bottom, bottom * self._scale


def _around(rounded: Floats) -> Interval:
    return Interval(np.nextafter(rounded, -np.inf), np.nextafter(rounded, np.inf))
