"""The forms that a network's program can take, and how well a solver resolves each.

A solver accepts a binary that is 1e-6 from a whole number. With binaries alone it must therefore
accept any mixture of 1 - 1e-6 of one point of the graph with 1e-6 of another, however the rows
are scaled. Where that would blur a narrow feature, lengths are counted in whole cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from netwright.arrays import Floats
from netwright.network.network import Network
from netwright.optimize.breakpoints import Polyline
from netwright.optimize.milp import big_m, polylines
from netwright.optimize.milp.bounds import activated
from netwright.optimize.milp.program import (
    DUAL_TOLERANCE,
    LOOSEST,
    MAX_CELLS,
    TOLERANCE,
    Affine,
    Builder,
    cells_for,
    whole_cells,
)
from netwright.optimize.milp.regions import Regions
from netwright.optimize.milp.sensitivity import Units, amplification, local_amplification
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import round_up

_FINEST = 2.0**-25  # of a value's magnitude: float64 still resolves 1e-7 of such a cell
_LEAST_CELL = 1e-5  # of an input; SCIP rounds a variable at 1e-9 in its own unit, whatever the rows
# With an input fixed at a kink, CBC's preprocessing crosses a column's bounds, and then aborts or
# reports infeasibility, unless the rows v <= b have some slack. In big-M it must pass what rounding
# moves a unit by. On a curve, one above 1e-12 makes CBC's strengthening of rows fail instead.
_LEAST_SLACK, _MOST_SLACK, _CURVE_SLACK = 2.0**-36, 2.0**-27, 2.0**-44
_ROUNDING = 2.0**-50  # eight roundings, more than a knot's place or height goes through


@dataclass(frozen=True)
class Body:
    """The `inputs` and `outputs` in a program's own columns.

    Attributes
    ----------
    output_cells
        The lengths in which the rows that tie them to the user's variables are to be written.
        They are infinite where any will do.
    loss
        A proved bound on how far each output is from the network's.
    """

    inputs: Affine
    outputs: Affine
    output_cells: Floats | float
    loss: Floats


class Form(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def reach(self) -> Interval:
        """Proved bounds on the outputs."""

    @property
    def in_whole_cells(self) -> bool: ...

    @property
    def slack(self) -> float:
        """For the builder of a program that any solver may get."""

    @property
    def input_cells(self) -> Floats | float:
        """The lengths in which the inputs are counted; infinite where they are not."""

    def blur(self, tolerance: float) -> Floats:
        """About how far each output moves if one binary or one row is missed by `tolerance`."""

    def moved_by(self, steps: Floats) -> Floats:
        """A proved bound on how far each output moves if the inputs move by `steps`."""

    def build(self, builder: Builder) -> Body: ...


@dataclass(frozen=True)
class BigM:
    """With an `aim` for the blur, the units and inputs that need it are counted in cells.

    Each then has at most `most_cells`.
    """

    network: Network
    limits: Interval
    layers: Sequence[Units]
    input_gains: Floats
    parts: Regions | None
    aim: Floats | None = None
    most_cells: float = MAX_CELLS
    local: Floats | None = None
    name: str = "big-m"

    @property
    def reach(self) -> Interval:
        return activated(self.layers[-1].bounds, self.network.layers[-1].slopes)

    @property
    def in_whole_cells(self) -> bool:
        return self.aim is not None

    @property
    def slack(self) -> float:
        cells = np.minimum(self.limits.hi - self.limits.lo, self.input_cells)
        rounding = _ROUNDING * self.limits.magnitude[cells > 0] / cells[cells > 0]
        least = _LEAST_SLACK * cells_for(rounding, _LEAST_SLACK).max(initial=1)
        return min(float(least), _MOST_SLACK)

    @cached_property
    def cells(self) -> list[Floats]:
        return [self._cell(each.bounds, each.gains * each.steepest) for each in self.layers]

    @property
    def counted(self) -> int:
        """How many units are counted in cells."""
        pairs = zip(self.layers, self.cells, strict=True)
        return sum(int((u.switching & (u.bounds.magnitude > 2 * cell)).sum()) for u, cell in pairs)

    def _cell(self, ranges: Interval, gains: Floats) -> Floats:
        if self.aim is None:
            return np.full(ranges.lo.shape, np.inf)
        wanted = np.fmin.reduce(self.aim[:, None] / (2 * LOOSEST * gains), axis=0, initial=np.inf)
        return np.maximum(wanted, _shortest_cell(ranges, self.most_cells))

    @property
    def input_cells(self) -> Floats:
        return np.maximum(self._cell(self.limits, self.input_gains), _LEAST_CELL)

    @property
    def _big_m(self) -> list[Floats]:
        return [
            np.minimum(units.bounds.magnitude, 2 * cell) * units.steepest * units.switching
            for units, cell in zip(self.layers, self.cells, strict=True)
        ]

    def blur(self, tolerance: float) -> Floats:
        spans = self.reach.hi - self.reach.lo
        spans = np.minimum(spans, self._cell(self.reach, np.eye(len(spans))))
        gain = amplification(self.layers, self._big_m) if self.local is None else self.local
        if self.aim is not None:
            widths = self.limits.hi - self.limits.lo
            cells = np.minimum(self.input_cells, np.maximum(widths, _LEAST_CELL)) * (widths > 0)
            gain = np.maximum(gain, (self.input_gains * cells).max(axis=1))
        return tolerance * np.maximum(spans, gain)

    def sharpened(self, goal: Floats) -> "BigM":
        """The same program, with work spent on showing that `blur(1)` is within `goal`."""
        found = local_amplification(self.network, self.limits, self.layers, self._big_m, goal)
        return replace(self, local=found)

    def moved_by(self, steps: Floats) -> Floats:
        first = self.layers[0]
        moves = abs(self.network.layers[0].weight) @ steps * first.steepest
        return round_up(first.gains @ moves)

    def build(self, builder: Builder) -> Body:
        widths, cell = self.limits.hi - self.limits.lo, self.input_cells
        counts = cells_for(widths, cell)
        shares = builder.columns("share", np.arange(len(widths)), top=counts)
        inputs = Affine.of(shares, widths / counts, self.limits.lo)
        outputs, loss = big_m.layer_by_layer(
            builder, self.network, inputs, self.layers, self.cells, self.parts
        )
        return Body(inputs, outputs, self._cell(self.reach, np.eye(len(loss))), loss)


@dataclass(frozen=True)
class AlongLine:
    """The polyline along the one input, `axis`, that varies. A `cell` makes it incremental.

    A solver sees the outputs times their `factors`.
    """

    line: Polyline
    limits: Interval
    axis: int
    factors: Floats
    cell: float | None = None

    @property
    def name(self) -> str:
        return "log" if self.cell is None else "incremental"

    @property
    def reach(self) -> Interval:
        return Interval(self.line.y.min(axis=0), self.line.y.max(axis=0)).widen(self.line.loss)

    @property
    def in_whole_cells(self) -> bool:
        return self.cell is not None

    @property
    def input_cells(self) -> float:
        return self.cell or np.inf

    @property
    def slack(self) -> float:
        return _CURVE_SLACK

    @property
    def _width(self) -> float:
        return float(self.line.x[-1] - self.line.x[0])

    def blur(self, tolerance: float) -> Floats:
        if self.cell is not None:
            total: Floats = self._slipped(tolerance, self.cell) + self.unclimbed
            return total
        # Weight may leak to any knot, which moves the input along a steep piece too.
        leak = tolerance * np.ptp(self.line.y, axis=0)
        most: Floats = np.maximum(leak, self.line.swing(tolerance * self._width))
        return most

    @property
    def unclimbed(self) -> Floats:
        """The greatest climb along pieces whose cells each gain what a solver takes for zero."""
        rises = np.diff(self.line.y, axis=0)
        counts = whole_cells(np.diff(self.line.x), self.input_cells)[:, None]
        unseen = rises * ((counts > 1) & (abs(rises) * self.factors < DUAL_TOLERANCE * counts))
        climb: Floats = np.ptp(np.cumsum(np.pad(unseen, ((1, 0), (0, 0))), axis=0), axis=0)
        return climb

    def _slipped(self, share: float, cell: float) -> Floats:
        """A bound on each output's error if every remainder is off by this share."""
        lengths = np.diff(self.line.x)
        spans = 2 / (whole_cells(lengths, cell) + 1)  # of a remainder, as a share of its piece
        slip = max(float(lengths @ spans), cell)
        rises = abs(np.diff(self.line.y, axis=0)) * spans[:, None]
        total: Floats = self.line.swing(share * slip) + share * rises.sum(axis=0)
        return total

    def moved_by(self, steps: Floats) -> Floats:
        return self.line.swing(float(steps[self.axis]))

    def in_cells(self, aim: Floats, most: float) -> "AlongLine":
        """The coarsest incremental form within `aim`, or else the best of at most `most` cells."""
        shortest = max(float(_shortest_cell(self.limits[self.axis], most)), _LEAST_CELL)
        cells = np.maximum(self._width * 0.5 ** np.arange(MAX_CELLS.bit_length()), shortest)
        forms = [replace(self, cell=float(cell)) for cell in np.unique(cells)[::-1]]
        for form in forms:
            if np.all(form.blur(LOOSEST) <= aim):
                return form
        return min(forms, key=lambda form: (form.blur(TOLERANCE) / aim).max())

    def build(self, builder: Builder) -> Body:
        line = self.line
        loss = line.loss + line.swing(_ROUNDING * self._width)
        loss += _ROUNDING * abs(np.diff(line.y, axis=0)).sum(axis=0)
        rise: Floats | float
        if self.cell is None:
            share = builder.columns("share", np.array([self.axis]))
            x, rise = Affine.of(share, self._width, line.x[0]), np.inf
            outputs, dropped = polylines.logarithmic(builder, line, Affine.of(share))
            loss += dropped
        else:
            x, outputs, dropped = polylines.incremental(builder, line, self.cell)
            rise = np.maximum(
                self._slipped(TOLERANCE, self.cell) / TOLERANCE, _shortest_cell(self.reach)
            )
            loss += dropped + self._slipped(2 * builder.slack, self.cell)
        held = self.limits.lo * (np.arange(count := len(self.limits.lo)) != self.axis)
        return Body(x.placed(np.array([self.axis]), count).shifted(held), outputs, rise, loss)


def _shortest_cell(ranges: Interval, most: float = MAX_CELLS) -> Floats:
    """Shorter cells would be too many, or float64 could not tell a solver's tolerance of one."""
    shortest = np.maximum((ranges.hi - ranges.lo) / most, _FINEST * ranges.magnitude)
    cells: Floats = np.maximum(shortest, np.finfo(float).tiny)
    return cells
