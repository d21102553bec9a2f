"""`netwright rom`: deep reduced models."""

from importlib import import_module

from netwright.cli.listing import ListedGroup

COMMANDS = ("fit", "predict", "build", "widths", "export")

command = ListedGroup(
    "rom",
    {name: import_module(f"{__name__}.{name}").command for name in COMMANDS},
    help="Make fast reduced models of simulations with moving features.",
)
