"""The search for the subspace of one dimension whose farthest point is nearest.

Nothing here needs to converge: any weights give a lower bound, and any subspace an upper one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from netwright.arrays import Floats

GAP = 1.01  # bounds this close are enough: the grid and the sampling move a width by about as much


@dataclass(frozen=True)
class Cloud:
    """Points by their leading POD coordinates, and the squared norm of what those leave out."""

    points: Floats  # (n, k)
    rest: Floats  # (n,)

    def squared_distances(self, basis: Floats) -> Floats:
        """From the span of the orthonormal columns of `basis`."""
        residuals = self.points - self.points @ basis @ basis.T
        return np.asarray(np.einsum("ij,ij->i", residuals, residuals) + self.rest)

    def axes(self, weights: Floats, size: int) -> tuple[Floats, Floats]:
        """The weighted singular values, and the axes as columns, accurate past number `size`."""
        scaled = self.points * np.sqrt(weights)[:, None]
        squares, axes = np.linalg.eigh(scaled.T @ scaled)
        if squares[-size - 1] > 1e-11 * squares[-1]:
            return np.sqrt(np.abs(squares[::-1])), np.ascontiguousarray(axes[:, ::-1])
        _, values, rows = np.linalg.svd(np.linalg.qr(scaled, mode="r"))
        return values, rows.T


def reweighted(cloud: Cloud, size: int, weights: Floats, steps: int) -> tuple[Floats, Floats]:
    """Shift weight to the points far from the weighted POD space, as in Lawson's iteration.

    Returns the weights with the largest mean squared distance, and the basis with the least
    largest one. The step shrinks whenever the mean falls, which it does where two axes swap.
    """
    best = weights
    basis: Floats = np.eye(cloud.points.shape[1], size)
    lower, upper, last, step = 0.0, np.inf, 0.0, 1.0
    for _ in range(steps):
        axes = cloud.axes(weights, size)[1]
        squares = ((cloud.points @ axes[:, size:]) ** 2).sum(1) + cloud.rest
        if (mean := float(weights @ squares)) > lower:
            lower, best = mean, weights
        if squares.max() < upper:
            upper, basis = squares.max(), axes[:, :size]
        if upper <= GAP**2 * lower or mean == 0:
            break
        step, last = min(1.15 * step, 2.0) if mean >= last else 0.6 * step, mean
        weights = weights * (squares / squares.max() + 1e-6) ** step + 1e-30
        weights /= weights.sum()
    return best, basis


def tilted(cloud: Cloud, size: int, weights: Floats, steps: int) -> Floats:
    """A basis near the weighted POD space that lowers a soft maximum of the distances.

    Where the weighted singular values tie at `size`, no weighted POD space is the best one.
    The subspace is the span of the columns of [I; X] in the weighted axes, and L-BFGS moves X.
    """
    values, axes = cloud.axes(weights, size)
    points = cloud.points @ axes
    head, tail = points[:, :size].copy(), points[:, size:].copy()
    mean = weights @ ((tail**2).sum(1) + cloud.rest)
    scales = np.sqrt(mean) / np.maximum(values[:size], 1e-150)

    def soft_maximum(flat: Floats, sharpness: float) -> tuple[float, Floats]:
        tilt = flat.reshape(-1, size) * scales
        misses = tail - head @ tilt.T
        shifts = misses @ (tilt @ np.linalg.inv(np.eye(size) + tilt.T @ tilt))
        residuals = misses - shifts @ tilt.T
        squares = (np.einsum("ij,ij->i", residuals, misses) + cloud.rest) / mean
        shares = np.exp(np.maximum(sharpness * (squares - squares.max()), -60))
        pull = (head + shifts) * (shares / shares.sum())[:, None]
        value = squares.max() + np.log(shares.sum()) / sharpness
        return value, (residuals.T @ pull * (-2 * scales / mean)).ravel()

    # Symmetric data make the weighted POD space a saddle, so start beside it.
    flat = 1e-3 * np.random.default_rng(0).standard_normal(tail.shape[1] * size)
    for sharpness in (20.0, 150.0):
        options = {"maxfun": steps, "maxiter": steps, "maxcor": 5}
        flat = minimize(soft_maximum, flat, (sharpness,), "L-BFGS-B", True, options=options).x
    spanning = np.vstack([np.eye(size), flat.reshape(-1, size) * scales])
    return np.asarray(np.linalg.qr(axes @ spanning)[0])
