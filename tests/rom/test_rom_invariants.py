"""Predictions keep the bounds and totals that the snapshots show, and no others."""

from copy import copy

import numpy as np
import pytest
from _transport import CASES, relative_error
from scipy.optimize import minimize
from scipy.special import erf

from netwright import rom
from netwright.rom.fitting.invariants import Invariants
from netwright.rom.fitting.parts import PodModes
from netwright.rom.regression.kernels import Kernel, Regressor

EDGES = np.linspace(0, 1, 49)
X = (EDGES[1:] + EDGES[:-1]) / 2
TRAIN = np.array([(t, m) for m in np.linspace(1, 2, 4) for t in np.linspace(0, 1, 7)])
TEST = np.random.default_rng(0).uniform([0, 1], [1, 2], (12, 2))


def slug(params, height=lambda m: 1):
    """The cell averages of a box that moves and keeps its length."""
    t, m = np.transpose(params)[..., None]
    start = 0.1 + 0.2 * m * t**2
    return height(m) * np.diff(np.clip(EDGES, start, start + 0.3)) / np.diff(EDGES)


def invariants_of(u, params=TRAIN):
    points = (params - params.min(0)) / np.ptp(params, 0)
    rule, u = np.full(u.shape[1], 1 / u.shape[1]), u[:, None]
    units = np.array([[0.0], [1.0]])
    return Invariants.of(points, np.stack([u.min(2), u.max(2)]), [(rule, u @ rule)], units)


@pytest.fixture(scope="module")
def model():
    return rom.fit(EDGES, TRAIN, 300 + 50 * slug(TRAIN))


def test_bounds_and_the_total_are_kept_also_after_saving(model, tmp_path):
    rom.save(model, tmp_path / "m.nwr")
    u = rom.load(tmp_path / "m.nwr")(TEST)

    np.testing.assert_array_equal(u, model(TEST))
    np.testing.assert_allclose(u.mean(1), 315, rtol=1e-12)
    for values in (u, model(TEST, np.linspace(-1, 2, 301))):
        assert 300 <= values.min() < values.max() <= 350 + 1e-11


@pytest.mark.parametrize("x", [None, np.linspace(0, 1, 31)])
def test_the_jacobian_is_that_of_the_projection(model, x):
    """Three random modes stand in for the fit, so that the projection has much to do."""
    rng, crude = np.random.default_rng(2), copy(model)
    crude._parts = (PodModes(rng.normal(0.2, 0.4, (4, 1, 48)), model._grid),)
    crude._regressor = Regressor(
        rng.random((5, 2)), rng.normal(size=(5, 3)), (Kernel("gaussian", (0, 0), (0, 0)),) * 3
    )
    steps = [(crude(TEST + h, x) - crude(TEST - h, x)) / 2e-6 for h in 1e-6 * np.eye(2)]

    assert 0.1 < np.isin(crude(TEST, x).round(6), [300, 350]).mean() < 0.9
    assert relative_error(crude.jacobian(TEST, x), np.stack(steps, -1)) < 1e-6


def test_the_projection_is_the_nearest_field_with_those_properties():
    rng, found = np.random.default_rng(1), invariants_of(slug(TRAIN))
    for u in rng.normal(0.3, [[0.1], [1], [30]], (3, 48)):
        nearest = minimize(
            lambda v, u=u: (((v - u) ** 2).sum() / 1e3, (v - u) / 500),
            np.full(48, 0.3),
            jac=True,
            bounds=[(0, 1)] * 48,
            constraints={"type": "eq", "fun": lambda v: v.mean() - 0.3},
            tol=1e-15,
        )
        projected = found.applied(u[None, None].copy(), np.full((1, 2), 0.5))

        np.testing.assert_allclose(projected.ravel(), nearest.x, atol=1e-4)


@pytest.mark.parametrize(
    ("height", "tolerance"), [(lambda m: m, 1e-12), (lambda m: m * m, 1e-12), (np.exp, 1e-2)]
)
def test_a_total_may_depend_on_the_parameters_but_not_on_time(height, tolerance):
    params = np.array([(t, m) for m in np.linspace(1, 2, 6) for t in np.linspace(0, 1, 5)])
    (total,) = invariants_of(slug(params, height), params).totals
    points = TEST - [0, 1]

    np.testing.assert_allclose(total(points), 0.3 * height(TEST[:, 1]), rtol=tolerance)
    np.testing.assert_allclose(total(points * [0, 1]), total(points), rtol=1e-12)


def test_a_steady_inflow_is_kept_and_a_decay_is_no_total():
    t, m = TRAIN.T[..., None]
    (inflow,) = invariants_of(np.diff(np.minimum(EDGES, 0.4 * m * t)) * 48).totals

    np.testing.assert_allclose(inflow(TEST - [0, 1]), 0.4 * TEST.prod(1), rtol=1e-12)
    assert not invariants_of(slug(TRAIN) * np.exp(-m * t)).totals


def test_the_highest_trajectory_sets_no_bound():
    assert invariants_of(slug(TRAIN, lambda m: m)).bounds[1, 0] > 1e80


def test_a_bound_gives_way_outside_the_range_where_a_parameter_moves_it():
    def hump(params):
        return (params[:, 1:] / 2) * np.sin(np.pi * X) * np.exp(-params[:, :1])

    model, beyond = rom.fit(X, TRAIN, hump(TRAIN)), np.array([[0, 2.1]])
    with pytest.warns(rom.OutsideRangeWarning):
        assert model(beyond).max() == pytest.approx(hump(beyond).max(), rel=1e-2)


def test_a_peak_that_no_snapshot_catches_is_not_cut():
    def pulse(t):
        return 3 * np.diff(erf((EDGES - 0.25 - t[:, None]) / 0.08))

    times, between = np.arange(12) / 24, (np.arange(11) + 0.25) / 24
    model = rom.fit(EDGES, times, pulse(times))

    assert pulse(between).max() > 1.01 * pulse(times).max()
    assert model(between).max() == pytest.approx(pulse(between).max(), rel=5e-3)


@pytest.mark.long
def test_an_exact_total_outlasts_an_estimate_that_reads_low():
    case = CASES["Sod"](nx=200, trajectories=14, times=8)
    u = rom.fit(case.x, case.params, case.u, values="cells")(case.test_params)

    np.testing.assert_allclose(u.mean(1), case.test_u.mean(1), rtol=1e-6)
