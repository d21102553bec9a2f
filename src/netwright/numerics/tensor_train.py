"""Smooth functions of many variables as Chebyshev series whose coefficients form a tensor train.

`approximate` finds one from few of a function's values, by cross approximation (TT-cross). Its
cost grows linearly with the number of variables, where that of a Tucker form grows exponentially.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice, product

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebint
from scipy.linalg import qr

from netwright.arrays import Floats, Ints
from netwright.numerics.chebyshev import nodes_of, transform

Function = Callable[[Floats], Floats]  # (n, axes) to (n,)

_MOST_DEGREE = 1024
_MOST_VALUES = 3_000_000
_PROBES = 1000


@dataclass(frozen=True)
class TensorTrain:
    """f(z) = G₁(z₁)·G₂(z₂)⋯, where the matrix Gₖ(z) is Σⱼ cores[k][:, j, :]·Tⱼ(z).

    Outside its box it takes the value at the nearest point.
    """

    box: Floats  # (axes, 2)
    cores: tuple[Floats, ...]

    @staticmethod
    def constant(value: float, box: Floats) -> "TensorTrain":
        return TensorTrain(box, (np.full((1, 1, 1), value), *[np.ones((1, 1, 1))] * (len(box) - 1)))

    @property
    def size(self) -> int:
        return sum(core.size for core in self.cores)

    def __call__(self, points: Floats) -> Floats:
        """(n, axes) to (n,)."""
        return self._tail(points)[:, 0]

    def along(self, x: Floats, others: Floats) -> Floats:
        """(n, m): at each x (m,) on the first axis, for each row (n, axes - 1) of the others."""
        return np.asarray(self._tail(others) @ self.cores[0][0].T @ self._basis(x, 0).T)

    def derivative(self) -> "TensorTrain":
        """Along the first axis."""
        core = chebder(self.cores[0], scl=2 / np.ptp(self.box[0]), axis=1)
        return replace(self, cores=(core, *self.cores[1:]))

    def antiderivative(self) -> "TensorTrain":
        core = chebint(self.cores[0], scl=np.ptp(self.box[0]) / 2, axis=1)
        return replace(self, cores=(core, *self.cores[1:]))

    def rounded(self, cutoff: float) -> "TensorTrain":
        """Without the ranks and the last degrees that weigh less than `cutoff`.

        All cores but the last come out with orthonormal columns.
        """
        cores = list(self.cores)
        for k in range(len(cores) - 1, 0, -1):
            q, r = np.linalg.qr(cores[k].reshape(len(cores[k]), -1).T)
            cores[k], cores[k - 1] = q.T.reshape(-1, *cores[k].shape[1:]), cores[k - 1] @ r.T
        for k in range(len(cores)):
            sizes = np.sqrt((cores[k] ** 2).sum((0, 2)))
            cores[k] = core = cores[k][:, : max(np.count_nonzero(tails(sizes) > cutoff), 1)]
            if k + 1 < len(cores):
                left, roots, right = np.linalg.svd(core.reshape(-1, core.shape[2]), False)
                rank = max(int(np.count_nonzero(tails(roots) > cutoff)), 1)
                cores[k] = left[:, :rank].reshape(*core.shape[:2], rank)
                cores[k + 1] = np.tensordot(roots[:rank, None] * right[:rank], cores[k + 1], 1)
        return replace(self, cores=tuple(cores))

    def _basis(self, z: Floats, axis: int) -> Floats:
        low, high = self.box[axis]
        unit = np.minimum(np.maximum((2 * z - (low + high)) / (high - low or 1), -1), 1)
        return np.asarray(np.cos(np.arccos(unit)[:, None] * np.arange(self.cores[axis].shape[1])))

    def _tail(self, points: Floats) -> Floats:
        """The product of the last cores, one for each column of `points`."""
        product = np.ones((len(points), 1))
        for back in range(1, points.shape[1] + 1):
            core, basis = self.cores[-back], self._basis(points[:, -back], -back)
            partial = (product @ core.reshape(-1, core.shape[2]).T).reshape(-1, *core.shape[:2])
            product = np.einsum("naj,nj->na", partial, basis)
        return product


def tails(sizes: Floats) -> Floats:
    """For each entry, the norm of it and all later ones."""
    return np.asarray(np.sqrt(np.cumsum(sizes[::-1] ** 2))[::-1])


class Unresolved(Exception):
    """No train within the limits is accurate enough. `error` is the least that was seen."""

    def __init__(self, error: float) -> None:
        super().__init__(error)
        self.error = error


def probes(box: Floats, count: int, rng: np.random.Generator) -> Floats:
    """The centre, corners, and points that crowd towards the faces, where polynomials err most."""
    corners = np.array(list(islice(product((0, 1), repeat=len(box)), count // 4)))
    if 2 ** len(box) > len(corners):
        corners = rng.integers(2, size=corners.shape)
    inner = 0.5 - 0.53 * np.cos(np.pi * rng.random((count - len(corners) - 1, len(box))))
    shares = np.vstack([np.full(len(box), 0.5), corners, inner.clip(0, 1)])
    return np.asarray(box[:, 0] * (1 - shares) + box[:, 1] * shares)


def approximate(function: Function, box: Floats, accuracy: float) -> TensorTrain:
    """The smallest train found that is within `accuracy` of `function` at a thousand probes."""
    rng = np.random.default_rng(0)
    points = probes(box, _PROBES, rng)
    values = function(points)
    if np.ptp(values) <= accuracy / 4:
        return TensorTrain.constant(float(values[0]), box)
    if accuracy < 4e-15 * np.abs(values).max():
        raise Unresolved(4e-15 * float(np.abs(values).max()))

    def errors(train: TensorTrain) -> Floats:
        return np.asarray(np.abs(train(points) - values))

    cross = _Cross(function, box, rng)
    hints, cutoff = points[:24], accuracy / 20
    history: list[float] = []
    while cross.spent < _MOST_VALUES and len(history) < 30:
        cross.resolve(hints, cutoff)
        train = cross.sweep(hints[:4], cutoff)
        misses = errors(train)
        history.append(float(misses.max()))
        if history[-1] <= accuracy / 2:
            cuts = (train.rounded(accuracy / 2**k) for k in range(1, 9))
            return next((cut for cut in cuts if errors(cut).max() <= 0.7 * accuracy), train)
        if len(history) > 1 and history[-1] > history[-2] / 1.5:
            cutoff /= 2
        if len(history) > 5 and history[-1] > history[-6] / 1.5:
            break
        hints = points[np.argsort(-misses)[:8]]
    raise Unresolved(2 * min(history))


class _Cross:
    """Pivots on a grid of Chebyshev points, improved by sweeps from each end in turn."""

    def __init__(self, function: Function, box: Floats, rng: np.random.Generator) -> None:
        self.function, self.box, self.rng, self.spent = function, box, rng, 0
        self.degrees = [0] * len(box)
        # For each bond, points whose coordinates on one side of it are the pivots.
        self.pivots = [np.empty((0, len(box)))] * (len(box) - 1)
        self.order = list(range(len(box)))

    def resolve(self, anchors: Floats, cutoff: float) -> None:
        """Raise the degrees until the fibres through `anchors` are resolved."""
        for axis in np.flatnonzero(np.ptp(self.box, axis=1)):
            degree = max(32, 1 << (self.degrees[axis] + 3).bit_length())
            while True:
                points = np.repeat(anchors[:, None], degree + 1, 1)
                points[:, :, axis] = nodes_of(self.box[axis, 0], self.box[axis, 1], degree)
                values = self._values(points)
                sizes = np.abs(values @ transform(degree).T).max(0)
                floor = max(cutoff, 2e-15 * np.abs(values).max())
                needed = int(np.flatnonzero(sizes > floor).max(initial=0))
                if needed < 0.85 * degree:
                    break
                if degree >= _MOST_DEGREE:
                    raise Unresolved(10 * float(sizes[degree // 2 :].sum()))
                degree *= 2
            self.degrees[axis] = max(self.degrees[axis], needed + (needed > 0))

    def sweep(self, hints: Floats, cutoff: float) -> TensorTrain:
        rows, cores, pivots = self.box.mean(1)[None], [], []
        for step, axis in enumerate(self.order):
            degree, later = self.degrees[axis], self.order[step + 1 :]
            nodes = (
                nodes_of(self.box[axis, 0], self.box[axis, 1], degree) if degree else rows[:1, axis]
            )
            rows = np.repeat(rows, len(nodes), 0)
            rows[:, axis] = np.resize(nodes, len(rows))
            columns = rows[:1]
            if later:
                known = self.pivots[step]
                columns = np.vstack(
                    [known, hints, probes(self.box, 8 + len(known) // 2, self.rng)[3:]]
                )
            points = np.repeat(rows[:, None], len(columns), 1)
            points[:, :, later] = columns[:, later]
            values = self._values(points)
            if later:
                chosen, values = _skeleton(values, cutoff)
                pivots.append(rows := rows[chosen])
            core = values.reshape(-1, len(nodes), values.shape[1])
            cores.append(transform(degree) @ core if degree else core)
        if self.order[0]:
            cores = [core.T for core in reversed(cores)]
        self.pivots, self.order = pivots[::-1], self.order[::-1]
        return TensorTrain(self.box, tuple(np.ascontiguousarray(core) for core in cores))

    def _values(self, points: Floats) -> Floats:
        self.spent += points[..., 0].size
        return self.function(points.reshape(-1, len(self.box))).reshape(points.shape[:-1])


def _skeleton(matrix: Floats, cutoff: float) -> tuple[Ints, Floats]:
    """A few rows, and the weights that give all rows from them."""
    left, roots, _ = np.linalg.svd(matrix, full_matrices=False)
    floor = max(cutoff * matrix.size**0.25, 1e-15 * roots[0])
    left = left[:, : max(np.count_nonzero(tails(roots) > floor), 1)]
    chosen = qr(left.T, pivoting=True, mode="r")[1][: left.shape[1]]
    return chosen, np.linalg.solve(left[chosen].T, left.T).T
