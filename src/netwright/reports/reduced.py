"""A fitted reduced model: held-out predictions, its maps, and error against size."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from netwright.arrays import Floats
from netwright.rom.model import Example, FittedModel
from netwright.rom.parts.base import affine
from netwright.rom.parts.mesh import Mesh
from netwright.rom.parts.sheet import Sheet
from netwright.rom.parts.still import Still

_CASES = ("best", "median", "worst")


def draw_fit(model: FittedModel) -> Figure:
    figure = Figure((12.6, 7.6), layout="constrained")
    top, bottom = np.ravel(np.asarray(figure.subfigures(2, 1)))
    for axes, case, example in zip(top.subplots(1, 3), _CASES, model._examples, strict=False):
        (_draw_line if len(model._layout.axes) == 1 else _draw_plane)(axes, model, example)
        at = ", ".join(f"{value:.3g}" for value in example.params[:5])
        axes.set_title(f"{case} held-out snapshot, at ({at})", fontsize="medium")
    maps, sizes = bottom.subplots(1, 2)
    _draw_maps(maps, model)
    draw_errors(sizes, model)
    figure.suptitle(
        f"{model.method}, {model.coefficients} coefficient(s): "
        f"estimated mean relative L² error {model.estimated_error:.2g}"
    )
    return figure


def draw_errors(axes: Axes, model: FittedModel) -> None:
    errors = model._errors
    axes.loglog(
        *np.transpose(errors.pod_by_size).clip(1e-17),
        "s-",
        color="tab:orange",
        markersize=4,
        label="POD",
    )
    if model.method != "pod":
        axes.loglog(
            *np.transpose(errors.by_size).clip(1e-17), "o-", color="tab:blue", label=model.method
        )
    axes.loglog(model.coefficients, max(errors.total, 1e-17), "k*", markersize=13, label="chosen")
    axes.set(xlabel="coefficients", ylabel="mean relative L² error, estimated")
    axes.set_xticks([k for k in (1, 2, 3, 5, 10, 20, 40, 80) if k <= axes.get_xlim()[1]])
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_title("error against size, with regression", fontsize="medium")
    axes.grid(alpha=0.3)
    axes.legend()


def _draw_line(axes: Axes, model: FittedModel, example: Example) -> None:
    x = model._layout.axes[0]
    for k, (truth, predicted) in enumerate(zip(example.truth, example.predicted, strict=True)):
        label, scaling = "prediction", model._scaling
        if len(example.truth) > 1:
            truth, predicted = (
                (u - scaling.levels[k]) / scaling.heights[k] for u in (truth, predicted)
            )
            label = (model._layout.field_names or [f"field {k + 1}"] * (k + 1))[k].replace(
                "$", r"\$"
            )
            axes.set_ylabel("each field scaled")
        axes.plot(x, truth, color="0.7", linewidth=4, label=None if k else "snapshot")
        axes.plot(x, predicted, linewidth=1.2, label=f" {label}")
    axes.set_xlabel("x")
    axes.legend()


def _draw_plane(axes: Axes, model: FittedModel, example: Example) -> None:
    x, y = model._layout.axes
    truth, predicted = (u[0].reshape(len(x), len(y)).T for u in (example.truth, example.predicted))
    picture = axes.pcolormesh(x, y, truth, cmap="Blues", rasterized=True)
    axes.figure.colorbar(picture, ax=axes, label="snapshot")
    if np.ptp(truth) > 0:
        levels = truth.min() + np.ptp(truth) * np.array([0.1, 0.5, 0.9])
        axes.contour(x, y, truth, levels, colors="0.6", linewidths=2.5)
        axes.contour(x, y, predicted, levels, colors="tab:red", linewidths=0.8)
    axes.set(xlabel="x  (contours: snapshot grey, prediction red)", ylabel="y")


def _draw_maps(axes: Axes, model: FittedModel) -> None:
    """Along the first parameter that varies, with the others in the middle of their ranges."""
    first = int(model._parameters.varies.argmax())
    params = np.tile(model.ranges.mean(1), (121, 1))
    params[:, first] = np.linspace(model.ranges[first, 0], model.ranges[first, 1], len(params))
    coefficients = model._regressor(model._parameters.scaled(params))
    name = model.param_names[first] if model.param_names else "the first parameter"
    for k, part in enumerate(model._parts):
        if isinstance(part, Mesh):
            axes.plot(
                _paths(part, coefficients, model), params[:, first], color=f"C{k}", linewidth=0.9
            )
            axes.set_xlim(model._layout.axes[0].min(), model._layout.axes[0].max())
            axes.set_xlabel("x")
            axes.set_ylabel(name, parse_math=False)
            title = "the maps: paths of points of each frame's profile"
        elif isinstance(part, Sheet):
            for pose in affine(coefficients[::60], part.maps):
                _draw_chart(axes, model, part, pose, f"C{k}")
            axes.set(xlabel="x", ylabel="y")
            title = f"the maps: the template's grid at the start, middle and end of {name}"
        else:
            assert isinstance(part, Still)
            axes.plot(params[:, first], coefficients[:, :6])
            axes.set_xlabel(name, parse_math=False)
            title = "the map is the identity; the leading coefficients"
    axes.set_title(title, fontsize="medium", parse_math=False)


def _paths(part: Mesh, coefficients: Floats, model: FittedModel) -> Floats:
    rises = np.abs(np.diff(affine(coefficients, part.values))).mean((0, 1))
    nodes = np.searchsorted(np.cumsum(rises), np.linspace(0.02, 0.98, 17) * rises.sum())
    places, scaling = affine(coefficients, part.places)[:, nodes], model._scaling
    if scaling.periods[0]:
        places %= 1
        places[1:][np.abs(np.diff(places, axis=0)) > 0.5] = np.nan
    return np.asarray(scaling.origins[0] + scaling.lengths[0] * places)


def _draw_chart(axes: Axes, model: FittedModel, part: Sheet, pose: Floats, colour: str) -> None:
    view, (x, y) = part.chart.view(pose, model._home), model._layout.axes
    for k, (low, high) in enumerate(part.chart.window if len(view.rows) else ()):
        reference = np.full(model._home.size, np.nan)
        reference[view.rows] = view.reference[:, k]
        levels = np.linspace(low, high, 9)[1:-1]
        picture = reference.reshape(len(x), len(y)).T
        axes.contour(x, y, picture, levels, colors=colour, linewidths=0.7, linestyles="solid")
