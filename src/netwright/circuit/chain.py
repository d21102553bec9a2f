"""Store layers that are already laid out, with enclosed weights, and bound their rounding.

Errors are passed on through the absolute values of the weights. That is tight enough for a deep
and narrow chain in which every unit reads its own past with a weight of ±1.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.checker.rounding import half_ulp
from netwright.network.network import Layer
from netwright.network.rounding import dense_rounding, storable
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import round_up


@dataclass(frozen=True)
class StoredChain:
    """Computed output k is within `errors[k]` of the exact chain's, throughout the box."""

    layers: tuple[Layer, ...]
    errors: Floats
    unit_bounds: tuple[Floats, ...]


@dataclass(frozen=True)
class Link:
    """One layer in exact arithmetic: its `matrix` (units, inputs + 1) with the bias last, and the
    range of its `sums` on the box."""

    matrix: Interval
    sums: Interval


@dataclass(frozen=True)
class Frame:
    """Coordinates u = (x − `start`)/`length` in [0, 1], for the inputs `columns` of a box."""

    box: Interval
    columns: list[int]

    @property
    def start(self) -> Floats:
        return self.box.lo[self.columns]

    @property
    def length(self) -> Floats:
        return (Interval(self.box.hi[self.columns]) - self.start).hi

    def first_link(self) -> Link:
        scale = 1.0 / Interval(self.length)
        chosen = np.eye(len(self.box.lo))[self.columns]
        weight, bias = scale[:, None] * chosen, -(scale * self.start)[:, None]
        count = len(self.columns)
        return Link(Interval.concatenate([weight, bias]), Interval(np.zeros(count), np.ones(count)))


def power_of_two(size: float) -> float:
    """A scale that keeps hidden values near 1, and rounds nothing."""
    return math.ldexp(1.0, math.frexp(size)[1]) if 1e-300 < size < 1e300 else 1.0


def store(links: Iterable[Link], box: Interval, dtype: np.dtype[Any]) -> StoredChain:
    """ReLU layers and an output layer. Raises OverflowError if a sum may pass the dtype's range."""
    errors: Floats = input_stray(box, dtype) + np.zeros(len(box.lo))
    computed = box.widen(errors)
    layers, unit_bounds = [], []
    for link in links:
        stored = storable(link.matrix.middle, dtype)
        weight, bias = stored[:, :-1], stored[:, -1]
        slips = np.maximum(link.matrix.hi - stored, stored - link.matrix.lo)
        rounding = dense_rounding(
            weight, computed, bias, weight_slips=slips[:, :-1], bias_slips=slips[:, -1]
        )
        # The rounding is against the exact weights on the computed values, whose errors those
        # weights then pass on.
        errors = round_up(link.matrix.magnitude[:, :-1] @ errors + rounding.before)
        if not np.isfinite(errors).all():
            raise OverflowError
        layers.append(Layer(weight, bias))
        sums = link.sums.widen(errors)
        unit_bounds.append(np.column_stack([sums.lo, sums.hi]))
        computed = sums.clip(0.0, np.inf)
    layers[-1] = replace(layers[-1], activation="identity")
    return StoredChain(tuple(layers), errors, tuple(unit_bounds[:-1]))


def input_stray(cell: Interval, dtype: np.dtype[Any]) -> Floats:
    """How far rounding to the dtype moves an input; a float64 is taken as it is."""
    return np.zeros(()) if dtype == np.float64 else half_ulp(cell.magnitude, dtype)
