"""Branch and bound on the phases of a piecewise linear network's units.

Its cost grows with the number of units that switch on the box, not with the number of inputs.
A node is one clause on the part of the box where some units are held to one side of their kinks.
It is bounded by back-substitution, and then by a linear program whose solver is not trusted.

For any multipliers y, not negative on inequalities, every v within its bounds with A v ≤ b has
c·v ≤ y·b + (c - Aᵀy)·v, and the last term is bounded over those bounds (the method of Neumaier and
Shcherbina). The solver only suggests y. With c = 0, a negative bound proves that there is no v.
Where the optimum is 0, which rounding would always exceed, the bound is made again in rationals.
"""

import heapq
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import count, pairwise
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.vnnlib import Condition
from netwright.network.network import Network
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import image
from netwright.rigor.roundoff import FLOOR, TINY, dot_error, finite_or_inf, quiet
from netwright.verify.bounds.relaxation import RelaxedLayer, relaxed_layers
from netwright.verify.bounds.substitution import Chain, enclose
from netwright.verify.contradictions import Box, Lagrangian, combined, simplest
from netwright.verify.goals import Goal
from netwright.verify.outcome import Bracket
from netwright.verify.request import is_smooth

_STARTS, _STEPS = 16, 40
_TIE = 1e-9  # of a margin's range: anything smaller may be 0
_OFFERS = 16  # of points without margin, for each clause


class Relaxed(NamedTuple):
    """A proved bound on the margin, the inputs at the optimum, and each unit's part in the gap.

    At an optimum of about 0, `tie` has the multipliers of the conditions and of the units' sums.
    """

    upper: float
    point: Floats | None = None
    blame: Floats | None = None
    tie: tuple[Floats, Floats] | None = None


class Program:
    """The linear program that relaxes the network.

    Its variables are the inputs, all pre-activations z, all activations h, and the margin.
    """

    def __init__(self, layers: Sequence[RelaxedLayer]) -> None:
        self._slopes = np.concatenate([layer.slopes for layer in layers])
        self._bias = np.concatenate([layer.bias for layer in layers])
        self._inputs, units = layers[0].weight.shape[1], len(self._bias)
        weights = sparse.block_diag([sparse.csr_array(layer.weight) for layer in layers], "csr")
        fed, unused = (
            weights[:, self._inputs :],
            sparse.csr_array((units, len(layers[-1].bias) + 1)),
        )
        blocks = [-weights[:, : self._inputs], sparse.eye_array(units), -fed, unused]
        self._layers = sparse.hstack(blocks, "csr")  # times the variables, this is the bias

    @quiet
    def solve(self, chain: Chain, goal: Goal, margin: Interval, deadline: float) -> Relaxed:
        """Bound the margin, known to be within `margin`, where the chain's bounds hold.

        If some conditions are not `counted`, a negative bound says only that the clause fails.
        """
        z = Interval.concatenate([step.z[0] for step in chain.steps])
        sources = [step.source[0] for step in chain.steps]
        size = float(margin.magnitude)
        loose = margin.widen(size / 64 + 1e-6)[None]  # so that the conditions get the multipliers
        bounds = Interval.concatenate([sources[0], z, *sources[1:], chain.values[0], loose])
        gap = np.concatenate([step.lines.high[0] - step.lines.low[0] for step in chain.steps])
        if not (np.isfinite(bounds.magnitude).all() and np.isfinite(gap).all()):
            return Relaxed(np.inf)
        matrix, limits = self._inequalities(chain, goal)
        if not np.isfinite(limits).all():
            return Relaxed(np.inf)
        aim = np.zeros(len(bounds.lo))
        aim[-1] = 1.0
        result = _maximise(aim, matrix, limits, bounds, deadline, self._layers, self._bias)
        whole = sparse.vstack([matrix, self._layers, -self._layers], "csr")
        right = np.concatenate([limits, self._bias, -self._bias])
        if result.status == 2 and _is_empty(whole, right, bounds, deadline):
            return Relaxed(-np.inf)
        if result.status != 0:
            return Relaxed(np.inf)
        signed = result.eqlin.marginals
        duals = np.maximum(np.concatenate([-result.ineqlin.marginals, -signed, signed]), 0.0)
        units = len(gap)
        at_z, at_h = result.x[self._inputs : -1].reshape(2, units)
        cheat = abs(at_h - np.where(at_z < 0, self._slopes * at_z, at_z))
        chord = np.where(self._slopes < 1, duals[:units], duals[units : 2 * units])
        blame = chord * gap + 1e-6 * cheat + 1e-12 * gap
        upper = dual_bound(aim, whole, right, bounds, duals)
        weights = duals[len(limits) - len(goal.clause) : len(limits)]
        is_tie = result.x[-1] <= _TIE * (1 + size) and weights.max() > 0
        return Relaxed(
            upper, result.x[: self._inputs], blame, (weights, -signed) if is_tie else None
        )

    def _inequalities(self, chain: Chain, goal: Goal) -> tuple[Any, Floats]:
        """Each unit's two lines, both pieces of each switching unit, and the conditions."""
        low_slope, low, high_slope, high = np.hstack([np.vstack(s.lines) for s in chain.steps])
        every, slopes = np.arange(len(low)), self._slopes
        bent = np.flatnonzero(high > low)
        side = np.where(slopes[bent] < 1, -1.0, 1.0)
        # Row by row, sign·(h - slope·z) ≤ limit.
        unit = np.concatenate([every, every, bent, bent])
        sign = np.concatenate([np.ones(len(low)), -np.ones(len(low)), side, side])
        slope = np.concatenate([high_slope, low_slope, slopes[bent], np.ones(len(bent))])
        columns = self._inputs + np.concatenate([unit, unit + len(low)])
        lines = sparse.csr_array(
            (np.concatenate([-sign * slope, sign]), (np.tile(np.arange(len(unit)), 2), columns)),
            (len(unit), self._layers.shape[1]),
        )
        count, outputs = goal.outputs.shape
        hidden = sparse.csr_array((count, 2 * len(low) - outputs))
        conditions = sparse.hstack([-goal.inputs, hidden, -goal.outputs, goal.counted[:, None]])
        limits = np.concatenate([high, -low, np.zeros(2 * len(bent)), goal.constants.hi])
        return sparse.vstack([lines, conditions], "csr"), limits


