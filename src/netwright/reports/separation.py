"""The lower bound on shallow networks against their size and the dimension, with the deep one."""

import math
from decimal import Decimal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from netwright.separation.families.bounds import ShallowBound
from netwright.separation.families.separate import Separation
from netwright.separation.families.targets import MAX_DIM


def draw_separation(found: Separation) -> Figure:
    is_family = found.target.is_published  # a target of the user's own has one dimension
    figure = Figure((11 if is_family else 8.5, 4.8), layout="constrained")
    panels = figure.subplots(1, 1 + is_family, sharey=True, squeeze=False)[0]
    draw_against_units(panels[0], found)
    if is_family:
        _draw_against_dimension(panels[1], found)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    title = f"{found.target.family}: the rival has {found.shallow.assumption}"
    figure.suptitle(title, fontsize="large" if is_family else "medium")
    return figure


def _draw_against_dimension(by_dimension: Axes, found: Separation) -> None:
    start, units = found.proved_too_few_from or found.positive_from or 2, found.shallow_units
    dims = np.unique(np.linspace(2, min(2 * start + 6, MAX_DIM), 40).round()).astype(int).tolist()
    _draw_bounds(by_dimension, found, dims, [found.bound_at(d, units) for d in dims])
    by_dimension.xaxis.set_major_locator(MaxNLocator(integer=True))
    count = f"{units:,}" if units < 10**9 else f"{Decimal(units):.2e}"
    by_dimension.set(xlabel="folds d" if found.target.inputs == 1 else "dimension d")
    by_dimension.set_title(f"{count} shallow units", fontsize="medium")


def draw_against_units(axes: Axes, found: Separation) -> None:
    """The horizontal coordinate is log₁₀ of the units, which can be past any float."""
    d, deep = found.target.dim, found.deep
    last = max(math.log10(max(found.shallow_units, deep.units if deep else 1)) + 0.5, 2)
    faint = min(0.01, found.tol / 10)
    furthest = 1000 if found.budget is None else 0  # under a budget, the units do not matter
    while last < furthest and found.bound_at(d, _power(last)).error_at_least > faint:
        last *= 1.3
    sizes = sorted({_power(log) for log in np.linspace(0, min(last, 1000), 120).tolist()})
    bounds = [found.bound_at(d, size) for size in sizes]
    _draw_bounds(axes, found, [math.log10(size) for size in sizes], bounds)
    if deep is not None:
        place = math.log10(deep.units), deep.error
        axes.plot(*place, "*", color="tab:green", markersize=14, label="deep network", zorder=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda log, _: f"$10^{{{log:g}}}$"))
    axes.set(xlabel="units", ylabel="L¹ error" if found.target.norm == "l1" else "L² error")
    axes.set_title(f"{found.target.family}, d = {d:,}", fontsize="medium")


def _draw_bounds(
    axes: Axes, found: Separation, places: list[int] | list[float], bounds: list[ShallowBound]
) -> None:
    best = [bound.error_at_least for bound in bounds]
    proved = [bound.proved_at_least for bound in bounds]
    if best != proved:
        axes.plot(places, best, "--", color="tab:red", label="shallow lower bound, estimated")
    axes.plot(places, proved, color="tab:red", label="shallow lower bound, proved")
    axes.fill_between(places, best, color="tab:red", alpha=0.1, linewidth=0)
    axes.axhline(found.tol, color="0.4", linestyle=":", label="tolerance")
    axes.grid(alpha=0.3)


def _power(log: float) -> int:
    return int(Decimal(10) ** Decimal(log))
