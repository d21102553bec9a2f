"""`netwright landscape`: the commands for loss landscapes."""

import click

from netwright.cli.landscape import check, descend, teacher_student, valley
from netwright.cli.listing import ListedGroup


@click.group(
    "landscape",
    cls=ListedGroup,
    commands=[check.command, descend.command, valley.command, teacher_student.command],
)
def command() -> None:
    """Walk a network downhill to the optimum, or show the valley that traps it."""
