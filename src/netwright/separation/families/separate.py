"""`separate`: a target, the deep network that meets it, and the bound on shallow ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise

from netwright.arguments import checked_tolerance, positive_number, whole_number
from netwright.arrays import Floats
from netwright.constructions.classic import sawtooth
from netwright.errors import InputError, UnreachableError
from netwright.network.certificate import Evidence
from netwright.network.network import Network
from netwright.separation.families.bounds import ShallowBound, bound_for, separating_dimension
from netwright.separation.families.conditions import Condition, conditions
from netwright.separation.families.deep import design, rough_widths
from netwright.separation.families.targets import HardTarget, Weights
from netwright.separation.families.waves import MAX_KNOTS

MAX_BYTES = 2**30  # of the dense matrices
MAX_FOLDS = 150
_DEFAULT_RIVAL = 1000
_QUICK_UNITS = 500_000  # so many are designed in a second or two, for inner products
_SAMPLES, _MAX_SAMPLED_NUMBERS = 40_000, 2_000_000


@dataclass(frozen=True)
class Witness:
    """A deep ReLU network whose error is at most `error`, float64 rounding included.

    `evidence` is estimated where only the rounding is: its worst case would be too large.
    `sampled_error` is the error on `samples` points of the measure.
    """

    widths: tuple[int, ...]
    error: float
    evidence: Evidence
    sampled_error: float
    standard_error: float
    samples: int
    size_in_bytes: int
    _build: Callable[[], Network] = field(repr=False, compare=False)

    @property
    def depth(self) -> int:
        return len(self.widths)

    @property
    def units(self) -> int:
        return sum(self.widths)


@dataclass(frozen=True)
class Separation:
    """Both sides of a depth separation.

    Attributes
    ----------
    deep
        The deep network's size and error; None if there is none, and `obstacle` says why.
    shallow
        The lower bound for `shallow_units` units, under the limits that follow it.
    positive_from, too_few_from
        The dimensions from which on that bound is positive, and exceeds `tol`; None if there is
        none up to 10⁶. For the radial family, both may rest on the estimated bound. They are
        None for a target of your own, whose bound need not rise with the dimension.
    proved_too_few_from
        The dimension from which on the proved bound exceeds `tol`.
    obstacle
        Why `network` is not to be had, if it is not.
    conditions
        The hypotheses of the family's theorem at this dimension, each with `name`, `holds` and
        `detail`. `holds` is None where it is not decided. Both bounds stand even if one fails.
    """

    target: HardTarget
    tol: float
    deep: Witness | None
    shallow: ShallowBound
    shallow_units: int
    shallow_depth: int
    max_weight: float | None
    budget: float | None
    positive_from: int | None
    too_few_from: int | None
    proved_too_few_from: int | None
    obstacle: str | None
    conditions: tuple[Condition, ...]

    def bound_at(self, dim: int, units: int, rule: str = "derived") -> ShallowBound:
        """`shallow_bound` for another dimension or size, under the same limits on the rival."""
        target = self.target if dim == self.target.dim else replace(self.target, dim=dim)
        return bound_for(target, units, self.shallow_depth, self.max_weight, self.budget, rule)

    @cached_property
    def network(self) -> Network:
        """The deep network. Its matrices are made on first use, or `UnreachableError` raised."""
        if self.deep is None or self.obstacle:
            raise UnreachableError(self.obstacle)
        return self.deep._build()


def separate(
    family: str,
    dim: int,
    tol: float,
    *,
    r: float | str | None = None,
    w: Weights = None,
    v: Weights = None,
    gamma: float | None = None,
    profile: object = None,
    shallow_units: int | None = None,
    shallow_depth: int = 1,
    max_weight: float | None = None,
    budget: float | None = None,
    bounds_only: bool = False,
    seed: int = 0,
) -> Separation:
    """Design a deep ReLU network within `tol` of a hard target, and bound every shallow one.

    `family` is "oscillatory", "inner-product", "radial" or "sawtooth", for which `dim` is the
    number of levels. Errors are L² norms over all outputs, and L¹ for the sawtooth.

    `r`, `w` and `v` choose your own oscillatory target, and `profile` your own function of the
    inner product; `HardTarget` explains them. `gamma`, 1 by default, is the γ of Theorem 3.3 of
    Venturi (2021), and affects only `conditions`.

    `shallow_units` defaults to the deep network's units, or to 1,000 if there is none.
    `shallow_bound` explains the limits on the rival. `bounds_only` skips the deep network.
    `seed` fixes the sampled error; the network does not depend on it.
    """
    target, tol = HardTarget(family, dim, r=r, w=w, v=v, profile=profile), checked_tolerance(tol)
    if gamma is not None and family != "oscillatory":
        raise InputError(f"only oscillatory takes `gamma`; leave it out for {family}")
    gamma = 1.0 if gamma is None else positive_number(gamma, "`gamma`")
    seed = whole_number(seed, "`seed`", 0)
    units = _DEFAULT_RIVAL if shallow_units is None else shallow_units

    def bound(units: int) -> ShallowBound:
        return bound_for(target, units, shallow_depth, max_weight, budget)

    bound(units)  # bad input is refused before any long work
    deep, obstacle = None, None
    try:
        if bounds_only:
            raise UnreachableError("only the bounds were asked for")
        deep = _witness(target, tol, seed)
        if deep.size_in_bytes > MAX_BYTES:
            raise _too_large(f"{deep.units:,}", deep.size_in_bytes)
    except UnreachableError as error:
        obstacle = str(error)
    units = deep.units if deep and shallow_units is None else int(units)
    onset = partial(
        separating_dimension,
        family,
        units,
        depth=shallow_depth,
        max_weight=max_weight,
        budget=budget,
    )
    onsets = (
        (onset(), onset(tol), onset(tol, proved=True))
        if target.is_published
        else (None, None, None)
    )
    rival = units, int(shallow_depth), max_weight, budget
    checked = conditions(target, tol, gamma)
    return Separation(target, tol, deep, bound(units), *rival, *onsets, obstacle, checked)


def _witness(target: HardTarget, tol: float, seed: int) -> Witness:
    if target.family == "sawtooth":
        if target.dim > MAX_FOLDS:
            raise UnreachableError(
                f"the sawtooth would take {2 * target.dim:,} units in {target.dim:,} layers, and "
                f"the limit is {MAX_FOLDS} layers; lower the dimension"
            )
        network, widths = sawtooth(target.dim), (2,) * target.dim
        sampled, size = _sampled(target, network, seed), _bytes(target, widths)
        return Witness(widths, 0.0, Evidence.PROVED, *sampled, size, lambda: network)
    rough = tuple(map(math.ceil, rough_widths(target, max(tol, 1e-100))))
    size = _bytes(target, rough)
    is_quick = target.family == "inner-product" and sum(rough) <= _QUICK_UNITS
    if (size > 3 * MAX_BYTES and not is_quick) or rough[1] > 2 * MAX_KNOTS:
        raise _too_large(f"about {sum(rough):.2g}", size)
    plan = design(target, tol)
    sampled, size = _sampled(target, plan, seed), _bytes(target, plan.widths)
    return Witness(plan.widths, plan.error, plan.evidence, *sampled, size, plan.network)


def _bytes(target: HardTarget, widths: tuple[int, ...]) -> int:
    sizes = (target.inputs, *widths, 2 if target.family == "oscillatory" else 1)
    return 8 * sum((before + 1) * after for before, after in pairwise(sizes))


def _too_large(units: str, size: int) -> UnreachableError:
    return UnreachableError(
        f"the network would take {units} units and {size / 2**30:.3g} GiB of weights; the limits "
        f"are {MAX_BYTES >> 30} GiB and {MAX_KNOTS:,} units a layer; raise the tolerance or lower "
        f"the dimension"
    )


def _sampled(
    target: HardTarget, model: Callable[[Floats], Floats], seed: int
) -> tuple[float, float, int]:
    """The error on a sample, its standard error, and the sample's size."""
    count = min(_SAMPLES, max(_MAX_SAMPLED_NUMBERS // target.inputs, 2))
    points, power = target.sample(count, seed), 1 if target.norm == "l1" else 2
    losses = (abs(model(points) - target(points)) ** power).sum(axis=1)
    error = float(losses.mean()) ** (1 / power)
    spread = float(losses.std(ddof=1)) / math.sqrt(count)
    return error, spread / (power * error ** (power - 1)) if error else 0.0, count
