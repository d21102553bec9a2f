"""Choose a regression's kernels and nuggets by marginal likelihood.

A kernel's matrix on the training points is diagonalised once (`Spectrum`), so that any nugget
costs little. `Tuner` searches the lattice of kernels with those spectra.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from threading import Lock

import numpy as np
from scipy.linalg import eigh

from netwright.arrays import Floats, Ints
from netwright.rom.regression.kernels import FAMILIES, Kernel, Regressor, evening_warps

# The variance of what no smooth function explains, as a share of the kernel's.
NUGGETS = 10.0 ** np.arange(-13, 2.1, 0.5)
_MOST_WEIGHT = 3e8  # over the size of the data

_SEARCH_POINTS = 400
_MOST_CENTRES = 900
_MOST_KEPT = 2**24  # numbers in the spectra that the search keeps
_MOST_KERNELS = 4  # in one regression: each adds to the time of a query
_WORTH = 1.0  # the gain in -2 log likelihood, a column, that a move on the lattice must bring
_WORTH_IN_ERROR = 0.05  # likewise, as a share of an error
_MOST_SWEEPS = 6

Hyperparameters = tuple[Kernel, float]


@dataclass(frozen=True)
class Spectrum:
    """K = basis · diag(values) · basisᵀ, exactly if every point is a centre, else by Nyström."""

    kernel: Kernel
    centres: Floats  # (m, p)
    basis: Floats  # (n, r), orthonormal
    values: Floats  # (r,), decreasing
    lift: Floats  # (m, r): from the basis to weights at the centres

    @staticmethod
    def of(kernel: Kernel, points: Floats, centres: Floats) -> "Spectrum":
        values, vectors = eigh(kernel(centres, centres), driver="evd", check_finite=False)
        values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1].copy()
        if len(centres) == len(points):
            return Spectrum(kernel, centres, vectors, values, vectors)
        rank = np.count_nonzero(values > 2e-16 * values[0])
        whitener = vectors[:, :rank] / np.sqrt(values[:rank])
        basis, roots, turn = np.linalg.svd(kernel(points, centres) @ whitener, full_matrices=False)
        return Spectrum(kernel, centres, basis, roots**2, whitener @ turn.T * roots)

    @property
    def is_complete(self) -> bool:
        return len(self.values) == len(self.basis)

    def evidence(self, data: Floats) -> tuple[Floats, Floats]:
        """For each column of centred `data`, the best nugget and -2 log likelihood with it."""
        count, projected = len(data), self.basis.T @ data
        variances = self.values + NUGGETS[:, None]
        misfit, volume = (1 / variances) @ projected**2, np.log(variances).sum(1)
        if not self.is_complete:
            misfit += np.outer(1 / NUGGETS, ((data - self.basis @ projected) ** 2).sum(0))
            volume += (count - len(self.values)) * np.log(NUGGETS)
        costs = count * np.log(misfit + 1e-300) + volume[:, None]
        costs[NUGGETS[:, None] < self.least_nuggets(data)] = np.inf
        return NUGGETS[costs.argmin(0)], costs.min(0)

    def least_nuggets(self, data: Floats) -> Floats:
        """Below these the weights are so large that their rounding would show in derivatives."""
        squares = (self.values + NUGGETS[:, None]) ** -2 @ (self.basis.T @ data) ** 2
        return np.asarray(NUGGETS[(squares > _MOST_WEIGHT**2 * (data**2).mean(0).max()).sum(0)])

    def misses(self, data: Floats, nuggets: Floats) -> Floats:
        """Each column's summed squared error when single rows are left out. Needs every centre."""
        inverse = 1 / (self.values[:, None] + nuggets)
        gaps = self.basis @ (self.basis.T @ data * inverse) / (self.basis**2 @ inverse)
        return np.asarray((gaps**2).sum(0))

    def weights(self, data: Floats, nugget: float) -> Floats:
        return self.lift @ (self.basis.T @ data / (self.values + nugget)[:, None])

    def left_out(self, data: Floats, nugget: float, groups: list[Ints]) -> tuple[Floats, Floats]:
        """Leave each group of rows out in turn: data minus prediction, and its deviation."""
        inverse = 1 / (self.values + nugget)
        projected = self.basis.T @ data
        solved = self.basis @ (projected * inverse[:, None])
        if not self.is_complete:
            solved += (data - self.basis @ projected) / nugget
            inverse = inverse - 1 / nugget
        misses, deviations = np.zeros(data.shape), np.ones(len(data))
        for rows in groups:
            precision = self.basis[rows] * inverse @ self.basis[rows].T
            if not self.is_complete:
                precision += np.eye(len(rows)) / nugget
            covariance = np.linalg.pinv(precision, 1e-15, hermitian=True)
            misses[rows] = covariance @ solved[rows]
            deviations[rows] = np.sqrt(np.maximum(covariance.diagonal(), nugget))
        return misses, deviations

    def variance(self, points: Floats, nugget: float) -> Floats:
        """Of the prediction at `points`, with every row in."""
        explained = (self.kernel(points, self.centres) @ self.lift) ** 2 @ (
            1 / (self.values + nugget)
        )
        return np.asarray(np.maximum(self.kernel.diagonal(points) - explained, 0))


