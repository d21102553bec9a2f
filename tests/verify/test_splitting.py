"""The search that splits units, against sampling, a linear program's optimum and onnxruntime."""

import time
from fractions import Fraction
from itertools import pairwise
from math import inf

import numpy as np
import onnxruntime
import pytest
from long_run import quick_then_long
from onnx_graphs import Graph

import netwright
from netwright import Layer, Network
from netwright.formats.vnnlib import Condition
from netwright.network.activations import ACTIVATIONS
from netwright.network.layer import activate, forward
from netwright.rigor.interval import Interval
from netwright.verify import Verdict, check_property
from netwright.verify.bounds.dual import Functions, Relaxation
from netwright.verify.bounds.relaxation import relaxed_layers
from netwright.verify.phases import PhaseSearch
from netwright.verify.splitting import SplitSearch

NAMES = [name for name in ACTIVATIONS if name != "step"]


def random_network(names, sizes, seed):
    random, layers = np.random.default_rng(seed), []
    for inputs, units in pairwise(sizes):
        arrays = random.normal(size=(units, inputs)) / inputs**0.5, random.normal(size=units) / 2
        options = {"slope": random.uniform(-2, 3, units), "coefficients": (0.5, -1, 0, 0.2)}
        layers.append(Layer(*arrays, tuple(random.choice(names, units).tolist()), **options))
    return Network(layers)


@pytest.mark.parametrize("seed", quick_then_long(range(40), 4))
def test_a_bound_holds_where_its_splits_do_whatever_the_multipliers(seed):
    network = random_network(NAMES if seed % 2 else ["relu", "leaky_relu"], [2, 6, 5, 3], seed)
    random, box, columns = np.random.default_rng(seed), Interval([-2.0, -1.0], [1.0, 2.0]), 24
    relaxation = Relaxation(box)
    list(relaxation.build(relaxed_layers(network), 3))
    points = values = random.uniform(-2.2, 2.2, (4000, 2)).clip(box.lo, box.hi)
    sums = []
    for layer, bounds, (_, span) in zip(
        network.layers, relaxation.entering, relaxation.parts, strict=True
    ):
        z = values @ layer.weight.T + layer.bias
        assert ((bounds.lo <= z) & (z <= bounds.hi)).all()
        sums += [z[:, bounds.lo == lo][:, 0] for lo in relaxation.ranges.lo[span]]
        values = activate(layer, z)

    choice, splits = relaxation.start(columns, 2), []
    inside = np.ones((columns, len(points)), bool)
    for units in random.integers(len(sums), size=(3, columns)):
        wholes, table = choice.ranges[units, range(columns)], relaxation.ranges
        own, cuts = np.array(sums)[units], table.point[wholes][:, None]
        is_above = own[range(columns), range(columns)] > cuts[:, 0]  # column k keeps point k
        inside &= (own > cuts) == is_above[:, None]
        splits.append(relaxation.halves(wholes) + is_above)
        choice.ranges[units, range(columns)] = splits[-1]
    choice = choice._replace(splits=np.array(splits), beta=np.zeros((3, columns), np.float32))
    shapes = (2, len(relaxation.kept), columns), (2, 2, columns), (2, columns)
    functions = Functions(*(random.normal(size=shape) for shape in shapes))
    terms = values[:, relaxation.kept] @ functions.values + points @ functions.inputs
    reached = np.where(inside.T, (terms + functions.constants[:, None]).min(axis=0), -inf).max(
        axis=0
    )

    wild = {
        k: 2 * random.normal(size=getattr(choice, k).shape) for k in ("alpha", "beta", "weights")
    }
    choices = choice, relaxation.optimise(functions, choice, 20), choice._replace(**wild)
    plain, optimised, anyhow = (relaxation.prove(functions, each)[0] for each in choices)
    assert (reached <= np.minimum(optimised, anyhow)).all()
    assert (optimised <= plain + 1e-3).all()
    assert np.median(optimised - reached) < 0.7 * np.median(plain - reached)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_it_brackets_the_maximum_that_linear_programs_find(seed):
    *hidden, last = random_network(["relu", "relu", "abs"], [12, 7, 5, 2], seed).layers
    network, box = (
        Network([*hidden, Layer(last.weight, last.bias, "identity")]),
        Interval(-np.ones(12), np.ones(12)),
    )

    def clauses(level):
        rows = [({0: Fraction(1)}, {}), ({1: Fraction(1, 3)}, {0: Fraction(1)})]
        return [
            [
                Condition(inputs=x, outputs=y, constant=-Fraction(level), strict=False)
                for y, x in rows
            ]
        ]

    low, high = -10.0, 10.0
    while high - low > 0.01:
        found = PhaseSearch(network, box, clauses(level := (low + high) / 2)).run(inf)
        low, high = (low, level + found.upper) if found.upper <= 0 else (level + found.seen, high)
    for level in (low - 0.2, low, high + 0.2):
        search = SplitSearch(relaxed_layers(network), box, clauses(level), lambda _: True, 0)
        found = search.run(inf)
        assert found.upper >= low - level
        assert found.seen <= high - level + 1e-5
        assert level == low or (found.seen > 0 if level < low else found.upper < 0)


