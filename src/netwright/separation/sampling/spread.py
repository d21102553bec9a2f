"""A spherical harmonic that no single ridge function resembles: the hard case for one layer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from flint import fmpq
from numpy.typing import ArrayLike

from netwright.arguments import checked_tolerance, whole_number
from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.harmonics.counting import dimension
from netwright.harmonics.polynomials import normalised
from netwright.harmonics.sphere import checked_points

_MAX_DIM = 20
_MAX_DEGREE = 16 * _MAX_DIM**2
_MAX_STEPS = 2e10  # of the recurrence in one call, which is about a minute
_BLOCK = 1 << 14
_OUTWARD = 2.0**-48  # covers the few correctly rounded operations that follow the exact ones


@dataclass(frozen=True)
class SpreadHarmonic:
    """P̂(x) = β·√N_k·Σ P_k(w·x), over the 2^(d−1) diagonals w = (1, ±1, …, ±1)/√d.

    Here k is the even `degree`, and β = 2/√(2^d + 2). Call it on points (n, dim) of the sphere.
    The lemma takes k ≥ 16d², where the squared norm is near 2; the bounds hold for every k.

    References
    ----------
    Venturi (2021), thesis, Lemma B.22 and Proposition 3.11.
    """

    dim: int
    degree: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", whole_number(self.dim, "`dim`", 2, _MAX_DIM))
        object.__setattr__(self, "degree", whole_number(self.degree, "`degree`", 2, _MAX_DEGREE))
        if self.degree % 2:
            raise InputError(f"`degree` must be even, not {self.degree}")

    def __call__(self, points: ArrayLike) -> Floats:
        d, x = self.dim, checked_points(points, self.dim)
        if (steps := len(x) * 2 ** (d - 1) * self.degree) > _MAX_STEPS:
            raise UnreachableError(
                f"{len(x):,} points take {steps:.1e} steps at this dimension and degree, and the "
                f"limit is {_MAX_STEPS:.0e}; lower one of the three"
            )
        values = np.zeros(len(x))
        for diagonals in self._diagonals():
            rows = _BLOCK // len(diagonals)
            for start in range(0, len(x), rows):
                cosines = np.clip(x[start : start + rows] @ diagonals.T, -1, 1)
                zonal = next(islice(normalised(d, cosines), self.degree, None))
                values[start : start + rows] += zonal.sum(1)
        return values * math.sqrt(4 * dimension(d, self.degree) / (2**d + 2))

    @property
    def norm(self) -> float:
        """The L² norm, rounded from its exact rational square."""
        return _root(self._energy)

    @property
    def sup_bound(self) -> float:
        """A proved upper bound on |P̂| over the sphere."""
        return _root(self._peak * dimension(self.dim, self.degree)) * (1 + _OUTWARD)

    def weight_budget(self, tol: float) -> float:
        """A proved lower bound on Σ|u_i|·‖σ_i(w_i·x)‖₂, for any Σ u_i·σ_i(w_i·x) within `tol`."""
        gap = self.norm * (1 - _OUTWARD) - checked_tolerance(tol)
        return gap * _root(self._energy / self._peak) * (1 - _OUTWARD) if gap > 0 else 0.0

    def _diagonals(self) -> Iterator[Floats]:
        d, count = self.dim, 2 ** (self.dim - 1)
        for start in range(0, count, _BLOCK):
            bits = np.arange(start, min(start + _BLOCK, count))[:, None] >> np.arange(d) & 1
            yield (1 - 2 * bits) / math.sqrt(d)

    @cached_property
    def _energy(self) -> fmpq:
        """Two sign vectors that differ in j places meet at t = 1 − 2j/d."""
        d, k = self.dim, self.degree
        zonal = [self._series(fmpq(k + d - 2, 2), fmpq(4 * j * (d - j), d * d)) for j in range(d)]
        return fmpq(2**d, 2**d + 2) * (1 + sum(math.comb(d, j) * p for j, p in enumerate(zonal)))

    @cached_property
    def _peak(self) -> fmpq:
        """An upper bound on ‖P̂‖∞²/N_k.

        By symmetry x ≥ 0, and then a diagonal with j minus signs has 1 − t² ≥ min(j, d − j)/d.
        By Laplace's integral, |P_k(t)| ≤ E[(1 − (1 − t²)·Y)^(k/2)] for a Beta((d − 2)/2, 1/2)
        variable Y, which falls as 1 − t² grows. And no harmonic has ‖·‖∞² > N_k·‖·‖₂².
        """
        d = self.dim
        envelope = [self._series(fmpq(d - 2, 2), fmpq(j, d)) for j in range(d // 2 + 1)]
        both = sum(math.comb(d, j) * envelope[min(j, d - j)] for j in range(d + 1))
        return min(both**2 / (2**d + 2), self._energy)

    def _series(self, b: fmpq, z: fmpq) -> fmpq:
        """The polynomial ₂F₁(−k/2, b; (d − 1)/2; z); with b = (k + d − 2)/2 it is P_k(√(1 − z))."""
        total, half, c = fmpq(1), self.degree // 2, fmpq(self.dim - 1, 2)
        for n in reversed(range(half)):
            total = 1 + total * ((n - half) * (b + n) * z / ((c + n) * (n + 1)))
        return total


def _root(square: fmpq) -> float:
    return math.sqrt(int(square.p) / int(square.q))
