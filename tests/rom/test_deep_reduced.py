"""Deep reduced networks, against exact solutions, interpolation and onnxruntime."""

import pickle

import numpy as np
import onnxruntime
import pytest

import netwright
from netwright import InputError, Layer, Network, UnreachableError, rom
from netwright.network.activations import ACTIVATIONS
from netwright.rom import OutsideRangeWarning, reduce_networks
from netwright.rom.lowrank.bisection import transported
from netwright.rom.queries import Parameters

BOX = Parameters(np.array([0, -0.5]), np.array([0.7, 0.5]), ("t", "m"))
QUERIES = [(0, -0.5), (0.7, 0.5), (0.31, 0.123), (0.013, -0.4)]


def flow(start, t, m):
    """Characteristics of the speed 1 + m·x."""
    return start * np.exp(m * t) + t * np.sinc(1j * m * t / (2 * np.pi)).real * np.exp(m * t / 2)


def front(knots):
    """cos(3x) with a unit jump at 0.1, carried by `flow`."""
    half = knots // 2
    starts = np.append(np.linspace(-2, 0.1, half), np.linspace(0.1, 2, half))
    values = np.cos(3 * starts) + (np.arange(knots) < half)
    return lambda rows: [(flow(starts, rows[:, :1], rows[:, 1:]), np.tile(values, (len(rows), 1)))]


def waves(rows):
    starts = np.linspace(-2, 3, 200)
    values = np.exp(-((starts - 0.5) ** 2) * (9 + 9 * rows[:, 1:])) / 2
    return [(starts + sign * rows[:, :1], values) for sign in (1, -1)]


def shock(rows):
    """Burgers' equation from -tanh(4x): a shock at 0 swallows one knot after another."""
    starts = np.linspace(-2, 2, 120)
    values = -np.tanh(4 * starts) * (1 + rows[:, 1:])
    places = starts + rows[:, :1] * values
    return [(np.where(places * starts > 0, places, 0), values)]


def line(rows):
    return [(rows[:, :1] + [-1, 2], rows[:, 1:] * [1, 3])]


def l2_error(function, frames, jump):
    """By the midpoint rule, on cells that shrink towards the jump."""
    near = np.geomspace(1e-15, 1e-2, 100)
    edges = np.unique(np.concatenate([np.linspace(-1, 1, 401), jump - near, jump + near]))
    x = (edges[1:] + edges[:-1]) / 2
    exact = sum(np.interp(x, places[0], values[0]) for places, values in frames)
    return np.sqrt((function(x)[:, 0] - exact) ** 2 @ np.diff(edges))


@pytest.mark.parametrize("tol", [1e-2, 1e-5])
@pytest.mark.parametrize("curves", [front(100), waves, shock, line], ids=lambda c: c.__name__)
def test_transported_profiles_meet_the_tolerance(curves, tol):
    reduced = transported(curves, BOX, ("x", "u"), tol)

    assert reduced.estimated_error <= tol
    for query in QUERIES:
        frames, jump = curves(np.array([query])), 0 if curves is shock else flow(0.1, *query)
        assert l2_error(reduced.at(query), frames, jump) <= reduced.estimated_error
        assert l2_error(lambda x, q=query: reduced(q, x), frames, jump) <= reduced.estimated_error


def test_depth_grows_as_the_logarithm_at_constant_width():
    coarse, fine = (transported(front(1000), BOX, ("x", "u"), tol) for tol in (2**-6, 2**-16))
    network = fine.at({"t": 0.31, "m": 0.2})

    assert (fine.depth - coarse.depth, fine.width) == (20, coarse.width)
    assert fine.size < fine.full_size / 50
    assert (network.depth, network.width, network.units) == (fine.depth, 1001, fine.full_size)
    assert network.layers[1] is network.layers[3]
    assert {name for layer in network.layers[:-1] for name in np.ravel(layer.activation)} == {
        "relu",
        "step",
    }
    assert l2_error(network, front(1000)(np.array([[0.31, 0.2]])), flow(0.1, 0.31, 0.2)) < 2**-16


