"""Lower bounds from a jump or a kink that moves, as (t, μ) runs along a straight line.

Both bounds are limits for large N, where only the break matters and not the profile around it.
A break of order r (0 a jump, 1 a kink) has the size h, the jump of the r-th derivative, and the
place X. Each bound is the best over the lines given and over every stretch of their samples.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from netwright.arrays import Floats
from netwright.rom.kolmogorov.result import Law

_NAMES: tuple[Literal["jump", "kink"], ...] = ("jump", "kink")
_MOST_FRONTS = 4  # the largest breaks are tried; the others only stand in their way
_STILL = 1e-6  # of the domain's length: a smaller movement may be the solver's error


@dataclass(frozen=True)
class Fronts:
    """Breaks of the solution at equally spaced points of lines in (t, μ)."""

    orders: tuple[int, ...]
    places: Floats  # (fronts, lines, samples)
    strengths: Floats  # the same shape
    domain: tuple[float, float]

    def largest(self, order: int) -> list[int]:
        inside = (self.places > self.domain[0]) & (self.places < self.domain[1])
        sizes = (self.strengths * inside).max((1, 2), initial=0)
        chosen = [k for k in np.argsort(-sizes).tolist() if self.orders[k] == order and sizes[k]]
        return chosen[:_MOST_FRONTS]

    def rivals(self, front: int) -> list[int]:
        """The other breaks that are as sharp, and so could cancel this one."""
        sharp = (k for k, order in enumerate(self.orders) if order <= self.orders[front])
        return [k for k in sharp if k != front and self.strengths[k].any()]

    @property
    def least(self) -> float:
        return _STILL * (self.domain[1] - self.domain[0])


def linear_law(fronts: Fronts, order: int) -> Law:
    """d_N ≳ (∫h^(2/q) dX / N)^(q/2) / (π^(r+1)·√q), with q = 2r + 1.

    Keep only the interval that the break sweeps, alone, and name each solution by the break's
    place s. For a density w(s), d_N² is at least the tail Σ_{k>N} σ_k² of the singular values of
    the kernel √w(s)·u(x; s). Its r-th derivative jumps by √w·h across the diagonal, so by Weyl's
    law σ_k ~ (∫(√w·h)^(1/(r+1)) ds / (πk))^(r+1). Hölder's inequality picks w ∝ h^(2/q).

    References
    ----------
    Venturi (2021), Propositions 2.1 and 2.2, give a rate; that of 2.2 should read N^(-s-3/2).
    """
    name, q, best, length = _NAMES[order], 2 * order + 1, 0.0, 0.0
    places = np.clip(fronts.places, *fronts.domain)
    for k in fronts.largest(order):
        rivals = places[fronts.rivals(k)]
        for line, (path, sizes) in enumerate(zip(places[k], fronts.strengths[k], strict=True)):
            steps = np.diff(path)
            swept = np.abs(path - path[:, None])
            is_valid = (_least_onward(steps) >= 0) | (_least_onward(-steps) >= 0)
            is_valid = np.pad(is_valid, ((0, 1), (1, 0))) & (swept > fronts.least)
            low, high = np.minimum(path, path[:, None]), np.maximum(path, path[:, None])
            for rival in rivals[:, line]:
                is_above = _least_onward(rival) >= high - 1e-3 * fronts.least
                is_valid &= is_above | (-_least_onward(-rival) <= low + 1e-3 * fronts.least)
            sums = np.cumsum([0, *np.abs(steps) * np.minimum(sizes[1:], sizes[:-1]) ** (2 / q)])
            integrals = np.where(is_valid, sums - sums[:, None], 0)
            if integrals.max() > best:
                best, length = float(integrals.max()), float(swept.flat[integrals.argmax()])
    if not best:
        return Law("linear", name, None, None, f"no {name} moves inside the domain on its own")
    constant = best ** (q / 2) / (np.pi ** (order + 1) * q**0.5)
    reason = f"a {name} of about {(best / length) ** (q / 2):.3g} sweeps a length of {length:.3g}"
    return Law("linear", name, q / 2, constant, reason)


def shallow_law(fronts: Fronts, order: int) -> Law:
    """Error ≳ h·√(ε/8) for a jump and h·√(ε³/24) for a kink, with ε = κ/(16N²).

    Along a stretch 0 ≤ s ≤ 1 with |X''| ≥ κ, each unit breaks at a place a(s) that is affine.
    The set where |X - a| < ε has a measure m ≤ 4√(ε/κ): it holds three points m/2 apart, whose
    second difference gives κ ≤ 16ε/m². So at some s all N units break at least ε from X, and the
    network is affine in x within ε of X. The best affine fit there errs as stated.

    References
    ----------
    Venturi (2021), Proposition 2.4 and Corollary A.5, argue so with ε ≳ N^-3, which gives the
    weaker N^(-3/2) and N^(-9/2).
    """
    name, power, best, bend = _NAMES[order], order + 0.5, 0.0, 0.0
    samples = np.arange(fronts.places.shape[2] - 2)
    spans = np.maximum(samples - samples[:, None], 0) ** 2
    for k in fronts.largest(order):
        places = fronts.places[k]
        is_clear = (places > fronts.domain[0]) & (places < fronts.domain[1])
        is_clear &= (np.abs(fronts.places[fronts.rivals(k)] - places) > fronts.least).all(0)
        curvatures = np.diff(places, 2) * is_clear[:, 1:-1]
        for curvature, sizes in zip(curvatures, fronts.strengths[k][:, 1:-1], strict=True):
            bends = np.maximum(_least_onward(curvature), _least_onward(-curvature)).clip(0) * spans
            values = _least_onward(sizes).clip(0) * (bends / 16) ** power * (bends > fronts.least)
            if values.max() > best:
                best, bend = float(values.max()), float(bends.flat[values.argmax()])
    if not best:
        reason = f"each {name} is still or moves along a plane in (x, t, μ), which units can follow"
        return Law("shallow", name, None, None, reason)
    reason = f"the path of a {name} bends by at least {bend / 8:.3g} from a straight line"
    return Law("shallow", name, 2 * power, best / (8, 24)[order] ** 0.5, reason)


def _least_onward(values: Floats) -> Floats:
    """Entry (i, j) is the least of values[i : j + 1], and -inf for j < i."""
    is_onward = ~np.tri(len(values), k=-1, dtype=bool)
    least = np.minimum.accumulate(np.where(is_onward, values, np.inf), 1)
    return np.where(is_onward, least, -np.inf)
