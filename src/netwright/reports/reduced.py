"""The figure of a fitted model: held-out snapshots, its maps, and its errors."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from netwright.arrays import Bools, Floats
from netwright.network.summary import counted, shown
from netwright.reports.figures import FLOOR
from netwright.reports.pictures import COLOURS, Picture, Quantity, Viewer, quantities
from netwright.rom.fitting.model import Example, FittedModel
from netwright.rom.fitting.moving_mesh import MovingMesh
from netwright.rom.fitting.parts import PodModes, affine
from netwright.rom.grid import evenly
from netwright.rom.queries import parameter_names
from netwright.rom.snapshots.mesh import grid_points

_CASES = ("best", "median", "worst")
_SIZE = 320  # samples on each axis of a picture
_MOST_ROWS, _MOST_CURVES = 3, 6
_STEPS = 241  # along a parameter
_ARROWS = 22  # on each axis
_WIDTH, _ROW = 13.2, 3.5  # inches
_CONTOURS = (("0.75", 3.0), ("tab:red", 0.9))  # colour and width: the snapshot's, the prediction's


def draw_fit(model: FittedModel) -> Figure:
    """Held-out snapshots are drawn if the model has any: one from a file has none."""
    figure = Figure(layout="constrained")
    viewer = Viewer(model._layout, model._scaling.columns, _SIZE)
    views = [viewer.pictures(_activity(each)) for each in model._examples if viewer.columns]
    rows = _rows(model, views[0]) if views else []
    count = min(len(quantities(model._layout.form)), _MOST_ROWS)
    height = sum(_height(views[0][k]) for k, _ in rows) or 0.8 * _ROW * count
    figure.set_size_inches(_WIDTH, height + _ROW + 0.9)
    top, bottom = np.ravel(np.asarray(figure.subfigures(2, 1, height_ratios=[height + 0.4, _ROW])))
    if views:
        _draw_examples(top, model, views, rows)
    elif not viewer.columns:
        _draw_scalars(top, model)
    maps, sizes, local = bottom.subplots(1, 3)
    _draw_maps(maps, model, views[len(views) // 2] if views else [])
    draw_errors(sizes, model)
    _draw_error_at(local, model)
    figure.suptitle(
        f"{model.method}, {counted(model.coefficients, 'coefficient')}: "
        f"estimated mean relative L² error {model.estimated_error:.2g}"
    )
    return figure


def _plain(name: str) -> str:
    """A user's name, which Matplotlib must not read as mathematics."""
    return shown(name).replace("$", r"\$")


def _title(axes: Axes, text: str) -> None:
    axes.set_title(text, fontsize="medium")


def _along(model: FittedModel, column: int | None = None) -> tuple[Floats, Floats, str]:
    """Rows in which one parameter, by default the first that varies, runs through its range.

    The others are in the middle of theirs. Its values and its name follow.
    """
    column = int(model._parameters.varies.argmax()) if column is None else column
    params = np.tile(model.ranges.mean(1), (_STEPS, 1))
    params[:, column] = np.linspace(model.ranges[column, 0], model.ranges[column, 1], _STEPS)
    return params, params[:, column], _plain(parameter_names(model._parameters)[column])


# Held-out snapshots


def _activity(example: Example) -> Floats:
    """Where the snapshot stands out, and where the prediction misses it."""
    usual = np.nanmedian(example.truth, 1, keepdims=True)
    gaps = np.abs(np.nan_to_num([*example.truth - usual, *example.truth - example.predicted]))
    return np.asarray(((gaps / (gaps.max(1, keepdims=True) + 1e-300)) ** 2).sum(0))


