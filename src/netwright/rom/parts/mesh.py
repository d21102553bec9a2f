"""A frame in one dimension: a profile carried on nodes that move."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.rom.parts import sweep
from netwright.rom.parts.base import affine, composed
from netwright.rom.parts.grid import Grid, Scatter


@dataclass(frozen=True)
class Mesh:
    """The polyline through (T(ξ), U(ξ)) at fixed reference nodes ξ, which is U(T⁻¹(x))."""

    places: Floats  # (1 + k, nodes)
    values: Floats  # (1 + k, fields, nodes)

    def draw(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        places, values = affine(coefficients, self.places), affine(coefficients, self.values)
        return sweep.draw(places, values, *layout(grid))

    def differentiate(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        return sweep.differentiate(
            affine(coefficients, self.places),
            affine(coefficients, self.values),
            np.moveaxis(self.places[1:], 0, -1).copy(),
            np.moveaxis(self.values[1:], 0, -1).copy(),
            *layout(grid),
        )

    def through(self, lift: Floats) -> "Mesh":
        return Mesh(composed(lift, self.places), composed(lift, self.values))


def layout(grid: Grid | Scatter) -> tuple[Floats, bool, bool]:
    """The grid as the kernels take it."""
    assert isinstance(grid, Grid)
    breaks = grid.axes[0] if grid.edges is None else grid.edges
    return np.array(breaks), grid.edges is not None, grid.periods[0] > 0
