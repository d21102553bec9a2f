"""A lower bound on a formula over one box, from its network's MILP."""

import time
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.compile import compile
from netwright.errors import UndecidedError, UnreachableError
from netwright.formula.box import Box
from netwright.optimize.milp import highs
from netwright.optimize.milp.encoding import SOLVER_TOLERANCE, Encoded, encode

_FINEST = 1e-9  # the least feasibility tolerance at which HiGHS is still dependable


@dataclass(frozen=True)
class Floor:
    """The formula is at least `lower`, if the solver is right; `point` is where to look next."""

    lower: float
    point: Floats | None
    finished: bool


def relax(text: str, box: Box, error: float) -> Encoded | None:
    """The program of a network within `error`; None if the solver could not resolve that."""
    try:
        network = compile(text, box, error, minimize="switching")
        encoded = encode(network, tighten=False)
    except (UnreachableError, UndecidedError):
        return None
    if encoded.straightened > 0.01 * error:
        return None
    size = abs(encoded.program.bounds[len(box)]).max()
    return encoded if _FINEST * encoded.amplification + 1e-13 * size < error else None


def floor_of(encoded: Encoded, error: float, enough: float, deadline: float) -> Floor:
    """Minimise the network until the formula is known to be at least `enough`, or time is up."""
    output, statuses = len(encoded.box), highs.library().HighsModelStatus
    least, most = encoded.program.bounds[output]
    cutoff = enough + error
    if least >= cutoff:
        return Floor(enough, None, True)
    solver = highs.loaded(encoded.program)
    solver.changeColBounds(output, least, min(most, cutoff))
    solver.changeColCost(output, 1.0 / (unit := min(error, 1.0)))
    feasibility = np.clip(
        0.1 * error / max(encoded.amplification, error), _FINEST, SOLVER_TOLERANCE
    )
    for option, value in {
        "time_limit": max(deadline - time.monotonic(), 0.01),
        "mip_rel_gap": 0.0,
        "mip_abs_gap": 0.1 * error / unit,
        "mip_feasibility_tolerance": float(feasibility),
    }.items():
        solver.setOptionValue(option, value)
    highs.solve(solver)
    status, info, solution = solver.getModelStatus(), solver.getInfo(), solver.getSolution()
    if status == statuses.kInfeasible:
        return Floor(enough, None, True)
    point = np.array(solution.col_value[:output]) if solution.value_valid else None
    if encoded.program.binary.any() and status in (statuses.kOptimal, statuses.kTimeLimit):
        least = max(least, info.mip_dual_bound * unit)
    elif status == statuses.kOptimal:
        least = info.objective_function_value * unit
    return Floor(min(least - error, enough), point, status == statuses.kOptimal)
