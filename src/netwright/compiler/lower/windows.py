"""Stretches of a line inside which an approximation must have kinks, and how they add up."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple


class Window(NamedTuple):
    """Strictly between `lo` and `hi`, the slope rises (sign 1) or falls (-1) at `kinks` points."""

    lo: float
    hi: float
    sign: int
    kinks: int


def pieces_forced(windows: Sequence[Window]) -> int:
    """One more than the kinks of the best choice of windows.

    Windows of one sign must not overlap. Those of opposite signs may: no kink turns both ways.
    """
    pieces = 1
    for sign in (1, -1):
        chosen = sorted((w for w in windows if w.sign == sign), key=lambda w: w.hi)
        ends = [window.hi for window in chosen]
        most = [0]  # kinks, from the first so many windows
        for k, window in enumerate(chosen):
            most.append(max(most[-1], window.kinks + most[bisect_right(ends, window.lo, 0, k)]))
        pieces += most[-1]
    return pieces
