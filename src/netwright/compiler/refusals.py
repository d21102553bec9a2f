"""Why `compile` found no network, in terms of the request as the user made it.

The paths below `compile` work on shifted formulas and on shares of the tolerance, so they raise
`Unmet` and leave the words to this module. The causes are read off samples: they choose the advice,
and enter no bound.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from netwright.compiler.request import Request
from netwright.compiler.result import Unmet, rounding_remedy
from netwright.compiler.search import attempt
from netwright.errors import UnreachableError
from netwright.formula.definedness import at_point
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr, walk
from netwright.formula.ranges import NoPoint, Ranges
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

_HEADROOM = 1024  # the factor that the constructions keep free below the largest float, at most
_ORDINARY = 2.0**-40  # of the formula's size; an enclosure this wide has lost few digits
_CLEARANCES = (1e-100, 1e-30, 1e-12)  # distances from 0 to try for an end of a range


@dataclass(frozen=True)
class Obstacle:
    """Something about a formula on its box that the dtype cannot follow, within `floor`."""

    cause: str
    remedy: str
    floor: float = 0.0


@quiet
def refusal(failure: Unmet, request: Request, found: Obstacle | None) -> UnreachableError:
    """The error for `failure`. `request` is the user's, and has no roots if it is sampled."""
    name, best, limits = request.dtype.name, failure.best, request.limits()
    units = "" if request.activation == "relu" else f" with {request.activation} units"
    asked = f"a tolerance of {_listed(request.proportions or [request.tol])}"
    if request.rtol:
        asked = f"a relative tolerance of {request.rtol:g}"
    failed = f"{asked} was not proved{units} in {name}, rounding included"
    looser = (
        ""
        if best is None
        else f", or raise the tolerance: {_reach(best, failure.is_least, request)}"
    )
    if found:
        if best is None or not best < _useful(request):
            looser = ""
        return UnreachableError(f"{failed}: {found.cause}; {found.remedy}{looser}")
    if failure.overflows:
        return UnreachableError(
            f"the formula, or a step on the way to it, is past the range of {name} on this box; "
            "shrink the box or rescale its variables"
        )
    if best is not None:
        return UnreachableError(f"{failed}; {rounding_remedy(request.dtype)}{looser}")
    remedies = ["shrink the box"]
    if request.dtype == np.float32:
        remedies.append(rounding_remedy(request.dtype))
    if limits:
        remedies.append(f"allow more than {limits}")
    if units:
        remedies.append("use ReLU units")
    return UnreachableError(
        f"{failed}, nor was any larger one that was tried; {', or '.join(remedies)}"
    )


@quiet
def advisable(request: Request) -> tuple[float, float]:
    """The tolerances that an obstacle leaves possible, and that `refusal` would quote."""
    found = obstacle(replace(request, is_trial=True))
    return (found.floor, _useful(request)) if found else (0.0, math.inf)


def _useful(request: Request) -> float:
    """Any larger tolerance is hardly better than a constant."""
    return max(float(np.ptp(request.ranges.samples(root))) for root in request.roots) / 8


def _listed(tols: Sequence[float]) -> str:
    return ",".join(f"{tol:g}" for tol in tols)


def _reach(best: float, is_least: bool, request: Request) -> str:
    limits, tols = request.limits(), [best]
    is_plain = request.roots and request.activation == "relu" and not request.rtol
    if request.proportions and request.tol:
        # All were raised in proportion, but it may be enough to raise the tightest.
        tols = [max(tol, best) for tol in request.proportions]
        if not (is_plain and attempt(replace(request.with_tols(tols), is_trial=True))):
            tols = request.scaled(best)
    elif is_plain and is_least:
        return (
            f"with these constructions{limits and ' and '}{limits}, the best possible is {best:g}"
        )
    words = _listed(tols)
    met = f"with `tol={words}` it can be met" if request.rtol else f"{words} can be met"
    return met + " without limits on depth and width" * bool(
        limits and request.activation != "relu"
    )


@quiet
def obstacle(request: Request) -> Obstacle | None:
    """The first thing seen that keeps a network of this dtype out of the band, if any."""
    if found := next(_too_large(request), None):
        return found
    for root, tol in zip(request.roots, request.tols, strict=True):
        own = request.with_tols([tol])
        found = _too_steep(root, tol, request) or _too_small(root, own) or _too_uncertain(root, own)
        if found:
            return found
    return None


def _at(ranges: Ranges, sample_index: np.intp) -> str:
    return at_point(ranges.variables, ranges.points[:, sample_index], ranges)


