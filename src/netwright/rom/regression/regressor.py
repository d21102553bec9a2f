"""A fitted regression, as a model stores it."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.rom.regression.kernels import Kernel


@dataclass(frozen=True)
class Regressor:
    """coefficient k = Σ over centres of kernel k (point, centre) × weight."""

    centres: Floats  # (m, p)
    weights: Floats  # (m, k)
    kernels: tuple[Kernel, ...]  # one a coefficient; most share theirs

    def __call__(self, points: Floats) -> Floats:
        out = np.empty((len(points), len(self.kernels)))
        for kernel, columns in self.groups().items():
            out[:, columns] = kernel(points, self.centres) @ self.weights[:, columns]
        return out

    def gradient(self, points: Floats) -> Floats:
        """Shape (n, p, k)."""
        out = np.empty((*points.shape, len(self.kernels)))
        for kernel, columns in self.groups().items():
            out[:, :, columns] = kernel.gradient(points, self.centres) @ self.weights[:, columns]
        return out

    def groups(self) -> dict[Kernel, list[int]]:
        groups: dict[Kernel, list[int]] = {}
        for k, kernel in enumerate(self.kernels):
            groups.setdefault(kernel, []).append(k)
        return groups
