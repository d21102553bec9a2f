"""Predictions as NetCDF: a grid by the CF conventions, and a mesh by those of UGRID."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from netwright.errors import optional_module
from netwright.formats.tables.names import is_time
from netwright.rom.predictions.predicted import MAKER, Predicted, distinct, printable
from netwright.rom.snapshots.cells import KINDS
from netwright.rom.snapshots.mesh import Mesh

_ELEMENTS = ("node", "edge", "face", "volume")  # UGRID's word for a cell of each dimension
_LONGEST_NAME = 60  # characters, which keeps within NetCDF's 256 bytes
_NO_NODE = -1


def write_netcdf(predicted: Predicted, path: Path) -> None:
    """Each real field is a variable with the dimensions (step, z, y, x), as viewers expect."""
    library = optional_module("netCDF4", "writing NetCDF")
    with library.Dataset(path, "w") as file:
        space, attributes = (_add_mesh if predicted.mesh else _add_grid)(file, predicted)
        is_ugrid = "mesh" in file.variables  # whose steps ParaView finds only as time
        file.setncatts({"Conventions": "CF-1.8" + " UGRID-1.0" * is_ugrid, "source": MAKER})
        step = "time" if is_ugrid else "query"
        taken = [*file.variables, *file.dimensions, step]
        params = distinct(map(_legal, predicted.param_names), taken, "param_")
        if predicted.has_times and (not is_ugrid or is_time(predicted.param_names[0])):
            step = params[0] = step if is_ugrid else params[0]
        file.createDimension(step, len(predicted.params))
        _add(file, step, (step,), predicted.times, axis="T")
        for name, column in zip(params, predicted.params.T, strict=True):
            if name != step:
                _add(file, name, (step,), column)
                attributes["coordinates"] = f"{attributes.get('coordinates', '')} {name}".strip()
            file[name].role = "parameter"  # the steps may only count the queries

        labels, fields = predicted.form.labels, []
        for name, label in zip(distinct(map(_legal, labels), taken + params), labels, strict=True):
            fields.append(file.createVariable(name, "f8", (step, *space), fill_value=np.nan))
            fields[-1].setncatts({"long_name": printable(label), **attributes})
        for rows, values in predicted.real_batches():
            for k, field in enumerate(fields):
                field[rows] = values[..., k].transpose(0, *range(len(space), 0, -1))


def _legal(name: str) -> str:
    """No blank either, since an attribute lists names between blanks."""
    return re.sub(r"^\W|[/\s]", "_", printable(name))[:_LONGEST_NAME]


def _add(file: Any, name: str, dimensions: tuple[str, ...], values: Any, **attributes: Any) -> None:
    for dimension, length in zip(dimensions, values.shape, strict=True):
        if dimension not in file.dimensions:
            file.createDimension(dimension, length)
    fill = attributes.pop("fill", False)
    variable = file.createVariable(name, values.dtype, dimensions, fill_value=fill)
    variable.setncatts(attributes)
    variable[...] = values


def _add_grid(file: Any, predicted: Predicted) -> tuple[tuple[str, ...], dict[str, str]]:
    """Give the dimensions of a field at one step, and its attributes."""
    names = "xyz"[: len(predicted.axes)]
    for name, axis in zip(names, predicted.axes, strict=True):
        _add(file, name, (name,), axis)
    for name, edges in zip(names, predicted.edges or (), strict=False):
        _add(file, f"{name}_bounds", (name, "side"), np.column_stack([edges[:-1], edges[1:]]))
        file[name].bounds = f"{name}_bounds"
    return tuple(names[::-1]), {}


def _add_mesh(file: Any, predicted: Predicted) -> tuple[tuple[str, ...], dict[str, str]]:
    mesh = predicted.mesh
    assert mesh is not None
    names, element = "xyz"[: mesh.nodes.shape[1]], _ELEMENTS[mesh.dimension or 1]
    location = element if mesh.on_cells else "node"
    for name, column in zip(names, mesh.points.T, strict=True):
        _add(file, name, (location,), column)
    attributes = {"coordinates": " ".join(names)}
    if not mesh.cells:
        return (location,), attributes

    nodes = [f"node_{name}" if mesh.on_cells else name for name in names]
    for name, column in zip(nodes, mesh.nodes.T, strict=True) if mesh.on_cells else ():
        _add(file, name, ("node",), column)
    cells, types = _padded_cells(mesh)
    _add(file, "cells", (element, "corner"), cells, start_index=np.int32(0), fill=_NO_NODE)
    _add(file, "cell_types", (element,), types, long_name="VTK's number for the kind of cell")
    topology = {
        "cf_role": "mesh_topology",
        "topology_dimension": np.int32(mesh.dimension),
        "node_coordinates": " ".join(nodes),
        f"{element}_node_connectivity": "cells",
    }
    _add(file, "mesh", (), np.zeros((), np.int32), **topology)
    return (location,), attributes | {"mesh": "mesh", "location": location}


def _padded_cells(mesh: Mesh) -> tuple[Any, Any]:
    """All blocks in one table, and their types. Boundary cells stay only if they have values."""
    blocks = [b for b in mesh.cells if mesh.on_cells or KINDS[b[0]].dimension == mesh.dimension]
    width = max(rows.shape[1] for _, rows in blocks)
    padded = [
        np.pad(
            rows.astype(np.int32), ((0, 0), (0, width - rows.shape[1])), constant_values=_NO_NODE
        )
        for _, rows in blocks
    ]
    types = np.repeat([KINDS[name].vtk for name, _ in blocks], [len(rows) for _, rows in blocks])
    return np.concatenate(padded), types.astype(np.int8)
