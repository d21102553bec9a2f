"""Is a network within a tolerance of a formula?"""

import math
import numbers
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula.balls import ball_bounds, precision
from netwright.formula.box import Box, make_box
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import enclose, sample
from netwright.formula.formula import Formula, parse_all
from netwright.formula.interval import Interval
from netwright.formula.parser import deep_recursion
from netwright.formula.ranges import Ranges
from netwright.formula.sources import formula_texts
from netwright.network.network import Network
from netwright.verify.bracket import Bracket
from netwright.verify.line_error import line_error
from netwright.verify.naming import box_for
from netwright.verify.outcome import DEFAULT_TIMEOUT, Verdict, Verification, deadline_after
from netwright.verify.points import BITS, climb, exact_outputs, feedable, sample_count

_CELLS_FOR_A_BOUND = 2000  # once refuted, only to give the bracket a finite top


def check_formula(
    network: Network,
    formula: object,
    domain: Mapping[Any, Any],
    tol: float,
    *,
    output: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
) -> Verification:
    """Prove or refute that |network - formula| ≤ `tol` throughout a box.

    `formula` is anything that `netwright.compile` takes: one for each output, or one for the
    output numbered `output`, from 0. `domain` gives a range for each input.
    """
    deadline = deadline_after(timeout)
    if isinstance(tol, bool) or not isinstance(tol, numbers.Real) or not 0 < float(tol) < math.inf:
        raise InputError(f"the tolerance must be a positive, finite number, not {tol!r:.40}")
    box = box_for(network, domain)
    formulas = parse_all(formula_texts(formula, list(box)), box)
    outputs = _chosen(network, output)
    if len(formulas) != len(outputs):
        raise InputError(
            f"got {len(formulas)} formula(s) for {len(outputs)} output(s); give one for each "
            "output, or one formula and --output K, counting from 0"
        )
    claims = [(k, each, float(tol)) for k, each in zip(outputs, formulas, strict=True)]
    return _check_all(network, claims, box, deadline, seed, rounding_counts=False)


def check_certificate(
    network: Network,
    *,
    output: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
) -> Verification:
    """Prove or refute the error bounds that a network's certificate claims.

    The claim also covers rounding during evaluation. That part is sampled, not proved again: a
    point where evaluation breaks the bound refutes it.
    """
    deadline = deadline_after(timeout)
    claim = network.certificate
    if claim is None:
        raise InputError(
            "the network carries no certificate; give a formula with --on and --tol, or --property"
        )
    box = make_box(claim.domain)
    claims = [
        (k, Formula.parse(claim.formulas[k], box), claim.error_bounds[k])
        for k in _chosen(network, output)
    ]
    return _check_all(network, claims, box, deadline, seed, rounding_counts=True)


def _chosen(network: Network, output: int | None) -> list[int]:
    count = len(network.outputs)
    if output is None:
        return list(range(count))
    if not isinstance(output, numbers.Integral) or not 0 <= output < count:
        raise InputError(f"there is no output {output!r:.40}; they run from 0 to {count - 1}")
    return [int(output)]


def _check_all(
    network: Network,
    claims: list[tuple[int, Formula, float]],
    box: Box,
    deadline: float,
    seed: int,
    *,
    rounding_counts: bool,
) -> Verification:
    """Every output is searched for a counterexample before any is proved."""
    ranges = Ranges(box)
    with deep_recursion(), np.errstate(all="ignore"):
        for _, formula, _ in claims:
            check_defined(formula, ranges)
        checks = [_Check(network, ranges, *claim, seed, deadline) for claim in claims]
        checks.sort(key=lambda check: check.lower <= check.tol)
        results = []
        for done, check in enumerate(checks):
            now = time.monotonic()
            results.append(check.run(now + (deadline - now) / (len(checks) - done)))
            if rounding_counts and results[-1].verdict != Verdict.REFUTED:
                results[-1] = check.with_rounding(results[-1])
            if results[-1].verdict == Verdict.REFUTED:
                return results[-1]
    worst = max(results, key=lambda r: (r.verdict == Verdict.UNDECIDED, r.error_upper))
    return replace(
        worst,
        error_lower=max(result.error_lower for result in results),
        error_upper=max(result.error_upper for result in results),
        output=worst.output if len(results) == 1 or worst.verdict == Verdict.UNDECIDED else None,
        evaluation_error=max(result.evaluation_error or 0.0 for result in results),
    )


