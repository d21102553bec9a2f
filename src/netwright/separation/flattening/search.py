"""Try the methods on one region, and keep the fewest units that meet the tolerance.

Where none does, `settle` says why, and which tolerance can be met.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.network.layer import Layer, forward
from netwright.rigor.roundoff import dot_error
from netwright.separation.flattening.activations import is_smooth
from netwright.separation.flattening.expansion import PLANS, RADIAL_PLANS, digits, expand
from netwright.separation.flattening.fitting import MAX_RANK, fit_directly
from netwright.separation.flattening.regions import Chart, Region, rank_chart, unit_chart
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


@dataclass(frozen=True)
class Task:
    """`layers` are in float64. `is_radial` is as in `expand`."""

    layers: tuple[Layer, ...]
    activation: str
    dtype: np.dtype[Any]
    max_units: int
    seed: int
    is_radial: bool = False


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

    @property
    def room(self) -> int:
        """The most units that would be an improvement."""
        if self.layers:
            return len(self.layers[0].bias) - 1
        ends = len(self.region.centre) + len(self.task.layers[-1].bias)
        return min(self.task.max_units, MAX_WEIGHTS // ends)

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
    reach = _within_reach(attempt, max(tol, failed.floor))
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


def _within_reach(attempt: Attempt, missed: float) -> str:
    """A tolerance that a quick look meets, by bisection of its logarithm."""
    words, met = "no larger one was met either", min(max(missed, 1e-4) * 1e12, 1e300)
    for _ in range(6):
        larger = float(f"{math.sqrt(missed) * math.sqrt(met):.1g}")
        if not missed < larger < met:
            break
        if layers := attempt(larger, 0.05).layers:
            words, met = f"{larger:g} can be met, with a width of {len(layers[0].bias):,}", larger
        else:
            missed = larger
    return words
