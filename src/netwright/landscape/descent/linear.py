"""Linear networks of any depth and widths, for square loss. Venturi (2021), Theorem 4.8.

On whitened inputs the loss is ‖A·Z − T‖² plus a constant, where Z is the first layer, A the product
of the others, and T the least-squares map. A is first given the highest rank that the widths allow,
with A·Z unchanged. The best Z for it leaves ‖T‖² − ‖Π·T‖², with Π the projection on the columns of
A. Then a rotation of the last layer takes those columns to the leading singular vectors of T, while
Z stays best. It shrinks every principal angle between the two spaces, so ‖Π·T‖ only grows.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from netwright.arrays import Floats
from netwright.landscape.descent.path import PathBuilder, Problem, Weights, hyperbola
from netwright.landscape.dimensions import whitening

_SMALL = 1 / 30  # of the largest singular value: those below it are raised


def descend_linear(problem: Problem, route: PathBuilder, y: Floats) -> None:
    matrix, centre = whitening(problem.x, problem.bias)
    white, mean = (problem.x - centre) @ matrix, y.mean(axis=0) * problem.bias
    target = (y - mean).T @ white / len(y)

    def with_biases(weights: Weights) -> Weights:
        """The first bias centres the inputs, and the last is the mean of y."""
        biases = [-weights[0] @ centre, *(np.zeros(len(w)) for w in weights[1:-1]), mean]
        return tuple(map(np.column_stack, zip(weights, biases, strict=True)))

    inner = PathBuilder(tuple(layer[:, :-1] for layer in route.end))
    product = _raise_rank(inner)
    inverse = np.linalg.pinv(product, rtol=1e-13)
    first = inverse @ target @ matrix.T
    inner.go_straight("fit the first layer", (first, *inner.end[1:]))
    rank = min(len(layer) for layer in inner.end)
    if rank < len(product):
        space = np.linalg.svd(product, full_matrices=False)[0][:, :rank]
        rotate, (_, *middle, last) = _rotation(space, target), inner.end

        def at(s: float) -> Weights:
            return inverse @ rotate(target, -s) @ matrix.T, *middle, rotate(last, s)

        inner.follow("turn to the leading directions", at)
    route.go_straight("fit the biases", with_biases(tuple(w[:, :-1] for w in route.end)))
    for stage in inner.stages:
        route.follow(stage.name, lambda s, at=stage.at: with_biases(at(s)))  # type: ignore[misc]


def _raise_rank(route: PathBuilder) -> Floats:
    """From the last layer to the second, make the product from there on well conditioned."""
    after = np.eye(len(route.end[-1]))
    rank = len(after)
    for j in range(len(route.end) - 1, 0, -1):
        space = np.linalg.svd(after, full_matrices=False)[0][:, :rank]
        core = space.T @ after
        left, values, right = np.linalg.svd(core @ route.end[j], full_matrices=False)
        rank, size = len(values), max(values[0], min(float(np.linalg.norm(core, 2)), 1.0))
        if (small := values < _SMALL * size).any():
            outward = np.linalg.pinv(core, rtol=1e-13) @ left[:, small] * size
            at = partial(_traded, route.end, j, outward, values[small] / size, right[small])
            route.follow(f"raise the rank of layer {j + 1}", at)
        after = after @ route.end[j]
    return np.asarray(reduce(np.matmul, route.end[:0:-1]))


def _traded(
    weights: Weights, j: int, outward: Floats, shares: Floats, inward: Floats, s: float
) -> Weights:
    """Layer j grows in the directions `inward` as the layer before it shrinks in them."""
    p, q = hyperbola(shares, s)
    before = weights[j - 1] + inward.T * (q - 1) @ (inward @ weights[j - 1])
    return (
        *weights[: j - 1],
        before,
        weights[j] + outward * (p - shares) @ inward,
        *weights[j + 1 :],
    )


def _rotation(space: Floats, target: Floats) -> Callable[[Floats, float], Floats]:
    """The geodesic from `space` to the leading left singular vectors of `target`, as a rotation."""
    rank = space.shape[1]
    padded = np.pad(target, ((0, 0), (0, max(rank - target.shape[1], 0))))
    leading = np.linalg.svd(padded, full_matrices=False)[0][:, :rank]
    left, cosines, right = np.linalg.svd(space.T @ leading)
    start = space @ left
    across = leading @ right.T - start * cosines
    sines = np.linalg.norm(across, axis=0).clip(1e-8)  # a smaller angle gains only rounding
    across, angles = across / sines, np.arctan2(sines, cosines)

    def rotate(columns: Floats, s: float) -> Floats:
        cos, sin = -2 * np.sin(s * angles / 2)[:, None] ** 2, np.sin(s * angles)[:, None]
        a, b = start.T @ columns, across.T @ columns
        return np.asarray(columns + start @ (cos * a - sin * b) + across @ (sin * a + cos * b))

    return rotate
