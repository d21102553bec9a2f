"""Turn a circuit into a plain chain of layers, with a bound on the rounding at every unit."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.formula.interval import TINY, Interval, round_up
from netwright.network.carries import Basis, Vector, add_multiple
from netwright.network.circuit import Circuit, Exact, Form, Row, Stage, above, exact
from netwright.network.network import Layer
from netwright.network.storage import ExactRow, StoredLayer, store


@dataclass(frozen=True)
class Assembly:
    """A circuit as layers.

    Provided that every row's stated range holds, the computed value of unit i is within
    `unit_errors[i]` of the ReLU of its exact form on the computed values before it, and computed
    output k is within `output_errors[k]` of its exact form on them.
    """

    stored: tuple[StoredLayer, ...]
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


@dataclass(eq=False)
class _Wire:
    """A form on its way to layer `due`.

    Its terms so far equal `vector` · (the latest layer) + `offset`, to within `debt`.
    """

    due: int
    offset: Exact
    vector: Vector = field(default_factory=dict)
    debt: float = 0.0


def assemble(circuit: Circuit, outputs: Sequence[Form], *, precise: bool = False) -> Assembly:
    """Lay a circuit out. `precise` spends more carries for less rounding."""
    return _Assembler(circuit, outputs, precise).run()


class _Assembler:
    def __init__(self, circuit: Circuit, outputs: Sequence[Form], precise: bool) -> None:
        self.circuit, self.precise = circuit, precise
        self.depth = max(circuit.layer_of)
        self.readers: dict[int, list[tuple[_Wire, Exact]]] = defaultdict(list)
        self.stages: dict[int, list[tuple[Stage, list[_Wire]]]] = defaultdict(list)
        for stage in circuit.stages:
            wires = [self.wire(form, stage.layer) for form in stage.signals]
            self.stages[stage.layer].append((stage, wires))
        self.outputs = [self.wire(form, self.depth + 1) for form in outputs]
        self.live: dict[_Wire, None] = {}
        self.lo = [signal.lo for signal in circuit.inputs]
        self.hi = [signal.hi for signal in circuit.inputs]
        self.shifts: Ints = np.zeros(len(self.lo), np.intp)
        self.unit_errors = np.zeros(len(circuit.layer_of))

    def wire(self, form: Form, due: int) -> _Wire:
        wire = _Wire(due, form.offset)
        for item, weight in form.terms.items():
            self.readers[item].append((wire, weight))
        return wire

    def publish(self, items: Sequence[int]) -> None:
        """Hand the items that open the latest layer to the wires that read them."""
        for position, item in enumerate(items):
            for wire, weight in self.readers.pop(item, ()):
                add_multiple(wire.vector, weight, {position: 1})
                self.live[wire] = None

    def run(self) -> Assembly:
        self.publish(range(len(self.lo)))
        stored = [self.hidden_layer(layer) for layer in range(1, self.depth + 1)]
        rows = [ExactRow(wire.vector, wire.offset, 0.0, 0.0) for wire in self.outputs]
        last = store(
            rows, Interval(self.lo, self.hi), self.shifts, self.circuit.dtype, hidden=False
        )
        debts = np.array([wire.debt for wire in self.outputs])
        return Assembly((*stored, last), self.unit_errors, round_up(last.errors + debts))

    def hidden_layer(self, layer: int) -> StoredLayer:
        items: list[int] = []
        rows: list[ExactRow] = []
        debts: list[float] = []
        for stage, wires in self.stages[layer]:
            items += range(stage.first, stage.first + len(stage.rows))
            kin = max(row.hi for row in stage.rows)
            for row in stage.rows:
                exact_row, debt = _spell_out(row, wires)
                rows.append(exact_row._replace(kin=kin))
                debts.append(debt)

        basis = Basis(self.size, cancellation=2.0 if self.precise else 64.0)
        carriers = [i for i, row in enumerate(rows) if row.lo >= 0 and row.vector]
        for i in carriers:
            basis.offer(rows[i].vector, rows[i].hi)
        self.live = {wire: None for wire in self.live if wire.due > layer and wire.vector}
        mixes: dict[_Wire, Vector] = {}
        for wire in sorted(self.live, key=lambda wire: len(wire.vector)):
            mixes[wire] = {}
            for part in self.tiers(wire.vector):
                add_multiple(mixes[wire], 1, basis.express(part))
        for vector in basis.vectors[len(carriers) :]:
            carriers.append(len(rows))
            rows.append(self.carry(vector))

        stored = store(
            rows, Interval(self.lo, self.hi), self.shifts, self.circuit.dtype, hidden=True
        )
        self.unit_errors[items] = round_up(stored.errors[: len(items)] + np.array(debts))
        errors = stored.errors.tolist()
        for wire, mix in mixes.items():  # a carrier's ReLU is the identity, as its row is ≥ 0
            wire.vector = {carriers[k]: share for k, share in mix.items()}
            for i, share in wire.vector.items():
                wire.offset -= share * rows[i].bias
                wire.debt = round_up(wire.debt + above(abs(share)) * errors[i])
        self.lo, self.hi = stored.outputs.lo.tolist(), stored.outputs.hi.tolist()
        self.shifts = stored.shifts
        self.publish(items)
        return stored

    def size(self, vector: Vector) -> float:
        """Bounds the vector's values, with room for a weight that underflows as a float."""
        return sum((abs(float(w)) + TINY) * max(-self.lo[i], self.hi[i]) for i, w in vector.items())

    def tiers(self, vector: Vector) -> list[Vector]:
        """When precise, a dominant term travels alone, so that small ones are not added to it."""
        if self.precise and len(vector) > 1:
            lead = max(vector, key=lambda item: self.size({item: vector[item]}))
            rest = {item: weight for item, weight in vector.items() if item != lead}
            if self.size(rest) < self.size({lead: vector[lead]}) / 2:
                return [{lead: vector[lead]}, rest]
        return [vector]

    def carry(self, vector: Vector) -> ExactRow:
        """A row that is `vector` plus whatever keeps it non-negative."""
        ends = [(float(w) * self.lo[i], float(w) * self.hi[i]) for i, w in vector.items()]
        lo, hi = math.fsum(map(min, ends)), math.fsum(map(max, ends))
        size = self.size(vector)
        slack = round_up(size * 2.0**-50)  # for the three roundings in each of lo and hi
        if all(w > 0 and self.lo[i] >= 0 for i, w in vector.items()) and lo <= 4 * (hi - lo):
            return ExactRow(vector, exact(0), max(lo - 2 * slack, 0.0), hi + 2 * slack)
        # The room above zero is for the rounding of the sum, so that the unit never switches.
        rounding = 4 * (len(vector) + 2) * float(np.finfo(self.circuit.dtype).eps) * size
        grid = 2.0 ** math.frexp(max((hi - lo) / 256, rounding, slack))[1]
        bias = (2 - math.floor(lo / grid)) * grid
        return ExactRow(vector, exact(bias), lo + bias - grid / 2, hi + bias + grid / 2)


def _spell_out(row: Row, wires: list[_Wire]) -> tuple[ExactRow, float]:
    """A unit's row over the previous layer, and how far that is from its exact form."""
    vector: Vector = {}
    bias, debt = row.bias, 0.0
    for weight, wire in zip(row.weights, wires, strict=True):
        add_multiple(vector, weight, wire.vector)
        bias += weight * wire.offset
        if wire.debt:
            debt = round_up(debt + above(abs(weight)) * wire.debt)
    if not debt:
        return ExactRow(vector, bias, row.lo, row.hi), debt
    lo, hi = math.nextafter(row.lo - debt, -math.inf), math.nextafter(row.hi + debt, math.inf)
    return ExactRow(vector, bias, lo, hi), debt
