"""Turn a circuit into a plain chain of layers, with a bound on the rounding at every unit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.circuit.circuit import Circuit, Exact, Form, exact
from netwright.circuit.layout import ExactRow, Layout, Task, Wire, add_multiple
from netwright.network.network import Layer
from netwright.network.rounding import layer_rounding, storable
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import float_above, quiet, round_up


@dataclass(frozen=True)
class Assembly:
    """A circuit as layers.

    Provided that every row's stated range holds, the computed value of unit i is within
    `unit_errors[i]` of the ReLU of its exact form on the computed values before it, and computed
    output k is within `output_errors[k]` of its exact form on them.
    """

    stored: tuple[StoredLayer, ...]
    items: tuple[list[int], ...]  # the circuit's units that open each hidden layer
    unit_errors: Floats
    output_errors: Floats

    @property
    def widths(self) -> list[int]:
        return [len(layer.bias) for layer in self.stored[:-1]]

    @property
    def dense_bytes(self) -> int:
        return sum(layer.bias.nbytes * (layer.inputs + 1) for layer in self.stored)

    def layers(self) -> tuple[Layer, ...]:
        return tuple(layer.dense() for layer in self.stored)

    def unit_bounds(self) -> tuple[Floats, ...]:
        return tuple(np.column_stack([s.bounds.lo, s.bounds.hi]) for s in self.stored[:-1])


def assemble(
    circuit: Circuit,
    outputs: Sequence[Form],
    *,
    precise: bool = False,
    width: int | None = None,
) -> Assembly:
    """Lay a circuit out, each unit in the earliest layer that has room for it.

    `precise` spends more carries for less rounding. A `width` that cannot be kept is passed, by as
    little as taking one unit at a time allows.
    """
    if width is None:
        return _Assembler(circuit, outputs, precise).run()
    # Work that is begun early must be carried, and may leave no room to finish anything.
    for lanes in (64, 4, 2):
        with suppress(_Jammed):
            return _Assembler(circuit, outputs, precise, width, lanes).run()
    return _Assembler(circuit, outputs, precise, width, 1).run()


class _Jammed(Exception):
    pass


class _Assembler:
    """With a `width`, only the first `lanes` stages that are ready may share a layer."""

    def __init__(
        self,
        circuit: Circuit,
        outputs: Sequence[Form],
        precise: bool,
        width: int | None = None,
        lanes: int = 1,
    ) -> None:
        self.dtype, self.precise, self.width, self.lanes = circuit.dtype, precise, width, lanes
        self.readers: dict[int, list[tuple[Wire, Exact]]] = defaultdict(list)
        self.tasks = [Task(stage, list(map(self.wire, stage.signals))) for stage in circuit.stages]
        self.outputs = [self.wire(form) for form in outputs]
        self.live: dict[Wire, None] = {}
        self.lo = [signal.lo for signal in circuit.inputs]
        self.hi = [signal.hi for signal in circuit.inputs]
        self.shifts: Ints = np.zeros(len(self.lo), np.intp)
        self.unit_errors = np.zeros(circuit.count)

    def wire(self, form: Form) -> Wire:
        wire = Wire(len(form.terms), form.offset)
        for item, weight in form.terms.items():
            self.readers[item].append((wire, weight))
        return wire

    def publish(self, items: Sequence[int]) -> None:
        """Hand the items that open the latest layer to the wires that read them."""
        for position, item in enumerate(items):
            for wire, weight in self.readers.pop(item, ()):
                add_multiple(wire.vector, weight, {position: 1})
                wire.missing -= 1
                self.live[wire] = None

    def run(self) -> Assembly:
        self.publish(range(len(self.lo)))
        stored, items = [], []
        while self.tasks:
            layout = self.next_layer()
            stored.append(self.place(layout))
            items.append(layout.items)
        rows = [ExactRow(wire.vector, wire.offset, 0.0, 0.0) for wire in self.outputs]
        last = store(rows, Interval(self.lo, self.hi), self.shifts, self.dtype, hidden=False)
        debts = np.array([wire.debt for wire in self.outputs])
        return Assembly(
            (*stored, last), tuple(items), self.unit_errors, round_up(last.errors + debts)
        )

    def next_layer(self) -> Layout:
        def lay_out(chosen: Sequence[tuple[Task, int]]) -> Layout:
            return Layout(chosen, self.live, self.lo, self.hi, self.dtype, self.precise)

        first, *others = (t for t in self.tasks if not any(wire.missing for wire in t.wires))
        if self.width is None:
            return lay_out([(task, task.left) for task in (first, *others)])
        count = max(min(first.left, self.width), 1)
        while (excess := len((layout := lay_out([(first, count)])).rows) - self.width) > 0:
            if count == 1 and self.lanes > 1:
                raise _Jammed
            if count == 1:
                break
            count = max(count - excess, 1)
        for task in others[: self.lanes - 1]:
            if len(layout.items) + task.left <= self.width:
                wider = lay_out([*layout.chosen, (task, task.left)])
                layout = wider if len(wider.rows) <= self.width else layout
        return layout

    def place(self, layout: Layout) -> StoredLayer:
        rows, items = layout.rows, layout.items
        stored = store(rows, Interval(self.lo, self.hi), self.shifts, self.dtype, hidden=True)
        self.unit_errors[items] = round_up(stored.errors[: len(items)] + np.array(layout.debts))
        errors = stored.errors.tolist()
        for wire, mix in layout.mixes.items():  # a carrier's ReLU is the identity: its row is ≥ 0
            wire.vector = mix
            for i, share in mix.items():
                wire.offset -= share * rows[i].bias
                wire.debt = round_up(wire.debt + float_above(abs(share)) * errors[i])
        for task, count in layout.chosen:
            task.done += count
        self.tasks = [task for task in self.tasks if task.left]
        self.live = dict.fromkeys(layout.mixes)
        self.lo, self.hi = stored.outputs.lo.tolist(), stored.outputs.hi.tolist()
        self.shifts = stored.shifts
        self.publish(items)
        return stored


# Round one layer of exact rows to floating point, and bound what that and evaluation cost.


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
    stored = storable(np.array([float(number) for number in wanted], np.float64), dtype)
    if not np.isfinite(stored).all():
        raise OverflowError
    slips = [abs(a - exact(b)) for a, b in zip(wanted, stored.tolist(), strict=True)]
    return stored, np.array([math.nextafter(float(s), math.inf) if s else 0.0 for s in slips])
