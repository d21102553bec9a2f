"""The rounding of a layer against real sums, and the matching of altered layers with a circuit."""

import random

import numpy as np
import pytest
from oracles import ORDERS, rational, sums_in_order
from summation import sums

from netwright.checker.gadgets import folds
from netwright.checker.gadgets.circuit import UNIT_SIGNAL, Circuit, Row, Signal, unit
from netwright.checker.intervals import Interval, exact
from netwright.checker.layers import Matching
from netwright.checker.rounding import Layer, half_ulp, layer_rounding
from netwright.checker.untrusted import Rejected
from netwright.circuit.assembly import assemble
from netwright.network.network import Layer as DenseLayer


def layer(weight, bias, dtype=np.float64):
    return Layer.of(np.array(weight, dtype), np.array(bias, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(40))
def test_no_order_of_summation_breaks_the_bound(dtype, seed):
    rng = np.random.default_rng(seed)
    count, info = int(rng.choice([1, 2, 3, 20])), np.finfo(dtype)
    scale = rng.choice([1, 1, 1, float(info.tiny), float(info.max) / 1e6])
    weights = rng.choice([-1, 1], count) * rng.choice([1, 0.5, rng.uniform(0.1, 30)], count)
    weights, bias = weights.astype(dtype), dtype(rng.choice([0, 1]) * rng.normal() * scale)
    slips = rng.choice([0, 2 * float(info.eps)], count)
    lo, hi = np.sort(rng.uniform(-0.3, 1, (2, count)) * scale, axis=0).astype(dtype)

    bound = layer_rounding(layer([weights], [bias], dtype), Interval(lo, hi), slips)

    assert max(bound.after[0], bound.before[0]) < np.inf
    for _ in range(6):
        shares = rng.choice([0, 1, rng.random()], count)
        values = np.clip((lo + shares * (hi - lo)).astype(dtype), lo, hi)
        terms = [rational(w) * rational(v) for w, v in zip(weights, values, strict=True)]
        stored = sum(terms, rational(bias))
        moves = zip(terms, slips * rng.choice([-1, 1], count), strict=True)
        intended = stored + sum(term * rational(slip) for term, slip in moves)
        assert rational(bound.sums.lo[0]) <= stored <= rational(bound.sums.hi[0])
        assert abs(intended - stored) <= rational(bound.slipped[0])
        for computed in map(rational, set(sums(weights, values, bias, rng))):
            assert abs(computed - stored) <= rational(bound.before[0])
            assert abs(max(computed, 0) - max(intended, 0)) <= rational(bound.after[0])
            assert computed >= 0 or not bound.never_negative[0]


def test_the_bound_is_nearly_attained():
    values = np.array([1] + [2.0**-24] * 100, np.float32)  # each small term is a tie, and is lost
    bound = layer_rounding(layer([[1] * 101], [0], np.float32), Interval(values))
    lost = values.sum(dtype=float) - float(np.cumsum(values)[-1])
    assert lost <= bound.before[0] < 1.001 * lost


def test_a_relu_hides_the_rounding_of_large_negative_terms():
    bound = layer_rounding(layer([[-3.3]], [0.9], np.float32), Interval([0.0], [1e6]))
    assert bound.after[0] < 1e-7 < 0.1 < bound.before[0]


@pytest.mark.parametrize("size", [2e38, np.inf])
def test_a_sum_that_may_overflow_has_no_bound(size):
    bound = layer_rounding(layer([[-1, -1], [0, 0]], [0, 1], np.float32), Interval([0.0] * 2, size))
    assert bound.before[0] == bound.after[0] == np.inf
    assert bound.before[1] < 1e-30


def test_a_negative_term_that_underflows_is_still_negative():
    bound = layer_rounding(layer([[1e-200]], [0]), Interval([-1e-200], [1.0]))
    assert not bound.never_negative[0]
    assert bound.sums.lo[0] < 0


@pytest.mark.parametrize("given_as", [np.float32, np.float64])
def test_half_ulp(given_as):
    bounds = half_ulp(np.array([0, 1.0, 1.5, 2.0, np.inf, np.nan], given_as), np.dtype(np.float32))
    assert bounds.tolist() == [2.0**-126, 2.0**-25, 2.0**-24, 2.0**-24, np.inf, np.inf]


def alter(layers, placements, rng):
    """Change one weight, bias, shift or share of a mix, by a little or a lot."""
    k, factor = rng.randrange(len(placements)), 1 + rng.choice([-1, 1]) * 10 ** rng.uniform(-8, -2)
    (weight, bias), (_, shifts, mixes) = layers[rng.choice([k, k + 1])], placements[k]
    row, mix = rng.randrange(len(bias)), rng.choice(list(mixes.values()))
    match rng.choice(["weight", "weight", "new weight", "bias", "share", "new share", "shift"]):
        case "weight":
            weight[row] *= factor
        case "new weight":
            weight[row, rng.randrange(weight.shape[1])] += factor - 1
        case "bias":
            bias[row] += factor - 1
        case "share":
            mix[rng.choice(list(mix))] *= exact(factor)
        case "new share":  # perhaps of a unit that switches
            mix.setdefault(0, exact(factor - 1))
        case "shift":
            shifts[0] += 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_altered_layers_give_large_bounds_and_never_false_ones(dtype):
    circuit = Circuit([(-1.0, 1.0), (-3.0, 5.0)], np.dtype(dtype))
    x, y = circuit.inputs
    part = folds.square(circuit, x, UNIT_SIGNAL, [3, 2, 3])
    output = part.form + y.form * exact(0.3)
    points = np.array([(a, b) for a in np.linspace(-1, 1, 73) for b in (-3, 5)], dtype)
    wanted = points[:, 0].astype(float) ** 2 + 0.3 * points[:, 1].astype(float)
    bounded = 0

    for seed in range(40):
        assembly = assemble(circuit, [output])
        layers = [(each.weight.copy(), each.bias.copy()) for each in assembly.layers()]
        alter(layers, assembly.placements, random.Random(seed))
        matching = Matching(circuit, [output])
        for dense, placement in zip(layers, assembly.placements, strict=False):
            matching.hidden(Layer.of(*dense), *placement)
        (rounding,) = matching.output(Layer.of(*layers[-1]))
        if (bound := part.error + part.noise(matching.errors) + rounding) == np.inf:
            continue
        bounded += 1
        for order in ORDERS:
            *hidden, last = sums_in_order([DenseLayer(*each) for each in layers], points, order)
            assert abs(last[:, 0] - wanted).max() <= bound
            assert all(map(Interval.is_within, map(Interval, hidden), matching.unit_bounds))

    assert bounded > 25


def two_units():
    """Unit 1 reads the input, and unit 2 reads unit 1."""
    circuit = Circuit([(0.0, 1.0)], np.dtype(np.float64))
    first = circuit.relu(circuit.inputs[0])
    return Matching(circuit, [unit(circuit.relu(Signal(unit(first), 0.0, 1.0)))])


@pytest.mark.parametrize("units", [[2], [1, 2]])
def test_a_unit_may_not_come_before_or_beside_one_that_it_reads(units):
    with pytest.raises(Rejected, match="comes before"):
        two_units().hidden(layer([[1], [1]], [0, 0]), units, [0] * len(units), {})


@pytest.mark.parametrize("layers", [[[0]], [[1, 1]], [[1], [1]]])
def test_only_units_are_placed_and_each_once(layers):
    matching, stored = two_units(), layer([[1], [1]], [0, 0])
    for units in layers[:-1]:
        matching.hidden(stored, units, [0], {})

    with pytest.raises(KeyError):  # which `claim` reports as a malformed proof
        matching.hidden(stored, layers[-1], [0] * len(layers[-1]), {})


def test_an_output_needs_all_its_units():
    matching = two_units()
    matching.hidden(layer([[1]], [0]), [1], [0], {})

    with pytest.raises(Rejected, match="never computed"):
        matching.output(layer([[1]], [0]))


def test_a_value_that_is_not_carried_counts_as_error():
    matching = two_units()
    matching.hidden(layer([[1]], [0]), [], [], {})
    matching.hidden(layer([[0]], [0]), [1], [0], {})

    assert 1 <= matching.errors[1] < 1.001


def test_a_sum_that_may_overflow_is_rejected():
    with pytest.raises(Rejected, match="may overflow"):
        two_units().hidden(layer([[1e308], [1]], [1e308, 0]), [], [], {})


def test_an_error_that_underflows_is_not_lost_when_its_unit_is_scaled_up():
    """The unit's sum is 2⁻¹⁰⁰⁰·x, stored times 2¹⁰⁰⁰. The carry of x adds 2⁻⁸⁰·y to it."""
    circuit = Circuit([(0.0, 2.0**-60), (-1.0, 0.0)], np.dtype(np.float64))
    circuit.relus([unit(0)], [Row((exact(2.0**-1000),), exact(0), 0.0, 2.0**-1060)])
    matching, mixes = Matching(circuit, [unit(2)]), {0: {0: exact(1), 1: exact(-(2.0**-80))}}
    matching.hidden(layer([[1, 0], [0, -1]], [0, 0]), [], [], mixes)

    matching.hidden(layer([[1, -(2.0**-80)]], [0]), [2], [1000], {})

    assert matching.unit_bounds[1].lo[0] <= -(2.0**-80)  # the sum at (0, −1)
