"""Choose the smallest network that is proved inside a relative band."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from netwright.checker.claim import show_outputs
from netwright.checker.hinges import Polyline
from netwright.checker.untrusted import Rejected
from netwright.compiler.algebra import is_multiple, signed_range
from netwright.compiler.narrow.compile import below_minimal
from netwright.compiler.relative.decoding import compile_decoded
from netwright.compiler.relative.pieces import compile_pieces
from netwright.compiler.request import Path, Request
from netwright.compiler.result import Compiled, Unmet, rounding_remedy
from netwright.compiler.search import attempt
from netwright.compiler.shallow.compile import column_of
from netwright.compiler.sides import compile_sided
from netwright.compiler.witness import Proof, Witness
from netwright.errors import UnreachableError
from netwright.formula.evaluate import enclose
from netwright.formula.expr import ZERO, Expr
from netwright.formula.implicit import is_root
from netwright.network.network import Layer
from netwright.network.rounding import storable
from netwright.rigor.conversion import from_checker
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

_WIDE = 100  # a band that varies less than this is nearly as cheap to meet at its narrowest
_DECODER = 30  # units; a code and its decoder take about this many at least


def compile_relative(request: Request, path: Path) -> Compiled:
    """A network that is proved inside the request's band.

    Units other than ReLU are left to `path`, at the least error that the band allows anywhere.
    """
    spans = [signed_range(root, request.ranges) for root in request.roots]
    # Unused inputs count too: one that overflows turns its zero weights into NaN.
    sizes = [request.ranges.limits.magnitude.max(), *(span.magnitude for span in spans)]
    if not all(size <= np.finfo(request.dtype).max for size in sizes):
        raise Unmet(request.dtype, overflows=True)
    is_relu = request.activation == "relu"
    if is_relu and (exact := compile_rays(request, spans)):
        is_only_way = request.tol == 0 and not all(span.clearance for span in spans)
        if exact.atol <= request.tol or is_only_way:
            return exact
    for text, least in zip(request.texts, _narrowest(request, spans), strict=True):
        if not least > 0:
            wider = ", raise `width`" if below_minimal(request) else ""
            raise UnreachableError(
                f"{text:.60} is zero on the box, or is not proved clear of zero, and there `rtol` "
                f"allows no error at all; add `tol` to allow tol + rtol*|f|{wider}, or shrink the "
                "box"
            )
    if not is_relu:
        return compile_sided(request.absolute(*_narrowest(request, spans)), path)
    if found := _smallest(request, spans):
        return found
    raise _refusal(request, spans)


def _narrowest(request: Request, spans: Sequence[Interval]) -> list[float]:
    """The least error that each output's band allows."""
    return [float(request.of_output(k).allowed(span).lo) for k, span in enumerate(spans)]


def _smallest(
    request: Request, spans: Sequence[Interval], *, decode: bool = True
) -> Compiled | None:
    def cost(each: Compiled) -> tuple[int, ...]:
        first = {"units": 0, "switching": each.switching, "depth": each.depth}[request.minimize]
        return first, each.units, each.depth

    narrowest = _narrowest(request, spans)
    found = [attempt(request.absolute(*narrowest))]
    is_wide = any(request.allowed(s).hi > _WIDE * n for s, n in zip(spans, narrowest, strict=True))
    is_large = all(each and each.units > _DECODER for each in found)
    # A root of several quantities is found to an absolute error, so its code saves nothing.
    is_iterated = all(
        is_root(f) and sum(bool(p.variables) for p in f.args[2:]) > 1 for f in request.roots
    )
    if decode and (not any(found) or (is_wide and is_large and not is_iterated)):
        found.append(compile_decoded(request, spans))
    most = request.width or math.inf
    if request.minimize != "depth":
        most = min([most, *(each.units for each in found if each)])
    with suppress(UnreachableError):
        found.append(compile_pieces(request, spans, most))
    fitting = (each for each in found if each and each.width <= (request.width or math.inf))
    return min(fitting, key=cost, default=None)


