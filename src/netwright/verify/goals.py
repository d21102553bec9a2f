"""A clause of a property as the searches over units see it: a margin to bound, or to climb."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from time import monotonic

import numpy as np

from netwright.arrays import Floats
from netwright.formats.vnnlib import Condition
from netwright.rigor.interval import Interval, float_bounds
from netwright.rigor.matrices import image
from netwright.rigor.roundoff import quiet
from netwright.verify.bounds.relaxation import RelaxedLayer
from netwright.verify.bounds.substitution import Chain
from netwright.verify.equalities import split_equalities


class Goal:
    """A clause of linear conditions in floating point, and a local search for points that meet it.

    Condition i's left side lies in outputs[i] @ y + inputs[i] @ x + constants[i]. That holds
    for x in `box` and y in `reach`: the constants absorb the coefficients' rounding. The margin at
    a point is the least left side.
    """

    def __init__(self, clause: Sequence[Condition], box: Interval, reach: Interval) -> None:
        self.clause, self.offers = clause, 0
        self.outputs, output_slip = _rounded([c.outputs for c in clause], reach)
        self.inputs, input_slip = _rounded([c.inputs for c in clause], box)
        constants = Interval(*np.transpose([float_bounds(c.constant) for c in clause]))
        self.constants = constants.widen(output_slip).widen(input_slip)

    @cached_property
    def counted(self) -> Floats:
        """1 for each condition in the linear program's margin, and 0 for one that must just hold.

        Equalities are of the second kind if there are others: their margin would hide the rest.
        """
        others = set(map(id, split_equalities(self.clause)[1]))
        return np.array([not others or id(c) in others for c in self.clause], np.float64)

    def margin(self, chain: Chain) -> Interval:
        """Enclose the margin on the one cell of a finished chain."""
        box = chain.steps[0].source
        plain = image(chain.values, self.outputs) + image(box, self.inputs) + self.constants
        upper = chain.highest(self.outputs, self.constants.hi, self.inputs)
        lower = -chain.highest(-self.outputs, -self.constants.lo, -self.inputs)
        return Interval(np.maximum(plain.lo, lower).min(), np.minimum(plain.hi, upper).min())

    @quiet
    def climb(
        self,
        layers: Sequence[RelaxedLayer],
        box: Interval,
        points: Floats,
        steps: int,
        deadline: float,
    ) -> tuple[float, Floats]:
        """The best margin met, and where, on shrinking signed-gradient steps from `points`."""
        best, where = -np.inf, np.clip(points[0], box.lo, box.hi)
        for stride in np.geomspace(0.5, 0.002, steps):
            values = points = np.clip(points, box.lo, box.hi)
            slopes = []
            for layer in layers:
                z = values @ layer.weight.T + layer.bias
                slopes.append(np.where(z < 0, layer.slopes, 1.0))
                values = z * slopes[-1]
            sides = values @ self.outputs.T + points @ self.inputs.T + self.constants.middle
            margins = np.where(np.isfinite(sides), sides, -np.inf).min(axis=1)
            if margins.max() > best:
                best, where = float(margins.max()), points[margins.argmax()]
            if monotonic() > deadline:
                break
            worst = sides.argmin(axis=1)
            gradient = self.outputs[worst]
            for layer, slope in zip(reversed(layers), reversed(slopes), strict=True):
                gradient = (gradient * slope) @ layer.weight
            direction = np.sign(np.nan_to_num(gradient + self.inputs[worst]))
            points = points + stride * (box.hi / 2 - box.lo / 2) * direction
        return best, where


def _rounded(rows: Sequence[Mapping[int, Fraction]], values: Interval) -> tuple[Floats, Floats]:
    """The rows as a float matrix, and how far that can move each row's product with `values`."""
    matrix, slips = np.zeros((len(rows), values.lo.size)), np.zeros(len(rows))
    for index, row in enumerate(rows):
        gaps = np.zeros(values.lo.size)
        for column, coefficient in row.items():
            lo, hi = float_bounds(coefficient)
            matrix[index, column], gaps[column] = (lo if lo > 0 else hi), hi - lo
        if (inexact := gaps > 0).any():
            sizes = Interval(values.magnitude[inexact])  # the errors need not cancel as values do
            slips[index] = image(sizes, gaps[None, inexact]).hi[0]
    return matrix, slips
