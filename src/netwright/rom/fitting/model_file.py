"""A fitted model as an archive, and back. Each part and regression packs its own arrays."""

import math
import operator
from dataclasses import asdict
from typing import Any

import numpy as np

from netwright.rigor.roundoff import LARGEST
from netwright.rom.archive import Archive, Indices
from netwright.rom.fitting.estimates import Errors
from netwright.rom.fitting.invariants import Invariants
from netwright.rom.fitting.model import METHODS, FittedModel
from netwright.rom.fitting.moving_mesh import MovingMesh
from netwright.rom.fitting.parts import Part, PodModes
from netwright.rom.fitting.registration.carried import CarriedSnapshots
from netwright.rom.fitting.warped_spline import WarpedSpline
from netwright.rom.grid import Grid, Layout, Scaling
from netwright.rom.queries import Parameters
from netwright.rom.regression.interpolation import Interpolant
from netwright.rom.regression.kernels import Ensemble, Regression, Regressor
from netwright.rom.snapshots.fields import Field, Form
from netwright.rom.snapshots.mesh import Mesh

PARTS: list[type[Part]] = [PodModes, MovingMesh, WarpedSpline, CarriedSnapshots]
REGRESSIONS: list[type[Regression]] = [Regressor, Ensemble, Interpolant]

_ANY = LARGEST  # numbers in the user's units


def packed(model: FittedModel) -> Archive:
    scaling, layout, mesh = model._scaling, model._layout, model._layout.mesh
    regression, errors = model._regressor.packed(), model._errors.packed()
    invariants = model._invariants.packed()
    arrays: dict[str, Any] = {
        **dict(zip("xyz", layout.axes, strict=False)),
        "fields": [scaling.levels, scaling.heights],
        "ranges": model.ranges,
        **regression.prefixed("regression/"),
        **errors.prefixed("errors/"),
        **invariants.prefixed("invariants/"),
    }
    if layout.coordinates:
        arrays["space"] = [scaling.origins, scaling.lengths, scaling.periods]
    if layout.edges is not None:
        arrays["edges"] = layout.edges
    if layout.mask is not None:
        arrays["mask"] = Indices(np.flatnonzero(layout.mask))
    if layout.places is not None:
        arrays["places"] = Indices(layout.places)
    arrays |= {f"{name}_edges": e for name, e in zip("xyz", layout.cell_edges or (), strict=False)}
    if mesh:
        arrays["nodes"] = mesh.nodes
        arrays |= {f"cells{k}": Indices(corners) for k, (_, corners) in enumerate(mesh.cells)}
    frames = []
    for k, part in enumerate(model._parts):
        frames.append({"type": part.kind} | (own := part.packed()).header)
        arrays |= own.prefixed(f"frame{k}/")
    header = {
        "kind": "fitted",
        "method": model.method,
        "param_names": model.param_names,
        "form": asdict(layout.form),
        "columns": scaling.columns,
        "stacked": layout.is_stacked,
        "mesh": mesh and {"cells": [name for name, _ in mesh.cells], "on_cells": mesh.on_cells},
        "frames": frames,
        "regression": {"type": model._regressor.kind} | regression.header,
        "errors": errors.header,
        "invariants": invariants.header,
    }
    return Archive(header, arrays)


def unpacked(archive: Archive) -> FittedModel:
    if archive.header["version"] == 1:
        archive = _from_version_1(archive)
    header = archive.header
    if header["method"] not in METHODS:
        raise ValueError("the method is unknown")
    scaling, layout = _space(archive)
    grid, fields = scaling.space(layout), len(scaling.levels)
    if isinstance(grid, Grid) and not all(
        len(axis) > 1 and (np.diff(axis) > 0).all() for axis in (*grid.axes, grid.bounds())
    ):
        raise ValueError("the grid is out of order")

    lows, highs = archive.array("ranges", None, 2, limit=_ANY).T
    parameters = Parameters(lows, highs, archive.names("param_names", len(lows)))
    count, entry = int(parameters.varies.sum()), header["regression"]
    regressor = _row(REGRESSIONS, entry).unpacked(archive.within("regression/", entry), count)
    parts = tuple(
        _row(PARTS, own).unpacked(archive.within(f"frame{k}/", own), regressor.size, fields, grid)
        for k, own in enumerate(header["frames"])
    )
    if not parts:
        raise ValueError("it has no frame")
    errors = Errors.unpacked(archive.within("errors/", header["errors"]), count)
    kept = archive.within("invariants/", header["invariants"])
    invariants = Invariants.unpacked(kept, count, fields, grid.size)
    return FittedModel(
        header["method"], parts, regressor, parameters, scaling, layout, errors, (), invariants
    )


