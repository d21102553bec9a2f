"""The program's standard output and error: notes reach them, and a closed pipe stops nothing."""

import keyword
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

import click

_ARGUMENT = re.compile(r"`([a-z][a-z_]*)(?:=([^`]+))?`")
_FLAGS = {"domain": "--on", "executor": "--jobs"}
_QUOTE = '"'


@contextmanager
def program_streams() -> Iterator[None]:
    """Print the library's log as notes, and discard what a reader no longer takes.

    So the exit status stays the command's own under `| head`; Click would make it 1, "refuted".
    """
    logger, notes = logging.getLogger("netwright"), _Notes()
    out, err = (stream and _Pipe(stream) for stream in (sys.stdout, sys.stderr))
    logger.addHandler(notes)
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    finally:
        logger.removeHandler(notes)


def as_options(message: str) -> str:
    """Spell the Python arguments in a message as the command line's options."""

    def spelled(match: re.Match[str]) -> str:
        if keyword.iskeyword(match[1]):  # a word of the formulas' syntax, such as `or`
            return match[0]
        flag = _FLAGS.get(match[1], "--" + match[1].replace("_", "-"))
        return flag if match[2] in (None, "True") else f"{flag} {match[2].strip(_QUOTE)}"

    return _ARGUMENT.sub(spelled, message)


def discard(stream: Any) -> None:
    """Send all that is still written to `stream` nowhere, its last flush at exit included."""
    with suppress(OSError, AttributeError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class _Pipe:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._stream, name)
        return _Pipe(value) if name == "buffer" else value

    def write(self, data: str | bytes) -> int:
        try:
            self._stream.write(data)
        except BrokenPipeError:
            discard(self._stream)
        return len(data)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            discard(self._stream)


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._said:
            self._said.add(text)
            click.echo(f"note: {as_options(text)}", err=True)
