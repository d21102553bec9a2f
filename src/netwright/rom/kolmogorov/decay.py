"""The law that the widths follow, and what they say of linear models."""

from typing import Literal

import numpy as np

from netwright.arrays import Floats
from netwright.rom.kolmogorov.result import FEW_MODES, Modes

Fit = tuple[Literal["algebraic", "exponential"], float, float, tuple[int, int]]


def fitted_decay(lower: Floats, upper: Floats, resolved: int, noise: float) -> Fit | None:
    """The kind, rate, constant and range of the better of C·N^-rate and C·exp(-rate·N).

    The bounds start at N = 0. The range stops at half of `resolved`, since a finite set's widths
    plunge near its size, and above the `noise`. None if that leaves too few N.
    """
    last = min(max(resolved // 2, min(resolved, 4)), 64, int((lower[1:] > noise).sum()))
    if last < 3:
        return None
    first = 1 if last < 6 else max(2, last // 8)
    n = np.arange(first, last + 1)
    logs = (np.log(lower[n]) + np.log(upper[n])) / 2
    (power, power_miss), (factor, factor_miss) = (_line(at, logs) for at in (np.log(n), 1.0 * n))
    # Over a small fall the two laws look alike, and the slower is the safer to extrapolate.
    if factor_miss < power_miss and logs[0] - logs[-1] > np.log(10):
        return "exponential", -float(factor[0]), float(np.exp(factor[1])), (first, last)
    return "algebraic", -float(power[0]), float(np.exp(power[1])), (first, last)


def _line(at: Floats, logs: Floats) -> tuple[Floats, float]:
    line = np.polyfit(at, logs, 1)
    return line, float(np.linalg.norm(np.polyval(line, at) - logs))


def modes_for(tol: float, lower: Floats, upper: Floats) -> Modes:
    """The bounds start at N = 0, and the lower ends at zero."""
    enough = np.flatnonzero(upper <= tol)
    return Modes(tol, int((lower > tol).sum()), int(enough[0]) if len(enough) else None)


def verdict(modes: Modes, size: int, noise: float) -> Literal["yes", "no", "undecided"]:
    """Whether few modes do. As many modes as there are snapshots or points, `size`, always do."""
    if modes.tol < noise:
        return "undecided"
    if modes.at_least > FEW_MODES:
        return "no"
    if modes.at_most is not None and modes.at_most <= min(FEW_MODES, size // 2):
        return "yes"
    return "undecided"
