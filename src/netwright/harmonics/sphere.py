"""The unit sphere in d dimensions, with its uniform probability measure."""

import math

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
            f"t must lie in [-1, 1], as a product of two points of the sphere does, "
            f"not at {cosines[~inside].flat[0]:g}"
        )
    return np.asarray(np.clip(cosines, -1, 1))


def checked_points(points: ArrayLike, d: int) -> Floats:
    """Points of the sphere, of shape (n, d)."""
    array = real_array(points, "points").astype(np.float64, copy=False)
    if array.ndim != 2 or array.shape[1] != d:
        raise InputError(f"points must have shape (n, {d}), not {array.shape}")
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
    return np.random.default_rng([whole_number(seed, "the seed"), 0x5FE7E])


def sample_sphere(d: int, count: int, random: np.random.Generator) -> Floats:
    return sample_coordinates(d, d, count, random)


def sample_coordinates(d: int, kept: int, count: int, random: np.random.Generator) -> Floats:
    """The first `kept` coordinates of uniform points, at a cost that does not grow with d."""
    normal = random.standard_normal((count, kept))
    rest = random.chisquare(d - kept, count) if kept < d else 0
    return np.asarray(normal / np.sqrt(np.einsum("ij,ij->i", normal, normal) + rest)[:, None])
