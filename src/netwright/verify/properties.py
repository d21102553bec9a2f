"""Can a network reach the unsafe set of a VNN-LIB property?"""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.checker.intervals import exact, precision
from netwright.errors import InputError
from netwright.formats.vnnlib import Case, Condition, read_property
from netwright.network.network import Network
from netwright.rigor.balls import ball_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import LARGEST, TINY
from netwright.verify.bounds.deviation import Deviation, folding_deviation, rounding_error
from netwright.verify.outcome import DEFAULT_TIMEOUT, Bracket, Verdict, Verification
from netwright.verify.request import Clock, check_request, is_smooth
from netwright.verify.witnesses import (
    BITS,
    Failure,
    climb,
    exact_outputs,
    feedable,
    find_failure,
    sample_count,
    warm_up,
)

if TYPE_CHECKING:
    from netwright.verify.box.search import Search

_FEW_INPUTS = 10  # with more, cutting the box is hopeless and kinks are branched on instead
_GUIDES = 1024  # the most conditions that sampling looks at


def check_property(
    network: Network,
    path: str | os.PathLike[str],
    *,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
) -> Verification:
    """Prove that no input meets the conditions of a VNN-LIB file, or find one that does."""
    clock = Clock(timeout)
    check_request(network, seed)
    wanted = read_property(path)
    if wanted.inputs != len(network.inputs) or wanted.outputs > len(network.outputs):
        raise InputError(
            f"the property has {wanted.inputs} input(s) and {wanted.outputs} output(s), but the "
            f"network has {len(network.inputs)} and {len(network.outputs)}; check the two files"
        )
    cases = [case for case in wanted.cases if case.clauses]
    checks: list[_Check] = []
    with np.errstate(all="ignore"):
        with clock.stopped():
            warm_up(network)
        for case in cases:
            checks.append(_Check(network, case, seed, clock))
            if checks[-1].witness or clock.is_over:
                break
        if not any(check.witness for check in checks):
            clock.share(checks)
        witness = next((check.witness for check in checks if check.witness), None)
        failure = None
        for check in checks if len(checks) == len(cases) and not witness else ():
            failure = check.evaluate(seed, 1 / len(checks)) or failure
            if failure and failure.is_certain:
                break
    upper = max((check.upper for check in checks), default=-math.inf)
    upper = upper if len(checks) == len(cases) else math.inf
    verdict = Verdict.PROVED if upper <= 0 and not failure else Verdict.UNDECIDED
    return Verification(
        verdict=Verdict.REFUTED if witness or (failure and failure.is_certain) else verdict,
        error_lower=max((check.lower for check in checks), default=-math.inf),
        error_upper=upper,
        witness=failure.point if failure else witness,
        rounding_covered=upper <= 0 and all(check.rounding_covered for check in checks),
        fails_by_rounding=failure is not None,
    )


