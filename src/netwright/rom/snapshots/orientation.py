"""Tell which axis of an array is which, from the lengths of the grid and the parameters."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.rom.snapshots.coordinates import Grid, Sampling, samplings
from netwright.rom.snapshots.decoding import Array
from netwright.rom.snapshots.lazy import Lazy, as_lazy
from netwright.rom.snapshots.snapshots import Stored

MAX_FIELDS = 16  # a longer spare axis is more likely a coordinate that was left out
_FLAT = ("xy", "yx")
_SPACE = ("x", "y", *_FLAT)
_ROUGHER = 4  # how much rougher than in the other order a flattened grid may look


@dataclass(frozen=True)
class Orientation:
    """A label for each axis: n or a parameter, x, y, f for fields, xy or yx for a flat grid."""

    labels: tuple[str, ...]
    sampling: Sampling
    on_edges: bool  # whether the grid is one longer than the data

    @property
    def field_axis(self) -> int | None:
        if "f" not in self.labels:
            return None
        return -1 if self.labels[-1] == "f" else 1

    def stored(self, u: Array | Lazy, grid: Grid) -> Stored:
        """View `u` with the axes (snapshots, fields, cells), the last in the grid's order."""
        groups = (self.sampling.axes, ("f",), _SPACE)
        view = as_lazy(u).regrouped(
            [self.labels.index(a) for a in group if a in self.labels] for group in groups
        )
        shape = tuple(len(axis) - self.on_edges for axis in grid.axes)
        if grid.order is not None:
            view = view.moved(2, np.argsort(grid.order))
        elif "yx" in self.labels:
            view = view.moved(2, np.arange(math.prod(shape)).reshape(shape).T.ravel())
        return Stored((view,), shape, np.arange(view.shape[0]))


def orient(
    name: str,
    u: Array | Lazy,
    grid: Grid,
    tables: dict[str, Floats],
    *,
    layout: str | None = None,
    known: Mapping[int, str] | None = None,
    conventional: bool = False,
    by_columns: bool = False,
) -> Orientation:
    """Find the one orientation that fits `u`.

    `known` labels some axes: x, y, and for an axis of snapshots its parameter or "n". Of several
    that fit, the first in the order of `fitting` is taken if the array is `conventional`. An array
    from MATLAB is flattened `by_columns`.
    """
    shape = u.shape
    found = fitting(shape, grid, tables)
    if layout is not None and found:
        wanted = tuple(re.findall(r"[^\s,()]+", layout.casefold()))
        chosen = [o for o in found if tuple(map(str.casefold, o.labels)) == wanted]
        if not chosen:
            raise InputError(
                f'`layout="{layout}"` does not fit {name}, of shape {shape}; give {_layouts(found)}'
            )
        return chosen[0]
    found = [o for o in found if _agrees(o, known or {})]
    if grid.mesh and any(map(_is_flat, found)) and grid.is_fortran != by_columns:
        conventional = False  # the mesh and the snapshots come from different conventions
        # A jump across the short axis can look rougher by the ratio of the sides, and be right.
        sides = [len(axis) for axis in grid.axes]
        margin = _ROUGHER * max(sides) / min(sides)
        found = [o for o in found if not _is_jagged(u, o, grid, margin)]
    elif grid.mesh:
        orders = {False: grid.mesh, True: grid.mesh[::-1] if by_columns else grid.mesh}
        found = [o for o in found if _space_order(o) == orders[_is_flat(o)]] or found
    if not found:
        raise InputError(_disagreement(name, shape, grid, tables))
    if len(found) > 1 and not conventional:
        raise InputError(
            f"the orientation of {name} is ambiguous: its shape {shape} fits the grid and the "
            f"parameters in {len(found)} ways; name its axes in order with {_layouts(found)}, "
            f"where {_legend(found)}"
        )
    if _is_jagged(u, found[0], grid, _ROUGHER):
        raise InputError(
            f"the order of the flattened grid is in doubt: {name} is jagged when read with "
            f"{_layouts(found)}, and smooth with {_layouts([_other_order(found[0])])}; give the "
            f"right one, where the second letter of xy or yx varies fastest"
        )
    return found[0]


