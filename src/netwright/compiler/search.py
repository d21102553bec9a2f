"""Choose among the compiler's paths; where none meets the request, find what can be met."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netwright.compiler.deep import compile_deep
from netwright.compiler.result import Compiled, TooTight
from netwright.compiler.shallow import compile_shallow
from netwright.errors import UnreachableError
from netwright.formula.expr import Expr, walk
from netwright.formula.ranges import Ranges

_LAYER_PRICES = (0.0, 2.0, 6.0, 20.0, 100.0, 1000.0)


@dataclass(frozen=True)
class Request:
    roots: list[Expr]
    ranges: Ranges
    tol: float
    dtype: np.dtype[Any]
    depth: int | None

    @property
    def is_univariate(self) -> bool:
        return all(len(root.variables) <= 1 for root in self.roots)


def search(request: Request) -> Compiled:
    name = request.dtype.name
    too_large = UnreachableError(
        f"the formula, or a step on the way to it, is past the range of {name} on this box; "
        "shrink the box or rescale its variables"
    )
    largest = max(float(abs(request.ranges.samples(root)).max()) for root in request.roots)
    if not max(largest, request.ranges.limits.magnitude.max()) <= np.finfo(request.dtype).max:
        raise too_large
    try:
        try:
            return _attempt(request)
        except TooTight as failure:
            best = _best_tolerance(request, failure.floor, largest)
    except OverflowError:
        raise too_large from None
    remedy = "use --dtype float64" if name == "float32" else "shrink the box"
    reach = (
        "no tolerance was found that can be" if best is None else f"the best possible is {best:g}"
    )
    raise UnreachableError(
        f"a tolerance of {request.tol:g} cannot be proved in {name}, rounding included; "
        f"{reach}. Raise the tolerance, or {remedy}"
    )


def _attempt(request: Request) -> Compiled:
    roots, ranges, tol, dtype = request.roots, request.ranges, request.tol, request.dtype
    if request.is_univariate and request.depth == 1 and not all(map(_is_polygonal, roots)):
        return compile_shallow(roots, ranges, tol, dtype)
    depths = []
    try:
        for price in _LAYER_PRICES:
            compiled = compile_deep(roots, ranges, tol, dtype, price)
            depths.append(len(compiled.layers) - 1)
            if request.depth is None or depths[-1] <= request.depth:
                return compiled
    except TooTight as failure:
        if not depths and not (request.is_univariate and _may_be_shallow(request)):
            raise
        if not depths:
            try:
                return compile_shallow(roots, ranges, tol, dtype)
            except UnreachableError:
                raise failure from None
    if request.is_univariate:
        return compile_shallow(roots, ranges, tol, dtype)
    raise UnreachableError(
        f"no network of depth {request.depth} was found; the least depth that was is {min(depths)}"
    )


def _may_be_shallow(request: Request) -> bool:
    """Whether one layer, of about 1/√(relative error) units, is a sensible fallback."""
    return all(request.tol > 1e-9 * np.ptp(request.ranges.samples(r)) for r in request.roots)


def _is_polygonal(root: Expr) -> bool:
    """Whether a formula is piecewise linear as written."""
    return all(
        not node.variables
        or node.op in ("var", "add", "abs", "max")
        or (node.op == "mul" and [p for arg, p in node.terms if arg.variables] == [1])
        for node in walk([root])
    )


def _best_tolerance(request: Request, hint: float, largest: float) -> float | None:
    """A tolerance of two digits that does compile, within a factor 2 of one that does not."""
    failed, met = request.tol, math.inf
    for turn in range(16):
        if met <= 2 * failed or failed > max(largest, 1.0):
            break
        if met < math.inf:
            trial = max(math.sqrt(failed) * math.sqrt(met), met / 2.0**turn)
        else:
            trial = max(hint if math.isfinite(hint) else 0.0, failed * 2.0 ** (turn + 1) / 1.1)
        trial = float(f"{trial * 1.05:.1e}")
        try:
            _attempt(replace(request, tol=trial))
            met = trial
        except TooTight as failure:
            failed, hint = trial, failure.floor
        except UnreachableError:
            failed = trial
    return met if met < math.inf else None
