"""The steps of an XDMF file.

A writer may keep all fields in one temporal collection, as meshio and ParaView do, or have one
for each function, as FEniCS does. So the grids are sorted by their times, wherever they stand.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.formats.reading import blamed_on
from netwright.rom.snapshots.cells import KINDS, Blocks, grouped, lattice
from netwright.rom.snapshots.mesh import Mesh
from netwright.rom.snapshots.reading.mesh_parts import (
    CELLS,
    POINTS,
    Box,
    Load,
    Part,
    Place,
    Step,
    counts,
    rows_of,
)
from netwright.rom.snapshots.reading.variables import damage_reported
from netwright.rom.snapshots.reading.xdmf_items import SAVE_AGAIN, Document, dimensions, word

SUFFIXES = (".xdmf", ".xmf", ".xmf2", ".xmf3", ".xdmf2", ".xdmf3")

_BY_NUMBER = {kind.xdmf_number: kind for kind in KINDS.values() if kind.xdmf}
_BY_NAME = {kind.xdmf.lower(): kind for kind in _BY_NUMBER.values()}
_SHORT = {"tri": "triangle", "quad": "quadrilateral", "tet": "tetrahedron", "hex": "hexahedron"}
_CENTRES = {"node": POINTS, "cell": CELLS}
_DEEPEST = 16  # collections within one another


def xdmf_steps(path: Path, is_wanted: Callable[[str], bool]) -> list[Step]:
    """The times at which any wanted array was saved."""
    file = _File(path)
    with damage_reported():
        domains = file.document.children(file.document.root, "Domain")
        times: dict[tuple[float | None, int], list[Element]] = defaultdict(list)
        for domain in domains:
            for grid, when in file.grids(domain, (None, 0), 0):
                if file.attributes(grid):
                    times[when].append(grid)
        if any(time is not None for time, _ in times):  # the others tag the mesh
            times = {when: grids for when, grids in times.items() if when[0] is not None}
        wanted = {
            when: grids
            for when, grids in times.items()
            if any(is_wanted(key) for grid in grids for key in file.attributes(grid))
        }
    return [
        Step(
            f"{path}" + f" at t = {time or 0:g}" * (time is not None),
            time,
            partial(file.parts, grids),
        )
        for (time, _), grids in (wanted or times).items()
    ]


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.document = path, Document(path)
        self._places: dict[Any, tuple[Place, Ints | slice]] = {}  # those of the last step

    def grids(
        self, parent: Element, when: tuple[float | None, int], depth: int
    ) -> Iterator[tuple[Element, tuple[float | None, int]]]:
        """Each uniform grid, with its time and how often its collection had that time before."""
        if depth > _DEEPEST:
            raise InputError("its collections hold one another; save it again")
        children, seen = self.document.children(parent, "Grid"), Counter[float | None]()
        is_temporal = word(parent, "CollectionType") == "temporal"
        listed = self._times(parent, len(children)) if is_temporal else []
        for k, grid in enumerate(children):
            is_uniform = not self.document.children(grid, "Grid")
            is_series = word(grid, "CollectionType") == "temporal"
            own = [] if is_series else self._times(grid, 1)
            time = next(iter(own or listed[k : k + 1]), when[0])
            place = (time, seen[time] if is_temporal else when[1])
            seen[time] += 1
            yield from [(grid, place)] if is_uniform else self.grids(grid, place, depth + 1)

    def attributes(self, grid: Element) -> dict[str, Element]:
        found = {}
        for each in self.document.children(grid, "Attribute"):
            if word(each, "ItemType") == "finiteelementfunction":
                raise InputError(
                    "it is a checkpoint of FEniCS, with coefficients in place of values at nodes; "
                    "save the functions with write in place of write_checkpoint"
                )
            if where := _CENTRES.get(word(each, "Center", default="node")):
                found[where + each.get("Name", "u")] = each
        return found

    def parts(self, grids: list[Element]) -> list[Part]:
        parts, earlier, self._places = [], self._places, {}
        with self._reading():
            for grid in grids:
                topology, geometry = (self._only(grid, tag) for tag in ("Topology", "Geometry"))
                key = (self.document.key(topology), self.document.key(geometry))
                known = self._places.get(key) or earlier.get(key)
                place, order = self._places[key] = known or self._place(topology, geometry)
                arrays: dict[str, Load] = {
                    name: partial(self._values, name, each, place, order)
                    for name, each in self.attributes(grid).items()
                }
                parts.append(Part(place, arrays, self._numbers(grid)))
        return parts

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with blamed_on(self.path), damage_reported():
            yield

    def _only(self, element: Element, tag: str) -> Element:
        if not (found := self.document.children(element, tag)):
            raise InputError(f"one {element.tag} in it has no {tag}; {SAVE_AGAIN}")
        return found[0]

    def _arrays(self, element: Element) -> list[Any]:
        return [self.document.array(item) for item in self.document.children(element, "DataItem")]

    def _times(self, grid: Element, count: int) -> list[float]:
        for time in self.document.children(grid, "Time"):
            if "Value" in time.attrib:
                return [float(time.attrib["Value"])]
            values = self._arrays(time)[0].ravel()
            if word(time, "TimeType", "Type") == "hyperslab":
                values = values[0] + values[1] * np.arange(count)
            return [float(value) for value in values]
        return []

    def _numbers(self, grid: Element) -> dict[str, float]:
        numbers = {}
        for each in self.document.children(grid, "Information"):
            with suppress(KeyError, ValueError):
                numbers[each.attrib["Name"]] = float(each.attrib["Value"])
        return numbers

    def _values(self, key: str, attribute: Element, place: Place, order: Ints | slice) -> Any:
        with self._reading():
            values = self.document.array(self._only(attribute, "DataItem"))
            if key.startswith(POINTS):
                return rows_of(values, counts(place)[POINTS], key.removeprefix(POINTS))
            return rows_of(values, counts(place)[CELLS], key.removeprefix(CELLS))[order]

    def _place(self, topology: Element, geometry: Element) -> tuple[Place, Ints | slice]:
        """With the number that each of its cells has in the file."""
        kind, form = word(topology, "TopologyType", "Type"), word(geometry, "GeometryType", "Type")
        arrays = [np.asarray(array, float).ravel() for array in self._arrays(geometry)]
        is_structured = kind.endswith("mesh")
        shape = dimensions(topology)[::-1] if is_structured else ()  # XDMF lists z first
        axes: list[Floats] = []
        if form.startswith("origin"):
            origins, steps = (array[::-1] for array in arrays)
            axes = [origins[k] + steps[k] * np.arange(n) for k, n in enumerate(shape)]
        elif form.startswith("vx"):
            axes = arrays
        if axes:
            return Box((*axes, np.zeros(1), np.zeros(1))[:3]), slice(None)
        if "_" in form:
            nodes = np.column_stack(arrays)
        else:
            nodes = arrays[0].reshape(-1, len(form or "xyz"))
        if is_structured:
            return Mesh(nodes, lattice(shape, "F")), slice(None)
        cells, order = self._cells(topology, kind, len(nodes))
        return Mesh(nodes, cells), order

    def _cells(self, topology: Element, name: str, nodes: int) -> tuple[Blocks, Ints | slice]:
        listed = [array.astype(np.int64).ravel() for array in self._arrays(topology)]
        offset = int(topology.get("BaseOffset", 0))
        if name == "mixed":
            return grouped(*_mixed(listed[0].tolist()), listed[0] - offset)
        stem, mark, count = name.partition("_")
        if (kind := _BY_NAME.get(_SHORT.get(stem, stem) + mark + count)) is None:
            raise InputError(f"its cells of the kind {name:.40} are not read; {SAVE_AGAIN}")
        width = int(topology.get("NodesPerElement", 0)) if kind.xdmf.startswith("Poly") else 0
        rows = (listed[0] - offset if listed else np.arange(nodes)).reshape(-1, width or kind.width)
        return ((kind.name, rows),), slice(None)


def _mixed(numbers: list[int]) -> tuple[Ints, Ints, Ints]:
    """The VTK type, the start and the width of each cell, which comes after its own type."""
    found, at = [], 0
    while at < len(numbers):
        if (kind := _BY_NUMBER.get(numbers[at])) is None:
            raise InputError(f"its cells of the kind {numbers[at]} are not read; {SAVE_AGAIN}")
        has_width = kind.xdmf.startswith("Poly")
        start, width = at + 1 + has_width, max(numbers[at + 1], 1) if has_width else kind.width
        found.append((kind.vtk, start, width))
        at = start + width
    types, starts, widths = np.array(found).T
    return types, starts, widths
