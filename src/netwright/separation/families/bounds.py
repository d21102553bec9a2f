"""What no shallow network can do: the lower bound of each family, and its reverse.

The sawtooth's bound counts linear pieces. The oscillatory and radial bounds come from tubes in
frequency space, and that of the inner product is Daniely's. docs/mathematics/separation.md has the
proofs.

References
----------
Venturi (2021), Theorem 3.3 and Example 1; Wu (2024), Theorems 7 and 8, after Daniely, and
Theorem 9, after Eldan and Shamir.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb
from scipy.fft import fht
from scipy.special import betainc, jv

from netwright.arguments import checked_tolerance, positive_number, whole_number
from netwright.arrays import Floats
from netwright.checker.intervals import precision
from netwright.errors import InputError
from netwright.network.certificate import Evidence
from netwright.rigor.balls import ball_bounds
from netwright.separation.families.daniely import daniely_bound, lower_root, printed_square
from netwright.separation.families.profiles import Profile
from netwright.separation.families.targets import LANDAU, MAX_DIM, HardTarget, Weights, cutoff

# The sources' own, weaker bounds.
PUBLISHED = {"oscillatory": ("printed", "appendix"), "inner-product": ("printed",)}
MAX_UNITS = 10**1000


@dataclass(frozen=True)
class ShallowBound:
    """Every network that fits `assumption` errs by at least `error_at_least`.

    It is a norm, not its square: L¹ for the sawtooth, L² otherwise. It is 0 where the bound is
    trivial. `proved_at_least` is the same figure, unless `evidence` is estimated.
    """

    error_at_least: float
    evidence: Evidence
    proved_at_least: float
    method: str
    assumption: str

    @property
    def is_trivial(self) -> bool:
        return self.error_at_least == 0


def shallow_bound(
    family: str,
    dim: int,
    units: int,
    *,
    depth: int = 1,
    max_weight: float | None = None,
    budget: float | None = None,
    rule: str = "derived",
    r: float | str | None = None,
    w: Weights = None,
    v: Weights = None,
    profile: object = None,
) -> ShallowBound:
    """Bound from below the error of every shallow network with `units` units. Nothing is built.

    Parameters
    ----------
    depth
        For the sawtooth: the hidden layers among which the units may be shared.
    max_weight
        For inner-product: the limit W on every weight and bias. The default is 2^dim.
    budget
        For inner-product, instead: the limit B on the sum of the units' L² norms.
    rule
        "printed" gives the sources' bound: Example 1 of Venturi (2021) for oscillatory, and
        Theorem 8 of Wu (2024) with n = dim² for inner-product. "appendix" gives what the proof
        of Example 1 yields. Both follow from the default, and are weaker.
    r, w, v, profile
        Your own target in the family, as for `HardTarget`.
    """
    target = HardTarget(family, dim, r=r, w=w, v=v, profile=profile)
    return bound_for(target, units, depth, max_weight, budget, rule)


def bound_for(
    target: HardTarget,
    units: int,
    depth: int,
    max_weight: float | None,
    budget: float | None,
    rule: str = "derived",
) -> ShallowBound:
    family, d = target.family, target.dim
    units = whole_number(units, "the number of shallow units", 1)
    depth = whole_number(depth, "the shallow depth", 1)
    _check(family, units, depth, max_weight, budget, rule)
    if rule != "derived" and not target.is_published:
        raise InputError(f"the rule {rule!r} is for the published target alone; leave it out")
    if family == "sawtooth":
        layers = "one hidden layer" if depth == 1 else f"at most {depth:,} hidden layers"
        return _proved(_sawtooth(d, units, depth), "counting linear pieces", f"{layers} of ReLUs")
    if family == "inner-product":
        return _inner_product(target.outer, units, max_weight, budget, rule)
    anything = "one hidden layer, any weights, any activation of polynomial growth"
    if family == "oscillatory":
        return _proved(_norm(oscillatory_square(target, units, rule)), "tube bound", anything)
    proved = _norm(radial_square(d, units))
    if d <= QUADRATURE_DIM:
        sharp = math.sqrt(max(radial_square_by_quadrature(d, units), 0))
        if sharp > 1.005 * proved:
            method = "tube bound, by a quadrature whose error is not proved"
            return ShallowBound(sharp, Evidence.ESTIMATED, proved, method, anything)
    return _proved(proved, "tube bound", anything)


def separating_dimension(
    family: str,
    units: int,
    tol: float | None = None,
    *,
    depth: int = 1,
    max_weight: float | None = None,
    budget: float | None = None,
    rule: str = "derived",
    proved: bool = False,
) -> int | None:
    """The dimension from which on `units` shallow units are too few; None if none up to 10⁶.

    Too few means that `shallow_bound`, which explains the other arguments, exceeds `tol`, or
    without `tol` that it is positive. The search bisects, as the bounds rise with the dimension.
    The target is the family's default.
    A radial bound may be estimated; with `proved`, only its proved part counts.
    """
    least = 0.0 if tol is None else checked_tolerance(tol)

    def holds(d: int) -> bool:
        found = shallow_bound(
            family, d, units, depth=depth, max_weight=max_weight, budget=budget, rule=rule
        )
        return (found.proved_at_least if proved else found.error_at_least) > least

    # The radial bound drops where its quadrature ends, so an answer below must also hold there.
    # Within 1% of its limit, it rises only from there on.
    seam, wavers = QUADRATURE_DIM + 1, family == "radial" and least > 0.69
    low = high = 2 if holds(seam) and not wavers else seam
    while not holds(high):
        if high == MAX_DIM:
            return None
        low, high = high + 1, min(high + high // 2, MAX_DIM)
    return low + bisect_left(range(low, high), True, key=holds)


def _check(
    family: str, units: int, depth: int, max_weight: object, budget: object, rule: str
) -> None:
    if units > MAX_UNITS:
        raise InputError("the number of shallow units must be at most 1e1000; lower it")
    if depth != 1 and family != "sawtooth":
        raise InputError(
            f"the {family} bound is for one hidden layer; only the sawtooth takes a shallow depth"
        )
    if rule not in (rules := ("derived", *PUBLISHED.get(family, ()))):
        raise InputError(f"the rule for {family} is {' or '.join(rules)}, not {rule!r:.40}")
    if max_weight is not None and budget is not None:
        raise InputError("give `max_weight` or `budget`, not both")
    limit, name = (budget, "budget") if max_weight is None else (max_weight, "limit on weights")
    if limit is None:
        return
    if family != "inner-product":
        raise InputError(f"the {family} bound holds for all weights; leave out the {name}")
    positive_number(limit, f"the {name}")


def _inner_product(
    profile: Profile, units: int, max_weight: float | None, budget: float | None, rule: str
) -> ShallowBound:
    d = profile.d
    with precision():
        if budget is not None:
            total = arb(float(budget))
            shown = _exactly(budget)
            assumption = f"one hidden layer, the units' L2 norms adding up to at most {shown}"
        else:
            limit = arb(2) ** d if max_weight is None else arb(float(max_weight))
            total = arb(3).sqrt() * units * limit**2
            shown = "2^d" if max_weight is None else _exactly(max_weight)
            assumption = f"one hidden layer of ReLUs, no weight or bias larger than {shown}"
    if rule == "printed":
        return _proved(_norm(printed_square(profile, total)), "Daniely's bound", assumption)
    return _proved(daniely_bound(profile, total), "Daniely's bound", assumption)


def _exactly(limit: float) -> str:
    """All its digits: rounded up, a limit would take in rivals that the bound does not cover."""
    short = f"{float(limit):g}"
    return short if float(short) == float(limit) else repr(float(limit))


def _sawtooth(folds: int, units: int, depth: int) -> float:
    """1/4 - (M - 1)/2^(folds+1), for the most pieces M = Π(width + 1): equal widths give them."""
    depth = min(depth, units)
    width, wider = divmod(units, depth)
    if depth > folds:  # each layer can double the pieces
        return 0.0
    with precision(512):
        pieces = arb(width + 2) ** wider * arb(width + 1) ** (depth - wider)
        return max(0.0, ball_bounds(arb(0.25) - (pieces - 1) / arb(2) ** (folds + 1))[0])


def _norm(square: Any) -> float:
    with precision():
        return max(0.0, ball_bounds(lower_root(square))[0])


def _proved(bound: float, method: str, assumption: str) -> ShallowBound:
    return ShallowBound(bound, Evidence.PROVED, bound, method, assumption)


# Lower bounds from tubes. A ridge unit times φ has its spectrum in a tube around one line, so the
# error is at least the target's energy outside N tubes, whatever the weights and for any
# activation of polynomial growth.

QUADRATURE_DIM = 128
_MARGIN = 1e-4  # off the squared error, for the quadrature


def oscillatory_square(target: HardTarget, units: int, rule: str) -> Any:
    """1 - Nκ², where κ² bounds the share of the energy in one tube."""
    d = target.dim
    with precision():
        if rule == "derived":
            return 1 - units * _tube_share(target)
        return 1 - units * (1300 * d**2 if rule == "printed" else 12670 * d**3) * arb(0.75) ** d


@lru_cache(maxsize=4)
def _tube_share(target: HardTarget) -> Any:
    """Π κ_k² over all inputs but the one with the largest |r·w_k|, whose κ_k is the least.

    Input k has two halves of the energy, |r·w_k| apart, and κ_k² bounds a window's share.
    """
    r, w, _ = target.oscillation
    sizes, counts = np.unique(abs(w), return_counts=True)
    counts *= target.dim // len(w)
    counts[-1] -= 1
    share, half, leak = arb(1), arb(0.5).sqrt(), arb(6).sqrt() / arb.pi()
    for size, count in zip(sizes.tolist(), counts.tolist(), strict=True):
        room = arb(abs(r)) * size - 6
        if room > 0 and (kappa := half + leak / room) < 1:
            share *= kappa ** (2 * count)
    return share


def radial_square(d: int, units: int) -> Any:
    """A closed form: the energy at frequencies past ρ < 3, less the tubes' share of it."""
    with precision():
        order, end = arb(d) / 2, arb(cutoff(d))
        peak = LANDAU * order ** (arb(-2) / 3)  # of J_ν²
        k = 1 - (order / end) ** 2
        beyond = d / (arb.pi() * end * k) * (1 + 1 / (end * k.sqrt()))
        energy = (1 - beyond - d * peak * (1 / (6 * end) + arb(4) ** (1 - d) / 3)) / 2
        best = arb(0)
        for radius in np.linspace(1, 3, 201)[1:-1].tolist():
            rho = arb(radius)
            q = (1 + rho) / 4
            leak = 1 / (end**2 * (3 - rho)) + 4 * q ** (2 * d + 1) / ((2 * d + 1) * (1 - q) ** 2)
            high, free = energy - 2 * d * (d * peak) ** 2 * leak, 1 - units * rho ** (1 - d)
            if high > 0 and free > 0 and high * free > best:
                best = high * free
        return best


