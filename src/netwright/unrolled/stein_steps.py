"""The steps of Stein variational gradient descent, and the map that they compose.

A step is chosen for particles of mean 0 and covariance I, with a kernel that is a sum of two parts.
The affine part 1 + u·v sets the mean and the covariance, and takes a step like Newton's, with the
Hessian from a regression of the gradients on the particles. The other part changes the shape. Both
climb the log-density: u ← u + ε·field(u). The step lengths are heuristics that need no values of
the density.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import expm
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from netwright.arrays import Floats, Ints, finite_array
from netwright.errors import InputError
from netwright.unrolled.stein_discrepancy import principal_rest

MAX_PARTICLES = 50_000  # and as many samples are pushed at a time
_NEIGHBOURS = 24  # particles whose moves a new sample shares


class Affine(NamedTuple):
    matrix: Floats
    shift: Floats

    def __call__(self, points: Floats) -> Floats:
        return points @ self.matrix + self.shift


class Bumps(NamedTuple):
    """u ↦ exp(-‖u·axes - centre‖²/(2·variance)), for each centre."""

    axes: Floats
    centres: Floats
    variance: float

    def __call__(self, points: Floats) -> Floats:
        exponents = cdist(points @ self.axes, self.centres, "sqeuclidean") / (-2 * self.variance)
        values: Floats = np.exp(np.maximum(exponents, -200))  # subnormal numbers are slow
        return values


class Step(NamedTuple):
    """u ↦ affine(u + (bumps(u) - fit(u))·weights).

    No particle moves by more than `reach` in the brackets. A longer move is an extrapolation, and
    is cut the more the longer it is.
    """

    affine: Affine
    bumps: Bumps
    fit: Affine
    weights: Floats
    reach: float

    def __call__(self, points: Floats) -> Floats:
        moves = (self.bumps(points) - self.fit(points)) @ self.weights
        excess = np.linalg.norm(moves, axis=1, keepdims=True) / (self.reach + 1e-100)
        return self.affine(points + moves / np.maximum(excess, 1) ** 2)


class Interpolation:
    """One step in place of many that took the particles from `start` to `end`, both white.

    Wide bumps extrapolate like polynomials, and would throw new samples to where the target has no
    mass. This is the affine regression of `end` on `start`, plus Shepard's interpolant of what that
    leaves: a mean over the nearest particles along `axes`, with Franke and Little's weights.
    """

    def __init__(self, start: Floats, end: Floats, axes: Floats) -> None:
        self._axes, self._tree = axes, KDTree(start @ axes)
        self._matrix = start.T @ end / len(start)
        self._rest = end - start @ self._matrix

    def __call__(self, points: Floats) -> Floats:
        places = (points @ self._axes).clip(-1e6, 1e6)  # so that distances still differ
        distances, nearest = self._tree.query(places, min(_NEIGHBOURS, len(self._rest)))
        closeness = 1 / (distances + 1e-30)
        weights = (closeness - closeness[:, -1:]) ** 3 + 1e-100
        weights /= weights.sum(axis=1, keepdims=True)
        moved = points @ self._matrix
        for shares, particles in zip(weights.T, nearest.T, strict=True):
            moved += shares[:, None] * self._rest[particles]
        return moved


@dataclass(frozen=True, eq=False, repr=False)
class SteinMap:
    """The composition of the steps. Calling it pushes samples, and evaluates no gradient."""

    _centre: Floats
    _whiten: Floats
    _steps: tuple[Step | Interpolation, ...]
    _colour: Affine

    def __repr__(self) -> str:
        return f"<SteinMap of {len(self._steps)} steps in {len(self._centre)} dimensions>"

    def __call__(self, samples: ArrayLike) -> Floats:
        """Push `samples` (n, dimension), giving the same shape. One dimension also takes (n,)."""
        array, dimension = finite_array(samples, "samples"), len(self._centre)
        rows = array[:, None] if array.ndim == 1 and dimension == 1 else array
        if rows.ndim != 2 or rows.shape[1] != dimension:
            raise InputError(f"`samples` must have shape (n, {dimension}), not {array.shape}")
        for start in range(0, len(rows), MAX_PARTICLES):
            points: Floats = (rows[start : start + MAX_PARTICLES] - self._centre) @ self._whiten
            for step in self._steps:
                points = step(points)
            rows[start : start + MAX_PARTICLES] = self._colour(points)
        return array


# The choice of one step.

_MAX_STRETCH, _MAX_SHRINK = 2.0, 8.0  # of the cloud, in a step
_LEAST_RADIUS, _LEVEL_RADIUS = 2.0, 100.0  # of the trusted shift, in standard deviations
_MAX_MOVE = 0.5  # of a particle by the bumps, in their widths


@dataclass
class _StepLength:
    """A step length that grows while directions agree, and is cut when they turn back."""

    length: float
    most: float
    last: Floats | None = None

    def along(self, direction: Floats) -> float:
        if self.last is not None:
            turned = np.vdot(direction, self.last) < -0.3 * np.vdot(self.last, self.last)
            self.length = self.length / 2 if turned else min(1.2 * self.length, self.most)
        self.last = direction
        return self.length


class Stepper:
    """Holds the step lengths, which pass from each level to the next."""

    def __init__(self, points: Floats, bandwidth: float) -> None:
        dimension, self._bandwidth = points.shape[1], bandwidth
        self._shaper = Shaper(points, bandwidth)
        self._affine, self._shape = _StepLength(1.0, 1.0), _StepLength(0.5, 4.0)
        self._radius, self._shift = _LEAST_RADIUS, np.zeros(dimension)

    def change_level(self) -> None:
        """Forget the last directions. After a level that arrived, trust the next one's shift."""
        if self._affine.last is not None and np.linalg.norm(self._shift) < 0.1:
            self._radius = _LEVEL_RADIUS
        self._affine.last = self._shape.last = None

    def widen(self, points: Floats, scores: Floats) -> Floats:
        """Go on with bumps that reach the tails. Gives their axes, where no Gaussian fits."""
        sizes, axes = principal_rest(points, scores)
        axes = axes[:, : max(int((sizes > _CURVED * sizes[0]).sum()), 1)]
        self._shaper = Shaper(points @ axes, _WIDER * self._bandwidth, _WIDE_RIDGE)
        self._shape.last = None
        return axes

    def __call__(self, points: Floats, scores: Floats) -> tuple[Step, float]:
        """The step and the residual, from the log-density's gradients `scores` at `points`."""
        count = len(points)
        mean, slope = scores.mean(axis=0), points.T @ scores / count
        curvatures, axes = np.linalg.eigh(-(slope + slope.T) / 2)
        stiffness = np.maximum(abs(curvatures), max(_MAX_STRETCH**-2, 1e-12 * abs(slope).max()))
        rest = (scores - mean - points @ slope) @ (axes / np.maximum(stiffness, 1)) @ axes.T
        # Where the regression explains little, Newton's step is cut, or it would drop modes.
        roughness, ways = np.linalg.eigh(rest.T @ rest / count)
        trust = (ways / np.sqrt(1 + np.maximum(roughness, 0))) @ ways.T
        affine, distance = self._moments(mean, slope, curvatures, stiffness, axes, trust)
        # Stein's identities for the affine part, each beside the spread of its own terms.
        identities = np.vstack([mean, (slope + np.eye(len(mean))) / 2]) @ trust
        misfit = float(np.linalg.norm(identities, 2))

        bumps, fit, weights, field = self._shaper(points, rest)
        misshape = float(np.sqrt(np.mean(np.square(field @ trust))))
        direction, length = field @ trust @ trust, 0.0
        if distance < 1 and misshape:  # the shape waits until the cloud is roughly in place
            most = _MAX_MOVE * min(bumps.variance, 1) ** 0.5 / abs(direction).max()
            length = self._shape.length = min(self._shape.along(direction), most)
        reach = length * float(np.linalg.norm(direction, axis=1).max())
        step = Step(affine, bumps, fit, length * weights @ trust @ trust, reach)
        return step, max(misfit, misshape)

    def _moments(
        self,
        mean: Floats,
        slope: Floats,
        curvatures: Floats,
        stiffness: Floats,
        axes: Floats,
        trust: Floats,
    ) -> tuple[Affine, float]:
        """The affine part, exact for a Gaussian target, and how far the cloud is from its end."""
        shift = (mean @ axes / stiffness) @ axes.T @ trust @ trust
        logs = -np.log(np.clip(curvatures, _MAX_STRETCH**-2, _MAX_SHRINK**2)) / 2
        far = float(np.linalg.norm(shift))
        distance = max(far, float(abs(trust @ (axes * logs) @ axes.T @ trust).max()))

        onward = shift @ self._shift > 0.5 * far * np.linalg.norm(self._shift)
        if self._affine.last is not None:
            self._radius = 4 * self._radius if onward else self._radius / 4
        self._radius, self._shift = max(min(self._radius, far), _LEAST_RADIUS), shift
        if far > self._radius:  # a cloud that shrank on the way would never arrive
            shift, logs = shift * (self._radius / far), np.maximum(logs, -0.2)
        firm = np.maximum(stiffness, 1)
        turn = axes.T @ (slope - slope.T) @ axes / (2 * np.add.outer(firm, firm))
        turn = trust @ axes @ turn @ axes.T @ trust / max(1, 2 * float(np.linalg.norm(turn)))
        growth = trust @ (axes * logs) @ axes.T @ trust + turn
        length = self._affine.along(np.vstack([shift / max(1, min(far, self._radius)), growth]))
        return Affine(expm(length * growth), length * shift), distance


