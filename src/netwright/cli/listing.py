"""How `--help` lists a group's commands: in order of use, under headings, with whole summaries."""

from collections.abc import Mapping, Sequence
from typing import Any

import click


class ListedGroup(click.Group):
    """A group that lists its commands by `jobs`, or else in the order in which they were added.

    Click's own list is alphabetical, and cuts each summary off at the end of the line.
    """

    def __init__(
        self, *args: Any, jobs: Mapping[str, Sequence[str]] | None = None, **settings: Any
    ) -> None:
        super().__init__(*args, **settings)
        self.jobs = jobs

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        column = max(map(len, self.commands))  # the same under every heading
        for job, names in (self.jobs or {"Commands": list(self.commands)}).items():
            with formatter.section(job):
                formatter.write_dl([(n.ljust(column), summary(self.commands[n])) for n in names])


def summary(command: click.Command) -> str:
    """The first paragraph of a command's help, on one line."""
    return " ".join((command.help or "").partition("\n\n")[0].split())
