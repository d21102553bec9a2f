"""The four targets, each with its probability measure.

References
----------
Venturi (2021), Example 1; Wu (2024), Theorems 2, 7 and 9.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flint import arb
from numpy.typing import ArrayLike
from scipy.special import jv

from netwright.arguments import whole_number
from netwright.arrays import Floats, real_array
from netwright.checker.intervals import precision
from netwright.errors import InputError, UnreachableError
from netwright.harmonics.sphere import checked_points, sample_sphere

FAMILIES = ("oscillatory", "inner-product", "radial", "sawtooth")
MAX_DIM = 10**6
LANDAU = 0.456  # J_ν(s)² <= LANDAU·ν^(-2/3), and so s·J_ν(s)² <= 2·LANDAU·ν^(1/3) for ν >= 1
_MAX_NUMBERS = 2**28


@dataclass(frozen=True)
class HardTarget:
    """One member of a family: call it on points, and `sample` its measure.

    For the sawtooth, `dim` is the number of folds, and there is one input.
    """

    family: str
    dim: int

    def __post_init__(self) -> None:
        if not isinstance(self.family, str) or self.family not in FAMILIES:
            raise InputError(
                f"unknown family {self.family!r:.40}; choose from {', '.join(FAMILIES)}"
            )
        object.__setattr__(self, "dim", whole_number(self.dim, "`dim`", 2, MAX_DIM))

    @property
    def inputs(self) -> int:
        """The number of columns of a point: for inner-product, x and then y."""
        return {"inner-product": 2 * self.dim, "sawtooth": 1}.get(self.family, self.dim)

    @property
    def norm(self) -> str:
        """The norm of every error: "l1" for the sawtooth, else "l2" over all outputs together."""
        return "l1" if self.family == "sawtooth" else "l2"

    @property
    def formula(self) -> str:
        d = self.dim
        return {
            "oscillatory": f"exp(2*pi*i*{d * d}*sum(relu(x))), as real and imaginary part",
            "inner-product": f"sin(pi*{d**3}*<x, y>)",
            "radial": f"cos(4*s) for s <= {cutoff(d)} and 0 beyond, s = {radial_scale(d):.6g}*|x|",
            "sawtooth": f"the tent map composed {d} times, with one input",
        }[self.family]

    @property
    def measure(self) -> str:
        d = self.dim
        return {
            "oscillatory": f"{d} independent inputs of density 1.5*(sin(pi*x)/(pi*x))^4",
            "inner-product": f"x and y independent and uniform on the unit sphere of R^{d}",
            "radial": f"a uniform direction in R^{d}, and s of density {d}*J_{d / 2:g}(s)^2/s",
            "sawtooth": "uniform on [0, 1]",
        }[self.family]

    def __call__(self, points: ArrayLike) -> Floats:
        """Map `points` (n, inputs) to values (n, outputs); only oscillatory has two outputs."""
        x, d = self._checked(points), self.dim
        if self.family == "oscillatory":
            turns = (d * d * (np.maximum(x, 0) % 1).sum(axis=1)) % 1
            return np.column_stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])
        if self.family == "inner-product":
            product = checked_points(x[:, :d], d) * checked_points(x[:, d:], d)
            return np.asarray(np.sin(np.pi * d**3 * product.sum(axis=1, keepdims=True)))
        if self.family == "radial":
            s = radial_scale(d) * np.linalg.norm(x.clip(-1e9, 1e9), axis=1, keepdims=True)
            return np.where(s <= cutoff(d), np.cos(4 * s), 0.0)
        if ((x < 0) | (x > 1)).any():
            raise InputError("the sawtooth is defined on [0, 1], but a point lies outside it")
        for _ in range(min(d, 1100)):  # by then every float has reached the fixed point 0
            x = 2 * np.minimum(x, 1 - x)
        return x

    def sample(self, count: int, seed: int = 0) -> Floats:
        """Draw `count` points (count, inputs) from the measure itself, tails included."""
        count, d = whole_number(count, "`count`", 1), self.dim
        random = np.random.default_rng(whole_number(seed, "`seed`", 0))
        if count * self.inputs > _MAX_NUMBERS:
            raise UnreachableError(
                f"{count:,} points of {self.inputs:,} inputs are more than 2 GiB; "
                f"draw several batches with different seeds"
            )
        if self.family == "oscillatory":
            sizes = _by_rejection(lambda x: np.sinc(x) ** 4, 1 / np.pi, 4, count * d, random)
            return np.asarray(sizes * random.choice([-1.0, 1.0], count * d)).reshape(count, d)
        if self.family == "inner-product":
            return np.hstack([sample_sphere(d, count, random) for _ in "xy"])
        if self.family == "radial":
            order = d / 2
            peak = 2 * LANDAU * order ** (-5 / 3)
            s = _by_rejection(lambda s: jv(order, s) ** 2 / (s * peak), order, 2, count, random)
            return np.asarray(sample_sphere(d, count, random) * s[:, None] / radial_scale(d))
        return random.random((count, 1))

    def _checked(self, points: ArrayLike) -> Floats:
        x = real_array(points, "points").astype(np.float64, copy=False)
        if x.ndim == 1 and self.inputs == 1:
            x = x[:, None]
        if x.ndim != 2 or x.shape[1] != self.inputs:
            order = ", x and then y" * (self.family == "inner-product")
            raise InputError(f"`points` must have shape (n, {self.inputs}){order}, not {x.shape}")
        if not np.isfinite(x).all():
            raise InputError("`points` must be finite, but they hold NaN or infinity")
        return x


def cutoff(d: int) -> int:
    """Where the radial target ends. It grows with d, as the measure starts at s = d/2."""
    return max(200, 10 * d)


def radial_scale(d: int) -> float:
    """2πR, for the radius R of the ball of volume 1."""
    with precision():
        return float(2 * arb.pi().sqrt() * ((arb(d) / 2 + 1).lgamma() / d).exp())


def _by_rejection(
    shape: Callable[[Floats], Floats],
    knee: float,
    decay: int,
    count: int,
    random: np.random.Generator,
) -> Floats:
    """Draw x > 0 with a density in proportion to `shape`, which is <= min(1, (knee/x)^decay)."""
    found, missing = [], count
    while missing > 0:
        side, place, height = 1 - random.random((3, min(2 * missing + 1000, 2**20)))
        x = knee * np.where(side > 1 / decay, place, place ** (-1 / (decay - 1)))
        found.append(x[height * (knee / np.maximum(x, knee)) ** decay < shape(x)])
        missing -= len(found[-1])
    return np.concatenate(found)[:count]
