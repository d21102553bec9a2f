"""A path of few pieces: solve for a few of the rows, and add those that the answer misses.

A path must stay near the straight line between each two neighbouring rows. That is asked of it
only where both are chosen, so fewer rows never need more pieces. A refusal on the chosen rows
therefore holds for all of them, and a path that is best for the chosen rows and passes the rest
is best for all. Most rows are never chosen, and are only ever met by array operations.

On rows without noise this settles about one piece a round, from the left. Where that would take
long, every row is chosen. These rules of thumb affect the time, and never the optimum.
"""

import math
from typing import TypeAlias

import numpy as np

from netwright.arrays import Floats
from netwright.optimize.curves.rows import Rows
from netwright.piecewise.min_link import fewest_links

Path: TypeAlias = tuple[Floats, Floats]  # the x and the y of its vertices

_FIRST_ROWS = 16
_PATIENCE = 240  # pieces times the rounds in a row that found missed rows
_PRECISION = 2.0**-30  # of the least error, relative to it
INTERPRETED_UP_TO = 400_000  # rows swept in all; past this, loading the compiled sweep pays


class Search:
    """Paths through one set of rows. `work` counts the rows that have been swept."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.work, self._streak = rows, 0, 0
        self.fuzz = 2.0**-49 * rows.size  # a sweep's rounding
        self._chosen = np.zeros(len(rows.x), bool)
        self._spread(_FIRST_ROWS)

    def fewest(self, tol: float) -> Path:
        """A path of the fewest pieces within `tol`, which is at least the rows' floor."""
        while True:
            path = self._solve(tol, len(self._chosen))
            assert path is not None
            if not self._learn(path, self._misses(path), tol):
                return path

    def closest(self, pieces: int, start: Path | None = None, budget: float = math.inf) -> Path:
        """A path of the least error with at most `pieces`, or the best found within `budget`."""
        rows = self.rows
        if start is None:
            start = rows.x[[0, -1]], np.full(2, (rows.low.min() + rows.high.max()) / 2)
        best, error = start, float(self._misses(start).max())
        low, high, stop = rows.floor, error, self.work + budget
        tol = low + self.fuzz  # rows that lie on few pieces are done at once
        while high - low > _PRECISION * high + self.fuzz:
            if self.work + np.count_nonzero(self._chosen) > stop:
                break
            if (path := self._solve(tol, pieces, 30 if budget == math.inf else 1)) is None:
                low, self._streak = tol, 0
            else:
                misses = self._misses(path)
                if misses.max() < error:
                    best, error = path, float(misses.max())
                if not self._learn(path, misses, tol):
                    high = tol
                elif low == rows.floor and tol < error:
                    continue
                high = min(high, error)
            tol = (low + high) / 2
        return best

    def _solve(self, tol: float, limit: int, sweeps: int = 1) -> Path | None:
        """Sweep the chosen rows, in compiled code if so many `sweeps` would repay loading it."""
        rows, chosen = self.rows, np.flatnonzero(self._chosen)
        if compiled := self.work + sweeps * len(chosen) > INTERPRETED_UP_TO:
            self._chosen[:], chosen = True, np.arange(len(rows.x))
        self.work += len(chosen)
        upper = rows.low[chosen] + tol
        lower = np.minimum(rows.high[chosen] - tol, upper)
        walled = np.diff(chosen) == 1
        return fewest_links(rows.x[chosen], lower, upper, walled, limit, compiled=compiled)

    def _misses(self, path: Path) -> Floats:
        """The error at each row, or at a breakpoint between it and a neighbour if that is more."""
        rows, x, y = self.rows, path[0][1:-1], path[1][1:-1]
        misses, between = rows.misses(np.interp(rows.x, *path)), rows.misses_between(x, y)
        right = np.searchsorted(rows.x, x).clip(1, len(rows.x) - 1)
        for neighbour in (right - 1, right):
            np.maximum.at(misses, neighbour, between)
        return misses

    def _learn(self, path: Path, misses: Floats, tol: float) -> bool:
        """Choose the worst missed row between each two chosen ones; say if there was any."""
        missed = np.flatnonzero((misses > tol + self.fuzz) & ~self._chosen)
        self._streak = self._streak + 1 if len(missed) else 0
        if not len(missed):
            return False
        chosen = np.flatnonzero(self._chosen)
        gaps = np.searchsorted(chosen, missed)
        opens = np.diff(gaps, prepend=-1) > 0
        worst = np.maximum.reduceat(misses[missed], np.flatnonzero(opens))
        found = np.flatnonzero(misses[missed] == worst[np.cumsum(opens) - 1])
        ends = (np.diff(gaps[found], prepend=-1) > 0) | (np.diff(gaps[found], append=-1) != 0)
        self._chosen[missed[found[ends]]] = True  # both rows beside a breakpoint that misses
        if 3 * len(path[0]) > len(chosen):  # nearly every row counts, so hurry
            self._spread(4 * len(chosen))
        stalled = self._streak > 10 and self._streak * len(path[0]) > _PATIENCE
        if stalled or len(chosen) > max(len(misses) / 8, 2000):
            self._chosen[:] = True
        return True

    def _spread(self, count: int) -> None:
        self._chosen[:: max(len(self._chosen) // count, 1)] = True
        self._chosen[-1] = True