def _rows(model: FittedModel, pictures: list[Picture]) -> list[tuple[int, list[Quantity]]]:
    """Which picture each row has, and of what. Curves share their axes."""
    drawn = quantities(model._layout.form)
    rows = [
        (k, drawn[:_MOST_CURVES] if len(picture.axes) == 1 else [quantity])
        for quantity in drawn[: _MOST_ROWS // len(pictures)]
        for k, picture in enumerate(pictures)
        if len(picture.axes) == 2 or quantity is drawn[0]
    ]
    return rows[:_MOST_ROWS]


def _height(picture: Picture) -> float:
    return _ROW if len(picture.axes) == 1 else min(0.8 + 0.85 * _ROW / picture.aspect, 1.2 * _ROW)


def _draw_examples(
    figure: SubFigure,
    model: FittedModel,
    views: list[list[Picture]],
    rows: list[tuple[int, list[Quantity]]],
) -> None:
    heights = [_height(views[0][k]) for k, _ in rows]
    table = figure.subplots(len(rows), len(_CASES), squeeze=False, height_ratios=heights)
    for column, case, example, view in zip(table.T, _CASES, model._examples, views, strict=True):
        at = ", ".join(f"{value:.3g}" for value in example.params[:5])
        for axes, (k, drawn) in zip(column, rows, strict=True):
            if len(view[k].axes) == 1:
                _draw_curves(axes, view[k], drawn, example)
            else:
                _draw_plane(axes, view[k], drawn[0], example, model._layout.mask)
            heading = [f"{case} held-out snapshot, at ({at})"] * (axes is column[0])
            _title(axes, "\n".join(filter(None, [*heading, view[k].caption])))
    if any(len(picture.axes) == 2 and not picture.is_dotted for picture in views[0]):
        lines = [Line2D([], [], lw=width, color=colour) for colour, width in _CONTOURS]
        labels = ["contours of the snapshot, which is in colour", "contours of the prediction"]
        figure.legend(lines, labels, loc="outside upper center", ncols=2, frameon=False)


def _draw_curves(axes: Axes, picture: Picture, drawn: list[Quantity], example: Example) -> None:
    (x,), both = picture.axes, picture.samples(np.array([example.truth, example.predicted]))
    look = "." if picture.is_dotted else "-"
    for k, quantity in enumerate(drawn):
        truth, predicted = picture.spread(quantity.of(both))
        if len({each.owner for each in drawn}) > 1:
            low, span = np.nanmin(truth), np.nanmax(truth) - np.nanmin(truth) or 1
            truth, predicted = (truth - low) / span, (predicted - low) / span
            axes.set_ylabel("each field scaled")
        label = _plain(quantity.label) if len(drawn) > 1 else "prediction"
        axes.plot(x, truth, look, color="0.75", lw=4, ms=9, label=None if k else "snapshot")
        axes.plot(x, predicted, look, lw=1.2, ms=2.5, zorder=3, label=f" {label}")
    axes.set_xlabel(picture.names[0])
    axes.legend()


def _draw_plane(
    axes: Axes, picture: Picture, quantity: Quantity, example: Example, mask: Bools | None
) -> None:
    both = picture.samples(np.array([example.truth, example.predicted]))
    truth, predicted = picture.spread(quantity.of(both)).mT
    everywhere = quantity.of(example.truth)[slice(None) if mask is None else ~mask]
    low, high = everywhere.min(), everywhere.max()
    colours = axes.pcolormesh(
        *picture.axes, truth, cmap=COLOURS, vmin=low, vmax=high, rasterized=True
    )
    bar = axes.inset_axes((1.03, 0, 0.04, 1))
    axes.figure.colorbar(colours, cax=bar, label=_plain(quantity.label))
    if high > low and len(picture.shown) and not picture.is_dotted:
        levels = low + (high - low) * np.array([0.1, 0.5, 0.9])
        for u, (colour, width) in zip((truth, predicted), _CONTOURS, strict=True):
            axes.contour(*picture.axes, u, levels, colors=colour, linewidths=width, linestyles="-")
    _frame(axes, picture)


def _frame(axes: Axes, picture: Picture) -> None:
    axes.set(xlabel=picture.names[0], ylabel=picture.names[1], box_aspect=1 / picture.aspect)


def _draw_scalars(figure: SubFigure, model: FittedModel) -> None:
    """Each against each parameter, along lines through the held-out samples."""
    drawn = quantities(model._layout.form)[:_MOST_ROWS]
    varying = np.flatnonzero(model._parameters.varies)[:_MOST_ROWS]
    table = figure.subplots(len(drawn), len(varying), squeeze=False, sharex="col", sharey="row")
    for column, k in zip(table.T, varying, strict=True):
        params, steps, name = _along(model, k)
        through = [each.params for each in model._examples if len(varying) > 1] or [params[0]]
        for j, row in enumerate(through):
            rows = np.where(np.arange(len(row)) == k, params, row)
            values = model._evaluated(rows, model._grid, False)
            for axes, quantity in zip(column, drawn, strict=True):
                axes.plot(steps, quantity.of(values), color=f"C{j}" if len(through) > 1 else "0.3")
        for j, (case, example) in enumerate(zip(_CASES, model._examples, strict=False)):
            for axes, quantity in zip(column, drawn, strict=True):
                at, truth, predicted = example.params[k], example.truth, example.predicted
                axes.plot(
                    at, quantity.of(truth), f"oC{j}", mfc="none", ms=9, label=f"{case} sample"
                )
                axes.plot(at, quantity.of(predicted), "kx", label="held-out predictions" * (j == 2))
        column[-1].set_xlabel(name)
    for axes, quantity in zip(table[:, 0], drawn, strict=True):
        axes.set_ylabel(_plain(quantity.label))
    entries = table[0, 0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=4, frameon=False)


# The maps


def _draw_maps(axes: Axes, model: FittedModel, pictures: list[Picture]) -> None:
    """Along the first parameter that varies, with the others in the middle of their ranges."""
    params, steps, name = _along(model)
    coefficients = model.coefficients_at(params)
    moving = [part for part in model._parts if not isinstance(part, PodModes)]
    planes = [p for p in pictures if len(p.axes) == 2 and len(p.shown) and not p.is_dotted]
    if meshes := [part for part in moving if isinstance(part, MovingMesh)]:
        for k, part in enumerate(meshes):
            axes.plot(_paths(part, coefficients, model), steps, color=f"C{k}", linewidth=0.9)
        x = model._layout.axes[0]
        axes.set(xlim=(x.min(), x.max()), xlabel="x", ylabel=name)
        _title(axes, "the maps: paths of points of each profile")
    elif pictures and model.method == "registration":
        _draw_motion(axes, model, pictures)
    elif moving and planes:
        _draw_grids(axes, model, planes[0], params[[0, -1]])
        _title(
            axes,
            f"the maps: each template's grid,\ndotted at the least {name} and solid at the most",
        )
    else:
        axes.plot(steps, coefficients[:, :_MOST_CURVES])
        axes.set_xlabel(name)
        is_still = model._layout.coordinates and not moving
        _title(axes, "nothing is moved; " * bool(is_still) + "the leading coefficients")


def _paths(part: MovingMesh, coefficients: Floats, model: FittedModel) -> Floats:
    rises = np.abs(np.diff(affine(coefficients, part.values))).mean((0, 1))
    nodes = np.searchsorted(np.cumsum(rises), np.linspace(0.02, 0.98, 17) * rises.sum())
    places, scaling = affine(coefficients, part.places)[:, nodes], model._scaling
    if scaling.periods[0]:
        places %= 1
        places[1:][np.abs(np.diff(places, axis=0)) > 0.5] = np.nan
    return np.asarray(scaling.origins[0] + scaling.lengths[0] * places)


def _places(model: FittedModel, picture: Picture) -> tuple[Floats, list[int]]:
    """The samples' coordinates (len(shown), d), and which two of them the picture has."""
    mesh, columns = model._layout.mesh, ["xyz".index(name) for name in picture.names]
    return picture.samples((mesh.points if mesh else grid_points(model._layout.axes)).T).T, columns


def _draw_domain(axes: Axes, picture: Picture) -> None:
    ones = picture.spread(np.ones(len(picture.shown))).T
    axes.pcolormesh(*picture.axes, ones, cmap="Greys", vmin=0, vmax=8, rasterized=True)
    _frame(axes, picture)


def _draw_grids(axes: Axes, model: FittedModel, picture: Picture, params: Floats) -> None:
    points, columns = _places(model, picture)
    origins = model.maps_at(params, points)[..., columns]
    _draw_domain(axes, picture)
    for k, part in enumerate(model._parts):
        for coordinate in np.moveaxis(origins[:, k], -1, 0):
            if isinstance(part, PodModes) or np.isnan(coordinate).all():
                continue
            levels = np.linspace(np.nanmin(coordinate), np.nanmax(coordinate), 9)[1:-1]
            if not np.ptp(levels):
                continue
            for z, style in zip(picture.spread(coordinate).mT, ("dotted", "solid"), strict=True):
                axes.contour(
                    *picture.axes, z, levels, colors=f"C{k}", linewidths=0.8, linestyles=style
                )


def _draw_motion(axes: Axes, model: FittedModel, pictures: list[Picture]) -> None:
    """The map from the nearest snapshot, between two of them along the first parameter."""
    params = _along(model)[0]
    weights = model.coefficients_at(params)
    middle = slice(_STEPS // 3, -_STEPS // 3)  # where no one snapshot has much weight
    row = params[middle][weights[middle].max(1).argmin()]
    picture = max(pictures, key=lambda each: len(each.axes))
    points, columns = _places(model, picture)
    at = ", ".join(f"{value:.3g}" for value in row[:5])
    _title(axes, f"the map at ({at}): how values\nare carried from the nearest snapshot")
    if len(picture.axes) == 1:
        moves = (points - model.maps_at([row], points.squeeze())[0, 0])[:, columns[0]]
        axes.plot(picture.axes[0], picture.spread(moves))
        axes.set(xlabel=picture.names[0], ylabel="distance carried")
        return
    slots = np.full(picture.shape, -1)
    slots.flat[picture.shown] = np.arange(len(points))
    counts = (_ARROWS * np.minimum([picture.aspect, 1 / picture.aspect], 1)).round().astype(int)
    lines = [evenly(n, 2 * count + 1)[1::2] for n, count in zip(slots.shape, counts, strict=True)]
    chosen = slots[np.ix_(*lines)].ravel()
    ends = points[chosen[chosen >= 0] if chosen.max() >= 0 else evenly(len(points), _ARROWS)]
    moves = (ends - model.maps_at([row], ends)[0, 0])[:, columns]
    u = model._evaluated(row[None], model._grid, False)[0]
    colours = picture.spread(quantities(model._layout.form)[0].of(picture.samples(u))).T
    axes.pcolormesh(*picture.axes, colours, cmap=COLOURS, alpha=0.45, rasterized=True)
    arrows = *ends[:, columns].T, *moves.T
    axes.quiver(*arrows, angles="xy", scale_units="xy", scale=1, pivot="tip", width=0.004)
    _frame(axes, picture)


# The errors


def draw_errors(axes: Axes, model: FittedModel) -> None:
    errors = model._errors
    pod = np.transpose(errors.pod_by_size).clip(FLOOR)
    axes.loglog(*pod, "s-", color="tab:orange", markersize=4, label="POD")
    if model.method != "pod" and len(errors.by_size) > 1:
        own = np.transpose(errors.by_size).clip(FLOOR)
        axes.loglog(*own, "o-", color="tab:blue", markersize=5, label=model.method)
    if errors.spline is not None:
        axes.axhline(max(errors.spline, FLOOR), color="tab:green", linestyle="--", label="spline")
    axes.loglog(
        model.coefficients, max(errors.total, FLOOR), "k*", markersize=13, label="this model"
    )
    axes.set(xlabel="coefficients", ylabel="mean relative L² error, estimated")
    least, most = axes.get_xlim()
    ticks = np.outer(10 ** np.arange(5), (1, 2, 5) if most < 300 else (1, 3)).ravel()
    axes.set_xticks([k for k in ticks if least <= k <= most])
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    _title(axes, "error against size")
    axes.grid(alpha=0.3)
    axes.legend()


def _draw_error_at(axes: Axes, model: FittedModel) -> None:
    params, steps, name = _along(model)
    axes.plot(steps, model.error_at(params), label="here")
    axes.axhline(model.estimated_error, color="k", linestyle=":", label="mean")
    others = "\nwith the others in the middle of their ranges" * bool(
        model._parameters.varies.sum() > 1
    )
    axes.set(xlabel=name, ylabel="relative L² error, estimated")
    axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
    _title(axes, f"error to expect along {name}{others}")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper center", ncols=2)
