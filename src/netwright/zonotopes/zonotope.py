"""A zonotope is a sum of segments, and a zonoid is a limit of zonotopes."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
from flint import fmpz
from numpy.typing import ArrayLike

from netwright.arguments import whole_number
from netwright.arrays import Floats, frozen_array, real_array
from netwright.errors import InputError
from netwright.rigor.interval import float_bounds
from netwright.zonotopes.support import LARGEST, SupportDifference, half_turn

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Zonotope:
    """The set of centre + Σ tᵢ·generators[i] with every |tᵢ| ≤ 1.

    `generators` has shape (count, dimension), and the centre is the origin by default. `a + b` is
    the Minkowski sum.

    References
    ----------
    Venturi (2021), equation 5.1.
    """

    generators: Floats
    centre: Floats

    def __init__(self, generators: ArrayLike, centre: ArrayLike | None = None) -> None:
        rows = _finite(generators, "generators")
        if rows.ndim != 2 or not rows.shape[1]:
            raise InputError(
                f"`generators` must have shape (count, dimension), a row each, not {rows.shape}"
            )
        point = np.zeros(rows.shape[1]) if centre is None else _finite(centre, "centre")
        if point.shape != rows.shape[1:]:
            raise InputError(
                f"`centre` must have shape {rows.shape[1:]}, like a generator, not {point.shape}"
            )
        object.__setattr__(self, "generators", frozen_array(rows))
        object.__setattr__(self, "centre", frozen_array(point))

    def __reduce__(self) -> tuple[Any, ...]:
        return Zonotope, (self.generators, self.centre)  # unpickled arrays are writeable

    def __repr__(self) -> str:
        return f"<Zonotope of {len(self.generators)} generators in dimension {self.dimension}>"

    def __add__(self, other: "Zonotope") -> "Zonotope":
        check_pair(self, other, "the first term", "the second term")
        return Zonotope(np.vstack([self.generators, other.generators]), self.centre + other.centre)

    @property
    def dimension(self) -> int:
        """That of the space in which it lies."""
        return len(self.centre)

    def support(self, directions: ArrayLike) -> Floats:
        """The largest y·x over its points y, for each x: shape (…, dimension) gives shape (…)."""
        x = _finite(directions, "directions")
        if x.shape[-1:] != (self.dimension,):
            raise InputError(f"`directions` must have shape (n, {self.dimension}), not {x.shape}")
        rows = x.reshape(-1, self.dimension)
        blocks = np.array_split(rows, 1 + len(rows) * len(self.generators) // 2**20)
        values = [b @ self.centre + abs(b @ self.generators.T).sum(axis=1) for b in blocks]
        return np.concatenate(values).reshape(x.shape[:-1])[()]

    def vertices(self) -> Floats:
        """The corners of a zonotope in the plane, anticlockwise; shape (corners, 2)."""
        if self.dimension != 2:
            raise InputError(
                f"only a zonotope in the plane has an outline, and this one has dimension "
                f"{self.dimension}; project it, as in Zonotope(z.generators[:, :2], z.centre[:2])"
            )
        function = SupportDifference(
            self.generators, np.ones(len(self.generators)), self.centre
        ).merged()
        sides, order = half_turn(function.generators)
        sides = sides[np.argsort(order)]
        if not len(sides):
            return self.centre[None].copy()
        half = 2 * (np.cumsum(sides, axis=0) - sides) - sides.sum(axis=0)
        corners: Floats = self.centre + np.vstack([half, -half])
        return corners

    def plot(self, axes: "Axes", **style: Any) -> None:
        """Draw a zonotope in the plane on Matplotlib `axes`; `style` goes to `axes.fill`."""
        if not hasattr(axes, "fill"):
            raise InputError(f"`axes` must be Matplotlib axes, not {axes!r:.40}")
        corners = self.vertices()
        style.setdefault("alpha", 0.25)
        (patch,) = axes.fill(*corners.T, **style)
        colour = (patch.get_facecolor() if patch.get_fill() else patch.get_edgecolor())[:3]
        outline = np.vstack([corners, corners[:1]])
        axes.plot(*outline.T, color=colour, linewidth=1, marker="." if len(corners) == 1 else "")
        axes.set_aspect("equal")


def check_pair(first: Zonotope, second: Zonotope, *names: str) -> None:
    for value, name in zip((first, second), names, strict=True):
        if not isinstance(value, Zonotope):
            raise InputError(f"{name} must be a Zonotope, not {value!r:.40}")
    if first.dimension != second.dimension:
        raise InputError(
            f"{names[0]} has dimension {first.dimension} but {names[1]} has {second.dimension}; "
            f"give two zonotopes in one space"
        )


def difference(plus: Zonotope, minus: Zonotope) -> SupportDifference:
    """The support function of `plus` less that of `minus`."""
    signs = np.repeat([1.0, -1.0], [len(plus.generators), len(minus.generators)])
    return SupportDifference(
        np.vstack([plus.generators, minus.generators]), signs, plus.centre - minus.centre
    )


def _finite(values: ArrayLike, name: str) -> Floats:
    array = real_array(values, name)
    if not (abs(array) <= np.float64(LARGEST)).all():
        raise InputError(f"`{name}` must be finite, without NaN, and at most {LARGEST:g} in size")
    return array.astype(np.float64)


_ONE = 2**80


def zonoid_gap(d: int) -> float:
    """A proved lower bound on max |‖x‖∞ - h(x)| over the unit sphere of Rᵈ, for every zonoid's h.

    So no bias-free layer of ReLUs with positive output weights comes nearer to the ∞-norm,
    however wide. For odd d it is (m - 1)/(m + √d), rounded down, where m = E|ε₁ + … + ε_d| for
    random signs. An even d inherits the bound of d - 1, which is larger than its own.

    References
    ----------
    Venturi (2021), Proposition 5.1, sharpened; docs/mathematics/zonotopes.md has the proof.
    """
    d = whole_number(d, "`d`", 1, 10**6)
    d -= 1 - d % 2
    mean_below = (d * int(fmpz.bin_uiui(d - 1, d // 2)) * _ONE) >> (d - 1)
    root_above = math.isqrt(d * _ONE**2) + 1
    return float_bounds(Fraction(mean_below - _ONE, mean_below + root_above))[0]
