"""Plan one hidden layer inside a relative band.

The checker bounds its rounding point by point, by the terms that are on there. Those are small
where the hinges face away from the formula's least values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled
from netwright.compiler.shallow.compile import Fit, column_of, hinge_network
from netwright.compiler.shallow.plan import PROBES, Curve
from netwright.compiler.witness import Witness, bisect_gap, within
from netwright.piecewise.hinges import Hinges, store
from netwright.piecewise.min_link import min_link_path
from netwright.rigor.gap import cut
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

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
    fits, ranges = {}, request.ranges
    for k, (root, span) in enumerate(zip(request.roots, spans, strict=True)):
        if len(root.variables) > 1:
            return None
        (variable, *_) = ranges.inputs_of(root) or ranges.variables
        lo, hi = ranges.box[variable.name]
        if not lo < hi:
            return None
        tube = Tube(Curve(root, variable, lo, hi), request.of_output(k))
        if not (found := _fit(tube, span, request.dtype, min(most, _MOST_PIECES))):
            return None
        fits[root] = found
    return hinge_network(request, fits, {})


def _fit(tube: Tube, span: Interval, dtype: np.dtype[Any], most: float) -> Fit | None:
    """Hinges that are proved inside the band, for a root within `span`."""
    request, root = tube.request, tube.curve.root
    witness, column = Witness(request.ranges, [root]), column_of(root, request.ranges)
    shift, limit = float(request.shift), float(request.reach) * (1 - 2.0**-26)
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
        gap = hinges.polyline.gap(
            witness.facts, witness.node(root), column, (request.tol, request.rtol)
        )
        cover = bisect_gap(gap, within(limit), centre=shift)
        if cover.upper <= limit:
            bound = (cover.upper + abs(shift)) * float(request.allowed(span).hi)
            return Fit(hinges, cover.tree, bound, is_relative=True)
        x, reserve = np.union1d(x, cover.points[cover.bounds > limit]), 2 * reserve + slack
    return None


def _stored(tube: Tube, x: Floats, y: Floats, dtype: np.dtype[Any]) -> tuple[Hinges, float] | None:
    """The hinges that round least, and about what share of the radius their rounding takes."""
    options = []
    for place in dict.fromkeys([float(x[abs(y).argmin()]), float(x[0]), float(x[-1])]):
        if hinges := store(x, y, dtype, place):
            at = np.clip(hinges.polyline.knots, x[0], x[-1])
            (centre, radius), stored = tube.section(at), hinges.sample(at)
            # The path itself leaves a band that is narrower than the rounding of its long links.
            moved = np.maximum(abs(stored - np.interp(at, x, y)), abs(stored - centre) - radius)
            moved /= radius
            rounding = hinges.polyline.pointwise / np.array([radius[:-1], radius[1:]])
            options.append((hinges, float(moved.max() + rounding.max())))
    finite = (option for option in options if math.isfinite(option[1]))
    return min(finite, key=lambda option: option[1], default=None)
