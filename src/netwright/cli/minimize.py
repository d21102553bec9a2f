"""`netwright minimize`: a formula's global minimum on a box, with a bracket."""

import json
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import TYPE_CHECKING, Literal

import click

from netwright.cli.options import (
    FormulaCommand,
    formula_text,
    idle_seed_option,
    json_option,
    on_option,
    one_tolerance,
    where_option,
)
from netwright.cli.printing import json_ready
from netwright.progress import steps

if TYPE_CHECKING:
    from netwright.optimize.minimum import Minimum


@click.command("minimize", cls=FormulaCommand)
@click.argument("formula")
@on_option
@where_option
@one_tolerance("The widest bracket allowed.", required=True)
@click.option(
    "--timeout",
    type=float,
    default=60.0,
    show_default=True,
    help="Seconds after which to report the bracket so far, with exit status 3.",
)
@click.option(
    "--method",
    type=click.Choice(["auto", "milp"]),
    default="auto",
    show_default=True,
    help="auto first discards parts of the box by intervals; milp gives HiGHS all of it.",
)
@json_option
@idle_seed_option
def command(
    formula: str,
    ranges: tuple[str, ...],
    where: tuple[str, ...],
    tol: float,
    timeout: float,
    method: Literal["auto", "milp"],
    as_json: bool,
) -> int:
    """Find a formula's global minimum on a box, with its point and a bracket.

    A lower end that comes from HiGHS rests on that solver's tolerances.

    \b
    netwright minimize "sin(3*x)*cos(2*y) + x*y/4" --on x=-2:2 --on y=-2:2 --tol 1e-4
    """
    from netwright.formula.box import parse_box
    from netwright.optimize.minimum import minimize

    box = parse_box(ranges)
    with steps() as progress:
        found = minimize(
            formula_text(formula),
            box,
            tol,
            where=where,
            timeout=timeout,
            method=method,
            progress=progress,
        )
    facts = {
        "lower": found.lower,
        "upper": found.upper,
        "point": found.point,
        **({"where": where} if where else {}),
        "tol": tol,
        "converged": found.converged,
        "rests_on_solver": found.rests_on_solver,
        "lower_evidence": "estimated" if found.rests_on_solver else "proved",
        "upper_evidence": "estimated" if found.clamped else "proved",
        "clamped": found.clamped,
        "note": _note(found),
    }
    click.echo(json.dumps(json_ready(facts)) if as_json else _words(found, tol))
    return 0 if found.converged else 3


def _note(found: "Minimum") -> str:
    doubts = []
    if found.rests_on_solver:
        doubts.append(
            "the bracket rests on the solver's tolerances: its lower end comes from HiGHS"
        )
    if found.clamped:
        doubts.append(
            f"the upper end assumes that {', '.join(found.clamped)} is defined at that point, "
            "which float64 cannot decide"
        )
    if doubts:
        return "; ".join(doubts)
    return "proved by interval arithmetic, so this bracket does not rest on the solver's tolerances"


def _words(found: "Minimum", tol: float) -> str:
    digits = min(max(Decimal(found.upper).adjusted() - Decimal(tol).adjusted() + 4, 6), 17)
    lower = Context(digits, ROUND_FLOOR).plus(Decimal(found.lower))
    upper = Context(digits, ROUND_CEILING).plus(Decimal(found.upper))
    lines = [
        f"minimum in [{lower:g}, {upper:g}]",
        "at " + ", ".join(f"{name}={x!r}" for name, x in found.point.items()),
        _note(found),
    ]
    if not found.converged:
        lines.append(
            f"undecided: time ran out with the bracket {found.upper - found.lower:.3g} wide; "
            "raise --timeout or --tol"
        )
    return "\n".join(lines)
