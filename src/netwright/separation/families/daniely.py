"""Daniely's lower bound for sin(πd³⟨x, y⟩), in ball arithmetic.

With ĥ_k the coefficients of h(z) = sin(ωz) in the orthonormal Gegenbauer polynomials and
A_n² = Σ_{k>=n} ĥ_k², a sum of units whose norms add up to B errs by at least A_n - B/√N_n, for
every n >= 1. docs/separation.md has the proof.

References
----------
Wu (2024), Theorems 7 and 8.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from flint import arb

from netwright.harmonics.counting import dimension
from netwright.rigor.balls import ball_bounds, precision

_EXACT_DIM = 14  # beyond it, an envelope stands in for the πd³ Bessel functions


def daniely_bound(d: int, budget: Any) -> float:
    """The best A_n - B/√N_n, rounded down; `budget` is B as a ball."""
    with precision():
        tails = _exact_tails(d) if d <= _EXACT_DIM else _enveloped_tails(d)
        return max(0.0, *(ball_bounds(tail - budget / root)[0] for tail, root in tails))


def printed_square(d: int, budget: Any) -> Any:
    """Theorem 8 with n = d², which bounds the squared error."""
    with precision():
        tail, _ = _exact_tails(d)[d * d // 2] if d <= _EXACT_DIM else _enveloped(d, d * d)
        return tail * (tail - 2 * budget / _count(d, d * d).sqrt())


@cache
def _exact_tails(d: int) -> list[tuple[Any, Any]]:
    """Lower bounds on A_n and √N_n, for n = 1, 3, 5, …: ĥ_k is 0 for even k."""
    last = math.ceil(math.pi * d**3 + 4 * d)
    values = _bessel_values(d, last)
    with precision():
        omega, order = arb.pi() * d**3, arb(d) / 2 - 1
        factor = _factor(d)
        rest = (1 - factor * (2 * omega).bessel_j(order) / 2**order) / 2
        tails = []
        for k in range(1, last, 2):
            tails.append((lower_root(rest), arb(dimension(d, k)).sqrt()))
            rest -= dimension(d, k) * (factor * values[k]) ** 2
    return tails


def _bessel_values(d: int, count: int) -> list[Any]:
    """J_(k+ν)(ω) for k < count. The recurrence widens a ball by about a bit a step."""
    with precision(count + 300):
        omega, order = arb.pi() * d**3, arb(d) / 2 - 1
        values, step = [omega.bessel_j(order), omega.bessel_j(order + 1)], 2 / omega
        for k in range(1, count):
            values.append((order + k) * step * values[k] - values[k - 1])
    return values


def _enveloped_tails(d: int) -> list[tuple[Any, Any]]:
    """The same at degrees below ω, which crowd towards ω as the energy does."""
    logs = np.geomspace(0.1 / d, 3 * math.log(d), 200)
    return [_enveloped(d, int(math.pi * d**3 * math.exp(-log)) - d // 2) for log in logs[:-20]]


def _enveloped(d: int, degree: int) -> tuple[Any, Any]:
    """From J_μ(ω)² <= 2/(π√(ω² - μ²)), and N_1 + N_3 + … + N_k = C(k + d - 1, d - 1)."""
    n = max(degree, 3) | 1
    omega, order, factor = arb.pi() * d**3, arb(d) / 2 - 1, _factor(d)
    envelope = 2 / (arb.pi() * (omega**2 - (n + order) ** 2).sqrt())
    low = _binomial(n + d - 3, d - 1) * factor**2 * envelope
    return lower_root((1 - factor / 2**order) / 2 - low), _count(d, n).sqrt()


def _factor(d: int) -> Any:
    """Γ(d/2)·(2/ω)^ν."""
    return (arb(d) / 2).gamma() * (2 / (arb.pi() * d**3)) ** (arb(d) / 2 - 1)


def _count(d: int, k: int) -> Any:
    """N_k as a ball: at large d the integer has millions of digits."""
    return _binomial(k + d - 2, d - 2) * (2 * k + d - 2) / (k + d - 2)


def _binomial(n: int, k: int) -> Any:
    return (arb(n + 1).lgamma() - arb(k + 1).lgamma() - arb(n - k + 1).lgamma()).exp()


def lower_root(square: Any) -> Any:
    """A ball around a lower bound on a norm, from one on its square."""
    return square.lower().sqrt() if square > 0 else arb(0)
