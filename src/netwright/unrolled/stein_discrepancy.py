"""How far particles' mean and covariance are from the target's, judged from the gradients alone.

By Stein's identity, ψ = φ·∂ⱼlog p + ∂ⱼφ has mean 0 under the target p, for every polynomial φ. The
particles' means of these ψ make up a Stein discrepancy with a polynomial kernel. Taking them as
control variates puts it in units that mean something: regress a moment on the ψ, and the value of
the regression at their means is that moment's error. This is exact if the moment is a constant plus
a sum of such ψ, as it is for a Gaussian, and is otherwise an estimate.
"""

import itertools
import math

import numpy as np

from netwright.arrays import Floats

_DEGREE = 3
_FEWEST = (12, 40, 150)  # particles, for polynomials in 1, 2 and 3 variables: 4, 20 and 60 of the ψ
_AFFINE = 1e-8  # a mean square of the gradients' rest below which a direction counts as Gaussian
_RIDGE = 1e-8


def principal_rest(points: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Mean squares, largest first, and axes of what an affine regression leaves of `scores`.

    `points` have mean 0 and covariance I. Along an axis with nothing left, the target is Gaussian.
    """
    rest = scores - scores.mean(axis=0) - points @ (points.T @ scores / len(points))
    sizes, axes = np.linalg.eigh(rest.T @ rest / len(points))
    return sizes[::-1], axes[:, ::-1]


def moment_error(points: Floats, scores: Floats) -> float:
    """Estimate the largest error of a mean or a variance, in the particles' own deviations.

    `points` have mean 0 and covariance I, and `scores` are the log-density's gradients there. The
    polynomials are in a few principal axes at a time. With too few particles for them it is inf.
    """
    count, dimension = points.shape
    sizes, axes = principal_rest(points, scores)
    points, scores = points @ axes, scores @ axes
    curved, most = int((sizes > _AFFINE).sum()), sum(count >= fewest for fewest in _FEWEST)
    if most < min(curved, 2):
        return math.inf
    size = min(most, curved)
    blocks = [slice(k, k + size) for k in range(curved - size + 1) if curved]
    errors = [_curved_error(points[:, block], scores[:, block]) for block in blocks]
    if curved < dimension:
        errors.append(_gaussian_error(points[:, curved:], scores[:, curved:]))
    return max(errors)


def _gaussian_error(points: Floats, scores: Floats) -> float:
    """Affine gradients give the target's mean and covariance outright."""
    slope = points.T @ scores / len(points)
    curvatures, axes = np.linalg.eigh(-(slope + slope.T) / 2)
    if not curvatures.min() > 1e-100:
        return math.inf
    shift = scores.mean(axis=0) @ axes / curvatures
    return max(math.hypot(*shift), float(abs(1 / curvatures - 1).max()))


def _curved_error(points: Floats, scores: Floats) -> float:
    count, size = points.shape
    orders = itertools.product(range(_DEGREE + 1), repeat=size)
    powers = np.array([each for each in orders if sum(each) <= _DEGREE])
    lowered = np.maximum(powers[:, None, :] - np.eye(size, dtype=int), 0)
    table, axes = points[:, :, None] ** np.arange(_DEGREE + 1), np.arange(size)
    values, slopes = table[:, axes, powers].prod(-1), powers * table[:, axes, lowered].prod(-1)
    controls = (values[:, :, None] * scores[:, None, :] + slopes).reshape(count, -1)
    controls /= np.sqrt(np.mean(controls**2, axis=0)) + 1e-300
    means = controls.mean(axis=0)
    controls -= means
    gram = controls.T @ controls + _RIDGE * count * np.eye(len(means))
    shares = controls @ np.linalg.solve(gram, means)  # a moment's error is shares @ its values
    shift, stretch = shares @ points, (points.T * shares) @ points
    return float(max(np.linalg.norm(shift), np.linalg.norm(stretch, 2)))
