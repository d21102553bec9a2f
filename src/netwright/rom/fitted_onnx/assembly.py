"""The whole graph: units, the sum of the frames, and a scan over the batch in chunks."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from netwright.errors import UnreachableError
from netwright.formats.onnx import metadata
from netwright.formats.onnx.writer import IR_VERSION, MAX_BYTES, OPSET
from netwright.rom.fitted_onnx.graph import Graph, Value, total
from netwright.rom.fitted_onnx.mesh import cell_around, mesh
from netwright.rom.fitted_onnx.regression import coefficients
from netwright.rom.fitted_onnx.sheet import sheet
from netwright.rom.fitted_onnx.still import still
from netwright.rom.model import FittedModel
from netwright.rom.parts.mesh import Mesh
from netwright.rom.parts.sheet import Sheet
from netwright.rom.parts.still import Still
from netwright.rom.queries import _FARTHEST

_CHUNK = 128  # rows at once: their tensors stay in the cache, and memory does not grow with n
_FRAMING_BYTES = 512  # more than one node takes with the names and shapes of its constants


def fitted_onnx(model: FittedModel) -> onnx.ModelProto:
    """Build a float64 graph from `input` (n, x, y if any, parameters) to `output` (n, fields).

    A row gives the model's value at that point, in the user's units. If the model was fitted to
    cell averages on a line, the centre of each cell gives that cell's average, and between the
    centres the average moves with x (for POD, it is interpolated linearly).

    The two differ by rounding alone, which the regression's weights magnify in both alike.
    """
    inputs, outputs = _names(model)
    inner, outer = Graph("chunk_"), Graph("")
    solution = _solution(model, Value(inner, "chunk"))
    _check_size(inner)
    body = _closed(inner, "chunk", solution.name, "m", len(inputs), len(outputs))
    _in_chunks(Value(outer, "input"), body, len(inputs), len(outputs))
    outer.nodes[-1].output[0] = "output"
    result = helper.make_model(
        _closed(outer, "input", "output", "n", len(inputs), len(outputs)),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="netwright",
    )
    record = {
        "version": metadata.VERSION,
        "inputs": inputs,
        "outputs": outputs,
        "certificate": None,
        "fitted": {
            "method": model.method,
            "estimated_error": model.estimated_error,
            "ranges": model.ranges.tolist(),
            "values": "points" if model._layout.edges is None else "cells",
        },
    }
    result.metadata_props.add(key=metadata.KEY, value=json.dumps(record, separators=(",", ":")))
    return result


def _names(model: FittedModel) -> tuple[list[str], list[str]]:
    fields = len(model._scaling.levels)
    parameters = model.param_names or [f"p{k + 1}" for k in range(len(model.ranges))]
    unnamed = ["u"] if fields == 1 else [f"u{k + 1}" for k in range(fields)]
    space = "xy"[: len(model._layout.axes)]
    return [*space, *parameters], list(model._layout.field_names or unnamed)


def _solution(model: FittedModel, rows: Value) -> Value:
    scaling, parameters, grid = model._scaling, model._parameters, model._home
    dimensions, varies = len(grid.axes), parameters.varies
    used = np.flatnonzero(np.append(np.ones(dimensions, bool), varies))
    origins = np.append(scaling.origins, parameters.lows[varies])
    lengths = np.append(scaling.lengths, (parameters.highs - parameters.lows)[varies])
    scaled = (rows.apply("Gather", used, axis=1) - origins) / lengths
    place = scaled.columns(0, dimensions)
    points = scaled.columns(dimensions, len(used)).clip(-_FARTHEST, _FARTHEST)
    reduced = coefficients(model._regressor, points)

    has_means = grid.edges is not None and any(isinstance(part, Mesh) for part in model._parts)
    where = cell_around(place, grid) if has_means else place
    frames = []
    for part in model._parts:
        if isinstance(part, Mesh):
            frames.append(mesh(part, reduced, where, grid.periods[0] > 0))
        elif isinstance(part, Sheet):
            frames.append(sheet(part, reduced, place, grid.periods))
        else:
            assert isinstance(part, Still)
            frames.append(still(part, reduced, place))
    invalid = (rows - rows).sum(1, keep=True)  # NaN unless the row is finite: clips could hide that
    return (total(frames) + invalid).affine(np.vstack([scaling.levels, np.diag(scaling.heights)]))


def _in_chunks(rows: Value, body: onnx.GraphProto, inputs: int, outputs: int) -> Value:
    """Apply `body` to equal chunks of the rows, padded with zeros. There is at least one."""
    graph = rows.graph
    count = rows.apply("Shape").columns(0, axis=0)
    chunks = count / _CHUNK + 1
    size = ((count + chunks - 1) / chunks).apply("Max", 1)
    padding = graph("Concat", [0, 0], chunks * size - count, [0], axis=0)
    stack = rows.apply("Pad", padding).apply(
        "Reshape", graph("Concat", chunks, size, [inputs], axis=0)
    )
    results = stack.apply("Scan", body=body, num_scan_inputs=1)
    return results.apply("Reshape", [-1, outputs]).apply("Slice", [0], count, [0])


def _closed(
    graph: Graph, source: str, target: str, batch: str, inputs: int, outputs: int
) -> onnx.GraphProto:
    return helper.make_graph(
        graph.nodes,
        "netwright" if source == "input" else source,
        [helper.make_tensor_value_info(source, onnx.TensorProto.DOUBLE, [batch, inputs])],
        [helper.make_tensor_value_info(target, onnx.TensorProto.DOUBLE, [batch, outputs])],
        [numpy_helper.from_array(array, name) for name, array in graph.constants.items()],
    )


def _check_size(graph: Graph) -> None:
    size = _FRAMING_BYTES * len(graph.nodes) + sum(a.nbytes for a in graph.constants.values())
    if size > MAX_BYTES:
        raise UnreachableError(
            f"This model takes {size / 2**30:.2f} GiB as ONNX, which holds 2 GiB at most. "
            f"Fit it on a coarser grid, or with a looser tolerance."
        )
