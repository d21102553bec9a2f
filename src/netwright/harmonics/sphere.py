"""The unit sphere in d dimensions: its points, uniform samples of it, and local search on it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import poch

from netwright.arguments import whole_number
from netwright.arrays import Floats, Ints, real_array
from netwright.errors import InputError

MAX_DIMENSION = 1_000_000
MAX_DEGREE = 100_000
_OFF_SPHERE = 1e-6  # admits points that were normalised in float32


def checked_dimension(d: object) -> int:
    return whole_number(d, "the dimension d", 2, MAX_DIMENSION)


def checked_degrees(k: ArrayLike) -> Ints:
    degrees = np.asarray(k)
    if degrees.dtype.kind not in "iu" or np.any((degrees < 0) | (degrees > MAX_DEGREE)):
        raise InputError(
            f"the degree k must be a whole number from 0 to {MAX_DEGREE:,}, or an array of them, "
            f"not {k!r:.40}"
        )
    return degrees.astype(np.int64)


def checked_cosines(t: ArrayLike) -> Floats:
    """Inner products of unit vectors."""
    cosines = real_array(t, "t").astype(np.float64)
    if not (inside := abs(cosines) <= 1 + _OFF_SPHERE).all():
        raise InputError(
            f"`t` must lie in [-1, 1], as a product of two points of the sphere does, "
            f"not at {cosines[~inside].flat[0]:g}"
        )
    return np.asarray(np.clip(cosines, -1, 1))


def checked_points(points: ArrayLike, d: int) -> Floats:
    """Points of the sphere, of shape (n, d)."""
    array = real_array(points, "points").astype(np.float64, copy=False)
    if array.ndim != 2 or array.shape[1] != d:
        raise InputError(f"`points` must have shape (n, {d}), not {array.shape}")
    with np.errstate(over="ignore"):
        norms = np.linalg.norm(array, axis=1)
    if (off := np.flatnonzero(~(abs(norms - 1) <= _OFF_SPHERE))).size:
        raise InputError(
            f"points[{off[0]}] is off the unit sphere: its norm is {norms[off[0]]:.7g}; "
            "divide each point by its norm"
        )
    return array


def density_constant(d: int) -> float:
    """One coordinate of the sphere has the density of this times (1 − t²)^((d − 3)/2)."""
    return float(poch((d - 1) / 2, 0.5)) / math.sqrt(math.pi)


def generator(seed: object) -> np.random.Generator:
    """A stream of its own: points drawn from the one that made a network's weights would lie on
    those weights, and be far from typical."""
    return np.random.default_rng([whole_number(seed, "`seed`"), 0x5FE7E])


def sample_sphere(d: int, count: int, random: np.random.Generator) -> Floats:
    return sample_coordinates(d, d, count, random)


def sample_coordinates(d: int, kept: int, count: int, random: np.random.Generator) -> Floats:
    """The first `kept` coordinates of uniform points, at a cost that does not grow with d."""
    normal = random.standard_normal((count, kept))
    rest = random.chisquare(d - kept, count) if kept < d else 0
    return np.asarray(normal / np.sqrt(np.einsum("ij,ij->i", normal, normal) + rest)[:, None])


# Local search on the sphere for a function of its first few coordinates. Never a proof.

_STEP = 1e-7
_LENGTHS = 2.0 ** np.arange(0, -40, -1.5)  # tried together along each gradient
_MAX_AXES = 256


def landmarks(d: int, kept: int, random: np.random.Generator) -> Floats:
    """Where formulas like to peak or fail: the axes, diagonals, and the rim of the ball."""
    axes = np.eye(min(kept, _MAX_AXES), kept)
    rim = np.vstack([np.ones(kept), random.choice([-1, 1], (32, kept))])
    rim = np.vstack([rim, random.standard_normal((64, kept))])
    points = np.vstack([axes, rim / np.linalg.norm(rim, axis=1, keepdims=True)])
    return np.vstack([points, -points, np.zeros((int(kept < d), kept))])


def climb(
    function: Callable[[Floats], Floats], d: int, start: Floats, steps: int
) -> tuple[Floats, float]:
    """A point, and the value there, that steepest ascent reaches from `start`.

    Each step takes one value of `function` for each coordinate, and about thirty more.
    """
    kept = len(start)
    point = np.append(start, max(1 - float(start @ start), 1e-6) ** 0.5) if kept < d else start

    def values(points: Floats) -> Floats:
        return function((points / np.linalg.norm(points, axis=1, keepdims=True))[:, :kept])

    best = float(values(point[None])[0])
    for _ in range(steps):
        slope = values(point + _STEP * np.eye(len(point))) - best
        if not 0 < (size := abs(slope).max()) < np.inf:
            break
        tries = point + np.outer(_LENGTHS, slope / size / np.linalg.norm(slope / size))
        tries = tries[np.linalg.norm(tries, axis=1) > 1e-3]
        if not (found := np.nan_to_num(values(tries), nan=-np.inf)).max() > best:
            break
        point, best = tries[found.argmax()], float(found.max())
        point = point / np.linalg.norm(point)
    return (point / np.linalg.norm(point))[:kept], best