class Spectra:
    """The spectra of the kernels last used, on one set of points."""

    def __init__(self, points: Floats, centres: Floats, most: int) -> None:
        self._where, self._most = (points, centres), most
        self._known: dict[Kernel, Spectrum] = {}
        self._lock = Lock()  # the workers may be threads

    def __call__(self, kernel: Kernel) -> Spectrum:
        with self._lock:
            if kernel not in self._known:
                self._known[kernel] = Spectrum.of(kernel, *self._where)
            spectrum = self._known[kernel] = self._known.pop(kernel)
            while len(self._known) > self._most:
                del self._known[next(iter(self._known))]
            return spectrum


def spread_out(points: Floats, count: int) -> Ints:
    """At most `count` rows, each the farthest from those before it; in increasing order."""
    if len(points) <= count:
        return np.arange(len(points))
    chosen, distance = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(1))
        chosen.append(int(distance.round(12).argmax()))
    return np.sort(chosen)


def _descended(
    kernel: Kernel, cost: Callable[[Kernel], float], step: int, sweeps: int = 100
) -> Kernel:
    for _ in range(sweeps):
        start = kernel
        for move in range(len(list(start.neighbours(step)))):
            moves = list(kernel.neighbours(step))
            if move < len(moves) and cost(moves[move]) < cost(kernel) - _WORTH:
                kernel = moves[move]
        if kernel == start:
            break
    return kernel


def _searched(
    starts: list[Kernel], cost: Callable[[Kernel], float], step: int, sweeps: int = 100
) -> Kernel:
    """Descend from the best start, then again with the next rougher and smoother families."""
    best = _descended(min(starts, key=cost), cost, step, sweeps)
    others = [
        replace(best, family=family).stretched(stretch)
        for family in FAMILIES[:-1]
        if abs(FAMILIES.index(family) - FAMILIES.index(best.family)) == 1
        for stretch in (-2, 0, 2)
    ]
    return _descended(min([best, *others], key=cost), cost, 1, sweeps)