def _too_large(request: Request) -> Iterator[Obstacle]:
    ranges, name = request.ranges, request.dtype.name
    largest = float(np.finfo(request.dtype).max)
    safe = 10.0 ** np.floor(np.log10(largest / _HEADROOM))
    wider = ', or use `dtype="float64"`' * (request.dtype == np.float32)
    subjects = {node: node.name for node in ranges.variables}
    subjects |= dict.fromkeys(request.roots, "the formula")
    for node, subject in subjects.items():
        sizes = np.nan_to_num(abs(ranges.samples(node)), nan=0.0, posinf=np.inf)
        if (size := float(sizes.max())) > largest / _HEADROOM:
            place = _at(ranges, sizes.argmax()) * (node in request.roots)
            cause = f"{subject} reaches {size:.3g}{place}, too near the end of the range of {name}"
            if size > largest:
                cause = f"{subject} is past the range of {name}{place}"
            if size == np.inf:
                cause = f"the formula, or a step in it, is past the range of {name}{place}"
            yield Obstacle(cause, f"shrink the box or rescale, to stay below {safe:.0e}{wider}")
    for node in walk(request.roots):
        if (past := np.isinf(ranges.samples(node))).any():
            yield Obstacle(
                f"a step on the way to the formula is past the range of {name}"
                f"{_at(ranges, past.argmax())}",
                "shrink the box, or rewrite the formula without that step",
            )


def _too_steep(root: Expr, tol: float, request: Request) -> Obstacle | None:
    """A runtime may flush a subnormal input to zero, so certificates allow for that."""
    ranges, tiny = request.ranges, float(np.finfo(request.dtype).tiny)
    given, values = dict(zip(ranges.variables, ranges.points, strict=True)), ranges.samples(root)
    for variable in ranges.inputs_of(root):
        (lo, hi), here = ranges.box[variable.name], given[variable]
        sign = 1 if hi >= -lo else -1
        there = np.clip(here + sign * tiny, lo, hi)
        changes = abs(sample(root, given | {variable: there}) - values)
        changes[~(changes > tol + request.rtol * abs(values)) | (abs(here) > 2**20 * tiny)] = 0
        if changes[worst := changes.argmax()] > _ORDINARY * request.largest:
            name = variable.name
            remedy = f"keep the range of {name} further from 0"
            is_plain = request.activation == "relu" and not request.rtol
            if is_plain and not request.is_trial and (lo >= 0 or hi <= 0):
                remedy += _range_that_compiles(name, request)
            return Obstacle(
                f"the formula changes by {changes[worst]:.2g} between {name}={here[worst]:.3g} and "
                f"{there[worst]:.3g}, too near 0 for a {request.dtype.name} network to resolve",
                remedy,
                0.0 if request.rtol or request.proportions else float(changes[worst]) / 2,
            )
    return None


def _range_that_compiles(name: str, request: Request) -> str:
    lo, hi = request.ranges.box[name]
    for clearance in _CLEARANCES:
        if float(np.finfo(request.dtype).tiny) < clearance < max(-lo, hi):
            ends = (clearance, hi) if lo >= 0 else (lo, -clearance)
            with suppress(NoPoint):
                ranges = Ranges({**request.ranges.whole, name: ends}, request.ranges.conditions)
                if attempt(replace(request, ranges=ranges, is_trial=True)):
                    return ": {}={!r}:{!r} can be met".format(name, *ends)
    return ""


def _too_small(root: Expr, request: Request) -> Obstacle | None:
    info, sizes = np.finfo(request.dtype), abs(request.ranges.samples(root))
    least = float(info.tiny / info.eps)
    if not (request.rtol and request.tol + request.rtol * sizes.min() < least):
        return None
    return Obstacle(
        f"the formula falls to {sizes.min():.3g}{_at(request.ranges, sizes.argmin())}, too near 0 "
        f"for {request.dtype.name} to keep that many digits",
        "shrink the box, or allow an absolute error there with a larger `tol`",
    )


def _too_uncertain(root: Expr, request: Request) -> Obstacle | None:
    ranges = request.ranges
    given = {v: Interval(row) for v, row in zip(ranges.variables, ranges.points, strict=True)}
    enclosures, values = enclose(root, given), abs(ranges.samples(root))
    widths = np.broadcast_to(enclosures.hi - enclosures.lo, values.shape)
    is_wide = widths > np.maximum(request.tol + request.rtol * values, _ORDINARY * values.max())
    if not is_wide.any():
        return None
    worst = np.where(is_wide, widths, 0).argmax()
    return Obstacle(
        f"as it is written, the formula loses too many digits to rounding{_at(ranges, worst)}",
        "rewrite it, or shrink the box to leave that place out",
    )
