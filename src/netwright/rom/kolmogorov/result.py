"""What `widths` returns, and how its decay law and its verdict are read from the bounds."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from netwright.arrays import Floats

FEW_MODES = 30  # a linear model is said to work if this many meet the tolerance

Fit = tuple[Literal["algebraic", "exponential"], float, float, tuple[int, int]]


@dataclass(frozen=True)
class Modes:
    """The size of the smallest linear model within `tol` of every snapshot."""

    tol: float
    at_least: int
    at_most: int | None  # None if `tol` is below the rounding of the arithmetic


@dataclass(frozen=True)
class Law:
    """Every model of a kind with N modes or units errs by at least constant·N^-rate, N large.

    The error is the largest L² error in x over all (t, μ). The bound is a limit: liminf of
    N^rate·error ≥ constant. The constant is estimated from samples of the solution.
    """

    models: Literal["linear", "shallow"]
    cause: Literal["jump", "kink", "curvature"] | None
    rate: float | None  # None, as the constant is, if the hypothesis fails
    constant: float | None
    reason: str  # what the bound rests on, or why there is none


@dataclass(frozen=True, eq=False)
class Widths:
    """Bounds on d_N, the least L² error of the worst snapshot in any space of N modes.

    `lower` and `upper` follow from theorems, computed in floating point with an allowance for
    rounding that is not proved. All the other figures but `modes` and `spread` are estimates.
    """

    n: range  # 1 to the number of snapshots or of values in one, whichever is less
    lower: Floats = field(repr=False)  # also holds for any larger set on the same grid
    upper: Floats = field(repr=False)  # holds for these snapshots only
    continuum_lower: Floats = field(repr=False)  # widened for the grid and the gaps between
    continuum_upper: Floats = field(repr=False)  # snapshots; only for the first, resolved N
    decay: Literal["algebraic", "exponential"] | None  # None if too few widths are resolved
    rate: float | None  # d_N ≈ constant·N^-rate, or constant·exp(-rate·N)
    constant: float | None
    fit_range: tuple[int, int] | None
    spread: float  # the largest distance of a snapshot from their mean
    modes: tuple[Modes, ...]
    verdict: Literal["yes", "no", "undecided"]  # whether 30 modes can meet `tol`
    tol: float
    snapshots: int
    model_error: float | None = None  # for a known equation: of the model that drew the snapshots
    laws: tuple[Law, ...] = ()  # for a known equation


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
