"""Turn a circuit into a plain chain of layers. The checker bounds the rounding at every unit."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.checker import rounding
from netwright.checker.gadgets.circuit import Circuit, Form, Vector
from netwright.checker.intervals import exact
from netwright.checker.layers import Matching, Sum
from netwright.checker.untrusted import Exact, Record, Rejected
from netwright.circuit.layout import Layout, Task
from netwright.network.network import Layer
from netwright.network.rounding import storable
from netwright.rigor.roundoff import quiet

Placement = tuple[list[int], list[int], dict[int, Vector]]  # as `Matching.hidden` takes them


@dataclass(frozen=True)
class Assembly:
    """A circuit as layers that read `inputs` values.

    Provided that every row's stated range holds, the computed value of unit i is within
    `unit_errors[i]` of the ReLU of its exact form on the computed values before it, and computed
    output k is within `output_errors[k]` of its exact form on them.
    """

    inputs: int
    stored: tuple[rounding.Layer, ...]
    placements: tuple[Placement, ...]
    unit_bounds: tuple[Floats, ...]
    unit_errors: Floats
    output_errors: Floats

    @property
    def widths(self) -> list[int]:
        return [len(layer.bias) for layer in self.stored[:-1]]

    @property
    def dense_bytes(self) -> int:
        pairs = zip(self.stored, [self.inputs, *self.widths], strict=True)
        return sum(layer.bias.nbytes * (inputs + 1) for layer, inputs in pairs)

    def layers(self) -> tuple[Layer, ...]:
        layers = []
        for layer, inputs in zip(self.stored, [self.inputs, *self.widths], strict=True):
            weight = np.zeros((len(layer.bias), inputs), layer.bias.dtype)
            weight[layer.rows, layer.columns] = layer.weights
            is_last = layer is self.stored[-1]
            layers.append(Layer(weight, layer.bias, "identity" if is_last else "relu"))
        return tuple(layers)

    def record(self) -> Record:
        """The placements as a proof holds them, with each distinct share written once."""
        shares: dict[str, int] = {}

        def written(wire: int, mix: Vector) -> list[int]:
            pairs = ((i, shares.setdefault(str(share), len(shares))) for i, share in mix.items())
            return [wire, *(number for pair in pairs for number in pair)]

        layers = [
            [units, shifts, [written(*each) for each in mixes.items()]]
            for units, shifts, mixes in self.placements
        ]
        return {"layers": layers, "shares": list(shares)}


def assemble(
    circuit: Circuit,
    outputs: Sequence[Form],
    *,
    precise: bool = False,
    width: int | None = None,
) -> Assembly:
    """Lay a circuit out, each unit in the earliest layer that has room for it.

    `precise` spends more carries for less rounding. A `width` that cannot be kept is passed, by as
    little as taking one unit at a time allows. Raises OverflowError if a weight or a sum may pass
    the dtype's range.
    """
    try:
        # Work that is begun early must be carried, and may leave no room to finish anything.
        for at_once in (64, 4, 2) if width else ():
            with suppress(_NoRoom):
                return _Assembler(circuit, outputs, precise, width, at_once).run()
        return _Assembler(circuit, outputs, precise, width, 1).run()
    except Rejected as failure:
        raise OverflowError from failure


class _NoRoom(Exception):
    """The carries leave no room for one more unit within the width."""


class _Assembler:
    """With a `width`, only the first `at_once` stages that are ready may share a layer."""

    def __init__(
        self,
        circuit: Circuit,
        outputs: Sequence[Form],
        precise: bool,
        width: int | None,
        at_once: int,
    ) -> None:
        self.circuit, self.precise, self.width, self.at_once = circuit, precise, width, at_once
        self.matching = Matching(circuit, outputs)
        self.tasks = [
            Task(stage, self.matching.waiting[stage.first][1]) for stage in circuit.stages
        ]

    def run(self) -> Assembly:
        matching, dtype, stored, placements = self.matching, self.circuit.dtype, [], []
        while self.tasks:
            layout = self.next_layer()
            shifts = _shifts(layout, dtype)
            mixes = {
                wire.number: {i: share * exact(2) ** -shifts[i] for i, share in mix.items()}
                for wire, mix in layout.mixes.items()
            }
            stored.append(_store(layout.rows, shifts, dtype))
            placements.append((layout.items, shifts[: len(layout.items)], mixes))
            matching.hidden(stored[-1], *placements[-1])
            for task, count in layout.chosen:
                task.done += count
            self.tasks = [task for task in self.tasks if task.left]
        sums = matching.output_sums()
        last = _store(sums, [0] * len(sums), dtype)
        if not np.isfinite(errors := matching.output(last)).all():
            raise OverflowError
        bounds = tuple(np.column_stack([each.lo, each.hi]) for each in matching.unit_bounds)
        inputs = len(self.circuit.inputs)
        return Assembly(inputs, (*stored, last), tuple(placements), bounds, matching.errors, errors)

    def next_layer(self) -> Layout:
        def lay_out(chosen: Sequence[tuple[Task, int]]) -> Layout:
            return Layout(chosen, self.matching, self.circuit.dtype, self.precise)

        first, *others = (t for t in self.tasks if not any(wire.missing for wire in t.wires))
        if self.width is None:
            return lay_out([(task, task.left) for task in (first, *others)])
        count = max(min(first.left, self.width), 1)
        while (excess := len((layout := lay_out([(first, count)])).rows) - self.width) > 0:
            if count == 1 and self.at_once > 1:
                raise _NoRoom
            if count == 1:
                break
            count = max(count - excess, 1)
        for task in others[: self.at_once - 1]:
            if len(layout.items) + task.left <= self.width:
                wider = lay_out([*layout.chosen, (task, task.left)])
                layout = wider if len(wider.rows) <= self.width else layout
        return layout


@quiet
def _shifts(layout: Layout, dtype: np.dtype[Any]) -> list[int]:
    """For each row, the power of two that makes it of order 1.

    A unit that is barely ever active is still scaled to keep its whole sum moderate. One that is
    not much smaller than the largest of its stage is scaled as that is, so that the units of one
    fold get equal weights, which evaluation can share.
    """
    lo, hi = np.array([(row.lo, row.hi) for row in layout.rows]).T
    size = np.maximum(hi, np.maximum(-lo, hi) * 2.0**-10)
    kin = np.pad(layout.largest, (0, len(size) - len(layout.largest)))
    size = np.where((size < kin) & (kin < 8 * size), kin, size)
    reach = np.finfo(dtype).maxexp * 3 // 4
    shifts: list[int] = np.clip(1 - np.frexp(size)[1], -reach, reach).tolist()
    return shifts


def _store(sums: Sequence[Sum], shifts: list[int], dtype: np.dtype[Any]) -> rounding.Layer:
    """Round each row, times 2^shift. Rows that are alike are rounded once."""
    known: dict[tuple[int, int], slice] = {}
    numbers: list[Exact] = []
    items: list[int] = []
    picks = []
    for row, shift in zip(sums, shifts, strict=True):
        if (key := (id(row.vector), shift)) not in known:
            known[key], scale = slice(len(items), len(items) + len(row.vector)), exact(2) ** shift
            items += sorted(row.vector)
            numbers += (row.vector[item] * scale for item in items[known[key]])
        picks.append(np.arange(known[key].start, known[key].stop))
    rows, index = np.repeat(np.arange(len(sums)), list(map(len, picks))), np.concatenate(picks)
    weights = _rounded(numbers, dtype)[index].astype(np.float64)
    bias = _rounded([row.bias * exact(2) ** s for row, s in zip(sums, shifts, strict=True)], dtype)
    kept = weights != 0
    return rounding.Layer(rows[kept], np.array(items, np.intp)[index][kept], weights[kept], bias)


def _rounded(numbers: list[Exact], dtype: np.dtype[Any]) -> Floats:
    stored = storable(np.array([float(number) for number in numbers], np.float64), dtype)
    if not np.isfinite(stored).all():
        raise OverflowError
    return stored
