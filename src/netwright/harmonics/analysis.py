"""The spectrum of a function on the sphere, and what it says of shallow networks."""

import math
from dataclasses import dataclass

import numpy as np

from netwright.arguments import whole_number
from netwright.arrays import Floats, frozen_array
from netwright.errors import InputError
from netwright.harmonics.basis import BasisParts
from netwright.harmonics.energies import Energies
from netwright.harmonics.projection import MAX_DEGREE, exact_components
from netwright.harmonics.ridge_sums import RidgeSum, is_ridge_sum
from netwright.harmonics.sphere import generator, sample_sphere
from netwright.harmonics.spread import Spread, spread_of_parts, spread_of_whole
from netwright.harmonics.targets import Function, Target, on_sphere
from netwright.harmonics.variation import variation
from netwright.harmonics.verdict import Verdict, verdict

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
    max_degree = whole_number(max_degree, "the highest degree", 0, MAX_DEGREE)
    random = generator(seed)
    if tol is not None:
        from netwright.formula.box import checked_tolerance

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