def test_onnxruntime_runs_a_transported_profile(tmp_path):
    network = transported(waves, BOX, ("x", "u"), 1e-6).at((0.4, 0.1))
    netwright.save(network, tmp_path / "u.onnx")
    x = np.linspace(-9, 9, 200)[:, None]  # past both ends
    (values,) = onnxruntime.InferenceSession(str(tmp_path / "u.onnx")).run(None, {"input": x})
    exact = sum(np.interp(x, p[0], v[0]) for p, v in waves(np.array([[0.4, 0.1]])))

    assert (network.inputs, network.outputs) == (("x",), ("u",))
    np.testing.assert_allclose(values, exact, atol=1e-6)


def test_a_curve_that_sampling_overlooked_is_refused():
    def curves(rows):
        ((places, values),) = front(100)(rows)
        return [(places, values + (abs(rows[:, :1] - 0.3) < 1e-9) * places**2)]

    with pytest.raises(UnreachableError, match="would miss its tolerance"):
        transported(curves, BOX, ("x", "u"), 1e-3).at((0.3, 0))


@pytest.mark.parametrize(
    "initial", ["x + relu(1 - abs(m - 0.3)/1e-4)*sin(9*x)", "sin(9*x) + exp(-((m - 0.3)/1e-5)^2)*x"]
)
def test_an_equations_network_is_right_or_refused_where_its_data_change_quickly(initial):
    model = rom.build(initial, {"x": (0, 1), "t": (0, 0.1), "m": (0, 1)}, 1e-3, speed="1")

    values = model.at(0.05, 0.6)(model.x[:, None])[:, 0]

    np.testing.assert_allclose(values, model([[0.05, 0.6]])[0], atol=5e-3)
    with pytest.raises(UnreachableError, match="narrower range"):
        model.at(0.05, 0.3)


def member(a, b=0.0, activation="tanh", units=30, dtype=np.float64):
    """Its middle weight has rank 3 across the family, and its middle bias adds one."""
    random = np.random.default_rng(0)
    first, left, right = (random.normal(size=(units, k)) for k in (2, 3, 3))
    middle = left * [1 + a, np.cos(2 * a + b), np.exp(-b)] @ right.T / units
    tables = [
        (first * (1 + a * b), random.normal(size=units), activation),
        (middle, np.sin(a) * random.normal(size=units), activation),
        (random.normal(size=(2, units)), np.array([a, 1.0]), "identity"),
    ]
    extras = {"slope": 0.1, "coefficients": (0.5, 1, -0.1)}
    layers = (Layer(w.astype(dtype), c.astype(dtype), name, **extras) for w, c, name in tables)
    return Network(tuple(layers))


PARAMS = np.random.default_rng(1).random((40, 2))
POINTS = np.random.default_rng(2).normal(size=(50, 2))
LINE = np.linspace(0, 1, 9)


@pytest.fixture(scope="module")
def family():
    return reduce_networks(PARAMS, [member(*row) for row in PARAMS], 1e-8, x=POINTS)


def test_a_family_has_its_ranks_and_predicts_unseen_members(family):
    queries = np.random.default_rng(3).uniform(0.1, 0.9, (20, 2))
    exact = np.array([member(*row)(POINTS) for row in queries])
    gaps = np.linalg.norm(family(queries, POINTS) - exact, axis=(1, 2))
    error = np.mean(gaps / np.linalg.norm(exact, axis=(1, 2)))

    assert [layer.ranks for layer in family.layers] == [(3, 2), (4, 3), (2, 2)]
    assert (family.size, family.full_size, family.depth, family.width) == (7, 60, 2, 30)
    assert error < 1e-4
    assert error / 5 < family.estimated_error < 30 * error
    assert "size 7 of 60" in repr(family)


