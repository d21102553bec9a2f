"""The hypotheses of the published theorems, checked for one target.

They are statements about a sequence of targets, and are read here at the one dimension at hand.
The bounds of `shallow_bound` hold whether or not they do; a failure says why a bound is weak.

References
----------
Venturi (2021), Theorem 3.3; Wu (2024), Theorem 7, after Daniely.
"""

import math
from dataclasses import dataclass

from netwright.checker.intervals import precision
from netwright.rigor.balls import ball_bounds
from netwright.rigor.decimals import rounded_down, rounded_up
from netwright.separation.families.daniely import distance_at_least
from netwright.separation.families.targets import HardTarget


@dataclass(frozen=True)
class Condition:
    """A hypothesis, and the figures behind it. `holds` is None where it is not decided."""

    name: str
    holds: bool | None
    detail: str


def conditions(target: HardTarget, tol: float, gamma: float) -> tuple[Condition, ...]:
    if target.family == "oscillatory":
        return _venturi(target, gamma)
    return _daniely(target, tol) if target.family == "inner-product" else ()


def _venturi(target: HardTarget, gamma: float) -> tuple[Condition, ...]:
    d, (r, w, v) = target.dim, target.oscillation
    frequency = abs(r) * float(max(abs(v).max(), abs(v + w).max()))
    power = math.log(frequency, d)
    # One part in 10¹² covers a product such as r·w = d², whose factors were rounded.
    fast = int((abs(r * w) >= gamma * d * d * (1 - 1e-12)).sum()) * (d // len(w))
    return (
        Condition(
            "(i) the oscillations grow polynomially",
            power > 0,
            f"tau*|r| = {frequency:.4g} = d^k with k = {power:.3g}, which must be positive",
        ),
        Condition(
            "(ii) w is spread",
            fast > 0,
            f"|r*w_k| >= {gamma:g}*d^2 for {fast:,} of the {d:,} inputs, so eta = {fast / d:.4g}",
        ),
        Condition(
            "(iii) the density is spread enough for that eta",
            4**fast > 3**d,
            "2*K*|psi|_1^2 = 3 must be below 4^eta, so eta must exceed 0.7925",
        ),
    )


def _daniely(target: HardTarget, tol: float) -> tuple[Condition, ...]:
    h, n = target.outer, target.dim**2
    distance = distance_at_least(h, n)
    with precision():
        least = max(0.0, ball_bounds(distance)[0])
    most, slope = h.near_polynomials(n), h.derivatives[1]
    if least <= tol < most and not h.sinusoid:
        most = min(most, h.near_series(n, tol))
    found = f"at least {rounded_down(least)}"
    if least <= tol and math.isfinite(most):
        found = f"{rounded_down(least)} to {rounded_up(most)}" if most > 1e-300 else "0"
    return (
        Condition(
            f"no polynomial of degree below d^2 = {n:,} meets the tolerance",
            True if least > tol else False if most <= tol else None,
            f"the nearest is at an L2 distance of {found}",
        ),
        Condition(
            "the profile is Lipschitz, which keeps the deep network small",
            True if math.isfinite(slope) else None,
            f"its slope is at most {rounded_up(slope)}"
            if math.isfinite(slope)
            else "no bound on its slope was proved",
        ),
    )
