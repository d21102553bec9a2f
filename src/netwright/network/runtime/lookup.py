"""Look a table's values up in vector code, to the same bits as its integers give.

A bucket index and a fixed number of branch-free halvings find a point's piece. Floating point then
settles nearly every value, and the rest are left to the table's integers.
"""

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.network.runtime.lookup_code import TILE, lookup_source
from netwright.network.runtime.native import Function, Native
from netwright.network.runtime.slices import Worker
from netwright.network.runtime.table import Dyadic, Table

_BUCKETS_PER_KNOT = 4
_MAX_BUCKETS = 2**20


class Lookup:
    """The fast routine for a table."""

    def __init__(self, table: Table) -> None:
        self.table, self.dtype, self.tile = table, table.dtype, TILE
        lines = np.stack([*self._parts(table.slopes), *self._parts(table.intercepts)], axis=-1)
        origin, scale, firsts, halvings = _buckets(table.knots)
        knots = np.append(table.knots, np.full(2**halvings, np.nan))  # no x is at or above NaN
        outputs = lines.shape[1]
        source = lookup_source(self.dtype.itemsize, outputs, origin, scale, len(firsts), halvings)
        self.cost = 64 * outputs
        function = Function(source, pointers=6)
        self._native = Native(function, (firsts, knots, lines), self.dtype, TILE, self.cost)

    def _parts(self, exact: Dyadic) -> tuple[Floats, Floats]:
        """High and low. Low is zero only if high is exact, and NaN if high overflows."""
        high = exact.nearest(self.dtype).astype(np.float64)
        rest = exact.minus(np.where(np.isfinite(high), high, 0.0))
        low = rest.nearest(high.dtype)
        low[(low == 0) & (rest.digits != 0)] = np.finfo(np.float64).smallest_subnormal
        return high, np.where(np.isfinite(high), low, np.nan)

    def worker(self) -> Worker:
        look_up = self._native.worker()

        def fill(points: Floats, values: Floats) -> None:
            look_up(points, values)
            if np.isnan(values.max()):
                rows = np.flatnonzero(np.isnan(values).any(axis=1))
                x, places = np.unique(points[rows, 0], return_inverse=True)
                values[rows] = self.table.values(x)[places]

        return fill


def _buckets(knots: Floats) -> tuple[float, float, Ints, int]:
    """Index the knots by the bucket (x - origin) · scale, clamped and truncated.

    That never decreases with x, even as rounded, so only the knots in x's own bucket need a search.
    Returns origin, scale, the knots before each bucket, and the halvings that any search takes.
    """
    count = min(_BUCKETS_PER_KNOT * len(knots), _MAX_BUCKETS) + 1
    choices = []
    for outliers in (0, 1, len(knots) // 64, len(knots) // 8):
        inner = knots[outliers : len(knots) - outliers]
        with np.errstate(all="ignore"):
            origin, scale = (inner[0], count / (inner[-1] - inner[0])) if len(inner) else (0.0, 0.0)
            if not 0 < scale < np.inf:
                origin, scale = 0.0, 1.0
            buckets = np.clip((knots - origin) * scale, 0, count - 1).astype(np.intp)
        sizes = np.bincount(buckets, minlength=count)
        firsts = (np.cumsum(sizes) - sizes).astype(np.int32)
        choices.append((float(origin), float(scale), firsts, int(sizes.max()).bit_length()))
    return min(choices, key=lambda choice: choice[-1])
