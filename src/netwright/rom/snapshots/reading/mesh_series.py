"""Which mesh files a name stands for, how they form runs, and the parameters of each step."""

import glob
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, listed
from netwright.formats.atomic import spare
from netwright.formats.reading import blamed_on
from netwright.formats.tables.layout import Wanted, find_layout
from netwright.formats.tables.names import is_time
from netwright.formats.tables.reader import WORKBOOK_STARTS, Table, table_lines
from netwright.formats.tables.rows import data_rows
from netwright.rom.snapshots.decoding import floats
from netwright.rom.snapshots.reading import vtk_files, xdmf
from netwright.rom.snapshots.reading.containers import format_of
from netwright.rom.snapshots.reading.mesh_parts import Step
from netwright.rom.snapshots.reading.side_files import read_parameters

# In a folder, the files of one row are the pieces of those in an earlier row.
_RANKS = ((".pvd", ".series"), xdmf.SUFFIXES, vtk_files.COMPOSITE, vtk_files.SINGLE)
_SUFFIXES = tuple(suffix for rank in _RANKS for suffix in rank)
_START = 2**20  # bytes of a text table, in which its first rows are taken to lie
_TIMES = ("timevalue", "time", "t")  # as field data
_NUMBER = r"(?:(?<=[_=])-)?\d+(?:\.\d+)?(?:[eE][-+]\d+)?"
_NUMBERED = re.compile(rf"(.*?)({_NUMBER})(\D*)")
_log = logging.getLogger("netwright")


@dataclass(frozen=True)
class Run:
    name: str
    files: list[Path]
    steps: list[Step]
    numbers: Sequence[float] | None  # in the names of the files, if each is a step


def mesh_files(name: str) -> list[Path]:
    """The mesh files that a file's name, a folder or a pattern stands for."""
    if os.path.isdir(name):
        inside = sorted(Path(name).iterdir(), key=_natural)
        found = ([path for path in inside if path.suffix.lower() in rank] for rank in _RANKS)
        return next(filter(None, found), [])
    if os.path.exists(name) or not glob.has_magic(name):
        return [Path(name)] if _is_mesh_name(name) else []
    matches = sorted(map(Path, glob.glob(name)), key=_natural)
    files = [file for match in matches for file in mesh_files(str(match))]
    if not files and _is_mesh_name(name):
        raise InputError(f"no file matches {name}; check the pattern")
    return files


def listed_files(name: str) -> list[str]:
    """The names in a table's column of mesh files, if it has one. They start from its folder."""
    if (table := _table_with_files(name)) is None:
        return []
    layout = table.layout
    counts = [sum(map(_is_mesh_name, layout.cells(k))) for k in range(layout.width)]
    if 2 * max(counts, default=0) <= len(layout.sample):
        return []
    column, files = counts.index(max(counts)), []
    for line, row in data_rows(table.lines, layout):
        if not _is_mesh_name(cell := row[column].strip() if column < len(row) else ""):
            raise InputError(
                f"{name}: line {line} names no XDMF or VTK file in column {column + 1}; correct "
                "it or remove the row"
            )
        files.append(os.path.join(os.path.dirname(name), cell.replace("\\", "/")))
    return files


def _table_with_files(name: str) -> Table | None:
    """The table in a file whose first rows mention a mesh file. Others may be huge."""
    if not os.path.isfile(name) or _is_mesh_name(name):
        return None
    with suppress(InputError, OSError):  # the file's own reader will say what is wrong
        if format_of(path := Path(name)) != "table":
            return None
        with path.open("rb") as stream:
            start = stream.read(_START)
            if start.startswith(WORKBOOK_STARTS):
                start += stream.read()
            lines = table_lines(start, Wanted())
            text = "".join(lines).lower()
            if any(suffix in text for suffix in _SUFFIXES):
                lines = table_lines(start + rest, Wanted()) if (rest := stream.read()) else lines
                return Table(lines, find_layout(lines, Wanted()), None)
    return None


def _is_mesh_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def runs_of(names: Sequence[str], is_wanted: Callable[[str], bool]) -> list[Run]:
    """A file of several steps is a run, and so are files of one step that differ in a number.

    One such file alone stands for all of them.
    """
    files = list(dict.fromkeys(file for name in names for file in mesh_files(name)))
    if len({*map(_template, files)}) == 1:
        files.sort(key=_natural)  # a shell puts run10 before run2
    steps = {file: _steps(file, is_wanted) for file in files}
    if len(files) == len(steps[files[0]]) == 1 and os.path.isfile(names[0]):
        steps = {file: _steps(file, is_wanted) for file in _siblings(files[0])}
    families: dict[Any, list[Path]] = defaultdict(list)
    for file in steps:
        families[_family(file) if len(steps[file]) == 1 else file].append(file)
    groups = list(families.values())
    if len(groups) == sum(map(len, steps.values())) and len({*map(_template, steps)}) == 1:
        groups = [list(steps)]  # the number of the step is not the last, or is in a folder's name
    return [_run(sorted(own, key=_natural), steps) for own in groups]


def _siblings(file: Path) -> list[Path]:
    alike = [other for other in file.parent.iterdir() if _template(other) == _template(file)]
    family = [other for other in alike if _family(other) == _family(file)]
    return sorted(family if len(family) > 1 else alike, key=_natural)


