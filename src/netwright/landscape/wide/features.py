"""Random features: draw the hidden layer, and solve for the output layer (thesis 4.5.1)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import positive_number, whole_number
from netwright.arrays import Floats, Ints
from netwright.errors import InputError, UnreachableError
from netwright.landscape.data import check_entries, checked_rows, checked_targets
from netwright.landscape.wide.kernels import first_covariance, moments
from netwright.landscape.wide.networks import random_network
from netwright.network.layer import Layer, activate
from netwright.network.network import Network

_CUT = 1e-9  # of the largest eigenvalue: the kernel's directions below it count as out of reach


@dataclass(frozen=True, eq=False)
class FeatureRate:
    """Mean squared errors of random features, estimated; arrays have one entry for each width.

    Attributes
    ----------
    sampled, standard_errors
        The mean loss with output weights g(w)/N, and its standard error. Its expectation is
        `floor` + `constant`/N.
    fitted
        The mean loss of the same units with the best output weights, which is never higher.
    constant
        The variance of one unit's contribution, estimated from all the units drawn.
    floor
        The loss of the average of infinitely many such units.
    slope
        Of log(`sampled` − `floor`) against log N; near −1.
    """

    widths: Ints
    sampled: Floats
    standard_errors: Floats
    fitted: Floats
    constant: float
    floor: float
    slope: float


def random_features(
    x: ArrayLike,
    y: ArrayLike,
    width: int,
    activation: str = "relu",
    *,
    ridge: float = 0.0,
    bias: float = 1.0,
    slope: float | None = None,
    coefficients: tuple[float, ...] | None = None,
    seed: int = 0,
) -> Network:
    """The hidden layer of a `random_network`, under the output weights u that fit `y` best.

    They minimise the mean squared error plus `ridge` × `width` × ‖u‖², a penalty with a limit as
    the width grows. Among equals the shortest u is taken. The output bias is 0.
    """
    points = checked_rows(x, "x")
    targets = checked_targets(y, len(points))
    width, ridge = (
        whole_number(width, "`width`", 1),
        positive_number(ridge, "`ridge`", or_zero=True),
    )
    check_entries(len(points) * width, "the features", "use fewer rows or units")
    draw = partial(random_network, bias=bias, slope=slope, coefficients=coefficients, seed=seed)
    hidden = draw(points.shape[1], width, activation).layers[0]
    output = _solve(_features(hidden, points), targets, ridge * width * len(points))
    return Network((hidden, Layer(output.T, np.zeros(targets.shape[1]), "identity")))


def random_feature_rate(
    x: ArrayLike,
    y: ArrayLike,
    widths: Iterable[int],
    activation: str = "relu",
    *,
    repeats: int = 20,
    bias: float = 1.0,
    slope: float | None = None,
    coefficients: tuple[float, ...] | None = None,
    seed: int = 0,
) -> FeatureRate:
    """Measure how the loss of random features on the data falls with their number N.

    With K = E σ(w·x)σ(w·x′) on the rows of `x` and α = K⁺y, the density g(w) = Σ αᵢσ(w·xᵢ) has
    E g(w)σ(w·x) = Kα, the part of y within reach. N units with output weights g(w)/N are a Monte
    Carlo mean of that, so their squared error falls like 1/N.
    """
    points = checked_rows(x, "x")
    targets = checked_targets(y, len(points))
    listed = widths if isinstance(widths, Iterable) else ()
    sizes = np.array([whole_number(width, "`width`", 1, 10**9) for width in listed])
    if len(set(sizes)) < 2:
        raise InputError(f"`widths` must hold two or more different widths, not {widths!r:.40}")
    repeats, rows = whole_number(repeats, "`repeats`", 2, 100_000), len(points)
    check_entries(rows * max(2 * rows, int(sizes.max())), "the features", "use fewer rows or units")
    draw = partial(random_network, bias=bias, slope=slope, coefficients=coefficients)
    alpha, reach = _density(draw(1, 1, activation).layers[0], points, targets, bias)

    random = np.random.default_rng(whole_number(seed, "`seed`"))
    excess, fitted, second = np.zeros((3, len(sizes), repeats))
    for at in np.ndindex(excess.shape):
        width = int(sizes[at[0]])
        network = draw(points.shape[1], width, activation, seed=int(random.integers(2**63)))
        features = _features(network.layers[0], points)
        density = features.T @ alpha
        excess[at] = np.sum((features @ density / width - reach) ** 2) / rows
        fitted[at] = np.sum((features @ _solve(features, targets, 0) - targets) ** 2) / rows
        second[at] = np.sum(density**2, axis=1) @ np.mean(features**2, axis=0)
    floor, mean = float(np.sum((targets - reach) ** 2) / rows), excess.mean(axis=1)
    constant = second.sum() / (repeats * sizes.sum()) - np.sum(reach**2) / rows
    fall = np.polyfit(np.log(sizes), np.log(mean), 1)[0] if mean.all() else 0.0
    error = excess.std(axis=1, ddof=1) / np.sqrt(repeats)
    return FeatureRate(
        sizes, floor + mean, error, fitted.mean(axis=1), float(constant), floor, float(fall)
    )


def _density(layer: Layer, points: Floats, targets: Floats, bias: float) -> tuple[Floats, Floats]:
    """α, and Kα."""
    with np.errstate(over="ignore", invalid="ignore"):
        kernel = _finite(moments(layer, first_covariance(points, bias))[0])
    values, vectors = np.linalg.eigh(kernel)
    kept = values > _CUT * values[-1]
    parts = vectors[:, kept].T @ targets
    return vectors[:, kept] @ (parts / values[kept, None]), vectors[:, kept] @ parts


def _features(layer: Layer, points: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return _finite(activate(layer, points @ layer.weight.T + layer.bias))


def _finite(values: Floats) -> Floats:
    if not (abs(values) < 1e150).all():
        raise UnreachableError("the features overflow float64; scale x down")
    return values


def _solve(features: Floats, targets: Floats, penalty: float) -> Floats:
    if not penalty:
        return np.linalg.lstsq(features, targets)[0]
    left, sizes, right = np.linalg.svd(features, full_matrices=False)
    return np.asarray(right.T @ ((sizes / (sizes**2 + penalty))[:, None] * (left.T @ targets)))
