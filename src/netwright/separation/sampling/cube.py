"""Barron's constants of a formula on [−1, 1]^d, and networks sampled from its Fourier transform.

References
----------
Venturi (2021), thesis, section 1.3.1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import checked_tolerance, whole_number
from netwright.arrays import Floats, Ints, function_values
from netwright.errors import InputError
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula, deep_recursion
from netwright.formula.ranges import Ranges
from netwright.network.network import Network, check_network
from netwright.separation.sampling.build import (
    MAX_DIM,
    Request,
    SampledNetwork,
    by_sampling,
    by_search,
    check_variables,
)
from netwright.separation.sampling.fourier import NoTransformError, transform
from netwright.separation.sampling.greedy import GRADIENTS, gradients, propose, term_groups
from netwright.separation.sampling.measures import Draws, Measure
from netwright.separation.sampling.problem import Model, Problem

_ORDERS = {"relu": 2, "sigmoid": 1, "cos": 0}  # the derivative that weights each kind of unit


class CubeFunction:
    """A formula in x1 … x`dim`, or a callable on points (n, dim).

    Attributes
    ----------
    columns
        The variables that it may depend on, from 0.
    groups
        The places in `columns` of each additive term's variables.
    """

    def __init__(self, function: str | Callable[[Floats], ArrayLike], dim: int) -> None:
        self.dim = dim = whole_number(dim, "the dimension", 1, MAX_DIM)
        self.columns: Ints = np.arange(dim)
        self.groups: list[Ints] = []
        self._function: Formula | Callable[[Floats], ArrayLike]
        if isinstance(function, str):
            names = [f"x{k + 1}" for k in range(dim)]
            self._function = Formula.parse(function, dict.fromkeys(names, (-1.0, 1.0)))
            root = self._function.root
            self.columns = np.array([k for k in range(dim) if names[k] in root.variables] or [0])
            check_variables(len(self.columns))
            used = [names[k] for k in self.columns]
            self._variables = [variable(name) for name in used]
            self.groups = term_groups(root, used)
            with deep_recursion():
                check_defined(self._function, Ranges(dict.fromkeys(used, (-1.0, 1.0))))
        elif callable(function):
            if isinstance(function, Network):
                _check_fits(function, dim)
            check_variables(dim)
            self._function = function
        else:
            raise InputError(
                f"the function must be a formula or a callable, not {type(function).__name__}"
            )

    def __call__(self, points: Floats) -> Floats:
        if isinstance(self._function, Formula):
            given = dict(zip(self._variables, points.T, strict=True))
            values = np.broadcast_to(sample(self._function.root, given), len(points))
        else:
            values = function_values(self._function(points.copy()), len(points))
        if not (fine := abs(values) < 1e150).all():
            point = zip(self.columns[:4], points[np.argmin(fine)], strict=False)
            place = ", ".join(f"x{k + 1} = {x:.4g}" for k, x in point)
            raise InputError(f"the function is not finite, or is past 1e150, where {place}")
        return values.astype(float)

    def transform(self, order: int) -> Measure:
        """A transform that is chosen to have a small moment of this order."""
        if not isinstance(self._function, Formula):
            raise NoTransformError("only a formula has a known Fourier transform; give its text")
        return transform(self._function, self._variables, free_slope=order > 0)


def _check_fits(network: Network, dim: int) -> None:
    check_network(network)
    if (inputs := len(network.inputs)) != dim:
        raise InputError(f"the network has {inputs} inputs, so the dimension cannot be {dim}")


@dataclass(frozen=True)
class BarronConstants:
    """v_s = ∫ ‖ξ‖₁^s |f̂(ξ)| dξ, where f(x) = ∫ e^(iξ·x) f̂(ξ) dξ on the cube.

    They are closed forms in floating point. Where terms cancel, or factors share variables, they
    may exceed the integrals, and the widths still suffice.
    """

    v0: float
    v1: float
    v2: float

    def sufficient_width(self, tol: float, activation: str = "relu") -> int:
        """Units that reach the L² error `tol` under any probability measure on the cube."""
        order, error = _order(activation), Fraction(checked_tolerance(tol))
        constant = Fraction((self.v0, 2 * self.v1, self.v2)[order])
        return math.ceil((constant / error) ** 2) + 2 * (activation == "relu")


def barron_constants(formula: str, dim: int) -> BarronConstants:
    """Barron's constants of a formula in x1 … x`dim` on the cube [−1, 1]^dim.

    Raises `InputError`, naming the part, if no transform is known for a part of the formula.
    """
    target = CubeFunction(formula, dim)
    return BarronConstants(*(float(target.transform(order).moments[order]) for order in range(3)))


def shallow_on_cube(
    function: str | Callable[[Floats], ArrayLike],
    dim: int,
    *,
    units: int | None = None,
    tol: float | None = None,
    refit: bool = True,
    seed: int = 0,
    greedy: bool | None = None,
    activation: str = "relu",
) -> SampledNetwork:
    """A network of one hidden layer that is close to `function` in L² on [−1, 1]^dim.

    Parameters
    ----------
    function
        A formula in x1 … x`dim`, or a `Network` or other callable on points (n, dim).
    units, tol
        The number of hidden units, or the error to reach; with both, `units` is the most allowed.
    refit
        Whether the output layer is fitted by least squares, or left as sampled.
    greedy
        Whether units are chosen among many candidates. By default they are for `tol`, and for a
        function whose transform is not known.
    activation
        "relu", "sigmoid" or "cos".
    """
    target, order = CubeFunction(function, dim), _order(activation)
    request = Request.of(target.dim, units, tol, refit, greedy)
    random = np.random.default_rng(whole_number(seed, "`seed`"))
    width = len(target.columns)

    def draw(count: int) -> tuple[Floats, Floats]:
        points = random.uniform(-1, 1, (count, width))
        return points, target(points)

    problem = Problem(target.dim, target.columns, draw, random, activation)
    try:
        sampler = partial(_sample, target, target.transform(order), order, random, not refit)
    except NoTransformError:
        if not refit or greedy is False:
            raise
        sampler = None

    if sampler and not request.greedy:
        return by_sampling(problem, request, sampler)
    slopes = gradients(target, 0.999 * draw(GRADIENTS)[0])
    network = function if isinstance(function, Network) else None
    candidates = propose(problem, target.groups, slopes, sampler=sampler, network=network)
    return by_search(problem, request, candidates)


def _sample(
    target: CubeFunction,
    measure: Measure,
    order: int,
    random: np.random.Generator,
    sharp: bool,
    count: int,
) -> Model:
    """Draw units whose mean is the function.

    With r = ‖ξ‖₁ and z = ξ·x/r, a wave is g(z) = cos(rz + φ). By Taylor's formula it is
    g(0) + g′(0)z + Σ± ∫₀¹ g″(±t)(±z − t)₊ dt, and also g(0) + Σ± ∫₀¹ ±g′(±t) 1{±z > t} dt.
    """
    width = len(target.columns)
    draws = Draws(np.zeros((count, width)), np.zeros(count), np.zeros(count), random)
    if moment := measure.moments[order]:
        measure.add_to(draws, np.arange(count), np.full(count, order))
    centre = np.zeros((1, width))
    if order == 0:
        waves = np.column_stack([draws.frequencies, draws.phases])
        return Model(waves, np.full(count, moment / count), centre[0], 0.0)
    radius, side = abs(draws.frequencies).sum(1), random.choice([-1.0, 1.0], count)
    weights = (side / np.where(radius > 0, radius, 1))[:, None] * draws.frequencies
    # In high dimension z stays near 0, so t is drawn from an exponential as wide as z.
    spread = np.maximum(np.linalg.norm(weights, axis=1), 1e-3) / np.sqrt(3)
    inside = -np.expm1(-1 / spread)
    kinks = -spread * np.log1p(-inside * random.random(count))
    density = np.exp(-kinks / spread) / (2 * spread * inside)
    sizes = moment / count * (radius / np.maximum(draws.lengths, 1e-300)) ** order / density
    angles, units = side * radius * kinks + draws.phases, np.column_stack([weights, -kinks])
    offset = float(target(centre)[0])
    if order == 2:
        return Model(units, -sizes * np.cos(angles), gradients(target, centre)[0], offset)
    # A sharp sigmoid is a step to within the sampling error; a refit does more with gentle ones.
    steepness = (radius + 1 / spread) * (np.sqrt(count) if sharp else 1)
    return Model(units * steepness[:, None], -side * sizes * np.sin(angles), centre[0], offset)


def _order(activation: str) -> int:
    if not isinstance(activation, str) or activation not in _ORDERS:
        raise InputError(f"`activation` must be relu, sigmoid or cos, not {activation!r:.40}")
    return _ORDERS[activation]