class _Check:
    """One box. An `upper` of 0 or less proves that it has no unsafe point."""

    def __init__(self, network: Network, case: Case, seed: int, clock: Clock) -> None:
        self.network, self.case, self.clock = network, case, clock
        self._search: Search | None = None
        always = (Condition({}, {}, Fraction(1), False),)
        self.clauses = [clause or always for clause in case.clauses]
        # Multiplying out repeats the same objects, so few may be distinct.
        self._conditions = {id(c): c for clause in self.clauses for c in clause}
        stride = math.ceil(sum(map(len, self.clauses)) / _GUIDES)
        self._guides = [clause[:_GUIDES] for clause in self.clauses[::stride]]
        ends = [(Interval.of(lo), Interval.of(hi)) for lo, hi in case.box]
        self.outer = Interval([lo.lo for lo, _ in ends], [hi.hi for _, hi in ends])
        inner = np.array([(lo.hi, hi.lo) for lo, hi in ends]).T
        nearest = np.array([float(lo) for lo, _ in case.box])  # where a range holds no float
        self.inner = Interval(*np.where(inner[0] <= inner[1], inner, nearest))
        self.lower, self.upper = -math.inf, math.inf
        self.witness: tuple[float, ...] | None = None
        self.rounding_covered = False
        self._suspects: list[Floats] = []
        self._folding: Floats = np.zeros(len(network.outputs))
        self._open, self._settled = self.clauses, -math.inf
        if deviation := folding_deviation(network, self.outer):
            self._allow_for(deviation)
        self._consider(
            climb(self._violations, self.inner, sample_count(network) // 8, seed, clock.deadline)
        )

    def _allow_for(self, deviation: Deviation) -> None:
        """Make `_open` clauses that the stored layers meet wherever the model meets the given ones.

        A clause that plain intervals rule out is `_settled` instead. That keeps claims without any
        margin provable, such as that a last ReLU is never negative.
        """
        self._folding = deviation.outputs
        eased, most, anywhere = {}, {}, Condition({}, {}, Fraction(LARGEST), False)
        for key, c in self._conditions.items():
            top = float(_side(c, self.outer, deviation.values, Interval.of).hi)  # type: ignore[arg-type]
            most[key] = top if top < 0 or (top == 0 and c.strict) else math.inf
            slack = _reach(c, self._folding)
            eased[key] = (
                replace(c, constant=c.constant + Fraction(slack)) if slack < 1e300 else anywhere
            )
        tops = [min(most[id(c)] for c in clause) for clause in self.clauses]
        self._settled = max((top for top in tops if top <= 0), default=-math.inf)
        self._open = [
            tuple(eased[id(c)] for c in clause)
            for clause, top in zip(self.clauses, tops, strict=True)
            if top > 0
        ]
        if not self._open:
            self.upper = self._settled

    @property
    def verdict(self) -> Verdict:
        if self.witness:
            return Verdict.REFUTED
        return Verdict.PROVED if self.upper <= 0 else Verdict.UNDECIDED

    @property
    def _is_overdue(self) -> bool:
        """A small property gets a first bound however short the timeout, but a large one stops."""
        return len(self._conditions) > _GUIDES and self.clock.is_over

    def _violations(self, points: Floats, values: Floats | None = None) -> Floats:
        outputs = self.network(points).astype(np.float64) if values is None else values

        def margin(clause: Sequence[Condition]) -> Any:
            return reduce(np.minimum, (_side(c, points.T, outputs.T, float) for c in clause))

        return np.broadcast_to(reduce(np.maximum, map(margin, self._guides)), len(points))

    def _consider(self, point: Floats) -> None:
        self._suspects.append(point := np.clip(point, self.inner.lo, self.inner.hi))
        for option in feedable(point, self.inner):
            with precision(BITS):
                inputs = self._inside(option)
                outputs = exact_outputs(self.network, inputs)
                if self._folding.any():
                    outputs = [y + arb(0, r) for y, r in zip(outputs, self._folding, strict=True)]
                violation, is_unsafe = self._judged(inputs, outputs)
            self.lower = max(self.lower, violation)
            if is_unsafe:
                self.witness = tuple(option.tolist())
            if is_unsafe or self._is_overdue:
                return

    def _inside(self, point: Floats) -> list[Any]:
        """A range that holds no float is a single decimal or nearly so, and is taken exactly."""
        ends = zip(point, self.case.box, strict=True)
        return [arb(exact(min(max(Fraction(x), lo), hi))) for x, (lo, hi) in ends]

    def _judged(self, inputs: list[Any], outputs: list[Any]) -> tuple[float, bool]:
        """A lower bound on the violation at one point, and whether it is certainly unsafe."""
        lows, met = {}, set()
        for key, c in self._conditions.items():
            side = arb(_side(c, inputs, outputs, exact))
            lows[key] = ball_bounds(side)[0]
            if side > 0 if c.strict else side >= 0:
                met.add(key)
        violation = max(min(lows[id(c)] for c in clause) for clause in self.clauses)
        return violation, any(met.issuperset(map(id, clause)) for clause in self.clauses)

    def evaluate(self, seed: int, share: float) -> Failure | None:
        """Prove that rounding makes no point unsafe, or else look for one where it does."""
        if self.upper < 0:
            rounding = rounding_error(self.network, self.outer)
            reach = max(_reach(c, rounding) for c in self._conditions.values())
            self.rounding_covered = reach < -self.upper
        if self.rounding_covered:
            return None

        def fails(point: Floats, values: Floats) -> bool:
            with precision(BITS):
                outputs = list(map(arb, np.clip(values, -LARGEST, LARGEST).tolist()))
                return self._judged(self._inside(point), outputs)[1]

        search = self._violations, fails, self._suspects
        return find_failure(self.network, self.inner, *search, seed, share)

    def run(self) -> None:
        if not self._open:
            return
        smooth = is_smooth(self.network)
        if smooth or np.count_nonzero(self.inner.hi > self.inner.lo) <= _FEW_INPUTS:
            search = self._search = self._search or self._new_search()
            if search is None:
                return
            self._cut_box(search, self.clock.turn if smooth else self.clock.after(0.75))
        if not smooth and not self.witness and self.upper > 0 and not self._is_overdue:
            from netwright.verify.phases import phase_search

            bracket = phase_search(self.network, self.outer, self._open, self.clock.turn)
            self._learn(bracket, bracket.upper if bracket.upper else TINY)

    def _learn(self, bracket: Bracket, upper: float) -> None:
        self.upper = min(self.upper, max(upper, self._settled))
        self._consider(bracket.point)

    def _new_search(self) -> "Search | None":
        from netwright.verify.box.search import Search
        from netwright.verify.box.tape import TapeWriter

        writer = TapeWriter(self.outer, 1e-9)
        conditions = {id(c): c for clause in self._open for c in clause}
        used = sorted({k for c in conditions.values() for k in c.outputs})
        outputs = writer.network(self.network, used)

        def goal(condition: Condition) -> int:
            terms = [(outputs[k], c) for k, c in condition.outputs.items()]
            terms += [(writer.inputs[k], c) for k, c in condition.inputs.items()]
            # A bound of exactly 0 rules out only a strict condition.
            nudge = 0 if condition.strict else Fraction(TINY)
            return writer.node(terms, condition.constant + nudge)

        goals = {}
        for key, condition in conditions.items():
            if self._is_overdue:
                return None
            goals[key] = goal(condition)
        clauses = [[goals[id(condition)] for condition in clause] for clause in self._open]
        search = Search(writer.finish(clauses), self.outer, writer.varying)
        with self.clock.stopped():
            search.warm_up()
        return search

    def _cut_box(self, search: "Search", deadline: float) -> None:
        level = 0.0
        while not self.witness:
            bracket = search.run(level, deadline)
            self._learn(bracket, bracket.upper)
            if not bracket.seen > level:
                break
            level = 4 * bracket.seen  # it was within rounding of 0


def _reach(condition: Condition, errors: Floats) -> float:
    """The most that such errors in the outputs move a condition's left side."""
    moves = (Interval(0.0, errors[k]) * abs(c) for k, c in condition.outputs.items())
    return float(sum(moves, Interval(0.0)).hi)


def _side(condition: Condition, inputs: Sequence[Any] | Floats, outputs: Any, number: Any) -> Any:
    """A condition's left side, with its coefficients converted by `number`."""
    total = number(condition.constant)
    for values, weights in ((inputs, condition.inputs), (outputs, condition.outputs)):
        for k, weight in weights.items():
            total = total + values[k] * number(weight)
    return total
