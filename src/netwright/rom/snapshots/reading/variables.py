"""The arrays of a file, known by name and shape before any is read, and found by name.

The columns of a table are found by name in the same way.
"""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.rom.snapshots.lazy import Lazy

_LISTED = 12

ARRAY = "the array"  # the name of the only variable of a .npy file


@dataclass(frozen=True)
class Steps:
    """The arrays that were stacked by the numbers in their names."""

    names: tuple[str, ...]
    readings: tuple[Floats, ...]  # what the numbers may mean; the first, which rises, is likeliest
    is_counted: bool  # whether they are integers
    is_certain: bool  # whether their order needs no parameter to confirm it


@dataclass(frozen=True)
class Variable:
    """An array of a file, and what the file says of it."""

    array: Lazy
    dims: tuple[str, ...] = ()  # if its dimensions have names
    attrs: Mapping[str, Any] = field(default_factory=dict)
    by_columns: bool = False  # whether MATLAB wrote it, and so flattens by columns
    steps: Steps | None = None  # if its first axis runs over numbered arrays
    cells: tuple[int, ...] = ()  # the shape of the cell array that its first axis runs over
    is_hidden: bool = False  # whether it is found only by its name, as one step of a stack is

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_matrix(self) -> bool:
        return sum(length > 1 for length in self.shape) > 1


Variables: TypeAlias = dict[str, Variable]  # by their paths


def leaf(name: str) -> str:
    """Drop the groups or structures that a name lies in."""
    return name.rpartition("/")[2]


def matches(variables: Mapping[str, Any], name: str) -> list[str]:
    """List the variables called `name`: exactly, else in any group, else in any letter case."""
    if name in variables:
        return [name]
    end = "/" + name.replace(".", "/").strip("/")
    found = [key for key in variables if f"/{key.replace('.', '/')}".endswith(end)]
    folded = end.casefold()
    found = found or [k for k in variables if f"/{k.replace('.', '/')}".casefold().endswith(folded)]
    return list(visible({key: variables[key] for key in found})) or found


def visible(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in variables.items() if not getattr(each, "is_hidden", False)}


def find(variables: Mapping[str, Any], name: str, argument: str) -> str | None:
    if len(found := matches(variables, name)) > 1:
        raise InputError(f"{found[0]} and {found[1]} both match {name}; name one with `{argument}`")
    return found[0] if found else None


def require(variables: Mapping[str, Any], name: str, argument: str) -> str:
    if (key := find(variables, name, argument)) is None:
        kind = "no variable" if argument == "u" else "neither a variable nor a file"
        raise InputError(f'`{argument}="{name}"` names {kind}; {contents(variables)}')
    return key


def contents(variables: Mapping[str, Any]) -> str:
    listed = [f"{name} {variable.shape}" for name, variable in visible(variables).items()]
    more = f" and {len(listed) - _LISTED} more" if len(listed) > _LISTED else ""
    return f"the file holds {', '.join(listed[:_LISTED]) or 'no arrays of numbers'}{more}"


@contextmanager
def damage_reported() -> Iterator[None]:
    """Wrap a library's parsing, which reports damage with every kind of exception."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError("it declares more data than fits in memory; save less of it") from None
    except Exception as error:
        cause = " ".join(str(error).split())[:100] or type(error).__name__
        raise InputError(f"it is damaged or cut short ({cause}); save or copy it again") from None


def is_file(name: str, variables: Mapping[str, Any]) -> bool:
    return not matches(variables, name) and os.path.exists(name)
