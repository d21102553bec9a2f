"""The change from a user's units to the model's own, in which units and offsets have no say."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.rom.parts.grid import Grid, edges_around
from netwright.rom.snapshots.snapshots import Snapshots

_FARTHEST = 1e9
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
            if periodic[k] and not has_cells and _is_repeat(u, k + 2):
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
        with np.errstate(over="ignore"):
            return np.asarray(
                np.clip((x - self.origins[axis]) / self.lengths[axis], -_FARTHEST, _FARTHEST)
            )

    def grid(self, axes: tuple[Floats, ...], edges: Floats | None) -> Grid:
        scaled = tuple(self.position(axis, k) for k, axis in enumerate(axes))
        return Grid(scaled, self.periods, None if edges is None else self.position(edges, 0))


def _is_repeat(u: Floats, axis: int) -> bool:
    """Whether a ring lists its seam at both ends, and is smoother with one left out."""
    if u.shape[axis] < 8:
        return False
    once, twice = (u.take([last - 2, last - 1, last, 0, 1, 2], axis) for last in (-1, -2))
    kept, dropped = (np.abs(np.diff(seam, 3, axis)).sum() for seam in (once, twice))
    gap, step = (
        np.abs(np.diff(once.take(pair, axis), axis=axis)).sum() for pair in ([2, 3], [3, 4])
    )
    return bool(gap < 0.3 * step and dropped < kept)
