"""Lower bounds from tubes: a ridge unit times φ has its spectrum in a tube around one line.

The error is at least the target's energy outside N tubes, whatever the weights and for any
activation of polynomial growth. docs/separation.md has the proofs.

References
----------
Venturi (2021), Theorem 3.3 and Example 1; Wu (2024), Theorem 9, after Eldan and Shamir.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb
from scipy.fft import fht
from scipy.special import betainc, jv

from netwright.arrays import Floats
from netwright.rigor.balls import precision
from netwright.separation.families.targets import LANDAU, cutoff

QUADRATURE_DIM = 128
_MARGIN = 1e-4  # off the squared error, for the quadrature


def oscillatory_square(d: int, units: int, rule: str) -> Any:
    """1 - Nκ², where κ² bounds the share of the energy in one tube."""
    with precision():
        if d < 3:
            return arb(0)
        if rule == "derived":
            share = (arb(0.5).sqrt() + arb(6).sqrt() / (arb.pi() * (d * d - 6))) ** (2 * d - 2)
        else:
            share = (1300 * d**2 if rule == "printed" else 12670 * d**3) * arb(0.75) ** d
        return 1 - units * share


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