def test_ranges_that_overflow_prove_nothing():
    layers = [Layer(np.full((2, 12), 1e20), np.zeros(2)), Layer([[1e20, -1e20]], [1.0], "identity")]
    clauses = [[Condition(inputs={}, outputs={0: Fraction(1)}, constant=Fraction(0), strict=False)]]
    box = Interval(-np.ones(12), np.ones(12))
    search = SplitSearch(relaxed_layers(Network(layers)), box, clauses, lambda _: True, 0)
    assert search.run(inf).upper == inf
    assert search.is_over


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "identity"])
@pytest.mark.parametrize("bias", [-20.0, 20.0])
def test_layers_in_which_nothing_switches(name, bias):
    hidden = Layer(np.ones((2, 12)), [bias, bias], name, slope=0.5)
    network = Network([hidden, Layer([[1.0, 1.0]], [0.0], "identity")])
    top, box = float(network(np.ones((1, 12)))[0, 0]), Interval(-np.ones(12), np.ones(12))
    for step in (-1, 1):
        level = Fraction(step - top)
        clauses = [[Condition(inputs={}, outputs={0: Fraction(1)}, constant=level, strict=False)]]
        found = SplitSearch(relaxed_layers(network), box, clauses, lambda _: True, 0).run(inf)
        assert found.upper == pytest.approx(step)
        assert step < 0 or found.seen == pytest.approx(step)


CURVES = {
    "Relu": lambda g, z: g("Relu", z),
    "Gelu": lambda g, z: g("Mul", g("Mul", z, g("Add", g("Erf", g("Div", z, 2**0.5)), 1.0)), 0.5),
    "MaxPool": lambda g, z: g("MaxPool", g("Relu", z), kernel_shape=[2, 1], pads=[1, 0, 0, 0]),
    "SiLU": lambda g, z: g("Mul", z, g("Sigmoid", z)),
    "Elu": lambda g, z: g("Elu", z, alpha=0.5),
    "Softplus": lambda g, z: g("Where", g("Greater", z, 20.0), z, g("Softplus", z)),
}


def convolutional(path, curve, shift, side=6, channels=2):
    g = Graph()
    x, half = g.input("n", 1, side, side), side // 2
    x = CURVES[curve](g, g("Conv", x, g.normal(channels, 1, 3, 3), strides=[2, 2], pads=[1] * 4))
    x = CURVES[curve](g, g("Conv", x, g.normal(2, channels, 3, 3) / 3, g.normal(2), pads=[1] * 4))
    logits = g("Add", g.dense(g("Flatten", x), 2 * half * half, 2), [shift, 0.0])
    return g.save(path, g("Softmax", logits))


def lead_of_the_first(path, size, radius):
    text = "".join(f"(declare-const X_{k} Real)" for k in range(size))
    text += "(declare-const Y_0 Real) (declare-const Y_1 Real)"
    text += "".join(
        f"(assert (>= X_{k} {-radius})) (assert (<= X_{k} {radius}))" for k in range(size)
    )
    path.write_text(f"{text} (assert (>= Y_0 Y_1))")
    return path


@pytest.mark.parametrize("curve", quick_then_long(CURVES, 1))
def test_a_planted_violation_is_found_and_replays(tmp_path, curve):
    """Flipping one input at a time finds a corner, and the bias makes only just that one unsafe."""
    path, claim = tmp_path / "f.onnx", lead_of_the_first(tmp_path / "p.vnnlib", 36, 0.125)
    layers, corner = (
        netwright.load(convolutional(path, curve, 0.0)).logits.layers,
        np.full(36, 0.125),
    )
    for _ in range(60):
        corners = np.vstack([corner, corner * (1 - 2 * np.eye(36))])
        leads = forward(layers, corners) @ [1, -1]
        corner = corners[leads.argmax()]
    network = netwright.load(convolutional(path, curve, -leads.max() - 1))
    assert check_property(network, claim).verdict == Verdict.PROVED
    result = check_property(netwright.load(convolutional(path, curve, 1e-3 - leads.max())), claim)
    assert result.verdict == Verdict.REFUTED
    point = np.float32(result.witness).reshape(1, 1, 6, 6)
    ((scores,),) = onnxruntime.InferenceSession(path).run(None, {"x0": point})
    assert abs(point).max() <= 0.125
    assert scores[0] >= scores[1]


@pytest.mark.long
def test_sparse_layers_give_the_same_bounds_and_a_search_can_be_resumed(tmp_path):
    network = netwright.load(convolutional(tmp_path / "f.onnx", "Relu", 0.0, 32, 5)).logits
    box, layers = Interval(np.full(1024, -0.1), np.full(1024, 0.1)), relaxed_layers(network)
    sparse, dense = Relaxation(box), Relaxation(box)
    list(sparse.build(layers, 0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("netwright.verify.bounds.relaxation._SPARSE", 0.0)
        list(dense.build(relaxed_layers(network), 0))
    assert [type(each.exact[0].matrix) is np.ndarray for each in (sparse, dense)] == [False, True]
    np.testing.assert_allclose(sparse.entering[-1].hi, dense.entering[-1].hi)

    level = -Fraction(sparse.entering[-1].hi[0]) - 1
    clauses = [[Condition(inputs={}, outputs={0: Fraction(1)}, constant=level, strict=False)]]
    search = SplitSearch(layers, box, clauses, lambda _: True, 0)
    assert search.run(time.monotonic() + 1e-4).upper == inf
    assert search.run(inf).upper < 0
