"""Where a model is evaluated, in its own scaled coordinates."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from netwright.arrays import Floats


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


def wrapped(offsets: Floats, periods: tuple[float, ...]) -> Floats:
    """Offsets (..., dimensions), each periodic one replaced by its shortest equal."""
    if not any(periods):
        return offsets
    lengths = np.array(periods)
    return np.asarray(offsets - lengths * np.round(offsets / np.where(lengths > 0, lengths, 1)))
