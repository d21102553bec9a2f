"""The terms that a fitted model adds up, and the simplest: POD's, whose map is the identity.

The others are in `moving_mesh`, for a line, and `warped_spline`, for a plane.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from netwright.arrays import Floats
from netwright.rom.grid import Grid, Scatter


class Part(Protocol):
    """A field that depends on k coefficients.

    Its arrays are affine in them: along the first axis come the constant term, then k slopes.
    """

    def evaluate(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        """(n, k) to (n, fields, size)."""

    def differentiate(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        """(n, k) to (n, fields, size, k)."""

    def through(self, lift: Floats) -> Self:
        """The same part in new coefficients c, the old ones being `affine(c, lift)`."""


def affine(coefficients: Floats, terms: Floats) -> Floats:
    flat = coefficients @ terms[1:].reshape(len(terms) - 1, terms[0].size)
    flat += terms[0].ravel()
    return flat.reshape(len(coefficients), *terms.shape[1:])


def composed(lift: Floats, terms: Floats) -> Floats:
    result = np.tensordot(lift, terms[1:], 1)
    result[0] += terms[0]
    return result


def evaluate_all(parts: Sequence[Part], coefficients: Floats, grid: Grid | Scatter) -> Floats:
    total = parts[0].evaluate(coefficients, grid)
    for part in parts[1:]:
        total += part.evaluate(coefficients, grid)
    return total


@dataclass(frozen=True)
class PodModes:
    """Modes on the training grid, linear between its points and constant beyond them."""

    modes: Floats  # (1 + k, fields, size)
    grid: Grid

    def evaluate(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        return affine(coefficients, self._on(grid))

    def differentiate(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        slopes = np.moveaxis(self._on(grid)[1:], 0, -1)
        return np.repeat(slopes[None], len(coefficients), 0)

    def through(self, lift: Floats) -> "PodModes":
        return PodModes(composed(lift, self.modes), self.grid)

    def closed(self) -> tuple[list[Floats], Floats]:
        """The axes and the modes (*shape, 1 + k, fields), with the seam of each periodic axis."""
        axes = list(self.grid.axes)
        modes = np.moveaxis(self.modes, -1, 0).reshape(*self.grid.shape, *self.modes.shape[:2])
        for k, period in enumerate(self.grid.periods):
            if period and axes[k][0] + period > axes[k][-1]:
                axes[k] = np.append(axes[k], axes[k][0] + period)
                modes = np.concatenate([modes, modes.take([0], k)], k)
        return axes, modes

    def _on(self, grid: Grid | Scatter) -> Floats:
        if grid is self.grid:
            return self.modes
        axes, modes = self.closed()
        columns = [
            np.clip(axis[0] + (x - axis[0]) % period if period else x, axis[0], axis[-1])
            for x, axis, period in zip(grid.points.T, axes, grid.periods, strict=True)
        ]
        return np.asarray(
            np.moveaxis(RegularGridInterpolator(axes, modes)(np.stack(columns, 1)), 0, -1)
        )
