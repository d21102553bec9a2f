"""Piece counts against a plain enumerator in Fractions."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from long_run import quick_then_long

from netwright import InputError, Layer, Network, UnreachableError, constructions
from netwright.verify.line import counting as pieces, sweep as pieces_sweep
from netwright.verify.line.counting import count_pieces, most_pieces

exact = np.frompyfunc(lambda number: Fraction(float(number)), 1, 1)


def corners(network, start, end):
    """The t in [0, 1] at which any unit switches, with the ends, and the outputs there."""
    path = [(Fraction(0), exact(np.array(start))), (Fraction(1), exact(np.array(end)))]
    for layer in network.layers:
        weight, bias, slopes = exact(layer.weight), exact(layer.bias), exact(layer.slopes)
        sums = [(t, weight.dot(values) + bias) for t, values in path]
        path = sums[:1]
        for (s, u), (t, v) in pairwise(sums):
            shares = sorted({a / (a - b) for a, b in zip(u, v, strict=True) if a * b < 0})
            path += [(s + k * (t - s), u + k * (v - u)) for k in shares] + [(t, v)]
        path = [(t, np.where(values > 0, values, values * slopes)) for t, values in path]
    return path


def plain_count(network, start, end):
    slopes = [list((v - u) / (t - s)) for (s, u), (t, v) in pairwise(corners(network, start, end))]
    return 1 + sum(a != b for a, b in pairwise(slopes))


# Few distinct weights make breakpoints coincide and kinks cancel; nudged, they nearly do.
DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "whole": lambda rng, shape: rng.integers(-2, 3, shape) * 1.0,
    "tenths": lambda rng, shape: rng.integers(-3, 4, shape) / 10,
    "nudged": lambda rng, shape: (
        rng.integers(-2, 3, shape) * (1 + rng.integers(0, 3, shape) / 2**52)
    ),
    "near overflow": lambda rng, shape: (
        rng.integers(-2, 3, shape) * rng.choice([1.0, 32749.0], shape)
    ),
    "wild": lambda rng, shape: (
        rng.integers(-2, 3, shape) * 2.0 ** rng.choice([-600, 0, 600], shape)
    ),
}


def random_network(rng, draw, inputs=1, outputs=1, dtype=np.float64):
    sizes = [inputs, *rng.integers(1, 7, rng.integers(0, 5)), outputs]
    layers = []
    for before, units in pairwise(sizes):
        names = tuple(rng.choice(["relu"] * 4 + ["identity", "leaky_relu"], units).tolist())
        weight, bias = (draw(rng, shape).astype(dtype) for shape in ((units, before), units))
        leak = {"slope": rng.choice([0.5, 0.01, -1.0])} if "leaky_relu" in names else {}
        layers.append(Layer(weight, bias, names, **leak))
    return Network(layers)


def shallow(weight, bias, outputs):
    outputs = np.atleast_2d(outputs) * 1.0
    hidden = Layer(np.array(weight, float)[:, None], np.array(bias, float))
    return Network([hidden, Layer(outputs, np.zeros(len(outputs)), "identity")])


@pytest.mark.parametrize("networks", quick_then_long([15, 60], 1))
@pytest.mark.parametrize("batch", [5, pieces_sweep.BATCH])
@pytest.mark.parametrize("kind", DRAWS)
def test_counts_equal_those_of_a_plain_enumerator(kind, batch, networks, monkeypatch):
    monkeypatch.setattr(pieces_sweep, "BATCH", batch)
    rng = np.random.default_rng(batch)
    for _ in range(networks):
        inputs, outputs = rng.integers(1, 3, 2)
        network = random_network(rng, DRAWS[kind], inputs, outputs)
        start, end = rng.choice([-7, -1, 0, 0.1, 1, 5], (2, inputs))

        count = count_pieces(network, start, end)
        assert count == plain_count(network, start, end) <= most_pieces(network)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_whole_line_is_a_long_enough_segment(dtype):
    rng = np.random.default_rng(1)
    for kind in ["whole", "tenths", "normal"] * 20:
        network = random_network(rng, DRAWS[kind], dtype=dtype)
        assert count_pieces(network) == plain_count(network, [-1e300], [1e300])


def test_dense_layers():
    rng = np.random.default_rng(2)
    shapes = [(20, 3), (20, 20), (20, 20), (2, 20)]
    network = Network([Layer(rng.normal(size=s), rng.normal(size=s[0])) for s in shapes])
    start, end = rng.normal(size=(2, 3)) * 3

    assert count_pieces(network, start, end) == plain_count(network, start, end) > 20


@pytest.mark.parametrize(
    ("weight", "bias", "outputs", "count"),
    [
        ([1, -1], [0, 0], [1, -1], 1),  # the identity
        ([1, 3], [-1, -3], [3, -1], 1),  # kinks that cancel
        ([1, 3], [-1, -3], [[3, -1], [1, 0]], 2),  # but not in every output
        ([1, 1], [0, -1], [1, 0], 2),  # a kink that nothing reads
        ([1, 3], [-1 / 3, -1], [3, -1], 3),  # two kinks that round to one float
        ([1e-300, 1e-300], [1e300, 2e300], [1, 1], 3),  # two beyond the floats
        ([0], [1], [1], 1),
        ([1], [1], [0], 1),
    ],
)
def test_degenerate_kinks(weight, bias, outputs, count):
    assert count_pieces(shallow(weight, bias, outputs)) == count


def test_a_wide_layer():
    knots = np.random.default_rng(3).integers(0, 40_000, 50_000)
    network = shallow(np.full(len(knots), 0.125), knots / -8, np.full(len(knots), 0.1))

    assert count_pieces(network) == len(set(knots)) + 1


def test_sawtooth():
    network = constructions.sawtooth(17)

    assert count_pieces(network, 0, 1) == count_pieces(network, [1], [0]) == 2**17
    assert count_pieces(network) == 2**17 + 2
    assert count_pieces(network, 0.5, 0.5) == 1
    assert most_pieces(network) == 3**17


def test_pieces_narrower_than_the_floats_are_counted():
    assert count_pieces(constructions.sawtooth(60), 0.5, np.nextafter(0.5, 1)) == 2**7


def test_too_many_pieces_are_refused(monkeypatch):
    with pytest.raises(UnreachableError, match="shorter segment"):
        count_pieces(constructions.sawtooth(60))
    monkeypatch.setattr(pieces, "MAX_WORK", 100)
    with pytest.raises(UnreachableError, match="limit is 100 "):
        count_pieces(constructions.sawtooth(8))


def test_smooth_activations_are_named():
    network = Network([Layer(np.ones((2, 1)), np.zeros(2), ("relu", "tanh"))])
    for function in (count_pieces, most_pieces):
        with pytest.raises(InputError, match="tanh"):
            function(network)


@pytest.mark.parametrize(
    "ends", [(None, None), ([0, 0], None), ([0], [1]), ([0, 0], [1, np.inf]), ("a", "b")]
)
def test_ends_must_fit(ends):
    with pytest.raises(InputError):
        count_pieces(Network([Layer(np.ones((1, 2)), np.zeros(1))]), *ends)
