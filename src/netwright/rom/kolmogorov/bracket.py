"""Lower and upper bounds on the widths of a finite set of vectors, for every N."""

from collections.abc import Callable

import numpy as np

from netwright.arrays import Floats
from netwright.rom.kolmogorov.minimax import GAP, Cloud, reweighted, tilted

_EPSILON = float(np.finfo(float).eps)
_EVERY_UP_TO, _MOST = 32, 200  # each N up to the first is searched, and some up to the second


def principal_coordinates(vectors: Floats) -> Floats:
    """The rows in their own POD basis, shape (n, min(n, m)); all distances are kept."""
    if vectors.shape[1] > len(vectors):
        vectors = np.asarray(np.linalg.qr(vectors.T, mode="r")).T
    return np.asarray(vectors @ np.linalg.svd(np.linalg.qr(vectors, mode="r"))[2].T)


def tails(coordinates: Floats) -> Floats:
    """Entry N of the last axis is the sum of squares past the first N, for N from 0 to all."""
    sums = np.cumsum(coordinates[..., ::-1] ** 2, -1)[..., ::-1]
    return np.concatenate([sums, np.zeros_like(sums[..., :1])], -1)


def bracket(coordinates: Floats, progress: Callable[[str], None]) -> tuple[Floats, Floats]:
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
    allowance = 4 * (columns + 64) * _EPSILON * upper[0]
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
    return np.asarray(np.sqrt(np.maximum(sums - 4 * sum(scaled.shape) * _EPSILON * total, 0)))
