"""The targets of the four families, each with its probability measure.

References
----------
Venturi (2021), Theorem 3.3 and Example 1; Wu (2024), Theorems 2, 7 and 9.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from flint import arb
from numpy.typing import ArrayLike
from scipy.special import jv

from netwright.arguments import whole_number
from netwright.arrays import Floats, real_array
from netwright.checker.intervals import precision
from netwright.errors import InputError, UnreachableError
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.sources import formula_texts
from netwright.harmonics.sphere import checked_points, sample_sphere
from netwright.separation.families.profiles import (
    DANIELY,
    LARGEST_VALUE,
    Profile,
    parsed,
    read_profile,
)

FAMILIES = ("oscillatory", "inner-product", "radial", "sawtooth")
MAX_DIM = 10**6
LANDAU = 0.456  # J_ν(s)² <= LANDAU·ν^(-2/3), and so s·J_ν(s)² <= 2·LANDAU·ν^(1/3) for ν >= 1
_MAX_NUMBERS = 2**28
_OWNERS = {"r": "oscillatory", "w": "oscillatory", "v": "oscillatory", "profile": "inner-product"}

Weights: TypeAlias = ArrayLike | str | None


@dataclass(frozen=True)
class HardTarget:
    """One member of a family: call it on points, and `sample` its measure.

    For the sawtooth, `dim` is the number of levels, and there is one input.

    Attributes
    ----------
    r, w, v
        For oscillatory: the target is exp(2πi·r·(v·x + w·relu(x))). `r` is a number or a formula
        in d. Each of `w` and `v` is one number for all inputs, `dim` numbers, or a formula in d
        and the index k, from 1. A formula stands for its values in float64. The defaults are d²,
        1 and 0.
    profile
        For inner-product: the target is h(⟨x, y⟩), for a formula h in z and d that is defined on
        [−1, 1]. It is text, a SymPy expression or a NumPy function of z. The default is
        "sin(pi*d^3*z)".
    """

    family: str
    dim: int
    _: KW_ONLY
    r: float | str | None = None
    w: Weights = None
    v: Weights = None
    profile: object = None

    def __post_init__(self) -> None:
        if not isinstance(self.family, str) or self.family not in FAMILIES:
            raise InputError(
                f"unknown family {self.family!r:.40}; choose from {', '.join(FAMILIES)}"
            )
        object.__setattr__(self, "dim", whole_number(self.dim, "`dim`", 2, MAX_DIM))
        for name, owner in _OWNERS.items():
            if (given := getattr(self, name)) is None:
                continue
            if owner != self.family:
                raise InputError(f"only {owner} takes `{name}`; leave it out for {self.family}")
            object.__setattr__(self, name, _hashable(name, given))
        if self.family == "oscillatory":
            _ = self.oscillation
        elif self.profile is not None:
            _ = self.outer

    @property
    def is_published(self) -> bool:
        """Whether it is the family's default, which is defined for every dimension."""
        return all(getattr(self, name) is None for name in _OWNERS)

    @cached_property
    def oscillation(self) -> tuple[float, Floats, Floats]:
        """r, w and v. If all inputs are alike, w and v may hold one entry each."""
        d = self.dim
        r = _numbers("r", float(d * d) if self.r is None else self.r, d)
        w = _numbers("w", 1.0 if self.w is None else self.w, d)
        v = _numbers("v", 0.0 if self.v is None else self.v, d)
        if len(r) > 1:
            raise InputError("`r` must be one number, or a formula in d alone")
        if not abs(r[0]) * max(abs(w).max(), abs(v).max()) >= 1 / LARGEST_VALUE:
            raise InputError(
                "the target is constant; give an `r`, and a `w` or `v`, that are not 0"
            )
        w, v = np.broadcast_arrays(w, v)
        return float(r[0]), w, v

    @property
    def outer(self) -> Profile:
        """The profile of an inner-product target."""
        return read_profile(DANIELY if self.profile is None else str(self.profile), self.dim)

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
        if self.profile is not None:
            return f"h(<x, y>) with h(z) = {' '.join(str(self.profile).split())}"
        if not self.is_published:
            r, w, v = self.oscillation
            return (
                f"exp(2*pi*i*r*(v.x + w.relu(x))), as real and imaginary part, with r = {r:.10g}, "
                f"w = {_listed(w)} and v = {_listed(v)}"
            )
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
            r, w, v = self.oscillation
            turns = (r * (v + w * (x > 0)) * x.clip(-(2.0**60), 2.0**60) % 1).sum(axis=1)
            return np.column_stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])
        if self.family == "inner-product":
            product = checked_points(x[:, :d], d) * checked_points(x[:, d:], d)
            return self.outer(product.sum(axis=1, keepdims=True))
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


def _hashable(name: str, given: Any) -> str | float | tuple[float, ...]:
    if name == "profile":
        texts = formula_texts(given, ["z"])
        if len(texts) > 1:
            raise InputError(f"`profile` must be one formula, not {len(texts)}")
        return texts[0]
    if isinstance(given, str):
        return given
    values = real_array(given, name).astype(np.float64)
    if values.ndim > 1:
        raise InputError(f"`{name}` must be a number or a flat list, not of shape {values.shape}")
    return tuple(values.tolist()) if values.ndim else float(values)


def _numbers(name: str, given: Weights, d: int) -> Floats:
    """One number, or d."""
    if isinstance(given, str):
        try:
            root = parsed(given, d, "k", 1.0, float(d))
        except InputError as error:
            raise InputError(f"in `{name}`, {error}") from None
        given = sample(root, {variable("k"): np.arange(1.0, d + 1)})
    values = np.array(given, np.float64, ndmin=1)
    if name != "r" and len(values) not in (1, d):
        raise InputError(f"`{name}` has {len(values):,} entries; give one, or {d:,} for d = {d:,}")
    if not (len(values) and (abs(values) <= LARGEST_VALUE).all()):
        raise InputError(f"`{name}` must be finite, and at most {LARGEST_VALUE:g} in size")
    return values


def _listed(values: Floats) -> str:
    if (values == values[0]).all():
        return f"{values[0]:.10g}"
    return f"({', '.join(f'{each:.4g}' for each in values[:4])}{', ...' * (len(values) > 4)})"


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
