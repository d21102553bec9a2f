"""Pictures of what a network computes. They are drawn from samples, and prove nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from netwright.arrays import Bools, Floats, Ints
from netwright.errors import InputError
from netwright.formula.box import region_of
from netwright.network.certificate import Evidence
from netwright.network.network import Network
from netwright.network.summary import counted, shown
from netwright.reports.figures import PLAIN
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet
from netwright.verify.bounds.relaxation import relaxed_layers
from netwright.verify.inspection import Inspection, Line

_MAX_CURVES, _MAX_MAPS = 10, 3


def check_drawable(network: Network, has_box: bool, has_line: bool) -> None:
    if has_line or (has_box and len(network.inputs) <= 2):
        return
    remedy = "`line`"
    if len(network.inputs) <= 2:
        remedy = f"`domain` for each input, or {remedy}"
    raise InputError(f"a plot needs to know where to draw this network; give {remedy}")


def claimed_at(network: Network, points: Floats) -> Bools:
    """Which points (n, inputs) the conditions of its certificate, if any, are proved to admit."""
    if (claim := network.certificate) is None or not claim.where:
        return np.ones(len(points), bool)
    return region_of(claim.domain, claim.where).contains(Interval(points.T))


def draw_function(network: Network, found: Inspection) -> Figure:
    """A map for each output of two inputs on a box, their linear regions, and the line's curves."""
    check_drawable(network, found.domain is not None, found.line is not None)
    ranges, line = np.array(list((found.domain or {}).values())), found.line
    has_maps = len(ranges) == 2 and bool((ranges[:, 0] < ranges[:, 1]).all())
    if line is None and not has_maps:
        line = tuple(ranges[:, 0]), tuple(ranges[:, 1])
    if max(np.abs(ranges).max(initial=0) * has_maps, np.abs(line or 0).max()) > 1e300:
        raise InputError("a plot cannot draw beyond 1e300; give a smaller range")
    maps = min(len(network.outputs), _MAX_MAPS) if has_maps else 0
    has_regions = has_maps and found.pieces_at_most is not None
    count = maps + has_regions + (line is not None)
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = Figure((5.2 * columns + 2 * (not has_maps), 4.4 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, k + 1) for k in range(count)]
    if has_maps:
        _draw_maps(panels[: maps + has_regions], maps, network, found, ranges)
    if line is not None:
        _draw_curves(panels[-1], network, found, line)
    if len(network.outputs) > (drawn := maps or _MAX_CURVES):
        figure.suptitle(f"The first {drawn} of {len(network.outputs):,} outputs")
    return figure


def _draw_curves(axes: Axes, network: Network, found: Inspection, line: Line) -> None:
    shares = np.linspace(0, 1, affordable(network, 500, 8000) + 1)[:, None]
    points = np.array(line[0]) * (1 - shares) + np.array(line[1]) * shares
    values, _ = _sample(network, points, _MAX_CURVES)
    is_single = len(found.inputs) == 1
    marker = "o" if line[0] == line[1] else ""
    curves = axes.plot(points if is_single else shares, values, linewidth=1.2, marker=marker)
    along = f"share of the way from {_point(line[0])} to {_point(line[1])}"
    axes.set_xlabel(shown(found.inputs[0]) if is_single else along, **PLAIN)
    if len(curves) == 1:
        axes.set_ylabel(shown(found.outputs[0]), **PLAIN)
    else:
        legend = axes.legend(curves, ["."] * len(curves), loc="upper left", bbox_to_anchor=(1, 1))
        for text, name in zip(legend.get_texts(), found.outputs, strict=False):
            text.set(text=shown(name), **PLAIN)
    if found.pieces is not None:
        title = counted(found.pieces, "linear piece")
        title += ", estimated" * (found.pieces_evidence != Evidence.PROVED)
        is_coarse = found.pieces > len(points) / 2
        axes.set_title(title + f", drawn from only {len(points):,} samples" * is_coarse)
    axes.grid(alpha=0.3)


def _draw_maps(
    panels: Sequence[Axes], maps: int, network: Network, found: Inspection, ranges: Floats
) -> None:
    side = int(affordable(network, 40**2, 600**2) ** 0.5)
    # Unequal offsets keep the samples off the diagonals, where kinks often lie.
    shares = (np.arange(side) + np.array([[0.47], [0.52]])) / side
    across, up = ranges[:, :1] * (1 - shares) + ranges[:, 1:] * shares
    points = np.stack(np.meshgrid(across, up), -1).reshape(-1, 2)
    values, phases = _sample(network, points, maps)
    if network.certificate and found.domain == dict(network.certificate.domain):
        values[~claimed_at(network, points)] = np.nan  # outside, it may be huge and hide the rest
    placed: dict[str, Any] = {"origin": "lower", "extent": ranges.ravel(), "aspect": "auto"}
    for axes, column, name in zip(panels, values.T, found.outputs, strict=False):
        axes.figure.colorbar(axes.imshow(column.reshape(side, side), **placed), ax=axes)
        axes.set_title(shown(name), **PLAIN)
    for axes in panels[maps:]:
        distinct, regions = np.unique(phases, return_inverse=True)
        axes.imshow(_coloured(regions.reshape(side, side), len(distinct)), **placed)
        axes.set_title(f"Linear regions: {len(distinct):,} seen on a {side}×{side} grid")
    for axes in panels:
        axes.set_xlabel(shown(found.inputs[0]), **PLAIN)
        axes.set_ylabel(shown(found.inputs[1]), **PLAIN)
        if found.line is not None:
            axes.plot(*np.transpose(found.line), "o-", color="crimson", scalex=False, scaley=False)


def _coloured(regions: Ints, count: int) -> Floats:
    """A pale colour for each region, with dark borders unless they would fill the picture."""
    image: Floats = colormaps["Set3"](np.random.default_rng(0).integers(12, size=count))[regions]
    border = np.zeros(regions.shape, bool)
    border[1:] = regions[1:] != regions[:-1]
    border[:, 1:] |= regions[:, 1:] != regions[:, :-1]
    if border.mean() < 0.4:
        image[border, :3] = 0.25
    return image


def _point(point: Sequence[float]) -> str:
    return f"({', '.join(f'{value:.4g}' for value in point[:3])}{', …' * (len(point) > 3)})"


@quiet
def _sample(network: Network, points: Floats, outputs: int) -> tuple[Floats, Ints]:
    """The first `outputs` in float64, NaN if too large to draw, and a hash of the units' phases."""
    layers, random = relaxed_layers(network), np.random.default_rng(0)
    keys = [random.integers(2**63, size=len(layer.bias)) * layer.kinked for layer in layers]
    block = max(1, 200_000 // max(network.width, len(network.inputs), len(network.outputs)))
    results, phases = [], np.zeros(len(points), np.int64)
    for start in range(0, len(points), block):
        values = points[start : start + block]
        for layer, key in zip(layers, keys, strict=True):
            z = values @ layer.weight.T + layer.bias
            phases[start : start + block] += (z > 0) @ key
            values = layer.sample(z)
        results.append(values[:, :outputs])
    values = np.concatenate(results)
    return np.where(abs(values) < 1e300, values, np.nan), phases


def affordable(network: Network, least: int, most: int) -> int:
    """How many points to evaluate it at."""
    work = sum(layer.weight.size / 100 + len(layer.bias) for layer in network.layers)
    return int(np.clip(1.5e8 / work, least, most))
