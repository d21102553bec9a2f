"""The proof: propagate every gadget's error to the outputs, on each cell of a partition.

By induction along the plan, on a cell, a node's signal is within `stray` of its exact value:

    stray(node) = Σ gain·stray(argument) + share·error + noise,

with gains and shares bounded over the arguments' enclosures, widened by their strays. The step
holds only while each signal stays in the range that its gadget was built for, which is checked
on the same cells.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.construction import Construction
from netwright.formula.expr import Expr
from netwright.formula.interval import Interval, quiet, round_up
from netwright.formula.partition import Partition
from netwright.formula.ranges import Ranges
from netwright.network.rounding import half_ulp

_ROUNDS = 40
_CELLS_A_ROUND = 48


@dataclass(frozen=True)
class Verdict:
    """Proved `bounds` for the outputs, which stand only if `overreach` is at most 1.

    That is the largest ratio of a signal's stray to the margin that it was given. `suspects` are
    points (variables, n) from the cells with the worst bounds.
    """

    bounds: tuple[float, ...]
    overreach: float
    suspects: Floats


@quiet
def prove(built: Construction, roots: list[Expr], ranges: Ranges, tol: float) -> Verdict:
    def score(cells: Interval) -> Interval:
        outputs, overreach = _propagate(built, roots, ranges, cells)
        return Interval(0.0, np.maximum(round_up(outputs.max(axis=0) / tol), overreach))

    partition = Partition(ranges.limits, score)
    history = []
    for _ in range(_ROUNDS):
        scores = partition.values.hi
        history.append(scores.max())
        # Cutting cannot help once it has stalled, or if even a single point fails.
        if len(history) > 12 and history[-1] > 0.97 * history[-9]:
            break
        if len(history) % 6 == 0:
            worst = partition.cells[:, np.argsort(-scores)[:16]]
            if score(Interval(worst.middle)).hi.max() > max(1.0, history[-1] / 1.25):
                break
        if not partition.refine(scores - 1, _CELLS_A_ROUND):
            break
    outputs, overreach = _propagate(built, roots, ranges, partition.cells)
    worst = partition.cells[:, np.argsort(-partition.values.hi)[:8]]
    suspects = np.hstack([worst.middle, worst.lo, worst.hi])
    return Verdict(tuple(outputs.max(axis=1).tolist()), float(overreach.max()), suspects)


def input_strays(
    cells: Mapping[Expr, Interval], dtype: "np.dtype[np.floating]"
) -> dict[Expr, Floats]:
    """How far rounding to the dtype moves each input; a float64 is taken as it is."""
    return {v: half_ulp(cell.magnitude, dtype) * (dtype != np.float64) for v, cell in cells.items()}


def _propagate(
    built: Construction, roots: list[Expr], ranges: Ranges, cells: Interval
) -> tuple[Floats, Floats]:
    """Bounds (outputs, cells), and each cell's overreach."""
    count = cells.lo.shape[1]
    given = {v: cells[i] for i, v in enumerate(ranges.variables)}
    needed = list({a: None for s in built.steps if not s.gadget.is_affine for a in s.gadget.args})
    exact = dict(zip(needed, ranges.enclose_on(needed, given), strict=True))
    strays = input_strays(given, built.dtype)
    overreach = np.zeros(count)
    for step in built.steps:
        gadget = step.gadget
        errors, values = [], []
        for arg, operand in zip(gadget.args, step.operands, strict=True):
            errors.append(stray := round_up(strays[arg] + operand.slip))
            if operand.margin is not None:
                overreach = np.maximum(overreach, round_up(stray / operand.margin))
            if not gadget.is_affine:
                values.append(exact[arg].widen(stray).clip(operand.reach.lo, operand.reach.hi))
        total = (
            gadget.share(values, [o.signal.span for o in step.operands]) * step.error + step.noise
        )
        for gain, error in zip(gadget.gains(values, errors), errors, strict=True):
            total = total + gain * error
        strays[gadget.node] = np.nan_to_num(round_up(np.asarray(total)), nan=np.inf, posinf=np.inf)
    outputs = [
        np.broadcast_to(round_up(strays[root] + error), count)
        for root, error in zip(roots, built.assembly.output_errors, strict=True)
    ]
    return np.array(outputs), overreach