def _is_jagged(u: Array | Lazy, orientation: Orientation, grid: Grid, margin: float) -> bool:
    """Whether a flattened grid is rougher in this order than in the other, by the factor `margin`.

    This is a heuristic. Unless the grid is square, the wrong order cuts the rows at the wrong
    places, and shows as large second differences.
    """
    if isinstance(u, Lazy) or not u.size or not _is_flat(orientation) or grid.order is not None:
        return False

    def roughness(order: Orientation) -> float:
        stored = order.stored(u, grid)
        rows = np.unique([0, len(stored.rows) // 2, len(stored.rows) - 1])
        sample = stored.joined(stored.pieces(rows), len(rows))
        with np.errstate(all="ignore"):  # values that are not finite are reported later
            sample /= np.abs(sample).max()
            return sum(float(np.square(np.diff(sample, 2, axis)).sum()) for axis in (-2, -1))

    return roughness(orientation) > margin * roughness(_other_order(orientation)) + 1e-9


def _is_flat(orientation: Orientation) -> bool:
    return any(label in _FLAT for label in orientation.labels)


def _other_order(orientation: Orientation) -> Orientation:
    labels = tuple(label[::-1] if label in _FLAT else label for label in orientation.labels)
    return replace(orientation, labels=labels)


def fitting(shape: tuple[int, ...], grid: Grid, tables: dict[str, Floats]) -> list[Orientation]:
    """List the orientations that fit, those with snapshots first and x before y leading."""
    for choices in samplings(tables):
        found = [
            Orientation(labels, sampling, on_edges)
            for sampling in choices
            for on_edges in ((False, True) if grid.order is None else (False,))
            for labels, lengths in _arrangements(sampling, grid, on_edges, len(shape))
            if _fits(labels, lengths, shape)
        ]
        if found:
            return sorted(found, key=_rank)
    return []


def _rank(orientation: Orientation) -> tuple[bool, bool]:
    first, last = (orientation.labels[k] in orientation.sampling.axes for k in (0, -1))
    return first and last, not first


def _arrangements(
    sampling: Sampling, grid: Grid, on_edges: bool, ndim: int
) -> Iterator[tuple[tuple[str, ...], dict[str, int]]]:
    sizes = [len(axis) - on_edges for axis in grid.axes]
    lengths = dict(zip("xy", sizes, strict=False)) | dict.fromkeys(("xy", "yx"), math.prod(sizes))
    spaces: list[tuple[str, ...]] = [("x", "y"), ("y", "x"), ("xy",), ("yx",)]
    if len(sizes) == 1 or grid.order is not None:
        spaces = [("x",)] if len(sizes) == 1 else [("xy",)]
    lengths |= sampling.lengths
    for snapshots in permutations(sampling.axes):
        for space in spaces:
            for labels in ((*snapshots, *space), (*space, *snapshots)):
                if len(labels) == ndim:
                    yield labels, lengths
                elif len(labels) + 1 == ndim:
                    between = len(snapshots if labels[0] in snapshots else space)
                    for k in (between, len(labels), 0):
                        yield (*labels[:k], "f", *labels[k:]), lengths
            if len(snapshots) > 1 and len(snapshots) + len(space) == ndim:
                yield (*snapshots[:-1], *space, snapshots[-1]), lengths  # time last in each run


def _fits(labels: tuple[str, ...], lengths: dict[str, int], shape: tuple[int, ...]) -> bool:
    # A spare axis in front of the snapshots is one of trajectories whose parameters are missing.
    most = 1 if labels[0] == "f" and labels[1] not in _SPACE else MAX_FIELDS
    return all(
        1 <= size <= most if label == "f" else size == lengths[label]
        for label, size in zip(labels, shape, strict=True)
    )


def _agrees(orientation: Orientation, known: Mapping[int, str]) -> bool:
    axes = orientation.sampling.axes
    along = {name: label for label, names in axes.items() for name in names}

    def agrees(label: str, wanted: str) -> bool:
        if wanted in _SPACE:
            return label == wanted
        return label in axes and along.get(wanted, label) == label

    return all(agrees(orientation.labels[k], wanted) for k, wanted in known.items())


def _space_order(orientation: Orientation) -> str:
    return "".join(label for label in orientation.labels if label in _SPACE)


def _layouts(found: list[Orientation]) -> str:
    layouts = (",".join(orientation.labels) for orientation in found[:4])
    return " or ".join(f'`layout="{labels}"`' for labels in layouts)


def _legend(found: list[Orientation]) -> str:
    meanings = {
        "n": "n counts snapshots",
        "x": "x runs along the grid",
        "f": "f counts fields",
        "yx": "yx is a flattened grid with x fastest",
    }
    used = {label for orientation in found for label in orientation.labels}
    return " and ".join(meaning for label, meaning in meanings.items() if label in used)


def _disagreement(name: str, shape: tuple[int, ...], grid: Grid, tables: dict[str, Floats]) -> str:
    sizes = [len(axis) for axis in grid.axes]
    given = [f"{label} has {size} points" for label, size in zip("xy", sizes, strict=False)]
    given += [f"{label} has {len(table)} row(s)" for label, table in tables.items()]
    counts = [len(table) for table in reversed(tables.values()) if len(table) != 1] or [1]
    expected = (*(counts if len(set(counts)) > 1 else counts[:1]), *sizes)
    spare = ", or the coordinates of its other axis" if len(shape) > len(expected) else ""
    return (
        f"the shapes disagree: {name} has shape {shape}, but {' and '.join(given)}; "
        f"give {name} the shape {expected}{spare}"
    )
