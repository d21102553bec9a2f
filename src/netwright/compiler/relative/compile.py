"""Choose the smallest network that is proved inside a relative band."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from netwright.compiler.band import Band, signed_range
from netwright.compiler.narrow.compile import below_minimal
from netwright.compiler.options import budget_flags, rounding_remedy
from netwright.compiler.relative.decoding import compile_decoded
from netwright.compiler.relative.pieces import compile_pieces
from netwright.compiler.relative.rays import compile_rays
from netwright.compiler.result import Compiled, Unmet
from netwright.compiler.search import Request
from netwright.compiler.sides import Builder, attempt_sided, compile_sided
from netwright.errors import UnreachableError
from netwright.rigor.interval import Interval

_WIDE = 100  # a band that varies less than this is nearly as cheap to meet at its narrowest
_DECODER = 30  # units; a code and its decoder take about this many at least


def compile_relative(
    request: Request, band: Band, texts: Sequence[str], smooth: Builder | None
) -> tuple[Compiled, Band]:
    """A network, and the band that it is proved inside. `request.tol` is not used.

    `smooth` builds with another activation than ReLU, to an absolute tolerance.
    """
    spans = [signed_range(root, request.ranges) for root in request.roots]
    # Unused inputs count too: one that overflows turns its zero weights into NaN.
    sizes = [request.ranges.limits.magnitude.max(), *(span.magnitude for span in spans)]
    if not all(size <= np.finfo(request.dtype).max for size in sizes):
        raise Unmet(request.dtype, overflows=True)
    exact = None if smooth else compile_rays(request, band, spans)
    if exact and (exact[1] == band or (band.tol == 0 and not all(s.clearance for s in spans))):
        return exact
    for text, span in zip(texts, spans, strict=True):
        if not band.allowed(span).lo > 0:
            wider = ", raise --width" * bool(below_minimal(request.roots, request.width))
            raise UnreachableError(
                f"{text:.60} is zero on the box, or is not proved clear of zero, and there --rtol "
                f"allows no error at all; add --tol T to allow T + rtol*|f|{wider}, or shrink the "
                "box"
            )
    if smooth:
        return compile_sided(replace(request, tol=_narrowest(band, spans)), band.side, smooth), band
    if found := _smallest(request, band, spans):
        return found, band
    raise _refusal(request, band, spans)


def _narrowest(band: Band, spans: Sequence[Interval]) -> float:
    return min(float(band.allowed(span).lo) for span in spans)


def _smallest(
    request: Request, band: Band, spans: Sequence[Interval], *, decode: bool = True
) -> Compiled | None:
    def cost(each: Compiled) -> tuple[int, ...]:
        first = {"units": 0, "switching": each.switching, "depth": each.depth}[request.minimize]
        return first, each.units, each.depth

    narrowest = _narrowest(band, spans)
    found = [attempt_sided(replace(request, tol=narrowest), band.side)]
    is_wide = any(band.allowed(span).hi > _WIDE * narrowest for span in spans)
    is_large = all(each and each.units > _DECODER for each in found)
    if decode and (not any(found) or (is_wide and is_large)):
        found.append(compile_decoded(request, band, spans))
    most = request.width or math.inf
    if request.minimize != "depth":
        most = min([most, *(each.units for each in found if each)])
    with suppress(UnreachableError):
        found.append(compile_pieces(request, band, spans, most))
    fitting = (each for each in found if each and each.width <= (request.width or math.inf))
    return min(fitting, key=cost, default=None)


def _refusal(request: Request, band: Band, spans: Sequence[Interval]) -> UnreachableError:
    """What failed, and a request near it that was really met."""
    name = request.dtype.name
    failed = f"a relative tolerance of {band.rtol:g} was not proved in {name}, rounding included"
    if limits := budget_flags(request.depth, request.width):
        failed += f", within {limits}"
        if free := _smallest(replace(request, depth=None, width=None), band, spans):
            return UnreachableError(
                f"{failed}{below_minimal(request.roots, request.width)}; "
                f"--depth {max(free.depth, 1)} --width {max(free.width, 1)} can be met"
            )
    remedy = rounding_remedy(request.dtype)
    first = max(math.floor(math.log10(band.rtol)) + 1, np.finfo(request.dtype).precision * -1)
    # A code that fails is slow to fail, so it comes last, and not for a sum that rounding swamps.
    eps = float(np.finfo(request.dtype).eps)
    is_swamped = any(
        root.op == "add" and len(root.args) > 1 and span.clearance < eps * span.magnitude
        for root, span in zip(request.roots, spans, strict=True)
    )
    for decode, power in product((False, True), range(first, 0)):
        if decode and (is_swamped or power not in (first, -2)):
            continue
        if _smallest(request, replace(band, rtol=float(f"1e{power}")), spans, decode=decode):
            return UnreachableError(
                f"{failed}; 1e{power} is. Raise --rtol, give a larger --tol, or {remedy}"
            )
    return Unmet(request.dtype)
