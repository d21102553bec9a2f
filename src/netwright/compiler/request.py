"""What is asked of the compiler, as one value, and the interface of the paths that answer it."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from netwright.arguments import checked_tolerance, listed_tolerances, whole_number
from netwright.arrays import Floats
from netwright.compiler.result import Compiled
from netwright.errors import InputError
from netwright.formula.box import make_box, restricted
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.formula.sources import condition_texts
from netwright.network.certificate import Side, checked_side
from netwright.progress import Show, silent
from netwright.rigor.interval import Interval, float_bounds
from netwright.rigor.roundoff import quiet

Activation = Literal["relu", "tanh", "sigmoid"]
Objective = Literal["units", "switching", "depth"]


@dataclass(frozen=True, eq=False)
class Request:
    """A network with an output for each root f, within `tol` + `rtol`·|f| of it on a domain.

    A path that needs something else of another path passes on a changed copy.

    Attributes
    ----------
    ranges
        The domain, and what has been proved of expressions on it so far.
    depth, width, minimize, side, activation
        As for `compile`.
    share
        `tol` is this part of the user's tolerance, in which refusals give their advice.
    texts, where
        The user's formulas and conditions.
    proportions
        The outputs' tolerances, if they differ. `tol` is then the least, and the others stay in
        proportion when it is replaced.
    is_trial
        Whether it only tests a refusal's advice. Any network will then do, and one that is slow to
        lay out is given up. What a trial meets, the same request in earnest meets too.
    advisable
        Gives the range of the tolerances that are worth trying as advice, once it has failed.
    progress
        Takes a few words before each step that may be slow.
    """

    roots: list[Expr]
    ranges: Ranges
    tol: float
    dtype: np.dtype[Any]
    depth: int | None = None
    width: int | None = None
    minimize: Objective = "units"
    rtol: float = 0.0
    side: Side | None = None
    activation: Activation = "relu"
    share: float = 1.0
    texts: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    proportions: tuple[float, ...] = ()
    is_trial: bool = False
    advisable: Callable[[], tuple[float, float]] = lambda: (0.0, math.inf)
    progress: Show = silent

    @property
    def tols(self) -> list[float]:
        """The absolute tolerance of each output. Outputs with one root share the least."""
        if not self.proportions:
            return [self.tol] * len(self.roots)
        pairs = list(zip(self.roots, self.scaled(self.tol), strict=True))
        least = dict(sorted(pairs, key=lambda pair: -pair[1]))
        return [least[root] for root in self.roots]

    def scaled(self, tol: float) -> list[float]:
        """The `proportions`, scaled so that the least is `tol`."""
        if tol == (least := min(self.proportions)):
            return list(self.proportions)
        scale = Fraction(tol) / Fraction(least)
        return [float_bounds(Fraction(each) * scale)[0] for each in self.proportions]

    @property
    def weights(self) -> Floats:
        """What turns each output's error into its like for the tightest output."""
        return np.array([1.0 if tol == self.tol else self.tol / tol for tol in self.tols])

    def is_met_by(self, bounds: Sequence[float]) -> bool:
        return all(bound <= tol for bound, tol in zip(bounds, self.tols, strict=True))

    def with_tols(self, tols: Sequence[float]) -> "Request":
        """The same with an absolute tolerance for each output, or one for all."""
        return replace(self, tol=min(tols), proportions=tuple(tols) * (len(set(tols)) > 1))

    def of_output(self, k: int) -> "Request":
        """The same for one output alone."""
        alone = replace(self, roots=self.roots[k : k + 1], texts=self.texts[k : k + 1])
        return alone.with_tols(self.tols[k : k + 1])

    def absolute(self, *tols: float) -> "Request":
        """The same with only absolute tolerances: one for each output, or one for all."""
        return replace(self, rtol=0.0).with_tols(tols)

    def unlimited(self) -> "Request":
        """The same at any depth and width."""
        return replace(self, depth=None, width=None)

    def admits(self, depth: int, width: int) -> bool:
        """Whether a network of this size is within the limits."""
        return depth <= (self.depth or math.inf) and width <= (self.width or math.inf)

    def limits(self, depth: int = 0, width: int = 0) -> str:
        """The limits that are set, as arguments in a message, raised to admit this size."""
        pairs = ("depth", self.depth, depth), ("width", self.width, width)
        return " ".join(f"`{name}={max(limit, size)}`" for name, limit, size in pairs if limit)

    @property
    def shift(self) -> Fraction:
        """The band of allowed values has its centre at f + shift·(tol + rtol·|f|)."""
        return Fraction(self.side.sign, 2) if self.side else Fraction(0)

    @property
    def reach(self) -> Fraction:
        """The band's edges lie reach·(tol + rtol·|f|) from its centre."""
        return 1 - abs(self.shift)

    @quiet
    def allowed(self, values: Interval) -> Interval:
        """Enclose tol + rtol·|f|, for f among `values`. It is the tightest output's."""
        return abs(values) * self.rtol + self.tol

    @property
    def largest(self) -> float:
        """The largest finite magnitude that any root is seen to take. A step may overflow."""
        sizes = (abs(self.ranges.samples(root)) for root in self.roots)
        return max(float(each[np.isfinite(each)].max(initial=0.0)) for each in sizes)

    @property
    def is_in_range(self) -> bool:
        """Whether the dtype holds the box, and the values seen on it."""
        return bool(
            max(self.largest, self.ranges.limits.magnitude.max()) <= np.finfo(self.dtype).max
        )


