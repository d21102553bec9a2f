"""A formula along one segment of the box."""

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.compiler.lower.target import Target, cost
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr
from netwright.rigor.interval import ONE, Interval
from netwright.rigor.jet import Jet


class Segment:
    """The real points between `start` and `end`, named by one coordinate t in [lo, hi].

    The other coordinates of a point need not be floats, so they are enclosed, never rounded:
    points that are only nearly on a line would prove nothing.
    """

    def __init__(self, target: Target, variables: list[Expr], start: Floats, end: Floats) -> None:
        moving = np.flatnonzero(start != end)
        self.target = target.fixing(
            {variables[i]: float(start[i]) for i in np.flatnonzero(start == end)}
        )
        self.cost = cost(self.target.nodes)
        lead, others = moving[0], moving[1:]
        if start[lead] > end[lead]:
            start, end = end, start
        self.lo, self.hi = float(start[lead]), float(end[lead])
        self._variables = [variables[i] for i in moving]
        self._start, end = start[others, None], end[others, None]
        self._limits = np.minimum(self._start, end), np.maximum(self._start, end)
        self._slopes = (Interval(end) - Interval(self._start)) / (Interval(self.hi) - self.lo)

    def sample(self, t: Floats) -> Floats:
        others = np.clip(self._start + self._slopes.middle * (t - self.lo), *self._limits)
        given = dict(zip(self._variables, [t, *others], strict=True))
        return np.broadcast_to(sample(self.target.root, given), t.shape)

    def values(self, t: Floats) -> tuple[Interval, Bools]:
        """As `Target.values`."""
        points = self._coordinates(Interval(t))
        return self.target.values(dict(zip(self._variables, points, strict=True)))

    def curvature(self, cells: Interval) -> tuple[Floats, Floats]:
        """As `Target.curvature`, for the second derivative in t."""
        slopes = [ONE, *(self._slopes[i, 0] for i in range(len(self._start)))]
        jets = [Jet(terms, 2) for terms in zip(self._coordinates(cells), slopes, strict=True)]
        return self.target.curvature(dict(zip(self._variables, jets, strict=True)))

    def _coordinates(self, t: Interval) -> list[Interval]:
        if not len(self._start):
            return [t]
        others = (Interval(self._start) + self._slopes * (t - self.lo)).clip(*self._limits)
        return [t, *(others[i] for i in range(len(self._start)))]
