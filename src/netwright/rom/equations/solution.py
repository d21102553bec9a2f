"""What the solution of every equation offers, and what errors in its places cost in L²."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from netwright.arrays import Floats
from netwright.rom.equations.profile import Profile, find_breaks

# Places and values (n, nodes): a frame's graph, upright at a jump.
Polylines = tuple[Floats, Floats]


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

    def curves(self, params: Floats) -> list[Polylines]:
        """The frames as polylines with the same nodes at all parameters; places never fall."""

    def singularities(self, params: Floats) -> list[Singularity]: ...


def singularities_of(
    profile: Profile,
    params: Floats,
    places: Floats,
    gains: Floats | float,
    compressions: Floats | float,
) -> list[Singularity]:
    """For data whose breaks are carried to `places`, with values and slopes scaled."""
    rises, bends = profile.jumps(params)
    rises, bends = np.abs(rises), np.abs(bends)
    found = []
    for j in range(len(profile.breaks)):
        order = int(rises[:, j].max() <= 1e-9 * bends[:, j].max() * np.ptp(profile.span))
        strengths = (bends * gains * compressions if order else rises * gains)[:, j]
        if strengths.any():
            found.append(Singularity(order, places[:, j], strengths))
    return found


def front_accuracy(profile: Profile, tol: float, gain: float = 1) -> float:
    """How far all jumps may be off for an L² error of `tol`: moving a jump h by δ costs h√δ."""
    rises = profile.jumps(profile.field.setting.probes(200))[0] * gain
    energy = float((rises**2).sum(1).max())
    return min(tol**2 / (energy + 1e-300), 1e-3 * profile.field.setting.length)


def slope_norm(profile: Profile) -> float:
    """The largest L² norm of the data's slope between the breaks: what a unit shift costs."""
    shares: list[Floats] = [np.linspace(0, 1, 2049)] * len(profile.pieces)
    places, values = profile.outline(shares, profile.field.setting.probes(24))
    gaps = np.diff(places)
    is_real = gaps > 1e-12 * np.ptp(profile.span)
    return float(
        np.sqrt((np.diff(values) ** 2 * is_real / np.where(is_real, gaps, 1)).sum(1).max())
    )


def break_energies(profile: Profile, params: Floats) -> Floats:
    """The squared L² error that the stored breaks, and rounding in them, leave in the data."""
    field = profile.field
    rounding = 1e-13 * max(map(abs, profile.span))
    if not profile.breaks:
        size = np.abs(field(np.linspace(*profile.span, 257), params[:, None])).max(1)
        return np.asarray((1e-14 * size) ** 2 * field.setting.length)
    places = profile.places(params)
    misses = np.full(places.shape, rounding)
    for exact in find_breaks(field, [argument for _, argument in field.steps], profile.span) or []:
        gaps = np.abs(places - exact(params)[:, None])
        if gaps.max(0).min() < 1e-6 * np.ptp(profile.span):
            misses[:, gaps.max(0).argmin()] += gaps[:, gaps.max(0).argmin()]
    return np.asarray((profile.jumps(params)[0] ** 2 * misses).sum(1))


def halved(shares: list[Floats]) -> list[Floats]:
    return [np.union1d(own, (own[1:] + own[:-1]) / 2) for own in shares]


def shift_accuracy(profile: Profile, tol: float, is_conserved: bool) -> float:
    """How far the transport map may be off for an L² error of `tol`."""
    setting = profile.field.setting
    cost = slope_norm(profile)
    if is_conserved:  # an error in S shows in its derivative, times about its degree
        values = profile.outline(
            [np.linspace(0, 1, 257)] * len(profile.pieces), setting.probes(24)
        )[1]
        cost += 20 * np.abs(values).max() / np.sqrt(setting.length)
    return min(tol / (cost + 1e-300), 1e-2 * setting.length)
