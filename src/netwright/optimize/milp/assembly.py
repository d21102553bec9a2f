"""Tie a form to the user's variables, in a program whose feasible set is the network's graph."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.errors import UnreachableError
from netwright.formula.box import Box
from netwright.network.network import Network
from netwright.optimize.milp.bounds import is_certified, limits_of
from netwright.optimize.milp.conditions import Conditions
from netwright.optimize.milp.forms import Body, Form
from netwright.optimize.milp.program import (
    TOLERANCE,
    Affine,
    Builder,
    Program,
    cells_for,
    with_zero,
)
from netwright.rigor.interval import ENTIRE, Interval
from netwright.rigor.roundoff import EPSILON, round_up
from netwright.verify.bounds.deviation import folding_error

_ORDINARY = 2.0**14  # the widest range that is left in the user's own unit
_LARGEST = 1e12  # of an input or output; past it, coefficients leave the range that solvers read
_LONGEST = 2.0**27  # of a row's sizes; its reciprocal is a coefficient that solvers still read
HUGE = 1e9  # an output's range past which Gurobi misses optima if the output has bounds
NARROW = 1e-7  # the least range of a variable; SCIP fixes one once it has narrowed it to 1e-9
_COPY = 2.0**-16  # the unit in which a tiny input's copy is measured


@dataclass(frozen=True)
class Encoded:
    """A network's program.

    Attributes
    ----------
    input_units
        The size of the row that holds each input.
    factors
        Each output's column holds the output times its factor. All errors are the output's own.
    constant
        The outputs whose range is so narrow that the program has a constant for them.
    loss
        For each output, a proved bound on how far the program is from the network.
    blur
        For each output, about how far a solver's default tolerances can move it.
    error_bounds
        The certificate's, if it holds on `box`, with the loss added.
    conditions
        The certificate's. The program has their rows; the caller must add the others.
    gap
        Within which a solver takes values of the output for equal, if that is a noticeable share
        of its range, and otherwise 0.
    cautions
        What the user should be told.
    """

    program: Program
    box: Box
    form: Form
    input_units: Floats
    factors: Floats
    constant: Bools
    loss: Floats
    blur: Floats
    error_bounds: tuple[float, ...] | None
    conditions: Conditions
    gap: float = 0.0
    cautions: tuple[str, ...] = ()

    @property
    def solver_error(self) -> float:
        return max(float(self.blur.max()), self.gap)

    def warn(self) -> None:
        """Give the cautions to the caller of a public function."""
        for caution in self.cautions:
            warnings.warn(caution, stacklevel=3)


def assemble(
    network: Network, box: Box, form: Form, factors: Floats, conditions: Conditions
) -> Encoded:
    """Build a form, and tie it to the user's variables, which are the outputs times `factors`."""
    limits, inputs, outputs = limits_of(box), len(box), len(network.outputs)
    builder = Builder(inputs + outputs, slack=form.slack)
    check_size(reach := form.reach * Interval(factors), "the proved bound on an output")
    body = _multiplied(builder, form.build(builder), factors)
    body = _held_constant(body, constant := reach.hi - reach.lo < NARROW, reach)
    # A wide input's row is written in shares of its range: in its own unit, SCIP finds it flat.
    widths = limits.hi - limits.lo
    units = np.where(widths > _ORDINARY, np.minimum(widths, _LONGEST), _row_size(limits))
    units = np.minimum(units, form.input_cells)
    moved = _tie_inputs(builder, body.inputs, limits, units)
    held = Affine.of(np.arange(inputs)) if conditions.are_legible(units) else body.inputs
    conditions.add_rows(builder, held, units)
    # An optimum must not be cut off by a bound that it touches, once both have been rounded.
    reach = reach.widen(body.loss + 1e-6 * (reach.hi - reach.lo) + 1e-12 * reach.magnitude)
    # Large outputs come by way of [0, 1]: with them in the network's rows, HiGHS misses optima.
    spans, values, loss = reach.hi - reach.lo, body.outputs, body.loss.copy()
    large = np.flatnonzero(spans > _ORDINARY)
    counts = cells_for(spans, body.output_cells)[large]
    steps = spans[large] / counts
    levels = Affine.of(builder.columns("level", large, top=counts), steps, reach.lo[large])
    loss[large] += builder.equate(values[large] + -levels, steps)
    loss[large] += EPSILON * builder.size(values[large] + -levels)
    values = values.times(1.0 * (spans <= _ORDINARY)) + levels.placed(large, outputs)
    sizes = np.where(constant, 1.0, np.minimum(_row_size(reach), body.output_cells))
    loss += builder.equate(values + Affine.of(inputs + np.arange(outputs), -1), sizes)
    lost = Interval(loss) / Interval(factors) + Interval(form.moved_by(moved))
    loss = (lost + folding_error(network, limits)).hi
    # HiGHS's presolve moves an output that is within its tolerance of a bound onto that bound,
    # and then finds the output's row missed. So no value of an output may come that near.
    public = _resolvable(Interval.concatenate([limits, reach.widen(10 * TOLERANCE)]))
    huge = np.append(np.zeros(inputs, bool), spans > HUGE)  # its level holds such an output
    public = Interval.where(huge, ENTIRE, public)
    program = with_zero(builder.finish(np.column_stack([public.lo, public.hi])), inputs + large)

    blur, bounds = form.blur(TOLERANCE), None
    if network.certificate and is_certified(network, limits):
        bounds = tuple((Interval(network.certificate.error_bounds) + Interval(loss)).hi.tolist())
    return Encoded(program, box, form, units, factors, constant, loss, blur, bounds, conditions)


