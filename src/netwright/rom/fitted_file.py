"""A fitted model as an archive, and back. docs/reduced-files.md lists the contents."""

from dataclasses import asdict
from typing import Any

import numpy as np

from netwright.rom.archive import Archive
from netwright.rom.model import METHODS, Errors, FittedModel, Layout
from netwright.rom.parts.base import Part
from netwright.rom.parts.grid import Grid
from netwright.rom.parts.mesh import Mesh
from netwright.rom.parts.sheet import POSE, Chart, Sheet
from netwright.rom.parts.still import Still
from netwright.rom.queries import Parameters
from netwright.rom.regression.kernels import Kernel
from netwright.rom.regression.regressor import Regressor
from netwright.rom.scaling import Scaling

_ANY = float(np.finfo(float).max)  # numbers in the user's units


def packed(model: FittedModel) -> Archive:
    scaling, layout, regressor = model._scaling, model._layout, model._regressor
    arrays: dict[str, Any] = {
        **dict(zip("xy", layout.axes, strict=False)),
        **({} if layout.edges is None else {"edges": layout.edges}),
        "space": [scaling.origins, scaling.lengths, scaling.periods],
        "fields": [scaling.levels, scaling.heights],
        "ranges": model.ranges,
        "centres": regressor.centres,
        "weights": regressor.weights,
    }
    frames = []
    for k, part in enumerate(model._parts):
        entry, own = _packed_part(part)
        frames.append(entry)
        arrays |= {f"frame{k}/{name}": array for name, array in own.items()}
    header = {
        "kind": "fitted",
        "method": model.method,
        "param_names": model.param_names,
        "field_names": layout.field_names,
        "field_axis": layout.field_axis,
        "frames": frames,
        "kernels": [asdict(kernel) for kernel in regressor.kernels],
        "errors": asdict(model._errors),
    }
    return Archive(header, arrays)


def unpacked(archive: Archive) -> FittedModel:
    header = archive.header
    origins, lengths, periods = archive.array("space", 3, None, limit=_ANY)
    levels, heights = archive.array("fields", 2, None, limit=_ANY)
    if len(origins) > 2 or not lengths.all() or (periods < 0).any():
        raise ValueError("space is impossible")
    if header["method"] not in METHODS or header["field_axis"] not in (None, 1, -1):
        raise ValueError("the method or the axis of the fields is unknown")
    scaling = Scaling(origins, lengths, tuple(periods.tolist()), levels, heights)
    axes = tuple(archive.array(name, None, limit=_ANY) for name in "xy"[: len(origins)])
    edges = (
        archive.array("edges", len(axes[0]) + 1, limit=_ANY) if "edges" in archive.arrays else None
    )
    grid = scaling.grid(axes, edges)
    if not all(len(a) > 1 and (np.diff(a) > 0).all() for a in (*grid.axes, grid.bounds())):
        raise ValueError("the grid is out of order")
    layout = Layout(axes, edges, archive.names("field_names", len(levels)), header["field_axis"])

    lows, highs = archive.array("ranges", None, 2, limit=_ANY).T
    parameters = Parameters(lows, highs, archive.names("param_names", len(lows)))
    centres = archive.array("centres", None, int(parameters.varies.sum()))
    kernels = tuple(Kernel.checked(**entry, size=centres.shape[1]) for entry in header["kernels"])
    regressor = Regressor(centres, archive.array("weights", len(centres), len(kernels)), kernels)
    parts = tuple(
        _unpacked_part(archive, entry, f"frame{k}/", (1 + len(kernels), len(levels)), grid)
        for k, entry in enumerate(header["frames"])
    )
    if not parts:
        raise ValueError("it has no frame")
    errors = _errors(**header["errors"])
    return FittedModel(header["method"], parts, regressor, parameters, scaling, layout, errors)


def _packed_part(part: Part) -> tuple[dict[str, Any], dict[str, Any]]:
    if isinstance(part, Still):
        return {"type": "still"}, {"modes": part.modes}
    if isinstance(part, Mesh):
        return {"type": "mesh"}, {"places": part.places, "values": part.values}
    assert isinstance(part, Sheet)
    entry = {"type": "sheet", "scale": part.chart.scale, "degree": part.chart.degree}
    arrays = {"maps": part.maps, "amplitudes": part.amplitudes, "templates": part.templates}
    return entry, arrays | {"window": part.chart.window}


def _unpacked_part(
    archive: Archive, entry: dict[str, Any], prefix: str, sizes: tuple[int, int], grid: Grid
) -> Part:
    terms, fields = sizes
    if entry["type"] == "still":
        return Still(archive.array(prefix + "modes", terms, fields, grid.size), grid)
    if entry["type"] == "mesh" and len(grid.axes) == 1:
        places = archive.array(prefix + "places", terms, None)
        return Mesh(places, archive.array(prefix + "values", terms, fields, places.shape[1]))
    if entry["type"] != "sheet" or len(grid.axes) != 2:
        raise ValueError("a frame's type is unknown")
    chart = Chart(
        float(entry["scale"]), int(entry["degree"]), archive.array(prefix + "window", 2, 2)
    )
    maps = archive.array(prefix + "maps", terms, POSE + chart.degree * (chart.degree + 3))
    amplitudes = archive.array(prefix + "amplitudes", terms, None)
    templates = archive.array(prefix + "templates", None, None, fields, amplitudes.shape[1])
    is_sound = 0 < chart.scale < 1e6 and chart.degree > 0 and (np.diff(chart.window) > 0).all()
    if not is_sound or min(templates.shape[:2]) < 4:
        raise ValueError("a frame's window is impossible")
    return Sheet(maps, amplitudes, templates, chart)


def _errors(
    by_size: Any, pod_by_size: Any, held_out: int, trajectories: int, **means: Any
) -> Errors:
    return Errors(
        by_size=tuple((int(size), float(error)) for size, error in by_size),
        pod_by_size=tuple((int(size), float(error)) for size, error in pod_by_size),
        held_out=int(held_out),
        trajectories=int(trajectories),
        **{name: float(value) for name, value in means.items()},
    )
