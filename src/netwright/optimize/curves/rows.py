"""The rows of a measured curve, sorted and checked, and how far a path misses them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats, Ints, real_array
from netwright.errors import InputError, UnreachableError
from netwright.rigor.decimals import rounded_up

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
            least = float(rounded_up(self.floor * (1 + 1e-6) + 2 * margin))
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
