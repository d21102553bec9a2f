"""The closed forms of the regression against solving again from scratch."""

import numpy as np
import pytest

from netwright.rom.regression import FAMILIES, Kernel
from netwright.rom.tuning import Holdout, Spectrum, Tuner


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
    assert error / 3 < np.abs(holdout.misses(tuner, data, settings)).mean() < 3 * error
