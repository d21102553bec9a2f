"""`netwright convert`: the same network with another activation."""

import click


@click.command("convert")
def command() -> None:
    """Change a network's activation at the same depth, with a proved bound."""
