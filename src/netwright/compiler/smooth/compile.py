"""Compile formulas into a bare chain of tanh layers, or of sigmoid layers.

Smooth activations approximate smooth functions with one hidden layer (Venturi, Theorem 1.2), at a
cost exponential in the number of variables. So a formula is first written in functions of one
variable, and each of those gets a few units of one layer.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from netwright.circuit.schedule import Schedule, schedule
from netwright.compiler.algebra import Algebra, SignedRanges
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled, Unmet
from netwright.compiler.smooth.approximant import Unfitted, fit_all
from netwright.compiler.smooth.assembly import assemble
from netwright.compiler.smooth.lowering import MAX_PERIODS, Lowering, Products, is_fast, periods
from netwright.errors import UnreachableError
from netwright.formula.expr import Expr, walk
from netwright.rigor.roundoff import quiet

_MAX_SPLITS = 8
_TRIES = ((0.97, 1.0), (0.5, 16.0), (0.2, 1000.0))  # the gaps' share, and the caution in weights


@quiet
def compile_smooth(request: Request) -> Compiled:
    """Layers whose hidden units all have the request's activation, proved within its tolerance.

    The bounds assume that the runtime's activation is as accurate as `runtime.accuracy` says.

    Raises
    ------
    UnreachableError
        If no network is found that meets the request; the message says what can be met.
    """
    is_finite = all(np.isfinite(request.ranges.samples(root)).all() for root in request.roots)
    if not (is_finite and request.is_in_range):
        raise Unmet(request.dtype, overflows=True)
    builder = _Builder(request)
    built = []
    for compiled in builder.candidates(request.tol):
        built.append(compiled)
        if request.minimize != "depth" and request.admits(compiled.depth, compiled.width):
            return compiled
    if fitting := [each for each in built if request.admits(each.depth, each.width)]:
        return min(fitting, key=lambda each: (each.depth, each.units))
    if built:
        raise UnreachableError(_nearest(built, request))
    if (most := max(periods(node, request.ranges) for node in walk(request.roots))) > MAX_PERIODS:
        raise UnreachableError(
            f"a sine or cosine runs through about {most:,.5g} periods, and the limit for "
            f"{request.activation} units is {MAX_PERIODS:,}; shrink the box, or use ReLU units"
        )
    raise Unmet(request.dtype, builder.reachable())


class _Builder:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._algebra = Algebra(SignedRanges(request.ranges))
        self._roots = self._algebra.simplify(request.roots)
        nodes = walk(self._roots)
        has_products = any(
            node.op == "mul" and len(node.args) > 1 and len(node.variables) > 1 for node in nodes
        )
        has_waves = any(is_fast(node, self._algebra.ranges) for node in nodes)
        self._styles: list[Products] = ["logarithms"]
        if has_products:
            self._styles.append("squares")
        if has_waves or (has_products and (request.depth or request.minimize == "depth")):
            self._styles.append("powers")
        self._floor = math.inf  # the least bound that was proved at a tolerance that it missed

    def candidates(self, tol: float) -> Iterator[Compiled]:
        """Networks within `tol`: the likeliest to be smallest first, and narrower ones last."""
        request, met = self._request, []
        for style in self._styles:
            if compiled := self._build(tol, style, None):
                met.append((style, compiled))
                yield compiled
        for style, widest in met:
            if request.width and widest.width > request.width:
                for abreast in (8, 4, 3, 2, 1):
                    if 2 * abreast < widest.width and (narrow := self._build(tol, style, abreast)):
                        yield narrow

    def reachable(self) -> float | None:
        """A tolerance of one digit that does compile, as the user would give it."""
        request, share = self._request, self._request.share
        failed, largest = request.tol / share, request.largest / share
        for turn in range(12):
            floor = self._floor / share
            hint = floor if floor < 1e3 * failed else failed * 10 ** (1 + turn // 2)
            failed = max(hint, 2 * failed, largest * float(np.finfo(request.dtype).eps) * 100)
            failed, self._floor = float(f"{1.5 * failed:.0e}"), math.inf
            if not math.isfinite(failed):
                break
            if next(self.candidates(failed * share), None):
                return failed
            if failed > largest:
                break
        return None

    def _build(self, tol: float, style: Products, abreast: int | None) -> Compiled | None:
        """A curve that cannot be fitted whole is built from its parts."""
        split: set[Expr] = set()
        with suppress(OverflowError):
            for _ in range(_MAX_SPLITS):
                lowering = Lowering(self._algebra, style, split, tol)
                outputs = [lowering.form(root) for root in self._roots]
                try:
                    return self._realise(schedule(lowering.inputs, outputs, abreast), tol)
                except Unfitted as failure:
                    if failure.curve.node is None or failure.curve.node in split:
                        break
                    split.add(failure.curve.node)
        return None

    def _realise(self, plan: Schedule, tol: float) -> Compiled | None:
        dtype, box = self._request.dtype, self._algebra.ranges.limits
        request = replace(self._request, tol=tol)
        for share, caution in _TRIES:
            noise = 100 * caution * float(np.finfo(dtype).eps)
            fitted = fit_all(plan, share * np.array(request.tols), noise)
            compiled = assemble(box, plan.stages, fitted, self._request.activation, dtype)
            if request.is_met_by(compiled.error_bounds):
                return compiled
            bound = float((compiled.error_bounds * request.weights).max())
            self._floor = min(self._floor, bound)
            if bound > 300 * tol:
                break
        return None


def _nearest(built: list[Compiled], request: Request) -> str:
    def excess(each: Compiled) -> float:
        depth, width = request.depth or math.inf, request.width or math.inf
        return max(each.depth / depth, 1) * max(each.width / width, 1)

    nearest = min(built, key=excess)
    return (
        f"no {request.activation} network within {request.limits()} was found at this tolerance; "
        f"the nearest budget that can be met is {request.limits(nearest.depth, nearest.width)}"
    )
