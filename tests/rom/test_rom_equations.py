"""Models of equations, as functions, deep networks and ONNX, against exact solutions."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from _equations import PROBLEMS, UNIT, WAVY, Problem
from scipy.integrate import solve_ivp

import netwright
from netwright import InputError, UnreachableError, rom
from netwright.numerics.tensor_train import approximate

DATA = Path(__file__).parents[1] / "data"
EXAMPLE = ["--speed", WAVY, "--initial", "step(0.1-x)", "--on", "x=0:1", "--on", "t=0:0.7"]


@cache
def built(name):
    return PROBLEMS[name].build()


def in_runtime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def at(row, x):
        return session.run(None, {"input": np.column_stack([x, np.tile(row, (len(x), 1))])})[0][
            :, 0
        ]

    return at


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.long
def test_a_saved_model_and_its_deep_network_meet_the_tolerance(name, tmp_path):
    problem = PROBLEMS[name]
    rom.save(built(name), tmp_path / "m.nwr")
    model, rows = rom.load(tmp_path / "m.nwr"), problem.queries(4)

    assert model.numbers <= 5000
    for row in rows:
        assert problem.error(lambda x, row=row: model(row, x), row) < problem.tol
    network = model.at(rows[-1, 0], rows[-1, 1:])
    assert problem.error(lambda x: network(x[:, None])[:, 0], rows[-1]) < problem.tol


@pytest.mark.parametrize("name", sorted(set(PROBLEMS) - {"front", "hump and jump"}))
@pytest.mark.long
def test_the_exported_network_meets_the_tolerance(name, tmp_path):
    problem = PROBLEMS[name]
    network = rom.export(built(name), tmp_path / "m.onnx")
    at = in_runtime(tmp_path / "m.onnx")

    assert all((layer.uses("relu") | layer.uses("step")).all() for layer in network.layers[:-1])
    for row in problem.queries(3)[1:]:
        assert problem.error(lambda x, row=row: at(row, x), row) < problem.tol


@pytest.mark.long
@pytest.mark.parametrize(
    "problem",
    [
        Problem(
            "sin(3*x)",
            UNIT | {"m": (0, 0.5)},
            {"speed": "m*x"},
            lambda x, t, m: np.sin(3 * x * np.exp(-m * t)),
        ),
        Problem(
            "0",
            UNIT | {"c": (0, 1)},
            {"speed": "c", "equation": "wave", "velocity": "sin(3*x)"},
            lambda x, t, c: np.sin(3 * x) * t * np.sinc(3 * c * t / np.pi),
            1e-2,
        ),
    ],
    ids=["smooth map", "a wave's speed reaches 0"],
)
def test_smooth_data_export(problem, tmp_path):
    network = rom.export(problem.build(), tmp_path / "m.onnx")

    for row in [*problem.queries(3), [0.7, 0]]:
        points = np.tile([0.0, *row], (200, 1))
        points[:, 0] = np.linspace(0, 1, 200)
        assert np.abs(network(points)[:, 0] - problem.exact(points[:, 0], *row)).max() < problem.tol


@pytest.mark.long
def test_build_predict_and_export_as_commands(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = PROBLEMS["front"].queries(5)
    np.savetxt("p.csv", rows[:, ::-1], delimiter=";", header="M;T", comments="")
    status, out, _ = cli(
        "rom", "build", *EXAMPLE, "--on", "m=-0.5:0.5", "--tol", 1e-2, "-o", "m.nwr", "--json"
    )

    assert (status, json.loads(out)["evidence"]) == (0, "estimated")
    assert cli("rom", "predict", "m.nwr", "p.csv", "-o", "a.npz")[0] == 0
    assert cli("rom", "predict", "m.nwr", "p.csv", "-o", "b.npz", "--points", 11)[0] == 0
    assert cli("rom", "export", "m.nwr", "-o", "m.onnx")[0] == 0
    x, u, at = np.linspace(0, 1, 1024), np.load("a.npz")["u"], in_runtime("m.onnx")
    assert np.abs(u - [PROBLEMS["front"].exact(x, *row) for row in rows]).sum() <= 1
    assert np.abs(u - [at(row, x) for row in rows]).sum() <= 1
    assert np.load("b.npz")["u"][0].tolist() == [1] + [0] * 10  # step(0) is 0
    assert netwright.load("m.onnx").inputs == ("x", "t", "m")
    assert cli("rom", "export", DATA / "version1_mesh.nwr", "-o", "f.onnx")[0] == 0
    fitted = rom.load(DATA / "version1_mesh.nwr")
    np.testing.assert_allclose(in_runtime("f.onnx")([0.4], fitted.x), fitted(0.4), atol=1e-5)


def test_six_parameters():
    def speed(t, x, a, b, c, d, e, f):
        return 1 + a * np.sin(3 * x) + b * np.cos(3 * x) + c * x + d * t + e * x * t + f * x * x

    text = "1+a*sin(3*x)+b*cos(3*x)+c*x+d*t+e*x*t+f*x^2"
    model = rom.build("sin(4*x)", UNIT | dict.fromkeys("abcdef", (-0.1, 0.1)), 1e-3, speed=text)
    x = np.linspace(0, 1, 30)

    for mu in np.random.default_rng(0).uniform(-0.1, 0.1, (5, 6)):
        feet = solve_ivp(speed, (0.6, 0), x, args=tuple(mu), rtol=1e-10, atol=1e-10).y[:, -1]
        assert np.abs(model([0.6, *mu], x) - np.sin(4 * feet)).max() < 1e-3
    assert model.numbers < 20_000


def test_a_train_its_derivative_and_its_integral():
    box = np.array([[0, 2], [1, 1], [-1, 1], [0, 1], [3, 4.0]])
    train = approximate(lambda p: np.sin(p @ [2, 1, 1, -1, 0.5]), box, 1e-10)
    points = np.random.default_rng(0).uniform(*box.T, (100, 5))
    phases = points @ [2, 1, 1, -1, 0.5]

    assert max(len(core) for core in train.cores) == 2
    np.testing.assert_allclose(train(points), np.sin(phases), atol=1e-10)
    np.testing.assert_allclose(train.derivative()(points), 2 * np.cos(phases), atol=1e-7)
    ends = train.antiderivative().along(np.array([0.0, 2.0]), points[:, 1:])
    start = phases - 2 * points[:, 0]
    np.testing.assert_allclose(
        np.diff(ends)[:, 0], (np.cos(start) - np.cos(start + 4)) / 2, atol=1e-9
    )


@pytest.mark.parametrize("name", ["conserved", "struck wave", "shock forms"])
def test_files_of_version_1_open(name):
    problem, model = PROBLEMS[name], rom.load(DATA / f"version1_{name.replace(' ', '_')}.nwr")
    x, row = np.linspace(0, 1, 50), problem.queries(3)[-1]

    np.testing.assert_allclose(model(row, x), problem.exact(x, *row), atol=3e-3)


def test_queries_in_any_form_and_out_of_range():
    model, x = built("conserved"), np.array([[0.9, 0.1], [0.1, 0.55]])
    exact = PROBLEMS["conserved"].exact(x, 0.5, 0.4)

    np.testing.assert_allclose(model({"m": 0.4, "t": 0.5}, x), exact, atol=1e-3)
    np.testing.assert_allclose(
        model.at(0.5, {"m": 0.4})(x.reshape(4, 1)), exact.reshape(4, 1), atol=1e-3
    )
    with pytest.warns(rom.OutsideRangeWarning, match="m is 2"):
        model([0.5, 2])
    with pytest.warns(rom.OutsideRangeWarning, match="x reaches"):
        model([0.5, 0.5], [1.5])


@pytest.mark.parametrize(
    ("initial", "domain", "options", "error", "cause"),
    [
        ("x", UNIT, {"speed": "1/(x-0.5)"}, InputError, "speed.*undefined at x=0.5"),
        ("x", UNIT, {"speed": "1+sqrt(x+0.1)^5"}, InputError, "characteristics reach"),
        ("log(x+0.1)", UNIT, {"speed": 1}, InputError, "characteristics reach x from -0.7"),
        ("x", {"x": (0, 1)}, {"speed": 1}, InputError, "t has no range"),
        ("x", {"t": (0, 1)}, {"speed": 1}, InputError, "x has no range"),
        ("x", UNIT, {}, InputError, "needs a speed"),
        ("x", UNIT, {"speed": "k"}, InputError, "k has no range"),
        ("x*t", UNIT, {"speed": 1}, InputError, "depends on t"),
        ("x", UNIT, {"speed": "1+step(x)"}, InputError, "only the initial data"),
        ("x", UNIT, {"speed": "1+x", "equation": "wave"}, InputError, "reflect"),
        ("x", UNIT, {"speed": 1, "velocity": 1}, InputError, "only the wave"),
        ("x", UNIT, {"speed": 1, "equation": "burgers"}, InputError, "no speed"),
        ("step(x-a)-step(x)", UNIT | {"a": (-1, 1)}, {"speed": 1}, UnreachableError, "cross"),
        ("x", UNIT, {"speed": "-9*x^2"}, UnreachableError, "cannot be followed"),
        ("-2*x", UNIT, {"equation": "burgers"}, UnreachableError, "infinitely far"),
    ],
)
def test_refusals_name_their_cause(initial, domain, options, error, cause):
    with pytest.raises(error, match=cause):
        rom.build(initial, domain, 1e-3, **options)


def test_a_tolerance_out_of_reach_leaves_no_file(cli, tmp_path):
    arguments = [*EXAMPLE, "--on", "m=0:0.5", "--tol", 1e-10, "-o", tmp_path / "m.nwr"]
    status, _, err = cli("rom", "build", *arguments)

    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert "the path of a jump" in err


def test_the_network_takes_the_models_side_of_a_jump(tmp_path):
    network, x = rom.export(built("wave"), tmp_path / "m.onnx"), np.linspace(-1, 1, 9)

    for row in ([1, 1], [0.5, 0.5], [0, 0.3]):
        points = np.column_stack([x, np.tile(row, (9, 1))])
        np.testing.assert_allclose(network(points)[:, 0], built("wave")(row, x), atol=1e-9)


def test_a_forward_map_out_of_reach_is_named(monkeypatch):
    model = rom.build("sin(x)", UNIT, 1e-6, speed="1+sin(3*x)/2")
    monkeypatch.setattr("netwright.numerics.tensor_train._MOST_DEGREE", 1)
    monkeypatch.setattr("netwright.rom.equations.advection.shift_accuracy", lambda *_: 1e-14)

    with pytest.raises(UnreachableError, match="the map from time 0"):
        model.at(0.5)
