"""The difference of two support functions of zonotopes, which is what every bound here is about."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netwright.arrays import Floats
from netwright.rigor.interval import round_up
from netwright.rigor.matrices import drift
from netwright.zonotopes.vectors import lengths, normalised, parallel_groups

LARGEST = 1e100  # of an entry, so that nothing overflows
_UNDERFLOW = 1e-300


@dataclass(frozen=True, eq=False)
class Folds:
    """The function linear·x + Σ signs[i]·|generators[i]·x|.

    On the unit sphere it lies within `slack` of the function that it stands for.
    """

    generators: Floats
    signs: Floats
    linear: Floats
    slack: float = 0.0

    @cached_property
    def mass(self) -> float:
        """An upper bound on the total length of the generators and the linear part."""
        return round_up(float(lengths(self.generators).sum() + lengths(self.linear)))

    @property
    def rounding(self) -> float:
        """A bound on the rounding of four sums over all generators and coordinates, at ‖x‖ ≤ 1."""
        return 2 * drift(sum(self.generators.shape)) * self.mass + _UNDERFLOW

    def __call__(self, points: Floats) -> Floats:
        values: Floats = abs(points @ self.generators.T) @ self.signs + points @ self.linear
        return values

    def merged(self, angle: float = 2.0**-48) -> "Folds":
        """Add up generators within about `angle` of parallel; what that changes joins the slack."""
        if not len(self.generators):
            return self
        unit = normalised(self.generators)
        groups, leaders = parallel_groups(unit, angle)
        axes = unit[leaders][groups]
        along = (self.generators * axes).sum(axis=1)
        moved = lengths(self.generators - along[:, None] * axes).sum()
        totals = np.bincount(groups, self.signs * abs(along))
        kept = abs(totals) > 2.0**-50 * np.bincount(groups, abs(along))
        slack = round_up(self.slack + float(moved + abs(totals[~kept]).sum()) + self.rounding)
        generators = (abs(totals)[:, None] * unit[leaders])[kept]
        return Folds(generators, np.sign(totals[kept]), self.linear, slack)
