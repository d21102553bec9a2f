"""Choose among the paths for ReLU units; where none meets the request, find what can be met."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from netwright.circuit.layout import TooDense
from netwright.compiler.algebra import is_polygonal
from netwright.compiler.candidates import Candidate, Construction, cost, smallest
from netwright.compiler.deep.compile import DeepPath
from netwright.compiler.low_rank import LowRankPath
from netwright.compiler.narrow.compile import NarrowPath, below_minimal
from netwright.compiler.request import Path, Request
from netwright.compiler.result import Compiled, OverBudget, TooTight, Unmet
from netwright.compiler.shallow import ridges
from netwright.compiler.shallow.compile import compile_shallow, estimated_units
from netwright.compiler.sides import compile_sided
from netwright.errors import UndecidedError, UnreachableError
from netwright.rigor.roundoff import TINY

_QUICK = 200  # units; a network up to this size is found quickly at any tolerance
_ADVICE = 1500  # units; a limit is bisected until the networks tried had about so many
_BLOAT = 1.5  # times the units without limits; a depth that takes more is not tried for advice
_FAR = 2  # no other plan is this many times shallower than the planner's first
_FEWEST_IN_TWO_LAYERS = 6  # units; one layer needs no more for as many pieces
_MOST_PIECES = 200_000  # two layers take two weights a piece, and `Layout` has a limit on those

# What competes with the planned network, with and without limits on depth and width.
CONSTRUCTIONS: tuple[Construction, ...] = (ridges.candidates,)


def search(request: Request) -> Compiled:
    """The smallest ReLU network found within the absolute tolerance and the limits."""
    try:
        if not request.is_in_range:
            raise OverflowError
        paths = _Paths(request)
        try:
            return paths.best(request)
        except TooTight as failure:
            unmet = _best_tolerance(partial(paths.best, explain=False), request, failure.floor)
    except OverflowError:
        raise Unmet(request.dtype, overflows=True) from None
    except TooDense:
        raise UnreachableError("the network takes too many weights; split the formula") from None
    raise unmet


def attempt(request: Request) -> Compiled | None:
    """What `search` gives, on the request's side; or None, without finding what else can be met."""
    with suppress(Unmet):
        return compile_sided(request, _without_advice)
    return None


def _without_advice(request: Request) -> Compiled:
    if request.is_in_range:
        with suppress(TooTight, TooDense, OverflowError, UnreachableError, UndecidedError):
            return _Paths(request).best(request, explain=False)
    raise Unmet(request.dtype)


