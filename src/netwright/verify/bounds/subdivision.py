"""Until optimize/milp has moved to `rigor.bisection.halve`."""

import numpy as np

from netwright.arrays import Ints
from netwright.rigor.interval import Interval
from netwright.verify.bounds.substitution import MAX_INPUTS

__all__ = ["MAX_INPUTS", "halved", "stacked"]


def halved(cells: Interval, axes: Ints) -> Interval:
    """The lower halves of `cells` (cells, inputs), each along its axis, and then the upper ones."""
    cut = np.arange(cells.lo.shape[1]) == axes[:, None]
    return stacked(
        Interval(cells.lo, np.where(cut, cells.middle, cells.hi)),
        Interval(np.where(cut, cells.middle, cells.lo), cells.hi),
    )


def stacked(first: Interval, second: Interval) -> Interval:
    return Interval(np.concatenate([first.lo, second.lo]), np.concatenate([first.hi, second.hi]))
