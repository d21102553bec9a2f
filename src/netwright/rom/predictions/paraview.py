"""Predictions as VTK's unstructured grids with a .pvd, and as an XDMF time series.

The XML is written here, because it must hold any name as text and be the same on each run.
"""

import base64
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError, optional_module
from netwright.rom.predictions.predicted import MAKER, Predicted, distinct, printable
from netwright.rom.snapshots.cells import KINDS, Kind
from netwright.rom.snapshots.mesh import Mesh

_VTK_TYPES = {"<f8": "Float64", "<i8": "Int64", "|u1": "UInt8"}
_XDMF_TYPES = {1: "Scalar", 3: "Vector", 9: "Tensor"}
_FASTEST = 1  # zlib's level; the others gain little on floats


def _document(root: Element) -> bytes:
    indent(root)
    start = f'<?xml version="1.0" encoding="UTF-8"?>\n<!-- {MAKER} -->\n'
    return f"{start}{tostring(root, 'unicode')}\n".encode()


def _numbers(predicted: Predicted, k: int, taken: Sequence[str] = ()) -> dict[str, float]:
    names = distinct(map(printable, predicted.param_names), taken, "param_")
    return dict(zip(names, predicted.params[k].tolist(), strict=True))


# VTK


def vtu_documents(predicted: Predicted) -> Iterator[bytes]:
    """One for each query, with its parameters as field data."""
    mesh, times = predicted.as_mesh, predicted.times
    counts = [len(rows) for _, rows in mesh.cells]
    widths = np.repeat([rows.shape[1] for _, rows in mesh.cells], counts)
    types = np.repeat([KINDS[name].vtk for name, _ in mesh.cells], counts)
    nodes = np.concatenate([rows.ravel() for _, rows in mesh.cells])
    points, cells = Element("Points"), Element("Cells")
    _add_array(points, "Points", mesh.nodes)
    _add_array(cells, "connectivity", nodes, "<i8")
    _add_array(cells, "offsets", np.cumsum(widths), "<i8")
    _add_array(cells, "types", types, "|u1")
    for k, arrays in enumerate(predicted.steps()):
        root = Element(
            "VTKFile",
            type="UnstructuredGrid",
            version="1.0",
            byte_order="LittleEndian",
            header_type="UInt64",
            compressor="vtkZLibDataCompressor",
        )
        grid = SubElement(root, "UnstructuredGrid")
        numbers = SubElement(grid, "FieldData")
        for name, value in {"TimeValue": times[k], **_numbers(predicted, k, ["TimeValue"])}.items():
            _add_array(numbers, name, np.array([value])).set("NumberOfTuples", "1")
        piece = SubElement(
            grid, "Piece", NumberOfPoints=str(len(mesh.nodes)), NumberOfCells=str(sum(counts))
        )
        data = SubElement(piece, "CellData" if mesh.on_cells else "PointData")
        for name, values in arrays.items():
            _add_array(data, name, values)
            if role := {(): "Scalars", (3,): "Vectors"}.get(values.shape[1:]):
                data.attrib.setdefault(role, name)
        piece.extend([points, cells])
        yield _document(root)


def _add_array(parent: Element, name: str, values: Any, dtype: str = "<f8") -> Element:
    raw = np.asarray(values, dtype).tobytes()
    packed = zlib.compress(raw, _FASTEST)
    header = struct.pack("<4Q", 1, len(raw), len(raw), len(packed))  # one block, and its sizes
    array = SubElement(parent, "DataArray", type=_VTK_TYPES[dtype], Name=name, format="binary")
    if values.ndim > 1:
        array.set("NumberOfComponents", str(values.shape[1]))
    array.text = (base64.b64encode(header) + base64.b64encode(packed)).decode()
    return array


def pvd_document(times: Floats, names: Sequence[str]) -> bytes:
    root = Element("VTKFile", type="Collection", version="1.0", byte_order="LittleEndian")
    collection = SubElement(root, "Collection")
    for time, name in zip(times.tolist(), names, strict=True):
        SubElement(collection, "DataSet", timestep=repr(time), part="0", file=name)
    return _document(root)


# XDMF


