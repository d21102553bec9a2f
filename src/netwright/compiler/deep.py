"""The deep compiler: plan, share the error, build, prove; and try again where the proof fails."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from netwright.compiler.algebra import Algebra
from netwright.compiler.budget import Budget, sampled_values
from netwright.compiler.construction import Construction, construct
from netwright.compiler.gadgets.base import Gadget, Style, Unbuildable
from netwright.compiler.planner import Planner
from netwright.compiler.proof import Prover, input_stray
from netwright.compiler.result import Compiled, TooTight
from netwright.compiler.signed_ranges import SignedRanges
from netwright.errors import UnreachableError
from netwright.formula.expr import Expr
from netwright.formula.interval import Interval
from netwright.formula.ranges import Ranges
from netwright.network.rounding import half_ulp

_ATTEMPTS = 8
_REPLANS = 3
_MAX_BYTES = 2**31


class _Noisy(TooTight):
    """One plan rounds too much, above all in the gadget `culprit`."""

    def __init__(self, floor: float, culprit: Gadget | None) -> None:
        super().__init__(floor)
        self.culprit = culprit


def compile_deep(
    roots: list[Expr], ranges: Ranges, tol: float, dtype: np.dtype[Any], layer_price: float = 0.0
) -> Compiled:
    """A proved network for the formulas `roots`, with one more layer priced in units."""
    ranges = SignedRanges(ranges.box)
    algebra = Algebra(ranges)
    roots = algebra.simplify(roots)
    banned: set[Hashable] = set()
    planner = Planner(algebra, banned, layer_price)
    hints: list[float] = []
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
        except _Noisy as failure:
            hints.append(failure.floor)
            if len(hints) == _REPLANS or not failure.culprit or failure.culprit.is_exact:
                break
            banned.add(failure.culprit.label)
            planner = Planner(algebra, banned, layer_price)
            continue
        assembly = built.assembly
        if assembly.dense_bytes > _MAX_BYTES:
            raise UnreachableError(
                f"the network's {sum(assembly.widths):,} units need more than the 2 GiB of "
                "weights that an ONNX file holds; raise the tolerance or split the formula"
            )
        return Compiled(assembly.layers(), bounds, assembly.unit_bounds())
    raise TooTight(min(hints, default=4 * tol))


def _realise(
    plan: list[Gadget],
    roots: list[Expr],
    ranges: Ranges,
    tol: float,
    dtype: np.dtype[Any],
    style: Style,
) -> tuple[Construction, tuple[float, ...]]:
    """Rounding is known only once a network is laid out, so each attempt informs the next."""
    prover = Prover(plan, roots, ranges)
    values = sampled = sampled_values(plan, ranges)
    at_inputs = {v: float(input_stray(ranges.of(v), dtype)) for v in ranges.variables}
    fixed, aim, caution, reached = at_inputs, 0.985 * tol, 1.0, math.inf
    for attempt in range(_ATTEMPTS):
        for gadget in plan:
            gadget.forget()
        budget = Budget(plan, roots, ranges, values, aim, fixed)
        built = construct(plan, roots, ranges, budget, style, dtype, caution)
        culprit = next((s.gadget for s in built.steps if not math.isfinite(s.noise)), None)
        if culprit:
            if style.precise:
                break
            style = replace(style, precise=True)
            continue
        fixed = at_inputs | _rounding(built, roots)
        informed = Budget(plan, roots, ranges, values, aim, fixed)
        rounding = informed.rounding
        culprit = max(plan, key=lambda gadget: informed.blame.get(gadget.node, 0.0), default=None)
        if rounding > tol * (1.1 if style.precise else 300):
            raise _Noisy(min(reached, rounding * (1.5 if style.precise else 0.03)), culprit)
        verdict = prover.prove(built, tol)
        bound = max(verdict.bounds)

        if verdict.overreach <= 1:
            if bound <= tol:
                return built, verdict.bounds
            reached = min(reached, bound)
        elif attempt:
            caution *= min(2 * verdict.overreach, 100.0)

        values = {n: Interval.concatenate([v, verdict.hardest[n]]) for n, v in sampled.items()}
        if rounding > 0.6 * tol and not style.precise:
            style = replace(style, precise=True)
            fixed = {node: error / 4 for node, error in fixed.items()} | at_inputs
        elif attempt:
            aim *= max(0.97 / max(bound / tol, verdict.overreach), 0.1)
    raise _Noisy(min(reached, 4 * tol), culprit)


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