@quiet
def dual_bound(aim: Floats, matrix: Any, limits: Floats, bounds: Interval, duals: Floats) -> float:
    """An upper bound on aim·v where matrix @ v ≤ limits within `bounds`, from any `duals`."""
    duals = np.maximum(duals, 0.0)
    rest = aim - matrix.T @ duals
    bound = duals @ limits + np.maximum(rest * bounds.lo, rest * bounds.hi).sum()
    sizes = abs(aim) + abs(matrix).T @ duals
    mass = duals @ abs(limits) + sizes @ bounds.magnitude
    slack = dot_error(sum(matrix.shape)) * mass + FLOOR * (1 + bounds.magnitude.sum())
    return float(finite_or_inf(bound + slack))


def _is_empty(matrix: Any, limits: Floats, bounds: Interval, deadline: float) -> bool:
    """Prove that there is no solution, by the multipliers of the least violation."""
    elastic = sparse.hstack([matrix, -np.ones((len(limits), 1))], "csr")
    nothing = np.zeros(len(bounds.lo))
    wider = Interval.concatenate([bounds, Interval([0.0], [np.inf])])
    result = _maximise(np.append(nothing, -1.0), elastic, limits, wider, deadline)
    if result.status != 0:
        return False
    return dual_bound(nothing, matrix, limits, bounds, -result.ineqlin.marginals) < 0


def _maximise(
    aim: Floats, matrix: Any, limits: Floats, bounds: Interval, deadline: float, *equalities: Any
) -> Any:
    options = {"time_limit": min(max(deadline - monotonic(), 1e-3), 1e9)}
    ends = np.column_stack([bounds.lo, bounds.hi])
    return linprog(-aim, matrix, limits, *equalities, bounds=ends, method="highs", options=options)


