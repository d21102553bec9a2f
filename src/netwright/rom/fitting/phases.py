"""Angles made continuous over the parameters."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial import KDTree

from netwright.arrays import Floats
from netwright.rom.regression.holdout import trajectories

_NEIGHBOURS = 12


def unwrapped(turns: Floats, points: Floats) -> Floats:
    """Add whole numbers to `turns` so that it changes little between nearby `points`.

    The walk follows a spanning tree that prefers short steps and small changes.
    """
    count = len(points)
    near = KDTree(points).query(points, min(_NEIGHBOURS + 1, count))[1][:, 1:]
    pairs = [np.stack([np.repeat(np.arange(count), near.shape[1]), near.ravel()])]
    tracks = trajectories(points) or [np.arange(count)]
    pairs += [np.stack([rows[:-1], rows[1:]]) for rows in tracks]
    pairs.append(np.array([[rows[0] for rows in part] for part in (tracks[:-1], tracks[1:])], int))
    a, b = np.unique(np.hstack(pairs), axis=1)
    changes = np.abs((turns[a] - turns[b] + 0.5) % 1 - 0.5)
    costs = np.linalg.norm(points[a] - points[b], axis=1) + 0.1 * changes + 1e-12
    tree = minimum_spanning_tree(coo_array((costs, (a, b)), (count, count)))
    order, parents = breadth_first_order(tree, 0, directed=False)
    result = turns.copy()
    for row in order[1:]:
        result[row] += np.round(result[parents[row]] - result[row])
    return result


def circular_centres(masses: Floats, x: Floats, points: Floats) -> Floats:
    """The unwrapped centres of `masses` (n, len(x)) on a circle of length 1."""
    return unwrapped(np.angle(masses @ np.exp(2j * np.pi * x)) / (2 * np.pi), points)
