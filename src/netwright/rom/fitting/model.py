"""A reduced model fitted to snapshots, and its form in an archive.

The types of frame in a file are "still" for `PodModes`, "mesh" for `MovingMesh` and "sheet" for
`WarpedSpline`.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.network.summary import counted, html_table, shown_list
from netwright.rigor.roundoff import LARGEST
from netwright.rom.archive import Archive
from netwright.rom.fitting.moving_mesh import MovingMesh
from netwright.rom.fitting.parts import Part, PodModes, evaluate_all
from netwright.rom.fitting.warped_spline import POSE, Chart, WarpedSpline
from netwright.rom.grid import Grid, Scaling, Scatter
from netwright.rom.queries import Parameters, finite, range_words, real_array
from netwright.rom.regression import Kernel, Regressor

METHODS = ("transport", "rearrangement", "pod")
_BATCH = 2**18  # values computed at once

_ANY = LARGEST  # numbers in the user's units


@dataclass(frozen=True)
class Errors:
    """Mean relative L² errors, estimated on snapshots that were held out."""

    total: float
    reduction: float  # what exact coefficients would leave
    pod: float  # POD with regression, at the same size
    noise: float  # the white noise in the data, which the others leave out
    held_out: int  # snapshots
    trajectories: int  # that they came from; 0 if they were held out one by one
    by_size: tuple[tuple[int, float], ...]
    pod_by_size: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Example:
    """A held-out snapshot (fields, size) and its prediction, in the user's units."""

    params: Floats
    truth: Floats
    predicted: Floats


@dataclass(frozen=True)
class Layout:
    """The training grid, and the form in which the fields came."""

    axes: tuple[Floats, ...]
    edges: Floats | None  # in one dimension, for cell averages
    field_names: tuple[str, ...] | None
    field_axis: int | None


class FittedModel:
    """u(x; p) = Σ over frames of a(p)·U(T⁻¹(x; p)). Get one from `fit` or `load`."""

    def __init__(
        self,
        method: str,
        parts: tuple[Part, ...],
        regressor: Regressor,
        parameters: Parameters,
        scaling: Scaling,
        layout: Layout,
        errors: Errors,
        examples: tuple[Example, ...] = (),  # for a figure; a file does not keep them
    ) -> None:
        self._method, self._parts, self._regressor = method, parts, regressor
        self._parameters, self._scaling, self._layout = parameters, scaling, layout
        self._errors, self._examples = errors, examples

    @property
    def method(self) -> str:
        """One of transport, rearrangement and pod."""
        return self._method

    @property
    def frames(self) -> int:
        return len(self._parts)

    @property
    def coefficients(self) -> int:
        """How many numbers depend on the parameters."""
        return len(self._regressor.kernels)

    @property
    def estimated_error(self) -> float:
        """The mean relative L² error to expect at unseen parameters, from those held out."""
        return self._errors.total

    @property
    def reduction_error(self) -> float:
        """The part of `estimated_error` that exact coefficients would leave."""
        return self._errors.reduction

    @property
    def regression_error(self) -> float:
        """The rest, which more snapshots would shrink. The two add in squares."""
        return float(np.sqrt(max(self._errors.total**2 - self._errors.reduction**2, 0)))

    @property
    def pod_error(self) -> float:
        """The error of POD with regression, at the same size on the same hold-out."""
        return self._errors.pod

    @property
    def x(self) -> Floats | tuple[Floats, ...]:
        """The training grid; in two dimensions (x, y)."""
        axes = tuple(axis.copy() for axis in self._layout.axes)
        return axes[0] if len(axes) == 1 else axes

    @property
    def ranges(self) -> Floats:
        """The least and the greatest trained value of each parameter: shape (p, 2)."""
        return np.column_stack([self._parameters.lows, self._parameters.highs])

    @property
    def param_names(self) -> tuple[str, ...] | None:
        return self._parameters.names

    def __call__(self, params: Any, x: Any = None) -> Any:
        """The solution at `params` (n, p), laid out as the training data were.

        Without `x` it is on the training grid, as cell averages if those were fitted. With `x` it
        is at those points: any array in one dimension; in two, a tuple of axes or an array (m, 2).
        One row of `params` without its batch axis gives one snapshot without it.
        """
        return self._evaluate(params, x, has_derivative=False)

    def jacobian(self, params: Any, x: Any = None) -> Any:
        """The derivatives of `model(params, x)` in the parameters, along a new last axis."""
        return self._evaluate(params, x, has_derivative=True)

    def __repr__(self) -> str:
        return (
            f"<FittedModel: {self.method}, {self.coefficients} coefficients, "
            f"estimated error {self.estimated_error:.2g}>"
        )

    def _repr_html_(self) -> str:
        return html_table("Reduced model, fitted to snapshots", fitted_facts(self))

    @cached_property
    def _grid(self) -> Grid:
        if isinstance(part := self._parts[0], PodModes):
            return part.grid
        return self._scaling.grid(self._layout.axes, self._layout.edges)

    def _evaluate(self, params: Any, x: Any, *, has_derivative: bool) -> Any:
        rows, is_single = self._parameters.checked(params)
        with np.errstate(all="ignore"):
            grid, order, shape = self._where(x)
            out = finite(self._evaluated(rows, grid, has_derivative))
        if order is not None:
            out = out[:, :, order]
        out = out.reshape(*out.shape[:2], *shape, *out.shape[3:])
        return self._laid_out(out, len(shape), is_single)

    def _evaluated(self, rows: Floats, grid: Grid | Scatter, has_derivative: bool) -> Floats:
        """Shape (rows, fields, places), and then the parameters for a derivative."""
        scaling, tail = self._scaling, (rows.shape[1],) * has_derivative
        out = np.empty((len(rows), len(scaling.levels), grid.size, *tail))
        step = max(
            _BATCH // (max(grid.size, 512) * (self.coefficients if has_derivative else 1)), 1
        )
        for start in range(0, len(rows), step):
            points = self._parameters.scaled(rows[start : start + step])
            coefficients, batch = self._regressor(points), out[start : start + step]
            if has_derivative:
                rates = self._parameters.rates().T @ self._regressor.gradient(points)
                slopes = sum(part.differentiate(coefficients, grid) for part in self._parts)
                batch[:] = slopes @ rates.swapaxes(1, 2)[:, None] * scaling.heights[:, None, None]
            else:
                np.multiply(
                    evaluate_all(self._parts, coefficients, grid), scaling.heights[:, None], batch
                )
                batch += scaling.levels[:, None]
        return out

    def _where(self, x: Any) -> tuple[Grid | Scatter, Any, tuple[int, ...]]:
        """Where to evaluate, how to put them back in the caller's order, and their shape."""
        scaling = self._scaling
        if x is None:
            return self._grid, None, self._grid.shape
        if len(self._layout.axes) == 1:
            places = scaling.position(real_array(x, "x"), 0)
            turned = places.ravel() % 1 if scaling.periods[0] else places.ravel()
            distinct, order = np.unique(
                np.append(turned, turned[:1] if turned.size else 0), return_inverse=True
            )
            return Grid((distinct,), scaling.periods), order[:-1], places.shape
        if isinstance(x, tuple) and len(x) == 2:
            a, b = (real_array(axis, "x") for axis in x)
            mesh = np.meshgrid(a, b, indexing="ij") if a.ndim == b.ndim == 1 else (a, b)
            x = np.stack(mesh, -1) if mesh[0].shape == mesh[1].shape else []
        points = real_array(x, "x")
        if points.shape[-1:] != (2,):
            raise InputError("x must be a tuple of two axes, or points of shape (m, 2)")
        scaled = (points.reshape(-1, 2) - scaling.origins) / scaling.lengths
        return Scatter(scaled, scaling.periods), None, points.shape[:-1]

    def _laid_out(self, out: Floats, space: int, is_single: bool) -> Any:
        names, axis, rows = (
            self._layout.field_names,
            self._layout.field_axis,
            0 if is_single else slice(None),
        )
        if names is not None:
            return {name: out[rows, k] for k, name in enumerate(names)}
        if axis is None:
            return out[rows, 0]
        return np.moveaxis(out, 1, 1 if axis == 1 else 1 + space)[rows]


