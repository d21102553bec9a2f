"""The parts of a reduced model against quadrature, SciPy's splines and finite differences."""

import numpy as np
import pytest
from scipy.interpolate import NdBSpline
from scipy.sparse import csr_array

from netwright.rom.fitting.moving_mesh import MovingMesh, hat_matrix, layout, rasterise
from netwright.rom.fitting.warped_spline import Chart, WarpedSpline
from netwright.rom.grid import Grid, Scatter


def line(rng, has_cells, is_periodic):
    edges = np.sort(np.append(rng.uniform(size=29), [0, 1]))
    return Grid(
        ((edges[1:] + edges[:-1]) / 2,), (float(is_periodic),), edges if has_cells else None
    )


def mesh(rng, is_periodic):
    places = np.sort(rng.uniform(size=12)) * (1 if is_periodic else 1.5) + rng.uniform(-0.5, 0)
    places += rng.integers(-3, 3) * is_periodic
    return MovingMesh(
        np.vstack([places, 1e-4 * rng.normal(size=(3, 12))]), rng.normal(size=(4, 2, 12))
    )


def differences(part, coefficients, grid, step=1e-6):
    moves = step * np.eye(coefficients.shape[1])
    pairs = [
        part.evaluate(coefficients + m, grid) - part.evaluate(coefficients - m, grid) for m in moves
    ]
    return np.stack(pairs, -1) / (2 * step)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("has_cells", [False, True])
@pytest.mark.parametrize("is_periodic", [False, True])
def test_a_mesh_is_its_polyline(seed, has_cells, is_periodic):
    rng = np.random.default_rng(seed)
    grid, part = line(rng, has_cells, is_periodic), mesh(rng, is_periodic)
    x = grid.axes[0][:, None]
    if has_cells:
        x = grid.edges[:-1, None] + np.diff(grid.edges)[:, None] * (np.arange(4000) + 0.5) / 4000
    period = 1 if is_periodic else None
    exact = [np.interp(x, part.places[0], v, period=period).mean(1) for v in part.values[0]]
    zero = np.zeros((1, 3))

    np.testing.assert_allclose(part.evaluate(zero, grid)[0], exact, atol=2e-5)
    np.testing.assert_allclose(
        part.differentiate(zero, grid), differences(part, zero, grid), atol=1e-6
    )
    starts, columns, weights = hat_matrix(part.places[:1], *layout(grid))
    matrix = csr_array((weights, columns, starts), (grid.size, 12))
    np.testing.assert_allclose(
        matrix @ part.values[0].T, part.evaluate(zero, grid)[0].T, atol=1e-12
    )


def test_a_jump_keeps_its_mass_and_a_fold_collapses():
    edges = np.linspace(0, 1, 11)
    jump = rasterise(np.array([[0.43, 0.43]]), np.array([[[1.0, 0]]]), edges, True, False)
    fold = rasterise(np.array([[0.6, 0.2]]), np.array([[[1.0, 0]]]), edges, True, False)

    np.testing.assert_allclose(jump[0, 0], [1, 1, 1, 1, 0.3, 0, 0, 0, 0, 0], atol=1e-12)
    np.testing.assert_allclose(
        fold[0, 0], [1, 1, 0.875, 0.625, 0.375, 0.125, 0, 0, 0, 0], atol=1e-12
    )


def test_a_sheet_is_a_spline_of_a_polynomial():
    rng = np.random.default_rng(0)
    pose = np.array([0.5, 0.4, 0.7, 1, 0, 0, 1, 0.2, 0, 0, 0.1, 0, -0.3])
    chart = Chart(2.0, 2, np.array([[-1, 1], [-0.9, 1.1]]))
    maps = np.vstack([pose, 0.1 * rng.normal(size=(4, 13))])
    part = WarpedSpline(maps, rng.normal(size=(5, 2)), rng.normal(size=(8, 9, 3, 2)), chart)
    points, zero = Scatter(rng.uniform(size=(50, 2)), (0.0, 0.0)), np.zeros((1, 4))
    z = ((points.points - pose[:2]) @ [1, 1j]) * np.exp(-0.7j) / 2
    a, b = z.real, z.imag
    knots = [lo + 2 * np.arange(-3, n + 1) / (n - 3) for lo, n in ((-1, 8), (-0.9, 9))]
    spline = NdBSpline(tuple(knots), part.templates @ part.amplitudes[0], 3)
    exact = spline(np.column_stack([a + 0.2 * a * a, b + 0.1 * a * b - 0.3 * b * b]))

    np.testing.assert_allclose(part.evaluate(zero, points)[0], exact.T, atol=1e-12)
    np.testing.assert_allclose(
        part.differentiate(zero, points), differences(part, zero, points), atol=1e-7
    )
