"""Values between the points of a grid or a mesh, and in place of a mask."""

import itertools

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from netwright.arrays import Bools, Floats, Ints
from netwright.rom.grid import Grid, Scatter, Space

_CHUNK = 2**15  # points at once
RIDGE = 1e-7  # on the slopes of a local fit, which points along a curve leave open


def interpolation(source: Space, points: Floats) -> csr_array:
    """The matrix (m, source.size) that interpolates at `points` (m, dimensions).

    It is continuous, and exact for linear functions. Beyond the source it levels off.
    """
    stencil = _multilinear if isinstance(source, Grid) else _moving_least_squares
    chunks = np.array_split(points, len(points) // _CHUNK + 1)
    found = [stencil(source, chunk) for chunk in chunks]  # type: ignore[arg-type]
    columns, weights = (np.concatenate(part) for part in zip(*found, strict=True))
    starts = np.arange(len(points) + 1) * columns.shape[1]
    return csr_array((weights.ravel(), columns.ravel(), starts), (len(points), source.size))


def resampled(matrix: csr_array, values: Floats) -> Floats:
    """`values` (..., source.size) to (..., m)."""
    flat = values.reshape(-1, values.shape[-1])
    return np.array([matrix @ row for row in flat]).reshape(*values.shape[:-1], matrix.shape[0])


def _multilinear(grid: Grid, points: Floats) -> tuple[Ints, Floats]:
    sides = []
    for x, knots, period, length in zip(
        points.T, grid.closed_axes, grid.periods, grid.shape, strict=True
    ):
        inside = knots[0] + (x - knots[0]) % period if period else x
        place = np.interp(inside, knots, range(len(knots)))
        low = np.minimum(place.astype(np.int64), len(knots) - 2)
        sides.append([(low, 1 + low - place), ((low + 1) % length, place - low)])
    corners = [tuple(zip(*corner, strict=True)) for corner in itertools.product(*sides)]
    columns = [np.ravel_multi_index(indices, grid.shape) for indices, _ in corners]
    return np.stack(columns, 1), np.stack([np.prod(shares, 0) for _, shares in corners], 1)


def _moving_least_squares(nodes: Scatter, points: Floats) -> tuple[Ints, Floats]:
    """A local linear fit with Franke and Nielson's weights, which are singular at each node."""
    count = min(4 * nodes.dimensions + 1, nodes.size)
    distances, columns = nodes.tree.query(points, np.arange(1, count + 1))
    radius = distances[:, -1:] * (1 + 1e-9) + 1e-300
    weights = ((radius - distances) / np.maximum(distances, 1e-12 * radius)) ** 2
    weights /= weights.sum(1, keepdims=True)
    offsets = (nodes.points[columns] - points[:, None]) / radius[..., None]
    centre = np.einsum("mk,mkd->md", weights, offsets)
    offsets -= centre[:, None]
    spread = (offsets * weights[..., None]).swapaxes(1, 2) @ offsets
    size = np.trace(spread, axis1=1, axis2=2)[:, None, None]
    spread += (RIDGE * size + 1e-200) * np.eye(nodes.dimensions)
    slopes = -weights * (offsets @ np.linalg.solve(spread, centre[..., None]))[..., 0]
    # Away from the nodes the slopes would extrapolate, so their weight is limited.
    slopes /= np.maximum(np.abs(slopes).sum(1, keepdims=True) / 2, 1)
    return columns, weights + slopes


def nearest(space: Space, points: Floats) -> Ints:
    """Which point of `space` is closest to each of `points`."""
    if isinstance(space, Scatter):
        return np.asarray(space.tree.query(points)[1])
    columns, weights = _multilinear(space, points)
    return np.asarray(columns[np.arange(len(points)), weights.argmax(1)])


def fill(u: Floats, points: Floats, mask: Bools) -> None:
    """Give the masked `points` in `u` (..., m) a mean of the nearest others, in place."""
    kept = np.flatnonzero(~mask)
    points = points / np.where(sides := np.ptp(points, 0), sides, 1)
    count = min(2 * points.shape[1], len(kept))
    distances, columns = KDTree(points[kept]).query(points[mask], np.arange(1, count + 1))
    weights = (distances + 1e-12) ** -2
    weights /= weights.sum(1, keepdims=True)
    for index in np.ndindex(u.shape[:-1]):
        u[index][mask] = (u[index][kept[columns]] * weights).sum(1)
