"""Fitted models against a spline, and their estimates against errors at unseen parameters."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from _transport import lettered
from scipy.interpolate import make_interp_spline
from scipy.io import loadmat
from scipy.stats import spearmanr

from netwright import rom
from netwright.rom.regression.holdout import Holdout
from netwright.rom.regression.interpolation import Table
from netwright.rom.regression.spline_misses import spline_misses

X = np.linspace(0, 1, 60)
BETWEEN = np.random.default_rng(0).random(300)


def errors(predicted, truth):
    gaps, truth = (np.reshape(u, (len(truth), -1)) for u in (predicted - truth, truth))
    return np.linalg.norm(gaps, axis=1) / np.linalg.norm(truth, axis=1)


def random_waves(t, frequencies):
    phases = np.random.default_rng(1).uniform(0, 2 * np.pi, len(frequencies))
    return np.cos(np.outer(t, frequencies) + phases)


def burst(t):
    """Nothing moves, and the shape changes quickly near t = 0.7."""
    t = np.reshape(t, (-1, 1))
    return 2 + np.cos(3 * X) * t + np.sin(5 * X) * np.tanh((t - 0.7) / 0.06)


@pytest.fixture(scope="module")
def model():
    return rom.fit(X, np.linspace(0, 1, 21), burst(np.linspace(0, 1, 21)))


@pytest.mark.parametrize("spacing", ["even", "random"])
@pytest.mark.parametrize(
    "signal",
    [
        lambda t: random_waves(t, np.linspace(1, 8, 50)),
        lambda t: random_waves(t, np.linspace(1, 45, 50)),
        lambda t: random_waves(t, np.linspace(1, 2000, 200)),
        lambda t: (
            random_waves(t, np.linspace(1, 8, 50)) + 1e-4 * np.sin(np.outer(t, range(50)) ** 3)
        ),
        lambda t: np.abs(t[:, None] - np.linspace(0, 1, 200)),
        lambda t: 1.0 * (t[:, None] > np.linspace(0, 1, 200)),
    ],
    ids=["smooth", "fast", "noise", "faint noise", "kinks", "jumps"],
)
def test_the_misses_of_a_spline_have_the_size_of_its_error(signal, spacing):
    jitter = np.random.default_rng(2).uniform(-0.012, 0.012, 28) * (spacing == "random")
    knots = np.linspace(0, 1, 30) + np.pad(jitter, 1)
    points, values = knots[:, None], signal(knots)
    error = np.linalg.norm(make_interp_spline(knots, values)(BETWEEN) - signal(BETWEEN), axis=1)
    holdout = Holdout.of(points, 0)

    misses = spline_misses(points, values, Table.of(points, values), holdout).total

    assert 0.5 < error.mean() / (np.linalg.norm(misses, axis=1) @ holdout.shares) < 2


@pytest.mark.long
def test_a_rich_set_gets_every_mode_that_the_spline_needs():
    times, frequencies = np.linspace(0, 1, 70), np.linspace(1, 110, 90)

    def waves(t):
        return np.random.default_rng(3).permutation(random_waves(t, frequencies).T).T

    nodes = np.random.default_rng(4).random((90, 3))
    found = rom.fit(nodes, times, waves(times))
    spline = errors(make_interp_spline(times, waves(times))(BETWEEN), waves(BETWEEN)).mean()

    assert found.coefficients > 35
    assert errors(found(BETWEEN), waves(BETWEEN)).mean() < 1.1 * spline
    assert 0.5 < spline / found._errors.spline < 2


@pytest.mark.long
def test_four_snapshots_without_motion_are_interpolated():
    """The temperature in a plate, by the conductivity of an inclusion and the flux at an edge."""
    folder = Path(pytest.importorskip("smithers").__file__).parent / "dataset/datasets/termal"
    nodes, params, u = (np.load(folder / f"{k}.npy") for k in ("coords", "params", "snapshots"))

    assert rom.fit(nodes.T, params[[0, 1, 2, 5]], u[[0, 1, 2, 5]]).method == "interpolation"


def test_the_local_estimate_follows_the_error(model):
    local, true = model.error_at(BETWEEN), errors(model(BETWEEN), burst(BETWEEN))

    assert spearmanr(local, true).statistic > 0.7
    assert local.mean() == pytest.approx(model.estimated_error, rel=0.3)
    assert 0.25 < true.mean() / model.estimated_error < 2  # one sharp event reads high
    assert model.error_at(0.675) > 10 * model.error_at(0.225)
    assert model.error_at(0.675) > 3 * model.error_at(0.7)


def test_the_local_estimate_grows_in_a_gap():
    times = np.delete(np.linspace(0, 1, 31), range(13, 18))
    found = rom.fit(X, times, 2 + random_waves(times, 10 * X))

    assert found.error_at(0.5) > 5 * found.error_at([0.25, 0.75]).max()


@pytest.mark.parametrize(
    "params",
    [
        [(t, c) for c in (0, 0.1, 0.2, 0.3, 0.7, 0.8, 0.9, 1) for t in np.linspace(0, 1, 8)],
        [p for p in np.random.default_rng(0).random((120, 2)) if np.hypot(*(p - 0.5)) > 0.27],
    ],
    ids=["between runs", "among scattered samples"],
)
@pytest.mark.long
def test_the_local_estimate_grows_in_a_gap_in_two_parameters(params):
    def field(params):
        t, c = np.transpose(params)[..., None]
        return 2 + np.cos(3 * X + 2 * t) * np.sin((7 + 9 * X) * c)

    found, queries = rom.fit(X, np.array(params), field(params)), [[0.5, 0.5], [0.5, 0.15]]
    local, true = found.error_at(queries), errors(found(queries), field(queries))

    assert local[0] > 10 * local[1]
    assert 1 / 3 < local[0] / true[0] < 3


@pytest.mark.parametrize("has_map", [True, False])
def test_the_local_estimate_grows_outside_and_survives_a_file(model, has_map, tmp_path):
    rom.save(model, tmp_path / "a.nwr")
    loaded, outward = rom.load(tmp_path / "a.nwr"), np.geomspace(1e-3, 1e4, 30)
    assert np.array_equal(loaded.error_at(BETWEEN), model.error_at(BETWEEN))
    if not has_map:
        loaded._errors = replace(loaded._errors, local=None)

    for side in (-outward, 1 + outward):
        assert (np.diff(loaded.error_at(side)) > 0).all()
    assert loaded.error_at(1.5) > 10 * model.estimated_error


@pytest.mark.parametrize(
    ("x", "shape"),
    [
        (np.arange(2.0), (2,)),
        (np.random.default_rng(0).random((9, 2)), (9,)),
        ((np.arange(6.0), np.arange(7.0), np.arange(8.0)), (6, 7, 8)),
    ],
)
@pytest.mark.parametrize(
    "params",
    [
        np.array([[0.0], [0.3], [0.3], [0.8], [1.0]]),
        np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]),
        np.array([(t, t * t, 1 - t) for t in np.linspace(0, 1, 6)]),
        np.array([(t * m, m) for m in (1, 1.4, 2) for t in np.linspace(0, 1, 5)]),
    ],
    ids=["repeated", "corners", "on a curve", "own times"],
)
@pytest.mark.long
def test_affine_data_are_met_on_any_space_from_any_samples(x, shape, params):
    slopes = np.random.default_rng(5).normal(size=(params.shape[1], *shape))
    found, middle = rom.fit(x, params, 9 + np.tensordot(params, slopes, 1)), params.mean(0)[None]

    np.testing.assert_allclose(found(middle), 9 + np.tensordot(middle, slopes, 1), atol=0.02)
    assert np.isfinite(found.error_at(middle)).all()


def test_the_parts_of_a_complex_field_have_one_relative_error(model):
    def field(t):
        return burst(t) + 1e-6j * random_waves(t, 2000 * X)

    found = rom.fit(X, np.linspace(0, 1, 21), field(np.linspace(0, 1, 21)))

    assert found.estimated_error == pytest.approx(model.estimated_error, rel=0.1)


@pytest.mark.long
@pytest.mark.parametrize("name", ["pinns_ks", "pinns_nls", "pysindy_burgers", "pysindy_kdv"])
def test_published_runs_are_never_behind_a_spline(shared, name):
    data = loadmat(shared / "public" / "snapshots" / f"{name}.mat")
    t, u = (data["tt"], data["uu"]) if "tt" in data else (data["t"], data["usol"].real)
    t, u, seen = t.ravel(), u.T, np.arange(0, t.size, 5)
    rest = np.setdiff1d(np.arange(seen[-1]), seen)

    found = rom.fit(data["x"].ravel(), t[seen], u[seen])
    error = errors(found(t[rest]), u[rest]).mean()

    assert error < 1.1 * errors(make_interp_spline(t[seen], u[seen])(t[rest]), u[rest]).mean()
    assert 0.5 < error / found.estimated_error < 2


@pytest.mark.long
def test_cell_averages_of_a_finite_volume_solver_do_as_well_as_points(shared):
    case = runpy.run_path(str(shared / "cases" / "solvers.py"))["buckley"]()
    cells, points = (rom.fit(case.x, case.params, case.u, values=v) for v in ("cells", "points"))
    own, other = (errors(m(case.test_params), case.test_u).mean() for m in (cells, points))

    assert own <= other < 0.0045
    assert 0.5 < own / cells.estimated_error < 2


@pytest.mark.long
@pytest.mark.usefixtures("shared")
def test_the_estimate_counts_the_first_and_the_last_interval_of_time():
    case = lettered("A", seed=4)
    found = rom.fit(case.x, case.params, case.u, values="cells")

    assert 0.5 < errors(found(case.test_params), case.test_u).mean() / found.estimated_error < 2


@pytest.mark.long
def test_six_times_show_no_order_of_convergence(shared):
    case = runpy.run_path(str(shared / "cases" / "solvers.py"))["cloud"]()
    found = rom.fit(case.x, case.params, case.u)

    assert 0.5 < errors(found(case.test_params), case.test_u).mean() / found.estimated_error < 2
