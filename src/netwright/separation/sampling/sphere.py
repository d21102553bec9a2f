"""Networks for a function on the sphere, from its inverse Blaschke–Lévy transform.

References
----------
Venturi (2021), thesis, section 3.4.4 and Proposition 3.14.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv, expit, gammaln

from netwright.arguments import checked_tolerance, whole_number
from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.harmonics.eigenvalues import log_hinge
from netwright.harmonics.projection import Components, components
from netwright.harmonics.sphere import sample_coordinates, sample_sphere
from netwright.harmonics.targets import Function, Target, on_sphere
from netwright.separation.sampling.build import (
    MAX_DIM,
    MAX_VARIABLES,
    Request,
    SampledNetwork,
    by_sampling,
    by_search,
    check_variables,
)
from netwright.separation.sampling.greedy import (
    GRADIENTS,
    Candidates,
    gradients,
    meets,
    propose,
    search,
    term_groups,
)
from netwright.separation.sampling.measures import choose
from netwright.separation.sampling.problem import BLOCK, Model, Problem, Sampler

_MAX_DEGREE = 200
_TRIAL_UNITS, _TRIAL_VARIABLES, _TRIAL_COST = 128, 200, 10_000  # two more units make the line


def shallow_on_sphere(
    function: Function,
    dim: int | None = None,
    *,
    units: int | None = None,
    tol: float | None = None,
    refit: bool = True,
    seed: int = 0,
    greedy: bool | None = None,
    max_degree: int = 16,
) -> SampledNetwork:
    """A ReLU network of one hidden layer that is close to `function` in L² on the unit sphere.

    Parameters
    ----------
    function
        A formula in x1 … x`dim`, a `Network`, or a callable on points (n, dim).
    units, tol
        The number of hidden units, or the error to reach; with both, `units` is the most allowed.
    refit
        Whether the output layer is fitted by least squares, or left as sampled.
    greedy
        Whether units are chosen among many candidates. By default they are for `tol`, and for a
        function whose harmonic components are not to be had.
    max_degree
        The highest degree that is sampled.
    """
    target = on_sphere(function, dim)
    d = whole_number(target.d, "the dimension", 2, MAX_DIM)
    request = Request.of(d, units, tol, refit, greedy)
    max_degree = whole_number(max_degree, "`max_degree`", 1, _MAX_DEGREE)
    seed = whole_number(seed, "`seed`")
    random = np.random.default_rng(seed)
    check_variables(target.size)
    sampler: Sampler | None = None
    if not request.greedy:
        inversion = Inversion(target, components(target, max_degree, seed), random)
        if inversion.left_out <= MAX_LEFT_OUT:
            sampler = inversion.sample
        elif not refit or greedy is False:
            raise UnreachableError(
                f"the components that can be sampled, up to degree {inversion.max_degree}, miss "
                f"about {min(inversion.left_out, 1):.0%} of the energy above degree 1; raise "
                "`max_degree`, or let the units be chosen with `refit=True` and `greedy=True`"
            )
    if sampler is None:
        problem, candidates = _greedy_problem(target, random)
        return by_search(problem, request, candidates)
    if refit and d > MAX_VARIABLES:
        raise InputError(
            f"sampled units use all {d:,} variables, and a refit takes at most "
            f"{MAX_VARIABLES:,}; pass `greedy=True` or `refit=False`"
        )
    return by_sampling(_whole_problem(target, random), request, sampler)


@dataclass(frozen=True)
class Trial:
    """A layer of `units` ReLUs was built, with this estimated L² error.

    `meets_tol` says whether that is within the tolerance, by three standard errors.
    """

    units: int
    error: float
    standard_error: float
    meets_tol: bool


def trial_on_sphere(
    function: Function, dim: int | None = None, *, tol: float, seed: int = 0
) -> Trial | None:
    """A short run of the search of `shallow_on_sphere`, for its size and error alone.

    It ends at 130 units. It gives None for a function of more than 200 variables, or one that is
    as dear to evaluate as a network of 100,000 weights.
    """
    target, tol = on_sphere(function, dim), checked_tolerance(tol)
    random = np.random.default_rng(whole_number(seed, "`seed`"))
    if target.size > _TRIAL_VARIABLES or target.cost > _TRIAL_COST:
        return None
    model, estimate = search(*_greedy_problem(target, random), _TRIAL_UNITS, tol, is_trial=True)
    return Trial(len(model.units) + 2, *estimate[:2], bool(meets(estimate, tol)))


def _greedy_problem(target: Target, random: np.random.Generator) -> tuple[Problem, Candidates]:
    problem, slopes = local_problem(target, random)
    names = [f"x{k + 1}" for k in target.active]
    is_plain = problem.width == target.size  # or its variables are no longer the function's
    groups = term_groups(target.root, names) if target.root and is_plain else []
    network = target.network if is_plain else None
    return problem, propose(problem, groups, slopes, network=network)


def _whole_problem(target: Target, random: np.random.Generator) -> Problem:
    """The problem in all d variables, on uniform points."""

    def draw(count: int) -> tuple[Floats, Floats]:
        points = sample_sphere(target.d, count, random)
        return points, target(points)

    return Problem(target.d, np.arange(target.d), draw, random)


# Sample the density over units whose mean is a given function on the sphere.
#
# By the Funk–Hecke formula, E_w[f_k(w)·(w·x − b)₊] = λ_k(b)·f_k(x). For even k, λ_k(0) = σ_k/2, so
# units without a bias have the density 2·T⁻¹f = 2·Σ f_k/σ_k. For odd k ≥ 3, λ_k(0) = 0; there b
# runs over a few quantiles, with the density Σ λ_k(b)·f_k(w)/E_b[λ_k(b)²].

MAX_LEFT_OUT = 0.25  # of the energy above degree 1
_BIASES = 8
_CURVED = 0.09  # d times the energy of (w·x)₊ above degree 1
_FOR_ALL = 9  # the factor in variance that is worth paying for a sample without bias
_SMALLEST = 1e-140  # eigenvalue, so that its square is a float


class Inversion:
    """Draws networks for `target`, whose harmonic components are `parts`.

    Attributes
    ----------
    left_out
        The share of the energy above degree 1 that the components miss, from samples.
    """

    def __init__(self, target: Target, parts: Components, random: np.random.Generator) -> None:
        self._target, self._parts, self._random = target, parts, random
        d, self.max_degree = target.d, parts.max_degree
        # Past the median only: (t + b)₊ and (−t − b)₊ differ by an affine function.
        shares = 0.5 + (np.arange(_BIASES) + 0.5) / (2 * _BIASES)
        self._biases = np.append(0, 2 * betaincinv((d - 1) / 2, (d - 1) / 2, shares) - 1)
        signs, logs = log_hinge(d, max(self.max_degree, 1), self._biases, 1)
        self._eigenvalues = signs * np.exp(logs)

        points = sample_coordinates(d, target.size, 4000, random)
        pieces, values = parts(points), target.local(points)
        misses = ((values - np.cumsum(pieces, axis=0)) ** 2).mean(1)
        curved = misses[min(1, self.max_degree)]
        is_affine = curved <= 1e-20 * (values**2).mean()
        self._tails = np.zeros_like(misses) if is_affine else misses / curved
        self.left_out = float(self._tails.min())
        self._sizes = abs(pieces).mean(1, keepdims=True)
        self._mean = float(pieces[0, 0])
        self._slope = np.zeros(d)
        if self.max_degree:
            self._slope = embedded(target, parts(np.eye(target.size))[1][None])[0]

    def sample(self, count: int) -> Model:
        """`count` units, and the affine part that makes degrees 0 and 1 exact.

        Uniform directions are resampled in proportion to the density. That depends on the
        function's own variables alone, so the others are drawn afresh for each unit.
        """
        target, random, mixing = self._target, self._random, self._mixing(count)
        size = int(min(max(16 * count, 20_000), max(count, 5e9 / self._parts.cost)))
        size = min(size, max(count, 16 * BLOCK // (target.size + _BIASES)))
        pool = sample_coordinates(target.d, target.size, size, random)
        blocks = np.array_split(pool, 1 + size * len(mixing) // BLOCK)
        density = np.hstack([mixing.T @ self._parts(block) for block in blocks])
        rows, columns = np.divmod(choose(abs(density).ravel(), count, random), size)
        outer = np.sign(density[rows, columns]) * abs(density).sum() / (size * count)
        weights = completed(target, pool[columns], random)
        means, slopes = outer * self._eigenvalues[:2, rows]
        slope, offset = self._slope - target.d * slopes @ weights, self._mean - means.sum()
        return Model(np.column_stack([weights, -self._biases[rows]]), outer, slope, offset)

    def _mixing(self, count: int) -> Floats:
        """The density at each bias as a combination of the components; (degrees, biases).

        Where the degrees past those that hold most of the energy are dear to sample, each counts
        only once there are enough units for it to take off more error than it adds.
        """
        degrees = np.arange(self.max_degree + 1)[:, None]
        served = (degrees % 2 == 0) == (self._biases == 0)
        eigenvalues = self._eigenvalues[: len(degrees)] * served * (degrees >= 2)
        squares = (eigenvalues**2).sum(1, keepdims=True)
        mixing = eigenvalues / np.maximum(squares, _SMALLEST**2)
        needed = degrees <= np.argmax(self._tails <= MAX_LEFT_OUT)
        masses = self._sizes * abs(mixing).sum(1, keepdims=True)
        if math.hypot(*masses.flat) <= math.sqrt(_FOR_ALL) * math.hypot(*masses[needed]):
            return np.asarray(mixing)
        pays = count * self._target.d * squares / served.sum(1, keepdims=True) > _CURVED
        return np.asarray((pays | needed) * mixing)


# Work on the sphere in the few linear forms that a function depends on.

_MAX_RANK = 12
_TURNS = 60


def completed(target: Target, points: Floats, random: np.random.Generator) -> Floats:
    """Points (n, d) of the sphere that reduce to `points`, and are otherwise uniform."""
    full = embedded(target, points)
    if target.size < target.d:
        rest = random.standard_normal(full.shape)
        rest -= embedded(target, target.reduce(rest))
        room = np.maximum(1 - (points**2).sum(1), 0)
        full += rest * np.sqrt(room / (rest**2).sum(1))[:, None]
    return full


def embedded(target: Target, vectors: Floats) -> Floats:
    """From the target's own variables to all d."""
    full = np.zeros((len(vectors), target.d))
    full[:, target.active] = vectors if target.rotation is None else vectors @ target.rotation
    return full


