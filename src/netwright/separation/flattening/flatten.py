"""Flatten a deep network into one hidden layer, with a proved bound."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from flint import arb
from numpy.typing import DTypeLike

from netwright.arguments import checked_tolerance, whole_number
from netwright.arrays import Floats
from netwright.checker.intervals import precision
from netwright.compiler.request import checked_dtype
from netwright.compiler.smooth import runtime
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box, make_box
from netwright.network.activations import Polynomial
from netwright.network.certificate import Evidence
from netwright.network.network import Layer, Network, check_network
from netwright.rigor.balls import ball_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet, round_up
from netwright.separation.flattening.activations import by_unit, check_activations, grouped
from netwright.separation.flattening.regions import Ball, Gaussian, Region
from netwright.separation.flattening.search import MAX_RANK, Search, Task, settle
from netwright.verify.bounds.deviation import folding_error
from netwright.verify.request import box_for

MAX_UNITS = 100_000


@dataclass(frozen=True)
class Flattening:
    """Output k of `network` is proved within `error_bounds[k]` of the source's on `domain`.

    The source is taken in exact arithmetic, and `network` as computed in its dtype, given
    `assumptions`. `method` is "constant", "affine", "quadratic", "first layer", "fit",
    "expansion" or "unchanged".
    """

    network: Network
    domain: Box | Ball | Gaussian
    error_bounds: tuple[float, ...]
    method: str
    evidence: Evidence = Evidence.PROVED

    @property
    def error_bound(self) -> float:
        return max(self.error_bounds)

    @property
    def norm(self) -> str:
        """The norm of the bounds: "L2" under a Gaussian, and otherwise "sup"."""
        return "L2" if isinstance(self.domain, Gaussian) else "sup"

    @property
    def assumptions(self) -> tuple[str, ...]:
        return tuple(runtime.assumptions(self.network))


@quiet
def flatten(
    network: Network,
    domain: Mapping[Any, Any] | tuple[float, float] | Ball | Gaussian | None,
    tol: float,
    activation: str = "cos",
    *,
    dtype: DTypeLike | None = None,
    max_units: int = MAX_UNITS,
    seed: int = 0,
) -> Flattening:
    """One hidden layer of "cos" or "relu" units, proved within `tol` of `network`.

    Parameters
    ----------
    domain
        Each input's (lo, hi) by name, one (lo, hi) for them all, a `Ball` or a `Gaussian`. None
        stands for the box of the network's certificate.
    dtype
        "float64" or "float32"; by default, the source's.

    Raises
    ------
    InputError
        If the request is malformed, or the network has steps or other units that are not covered.
    UnreachableError
        If no network of at most `max_units` units was proved.

    References
    ----------
    Venturi (2021), Theorems 3.6 and 3.7, and Proposition B.16.
    """
    check_network(network)
    check_activations(network.layers)
    if not all(layer.weight.size for layer in network.layers):
        raise InputError("the network has a layer without units, so there is nothing to flatten")
    layers = tuple(
        replace(each, weight=each.weight.astype(float), bias=each.bias.astype(float))
        for each in network.layers
    )
    task = make_task(layers, activation, network.dtype if dtype is None else dtype, max_units, seed)
    tol, count = checked_tolerance(tol), len(network.inputs)
    where: Box | Ball | Gaussian
    if isinstance(domain, Gaussian):
        where, attempt = domain, partial(_under_gaussian, task, domain.sigma)
        folding = folding_norms(network, domain.sigma)
    elif isinstance(domain, Ball):
        where, attempt = domain, partial(on_region, task, ball(count, domain.radius))
        folding = folding_error(network, Interval(np.zeros(count)).widen(domain.radius))
    else:
        where = _box(network, domain)
        ends = Interval(*np.array(list(where.values())).T)
        radii = np.where(ends.lo < ends.hi, (ends - Interval(ends.middle)).magnitude, 0.0)
        attempt = partial(on_region, task, Region(ends.middle, radii, is_round=False))
        folding = folding_error(network, ends)
    if not (room := float((Interval(tol) - Interval(0.0, folding.max())).lo)) > 0:
        raise UnreachableError(
            f"a tolerance of {tol:g} is out of reach: folding the model's constants into its "
            f"weights can move it by {folding.max():.2g} on this domain; raise `tol`"
        )
    found = settle(attempt, room)
    bounds = (Interval(found.bounds) + Interval(folding)).hi
    names, claim = network.inputs, None
    if isinstance(where, dict):
        names = tuple(where)
        claim = network.certificate and network.certificate.widened(where, bounds)
    shallow = Network(found.layers, inputs=names, outputs=network.outputs, certificate=claim)
    shallow = runtime.with_assumptions(shallow)
    return Flattening(shallow, where, tuple(bounds.tolist()), found.method)


def make_task(
    layers: tuple[Layer, ...], activation: str, dtype: DTypeLike, max_units: int, seed: int
) -> Task:
    if activation not in ("cos", "relu"):
        raise InputError(f"`activation` must be cos or relu, not {activation!r:.40}")
    max_units, seed = whole_number(max_units, "`max_units`", 1), whole_number(seed, "`seed`")
    return Task(layers, activation, checked_dtype(dtype), max_units, seed)


def ball(count: int, radius: float) -> Region:
    return Region(np.zeros(count), np.full(count, radius), is_round=True)


def on_region(task: Task, region: Region, tol: float, effort: float) -> Search:
    sizes, first = abs(region.centre) + region.radii, task.layers[0]
    if not max(sizes.max(), (abs(first.weight) @ sizes + abs(first.bias)).max()) < 1e12:
        raise UnreachableError(
            "the inputs or the first layer's sums pass 1e12 on this domain; shrink or rescale it"
        )
    return Search(task, region, tol).run(effort)


def _box(network: Network, domain: Any) -> Box:
    if domain is None and network.certificate:
        domain = network.certificate.domain
    if domain is None:
        raise InputError(
            "the network carries no box; give a range for each input or one for them all "
            "as `domain`, or give a ball or a Gaussian"
        )
    if isinstance(domain, tuple | list):
        if any(isinstance(end, tuple | list) for end in domain):
            raise InputError(
                "give one (lo, hi) for all inputs, or map each input's name to its own"
            )
        return dict.fromkeys(network.inputs, make_box({"every_input": domain})["every_input"])
    return box_for(network, domain)


def _under_gaussian(task: Task, sigma: float, tol: float, effort: float) -> Search:
    """The low orders need a ball of the first layer's full rank, so they get a wider bulk."""
    rank = min(task.layers[0].weight.shape)
    low = _on_bulk(replace(task, tries_others=False), sigma, tol, effort, rank)
    if low.layers and (effort < 1 or not low.room):
        return low
    others = replace(task, tries_low_orders=False, max_units=min(task.max_units, low.room))
    found = _on_bulk(others, sigma, tol, effort, min(rank, MAX_RANK))
    found.low, found.spread = low.low, low.spread
    return found if found.layers or not low.layers else low


