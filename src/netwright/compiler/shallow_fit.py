"""The fewest pieces for one curve: plan them on a polygon, store them, prove them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.compiler.result import TooTight
from netwright.compiler.shallow_curve import Curve, Polygon, follow
from netwright.compiler.shallow_hinges import Hinges, store
from netwright.errors import UndecidedError
from netwright.formula.evaluate import expand
from netwright.piecewise.min_link import INTERPRETED_UP_TO, min_link_path
from netwright.rigor.gap import Breaches, find_breaches
from netwright.rigor.interval import TINY, Interval, quiet, round_up
from netwright.rigor.jet import Jet

_COARSEST, _FINEST = 2.0**-5, 2.0**-21  # the share of the tolerance that the polygon may use
_MAX_VERTICES = 4_000_000
_MAX_PROOFS = 12
_ORDER = 3


@dataclass(frozen=True)
class Fit:
    """Proved: `hinges` are within `gap` of the curve, and within `error_bound` as evaluated."""

    hinges: Hinges
    gap: float
    error_bound: float


def fit_curve(curve: Curve, tol: float, dtype: np.dtype[Any], pieces: float) -> Fit:
    """Fit a curve that is expected to take about `pieces`, or raise `TooTight`."""
    planner = _Planner(curve, tol, dtype, pieces)
    for attempt in range(_MAX_PROOFS):
        hinges = planner.fewest()
        rounding = hinges.evaluation_error + hinges.input_error
        limit = tol * (1 - 2.0**-26) - rounding - 2 * TINY
        breaches = _prove(curve, hinges, limit, planner.effort)
        if (bound := round_up(breaches.upper + rounding)) <= tol:
            return Fit(hinges, breaches.upper, bound)
        if not planner.learn(hinges, breaches, limit, attempt):
            break
    if breaches.exhausted or not math.isfinite(bound):
        raise UndecidedError(
            "cannot prove the error bound at depth 1 near "
            f"{curve.variable.name}={breaches.points[breaches.bounds.argmax()]:.15g}; "
            "allow more depth, loosen the tolerance, shrink the box or rewrite the formula"
        )
    raise TooTight(max(bound - tol, 1.25 * tol))


def _prove(curve: Curve, hinges: Hinges, limit: float, effort: int) -> Breaches:
    knots, values = Interval(hinges.knots), hinges.values
    widths, rises = knots[1:] - knots[:-1], values[1:] - values[:-1]

    def difference(x: Jet, piece: Ints) -> Jet:
        rise = (x - knots[piece]) / widths[piece] * rises[piece]
        return expand(curve.root, {curve.variable: x}) - values[piece] - rise

    edges = np.clip(hinges.knots, curve.lo, curve.hi)
    return find_breaches(difference, edges, limit, order=_ORDER, spare=effort)


class _Planner:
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
        return hinges, shift + hinges.evaluation_error + hinges.input_error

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
    def learn(self, hinges: Hinges, breaches: Breaches, limit: float, attempt: int) -> bool:
        """Look closer, and leave more room, where a proof failed. False once nothing is left."""
        points, bounds, polygon = breaches.points, breaches.bounds, self.polygon
        values = self.curve(points)
        missed = abs(values - np.interp(points, polygon.x, polygon.y)) > 2 * self._bulge(self.tol)
        if breaches.exhausted:
            self.margin = max(4 * self.margin, self.tol / 128)
            self.effort = min(2 * self.effort, 400_000)
            depths = np.full(len(points), 4 * self.margin)
        else:
            # Where the polygon was right, it is the enclosures that need room.
            looseness = bounds - abs(values - hinges.sample(points))
            if not missed.any() and looseness.max() > 2 * self.tol:
                return False
            depths = np.where(missed, 0.0, np.fmax(looseness, 2 * (bounds - limit)) * 1.5**attempt)
            if attempt >= 3 or (attempt >= 1 and not missed.any()):
                self.margin = max(4 * self.margin, self.tol * max(self.slack / 2, 2.0**-14))
        self.dents = np.append(self.dents, [points, depths], axis=1)
        self.polygon = self._follow(np.union1d(polygon.x, points), self.tol)
        return self.margin < 0.75 * (self.tol - self.rounding)
