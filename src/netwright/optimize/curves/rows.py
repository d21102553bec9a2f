"""The rows of a measured curve, and the search for a path of few pieces through them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats, Ints, real_array
from netwright.errors import InputError, UnreachableError
from netwright.piecewise.min_link import fewest_links

_LARGEST = 1e100  # and its inverse is the least gap, so that no slope or product overflows
_LISTED = 20


class ConflictError(UnreachableError):
    """Rows of equal x lie too far apart for any function to pass within the tolerance of all.

    Attributes
    ----------
    pairs
        For each such x, the positions from 0 of its lowest and its highest row; shape (n, 2).
    least
        A tolerance that would do.
    """

    def __init__(self, pairs: Ints, tol: float, least: float) -> None:
        self.pairs, self.tol, self.least = pairs, tol, least
        super().__init__(self.describe("the rows at indices", pairs.tolist()))

    def __reduce__(self) -> tuple[type, tuple[Ints, float, float]]:
        return type(self), (self.pairs, self.tol, self.least)

    def describe(self, what: str, pairs: Sequence[Sequence[int]]) -> str:
        """The message, with the rows under other numbers, such as their lines in a file."""
        listed = "; ".join(f"{a} and {b}" for a, b in sorted(map(sorted, pairs))[:_LISTED])
        more = f" (and {len(pairs) - _LISTED:,} more pairs)" * (len(pairs) > _LISTED)
        return (
            f"no function passes within {self.tol!r} of {what} {listed}{more}: they share an x, "
            f"and their y are too far apart, rounding included; "
            f"correct them, or raise the tolerance to {self.least!r}"
        )


@dataclass(frozen=True)
class Rows:
    """At `x[i]`, which increases strictly, the measured values run from `low[i]` to `high[i]`."""

    x: Floats
    low: Floats
    high: Floats
    extremes: Ints  # (len(x), 2): where the lowest and the highest stood in the input
    count: int

    @staticmethod
    def of(x: ArrayLike, y: ArrayLike) -> "Rows":
        x, y = _column(x, "x"), _column(y, "y")
        if len(x) != len(y):
            raise InputError(f"x has {len(x)} values but y has {len(y)}; give one y for each x")
        if len(x) < 2:
            raise InputError(f"a curve needs at least two rows, not {len(x)}")
        order = np.argsort(x, kind="stable")
        opens = np.append(True, np.diff(x[order]) > 0)
        if not opens.all():
            order = np.lexsort((y, x))
        starts = np.flatnonzero(opens)
        lowest, highest = order[starts], order[np.append(starts[1:], len(x)) - 1]
        if np.diff(x[lowest]).min(initial=1) < 1 / _LARGEST:
            raise InputError(f"two values of x differ by under {1 / _LARGEST:g}; change its unit")
        return Rows(x[lowest], y[lowest], y[highest], np.column_stack([lowest, highest]), len(x))

    @property
    def size(self) -> float:
        """The largest magnitude of a measured value."""
        return float(max(self.high.max(), -self.low.min()))

    @property
    def floor(self) -> float:
        """The least error of any function."""
        return float((self.high - self.low).max() / 2)

    def misses(self, values: Floats) -> Floats:
        """How far `values`, one for each x, lie from the furthest row there."""
        return np.maximum(values - self.low, self.high - values)

    def misses_between(self, x: Floats, y: Floats) -> Floats:
        """How far the points (x, y) lie from the furthest line that joins neighbouring rows."""
        low, high = np.interp(x, self.x, self.low), np.interp(x, self.x, self.high)
        return np.asarray(np.maximum(y - low, high - y))

    def require_room(self, tol: float, margin: float) -> None:
        """Refuse rows that cannot be passed within `tol` - `margin`."""
        if (tight := self.high - self.low > 2 * (tol - margin)).any():
            enough = Decimal(self.floor * (1 + 1e-6) + 2 * margin)
            least = float(Context(4, ROUND_CEILING).plus(enough))
            raise ConflictError(self.extremes[tight], tol, least)


def _column(values: ArrayLike, name: str) -> Floats:
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values; remove those rows from x and y")
    array = real_array(values, name).astype(np.float64)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(f"{name} must be one column of numbers, not of shape {array.shape}")
    array = array.ravel()
    if len(bad := np.flatnonzero(~(abs(array) <= _LARGEST))):
        remedy = "change its unit" if np.isfinite(array[bad[0]]) else "remove that row"
        raise InputError(
            f"{name}[{bad[0]}] is {array[bad[0]]}, but values must be finite and at most "
            f"{_LARGEST:g} in size; {remedy}"
        )
    return array


# Solve for a few of the rows, and add those that the answer misses.
#
# A path must stay near the straight line between each two neighbouring rows. That is asked of it
# only where both are chosen, so fewer rows never need more pieces. A refusal on the chosen rows
# therefore holds for all of them, and a path that is best for the chosen rows and passes the rest
# is best for all. Most rows are never chosen, and are only ever met by array operations.
#
# On rows without noise this settles about one piece a round, from the left. Where that would take
# long, every row is chosen. These rules of thumb affect the time, and never the optimum.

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
