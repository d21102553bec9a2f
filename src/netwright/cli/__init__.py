"""The command line: one module a command, each a thin shell over a public function."""

from netwright.cli.group import main

__all__ = ["main"]
