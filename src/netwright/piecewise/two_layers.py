"""Any polyline of K pieces in two layers of about 3√K ReLUs.

The first layer has hinges at M of the knots, which cut the range into cells. Each of the N units of
the second reads a polyline on those knots. It crosses zero at one kink of a cell, with that kink's
change of slope, and uses the next cell to get ready for another. One more unit, always on, carries
what is left, which is linear on each cell. So M·N/2 kinks take M + N units: 2√(2K) at best.

A unit makes only convex kinks or only concave ones. Where long stretches have one kind and then the
other, half of the units are idle on each, and the size rises to 4√K.

Nothing here is trusted: `checker.gadgets.polylines` bounds the distance from the polyline.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.polylines import TwoLayers
from netwright.checker.rounding import gamma
from netwright.network.layer import Layer
from netwright.network.rounding import storable
from netwright.piecewise.hinges import hinge_sizes
from netwright.rigor.roundoff import TINY, UNIT_ROUNDOFF, quiet, round_up

_FLOAT64 = np.dtype(np.float64)
# A cell takes at most this share of the units. If one took all, the next would be a single piece,
# and the units would have to be steep there.
_FULLEST = 2 / 3
_TRIALS = 7  # numbers of units of each sign, in each round of the search
# Two layers may round by this share of the values, or by so many times what one layer would.
_NEGLIGIBLE, _TOLERATED = 1e-9, 16


class Cells(NamedTuple):
    """The positions of the `coarse` knots, for so many `convex` and `concave` units."""

    coarse: list[int]
    convex: int
    concave: int

    @property
    def units(self) -> int:
        return len(self.coarse) + self.convex + self.concave


@quiet
def _bends(x: Floats, y: Floats) -> Floats:
    """The change of slope at each knot, with 0 at the ends."""
    return np.pad(np.diff(np.diff(y) / np.diff(x)), 1)


def choose_cells(x: Floats, y: Floats) -> Cells | None:
    """The cells with the fewest units found; None unless that is fewer than the pieces."""
    last, is_concave = len(x) - 1, _bends(x, y)[1:-1] < 0
    kinds = [np.flatnonzero(is_concave == kind) + 1 for kind in (False, True)]
    convex, concave = ([*each.tolist(), last] for each in kinds)
    concave_up_to = [0, *np.cumsum(is_concave).tolist()]

    def sweep(p: int, q: int, fewer_than: int) -> Cells | None:
        """Make each cell as long as the units allow that the one before has left free."""
        coarse, most_p, most_q = [0], math.ceil(_FULLEST * p), math.ceil(_FULLEST * q)
        used_p = used_q = 0
        while (start := coarse[-1]) < last and len(coarse) + 1 + p + q < fewer_than:
            j = concave_up_to[start]
            stop = min(
                convex[min(start - j + min(p - used_p, most_p), len(convex) - 1)],
                concave[min(j + min(q - used_q, most_q), len(concave) - 1)],
            )
            used_q = concave_up_to[stop - 1] - j
            used_p = stop - start - 1 - used_q
            coarse.append(stop)
        return Cells(coarse, p, q) if start == last else None

    best: Cells | None = None
    reaches = [math.ceil(1.2 * math.sqrt(2 * len(each))) for each in kinds]
    windows = [(0, reach) for reach in reaches]
    while True:
        steps = [max(math.ceil((hi - lo) / (_TRIALS - 1)), 1) for lo, hi in windows]
        ps, qs = (range(hi, lo - 1, -step) for (lo, hi), step in zip(windows, steps, strict=True))
        for p in ps:
            for q in qs:
                best = sweep(p, q, best.units if best else last) or best
        if best is None or max(steps) == 1:
            return best
        windows = [(max(n - s, 0), n + s) for n, s in zip(best[1:], steps, strict=True)]


@quiet
def construct(x: Floats, y: Floats, cells: Cells) -> TwoLayers:
    """The tables for the polyline through (x, y). They are not finite if a slope overflows."""
    coarse, bends = np.array(cells.coarse), _bends(x, y)
    fine = np.delete(np.arange(len(x)), coarse)
    cell, is_concave = np.searchsorted(coarse, fine) - 1, bends[fine] < 0
    owners = np.empty(len(fine), np.intp)
    # Even cells take the units of a sign from the first, and odd ones from the last.
    for is_own, first, count in (
        (~is_concave, 0, cells.convex),
        (is_concave, cells.convex, cells.concave),
    ):
        own = cell[is_own]
        rank = np.arange(len(own)) - np.searchsorted(own, own)
        owners[is_own] = first + np.where(own % 2, count - 1 - rank, rank)
    used, owners = np.unique(owners, return_inverse=True)
    signs = np.where(used < cells.convex, 1.0, -1.0)

    # A unit crosses zero upwards and downwards in turn, and so keeps its sign in between.
    crosses = np.zeros((len(used), len(coarse)), bool)
    crosses[owners, cell] = True
    slopes = abs(bends[fine]) * np.where(np.cumsum(crosses, axis=1)[owners, cell] % 2, 1, -1)
    sums, is_set = np.zeros(crosses.shape), crosses | np.roll(crosses, 1, axis=1)
    for end in (cell, cell + 1):
        sums[owners, end] = slopes * (x[coarse[end]] - x[fine])
    # Elsewhere it holds its latest value, or before there is one its first.
    latest = np.where(is_set, np.arange(len(coarse)), is_set.argmax(axis=1)[:, None])
    sums = np.take_along_axis(sums, np.maximum.accumulate(latest, axis=1), axis=1)
    rest = y[coarse] - signs @ np.maximum(sums, 0.0)
    return TwoLayers(x, y, coarse, np.vstack([sums, rest]), signs, owners)


@dataclass(frozen=True)
class Stored:
    """Layers in float64 that are within `error` of a polyline, in any order of summation."""

    layers: tuple[Layer, ...]
    error: float
    unit_bounds: tuple[Floats, ...]

    @property
    def units(self) -> int:
        return sum(map(len, self.unit_bounds))


@quiet
def store_two_layers(x: Floats, y: Floats, anchor: int | None = None) -> Stored | None:
    """The polyline through (x, y); None if two layers are no smaller than one, or round too much.

    The hinges face away from the cell `anchor`, or else from the one that leaves the least terms.
    """
    if (cells := choose_cells(x, y)) is None:
        return None
    two = construct(x, y, cells)
    scale = math.ldexp(1.0, -min(max(math.frexp(x[-1] / 2 - x[0] / 2)[1] + 1, -1000), 1000))
    at = x[two.coarse] * scale
    is_exact = (at / scale == x[two.coarse]).all() and (storable(at, _FLOAT64) == at).all()
    if not (is_exact and np.isfinite(two.tables).all()):
        return None

    # The last row is lifted, so that its unit stays on.
    tables, reach = two.tables.copy(), float(abs(two.tables[-1]).max())
    lift = reach / 8 - float(tables[-1].min())
    tables[-1] += lift
    slopes = np.diff(tables) / np.diff(at)
    turns, arms = np.diff(slopes, prepend=slopes[:, :1]), at[:-1] - at[0]
    if anchor is None:
        anchor = int(np.add(*hinge_sizes(abs(turns[:, 1:]).sum(axis=0), at)).argmin())
    facing = np.where((np.arange(len(arms)) > 0) & (np.arange(len(arms)) <= anchor), -1.0, 1.0)
    turns[:, 0] = slopes[:, anchor]
    weights, biases, output, shift = (
        storable(each, _FLOAT64)
        for each in (
            turns,
            tables[:, anchor] - slopes[:, anchor] * arms[anchor],
            np.append(two.signs, 1.0)[None],
            np.array([-lift]),
        )
    )

    # On a cell each sum is linear, and so are the sizes of its terms: the ends bound both. A term
    # is rounded in its hinge, its product and the additions, once here and once in evaluation.
    inner = facing[:, None] * (at - at[:-1, None])
    hinges = np.maximum(inner, 0.0)
    sizes = abs(weights) @ hinges + abs(biases)[:, None]
    roundings = np.count_nonzero(weights, axis=1)[:, None] + 3
    flushed = 8 * TINY * ((abs(weights) * max(scale, 1.0)).sum(axis=1)[:, None] + roundings)
    strays = abs(weights @ hinges + biases[:, None] - tables) + flushed
    strays = round_up(strays + 2 * gamma(roundings, _FLOAT64) * sizes + UNIT_ROUNDOFF * abs(tables))
    terms = (np.maximum(tables, 0.0) + strays).sum(axis=0) + abs(lift)
    last = gamma(len(tables) + 1, _FLOAT64) * terms + 2 * TINY * (len(tables) + 2)
    error = float(round_up(two.distance() + (strays.sum(axis=0) + last).max()))

    one_layer = len(x) * UNIT_ROUNDOFF * np.add(*hinge_sizes(abs(_bends(x, y)[1:-1]), x)).min()
    is_safe = max(sizes.max(), terms.max()) < np.finfo(_FLOAT64).max / 4 and tables[-1].min() >= 0
    if not (is_safe and error <= max(_NEGLIGIBLE * abs(y).max(), _TOLERATED * one_layer)):
        return None
    layers = (
        Layer(facing[:, None] * scale, 0.0 - facing * at[:-1]),
        Layer(weights, biases),
        Layer(output, shift, "identity"),
    )
    firsts = np.sort(inner[:, [0, -1]])
    firsts = np.where(firsts == 0, 0.0, np.nextafter(firsts, [-np.inf, np.inf]))
    seconds = np.column_stack([(tables - strays).min(axis=1), (tables + strays).max(axis=1)])
    return Stored(layers, error, (firsts, np.nextafter(seconds, [-np.inf, np.inf])))
