"""Brackets on one input against mpmath, and against a plain enumerator in Fractions."""

import math
import time
from fractions import Fraction
from itertools import count, pairwise

import numpy as np
import pytest
from oracles import Reference, mp
from test_pieces import DRAWS, corners, exact, random_network

import netwright
from netwright import InputError, Layer, Network, constructions
from netwright.formula.parser import Formula
from netwright.verify.line import search as line_search, sweep as pieces_sweep
from netwright.verify.line.error import line_error

UNIT = {"x": (0.0, 1.0)}


def bracket(network, text, box=UNIT, tol=math.inf, output=0, deadline=math.inf):
    return line_error(network, output, Formula.parse(text, box).root, box, tol, deadline)


def real(number):
    return mp.mpf(number.numerator) / number.denominator


def error_at(network, text, box, point, output=0):
    value = corners(network, point, point)[0][1][output]
    return abs(real(value) - Reference(text, box).precise(point))


def through(x, y):
    """One hidden layer that interpolates, up to rounding."""
    turns = np.diff(np.diff(y) / np.diff(x), prepend=0)
    hidden = Layer(np.ones((len(turns), 1)), -x[:-1])
    return Network([hidden, Layer(turns[None], y[:1], "identity")])


def with_spike(network, weight, bias, height):
    """Add height · (relu(z + 1) - 2 relu(z) + relu(z - 1)) for z = weight·x + bias."""
    hidden, last = network.layers
    weights = np.vstack([hidden.weight, np.full((3, 1), weight)])
    biases = np.append(hidden.bias, bias + np.array([1, 0, -1]))
    row = np.append(last.weight, height * np.array([1, -2, 1]))
    return Network([Layer(weights, biases), Layer(row[None], last.bias, "identity")])


@pytest.mark.parametrize("depth", [None, 1])
@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("x^2", (0, 1)),
        ("sqrt(x)", (0, 1)),
        ("asin(x)", (-1, 1)),
        ("sin(20*x)", (0, 1)),
        ("abs(x)", (-1, 1)),
        ("pi*max(x, 1/3) - sqrt(2)", (-1, 1)),
        ("abs(x^2 - 1/3)", (0, 1)),
    ],
)
def test_certificates_are_proved_at_their_own_bound(text, ends, depth):
    network = netwright.compile(text, {"x": ends}, 1e-5, depth=depth)
    box, bound = dict(network.certificate.domain), network.certificate.error_bound
    found = bracket(network, text, box, bound)

    assert found.seen <= error_at(network, text, box, found.point) <= found.upper <= bound
    assert found.upper <= 1.011 * found.seen + 1e-20


@pytest.mark.parametrize("batch", [7, pieces_sweep.BATCH])
@pytest.mark.parametrize("kind", ["normal", "tenths", "nudged"])
def test_random_networks_against_a_parabola(kind, batch, monkeypatch):
    monkeypatch.setattr(pieces_sweep, "BATCH", batch)
    monkeypatch.setattr(line_search, "_FEW", batch % 2 * 200)  # with and without screening
    rng = np.random.default_rng(batch)
    for _ in range(12):
        network = random_network(rng, DRAWS[kind], outputs=2)
        path = [(3 * t - 1, y[1]) for t, y in corners(network, [-1], [2])]
        largest = 0
        for (a, u), (b, v) in pairwise(path):
            slope = (v - u) / (b - a)
            places = a, b, min(max(slope / 2, a), b)
            largest = max(largest, *(abs(u + slope * (x - a) - x * x + 2) for x in places))

        found = bracket(network, "x^2 - 2", {"x": (-1.0, 2.0)}, output=1)
        assert found.seen <= largest <= found.upper <= 1.011 * found.seen


def test_random_networks_against_a_linear_formula_are_exact():
    def formula(x):
        return max(abs(x - Fraction(1, 3)), Fraction(1, 7)) - x / 10

    rng = np.random.default_rng(4)
    for kind in list(DRAWS)[:5] * 8:
        network = random_network(rng, DRAWS[kind])
        path = [(t, y[0]) for t, y in corners(network, [0], [1])]
        largest = max(
            abs(u + (v - u) * (x - a) / (b - a) - formula(x))
            for (a, u), (b, v) in pairwise(path)
            for x in (a, b, Fraction(4, 21), Fraction(10, 21))
            if a <= x <= b
        )

        found = bracket(network, "max(abs(x - 1/3), 1/7) - x/10")
        assert math.nextafter(found.upper, 0) < largest <= found.upper
        assert found.upper * (1 - 1e-12) <= found.seen <= largest


@pytest.mark.parametrize("knots", [9, 3000])
def test_a_tolerance_close_to_the_error_is_decided(knots):
    x = np.linspace(0, 1, knots)
    network = through(x, np.exp(x))
    a, b = map(mp.mpf, x[-2:])
    u, v = (real(corners(network, [end], [end])[0][1][0]) for end in x[-2:])
    peak = mp.log(slope := (v - u) / (b - a))
    largest = float(u + slope * (peak - a) - mp.exp(peak))

    assert largest <= bracket(network, "exp(x)", tol=largest + 1e-9 * largest + 5e-15).upper
    for margin in (1e-7 * largest + 1e-14, 1e-3 * largest):
        assert bracket(network, "exp(x)", tol=largest + margin).upper <= largest + margin
        assert bracket(network, "exp(x)", tol=largest - margin).seen > largest - margin
    stuck = bracket(network, "exp(x)", tol=largest)
    assert stuck.seen <= largest <= stuck.upper