def fitted_facts(model: FittedModel) -> dict[str, str]:
    layout = model._layout
    kind = "points" if layout.edges is None else "cells"
    return {
        "Method": model.method,
        "Size": f"{counted(model.coefficients, 'coefficient')}, {counted(model.frames, 'frame')}",
        "Parameters": range_words(model._parameters),
        "Grid": f"{' × '.join(f'{len(axis):,}' for axis in layout.axes)} {kind}"
        + ", periodic" * any(model._scaling.periods),
        "Fields": shown_list(layout.field_names or ()),
        "Estimated error": f"{model.estimated_error:.2g} (mean relative L², on held-out snapshots)",
        "POD at this size": f"{model.pod_error:.2g}",
    }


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
    if isinstance(part, PodModes):
        return {"type": "still"}, {"modes": part.modes}
    if isinstance(part, MovingMesh):
        return {"type": "mesh"}, {"places": part.places, "values": part.values}
    assert isinstance(part, WarpedSpline)
    entry = {"type": "sheet", "scale": part.chart.scale, "degree": part.chart.degree}
    arrays = {"maps": part.maps, "amplitudes": part.amplitudes, "templates": part.templates}
    return entry, arrays | {"window": part.chart.window}


def _unpacked_part(
    archive: Archive, entry: dict[str, Any], prefix: str, sizes: tuple[int, int], grid: Grid
) -> Part:
    terms, fields = sizes
    if entry["type"] == "still":
        return PodModes(archive.array(prefix + "modes", terms, fields, grid.size), grid)
    if entry["type"] == "mesh" and len(grid.axes) == 1:
        places = archive.array(prefix + "places", terms, None)
        return MovingMesh(places, archive.array(prefix + "values", terms, fields, places.shape[1]))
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
    return WarpedSpline(maps, amplitudes, templates, chart)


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
