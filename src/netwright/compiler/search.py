"""Choose among the compiler's paths; where none meets the request, find what can be met."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from netwright.circuit.layout import TooDense
from netwright.compiler.deep import DeepCompiler
from netwright.compiler.narrow.compile import NarrowCompiler, below_minimal
from netwright.compiler.options import Objective, budget_flags
from netwright.compiler.result import Compiled, TooTight, Unmet
from netwright.compiler.shallow import compile_shallow
from netwright.errors import UndecidedError, UnreachableError
from netwright.formula.expr import Expr, walk
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import TINY

_SMALL = 24  # units; a deep network up to this size may lose to the best shallow one


@dataclass(frozen=True)
class Request:
    """`tol` is the part `share` of the user's tolerance, in which refusals give their advice."""

    roots: list[Expr]
    ranges: Ranges
    tol: float
    dtype: np.dtype[Any]
    depth: int | None = None
    width: int | None = None
    minimize: Objective = "units"
    share: float = 1.0

    @property
    def largest(self) -> float:
        """The largest magnitude that any root is seen to take."""
        return max(float(abs(self.ranges.samples(root)).max()) for root in self.roots)

    @property
    def is_in_range(self) -> bool:
        """Whether the dtype holds the box, and the values seen on it."""
        return bool(
            max(self.largest, self.ranges.limits.magnitude.max()) <= np.finfo(self.dtype).max
        )


def search(request: Request) -> Compiled:
    try:
        if not request.is_in_range:
            raise OverflowError
        paths = _Paths(request)
        try:
            return paths.best(request.tol)
        except TooTight as failure:
            best = _best_tolerance(paths.best, request, failure.floor)
    except OverflowError:
        raise Unmet(request.dtype, overflows=True) from None
    except TooDense:
        raise UnreachableError("the network takes too many weights; split the formula") from None
    raise Unmet(request.dtype, best)


def attempt(request: Request) -> Compiled | None:
    """The network that `search` gives, or None without finding out what else could be met."""
    if request.is_in_range:
        with suppress(TooTight, TooDense, OverflowError, UnreachableError, UndecidedError):
            return _Paths(request).best(request.tol, explain=False)
    return None


