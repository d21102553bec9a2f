"""A Chebyshev series on a box whose coefficients form a tensor train."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebint

from netwright.arrays import Floats


@dataclass(frozen=True)
class Train:
    """f(z) = G₁(z₁)·G₂(z₂)⋯, where the matrix Gₖ(z) is Σⱼ cores[k][:, j, :]·Tⱼ(z).

    Outside its box it takes the value at the nearest point.
    """

    box: Floats  # (axes, 2)
    cores: tuple[Floats, ...]

    @staticmethod
    def constant(value: float, box: Floats) -> "Train":
        return Train(box, (np.full((1, 1, 1), value), *[np.ones((1, 1, 1))] * (len(box) - 1)))

    @property
    def size(self) -> int:
        return sum(core.size for core in self.cores)

    def __call__(self, points: Floats) -> Floats:
        """(n, axes) to (n,)."""
        return self._tail(points)[:, 0]

    def along(self, x: Floats, others: Floats) -> Floats:
        """(n, m): at each x (m,) on the first axis, for each row (n, axes - 1) of the others."""
        return np.asarray(self._tail(others) @ self.cores[0][0].T @ self._basis(x, 0).T)

    def derivative(self) -> "Train":
        """Along the first axis."""
        core = chebder(self.cores[0], scl=2 / np.ptp(self.box[0]), axis=1)
        return replace(self, cores=(core, *self.cores[1:]))

    def antiderivative(self) -> "Train":
        core = chebint(self.cores[0], scl=np.ptp(self.box[0]) / 2, axis=1)
        return replace(self, cores=(core, *self.cores[1:]))

    def rounded(self, cutoff: float) -> "Train":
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
