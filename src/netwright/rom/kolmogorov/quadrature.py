"""The weights that turn a sum over a grid into an integral."""

import numpy as np

from netwright.arrays import Floats
from netwright.rom.parts.grid import edges_around
from netwright.rom.snapshots.snapshots import Snapshots


def cell_sizes(snapshots: Snapshots, has_cells: bool, periodic: tuple[bool, ...]) -> list[Floats]:
    """For each axis, the length that each of its points stands for.

    Points get the trapezoid rule, so the domain ends at the outer ones. It reaches half a cell
    further for cell averages, on a periodic axis that lists its seam once, and on an axis that
    starts half a cell from zero, as cell centres do.
    """
    sizes = []
    for k, axis in enumerate(snapshots.axes):
        edges = edges_around(axis) if snapshots.edges is None else snapshots.edges[k]
        is_centred = np.abs(edges[[0, -1]]).min() < 1e-3 * np.abs(np.diff(axis)).min()
        is_open = periodic[k] and not _repeats_seam(snapshots.u, k + 2)
        if snapshots.edges is None and not (has_cells or is_centred or is_open):
            edges[[0, -1]] = axis[[0, -1]]
        sizes.append(np.abs(np.diff(edges)))
    return sizes


def root_weights(sizes: list[Floats]) -> Floats:
    """Values times these have their L² norm as their Euclidean norm."""
    return np.sqrt(sizes[0] if len(sizes) == 1 else np.outer(*sizes))


def _repeats_seam(u: Floats, axis: int) -> bool:
    first, last = u.take(0, axis), u.take(-1, axis)
    return bool(np.abs(first - last).max() <= 1e-6 * np.ptp(first, axis=0).max() != 0)
