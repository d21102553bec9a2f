"""The linear program that relaxes a piecewise linear network, with a solver that is not trusted.

For any multipliers y, not negative on inequalities, every v within its bounds with A v ≤ b has
c·v ≤ y·b + (c - Aᵀy)·v, and the last term is bounded over those bounds (the method of Neumaier and
Shcherbina). The solver only suggests y. With c = 0, a negative bound proves that there is no v.
"""

from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from netwright.arrays import Floats
from netwright.rigor.interval import Interval, quiet
from netwright.rigor.matrices import FLOOR, above, drift
from netwright.verify.bounds.links import Link
from netwright.verify.bounds.substitution import Chain
from netwright.verify.phases.goals import Goal


class Relaxed(NamedTuple):
    """A proved bound on the margin, the inputs at the optimum, and each unit's part in the gap."""

    upper: float
    point: Floats | None = None
    blame: Floats | None = None


class Program:
    """Variables: the inputs, all pre-activations z, all activations h, and the margin."""

    def __init__(self, links: Sequence[Link]) -> None:
        self._slopes = np.concatenate([link.slopes for link in links])
        self._bias = np.concatenate([link.bias for link in links])
        self._inputs, units = links[0].weight.shape[1], len(self._bias)
        weights = sparse.block_diag([sparse.csr_array(link.weight) for link in links], "csr")
        fed, unused = weights[:, self._inputs :], sparse.csr_array((units, len(links[-1].bias) + 1))
        blocks = [-weights[:, : self._inputs], sparse.eye_array(units), -fed, unused]
        self._layers = sparse.hstack(blocks, "csr")  # times the variables, this is the bias

    @quiet
    def solve(self, chain: Chain, goal: Goal, margin: Interval, deadline: float) -> Relaxed:
        """Bound the margin, known to be within `margin`, where the chain's bounds hold."""
        z = Interval.concatenate([step.z[0] for step in chain.steps])
        sources = [step.source[0] for step in chain.steps]
        bounds = Interval.concatenate([sources[0], z, *sources[1:], chain.values[0], margin[None]])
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
        return Relaxed(upper, result.x[: self._inputs], blame)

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
        conditions = sparse.hstack([-goal.inputs, hidden, -goal.outputs, np.ones((count, 1))])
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
    slack = drift(sum(matrix.shape)) * mass + FLOOR * (1 + bounds.magnitude.sum())
    return float(above(bound + slack))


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
