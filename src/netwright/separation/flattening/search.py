"""Try the low orders, the expansion and the fit on one region, and keep the fewest units.

Where none meets the tolerance, `settle` says why, and which tolerance can be met.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context, Decimal
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.network.layer import Layer, forward
from netwright.numerics.ridge_layer import RidgeLayer
from netwright.rigor.roundoff import dot_error
from netwright.separation.flattening.activations import is_smooth
from netwright.separation.flattening.distance import grid_for, prove_on_cells, prove_on_grid
from netwright.separation.flattening.expansion import PLANS, RADIAL_PLANS, digits, expand
from netwright.separation.flattening.low_orders import ORDERS, LowOrders, Order
from netwright.separation.flattening.regions import Chart, Region, hull_of, rank_chart, unit_chart
from netwright.separation.flattening.ridges import (
    CosineUnits,
    ReluUnits,
    Ridges,
    store,
    sum_of_cosines,
    sum_of_series,
)
from netwright.separation.flattening.series import TooLarge

MAX_WEIGHTS = 20_000_000
MAX_COORDINATES = 2000
MAX_RANK = 6  # of a first layer that is fitted


@dataclass(frozen=True)
class Task:
    """`layers` are in float64. `is_radial` is as in `expand`. `known` is by the region's radii."""

    layers: tuple[Layer, ...]
    activation: str
    dtype: np.dtype[Any]
    max_units: int
    seed: int
    is_radial: bool = False
    tries_low_orders: bool = True
    tries_others: bool = True
    known: dict[bytes, LowOrders] = field(default_factory=dict)


