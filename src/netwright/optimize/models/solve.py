"""`netwright.solve`: the global optimum of a Pyomo model, with a bracket."""

import math
from dataclasses import dataclass
from typing import Any

from netwright.arguments import positive_number
from netwright.formula.parser import deep_recursion
from netwright.optimize.bracketing.loop import Bracket, close, until
from netwright.optimize.models.reading import Reading, read
from netwright.optimize.models.search import Search
from netwright.optimize.models.solvers import solver_for
from netwright.optimize.pyomo_writing import library
from netwright.progress import Show
from netwright.verify.request import Clock


@dataclass(frozen=True, kw_only=True)
class Solution(Bracket):
    """The optimum of a model lies between `lower` and `upper`.

    One end is the objective at `point`: `upper` if the model is minimised, and `lower` if it is
    maximised. The other end, `bound`, comes from the relaxation. An end is infinite if nothing is
    known of it.

    Attributes
    ----------
    point
        The best point found, by the variables' names; None if none was. Interval arithmetic has
        proved that it misses no constraint by more than 1e-6. It meets bounds and integrality
        exactly.
    objective
        The objective there, rounded towards the worse side; None without a point.
    rests_on_solver
        Whether `bound` comes from the MILP solver, and so holds only up to its tolerances.
        Otherwise interval arithmetic proved it.
    converged
        Whether `upper - lower` is within `gap`·max(1, |objective|). If not, the model is
        infeasible, the time ran out, or the solver cannot resolve a smaller gap.
    infeasible
        Whether the relaxation has no point, so that the model has none.
    """

    bound: float
    objective: float | None
    point: dict[str, float] | None
    infeasible: bool


def solve(
    model: Any,
    gap: float = 1e-4,
    timeout: float = 60.0,
    *,
    solver: Any = None,
    progress: Show | bool | None = True,
) -> Solution:
    """Bracket the global optimum of a nonlinear Pyomo model, and load the best point into it.

    Nothing of the model changes but the values of its variables. After Ctrl-C they too hold the
    best point so far.

    Parameters
    ----------
    model
        A concrete Pyomo model or block, with real and integer variables.
    gap
        The width of the bracket at which to stop, relative to max(1, |objective|).
    timeout
        Seconds after which the bracket so far is returned, with `converged` false.
    solver
        A Pyomo MILP solver or its name, such as "cbc". The default is HiGHS.
    progress
        A function that is told the bracket from time to time. By default it is shown if standard
        error is a terminal, and with False it is not.

    Raises
    ------
    InputError
        If an expression is not supported, a term has a pole, or a variable in a nonlinear term
        stays unbounded.
    UnreachableError
        If the relaxation is unbounded, or cannot be proved to be bounded.
    """
    gap, clock = positive_number(gap, "`gap`"), Clock(timeout)
    milp, reading, search = solver_for(solver), None, None
    with deep_recursion(), until(clock.deadline):
        reading = read(model)
        search = Search(reading.problem, gap, milp)

        def words() -> str:
            return "optimum in [{:.8g}, {:.8g}]".format(*_ends(reading, search))

        try:
            close([search], clock, progress, words)
        except KeyboardInterrupt:
            _load(reading, search)
            raise
    if reading is None or search is None:
        return _unknown(model)
    _load(reading, search)
    lower, upper = _ends(reading, search)
    is_found, is_infeasible = search.best is not None, search.lower == math.inf
    return Solution(
        lower=lower,
        upper=upper,
        bound=reading.sign * search.lower + 0.0,
        objective=reading.sign * search.upper + 0.0 if is_found else None,
        point={each.name: each.value for each in reading.variables} if is_found else None,
        rests_on_solver=search.rests_on_solver,
        converged=search.is_closed and is_found,
        infeasible=is_infeasible,
    )


def _load(reading: Reading, search: Search) -> None:
    if search.best is not None:
        for variable, value in zip(reading.variables, search.best.point.tolist(), strict=True):
            variable.value = value + 0.0


def _ends(reading: Reading, search: Search) -> list[float]:
    return sorted(reading.sign * end + 0.0 for end in (search.lower, search.upper))


def _unknown(model: Any) -> Solution:
    """For a model that took all of the time to read."""
    objectives = model.component_data_objects(library().Objective, active=True)
    return Solution(
        lower=-math.inf,
        upper=math.inf,
        bound=-math.inf if all(each.is_minimizing() for each in objectives) else math.inf,
        objective=None,
        point=None,
        rests_on_solver=False,
        converged=False,
        infeasible=False,
    )