class _Paths:
    """The four paths, for requests that differ from the first only in tolerance and limits."""

    def __init__(self, request: Request) -> None:
        self._deep, self._narrow = DeepPath(request), NarrowPath(request)
        self._low_rank = LowRankPath(request, self._deep.roots)
        self._constructions = (*CONSTRUCTIONS, self._low_rank.candidates)
        self._shallow_results: dict[float, Compiled] = {}
        self._estimates: dict[float, float] = {}
        self._is_planned = False  # whether the planner's estimates speak for the request
        self._is_univariate = all(len(root.variables) <= 1 for root in request.roots)
        self._is_polygonal = all(map(is_polygonal, self._deep.roots))

    def best(self, request: Request, *, explain: bool = True) -> Compiled:
        if self._is_univariate and request.depth == 1 and not self._is_polygonal:
            shallow = self._shallow(request)
            if request.admits(shallow.depth, shallow.width):
                return shallow
        # Whether limits are met may depend on which network is the smallest without them.
        unlimited = replace(request.unlimited(), is_trial=request.is_trial and not request.limits())
        free = self._low_rank.outright(unlimited)
        self._is_planned = free is None and not self._is_univariate
        depth = (request.depth or 0) if self._is_planned else 0
        # Far below the natural depth, any network will do to show that rounding leaves room.
        is_far = depth and self._deep.natural_depth(request) > _FAR * depth + 1
        if is_far and (first := self._first(request)) and first.depth > depth:
            free = first
        else:
            free = free or self._unlimited(unlimited)
            if unlimited.is_trial:
                return free
            free = smallest(unlimited, free, self._constructions) or free
        found = self._within(request, free)
        if found is None and depth and not is_far and free.depth <= _FAR * depth:
            with suppress(TooTight):
                first = self._first(request)  # earlier advice may have been read off it
                found = first if first and request.admits(first.depth, first.width) else None
        if found is None:
            raise UnreachableError(self._nearest(request, free) if explain else "")
        if request.minimize == "depth" and not request.is_trial:
            return self._shallowest(request, free, found)
        return found

    def _first(self, request: Request) -> Compiled | None:
        """The network of the planner's first choice, without limits and without rivals."""
        with suppress(TooDense):
            return self._unlimited(replace(request.unlimited(), is_trial=True))
        return None

    def _shallow(self, request: Request) -> Compiled:
        if request.tol not in self._shallow_results:
            self._shallow_results[request.tol] = compile_shallow(request)
        return self._shallow_results[request.tol]

    def _is_loose(self, request: Request, share: float) -> bool:
        """Whether one variable's tolerance is at least a share of every formula's range."""
        spans = (np.ptp(request.ranges.samples(root)) for root in request.roots)
        return self._is_univariate and all(
            tol >= share * span for tol, span in zip(request.tols, spans, strict=True)
        )

    def _unlimited(self, request: Request) -> Compiled:
        try:
            deep = self._deep(request)
        except TooTight as failure:
            if self._is_loose(request, 1e-7):
                with suppress(UnreachableError, UndecidedError):
                    shallow = self._shallow(request)
                    return smallest(request, shallow, [self._two_layers]) or shallow
            raise failure
        return smallest(request, deep, [self._one_layer, self._two_layers]) or deep

    def _one_layer(self, request: Request, to_beat: float) -> Iterator[Candidate]:
        if not self._is_univariate or to_beat <= 1:
            return
        # The estimate counts wiggles that a loose tolerance passes over, and errs high by a few.
        units = 0.0 if self._is_loose(request, 5e-4) else 0.7 * self._pieces(request) - 3

        def build() -> Compiled:
            shallow = self._shallow(request)
            if self._is_polygonal and shallow.units >= to_beat:
                raise OverBudget  # what is piecewise linear stays exact, unless that costs units
            return shallow

        yield Candidate(units, build)

    def _pieces(self, request: Request) -> float:
        if request.tol not in self._estimates:
            self._estimates[request.tol] = estimated_units(request)
        return self._estimates[request.tol]

    def _two_layers(self, request: Request, to_beat: float) -> Iterator[Candidate]:
        if not self._is_univariate or request.depth == 1 or to_beat <= _FEWEST_IN_TWO_LAYERS:
            return
        pieces = self._pieces(request)
        units = 2 * math.sqrt(2 * 0.8 * pieces) - 1
        if pieces <= _MOST_PIECES and units <= 2 * (request.width or math.inf):
            yield Candidate(units, partial(self._deep.polylines, request, pieces, to_beat))

    def _within(self, request: Request, free: Compiled) -> Compiled | None:
        """A network within the limits, given the best one without."""
        if request.admits(free.depth, free.width):
            return free
        found, width = [], request.width
        if self._is_polygonal or not self._is_univariate or request.depth != 1:
            with suppress(OverBudget):
                found.append(self._low_rank.outright(request) or self._deep(request))
        known = found[0] if found else None
        two = smallest(request, known, [self._two_layers])
        if two and two is not known and two.depth == 2:
            found.append(two)
        # One layer takes about 1/√(relative error) units, so it is tried only where it may fit.
        elif self._is_univariate and (
            not found or self._is_loose(request, 0.1 / found[0].units ** 2)
        ):
            with suppress(TooTight, UnreachableError, UndecidedError):
                if width is None or self._is_loose(request, 0.01 / width**2):
                    found.append(self._shallow(request))
        fitting = [each for each in found if request.admits(each.depth, each.width)]
        best = min(fitting, key=partial(cost, request), default=None)
        if best is None or not request.is_trial:
            best = smallest(request, best, self._constructions)
        if best is None and width:
            with suppress(OverBudget):
                return self._narrow(request)
        return best

    def _shallowest(self, request: Request, free: Compiled, best: Compiled) -> Compiled:
        """Bisect for the least depth that is met, starting from `best`."""
        failed = 0
        while best.depth > failed + 1:
            depth = _between(failed, best.depth)
            request.progress(f"trying depth {depth:,}")
            if found := self._within(replace(request, depth=depth), free):
                best = found
            else:
                failed = depth
        return best

    def _least(
        self, request: Request, limit: Literal["depth", "width"], free: Compiled, known: Compiled
    ) -> int:
        """A `limit` under which the request is met. Of large networks, few are tried."""
        failed, met = getattr(request, limit), getattr(known, limit)
        is_estimated = limit == "depth" and self._is_planned
        trials = max(_ADVICE // max(free.units, 1), 1 if is_estimated else 2)
        most = max(_ADVICE, _BLOAT * free.units)
        while trials and met > failed + 1:
            changes: dict[str, Any] = {limit: (size := _between(failed, met))}
            # A large network is slow to build, and slower still at a depth that bloats it.
            if is_estimated and free.units > _QUICK and self._deep.units_at(request, size) > most:
                failed = size
                continue
            trials -= 1
            if self._within(_trial(request, f"{limit} {size:,}", **changes), free):
                met = size
            else:
                failed = size
        return int(met)

    def _nearest(self, request: Request, free: Compiled) -> str:
        """Budgets near the request's that were really met."""
        budgets, self._narrow.is_brief = [], True
        if request.depth and (known := self._within(replace(request, depth=None), free)):
            budgets.append(request.limits(depth=self._least(request, "depth", free, known)))
        if request.width and (known := self._within(replace(request, width=None), free)):
            budgets.append(request.limits(width=self._least(request, "width", free, known)))
        return (
            f"no network within {request.limits()} was found at this tolerance"
            f"{self._why_too_narrow(request)}; the nearest budget found that can be met is "
            f"{', or '.join(budgets) or request.limits(free.depth, free.width)}"
        )

    def _why_too_narrow(self, request: Request) -> str:
        width, least = request.width, self._narrow.least_width
        reason = below_minimal(request)
        if reason or width is None or request.depth:
            return reason
        if width < least:
            return f": the narrowest construction takes {least}, a unit for each input and output"
        return ": so narrow a network would be too deep to find, or to round, within the limits"


def _between(failed: int, met: int) -> int:
    return max(failed + 1, math.isqrt(max(failed, 1) * met))


def _trial(request: Request, words: str, **changes: Any) -> Request:
    """A changed request that tests advice. Its progress says so."""

    def progress(step: str) -> None:
        request.progress(f"not met; trying {words}: {step}")

    progress("planning the network")
    return replace(request, is_trial=True, progress=progress, **changes)


def _best_tolerance(path: Path, request: Request, hint: float) -> Unmet:
    """The failure, with a tolerance of two digits that does compile.

    Large networks are slow to find near the limit that rounding sets, so the search starts above
    that. While they are small, it goes on to within a factor 2 of a tolerance that fails.
    """
    share, largest = request.share, request.largest / request.share
    failed, met, units = max(request.tol / share, TINY), math.inf, 0
    hint, start = hint / share, largest * float(np.finfo(request.dtype).eps) ** (2 / 3)
    floor, loosest = request.advisable()
    failed = max(failed, floor)
    for _ in range(16):
        if met <= 2 * failed or units > _QUICK or failed > min(max(largest, 1.0), loosest / 2):
            break
        hint = hint if math.isfinite(hint) else 0.0
        if met < math.inf:
            trial = math.sqrt(max(failed, min(hint, met) / 4)) * math.sqrt(met)
        else:
            trial = min(max(hint, start, 16 * failed), 0.85 * loosest)
        trial = float(f"{trial * 1.05:.1e}")
        try:
            units = path(_trial(request, f"a tolerance of {trial:g}", tol=trial * share)).units
            met = trial
        except TooTight as failure:
            failed, hint = trial, failure.floor / share
        except (UnreachableError, TooDense):
            failed = trial
        except UndecidedError:  # slow, and no sign that a larger tolerance would help
            break
    return Unmet(request.dtype, met if met < math.inf else None, is_least=met <= 2 * failed)
