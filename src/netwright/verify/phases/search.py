"""Branch and bound on the phases of a piecewise linear network's units.

Its cost grows with the number of units that switch on the box, not with the number of inputs.
A node is one clause on the part of the box where some units are held to one side of their kinks.
"""

import heapq
from collections.abc import Sequence
from itertools import count, pairwise
from time import monotonic

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.vnnlib import Condition
from netwright.network.network import Network
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import image, meet
from netwright.verify.bounds.links import links_of
from netwright.verify.bounds.substitution import Chain, enclose
from netwright.verify.bracket import Bracket
from netwright.verify.phases.goals import Goal
from netwright.verify.phases.program import Program
from netwright.verify.points import is_smooth

_STARTS, _STEPS = 16, 40


def phase_search(
    network: Network, box: Interval, clauses: Sequence[Sequence[Condition]], deadline: float
) -> Bracket:
    """Bracket the maximum over `box` and `clauses` of the least left side in a clause.

    The search ends once `upper` < 0, or the margin at `point` is positive beyond rounding, or
    `time.monotonic()` passes `deadline`. A maximum within rounding of zero ends with neither.
    `box` is finite and not empty, of shape (inputs,).

    Raises
    ------
    InputError
        If the network has a smooth activation.
    """
    if is_smooth(network):
        raise InputError("the search over phases needs a piecewise linear network")
    if not all(clauses):
        return Bracket(np.inf, np.inf, box.middle)
    return _Search(network, box, deadline).run(clauses)


class _Search:
    def __init__(self, network: Network, box: Interval, deadline: float) -> None:
        self.links, self.box, self.deadline = links_of(network), box, deadline
        self.program = Program(self.links)
        self.edges = list(pairwise(np.cumsum([0, *(len(link.bias) for link in self.links)])))
        self.kinked = np.concatenate([link.kinked for link in self.links])
        self.seen, self.point, self.is_found = -np.inf, box.middle, False
        self.settled = -np.inf  # the greatest bound of the nodes that left the queue for good
        self.queue: list[tuple[float, int, Goal, Interval]] = []  # the greatest bound first
        self.order = count()

    def run(self, clauses: Sequence[Sequence[Condition]]) -> Bracket:
        root = enclose(self.links, self.box[None])
        bounds = _flat(root)
        for index, clause in enumerate(clauses, start=1):
            goal = Goal(clause, self.box, root.values[0])
            self._add(float(goal.margin(root).hi), goal, bounds)
            if monotonic() > self.deadline and index < len(clauses):
                return Bracket(self.seen, np.inf, self.point)
        shares = np.random.default_rng(0).random((_STARTS, self.box.lo.size))
        shares[0] = 0.5
        starts = self.box.lo * (1 - shares) + self.box.hi * shares
        if clauses and not self.queue:
            self._climb(goal, starts[:1], 1)
        for _, _, goal, _ in sorted(self.queue):
            if not self._is_over():
                self._climb(goal, starts, _STEPS)
        while self.queue and not self._is_over():
            negated, _, goal, bounds = heapq.heappop(self.queue)
            self._visit(-negated, goal, bounds)
        upper = max(self.settled, -self.queue[0][0]) if self.queue else self.settled
        return Bracket(min(self.seen, upper), upper, self.point)

    def _is_over(self) -> bool:
        return self.is_found or monotonic() > self.deadline

    def _add(self, upper: float, goal: Goal, bounds: Interval) -> None:
        if upper < 0:
            self.settled = max(self.settled, upper)
        else:
            heapq.heappush(self.queue, (-upper, next(self.order), goal, bounds))

    def _visit(self, upper: float, goal: Goal, bounds: Interval) -> None:
        if (chain := self._tightened(bounds)) is None:
            return
        margin, bounds = goal.margin(chain), _flat(chain)
        upper, blame = min(upper, float(margin.hi)), None
        if upper >= 0:
            relaxed, point, blame = self.program.solve(chain, goal, margin, self.deadline)
            upper = min(upper, relaxed)
            if point is not None and upper >= 0:
                self._climb(goal, point[None], 8)
        switching = self.kinked & (bounds.lo < 0) & (bounds.hi > 0)
        if upper < 0 or not switching.any():
            self.settled = max(self.settled, upper)
            return
        if blame is None:
            blame = np.minimum(-bounds.lo, bounds.hi)
        chosen = np.arange(len(switching)) == np.where(switching, blame, -np.inf).argmax()
        self._add(upper, goal, Interval(bounds.lo, np.where(chosen, 0.0, bounds.hi)))
        self._add(upper, goal, Interval(np.where(chosen, 0.0, bounds.lo), bounds.hi))

    def _tightened(self, bounds: Interval) -> Chain | None:
        """Carry a node's bounds through the layers; None if no point can meet them."""
        chain = Chain(self.box[None])
        for link, (start, stop) in zip(self.links, self.edges, strict=True):
            z = meet(bounds[None, start:stop], image(chain.values, link.weight, link.bias))
            z = meet(z, chain.entering(link.weight, link.bias, link.switching(z)[0]))
            if (z.lo > z.hi).any():
                return None
            chain.extend(link, z)
        return chain

    def _climb(self, goal: Goal, starts: Floats, steps: int) -> None:
        seen, point = goal.climb(self.links, self.box, starts, steps, self.deadline)
        if seen <= self.seen:
            return
        if seen > 0:  # go on to a point well inside the unsafe set
            seen, point = goal.climb(self.links, self.box, point[None], 4 * _STEPS, self.deadline)
            self.is_found = bool(goal.margin(enclose(self.links, Interval(point[None]))).lo > 0)
        self.seen, self.point = seen, point


def _flat(chain: Chain) -> Interval:
    return Interval.concatenate([step.z[0] for step in chain.steps])
