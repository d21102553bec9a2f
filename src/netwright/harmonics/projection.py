"""The component f_k of a function in each degree, by the best method that applies."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import whole_number
from netwright.arrays import Floats, Ints
from netwright.errors import UnreachableError
from netwright.harmonics.counting import dimension
from netwright.harmonics.polynomials import orthonormal, quadrature
from netwright.harmonics.ridge_sums import RidgeSum, is_ridge_sum
from netwright.harmonics.sphere import checked_points, generator, sample_coordinates
from netwright.harmonics.targets import Energies, Function, Target, on_sphere

MAX_DEGREE = 2_000
_MAX_PAIR_WORK = 5e9
_TRUSTED = 1e-7  # of the energy: what rounding may leave where large units cancel


class Components(Protocol):
    """Called on points (n, target.size) from `target.reduce`, gives f_k there, (degrees, n)."""

    max_degree: int
    energies: Energies
    cost: float

    def __call__(self, points: Floats) -> Floats: ...


def project(
    function: Function, d: int | None, k: int, *, seed: int = 0
) -> Callable[[ArrayLike], Floats]:
    """The component f_k of degree k, as a function of points (n, d) on the sphere.

    `function` is a formula in x1…xd, a `Network`, or a callable on points (n, d). The component
    is exact for polynomials and one-hidden-layer networks. For others it is approximate: by a
    Gauss rule in the variables that the function uses or, for more than a few, by least squares
    on samples. It is refused where that takes over 1,000 basis functions.
    """
    target, k = on_sphere(function, d), whole_number(k, "the degree k", 0, MAX_DEGREE)
    random = generator(seed)
    # Least squares sees the degrees that it leaves out as noise, so it takes a few more.
    parts = exact_components(target, k) or BasisParts(target, k + 4, random)
    if parts.max_degree < k:
        raise UnreachableError(
            f"a function of {target.size} variables that is no polynomial or shallow network can "
            f"be projected onto degrees up to {parts.max_degree}, not {k}; spectrum() still "
            "gives its energies"
        )
    return lambda points: parts(target.reduce(checked_points(points, target.d)))[k]


def components(target: Target, max_degree: int, seed: int = 0) -> Components:
    """Degrees up to `max_degree`, or as many as can be had: see the result's `max_degree`."""
    exact = exact_components(target, max_degree)
    return exact or BasisParts(target, max_degree, generator(seed))


def exact_components(target: Target, max_degree: int) -> Components | None:
    if target.network and is_ridge_sum(target.network):
        if target.network.units**2 * (max_degree + 16 + target.size / 50) > _MAX_PAIR_WORK:
            return None
        with suppress(UnreachableError), np.errstate(over="ignore", invalid="ignore"):
            ridges = RidgeSum(target.network, target.d, max_degree)
            total = ridges.energies.total
            if total < 1e200 and ridges.noise.sum() <= _TRUSTED * total:
                return ridges
    elif target.root is not None:
        from netwright.harmonics.polynomial_parts import PolynomialParts, TooManyTermsError, expand

        if (polynomial := expand(target.root, target.active)) is not None:
            with suppress(TooManyTermsError, OverflowError):
                return PolynomialParts(polynomial, target.d, max_degree)
    return None


# The components of any function of few variables, in an explicit basis of harmonics.
#
# With h_j² = 1 − x₁² − … − x_j², the ratios t_j = x_(j+1)/h_j are independent, and t_j is like one
# coordinate of a sphere in d − j dimensions. The products over j of (1 − t_j²)^(a_j/2)·p_n(t_j) are
# an orthonormal basis, where p_n is orthonormal in d − j + 2a_j dimensions and a_j sums the n of
# all later factors. Each is a harmonic whose degree is the sum of all its n.

_MAX_FUNCTIONS = 1_000
_MAX_ENTRIES = 5e7  # of the basis on a Gauss grid
_MAX_NODES = 2_000
_BLOCK = 1_000_000
_OVERSAMPLING = 20


