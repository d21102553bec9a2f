"""Cross approximation: a function of a few variables from its values along a few lines.

Each axis has a basis of fibres, which are the function along that axis with the other variables
frozen, and as many pivots. The function's values at all combinations of pivots determine a Tucker
form. Each round adds the fibres through the probe where that form errs most.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from netwright.arrays import Floats
from netwright.numerics.chebyshev import Grid, Rough, resolve

MAX_RANK = {1: 1000, 2: 40, 3: 24, 4: 12}  # along an axis, by the number of axes
_PATIENCE = 8  # probes tried in a round that add nothing


class BoxFunction(Protocol):
    """Maps points (n, axes) between the corners `lo` and `hi` to values (n, outputs)."""

    lo: Floats
    hi: Floats

    def __call__(self, points: Floats) -> Floats: ...


@dataclass(frozen=True)
class Tucker:
    """Output k is Σ core[k, i, j, …]·bases[0][x, i]·bases[1][y, j]·…, on the nodes of `grids`."""

    grids: list[Grid]
    bases: list[Floats]
    core: Floats

    def __call__(self, points: Floats) -> Floats:
        """Values (n, outputs) at points (n, axes)."""
        factors = [g.at(u, x) for g, u, x in zip(self.grids, self.bases, points.T, strict=True)]
        values = np.tensordot(factors[0], self.core, (1, 1))
        for factor in factors[1:]:
            values = np.einsum("nki...,ni->nk...", values, factor)
        return values


class Jump(Exception):
    """The function moves by about `size` between neighbouring floats near `point`."""

    def __init__(self, point: Floats, size: float) -> None:
        super().__init__(point, size)
        self.point, self.size = point, size


class _Axis:
    def __init__(self, function: BoxFunction, index: int) -> None:
        self._function, self._index = function, index
        self.grid = Grid((float(function.lo[index]), float(function.hi[index])), (8,))
        self.pivots: list[float] = []
        self._fibres: list[tuple[Floats, int]] = []  # a point on each, and its output
        self.basis: Floats = np.zeros((len(self.grid.nodes), 0))

    def _along(self, anchor: Floats, x: Floats) -> Floats:
        points = np.tile(anchor, (len(x), 1))
        points[:, self._index] = x
        return self._function(points)

    def extend(self, point: Floats, accuracy: float, least: float) -> bool:
        """Take in the fibres through `point` that the basis misses by more than `least`."""
        before, place = (len(self.grid.nodes), len(self.pivots)), point[[self._index]]
        try:
            self.grid = resolve(lambda x: self._along(point, x), self.grid, accuracy, place)
        except Rough as rough:
            near = np.where(np.arange(len(point)) == self._index, rough.place, point)
            raise Jump(near, rough.size) from None
        fibres = self._along(point, self.grid.nodes)
        while True:
            self._rebuild()
            missed = fibres - self.basis @ self.grid.at(fibres, np.array(self.pivots))
            node, output = divmod(int(abs(missed).argmax()), missed.shape[1])
            if not abs(missed[node, output]) > max(least, 1e-14 * abs(fibres[:, output]).max()):
                return before != (len(self.grid.nodes), len(self.pivots))
            self.pivots.append(float(self.grid.nodes[node]))
            self._fibres.append((point, output))

    def _rebuild(self) -> None:
        """Make basis function i be 1 at pivot i and 0 at the others."""
        nodes = self.grid.nodes
        if self.basis.shape != (len(nodes), len(self.pivots)):
            columns = [self._along(anchor, nodes)[:, output] for anchor, output in self._fibres]
            span = np.linalg.qr(np.reshape(columns, (-1, len(nodes))).T).Q
            self.basis = span @ np.linalg.inv(self.grid.at(span, np.array(self.pivots)))


class Cross:
    """A Tucker form that grows."""

    def __init__(self, function: BoxFunction) -> None:
        self._function = function
        self._axes = [_Axis(function, i) for i in range(len(function.lo))]

    def fit(self, probes: Floats, accuracy: float, target: float) -> tuple[Tucker, float]:
        """The best form found, and its error at the probes: `target` or less, unless rank runs out.

        Fibres are resolved to `accuracy`.
        """
        values = self._function(probes)
        best: tuple[Tucker, float] | None = None
        while True:
            form = self._form(values.shape[1])
            errors = abs(form(probes) - values).max(axis=1)
            if best is None or errors.max() < best[1]:
                best = form, float(errors.max())
            if best[1] <= target or max(form.core.shape[1:]) >= MAX_RANK[len(self._axes)]:
                return best
            worst = probes[np.argsort(-errors)[:_PATIENCE]]
            # Small misses along each axis can add up to a large one.
            for point, least in [(worst[0], target / 3), *((p, target / 30) for p in worst)]:
                grown = [axis.extend(point, accuracy, least) for axis in self._axes]
                if any(grown):
                    break
            else:
                return best

    def _form(self, outputs: int) -> Tucker:
        points = np.stack(np.meshgrid(*(axis.pivots for axis in self._axes), indexing="ij"), -1)
        flat = points.reshape(-1, len(self._axes))
        core = self._function(flat).T.reshape(outputs, *points.shape[:-1])
        return Tucker([axis.grid for axis in self._axes], [axis.basis for axis in self._axes], core)
