"""The change from a user's units to the model's own, in which units and offsets have no say."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.rom.parts.grid import Grid, edges_around
from netwright.rom.snapshots import Snapshots

_MOST_ASPECT = 4.0  # up to this ratio of its sides, a plane keeps its angles


@dataclass(frozen=True)
class Scaling:
    """Scaled = (user's - origin) / length in space, and (user's - level) / height in value."""

    origins: Floats  # (dimensions,)
    lengths: Floats  # (dimensions,), negative for an axis that decreases
    periods: tuple[float, ...]  # scaled; 0 for an axis that is not periodic
    levels: Floats  # (fields,)
    heights: Floats  # (fields,)

    @staticmethod
    def of(snapshots: Snapshots, periodic: tuple[bool, ...], has_cells: bool) -> "Scaling":
        u, origins, lengths = snapshots.u, [], []
        for k, axis in enumerate(snapshots.axes):
            ends = edges_around(axis) if snapshots.edges is None else snapshots.edges[k]
            first, last = u.take([0], k + 2), u.take([-1], k + 2)
            if periodic[k] and not has_cells and _is_repeat(first, last):
                ends = axis
            origins.append(ends[0])
            lengths.append(ends[-1] - ends[0])
        sides = np.abs(lengths)
        scales = (
            np.full(len(sides), sides.max()) if sides.max() <= _MOST_ASPECT * sides.min() else sides
        )
        periods = tuple(float(p) for p in sides / scales * periodic)

        rim = (
            u
            if len(origins) == 1
            else np.concatenate([u[..., 0], u[..., -1], u[:, :, 0], u[:, :, -1]], 2)
        )
        levels = np.array([np.median(rim[:, f]) for f in range(u.shape[1])])
        others = (0, *range(2, u.ndim))
        heights = np.maximum(u.max(others) - levels, levels - u.min(others))
        return Scaling(
            np.array(origins),
            scales * np.sign(lengths),
            periods,
            levels,
            np.where(heights > 0, heights, 1.0),
        )

    def position(self, x: Floats, axis: int) -> Floats:
        return np.asarray((x - self.origins[axis]) / self.lengths[axis])

    def grid(self, axes: tuple[Floats, ...], edges: Floats | None) -> Grid:
        scaled = tuple(self.position(axis, k) for k, axis in enumerate(axes))
        return Grid(scaled, self.periods, None if edges is None else self.position(edges, 0))


def _is_repeat(first: Floats, last: Floats) -> bool:
    """Whether a periodic grid lists its seam at both ends."""
    return bool(np.abs(first - last).max() <= 1e-6 * np.ptp(first, axis=0).max() != 0)
