"""Cut a box of few inputs where that helps most, for a fixed amount of work."""

from collections.abc import Callable

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import meet
from netwright.verify.bounds.substitution import Cost

MAX_INPUTS = 8  # that vary
_WORK = 1e9  # roughly nanoseconds; counted and not timed, so that results repeat
_ROUNDS = 32


def subdivide(
    box: Interval,
    whole: Interval,
    enclose: Callable[[Interval], Interval],
    urgency: Callable[[Interval], Floats],
    cost: Cost,
) -> Interval:
    """Tighten `whole` (1, n), an enclosure of n quantities on `box` (1, inputs).

    `enclose` takes cells to enclosures (cells, n), at some `cost`. `urgency` takes those of all
    cells to a score for each, which is positive where a cut is wanted.
    """
    size = (box.hi / 2 - box.lo / 2)[0]
    if not 0 < np.count_nonzero(size) <= MAX_INPUTS:
        return whole
    cells, values = box, whole
    cuts = int(min(_WORK / cost.cell / 2, 8000, 1e6 / max(whole.lo.size, 1)))
    for remaining in range(int(min(_ROUNDS, 1 + _WORK / cost.call)), 0, -1):
        scores = urgency(values)
        count = min(int((scores > 0).sum()), cuts, max(4, 3 * cuts // remaining))
        if not count:
            break
        cuts -= count
        order = np.argsort(-scores, kind="stable")
        chosen, kept = order[:count], order[count:]
        halves = _halves(cells[chosen], size)
        found = meet(enclose(halves), values[np.tile(chosen, 2)])
        cells, values = stacked(cells[kept], halves), stacked(values[kept], found)
    return Interval(values.lo.min(axis=0)[None], values.hi.max(axis=0)[None])


def _halves(cells: Interval, size: Floats) -> Interval:
    shares = (cells.hi / 2 - cells.lo / 2) / np.where(size > 0, size, 1.0)
    return halved(cells, shares.argmax(axis=1))


def halved(cells: Interval, axes: Ints) -> Interval:
    """The lower halves of `cells` (cells, inputs), each along its axis, and then the upper ones."""
    cut = np.arange(cells.lo.shape[1]) == axes[:, None]
    return stacked(
        Interval(cells.lo, np.where(cut, cells.middle, cells.hi)),
        Interval(np.where(cut, cells.middle, cells.lo), cells.hi),
    )


def stacked(first: Interval, second: Interval) -> Interval:
    return Interval(np.concatenate([first.lo, second.lo]), np.concatenate([first.hi, second.hi]))