class _Check:
    """One output against one formula. `lower` is the largest error proved so far, at `point`."""

    def __init__(
        self,
        network: Network,
        ranges: Ranges,
        output: int,
        formula: Formula,
        tol: float,
        seed: int,
        deadline: float,
    ) -> None:
        self.network, self.ranges, self.output = network, ranges, output
        self.root, self.tol = formula.root, tol
        self.lower, self.point = 0.0, ranges.limits.middle
        self.sampled = climb(self._errors, ranges.limits, sample_count(network), seed, deadline)
        self._consider(self.sampled)

    def _errors(self, points: Floats) -> Floats:
        exact = sample(self.root, dict(zip(self.ranges.variables, points.T, strict=True)))
        return abs(self.network(points)[:, self.output] - exact)

    def _distance(self, value: Any, point: Floats) -> float:
        """A proved lower bound on how far a ball is from the formula at a point."""
        given = zip(self.ranges.variables, point, strict=True)
        exact = enclose(self.root, {v: Interval(x) for v, x in given})
        with precision(BITS):
            above = ball_bounds(value - arb(float(exact.hi)))[0]
            below = ball_bounds(arb(float(exact.lo)) - value)[0]
        return max(above, below, 0.0)

    def _consider(self, point: Floats) -> None:
        for option in feedable(point, self.ranges.limits, self.network.dtype):
            error = self._distance(
                exact_outputs(self.network, option.tolist())[self.output], option
            )
            if error > self.lower:
                self.lower, self.point = error, option
            if error > self.tol:
                break

    def run(self, deadline: float) -> Verification:
        limits = self.ranges.limits
        smooth = any(np.isnan(layer.slopes).any() for layer in self.network.layers)
        if np.count_nonzero(limits.hi > limits.lo) <= 1 and not smooth:
            box = dict(self.ranges.box)
            bracket = line_error(self.network, self.output, self.root, box, self.tol, deadline)
        else:
            bracket = self._search(deadline)
        self._consider(bracket.point)
        verdict = Verdict.PROVED if bracket.upper <= self.tol else Verdict.UNDECIDED
        return Verification(
            verdict=Verdict.REFUTED if self.lower > self.tol else verdict,
            error_lower=self.lower,
            error_upper=bracket.upper,
            witness=tuple(self.point.tolist()) if self.lower > self.tol else None,
            output=self.output,
            evaluation_error=float(self._errors(self.sampled[None])[0]),
        )

    def _search(self, deadline: float) -> Bracket:
        from netwright.verify.search import Search
        from netwright.verify.tape import TapeWriter

        size = float(abs(self.ranges.samples(self.root)).max())
        accuracy = float(np.clip(np.nan_to_num(1e-4 * self.tol / np.float64(size)), 1e-15, 1e-7))
        writer = TapeWriter(self.ranges.limits, accuracy)
        net = writer.network(self.network, [self.output])[self.output]
        target = writer.formula(self.root, self.ranges)
        goals = [[writer.node([(net, side), (target, -side)])] for side in (1, -1)]
        search = Search(writer.finish(goals), self.ranges.limits, writer.varying)
        goal = self.tol
        while self.lower <= self.tol:
            bracket = search.run(goal, deadline)
            if not bracket.seen > goal:
                return bracket
            self._consider(bracket.point)
            goal = bracket.seen + (bracket.seen - self.tol) * 3  # it was within rounding of `tol`
        return search.run(2 * self.lower, deadline, search.visited + _CELLS_FOR_A_BOUND)

    def with_rounding(self, result: Verification) -> Verification:
        """Refute a result if evaluation in the dtype breaks the bound at the sampled point."""
        value = float(self.network(self.sampled[None])[0, self.output])
        if math.isfinite(value) and self._distance(arb(value), self.sampled) <= self.tol:
            return result
        return replace(result, verdict=Verdict.REFUTED, witness=tuple(self.sampled.tolist()))
