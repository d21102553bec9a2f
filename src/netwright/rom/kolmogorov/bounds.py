"""Lower and upper bounds on the widths of a finite set of vectors, for every N.

Both come from a search for the subspace of dimension N whose farthest point is nearest.
Nothing here needs to converge: any weights give a lower bound, and any subspace an upper one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from netwright.arrays import Floats
from netwright.progress import Show
from netwright.rigor.roundoff import EPSILON

_EVERY_UP_TO, _MOST = 32, 200  # each N up to the first is searched, and some up to the second

GAP = 1.01  # bounds this close are enough: the grid and the sampling move a width by about as much


def principal_coordinates(vectors: Floats) -> Floats:
    """The rows in their own POD basis, shape (n, min(n, m)); all distances are kept."""
    if vectors.shape[1] > len(vectors):
        vectors = np.asarray(np.linalg.qr(vectors.T, mode="r")).T
    return np.asarray(vectors @ np.linalg.svd(np.linalg.qr(vectors, mode="r"))[2].T)


def tails(coordinates: Floats) -> Floats:
    """Entry N of the last axis is the sum of squares past the first N, for N from 0 to all."""
    sums = np.cumsum(coordinates[..., ::-1] ** 2, -1)[..., ::-1]
    return np.concatenate([sums, np.zeros_like(sums[..., :1])], -1)


def bracket(coordinates: Floats, progress: Show) -> tuple[Floats, Floats]:
    """Bounds on d_0, d_1, ... of the rows of `principal_coordinates`; neither ever rises.

    For weights w ≥ 0 of sum 1 and any subspace V of dimension N,

        max dist(u_i, V)² ≥ Σ w_i dist(u_i, V)² ≥ Σ_{k>N} s_k²,

    where s are the singular values of the rows √w_i·u_i (Eckart and Young). So every w bounds d_N
    from below, and every V from above. Both are moved outwards by an allowance for rounding,
    which is generous but not proved.
    """
    count, columns = coordinates.shape
    rests = tails(coordinates)
    lower, upper = np.sqrt(rests.mean(0)), np.sqrt(rests.max(0))
    lower[0] = upper[0]
    allowance = 4 * (columns + 64) * EPSILON * upper[0]
    rank = int((upper > allowance).sum())
    weights, assessed = np.full(count, 1 / count), 0
    for size in _sizes(lower[: min(rank, _MOST)]):
        if upper[size] <= GAP * lower[size] or upper[size] < 10 * allowance:
            continue
        progress(f"{size} modes")
        kept = min(rank, max(48, 2 * size + 24))
        cloud = Cloud(coordinates[:, :kept].copy(), rests[:, kept].copy())
        steps = int(np.clip(1e9 / (kept**2 * (count + 10 * kept)), 8, max(200 // size, 12)))
        weights, basis = reweighted(cloud, size, 0.7 * weights + 0.3 / count, steps)
        # The leading coordinates are a projection, so their bounds hold too, and cost less.
        is_due = count * rank**2 < 2e8 or size >= 1.25 * assessed
        assessed = size if is_due else assessed
        found = _weighted_tails(coordinates[:, : rank if is_due else kept], weights, size)
        lower[: len(found)] = np.maximum(lower[: len(found)], found)
        upper[size] = min(upper[size], np.sqrt(cloud.squared_distances(basis).max()))
        if upper[size] > GAP * lower[size]:
            basis = tilted(cloud, size, weights, min(2 * steps, 60))
            upper[size] = min(upper[size], np.sqrt(cloud.squared_distances(basis).max()))
        # The weighted axes serve the sizes that are not searched.
        nested = tails(cloud.points @ cloud.axes(weights, size)[1]) + cloud.rest[:, None]
        upper[: kept + 1] = np.minimum(upper[: kept + 1], np.sqrt(nested.max(0)))
    return np.maximum(lower - allowance, 0), np.minimum.accumulate(upper) + allowance


def _sizes(widths: Floats) -> list[int]:
    """The N worth a search: the small ones, then each that has moved N or the width enough."""
    sizes: list[int] = []
    for size in range(1, len(widths)):
        last = sizes[-1] if sizes else 0
        has_fallen = size >= 1.05 * last and widths[size] < 0.9 * widths[last]
        if size <= _EVERY_UP_TO or size >= 1.25 * last or has_fallen:
            sizes.append(size)
    return sizes


def _weighted_tails(points: Floats, weights: Floats, size: int) -> Floats:
    """The lower bounds that `weights` give: from the Gram matrix, unless rounding swamps that."""
    scaled = points * np.sqrt(weights)[:, None]
    if (scaled[:, size:] ** 2).sum() < 1e-7 * (total := (scaled**2).sum()):
        return np.sqrt(tails(np.linalg.svd(scaled, compute_uv=False)))
    sums = np.cumsum(np.linalg.eigvalsh(scaled.T @ scaled))[::-1]
    return np.asarray(np.sqrt(np.maximum(sums - 4 * sum(scaled.shape) * EPSILON * total, 0)))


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
