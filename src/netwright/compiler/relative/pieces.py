"""One hidden layer inside a relative band, with rounding bounded point by point.

On a piece where m hinges are on, the others are exactly zero. Each term that is on is rounded at
most m + 2 times, so evaluation errs by at most γ(m + 2)·A(x), where A is the same network with
the magnitudes of its output weights. A is linear on the piece, and small where the hinges face
away from the formula's least values. That error and the gap to the band's centre are each divided
by the band's radius and bounded by Taylor's theorem; the two shares must sum to at most 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled
from netwright.compiler.shallow.compile import Fit, hinge_network
from netwright.compiler.shallow.plan import PROBES, Curve
from netwright.formula.evaluate import expand
from netwright.formula.expr import ONE, add, call
from netwright.piecewise.hinges import Hinges, store
from netwright.piecewise.min_link import min_link_path
from netwright.rigor.gap import cut, find_breaches, largest_gap
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import gamma, quiet, round_up, unit_roundoff

_MOST_PIECES = 200_000
_ATTEMPTS = 7


@dataclass(frozen=True)
class Tube:
    """Plans the fewest pieces inside a band of varying width. Nothing here enters a bound."""

    curve: Curve
    request: Request

    def section(self, x: Floats) -> tuple[Floats, Floats]:
        """The band's centre, and the distance to its edges."""
        y = np.broadcast_to(self.curve(x), x.shape)
        allowed = self.request.tol + self.request.rtol * abs(y)
        return y + float(self.request.shift) * allowed, float(self.request.reach) * allowed

    def follow(self, x: Floats, slack: float, most: float) -> Floats | None:
        """Add points until the walls' chords miss by a share `slack`; None past `most` points."""
        lo, hi, found, count = x[:-1], x[1:], [x], len(x)
        for _ in range(600):
            probes = np.minimum(lo + (hi - lo) * PROBES, hi)
            shares = (probes - lo) / (hi - lo)
            inner, left, right = (np.array(self.section(at)) for at in (probes, lo, hi))
            chords = left[:, None] * (1 - shares) + right[:, None] * shares
            loose = (abs(inner - chords).sum(axis=0) > slack * inner[1]).any(axis=0)
            loose &= np.nextafter(lo, hi) < hi
            if not loose.any():
                break
            if (count := count + int(loose.sum())) > most:
                return None
            lo, hi, _ = cut(lo[loose], hi[loose], np.flatnonzero(loose), 2)
            lo, hi = lo[lo < hi], hi[lo < hi]
            found.append(lo)
        return np.unique(np.concatenate(found))

    def path(self, x: Floats, share: float) -> tuple[Floats, Floats] | None:
        """The vertices of the path with the fewest links inside a `share` of the band.

        None if the band passes the largest float.
        """
        centre, radius = self.section(x)
        walls = centre - share * radius, centre + share * radius
        if not np.isfinite(walls).all():
            return None
        x, y = min_link_path(x, *walls)
        # The rounding of a long link can throw its small end out of the band.
        centre, radius = self.section(x)
        return x, np.where(abs(y - centre) > 2 * radius, centre, y)


@quiet
def compile_pieces(request: Request, spans: Sequence[Interval], most: float) -> Compiled | None:
    """A network inside the band, if each root has one variable and about `most` pieces do."""
    fits, columns, ranges = {}, {}, request.ranges
    for root, span in zip(request.roots, spans, strict=True):
        if len(root.variables) > 1:
            return None
        (variable, *_) = ranges.inputs_of(root) or ranges.variables
        lo, hi = ranges.box[variable.name]
        if not lo < hi:
            return None
        tube = Tube(Curve(root, variable, lo, hi), request)
        if not (found := _fit(tube, span, request.dtype, min(most, _MOST_PIECES))):
            return None
        used = Interval(found[1]) * request.reach + abs(request.shift)
        bound = float((used * request.allowed(span)).hi)
        fits[root], columns[root] = Fit(found[0], bound, bound), ranges.variables.index(variable)
    return hinge_network(request, fits, {}, columns)


def _fit(
    tube: Tube, span: Interval, dtype: np.dtype[Any], most: float
) -> tuple[Hinges, float] | None:
    """Hinges, and the share of the band's radius that they are proved to stay within."""
    # Each piece adds a rounding, so a band only a few of them wide holds only a few pieces.
    widest = tube.request.rtol + (tube.request.tol / span.clearance if tube.request.tol else 0.0)
    most = min(most, float(4 * widest / np.finfo(dtype).eps))
    x = tube.follow(tube.curve.seeds, 1 / 8, 10 * most + 2000)
    if x is None:
        return None
    slack = min(max((len(x) / 40_000) ** 2 / 8, 2.0**-11), 2.0**-5)
    reserve = 0.0
    for _ in range(_ATTEMPTS):
        x = tube.follow(x, slack, 4_000_000)
        if x is None or not (share := 1 - 1.25 * slack - reserve) > 0.05:
            return None
        if not (path := tube.path(x, share)) or not (planned := _stored(tube, *path, dtype)):
            return None
        hinges, cost = planned
        if cost > reserve + slack / 16:
            reserve = 1.2 * cost
            continue
        used, failures = _prove(tube, span, hinges)
        if used <= 1:
            return hinges, used
        x, reserve = np.union1d(x, failures), 2 * reserve + slack
    return None


