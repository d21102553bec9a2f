from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from netwright import Certificate, Evidence, InputError, Layer, Network
from netwright.circuit.algebra import add, compose, pad, side_by_side


def network(rng, *sizes, last="identity", dtype=np.float64, **names):
    """Small whole weights, so that every identity holds exactly on whole points."""
    activations = ["relu"] * (len(sizes) - 2) + [last]
    layers = [
        Layer(rng.integers(-2, 3, (m, n)).astype(dtype), rng.integers(-2, 3, m).astype(dtype), name)
        for (n, m), name in zip(pairwise(sizes), activations, strict=True)
    ]
    return Network(tuple(layers), **names)


def run(net, points):
    for layer in net.layers:
        points = points @ layer.weight.T + layer.bias
        points = np.where(layer.uses("relu"), np.maximum(points, 0), points)
    return points


def is_bare(net):
    return [layer.activation for layer in net.layers] == ["relu"] * net.depth + ["identity"]


@pytest.fixture(params=range(30))
def rng(request):
    return np.random.default_rng(request.param)


def any_network(rng, inputs, outputs, **options):
    return network(rng, inputs, *rng.integers(1, 8, rng.integers(4)), outputs, **options)


def test_composition_adds_depths(rng):
    a, b, c, d = rng.integers(1, 4, 4)
    f, g, h = any_network(rng, c, d), any_network(rng, b, c), any_network(rng, a, b)
    x = rng.integers(-50, 50, (20, a))
    net = compose(f, g, h)
    np.testing.assert_array_equal(run(net, x), run(f, run(g, run(h, x))))
    assert (net.depth, net.units) == (f.depth + g.depth + h.depth, f.units + g.units + h.units)
    assert is_bare(net)


def test_side_by_side_and_sum(rng):
    n, m = rng.integers(1, 4, 2)
    parts = [any_network(rng, n, m) for _ in range(3)]
    xs = rng.integers(-50, 50, (3, 20, n))
    same = [run(part, xs[0]) for part in parts]
    apart = side_by_side(*parts, shared_inputs=False)
    for net, x, expected in [
        (side_by_side(*parts), xs[0], np.hstack(same)),
        (apart, np.hstack(xs), np.hstack(list(map(run, parts, xs)))),
        (add(*parts), xs[0], sum(same)),
        (add(*parts, weights=[0.5, -2, 3]), xs[0], same[0] / 2 - 2 * same[1] + 3 * same[2]),
    ]:
        np.testing.assert_array_equal(run(net, x), expected)
        assert net.depth == max(part.depth for part in parts)
        assert is_bare(net)


def test_padding_copies_the_narrowest_signal(rng):
    n, m = rng.integers(1, 4, 2)
    f, x = any_network(rng, n, m, dtype=np.float32), rng.integers(-50, 50, (20, n))
    narrowest = min(2 * n, 2 * m, *(len(layer.bias) for layer in f.layers[:-1]))
    for extra in range(4):
        net = pad(f, f.depth + extra)
        np.testing.assert_array_equal(run(net, x), run(f, x))
        assert (net.depth, net.units) == (f.depth + extra, f.units + extra * narrowest)
        assert is_bare(net)
        assert net.dtype == np.float32


def test_output_layers_with_activations(rng):
    f, g = any_network(rng, 2, 2, last="relu"), any_network(rng, 2, 2, last=("relu", "identity"))
    x = rng.integers(-50, 50, (20, 2))
    np.testing.assert_array_equal(run(compose(f, g), x), run(f, run(g, x)))
    np.testing.assert_array_equal(run(add(f, g, weights=[-1, 2]), x), 2 * run(g, x) - run(f, x))
    for extra in (1, 2):
        net = pad(g, g.depth + extra)
        np.testing.assert_array_equal(run(net, x), run(g, x))
        assert net.depth == g.depth + extra


