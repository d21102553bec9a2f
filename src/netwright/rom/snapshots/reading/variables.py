"""The arrays of a file, known by name and shape before any is read, and found by name."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.rom.snapshots.decoding import Block, Reader, whole
from netwright.rom.snapshots.lazy import (
    Lazy,
    Source,
    already_open,
    check_memory,
    chunks_of,
)

_LISTED = 12
_MOST_VALUES = 2**37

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
    shape: tuple[int, ...]
    reader: Callable[[], Any]
    view: Callable[[], Lazy] | None = None  # if it can be read in parts
    dims: tuple[str, ...] = ()  # if its dimensions have names
    by_columns: bool = False  # whether MATLAB wrote it, and so flattens by columns
    steps: Steps | None = None  # if its first axis runs over numbered arrays
    cells: tuple[int, ...] = ()  # the shape of the cell array that its first axis runs over
    is_hidden: bool = False  # whether it is found only by its name, as one step of a stack is

    @staticmethod
    def of(array: Any, reader: Callable[[], Reader], shape: tuple[int, ...] = ()) -> "Variable":
        """Stand for the array of a library, whose blocks `reader` prepares to decode."""
        shape = shape or array.shape

        def view() -> Lazy:
            opened = already_open(reader())
            return Lazy.of(Source(shape, chunks_of(array), array.dtype.itemsize, opened))

        return Variable(shape, lambda: reader()(whole(shape)), view)

    def transposed(self) -> "Variable":
        def view() -> Lazy:
            return Lazy.of(self.lazy().source, is_reversed=True)

        return Variable(self.shape[::-1], lambda: self.reader().T, view)

    def reordered(self, order: Ints) -> "Variable":
        """Take the first axis of a stack in another order."""

        def view() -> Any:
            if not isinstance(lazy := self.lazy(), Lazy):
                return lazy[order]

            @contextmanager
            def opened() -> Iterator[Reader]:
                def read_block(block: Block) -> Any:
                    steps = [read((slice(k, k + 1), *block[1:])) for k in order[block[0]].tolist()]
                    return np.concatenate(steps)

                with lazy.source.opened() as read:
                    yield read_block

            return replace(lazy, source=replace(lazy.source, opened=opened))

        return replace(self, reader=lambda: self.reader()[order], view=view)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_matrix(self) -> bool:
        return sum(length > 1 for length in self.shape) > 1

    def read(self) -> Any:
        check_size(self.shape)
        with damage_reported():
            return self.reader()

    def lazy(self) -> Any:
        """A view of it, or its values if the format cannot give them in parts."""
        if self.size > _MOST_VALUES:
            raise InputError(
                f"it declares an array of shape {self.shape}, which has {self.size:,} values; "
                f"the limit is {_MOST_VALUES:,}, or 1,024 GiB in float64; save fewer snapshots"
            )
        with damage_reported():
            return self.view() if self.view else self.read()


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
    return [key for key in found if not getattr(variables[key], "is_hidden", False)] or found


def visible(variables: Mapping[str, Variable]) -> dict[str, Variable]:
    return {name: variable for name, variable in variables.items() if not variable.is_hidden}


def find(variables: Mapping[str, Variable], name: str, argument: str) -> str | None:
    if len(found := matches(variables, name)) > 1:
        raise InputError(f"{found[0]} and {found[1]} both match {name}; name one with `{argument}`")
    return found[0] if found else None


def require(variables: Mapping[str, Variable], name: str, argument: str) -> str:
    if (key := find(variables, name, argument)) is None:
        kind = "no variable" if argument == "u" else "neither a variable nor a file"
        raise InputError(f'`{argument}="{name}"` names {kind}; {contents(variables)}')
    return key


def contents(variables: Mapping[str, Variable]) -> str:
    listed = [f"{name} {variable.shape}" for name, variable in visible(variables).items()]
    more = f" and {len(listed) - _LISTED} more" if len(listed) > _LISTED else ""
    return f"the file holds {', '.join(listed[:_LISTED]) or 'no arrays of numbers'}{more}"


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse an array that would not fit in memory as float64."""
    check_memory(
        8 * math.prod(map(int, shape)),
        f"it declares an array of shape {shape}, which takes",
        "save fewer snapshots or a coarser grid",
    )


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


@dataclass(frozen=True)
class Selection:
    """The variables or other files that the caller of `read_snapshots` has named."""

    x: str | None
    y: str | None
    params: Sequence[str]
    u: Sequence[str]
    layout: str | None

    def names_files(self, known: Mapping[str, Any]) -> bool:
        return any(is_file(name, known) for name in (self.x, self.y, *self.params) if name)


def is_file(name: str, variables: Mapping[str, Any]) -> bool:
    return not matches(variables, name) and os.path.exists(name)


def as_variables(columns: dict[str, Floats]) -> dict[str, Variable]:
    return {name: Variable(column.shape, column.view) for name, column in columns.items()}