def _on_bulk(task: Task, sigma: float, tol: float, effort: float, rank: int) -> Search:
    """A sup bound within some deviations, and Hölder's inequality beyond them."""
    width, count = task.layers[0].weight.shape
    own, deviations = gaussian_norms(task.layers, sigma), 2.0
    guess, slabs = 10 * float(own.max()), 2 * width + 100
    for _ in range(3):
        while not guess * gaussian_tail(deviations, rank, slabs) <= 0.3 * tol and deviations < 30:
            deviations += 0.25
        bulk = replace(ball(count, round_up(deviations * sigma)), deviation=sigma)
        found = on_region(task, bulk, 0.95 * tol, effort)
        if not found.layers:
            return found
        rank = 0 if found.method in ("expansion", "unchanged") else found.rank
        slabs = 2 * width + len(found.layers[0].bias)
        slips = found.bounds - found.gaps
        sizes = own + gaussian_norms(found.layers, sigma) + 2 * slips
        beyond = sizes * gaussian_tail(deviations, rank, slabs)
        found.bounds = round_up(np.sqrt(found.gaps**2 + beyond**2) + slips + 1e-150)
        if found.bounds.max() <= tol:
            return found
        guess = 4 * float(sizes.max())
    found.layers, found.needed, found.rounding = (), np.inf, np.inf
    found.cause = f"the Gaussian's tail takes the bound to {found.bounds.max():.2g}"
    return found


# What the tail of a Gaussian adds to a bound that holds on its bulk (Venturi, Prop. B.16).

_MOMENT = 2.48  # above the L¹⁶ norm of a standard normal, (15!!)^(1/16) = 2.4786…


def gaussian_norms(layers: tuple[Layer, ...], sigma: float) -> Floats:
    """Bound each output's L¹⁶ norm, by Minkowski's inequality."""
    sizes: Floats = np.empty(0)
    for index, layer in enumerate(layers):
        weight = abs(layer.weight).astype(np.float64)
        sums = weight @ sizes if index else _MOMENT * sigma * np.linalg.norm(weight, axis=1)
        sizes = round_up(sums + abs(layer.bias) + 1e-100)
        if layer.of_kind(Polynomial).any():
            raise InputError(
                "under a Gaussian the activations must grow no faster than a line, and squares "
                "and polynomials grow faster; use a box or a ball"
            )
        for activation, units in grouped(layer):
            sizes[units] = activation.bound(0, sizes[units])
    return sizes


def folding_norms(network: Network, sigma: float) -> Floats:
    """Bound the L¹⁶ norm of what folding rounded in each output, as `verify.deviation` does."""
    if network.source is None or network.source.radii is None:
        return np.zeros(len(network.outputs))
    errors, sizes = np.zeros(len(network.inputs)), np.full(len(network.inputs), _MOMENT * sigma)
    for depth, (layer, radii) in enumerate(zip(network.layers, network.source.radii, strict=True)):
        moved = abs(layer.weight) @ errors + radii.weight @ (sizes + errors) + radii.bias + 1e-100
        sizes = gaussian_norms(network.layers[: depth + 1], sigma)
        errors = round_up(moved * [activation.bound(1, 1.0) for activation in by_unit(layer)])
    return errors


def gaussian_tail(deviations: float, rank: int, slabs: int) -> float:
    """Bound P^(7/16), where P is the chance of leaving any of some slabs or a ball in `rank`-space.

    All have a radius of `deviations`. A rank of 0 stands for no ball.
    """
    with precision():
        half = arb(deviations) ** 2 / 2
        chance = slabs * half.sqrt().erfc()
        if rank:
            chance += half.gamma_upper(arb(rank) / 2, regularized=1)
        return ball_bounds(chance ** (arb(7) / 16))[1]
