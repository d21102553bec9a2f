"""Choose a kernel and a nugget for each coefficient, by marginal likelihood."""

from dataclasses import replace

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rom.regression.kernels import FAMILIES, Kernel, evening_warps
from netwright.rom.regression.regressor import Regressor
from netwright.rom.regression.spectrum import Spectra, Spectrum

_SEARCH_POINTS = 400
_MOST_CENTRES = 900
_MOST_KERNELS = 4  # in one regression: each adds to the time of a query
_WORTH = 1.0  # the gain in -2 log likelihood, a column, that a move on the lattice must bring

Setting = tuple[Kernel, float]


def spread_out(points: Floats, count: int) -> Ints:
    """At most `count` rows, each the farthest from those before it; in increasing order."""
    if len(points) <= count:
        return np.arange(len(points))
    chosen, distance = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(1))
        chosen.append(int(distance.round(12).argmax()))
    return np.sort(chosen)


class Tuner:
    """Regressions on one set of points. Kernels found for some data are tried on all later data."""

    def __init__(self, points: Floats) -> None:
        self.points = points
        self._rows = spread_out(points, _SEARCH_POINTS)
        few, centres = points[self._rows], points[spread_out(points, _MOST_CENTRES)]
        self._small = Spectra(few, few, 200)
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
        costs: dict[Kernel, float] = {}

        def cost(kernel: Kernel) -> float:
            if kernel not in costs:
                costs[kernel] = float(self._small(kernel).evidence(data)[1].mean())
            return costs[kernel]

        def descend(kernel: Kernel, step: int) -> Kernel:
            while True:
                start = kernel
                for move in range(len(list(start.neighbours(step)))):
                    moves = list(kernel.neighbours(step))
                    if move < len(moves) and cost(moves[move]) < cost(kernel) - _WORTH:
                        kernel = moves[move]
                if kernel == start:
                    return kernel

        # The polynomial is no start for a search: it wins as it is, or not at all.
        *radial, polynomial = FAMILIES
        best = descend(min((k for k in self._pool if k.family != polynomial), key=cost), 2)
        others = [
            replace(best, family=family).stretched(step)
            for family in radial
            if abs(FAMILIES.index(family) - FAMILIES.index(best.family)) == 1
            for step in (-2, 0, 2)
        ]
        best = descend(min([best, *others], key=cost), 1)
        if best not in self._pool:
            self._pool.append(best)
        return min([best, *(k for k in self._pool if k.family == polynomial)], key=cost)

    def settings(self, data: Floats, *, search: bool) -> list[Setting]:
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

    def shared(self, data: Floats) -> list[Setting]:
        """One known kernel and if possible one nugget for all columns, so that errors cancel."""
        few = data[self._rows]

        def best(kernel: Kernel) -> tuple[float, Kernel, Floats]:
            spectrum = self._small(kernel)
            nugget = float(spectrum.evidence(few[:, :3])[0].min())
            nuggets = np.maximum(nugget, spectrum.least_nuggets(few))
            return spectrum.misses(few, nuggets).sum(), kernel, nuggets

        _, kernel, nuggets = min(map(best, self._pool), key=lambda found: found[0])
        return [(kernel, nugget) for nugget in nuggets.tolist()]

    def regressor(self, data: Floats, settings: list[Setting]) -> Regressor:
        weights = [
            self.spectrum(kernel).weights(column[:, None], nugget)
            for column, (kernel, nugget) in zip(data.T, settings, strict=True)
        ]
        kernels = tuple(kernel for kernel, _ in settings)
        return Regressor(self.spectrum(kernels[0]).centres, np.hstack(weights), kernels)
