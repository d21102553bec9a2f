"""The depth-width frontier on log axes."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from netwright.compiler.frontier import Frontier
from netwright.network.summary import box_words, shown, where_words
from netwright.reports.figures import HUGE, PLAIN

_NORMS = {"sup": "largest", "l2": "root-mean-square", "l1": "mean absolute"}
_BUILT, _IMPOSSIBLE, _TRAINED = "tab:blue", "tab:red", "tab:orange"


def draw_frontier(found: Frontier) -> Figure:
    """Units against depth; beside it, if networks were trained, their errors."""
    panels = 1 + any(point.trained for point in found.points)
    figure = Figure((6.2 * panels, 4.6), layout="constrained")
    rows = [(point.depth, point.units, point.units_at_least) for point in found.points]
    draw_units(figure.add_subplot(1, panels, 1), rows, found.bound.norm)
    if panels > 1:
        _draw_errors(figure.add_subplot(1, panels, 2), found)
    scope = f"tolerance {found.bound.tol:g} on {box_words(found.domain)}{where_words(found.where)}"
    lines = textwrap.wrap(scope, 48, max_lines=4, placeholder=" …")
    figure.suptitle("\n".join([shown("; ".join(found.formulas), 44), *lines]), **PLAIN)
    return figure


def draw_units(
    axes: Axes,
    rows: Sequence[tuple[int, int | None, int]],
    norm: str = "sup",
    mark: tuple[int, int] | None = None,
) -> None:
    """Rows of a depth, the units built and the units at least; `mark` is a depth and its units."""
    depths = [depth for depth, _, _ in rows]
    built = {depth: units for depth, units, _ in rows if units is not None}
    least = np.array([min(units, HUGE) for _, _, units in rows], np.float64)
    floor = 0.7  # zero units are drawn on the bottom edge
    if built:
        heights = np.maximum(list(built.values()), floor)
        axes.plot(list(built), heights, "o-", color=_BUILT, label="built, error proved")
    label = "lower bound, proved"
    if norm != "sup":
        label += f" for the {_NORMS[norm]} error"
    axes.plot(depths, np.maximum(least, floor), "s-", color=_IMPOSSIBLE, markersize=4, label=label)
    label = "impossible with ReLU" if mark else "impossible"
    axes.fill_between(
        depths, floor, np.maximum(least, floor), color=_IMPOSSIBLE, alpha=0.12, label=label
    )
    if mark:
        axes.plot(*mark, "k*", markersize=13, label="this network")
    axes.set_yscale("log")
    top = 2 * max(*built.values(), *least, mark[1] if mark else 0, 5.0)
    axes.set_ylim(floor, top)
    if top < 1e7:
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    _finish(axes, depths, "units")


def _draw_errors(axes: Axes, found: Frontier) -> None:
    depths = [point.depth for point in found.points]
    errors = np.array([p.trained and p.trained.max_error for p in found.points], np.float64)
    label = "trained, same shape; estimated on samples"
    axes.plot(depths, np.where(errors > 0, errors, np.nan), "^--", color=_TRAINED, label=label)
    axes.axhline(found.bound.tol, color=_BUILT, label="built, proved to be at most this")
    axes.set_yscale("log")
    _finish(axes, depths, "largest error")


def _finish(axes: Axes, depths: list[int], name: str) -> None:
    axes.set(xscale="log", xlim=(0.9, 1.1 * max(depths[-1], 2)), ylabel=name)
    axes.set_xlabel("hidden layers, at most")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 4, 6) if depths[-1] < 100 else (1, 3)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend()
