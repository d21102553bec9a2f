"""The closed forms of the regression against solving again from scratch."""

import itertools

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator, make_interp_spline

from netwright.rom.regression.holdout import Holdout
from netwright.rom.regression.interpolation import Interpolant
from netwright.rom.regression.kernels import FAMILIES, Ensemble, Kernel, Regressor
from netwright.rom.regression.spline_misses import least_ratios
from netwright.rom.regression.tuning import Spectrum, Tuner


@pytest.mark.parametrize("family", FAMILIES)
def test_kernel_gradients(family):
    rng = np.random.default_rng(0)
    kernel, a, b = Kernel(family, (-1, 2), (3, 0)), rng.uniform(-0.2, 1, (5, 2)), rng.random((7, 2))
    slopes = [(kernel(a + h, b) - kernel(a - h, b)) / 2e-6 for h in 1e-6 * np.eye(2)]

    np.testing.assert_allclose(kernel.gradient(a, b), np.stack(slopes, 1), atol=1e-7)


@pytest.mark.parametrize("centres", [40, 15])
def test_leaving_out_equals_fitting_without(centres):
    rng = np.random.default_rng(1)
    kernel, points, data = (
        Kernel("matern3", (-3, -3), (0, 0)),
        rng.random((40, 2)),
        rng.random((40, 2)),
    )
    cross = kernel(points, points[:centres])
    matrix = cross @ np.linalg.solve(cross[:centres], cross.T) + 1e-3 * np.eye(40)
    out, kept = np.arange(5, 11), np.r_[:5, 11:40]
    weights = np.linalg.solve(matrix[np.ix_(kept, kept)], matrix[np.ix_(kept, out)])
    variances = matrix[np.ix_(out, out)] - matrix[np.ix_(out, kept)] @ weights

    misses, deviations = Spectrum.of(kernel, points, points[:centres]).left_out(data, 1e-3, [out])

    np.testing.assert_allclose(misses[out], data[out] - weights.T @ data[kept], atol=1e-8)
    np.testing.assert_allclose(deviations[out] ** 2, variances.diagonal(), rtol=1e-6)


def test_whole_trajectories_are_held_out_and_errors_between_times_show():
    t, mu = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 7), np.linspace(0, 1, 12)))
    points, queries = np.column_stack([t, mu]), np.random.default_rng(0).random((200, 2))
    data, exact = (np.abs(p[:, :1] - 0.45) + 0.1 * p[:, 1:] - 0.34 for p in (points, queries))
    tuner, holdout = Tuner(points), Holdout.of(points, 0)
    settings = tuner.settings(data, search=True)
    error = np.abs(tuner.regressor(data, settings)(queries) - exact).mean()

    assert all(len(rows) == 7 and np.ptp(mu[rows]) == 0 for rows in holdout.groups)
    assert error / 3 < np.abs(holdout.misses(tuner, data, settings).total).mean() < 3 * error


@pytest.mark.parametrize("family", ["gaussian", "multiquadric", "matern5"])
def test_a_kernel_that_is_too_smooth_for_the_data_does_not_flatter_itself(family):
    """A solver's ripples change from one snapshot to the next as noise does."""
    rng = np.random.default_rng(0)
    t, mu = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 12), np.linspace(0, 1, 6)))
    points, queries = np.column_stack([t, mu]), rng.random((300, 2))
    data, exact = (
        (p.prod(1, keepdims=True) - 0.25) * np.eye(1, 10) + 1e-3 * rng.normal(size=(len(p), 10))
        for p in (points, queries)
    )
    tuner, holdout = Tuner(points), Holdout.of(points, 0)
    settings = [(Kernel(family, (0, 0), (0, 0)), 1e-8)] * 10
    error = np.linalg.norm(tuner.regressor(data, settings)(queries) - exact, axis=1).mean()

    least = least_ratios(points, data, holdout, 1.4)
    misses = holdout.misses(tuner, data, settings, least).total

    assert 0.5 < error / (np.linalg.norm(misses, axis=1) @ holdout.shares) < 2


def test_a_row_beside_an_end_stands_for_the_queries_up_to_that_end():
    holdout = Holdout.of(np.linspace(0, 1, 11)[:, None], 0)

    np.testing.assert_allclose(
        holdout.weights[1].sum(1) * holdout.shares, [0.15, *[0.1] * 7, 0.15], atol=0.01
    )


