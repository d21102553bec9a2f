"""Snapshots from the files of a mesh: XDMF, ParaView's .pvd, and numbered VTK files.

Such files are slow to parse, and each repeats the mesh. So they are read once, a step at a time,
and a large field is kept in a temporary file.
"""

import logging
import os
import re
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netwright.arrays import Ints
from netwright.errors import InputError, listed, naming
from netwright.rom.snapshots.decoding import Block
from netwright.rom.snapshots.gather import gather
from netwright.rom.snapshots.geometry import MIN_POINTS
from netwright.rom.snapshots.lazy import MOST_HELD, Lazy, Source, read_run
from netwright.rom.snapshots.mesh import Mesh
from netwright.rom.snapshots.reading.mesh_parts import (
    CELLS,
    POINTS,
    Box,
    Place,
    Step,
    as_mesh,
    change,
    joined,
    split_key,
)
from netwright.rom.snapshots.reading.mesh_series import (
    given_columns,
    listed_files,
    listed_runs,
    mesh_files,
    runs_of,
    with_times,
)
from netwright.rom.snapshots.snapshots import MIN_SNAPSHOTS, Snapshots

_UNNAMED = re.compile(r"\w+/f_[\d-]+")  # FEniCS numbers each new function so
_log = logging.getLogger("netwright")


def is_mesh_file(names: list[str]) -> bool:
    """Recognise mesh files by their suffixes, also in a folder, a pattern or a table's column."""
    return bool(names) and (all(map(mesh_files, names)) or bool(_table_among(names)))


def read_meshes(names: list[str], params: Sequence[str], u: Sequence[str]) -> Snapshots:
    """Read one run or several. `params` names tables or field data, and `u` names fields."""

    def is_wanted(key: str) -> bool:
        return not u or any(_is_called(key, name) for name in u)

    table = _table_among(names)
    runs = listed_runs(table, is_wanted) if table else runs_of(names, is_wanted)
    steps = [step for run in runs for step in run.steps]
    if len(steps) < MIN_SNAPSHOTS:
        raise InputError(
            f"{listed(names)}: there are only {len(steps)} step(s); give at least {MIN_SNAPSHOTS}, "
            "as one .pvd or .xdmf file, or as files whose names differ in a number"
        )
    if len(runs) > 1 and not params and not table:
        raise InputError(
            f"there are {len(runs)} runs ({listed([run.name for run in runs], most=4)}); name one, "
            "or give a table with the parameters of each as `params`"
        )
    tables = [*filter(None, [table]), *filter(os.path.exists, params)]
    columns = given_columns(runs, tables, table)
    place, stacks, numbers = _read(steps, is_wanted, [n for n in params if n not in tables])
    columns |= {n: np.array([own[n] for own in numbers]) for n in params if n not in tables}
    with naming(listed(names, most=2)):
        keys = _named(stacks, u) if u else _varying(stacks, steps)
        for key in keys:
            _check_complete(key, stacks[key], steps)
        x, shape, places = _geometry(place, split_key(keys[0])[0])
        fields = {split_key(key)[1]: stacks[key].view(shape) for key in keys}
        if places is not None:
            fields = {name: view.moved(1, places) for name, view in fields.items()}
        has_vectors = any(view.ndim > len(shape) + 1 for view in fields.values())
        layout = ",".join("n" + "zyx"[-len(shape) :] + "f" * has_vectors)
        return gather(x, with_times(runs, numbers, columns), fields, layout=layout)


def _table_among(names: list[str]) -> str | None:
    return names[0] if len(names) == 1 and listed_files(names[0]) else None


def _is_called(key: str, name: str) -> bool:
    return name.casefold() in (key.casefold(), split_key(key)[1].casefold())


@dataclass
class _Stack:
    """One array at each step. Nothing is stored while the steps are all alike."""

    steps: list[int]
    first: Any = None  # None if the array is not wanted
    file: Any = None

    def append(self, values: Any) -> None:
        values = np.ascontiguousarray(values, np.complex128 if values.dtype.kind == "c" else float)
        if values.shape[1] > 1 and (gaps := np.isnan(values)).any():  # a plane vector has a 0 for z
            values = np.where(gaps.any(axis=1, keepdims=True), np.nan, values)
        if self.first is None:
            self.first = values
        elif values.shape != self.first.shape or values.dtype != self.first.dtype:
            raise InputError("has other components than at the first step; save it alike at each")
        elif self.file or not np.array_equal(values, self.first, equal_nan=True):
            self._store([values] if self.file else [*[self.first] * (len(self.steps) - 1), values])

    def view(self, shape: Sequence[int]) -> Lazy:
        """The steps, with the nodes or cells in this `shape`, and last any components."""
        if not self.file:
            self._store([self.first] * len(self.steps))
        width, dtype = self.first.shape[1], self.first.dtype
        stored = (len(self.steps), *shape, *[width] * (width > 1))

        def read(block: Block) -> Any:  # which keeps the stack, and so its file
            return read_run(self.file, 0, stored, dtype, block)

        return Lazy.of(Source(stored, (1,) * len(stored), dtype, lambda: nullcontext(read)))

    def _store(self, arrays: Iterable[Any]) -> None:
        if not self.file:
            self.file = tempfile.SpooledTemporaryFile(MOST_HELD)  # noqa: SIM115
            weakref.finalize(self, self.file.close)
        try:
            for values in arrays:
                self.file.write(values.data)
        except OSError as error:
            raise InputError(
                f"cannot be kept in {tempfile.gettempdir()} ({error.strerror}); set TMPDIR to a "
                "folder with more room"
            ) from None


