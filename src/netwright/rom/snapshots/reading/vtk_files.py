"""VTK's files, which its own readers open, and ParaView's lists of them: .pvd and .series."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from netwright.arrays import Bools, Ints
from netwright.errors import InputError, optional_module
from netwright.formats.atomic import spare
from netwright.formats.reading import blamed_on
from netwright.rom.snapshots.cells import BY_VTK, grouped, lattice
from netwright.rom.snapshots.mesh import Mesh
from netwright.rom.snapshots.reading.mesh_parts import (
    CELLS,
    POINTS,
    Box,
    Load,
    Part,
    Place,
    Step,
    as_mesh,
    rows_of,
)
from netwright.rom.snapshots.reading.variables import damage_reported

SINGLE = (".vtu", ".vti", ".vtr", ".vts", ".vtp", ".vtk")
COMPOSITE = (".pvtu", ".pvti", ".pvtr", ".pvts", ".pvtp", ".vtm")  # these name other files

_LONGEST_LINE = 1024  # of the header of a legacy file
# The bits of vtkGhostType.
_DUPLICATE_CELL, _HIDDEN = 1, {POINTS: 2, CELLS: 32}


def pvd_steps(path: Path) -> list[Step]:
    """The files of one time are its parts. Without times, a part that comes again is a new step."""
    with damage_reported():
        entries = list(ElementTree.parse(path).iter("DataSet"))
        times = [float(entry.get("timestep") or 0) for entry in entries]
        has_times, seen = len(set(times)) > 1, Counter[Any]()
        steps: dict[float, list[Path]] = defaultdict(list)
        for entry, time in zip(entries, times, strict=True):
            seen[part := tuple(map(entry.get, ("part", "group", "name")))] += 1
            file = path.parent / entry.attrib["file"].replace("\\", "/")
            steps[time if has_times else seen[part]].append(file)
    return [_listed_step(files, time if has_times else None) for time, files in steps.items()]


def series_steps(path: Path) -> list[Step]:
    with damage_reported():
        entries = json.loads(path.read_bytes())["files"]
        return [_listed_step([path.parent / each["name"]], float(each["time"])) for each in entries]


def file_steps(path: Path) -> list[Step]:
    return [Step(str(path), None, partial(_parts, [path]))]


def read_mesh(path: Path) -> Mesh:
    """The nodes and cells of a file in one piece."""
    return as_mesh(_parts([path])[0].place)


def _listed_step(files: list[Path], time: float | None) -> Step:
    for file in files:
        _check_listed(file)
    return Step(str(files[0]), time, partial(_parts, files))


def _check_listed(file: Path) -> None:
    if not file.is_file():
        raise InputError(
            f"it lists {file}, which is missing; put that file back, or take it off the list"
        )
    if file.suffix.lower() not in SINGLE + COMPOSITE:
        raise InputError(f"it lists {file}, which is no VTK file; save the steps as .vtu")
    spare(file)


def _parts(files: list[Path]) -> list[Part]:
    pyvista, parts = optional_module("pyvista", "reading VTK files"), []
    for file in files:
        with blamed_on(file), damage_reported():
            if file.suffix.lower() in COMPOSITE:  # VTK passes over a piece that is missing
                for entry in ElementTree.parse(file).iter():
                    if name := entry.get("Source") or entry.get("file"):
                        _check_listed(file.parent / name)
            with _complaints_raised():
                stored = _stored(file)
            data = pyvista.PolyData() if stored is None else pyvista.wrap(stored)
            is_nested = isinstance(data, pyvista.MultiBlock)
            blocks = data.recursive_iterator(skip_none=True) if is_nested else [data]
            outer = _numbers(data)
            parts += [_part(pyvista, block, outer) for block in blocks if block.n_points]
    if not parts:
        raise InputError(f"{files[0]}: it is cut short, or has no nodes; save or copy it again")
    return parts


def _stored(file: Path) -> Any:
    """PyVista's own `read` would send VTK's complaints to the root logger."""
    from vtkmodules.vtkIOLegacy import vtkDataSetReader
    from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

    reader: Any
    if file.suffix.lower() == ".vtk":
        reader = vtkDataSetReader()
        for kind in ("Scalars", "Vectors", "Normals", "Tensors", "Fields"):
            getattr(reader, f"ReadAll{kind}On")()
        with file.open("rb") as stream:
            *_, encoding = start = [stream.readline(_LONGEST_LINE) for _ in range(3)]
            if encoding.strip().upper() == b"ASCII":
                # At the end of such a file VTK leaves an array unfilled; at a word it complains.
                text = b"".join([*start, stream.read(), b"\nFIELD end 0\n"])
                reader.SetInputString(text.decode(errors="replace"))
                reader.ReadFromInputStringOn()
    else:
        reader = vtkXMLGenericDataObjectReader()
    reader.SetFileName(str(file))
    reader.Update()
    return reader.GetOutputDataObject(0)


@contextmanager
def _complaints_raised() -> Iterator[None]:
    """VTK prints what is wrong with a file, and then gives whatever it has read."""
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

    window, usual = vtkStringOutputWindow(), vtkOutputWindow.GetInstance()
    verbosity = vtkLogger.GetCurrentVerbosityCutoff()
    vtkOutputWindow.SetInstance(window)
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    try:
        yield
    finally:
        vtkOutputWindow.SetInstance(usual)
        vtkLogger.SetStderrVerbosity(verbosity)
    if lines := window.GetOutput().strip().splitlines():
        raise ValueError(re.sub(r"^.*?\): | \(0x\w+\)", "", lines[min(1, len(lines) - 1)]))


def _numbers(data: Any) -> dict[str, float]:
    arrays = {name: np.asarray(data.field_data[name]) for name in data.field_data}
    return {name: float(a.item()) for name, a in arrays.items() if a.size == 1 and _is_numeric(a)}


def _is_numeric(array: Any) -> bool:
    return array.dtype.kind in "biufc"


def _part(pyvista: Any, data: Any, numbers: Mapping[str, float]) -> Part:
    numbers = {**numbers, **_numbers(data)}
    stored = {
        where: {name: np.asarray(array) for name, array in attributes.items()}
        for where, attributes in ((POINTS, data.point_data), (CELLS, data.cell_data))
    }
    kept: dict[str, Any] = dict.fromkeys(stored, slice(None))
    place: Place
    is_image = isinstance(data, pyvista.ImageData)
    if is_image and np.array_equal(data.direction_matrix, np.eye(3)):
        ranges = zip(data.origin, data.spacing, data.extent[::2], data.dimensions, strict=True)
        place = Box(tuple(at + step * (first + np.arange(n)) for at, step, first, n in ranges))
    elif isinstance(data, pyvista.RectilinearGrid):
        place = Box(tuple(np.array(axis, float) for axis in (data.x, data.y, data.z)))
    elif is_image or isinstance(data, pyvista.StructuredGrid):
        place = Mesh(np.array(data.points, float), lattice(tuple(data.dimensions), "F"))
    elif data.n_cells:
        grid = (
            data if isinstance(data, pyvista.UnstructuredGrid) else data.cast_to_unstructured_grid()
        )
        if not np.isin(grid.celltypes, list(BY_VTK)).all():
            return _without_cells(data, stored, numbers)
        place, kept[POINTS], kept[CELLS] = _unstructured(grid, stored[CELLS].get("vtkGhostType"))
    else:
        place = Mesh(np.array(data.points, float))
    lengths = {POINTS: data.n_points, CELLS: data.n_cells}
    arrays: dict[str, Load] = {}
    for where in stored:
        arrays |= _loads(where, stored[where], lengths[where], kept[where])
    return Part(place, arrays, numbers)


def _unstructured(grid: Any, ghosts: Any) -> tuple[Mesh, Ints | slice, Ints]:
    """The mesh without the copies of other processes' cells, and its nodes and cells in `grid`."""
    offsets, nodes = np.asarray(grid.GetCells().GetOffsetsArray()), np.array(grid.points, float)
    own = np.arange(grid.n_cells)
    if ghosts is not None:
        own = own[ghosts.astype(np.int64) & (_DUPLICATE_CELL | _HIDDEN[CELLS]) == 0]
    types, listed = np.asarray(grid.celltypes), np.asarray(grid.cell_connectivity)
    cells, places = grouped(types[own], offsets[own], np.diff(offsets)[own], listed)
    if len(own) == grid.n_cells:
        return Mesh(nodes, cells), slice(None), places
    used = np.unique(np.concatenate([rows.ravel() for _, rows in cells]))
    cells = tuple((name, np.searchsorted(used, rows)) for name, rows in cells)
    return Mesh(nodes[used], cells), used, own[places]


