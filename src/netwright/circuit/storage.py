"""Round one layer of exact rows to floating point, and bound what that and evaluation cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.circuit.carries import Vector
from netwright.circuit.circuit import Exact, exact
from netwright.network.network import Layer
from netwright.network.rounding import layer_rounding
from netwright.rigor.interval import Interval, quiet, round_up


class ExactRow(NamedTuple):
    """`vector` · (the previous layer's values) + `bias`, which lies in [lo, hi].

    A unit that is not much smaller than `kin` is scaled as if it were that large, so that the
    units of one fold get equal weights, which evaluation can share.
    """

    vector: Vector
    bias: Exact
    lo: float
    hi: float
    kin: float = 0.0


@dataclass(frozen=True)
class StoredLayer:
    """A sparse layer whose unit i holds 2^`shifts[i]` times its row, so as to be of order 1.

    `errors` bounds each computed output against the exact row's, and `outputs` encloses it, both
    without the shift. `bounds` encloses the computed sums as they are, shift included.
    """

    rows: Ints
    columns: Ints
    weights: Floats
    bias: Floats
    inputs: int
    activation: str
    shifts: Ints
    errors: Floats
    outputs: Interval
    bounds: Interval

    def dense(self) -> Layer:
        weight = np.zeros((len(self.bias), self.inputs), self.bias.dtype)
        weight[self.rows, self.columns] = self.weights
        return Layer(weight, self.bias, self.activation)


@quiet
def store(
    exact_rows: Sequence[ExactRow],
    values: Interval,
    shifts_before: Ints,
    dtype: np.dtype[Any],
    *,
    hidden: bool,
) -> StoredLayer:
    """Store a layer that reads `values`, which the previous one holds shifted by `shifts_before`.

    Raises OverflowError if a weight or a sum may pass the dtype's range.
    """
    span = Interval([row.lo for row in exact_rows], [row.hi for row in exact_rows])
    # A unit that is barely ever active is still scaled to keep its whole sum moderate.
    size = np.maximum(span.hi, span.magnitude * 2.0**-10)
    kin = np.array([row.kin for row in exact_rows])
    size = np.where((size < kin) & (kin < 8 * size), kin, size)
    reach = np.finfo(dtype).maxexp * 3 // 4
    shifts = np.clip(1 - np.frexp(size)[1], -reach, reach) * hidden
    rows = np.repeat(np.arange(len(exact_rows)), [len(row.vector) for row in exact_rows])
    columns, weights, weight_slips = _entries(exact_rows, shifts.tolist(), shifts_before, dtype)
    bias, bias_slips = _rounded([row.bias for row in exact_rows], shifts, dtype)

    held = (values * Interval(np.ldexp(1.0, shifts_before)))[columns]
    kept = weights != 0
    dropped = np.bincount(rows[~kept], (weight_slips * held.magnitude)[~kept], len(bias))
    rounding = layer_rounding(
        rows[kept],
        weights[kept],
        held[kept],
        bias,
        weight_slips=weight_slips[kept],
        bias_slips=bias_slips,
    )
    before = round_up(rounding.before + dropped)
    if not np.isfinite(before).all():
        raise OverflowError
    scale = np.ldexp(1.0, shifts)
    errors = round_up((rounding.after + dropped if hidden else before) / scale)
    bounds = (span * Interval(scale)).widen(before)
    return StoredLayer(
        rows=rows[kept],
        columns=columns[kept],
        weights=weights[kept],
        bias=bias,
        inputs=len(shifts_before),
        activation="relu" if hidden else "identity",
        shifts=shifts,
        errors=errors,
        outputs=span.clip(0.0, np.inf).widen(errors).clip(0.0, np.inf),
        bounds=bounds.clip(np.where(rounding.never_negative, 0.0, -np.inf), np.inf),
    )


def _entries(
    rows: Sequence[ExactRow], shifts: list[int], shifts_before: Ints, dtype: np.dtype[Any]
) -> tuple[Ints, Floats, Floats]:
    """Every entry's column, stored weight and slip. Rows that are alike are rounded once."""
    starts: dict[tuple[int, int], int] = {}
    numbers: list[Exact] = []
    items: list[int] = []
    moves: list[int] = []
    picks = []
    for row, shift in zip(rows, shifts, strict=True):
        start = starts.setdefault((id(row.vector), shift), len(numbers))
        if start == len(numbers):
            numbers += row.vector.values()
            items += row.vector
            moves += [shift] * len(row.vector)
        picks.append(np.arange(start, start + len(row.vector)))
    columns, index = np.array(items, np.intp), np.concatenate(picks)
    weights, slips = _rounded(numbers, np.array(moves, np.intp) - shifts_before[columns], dtype)
    return columns[index], weights[index], slips[index]


def _rounded(numbers: list[Exact], shifts: Ints, dtype: np.dtype[Any]) -> tuple[Floats, Floats]:
    """Each number · 2^shift in the dtype, never subnormal, and a bound on what that moved it."""
    two = exact(2)
    wanted = [number * two**shift for number, shift in zip(numbers, shifts.tolist(), strict=True)]
    stored = np.array([float(number) for number in wanted], np.float64).astype(dtype)
    if not np.isfinite(stored).all():
        raise OverflowError
    stored[abs(stored) < np.finfo(dtype).tiny] = 0
    slips = [abs(a - exact(b)) for a, b in zip(wanted, stored.tolist(), strict=True)]
    return stored, np.array([math.nextafter(float(s), math.inf) if s else 0.0 for s in slips])