def test_a_sum_carries_one_running_total():
    rng = np.random.default_rng(0)
    shallow, deep = [network(rng, 3, 5, 1) for _ in range(10)], network(rng, 3, 5, 5, 5, 1)
    assert add(deep, *shallow).units == 15 + 50 + 2 * 2


def test_names():
    rng = np.random.default_rng(0)
    f = network(rng, 2, 3, 1, inputs=("a", "b"), outputs=("f",))
    g = network(rng, 2, 1, inputs=("b", "a"), outputs=("g",))
    h = network(rng, 1, 1, inputs=("t",), outputs=("h",))
    x = rng.integers(-9, 9, (20, 2))
    np.testing.assert_array_equal(run(add(f, g), x), run(f, x) + run(g, x[:, ::-1]))
    for net, inputs, outputs in [
        (compose(h, f), "a b", "h"),
        (add(f, g), "a b", "f"),
        (side_by_side(f, g), "a b", "f g"),
        (side_by_side(f, h, shared_inputs=False), "a b t", "f h"),
        (side_by_side(h, h, shared_inputs=False), "x1 x2", "output1 output2"),
    ]:
        assert (" ".join(net.inputs), " ".join(net.outputs)) == (inputs, outputs)


def test_only_padding_keeps_a_certificate():
    claim = Certificate(
        formulas=("abs(x)",),
        domain={"x": (-1, 2)},
        error_bounds=(0.0,),
        evidence=Evidence.PROVED,
        unit_bounds=(np.array([[-1.0, 2.0], [-2.0, 1.0]]),),
    )
    hidden, last = Layer([[1], [-1]], [0, 0]), Layer([[1, 1]], [0], "identity")
    f = Network((hidden, last), certificate=claim)
    assert [n.certificate for n in (compose(f, f), add(f, f), side_by_side(f, f))] == [None] * 3
    padded = pad(f, 3)
    assert padded.certificate == claim
    assert padded.certificate.unit_bounds[2].tolist() == [[0, 2], [0, 1]]
    affine = Network((Layer([[1]], [0], "identity"),))
    paired = pad(replace(affine, certificate=replace(claim, formulas=("x",), unit_bounds=())), 1)
    assert paired.certificate.unit_bounds is None


def test_mismatches_are_refused():
    rng = np.random.default_rng(0)
    f, g, single = network(rng, 2, 1), network(rng, 1, 3, 2), network(rng, 2, 1, dtype=np.float32)
    huge = Network((Layer([[1e300]], [0.0], "identity"),))
    for attempt in [
        compose,
        lambda: compose(f, f),
        lambda: compose(huge, huge),
        lambda: add([f, f]),
        lambda: add(f, single),
        lambda: add(f, network(rng, 2, 2)),
        lambda: add(f, f, weights=[1]),
        lambda: add(f, weights=[np.nan]),
        lambda: side_by_side(f, g),
        lambda: pad(g, 0),
        lambda: pad(g, 2.5),
    ]:
        with pytest.raises(InputError):
            attempt()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_leaky_units_keep_their_slopes(dtype):
    rng = np.random.default_rng(0)

    def leaky(slope, activation="leaky_relu"):
        first, last = network(rng, 1, 3, 2, dtype=dtype).layers
        return Network((replace(first, activation=activation, slope=slope), last))

    f, g = leaky(0.25), leaky([0.5, 0, -2], ("leaky_relu", "relu", "leaky_relu"))
    plain, inner = network(rng, 1, 9, 9, 2, dtype=dtype), network(rng, 1, 2, 1, dtype=dtype)
    x = np.arange(-4.0, 5)[:, None]

    np.testing.assert_array_equal(compose(g, inner)(x), g(inner(x)))
    np.testing.assert_array_equal(pad(g, 3)(x), g(x))
    np.testing.assert_array_equal(add(f, g, plain)(x), f(x) + g(x) + plain(x))
    np.testing.assert_array_equal(side_by_side(f, g)(x), np.hstack([f(x), g(x)]))
