"""The spectrum of a function on the sphere, and what it says of shallow networks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from netwright.arguments import checked_tolerance, whole_number
from netwright.arrays import Floats, frozen_array
from netwright.errors import InputError
from netwright.harmonics.budgets import Verdict, variation, verdict
from netwright.harmonics.projection import MAX_DEGREE, BasisParts, Components, exact_components
from netwright.harmonics.ridge_sums import RidgeSum, is_ridge_sum
from netwright.harmonics.sphere import (
    climb,
    generator,
    landmarks,
    sample_coordinates,
    sample_sphere,
)
from netwright.harmonics.targets import Energies, Function, Target, on_sphere

# How evenly a function and its components cover the sphere, from samples and local search.
#
# ℓ∞,₂ = ‖f‖∞/‖f‖₂ and ℓ₂,₁ = ‖f‖₂/‖f‖₁ are 1 for a function of constant size. A harmonic of degree
# k has ℓ∞,₂ ≤ √N_k, with equality for one unit. Venturi (2021), section 3.4.2.

_SPREAD_WORK = 6e7  # in the units of `Target.cost`, for each of sampling and searching
_SAMPLES = (500, 200_000)
_STEPS = 60


@dataclass(frozen=True)
class Spread:
    """Estimates. `linf_l2` is the largest value found, so the true ratio is no smaller."""

    linf_l2: float
    l2_l1: float
    samples: int


def spread_of_whole(target: Target, total: float, random: np.random.Generator) -> Spread | None:
    def sizes(points: Floats) -> Floats:
        return abs(target.local(points))[None]

    return _spreads(sizes, target, target.cost, np.array([total]), random)[0]


def spread_of_parts(
    target: Target, parts: Components, energies: Energies, random: np.random.Generator
) -> list[Spread | None]:
    """One for each degree that `parts` has; None for zero, or where the two measures disagree."""
    count = parts.max_degree + 1
    own, known = parts.energies.values[:count], energies.values[:count]
    agrees = (abs(own - known) <= 0.1 * own + 3 * energies.errors[:count]) & (
        energies.least[:count] > 0
    )
    peaks = parts.log_peaks() if isinstance(parts, RidgeSum) else None
    found = _spreads(lambda x: abs(parts(x)), target, parts.cost, own * agrees, random, peaks)
    if count > 1 and found[1]:  # a linear function is one unit
        found[1] = replace(found[1], linf_l2=math.sqrt(target.d))
    return found


def _spreads(
    sizes: Callable[[Floats], Floats],
    target: Target,
    cost: float,
    energies: Floats,
    random: np.random.Generator,
    log_peaks: Floats | None = None,
) -> list[Spread | None]:
    found: list[Spread | None] = [None] * len(energies)
    if not (present := np.flatnonzero(energies > 1e-300)).size:
        return found
    d, kept = target.d, target.size
    cost += 10 * kept
    count = int(np.clip(_SPREAD_WORK / (cost + len(energies)), *_SAMPLES))
    points = sample_coordinates(d, kept, count, random)
    if len(marks := landmarks(d, kept, random)) * cost < _SPREAD_WORK:
        points = np.vstack([points, marks])
    values = np.nan_to_num(sizes(points))
    steps = min(int(_SPREAD_WORK / (len(present) * ((kept + 30) * cost + 2e5))), _STEPS)
    for k in present:
        peak = values[k].max()
        if steps > 1:
            for start in (values[k].argmax(), values[k, :count].argmax()):
                top = climb(lambda x, k=k: sizes(x)[k], d, points[start], steps // 2 + 1)[1]  # type: ignore[misc]
                peak = max(peak, top)
        if log_peaks is not None:
            peak = max(peak, math.exp(min(log_peaks[k], 700)))
        norm, mean = math.sqrt(energies[k]), values[k, :count].mean()
        if mean > 0:
            ratio = min(float(peak) / norm, 1e300)
            found[k] = Spread(max(ratio, 1.0), max(norm / float(mean), 1.0), count)
    return found


# The spectrum as a whole.

MAX_SAMPLED_DEGREE = 200


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A function on the unit sphere, by the degrees of its spherical harmonics.

    Attributes
    ----------
    energies, standard_errors
        ‖f_k‖² from k = 0, for the uniform probability measure.
    total_energy
        ‖f‖², with the degrees past the last.
    evidence, method
        "computed" for a closed form in floating point, "estimated" for sampling; and which. The
        bounds and the verdict rest on the same evidence, with a margin of two standard errors.
    gamma1_lower, gamma1_upper
        Bounds on γ₁, the least Σ|u_i| with f = Σ u_i·|w_i·x|, ‖w_i‖ = 1. Where the upper one is
        inf, `gamma1_note` says why. The lower one sets a linear part aside.
    rkhs_norm
        The same in L² rather than L¹: what random features pay. It may be inf.
    spread, spreads
        The spread ratios of f and of each f_k; None where it is zero or cannot be evaluated.
    """

    dim: int
    energies: Floats
    standard_errors: Floats
    total_energy: float
    evidence: str
    method: str
    gamma1_lower: float
    gamma1_upper: float
    gamma1_note: str
    rkhs_norm: float
    spread: Spread | None
    spreads: tuple[Spread | None, ...]
    verdict: Verdict | None


