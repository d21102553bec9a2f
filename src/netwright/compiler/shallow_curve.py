"""A formula of one variable in plain floating point, and polygons that follow it.

Everything here is for planning; none of it enters a bound.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr
from netwright.rigor.interval import Interval, quiet

PROBES = np.array([[0.1871], [0.4783], [0.8317]])  # uneven, so that no period hides between them
_CHUNK = 16_384
_MAX_PARTS = 32
_MAX_ROUNDS = 250


@dataclass(frozen=True)
class Curve:
    """`root` as a function of `variable` on [lo, hi], where lo < hi."""

    root: Expr
    variable: Expr
    lo: float
    hi: float

    def __call__(self, x: Floats) -> Floats:
        y = sample(self.root, {self.variable: x})
        if not (finite := np.isfinite(y)).all():
            raise UnreachableError(
                f"the formula overflows float64 at {self.variable.name}={x[~finite][0]:.15g}; "
                "shrink the box or rescale the formula"
            )
        return y

    @cached_property
    def seeds(self) -> Floats:
        """A few points to start from, both ends among them."""
        shares = np.linspace(0, 1, 65)
        return np.unique(np.clip(self.lo * (1 - shares) + self.hi * shares, self.lo, self.hi))

    @cached_property
    @quiet
    def noise(self) -> float:
        """How wide the enclosure of a single value is, leaving out the few worst places."""
        values = enclose(self.root, {self.variable: Interval(self.seeds)})
        widths = np.sort(np.nan_to_num(values.hi - values.lo, posinf=0.0))
        return float(max(widths[len(widths) * 9 // 10], np.spacing(abs(self(self.seeds)).max())))


@dataclass(frozen=True)
class Polygon:
    """Points (x, y) of a curve, and about how far it bulges `above` and `below` each chord."""

    x: Floats
    y: Floats
    above: Floats
    below: Floats

    def walls(self, half_width: float, cap: float, *, inside: bool) -> tuple[Floats, Floats]:
        """A tube just inside, or just outside, the curve ± `half_width`, for bulges up to `cap`."""
        above, below = (np.minimum(_at_vertices(b), cap) for b in (self.above, self.below))
        if inside:
            return self.y + (above - half_width), self.y + (half_width - below)
        return self.y - (below + half_width), self.y + (half_width + above)


def follow(curve: Curve, x: Floats, bulge: float, most: int) -> Polygon:
    """Add points to the increasing `x` until no chord seems to miss by `bulge`, or `most` are in.

    A heuristic: it can pass over a narrow spike.
    """
    blocks, spare = [], most - len(x)
    for start in range(0, len(x) - 1, _CHUNK):
        some = x[start : start + _CHUNK + 1]
        blocks.append(_chords(curve, some, bulge, spare))
        spare -= blocks[-1].shape[1] - (len(some) - 1)
    end = np.array([x[-1:], curve(x[-1:]), [0.0], [0.0]])
    x, y, above, below = np.concatenate([*blocks, end], axis=1)
    return Polygon(x, y, above[:-1], below[:-1])


@quiet
def _chords(curve: Curve, x: Floats, bulge: float, spare: int) -> Floats:
    """The measures (4, chords) of the finished chords, from left to right."""
    lo, hi = x[:-1], x[1:]
    settled = []
    for rounds in range(_MAX_ROUNDS + 1):
        cells = np.empty((4, len(lo)))
        for start in range(0, len(lo), _CHUNK):
            some = slice(start, start + _CHUNK)
            cells[:, some] = _measure(curve, lo[some], hi[some])
        excess = np.maximum(cells[2], cells[3]) / bulge
        parts = np.minimum(np.ceil(np.sqrt(excess)), _MAX_PARTS)
        parts = np.where(excess > 1.2, parts, 1).astype(np.intp)
        spare -= int(parts.sum()) - len(parts)
        loose = (parts > 1) & (spare >= 0 and rounds < _MAX_ROUNDS)
        settled.append(cells[:, ~loose])
        if not loose.any():
            break
        lo, hi, parts = lo[loose], hi[loose], parts[loose]
        ends = np.cumsum(parts)
        steps = np.arange(ends[-1]) - np.repeat(ends - parts, parts)
        cuts = np.repeat(lo, parts) + np.repeat((hi - lo) / parts, parts) * steps
        cuts = np.minimum(cuts, np.repeat(hi, parts))
        stops = np.roll(cuts, -1)
        stops[ends - 1] = hi
        lo, hi = cuts[cuts < stops], stops[cuts < stops]
    cells = np.concatenate(settled, axis=1)
    return cells.take(np.argsort(cells[0], kind="stable"), axis=1)


def _measure(curve: Curve, lo: Floats, hi: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Each chord's left end, the value there, and the bulges above and below the chord."""
    probes = np.minimum(lo + (hi - lo) * PROBES, hi)
    shares = (probes - lo) / (hi - lo)
    left, right = curve(lo), curve(hi)
    misses = curve(probes) - left - (right - left) * shares
    # Each probe gives the height of a parabola. They disagree at a kink, which bulges further.
    heights = np.where((shares > 0) & (shares < 1), misses / (4 * shares * (1 - shares)), 0.0)
    top, bottom = heights.max(axis=0), heights.min(axis=0)
    doubt = 1.5 * (top - bottom)
    return lo, left, np.fmax(top + doubt, 0.0), np.fmax(doubt - bottom, 0.0)


def _at_vertices(of_chords: Floats) -> Floats:
    padded = np.pad(of_chords, 1)
    return np.maximum(padded[:-1], padded[1:])
