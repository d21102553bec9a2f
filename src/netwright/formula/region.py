"""The part of a box on which conditions c ≥ 0 hold: testing points, and finding some.

Points are arrays (variables, n).
"""

from collections.abc import Sequence

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.formula.evaluate import enclose_step, evaluate, sample_step
from netwright.formula.expr import Expr
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

_BISECTIONS = 56
_DRAWS = 4096  # random points that are tried before any search
_WALKERS, _MAX_MOVES = 128, 12  # points that are pushed towards corners, and the pushes of each


class Region:
    """The points, with a value for each of `variables`, at which all `conditions` are ≥ 0."""

    def __init__(self, variables: Sequence[Expr], conditions: Sequence[Expr]) -> None:
        self.variables, self.conditions = variables, conditions

    def heights(self, points: Floats) -> Floats:
        """Each condition at each point, in floating point."""
        given = dict(zip(self.variables, points, strict=True))
        values = evaluate(self.conditions, given, sample_step)
        rows = [np.broadcast_to(value, points.shape[1:]) for value in values]
        return np.reshape(rows, (len(rows), *points.shape[1:]))

    def seems_to_contain(self, points: Floats) -> Bools:
        """As floating point sees it: for searches, never for proof."""
        return np.asarray((self.heights(points) >= 0).all(axis=0))

    def contains(self, cells: Interval) -> Bools:
        """Which cells, or points, are proved to lie wholly inside."""
        return np.asarray(self.least(cells).lo >= 0)

    def excludes(self, cells: Interval) -> Bools:
        """Which cells, or points, are proved to lie wholly outside."""
        return np.asarray(self.least(cells).hi < 0)

    @quiet
    def least(self, cells: Interval) -> Interval:
        """Enclose the least of the conditions on each cell."""
        given = {v: cells[i] for i, v in enumerate(self.variables)}
        lo = hi = np.full(cells.lo.shape[1:], np.inf)
        for value in evaluate(self.conditions, given, enclose_step):
            lo, hi = np.minimum(lo, value.lo), np.minimum(hi, value.hi)
        return Interval(lo, hi)

    def proved_near(self, point: Floats, anchor: Floats) -> Floats:
        """A point (variables,) that is proved inside, on the way to an `anchor` that is."""
        start = self.drawn_in(point[:, None], anchor[:, None])
        shares = np.array([0.0, *np.geomspace(1e-16, 0.1, 16)])
        tries = np.column_stack([start + (anchor[:, None] - start) * shares, anchor])
        return tries[:, self.contains(Interval(tries)).argmax()]

    def drawn_in(self, points: Floats, anchors: Floats) -> Floats:
        """Each point that is outside, moved to the boundary on its way to an anchor inside."""
        is_out = ~self.seems_to_contain(points)
        if not is_out.any():
            return points
        inner, outer = np.broadcast_to(anchors, points.shape)[:, is_out], points[:, is_out]
        for _ in range(_BISECTIONS):
            middle = np.where(inner == outer, inner, inner / 2 + outer / 2)
            is_in = self.seems_to_contain(middle)
            inner, outer = np.where(is_in, middle, inner), np.where(is_in, outer, middle)
        points = points.copy()
        points[:, is_out] = inner
        return points

    @quiet
    def anchors(self, limits: Interval, tries: Floats) -> Floats:
        """Some points that seem inside, from `tries` on; the deepest is first, and proved inside.

        There are none if the search finds no such point.
        """
        random = np.random.default_rng(0)
        lo, hi = limits.lo[:, None], limits.hi[:, None]
        shares = random.uniform(size=(len(lo), _DRAWS))
        tries = np.column_stack([tries, np.clip(lo * (1 - shares) + hi * shares, lo, hi)])
        heights = np.nan_to_num(self.heights(tries))
        scales = np.maximum(np.median(abs(heights), axis=1), 1e-300)

        def depth(points: Floats) -> Floats:
            least = (self.heights(points).T / scales).T.min(axis=0)
            return np.where(np.isnan(least), -np.inf, least)

        if self.seems_to_contain(tries).sum() < _WALKERS:  # too small for chance, so climb to it
            best, visited = tries[:, np.argsort(-depth(tries), kind="stable")[:16]], [tries]
            for radius in np.geomspace(0.3, 1e-9, 60 + 8 * min(len(lo), 100)):
                steps = random.normal(size=(*best.shape, 16)) * radius * (hi - lo)[:, :, None]
                steps *= random.uniform(size=steps.shape) < np.geomspace(1e-9, 1, 16) ** 0.1
                near = np.clip(best[:, :, None] + steps, lo[:, :, None], hi[:, :, None])
                best = near[:, np.arange(best.shape[1]), depth(near).argmax(axis=1)]
                visited.append(best)
            tries = np.column_stack(visited)
        inside = tries[:, self.seems_to_contain(tries)]
        proved = inside[:, self.contains(Interval(inside))]
        return (
            np.column_stack([proved[:, depth(proved).argmax()], inside]) if proved.size else proved
        )

    @quiet
    def spread(self, limits: Interval, points: Floats, anchors: Floats) -> Floats:
        """From `points` of the box: the first anchor, and inner, boundary and corner points."""
        random, count = np.random.default_rng(0), len(points)

        def some(among: Floats, size: int) -> Floats:
            return among[:, random.integers(among.shape[1], size=size)]

        starts = some(anchors, points.shape[1])
        edge = self.drawn_in(points, starts)
        shares = random.uniform(size=points.shape[1])
        inner = self.drawn_in(starts * (1 - shares) + edge * shares, starts)
        # Pushing one coordinate after another as far as it goes leads to corners.
        corners, walkers = some(inner, _WALKERS), np.arange(_WALKERS)
        for _ in range(min(3 * count, _MAX_MOVES)):
            is_moved = random.uniform(size=corners.shape) < 1 - 2 * _MAX_MOVES / (count + 12)
            is_moved[random.integers(count, size=_WALKERS), walkers] = True
            is_up = random.uniform(size=_WALKERS) < 0.5
            ends = np.where(is_up, limits.hi[:, None], limits.lo[:, None])
            corners = self.drawn_in(np.where(is_moved, ends, corners), corners)
        found = np.column_stack([anchors[:, 0], edge, inner[:, ::2], corners])
        return np.asarray(np.clip(found, limits.lo[:, None], limits.hi[:, None]))
