"""Descent paths never rise, never jump, and end where least squares says."""

import json

import numpy as np
import pytest
from descent_cases import STARTS, all_features, least_loss, make_case, make_data, make_network, walk
from long_run import quick_then_long
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import netwright
from netwright import InputError, Layer, Network
from netwright.landscape import descent_path
from netwright.landscape.dimensions import upper_dimension


def rise(losses):
    return (losses - np.minimum.accumulate(losses)).max() / losses[0]


def example(activation, sizes, rows, start="random", bias=True):
    random = np.random.default_rng(7)
    x, y = make_data(random, "plain", rows, sizes[0], sizes[-1])
    return make_network(random, start, sizes, activation, bias, x, y), x, y


@pytest.mark.parametrize("points", quick_then_long([200, 1000], 1))
@pytest.mark.parametrize("seed", range(len(STARTS)))
@pytest.mark.parametrize("family", ["wide", "linear", "quadratic"])
def test_the_path_falls_continuously_to_the_optimum(family, seed, points):
    network, x, y, bias, best = make_case(family, seed)
    path = descent_path(network, x, y, bias=bias)
    losses, weights = walk(path, x, y, points)

    assert path.is_global
    assert rise(losses) <= 1e-9
    assert losses[-1] == pytest.approx(best, abs=1e-8) == path.loss(1)
    assert abs(np.diff(weights, axis=0)).max() <= 100 / points * abs(weights).max()
    for ours, given in zip(path(0).layers, network.layers, strict=True):
        assert np.array_equal(ours.weight, given.weight)
    for k in range(len(path.stages)):  # where one stage hands over to the next
        before, after = (path(max(k / len(path.stages) + step, 0)) for step in (-1e-9, 1e-9))
        for a, b in zip(before.layers, after.layers, strict=True):
            np.testing.assert_allclose(a.weight, b.weight, atol=1e-6 * abs(weights).max())
            np.testing.assert_allclose(a.bias, b.bias, atol=1e-6 * abs(weights).max())
    assert bias or not any(layer.bias.any() for layer in path(0.7).layers)


@pytest.mark.parametrize("activation", ["relu", "tanh", "sin", "step"])
def test_many_points_on_a_line_are_interpolated(activation):
    network, x, y = example(activation, [1, 149, 1], 150)
    path = descent_path(network, x, y)

    assert path.is_global
    assert rise(walk(path, x, y, 100)[0]) <= 1e-9
    np.testing.assert_allclose(path(1)(x), y, atol=1e-6)


def test_a_deep_linear_network_of_huge_gain():
    network, x, y = example("identity", [9, *[30, 4, 25] * 5, 7], 60)
    best = least_loss(x - x.mean(axis=0), y - y.mean(axis=0), 4)

    assert descent_path(network, x, y).loss(1) == pytest.approx(best, rel=1e-9)


def test_a_linear_network_leaves_a_saddle():
    x = np.vstack([np.eye(3), -np.eye(3)])
    first, last = np.array([[0.0, 0, 1]]), np.array([[0.0], [0], [1]])
    network = Network([Layer(first, np.zeros(1), "identity"), Layer(last, np.zeros(3), "identity")])
    losses = walk(descent_path(network, x, x * [3, 2, 1]), x, x * [3, 2, 1], 200)[0]

    assert losses[[0, -1]] == pytest.approx([(9 + 4) / 3, (4 + 1) / 3])
    assert rise(losses) <= 1e-12


@pytest.mark.parametrize(
    ("activation", "sizes", "safe"),
    [("relu", [3, 10, 2], 39), ("square", [5, 12, 1], 13), ("square", [5, 13, 2], 20)],
)
def test_a_narrow_network_gets_its_best_output_layer_and_no_claim(activation, sizes, safe):
    network, x, y = example(activation, sizes, 40)
    path = descent_path(network, x, y)

    features = np.column_stack([Network(network.layers[:1])(x), np.ones(40)])
    assert path.loss(1) == pytest.approx(least_loss(features, y))
    assert not path.is_global
    assert f"takes {safe}" in path.reason


