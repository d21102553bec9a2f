"""Hand a program to HiGHS, and solve it."""

import threading
from typing import Any

import numpy as np

from netwright.errors import UnreachableError, optional_module
from netwright.optimize.milp.program import Program
from netwright.parallel import on_threads


def library() -> Any:
    return optional_module("highspy", "solving with HiGHS")


def loaded(program: Program) -> Any:
    """A silent solver that holds the program, with no objective."""
    highspy = library()
    model = highspy.HighsLp()
    model.num_row_, model.num_col_ = program.matrix.shape
    model.col_cost_ = np.zeros(model.num_col_)
    model.col_lower_, model.col_upper_ = program.bounds.T.copy()
    model.row_lower_, model.row_upper_ = program.sides.T.copy()
    columns = program.matrix.tocsc()
    model.a_matrix_.start_, model.a_matrix_.index_ = columns.indptr, columns.indices
    model.a_matrix_.value_ = columns.data
    if program.integer.any():
        kinds = highspy.HighsVarType
        model.integrality_ = [kinds.kInteger if b else kinds.kContinuous for b in program.integer]
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    if solver.passModel(model) != highspy.HighsStatus.kOk:  # it warns where it drops a coefficient
        raise UnreachableError(
            "the coefficients span more orders of magnitude than a MILP solver reads; "
            "give narrower ranges, or change the units"
        )
    return solver


def solve(solver: Any) -> None:
    """Run the solver in a thread, so that Ctrl-C reaches this one and can stop it."""
    stop = threading.Event()

    def check(event: Any) -> None:
        if stop.is_set():
            event.interrupt()

    solver.cbMipInterrupt.subscribe(check)
    solver.cbSimplexInterrupt.subscribe(check)
    on_threads([solver.run], stop=stop.set, watch=lambda: None)
