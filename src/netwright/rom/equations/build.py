"""`build`: from an equation to a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netwright.arguments import checked_tolerance
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import make_box
from netwright.numerics.tensor_train import Unresolved
from netwright.rom.equations.advection import solve_advection
from netwright.rom.equations.burgers import solve_burgers
from netwright.rom.equations.model import EQUATIONS, EquationModel
from netwright.rom.equations.setting import ROLES, Field, Setting
from netwright.rom.equations.solution import OutOfReach, Solution
from netwright.rom.equations.wave import solve_wave


def build(
    initial: str,
    domain: Mapping[Any, Any],
    tol: float,
    *,
    equation: str = "advection",
    speed: str | float | None = None,
    velocity: str | float | None = None,
) -> EquationModel:
    """Build a reduced model whose L² error in x is estimated below `tol` at all t and parameters.

    `domain` gives the ranges of x, t and any parameters. The problem is posed on the whole line,
    with the data `initial` at t = 0; they may jump through step(z), which is 1 for z > 0, else 0.

    | `equation` | |
    |---|---|
    | "advection" | u_t + c·u_x = 0, with c = `speed`, a formula in x, t and the parameters |
    | "conservative" | u_t + (c·u)_x = 0 |
    | "wave" | u_tt = c²·u_xx, with c constant in x and t, and u_t = `velocity` at first |
    | "burgers" | u_t + u·u_x = 0, by its entropy solution |
    """
    setting, tol = Setting.of(make_box(domain)), checked_tolerance(tol)
    if equation not in EQUATIONS:
        raise InputError(
            f"the equation must be one of {', '.join(EQUATIONS)}, not {equation!r:.40}"
        )
    if (speed is None) != (equation == "burgers"):
        raise InputError(
            "Burgers' equation takes no speed: that is u itself"
            if speed is not None
            else 'the equation needs a speed, as in `speed="1+m*x"`'
        )
    if velocity is not None and equation != "wave":
        raise InputError('only the wave equation takes a velocity; add `equation="wave"`')
    texts = {"speed": speed, "initial": initial, "velocity": velocity}
    fields = {
        k: Field.parse(ROLES[k], v, setting)
        for k, v in texts.items()
        if v is not None or k == "initial"
    }
    try:
        with np.errstate(all="ignore"):
            solution, error = _solved(equation, fields, tol)
    except OutOfReach as failure:
        reach = (
            f"about {failure.tol:.1g} may be" if np.isfinite(failure.tol) else "a larger one may be"
        )
        raise UnreachableError(
            f"a tolerance of {tol:g} is out of reach: {failure.part} cannot be resolved that well, "
            f"though {reach}; raise the tolerance, or shrink the ranges"
        ) from None
    except Unresolved:
        raise UnreachableError(
            "the place of a jump is not smooth enough in the parameters; shrink their ranges"
        ) from None
    if not np.isfinite(error):
        raise InputError("the solution is not finite on the box; shrink the ranges")
    return EquationModel(equation, solution, tol, error)


def _solved(equation: str, fields: dict[str, Field], tol: float) -> tuple[Solution, float]:
    if equation == "burgers":
        return solve_burgers(fields["initial"], tol)
    if equation == "wave":
        return solve_wave(fields["speed"], fields["initial"], fields.get("velocity"), tol)
    return solve_advection(fields["speed"], fields["initial"], equation == "conservative", tol)
