"""Views of large arrays that outlast the open file, by opening it again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from netwright.errors import InputError
from netwright.rom.snapshots.decoding import Reader
from netwright.rom.snapshots.lazy import Lazy
from netwright.rom.snapshots.reading.containers import blamed_on, open_variables
from netwright.rom.snapshots.reading.variables import Variable, damage_reported


def reopening(
    variables: dict[str, Variable], path: Path, kind: str, u: Sequence[str]
) -> dict[str, Variable]:
    place, stamp = path.resolve(), _stamp(path)

    @contextmanager
    def opened(name: str) -> Iterator[Reader]:
        with blamed_on(path), open_variables(place, kind, u) as found:
            if _stamp(place) != stamp or found[name].shape != variables[name].shape:
                raise InputError("it has changed since it was opened. Let its writer finish.")
            with found[name].lazy().source.opened() as read:
                yield damage_reported()(read)

    def lasting(name: str) -> Any:
        if not isinstance(lazy := variables[name].lazy(), Lazy):
            return lazy
        return replace(lazy, source=replace(lazy.source, opened=partial(opened, name)))

    return {
        name: replace(variable, view=partial(lasting, name)) if variable.view else variable
        for name, variable in variables.items()
    }


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
