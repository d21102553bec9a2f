"""The options that state an equation."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from netwright.cli.options import on_option
from netwright.errors import InputError

if TYPE_CHECKING:
    from netwright.rom.equations.model import EquationModel

Command = TypeVar("Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option(
        "--equation",
        type=click.Choice(["advection", "conservative", "wave", "burgers"], case_sensitive=False),
        default="advection",
        show_default=True,
        help="u_t + c u_x = 0, u_t + (c u)_x = 0, u_tt = c^2 u_xx, or u_t + u u_x = 0.",
    ),
    click.option("--speed", metavar="FORMULA", help="c, in x, t and the parameters."),
    click.option(
        "--initial", metavar="FORMULA", help="u at t = 0, on the whole line; step(z) is a jump."
    ),
    click.option("--velocity", metavar="FORMULA", help="A wave's u_t at t = 0.  [default: 0]"),
    on_option,
)


def equation_options(command: Command) -> Command:
    """Add the keyword arguments of `built`, but for the tolerance."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def built(
    tol: float,
    equation: str,
    speed: str | None,
    initial: str | None,
    velocity: str | None,
    ranges: tuple[str, ...],
) -> "EquationModel":
    from netwright import rom
    from netwright.formula.box import parse_box

    if initial is None:
        raise InputError('the equation needs initial data, as in --initial "step(0.1-x)"')
    box = parse_box(ranges)
    return rom.build(initial, box, tol, equation=equation, speed=speed, velocity=velocity)