def _read(
    steps: Sequence[Step], is_wanted: Callable[[str], bool], params: Sequence[str]
) -> tuple[Place, dict[str, _Stack], list[Mapping[str, float]]]:
    """The one mesh, every array, and the field data of each step, which must hold `params`."""
    stacks: dict[str, _Stack] = {}
    numbers: list[Mapping[str, float]] = []
    place = None
    for k, step in enumerate(steps):
        parts = step.parts()
        with naming(step.label):
            part = joined(parts, is_wanted)
            if isinstance(part.place, Mesh) and not np.isfinite(part.place.nodes).all():
                raise InputError("a node has a coordinate that is not finite; correct the mesh")
            place = place or part.place
            if cause := change(place, part.place):
                raise InputError(f"the mesh differs from that of {steps[0].label}: {cause}")
            for name in (name for name in params if name not in part.numbers):
                raise InputError(
                    f'`params="{name}"` names neither a file nor a number in the field data, which '
                    f"has {listed(list(part.numbers)) or 'none'}; give a table of the parameters"
                )
        if part.note and not k:
            _log.warning(part.note)
        numbers.append(part.numbers)
        arrays = part.arrays
        if len(arrays) == len(stacks) == 1 and all(map(_UNNAMED.fullmatch, [*arrays, *stacks])):
            arrays = dict(zip(stacks, arrays.values(), strict=True))
        for key, load in arrays.items():
            stacks.setdefault(key, _Stack([])).steps.append(k)
            if is_wanted(key):
                values = load()
                with naming(f"{step.label}: {split_key(key)[1]}"):
                    stacks[key].append(values)
    assert place is not None
    return place, stacks, numbers


def _named(stacks: Mapping[str, _Stack], names: Sequence[str]) -> list[str]:
    """Where a name is on both, the cells have the solver's values and the nodes a mean of them."""
    found = []
    for name in names:
        exact = [key for key in stacks if name in (key, split_key(key)[1])]
        found.append(exact or [key for key in stacks if _is_called(key, name)])
        if not found[-1]:
            raise InputError(f'`u="{name}"` names no field; {_offer(stacks)}')
    for where in (CELLS, POINTS):
        keys = [next((key for key in own if key.startswith(where)), "") for own in found]
        if all(keys):
            return list(dict.fromkeys(keys))
    raise _on_both([own[0] for own in found])


def _varying(stacks: Mapping[str, _Stack], steps: Sequence[Step]) -> list[str]:
    """The arrays that change, as ids and tags of materials do not, and that every step has."""
    keys = [key for key, stack in stacks.items() if stack.file]
    if not keys:
        raise InputError(f"no field changes between the steps; check the files: {_offer(stacks)}")
    keys = [key for key in keys if len(stacks[key].steps) == len(steps)] or keys[:1]
    for where in (CELLS, POINTS):
        own = [key for key in keys if key.startswith(where)]
        if len(own) == len({split_key(key)[1] for key in keys}):
            break
    else:
        raise _on_both(keys)
    for reason, left in {
        "the same at every step": [key for key, stack in stacks.items() if not stack.file],
        "missing at some steps": [key for key in stacks if stacks[key].file and key not in keys],
        "on the cells too": [key for key in keys if key not in own],
    }.items():
        if left:
            names = list(dict.fromkeys(split_key(key)[1] for key in left))
            _log.warning("arrays that are %s are left out: %s", reason, listed(names))
    return own


def _where(keys: Iterable[str]) -> str:
    found = {
        noun: listed([split_key(key)[1] for key in keys if key.startswith(where)], most=12)
        for where, noun in ((POINTS, "nodes"), (CELLS, "cells"))
    }
    return ", and ".join(f"the {noun} have {names}" for noun, names in found.items() if names)


def _offer(stacks: Mapping[str, _Stack]) -> str:
    return _where(stacks) or "there are no arrays on the nodes or the cells"


def _on_both(keys: list[str]) -> InputError:
    return InputError(
        f"a model's fields lie on the nodes or on the cells, but {_where(keys)}; name those of one "
        "kind with `u`, and fit the others apart"
    )


def _check_complete(key: str, stack: _Stack, steps: Sequence[Step]) -> None:
    if missing := sorted({*range(len(steps))} - {*stack.steps}):
        raise InputError(
            f"{split_key(key)[1]} is missing from {len(missing)} step(s), first from "
            f"{steps[missing[0]].label}; leave those out, or name other fields with `u`"
        )


def _geometry(place: Place, where: str) -> tuple[Any, list[int], Ints | None]:
    """What `gather` takes for x, the shape of a step with x last, and places along a line."""
    on_cells = where == CELLS
    if isinstance(place, Box):
        shape = [max(length - on_cells, 1) for length in place.shape]
        while len(shape) > 1 and shape[-1] == 1:
            shape.pop()
        if min(shape) >= MIN_POINTS:
            return place.axes[: len(shape)], shape[::-1], None
    mesh = replace(as_mesh(place), on_cells=on_cells)
    x, count = mesh.nodes[:, 0], len(mesh.points)
    is_on_axis = mesh.dimension <= 1 and not mesh.nodes[:, 1:].any()
    if is_on_axis and len(np.unique(x)) == len(x) == count + on_cells:  # the points or the edges
        return (np.sort(x),), [count], np.argsort(np.argsort(mesh.points[:, 0]))
    return mesh, [count], None
