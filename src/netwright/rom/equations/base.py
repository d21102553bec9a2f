"""What the solution of every equation offers."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from netwright.arrays import Floats
from netwright.rom.equations.profile import Profile

Curve = tuple[Floats, Floats]  # places and values (n, nodes): a frame's graph, upright at a jump


class OutOfReach(Exception):
    """A part of the model could not be resolved; `tol` is about the least that it allows."""

    def __init__(self, part: str, tol: float) -> None:
        super().__init__(part, tol)
        self.part, self.tol = part, tol


@dataclass(frozen=True)
class Singularity:
    """A jump (order 0) or a kink (order 1) of the solution, at n rows of parameters."""

    order: int
    places: Floats
    strengths: Floats  # how much the solution, or its slope, jumps


class Solution(Protocol):
    @property
    def profile(self) -> Profile: ...

    def __call__(self, params: Floats, x: Floats) -> Floats:
        """(n, p) and increasing (m,) to (n, m)."""

    def curves(self, params: Floats) -> list[Curve]:
        """The frames as polylines with the same nodes at all parameters; places never fall."""

    def singularities(self, params: Floats) -> list[Singularity]: ...


def singularities_of(
    profile: Profile,
    params: Floats,
    places: Floats,
    gains: Floats | float,
    squeezes: Floats | float,
) -> list[Singularity]:
    """For data whose breaks are carried to `places`, with values and slopes scaled."""
    rises, bends = profile.jumps(params)
    rises, bends = np.abs(rises), np.abs(bends)
    found = []
    for j in range(len(profile.breaks)):
        order = int(rises[:, j].max() <= 1e-9 * bends[:, j].max() * np.ptp(profile.span))
        strengths = (bends * gains * squeezes if order else rises * gains)[:, j]
        if strengths.any():
            found.append(Singularity(order, places[:, j], strengths))
    return found
