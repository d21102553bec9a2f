"""A model's answers to some queries, as any format needs them, and computed in batches."""

import copy
import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from netwright.arrays import Floats, finite_array
from netwright.errors import InputError
from netwright.rom.files import Model
from netwright.rom.fitting.model import FittedModel
from netwright.rom.queries import OutsideRangeWarning, parameter_names
from netwright.rom.snapshots.cells import lattice
from netwright.rom.snapshots.fields import Field, Form
from netwright.rom.snapshots.lazy import check_memory
from netwright.rom.snapshots.mesh import Mesh, grid_points

MAKER = "netwright rom predict"  # near the start of each file that goes with the one asked for

_BATCH = 2**22  # values held at once
_WORKING_COPIES = 8  # of one snapshot, while a model computes it


@dataclass(frozen=True)
class Predicted:
    """The values lie on a grid, on a mesh, or if there is neither at one point."""

    model: Model
    params: Floats  # (n, p)
    x: Any  # as the model takes it
    form: Form
    axes: tuple[Floats, ...] = ()
    edges: tuple[Floats, ...] | None = None  # if a grid's values are cell averages
    mesh: Mesh | None = None

    @staticmethod
    def of(model: Model, params: Any, x: Any) -> "Predicted":
        rows = model._parameters.checked(params)[0]
        if not len(rows):
            raise InputError("params has no rows; give a row for each query")
        if not isinstance(model, FittedModel):
            x = model.x if x is None else x
            return _at(model, rows, x, Form.real(1), 1)
        layout = model._layout
        if x is not None:
            return _at(model, rows, x, layout.form, layout.coordinates)
        edges = layout.cell_edges if layout.edges is None else (layout.edges,)
        model = copy.copy(model)  # a file lists the values in the order of its own points
        model._layout = replace(layout, places=None, is_stacked=False)
        return Predicted(model, rows, None, layout.form, layout.axes, edges, layout.mesh)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one real field at one query."""
        return (len(self.mesh.points),) if self.mesh else tuple(map(len, self.axes))

    @property
    def points(self) -> Floats:
        """Where the values lie, of shape (m, coordinates)."""
        return self.mesh.points if self.mesh else grid_points(self.axes)

    @cached_property
    def as_mesh(self) -> Mesh:
        """With three coordinates and with cells, since ParaView draws nothing else."""
        axes = self.edges or self.axes
        mesh = self.mesh or Mesh(
            grid_points(axes),
            lattice(tuple(map(len, axes)), "C"),
            self.edges is not None,
        )
        nodes = np.pad(mesh.nodes, ((0, 0), (0, 3 - mesh.nodes.shape[1])))
        cells = mesh.cells or (("vertex", np.arange(len(nodes))[:, None]),)
        return Mesh(nodes, cells, mesh.on_cells)

    @property
    def param_names(self) -> list[str]:
        return parameter_names(self.model._parameters)

    @property
    def has_times(self) -> bool:
        """Whether the first parameter rises from row to row, so that it can label the steps."""
        return bool((np.diff(self.params[:, 0]) > 0).all())

    @property
    def times(self) -> Floats:
        return self.params[:, 0] if self.has_times else np.arange(len(self.params), dtype=float)

    def batches(self) -> Iterator[tuple[slice, dict[str, Any]]]:
        """Some rows of `params`, and each field there, of shape (rows, *shape[, components])."""
        size = math.prod(self.shape) * len(self.form.owners)
        if len(self.params) <= (step := max(_BATCH // size, 1)):
            yield slice(0, len(self.params)), self._whole
            return
        for start in range(0, len(self.params), step):
            rows = slice(start, min(start + step, len(self.params)))
            yield rows, self._fields(rows)

    def real_batches(self) -> Iterator[tuple[slice, Floats]]:
        """The same as one array (rows, *shape, real fields), in the order of `form.labels`."""
        for rows, fields in self.batches():
            vectors = (np.ascontiguousarray(values) for values in fields.values())
            shape = (rows.stop - rows.start, *self.shape, -1)
            yield rows, np.concatenate([own.view(float).reshape(shape) for own in vectors], -1)

    def steps(self) -> Iterator[dict[str, Floats]]:
        """For each query, the real arrays (m,) or (m, components) that a viewer shows."""
        is_plane = not np.ptp(self.as_mesh.nodes[:, 2])
        for rows, fields in self.batches():
            for k in range(rows.stop - rows.start):
                shown = [
                    pair
                    for field in self.form.fields
                    for pair in _shown(field, fields[field.name][k], is_plane)
                ]
                names, arrays = zip(*shown, strict=True)
                yield dict(zip(distinct(map(printable, names)), arrays, strict=True))

    @cached_property
    def _whole(self) -> dict[str, Any]:
        return self._fields(slice(None))

    def _fields(self, rows: slice) -> dict[str, Any]:
        with warnings.catch_warnings():  # `of` has warned once for all the rows
            warnings.filterwarnings("ignore", r"\d+ of \d+ queries", OutsideRangeWarning)
            u = self.model(self.params[rows], self.x)
        if isinstance(u, dict):
            return u
        arrays = [u] if self.form.axis is None else np.moveaxis(u, self.form.axis, 0)
        return dict(zip((field.name for field in self.form.fields), arrays, strict=True))


def _at(model: Model, rows: Floats, x: Any, form: Form, coordinates: int) -> Predicted:
    """At the caller's points."""
    if not coordinates:
        raise InputError("this model is of scalars, which lie at no point; leave x out")
    given = x if isinstance(x, tuple) and coordinates > 1 else (x,)
    arrays = tuple(finite_array(each, "x") for each in given)
    if len(arrays) == coordinates and all(axis.ndim == 1 and axis.size for axis in arrays):
        check_memory(
            8 * _WORKING_COPIES * math.prod(map(len, arrays)) * len(form.owners),
            f"a grid of {' × '.join(f'{len(axis):,}' for axis in arrays)} points needs",
            "ask for fewer points",
        )
        return Predicted(model, rows, arrays if coordinates > 1 else arrays[0], form, arrays)
    if coordinates > 1 and len(arrays) == 1 and arrays[0].shape[1:] == (coordinates,) and len(x):
        return Predicted(model, rows, arrays[0], form, mesh=Mesh(arrays[0]))
    forms = f"a tuple of {coordinates} axes, or points of shape (m, {coordinates})"
    raise InputError(f"to be written, x must be {forms if coordinates > 1 else 'a vector'}")


def _shown(field: Field, values: Any, is_plane: bool) -> list[tuple[str, Floats]]:
    values = values.reshape(-1, field.components) if field.components > 1 else values.ravel()
    if field.components == 2 and is_plane:  # only three components make an arrow
        values = np.column_stack([values, 0 * values[:, 0] + 0.0])  # NaN where it is masked
    if field.is_complex:
        return [(f"{field.name}_real", values.real), (f"{field.name}_imag", values.imag)]
    return [(field.name, values)]


def printable(name: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(c if c.isprintable() else "_" for c in name) or "_"


def distinct(names: Iterable[str], taken: Iterable[str] = (), prefix: str = "field_") -> list[str]:
    """The names, with `prefix` before any that is taken or has come before."""
    found, seen = [], set(taken)
    for name in names:
        while name in seen:
            name = prefix + name
        found.append(name)
        seen.add(name)
    return found
