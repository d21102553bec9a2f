"""The conic folds in exact arithmetic, with rounding played by an adversary."""

import itertools
import random
from fractions import Fraction

import numpy as np
import pytest
from netwright.circuit.circuit import Circuit
from oracles import rational

from netwright.constructions import conic

RADICES = [(), (2,), (7,), (2, 2, 2, 2, 2), (5, 4, 3), (7, 7, 7, 8)]
ROOTS = {
    "from zero": (0.0, 1.0, 1e-6),
    "from below zero": (-1e-3, 37.0, 1e-12),
    "above zero": (0.3, 0.7, 0.3),
    "short of the least": (1e20, 1e30, 1e22),
}
BOXES = {
    "a square": ((0.0, 1.0), (0.0, 1.0)),
    "off both axes": ((0.1, 3.0), (2.0, 2.5)),
    "a sliver": ((0.0, 1e-6), (1.0, 1e3)),
    "a point": ((3.0, 3.0), (4.0, 4.0)),
}


def run(circuit, form, inputs, slips=None):
    """The value of `form` when unit i is off by `slips[i]`. Every stated range must hold."""
    values = [Fraction(x) for x in inputs]

    def read(signal):
        terms = (rational(weight) * values[item] for item, weight in signal.terms.items())
        return sum(terms, rational(signal.offset))

    for stage in circuit.stages:
        signals = list(map(read, stage.signals))
        for row in stage.rows:
            total = sum(rational(w) * s for w, s in zip(row.weights, signals, strict=True))
            total += rational(row.bias)
            assert row.lo <= total <= row.hi
            values.append(max(total, 0) + (0 if slips is None else Fraction(slips[len(values)])))
    return read(form)


def is_near_root(value, square, error):
    low, high = value - Fraction(error), value + Fraction(error)
    return max(low, 0) ** 2 <= square <= high * abs(high)


def a_root(name, radices):
    lo, hi, least = ROOTS[name]
    circuit = Circuit([(lo, hi)], np.dtype(np.float64))
    points = [lo, 0.0, least, *np.geomspace(least / 4, hi, 20), *np.linspace(lo, hi, 6)]
    root = conic.root(circuit, circuit.inputs[0], least, radices)
    return circuit, root, sorted({Fraction(z) for z in points if lo <= z <= hi})


def a_length(name, radices, slip=0.0):
    circuit = Circuit(BOXES[name], np.dtype(np.float64))
    part = conic.length(circuit, *circuit.inputs, radices, lambda errors: slip)
    grid = ({Fraction(x) for x in np.linspace(*ends, 4)} for ends in BOXES[name])
    return circuit, part, sorted(itertools.product(*grid))


@pytest.mark.parametrize("radices", RADICES)
@pytest.mark.parametrize("name", ROOTS)
def test_a_root_is_close_concave_and_no_steeper_than_stated(name, radices):
    circuit, root, points = a_root(name, radices)
    graph = [(z, run(circuit, root.part.form, [z])) for z in points]
    slopes = [(v - u) / (b - a) for (a, u), (b, v) in itertools.pairwise(graph)]

    assert all(is_near_root(value, z, root.part.error) for z, value in graph if z >= 0)
    assert slopes == sorted(slopes, reverse=True)
    assert 0 < slopes[-1] <= slopes[0] <= root.steepest
    assert all(
        4 * z * slope**2 <= Fraction(root.excess) ** 2
        for z, slope in zip(points, slopes, strict=False)
    )


@pytest.mark.parametrize("radices", RADICES)
@pytest.mark.parametrize("name", BOXES)
def test_a_length_errs_in_proportion_to_itself(name, radices):
    circuit, part, points = a_length(name, radices)
    share = Fraction(part.error / np.hypot(*map(float, points[-1])))

    for a, b in points:
        value, square = run(circuit, part.form, [a, b]), a * a + b * b
        assert (1 - share) ** 2 * square <= value * abs(value) <= (1 + share) ** 2 * square


@pytest.mark.parametrize("radices", [(7,), (2, 2, 2, 2, 2), (5, 4, 3)])
@pytest.mark.parametrize("name", ["from zero", "above zero", "a square", "off both axes"])
def test_the_noise_covers_slips_of_any_signs(name, radices):
    choose, size = random.Random(0).choice, 2.0**-40
    if name in ROOTS:
        circuit, (part, _, _), points = a_root(name, radices)
        points, nudges = [(z,) for z in points], [(0,)]
    else:
        circuit, part, points = a_length(name, radices, slip=size)
        nudges = [(size, 0), (-size, 0), (0, size), (0, -size)]
    noise = part.noise(np.full(circuit.count, size))

    moves = []
    for point in points:
        nudged = [x + Fraction(step) for x, step in zip(point, choose(nudges), strict=True)]
        slips = [choose([size, -size]) for _ in range(circuit.count)]
        moves.append(abs(run(circuit, part.form, nudged, slips) - run(circuit, part.form, point)))

    assert 0 < max(moves) <= noise < 1e-6


def test_slips_that_could_leave_a_range_give_no_bound():
    circuit, part, _ = a_length("a square", (3, 3, 3))

    assert part.noise(np.full(circuit.count, 0.01)) == np.inf