def radial_square_by_quadrature(d: int, units: int) -> float:
    """∫(1 - N·share(ρ))₊ over the energy at frequency ρ > 1. It is sharper, and not proved."""
    energies, shares = _radial_spectrum(d)
    covered = np.exp(np.minimum(math.log(units) + np.log(shares), 0))
    return float(energies @ (1 - covered)) - _MARGIN


@lru_cache(maxsize=16)
def _radial_spectrum(d: int) -> tuple[Floats, Floats]:
    """The energy at each frequency ρ > 1, and one tube's share of the sphere of that radius.

    One fast Hankel transform on a logarithmic grid, with the jump midway between two nodes.
    """
    end, span = cutoff(d), 16.0
    count = 1 << math.ceil(math.log2(span * end / 0.1))
    step, inside = span / count, count * 7 // 8
    logs = math.log(end) + (np.arange(count) - inside + 0.5) * step
    s = np.exp(logs[:inside])
    values = np.zeros(count)
    live = np.flatnonzero(s > d / 2 * math.exp(-1 - 60 / d))  # below, J_ν is under 1e-13
    values[live] = np.cos(4 * s[live]) * jv(d / 2, s[live])
    middle = -2.0  # of log ρ
    transform = fht(values, step, d / 2 - 1, offset=middle + logs.mean())
    rho = np.exp(middle + logs - logs.mean())
    shares = betainc((d - 1) / 2, 0.5, rho[rho > 1] ** -2.0)
    return d * step * transform[rho > 1] ** 2, np.maximum(shares, 1e-300)
