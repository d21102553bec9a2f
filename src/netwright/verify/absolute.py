"""Bracket the largest absolute error of one output against one formula.

`OutputCheck` holds what this shares with the check of a relative claim: the rule for the verdict,
and the searches of the network's evaluation and of its box.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.checker.intervals import precision
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.network.network import Network
from netwright.rigor.balls import ball_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import LARGEST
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
    held,
    sample_count,
)

if TYPE_CHECKING:
    from netwright.verify.box.search import Search

_CELLS_FOR_A_BOUND = 2000  # once refuted, only to give the bracket a finite top
_NEARLY_EXACT = 1e-5  # a sampled error below this share of the values may be rounded weights alone
_LARGEST_CAP = 1e100
_STEEPNESS = 2**44  # a condition that fails by the inverse share of its size rules a point out


class OutputCheck(ABC):
    """A claim that one output stays within a band throughout a domain.

    A `witness` breaks it for the exact function, and a `failure` in floating point. A claim that
    `is_certified` covers every order of summation, and the rounding of the input.
    """

    def __init__(
        self, network: Network, ranges: Ranges, output: int, clock: Clock, *, is_certified: bool
    ) -> None:
        self.network, self.ranges, self.output, self.clock = network, ranges, output, clock
        self.is_certified = is_certified
        self.witness: tuple[float, ...] | None = None
        self.failure: Failure | None = None
        self.rounding_covered = False
        self._suspects: list[Floats] = []
        self._search: Search | None = None
        self._cap = math.inf  # the search says nothing of values from here up

    @property
    def verdict(self) -> Verdict:
        if self.witness is not None or (self.failure and self.failure.is_certain):
            return Verdict.REFUTED
        return Verdict.PROVED if self._is_proved() and not self.failure else Verdict.UNDECIDED

    @abstractmethod
    def _is_proved(self) -> bool:
        """Whether the claim is proved for the exact function."""

    @abstractmethod
    def _breaks(self, value: Any, point: Floats) -> bool:
        """Whether a ball around the output's value certainly breaks the claim at a point."""

    def _fails(self, point: Floats, values: Floats) -> bool:
        """Whether a point is certainly in the domain, and these outputs break the claim there."""
        value = float(values[self.output])
        is_broken = not math.isfinite(value) or self._breaks(arb(value), point)
        return is_broken and bool(self.ranges.region.contains(Interval(point)))

    def _drawn_in(self, points: Floats) -> Floats:
        """Points (n, inputs), of which those outside the domain are moved to its boundary."""
        return self.ranges.region.drawn_in(points.T, self.ranges.points[:, :1]).T

    def _options(self, point: Floats) -> list[Floats]:
        """Points near one that are proved to be in the domain. It becomes a suspect."""
        region = self.ranges.region
        if region.conditions:
            point = region.proved_near(point, self.ranges.points[:, 0])
        self._suspects.append(point)
        return [p for p in feedable(point, self.ranges.limits) if region.contains(Interval(p))]

    def _shows(self, point: Floats) -> bool:
        """Whether evaluation in the file's types breaks the claim at a point."""
        return self._fails(point, evaluated(self.network, point[None])[0])

    def _search_evaluation(
        self, excess: Callable[[Floats, Floats], Floats], seed: int, deadline: float
    ) -> None:
        """Set `failure` if rounding breaks the claim; `excess` is as in `find_failure`.

        One order of summation is enough to refute a certificate. A simulated tanh is not, since it
        may be less accurate than the certificate assumes, so then real evaluation has to fail.
        """
        network, limits = self.network, self.ranges.limits

        def inside(points: Floats, values: Floats) -> Floats:
            is_inside = self.ranges.region.seems_to_contain(points.T)
            found = np.full(len(points), -LARGEST)
            found[is_inside] = excess(points[is_inside], values[is_inside])
            return found

        search = inside, self._fails, self._suspects
        self.failure = find_failure(network, limits, *search, seed, deadline=deadline)
        if not self.is_certified:
            return
        if self.failure and not is_smooth(network):
            self.failure = self.failure._replace(is_certain=True)
            return
        # The suspects are not rounded to the input's type, so they test that rounding too.
        points = [np.array(self.failure.point), *self._suspects] if self.failure else self._suspects
        if shown := [point for point in points if self._shows(point)]:
            self.failure = Failure(tuple(shown[0].tolist()), is_certain=True)

    def _new_search(self, ceiling: Expr, floor: Expr, share: float, cap: float) -> "Search":
        """For how far the output passes either edge, to well within that `share` of their size.

        With conditions c it is for the least of that excess and each `cap` + K·c, for a large K.
        On the domain those are at least `cap`, so a bound below `cap` holds for the excess there.
        The formula's tables hold only on the domain, but those of the conditions hold on the box.
        """
        from netwright.verify.box.search import Search
        from netwright.verify.box.tape import TapeWriter

        accuracy = float(np.clip(np.nan_to_num(1e-4 * share), 1e-15, 1e-7))
        writer = TapeWriter(self.ranges.limits, accuracy, self.clock.deadline)
        net = writer.network(self.network, [self.output])[self.output]
        high = writer.formula(ceiling, self.ranges)
        low = high if floor is ceiling else writer.formula(floor, self.ranges)
        goals = [[writer.node([(net, 1), (high, -1)])], [writer.node([(net, -1), (low, 1)])]]
        if self.ranges.conditions:
            self._cap, plain = cap, Ranges(self.ranges.box)
            for condition in self.ranges.conditions:
                size = Fraction(float(np.clip(max(self.ranges.seen(condition)), 1e-100, 1e100)))
                term = writer.formula(condition, plain), _STEEPNESS * Fraction(cap) / size
                barrier = writer.node([term], Fraction(cap))
                goals = [[*goal, barrier] for goal in goals]
        search = Search(writer.finish(goals), self.ranges.limits, writer.varying)
        with self.clock.stopped():
            search.warm_up()
        return search

    def _searched(self, goal: float, most: float = math.inf) -> Bracket:
        assert self._search is not None
        bracket = self._search.run(goal, self.clock.turn, most)
        return bracket if bracket.upper < self._cap else replace(bracket, upper=math.inf)