class _Paths:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._is_univariate = all(len(root.variables) <= 1 for root in request.roots)
        box, switching = dict(request.ranges.box), request.minimize == "switching"
        self._deep = DeepCompiler(request.roots, box, request.dtype, switching)
        self._narrow = NarrowCompiler(request.roots, request.ranges, request.dtype)
        self._is_polygonal = all(map(_is_polygonal, self._deep.roots))
        self._shallow: Callable[[float], Compiled] = cache(
            lambda tol: compile_shallow(
                request.roots, request.ranges, tol, request.dtype, request.share
            )
        )

    def _is_loose(self, tol: float, share: float) -> bool:
        """Whether one variable's tolerance is at least a share of every formula's range."""
        spans = (np.ptp(self._request.ranges.samples(root)) for root in self._request.roots)
        return self._is_univariate and all(tol >= share * span for span in spans)

    def best(self, tol: float, *, explain: bool = True) -> Compiled:
        depth, width = self._request.depth, self._request.width
        if self._is_univariate and depth == 1 and not self._is_polygonal:
            shallow = self._shallow(tol)
            if shallow.width <= (width or math.inf):
                return shallow
        free = self._unlimited(tol)
        found = self._within(tol, free, depth, width)
        if found is None:
            raise UnreachableError(self._nearest(tol, free) if explain else "")
        return (
            self._shallowest(tol, free, found, width)
            if self._request.minimize == "depth"
            else found
        )

    def _unlimited(self, tol: float) -> Compiled:
        try:
            deep = self._deep.unlimited(tol)
        except TooTight as failure:
            if self._is_loose(tol, 1e-7):
                with suppress(UnreachableError, UndecidedError):
                    return self._shallow(tol)
            raise failure
        if not self._is_polygonal and 1 < deep.units <= _SMALL and self._is_loose(tol, 5e-4):
            with suppress(TooTight, UnreachableError, UndecidedError):
                return min(deep, self._shallow(tol), key=self._deep.cost)
        return deep

    def _within(
        self, tol: float, free: Compiled, depth: int | None, width: int | None
    ) -> Compiled | None:
        """A network within limits, given the best one without."""
        if free.depth <= (depth or math.inf) and free.width <= (width or math.inf):
            return free
        found = []
        if (self._is_polygonal or not self._is_univariate or depth != 1) and (
            deep := self._deep.limited(tol, depth, width)
        ):
            found.append(deep)
        # One layer takes about 1/√(relative error) units, so it is tried only where it may fit.
        if self._is_univariate and (not found or self._is_loose(tol, 0.1 / found[0].units ** 2)):
            with suppress(TooTight, UnreachableError, UndecidedError):
                if width is None or self._is_loose(tol, 0.01 / width**2):
                    found.append(self._shallow(tol))
        fitting = [each for each in found if each.width <= (width or math.inf)]
        if not fitting and width:
            return self._narrow.within(tol, width, depth)
        return min(fitting, key=self._deep.cost, default=None)

    def _shallowest(
        self, tol: float, free: Compiled, known: Compiled, width: int | None
    ) -> Compiled:
        return _least(lambda d: self._within(tol, free, d, width), lambda c: c.depth, 0, known)

    def _nearest(self, tol: float, free: Compiled) -> str:
        """Budgets near the request's that were really met."""
        depth, width = self._request.depth, self._request.width
        met, self._narrow.is_brief = [], True
        if depth and (known := self._within(tol, free, None, width)):
            met.append(
                _least(lambda d: self._within(tol, free, d, width), lambda c: c.depth, depth, known)
            )
        if width and (known := self._within(tol, free, depth, None)):
            met.append(
                _least(lambda w: self._within(tol, free, depth, w), lambda c: c.width, width, known)
            )
        if not met:
            met.append(self._shallowest(tol, free, free, None))
        budgets = (
            budget_flags(depth and max(c.depth, depth), width and max(c.width, width)) for c in met
        )
        return (
            f"no network within {budget_flags(depth, width)} was found at this tolerance"
            f"{self._why_too_narrow()}; the nearest budget that can be met is "
            f"{', or '.join(budgets)}"
        )

    def _why_too_narrow(self) -> str:
        width, least = self._request.width, self._narrow.least_width
        reason = below_minimal(self._request.roots, width)
        if reason or width is None or self._request.depth:
            return reason
        if width < least:
            return f": the narrowest construction takes {least}, a unit for each input and output"
        return ": so narrow a network would be too deep to find, or to round, within the limits"


def _least(
    attempt: Callable[[int], Compiled | None],
    measure: Callable[[Compiled], int],
    failed: int,
    best: Compiled,
) -> Compiled:
    """Bisect for the least limit above `failed` that `attempt` meets, from one that it does."""
    while measure(best) > failed + 1:
        limit = max(failed + 1, math.isqrt(max(failed, 1) * measure(best)))
        if found := attempt(limit):
            best = found
        else:
            failed = limit
    return best


def _is_polygonal(root: Expr) -> bool:
    """Whether a formula is piecewise linear by its form."""
    return all(
        not node.variables
        or node.op in ("var", "add", "abs", "max")
        or (node.op == "mul" and [p for arg, p in node.terms if arg.variables] == [1])
        for node in walk([root])
    )


def _best_tolerance(
    attempt: Callable[[float], Compiled], request: Request, hint: float
) -> float | None:
    """A tolerance of two digits that does compile, within a factor 2 of one that does not."""
    share, largest = request.share, request.largest / request.share
    failed, hint, met = max(request.tol / share, TINY), hint / share, math.inf
    for turn in range(16):
        if met <= 2 * failed or failed > max(largest, 1.0):
            break
        if met < math.inf:
            trial = max(math.sqrt(failed) * math.sqrt(met), met / 2.0**turn)
        else:
            trial = max(hint if math.isfinite(hint) else 0.0, failed * 2.0 ** (turn + 1) / 1.1)
        trial = float(f"{trial * 1.05:.1e}")
        try:
            attempt(trial * share)
            met = trial
        except TooTight as failure:
            failed, hint = trial, failure.floor / share
        except UnreachableError:
            failed = trial
        except UndecidedError:  # slow, and no sign that a larger tolerance would help
            break
    return met if met < math.inf else None
