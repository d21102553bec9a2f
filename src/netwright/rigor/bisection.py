"""Bisection of a box, for proofs that hold cell by cell.

Cells are an `Interval` of shape (directions, n): the last axis always runs over the cells.
There are two searches, and `halve` makes every cut in both. `bisect` goes on until each cell is
settled, and so proves a claim. A `Partition` keeps all its cells and cuts the most urgent, and so
tightens an enclosure for as long as its caller likes (branch and bound).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.checker.ranges import cut_points
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import LARGEST, quiet

SETTLED = -1  # in place of a direction: this cell needs no cut
_MAX_TRIED = 12  # directions tried for each cut
_WIDTH_MERIT = 0.03  # lets a direction that has long gone uncut win, even if no one cut helps

# Cells (directions, n) to enclosures (..., n). A cell that holds no point gets lo > hi.
Encloser = Callable[[Interval], Interval]


def halve(cells: Interval, directions: Ints | int, cuts: Floats | None = None) -> Interval:
    """The lower halves of `cells`, each along its direction, and then the upper ones.

    The cut is at the middle, or at `cuts`, which has the shape of `cells` and lies within them.
    """
    is_cut = np.arange(len(cells.lo))[:, None] == directions
    cuts = cells.middle if cuts is None else cuts
    return Interval(
        np.concatenate([cells.lo, np.where(is_cut, cuts, cells.lo)], axis=-1),
        np.concatenate([np.where(is_cut, cuts, cells.hi), cells.hi], axis=-1),
    )


def bisect(box: Interval, examine: Callable[[Interval], Ints | None]) -> bool:
    """Halve the cells of `box` (directions,), a generation at a time, until all are settled.

    `examine` takes the open cells, records what it has proved of them, and gives for each the
    direction in which to cut it, or `SETTLED`. It gives None to give up, and must do so in the
    end if cells stay open. The answer is True only if the settled cells cover the box.
    """
    cells = box[:, None]
    while cells.lo.shape[-1]:
        directions = examine(cells)
        if directions is None:
            return False
        is_open = directions != SETTLED
        cells = halve(cells[:, is_open], directions[is_open])
    return True


class Partition:
    """`cells` (directions, n) cover a box, and `values` (..., n) enclose functions on each.

    With `try_cuts`, a cell is cut along the direction that narrows its enclosure most, found by
    trying them. Without, it is halved along its longest side relative to the box.
    `sharpen`, a costlier second enclosure, is applied only to the cells that are kept.
    The search starts from the whole box, or from `cells` that cover it; give their `values` if
    they are known. `labels` say what the directions are.
    """

    def __init__(
        self,
        box: Interval,
        enclose: Encloser,
        sharpen: Encloser | None = None,
        cells: Interval | None = None,
        *,
        values: Interval | None = None,
        try_cuts: bool = True,
        labels: Sequence[Any] = (),
    ) -> None:
        self._enclose, self._sharpen, self._try_cuts = enclose, sharpen, try_cuts
        self._size = (box.hi / 2 - box.lo / 2)[:, None]
        self._random = np.random.default_rng(0)
        self.cells = box[:, None] if cells is None else cells
        self.values = self._sharpened(self.cells, enclose(self.cells) if values is None else values)
        self.box, self.labels = box, labels
        # Cells are numbered as they are made. Each cut is its direction and its two halves.
        self._numbers = np.arange(self.cells.lo.shape[1])
        self._made, self._cuts = len(self._numbers), dict[int, tuple[int, int, int]]()

    def restart(self, enclose: Encloser, values: Interval) -> None:
        """Go on from the same cells with other functions, which take `values` on them."""
        self._enclose, self.values = enclose, values

    def keep(self, is_kept: Bools) -> None:
        """Drop the other cells, which the caller has settled."""
        self.cells, self.values = self.cells[:, is_kept], self.values[..., is_kept]
        self._numbers = self._numbers[is_kept]

    def cuts(self) -> list[int | None]:
        """From the whole box on, a generation at a time: each cell's direction, if it was cut."""
        directions, generation = list[int | None](), [0]
        while generation:
            cuts = [self._cuts.get(number) for number in generation]
            directions += [cut and cut[0] for cut in cuts]
            generation = [cut[half] for half in (1, 2) for cut in cuts if cut]
        return directions

    @property
    def hull(self) -> Interval:
        """The enclosure on the whole box."""
        return Interval(self.values.lo.min(axis=-1), self.values.hi.max(axis=-1))

    @quiet
    def refine(self, urgency: Floats, most: int) -> bool:
        """Halve up to `most` of the cells whose urgency is positive; False if none can be."""
        urgent = np.flatnonzero(urgency > 0)
        urgent = urgent[np.argsort(-urgency[urgent], kind="stable")[:most]]
        parents = self.cells[:, urgent]
        cuts = cut_points(parents.lo, parents.hi) if self._try_cuts else parents.middle
        shares = (parents.hi / 2 - parents.lo / 2) / self._size
        shares = np.where((parents.lo < cuts) & (cuts < parents.hi), shares, 0.0)
        divisible = shares.any(axis=0)
        if not divisible.any():
            return False
        urgent, parents = urgent[divisible], parents[:, divisible]
        cuts, shares = cuts[:, divisible], shares[:, divisible]

        if self._try_cuts:
            directions, halves, values = self._best_halves(parents, cuts, shares)
        else:
            halves = halve(parents, directions := shares.argmax(axis=0), cuts)
            values = self._enclose(halves)
        values = self._sharpened(halves, values.meet(self.values[..., np.tile(urgent, 2)]))
        kept = np.ones(self.cells.lo.shape[1], bool)
        kept[urgent] = False
        inhabited = ~(values.lo > values.hi).reshape(-1, 2 * urgent.size).any(axis=0)
        if not (kept.any() or inhabited.any()):
            return False
        numbers, self._made = self._made + np.arange(2 * urgent.size), self._made + 2 * urgent.size
        made = zip(directions.tolist(), *numbers.reshape(2, -1).tolist(), strict=True)
        self._cuts.update(zip(self._numbers[urgent].tolist(), made, strict=True))
        self._numbers = np.append(self._numbers[kept], numbers[inhabited])
        self.cells = Interval.concatenate([self.cells[:, kept], halves[:, inhabited]])
        self.values = Interval.concatenate([self.values[..., kept], values[..., inhabited]])
        return True

    def _best_halves(
        self, parents: Interval, cuts: Floats, shares: Floats
    ) -> tuple[Ints, Interval, Interval]:
        """The best of several directions for each cell, its halves, and their enclosures."""
        count = shares.shape[1]
        column = np.arange(count)
        draws = shares * self._random.uniform(0.5, 1, shares.shape)
        tried = np.argsort(-draws, axis=0)[:_MAX_TRIED]
        copies = np.tile(column, len(tried))
        halves = halve(parents[:, copies], tried.ravel(), cuts[:, copies])
        values = self._enclose(halves)

        widths = np.clip(values.hi - values.lo, 0.0, LARGEST / 4)
        widths = widths.reshape(-1, len(tried), count).sum(axis=0)
        narrowing = np.nan_to_num(1 - widths / widths.max(axis=0))
        shares = shares[tried, column]
        best = np.where(shares > 0, narrowing + _WIDTH_MERIT * shares, -1.0).argmax(axis=0)
        lower = best * count + column
        chosen = np.concatenate([lower, lower + copies.size])
        return tried[best, column], halves[:, chosen], values[..., chosen]

    def _sharpened(self, cells: Interval, values: Interval) -> Interval:
        return values if self._sharpen is None else values.meet(self._sharpen(cells))