# The part of a Stein step that changes the cloud's shape, and leaves its mean and covariance.
#
# Its kernel is k(u, v) = f(u)·G⁻¹f(v). The features f are Gaussian bumps, one for each small group
# of particles, less their affine regression on the particles. G holds the mean products of their
# values and slopes, which is about the Hessian of the divergence, so a step of 1 is near Newton's.
#
# A bump for every particle would move each one alone. That shrinks the cloud in many dimensions,
# and gives a map that suits no new sample.
#
# Narrow bumps come to rest soon, but hardly move the outermost particles, so a curved ridge stays
# too short. Wide bumps with a small ridge span nearly the polynomials of low degree, which do.

_GROUP, _MAX_GROUPS = 8, 256  # particles to a bump, at least; bumps
_REACH = 0.25  # between normal particles a bump averages (their number)^-_REACH
_RIDGE, _WIDE_RIDGE, _WIDER = 3e-3, 1e-5, 3.5
_CURVED = 0.03  # of the largest mean square of the rest, for an axis that wide bumps follow
_MANY = 12  # dimensions; with more, pushed samples spread too far, and with fewer, particles shrink


class Shaper:
    """Places the bumps, which follow their groups of particles.

    If it is made with fewer coordinates than the particles have, it works along that many of the
    principal axes of `rest`.
    """

    def __init__(self, points: Floats, bandwidth: float, ridge: float = _RIDGE) -> None:
        count, dimension = points.shape
        self._rank, self._ridge = dimension, ridge
        groups = min((count - dimension - 1) // _GROUP, _MAX_GROUPS)
        self._shares = np.zeros((groups, count))
        for shares, members in zip(
            self._shares, _split(points, np.arange(count), groups), strict=True
        ):
            shares[members] = 1 / len(members)
        self._variance = 2 * bandwidth**2 / (count ** (2 * _REACH / dimension) - 1)

    def __call__(self, points: Floats, rest: Floats) -> tuple[Bumps, Affine, Floats, Floats]:
        """The bumps, their regression, their weights in the field, and the field at `points`.

        `points` have mean 0 and covariance I. `rest` is the scores less their affine regression.
        """
        count = len(points)
        axes: Floats = np.eye(points.shape[1])
        if self._rank < len(axes):
            axes = principal_rest(points, rest)[1][:, : self._rank]
        centres = self._shares @ points @ axes
        bumps = Bumps(axes, centres, self._variance)
        values, points, rest = bumps(points), points @ axes, rest @ axes
        fit = Affine(points.T @ values / count, values.mean(axis=0))
        features, linear = values - fit(points), fit.matrix.T

        # A bump's slope at u is its value times (centre - u)/variance.
        slopes = (fit.shift[:, None] * centres - linear) / self._variance
        cross = (
            values * (np.square(points).sum(axis=1)[:, None] / 2 - points @ centres.T)
        ).T @ values
        products = (centres @ centres.T * (values.T @ values) + cross + cross.T) / count
        products = products / self._variance**2 - slopes @ slopes.T
        products += (slopes - linear) @ (slopes - linear).T
        overlaps = features.T @ features / count
        sizes, modes = np.linalg.eigh(overlaps + products)
        ridge = self._ridge * abs(sizes).sum() / max(len(sizes), 1)
        modes = modes / np.sqrt(abs(sizes) + ridge + 1e-12)
        stein = modes.T @ (features.T @ rest / count + slopes - linear)
        noise = float(np.sum(modes * ((overlaps + products / points.shape[1]) @ modes))) / count
        weights = modes @ _denoised(stein, max(noise, 0)) @ axes.T
        return bumps, Affine(axes @ fit.matrix, fit.shift), weights, features @ weights


def _denoised(stein: Floats, noise: float) -> Floats:
    """Lower the singular values by a share of those that a true sample would show.

    `noise` is the expected square of a column for such a sample. The share is a heuristic: in few
    dimensions particles can safely be more even than a sample, and in many they cannot.
    """
    bumps, dimension = stein.shape
    if not bumps:
        return stein
    left, values, right = np.linalg.svd(stein, full_matrices=False)
    edge = noise**0.5 * (1 + (dimension / bumps) ** 0.5)
    kept: Floats = left * np.maximum(values - edge / (1 + (_MANY / dimension) ** 2), 0) @ right
    return kept


def _split(points: Floats, members: Ints, groups: int) -> list[Ints]:
    """Cut `members` into compact groups of equal size, each time across the longest coordinate."""
    if groups <= 1:
        return [members] * groups
    cloud = points[members]
    order = members[np.argsort(cloud[:, cloud.var(axis=0).argmax()], kind="stable")]
    half = groups // 2
    cut = len(members) * half // groups
    return _split(points, order[:cut], half) + _split(points, order[cut:], groups - half)
