"""Branch and bound on the sums of units, for networks with many inputs and thousands of units.

A node is one clause on the part of the box where some units' sums keep to one side of a cut: a
hinge's kink, or the middle of a curve's range. Nodes are bounded in batches by `bounds/dual.py`,
with no linear program and no new bounds on other units. That is cheap, but never exact, so `phases`
is better on small networks and settles ties. Counterexamples are sought by projected gradient
ascent, from random points and from the corners at which the bounds are attained.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from time import monotonic
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.formats.vnnlib import Condition
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import TINY, quiet
from netwright.verify.bounds.dual import (
    BLOCK,
    Choice,
    Functions,
    Pass,
    Relaxation,
    narrowed,
    terms_at,
)
from netwright.verify.bounds.relaxation import RelaxedLayer
from netwright.verify.goals import Goal
from netwright.verify.outcome import Bracket

_ROOT_STEPS, _UNIT_STEPS, _NODE_STEPS = 30, 10, 10  # of Adam
_CANDIDATES = 4  # units that are tried before each split, by each of two scores
_BATCH = 128
_STARTS, _CLIMB = 32, 40  # points and steps of one ascent
_OFFERS = 16  # of points that turn out to be safe
_MAX_BYTES = 2**29  # of the queue; past it the search goes depth first


class _Node(NamedTuple):
    """`whole` is the range to split next, and `pushes` are first multipliers for its halves."""

    negated: float  # its bound, so that the heap gives the greatest first
    order: int
    goal: int
    alpha: Floats
    splits: Ints
    beta: Floats
    weights: Floats
    whole: int
    pushes: Floats


class SplitSearch:
    """Brackets the maximum over a finite `box` and `clauses` of the least left side in a clause.

    It ends once that is proved negative, or `is_unsafe` accepts a point, or some node has no unit
    left to split. The layers have no steps, and no clause is empty.
    """

    def __init__(
        self,
        layers: Sequence[RelaxedLayer],
        box: Interval,
        clauses: Sequence[Sequence[Condition]],
        is_unsafe: Callable[[Floats], bool],
        seed: int,
    ) -> None:
        self._layers, self._box, self._clauses, self._is_unsafe = layers, box, clauses, is_unsafe
        self._random, self._order = np.random.default_rng(seed), count()
        self._relaxation = Relaxation(box)
        self._goals: list[Goal] = []
        self._longest = max(map(len, clauses), default=1)
        self._queue: list[_Node] = []
        self._stack: list[_Node] = []
        self._upper, self._settled = np.inf, -np.inf  # of all, and of the nodes that are closed
        self._seen, self._point, self._offers = -np.inf, box.middle, 0
        self._deadline, self._work = 0.0, self._search()
        self.is_over = False

    @quiet
    def run(self, deadline: float) -> Bracket:
        """Go on until it `is_over`, or `time.monotonic()` passes `deadline`."""
        self._deadline = deadline
        while not self.is_over and monotonic() < deadline:
            if next(self._work, True):
                self.is_over = True
        return Bracket(min(self._seen, self._upper), self._upper or TINY, self._point)

    def _search(self) -> Iterator[None]:
        """Bound the units quickly, and then well, and only then split. Each pause is short."""
        goals = list(range(len(self._clauses)))
        for steps in (0, _UNIT_STEPS):
            known, self._relaxation = self._relaxation.entering, Relaxation(self._box)
            yield from self._relaxation.build(self._layers, steps, known)
            if len(self._relaxation.entering) < len(self._layers):
                return
            for clause in () if known else self._clauses:
                self._goals.append(Goal(clause, self._box, self._relaxation.values))
                yield
            self._queue, self._stack, doubted = [], [], []
            for start in range(0, len(goals), self._batch):
                own = goals[start : start + self._batch]
                choice = self._relaxation.start(len(own), self._terms(own))
                doubted += self._bound(own, choice, np.full(len(own), self._upper), _ROOT_STEPS)[0]
                yield
            self._tally()
            if not doubted:
                return
            goals = [node.goal for node in sorted(self._queue + self._stack)]
            self._climb(np.resize(goals or doubted, _STARTS).tolist(), None)
            yield
            if not goals:
                return
        for batch in count(1):
            nodes = [self._pop() for _ in range(self._batch // 2) if self._queue or self._stack]
            if not nodes:
                return
            goals, corners = self._split(nodes)
            self._tally()
            is_stuck = self._settled > 0  # a node with nothing left to split was not ruled out
            if goals and (is_stuck or batch % 16 == 4):
                self._climb(goals[:_STARTS], None if batch % 32 == 20 else corners[:, :_STARTS])
            if is_stuck:
                return
            yield

    @property
    def _batch(self) -> int:
        return int(np.clip(BLOCK // (self._relaxation.widest * self._longest), 2, _BATCH))

    def _terms(self, goals: Sequence[int]) -> int:
        return max(len(self._goals[k].clause) for k in goals)

    def _pop(self) -> _Node:
        return self._stack.pop() if self._stack else heapq.heappop(self._queue)

    def _tally(self) -> None:
        bounds = (-node.negated for node in [*self._queue[:1], *self._stack])
        self._upper = min(self._upper, max([self._settled, *bounds]))

    def _functions(self, goals: Sequence[int]) -> Functions:
        """A short clause repeats its conditions."""
        distinct, index = np.unique(goals, return_inverse=True)
        own, terms = [self._goals[k] for k in distinct], np.arange(self._terms(goals))

        def stacked(arrays: list[Floats]) -> Floats:
            return np.stack([each[terms % len(each)] for each in arrays], -1).take(index, -1)

        has_inputs = any(c.inputs for goal in own for c in goal.clause)
        return Functions(
            stacked([goal.outputs[:, self._relaxation.kept] for goal in own]),
            stacked([goal.inputs for goal in own]) if has_inputs else None,
            stacked([goal.constants.hi for goal in own]),
        )

    def _split(self, nodes: Sequence[_Node]) -> tuple[list[int], Floats]:
        relaxation, goals = self._relaxation, [node.goal for node in nodes for _ in range(2)]
        choice = relaxation.start(len(goals), self._terms(goals))
        depth = 1 + max(len(node.splits) for node in nodes)
        splits = np.zeros((depth, len(goals)), np.intp)
        beta, weights = np.zeros(splits.shape, np.float32), np.zeros_like(choice.weights)
        lower = relaxation.halves(np.array([node.whole for node in nodes]))
        for k, node in enumerate(nodes):
            pair, last = slice(2 * k, 2 * k + 2), len(node.splits)
            splits[:last, pair], beta[:last, pair] = node.splits[:, None], node.beta[:, None]
            splits[last, pair], beta[last, pair] = (lower[k], lower[k] + 1), node.pushes
            weights[: len(node.weights), pair] = node.weights[:, None]
            choice.alpha[:, pair] = node.alpha[:, None]
        # A half has a greater number than its whole, so this leaves each unit its last range.
        places = relaxation.ranges.unit[splits], np.arange(len(goals))
        np.maximum.at(choice.ranges, places, splits)
        choice = choice._replace(splits=splits, beta=beta, weights=weights)
        uppers = np.repeat([-node.negated for node in nodes], 2)
        return self._bound(goals, choice, uppers, _NODE_STEPS)

    def _bound(
        self, goals: list[int], choice: Choice, uppers: Floats, steps: int
    ) -> tuple[list[int], Floats]:
        """Close or queue each column. Gives the goals and the corners of those not ruled out."""
        relaxation, functions = self._relaxation, self._functions(goals)
        choice = relaxation.optimise(functions, choice, steps, self._deadline + 0.25)
        bounds, found = relaxation.prove(functions, choice)
        bounds = np.minimum(bounds, uppers)
        heights = relaxation.ranges.height[choice.ranges]
        is_open = (bounds >= 0) & (heights > 0).any(axis=0)
        self._settled = max([self._settled, *(bound or TINY for bound in bounds[~is_open])])
        left, terms = np.flatnonzero(is_open), np.arange(len(choice.weights))
        if len(left):
            wholes, pushes = self._choose(functions, choice, found, left)
        for place, k in enumerate(left):
            is_split, own = choice.splits[:, k] > 0, len(self._goals[goals[k]].clause)
            node = _Node(
                -bounds[k],
                next(self._order),
                goals[k],
                choice.alpha[:, k].astype(np.float16),
                choice.splits[is_split, k],
                choice.beta[is_split, k],
                np.bincount(terms % own, choice.weights[:, k]).astype(np.float32),
                wholes[place],
                pushes[:, place].copy(),
            )
            if len(self._queue) * (node.alpha.nbytes + 1500) < _MAX_BYTES:
                heapq.heappush(self._queue, node)
            else:
                self._stack.append(node)
        unsettled = np.flatnonzero(bounds >= 0)
        return [goals[k] for k in unsettled], relaxation.corner(found)[:, unsettled]

    def _choose(
        self, functions: Functions, choice: Choice, found: Pass, left: Ints
    ) -> tuple[Ints, Floats]:
        """For the columns `left`, the range to split and the multipliers to start its halves with.

        Candidates are the units whose lines cost most. One substitution for each half decides.
        """
        relaxation, table, columns = self._relaxation, self._relaxation.ranges, np.arange(len(left))
        rough = Functions._make(a if a is None else a.take(left, -1) for a in narrowed(functions))
        ranges, alpha, splits, beta, weights = Choice._make(each.take(left, -1) for each in choice)
        factors, slopes, offsets = (
            each[:, left] for each in (found.activations, found.slopes, found.offsets)
        )
        heights = table.height[ranges]
        at_cut = factors * (slopes * table.point[ranges] + offsets - table.value[ranges])
        candidates: list[Ints] = []
        for costs in (at_cut, abs(factors) * heights):
            scores = np.where(heights > 0, np.nan_to_num(costs), -np.inf)
            for units in candidates:
                scores[units, columns] = -np.inf
            for _ in range(_CANDIDATES):
                units = scores.argmax(axis=0)
                is_any = scores[units, columns] > -np.inf
                candidates.append(np.where(is_any, units, candidates[0]) if candidates else units)
                scores[units, columns] = -np.inf
        wholes = ranges[np.array(candidates), columns]
        lower, lines = relaxation.halves(wholes), table.lines.reshape(4, -1)
        pushes, bounds = np.zeros((2, 2, *wholes.shape), np.float32)
        for k, units in enumerate(candidates):
            at = units, columns
            for side in range(2):
                half, factor = lower[k] + side, factors[at]
                place = 4 * half + 2 * (factor > 0) + (alpha[at] > 0)
                slope = lines[0, place] + abs(alpha[at]) * lines[2, place]
                # If it can, the multiplier gives the unit's sum the coefficient that it had.
                pushes[side, k] = np.maximum((2 * side - 1) * factor * (slopes[at] - slope), 0)
                ranges[at] = half
                more = np.vstack([splits, half]), np.vstack([beta, pushes[side, k]])
                trial = Choice(ranges, alpha, *more, weights)
                bounds[side, k] = relaxation.substitute(rough, trial).bound
            ranges[at] = wholes[k]
        best = np.nan_to_num(bounds.max(axis=0) + bounds.min(axis=0) / 2).argmin(axis=0)
        return wholes[best, columns], pushes[:, best, columns]

    def _climb(self, goals: list[int], starts: Floats | None) -> None:
        """Take shrinking steps along the sign of each goal's gradient, and offer the best point."""
        relaxation, functions = self._relaxation, narrowed(self._functions(goals))
        lo, hi = (end[:, None].astype(np.float32) for end in (self._box.lo, self._box.hi))
        shares = self._random.random((len(lo), len(goals)), np.float32)
        points = lo * (1 - shares) + hi * shares if starts is None else starts.astype(np.float32)
        seen, columns, drift = self._seen, np.arange(len(goals)), np.zeros_like(points)
        for stride in np.geomspace(0.5, 0.005, _CLIMB).tolist():
            values, slopes = np.clip(points, lo, hi, out=points), []
            for stage, (layer, _) in zip(relaxation.rough, relaxation.parts, strict=True):
                values = stage.matrix @ values + stage.bias[:, None]
                own = values[: len(layer.bias)]
                slopes.append(layer.sample_slopes(own.T).T)
                own[:] = layer.sample(own.T).T
            terms = terms_at(functions, points, values)
            margins, worst = np.nan_to_num(terms.min(axis=0), nan=-np.inf), terms.argmin(axis=0)
            if margins.max() > self._seen:
                self._seen = float(margins.max())
                self._point = points[:, margins.argmax()].astype(np.float64)
            if monotonic() > self._deadline + 0.25:
                break
            gradient = np.ascontiguousarray(functions.values[worst, :, columns].T)
            for stage, slope in zip(relaxation.rough[::-1], slopes[::-1], strict=True):
                gradient[: len(slope)] *= slope
                gradient = stage.transposed @ gradient
            if functions.inputs is not None:
                gradient += functions.inputs[worst, :, columns].T
            drift = drift / 2 + np.nan_to_num(gradient)
            points += stride * (hi - lo) * np.sign(drift)
        if self._seen > max(seen, 0) and self._offers < _OFFERS:
            self._offers += 1
            self.is_over = self._is_unsafe(self._point)