@dataclass
class Search:
    """The best `layers` so far, if any, with their `bounds`; and what was seen on the way.

    `needed` is the least size that was worked out, and `rounding` the least bound that only
    rounding pushed past the tolerance.
    """

    task: Task
    region: Region
    tol: float
    layers: tuple[Layer, ...] = ()
    bounds: Floats = field(default_factory=lambda: np.empty(0))
    gaps: Floats = field(default_factory=lambda: np.empty(0))  # the bounds, but for rounding
    method: str = ""
    rank: int = 0
    needed: float = math.inf
    rounding: float = math.inf
    floor: float = 0.0  # no finer tolerance is tried
    cause: str = ""  # of a failure that neither figure explains
    fit_note: str = ""  # how far a fit got that failed
    low: LowOrders | None = None
    spread: float = math.inf  # an error that every constant is seen to reach

    @property
    def room(self) -> int:
        """The most units that would be an improvement."""
        if self.layers:
            return len(self.layers[0].bias) - 1
        ends = len(self.region.centre) + len(self.task.layers[-1].bias)
        return min(self.task.max_units, MAX_WEIGHTS // ends)

    @property
    def orders(self) -> tuple[Order, ...]:
        """In few coordinates, the fit is smaller than any order past the affine one."""
        return ORDERS[:2] if self.rank <= MAX_RANK else ORDERS

    def run(self, effort: float = 1.0) -> "Search":
        """An `effort` below 1 is a quick look, which stops at the first success."""
        task = self.task
        if self._keep_shallow():
            return self
        size = abs(forward(task.layers, self.region.centre[None])).max()
        self.floor = float(np.nan_to_num(size)) * max(float(np.finfo(task.dtype).eps) / 4, 1e-14)
        if self.tol < self.floor:
            return self
        width = len(task.layers[0].bias)
        if task.is_radial and width > MAX_RANK:  # its first layer is the identity: spare the SVD
            self.rank = width
            self._expand(unit_chart(task.layers, self.region), effort)
            return self
        least = rank_chart(task.layers, self.region)
        self.rank = len(least.rows)
        if task.tries_low_orders and width <= MAX_COORDINATES:
            self._try_low_orders(least, effort)
        if not (task.tries_others and self.room) or (self.layers and effort < 1):
            return self
        charts = [least] if self.rank < width else []
        if width <= MAX_COORDINATES and (width <= 3 * self.rank or len(task.layers) <= 2):
            charts.append(unit_chart(task.layers, self.region))
        # The fit is the smaller where it succeeds, but a quick expansion limits how far it looks.
        for chart in charts:
            self._expand(chart, effort * (0.05 if self.rank <= MAX_RANK else 1))
        if self.rank <= MAX_RANK and not (self.layers and effort < 1):
            self._fit(least, effort)
            for chart in charts if self.method != "fit" and effort == 1 else []:
                self._expand(chart, effort)
        return self

    def _try_low_orders(self, least: Chart, effort: float) -> None:
        task, key = self.task, self.region.radii.tobytes()
        if key not in task.known:
            task.known[key] = LowOrders(task.layers, least, task.seed)
        self.low = task.known[key]
        self.spread = self.low.spread
        # A quick look is for an offer, and where a constant may do, only one unit is offered.
        orders = ORDERS[:2] if effort < 1 and self.tol >= self.spread else self.orders
        found = self.low.within(0.99 * self.tol, task.activation, orders, effort < 1)
        for ridges, name in found:
            self.needed = min(self.needed, len(ridges.phases))
            if len(ridges.phases) <= self.room:
                self._offer(ridges, name)
            if self.layers and (effort < 1 or self.room < len(ridges.offsets)):
                break

    def _expand(self, chart: Chart, effort: float) -> None:
        task, failures = self.task, 0
        for plan in RADIAL_PLANS if task.is_radial else PLANS:
            if failures >= (2 if effort < 1 else 3) or (self.layers and effort < 1):
                return
            work = min(effort, 0.01 + self.room / 30_000) if self.layers else effort
            try:
                outputs, errors = expand(chart, plan, self.tol, work, task.is_radial)
            except TooLarge:
                failures += not self.layers
                continue
            limit = 0.99 * self.tol
            for _ in range(3):  # again with less, if rounding needs more of the tolerance
                if not errors.max() < limit:
                    break
                cut = limit if task.activation == "cos" else (errors.max() * 2 + limit) / 3
                terms = sum_of_series(chart, plan.rate, outputs, errors, cut)
                units = CosineUnits(terms) if task.activation == "cos" else ReluUnits(terms, limit)
                self.needed = min(self.needed, units.count)
                if units.count > self.room:
                    break
                if not (cost := self._offer(units.ridges(), "expansion")):
                    break
                limit = self.tol - 1.3 * cost

    def _fit(self, chart: Chart, effort: float) -> None:
        task, limit = self.task, 0.99 * self.tol
        for _ in range(2):
            ridges, self.fit_note = fit_directly(
                chart, task.activation, limit, self.room, task.seed, effort
            )
            if ridges is None or not (cost := self._offer(ridges, "fit")):
                break
            if not (limit := self.tol - 1.5 * cost) > 0:
                break
        if self.method == "fit" or task.activation == "cos" or not is_smooth(task.layers):
            return
        # Too many ReLUs to fit: follow the few cosines that a smooth source takes.
        if waves := fit_directly(chart, "cos", 0.3 * self.tol, self.room, task.seed, effort)[0]:
            hinges = ReluUnits(sum_of_cosines(chart, waves), 0.9 * self.tol)
            self.needed = min(self.needed, hinges.count)
            if hinges.count <= self.room:
                self._offer(hinges.ridges(), "fit")

    def _keep_shallow(self) -> bool:
        """Whether the source is already what was asked for."""
        hidden, last, task = self.task.layers[0], self.task.layers[-1], self.task
        if [layer.activation for layer in task.layers] != [task.activation, "identity"]:
            return False
        self.needed = len(hidden.bias)
        if self.needed <= self.room:
            centre = self.region.centre
            phases = hidden.weight @ centre + hidden.bias
            lost = dot_error(len(centre)) * (abs(hidden.weight) @ abs(centre) + abs(phases))
            factors = np.eye(min(hidden.weight.shape)), hidden.weight
            rows, rates = factors if len(centre) <= len(phases) else factors[::-1]
            parts = rows, rates, phases, last.weight, last.bias
            self._offer(Ridges(task.activation, *parts, abs(last.weight) @ lost), "unchanged")
        return bool(self.layers)

    def _offer(self, ridges: Ridges, method: str) -> float:
        """Keep these if they meet the tolerance, and give 0; or else what rounding adds."""
        layers, bounds = store(ridges, self.region, self.task.dtype)
        if bounds.max() <= self.tol:
            self.layers, self.bounds, self.method = layers, bounds, method
            self.gaps = ridges.gaps
            return 0.0
        if not layers:
            self.cause = f"the weights or their sums would overflow {self.task.dtype.name}"
        self.rounding = min(self.rounding, float(bounds.max()))
        return float((bounds - ridges.gaps).max())


Attempt: TypeAlias = Callable[[float, float], Search]  # from a tolerance and an effort


def settle(attempt: Attempt, tol: float) -> Search:
    """The search at `tol`; or else a refusal with the size, and a tolerance that was met."""
    if (failed := attempt(tol, 1.0)).layers:
        return failed
    limit, remedy = f"the limit is {failed.room:,}", "shrink the domain"
    if failed.room < failed.task.max_units:
        limit = f"{MAX_WEIGHTS:,} weights allow {failed.room:,}"
    if tol < failed.floor:
        cause = f"{failed.task.dtype.name} cannot be proved finer than about {failed.floor:.0e}"
        remedy = 'use `dtype="float64"`' if failed.task.dtype == np.float32 else "scale the outputs"
    elif failed.rounding < math.inf:
        cause = f"rounding in {failed.task.dtype.name} takes the bound to {failed.rounding:.2g}"
        remedy = 'use `dtype="float64"`' if failed.task.dtype == np.float32 else remedy
    elif failed.room < failed.needed < math.inf:
        cause = f"it takes {failed.needed:,.0f} {failed.task.activation} units, and {limit}"
        remedy = "raise `max_units`" if failed.room == failed.task.max_units else remedy
    else:
        cause = f"{failed.cause or _uncounted(failed)}, and {limit} units"
        cause += f"; {failed.fit_note}" * bool(failed.fit_note)
    reach = _within_reach(attempt, failed, max(tol, failed.floor))
    raise UnreachableError(
        f"a tolerance of {tol:g} is out of reach: {cause}; {reach}; raise `tol`, or {remedy}"
    )


def _uncounted(failed: Search) -> str:
    size = "too many"
    with suppress(TooLarge):
        if len(failed.task.layers[0].bias) <= MAX_COORDINATES:
            power = digits(unit_chart(failed.task.layers, failed.region), failed.tol)
            size = f"about 10^{math.ceil(power)}"
    return f"the first layer has rank {failed.rank}, the full expansion has {size} frequencies"


def _within_reach(attempt: Attempt, failed: Search, missed: float) -> str:
    """A tolerance that a quick look meets: one of a low order, or by bisection of its logarithm.

    Several units are never offered for a tolerance that a constant is not seen to miss.
    """
    words, met = "", min(max(missed, 1e-4) * 1e12, 1e300)

    def offer(larger: float) -> str | None:
        """None if it is not met, and no words if a constant may do as well."""
        if not (layers := attempt(larger, 0.05).layers):
            return None
        width = len(layers[0].bias)
        is_worthy = width == 1 or larger < failed.spread
        return f"{larger:g} can be met, with a width of {width:,}" * is_worthy

    low, orders = failed.low, failed.orders
    gaps = low.gaps(orders[:2]) + low.gaps(orders[2:], failed.spread) if low else []
    for larger in sorted({_two_digits_above(gap * spare) for gap in gaps for spare in (1.02, 1.1)}):
        if missed < larger and (words := offer(larger) or ""):
            met = larger
            break
    for _ in range(3 if words else 6):
        larger = float(f"{math.sqrt(missed) * math.sqrt(met):.1g}")
        if not missed < larger < met:
            break
        if (found := offer(larger)) is None or not (found or words):
            missed = larger
        else:
            words, met = found or words, larger
    return words or "no larger one was met either"


def _two_digits_above(value: float) -> float:
    return float(Context(2, ROUND_CEILING).plus(Decimal(value)))


# The fit, for few coordinates: grow a shallow network by least squares until its error is proved.

_MAX_PARAMETERS = 2400
_PROOF_WORK = 3e8  # cells × units, in one attempt


def fit_directly(
    chart: Chart, activation: str, limit: float, max_units: int, seed: int, effort: float = 1.0
) -> tuple[Ridges | None, str]:
    """At most `max_units` ridges, proved within `limit`; or None, and how far the fit got."""
    random, rank = np.random.default_rng(seed), len(chart.rows)
    hull = sampled = hull_of(chart, random)
    trial, allowance = hull.sample(5000 * rank, random), _PROOF_WORK * effort
    truth = forward(chart.layers, trial)
    if not (abs(truth).max() < min(1e100, 1e9 * limit) and max_units):
        return None, ""
    source, points = partial(forward, chart.layers), hull.sample(300 * rank, random)
    is_cosine = activation == "cos"
    fit = RidgeLayer(source, chart.layers[0].weight, limit, points, random, is_cosine=is_cosine)
    most = min(max_units, int(_MAX_PARAMETERS * effort**0.7) // (rank + 1 + truth.shape[1]))
    history: list[tuple[int, float]] = []
    units, growth, aim = 0, 1.0, (0.9 if rank <= 3 else 0.75) * limit
    while units < most:
        units = min(math.ceil(units * growth + 0.5), most)
        fit.add(sampled.sample(max(8 * (rank + 2) * units - len(fit.points), 10), random))
        fit.grow(units)
        for _ in range(3 if units < 100 else 1):
            with suppress(np.linalg.LinAlgError):  # the fit is then as it was
                fit.improve()
            errors = abs(forward(_layers(fit, activation), trial) - truth).max(axis=1)
            fit.add(trial[np.argsort(errors)[-min(40 + 8 * units, 600) :: 2]])
            if not aim < errors.max() < 1.6 * aim:
                break
        history.append((units, float(errors.max())))
        if _is_hopeless(history, aim, most, (6.0 if is_cosine else 2.0) / min(rank, 4)):
            break
        excess = errors.max() / aim
        growth = 1.1 if excess <= 1 else 1.25 if excess < 1.8 else 1.6
        if excess > 1:
            continue
        hidden, last = shallow = _layers(fit, activation)
        grids = (grid_for(chart, shallow, part * limit, effort) for part in (0.2, 0.4))
        grid = next(filter(None, grids), None)
        if grid is None or sampled is hull:  # cells ask less of the fit, so they get a short try
            outcome = prove_on_cells(chart, hull, shallow, limit, allowance * (0.03 if grid else 1))
            allowance -= outcome.work / 2
        if grid and (sampled is not hull or outcome.ran_out):
            outcome = prove_on_grid(chart, hull, shallow, limit, grid)
            sampled, aim = hull.widened(grid.steps), 0.9 * (limit - grid.remainder.max())
            trial, history = sampled.sample(len(trial), random), []
            truth = forward(chart.layers, trial)
        if outcome.bounds is not None:
            parts = hidden.weight, hidden.bias, last.weight, last.bias
            return Ridges(activation, chart.rows, *parts, outcome.bounds), ""
        if outcome.ran_out:
            return None, f"a fit of {units:,} units meets it on samples, but its proof is too long"
        fit.add(random.permutation(outcome.witnesses)[: 200 + 4 * units])
    return None, f"no fit of up to {units:,} units was proved"


def _layers(fit: RidgeLayer, activation: str) -> tuple[Layer, Layer]:
    weight, bias, amplitudes, offsets = fit.parameters()
    return Layer(weight, bias, activation), Layer(amplitudes, offsets, "identity")


def _is_hopeless(history: list[tuple[int, float]], aim: float, most: int, rate: float) -> bool:
    """Whether `most` units would miss `aim`, if errors fell as units^−rate, or well above trend."""
    units, error = history[-1]
    if units > 60 and error > aim and (earlier := [h for h in history if h[0] <= units / 2.2]):
        fewer, larger = earlier[-1]
        rate = min(rate, 0.4 + 1.5 * math.log(max(larger / error, 1), units / fewer))
    return not math.isfinite(error) or (units > 30 and error > 1.3 * aim * (most / units) ** rate)
