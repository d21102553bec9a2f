"""Plan one hidden layer for a formula of one variable, in plain floating point.

A polygon follows the formula, and the path of fewest links is drawn through a tube around it.
Everything here is for planning; none of it enters a bound.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.result import TooTight
from netwright.compiler.witness import Cover
from netwright.errors import UnreachableError
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr
from netwright.piecewise.hinges import Hinges, store
from netwright.piecewise.min_link import INTERPRETED_UP_TO, min_link_path
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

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


# Estimate what one hidden layer would cost, in a time that does not grow with its size.

_SIZE_PARTS = 16
_SIZE_CELLS = 2048
_SIZE_ROUNDS = 100


@dataclass(frozen=True)
class SizeEstimate:
    """About how many `pieces` a tolerance takes, and the least tolerance that rounding allows.

    Both are estimated from samples. `floor` overlooks a few steep pieces, and so errs low.
    """

    pieces: float
    floor: float


@quiet
def estimate_size(curve: Curve, tol: float, dtype: np.dtype[Any]) -> SizeEstimate:
    """Cut cells until a line fits each, following only a random share of them when they are many.

    A cell that the best line misses by e <= tol is worth √(e/tol) pieces, as on a parabola.
    """
    random = np.random.default_rng(0)
    lo, hi = curve.seeds[:-1], curve.seeds[1:]
    weight, pieces, height, leverage = 1.0, 0.0, 0.0, 0.0
    fits = max(tol, 256 * curve.noise)
    for rounds in range(_SIZE_ROUNDS + 1):
        shares = (np.arange(_SIZE_PARTS + 1) + random.uniform(-0.3, 0.3, _SIZE_PARTS + 1))[
            :, None
        ] / _SIZE_PARTS
        x = np.minimum(lo + (hi - lo) * shares, hi)
        x[0], x[-1] = lo, hi
        y = curve(x)
        misses = y - y[0] - (y[-1] - y[0]) * ((x - lo) / (hi - lo))
        error = np.ptp(misses, axis=0) / 2
        height = max(height, float(abs(y).max()))
        loose = (error > fits) & (rounds < _SIZE_ROUNDS)
        bent = ~loose & (error > curve.noise / 2)
        if bent.any():
            pieces += weight * float(np.sqrt(error[bent]).sum()) / tol**0.5
            # The slope turns by 16·error/width, and that ReLU stays on up to the nearer end.
            arms = (16 * error * (np.minimum(lo - curve.lo, curve.hi - hi) / (hi - lo)))[bent]
            leverage += weight * float(np.minimum(arms, np.quantile(arms, 0.9)).sum())
        lo, hi = x[:-1, loose].ravel(), x[1:, loose].ravel()
        lo, hi = lo[lo < hi], hi[lo < hi]
        if not len(lo):
            break
        if len(lo) > _SIZE_CELLS:
            kept = random.choice(len(lo), _SIZE_CELLS, replace=False)
            weight, lo, hi = weight * len(lo) / _SIZE_CELLS, lo[kept], hi[kept]
    # Half of the units are on at once, and each addition rounds a sum of about this size.
    step = max(height, leverage / 4) * float(np.finfo(dtype).eps) / 3
    # With t left for the pieces the error is t + b/√t, which is least at t = (b/2)^(2/3).
    b = pieces / 2 * tol**0.5
    return SizeEstimate(
        max(pieces, 1.0), max(3 * (b / 2) ** (2 / 3) * step ** (2 / 3), step, curve.noise)
    )


_COARSEST, _FINEST = 2.0**-5, 2.0**-21  # the share of the tolerance that the polygon may use


_MAX_VERTICES = 4_000_000


class TubePlanner:
    """Shares the tolerance between the tube, the polygon's `slack`, rounding, and the proof.

    Nothing here is proved. A poor plan costs pieces or another attempt, never a wrong bound.
    """

    def __init__(self, curve: Curve, tol: float, dtype: np.dtype[Any], pieces: float) -> None:
        self.curve, self.tol, self.dtype, self.pieces = curve, tol, dtype, pieces
        self.slack = _COARSEST
        self.room, self.rounding = tol, 0.0  # the last tube's half width, and its rounding
        self.effort = 100_000  # cells that a proof may use
        self.margin = curve.noise  # left for the proof everywhere
        self.dents = np.empty((2, 0))  # points, and what more the proof needs at them
        self.polygon = self._follow(curve.seeds, tol)

    def _bulge(self, tol: float) -> float:
        return max(self.slack * tol, 2 * self.curve.noise)

    def _follow(self, x: Floats, tol: float) -> Polygon:
        most = min(len(x) + 200_000 + 32 * self.pieces / self.slack**0.5, 2 * _MAX_VERTICES)
        return follow(self.curve, x, self._bulge(tol), int(most))

    def fewest(self) -> Hinges:
        """Refine the polygon for as long as a tube just outside the true one takes fewer pieces."""
        hinges, least = self._affordable(), 0
        while self.slack > _FINEST and self.slack * self.tol > 16 * self.curve.noise:
            growth = min(4, _MAX_VERTICES // len(self.polygon.x))
            vertices = growth * len(self.polygon.x)
            spare = vertices > INTERPRETED_UP_TO  # one piece is not worth a long search
            if growth < 2 or len(hinges.knots) <= least + spare:
                break
            room = self.tol - self.rounding - self.margin
            walls = self.polygon.walls(room, self._bulge(self.tol), inside=False)
            if not np.isfinite(walls).all():
                break
            least = len(min_link_path(self.polygon.x, *walls)[0])
            if len(hinges.knots) <= least + spare:
                break
            self.slack /= growth**2
            self.polygon = self._follow(self.polygon.x, self.tol)
            hinges = self._affordable()
        return hinges

    def _affordable(self) -> Hinges:
        """Narrow the tube until it leaves room for the rounding of the pieces that it takes."""
        for step in range(10):
            reserve = self.rounding * (1 + 0.004 * 2**step)
            room = (self.tol - self.margin - reserve) * (1 - self.slack / 8)
            if room < self.tol / 16:
                break
            self.room, (hinges, self.rounding) = room, self._plan(self.polygon, room)
            if hinges and self.rounding <= reserve + room * self.slack / 32:
                return hinges
        raise TooTight(max(self._floor(), 1.05 * self.tol))

    @quiet
    def _plan(self, polygon: Polygon, room: float) -> tuple[Hinges | None, float]:
        """Hinges within about `room` of the curve, and all that rounding adds to that."""
        lower, upper = polygon.walls(room, min(2 * self._bulge(self.tol), room / 2), inside=True)
        if self.dents.size:
            points, depths = self.dents
            near = np.searchsorted(polygon.x, points) + np.array([[-1], [0], [1]])
            dents = np.zeros_like(lower)
            np.maximum.at(dents, np.clip(near, 0, len(dents) - 1), np.tile(depths, (3, 1)))
            dents = np.minimum(dents, 0.45 * (upper - lower))
            lower, upper = lower + dents, upper - dents
        if not np.isfinite(upper - lower).all():
            return None, math.inf
        x, y = min_link_path(polygon.x, lower, upper)
        if (hinges := store(x, y, self.dtype)) is None:
            return None, math.inf
        at = np.concatenate([x, hinges.knots[1:-1]])
        planned = np.interp(at * hinges.scale, x * hinges.scale, y)
        shift = float(abs(hinges.sample(at) - planned).max())
        return hinges, shift + float(hinges.polyline.uniform.max())

    def _floor(self) -> float:
        """Minimise room + rounding, taking rounding for a power of the room between trials."""
        self.slack = _COARSEST
        room, rounding, power, best = self.room, self.rounding, 0.5, math.inf
        for _ in range(6):
            best = min(best, room + rounding)
            if not 0 < rounding < math.inf:
                break
            ratio = max((power * rounding / room) ** (1 / (1 + power)), self.tol / 3 / room)
            if 0.8 < ratio < 1.25 or not math.isfinite(room := room * ratio):
                break
            polygon = self._follow(np.union1d(self.curve.seeds, self.dents[0]), room)
            before, rounding = rounding, self._plan(polygon, room)[1]
            power = min(max((math.log(before) - math.log(rounding)) / math.log(ratio), 0.25), 4.0)
        return 1.03 * (best + self.margin)

    @quiet
    def learn(self, hinges: Hinges, cover: Cover, limit: float, attempt: int) -> bool:
        """Look closer, and leave more room, where a proof failed. False once nothing is left."""
        failed, polygon = cover.bounds > limit, self.polygon
        points, bounds = cover.points[failed], cover.bounds[failed]
        values = self.curve(points)
        missed = abs(values - np.interp(points, polygon.x, polygon.y)) > 2 * self._bulge(self.tol)
        if cover.is_exhausted:
            self.margin = max(4 * self.margin, self.tol / 128)
            self.effort = min(2 * self.effort, 400_000)
            depths = np.full(len(points), 4 * self.margin)
        else:
            # Where the polygon was right, it is the enclosures that need room.
            looseness = bounds - self.rounding - abs(values - hinges.sample(points))
            if not missed.any() and looseness.max() > 2 * self.tol:
                return False
            depths = np.where(missed, 0.0, np.fmax(looseness, 2 * (bounds - limit)) * 1.5**attempt)
            if attempt >= 3 or (attempt >= 1 and not missed.any()):
                self.margin = max(4 * self.margin, self.tol * max(self.slack / 2, 2.0**-14))
        self.dents = np.append(self.dents, [points, depths], axis=1)
        self.polygon = self._follow(np.union1d(polygon.x, points), self.tol)
        return self.margin < 0.75 * (self.tol - self.rounding)
