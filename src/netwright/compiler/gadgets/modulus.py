"""How far a function of one variable can move when its argument does."""

import numpy as np

from netwright.arrays import Floats
from netwright.rigor.interval import Interval, quiet, round_up


class Modulus:
    """For a continuous function whose slope on cell i of `edges` is at most `slopes[i]`."""

    @quiet
    def __init__(self, edges: Floats, slopes: Floats) -> None:
        self._edges = edges
        # Row k holds the largest slope of every run of 2^k cells.
        runs = [slopes]
        while (half := 2 ** (len(runs) - 1)) * 2 <= len(slopes):
            runs.append(np.maximum(runs[-1], np.roll(runs[-1], -half)))
        self._runs = np.array(runs)
        order = np.argsort(-slopes)
        widths = round_up(np.diff(edges)[order])
        self._steepest = slopes[order]
        self._lengths = np.cumsum(widths) - widths
        self._rises = np.concatenate([[0.0], round_up(np.cumsum(widths * self._steepest))[:-1]])

    @quiet
    def rise(self, step: Floats) -> Floats:
        """The most that the function moves over any `step`.

        Whatever cells are set aside, it is at most their rises plus the step at the steepest
        slope among the rest. Setting aside the steepest keeps a root cheap at zero.
        """
        count = np.maximum(np.searchsorted(self._lengths, step) - 1, 0)
        bound: Floats = round_up(self._rises[count] + self._steepest[count] * step)
        return bound

    @quiet
    def gain(self, values: Interval, step: Floats) -> Floats:
        """A bound on (how far it moves)/`step`, between points of `values` that close."""
        top = len(self._edges) - 2
        first = np.clip(np.searchsorted(self._edges, values.lo, "right") - 1, 0, top)
        last = np.clip(np.searchsorted(self._edges, values.hi, "left") - 1, first, top)
        k = np.frexp(last - first + 1)[1] - 1
        local = np.maximum(self._runs[k, first], self._runs[k, last + 1 - 2**k])
        gain: Floats = np.fmin(local, round_up(self.rise(step) / step))
        return gain
