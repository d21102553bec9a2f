"""A fitted model as a graph of standard ONNX operators, which runs without Python.

In a scan over the batch in chunks, the graph scales its inputs, regresses the coefficients, adds up
the frames and keeps the bounds. A conserved total needs the whole field, and a registration its
flows, so for those an outer scan takes each distinct row of parameters in turn.
"""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from netwright.errors import UnreachableError
from netwright.formats.onnx import metadata
from netwright.formats.onnx.writer import IR_VERSION, MAX_BYTES, OPSET
from netwright.rom.exporting.frames import moving_mesh, pod_modes, warped_spline
from netwright.rom.exporting.graph import Graph, Value, in_chunks, in_groups, joined, matrix, total
from netwright.rom.exporting.places import Place
from netwright.rom.exporting.registration import carried_snapshots
from netwright.rom.exporting.regressions import regressed
from netwright.rom.fitting.invariants import Invariants
from netwright.rom.fitting.model import FittedModel
from netwright.rom.fitting.moving_mesh import MovingMesh
from netwright.rom.fitting.parts import AffinePart, Part, PodModes
from netwright.rom.fitting.registration.carried import CarriedSnapshots
from netwright.rom.fitting.warped_spline import WarpedSpline
from netwright.rom.queries import FARTHEST, parameter_names

_FRAMING_BYTES = 512  # more than one node takes with the names and shapes of its constants
_BISECTIONS = 54  # to the last bit of a float64

Frame = Callable[[Place], Value]

# From a part and its coefficients to its values (n, fields) at any place.
_FRAMES: dict[type[Part], Callable[[Any, Value], Frame]] = {
    PodModes: lambda part, coefficients: partial(pod_modes, part, coefficients),
    MovingMesh: lambda part, coefficients: partial(moving_mesh, part, coefficients),
    WarpedSpline: lambda part, coefficients: partial(warped_spline, part, coefficients),
    CarriedSnapshots: carried_snapshots,
}


def column_names(model: FittedModel) -> tuple[list[str], list[str]]:
    """Those of the input and of the output."""
    layout = model._layout
    return [*"xyz"[: layout.coordinates], *parameter_names(model._parameters)], layout.form.labels


def fitted_onnx(model: FittedModel) -> onnx.ModelProto:
    """Build a float64 graph from `input` (n, coordinates and parameters) to `output` (n, fields).

    A row gives the model's value at that point, in the user's units, or NaN where the data were
    masked. Scalars have no coordinates. Each component of a vector has a column of its own, and so
    have the real and the imaginary part. If the model was fitted to cell averages on a line, the
    centre of each cell gives that cell's average, and between the centres the average moves with x
    (for POD, it is interpolated linearly).

    The two differ by rounding alone, which the regression's weights magnify in both alike.
    """
    (inputs, outputs), graph = column_names(model), Graph()
    _solution(model, Value(graph, "input"))
    _check_size(graph)
    graph.nodes[-1].output[0] = "output"
    result = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "netwright",
            [matrix("input", ("n", len(inputs)))],
            [matrix("output", ("n", len(outputs)))],
        ),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="netwright",
    )
    for name, array in graph.constants.items():  # one by one, as each step copies them
        result.graph.initializer.append(numpy_helper.from_array(array, name))
    record = {
        "version": metadata.VERSION,
        "inputs": inputs,
        "outputs": outputs,
        "certificate": None,
        "fitted": {
            "method": model.method,
            "estimated_error": model.estimated_error,
            "ranges": model.ranges.tolist(),
            "values": "cells" if model._layout.is_on_cells else "points",
        },
    }
    result.metadata_props.add(key=metadata.KEY, value=json.dumps(record, separators=(",", ":")))
    return result


def _check_size(graph: Graph) -> None:
    size = _FRAMING_BYTES * graph.size + sum(a.nbytes for a in graph.constants.values())
    if size > MAX_BYTES:
        raise UnreachableError(
            f"this model takes {size / 2**30:.2f} GiB as ONNX, which holds 2 GiB at most; "
            "fit it on a coarser grid, or with a looser tolerance"
        )


