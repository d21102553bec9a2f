"""What is checked before any command runs: its outputs can be written, and replace no input."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any

import click

from netwright.errors import InputError
from netwright.formats.atomic import check_writable, sparing

OUTPUTS = ("output", "plot", "result")


def guard(command: click.Command) -> None:
    """Put the check in front of `command`, or of every command of a group."""
    if isinstance(command, click.Group):
        for inner in command.commands.values():
            guard(inner)
    elif command.callback is not None:
        command.callback = _guarded(command.callback, command.params)


def _guarded(callback: Callable[..., Any], parameters: list[click.Parameter]) -> Callable[..., Any]:
    @wraps(callback)
    def run(**given: Any) -> Any:
        inputs = [path for p in parameters if _is_input(p) for path in _paths(given[p.name or ""])]
        outputs = [
            os.fspath(path)
            for p in parameters
            if p.name in OUTPUTS and isinstance(path := given[p.name], str | os.PathLike)
            if p.metavar != "FOLDER" and not given.get("batch")
        ]
        if len(set(map(os.path.realpath, outputs))) < len(outputs):
            raise InputError(
                f"cannot write {outputs[0]}: this command also uses that file; choose another"
            )
        with sparing(inputs):
            for path in outputs:
                check_writable(path)
            return callback(**given)

    return run


def _is_input(parameter: click.Parameter) -> bool:
    """Any argument may name a file, and so may an option whose help says FILE."""
    is_file = isinstance(parameter, click.Argument) or "FILE" in (parameter.metavar or "")
    return is_file and parameter.name not in OUTPUTS


def _paths(value: object) -> Iterator[str | int]:
    """The files that a value may name: after @, or parted by commas; - is standard input."""
    for each in value if isinstance(value, tuple) else [value]:
        if each in ("-", "@-"):
            with suppress(OSError, AttributeError):  # it is closed, or is no file
                yield sys.stdin.fileno()
        elif isinstance(each, str | os.PathLike):
            text = os.fspath(each)
            yield from {text, text.removeprefix("@"), *map(str.strip, text.split(","))}
