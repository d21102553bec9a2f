"""Fits on meshes, masks and three axes, and of complex fields and scalars, against exact values."""

import numpy as np
import pytest
from _transport import relative_error
from scipy.spatial import Delaunay

from netwright import InputError, rom
from netwright.rom.fitting.problem import Level
from netwright.rom.fitting.resampling import interpolation
from netwright.rom.grid import Grid, Scaling, Scatter
from netwright.rom.snapshots.gather import gather

TRAIN = np.array([(t, m) for m in np.linspace(1, 2, 4) for t in np.linspace(0, 1, 6)])
TEST = np.random.default_rng(0).uniform([0, 1], [1, 2], (6, 2))
NODES = np.random.default_rng(1).random((400, 3))
AXIS = np.linspace(0, 1, 9)


def heat(params, points):
    """Smooth in space, and a cubic in each parameter."""
    t, m = np.transpose(params)[..., None]
    return (2 - t**3) * np.sin(points.sum(-1)) + m * m * t * np.cos(points[:, 0]) - 1


def listed(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def saved(model, folder):
    rom.save(model, folder / "m.nwr")
    return rom.load(folder / "m.nwr")


@pytest.mark.parametrize(
    "nodes",
    [NODES[:, :2], NODES, NODES * [1, 0, 1] + [0, 7, 0], NODES[:, :2] * [1, 0]],
    ids=["plane", "space", "plane in space", "line in a plane"],
)
def test_a_mesh_predicts_at_its_nodes_and_between_them(nodes, tmp_path):
    model = saved(rom.fit(nodes, TRAIN, heat(TRAIN, nodes)), tmp_path)
    between = (nodes[:30] + nodes[30:60] + nodes[60:90]) / 3
    slopes = [(heat(TEST + h, nodes) - heat(TEST - h, nodes)) / 2e-6 for h in 1e-6 * np.eye(2)]

    np.testing.assert_array_equal(model.x, nodes)
    assert relative_error(model(TEST), heat(TEST, nodes)) < 1e-5
    assert relative_error(model(TEST, nodes), model(TEST)) < 1e-9
    assert relative_error(model(TEST, between), heat(TEST, between)) < 1e-2
    assert relative_error(model.jacobian(TEST), np.stack(slopes, -1)) < 1e-3
    np.testing.assert_allclose(model.maps_at(TEST[0])[0], nodes, atol=1e-12)
    assert model.coefficients_at(TEST).shape == (6, model.coefficients)


def test_a_thin_film_keeps_its_thin_coordinate():
    nodes, units = NODES[:, :2], [1, 1e-7]
    model = rom.fit(nodes * units, TRAIN, heat(TRAIN, nodes), cells=Delaunay(nodes).simplices)
    between = (nodes[:30] + nodes[30:60]) / 2

    assert relative_error(model(TEST, between * units), heat(TEST, between)) < 1e-2


def test_a_grid_given_as_shuffled_nodes_comes_back_in_their_order(tmp_path):
    nodes = np.random.default_rng(2).permutation(listed(AXIS, AXIS[:6]))
    model = saved(rom.fit(nodes, TRAIN, heat(TRAIN, nodes)), tmp_path)

    assert relative_error(model(TEST), heat(TEST, nodes)) < 1e-5


def test_a_mask_in_three_dimensions_stays_nan(tmp_path):
    axes = (AXIS, AXIS[:7], AXIS[::-1][:5])
    mask = np.where(np.linalg.norm(listed(*axes) - 0.6, axis=1) < 0.3, np.nan, 1)
    u, truth = ((heat(p, listed(*axes)) * mask).reshape(-1, 9, 7, 5) for p in (TRAIN, TEST))
    model = saved(rom.fit(axes, TRAIN, u), tmp_path)

    np.testing.assert_allclose(model(TEST), truth, atol=1e-4)
    np.testing.assert_allclose(model(TEST, axes), truth, atol=1e-4)
    assert np.isnan(model(TEST[0], [[0.61, 0.58, 0.6], [0.1, 0.1, 0.9]])).tolist() == [True, False]
    np.testing.assert_array_equal(np.isnan(model.jacobian(TEST)[..., 0]), np.isnan(truth))


def test_vector_and_complex_fields_come_back_as_given(tmp_path):
    def fields(params):
        u = heat(params, NODES)
        return {"wave": u + 1j * u[:, ::-1], "flow": np.stack([u, 0 * u, -2 * u], -1), "p": 1e5 * u}

    model = saved(rom.fit(NODES, TRAIN, fields(TRAIN)), tmp_path)

    for name, truth in fields(TEST).items():
        assert (model(TEST)[name].shape, model(TEST)[name].dtype) == (truth.shape, truth.dtype)
        assert relative_error(model(TEST)[name], truth) < 1e-5
        assert model.jacobian(TEST[0])[name].shape == (*truth.shape[1:], 2)


def test_a_complex_soliton_is_transported():
    x, t = np.linspace(-8, 8, 128), np.linspace(0, 4, 37)[:, None]
    u = np.exp(1j * (2 * x - 1.5 * t)) / np.cosh(2 * (x + 4 - 2 * t))
    model = rom.fit(x, t[::3], u[::3])

    assert relative_error(model(t[1::3]), u[1::3]) < min(0.02, model.spline_error)


def test_scalars_of_different_sizes(tmp_path):
    def forces(params):
        t, m = params.T
        return np.column_stack([1e6 * (1 + t * m), 1e-6 * np.exp(t / m)])

    model = saved(rom.fit(None, TRAIN, forces(TRAIN)), tmp_path)

    np.testing.assert_allclose(model(TEST), forces(TEST), rtol=5e-3)
    assert (model.x, model.jacobian(TEST[0]).shape) == (None, (2, 2))
    with pytest.raises(InputError, match="lie at no point"):
        model(TEST, [0.5])


def test_the_norm_uses_the_sizes_of_the_cells():
    """Half of the nodes crowd in a corner of no area, where the data cannot be predicted."""
    nodes = np.vstack([listed(AXIS, AXIS)[1:], 1e-4 * NODES[:80, :2], 2e-4 * np.eye(2)])
    nodes = np.vstack([nodes, [[2e-4, 2e-4], [1.5e-4, 0], [0, 1.5e-4], [1.5e-4, 1.5e-4]]])
    u = heat(TRAIN, nodes)
    u[:, 80:160] += np.random.default_rng(3).normal(size=(len(u), 80))

    assert rom.fit(nodes, TRAIN, u).estimated_error > 0.1
    assert rom.fit(nodes, TRAIN, u, cells=Delaunay(nodes).simplices).estimated_error < 0.01


@pytest.mark.parametrize(
    "space",
    [Grid((AXIS, AXIS**2, AXIS), (0, 0, 0)), Scatter(NODES, (0, 0, 0))],
    ids=["grid", "mesh"],
)
def test_interpolation_is_exact_for_linear_functions(space):
    points = np.random.default_rng(4).uniform(0.3, 0.7, (50, 3))
    found = interpolation(space, points) @ (space.points @ [1, -2, 3] + 4)

    np.testing.assert_allclose(found, points @ [1, -2, 3] + 4, atol=1e-5)


RINGS = {
    "sine": lambda d: np.sin(2 * np.pi * d),
    "saw": lambda d: d % 1,
    "fronts": lambda d: np.tanh(np.sin(2 * np.pi * d) / 0.05),
    "narrow pulse": lambda d: np.exp(-((np.sin(np.pi * d) / 0.04) ** 2)),
}


@pytest.mark.parametrize("points", [100, 101], ids=["seam once", "seam twice"])
@pytest.mark.parametrize("shape", RINGS)
def test_the_period_is_found_however_the_seam_is_listed(shape, points):
    x = np.arange(points) / 100
    for seed in range(5):
        t = np.random.default_rng(seed).random((60, 1))
        snapshots = gather(x, t, RINGS[shape](x - t).astype(np.float32))
        assert Scaling.of(snapshots, (True,), False).lengths == pytest.approx([1])


def test_coarse_blocks_have_a_length_where_the_seam_is_listed_twice():
    for points in range(33, 140):
        x = np.linspace(0, 1, points)
        coarse = Level.of(Grid((x,), (1.0,)), np.ones((1, 1, points))).coarse(32).grid
        assert np.diff(coarse.edges).min() > x[1] / 2
        assert np.ptp(coarse.edges) == pytest.approx(1)


@pytest.mark.long
def test_crossing_waves_on_a_ring_whose_seam_is_listed_twice():
    x = np.linspace(0, 1, 101)

    def waves(t):
        right, left = (np.exp(-((np.sin(np.pi * d) / 0.2) ** 2)) for d in (x - t, x + 0.2 + t / 2))
        return right + left / 2

    t, queries = np.linspace(0, 0.9, 12)[:, None], np.array([[0.333], [0.61]])
    model = rom.fit(x, t, waves(t), periodic=True)
    np.testing.assert_allclose(model(queries), waves(queries), atol=0.02)
