"""Bracket the largest absolute error of one output against one formula."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.network.network import Network
from netwright.rigor.balls import ball_bounds, precision
from netwright.rigor.interval import Interval
from netwright.verify.bounds.deviation import folding_error, rounding_error
from netwright.verify.identities import exact_error
from netwright.verify.line.error import line_error
from netwright.verify.outcome import Bracket, Verdict, Verification
from netwright.verify.request import Clock, is_smooth
from netwright.verify.witnesses import (
    BITS,
    Failure,
    climb,
    evaluated,
    exact_outputs,
    feedable,
    find_failure,
    input_type,
    sample_count,
)

if TYPE_CHECKING:
    from netwright.verify.box.search import Search

_CELLS_FOR_A_BOUND = 2000  # once refuted, only to give the bracket a finite top
_NEARLY_EXACT = 1e-5  # a sampled error below this share of the values may be rounded weights alone


class AbsoluteCheck:
    """One output against one formula, whose largest error is between `lower` and `upper`.

    The searches bound the error of the stored layers, which are within `folding` of the model.
    A claim that `is_certified` covers every order of summation, and the rounding of the input.
    """

    def __init__(
        self,
        network: Network,
        ranges: Ranges,
        output: int,
        root: Expr,
        tol: float,
        clock: Clock,
        *,
        is_certified: bool,
    ) -> None:
        self.network, self.ranges, self.output = network, ranges, output
        self.root, self.tol, self.clock = root, tol, clock
        self.is_certified = is_certified
        self.lower, self.upper = 0.0, math.inf
        self.witness: tuple[float, ...] | None = None
        self.failure: Failure | None = None
        self.evaluation_error: float | None = None
        self.rounding_covered = False
        self.folding = float(folding_error(network, ranges.limits)[output])
        room = float((Interval(tol) - self.folding).lo)
        self._goal = room if room > 0 else tol
        self._suspects: list[Floats] = []
        # Of the witness: whether evaluation shows it, whether float32 holds it, and its error.
        self._merit = (False, False, 0.0)
        self._search: Search | None = None

    @property
    def verdict(self) -> Verdict:
        if self.witness is not None or (self.failure and self.failure.is_certain):
            return Verdict.REFUTED
        return Verdict.PROVED if self.upper <= self.tol and not self.failure else Verdict.UNDECIDED

    @property
    def result(self) -> Verification:
        return Verification(
            verdict=self.verdict,
            error_lower=self.lower,
            error_upper=self.upper,
            witness=self.failure.point if self.failure else self.witness,
            rounding_covered=self.rounding_covered,
            fails_by_rounding=self.failure is not None,
            output=self.output,
            evaluation_error=self.evaluation_error,
        )

    def sample(self, seed: int) -> None:
        """Look for a counterexample to the exact function."""
        samples = sample_count(self.network)
        point = climb(self._errors, self.ranges.limits, samples, seed, self.clock.deadline)
        self.evaluation_error = float(
            self._errors(point[None], evaluated(self.network, point[None]))[0]
        )
        self._consider(point)

    def evaluate(self, seed: int) -> None:
        """Prove that rounding leaves the claim true, or else look for a point where it does not."""
        limits = self.ranges.limits
        if self.upper <= self.tol:
            rounding = float(rounding_error(self.network, limits)[self.output])
            self.rounding_covered = bool((Interval(0.0, self.upper) + rounding).hi <= self.tol)
        if self.rounding_covered:
            return

        def excess(points: Floats, values: Floats) -> Floats:
            errors = self._errors(points, values)
            self.evaluation_error = float(np.fmax.reduce(errors, initial=self.evaluation_error))
            return errors - self.tol

        self.failure = find_failure(self.network, limits, excess, self._fails, self._suspects, seed)
        if not self.is_certified:
            return
        if self.failure and not is_smooth(self.network):  # no tanh was simulated
            self.failure = self.failure._replace(is_certain=True)
        elif shown := [point for point in self._suspects if self._shows(point)]:
            self.failure = Failure(tuple(shown[0].tolist()), is_certain=True)

    def _errors(self, points: Floats, values: Floats | None = None) -> Floats:
        exact = sample(self.root, dict(zip(self.ranges.variables, points.T, strict=True)))
        return abs((self.network(points) if values is None else values)[:, self.output] - exact)

    def _distance(self, value: Any, point: Floats) -> float:
        """A proved lower bound on how far a ball is from the formula at a point."""
        given = zip(self.ranges.variables, point, strict=True)
        exact = enclose(self.root, {v: Interval(x) for v, x in given})
        with precision(BITS):
            above = ball_bounds(value - arb(float(exact.hi)))[0]
            below = ball_bounds(arb(float(exact.lo)) - value)[0]
        return max(above, below, 0.0)

    def _fails(self, point: Floats, values: Floats) -> bool:
        value = float(values[self.output])
        return not math.isfinite(value) or self._distance(arb(value), point) > self.tol

    def _shows(self, point: Floats) -> bool:
        """Whether evaluation in the file's types misses the tolerance at a point."""
        return self._fails(point, evaluated(self.network, point[None])[0])

    def _consider(self, point: Floats) -> None:
        self._suspects.append(point)
        for option in feedable(point, self.ranges.limits):
            value = exact_outputs(self.network, option.tolist())[self.output]
            error = max(float((Interval(self._distance(value, option)) - self.folding).lo), 0.0)
            self.lower = max(self.lower, error)
            if error > self.tol:
                is_held = (option.astype(input_type(self.network)) == option).all()
                shows = is_held and self._shows(option)
                is_single = (option.astype(np.float32) == option).all()
                if (merit := (bool(shows), bool(is_single), error)) > self._merit:
                    self._merit, self.witness = merit, tuple(option.tolist())
                if shows:
                    break

    def _learn(self, bracket: Bracket) -> None:
        self.upper = min(self.upper, float((Interval(bracket.upper) + self.folding).hi))
        if bracket.seen > self.lower:
            self._consider(bracket.point)

    def run(self) -> None:
        claim, limits = (self.network, self.output, self.root), self.ranges.limits
        if not is_smooth(self.network) and np.count_nonzero(limits.hi > limits.lo) <= 1:
            self._learn(line_error(*claim, dict(self.ranges.box), self._goal, self.clock.turn))
            return
        size = float(abs(self.ranges.samples(self.root)).max())
        if not is_smooth(self.network) and self.lower <= min(self.tol, _NEARLY_EXACT * size):
            if bracket := exact_error(*claim, self.ranges, self._goal, self.clock.after(0.3)):
                self._learn(bracket)
            if self.upper <= self.tol:
                return
        search = self._search = self._search or self._new_search(size)
        goal = self._goal
        while self.witness is None:
            self._learn(bracket := search.run(goal, self.clock.turn))
            if not bracket.seen > goal:
                return
            goal = bracket.seen + (bracket.seen - self._goal) * 3  # it was within rounding of that
        goal = max(2 * self.lower, self.tol)
        self._learn(search.run(goal, self.clock.turn, search.visited + _CELLS_FOR_A_BOUND))

    def _new_search(self, size: float) -> "Search":
        from netwright.verify.box.search import Search
        from netwright.verify.box.tape import TapeWriter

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