def _without_cells(data: Any, stored: dict[str, Any], numbers: Mapping[str, float]) -> Part:
    """Polyhedra, strips and the like: each value is kept at its node, or at its cell's centre."""
    where = CELLS if any(a.dtype.kind == "f" for a in stored[CELLS].values()) else POINTS
    nodes = np.array((data.cell_centers() if where == CELLS else data).points, float)
    loads = _loads(where, stored[where], len(nodes), slice(None))
    note = "polyhedra, strips and polylines are not kept, so the {} are taken as scattered points"
    arrays = {POINTS + key.removeprefix(where): load for key, load in loads.items()}
    return Part(Mesh(nodes), arrays, numbers, note.format("cells" if where == CELLS else "nodes"))


def _loads(where: str, arrays: dict[str, Any], count: int, kept: Ints | slice) -> dict[str, Load]:
    """VTK's own arrays are no fields, but two of them say where there are no values."""
    is_hidden: Bools = np.zeros(count, bool)
    if "vtkGhostType" in arrays:
        is_hidden |= arrays["vtkGhostType"].astype(np.int64) & _HIDDEN[where] > 0
    if "vtkValidPointMask" in arrays:
        is_hidden |= arrays["vtkValidPointMask"] == 0

    def load(name: str) -> Any:
        values = rows_of(arrays[name], count, name)
        return (np.where(is_hidden[:, None], np.nan, values) if is_hidden.any() else values)[kept]

    return {
        where + name: partial(load, name)
        for name, array in arrays.items()
        if _is_numeric(array) and not name.startswith("vtk")
    }
