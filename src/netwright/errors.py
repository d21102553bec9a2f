"""The three ways a request fails, each with the exit status that the command line gives it.

A message starts in lower case, gives the cause, then "; " and a remedy, and has no full stop. It
names arguments as Python does, in backticks: `max_units`, `dtype="float64"`. The command line
spells those as its options.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any


class NetwrightError(Exception):
    """A failure whose message names the cause and the remedy."""

    exit_code = 2


class InputError(NetwrightError, ValueError):
    """The request is malformed, or its formula is undefined on its box."""


class UnreachableError(NetwrightError):
    """The request is well formed but its target cannot be met; the message says what can be."""

    exit_code = 1


class UndecidedError(NetwrightError):
    """A claim could be neither proved nor refuted with the effort allowed."""

    exit_code = 3


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Put the name of a file, or of another `subject`, before what is wrong with it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def optional_module(module: str, purpose: str) -> Any:
    """Import a library that only some `purpose` needs, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(
            f"{purpose} needs {package}; install it with: pip install {package}"
        ) from None


_LONGEST = 40


def listed(names: Sequence[str], *, most: int = 6, quoted: bool = False) -> str:
    """The names between commas, cut short if they are long or more than `most`."""
    shown = names if len(names) <= most else names[: most // 2]
    parts = [name if len(name) <= _LONGEST else name[: _LONGEST - 3] + "..." for name in shown]
    rest = [f"... {len(names):,} in all"] * (len(shown) < len(names))
    return ", ".join([*(map(repr, parts) if quoted else parts), *rest])
