"""Models fitted to small sets of snapshots, against exact solutions at unseen parameters."""

import runpy

import numpy as np
import pytest
from _transport import CASES, pod_rbf, relative_error

from netwright import InputError, UnreachableError, rom

X = np.linspace(0, 1, 101)
TRAIN = np.array([(t, c) for c in np.linspace(0.6, 1, 5) for t in np.linspace(0, 0.5, 7)])
TEST = np.random.default_rng(0).uniform([0, 0.6], [0.5, 1], (20, 2))


def pulse(params, x=X):
    t, c = np.transpose(params)[..., None]
    return (1 + t) * np.exp(-(((x - 0.25 - c * t) / 0.05) ** 2))


@pytest.fixture(scope="module")
def model():
    return rom.fit(X, TRAIN, pulse(TRAIN))


def fitted(case):
    return rom.fit(case.x, case.params, case.u, values=case.values, periodic=case.periodic)


@pytest.mark.parametrize(
    ("name", "sizes", "method", "frames", "error"),
    [
        ("three waves", {"nx": 128, "trajectories": 10, "times": 9}, "transport", 3, 3e-3),
        ("periodic crossing", {"nx": 128, "trajectories": 12, "times": 10}, "transport", 2, 3e-3),
        ("Sod", {"nx": 200, "trajectories": 14, "times": 6}, "rearrangement", 1, 6e-3),
        ("standing shock", {"nx": 64, "trajectories": 12, "times": 6}, "interpolation", 1, 1e-4),
        ("uneven", {"trajectories": 8, "times": 7}, None, 1, 3e-3),
        ("steady", {"samples": 40}, None, 1, 3e-3),
        ("periodic 2-D", {"nx": 40, "ny": 32, "trajectories": 7, "times": 7}, "transport", 1, 1e-2),
    ],
)
@pytest.mark.long
def test_unseen_parameters(name, sizes, method, frames, error):
    case = CASES[name](**sizes)
    model = fitted(case)
    found = relative_error(model(case.test_params), case.test_u)

    assert (model.method, model.frames) == (method or model.method, frames)
    assert found < min(error, relative_error(pod_rbf(case), case.test_u))
    assert found / 3 < model.estimated_error < 3 * found


@pytest.mark.parametrize(("name", "error"), [("KdV", 1e-3), ("Burgers", 2e-3), ("airfoil", 5e-3)])
@pytest.mark.long
def test_published_simulations(shared, name, error):
    case = CASES[name]()

    assert relative_error(fitted(case)(case.test_params), case.test_u) < error


@pytest.mark.long
def test_any_points_and_derivatives(model):
    x = np.random.default_rng(1).uniform(0, 1, 50)
    slopes = [(pulse(TEST + h, x) - pulse(TEST - h, x)) / 2e-6 for h in 1e-6 * np.eye(2)]
    own = [(model(TEST + h, x) - model(TEST - h, x)) / 2e-5 for h in 1e-5 * np.eye(2)]

    assert relative_error(model(TEST, x), pulse(TEST, x)) < 1e-3
    assert relative_error(model.jacobian(TEST, x), np.stack(slopes, -1)) < 3e-2
    assert relative_error(model.jacobian(TEST, x), np.stack(own, -1)) < 3e-3
    assert model(TEST[0]).shape == (101,)
    assert model.jacobian(TEST[0], 0.3).shape == (2,)
    assert model(TEST[:0]).shape == (0, 101)
    assert model.pod_error > 100 * model.estimated_error


def test_units_offsets_and_order_have_no_say(model):
    order, scale, shift = (
        np.random.default_rng(2).permutation(len(TRAIN)),
        [3600, 1e-6],
        [1e4, 1e-5],
    )
    u = 300 + 1e-3 * pulse(TRAIN)[order, ::-1]
    other = rom.fit(5e3 + 2e3 * X[::-1], TRAIN[order] * scale + shift, u)

    assert other.coefficients == model.coefficients
    found = (other(TEST * scale + shift)[:, ::-1] - 300) / 1e-3
    assert relative_error(found, pulse(TEST)) < 3 * model.estimated_error


def test_fields_share_their_maps_and_come_back_as_given():
    def fields(params):
        return {"density": 1 + pulse(params), "pressure": 1e5 * (2 - pulse(params) ** 2)}

    named = rom.fit(X, {"t": TRAIN[:, 0], "c": TRAIN[:, 1]}, fields(TRAIN))
    stacked = rom.fit(X, TRAIN, np.stack([pulse(TRAIN), -2 * pulse(TRAIN)], -1))

    for name, field in named({"c": TEST[:, 1], "t": TEST[:, 0]}).items():
        assert relative_error(field, fields(TEST)[name]) < 1e-3
    assert relative_error(stacked(TEST), np.stack([pulse(TEST), -2 * pulse(TEST)], -1)) < 1e-3