def write_xdmf_arrays(predicted: Predicted, path: Path) -> Element:
    """Write the HDF5 file, and give the collection that describes it."""
    h5py, mesh = optional_module("h5py", "writing XDMF"), predicted.as_mesh
    topology, listed = _topology(mesh)
    collection = Element("Grid", Name="predictions", GridType="Collection")
    collection.set("CollectionType", "Temporal")

    def add_item(parent: Element, name: str, values: Any) -> None:
        file.create_dataset(name, data=values, track_times=False)
        item = SubElement(parent, "DataItem", Dimensions=" ".join(map(str, values.shape)))
        item.attrib |= {"DataType": "Float" if values.dtype.kind == "f" else "Int"}
        item.attrib |= {"Precision": "8", "Format": "HDF"}
        item.text = f"{path.name}:{name}"

    with h5py.File(path, "w") as file:
        file.attrs["source"] = np.bytes_(MAKER)
        geometry = Element("Geometry", GeometryType="XYZ")
        add_item(topology, "/mesh/cells", listed.astype(np.int64))
        add_item(geometry, "/mesh/nodes", mesh.nodes)
        for k, (time, arrays) in enumerate(zip(predicted.times, predicted.steps(), strict=True)):
            grid = SubElement(collection, "Grid", Name="mesh", GridType="Uniform")
            grid.extend([topology, geometry])
            SubElement(grid, "Time", Value=repr(float(time)))
            for name, value in _numbers(predicted, k).items():
                SubElement(grid, "Information", Name=name, Value=repr(value))
            for j, (name, values) in enumerate(_xdmf_arrays(arrays).items()):
                kind = _XDMF_TYPES[values[0].size]
                attribute = SubElement(grid, "Attribute", Name=name, AttributeType=kind)
                attribute.set("Center", "Cell" if mesh.on_cells else "Node")
                add_item(attribute, f"/steps/{k}/{j}", values)
    return collection


def _xdmf_arrays(arrays: dict[str, Floats]) -> dict[str, Floats]:
    """Others go by component: VTK reorders a Tensor6, and some releases misread a Matrix."""
    found: dict[str, Floats] = {}
    for name, values in arrays.items():
        if values[0].size in _XDMF_TYPES:
            found[name] = values
        else:
            names = (f"{name}_{k + 1}" for k in range(values.shape[1]))
            found |= zip(distinct(names, [*arrays, *found]), values.T, strict=True)
    return found


def xdmf_document(collection: Element) -> bytes:
    root = Element("Xdmf", Version="3.0")
    SubElement(root, "Domain").append(collection)
    return _document(root)


def _topology(mesh: Mesh) -> tuple[Element, Ints]:
    blocks = [_for_xdmf(name, rows) for name, rows in mesh.cells]
    topology = Element("Topology", NumberOfElements=str(sum(len(rows) for _, rows in blocks)))
    if len({(kind, rows.shape[1]) for kind, rows in blocks}) == 1:
        kind, rows = blocks[0]
        topology.attrib |= {"TopologyType": kind.xdmf, "NodesPerElement": str(rows.shape[1])}
        return topology, np.concatenate([rows for _, rows in blocks])
    topology.set("TopologyType", "Mixed")
    listed = []
    for kind, rows in blocks:
        head = [kind.xdmf_number, rows.shape[1]][: 1 + kind.xdmf.startswith("Poly")]
        listed.append(np.hstack([np.tile(head, (len(rows), 1)), rows]).ravel())
    return topology, np.concatenate(listed)


def _for_xdmf(name: str, rows: Ints) -> tuple[Kind, Ints]:
    """The same cells as a kind that XDMF has."""
    kind, width = KINDS[name], rows.shape[1]
    if kind.xdmf:
        return kind, rows
    # Lagrange's wedges and hexahedra of higher order have more nodes, in an order of their own.
    if width == kind.corners or kind.shape not in ("wedge", "hexahedron"):
        for other in KINDS.values():
            if other.xdmf and (other.shape, other.width) == (kind.shape, width):
                return other, rows[:, kind.order or slice(None)]
    raise InputError(f"XDMF has no {name} cells of {width} nodes; write a .pvd or .vtu file")
