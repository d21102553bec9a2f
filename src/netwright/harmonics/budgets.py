"""What a function's energies say of the shallow networks that make it, or come near it.

`variation` bounds the total weight of an exact representation. For an L² tolerance, `verdict`
gives a width that suffices, and the weights that any width needs.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from netwright.arrays import Floats
from netwright.harmonics.counting import log_dimension
from netwright.harmonics.eigenvalues import hinge_remainder, log_funk_hecke, log_hinge
from netwright.harmonics.polynomials import quadrature
from netwright.harmonics.targets import Energies

# What the energies say of γ₁, the least total weight of units |w·x| that make a function.
#
# Over even k, max ‖f_k‖/(|σ_k|·√N_k) ≤ γ₁(f) ≤ (Σ ‖f_k‖²/σ_k²)^½, with σ_k the eigenvalues of abs.
# The right side is the norm of the RKHS of those units. Venturi (2021), section 3.4.4.

_ABRUPT = 1e-14  # a last energy above this share of the total ends a series that did not fade
_CONVERGING = 0.8


@dataclass(frozen=True)
class Variation:
    lower: float
    upper: float
    rkhs_norm: float
    reason: str  # why `upper` is infinite, if it is


def variation(
    energies: Energies, d: int, max_degree: int, odd_degree: int | None, own_weight: float
) -> Variation:
    """`odd_degree` is 1 if the odd part is linear, higher if it is more, None if there is none.

    `own_weight` is the weight of a known representation of the even part.
    """
    if odd_degree is not None and odd_degree > 1:
        reason = "it has an odd part that is not linear, which no units without biases make"
        return Variation(math.inf, math.inf, math.inf, reason)
    even = np.arange(0, len(energies.values), 2)
    log_sigma = log_funk_hecke("abs", d, even)[1]
    with np.errstate(divide="ignore"):
        ratios = np.log(energies.least[even]) / 2 - log_sigma - log_dimension(d, even) / 2
    lower = _exp(ratios[even <= max_degree].max())
    if odd_degree:
        reason = "it has a linear part, which units |w·x| do not make, though two ReLUs do"
        return Variation(lower, math.inf, math.inf, reason)
    norm = _rkhs_norm(energies, log_sigma)
    upper = max(min(norm, own_weight), lower)
    reason = "the series of its RKHS norm is not seen to converge" * math.isinf(upper)
    return Variation(lower, upper, norm, reason)


def _rkhs_norm(energies: Energies, log_sigma: Floats) -> float:
    if not energies.is_complete:
        return math.inf
    values = energies.values[::2]
    if not (present := values > 0).any():
        return 0.0
    logs = np.log(energies.most[::2][present]) - 2 * log_sigma[present]
    terms = np.exp(logs - logs.max())
    tail = 0.0
    is_faint = values[present][-1] < _ABRUPT * energies.total
    if is_faint and len(terms) > 2 and not energies.is_polynomial:
        # The energies faded into rounding, so the terms must already be falling geometrically.
        ratio = math.sqrt(terms[-1] / max(terms[-3], 1e-300))
        if ratio > _CONVERGING:
            return math.inf
        tail = terms[-1] * ratio / (1 - ratio)
    return _exp((logs.max() + math.log(terms.sum() + tail)) / 2)


def _exp(logarithm: float) -> float:
    return math.exp(logarithm) if logarithm < 709 else math.inf


# Widths and weights for a tolerance.

_MAX_DEGREE = 200  # of the part that is sampled
_LOG_MOST = 690.0


@dataclass(frozen=True)
class Verdict:
    """What an L² error of `tol` on the sphere asks of a network with one hidden layer.

    Attributes
    ----------
    units
        A number of ReLUs that the energies alone guarantee, often millions of times what
        `separation.trial_on_sphere` builds. None where the degrees measured leave more than `tol`.
    construction
        How those units are found.
    weight_budget
        Any network c + Σ u_i·σ_i(w_i·x) within `tol`, of any width and activations, has at least
        this Σ |u_i|·‖σ_i(w_i·x)‖₂.
    gamma1_budget
        Any network Σ u_i·|w_i·x| with ‖w_i‖ = 1 within `tol` has at least this Σ |u_i|, and one
        of ReLUs without biases twice as much. It is inf where no such network comes that near.
    """

    tol: float
    units: int | None
    construction: str
    weight_budget: float
    gamma1_budget: float


def verdict(energies: Energies, d: int, tol: float, sups: Floats | None, own: float) -> Verdict:
    """`sups` bound each ‖f_k‖∞ from above; `own` is the width of a known shallow ReLU network."""
    k = np.arange(len(energies.values))
    with np.errstate(divide="ignore"):
        log_energy, log_count = np.log(energies.least), log_dimension(d, k)
        # ‖f_k‖∞² ≤ N_k·‖f_k‖² always; `log_peak` is the logarithm of ‖f_k‖∞²/N_k.
        log_peak = log_energy if sups is None else 2 * np.log(sups) - log_count
    log_peak = np.minimum(log_peak, log_energy)
    widths = _widths(energies, d, tol) | {"the network itself": own}
    best = min(widths, key=widths.__getitem__)
    units = None if math.isinf(widths[best]) else int(widths[best])
    return Verdict(
        tol,
        units,
        best * (units is not None),
        _weight_budget(energies.least, log_peak, tol),
        _gamma1_budget(energies.least, log_peak + log_count, d, tol),
    )


def _widths(energies: Energies, d: int, tol: float) -> dict[str, float]:
    """Maurey's bound for N independent units: error² ≤ what is left out + their variance/N.

    The output's bias and two ReLUs set the constant and linear parts right, so only the higher
    degrees of a unit count in its variance.
    """
    top = min(len(energies.values) - 1, _MAX_DEGREE)
    k, most = np.arange(top + 1), energies.most[: top + 1]
    beyond = energies.most[top + 1 :].sum() + energies.beyond
    left = beyond + np.append(np.cumsum(most[:0:-1])[::-1], 0.0)  # past each degree
    if left[0] <= tol**2:
        return {"a constant": 0}
    if top >= 1 and left[1] <= tol**2:
        return {"its constant and linear parts": 2}
    is_even, is_high = k % 2 == 0, k >= 2
    odd = np.cumsum(most * (is_high & ~is_even))
    log_sigma = log_funk_hecke("abs", d, k - k % 2)[1]
    offsets, weights = quadrature(d, top + 2)
    log_mean = logsumexp(2 * log_hinge(d, top, offsets, 1)[1], b=weights, axis=1)
    unit_energy = float(weights @ hinge_remainder(d, 1, offsets))
    abs_energy = 4 * float(hinge_remainder(d, 1, np.zeros(1))[0])
    routes = {
        "units |w·x| drawn from its inverse Blaschke–Lévy transform": (
            (is_high & is_even, 2 * log_sigma, abs_energy, left + odd)
        ),
        "units with biases, drawn from its ridgelet transform": (
            (is_high, log_mean, unit_energy, left)
        ),
    }
    return {name: _least_width(most, *route, tol) for name, route in routes.items()}


def _least_width(
    values: Floats, kept: np.ndarray, log_eigenvalues: Floats, unit: float, left: Floats, tol: float
) -> float:
    """The best of all the degrees at which the series may be cut."""
    with np.errstate(divide="ignore"):
        log_norms = np.logaddexp.accumulate(np.log(values * kept) - log_eigenvalues)
    usable = np.flatnonzero(left < tol**2)
    logs = log_norms[usable] + math.log(unit) - np.log(tol**2 - left[usable])
    if not usable.size or logs.min() > _LOG_MOST:
        return math.inf
    cut = usable[logs.argmin()]
    width = math.exp(logs.min()) - (values * kept)[: cut + 1].sum() / (tol**2 - left[cut])
    return max(math.ceil(width), 0) + 2


def _weight_budget(values: Floats, log_peak: Floats, tol: float) -> float:
    """‖f − g‖ ≥ ‖f_I‖ − B·(Σ_I ‖f_k‖∞²/N_k)^½/‖f_I‖, with the most spread degrees in I.

    Venturi (2021), Proposition 3.11. Degree 0 is left out, since the output's bias is free.
    """
    present = 1 + np.flatnonzero(values[1:] > 0)
    order = present[np.argsort(log_peak[present] - np.log(values[present]), kind="stable")]
    norms = np.sqrt(np.cumsum(values[order]))
    enough = norms > tol
    log_peaks = np.logaddexp.accumulate(log_peak[order])[enough]
    logs = np.log((norms - tol)[enough] * norms[enough]) - log_peaks / 2
    return math.exp(min(logs.max(initial=-np.inf), _LOG_MOST))


def _gamma1_budget(values: Floats, log_sup_squared: Floats, d: int, tol: float) -> float:
    """⟨g, f_k⟩ = σ_k·Σ u_i·f_k(w_i), and it is at least ‖f_k‖·(‖f_k‖ − what may be missed)."""
    if (room := tol**2 - values[3::2].sum()) < 0:
        return math.inf
    even = 2 * np.flatnonzero(values[::2] > room)
    norms = np.sqrt(values[even])
    with np.errstate(divide="ignore"):
        logs = np.log(norms * np.maximum(norms - math.sqrt(room), 0))
    logs = logs - log_funk_hecke("abs", d, even)[1] - log_sup_squared[even] / 2
    return math.exp(min(logs.max(initial=-np.inf), _LOG_MOST))