def test_a_quadratic_network_without_biases_needs_2d_plus_1():
    network, x, y = example("square", [5, 11, 1], 40, bias=False)
    path = descent_path(network, x, y)

    assert (path.is_global, path.bias) == (True, False)
    assert path.loss(1) == pytest.approx(least_loss(all_features(None, "square", x, False), y))


def test_opposite_points_leave_relu_without_biases_one_dimension_short():
    x = np.array([[1.0, 0.2], [0.3, 1], [-1, 1]])
    x = np.vstack([x, -x])

    assert upper_dimension(Layer(np.ones((1, 2)), np.zeros(1)), x, False) == 5


def test_what_float64_cannot_span_is_not_called_global():
    network, x, y = example("tanh", [1, 40, 1], 40, bias=False)
    path = descent_path(network, x, y, bias=False)

    assert not path.is_global
    assert "float64" in path.reason
    assert rise(walk(path, x, y, 100)[0]) <= 1e-9


@pytest.mark.parametrize(("scale", "offset"), [(1e8, 0), (1, 1e9)])
def test_a_start_far_too_large_leaves_none_of_its_rounding(scale, offset):
    network, x, y = example("square", [2, 15, 1], 14)
    best, x = least_loss(all_features(None, "square", x, True), y), x * scale + offset
    path = descent_path(network, x, y + 1e4)

    assert path.is_global
    assert path.loss(1) == pytest.approx(best, rel=1e-4)
    assert rise(walk(path, x, y + 1e4, 50)[0]) <= 1e-9


def test_a_loss_of_zero_and_a_layer_without_units_are_global():
    narrow, x, y = example("relu", [2, 1, 1], 20)
    empty = descent_path(example("relu", [2, 0, 1], 20)[0], x, y)

    assert descent_path(narrow, x, np.full(20, 3.3)).is_global
    assert empty.is_global
    assert empty.loss(1) == pytest.approx(y.var())


def test_an_exact_start_stays_and_float32_is_widened():
    network, x, _ = example("relu", [2, 30, 1], 20)
    layers = [
        Layer(a.weight.astype("f4"), a.bias.astype("f4"), a.activation) for a in network.layers
    ]

    assert descent_path(network, x, network(x)).stages == ()
    assert descent_path(Network(layers), x, x[:, 0] * x[:, 1]).loss(1) < 1e-20


@pytest.mark.parametrize(
    ("activation", "sizes"),
    [("square", [2, 5, 3]), ("square", [5, 13, 1]), ("identity", [3, 3, 4])],
)
def test_cross_entropy_ends_at_logistic_regression(activation, sizes):
    network, x, _ = example(activation, sizes, 300, "duplicate")
    labels = np.random.default_rng(0).integers(max(sizes[-1], 2), size=300)
    path = descent_path(network, x, labels, loss="cross-entropy")

    features = all_features(None, activation, x, True)
    model = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12).fit(features, labels)
    assert path.is_global
    assert path.loss(1) == pytest.approx(log_loss(labels, model.predict_proba(features)), abs=1e-9)
    assert rise(np.array([path.loss(t) for t in np.linspace(0, 1, 300)])) <= 1e-9


def test_cross_entropy_has_a_minimum_only_where_no_class_is_certain():
    network, x, _ = example("relu", [2, 12, 3], 12, "dead")
    soft = np.random.default_rng(0).dirichlet([2, 2, 2], 12)
    smooth, hard = (
        descent_path(network, x, y, loss="cross-entropy") for y in (soft, soft.argmax(1))
    )

    assert smooth.is_global
    assert smooth.loss(1) == pytest.approx(-(soft * np.log(soft)).sum() / 12)
    assert not hard.is_global
    assert "No minimum exists" in hard.reason
    assert hard.loss(1) < 1e-10


