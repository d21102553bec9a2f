"""The path of fewest straight links through a polygonal tube, by Imai and Iri's windows.

Sweep to the right, keeping the steepest and the flattest line that still pass between the walls.
When a wall cuts off both, the last one cut off becomes a link, and its stretch from the wall that
it grazes to the wall that it hits is a window: no path of as many links gets beyond it. The next
link may start anywhere on that window. Each vertex enters a convex hull at most twice, so the time
is linear.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats
from netwright.errors import InputError

INTERPRETED_UP_TO = 250_000  # vertices; past this, loading the compiled sweep pays

_Link = tuple[float, float, float, float]  # x and y of a point, the slope, x of the window's end


def min_link_path(x: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> tuple[Floats, Floats]:
    """Find a continuous piecewise-linear function with the fewest pieces inside a tube.

    The walls run straight between their vertices (x[i], lower[i]) and (x[i], upper[i]). The
    result is the x and the y of the path's vertices, from x[0] to x[-1]; they need not lie at
    any x[i].

    This is plain floating point: the path touches the walls and may cross them by rounding.
    """
    x, lower, upper = _checked(x, lower, upper)
    # Powers of two keep the products of differences in range, and change no digit.
    x_power = int(np.frexp(max(-x[0], x[-1]))[1])
    y_power = int(np.frexp(max(-lower.min(), upper.max()))[1])
    x = np.ldexp(x, -x_power)
    walls = np.ldexp([upper, -lower], -y_power)
    if len(x) <= INTERPRETED_UP_TO:
        hulls = [[[0.0] * len(x) for _ in range(2)] for _ in range(2)]
        links = _sweep(x.tolist(), walls.tolist(), *hulls)
    else:
        links = _compiled_sweep()(x, walls, np.empty_like(walls), np.empty_like(walls))
    knots, values = _join(np.array(links), x[0], x[-1])
    return np.ldexp(knots, x_power), np.ldexp(values, y_power)


def _checked(*arrays: ArrayLike) -> tuple[Floats, Floats, Floats]:
    x, lower, upper = (np.asarray(array, np.float64) for array in arrays)
    if x.ndim != 1 or len(x) < 2 or not x.shape == lower.shape == upper.shape:
        raise InputError(
            "a tube needs x, lower and upper of one shape (n,) with n >= 2, "
            f"not {x.shape}, {lower.shape} and {upper.shape}"
        )
    if not all(np.isfinite(array).all() for array in (x, lower, upper)):
        raise InputError("a tube must be finite, but it holds NaN or infinity")
    if (x[1:] <= x[:-1]).any():
        raise InputError("a tube's x must increase strictly; sort it and merge repeated values")
    if (closed := lower > upper).any():
        raise InputError(f"the tube is closed at x={x[closed.argmax()]}: lower is above upper")
    return x, lower, upper


@cache
def _compiled_sweep() -> Callable[..., list[_Link]]:
    from netwright.jit import compiled

    return compiled(_sweep)


def _sweep(xs: Any, walls: Any, hulls_x: Any, hulls_y: Any) -> list[_Link]:
    """Every link but the last, then the two extreme lines that the last must lie between.

    It runs on lists, or compiled on arrays. Side 0 is the upper wall; side 1 is the lower wall
    upside down, so that on its own side each is a ceiling. A side's extreme line is the steepest
    there: it rests on the other side's hull at `first` and grazes its own wall at `touch`.
    """
    links = []
    first, last, touch = [0, 0], [0, 0], [0, 0]
    line_x, line_y, slopes = [xs[0], xs[0]], [walls[0][0], walls[1][0]], [math.inf, math.inf]

    def restart(side: int, x: float, y: float) -> None:
        first[side] = last[side] = 0
        hulls_x[side][0], hulls_y[side][0] = x, y

    def push(side: int, x: float, y: float) -> None:
        hx, hy, k = hulls_x[side], hulls_y[side], last[side]
        while k > first[side] and (
            (y - hy[k]) * (hx[k] - hx[k - 1]) <= (hy[k] - hy[k - 1]) * (x - hx[k])
        ):
            k -= 1
        last[side] = k + 1
        hx[k + 1], hy[k + 1] = x, y

    for side in (0, 1):
        restart(side, xs[0], walls[side][0])
    for i in range(1, len(xs)):
        x = xs[i]
        for side in (0, 1):
            other = 1 - side
            x0, y0, slope = line_x[other], -line_y[other], -slopes[other]
            depth = y0 + slope * (x - x0) - walls[side][i]
            if depth > 0:  # this wall cuts off even the line that leans furthest from it
                room = max(walls[side][i - 1] - (y0 + slope * (xs[i - 1] - x0)), 0.0)
                run = (x - xs[i - 1]) * (room / (room + depth))
                end = xs[i - 1] + run
                if end >= x or end - xs[i - 1] > run:  # round toward the inside
                    end = float(np.nextafter(min(end, x), -math.inf))
                sign = 1.0 - 2.0 * side
                links.append((x0, sign * y0, sign * slope, end))
                restart(side, end, y0 + slope * (end - x0))
                restart(other, x0, -y0)
                for j in range(touch[other] + 1, i):
                    push(other, xs[j], walls[other][j])
                line_x[side], line_y[side], slopes[side], slopes[other] = x0, y0, slope, math.inf
                break
        for side in (0, 1):
            y = walls[side][i]
            if y < line_y[side] + slopes[side] * (x - line_x[side]):
                other = 1 - side
                hx, hy, k = hulls_x[other], hulls_y[other], first[other]
                slope = (y + hy[k]) / (x - hx[k])
                while k < last[other] and hx[k + 1] < x:
                    flatter = (y + hy[k + 1]) / (x - hx[k + 1])
                    if flatter > slope:
                        break
                    k, slope = k + 1, flatter
                first[other], touch[side] = k, i
                line_x[side], line_y[side], slopes[side] = x, y, slope
                push(side, x, y)
    links.append((line_x[0], line_y[0], slopes[0], xs[-1]))
    links.append((line_x[1], -line_y[1], -slopes[1], xs[-1]))
    return links


def _join(links: Floats, start: float, stop: float) -> tuple[Floats, Floats]:
    """The vertices of the path: each link meets the next on its window."""
    x, y, slope, end = links.T

    def height(link: Any, at: Any) -> Any:
        return y[link] + slope[link] * (at - x[link])

    if len(links) == 2:  # a single link keeps to the middle
        knots = np.array([start, stop])
        return knots, (height(0, knots) + height(1, knots)) / 2
    this = np.arange(len(links) - 2)
    following = this + 1
    following[-1] += abs(slope[-2:] - slope[-3]).argmin()  # the last link turns least
    before = abs(height(following, x[this]) - y[this])
    across = before + abs(height(following, end[this]) - height(this, end[this]))
    share = np.divide(before, across, out=np.ones_like(before), where=across > 0)
    inner = np.minimum(x[this] + (end[this] - x[this]) * share, end[this])
    knots = np.concatenate([[start], inner, [stop]])
    return knots, height(np.concatenate([[0], this, following[-1:]]), knots)
