"""Plan the fewest pieces inside a band of varying width. Nothing here enters a bound."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.band import Band
from netwright.compiler.shallow_curve import PROBES, Curve
from netwright.piecewise.min_link import min_link_path
from netwright.rigor.gap import cut


@dataclass(frozen=True)
class Tube:
    curve: Curve
    band: Band

    def section(self, x: Floats) -> tuple[Floats, Floats]:
        """The band's centre, and the distance to its edges."""
        y = np.broadcast_to(self.curve(x), x.shape)
        allowed = self.band.tol + self.band.rtol * abs(y)
        return y + float(self.band.shift) * allowed, float(self.band.reach) * allowed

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