def _solution(model: FittedModel, rows: Value) -> Value:
    scaling, parameters, invariants = model._scaling, model._parameters, model._invariants
    dimensions, varies, fields = model._grid.dimensions, parameters.varies, len(scaling.levels)
    used = np.array([*scaling.columns, *model._layout.coordinates + np.flatnonzero(varies)])
    origins = np.append(scaling.origins, parameters.lows[varies])
    lengths = np.append(scaling.lengths, (parameters.highs - parameters.lows)[varies])
    order = np.arange(max(len(used), 2)) % len(used)  # constants of one element are not safe
    scaled = (rows.apply("Gather", used[order], axis=1) - origins[order]) / lengths[order]
    invalid = (rows - rows).sum(1, keep=True)  # 0 if the row is finite, and otherwise NaN
    scaled = invalid.apply("Equal", 0.0).where(scaled, 0.0)  # searches need numbers in order

    def points_in(table: Value) -> Value:
        return table.columns(dimensions, len(used)).clip(-FARTHEST, FARTHEST)

    def of_chunk(chunk: Value) -> Value:
        return _field(model, points_in(chunk))(chunk)

    def of_group(point: Value, members: Value) -> Value:
        return in_chunks(_field(model, point), members, fields)

    if invariants.totals or not all(isinstance(part, AffinePart) for part in model._parts):
        u = in_groups(of_group, points_in(scaled), scaled, fields)
    else:
        u = in_chunks(of_chunk, scaled, fields)
    return (u + invalid).affine(np.vstack([scaling.levels, np.diag(scaling.heights)]))


def _field(model: FittedModel, points: Value) -> Callable[[Value], Value]:
    """The function from scaled rows to the values at their coordinates, in the model's units.

    There is one row of `points` for each, or one for all. Totals and registration need the second.
    """
    space, invariants, mask = model._grid, model._invariants, model._layout.mask
    coefficients = regressed(model._regressor, points)
    frames = [_FRAMES[type(part)](part, coefficients) for part in model._parts]

    def summed(place: Place) -> Value:
        return total([frame(place) for frame in frames])

    shifts = _shifts(model, summed, points) if invariants.totals else None
    limits = None if invariants.is_empty else _limits(invariants, points)

    def values(rows: Value) -> Value:
        if space.dimensions:
            place = Place(space, rows.columns(0, space.dimensions))
        else:
            place = Place(space, rows, rows.columns(0).zeros())
        u = summed(place) + shifts if shifts else summed(place)
        u = u.clip(*limits) if limits else u
        return u if mask is None else u + place.nearest.pick(np.where(mask, np.nan, 0.0))

    return values


def _limits(invariants: Invariants, points: Value) -> list[Value]:
    """The low and the high bounds: (n, fields) each."""
    outside = (points - points.clip(0.0, 1.0)).apply("Abs").sum(1, keep=True)
    sides = zip(invariants.bounds, invariants.widening * [[-1], [1]], strict=True)
    return [outside.affine(np.array(side)) for side in sides]


def _shifts(model: FittedModel, summed: Frame, point: Value) -> Value:
    """λ of `fitting.invariants`, of shape (1, fields), from the field at every training point."""
    space, invariants, fields = model._grid, model._invariants, len(model._scaling.levels)
    count = int(model._parameters.varies.sum())

    def at_own(indices: Value) -> Value:
        own = indices.integers()
        return summed(Place(space, own.pick(space.points).shaped(space.dimensions), own))

    u = in_chunks(at_own, point.graph("Range", 0, space.size, 1).floats().shaped(1), fields)
    limits, found = _limits(invariants, point), [point.columns(0) * 0.0] * fields
    for own in invariants.totals:
        at = point.affine(np.vstack([np.zeros(count), np.diag(own.used(count))]))
        mean = regressed(own.regressor, at).affine(np.array([[own.level], [1.0]]))
        field, low, high = (each.columns(own.field) for each in (u, *limits))
        found[own.field] = _shift(field, invariants, low, high, mean)
    return joined(found)


def _shift(u: Value, invariants: Invariants, low: Value, high: Value, mean: Value) -> Value:
    """By bisection, the λ (1, 1) that gives clip(u + λ, low, high) this mean. `u` is (size, 1)."""
    assert invariants.quadrature is not None
    weights, u = np.append(0.0, invariants.quadrature)[:, None], u.apply("Transpose")
    reach = u.apply("Abs").apply("ReduceMax") + mean.apply("Abs")

    def step(shift: Value, share: Value) -> list[Value]:
        excess = (u + shift).clip(low, high).affine(weights) - mean
        return [shift - excess.apply("Sign") * share * reach]

    shares = 0.5 ** np.arange(1, _BISECTIONS + 1).reshape(-1, 1, 1)
    return u.graph.scan(step, shares, [mean * 0.0])[0]