class AbsoluteCheck(OutputCheck):
    """One output against one formula, whose largest error is between `lower` and `upper`.

    The searches bound the error of the stored layers, which are within `folding` of the model.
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
        super().__init__(network, ranges, output, clock, is_certified=is_certified)
        self.root, self.tol = root, tol
        self.lower, self.upper = 0.0, math.inf
        self.evaluation_error: float | None = None
        self.folding = float(folding_error(network, ranges.limits)[output])
        room = float((Interval(tol) - self.folding).lo)
        self._goal = room if room > 0 else tol
        # Of the witness: whether evaluation shows it, whether float32 holds it, and its error.
        self._merit = (False, False, 0.0)

    def _is_proved(self) -> bool:
        return self.upper <= self.tol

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

        def height(points: Floats) -> Floats:
            return self._errors(self._drawn_in(points))

        top = climb(height, self.ranges.limits, samples, seed, self.clock.deadline)
        point = self._drawn_in(top[None])[0]
        self.evaluation_error = float(
            self._errors(point[None], evaluated(self.network, point[None]))[0]
        )
        self._consider(point)

    def evaluate(self, seed: int, deadline: float) -> None:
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

        self._search_evaluation(excess, seed, deadline)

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

    def _breaks(self, value: Any, point: Floats) -> bool:
        return self._distance(value, point) > self.tol

    def _consider(self, point: Floats) -> None:
        for option in self._options(point):
            value = exact_outputs(self.network, option.tolist())[self.output]
            error = max(float((Interval(self._distance(value, option)) - self.folding).lo), 0.0)
            self.lower = max(self.lower, error)
            if error > self.tol:
                shows = (held(self.network, option) == option).all() and self._shows(option)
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
            # This takes in the whole range, which may reach outside the domain.
            deadline = self.clock.after(0.5) if self.ranges.conditions else self.clock.turn
            self._learn(line_error(*claim, dict(self.ranges.box), self._goal, deadline))
            if not self.ranges.conditions or self.verdict != Verdict.UNDECIDED:
                return
        size = float(abs(self.ranges.samples(self.root)).max())
        if not is_smooth(self.network) and self.lower <= min(self.tol, _NEARLY_EXACT * size):
            if bracket := exact_error(*claim, self.ranges, self._goal, self.clock.after(0.3)):
                self._learn(bracket)
            if self.upper <= self.tol:
                return
        share = float(max(self.tol, self.lower) / np.float64(size))
        cap = min(8 * max(self.tol, self.lower), _LARGEST_CAP)
        search = self._search = self._search or self._new_search(self.root, self.root, share, cap)
        goal = self._goal
        while self.witness is None:
            self._learn(bracket := self._searched(goal))
            if not bracket.seen > goal:
                return
            goal = bracket.seen + (bracket.seen - self._goal) * 3  # it was within rounding of that
        goal = max(2 * self.lower, self.tol)
        self._learn(self._searched(goal, search.visited + _CELLS_FOR_A_BOUND))