def test_an_ensemble_is_the_mean_of_its_members_also_after_packing():
    rng = np.random.default_rng(4)
    centres, queries = rng.random((2, 6, 2))
    one, other = (
        Regressor(centres, rng.normal(size=(6, 3)), (Kernel(family, (0, 1), (2, 0)),) * 3)
        for family in ("gaussian", "matern3")
    )
    mean = Ensemble.unpacked(Ensemble.of([one, other], np.array([0.25, 0.75])).packed(), 2)
    slopes = [(mean(queries + h) - mean(queries - h)) / 2e-6 for h in 1e-6 * np.eye(2)]

    np.testing.assert_allclose(mean(queries), (one(queries) + 3 * other(queries)) / 4)
    np.testing.assert_allclose(mean.leading(2)(queries), mean(queries)[:, :2])
    np.testing.assert_allclose(mean.gradient(queries), np.stack(slopes, 1), atol=1e-7)
    for members in ((), (one, other.leading(2))):
        with pytest.raises(ValueError, match="ensemble"):
            Ensemble.unpacked(Ensemble(members).packed(), 2)


def wavy(points):
    return np.column_stack([np.sin(4 * points[:, 0] + points[:, 1:].sum(1)), points.prod(1)])


def samples(kind):
    rng, times = np.random.default_rng(2), np.linspace(0, 1, 12)
    sites = np.vstack([[[0, 0], [0, 1], [1, 0], [1, 1]], rng.random((16, 2))])
    if kind == "grid":
        return rng.permutation(list(itertools.product(times**2, [0, 0.4, 1], [0, 1])))
    if kind == "scattered":
        return rng.random((200, 3))
    own = {
        "equal times": lambda k: times,
        "own times": lambda k: np.linspace(0, 1, 10 + k),
        "cut short": lambda k: times[: 5 if k == 7 else None],
    }[kind]
    return np.array([(t, *site) for k, site in enumerate(sites) for t in own(k)])


def test_a_grid_gets_the_tensor_spline():
    points, queries = samples("grid"), np.random.default_rng(3).random((20, 3))
    shares = np.ones((20, len(points)))
    for seen, asked in zip(points.T, queries.T, strict=True):
        knots = np.unique(seen)
        spline = make_interp_spline(knots, np.eye(len(knots)), min(3, len(knots) - 1))
        shares *= spline(asked)[:, np.searchsorted(knots, seen)]

    found = Interpolant.through(points, wavy(points))(queries)

    np.testing.assert_allclose(found, shares @ wavy(points), atol=1e-13)


def test_scattered_points_get_the_polyharmonic_spline():
    points, queries = samples("scattered"), np.random.default_rng(3).random((20, 3))
    expected = RBFInterpolator(points, wavy(points), kernel="cubic")(queries)

    found = Interpolant.through(points, wavy(points))(queries)

    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("kind", ["grid", "scattered", "equal times", "own times", "cut short"])
def test_an_interpolant_meets_its_data_and_has_its_gradient(kind):
    points, queries = samples(kind), np.random.default_rng(3).uniform(-0.5, 1.5, (30, 3))
    through = Interpolant.through(points, wavy(points))
    loaded = Interpolant.unpacked(through.packed(), 3)
    slopes = [(through(queries + h) - through(queries - h)) / 2e-6 for h in 1e-6 * np.eye(3)]

    np.testing.assert_allclose(loaded(points), wavy(points), atol=1e-5)
    np.testing.assert_allclose(loaded.gradient(queries), np.stack(slopes, 1), atol=1e-6)
    assert np.abs(through(1e6 * queries)).max() < 10


@pytest.mark.parametrize("kind", ["equal times", "own times", "cut short"])
def test_trajectories_gain_from_a_spline_in_time(kind):
    points, queries = samples(kind), np.random.default_rng(3).random((200, 3))
    plain = RBFInterpolator(points, wavy(points))(queries) - wavy(queries)

    gaps = Interpolant.through(points, wavy(points))(queries) - wavy(queries)

    assert np.abs(gaps).mean() < np.abs(plain).mean() / 2
