"""A measured curve with its fitted pieces, and what is left over at each row."""

import numpy as np
from matplotlib.figure import Figure

from netwright.arrays import Floats
from netwright.optimize.curves.fit import CurveFit

_MARKED_VERTICES = 200
_VECTOR_ROWS = 5000  # more are drawn as an image, even in SVG and PDF


def draw_curve(
    curve: CurveFit, x: Floats, y: Floats, headings: tuple[str, str], tol: float | None
) -> Figure:
    figure = Figure((7.5, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2.2, 1])
    size, many = float(np.clip(60 / np.sqrt(len(x)), 1, 6)), len(x) > _VECTOR_ROWS
    for axes, values in ((top, y), (bottom, y - np.interp(x, curve.x, curve.y))):
        axes.plot(x, values, "o", color="0.45", ms=size, mew=0, rasterized=many, label="rows")
        axes.grid(alpha=0.3)
    marker = "o" if len(curve.x) <= _MARKED_VERTICES else ""
    top.plot(curve.x, curve.y, marker=marker, color="tab:blue", ms=4.5, mfc="white", label="fit")
    limit, label = (curve.error, "largest error") if tol is None else (tol, "tolerance")
    for sign in (1, -1):
        edge = bottom.axhline(sign * limit, color="tab:red", linestyle="--", linewidth=1)
    labels = ["rows", "fit and breakpoints" if marker else "fit", label]
    figure.legend([*top.lines, edge], labels, loc="outside lower center", ncols=3)
    pieces = f"{curve.pieces:,} piece{'s' * (curve.pieces != 1)}"
    top.set_title(f"{pieces} through {len(x):,} rows; largest error {curve.error:.4g}")
    top.set_ylabel(headings[1][:60], parse_math=False, usetex=False)
    bottom.set_xlabel(headings[0][:80], parse_math=False, usetex=False)
    bottom.set_ylabel("row − fit")
    return figure
