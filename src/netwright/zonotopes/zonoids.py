"""How far the cross-polytope lies from every zonoid."""

import math
from fractions import Fraction

from flint import fmpz

from netwright.arguments import whole_number
from netwright.rigor.interval import float_bounds

_ONE = 2**80


def zonoid_gap(d: int) -> float:
    """A proved lower bound on max |‖x‖∞ - h(x)| over the unit sphere of Rᵈ, for every zonoid's h.

    So no bias-free layer of ReLUs with positive output weights comes nearer to the ∞-norm,
    however wide. For odd d it is (m - 1)/(m + √d), rounded down, where m = E|ε₁ + … + ε_d| for
    random signs. An even d inherits the bound of d - 1, which is larger than its own.

    References
    ----------
    Venturi (2021), Proposition 5.1, sharpened; docs/zonotopes.md has the proof.
    """
    d = whole_number(d, "d", 1, 10**6)
    d -= 1 - d % 2
    mean_below = (d * int(fmpz.bin_uiui(d - 1, d // 2)) * _ONE) >> (d - 1)
    root_above = math.isqrt(d * _ONE**2) + 1
    return float_bounds(Fraction(mean_below - _ONE, mean_below + root_above))[0]
