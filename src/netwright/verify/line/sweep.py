"""Cut a line into the segments on which a chain is affine, from left to right and exactly.

A unit is a·t + b on a segment, with integers a and b, so it switches at the rational -b/a.
Rounding to nearest keeps order: two rationals whose floats differ compare as the floats do, and
only ties are settled by multiplying out. Within a segment the next layer changes by one column
of weights at each switch, so a layer of n units costs n log n there, not n².

`Pieces` encloses the exact segments of one output in floats, for comparison with a formula.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.verify.line.chain import Chain, Step, Whole, narrow, nearest, over_one_power, wide

BATCH = 2**15  # segments times units


@dataclass(frozen=True)
class Points:
    """The rationals `top`/`bottom`, and the floats `near` them; ±1/0 is an end of the line."""

    top: Whole
    bottom: Whole
    near: Floats

    @staticmethod
    def at(t: float) -> "Points":
        top, bottom = t.as_integer_ratio() if math.isfinite(t) else (1 if t > 0 else -1, 0)
        return Points(np.array([top], object), np.array([bottom], object), np.array([t]))

    def __getitem__(self, index: Any) -> "Points":
        return Points(self.top[index], self.bottom[index], self.near[index])

    def __add__(self, other: "Points") -> "Points":
        """These points, and then the others."""
        pairs = (self.top, other.top), (self.bottom, other.bottom), (self.near, other.near)
        return Points(*map(np.concatenate, pairs))

    def narrowed(self) -> "Points":
        return Points(narrow(self.top), narrow(self.bottom), self.near)


@dataclass(frozen=True)
class Segments:
    """From `lo[i]` to `hi[i]`, unit j is lines[0, i, j]·t + lines[1, i, j]."""

    lo: Points
    hi: Points
    lines: Whole

    @staticmethod
    def between(lo: float, hi: float) -> "Segments":
        """One segment, whose one unit is t."""
        return Segments(Points.at(lo), Points.at(hi), np.array([[[1]], [[0]]], np.int64))

    def __len__(self) -> int:
        return len(self.lo.near)

    def __getitem__(self, index: Any) -> "Segments":
        return Segments(self.lo[index], self.hi[index], self.lines[:, index])


def sweep(chain: Chain, lo: float, hi: float) -> Iterator[tuple[Segments, bool]]:
    """Batches of segments from `lo` to a greater `hi`, each with whether it holds the outputs.

    Those that do cover the range in order, and inside one, neighbours differ in slope. The
    others are hidden layers, and let the caller stop in good time.
    """
    stack = [advance(Segments.between(lo, hi), chain.steps[0])]
    while stack:
        if (batch := next(stack[-1], None)) is None:
            stack.pop()
            continue
        yield batch, len(stack) == len(chain.steps)
        if len(stack) < len(chain.steps):
            stack.append(advance(batch, chain.steps[len(stack)]))


def advance(segments: Segments, step: Step) -> Iterator[Segments]:
    """Take increasing segments through one step, cutting them where a unit switches."""
    on, parent, unit, roots = _switches(segments, step.kinked)
    order, repeated = _sort(roots)
    parent, unit, roots = parent[order], unit[order], roots[order]

    # One row for the start of each segment, followed by one for each switch inside it.
    count, total = len(segments), len(segments) + len(parent)
    starts = np.arange(count) + np.searchsorted(parent, np.arange(count))
    switch_rows = np.arange(len(parent)) + parent + 1
    first, last = np.empty(total, np.intp), np.empty(total, np.intp)
    first[starts], first[switch_rows] = np.arange(count), np.arange(count, total)
    last[:-1], last[np.append(starts[1:], total) - 1] = first[1:], total + np.arange(count)
    points = segments.lo + roots + segments.hi
    has_length = np.ones(total, bool)
    has_length[switch_rows[:-1][repeated]] = False

    width, dtype = len(step.bias), np.result_type(segments.lines, step.weights)
    carried = np.zeros((2, 1, width), dtype)
    size = math.ceil(total / math.ceil(total * max(width, 1) / BATCH))
    for begin in range(0, total, size):
        end = min(begin + size, total)
        fresh = slice(*np.searchsorted(starts, [begin, end]))
        active = segments.lines[:, fresh] * np.where(on[fresh], step.right, step.left)
        opened = fresh.stop - fresh.start
        lines = step.times(active.reshape(2 * opened, len(step.left))).reshape(2, opened, width)
        lines[1] += step.bias
        some = slice(*np.searchsorted(switch_rows, [begin, end]))
        if some.start < some.stop:
            changes = _changes(step, unit[some], roots[some], dtype)
            opens = first[begin:end] < count
            passed = np.cumsum(~opens)
            bases = np.concatenate([carried, lines - changes.take(passed[opens], 1)], axis=1)
            lines = bases.take(np.cumsum(opens), 1) + changes.take(passed, 1)
        carried = lines[:, -1:]
        if len(kept := np.flatnonzero(has_length[begin:end])):
            yield _merged(points, first[begin + kept], last[begin + kept], lines.take(kept, 1))


def _switches(segments: Segments, kinked: Ints) -> tuple[Bools, Ints, Ints, Points]:
    """Which units are on as each segment opens; the segment, unit and place of each switch."""
    slopes, offsets = segments.lines.take(kinked, 2)
    sloping = slopes != 0
    parent, unit = np.nonzero(sloping)
    a, b = slopes[sloping], offsets[sloping]
    near, rising = 0.0 - nearest(b, a), a > 0

    def side(ends: Points) -> Ints:
        """The sign of each root less that end of its segment."""
        there = ends.near[parent]
        signs = (near > there).astype(np.int8) - (near < there)
        tied = np.flatnonzero(near == there)
        values = a[tied] * ends.top[parent[tied]] + b[tied] * ends.bottom[parent[tied]]
        signs[tied] = np.where(values == 0, 0, np.where((values > 0) == rising[tied], -1, 1))
        return signs

    ahead = side(segments.lo) > 0
    state = np.empty(slopes.shape, bool)
    state[sloping], state[~sloping] = rising != ahead, offsets[~sloping] > 0
    on = np.ones(segments.lines.shape[1:], bool)
    on[:, kinked] = state
    inside = np.flatnonzero(ahead & (side(segments.hi) < 0))
    roots = Points(b[inside] * np.where(rising[inside], -1, 1), abs(a[inside]), near[inside])
    return on, parent[inside], kinked[unit[inside]], roots


def _sort(roots: Points) -> tuple[Ints, Bools]:
    """The exact increasing order, and in it, whether each point but the last equals the next."""
    order = np.argsort(roots.near, kind="stable")
    near = roots.near[order]
    repeated = near[1:] == near[:-1]
    tied = np.flatnonzero(repeated)
    a, b = roots[order[tied]], roots[order[tied + 1]]
    if (a.top * b.bottom != b.top * a.bottom).any():
        places = np.union1d(tied, tied + 1)
        close = roots[order[places]]
        # Distinct fractions with denominators below 2^k are more than 2^-2k apart.
        ranks = (wide(close.top) << 2 * int(close.bottom.max()).bit_length()) // close.bottom
        exact = np.argsort(ranks, kind="stable")
        order[places], ranks = order[places[exact]], ranks[exact]
        repeated[places[:-1]] = ranks[1:] == ranks[:-1]
    return order, repeated


def _changes(step: Step, units: Ints, roots: Points, dtype: np.dtype[Any]) -> Whole:
    """What the first k switches add to the lines of the next layer, for k from 0 to all.

    An int64 sum may wrap around, which the difference of two such sums undoes.
    """
    turns = np.array([roots.bottom, -roots.top], dtype) * (step.right[units] - step.left[units])
    switch, entry = step.readers(units)
    changes = np.zeros((2, len(units) + 1, len(step.bias)), dtype)
    changes[:, switch + 1, step.rows[entry]] = turns.take(switch, 1) * step.weights[entry]
    return np.cumsum(changes, axis=1)


def _merged(points: Points, first: Ints, last: Ints, lines: Whole) -> Segments:
    """Join neighbours of equal slopes, which by continuity are one line."""
    bends = (lines[0, 1:] != lines[0, :-1]).any(axis=1)
    bends |= points.near[first[1:]] != points.near[last[:-1]]
    opens, closes = np.append(True, bends), np.append(bends, True)
    lo, hi = points[first[opens]].narrowed(), points[last[closes]].narrowed()
    return Segments(lo, hi, narrow(lines.compress(opens, 1)))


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

    def jet(self, x: Jet, piece: Ints) -> Jet:
        """The same lines, of a variable whose jet is linear."""
        return Jet([self.values(x[0], piece), x[1] * self.slopes(piece)], x.order)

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
