"""A kernel's matrix on the training points, diagonalised so that any nugget costs little."""

from dataclasses import dataclass
from threading import Lock

import numpy as np
from scipy.linalg import eigh

from netwright.arrays import Floats, Ints
from netwright.rom.regression.kernels import Kernel

# The variance of what no smooth function explains, as a share of the kernel's.
NUGGETS = 10.0 ** np.arange(-13, 2.1, 0.5)
_MOST_WEIGHT = 3e8  # over the size of the data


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