def _refusal(request: Request, spans: Sequence[Interval]) -> UnreachableError:
    """What failed, and a request near it that was really met."""
    name = request.dtype.name
    failed = f"a relative tolerance of {request.rtol:g} was not proved in {name}, rounding included"
    if limits := request.limits():
        failed += f", within {limits}"
        if free := _smallest(request.unlimited(), spans):
            return UnreachableError(
                f"{failed}{below_minimal(request)}; "
                f"`depth={max(free.depth, 1)}` `width={max(free.width, 1)}` can be met"
            )
    remedy = rounding_remedy(request.dtype)
    # Networks are slow to find near the limit that rounding sets, so the search starts above that.
    first = max(
        math.floor(math.log10(request.rtol)) + 1, -np.finfo(request.dtype).precision * 3 // 5
    )
    # A code that fails is slow to fail, so it comes last, and not for a sum that rounding swamps.
    eps = float(np.finfo(request.dtype).eps)
    is_swamped = any(
        root.op == "add" and len(root.args) > 1 and span.clearance < eps * span.magnitude
        for root, span in zip(request.roots, spans, strict=True)
    )
    for decode, power in product((False, True), range(first, 0)):
        if decode and (is_swamped or power not in (first, -2)):
            continue
        if _smallest(replace(request, rtol=float(f"1e{power}")), spans, decode=decode):
            return UnreachableError(
                f"{failed}, but 1e{power} is; raise `rtol`, give a larger `tol`, or {remedy}"
            )
    return Unmet(request.dtype)


# Formulas that are two rays from the origin, such as abs(x): exact even where they are zero.

_NUDGE = 32  # units in the last place by which a one-sided weight is moved


@quiet
def compile_rays(request: Request, spans: Sequence[Interval]) -> Compiled | None:
    """f(1)·x₊ + f(-1)·(-x)₊ for each root, with an `atol` that covers underflow.

    For a side, roots must be clear of zero; their weights are then moved by more than they round.
    """
    roots, ranges, dtype, side = request.roots, request.ranges, request.dtype, request.side
    if not all(len(root.variables) <= 1 and _scales(root) for root in roots):
        return None
    count, signs, eps = len(ranges.box), np.array([1.0, -1.0]), float(np.finfo(dtype).eps)
    weight, tol = np.zeros((len(roots), count, 2), dtype), request.tol
    for row, (root, span) in enumerate(zip(roots, spans, strict=True)):
        slopes = (
            enclose(root, dict.fromkeys(ranges.variables, Interval(signs))).broadcast((2,)).middle
        )
        if side:
            slopes = slopes * (1 + _NUDGE * eps * side.sign * (1 if span.lo > 0 else -1))
        weight[row, column_of(root, ranges)] = storable(slopes, dtype)
        underflow = 2 * Polyline.underflow(signs, slopes, dtype)
        if not underflow < eps * span.clearance:  # otherwise it is a small part of the band
            if side or not underflow < math.inf:
                return None
            tol = max(tol, float(f"1e{math.ceil(math.log10(underflow))}"))
    weight = weight.reshape(len(roots), -1) * ((ranges.limits[:, None] * signs).hi.ravel() > 0)
    used = np.flatnonzero(weight.any(axis=0)) if weight.any() else np.arange(1)
    if len(used) > (request.width or np.inf) or not np.isfinite(weight).all():
        return None
    hidden = np.kron(np.eye(count), signs[:, None])[used] + 0.0
    layers = (
        Layer(hidden.astype(dtype), np.zeros(len(hidden), dtype)),
        Layer(weight[:, used] + 0.0, np.zeros(len(roots), dtype), "identity"),
    )
    witness = Witness(ranges, roots)
    proof = Proof(witness, {"hinges": [[column_of(root, ranges), 1, None] for root in roots]})
    dense, nodes = [(each.weight, each.bias) for each in layers], list(map(witness.node, roots))
    try:
        band = [max(tol, each) for each in request.tols], request.rtol
        shown = show_outputs(witness.facts, dense, nodes, band, proof.record)
    except (Rejected, OverflowError):
        return None
    shares = [from_checker(share) for share in shown.shares]
    if not all(float((share - request.shift).magnitude) <= request.reach for share in shares):
        return None
    bounds = tuple(float(error.magnitude) for error in shown.errors)
    unit_bounds = tuple(np.column_stack([each.lo, each.hi]) for each in shown.unit_bounds)
    return Compiled(layers, bounds, unit_bounds, tol, proof)


def _scales(node: Expr) -> bool:
    """Whether f(c·x) = c·f(x) for all c >= 0, by its form."""
    if node.op == "mul":
        return is_multiple(node) and all(_scales(arg) for arg in node.args if arg.variables)
    if node.op == "add":
        return all(map(_scales, node.args))
    if node.operator.branches:
        return all(map(_scales, node.branches))
    return node.op == "var" or node is ZERO