def spectrum(
    function: Function,
    dim: int | None = None,
    max_degree: int = 8,
    *,
    tol: float | None = None,
    circles: bool = False,
    seed: int = 0,
) -> Spectrum:
    """The energy of `function` in each degree, on the unit sphere in `dim` dimensions.

    `function` is a formula in x1…xd, a `Network` with one output, or a callable from points
    (n, dim) to values (n,). Polynomials and one-hidden-layer networks are exact. The rest are
    sampled along great circles, and so is everything if `circles` is set. With `tol`, an L² error,
    the result has a verdict.
    """
    target = on_sphere(function, dim)
    max_degree = whole_number(max_degree, "`max_degree`", 0, MAX_DEGREE)
    random = generator(seed)
    if tol is not None:
        tol = min(max(checked_tolerance(tol), 1e-150), 1e150)
    parts = None if circles else exact_components(target, max_degree)
    sups = None
    if parts is None:
        energies = _sampled(target, max_degree, random)
        method = f"{energies.circles:,} great circles"
        parts = BasisParts(target, max_degree, random)
    elif isinstance(parts, RidgeSum):
        energies, method = parts.energies, "the Funk–Hecke formula"
    else:
        energies, method = parts.energies, "the polynomial's harmonic decomposition"
        sups = None if tol is None else parts.sup_bounds()  # type: ignore[attr-defined]
    own_weight = parts.weight if isinstance(parts, RidgeSum) else math.inf
    odd_degree = _odd_degree(target, energies, random)
    norms = variation(energies, target.d, max_degree, odd_degree, own_weight)
    spreads = spread_of_parts(target, parts, energies, random)
    return Spectrum(
        target.d,
        frozen_array(energies.values[: max_degree + 1]),
        frozen_array(energies.errors[: max_degree + 1]),
        energies.total,
        "estimated" if energies.circles else "computed",
        method,
        norms.lower,
        norms.upper,
        norms.reason,
        norms.rkhs_norm,
        spread_of_whole(target, energies.total, random),
        (*spreads, *[None] * (max_degree + 1 - len(spreads))),
        None if tol is None else verdict(energies, target.d, tol, sups, _own_width(target)),
    )


def _sampled(target: Target, max_degree: int, random: np.random.Generator) -> Energies:
    from netwright.harmonics.circles import measure

    if max_degree > MAX_SAMPLED_DEGREE:
        raise InputError(
            f"great circles reach degree {MAX_SAMPLED_DEGREE}, not {max_degree:,}; only "
            "polynomials and one-hidden-layer networks go further"
        )
    return measure(target, max_degree, random)


def _odd_degree(target: Target, energies: Energies, random: np.random.Generator) -> int | None:
    """None if f is even, 1 if its odd part is linear, else 3."""
    if not energies.circles:
        return 3 if energies.values[3::2].any() else 1 if energies.values[1:2].any() else None
    # An odd part is linear if it adds: |x + y|·o((x + y)/|x + y|) = o(x) + o(y).
    kept = target.size
    x, y = sample_sphere(kept + (kept < target.d), 512, random).reshape(2, 256, -1)
    lengths = np.linalg.norm(x + y, axis=1)
    points = np.vstack([x, y, (x + y) / lengths[:, None]])[:, :kept]
    here, opposite = target.local(points), target.local(-points)
    rounding = 1e-11 * max(abs(here).max(), abs(opposite).max())
    odd = (here - opposite).reshape(3, -1)
    if abs(odd[0] + odd[1] - lengths * odd[2]).max() > rounding:
        return 3
    return 1 if abs(odd).max() > rounding else None


def _own_width(target: Target) -> float:
    network = target.network
    if network and is_ridge_sum(network) and network.layers[0].activation == "relu":
        return network.units
    return math.inf
