"""Formulas that are two rays from the origin, such as abs(x): exact even where they are zero."""

import math
from dataclasses import replace

import numpy as np

from netwright.compiler.band import Band
from netwright.compiler.result import Compiled
from netwright.compiler.search import Request
from netwright.compiler.shallow_hinges import rounded_up
from netwright.formula.evaluate import enclose
from netwright.formula.expr import ZERO, Expr
from netwright.formula.interval import Interval, quiet, round_up
from netwright.network.network import Layer


@quiet
def compile_rays(request: Request, band: Band) -> tuple[Compiled, Band] | None:
    """f(1)·x₊ + f(-1)·(-x)₊ for each root, and a band whose `tol` covers underflow alone.

    One term is zero. The other is off by its stored weight, and by rounding input and product.
    """
    roots, ranges, dtype = request.roots, request.ranges, request.dtype
    if band.side or not all(len(root.variables) <= 1 and _scales(root) for root in roots):
        return None
    info, count = np.finfo(dtype), len(ranges.box)
    signs = np.array([1.0, -1.0])
    slopes = [enclose(f, dict.fromkeys(ranges.variables, Interval(signs))) for f in roots]
    weight, bounds = np.zeros((len(roots), count, 2), dtype), []
    largest = max(float(slope.magnitude.max()) for slope in slopes)
    if not largest < float(info.max) / 16:
        return None
    underflow = float(f"1e{math.ceil(math.log10(8 * float(info.tiny) * (largest + 1)))}")
    for row, (root, slope) in enumerate(zip(roots, slopes, strict=True)):
        column = ranges.variables.index((ranges.inputs_of(root) or ranges.variables)[0])
        weight[row, column] = stored = slope.middle.astype(dtype)
        slips = (slope - Interval(stored)).magnitude
        share = round_up(2 * float(np.where(slips > 0, slips / slope.clearance, 0).max()))
        share += 2 * float(info.eps)
        size = float(ranges.of(root).magnitude)
        is_normal = ((stored == 0) | ((info.tiny <= abs(stored)) & np.isfinite(stored))).all()
        if not (is_normal and share <= band.rtol and size < float(info.max) / 4):
            return None
        bounds.append(round_up(share * size + underflow))
    weight = weight.reshape(len(roots), -1)
    used = np.flatnonzero(weight.any(axis=0)) if weight.any() else np.arange(1)
    hidden = np.kron(np.eye(count), signs[:, None])[used] + 0.0
    reach = (ranges.limits[:, None] * Interval(signs)).hull(Interval(0.0))
    ends = np.column_stack(
        [-rounded_up(-reach.lo.ravel(), dtype), rounded_up(reach.hi.ravel(), dtype)]
    )
    if len(used) > (request.width or np.inf) or not np.isfinite(ends).all():
        return None
    layers = (
        Layer(hidden.astype(dtype), np.zeros(len(hidden), dtype)),
        Layer(weight[:, used], np.zeros(len(roots), dtype), "identity"),
    )
    return Compiled(layers, tuple(bounds), (ends[used] + 0.0,)), replace(band, tol=underflow)


def _scales(node: Expr) -> bool:
    """Whether f(c·x) = c·f(x) for all c >= 0, by its form."""
    if node.op == "mul":
        varying = [(arg, power) for arg, power in node.terms if arg.variables]
        return len(varying) == 1 and varying[0][1] == 1 and _scales(varying[0][0])
    if node.op in ("add", "abs", "max"):
        return all(map(_scales, node.args))
    return node.op == "var" or node is ZERO