class PhaseSearch:
    """Brackets the maximum over `box` and `clauses` of the least left side in a clause.

    The search ends once `upper` ≤ 0, which proves that no clause holds anywhere, or the margin at
    `point` is positive beyond rounding. It also ends if `is_unsafe` accepts one of the points whose
    margin is about 0. `box` is finite and not empty, of shape (inputs,). If it was rounded outward
    from `exact_box`, the proof is for that one.

    Raises
    ------
    InputError
        If the network has a smooth activation.
    """

    def __init__(
        self,
        network: Network,
        box: Interval,
        clauses: Sequence[Sequence[Condition]],
        exact_box: Box = (),
        is_unsafe: Callable[[Floats], bool] = lambda _: False,
    ) -> None:
        if is_smooth(network):
            raise InputError("the search over phases needs a piecewise linear network")
        ends = zip(box.lo, box.hi, strict=True)
        exact_box = exact_box or [(Fraction(lo), Fraction(hi)) for lo, hi in ends]
        self.layers, self.box, self.deadline = relaxed_layers(network), box, 0.0
        self.program, self.is_unsafe = Program(self.layers), is_unsafe
        self.lagrangian = Lagrangian(self.layers, exact_box)
        self.edges = list(pairwise(np.cumsum([0, *(len(layer.bias) for layer in self.layers)])))
        self.kinked = np.concatenate([layer.kinked for layer in self.layers])
        self.seen, self.point, self.is_found = -np.inf, box.middle, False
        self.settled = -np.inf  # the greatest bound of the nodes that left the queue for good
        self.queue: list[tuple[float, int, Goal, Interval]] = []  # the greatest bound first
        self.order, self._root = count(), enclose(self.layers, box[None])
        self._waiting, self._has_climbed = list(clauses)[::-1], False

    def run(self, deadline: float) -> Bracket:
        """Go on until the search ends, or `time.monotonic()` passes `deadline`."""
        if not all(self._waiting):
            return Bracket(np.inf, np.inf, self.box.middle)
        self.deadline, goal, bounds = deadline, None, _flat(self._root)
        while self._waiting:
            goal = Goal(self._waiting.pop(), self.box, self._root.values[0])
            self._add(float(goal.margin(self._root).hi), goal, bounds)
            if self._waiting and monotonic() > deadline:
                return Bracket(self.seen, np.inf, self.point)
        shares = np.random.default_rng(0).random((_STARTS, self.box.lo.size))
        shares[0] = 0.5
        starts = self.box.lo * (1 - shares) + self.box.hi * shares
        if goal and not self.queue:
            self._climb(goal, starts[:1], 1)
        for _, _, goal, _ in [] if self._has_climbed else sorted(self.queue):
            if not self._is_over():
                self._climb(goal, starts, _STEPS)
        self._has_climbed = True
        while self.queue and not self._is_over():
            negated, _, goal, bounds = heapq.heappop(self.queue)
            self._visit(-negated, goal, bounds)
        upper = max(self.settled, -self.queue[0][0], TINY) if self.queue else self.settled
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
            relaxed, point, blame, tie = self.program.solve(chain, goal, margin, self.deadline)
            upper = min(upper, relaxed)
            is_empty = relaxed < 0 and not goal.counted.all()
            if is_empty or (tie and upper >= 0 and self._is_ruled_out(goal, chain, *tie)):
                self.settled = max(self.settled, 0.0)
                return
            if point is not None and upper >= 0:
                self._climb(goal, point[None], 8)
        switching = self.kinked & (bounds.lo < 0) & (bounds.hi > 0)
        if upper >= 0 and blame is None and monotonic() > self.deadline:  # it was cut short
            self._add(upper, goal, bounds)
            return
        if upper < 0 or not switching.any():
            self.settled = max(self.settled, upper or TINY)  # a bound of 0 rules nothing out
            return
        if blame is None:
            blame = np.minimum(-bounds.lo, bounds.hi)
        chosen = np.arange(len(switching)) == np.where(switching, blame, -np.inf).argmax()
        self._add(upper, goal, Interval(bounds.lo, np.where(chosen, 0.0, bounds.hi)))
        self._add(upper, goal, Interval(np.where(chosen, 0.0, bounds.lo), bounds.hi))

    def _is_ruled_out(self, goal: Goal, chain: Chain, weights: Floats, sums: Floats) -> bool:
        total = combined(goal.clause, [simplest(weight) for weight in weights / weights.max()])
        hints = [sums[start:stop] / weights.max() for start, stop in self.edges]
        entering = [step.z for step in chain.steps]
        return np.isfinite(sums / weights.max()).all() and any(
            self.lagrangian.rules_out(total, entering, each) for each in (hints, [])
        )

    def _tightened(self, bounds: Interval) -> Chain | None:
        """Carry a node's bounds through the layers; None if no point can meet them."""
        chain = Chain(self.box[None])
        for layer, (start, stop) in zip(self.layers, self.edges, strict=True):
            z = bounds[None, start:stop].meet(image(chain.values, layer.weight, layer.bias))
            z = z.meet(chain.entering(layer.weight, layer.bias, layer.switching(z)[0]))
            if (z.lo > z.hi).any():
                return None
            chain.extend(layer, z)
        return chain

    def _climb(self, goal: Goal, starts: Floats, steps: int) -> None:
        seen, point = goal.climb(self.layers, self.box, starts, steps, self.deadline)
        if abs(seen) <= _TIE and goal.offers < _OFFERS:
            goal.offers += 1
            self.is_found = self.is_unsafe(point)
        if seen <= self.seen or self.is_found:
            return
        if seen > 0:  # go on to a point well inside the unsafe set
            seen, point = goal.climb(self.layers, self.box, point[None], 4 * _STEPS, self.deadline)
            self.is_found = bool(goal.margin(enclose(self.layers, Interval(point[None]))).lo > 0)
        self.seen, self.point = seen, point


def _flat(chain: Chain) -> Interval:
    return Interval.concatenate([step.z[0] for step in chain.steps])