class Tuner:
    """Regressions on one set of points. Kernels found for some data are tried on all later data."""

    def __init__(self, points: Floats) -> None:
        self.points = points
        self._rows = spread_out(points, _SEARCH_POINTS)
        few, centres = points[self._rows], points[spread_out(points, _MOST_CENTRES)]
        self._small = Spectra(few, few, min(_MOST_KEPT // len(few) ** 2, 200))
        self._large = Spectra(points, centres, 6)
        self._part: Tuner | None = None
        flat, warps = (0,) * points.shape[1], evening_warps(points)
        self.generic = Kernel("matern5", flat, warps).stretched(-2)
        self._pool = [Kernel(FAMILIES[0], flat, warps).stretched(6)]
        self._pool += [Kernel(f, flat, warps).stretched(k) for f in FAMILIES[1:-1] for k in (-3, 0)]
        self._pool += [Kernel(FAMILIES[-1], flat, warps)]

    def __reduce__(self) -> tuple[object, ...]:
        """A worker gets the kernels found, and computes the spectra again."""
        return Tuner, (self.points,), {"_pool": self._pool}

    def on(self, rows: Ints) -> "Tuner":
        """The tuner for some of the points. It shares the kernels found."""
        if len(rows) == len(self.points):
            return self
        part = self._part
        if part is None or not np.array_equal(part.points, self.points[rows]):
            part = Tuner(self.points[rows])
            part._pool, self._part = self._pool, part
        return part

    def spectrum(self, kernel: Kernel) -> Spectrum:
        spectra = self._small if len(self._rows) == len(self.points) else self._large
        return spectra(kernel)

    def tune(self, data: Floats) -> Kernel:
        """The kernel that suits all the columns of centred `data` best."""
        data = data[self._rows]

        @cache
        def cost(kernel: Kernel) -> float:
            return float(self._small(kernel).evidence(data)[1].mean())

        # The polynomial is no start for a search: it wins as it is, or not at all.
        polynomial = FAMILIES[-1]
        best = _searched([k for k in self._pool if k.family != polynomial], cost, 2)
        if best not in self._pool:
            self._pool.append(best)
        return min([best, *(k for k in self._pool if k.family == polynomial)], key=cost)

    def settings_by(
        self, error: Callable[[Floats, list[Hyperparameters]], float], data: Floats
    ) -> list[Hyperparameters] | None:
        """One kernel for all columns, with the least `error` in the first few; None if too costly.

        On trajectories the likelihood can favour a kernel that is poor between their times.
        """
        if len(self._rows) < len(self.points):
            return None

        def settings(kernel: Kernel, columns: Floats) -> list[Hyperparameters]:
            return [
                (kernel, nugget) for nugget in self._small(kernel).evidence(columns)[0].tolist()
            ]

        @cache
        def cost(kernel: Kernel) -> float:
            found = error(data[:, :3], settings(kernel, data[:, :3]))
            return float(np.log(found + 1e-300) * _WORTH / _WORTH_IN_ERROR)

        best = _searched(self._pool, cost, 1, _MOST_SWEEPS)
        if best not in self._pool:
            self._pool.append(best)
        return settings(best, data)

    def settings(self, data: Floats, *, search: bool) -> list[Hyperparameters]:
        """For the columns of centred `data`, whose errors must count alike.

        Kernels are chosen in turn for the column that is predicted worst so far: by a new search,
        or among those known. Each column then takes the one that suits it best.
        """
        few, columns = data[self._rows], np.arange(data.shape[1])
        kernels: list[Kernel] = []
        costs, served = np.empty((0, len(columns))), np.zeros(len(columns), bool)
        misses = (few**2).sum(0)
        while len(kernels) < _MOST_KERNELS and (misses * ~served).max() > 0.1 * misses.sum():
            worst = int((misses * ~served).argmax())
            served[worst], column = True, few[:, worst, None]
            known = min(self._pool, key=lambda k: float(self._small(k).evidence(column)[1][0]))
            kernels.append(self.tune(data[:, worst, None]) if search else known)
            spectrum = self._small(kernels[-1])
            nuggets, cost = spectrum.evidence(few)
            costs = np.vstack([costs, cost])
            misses = np.where(cost <= costs.min(0), spectrum.misses(few, nuggets), misses)
        if not kernels:
            return [(self.generic, 1.0)] * len(columns)
        nuggets = np.array([self.spectrum(k).evidence(data)[0] for k in kernels])
        return [(kernels[j], float(nuggets[j, k])) for k, j in enumerate(costs.argmin(0))]

    def common_settings(self, data: Floats) -> list[Hyperparameters]:
        """One known kernel and if possible one nugget for all columns, so that errors cancel."""
        few = data[self._rows]

        def best(kernel: Kernel) -> tuple[float, Kernel, Floats]:
            spectrum = self._small(kernel)
            nugget = float(spectrum.evidence(few[:, :3])[0].min())
            nuggets = np.maximum(nugget, spectrum.least_nuggets(few))
            return spectrum.misses(few, nuggets).sum(), kernel, nuggets

        _, kernel, nuggets = min(map(best, self._pool), key=lambda found: found[0])
        return [(kernel, nugget) for nugget in nuggets.tolist()]

    def regressor(self, data: Floats, settings: list[Hyperparameters]) -> Regressor:
        weights = [
            self.spectrum(kernel).weights(column[:, None], nugget)
            for column, (kernel, nugget) in zip(data.T, settings, strict=True)
        ]
        kernels = tuple(kernel for kernel, _ in settings)
        return Regressor(self.spectrum(kernels[0]).centres, np.hstack(weights), kernels)


def groups_of(keys: Floats) -> list[Ints]:
    """The rows that share each distinct row of `keys`."""
    labels = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def trajectories(points: Floats) -> list[Ints]:
    """Rows that differ only in their first parameter; none if the samples are scattered."""
    if points.shape[1] == 1:
        return [np.arange(len(points))]
    is_scattered = len(points) < 2 * len(np.unique(points[:, 1:], axis=0))
    return [] if is_scattered else groups_of(points[:, 1:])