def _stored(tube: Tube, x: Floats, y: Floats, dtype: np.dtype[Any]) -> tuple[Hinges, float] | None:
    """The hinges that round least, and about what share of the radius their rounding takes."""
    options = []
    for place in dict.fromkeys([float(x[abs(y).argmin()]), float(x[0]), float(x[-1])]):
        if hinges := store(x, y, dtype, place):
            at = np.clip(hinges.knots, x[0], x[-1])
            (centre, radius), stored = tube.section(at), hinges.sample(at)
            # The path itself leaves a band that is narrower than the rounding of its long links.
            moved = np.maximum(abs(stored - np.interp(at, x, y)), abs(stored - centre) - radius)
            moved /= radius
            rounding = _rounding(hinges) / np.array([radius[:-1], radius[1:]])
            options.append((hinges, float(moved.max() + rounding.max())))
    finite = (option for option in options if math.isfinite(option[1]))
    return min(finite, key=lambda option: option[1], default=None)


def _rounding(hinges: Hinges) -> Floats:
    """Values (2, pieces) at the ends of each piece, of a line that bounds all rounding on it."""
    info, count = np.finfo(hinges.weights.dtype), len(hinges.weights)
    unit, tiny = unit_roundoff(info.dtype), float(info.tiny)
    sizes = replace(hinges, weights=abs(hinges.weights), bias=abs(hinges.bias))
    growth = round_up(gamma(abs(np.arange(count) - hinges.anchor) + 3, info.dtype))
    heights = sizes.values.hi
    errors = growth * np.array([heights[:-1], heights[1:]])
    weight = float(abs(hinges.weights).sum(dtype=np.float64))
    errors += 2 * tiny * (weight * (hinges.scale + 3) + 2 * count + 2)  # flushed subnormals
    if info.dtype == np.float32:
        # The knots are float32, so the rounded input is on the same piece; and |x| is convex.
        widths = Interval(hinges.knots[1:]) - Interval(hinges.knots[:-1])
        slope, climb = (
            ((h.values[1:] - h.values[:-1]) / widths).magnitude for h in (hinges, sizes)
        )
        moves = unit * abs(np.array([hinges.knots[:-1], hinges.knots[1:]])) + tiny
        errors += (slope + growth * climb) * moves
    bounds: Floats = round_up(errors)
    return bounds


def _prove(tube: Tube, span: Interval, hinges: Hinges) -> tuple[float, Floats]:
    """A bound on the share of the radius that is used, and points where it passes 1."""
    curve, request, root = tube.curve, tube.request, tube.curve.root
    size = root if span.lo >= 0 else add([(root, -1)]) if span.hi <= 0 else call("abs", root)
    allowed = add([(size, Fraction(request.rtol)), (ONE, Fraction(request.tol))])
    knots, values, errors = Interval(hinges.knots), hinges.values, Interval(_rounding(hinges))
    widths = knots[1:] - knots[:-1]

    def line(x: Jet, piece: Ints, left: Interval, right: Interval) -> Jet:
        return (x - knots[piece]) / widths[piece] * (right - left) + left

    def rounding(x: Jet, piece: Ints) -> Jet:
        return line(x, piece, errors[0, piece], errors[1, piece]) / expand(
            allowed, {curve.variable: x}
        )

    def gap(x: Jet, piece: Ints) -> Jet:
        f = expand(root, {curve.variable: x})
        width = expand(allowed, {curve.variable: x, root: f})
        miss = line(x, piece, values[piece], values[piece + 1]) - f
        return miss / width - Interval.of(request.shift)

    edges, reach = np.clip(hinges.knots, curve.lo, curve.hi), float(request.reach)
    taken = largest_gap(rounding, edges, order=1, parts=1, enough=1e-6, hopeless=1.0, slack=0.1)
    if not (limit := reach * (1 - 2.0**-26) - taken.upper) > 0:
        return math.inf, np.array([taken.where])
    breaches = find_breaches(gap, edges, limit, order=3)
    return round_up((breaches.upper + taken.upper) / reach), breaches.points
