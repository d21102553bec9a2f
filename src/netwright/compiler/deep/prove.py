"""The proof: propagate every gadget's error to the outputs, on each cell of a partition.

By induction along the plan, on a cell, a node's signal is within `stray` of its exact value:

    stray(node) = Σ gain·stray(argument) + share·error + noise,

with gains and shares bounded over the arguments' enclosures, widened by their strays. The step
holds only while each signal stays in the range that its gadget was built for, which is checked
on the same cells.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.deep.budget import Values, measured_arguments
from netwright.compiler.deep.build import Construction
from netwright.compiler.gadgets.base import Gadget
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.formula.space import EMPTY, Space
from netwright.network.rounding import half_ulp
from netwright.rigor.interval import Interval, quiet, round_up
from netwright.rigor.partition import Partition

_ROUNDS = 40


@dataclass(frozen=True)
class Verdict:
    """Proved `bounds` for the outputs, which stand only if `overreach` is at most 1.

    That is the largest ratio of a signal's stray to the margin that it was given. `hardest` holds
    the enclosures on the cells with the worst bounds, for the next budget to allow for.
    """

    bounds: tuple[float, ...]
    overreach: float
    hardest: Values


class Prover:
    """Proofs for the constructions of one plan. Each starts from the cells of the last."""

    def __init__(self, plan: list[Gadget], roots: list[Expr], ranges: Ranges) -> None:
        self._roots, self._variables = roots, ranges.variables
        self._needed = measured_arguments(plan)
        self._space = Space(self._needed, ranges.variables, ranges.of)
        self._cells = self._space.box[:, None]

    @quiet
    def prove(self, built: Construction, tol: float) -> Verdict:
        def score(cells: Interval) -> Interval:
            outputs, overreach, _ = self._propagate(built, cells)
            worst = np.maximum(round_up(outputs.max(axis=0) / tol), overreach)
            return Interval.where(worst < 0, EMPTY, Interval(0.0, worst))

        partition = Partition(self._space.box, score, cells=self._cells)
        history = []
        for _ in range(_ROUNDS):
            scores = partition.values.hi
            history.append(scores.max())
            if len(history) > 14 and history[-1] > 0.93 * history[-7]:
                break  # cutting has stalled
            if not partition.refine(scores - 1, 128 if history[-1] > 3 else 48):
                break
        self._cells = partition.cells
        outputs, overreach, exact = self._propagate(built, self._cells)
        worst = np.argsort(-partition.values.hi)[:2048]
        hardest = {node: value.broadcast(overreach.shape)[worst] for node, value in exact.items()}
        return Verdict(tuple(outputs.max(axis=1).tolist()), float(overreach.max()), hardest)

    def _propagate(self, built: Construction, cells: Interval) -> tuple[Floats, Floats, Values]:
        """Bounds (outputs, cells) and each cell's overreach, both negative on an empty cell."""
        enclosures, empty = self._space.enclose(cells)
        exact = dict(zip(self._needed, enclosures, strict=True))
        strays = {v: input_stray(cells[i], built.dtype) for i, v in enumerate(self._variables)}
        overreach = np.zeros(len(empty))
        for step in built.steps:
            gadget = step.gadget
            errors, values = [], []
            for arg, operand in zip(gadget.args, step.operands, strict=True):
                errors.append(stray := round_up(strays[arg] + operand.slip))
                if operand.margin is not None:
                    overreach = np.maximum(overreach, round_up(stray / operand.margin))
                if not gadget.is_affine:
                    values.append(exact[arg].widen(stray).clip(operand.reach.lo, operand.reach.hi))
            share = gadget.share(values, [operand.signal.span for operand in step.operands])
            total = share * step.error + step.noise
            for gain, error in zip(gadget.gains(values, errors), errors, strict=True):
                total = total + gain * error
            strays[gadget.node] = np.where(np.isnan(total), np.inf, round_up(np.asarray(total)))
        outputs = [
            np.where(empty, -1.0, round_up(strays[root] + error))
            for root, error in zip(self._roots, built.assembly.output_errors, strict=True)
        ]
        return np.array(outputs), np.where(empty, -1.0, overreach), exact


def input_stray(cell: Interval, dtype: np.dtype[Any]) -> Floats:
    """How far rounding to the dtype moves an input; a float64 is taken as it is."""
    return np.zeros(()) if dtype == np.float64 else half_ulp(cell.magnitude, dtype)
