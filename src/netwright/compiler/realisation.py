"""Turn one plan into a proved network: share the error, build, prove, and try again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netwright.circuit.assembly import Assembly
from netwright.compiler.budget import Budget, sampled_values
from netwright.compiler.construction import Construction, construct
from netwright.compiler.gadgets.base import Gadget
from netwright.compiler.proof import Prover, input_stray
from netwright.compiler.result import OverBudget, TooTight
from netwright.compiler.style import Style
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval

_ATTEMPTS = 8


class Noisy(TooTight):
    """One plan rounds too much, above all in the gadget `culprit`."""

    def __init__(self, floor: float, culprit: Gadget | None) -> None:
        super().__init__(floor)
        self.culprit = culprit


@dataclass(frozen=True)
class Proved:
    assembly: Assembly
    bounds: tuple[float, ...]


def realise(
    plan: list[Gadget],
    roots: list[Expr],
    ranges: Ranges,
    tol: float,
    dtype: np.dtype[Any],
    styles: Mapping[Expr, Style],
    depth: int | None,
    width: int | None,
) -> Proved:
    """Rounding is known only once a network is laid out, so each attempt informs the next."""
    prover = Prover(plan, roots, ranges)
    values = sampled = sampled_values(plan, ranges)
    at_inputs = {v: float(input_stray(ranges.of(v), dtype)) for v in ranges.variables}
    fixed, aim, caution, reached = at_inputs, 0.995 * tol, 1.0, math.inf
    precise = False
    for attempt in range(_ATTEMPTS):
        styles = {node: replace(style, precise=precise) for node, style in styles.items()}
        for gadget in plan:
            gadget.forget()
        budget = Budget(plan, roots, ranges, values, aim, fixed, styles)
        built = construct(plan, roots, ranges, budget, styles, width, dtype, caution)
        widths = built.assembly.widths
        if len(widths) > (depth or math.inf) or max(widths, default=0) > (width or math.inf):
            raise OverBudget(max(widths))
        culprit = next((s.gadget for s in built.steps if not math.isfinite(s.noise)), None)
        if culprit:
            if precise:
                break
            precise = True
            continue
        fixed = at_inputs | _rounding(built, roots)
        informed = Budget(plan, roots, ranges, values, aim, fixed, styles)
        rounding = informed.rounding
        culprit = max(plan, key=lambda gadget: informed.blame.get(gadget.node, 0.0), default=None)
        if rounding > tol * (1.1 if precise else 300):
            raise Noisy(min(reached, rounding * (1.5 if precise else 0.03)), culprit)
        verdict = prover.prove(built, tol)
        bound = max(verdict.bounds)
        if verdict.overreach <= 1:
            if bound <= tol:
                return Proved(built.assembly, verdict.bounds)
            reached = min(reached, bound)
        elif attempt:
            caution *= min(2 * verdict.overreach, 100.0)

        values = {n: Interval.concatenate([v, verdict.hardest[n]]) for n, v in sampled.items()}
        if rounding > 0.6 * tol and not precise:
            precise = True
            hope = min(0.25, 0.3 * tol / rounding)
            fixed = {node: error * hope for node, error in fixed.items()} | at_inputs
        elif attempt:
            aim *= max(0.97 / max(bound / tol, verdict.overreach), 0.1)
    raise Noisy(min(reached, 4 * tol), culprit)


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
