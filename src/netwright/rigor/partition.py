"""Branch and bound: a box cut into cells, each with an enclosure of one function."""

from collections.abc import Callable

import numpy as np

from netwright.arrays import Floats
from netwright.rigor.interval import LARGEST, Interval, quiet

_MAX_TRIED = 12  # directions tried for each cut

# Cells (directions, n) to enclosures (n,). A cell that holds no point gets lo > hi.
Encloser = Callable[[Interval], Interval]


class Partition:
    """`cells` (directions, n) cover a box, and `values` (n,) enclose a function on each.

    A cell is cut along the direction that narrows its enclosure most, found by trying them.
    `sharpen`, a costlier second enclosure, is applied only to the cells that are kept.
    The search starts from the whole box, or from `cells` that cover it.
    """

    def __init__(
        self,
        box: Interval,
        enclose: Encloser,
        sharpen: Encloser | None = None,
        cells: Interval | None = None,
    ) -> None:
        self._enclose, self._sharpen = enclose, sharpen
        self._size = (box.hi / 2 - box.lo / 2)[:, None]
        self._random = np.random.default_rng(0)
        self.cells = box[:, None] if cells is None else cells
        self.values = self._sharpened(self.cells, enclose(self.cells))

    def _sharpened(self, cells: Interval, values: Interval) -> Interval:
        if self._sharpen is None:
            return values
        other = self._sharpen(cells)
        return Interval(np.maximum(values.lo, other.lo), np.minimum(values.hi, other.hi))

    @quiet
    def refine(self, urgency: Floats, most: int) -> bool:
        """Halve up to `most` of the cells whose urgency is positive; False if none can be."""
        lo, hi = self.cells.lo, self.cells.hi
        urgent = np.flatnonzero(urgency > 0)
        urgent = urgent[np.argsort(-urgency[urgent], kind="stable")[:most]]
        cuts = _cuts(self.cells[:, urgent])
        share = (hi[:, urgent] / 2 - lo[:, urgent] / 2) / self._size
        share = np.where((lo[:, urgent] < cuts) & (cuts < hi[:, urgent]), share, 0.0)
        divisible = share.any(axis=0)
        urgent, cuts, share = urgent[divisible], cuts[:, divisible], share[:, divisible]
        if not urgent.size:
            return False

        count = urgent.size
        column = np.arange(count)
        draws = share * self._random.uniform(0.5, 1, share.shape)
        tried = np.argsort(-draws, axis=0)[:_MAX_TRIED]
        shape = (len(lo), 2, len(tried), count)  # direction, half, trial, cell
        lows = np.broadcast_to(lo[:, None, None, urgent], shape).copy()
        highs = np.broadcast_to(hi[:, None, None, urgent], shape).copy()
        trial = np.arange(len(tried))[:, None]
        highs[tried, 0, trial, column] = lows[tried, 1, trial, column] = cuts[tried, column]
        values = self._enclose(Interval(lows.reshape(len(lo), -1), highs.reshape(len(lo), -1)))
        values = Interval(values.lo.reshape(shape[1:]), values.hi.reshape(shape[1:]))

        widths = np.clip(values.hi - values.lo, 0.0, LARGEST / 4).sum(axis=0)
        narrowing = np.nan_to_num(1 - widths / widths.max(axis=0))
        # A direction that has long gone uncut wins in the end, even if no one cut in it helps.
        merit = np.where(share[tried, column] > 0, narrowing + 0.03 * share[tried, column], -1.0)
        best = merit.argmax(axis=0)

        cells = Interval(
            lows[:, :, best, column].reshape(len(lo), -1),
            highs[:, :, best, column].reshape(len(lo), -1),
        )
        parents = self.values[np.tile(urgent, 2)]
        values = Interval(
            np.maximum(values.lo[:, best, column].ravel(), parents.lo),
            np.minimum(values.hi[:, best, column].ravel(), parents.hi),
        )
        values = self._sharpened(cells, values)
        kept = np.ones(lo.shape[1], bool)
        kept[urgent] = False
        inhabited = ~(values.lo > values.hi)
        if not (kept.any() or inhabited.any()):
            return False
        self.cells = Interval.concatenate([self.cells[:, kept], cells[:, inhabited]])
        self.values = Interval.concatenate([self.values[kept], values[inhabited]])
        return True


def _cuts(cells: Interval) -> Floats:
    """Where to cut: at the middle, or at the geometric mean of a range that spans decades."""
    near, far = cells.clearance, cells.magnitude
    geometric = np.sign(cells.hi) * np.sqrt(near) * np.sqrt(far)
    return np.where((near > 0) & (far > 16 * near), geometric, cells.middle)