# One way to compile. It returns layers that are proved within the tolerance, or raises one of the
# failures of `result`. Only `compile_sided` and `compile_relative` heed `side` and `rtol`.
Path = Callable[[Request], Compiled]


def checked_request(
    domain: Mapping[Any, Any],
    tol: object,
    *,
    where: object,
    rtol: object,
    side: object,
    activation: Activation,
    dtype: DTypeLike,
    depth: int | None,
    width: int | None,
    minimize: Objective,
) -> Request:
    """The arguments of `compile` as a request that has no roots yet."""
    box, kind = make_box(domain), checked_dtype(dtype)
    pairs = [_checked_tolerances(each, rtol) for each in listed_tolerances(tol)]
    tols, rtol, side = [each for each, _ in pairs], pairs[0][1], checked_side(side)
    for name, limit in (("depth", depth), ("width", width)):
        if limit is not None:
            whole_number(limit, f"the {name}", 1)
    if minimize not in get_args(Objective):
        raise InputError(f"`minimize` must be units, switching or depth, not {minimize!r:.40}")
    check_activation(activation)
    if activation != "relu" and minimize == "switching":
        raise InputError(f"{activation} units do not switch; minimize units or depth instead")
    texts = tuple(condition_texts(where, list(box)))
    options = kind, depth, width, minimize, rtol, side, activation
    return Request([], restricted(box, texts), 0.0, *options, where=texts).with_tols(tols)


def _checked_tolerances(tol: object, rtol: object) -> tuple[float, float]:
    if rtol is None:
        if tol is None:
            raise InputError("no tolerance is given; give `tol`, `rtol`, or both")
        return checked_tolerance(tol), 0.0
    if (
        isinstance(rtol, bool)
        or not isinstance(rtol, numbers.Real)
        or rtol <= 0
        or not (rtol < 1 and float(rtol) > 0)
    ):
        raise InputError(
            f"the relative tolerance must lie between 0 and 1, as 0.01 for 1%, not {rtol!r:.40}"
        )
    is_zero = tol is None or (isinstance(tol, numbers.Real) and tol == 0)
    return 0.0 if is_zero else checked_tolerance(tol), float(rtol)


def check_activation(activation: object) -> None:
    if activation not in get_args(Activation):
        raise InputError(f"the activation must be relu, tanh or sigmoid, not {activation!r:.40}")


def checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError, ValueError):
        if (kind := np.dtype(dtype)) in (np.float64, np.float32):
            return kind
    raise InputError(f"the dtype must be float64 or float32, not {dtype!r:.40}")
