"""Prove: propagate every gadget's error to the outputs, on each cell of a partition.

By induction along the plan, on a cell, a node's signal is within `stray` of its exact value:

    stray(node) = Σ gain·stray(argument) + share·error + noise,

with gains and shares bounded over the arguments' enclosures, widened by their strays. The step
holds only while each signal stays in the range that its gadget was built for, which is checked
on the same cells.

The proof reads a `Construction` and the request. It knows nothing of the plan or the budget.
"""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.assembly import Assembly
from netwright.circuit.chain import input_stray
from netwright.circuit.circuit import Signal
from netwright.compiler.gadgets.base import Lemma
from netwright.compiler.request import Request
from netwright.formula.expr import Expr
from netwright.formula.ranges import EMPTY, Space
from netwright.rigor.bisection import Partition
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet, round_up

_ROUNDS = 40


Values = dict[Expr, Interval]


@dataclass(frozen=True)
class Operand:
    """An argument as a gadget receives it.

    The signal's range holds if it strays from the exact value by at most `margin`; None means
    that it holds regardless. `reach` contains both signal and exact value. `slip` is the rounding
    in the unit `holder`, if the argument was gathered into one.
    """

    signal: Signal
    margin: float | None
    reach: Interval
    holder: int | None = None
    slip: float = 0.0


@dataclass(frozen=True)
class Step:
    """How `node` was built from `args`. `noise` bounds the effect of rounding in its units.

    The gains of an affine step do not depend on the values of its arguments.
    """

    node: Expr
    args: tuple[Expr, ...]
    operands: list[Operand]
    lemma: Lemma
    noise: float
    is_affine: bool


@dataclass(frozen=True)
class Construction:
    """Layers, and the steps that they compute, each after those of its arguments."""

    steps: list[Step]
    assembly: Assembly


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

    def __init__(self, request: Request, needed: list[Expr]) -> None:
        """`needed` are the arguments of all steps that are not affine."""
        self._request, self._needed = request, needed
        self._space = Space(needed, request.ranges.variables, request.ranges.of)
        self._cells = self._space.box[:, None]

    @quiet
    def prove(self, built: Construction) -> Verdict:
        def score(cells: Interval) -> Interval:
            outputs, overreach, _ = self._propagate(built, cells)
            largest = outputs.max(axis=0)
            worst = np.maximum(round_up(abs(largest) / self._request.tol), overreach)
            return Interval.where(largest < 0, EMPTY, Interval(0.0, worst))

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
        variables, dtype = self._request.ranges.variables, self._request.dtype
        strays = {v: input_stray(cells[i], dtype) for i, v in enumerate(variables)}
        overreach = np.zeros(len(empty))
        for step in built.steps:
            lemma = step.lemma
            errors, values = [], []
            for arg, operand in zip(step.args, step.operands, strict=True):
                errors.append(stray := round_up(strays[arg] + operand.slip))
                if operand.margin is not None:
                    overreach = np.maximum(overreach, round_up(stray / operand.margin))
                if not step.is_affine:
                    values.append(exact[arg].widen(stray).clip(operand.reach.lo, operand.reach.hi))
            share = lemma.share(values, [operand.signal.span for operand in step.operands])
            total = share * lemma.part.error + step.noise
            for gain, error in zip(lemma.gains(values, errors), errors, strict=True):
                total = total + gain * error
            strays[step.node] = np.where(np.isnan(total), np.inf, round_up(np.asarray(total)))
        outputs = [
            np.where(empty, -1.0, round_up(strays[root] + error))
            for root, error in zip(self._request.roots, built.assembly.output_errors, strict=True)
        ]
        return np.array(outputs), np.where(empty, -1.0, overreach), exact
