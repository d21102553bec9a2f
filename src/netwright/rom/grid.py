"""Where a model is evaluated, and the change from a user's units to the model's own.

In the model's units, the scales and offsets of space and of the fields have no say.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.rom.snapshots.snapshots import Snapshots

_FARTHEST_PLACE = 1e9
_MOST_ASPECT = 4.0  # up to this ratio of its sides, a plane keeps its angles


@dataclass(frozen=True)
class Grid:
    """An increasing rectilinear grid. Values on it are flat, the last axis running fastest."""

    axes: tuple[Floats, ...]
    periods: tuple[float, ...]  # 0 for an axis that is not periodic
    edges: Floats | None = None  # in one dimension, if the values are cell averages

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def points(self) -> Floats:
        """Shape (size, dimensions)."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), -1).reshape(self.size, -1)

    @property
    def spacing(self) -> float:
        """The typical distance between neighbours, on the finest axis."""
        return min(float(np.median(np.diff(axis))) for axis in self.axes)

    def bounds(self, axis: int = 0) -> Floats:
        """The edges of the cells, or of the intervals that the points stand for."""
        return edges_around(self.axes[axis]) if self.edges is None else self.edges


@dataclass(frozen=True)
class Scatter:
    """Points in the plane that form no grid."""

    points: Floats
    periods: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.points)


def edges_around(centres: Floats) -> Floats:
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])


def evenly(length: int, most: int) -> Ints:
    """At most `most` indices below `length`, evenly spread from the first to the last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(np.int64)


def wrapped(offsets: Floats, periods: tuple[float, ...]) -> Floats:
    """Offsets (..., dimensions), each periodic one replaced by its shortest equal."""
    if not any(periods):
        return offsets
    lengths = np.array(periods)
    return np.asarray(offsets - lengths * np.round(offsets / np.where(lengths > 0, lengths, 1)))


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
                np.clip(
                    (x - self.origins[axis]) / self.lengths[axis], -_FARTHEST_PLACE, _FARTHEST_PLACE
                )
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


def check_values(values: str | None) -> None:
    if values not in (None, "points", "cells"):
        raise InputError(f"values is {values!r}; give 'points' or 'cells'")


def sampling_of(
    snapshots: Snapshots, values: str | None, periodic: bool | Sequence[bool]
) -> tuple[bool, tuple[bool, ...]]:
    """Whether they are cell averages, and for each axis whether it is periodic."""
    dimensions = len(snapshots.axes)
    if np.shape(periodic) not in ((), (dimensions,)):
        raise InputError(
            f"periodic must be true or false, or one of them for each of {dimensions} axes"
        )
    has_cells = values == "cells" or (values is None and snapshots.edges is not None)
    return has_cells, tuple(np.broadcast_to(periodic, dimensions).astype(bool))
