"""Random circuits, laid out and run in floating point, against their exact rational forms."""

import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from long_run import quick_then_long
from oracles import ORDERS, rational, sums_in_order

from netwright.checker.gadgets.circuit import Circuit, Form, Row, unit
from netwright.checker.intervals import exact
from netwright.circuit.assembly import assemble

RANGES = [(0, 1), (-1, 1), (-0.3, 0.7), (1000, 1001), (-1e-6, 3e-6), (-5e4, -0.1), (2.5, 2.5)]


class RandomCircuit:
    """Stages that read sums of anything earlier, with ranges by interval arithmetic.

    Some units are always on and some sums are multiples or mixes of others, so that carries are
    shared.
    """

    def __init__(self, source, dtype):
        self.random = source
        self.box = self.random.choices(RANGES, k=self.random.randint(1, 3))
        self.circuit = Circuit(self.box, np.dtype(dtype))
        self.spans = [(signal.lo, signal.hi) for signal in self.circuit.inputs]
        self.forms = []
        for _ in range(self.random.randint(0, 9)):
            self.add_stage()
        self.outputs = [self.form() for _ in range(self.random.randint(1, 4))]

    def number(self):
        size = self.random.choice([1, 1, 1, 2, Fraction(1, 3), Fraction(7, 10), 1000, 1e-4, 1e-42])
        return exact(size) * self.random.choice([-1, 1])

    def form(self):
        newest = len(self.spans) - 1
        parts = [unit(self.random.randint(0, newest)) for _ in range(self.random.randint(0, 4))]
        if self.forms and self.random.random() < 0.4:
            parts = self.random.choices(self.forms, k=self.random.randint(1, 2))
        if self.random.random() < 0.6:
            parts.append(unit(newest))
        self.forms.append(Form.combine([(self.number(), part) for part in parts], self.number()))
        return self.forms[-1]

    def add_stage(self):
        signals = [self.form() for _ in range(self.random.randint(1, 3))]
        rows = []
        for _ in range(self.random.randint(1, 4)):
            weights = tuple(self.number() for _ in signals)
            total = Form.combine(zip(weights, signals, strict=True))
            ends = [[float(w) * end for end in self.spans[i]] for i, w in total.terms.items()]
            lo, hi = (float(total.offset) + sum(map(pick, ends)) for pick in (min, max))
            # Rounding is relative to the parts, even where they cancel.
            room = 1e-3 * sum(
                abs(float(w)) * self.size(form) for w, form in zip(weights, signals, strict=True)
            )
            room += 1e-30
            bias = self.random.choice([0.0, 2 * room - lo, -self.random.uniform(lo, hi), room - hi])
            rows.append(Row(weights, exact(bias), lo + bias - room, hi + bias + room))
        self.circuit.relus(signals, rows)
        for row in rows:
            self.spans.append((max(row.lo, 0.0), max(row.hi, 0.0)))

    def size(self, form):
        sizes = (abs(float(w)) * max(map(abs, self.spans[i])) for i, w in form.terms.items())
        return abs(float(form.offset)) + sum(sizes)

    def points(self, count):
        rng = np.random.default_rng(0)
        lo, hi = np.array(self.box, float).T
        shares = np.clip(rng.uniform(-0.3, 1.3, (count, len(lo))), 0, 1)
        return np.clip(lo + (hi - lo) * shares, lo, hi)


def value_of(form, values):
    return rational(form.offset) + sum(rational(w) * values[i] for i, w in form.terms.items())


def computed_items(circuit, assembly, point, sums):
    """The value of each input and unit. A layer opens with its units, in order, each scaled."""
    values = dict(enumerate(rational(x) for x in point.astype(circuit.dtype)))
    for k, (items, shifts, _) in enumerate(assembly.placements):
        for place, (item, shift) in enumerate(zip(items, shifts, strict=True)):
            values[item] = max(rational(sums[k][place]), 0) / Fraction(2) ** shift
    return values