def _row(table: list[Any], entry: dict[str, Any]) -> Any:
    for row in table:
        if row.kind == entry["type"]:
            return row
    raise ValueError("the type of a frame or of the regression is unknown")


def _space(archive: Archive) -> tuple[Scaling, Layout]:
    header, arrays = archive.header, archive.arrays
    columns = tuple(map(int, header["columns"]))
    space = archive.array("space", 3, len(columns), limit=_ANY) if columns else np.empty((3, 0))
    origins, lengths, periods = space
    levels, heights = archive.array("fields", 2, None, limit=_ANY)
    mesh = _mesh(archive) if header["mesh"] else None
    count = mesh.nodes.shape[1] if mesh else len(columns)
    is_known = count <= 3 and list(columns) == sorted(set(columns) & set(range(count)))
    if not is_known or not lengths.all() or (periods < 0).any() or (mesh and not columns):
        raise ValueError("space is impossible")
    axes = () if mesh else tuple(archive.array(name, None, limit=_ANY) for name in "xyz"[:count])
    edges = archive.array("edges", len(axes[0]) + 1, limit=_ANY) if "edges" in arrays else None
    size = len(mesh.points) if mesh else math.prod(map(len, axes))
    mask = places = cell_edges = None
    if "places" in arrays:
        places = archive.indices("places", size, *[None] * arrays["places"].ndim)
    if "x_edges" in arrays:
        named = zip("xyz", axes, strict=False)
        cell_edges = tuple(archive.array(f"{k}_edges", len(a) + 1, limit=_ANY) for k, a in named)
    if "mask" in arrays:
        mask = np.zeros(size, bool)
        mask[archive.indices("mask", len(mask), None)] = True
    scaling = Scaling(origins, lengths, tuple(periods.tolist()), levels, heights, columns)
    form, is_stacked = _form(header["form"], len(levels)), bool(header["stacked"])
    if is_stacked and (form.is_named or form.axis is None):
        raise ValueError("the fields cannot be stacked")
    return scaling, Layout(axes, edges, form, mesh, mask, cell_edges, places, is_stacked)


def _mesh(archive: Archive) -> Mesh:
    entry, nodes = archive.header["mesh"], archive.array("nodes", None, None, limit=_ANY)
    cells = tuple(
        (str(name), archive.indices(f"cells{k}", len(nodes), None, None))
        for k, name in enumerate(entry["cells"])
    )
    return Mesh(nodes, cells, bool(entry["on_cells"]))


def _form(entry: dict[str, Any], count: int) -> Form:
    fields = tuple(
        Field(field["name"], operator.index(field["components"]), bool(field["is_complex"]))
        for field in entry["fields"]
    )
    is_sound = all(isinstance(field.name, str) and field.components >= 0 for field in fields)
    if not is_sound or sum(f.width for f in fields) != count or entry["axis"] not in (None, 1, -1):
        raise ValueError("the names or the axis of the fields are impossible")
    return Form(fields, bool(entry["is_named"]), entry["axis"])


def _from_version_1(archive: Archive) -> Archive:
    """It had real fields on a line or a plane grid, and always a regression by kernels."""
    header, count = archive.header, archive.array("fields", 2, None, limit=_ANY).shape[1]
    invariants = Invariants.none(count).packed()
    added = {
        "invariants": invariants.header,
        "form": asdict(Form.real(count, archive.names("field_names", count), header["field_axis"])),
        "columns": range(archive.array("space", 3, None, limit=_ANY).shape[1]),
        "mesh": None,
        "stacked": False,
        "regression": {"type": Regressor.kind, "kernels": header["kernels"]},
    }
    moved = {f"regression/{name}": archive.arrays[name] for name in ("centres", "weights")}
    return Archive(
        header | added, {**archive.arrays, **moved, **invariants.prefixed("invariants/")}
    )
