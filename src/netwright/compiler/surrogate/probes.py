"""Points at which to compare a surrogate with its function."""

import itertools

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.surrogate.cross import Tucker
from netwright.compiler.surrogate.grid import Grid
from netwright.compiler.surrogate.sampler import Sampler

_CLIMBERS, _STEPS = 4, 8  # the steps are for each axis


def corners(sampler: Sampler) -> Floats:
    return np.array(list(itertools.product(*zip(sampler.lo, sampler.hi, strict=True))))


def scatter(grids: list[Grid], count: int, random: np.random.Generator) -> Floats:
    """Points (count, axes), no corner among them.

    Half are spread evenly, and half as the grids' nodes are. About a third lie on faces and edges.
    """
    strata = np.tile(np.arange(count // 2), (2, len(grids), 1))
    even, graded = (random.permuted(strata, axis=2) + random.random(strata.shape)) / (count // 2)
    shares = np.hstack([even, graded])
    on_face = random.random(shares.shape) < random.uniform(-1, 1, count)
    on_face[random.integers(len(grids), size=count), np.arange(count)] = False
    columns = []
    for grid, row in zip(grids, np.where(on_face, shares.round(), shares), strict=True):
        for half, knots in zip(np.split(row, 2), (grid.nodes[[0, -1]], grid.nodes), strict=True):
            columns.append(np.interp(half, np.linspace(0, 1, len(knots)), knots))
    return np.reshape(columns, (len(grids), count)).T


def climb(form: Tucker, sampler: Sampler, points: Floats, random: np.random.Generator) -> Floats:
    """`points`, and those met on random walks uphill from the ones where the form errs most.

    In three or four variables, scattered points alone can see under half of an error's peak.
    """

    def errors(x: Floats) -> Floats:
        return np.asarray(abs(form(x) - sampler(x)).max(axis=1))

    best, met = points[np.argsort(-errors(points))[:_CLIMBERS]], [points]
    for stride in np.geomspace(0.15, 0.03, _STEPS * points.shape[1]):
        steps = stride * (sampler.hi - sampler.lo) * random.normal(size=best.shape)
        met.append(np.clip(best + steps, sampler.lo, sampler.hi))
        best = np.where((errors(met[-1]) > errors(best))[:, None], met[-1], best)
    return np.vstack(met)
