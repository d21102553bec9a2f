"""The path of fewest straight links through a row of vertical gates.

This is Imai and Iri's method of windows. Straight walls may join a gate to the next; where they
join all, the gates form a polygonal tube.

Keep the steepest and the flattest line that pass every gate so far. When a gate lies wholly below
the flattest, that line becomes a link. Its stretch from the last sill that it grazes to the wall
that it hits, or to that gate if there is no wall, is a window: it cuts the free space in two, and
no path of as many links gets beyond it.

The next link must cross the window downwards. It is then below the old link, so under every
lintel that the old link passed, and all that those gates still ask is that it clear their sills.
Each gate enters a convex hull at most twice, so the time is linear.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Bools, Floats
from netwright.errors import InputError

INTERPRETED_UP_TO = 250_000  # vertices; past this, loading the compiled sweep pays


_Link = tuple[float, float, float, float]  # x and y of a point, the slope, x of the window's end


def min_link_path(x: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> tuple[Floats, Floats]:
    """Find a continuous piecewise-linear function with the fewest pieces inside a tube.

    The walls run straight between their vertices (x[i], lower[i]) and (x[i], upper[i]). The
    result is the x and the y of the path's vertices, from x[0] to x[-1]; they need not lie at
    any x[i].

    This is plain floating point: the path touches the walls and may cross them by rounding. Where
    a slope overflows, the path is not finite.
    """
    x, lower, upper = _checked(x, lower, upper)
    # Powers of two keep the products of differences in range, and change no digit.
    x_power = int(np.frexp(max(-x[0], x[-1]))[1])
    y_power = int(np.frexp(max(-lower.min(), upper.max()))[1])
    tube = np.ldexp(x, -x_power), np.ldexp(lower, -y_power), np.ldexp(upper, -y_power)
    count = len(x)
    is_long = count > INTERPRETED_UP_TO
    path = fewest_links(*tube, np.ones(count, bool), count, compiled=is_long, least_turn=True)
    assert path is not None  # a link from each vertex to the next would do
    knots, values = path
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


def fewest_links(
    x: Floats,
    lower: Floats,
    upper: Floats,
    walled: Bools,
    limit: int,
    *,
    compiled: bool = False,
    least_turn: bool = False,
) -> tuple[Floats, Floats] | None:
    """The vertices of a path with lower[i] <= path(x[i]) <= upper[i], up to rounding.

    Where `walled[i]`, it also stays between the straight lines from gate i to gate i + 1.
    x increases strictly and has two values or more. None means that `limit` links are too few.

    The last link is free to keep to the middle, which lowers its error. With `least_turn` it
    turns as little as it can instead, which keeps its hinge light.
    """
    walls = np.array([upper, -lower])
    if compiled:
        hulls = np.empty(walls.shape, np.intp)
        links = _compiled_sweep()(np.array([x, x]), walls, walled, hulls, limit, least_turn)
    else:
        xs, empty = x.tolist(), [[0] * len(x), [0] * len(x)]
        links = _sweep([xs, xs.copy()], walls.tolist(), walled.tolist(), empty, limit, least_turn)
    return _join(np.array(links), x[0]) if len(links) <= limit else None


@cache
def _compiled_sweep() -> Callable[..., list[_Link]]:
    from netwright.jit import compiled

    return compiled(_sweep)


def _sweep(
    places: Any, walls: Any, walled: Any, hulls: Any, limit: int, least_turn: bool
) -> list[_Link]:
    """The links, or the first `limit` + 1 of them. It runs on lists, or compiled on arrays.

    Side 0 holds the lintels, and side 1 the sills upside down, so that on its own side each is a
    ceiling. A side's extreme line is the steepest there: it rests on the other side's hull at
    `first` and grazes its own wall at `touch`.

    `places` holds the x of each side's vertices. Where a link hits a wall, that point overwrites
    the vertex before it, which no later link depends on.
    """
    links = []
    first, last, touch, slopes = [0, 0], [0, 0], [0, 0], [math.inf, math.inf]
    hulls[0][0] = hulls[1][0] = 0
    lintels, sills, lintel_x, sill_x = walls[0], walls[1], places[0], places[1]
    for i in range(1, len(lintels)):
        x, a, b = lintel_x[i], touch[0], touch[1]
        high = lintels[a] + slopes[0] * (x - lintel_x[a])
        low = sills[b] + slopes[1] * (x - sill_x[b])
        if high <= lintels[i] and low <= sills[i]:
            continue
        window, since = -1, i
        if high < -sills[i] or low < -lintels[i]:
            window = 0 if high < -sills[i] else 1
            since, sign, hit, end = touch[window], 1.0 - 2.0 * window, 1 - window, x
            x0, y0, slope = places[window][since], walls[window][since], slopes[window]
            first[0] = first[1] = 0
            last[0] = last[1] = -1
            if walled[i - 1]:
                before = places[hit][i - 1]
                room = max(walls[hit][i - 1] + (y0 + slope * (before - x0)), 0.0)
                depth = -walls[hit][i] - (low if window else high)
                run = (x - before) * (room / (room + depth))
                end = before + run
                if end >= x or end - before > run:  # round toward the inside
                    end = float(np.nextafter(min(end, x), -math.inf))
                places[hit][i - 1], walls[hit][i - 1] = end, -(y0 + slope * (end - x0))
                hulls[hit][0], last[hit] = i - 1, 0
            links.append((x0, sign * y0, sign * slope, end))
            if len(links) >= limit:
                break
            high = low = math.inf
        for side in (1, 0) if window == 1 else (0, 1):
            own, other = walls[side], 1 - side
            if own[i] >= (low if side else high):
                continue
            hull, xs, k, bottom = hulls[side], places[side], last[side], first[side]
            for j in range(since if side == window else i, i + 1):
                while k > bottom:
                    a, b = hull[k - 1], hull[k]
                    if (own[j] - own[b]) * (xs[b] - xs[a]) > (own[b] - own[a]) * (xs[j] - xs[b]):
                        break
                    k -= 1
                k += 1
                hull[k] = j
            last[side] = k
            hull, xs, wall = hulls[other], places[other], walls[other]
            k, slope = first[other], math.inf
            while k <= last[other] and xs[hull[k]] < x:
                flatter = (own[i] + wall[hull[k]]) / (x - xs[hull[k]])
                if flatter > slope:
                    break
                first[other], slope = k, flatter
                k += 1
            touch[side], slopes[side] = i, slope

    if least_turn and len(links) > 0:  # set aside the extreme line that turns more
        previous = links[-1][2]
        slopes[1 if abs(slopes[0] - previous) <= abs(slopes[1] + previous) else 0] = math.inf
    # The last link keeps to the middle, or else to the one extreme line that is not vertical.
    height, rise, count, end = 0.0, 0.0, 0, lintel_x[len(lintels) - 1]
    for side in (0, 1):
        if slopes[side] < math.inf:
            j, sign = touch[side], 1.0 - 2.0 * side
            height += sign * (walls[side][j] + slopes[side] * (end - places[side][j]))
            rise += sign * slopes[side]
            count += 1
    if count == 0:  # the slopes overflowed
        height, rise, count = math.nan, math.nan, 1
    links.append((end, height / count, rise / count, end))
    return links


def _join(links: Floats, start: float) -> tuple[Floats, Floats]:
    """The vertices of the path: each link meets the next on its window."""
    x, y, slope, end = links.T

    def height(link: Any, at: Any) -> Any:
        return y[link] + slope[link] * (at - x[link])

    this = np.arange(len(links) - 1)
    before = abs(height(this + 1, x[this]) - y[this])
    across = before + abs(height(this + 1, end[this]) - height(this, end[this]))
    share = np.divide(before, across, out=np.zeros_like(before), where=across > 0)
    inner = np.minimum(x[this] + (end[this] - x[this]) * share, end[this])
    knots = np.concatenate([[start], inner, end[-1:]])
    flatter = this + (abs(slope[1:]) < abs(slope[:-1]))  # its height is the better known
    values = height(np.concatenate([[0], flatter, [len(this)]]), knots)
    distinct = np.append(True, ~(knots[1:] <= knots[:-1]))  # NaN stays, for the caller to see
    return knots[distinct], values[distinct]
