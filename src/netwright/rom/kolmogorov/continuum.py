"""Estimates of how far the widths of snapshots lie from those of the solutions they sample.

Both are squared distances, for N = 1 to `count`, read from what N POD modes leave of the
snapshots. So they fall as fast as the widths do where the data are smooth.
"""

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rom.kolmogorov.bracket import tails

_ROWS = 96  # the snapshots looked at, evenly spread


def between_snapshots(coordinates: Floats, params: Floats, count: int) -> Floats:
    """What a solution midway between two neighbouring snapshots may add.

    A step midway between two others is half their distance from their mean, at right angles.
    """
    rows = _spread(len(params), 4 * _ROWS)
    points = (params - params.min(0)) / np.where(np.ptp(params, 0) > 0, np.ptp(params, 0), 1)
    distances = sum((column[rows, None] - column) ** 2 for column in points.T)
    largest = np.zeros(count)
    for column in points.T[np.ptp(points, 0) > 0]:
        differs = np.abs(column[rows, None] - column) > 1e-9
        neighbours = np.where(differs, distances, np.inf).argmin(1)
        gaps = tails(coordinates[rows] - coordinates[neighbours]).max(0)
        largest = np.maximum(largest, gaps[1 : count + 1] / 4)
    return largest


def within_cells(vectors: Floats, coordinates: Floats, roots: Floats, count: int) -> Floats:
    """What the grid may hide: a jump J, anywhere in a cell of length h, moves the norm by hJ²/2.

    `vectors` are the snapshots (n, fields, *grid) times `roots`, the roots of the cells' sizes.
    """
    leading = coordinates[:, :count]
    modes = np.tensordot((leading / np.maximum((leading**2).sum(0), 1e-300)).T, vectors, 1) / roots
    rows = _spread(len(vectors), _ROWS)
    residuals, changes = _steps(vectors[rows] / roots, roots), _steps(modes, roots)
    largest = np.zeros(count)
    for k in range(count):
        residuals -= leading[rows, k, None] * changes[k]
        largest[k] = np.einsum("ij,ij->i", residuals, residuals).max() / 2
    return largest


def _steps(values: Floats, roots: Floats) -> Floats:
    """The differences of neighbours along each axis, weighted for the L² norm, a row each."""
    steps = []
    for axis in range(-roots.ndim, 0):
        weights = np.maximum(np.delete(roots, 0, axis), np.delete(roots, -1, axis))
        steps.append((np.diff(values, axis=axis) * weights).reshape(len(values), -1))
    return np.hstack(steps)


def _spread(count: int, most: int) -> Ints:
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))
