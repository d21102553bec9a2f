"""Can a network reach the unsafe set of a VNN-LIB property?"""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, reduce
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.checker.intervals import exact, precision
from netwright.errors import InputError
from netwright.formats.vnnlib import Case, Condition, Property, read_property
from netwright.network.network import Network, check_network
from netwright.rigor.balls import ball_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import LARGEST, TINY
from netwright.verify.bounds.deviation import Deviation, folding_deviation, rounding_error
from netwright.verify.bounds.relaxation import relaxed_layers
from netwright.verify.contradictions import Lagrangian, OutputRanges, plain_ranges
from netwright.verify.equalities import Equalities, one_sided, split_equalities
from netwright.verify.logits import check_comparisons
from netwright.verify.outcome import DEFAULT_TIMEOUT, Bracket, Verdict, Verification
from netwright.verify.request import Clock, check_request, is_smooth
from netwright.verify.witnesses import (
    BITS,
    Failure,
    best_nearby,
    climb,
    evaluated,
    exact_outputs,
    feedable,
    find_failure,
    sample_count,
    warm_up,
)

if TYPE_CHECKING:
    from netwright.verify.box.search import Search
    from netwright.verify.phases import PhaseSearch
    from netwright.verify.splitting import SplitSearch

_FEW_INPUTS = 10  # with more, cutting the box is hopeless and kinks are branched on instead
_FEW_WEIGHTS = 10**6  # with more, zeros included, only the splitting of units is quick enough
_GUIDES = 1024  # the most conditions that sampling looks at
_TIE = 1e-9  # a violation this small may be 0
_FIRST_LOOK = 0.25  # seconds of cutting the box, after which the best point is judged
_CLEAR = 1e-4  # a point so far from unsafe has no float32 neighbour worth trying
_CLAUSES = 16  # with equalities, that are solved from one point


def check_property(
    network: Network,
    path: str | os.PathLike[str] | Property,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
) -> Verification:
    """Prove that no input meets the conditions of a VNN-LIB file, or find one that does."""
    clock = Clock(timeout)
    check_network(network, softmax=True)
    check_request(network.logits, seed)
    wanted = path if isinstance(path, Property) else read_property(path)
    if network.batch and wanted.inputs == network.batch.rows * len(network.inputs):
        network = network.batch.whole()
    unused = len(network.outputs) - wanted.outputs  # VNN-LIB 1.0 may leave the last ones out
    if wanted.inputs != len(network.inputs) or unused < 0 or (unused and wanted.tensors):
        raise InputError(
            f"the property has {wanted.inputs} input(s) and {wanted.outputs} output(s), but the "
            f"network has {len(network.inputs)} and {len(network.outputs)}; check the two files"
        )
    if network.softmax:
        check_comparisons(network.softmax, wanted)
    cases = [case for case in wanted.cases if case.clauses]
    checks: list[_Check] = []
    with np.errstate(all="ignore"):
        with clock.stopped():
            warm_up(network)
        began = time.monotonic()
        for case in cases:
            checks.append(_Check(network, case, seed, clock))
            if checks[-1].witness or clock.is_over:
                break
        with clock.keeping_time(began):
            if not any(check.witness for check in checks):
                clock.share(checks)
            is_late = clock.is_over
        witness = next((check.witness for check in checks if check.witness), None)
        upper = max((check.upper for check in checks), default=-math.inf)
        upper = upper if len(checks) == len(cases) else math.inf
        failure, end = None, clock.end_of_evaluation(upper <= 0)
        for check in () if witness else checks:
            if (failure and failure.is_certain) or (upper > 0 and clock.is_over):
                break
            failure = check.evaluate(seed, 1 / len(checks), end) or failure
    verdict = Verdict.PROVED if upper <= 0 and not failure else Verdict.UNDECIDED
    verdict = Verdict.REFUTED if witness or (failure and failure.is_certain) else verdict
    witness = failure.point if failure else witness
    with np.errstate(all="ignore"):
        outputs = witness and tuple(evaluated(network, np.array([witness]))[0].tolist())
    return Verification(
        verdict=verdict,
        error_lower=max((check.lower for check in checks), default=-math.inf),
        error_upper=upper,
        witness=witness,
        witness_outputs=outputs,
        witness_miss=max((check.miss for check in checks), default=0.0),
        rounding_covered=upper <= 0 and all(check.rounding_covered for check in checks),
        fails_by_rounding=failure is not None,
        timed_out=verdict == Verdict.UNDECIDED and is_late and upper > 0,
    )


