"""`netwright.relax`: a linear Pyomo model that admits every feasible point of a nonlinear one."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from netwright.arguments import positive_number
from netwright.arrays import Bools
from netwright.errors import InputError
from netwright.formula.expr import walk
from netwright.formula.parser import deep_recursion
from netwright.optimize.milp.embedding import free_name
from netwright.optimize.models.bounding import Bounding, with_implied_integers
from netwright.optimize.models.encodings import Encoder, Name, Tolerance
from netwright.optimize.models.groups import grouped
from netwright.optimize.models.linear import Rows, Scaled
from netwright.optimize.models.problem import Lifted, Problem, Row
from netwright.optimize.models.reading import Reading, check_model, read, root_of
from netwright.optimize.models.refinement import Refinement
from netwright.optimize.pyomo_writing import (
    add_columns,
    add_rows,
    block_for,
    finite,
    kernel,
    library,
    relations,
)
from netwright.rigor.interval import Interval

_DEFAULT_RTOL = 1e-3
_ROUNDS = 4  # of linear programs that narrow the bounds
_MOST_WORK = 10**5  # columns to narrow times columns in all, past which those take too long
_THIN = 1e-9  # the least tolerance on a row that solvers accept
_PATIENCE = 20.0  # seconds for them even so, where a variable has no bounds without them


@dataclass(frozen=True)
class Relaxed:
    """A program whose first columns and rows are those of a problem, the columns in their units.

    `encodings` has, for each nonlinear term, the row that first used it and its encoding.
    """

    scaled: Scaled
    objective: int
    encodings: tuple[tuple[str, Name], ...]


def relax(model: Any, tol: float | None = None, *, rtol: float | None = None) -> Any:
    """A mixed-integer linear copy of a Pyomo model, whose optimum is a bound on the model's.

    Every feasible point of `model` stays feasible, at an objective that is no worse. The model
    itself is left as it is. `TransformationFactory("netwright.relax")` does the same, and can do
    it in place.

    Parameters
    ----------
    model
        A concrete Pyomo model, with real and integer variables. Parameters and fixed variables
        count as the numbers that they are now.
    tol, rtol
        The error to aim for in each constraint and in the objective: `tol`, plus `rtol` times the
        sum of the ranges of its nonlinear terms. With neither given, `rtol` is 1e-3. They set how
        tight the bound is and how large the copy is; its validity does not depend on them.

    Returns
    -------
    The copy. Its components keep their names, and its variables may have narrower bounds. The new
    block `relaxation` has the added variables and rows, and in `encodings` says how each term was
    written. If the model is found infeasible, so is the copy.

    Raises
    ------
    InputError
        If an expression is not supported, a term has a pole, or a variable in a nonlinear term
        stays unbounded.
    UnreachableError
        If a term would be too large at this tolerance.
    """
    check_model(model, is_whole=True)
    with deep_recursion():
        copy = model.clone()
    relax_in_place(copy, tol, rtol=rtol)
    return copy


def relax_in_place(model: Any, tol: float | None = None, *, rtol: float | None = None) -> None:
    """Nothing of the model changes unless all goes well."""
    if tol is None and rtol is None:
        rtol = _DEFAULT_RTOL
    tolerance = Tolerance(
        0.0 if tol is None else positive_number(tol, "`tol`", or_zero=bool(rtol)),
        0.0 if rtol is None else positive_number(rtol, "`rtol`", or_zero=bool(tol)),
    )
    with deep_recursion():
        check_model(model, is_whole=True)
        reading = read(model)
        for variable in reading.variables:
            if root_of(variable) is not model:
                raise InputError(
                    f"the variable {variable.name:.60} is not part of the model whose constraints "
                    "use it; pass a model that holds both"
                )
        _write(model, reading, relaxed(reading.problem, tolerance))


def relaxed(problem: Problem, tolerance: Tolerance) -> Relaxed:
    count, bounding = len(problem.names), _bounded(Bounding(with_implied_integers(problem)))
    if bounding.is_empty:
        return _infeasible(problem)
    lifted = replace(bounding.lifted, binding=_kept_sides(bounding.lifted))
    refinement, wholes = Refinement(lifted, bounding.bounds), []
    if groups := grouped(lifted, bounding.bounds[:count], tolerance):
        if (bounding := _bounded(Bounding(groups.problem, groups.binding))).is_empty:
            return _infeasible(problem)
        lifted, refinement = bounding.lifted, bounding.refinement
        wholes, tolerance = groups.encodings, groups.tolerance
    encoder = Encoder(refinement, tolerance)
    names = [(lifted.owner_of(column), name) for column, name in encoder.add_terms()]
    for owner, encoding in wholes:
        encoding.add(encoder.rows)
        names.append((owner, encoding.name))
    return Relaxed(_finished(encoder.rows, count), lifted.objective, tuple(names))


def _finished(rows: Rows, count: int) -> Scaled:
    """In the form in which other people's presolvers lose the fewest points.

    They take the small coefficients of a column with a wide range for 0, and they do worse with an
    equation that has been loosened by less than they resolve than with an exact one.
    """
    scaled = rows.scaled(public=count, widest=1.0)
    sides = scaled.program.sides.copy()
    is_thin = sides[:, 1] - sides[:, 0] < _THIN
    sides[is_thin] = sides[is_thin].mean(axis=1, keepdims=True)
    return replace(scaled, program=replace(scaled.program, sides=sides))


def _bounded(bounding: Bounding) -> Bounding:
    lifted = bounding.lifted
    if len(lifted.factors) * len(lifted.integer) <= _MOST_WORK:
        bounding.tighten(_ROUNDS, math.inf)
    elif not bounding.is_empty and bounding.obstacle():
        bounding.tighten(_ROUNDS, time.monotonic() + _PATIENCE)
    if not bounding.is_empty and (obstacle := bounding.obstacle()):
        raise obstacle
    return bounding


def _kept_sides(lifted: Lifted) -> Bools:
    """Both sides of z = f(x) are kept unless the objective presses z against the binding one.

    The optimum would be the same without the other, but z could then be far from f(x).
    """
    problem, count = lifted.problem, len(lifted.binding)
    is_linear = ~problem.integer
    is_linear[[k for term in lifted.terms for k in term.arguments if k < len(is_linear)]] = False
    uses = abs(lifted.matrix[:count, np.flatnonzero(is_linear)])
    whole: Bools = np.isfinite(problem.sides)
    is_halved = (whole != lifted.binding).any(axis=1)
    is_pressed = np.arange(count) == count - 1
    while (reached := is_halved & ~is_pressed & (uses @ (uses.T @ is_pressed) > 0)).any():
        is_pressed |= reached
    return np.where(is_pressed[:, None], lifted.binding, whole)


def _infeasible(problem: Problem) -> Relaxed:
    rows = Rows(problem.bounds, problem.integer)
    (column,) = rows.columns(1)
    for _ in problem.rows:
        rows.add([])
    rows.add([(column, 1.0)], lo=2.0)
    return Relaxed(rows.scaled(public=column + 1), column, ())


def _is_linear(row: Row, written: Any) -> bool:
    """Whether a row can stay as it is `written`.

    Pyomo must find it linear too. It does not where that depends on a parameter, as for x**p at 1.
    """
    from pyomo.repn import generate_standard_repn

    if not all(node.op in ("add", "var", "const") for node in walk([row.body])):
        return False
    return bool(generate_standard_repn(written, compute_values=False, quadratic=False).is_linear())


def _replace_row(constraint: Any, row: Any) -> Any:
    """Returns the row if the constraint cannot take it, as a cone of pyomo.kernel cannot."""
    if row is not None and hasattr(constraint, "set_value"):
        constraint.set_value(row)
    elif row is not None and isinstance(constraint, kernel().constraint):
        constraint.expr = row
    else:
        constraint.deactivate()
        return row
    return None


def _write(model: Any, reading: Reading, found: Relaxed) -> None:
    program, count = found.scaled.program, len(reading.variables)
    setattr(
        model, free_name(None, partial(hasattr, model), "relaxation"), block := block_for(model)
    )
    block.encodings = found.encodings
    columns = [*reading.variables, *add_columns(block, program, count)]
    rows = list(relations(program, columns))
    added = rows[len(reading.constraints) :]
    for constraint, given, row in zip(
        reading.constraints, reading.problem.rows, rows, strict=False
    ):
        if not _is_linear(given, constraint.body):
            added.append(_replace_row(constraint, row))
    add_rows(block, added)
    # A MILP has no duals, and a solver's interface fails if it is asked to import them.
    for suffix in model.component_objects(library().Suffix, active=True):
        suffix.direction = int(suffix.direction) & ~int(suffix.IMPORT)
    own = Interval(*program.bounds[:count].T).meet(reading.problem.bounds)
    for variable, lo, hi in zip(reading.variables, own.lo.tolist(), own.hi.tolist(), strict=True):
        variable.bounds = finite(lo), finite(hi)
    objective = reading.objective
    if objective is not None and not _is_linear(reading.problem.objective, objective.expr):
        origin, unit = found.scaled.origins[found.objective], found.scaled.units[found.objective]
        objective.expr = reading.sign * (float(origin) + float(unit) * columns[found.objective])
