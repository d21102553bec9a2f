"""One hidden layer that stands for a function of one variable, with what is proved of it."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.rigor.interval import round_up


@dataclass(frozen=True, eq=False)
class Ridges:
    """g(s) = offset + Σ weights[i]·σ(rates[i]·(s − centres[i])), in real arithmetic.

    σ is tanh, with positive rates; in a ReLU network it is the ReLU.
    """

    rates: Floats
    centres: Floats
    weights: Floats
    offset: float

    def __len__(self) -> int:
        return len(self.rates)

    @property
    def steepest(self) -> float:
        """A Lipschitz constant on the whole line."""
        return round_up(float(abs(self.weights) @ abs(self.rates)))

    def sample(self, s: Floats) -> Floats:
        """Values with σ = tanh, in plain floating point: for planning, never for proof."""
        return np.tanh(self.rates * (s[:, None] - self.centres)) @ self.weights + self.offset


@dataclass(frozen=True, eq=False)
class Approximant:
    """`ridges` is within `gap` of a function on its argument's exact range.

    A computed argument strays from that range. Throughout `reach`, `ridges` has the Lipschitz
    constant `slope`.
    """

    ridges: Ridges
    gap: float
    slope: float
    reach: tuple[float, float]