def _multiplied(builder: Builder, body: Body, factors: Floats) -> Body:
    """The body with its outputs times `factors`. A factor and each product are rounded once."""
    outputs = body.outputs.times(factors)
    loss = round_up(factors * body.loss + EPSILON * builder.size(outputs) * (factors != 1))
    return Body(body.inputs, outputs, factors * body.output_cells, loss)


def _held_constant(body: Body, which: Bools, reach: Interval) -> Body:
    """The body with some outputs at their lower bounds, which loses the width of their `reach`.

    A solver that fixed such an output itself would hold the inputs to one of its level sets.
    """
    outputs = body.outputs.times(1.0 * ~which).shifted(reach.lo * which)
    loss = np.where(which, round_up(reach.hi - reach.lo), body.loss)
    return replace(body, outputs=outputs, loss=loss)


def _tie_inputs(builder: Builder, inputs: Affine, limits: Interval, units: Floats) -> Floats:
    """Equate the user's variables to `inputs`. Returns a bound on what dropped terms add to each.

    SCIP fixes a variable once it has narrowed it to 1e-9. So a tiny input is tied to a larger
    copy in the first rows, and is substituted away before that can happen.
    """
    widths, count = limits.hi - limits.lo, len(units)
    is_tiny = (widths > 0) & (widths < TOLERANCE)
    tiny, public = np.flatnonzero(is_tiny), Affine.of(np.arange(count))
    copies = Affine.of(builder.columns("copy", tiny), _COPY, limits.lo[tiny])
    builder.equate(public[tiny] + -copies, _COPY, first=True)
    tied = public.times(1.0 * ~is_tiny) + copies.placed(tiny, count)
    return builder.equate(inputs + -tied, units)


def _resolvable(ranges: Interval) -> Interval:
    """Move close bounds apart. The rows still hold the variable to its range.

    Solvers fix a variable whose bounds are within their tolerance, and GLPK drops a constraint on
    it that is within 1e-3, and 1e-6 of its size, of a bound.
    """
    least = 2e-3 + 2e-6 * ranges.magnitude
    close = (ranges.lo < ranges.hi) & (ranges.hi - ranges.lo < 4 * least)
    return Interval.where(close, ranges.widen(least), ranges)


def _row_size(ranges: Interval) -> Floats:
    """Rows that hold a user's variable keep its unit, unless its range is small or very large."""
    spans = np.maximum(ranges.hi - ranges.lo, 1e-6 * ranges.magnitude)
    spans = np.where(spans > 0, np.maximum(spans, 1 / _LARGEST), 1.0)
    return np.maximum(np.minimum(spans, 1.0), spans / _ORDINARY)


def check_size(ranges: Interval, what: str) -> None:
    if not (size := ranges.magnitude.max()) <= _LARGEST:
        raise UnreachableError(
            f"{what} reaches {size:.3g}, and MILP solvers are not reliable past {_LARGEST:g}; "
            "give a smaller box, or use larger units of measure"
        )