@pytest.mark.parametrize("text", ["x*(1 - x)", "sin(x)^2 + cos(x)^2 - 3/4"])
def test_a_tolerance_equal_to_the_error_ends_the_search(text):
    found = bracket(Network([Layer(np.zeros((1, 1)), np.zeros(1))]), text, tol=0.25)

    assert found.seen <= 0.25 <= found.upper < 0.25 + 1e-8


@pytest.mark.parametrize("knots", [20, 2000])
@pytest.mark.parametrize("width", [1e-9, 1e-13, 1e-15])
def test_a_spike_in_the_network_is_found(width, knots):
    x = np.linspace(0, 1, knots)
    network = with_spike(through(x, np.sin(x)), 2 / width, -round(0.6 / width), 0.01)
    found = bracket(network, "sin(x)", tol=1e-3)

    assert abs(found.point[0] - 0.3) < 2 * width
    assert 0.008 < found.seen <= error_at(network, "sin(x)", UNIT, found.point)
    assert 0.0095 < found.upper < 0.0105


@pytest.mark.parametrize("knots", [20, 2000])
@pytest.mark.parametrize(
    "spike", ["exp(-(1e9*(x - 0.3))^2)/100", "max(0, 1 - 1e12*abs(x - 0.3))/100"]
)
def test_a_spike_in_the_formula_is_found(spike, knots):
    x = np.linspace(0, 1, knots)
    found = bracket(through(x, np.sin(x)), f"sin(x) + {spike}", tol=1e-3)

    assert 0.0098 < found.seen <= found.upper < 0.0105


@pytest.mark.parametrize("text", ["0", "x^2/1e9"])
def test_a_spike_between_two_floats_is_bounded_though_never_seen(text):
    # 3x - 1 is exact, and is zero at no float.
    layers = [
        Layer(np.array([[3.0]]), np.array([-1.0]), "identity"),
        Layer(np.full((3, 1), 2.0**80), np.array([1.0, 0, -1])),
        Layer(np.array([[1.0, -2, 1]]), np.zeros(1), "identity"),
    ]
    found = bracket(Network(layers), text, tol=0.5)

    assert found.seen < 1e-8
    assert 1 - 1e-9 < found.upper < 1.001


def test_the_sawtooth_is_exact():
    network = constructions.sawtooth(12)
    (text,) = network.certificate.formulas

    assert bracket(network, text, tol=0.0).upper == 0
    assert bracket(network, text + " + x/2^80", tol=0.0).seen == 2.0**-80


def test_irrational_constants_are_not_taken_for_their_floats():
    network = Network([Layer(np.array([[math.pi]]), np.zeros(1), "identity")])
    found = bracket(network, "pi*x")

    assert found.seen <= mp.pi - math.pi <= found.upper <= found.seen * (1 + 1e-15)


@pytest.mark.parametrize("text", ["x*y + sin(z)", "x*y + z"])
@pytest.mark.parametrize("middle", [(-1.0, 1.0), (0.25, 0.25)])
def test_other_inputs_are_held_fixed(text, middle):
    network = random_network(np.random.default_rng(8), DRAWS["normal"], inputs=3)
    box = {"x": (0.1, 0.1), "z": middle, "y": (-3.0, -3.0)}
    found = bracket(network, text, box)

    assert found.point[[0, 2]].tolist() == [0.1, -3.0]
    assert found.seen <= error_at(network, text, box, found.point) <= found.upper
    assert found.upper <= 1.011 * found.seen
    with pytest.raises(InputError, match="one input"):
        bracket(network, text, dict.fromkeys(box, (0.0, 1.0)))


def test_a_float32_network_gets_a_float32_witness():
    network = netwright.compile("exp(x)", UNIT, 1e-3, dtype="float32", depth=1)
    found = bracket(network, "exp(x) + x*(1 - x)/10", tol=1e-3)

    assert found.point[0] == float(np.float32(found.point[0]))
    assert 0.024 < found.seen <= error_at(network, "exp(x) + x*(1 - x)/10", UNIT, found.point)


@pytest.mark.parametrize("text", ["x", "sin(x)"])
@pytest.mark.parametrize("size", [1e-300, 1e308])
def test_extreme_ranges(text, size):
    network = Network([Layer(np.array([[-1e10]]), np.zeros(1))])
    found = bracket(network, text, {"x": (-size, size)})

    assert found.upper >= exact(size) * 10**10 - (size > 1) > found.seen / 2 > 0


@pytest.mark.parametrize("text", ["x", "x^2"])
def test_out_of_time_there_is_a_witness_but_no_bound(text):
    found = bracket(constructions.sawtooth(60), text, deadline=time.monotonic() - 1)

    assert found.upper == math.inf
    assert found.seen > 0.9


def test_the_bound_holds_whenever_time_runs_out(monkeypatch):
    x = np.linspace(0, 1, 200)
    network, text = through(x, x * x), "x^2 + max(0, 1 - 1e4*abs(x - 0.7))"
    monkeypatch.setattr(pieces_sweep, "BATCH", 100)
    uppers = []
    for ticks in range(0, 200, 10):
        monkeypatch.setattr(line_search.time, "monotonic", count().__next__)
        uppers.append(bracket(network, text, deadline=ticks).upper)

    assert uppers[0] == math.inf
    assert 0.9999 < min(uppers) < 1.02
