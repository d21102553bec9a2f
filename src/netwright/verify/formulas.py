"""Is a network within a tolerance of a formula?"""

import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula.balls import ball_bounds, precision
from netwright.formula.box import Box, checked_tolerance, make_box
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import enclose, sample
from netwright.formula.formula import Formula, parse_all
from netwright.formula.interval import Interval
from netwright.formula.parser import deep_recursion
from netwright.formula.ranges import Ranges
from netwright.formula.sources import formula_texts
from netwright.network.network import Network
from netwright.verify.bracket import Bracket
from netwright.verify.clock import Clock
from netwright.verify.identities import exact_error
from netwright.verify.line_error import line_error
from netwright.verify.naming import box_for
from netwright.verify.outcome import DEFAULT_TIMEOUT, Verdict, Verification
from netwright.verify.points import (
    BITS,
    climb,
    exact_outputs,
    feedable,
    is_smooth,
    refuse_steps,
    sample_count,
    warm_up,
)

if TYPE_CHECKING:
    from netwright.verify.search import Search

_CELLS_FOR_A_BOUND = 2000  # once refuted, only to give the bracket a finite top
_NEARLY_EXACT = 1e-5  # a sampled error below this share of the values may be rounded weights alone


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
    clock = Clock(timeout)
    refuse_steps(network)
    tol = checked_tolerance(tol)
    box = box_for(network, domain)
    formulas = parse_all(formula_texts(formula, list(box)), box)
    outputs = _chosen(network, output)
    if len(formulas) != len(outputs):
        raise InputError(
            f"got {len(formulas)} formula(s) for {len(outputs)} output(s); give one for each "
            "output, or one formula and --output K, counting from 0"
        )
    claims = [(k, each, tol) for k, each in zip(outputs, formulas, strict=True)]
    return _check_all(network, claims, box, clock, seed, rounding_counts=False)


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
    clock = Clock(timeout)
    refuse_steps(network)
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
    return _check_all(network, claims, box, clock, seed, rounding_counts=True)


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
    clock: Clock,
    seed: int,
    *,
    rounding_counts: bool,
) -> Verification:
    """Every output is searched for a counterexample before any is proved."""
    ranges = Ranges(box)
    with deep_recursion(), np.errstate(all="ignore"):
        for _, formula, _ in claims:
            check_defined(formula, ranges)
        with clock.stopped():
            warm_up(network)
        checks = [_Check(network, ranges, *claim, clock) for claim in claims]
        for check in checks:
            check.sample(seed, rounding_counts=rounding_counts)
            if check.witness is not None or clock.is_over:
                break
        clock.share([check for check in checks if check.witness is not None] or checks)
    results = [check.result for check in checks]
    for verdict in (Verdict.REFUTED, Verdict.UNDECIDED):
        if found := [result for result in results if result.verdict == verdict]:
            return found[0]
    return Verification(
        verdict=Verdict.PROVED,
        error_lower=max(result.error_lower for result in results),
        error_upper=max(result.error_upper for result in results),
        output=results[0].output if len(results) == 1 else None,
        evaluation_error=max(result.evaluation_error or 0.0 for result in results),
    )


class _Check:
    """One output against one formula, whose largest error is between `lower` and `upper`."""

    def __init__(
        self,
        network: Network,
        ranges: Ranges,
        output: int,
        formula: Formula,
        tol: float,
        clock: Clock,
    ) -> None:
        self.network, self.ranges, self.output = network, ranges, output
        self.root, self.tol, self.clock = formula.root, tol, clock
        self.lower, self.upper = 0.0, math.inf
        self.witness: tuple[float, ...] | None = None
        self.evaluation_error: float | None = None
        # Of the witness: whether evaluation shows it, whether float32 holds it, and its error.
        self._merit = (False, False, 0.0)
        self._search: Search | None = None

    @property
    def verdict(self) -> Verdict:
        if self.witness is not None:
            return Verdict.REFUTED
        return Verdict.PROVED if self.upper <= self.tol else Verdict.UNDECIDED

    @property
    def result(self) -> Verification:
        return Verification(
            verdict=self.verdict,
            error_lower=self.lower,
            error_upper=self.upper,
            witness=self.witness,
            output=self.output,
            evaluation_error=self.evaluation_error,
        )

    def sample(self, seed: int, *, rounding_counts: bool) -> None:
        """Look for a counterexample; if `rounding_counts`, one of evaluation in the dtype too."""
        samples = sample_count(self.network)
        point = climb(self._errors, self.ranges.limits, samples, seed, self.clock.deadline)
        self.evaluation_error = float(self._errors(point[None])[0])
        self._consider(point)
        if rounding_counts and self.witness is None and self._shows(point):
            shown = next(filter(self._shows, feedable(point, self.ranges.limits)))
            self.witness = tuple(shown.tolist())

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

    def _shows(self, point: Floats) -> bool:
        """Whether evaluation in the dtype misses the tolerance at a point."""
        value = float(self.network(point[None])[0, self.output])
        return not math.isfinite(value) or self._distance(arb(value), point) > self.tol

    def _consider(self, point: Floats) -> None:
        for option in feedable(point, self.ranges.limits):
            value = exact_outputs(self.network, option.tolist())[self.output]
            error = self._distance(value, option)
            self.lower = max(self.lower, error)
            if error > self.tol:
                shows = self._shows(option) and (option.astype(self.network.dtype) == option).all()
                is_single = (option.astype(np.float32) == option).all()
                if (merit := (bool(shows), bool(is_single), error)) > self._merit:
                    self._merit, self.witness = merit, tuple(option.tolist())
                if shows:
                    break

    def _learn(self, bracket: Bracket) -> None:
        self.upper = min(self.upper, bracket.upper)
        if bracket.seen > self.lower:
            self._consider(bracket.point)

    def run(self) -> None:
        claim, limits = (self.network, self.output, self.root), self.ranges.limits
        if not is_smooth(self.network) and np.count_nonzero(limits.hi > limits.lo) <= 1:
            self._learn(line_error(*claim, dict(self.ranges.box), self.tol, self.clock.turn))
            return
        size = float(abs(self.ranges.samples(self.root)).max())
        if not is_smooth(self.network) and self.lower <= min(self.tol, _NEARLY_EXACT * size):
            if bracket := exact_error(*claim, self.ranges, self.tol, self.clock.after(0.3)):
                self._learn(bracket)
            if self.upper <= self.tol:
                return
        search = self._search = self._search or self._new_search(size)
        goal = self.tol
        while self.witness is None:
            self._learn(bracket := search.run(goal, self.clock.turn))
            if not bracket.seen > goal:
                return
            goal = bracket.seen + (bracket.seen - self.tol) * 3  # it was within rounding of `tol`
        goal = max(2 * self.lower, self.tol)
        self._learn(search.run(goal, self.clock.turn, search.visited + _CELLS_FOR_A_BOUND))

    def _new_search(self, size: float) -> "Search":
        from netwright.verify.search import Search
        from netwright.verify.tape import TapeWriter

        share = max(self.tol, self.lower) / np.float64(size)
        accuracy = float(np.clip(np.nan_to_num(1e-4 * share), 1e-15, 1e-7))
        writer = TapeWriter(self.ranges.limits, accuracy, self.clock.deadline)
        net = writer.network(self.network, [self.output])[self.output]
        target = writer.formula(self.root, self.ranges)
        goals = [[writer.node([(net, side), (target, -side)])] for side in (1, -1)]
        search = Search(writer.finish(goals), self.ranges.limits, writer.varying)
        with self.clock.stopped():
            search.warm_up()
        return search
