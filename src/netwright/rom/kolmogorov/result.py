"""What `widths` returns."""

from dataclasses import dataclass, field
from typing import Literal

from netwright.arrays import Floats

FEW_MODES = 30  # a linear model is said to work if this many meet the tolerance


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
