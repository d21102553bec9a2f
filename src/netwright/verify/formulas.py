"""Is a network within a tolerance of a formula?"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from netwright.arguments import check_count, checked_tolerance, listed_tolerances
from netwright.errors import InputError
from netwright.formula.box import make_box, restricted
from netwright.formula.expr import ONE, add
from netwright.formula.extension.extend import extend
from netwright.formula.parser import Formula, deep_recursion, parse_all
from netwright.formula.ranges import Ranges
from netwright.formula.sources import condition_texts, formula_texts
from netwright.network.network import Network
from netwright.verify.absolute import AbsoluteCheck
from netwright.verify.outcome import DEFAULT_TIMEOUT, Verdict, Verification
from netwright.verify.relative import RelativeCheck
from netwright.verify.request import Clock, box_for, check_request, chosen_outputs
from netwright.verify.witnesses import warm_up

_Check = AbsoluteCheck | RelativeCheck


def check_formula(
    network: Network,
    formula: object,
    domain: Mapping[Any, Any],
    tol: float | Sequence[float],
    *,
    where: object = (),
    output: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
) -> Verification:
    """Prove or refute that |network - formula| ≤ `tol` throughout a domain.

    `formula` is anything that `netwright.compile` takes: one for each output, or one for the
    output numbered `output`, from 0. `domain` gives a range for each input, and `where` conditions
    that cut that box down, as for `compile`. `tol` may be a list, with one for each output.
    """
    clock = Clock(timeout)
    check_request(network, seed)
    tols = [checked_tolerance(each) for each in listed_tolerances(tol)]
    box = box_for(network, domain)
    formulas = parse_all(formula_texts(formula, list(box)), box)
    outputs = chosen_outputs(network, output)
    if len(formulas) != len(outputs):
        raise InputError(
            f"got {len(formulas)} formula(s) for {len(outputs)} output(s); give one for each "
            "output, or one formula and its number with `output`, counting from 0"
        )
    check_count(len(tols), len(network.outputs))
    claims = [(k, each, tols[k % len(tols)]) for k, each in zip(outputs, formulas, strict=True)]
    ranges = restricted(box, condition_texts(where, list(box)))
    return _check_all(network, claims, ranges, clock, seed, is_certified=False)


def search_certificate(
    network: Network, outputs: list[int], clock: Clock, seed: int
) -> Verification:
    """Judge the error bounds, side and relative error of some outputs, without the proof."""
    claim = network.certificate
    assert claim is not None
    box = make_box(claim.domain)
    claims = [(k, Formula.parse(claim.formulas[k], box), claim.error_bounds[k]) for k in outputs]
    return _check_all(network, claims, restricted(box, claim.where), clock, seed, is_certified=True)


def _check_all(
    network: Network,
    claims: list[tuple[int, Formula, float]],
    ranges: Ranges,
    clock: Clock,
    seed: int,
    *,
    is_certified: bool,
) -> Verification:
    """Every output is searched for a counterexample before any is proved."""
    with deep_recursion(), np.errstate(all="ignore"):
        roots = [extend(formula, ranges).root for _, formula, _ in claims]
        with clock.stopped():
            warm_up(network)
        began = time.monotonic()
        absolute = [
            AbsoluteCheck(network, ranges, k, root, tol, clock, is_certified=is_certified)
            for (k, _, tol), root in zip(claims, roots, strict=True)
        ]
        name, further = _further(network, absolute) if is_certified else ("", [])
        checks = [*absolute, *further]
        for check in checks:
            check.sample(seed)
            if check.witness is not None or clock.is_over:
                break
        with clock.keeping_time(began):
            clock.share([check for check in checks if check.witness is not None] or checks)
        _evaluate(checks, clock, seed)
    result = _combined([check.result for check in absolute])
    if not further:
        return result
    worst = _worst(further)
    verdicts = {"error_bounds": result.verdict, name: worst.verdict}
    covered = all(check.rounding_covered for check in checks)
    if _worst(checks).verdict == result.verdict:
        return replace(result, claims=verdicts, rounding_covered=covered)
    return replace(
        next(check for check in absolute if check.output == worst.output).result,
        verdict=worst.verdict,
        witness=worst.failure.point if worst.failure else worst.witness,
        rounding_covered=False,
        fails_by_rounding=worst.failure is not None,
        claims=verdicts,
    )


def _evaluate(checks: Sequence[_Check], clock: Clock, seed: int) -> None:
    """Judge the rounding of each in turn. Past the timeout, only of those that are proved."""
    verdicts = {check.verdict for check in checks}
    if Verdict.REFUTED in verdicts:
        return
    end = clock.end_of_evaluation(Verdict.PROVED in verdicts)
    for done, check in enumerate(checks):
        if check.verdict == Verdict.PROVED or not clock.is_over:
            now = time.monotonic()
            check.evaluate(seed, now + (end - now) / math.sqrt(len(checks) - done))
            if check.verdict == Verdict.REFUTED:
                return


def _further(network: Network, absolute: list[AbsoluteCheck]) -> tuple[str, list[_Check]]:
    """The name of what a certificate claims beyond its error bounds, and a check of each output."""
    claim = network.certificate
    assert claim is not None
    if claim.rtol is not None:
        name = "side_and_rtol" if claim.side else "rtol"
        return name, list(map(RelativeCheck, absolute))
    if claim.side is None:
        return "", []
    checks: list[_Check] = []
    for c in absolute:  # 0 <= net - f <= e is |net - (f + e/2)| <= e/2
        centre = add([(c.root, 1), (ONE, claim.side.sign * Fraction(c.tol / 2))])
        half = c.ranges, c.output, centre, c.tol / 2, c.clock
        checks.append(AbsoluteCheck(network, *half, is_certified=True))
    return "side", checks


def _worst(checks: Sequence[_Check]) -> _Check:
    order = [Verdict.REFUTED, Verdict.UNDECIDED, Verdict.PROVED]
    return min(checks, key=lambda check: order.index(check.verdict))


def _combined(results: list[Verification]) -> Verification:
    for verdict in (Verdict.REFUTED, Verdict.UNDECIDED):
        if found := [result for result in results if result.verdict == verdict]:
            return max(found, key=lambda result: result.fails_by_rounding)
    return Verification(
        verdict=Verdict.PROVED,
        error_lower=max(result.error_lower for result in results),
        error_upper=max(result.error_upper for result in results),
        rounding_covered=all(result.rounding_covered for result in results),
        output=results[0].output if len(results) == 1 else None,
        evaluation_error=max(result.evaluation_error or 0.0 for result in results),
    )
