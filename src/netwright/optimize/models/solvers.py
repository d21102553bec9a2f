"""The MILP solver that a user names: HiGHS itself, or any that Pyomo knows."""

import logging
import math
import time
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from netwright.errors import InputError
from netwright.optimize.bracketing.loop import check_time
from netwright.optimize.bracketing.solving import Answer, Solver, Task, by_highs
from netwright.optimize.milp import highs
from netwright.optimize.pyomo_writing import add_columns, add_rows, library, relations

_DEFAULT_GAP = 1e-4  # relative: the loosest at which a common solver calls a point optimal
_LEAST_GAIN = 1e-5  # for which CBC goes on searching
_PRINTED = 1e-7  # relative: the precision of CBC's solution file, and of GLPK's pruning
_LOGGED = 1e-5  # relative: the precision of a bound that Pyomo reads from a solver's log


def solver_for(choice: Any) -> Solver:
    """`choice` is None for HiGHS, the name of a Pyomo solver, or such a solver."""
    if choice is None or choice == "highs":
        highs.library()
        return by_highs
    from pyomo.common.log import LoggingIntercept

    name = choice if isinstance(choice, str) else getattr(choice, "name", type(choice).__name__)
    solver, is_available = choice, False
    with LoggingIntercept(level=logging.WARNING), suppress(Exception):  # each fails in its own way
        solver = library().SolverFactory(choice) if isinstance(choice, str) else choice
        is_available = bool(solver.available(exception_flag=False))
    if not is_available:
        raise InputError(
            f"Pyomo finds no solver {name!r:.40}; install it, or leave `solver` out for HiGHS"
        )
    known = (options for stem, options in _OPTIONS.items() if stem in str(name).lower())
    return partial(by_pyomo, solver, next(known, None))


class _Options(NamedTuple):
    """A solver's names for its time limit and its two gaps, and what presolve is set by."""

    seconds: str
    relative_gap: str | None
    gap: str | None
    usual: dict[str, object]
    careful: dict[str, object]


_OPTIONS = {
    "highs": _Options(
        "time_limit", "mip_rel_gap", "mip_abs_gap", {"presolve": "choose"}, {"presolve": "off"}
    ),
    "gurobi": _Options("TimeLimit", "MIPGap", "MIPGapAbs", {"Presolve": -1}, {"Presolve": 0}),
    "scip": _Options(
        "limits/time",
        "limits/gap",
        "limits/absgap",
        {"presolving/maxrounds": -1},
        {"presolving/maxrounds": 0},
    ),
    # These two report no bound if they stop at a gap, and by default they allow none.
    "cbc": _Options(
        "sec", None, None, {"timeMode": "elapsed"}, {"preprocess": "off", "presolve": "off"}
    ),
    "glpk": _Options("tmlim", None, None, {}, {"nointopt": None, "nopresol": None}),
}


def by_pyomo(solver: Any, names: _Options | None, task: Task) -> Answer:
    """A solver whose options are not known is given Pyomo's `timelimit`, and keeps its own gap."""
    from pyomo.common.log import LoggingIntercept

    pyo, program = library(), task.program
    model = pyo.ConcreteModel()
    columns = add_columns(model, program, 0)
    add_rows(model, relations(program, columns))
    model.cost = pyo.Objective(expr=task.cost * columns[task.column])
    check_time()
    with LoggingIntercept(level=logging.WARNING):
        try:
            results = solver.solve(model, load_solutions=False, **_arguments(names, task))
        except Exception as error:  # each solver fails in its own way
            raise InputError(
                f"the solver failed on a relaxation ({type(error).__name__}: {error!s:.100}); "
                "name a MILP solver, or leave `solver` out for HiGHS"
            ) from error
        condition, ends = results.solver.termination_condition, pyo.TerminationCondition
        if condition == ends.infeasible:
            return Answer(math.inf)
        if condition in (ends.unbounded, ends.infeasibleOrUnbounded):
            return Answer(-math.inf, is_unbounded=True)
        is_cut_short = condition in (ends.maxTimeLimit, ends.feasible, ends.intermediateNonInteger)
        if not len(results.solution) or condition == ends.intermediateNonInteger:
            is_late = is_cut_short or time.monotonic() > task.deadline
            return Answer(-math.inf, is_finished=not is_late)
        model.solutions.load_from(results)
    point = np.array([column.value or 0.0 for column in columns]).clip(*program.bounds.T)
    value, bound = task.cost * point[task.column], results.problem.lower_bound
    bound = float(bound) if isinstance(bound, int | float) and bound < math.inf else -math.inf
    if condition == ends.optimal:
        allowed = max(_DEFAULT_GAP * abs(value), task.relative_gap * abs(value), task.gap)
        # Some give the point's value for a bound, even where they stopped at a gap of their own.
        is_known = bound > -math.inf and (names is not None or bound < value)
        bound = min(bound, value) if is_known else value - allowed
        bound -= _LEAST_GAIN + _PRINTED * abs(bound)
    elif is_cut_short and bound + (doubt := _LOGGED * max(abs(bound), 100)) < value:
        bound -= doubt
    else:
        bound = -math.inf
    return Answer(bound, (point,), is_finished=not is_cut_short)


def _arguments(names: _Options | None, task: Task) -> dict[str, object]:
    seconds = math.ceil(min(task.seconds, 1e6))
    if names is None:
        return {"timelimit": seconds}
    limits = {names.seconds: seconds, names.relative_gap: task.relative_gap, names.gap: task.gap}
    limits.pop(None, None)
    return {"options": limits | names.usual | (names.careful if task.is_careful else {})}
