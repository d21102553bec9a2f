"""Formulas that are two rays from the origin, such as abs(x): exact even where they are zero."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netwright.compiler.band import Band
from netwright.compiler.result import Compiled
from netwright.compiler.search import Request
from netwright.compiler.shallow_hinges import rounded_up
from netwright.formula.evaluate import enclose
from netwright.formula.expr import ZERO, Expr
from netwright.network.network import Layer
from netwright.rigor.interval import Interval, quiet, round_up

_NUDGE = 32  # units in the last place by which a one-sided weight is moved


@quiet
def compile_rays(
    request: Request, band: Band, spans: Sequence[Interval]
) -> tuple[Compiled, Band] | None:
    """f(1)·x₊ + f(-1)·(-x)₊ for each root, and a band whose `tol` is raised to cover underflow.

    One term is zero. The other is off by its stored weight, and by rounding input and product.
    For a side, roots must be clear of zero; their weights are then moved by more than that.
    """
    roots, ranges, dtype = request.roots, request.ranges, request.dtype
    if not all(len(root.variables) <= 1 and _scales(root) for root in roots):
        return None
    info, count = np.finfo(dtype), len(ranges.box)
    signs, eps = np.array([1.0, -1.0]), float(info.eps)
    nudge = _NUDGE * eps if band.side else 0.0
    weight, bounds, tol = np.zeros((len(roots), count, 2), dtype), [], band.tol
    for row, (root, span) in enumerate(zip(roots, spans, strict=True)):
        slope = enclose(root, dict.fromkeys(ranges.variables, Interval(signs)))
        if band.side:
            slope = slope * (1 + nudge * band.side.sign * (1 if span.lo > 0 else -1))
        if not max(slope.magnitude.max(), span.magnitude) < float(info.max) / 16:
            return None
        column = ranges.variables.index((ranges.inputs_of(root) or ranges.variables)[0])
        weight[row, column] = stored = slope.middle.astype(dtype)
        slips = (slope - Interval(stored)).magnitude
        share = round_up(2 * float(np.where(slips > 0, slips / slope.clearance, 0).max()) + 3 * eps)
        underflow = 8 * float(info.tiny) * (float(slope.magnitude.max()) + 1)
        if not underflow < eps * span.clearance:  # otherwise it is inside `share`
            if band.side:
                return None
            tol = max(tol, float(f"1e{math.ceil(math.log10(underflow))}"))
        is_normal = ((stored == 0) | (abs(stored) >= info.tiny)).all()
        most = nudge / 2 if band.side else 0.5
        if not (is_normal and share <= most and nudge + 2 * share <= band.rtol):
            return None
        bounds.append(round_up((nudge + 2 * share) * float(span.magnitude) + underflow))
    reach = ranges.limits[:, None] * Interval(signs)
    ends = np.column_stack(
        [-rounded_up(-reach.lo.ravel(), dtype), rounded_up(reach.hi.ravel(), dtype)]
    )
    weight = weight.reshape(len(roots), -1) * (ends[:, 1] > 0)
    used = np.flatnonzero(weight.any(axis=0)) if weight.any() else np.arange(1)
    if len(used) > (request.width or np.inf) or not np.isfinite(ends).all():
        return None
    hidden = np.kron(np.eye(count), signs[:, None])[used] + 0.0
    layers = (
        Layer(hidden.astype(dtype), np.zeros(len(hidden), dtype)),
        Layer(weight[:, used] + 0.0, np.zeros(len(roots), dtype), "identity"),
    )
    # A subnormal input may be flushed to zero.
    ends = np.where(abs(ends) < info.tiny, np.array([-1, 1]) * float(info.tiny) * (ends != 0), ends)
    return Compiled(layers, tuple(bounds), (ends[used] + 0.0,)), replace(band, tol=tol)


def _scales(node: Expr) -> bool:
    """Whether f(c·x) = c·f(x) for all c >= 0, by its form."""
    if node.op == "mul":
        varying = [(arg, power) for arg, power in node.terms if arg.variables]
        return len(varying) == 1 and varying[0][1] == 1 and _scales(varying[0][0])
    if node.op in ("add", "abs", "max"):
        return all(map(_scales, node.args))
    return node.op == "var" or node is ZERO