class BasisParts:
    """Coefficients from a product Gauss rule or, past its reach, by least squares on samples.

    `max_degree` is the degree asked for, or the highest whose basis is small enough.
    """

    def __init__(self, target: Target, max_degree: int, random: np.random.Generator) -> None:
        self.d, size = target.d, target.size
        self.max_degree = 0
        while self.max_degree < max_degree and self._count(size, 1) <= _MAX_FUNCTIONS:
            self.max_degree += 1
        count = self._count(size, 0)
        self.cost = 5.0 * count + 50 * size
        budget = min(_MAX_ENTRIES / count, 1e9 / target.cost)
        nodes = min(int(budget ** (1 / min(size, self.d - 1))), _MAX_NODES)
        if is_grid := nodes > self.max_degree + 2:
            points, weights = _grid(self.d, size, nodes - nodes % 2)
        else:
            points = sample_coordinates(self.d, size, max(_OVERSAMPLING * count, 4_000), random)
            weights = np.full(len(points), 1 / len(points))
        values = target.local(points)
        moments, gram = np.zeros(count), np.eye(count) * is_grid
        for block in _blocks(len(points), count):
            basis, self._degrees = self._basis(points[block])
            moments += basis @ (weights * values)[block]
            if not is_grid:
                gram += basis @ basis.T / len(points)
        self._coefficients = moments if is_grid else np.linalg.lstsq(gram, moments, rcond=1e-9)[0]
        total = float(weights @ values**2)
        energies = np.bincount(self._degrees, self._coefficients**2).astype(np.float64)
        energies[energies < 1e-26 * total] = 0
        self._coefficients[energies[self._degrees] == 0] = 0
        self.energies = Energies(energies, np.zeros_like(energies), total, False, total)

    def _count(self, size: int, further: int) -> int:
        k = self.max_degree + further
        return math.comb(size + k, k) if size < self.d else dimension(self.d + 1, k)

    def _basis(self, points: Floats) -> tuple[Floats, Ints]:
        """The functions (count, n) at `points`, and their degrees."""
        ratios, room = np.empty_like(points.T), np.ones(len(points))
        for j, column in enumerate(points.T):
            ratios[j] = np.clip(column / np.sqrt(np.maximum(room, 1e-300)), -1, 1)
            room = room - column**2
        later = {0: np.ones((1, len(points)))}  # by the degree of the factors so far
        for j in reversed(range(len(ratios))):
            t, d = ratios[j], self.d - j
            found: dict[int, list[Floats]] = {}
            for a, functions in later.items():
                if d == 1:  # the last coordinate of all is a sign
                    factors = iter([np.ones_like(t), np.where(points[:, j] < 0, -1.0, 1.0)])
                else:
                    mean = math.prod((d - 1 + 2 * i) / (d + 2 * i) for i in range(a))
                    factors = orthonormal(d + 2 * a, t, (1 - t * t) ** (a / 2) / math.sqrt(mean))
                for n, factor in enumerate(islice(factors, self.max_degree - a + 1)):
                    found.setdefault(a + n, []).append(functions * factor)
            later = {a: np.vstack(parts) for a, parts in found.items()}
        degrees = np.repeat(list(later), [len(functions) for functions in later.values()])
        return np.vstack(list(later.values())), degrees

    def __call__(self, points: Floats) -> Floats:
        by_degree = (np.arange(self.max_degree + 1)[:, None] == self._degrees) * self._coefficients
        values = np.empty((len(by_degree), len(points)))
        for block in _blocks(len(points), len(self._degrees)):
            values[:, block] = by_degree @ self._basis(points[block])[0]
        return values


def _blocks(points: int, functions: int) -> list[slice]:
    rows = _BLOCK // functions
    return [slice(start, start + rows) for start in range(0, points, rows)]


def _grid(d: int, size: int, nodes: int) -> tuple[Floats, Floats]:
    """A product Gauss rule for the first `size` coordinates of the sphere."""
    points, weights, room = np.empty((1, 0)), np.ones(1), np.ones(1)
    for j in range(size):
        t, w = quadrature(d - j, nodes) if j < d - 1 else (np.array([-1.0, 1.0]), np.full(2, 0.5))
        t, w = t[w > 1e-60], w[w > 1e-60]
        points = np.column_stack([points.repeat(len(t), axis=0), np.outer(room, t).ravel()])
        weights, room = np.outer(weights, w).ravel(), np.outer(room, np.sqrt(1 - t * t)).ravel()
    return points, weights