@pytest.mark.parametrize("kind", ["family", "transported"])
def test_bases_and_cores_give_the_network_and_its_values(kind, family):
    reduced = family if kind == "family" else transported(waves, BOX, ("x", "u"), 1e-3)
    query, x = (0.3, 0.4), POINTS[:, : len(reduced.inputs)]
    network, cores = reduced.at(query), reduced.cores(query)

    for layer, (gamma, c), full in zip(reduced.layers, cores, network.layers, strict=True):
        for basis in (layer.left, layer.right):
            np.testing.assert_allclose(basis.T @ basis, np.eye(basis.shape[1]), atol=1e-13)
            assert not basis.flags.writeable
        np.testing.assert_allclose(layer.left @ gamma @ layer.right.T, full.weight, atol=1e-12)
        np.testing.assert_allclose(layer.left @ c, full.bias, atol=1e-12)
    np.testing.assert_allclose(reduced(query, x), network(x), atol=1e-10)
    np.testing.assert_array_equal(reduced.cores([query] * 2)[1][0][1], cores[1][0])
    copy = pickle.loads(pickle.dumps(reduced))  # noqa: S301
    np.testing.assert_array_equal(copy(query, x), reduced(query, x))


@pytest.mark.parametrize("activation", [*ACTIVATIONS, ((*ACTIVATIONS,) * 5)[:30]], ids=str)
def test_every_activation_reduces(activation):
    reduced = reduce_networks(LINE, [member(a, activation=activation) for a in LINE])

    np.testing.assert_allclose(reduced(0.4, POINTS), reduced.at(0.4)(POINTS), atol=1e-10)
    exact = member(0.4).layers[1].weight
    np.testing.assert_allclose(reduced.at(0.4).layers[1].weight, exact, atol=1e-4)


def test_files_and_named_parameters(tmp_path):
    paths = [tmp_path / f"{k}.onnx" for k in range(len(LINE))]
    for a, path in zip(LINE, paths, strict=True):
        netwright.save(member(a, dtype=np.float32), path)
    reduced = reduce_networks({"a": LINE, "fixed": 0 * LINE}, paths)

    np.testing.assert_allclose(
        reduced({"fixed": 0, "a": 0.4}, POINTS), member(0.4)(POINTS), atol=2e-3
    )
    with pytest.warns(OutsideRangeWarning, match="a is 2") as caught:
        reduced.at((2, 0))
    assert caught[0].filename == __file__


def test_a_family_that_does_not_vary():
    reduced = reduce_networks([0, 1, 2], [member(0.5)] * 3)

    np.testing.assert_allclose(reduced(0.7, POINTS), member(0.5)(POINTS), atol=1e-12)


def test_unrelated_networks_warn():
    weights = np.random.default_rng(0).normal(size=(9, 5, 4))

    with pytest.warns(RuntimeWarning, match="train each from its neighbour"):
        reduce_networks(LINE, [Network((Layer(w, np.zeros(5)),)) for w in weights])


@pytest.mark.parametrize(
    ("params", "last", "options", "message"),
    [
        ([0, 1, 2], member(1, units=20), {}, r"networks\[2\] has sizes 2-20-20-2"),
        ([0, 1, 2], member(1, activation="relu"), {}, "relu units in layer 0"),
        ([0, 1, 2], "missing.onnx", {}, r"networks\[2\]: cannot read"),
        ([0, 1], member(1), {}, "3 networks need"),
        ({"a": [0, 1]}, member(1), {}, "needs 3 numbers"),
        ([0, 1, np.nan], member(1), {}, r"params\[2\] is nan"),
        ([1, 1, 1], member(1), {}, "same for every network"),
        ([0, 1, 2], member(1), {"tol": 0}, "tol"),
        ([0, 1, 2], member(1), {"x": [1, 2, 3]}, r"take \(m, 2\)"),
    ],
)
def test_bad_families_are_refused(params, last, options, message):
    with pytest.raises(InputError, match=message):
        reduce_networks(params, [member(0), member(0.5), last], **options)


def test_other_refusals(family):
    with pytest.raises(InputError, match="must be a list"):
        reduce_networks([0], member(0))
    with pytest.raises(InputError, match="one value of the parameters"):
        family.at(PARAMS)
    with pytest.raises(UnreachableError, match="rounding alone"):
        reduce_networks(LINE, map(member, LINE), 1e-18)
