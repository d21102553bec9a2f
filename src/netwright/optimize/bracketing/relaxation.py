"""A lower bound on a formula over one box, from its network's MILP."""

import time
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from netwright.arrays import Floats
from netwright.compiler.compile import compile
from netwright.errors import UndecidedError, UnreachableError
from netwright.formula.box import Box
from netwright.optimize.milp import highs
from netwright.optimize.milp.bounds import entering_bounds, limits_of
from netwright.optimize.milp.encoding import assemble, big_m_form
from netwright.optimize.milp.program import TOLERANCE, Program
from netwright.rigor.interval import Interval

_FINEST = 1e-9  # the least feasibility tolerance at which HiGHS is still dependable
_SHARE = 0.1  # of a network's error, for each of the program's loss, the tolerance and the gap


@dataclass(frozen=True)
class Floor:
    """The formula is at least `lower`, if the solver is right; `point` is where to look next."""

    lower: float
    point: Floats | None
    finished: bool


@dataclass(frozen=True)
class Relaxation:
    """A program whose inputs and output are shares of `ranges`, whatever their units.

    Solved to `feasibility`, its output is within `error` of the formula.
    """

    program: Program
    ranges: Interval
    feasibility: float
    error: float


def relax(text: str, box: Box, error: float) -> Relaxation | None:
    """The program of a network within `error`; None if the solver could not resolve that.

    That is judged from proved bounds on the network's slopes, which miss no narrow feature.
    """
    try:
        network, limits = compile(text, box, error, minimize="switching"), limits_of(box)
        bounds = entering_bounds(network, limits, tighten=False)
        form = big_m_form(network, limits, bounds, np.array([error]))
        form = form.sharpened(np.array([_SHARE * error / _FINEST]))
        encoded = assemble(network, box, form)
    except (UnreachableError, UndecidedError):
        return None
    ranges = Interval.concatenate([limits, form.reach.widen(2 * error)])
    loss = float(encoded.loss[0]) + 1e-13 * float(ranges.magnitude[-1])
    gain = max(float(form.blur(1.0)[0]), float(ranges.hi[-1] - ranges.lo[-1]))
    if not max(loss, _FINEST * gain) <= _SHARE * error or encoded.error_bounds is None:
        return None
    feasibility = min(_SHARE * error / gain, TOLERANCE)
    total = encoded.error_bounds[0] + loss + feasibility * gain
    return Relaxation(_in_shares(encoded.program, ranges), ranges, feasibility, total)


def _in_shares(program: Program, ranges: Interval) -> Program:
    """Let the public columns run from 0 to 1. A fixed input's column is left empty."""
    public = len(ranges.lo)
    scales = np.append(ranges.hi - ranges.lo, np.ones(len(program.names)))
    matrix = program.matrix @ sparse.diags_array(scales)
    sides = program.sides - (program.matrix[:, :public] @ ranges.lo)[:, None]
    bounds = np.vstack([np.tile([0.0, 1.0], (public, 1)), program.bounds[public:]])
    return replace(program, matrix=matrix, sides=sides, bounds=bounds)


def floor_of(relaxation: Relaxation, enough: float, deadline: float) -> Floor:
    """Minimise the network until the formula is known to be at least `enough`, or time is up."""
    ranges, error = relaxation.ranges, relaxation.error
    output, statuses = len(ranges.lo) - 1, highs.library().HighsModelStatus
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
    status, info, solution = solver.getModelStatus(), solver.getInfo(), solver.getSolution()
    if status == statuses.kInfeasible:
        return Floor(enough, None, True)
    point = None
    if solution.value_valid:
        point = (ranges.lo + widths * solution.col_value[: output + 1])[:output]
    least = 0.0  # above the output's lower bound, in units of the error
    if relaxation.program.integer.any() and status in (statuses.kOptimal, statuses.kTimeLimit):
        least = max(least, info.mip_dual_bound)
    elif status == statuses.kOptimal:
        least = info.objective_function_value
    lower = float(ranges.lo[output]) + (least - 1) * error
    return Floor(min(lower, enough), point, status == statuses.kOptimal)