def check(circuit, outputs, assembly, point, sums):
    """Assert the assembly's claims at one point; yield the share of each bound that is used."""
    values = computed_items(circuit, assembly, point, sums)
    for stage in circuit.stages:
        signals = [value_of(form, values) for form in stage.forms]
        for number, row in enumerate(stage.rows, stage.first):
            products = (rational(w) * s for w, s in zip(row.weights, signals, strict=True))
            total = rational(row.bias) + sum(products)
            assert row.lo <= total <= row.hi, "the test stated a range that does not hold"
            error = abs(values[number] - max(total, 0))
            assert error <= float(assembly.unit_errors[number])
            yield float(error) / assembly.unit_errors[number]
    for form, got, bound in zip(outputs, sums[-1], assembly.output_errors.tolist(), strict=True):
        error = abs(rational(got) - value_of(form, values))
        assert error <= bound
        yield float(error) / bound
    for layer, bounds in zip(sums[:-1], assembly.unit_bounds, strict=True):
        assert ((bounds[:, 0] <= layer) & (layer <= bounds[:, 1])).all()


@pytest.mark.parametrize(
    ("precise", "width"), quick_then_long([(False, None), (True, None), (False, 6)], 1)
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_rounding_stays_within_its_bounds_and_comes_near_them(dtype, precise, width):
    shares = []
    for seed in range(40):
        drawn = RandomCircuit(random.Random(seed), dtype)
        circuit, outputs, points = drawn.circuit, drawn.outputs, drawn.points(4)
        assembly = assemble(circuit, outputs, precise=precise, width=width)
        layers, used = assembly.layers(), []
        for order in ORDERS:
            sums = sums_in_order(layers, points, order)
            for i, point in enumerate(points):
                used += check(circuit, outputs, assembly, point, [layer[i] for layer in sums])
        shares.append(max(used))

    assert np.median(shares) > 0.3


@settings(max_examples=40)
@given(
    source=st.randoms(use_true_random=False),
    dtype=st.sampled_from(["float64", "float32"]),
    precise=st.booleans(),
    width=st.none() | st.integers(1, 8),
    order=st.sampled_from(list(ORDERS)),
)
def test_any_layout_holds_each_unit_once_and_within_its_bound(source, dtype, precise, width, order):
    drawn = RandomCircuit(source, dtype)
    circuit, points = drawn.circuit, drawn.points(2)

    assembly = assemble(circuit, drawn.outputs, precise=precise, width=width)

    placed = sorted(item for items, _, _ in assembly.placements for item in items)
    assert placed == list(range(len(circuit.inputs), circuit.count))
    sums = sums_in_order(assembly.layers(), points, order)
    for i, point in enumerate(points):
        assert max(check(circuit, drawn.outputs, assembly, point, [s[i] for s in sums])) <= 1


def chain(circuit, length):
    """A unit `length` layers deep."""
    signal = circuit.inputs[0]
    for _ in range(length):
        signal = signal._replace(form=unit(circuit.relu(signal)))
    return signal.form


def test_sums_that_span_a_plane_take_two_carries():
    circuit = Circuit([(-1, 1)] * 3, np.dtype(np.float64))
    x, y, z = (signal.form for signal in circuit.inputs)
    a, b = x + y, y - z

    assembly = assemble(circuit, [chain(circuit, 4), a, b, a * exact(3) - b, b * exact(-0.1)])

    assert assembly.widths == [3] * 4


def test_a_unit_that_is_always_on_carries_for_free():
    circuit = Circuit([(1, 2)], np.dtype(np.float64))

    assembly = assemble(circuit, [chain(circuit, 1), circuit.inputs[0].form * exact(5)])

    assert assembly.widths == [1]


def test_a_unit_that_is_always_off_is_not_carried():
    circuit = Circuit([(1, 2)], np.dtype(np.float32))
    off = unit(circuit.relu(circuit.inputs[0].negated()))

    assembly = assemble(circuit, [chain(circuit, 2), off * exact(1e50) + circuit.inputs[0].form])

    assert sums_in_order(assembly.layers(), np.array([[1.5]]), "as stored")[-1][0, 1] == 1.5


def test_a_sum_that_may_overflow_is_refused():
    circuit = Circuit([(0, 1e30)], np.dtype(np.float32))

    with pytest.raises(OverflowError):
        assemble(circuit, [circuit.inputs[0].form * exact(1e10)])
