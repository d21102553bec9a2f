"""The deep compiler: plan, share the error, build, prove; and try again where the proof fails."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from netwright.compiler.algebra import Algebra
from netwright.compiler.budget import Budget
from netwright.compiler.construction import Construction, construct
from netwright.compiler.gadgets.base import Gadget, Style, Unbuildable
from netwright.compiler.planner import Planner
from netwright.compiler.proof import input_strays, prove
from netwright.compiler.result import Compiled, TooTight
from netwright.compiler.signed_ranges import SignedRanges
from netwright.errors import UnreachableError
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.network.rounding import half_ulp

_ATTEMPTS = 8
_MAX_BYTES = 2**31


def compile_deep(
    roots: list[Expr], ranges: Ranges, tol: float, dtype: np.dtype[Any], layer_price: float = 0.0
) -> Compiled:
    """A proved network for the formulas `roots`, with one more layer priced in units."""
    ranges = SignedRanges(ranges.box)
    algebra = Algebra(ranges)
    roots = algebra.simplify(roots)
    banned: set[Hashable] = set()
    planner = Planner(algebra, banned, layer_price)
    floor = 8 * max(float(half_ulp(abs(ranges.samples(r)).max(), dtype)) for r in roots)
    for _ in range(_ATTEMPTS):
        plan = planner.plan(roots, max(tol, floor) / 4)
        if plan is None:
            break
        if tol < floor and not all(gadget.is_exact for gadget in plan):
            raise TooTight(4 * floor)
        try:
            built, bounds = _realise(plan, roots, ranges, tol, dtype, Style(layer_price))
        except Unbuildable as failure:
            banned.add(failure.gadget.label)
            planner = Planner(algebra, banned, layer_price)
            continue
        assembly = built.assembly
        if assembly.dense_bytes > _MAX_BYTES:
            raise UnreachableError(
                f"the network's {sum(assembly.widths):,} units need more than the 2 GiB of "
                "weights that an ONNX file holds; raise the tolerance or split the formula"
            )
        return Compiled(assembly.layers(), bounds, assembly.unit_bounds())
    raise TooTight(4 * tol)


def _realise(
    plan: list[Gadget],
    roots: list[Expr],
    ranges: Ranges,
    tol: float,
    dtype: np.dtype[Any],
    style: Style,
) -> tuple[Construction, tuple[float, ...]]:
    """Rounding is known only once a network is laid out, so each attempt informs the next."""
    points, aim, caution = ranges.points, 0.985 * tol, 1.0
    whole = {v: ranges.limits[i] for i, v in enumerate(ranges.variables)}
    at_inputs = {v: float(stray) for v, stray in input_strays(whole, dtype).items()}
    fixed, reached = at_inputs, math.inf
    for attempt in range(_ATTEMPTS):
        for gadget in plan:
            gadget.forget()
        budget = Budget(plan, roots, ranges, points, aim, fixed)
        built = construct(plan, roots, ranges, budget, style, dtype, caution)
        if not all(math.isfinite(step.noise) for step in built.steps):
            if style.precise:
                break
            style = replace(style, precise=True)
            continue
        verdict = prove(built, roots, ranges, tol)
        bound = max(verdict.bounds)
        DEBUG and print(
            "attempt",
            attempt,
            style,
            sum(built.assembly.widths),
            bound / tol,
            verdict.overreach,
            budget.rounding / tol,
        )
        if verdict.overreach <= 1:
            if bound <= tol:
                return built, verdict.bounds
            reached = min(reached, bound)
        else:
            caution *= min(2 * verdict.overreach, 100.0)

        fixed = at_inputs | _rounding(built, roots)
        points = np.hstack([points, verdict.suspects])
        expected = Budget(plan, roots, ranges, points, aim, fixed)
        if expected.rounding > 0.5 * tol and not style.precise:
            style = replace(style, precise=True)
            fixed = {node: error / 4 for node, error in fixed.items()} | at_inputs
        elif attempt and (expected.rounding > 1.5 * tol or all(g.is_exact for g in plan)):
            raise TooTight(min(reached, 1.5 * expected.rounding))
        elif bound > tol and (attempt or expected.rounding < 0.02 * tol):
            aim *= max(0.95 * tol / bound, 0.02)
        elif verdict.overreach > 1 and attempt:
            aim /= min(2 * verdict.overreach, 100.0)
    raise TooTight(min(reached, 4 * tol))


DEBUG = False


def _rounding(built: Construction, roots: list[Expr]) -> dict[Expr, float]:
    """The error at each node that no allowance changes, with a little to spare."""
    errors = {s.gadget.node: s.noise + s.error * s.gadget.is_exact for s in built.steps}
    for step in built.steps:
        for arg, operand in zip(step.gadget.args, step.operands, strict=True):
            if operand.slip:
                errors[arg] = errors.get(arg, 0.0) + operand.slip
    for root, error in zip(roots, built.assembly.output_errors.tolist(), strict=True):
        errors[root] = errors.get(root, 0.0) + error
    return {node: 1.1 * error for node, error in errors.items() if node.op != "var"}