def test_separable_classes_are_noticed_on_many_rows():
    network, x, _ = example("square", [2, 6, 1], 200)
    path = descent_path(network, x, x[:, 0] > x[:, 1] ** 2, loss="cross-entropy")

    assert "No minimum exists" in path.reason
    assert path.loss(1) < 1e-10


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": np.ones((8, 3))}, "3 column"),
        ({"y": np.ones(7)}, "8 row"),
        ({"y": np.ones((8, 2))}, "1 output"),
        ({"y": [0, 1, 2, np.nan, 4, 5, 6, 7]}, "row 3"),
        ({"network": example("relu", [2, 9, 9, 1], 8)[0]}, "deep and nonlinear"),
        ({"network": Network([Layer(np.ones((1, 2)), np.zeros(1), "tanh")])}, "has an activation"),
        ({"loss": "hinge"}, "`loss` must be"),
        ({"loss": "cross-entropy", "y": np.arange(8)}, "row 2"),
        ({"bias": False}, "biases that are not 0"),
    ],
)
def test_bad_arguments_are_named(change, cause):
    arguments = dict(zip(("network", "x", "y"), example("relu", [2, 9, 1], 8), strict=True))
    with pytest.raises(InputError, match=cause):
        descent_path(**arguments | change)


def test_t_stays_on_the_path():
    with pytest.raises(InputError, match="from 0 to 1"):
        descent_path(*example("relu", [2, 9, 1], 8))(1.5)


@pytest.fixture
def descend(cli, tmp_path):
    netwright.save(example("relu", [2, 4, 1], 4)[0], tmp_path / "net.onnx")

    def run(text, *options):
        (tmp_path / "data.csv").write_text(text)
        files = (tmp_path / name for name in ("net.onnx", "data.csv"))
        return cli("landscape", "descend", *files, "-o", tmp_path / "best.onnx", *options)

    return run


@pytest.mark.parametrize(
    "text",
    [
        "x1,x2,y\n0,1,2\n1,0.5,3\n2,2,-1\n",
        "y,x2,id,x1\n2,1,7,0\n3,0.5,8,1\n-1,2,9,2\n",
        "Run 4\n\nspeed;Y (m);load;note\n0;2;1;a\n1;3;0,5;b\n\n2;-1;2;c\n",
        ",x0,x1,y\n0,0,1,2\n1,1,0.5,3\n2,2,2,-1\n",
    ],
)
def test_the_command_fits_a_table_however_it_is_saved(descend, tmp_path, text):
    status, output, _ = descend(text, "--target", "y", "--json")

    assert (status, json.loads(output)["is_global"]) == (0, True)
    found = netwright.load(tmp_path / "best.onnx")([[0, 1], [1, 0.5], [2, 2]])
    np.testing.assert_allclose(found[:, 0], [2, 3, -1])


def test_the_command_draws_the_path(descend, tmp_path):
    output = descend("a,b,y\n0,1,2\n1,0,3\n", "--target", "y", "--plot", tmp_path / "p.png")[1]

    assert "global minimum" in output
    assert (tmp_path / "p.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,c\n0,1,2\n", "no column 'y'"),
        ("a,b,y\n0,1,2\n1,nan,3\n", "line 3"),
        ("a,b,y\n0,1,2\n1,2,3\n1,two,3\n", "line 4"),
        ("a,b,y\n0,1,2\n1,,3\n", "line 3"),
        ("a,b,c,y\n0,1,2,3\n", "3 column(s) of numbers are left"),
        ("a,b,y\n", "no rows"),
    ],
)
def test_a_bad_table_gets_its_cause_and_no_file(descend, tmp_path, text, cause):
    status, _, message = descend(text, "--target", "y")

    assert status == 2
    assert cause in message
    assert not (tmp_path / "best.onnx").exists()
