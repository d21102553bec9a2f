"""`netwright rom`: deep reduced models."""

from importlib import import_module

import click

COMMANDS = ("build", "export", "fit", "predict", "widths")

command = click.Group(
    "rom",
    {name: import_module(f"{__name__}.{name}").command for name in COMMANDS},
    help="Deep reduced models of transport problems.",
)
