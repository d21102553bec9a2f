"""A lower bound on a formula over one box, from its network's MILP."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.compile import compile
from netwright.errors import NetwrightError
from netwright.formula.box import Box
from netwright.optimize.milp import highs
from netwright.optimize.milp.bounds import entering_bounds, limits_of
from netwright.optimize.milp.conditions import conditions_on
from netwright.optimize.milp.encoding import big_m_form
from netwright.optimize.milp.program import TOLERANCE, Affine, Builder, Program
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import EPSILON

_FINEST = 1e-9  # the least feasibility tolerance at which HiGHS is still dependable
_SHARE = 0.1  # of a network's error, for each of the program's loss, the tolerance and the gap
_ROUNDINGS = 16  # more than the output goes through on its way to a share and back


@dataclass(frozen=True)
class Floor:
    """The formula is at least `lower`, if the solver is right; `point` is where to look next."""

    lower: float
    point: Floats | None
    finished: bool


@dataclass(frozen=True)
class Relaxation:
    """A program whose first columns, the output and then the inputs, are shares of `ranges`.

    Solved to `feasibility`, its output is within `error` of the formula.
    """

    program: Program
    ranges: Interval
    feasibility: float
    error: float


def relax(text: str, box: Box, error: float, where: Sequence[str] = ()) -> Relaxation | None:
    """The program of a network within `error`; None if the solver could not resolve that.

    That is judged from proved bounds on the network's slopes, which miss no narrow feature.
    Conditions that are not linear are left out of the program, which can only lower its minimum.
    """
    try:
        network = compile(text, box, error, where=where, minimize="switching")
        conditions = conditions_on(network, limits := limits_of(box))
        bounds = entering_bounds(network, limits, tighten=False)
        form = big_m_form(network, limits, bounds, np.array([error]))
        form = form.sharpened(np.array([_SHARE * error / _FINEST]))
    except NetwrightError:  # as well if the box misses the domain, or lies on a singular point
        return None
    reach = form.reach.widen(2 * error)
    span = float(reach.hi[0] - reach.lo[0])
    gain = max(float(form.blur(1.0)[0]), span)
    if not _FINEST * gain <= _SHARE * error or network.certificate is None:
        return None
    feasibility = min(_SHARE * error / gain, TOLERANCE)
    # The user's own variables, with whatever units they have, never enter this program.
    builder = Builder(1, slack=0.0, residual=feasibility / 100)
    body, widths = form.build(builder), limits.hi - limits.lo
    conditions.add_rows(builder, body.inputs, np.where(widths > 0, widths, 1.0))
    tie = body.outputs + -Affine.of(np.array([0]), span, reach.lo)
    loss = float((body.loss + builder.equate(tie, span))[0])
    loss += _ROUNDINGS * EPSILON * float(builder.size(body.outputs)[0] + reach.magnitude[0])
    if not loss <= _SHARE * error:
        return None
    total = network.certificate.error_bounds[0] + loss + feasibility * gain
    program = builder.finish(np.array([[0.0, 1.0]]))
    return Relaxation(program, Interval.concatenate([reach, limits]), feasibility, total)


def floor_of(relaxation: Relaxation, enough: float, deadline: float) -> Floor:
    """Minimise the network until the formula is known to be at least `enough`, or time is up."""
    ranges, error = relaxation.ranges, relaxation.error
    output, statuses = 0, highs.library().HighsModelStatus
    widths = ranges.hi - ranges.lo
    cutoff = (enough + error - ranges.lo[output]) / widths[output]
    if cutoff <= 0:
        return Floor(enough, None, True)
    solver = highs.loaded(relaxation.program)
    solver.changeColBounds(output, 0.0, min(cutoff, 1.0))
    solver.changeColCost(output, widths[output] / error)
    for option, value in {
        "time_limit": max(deadline - time.monotonic(), 0.01),
        "mip_rel_gap": 0.0,
        "mip_abs_gap": _SHARE,
        "mip_feasibility_tolerance": relaxation.feasibility,
        "primal_feasibility_tolerance": relaxation.feasibility / 10,
    }.items():
        solver.setOptionValue(option, value)
    highs.solve(solver)
    if solver.getModelStatus() == statuses.kInfeasible:
        # Presolve is where a solver loses feasible points, and no solution is there to show it.
        solver.clearSolver()
        solver.setOptionValue("presolve", "off")
        solver.setOptionValue("time_limit", max(deadline - time.monotonic(), 0.01))
        highs.solve(solver)
    status, info, solution = solver.getModelStatus(), solver.getInfo(), solver.getSolution()
    if status == statuses.kInfeasible:
        return Floor(enough, None, True)
    point = None
    if solution.value_valid:
        point = (ranges.lo + widths * solution.col_value[: len(widths)])[1:]
    least = 0.0  # above the output's lower bound, in units of the error
    if relaxation.program.integer.any() and status in (statuses.kOptimal, statuses.kTimeLimit):
        least = max(least, info.mip_dual_bound)
    elif status == statuses.kOptimal:
        least = info.objective_function_value
    lower = float(ranges.lo[output]) + (least - 1) * error
    return Floor(min(lower, enough), point, status == statuses.kOptimal)
