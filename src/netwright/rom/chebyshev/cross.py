"""A tensor train from few of a function's values, by cross approximation (TT-cross)."""

from collections.abc import Callable
from itertools import islice, product

import numpy as np
from scipy.linalg import qr

from netwright.arrays import Floats, Ints
from netwright.compiler.surrogate.grid import nodes_of, transform
from netwright.rom.chebyshev.train import Train, tails

Function = Callable[[Floats], Floats]  # (n, axes) to (n,)

_MOST_DEGREE = 1024
_MOST_VALUES = 3_000_000
_PROBES = 1000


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


def approximate(function: Function, box: Floats, accuracy: float) -> Train:
    """The smallest train found that is within `accuracy` of `function` at a thousand probes."""
    rng = np.random.default_rng(0)
    points = probes(box, _PROBES, rng)
    values = function(points)
    if np.ptp(values) <= accuracy / 4:
        return Train.constant(float(values[0]), box)
    if accuracy < 4e-15 * np.abs(values).max():
        raise Unresolved(4e-15 * float(np.abs(values).max()))

    def errors(train: Train) -> Floats:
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

    def sweep(self, hints: Floats, cutoff: float) -> Train:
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
        return Train(self.box, tuple(np.ascontiguousarray(core) for core in cores))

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
