"""The frame whose map is the identity: POD."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from netwright.arrays import Floats
from netwright.rom.parts.base import affine, composed
from netwright.rom.parts.grid import Grid, Scatter


@dataclass(frozen=True)
class Still:
    """Modes on the training grid, linear between its points and constant beyond them."""

    modes: Floats  # (1 + k, fields, size)
    home: Grid

    def draw(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        return affine(coefficients, self._on(grid))

    def differentiate(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        slopes = np.moveaxis(self._on(grid)[1:], 0, -1)
        return np.repeat(slopes[None], len(coefficients), 0)

    def through(self, lift: Floats) -> "Still":
        return Still(composed(lift, self.modes), self.home)

    def closed(self) -> tuple[list[Floats], Floats]:
        """The axes and the modes (*shape, 1 + k, fields), with the seam of each periodic axis."""
        axes = list(self.home.axes)
        modes = np.moveaxis(self.modes, -1, 0).reshape(*self.home.shape, *self.modes.shape[:2])
        for k, period in enumerate(self.home.periods):
            if period and axes[k][0] + period > axes[k][-1]:
                axes[k] = np.append(axes[k], axes[k][0] + period)
                modes = np.concatenate([modes, modes.take([0], k)], k)
        return axes, modes

    def _on(self, grid: Grid | Scatter) -> Floats:
        if grid is self.home:
            return self.modes
        axes, modes = self.closed()
        columns = [
            np.clip(axis[0] + (x - axis[0]) % period if period else x, axis[0], axis[-1])
            for x, axis, period in zip(grid.points.T, axes, grid.periods, strict=True)
        ]
        return np.asarray(
            np.moveaxis(RegularGridInterpolator(axes, modes)(np.stack(columns, 1)), 0, -1)
        )