class _Check:
    """One box. An `upper` of 0 or less proves that it has no unsafe point.

    Proofs are about `network`, which is the `model` without any last softmax.
    """

    def __init__(self, model: Network, case: Case, seed: int, clock: Clock) -> None:
        network = model.logits
        self.model, self.network, self.case, self.clock = model, network, case, clock
        self._search: Search | None = None
        self._phases: PhaseSearch | None = None
        self._splits: SplitSearch | None = None
        self._seed = seed
        always = (Condition({}, {}, Fraction(1), False),)
        self.clauses = [clause or always for clause in case.clauses]
        # Multiplying out repeats the same objects, so few may be distinct.
        self._conditions = {id(c): c for clause in self.clauses for c in clause}
        ends = [(Interval.of(lo), Interval.of(hi)) for lo, hi in case.box]
        self.outer = Interval([lo.lo for lo, _ in ends], [hi.hi for _, hi in ends])
        inner = np.array([(lo.hi, hi.lo) for lo, hi in ends]).T
        nearest = np.array([float(lo) for lo, _ in case.box])  # where a range holds no float
        self.inner = Interval(*np.where(inner[0] <= inner[1], inner, nearest))
        self.lower, self.upper = -math.inf, math.inf
        self.witness: tuple[float, ...] | None = None
        self.rounding_covered = False
        self._suspects: list[Floats] = []
        self.miss = self._level = 0.0
        self._layers = relaxed_layers(network)
        self._is_small = sum(layer.weight.size for layer in network.layers) <= _FEW_WEIGHTS
        self._folding: Floats = np.zeros(len(network.outputs))
        self._jumps: list[Floats] = []
        self._live, self._settled = self.clauses, -math.inf
        self._nearest = -math.inf  # roughly the greatest violation of a live clause so far
        if deviation := folding_deviation(network, self.outer):
            self._folding = deviation.outputs
            self._jumps = _jumps(network, deviation)
        ranges = deviation.values if deviation else plain_ranges(self._layers, self.outer)
        self._settle(OutputRanges(case.box, ranges).violation)
        self._consider(
            climb(self._violations, self.inner, sample_count(network) // 8, seed, clock.deadline)
        )
        for equalities in () if self.witness else self._equalities:
            for start in equalities.starts(seed):
                self._solve(equalities, start)
                if clock.is_over:
                    break
            if self.witness or clock.is_over:
                break

    def _settle(self, violation: Callable[[Sequence[Condition]], float]) -> None:
        """Set aside the `_live` clauses that `violation` rules out, with a bound of 0 or less.

        That decides claims without any margin, such as that a last ReLU is never negative.
        """
        tops = [math.inf if self._is_overdue else violation(clause) for clause in self._live]
        self._settled = max([self._settled, *(top for top in tops if top <= 0)])
        self._live = [c for c, top in zip(self._live, tops, strict=True) if top > 0]
        self._guides = _some_of(self._live or self.clauses)
        if not self._live:
            self.upper = min(self.upper, self._settled)

    def _eased(self) -> list[tuple[Condition, ...]]:
        """Clauses that the stored layers meet wherever the model meets the live ones."""
        if not self._folding.any():
            return self._live
        eased, anywhere = {}, Condition({}, {}, Fraction(LARGEST), False)
        for key, c in self._conditions.items():
            slack = _reach(c, self._folding)
            eased[key] = (
                replace(c, constant=c.constant + Fraction(slack)) if slack < 1e300 else anywhere
            )
        return [tuple(eased[id(c)] for c in clause) for clause in self._live]

    def _settle_ties(self) -> None:
        """Rule out the strict conditions that exact back-substitution bounds by 0."""
        from netwright.verify.bounds.dual import Relaxation

        relaxation = Relaxation(self.outer)
        for _ in relaxation.build(self._layers, steps=0):
            if self.clock.is_over:
                return
        if len(entering := [z[None] for z in relaxation.entering]) < len(self._layers):
            return
        lagrangian = Lagrangian(self._layers, self.case.box)
        tied = {
            key
            for key, c in islice(self._conditions.items(), _GUIDES)
            if c.strict and not _reach(c, self._folding) and not self.clock.is_over
            if lagrangian.rules_out(c, entering)
        }
        self._settle(lambda clause: math.inf if tied.isdisjoint(map(id, clause)) else 0.0)

    @property
    def _is_tied(self) -> bool:
        """Whether the best point so far has no margin either way."""
        return not self.witness and self.upper > 0 and abs(self._nearest) <= _TIE

    @cached_property
    def _equalities(self) -> list[Equalities]:
        parts = (split_equalities(c) for c in self._live[:_GUIDES] if 1 < len(c) <= 4 * _GUIDES)
        chosen = islice((part for part in parts if part[0]), _CLAUSES)
        return [Equalities(self._layers, *part, self.inner, self.outer) for part in chosen]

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

    def _consider(self, point: Floats) -> bool:
        """Look for a witness at a point or close by, and say whether there is one by now."""
        self._suspects.append(point := np.clip(point, self.inner.lo, self.inner.hi))
        rough = float(self._violations(point[None], self._run(point))[0])
        self._nearest = max(self._nearest, rough)
        if rough < -_CLEAR and len(self._guides) >= len(self._live):
            self._violation_at(point)
        else:
            self._try(point)
        for equalities in () if self.witness else self._equalities:
            self._solve(equalities, point)
            if self.clock.is_over:
                break
        return self.witness is not None

    def _run(self, point: Floats) -> Floats:
        """The layers' outputs in float64, whatever the network's dtype; shape (1, outputs)."""
        values = point[None]
        for layer in self._layers:
            values = layer.sample(values @ layer.matrix.T + layer.bias)
        return values

    def _try(self, point: Floats) -> None:
        for option in feedable(point, self.inner):
            if self.witness:
                return
            self._violation_at(option)
            if self._is_overdue:
                return

    def _violation_at(self, point: Floats) -> float:
        """A lower bound for the model's exact function. An unsafe point becomes the witness."""
        with precision(BITS):
            inputs = self._inside(point)
            outputs = exact_outputs(self.network, inputs)
            if self._folding.any():
                outputs = [y + arb(0, r) for y, r in zip(outputs, self._folding, strict=True)]
            violation, is_unsafe = self._judged(inputs, outputs)
        self.lower = max(self.lower, violation)
        # Probabilities may round to a tie, or underflow, where the logits are far apart.
        if is_unsafe and self.model.softmax:
            is_unsafe = self._fails(point, evaluated(self.model, point[None])[0])
        if is_unsafe:
            self.witness = tuple(point.tolist())
        return violation

    def _fails(self, point: Floats, values: Floats) -> bool:
        """Whether these outputs, as evaluated at a point, are unsafe."""
        with precision(BITS):
            outputs = list(map(arb, np.clip(values, -LARGEST, LARGEST).tolist()))
            used = {k for c in self._conditions.values() for k in c.inputs}
            return self._judged({k: _clipped(point[k], self.case.box[k]) for k in used}, outputs)[1]

    def _solve(self, equalities: Equalities, start: Floats) -> None:
        """Refute by continuity, if Newton's method leads from `start` to a proved solution."""
        if self.witness or not (found := equalities.solve(start)):
            return
        point = found[0]
        self._try(point)
        if self.witness:
            return
        with precision(BITS):
            ends = map(ball_bounds, exact_outputs(self.network, self._inside(point)))
            outputs = Interval(*np.transpose(list(ends)))
        if equalities.proves(*found, outputs, self._folding, self._jumps):
            point = best_nearby(self.network, self.inner, self._violations, point)
            violation = self._violation_at(point)
            self.miss = 0.0 if self.witness else max(-violation, TINY)
            self.witness, self.lower = tuple(point.tolist()), max(self.lower, 0.0)

    def _inside(self, point: Floats) -> list[Any]:
        return [_clipped(x, ends) for x, ends in zip(point, self.case.box, strict=True)]

    def _judged(self, inputs: Any, outputs: list[Any]) -> tuple[float, bool]:
        """A lower bound on the violation at one point, and whether it is certainly unsafe."""
        lows, met = {}, set()
        for key, c in self._conditions.items():
            side = arb(_side(c, inputs, outputs, exact))
            lows[key] = ball_bounds(side)[0]
            if side > 0 if c.strict else side >= 0:
                met.add(key)
        violation = max(min(lows[id(c)] for c in clause) for clause in self.clauses)
        return violation, any(met.issuperset(map(id, clause)) for clause in self.clauses)

    def evaluate(self, seed: int, share: float, deadline: float) -> Failure | None:
        """Prove that rounding makes no point unsafe, or else look for one where it does."""
        if self.upper < 0 and not self.model.softmax:
            rounding = rounding_error(self.network, self.outer)
            reach = max(_reach(c, rounding) for c in self._conditions.values())
            self.rounding_covered = reach < -self.upper
        if self.rounding_covered:
            return None
        self._guides = _some_of(self.clauses)  # rounding may break a settled one too
        search = self._violations, self._fails, self._suspects
        return find_failure(self.model, self.inner, *search, seed, share, deadline)

    @cached_property
    def _stages(self) -> list[list[tuple[Condition, ...]]]:
        """The clauses to search in turn. Those of each stage hold wherever the model is unsafe."""
        if self._is_tied:
            self._settle_ties()
        eased = self._eased()
        if not eased or sum(map(len, eased)) > 16 * _GUIDES:
            return [eased] if eased else []
        x = self._suspects[0]
        y = self._run(x)[0]
        near = [tuple(one_sided(clause, lambda c: _side(c, x, y, float) < 0)) for clause in eased]
        return [near, eased] if sum(map(len, near)) < sum(map(len, eased)) else [eased]

    def run(self) -> None:
        while self._stages and self.verdict == Verdict.UNDECIDED:
            self._search_stage()
            if time.monotonic() >= self.clock.turn:
                return
            del self._stages[0]
            self._search = self._phases = self._splits = None

    def _search_stage(self) -> None:
        smooth = is_smooth(self.network)
        if np.count_nonzero(self.inner.hi > self.inner.lo) > _FEW_INPUTS and self._split(smooth):
            return
        if smooth or np.count_nonzero(self.inner.hi > self.inner.lo) <= _FEW_INPUTS:
            search = self._search = self._search or self._new_search()
            if search is None:
                return
            deadline = self.clock.turn if smooth else self.clock.after(0.75)
            look, has_branched = _FIRST_LOOK, smooth
            while self._cut_box(search, min(deadline, time.monotonic() + look)):
                if self._is_tied and not has_branched:  # no cut settles a tie
                    self._branch(self.clock.after(0.25))
                    has_branched = True
                if self.verdict != Verdict.UNDECIDED or time.monotonic() >= deadline:
                    break
                look *= 4
        is_open = not smooth and self.verdict == Verdict.UNDECIDED
        if is_open and (self._is_small or not self._split(smooth)):
            self._branch(self.clock.turn)

    def _split(self, smooth: bool) -> bool:
        """Split units, in turns with the slower search that is exact; False if that must go on."""
        from netwright.verify.splitting import SplitSearch

        is_last, look = len(self._stages) == 1, _FIRST_LOOK
        self._splits = search = self._splits or SplitSearch(
            self._layers,
            self.outer,
            self._stages[0],
            lambda point: self._consider(point) or not is_last,
            self._seed,
        )
        while not search.is_over:
            pause = time.monotonic() + (2 * look if self._is_small else math.inf)
            self._learn(bracket := search.run(min(self.clock.turn, pause)))
            if self.verdict != Verdict.UNDECIDED or (bracket.seen > 0 and not is_last):
                return True
            if time.monotonic() >= self.clock.turn:
                return True
            if self._is_small and not search.is_over:
                pause = min(self.clock.turn, time.monotonic() + look)
                if not smooth:
                    self._branch(pause)
                elif cutting := self._search or self._new_search():
                    self._search = cutting
                    self._cut_box(cutting, pause)
                if self.verdict != Verdict.UNDECIDED:
                    return True
            look *= 2
        return False

    def _branch(self, deadline: float) -> None:
        if self.verdict == Verdict.UNDECIDED and not self._is_overdue:
            from netwright.verify.phases import PhaseSearch

            request = self.network, self.outer, self._stages[0], self.case.box, self._consider
            self._phases = self._phases or PhaseSearch(*request)
            self._learn(self._phases.run(deadline))

    def _learn(self, bracket: Bracket) -> None:
        self.upper = min(self.upper, max(bracket.upper, self._settled))
        if not self.witness:
            self._consider(bracket.point)

    def _new_search(self) -> "Search | None":
        from netwright.verify.box.search import Search
        from netwright.verify.box.tape import TapeWriter

        writer = TapeWriter(self.outer, 1e-9)
        conditions = {id(c): c for clause in self._stages[0] for c in clause}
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
        clauses = [[goals[id(condition)] for condition in clause] for clause in self._stages[0]]
        search = Search(writer.finish(clauses), self.outer, writer.varying)
        with self.clock.stopped():
            search.warm_up()
        return search

    def _cut_box(self, search: "Search", deadline: float) -> bool:
        """Whether it was the deadline that stopped the search."""
        while not self.witness:
            bracket = search.run(self._level, deadline)
            is_late = time.monotonic() >= deadline
            self._learn(bracket)
            if not bracket.seen > self._level:
                return is_late
            if len(self._stages) > 1:  # this one cannot give a proof
                break
            self._level = 4 * bracket.seen  # it was within rounding of 0
        return False


def _jumps(network: Network, deviation: Deviation) -> list[Floats]:
    """For each layer, the sums of the stored units under which the model's own are continuous."""
    every = (network.source and network.source.radii) or ()
    limits = []
    for radii, moved in zip(every, deviation.entering, strict=True):
        _, slopes, thresholds = radii.mismatches.T
        limits.append(np.where(np.isinf(slopes), Interval(thresholds).widen(moved).lo, np.inf))
    return limits


def _clipped(x: float, ends: tuple[Fraction, Fraction]) -> Any:
    """A range that holds no float is a single decimal or nearly so, and is taken exactly."""
    return arb(exact(min(max(Fraction(x), ends[0]), ends[1])))


def _some_of(clauses: Sequence[Sequence[Condition]]) -> list[Sequence[Condition]]:
    stride = math.ceil(sum(map(len, clauses)) / _GUIDES)
    return [clause[:_GUIDES] for clause in clauses[::stride]]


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