def _run(files: list[Path], steps: Mapping[Path, list[Step]]) -> Run:
    own, numbers = [step for file in files for step in steps[file]], None
    if len(own) == len(files) > 1 and len({*map(_template, files)}) == 1:
        columns = zip(*(_natural(file)[1::2] for file in files), strict=True)
        numbers = next((c for c in reversed([*columns]) if len(set(c)) == len(files)), None)
    return Run(str(files[0]), files, own, numbers)


def listed_runs(table: str, is_wanted: Callable[[str], bool]) -> list[Run]:
    """Each row of a table is a run, in a file or in those that match a pattern."""
    groups = map(mesh_files, listed_files(table))
    return [_run(own, {file: _steps(file, is_wanted) for file in own}) for own in groups]


def _steps(file: Path, is_wanted: Callable[[str], bool]) -> list[Step]:
    with blamed_on(file):
        file.stat()
        spare(file)
        if (suffix := file.suffix.lower()) in xdmf.SUFFIXES:
            steps = xdmf.xdmf_steps(file, is_wanted)
        else:
            readers = {".pvd": vtk_files.pvd_steps, ".series": vtk_files.series_steps}
            steps = readers.get(suffix, vtk_files.file_steps)(file)
        if not steps:
            raise InputError("it holds no step with a field; give the file of the solution")
    return steps


def _natural(path: Path) -> list[Any]:
    parts = re.split(f"({_NUMBER})", str(path))
    return [float(part) if k % 2 else part for k, part in enumerate(parts)]


def _family(path: Path) -> Any:
    """All of a path but the last number in the file's name."""
    match = _NUMBERED.fullmatch(path.stem)
    return (path.parent, match[1], match[3], path.suffix) if match else path


def _template(path: Path) -> str:
    return re.sub(_NUMBER, "0", str(path))


# The parameters


def given_columns(
    runs: Sequence[Run], tables: Iterable[str], table: str | None
) -> dict[str, Floats]:
    """A value for each step, from tables with a row for each step or for each run.

    `table` is the one that listed the runs, if any did.
    """
    tables, lengths, columns = list(tables), [len(run.steps) for run in runs], {}
    for name in tables:
        rows = None if name == table else _rows_by_file(runs, name)
        for heading, values in read_parameters(name, alone=len(tables) == 1).items():
            values = np.atleast_1d(floats(values, heading))
            if rows is not None:
                columns[heading] = values[rows]
            elif len(values) == sum(lengths):
                columns[heading] = values
                if len(runs) > 1 and name != table:
                    _note_order(runs, name)
            elif is_time(heading) and {len(values)} == set(lengths):
                columns[heading] = np.concatenate([values] * len(runs))
            elif len(values) == len(runs):
                columns[heading] = np.repeat(values, lengths, axis=0)
                if len(runs) > 1 and name != table and heading == next(iter(columns)):
                    _note_order(runs, name)
            else:
                raise InputError(
                    f"{name} has {len(values)} rows, but there are {sum(lengths)} steps in "
                    f"{len(runs)} run(s); give a row for each step, or for each run"
                )
    return columns


def _note_order(runs: Sequence[Run], table: str) -> None:
    _log.warning(
        "the rows of %s go with the runs in order: %s", table, listed([r.name for r in runs])
    )


def _rows_by_file(runs: Sequence[Run], table: str) -> list[int] | None:
    """The row of each step, if the table names the files, from its own folder or from this one."""
    if not (names := listed_files(table)):
        return None
    rows = {
        file.resolve(): k
        for k, name in enumerate(names)
        for spelling in (os.path.relpath(name, os.path.dirname(table) or "."), name)
        for file in map(Path, [spelling, *glob.glob(spelling)])
    }
    found = []
    for run in runs:
        for file in run.files:
            if file.resolve() not in rows:
                raise InputError(f"{table} has no row for {file}; add one, or leave the file out")
            found += [rows[file.resolve()]] * (len(run.steps) // len(run.files))
    return found


def with_times(
    runs: Sequence[Run], numbers: Sequence[Mapping[str, float]], columns: dict[str, Floats]
) -> dict[str, Floats]:
    """The steps' own times come first, unless `columns` has times or tells the steps apart.

    `numbers` has the field data of each step.
    """
    if columns:
        rows = np.column_stack(list(columns.values()))
        if any(map(is_time, columns)) or len(np.unique(rows, axis=0)) == len(rows):
            return columns
    times, each, guesses = [], iter(numbers), set()
    for run in runs:
        own = [_stated_time(step, next(each)) for step in run.steps]
        if None in own or len(set(own)) == 1 < len(own):
            guesses.add("the number in each file's name" if run.numbers else "the count of steps")
            own = [*(run.numbers or range(len(own)))]
        times += own
    for guess in sorted(guesses):
        _log.warning("the files state no times, so t is %s; `params` can give others", guess)
    return {"t": np.array(times, float)} | columns


def _stated_time(step: Step, numbers: Mapping[str, float]) -> float | None:
    if step.time is not None:
        return step.time
    folded = {name.casefold(): value for name, value in numbers.items() if name != "T"}
    return next((folded[name] for name in _TIMES if name in folded), None)
