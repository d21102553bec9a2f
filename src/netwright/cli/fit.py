"""`netwright fit`: the fewest straight pieces through a measured curve."""

import click


@click.command("fit")
def command() -> None:
    """Fit the fewest continuous straight pieces to a measured curve."""