def test_one_trajectory_with_a_constant_parameter():
    params = np.column_stack([np.linspace(0, 0.5, 9), np.full(9, 0.8)])
    model = rom.fit(X, params, pulse(params))

    assert relative_error(model([[0.21, 0.8]]), pulse([[0.21, 0.8]])) < 1e-3
    with pytest.warns(rom.OutsideRangeWarning, match="column 2 is 0.9"):
        model([[0.21, 0.9]])


def test_noise_is_averaged_out_but_counts_in_the_estimate():
    x = np.linspace(0, 1, 400)
    noisy = pulse(TRAIN, x) + 0.02 * np.random.default_rng(3).normal(size=(len(TRAIN), 400))
    model = rom.fit(x, TRAIN, noisy)
    error = relative_error(model(TEST), pulse(TEST, x))

    assert error < relative_error(noisy, pulse(TRAIN, x)) / 4
    assert model.estimated_error == pytest.approx(relative_error(pulse(TRAIN, x), noisy), rel=0.2)


@pytest.mark.parametrize("kind", ["zero", "constant", "fixed", "random"])
@pytest.mark.parametrize("shape", [(5,), (40,), (6, 5)])
def test_data_without_transport(kind, shape):
    rng, params = np.random.default_rng(4), np.arange(5.0)
    u = {"zero": 0, "constant": 7, "fixed": rng.random(shape), "random": rng.random((5, *shape))}[
        kind
    ]
    u, axes = u * np.ones((5, *shape)), tuple(np.arange(float(n)) for n in shape)
    model = rom.fit(axes if len(axes) > 1 else axes[0], params, u, periodic=shape == (40,))

    assert np.abs(model(params) - u).max() < (1.5 if kind == "random" else 1e-9)
    assert (model.estimated_error > 0.05) == (kind == "random")


def test_a_tolerance_buys_a_smaller_model_or_a_refusal(model):
    small = rom.fit(X, TRAIN, pulse(TRAIN), tol=0.2)

    assert small.coefficients < model.coefficients
    assert relative_error(small(TEST), pulse(TEST)) < 0.2
    with pytest.raises(UnreachableError, match="least estimated error is"):
        rom.fit(X, TRAIN[:7, 0], pulse(TRAIN[:7]), tol=1e-12)


def test_a_step_that_only_shifts_takes_one_coefficient():
    x = (np.arange(100) + 0.5) / 100
    params = np.array([(t, m) for m in np.linspace(0, 0.5, 4) for t in np.linspace(0, 0.5, 8)])
    fronts = 0.2 + params[:, :1] * (1 + params[:, 1:])

    model = rom.fit(x, params, np.clip(100 * (fronts - x) + 0.5, 0, 1), values="cells")

    assert model.coefficients == 1
    assert model.estimated_error < 2e-4


@pytest.mark.long
def test_cell_averages_from_a_solver_do_no_worse_than_points(shared):
    solvers = runpy.run_path(str(shared / "cases" / "solvers.py"))
    case = solvers["dam"]()
    cells, points = (
        rom.fit(case.x, case.params, case.u, values=values)(case.test_params)
        for values in ("cells", "points")
    )

    assert solvers["error"](cells, case) <= solvers["error"](points, case) < 0.00435
    np.testing.assert_allclose(cells[:, 0].sum(1), case.test_u[:, 0].sum(1), rtol=1e-10)


@pytest.mark.parametrize(
    ("params", "x", "cause"),
    [
        (np.ones((3, 3)), None, r"takes \(n, 2\)"),
        ([[0.1, 0.7], [np.nan, 0.7]], None, r"params\[1, 0\] is nan"),
        ([["a", "b"]], None, "real numbers"),
        ([[0.1, 0.7]], [np.inf], r"x\[0\] is inf"),
    ],
)
def test_bad_queries(model, params, x, cause):
    with pytest.raises(InputError, match=cause):
        model(params, x)


@pytest.mark.parametrize(
    ("option", "cause"),
    [({"seed": -1}, "`seed`"), ({"values": "nodes"}, "'cells'"), ({"progress": 1}, "`progress`")],
)
def test_bad_options(option, cause):
    with pytest.raises(InputError, match=cause):
        rom.fit(None, np.arange(6.0), np.arange(6.0) ** 2, **option)


@pytest.mark.parametrize("lengths", [(5,), (6,), (5, 7), (6, 8)], ids=str)
def test_a_model_keeps_its_grid_when_the_caller_changes_it(lengths, tmp_path):
    """Axes with one more entry than the values are the cells' edges."""
    axes, t = tuple(np.linspace(0, 1, n) for n in lengths), np.linspace(1, 2, 9)
    shape = np.random.default_rng(0).random((5, 7)[: len(axes)])
    model = rom.fit(axes if len(axes) > 1 else axes[0], t, np.multiply.outer(t, shape))
    rom.save(model, before := tmp_path / "before.nwr")
    for axis in axes:
        axis *= 1000
    rom.save(model, after := tmp_path / "after.nwr")
    assert before.read_bytes() == after.read_bytes()
