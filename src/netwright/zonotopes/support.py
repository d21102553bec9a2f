"""The difference of two support functions of zonotopes, which every bound here is about."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rigor.roundoff import dot_error, round_up

LARGEST = 1e100  # of an entry, so that nothing overflows
_UNDERFLOW = 1e-300


@dataclass(frozen=True, eq=False)
class SupportDifference:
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
        return 2 * dot_error(sum(self.generators.shape)) * self.mass + _UNDERFLOW

    def __call__(self, points: Floats) -> Floats:
        values: Floats = abs(points @ self.generators.T) @ self.signs + points @ self.linear
        return values

    def merged(self, angle: float = 2.0**-48) -> "SupportDifference":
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
        return SupportDifference(generators, np.sign(totals[kept]), self.linear, slack)


# Lengths and directions of vectors, at any scale.


def lengths(rows: Floats) -> Floats:
    """Euclidean lengths along the last axis, with no underflow in the squares."""
    scale = _scales(rows)
    result: Floats = scale * np.linalg.norm(rows / scale[..., None], axis=-1)
    return result


def normalised(rows: Floats) -> Floats:
    """Rows of length 1, or 0 for those that are 0."""
    scaled = rows / _scales(rows)[..., None]  # a subnormal length has too few digits to divide by
    size = np.linalg.norm(scaled, axis=-1, keepdims=True)
    unit: Floats = scaled / np.where(size > 0, size, 1.0)
    return unit


def _scales(rows: Floats) -> Floats:
    """The power of two just above each row's largest entry."""
    scales: Floats = np.ldexp(1.0, np.frexp(abs(rows).max(axis=-1, initial=0.0))[1])
    return scales


def parallel_groups(unit: Floats, angle: float) -> tuple[Ints, Ints]:
    """Number the lines that unit vectors span: each vector's line, and each line's first vector."""
    keys = unit @ np.random.default_rng(0).standard_normal(unit.shape[1])
    order = np.argsort(abs(keys), kind="stable")
    turned = (unit * np.where(keys < 0, -1.0, 1.0)[:, None])[order]
    starts = np.linalg.norm(np.diff(turned, axis=0, prepend=np.inf), axis=1) > angle
    firsts = np.minimum.reduceat(order, np.flatnonzero(starts))
    first = np.empty_like(order)
    first[order] = firsts[np.cumsum(starts) - 1]
    leaders, groups = np.unique(first, return_inverse=True)
    return groups, leaders


def half_turn(rows: Floats) -> tuple[Floats, Floats]:
    """Turn vectors of the plane upward, and find the τ that makes each along (-τ, 1 - |τ|).

    τ grows with the angle, from -1 to 1, and takes no transcendental function.
    """
    upward = np.where(rows[..., 1:] < 0, -rows, rows)
    size = abs(upward).sum(axis=-1)
    return upward, -upward[..., 0] / np.where(size > 0, size, 1.0)