def local_problem(target: Target, random: np.random.Generator) -> tuple[Problem, Floats]:
    """The problem in the fewest variables found, and gradients of the function in them."""
    if target.size < target.d:
        problem = _widened(target, random)
        return problem, gradients(target.local, 0.999 * problem.draw(GRADIENTS)[0])
    points = sample_sphere(target.d, GRADIENTS, random)
    slopes = gradients(lambda x: target(x / np.linalg.norm(x, axis=1, keepdims=True)), points)
    if found := _span(slopes, points):
        # Values still come from the function itself, so a wrong span cannot hide an error.
        def evaluate(y: Floats) -> Floats:
            blocks = np.array_split(y, 1 + len(y) * target.d // BLOCK)
            return np.concatenate([target(completed(small, block, random)) for block in blocks])

        small = replace(target, active=list(range(target.d)), evaluate=evaluate, rotation=found[0])
        problem = _widened(small, random)
        again, values = problem.draw(4000)
        if (small.local(again) - values).std() <= 1e-5 * values.std():
            return problem, found[1]
    return _whole_problem(target, random), slopes


def _widened(target: Target, random: np.random.Generator) -> Problem:
    """Half of the points come from a sphere of lower dimension, with weights that undo it.

    The error of a fit sits in the tails of the variables, where uniform points are too rare.
    """
    size = target.size
    others = (target.d - size) / np.array([1, 1 + 6 / size])
    others[1] = max(others[1], min(others[0], 2))
    constants = gammaln((others + size) / 2) - gammaln(others / 2)

    def draw(count: int) -> tuple[Floats, Floats]:
        points = random.standard_normal((count, size))
        rest = random.chisquare(random.choice(others, count))
        points /= np.sqrt((points**2).sum(1) + rest)[:, None]
        return points, target.local(points.copy())

    def weigh(points: Floats) -> Floats:
        room = np.log(np.maximum(1 - (points**2).sum(1), 1e-300))
        return np.asarray(2 * expit(constants[0] - constants[1] - np.diff(others) / 2 * room))

    return Problem(target.d, np.array(target.active), draw, random, "relu", target.rotation, weigh)


def _span(slopes: Floats, points: Floats) -> tuple[Floats, Floats] | None:
    """Orthonormal rows that span the gradients at `points`, and the gradients in that basis.

    A function of a few linear forms has its gradients in their span, but for a multiple of the
    point, which values on the sphere do not show. Span and multiples are fitted by turns.
    """
    if not (scale := abs(slopes).max()):
        return None
    is_tall = len(slopes) > slopes.shape[1]
    for rank in range(1, min(_MAX_RANK, points.shape[1] - 2) + 1):
        moved, before = slopes / scale, np.inf
        for _ in range(_TURNS):
            energies, axes = np.linalg.eigh(moved.T @ moved if is_tall else moved @ moved.T)
            span = axes[:, -rank:] if is_tall else np.linalg.qr(moved.T @ axes[:, -rank:])[0]
            outside = energies[:-rank].sum() / energies.sum()
            if outside < 1e-14 or outside > 0.95 * before:
                break
            normals, before = points - points @ span @ span.T, outside
            shares = (moved * normals).sum(1) / np.maximum((normals**2).sum(1), 1e-12)
            moved = moved - shares[:, None] * points
        if outside < 1e-10:
            return span.T, moved @ span
    return None
