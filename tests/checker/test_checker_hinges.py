"""Polylines and the decoder against exact sums, and against real evaluation in several orders."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from oracles import ORDERS, rational, sums_in_order

from netwright.checker.decoder import code, decoded, decoder_layers
from netwright.checker.formulas import Graph, evaluate
from netwright.checker.hinges import as_computed, at_ends, hinge_bounds, polyline
from netwright.checker.identities import Facts
from netwright.checker.intervals import Interval
from netwright.checker.parser import parse
from netwright.checker.rounding import Layer
from netwright.checker.taylor import Jet
from netwright.checker.untrusted import Rejected
from netwright.network.network import Layer as DenseLayer

DTYPES = [np.dtype(np.float32), np.dtype(np.float64)]


def network(scales, offsets, weights, bias, dtype=np.float64):
    hidden = np.array(scales, dtype).reshape(len(offsets), -1), np.array(offsets, dtype)
    return [hidden, (np.array([weights], dtype), np.array([bias], dtype))]


def random_network(rng, dtype):
    """Knots that repeat or lie outside the box, and sizes down to the least normal numbers."""
    count, small = int(rng.choice([1, 2, 5, 30])), float(np.finfo(dtype).tiny) * 2**12
    width, height = [(1, 1), (1, 1), (1e6, 1e-3), (small, 1), (1, small)][rng.integers(5)]
    scales = rng.choice([-1, 1], count) * 2.0 ** rng.integers(-3, 4, count)
    places = (rng.choice(rng.uniform(-1.5, 1.5, count), count) * width).astype(dtype)
    weights, bias = rng.normal(size=count) * height, rng.choice([0, rng.normal()]) * width * height
    box = Interval(*np.sort(rng.uniform(-1, 1, (2, 1)), axis=0) * width)
    return network(scales, -places * scales, weights, bias, dtype), box


def exactly(layers, x):
    (scales, offsets), (weights, bias) = layers
    terms = zip(*(map(rational, each.ravel()) for each in (scales, offsets, weights)), strict=True)
    return sum((w * max(s * rational(x) + b, 0) for s, b, w in terms), rational(bias[0]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(30))
def test_a_polyline_bounds_its_values_its_rounding_and_its_units(seed, dtype):
    layers, box = random_network(rng := np.random.default_rng(seed), dtype)
    line, units = polyline(layers, box, 0, 0), hinge_bounds(Layer.of(*layers[0]), box)
    points = np.concatenate([box.lo, box.hi, rng.uniform(box.lo, box.hi, 10)])
    runs = [sums_in_order([DenseLayer(*x) for x in layers], points[:, None], o) for o in ORDERS]

    for knot, lo, hi in zip(line.knots, line.values.lo, line.values.hi, strict=True):
        assert rational(lo) <= exactly(layers, knot) <= rational(hi)
    assert Interval(runs[0][0]).is_within(units)
    for i, x in enumerate(points):
        piece = np.searchsorted(line.knots[1:-1], x)
        start, end = map(rational, line.knots[piece : piece + 2])
        t, true = (rational(x) - start) / (end - start), exactly(layers, x)
        error = max(abs(rational(run[1][i, 0]) - true) for run in runs)
        for bounds in (line.pointwise, line.uniform):
            assert error <= (1 - t) * rational(bounds[0, piece]) + t * rational(bounds[1, piece])


def test_a_flushed_input_is_within_the_rounding():
    layers, x = network([2.0**60], [0], [2.0**60], 0, np.float32), 2.0**-127
    line = polyline(layers, Interval([x], [x * 1.5]), 0, 0)

    assert min(line.uniform.min(), line.pointwise.min()) >= exactly(layers, x * 1.5)


def test_a_constant_is_not_rounded():
    line = polyline(network([1], [0], [0], np.pi, np.float32), Interval([0.0], [1.0]), 0, 0)

    assert line.uniform.max() < 1e-20


def test_a_hinge_at_the_end_of_the_box_is_always_on():
    hidden = Layer.of(*network([0.5, -4], [-0.05, 4 * 1.3], [1, 1], 0)[0])

    assert hinge_bounds(hidden, Interval([0.1], [1.3])).lo.tolist() == [0, 0]


def test_computed_values_are_rounded_outward_and_may_be_flushed():
    values = as_computed(Interval([0.1, 1e-40, -1.0], [0.1, 1e39, -1e-40]), DTYPES[0])

    assert values.lo.tolist() == [np.nextafter(np.float32(0.1), np.float32(0)), 0, -1]
    assert values.hi.tolist() == [np.float32(0.1), np.inf, 0]


@pytest.mark.parametrize(
    ("layers", "failure"),
    [
        (network([3, 0], [0], [1], 0), "not a hinge"),
        (network([1, 1], [0], [1], 0), "not a hinge"),
        (network([0, 0], [1], [1], 0), "not a hinge"),
        (network([0, 1], [0], [1], 0), "reads two inputs"),
        ([(np.ones((1, 2)), np.zeros(1))], "reads two inputs"),
        (network([2.0**127, 0], [0], [0], 0, np.float32), "may overflow"),
        (network([1, 0], [0], [1e38], 0, np.float32), "may overflow"),
        (network([2.0**100, 0], [1e-30], [1], 0, np.float32), "no number of the dtype"),
        (network([2.0**900, 0], [1e-300], [1], 0), "no number of the dtype"),
    ],
)
def test_layers_that_are_no_polyline_are_rejected(layers, failure):
    def check(box):
        for hidden in layers[:-1]:
            hinge_bounds(Layer.of(*hidden), box)
        polyline(layers, box, 0, 0)

    with pytest.raises(Rejected, match=failure):
        check(Interval([-4.0, -4.0], [4.0, 4.0]))


def gap_at_ends(formula, layers):
    facts = Facts(graph := Graph(1), Interval([-1.0], [2.0]), {"nodes": [], "ranges": []})
    node = facts.define(parse(graph, formula, {"x": graph.variables[0]}))
    return at_ends(polyline(layers, facts.box, 0, 0).gap(facts, node, 0, None))


def test_two_rays_are_compared_at_zero_as_well_as_at_the_knots():
    chord = network([1], [1], [1 / 3], 1)  # of |x| on [−1, 2]

    assert float(gap_at_ends("abs(x)", chord).hi) == pytest.approx(4 / 3)


@pytest.mark.parametrize("formula", ["x^3", "abs(x - 1)", "max(x, 1)", "x*abs(x)", "sin(x)", "1"])
def test_other_formulas_are_not_compared_at_the_ends_alone(formula):
    with pytest.raises(Rejected, match="not two rays"):
        gap_at_ends(formula, network([1], [1], [1], 0))


@pytest.mark.parametrize("steps", [1, 2, 3, 7, 40])
def test_the_code_inverts_the_decoder(steps):
    graph = Graph(1)
    t = np.concatenate([np.linspace(0, steps, 4 * steps + 1), np.linspace(0, steps, 97)])
    logarithm = Jet([Interval(t * np.log(4))], 0)
    (u,) = graph.variables

    (jet,) = evaluate([code(partial(parse, graph), u, steps)], {u: logarithm}, 0)

    wanted = np.floor(t) + (4 ** (t % 1) - 1) / 3
    np.testing.assert_allclose([jet[0].lo, jet[0].hi], [wanted] * 2, rtol=0, atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("error", [0.0, 1e-4, 0.2])
@pytest.mark.parametrize(("scale", "steps"), [(1.0, 1), (-(2.0**-80), 60), (2.0**40, 9)])
def test_the_decoder_keeps_within_its_factor(scale, steps, error, dtype):
    rng = np.random.default_rng(0)
    codes = np.concatenate([[0, 1, steps], rng.uniform(0, steps, 20)]).astype(dtype).astype(float)
    sums = (codes + error * rng.choice([-1, 1], len(codes))).astype(dtype)
    errors = np.nextafter([abs(sums - codes).max()], np.inf)
    layers = [DenseLayer(*each) for each in decoder_layers([scale], [steps], dtype)]

    factor, (code_bounds, hinge_sums) = decoded(errors, [steps], dtype)

    assert Interval(sums).is_within(code_bounds)
    for order in ORDERS:
        hinges, outputs = sums_in_order(layers, np.maximum(sums, 0)[:, None], order)
        assert Interval(hinges).is_within(hinge_sums)
        for q, output in zip(map(rational, codes), outputs[:, 0], strict=True):
            wanted = Fraction(scale) * 4 ** int(q) * (1 + 3 * (q % 1))
            assert rational(factor.lo[0]) <= rational(output) / wanted <= rational(factor.hi[0])


@pytest.mark.parametrize(("scale", "steps"), [(3.0, 1), (0.0, 1), (2.0**-100, 1), (2.0**100, 14)])
def test_a_decoder_that_is_inexact_or_near_the_ends_of_its_dtype_is_rejected(scale, steps):
    with pytest.raises(Rejected, match="wrong scale"):
        decoder_layers([scale], [steps], DTYPES[0])


@pytest.mark.parametrize("error", [1 / 3, np.inf])
def test_a_code_that_errs_by_a_third_is_rejected(error):
    with pytest.raises(Rejected, match="errs too much"):
        decoded(np.array([error]), [3], DTYPES[1])
