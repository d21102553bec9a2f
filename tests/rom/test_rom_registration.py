"""Registration of neighbouring snapshots, against exact motions and SciPy's splines."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.linalg import expm

from netwright import rom
from netwright.rom.archive import Archive, Indices
from netwright.rom.fitting import model as fitted_model
from netwright.rom.fitting.invariants import NO_BOUND, Invariants
from netwright.rom.fitting.problem import Level, normalise
from netwright.rom.fitting.registration import potentials
from netwright.rom.fitting.registration.background import background_of
from netwright.rom.fitting.registration.carried import CarriedSnapshots
from netwright.rom.fitting.registration.flows import Box
from netwright.rom.fitting.registration.images import Rounded
from netwright.rom.fitting.registration.neighbours import Neighbours
from netwright.rom.fitting.registration.register import registered
from netwright.rom.fitting.registration.trial import registration_trial
from netwright.rom.grid import Grid, Scatter
from netwright.rom.regression.interpolation import Interpolant, interpolated
from netwright.rom.snapshots.gather import gather

AXIS = (np.arange(40) + 0.5) / 40
PLANE = (AXIS, AXIS)
TRAIN = np.array([(t, c) for c in np.linspace(0, 1, 3) for t in np.linspace(0, 1, 7)])
TEST = np.random.default_rng(0).uniform(0.05, 0.95, (5, 2))


def disc(x, y, t, c):
    """It moves and grows."""
    distance = np.hypot(x - 0.25 - 0.45 * t, y - 0.4 - 0.2 * c * t) - 0.1 - 0.05 * t
    return (1 + 0.3 * t) / (1 + np.exp(distance / 0.015))


def sampled(field, x, params):
    places = np.meshgrid(*x, indexing="ij") if isinstance(x, tuple) else x.T
    return np.array([field(*places, *row) for row in params])


class Fit:
    """A registration of `field`, in the user's units."""

    def __init__(self, field, x=PLANE, params=TRAIN, periodic=False):
        self.field, self.x, self.params, self.u = field, x, params, sampled(field, x, params)
        snapshots = gather(x, params, self.u)
        self.known = normalise(snapshots, None, False, (periodic,) * len(snapshots.axes), 0)
        self.found = registered(self.known.problem)

    def error(self, params=TEST, found=None):
        found, scaling = found or self.found, self.known.scaling
        u = found.part.evaluate(found.regressor(self.scaled(params)), found.part.grid)
        return self.compared(u * scaling.heights[:, None] + scaling.levels[:, None], params)

    def spline_error(self, params=TEST):
        flat = np.nan_to_num(self.u).reshape(len(self.u), -1)
        return self.compared(interpolated(self.params, flat, params), params)

    def scaled(self, params):
        return self.known.parameters.scaled(params)

    def compared(self, u, params):
        truth = sampled(self.field, self.x, params).reshape(len(params), -1)
        misses = u.reshape(truth.shape) - truth
        return np.sqrt(np.nansum(misses**2, 1) / np.nansum(truth**2, 1)).mean()


@pytest.fixture(scope="module")
def fit():
    return Fit(disc)


def stored(part):
    """As a file gives it back."""
    own = part.packed()
    arrays = {k: a.values if isinstance(a, Indices) else np.array(a) for k, a in own.arrays.items()}
    return Archive(own.header, arrays)


def reopened(part, archive=None):
    count, fields = part.images.pixels.steps.shape
    return CarriedSnapshots.unpacked(archive or stored(part), count, fields, part.grid)


def assert_derivatives_match_differences(fit, params):
    part, regressor, points = fit.found.part, fit.found.regressor, fit.scaled(params)
    slopes = part.derivative(regressor(points), regressor.gradient(points).mT, part.grid)
    for k, step in enumerate(1e-7 * np.eye(points.shape[1])):
        ahead, behind = (part.evaluate(regressor(points + s), part.grid) for s in (step, -step))
        miss = slopes[..., k] - (ahead - behind) / 2e-7
        assert np.linalg.norm(miss) < 1e-4 * np.linalg.norm(slopes[..., k])


def test_cubic_sampling_is_the_natural_and_the_periodic_spline():
    rng, box = np.random.default_rng(0), Box(np.array([1.0, -2]), np.array([2.0, 3]), (False, True))
    values, (x, y) = rng.normal(size=(7, 9)), box.lattice((7, 9)).axes
    values[:, -1] = values[:, 0]
    places = rng.uniform([1, -9], [3, 9], (30, 2))
    lines = CubicSpline(x, values, bc_type="natural")(places[:, 0])
    lines[:, -1] = lines[:, 0]
    expected = CubicSpline(y, lines, axis=1, bc_type="periodic")(places[:, 1]).diagonal()

    found = box.cubic(box.splines(values[None, None]), np.array([0]), places.T[None])

    np.testing.assert_allclose(found[0, 0], expected, atol=1e-5)


def test_the_flow_of_a_linear_velocity_is_the_matrix_exponential():
    box, matrix = Box(-np.ones(2), 2 * np.ones(2), (False,) * 2), np.array([[0.1, -0.4], [0.5, 0]])
    points = box.lattice((9, 9)).points
    inner = np.abs(points).max(1) <= 0.5

    moves = box.displacements((matrix @ points.T).reshape(1, 2, 9, 9)).reshape(2, -1).T

    np.testing.assert_allclose((points + moves)[inner], points[inner] @ expm(matrix).T, atol=1e-3)


def test_neighbours_on_a_long_grid_lie_along_its_axes():
    indices = np.array(list(itertools.product(range(30), range(3))))
    edges = Neighbours.of(indices / [29, 2]).edges

    assert len(edges) == 29 * 3 + 30 * 2
    assert (np.abs(indices[edges[:, 0]] - indices[edges[:, 1]]).sum(1) == 1).all()


@pytest.mark.parametrize("is_grid", [True, False])
def test_local_weights_are_continuous_and_keep_linear_functions(is_grid):
    points = np.array(list(itertools.product(np.linspace(0, 1, 10), np.linspace(0, 1, 5))))
    points = points if is_grid else np.random.default_rng(1).uniform(size=points.shape)
    neighbours, path = Neighbours.of(points), np.linspace([0.1, 0.2], [0.9, 0.7], 1500)
    spline = Interpolant.through(points, np.eye(50))(np.vstack([points, path]))
    local = np.zeros(spline.shape)
    for row, weights in zip(local, spline, strict=True):
        rows, own = neighbours.localised(weights)
        row[rows] = own

    assert np.count_nonzero(local, axis=1).max() <= 16
    np.testing.assert_allclose(local[:50], np.eye(50), atol=1e-8)
    np.testing.assert_allclose(local.sum(1), 1)
    np.testing.assert_allclose(local[50:] @ points, path, atol=1e-8)
    local_step, spline_step = (np.abs(np.diff(w[50:], axis=0)).max() for w in (local, spline))
    assert local_step < 2 * spline_step


def test_rounded_arrays_come_back_from_their_bytes():
    counts = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 2, 4, 5), np.int32)
    archive = Archive({}, Rounded(counts, np.ones((3, 2))).packed("a"))

    np.testing.assert_array_equal(Rounded.unpacked(archive, "a", 3, 2, 4, 5).counts, counts)


@pytest.mark.parametrize("period", [0.0, 1.0])
def test_the_background_has_no_trace_of_a_front_that_covers_most_of_it(period):
    grid = Grid(PLANE, (0.0, period))
    x, y = grid.points.T
    still = (np.hypot(x - 0.5, y - 0.5) < 0.2) + np.sin(2 * np.pi * y)
    u = np.array([[still + (x < front)] for front in np.linspace(0.1, 0.9, 7)])

    assert np.ptp(background_of(u, grid) - still) < 1e-10


def test_a_growing_disc_is_followed(fit):
    assert fit.error() < 0.01 < 0.05 < fit.spline_error()
    assert fit.error(TRAIN) < 1e-6


def test_the_maps_lead_to_the_same_feature_in_a_neighbour(fit):
    part, query = fit.found.part, np.array([[0.55, 0.5]])
    centre = Scatter(np.array([[0.25 + 0.45 * 0.55, 0.4 + 0.1 * 0.55]]), part.grid.periods)

    origins = part.origins(fit.found.regressor(query), centre)

    np.testing.assert_allclose(origins[0, 0, 0], [0.25 + 0.45 * 0.5, 0.4 + 0.1 * 0.5], atol=4e-3)


def test_held_out_predictions_never_read_the_hidden_snapshots(fit):
    problem, hidden = fit.known.problem, [3, 10, 17]
    kept, part = np.delete(np.arange(len(TRAIN)), hidden), fit.found.part
    spoilt = problem.data.u.copy()
    spoilt[hidden] = 0
    other = replace(fit.found, part=part.encoded(spoilt, part.images.encoding))

    found = fit.found.predicted(kept, problem.points[hidden])

    np.testing.assert_allclose(other.predicted(kept, problem.points[hidden]), found, atol=1e-12)
    assert np.linalg.norm(found - problem.data.u[hidden]) < 0.05 * np.linalg.norm(found)


def test_compression_costs_little_accuracy_and_survives_a_file(fit):
    small = fit.found.compressed(0.01)
    part, weights = small.part, small.regressor(TEST)

    assert fit.error(found=small) < 1.05 * fit.error()
    assert fit.error(TRAIN, small) < 5e-4
    assert sum(a.nbytes for a in stored(part).arrays.values()) < fit.u.nbytes / 6
    np.testing.assert_array_equal(
        reopened(part).evaluate(weights, part.grid), part.evaluate(weights, part.grid)
    )


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("pixels", lambda a: a[:-9]),
        ("potentials_steps", lambda a: a * np.nan),
        ("edges", lambda a: a + 1),
        ("link", lambda a: a * [1, 0, 1]),
        ("lattice", lambda a: -a),
        ("points", lambda a: a[1:]),
    ],
)
def test_damaged_arrays_are_named(fit, name, damage):
    archive = stored(fit.found.part)
    archive.arrays[name] = damage(archive.arrays[name])

    with pytest.raises(ValueError, match=f"{name}|impossible"):
        reopened(fit.found.part, archive)


@pytest.mark.parametrize("shape", [[40], [40, 41], [1, 1600], [40.0, 40], [10**6, 10**6]])
def test_a_wrong_shape_of_the_raster_is_refused(fit, shape):
    archive = stored(fit.found.part)
    archive.header["raster"] = shape

    with pytest.raises(ValueError, match="shape"):
        reopened(fit.found.part, archive)


def test_the_motion_does_not_depend_on_the_size_of_a_batch(fit, monkeypatch):
    data, neighbours = fit.known.problem.data.coarse(14), fit.found.part.neighbours
    whole = potentials.fitted_motion(data, neighbours)
    monkeypatch.setattr(potentials, "_BATCH", 2000)
    batched = potentials.fitted_motion(data, neighbours)

    np.testing.assert_allclose(batched.potentials, whole.potentials, atol=1e-9)
    assert batched.unexplained == pytest.approx(whole.unexplained)


def test_growth_alone_is_not_taken_for_motion():
    assert Fit(lambda x, y, t, c: (1 + t + c) * disc(x, y, 0, 0)).found is None


def test_too_few_snapshots_to_check_a_flow_get_none():
    assert Fit(disc, params=TRAIN[[0, 3, 6, 14, 20]]).found is None


@pytest.mark.parametrize(("count", "width"), [(80, 0.05), (100, 0.03)])
def test_the_estimate_of_an_exact_motion_is_that_of_resampling(count, width):
    def pulse(x, t):
        return np.exp(-(((x - 0.3 - 0.4 * t) / width) ** 2))

    fit = Fit(pulse, (np.linspace(0, 1, count),), np.linspace(0, 1, 15)[:, None])
    error = fit.error(np.random.default_rng(0).random((30, 1)))

    assert 0.5 < error / registration_trial(fit.known.problem).errors[0] < 2


@pytest.mark.long
def test_derivatives(fit):
    assert_derivatives_match_differences(fit, TEST[:2])


@pytest.mark.long
def test_derivatives_at_a_snapshot_are_near_the_true_ones(fit):
    part, regressor, point = fit.found.part, fit.found.regressor, np.array([[0.5, 0.5]])
    slopes = part.derivative(regressor(point), regressor.gradient(point).mT, part.grid)
    for k, step in enumerate(1e-6 * np.eye(2)):
        true = np.subtract(*sampled(disc, PLANE, point + np.array([step, -step]))).ravel() / 2e-6
        miss = slopes[0, 0, :, k] * fit.known.scaling.heights - true
        assert np.linalg.norm(miss) < 0.1 * np.linalg.norm(true)


def round_a_hole(x, y, t, c):
    return np.where(np.hypot(x - 0.5, y - 0.5) < 0.07, np.nan, disc(x, y, t, c))


def past_an_obstacle(x, y, t, c):
    return disc(x, y, t, c) + (np.hypot(x - 0.5, y - 0.55) < 0.15)


def through_the_seam(x, y, t, c):
    return disc((x + 0.5) % 1, (y + 0.4) % 1, t, c)


def flowing_in(x, y, t, c):
    return np.sin(14 * (x - 0.7 * t * (1 + 0.2 * c))) * np.cos(9 * (y - 0.3 * t))


def two_fields(x, y, t, c):
    return np.array([disc(x, y, t, c), 1 - disc(x, y, t, c) ** 2])


def puff(x, y, z, t, c):
    return np.exp(
        -((x - 0.2 - 0.6 * t) ** 2 + (y - 0.4 - 0.2 * c * t) ** 2 + (z - 0.5) ** 2) / 0.01
    )


STRETCHED = AXIS + 0.08 * np.sin(2 * np.pi * AXIS)
NODES = np.random.default_rng(2).uniform(size=(2500, 2))
SCATTERED = np.vstack([np.random.default_rng(3).uniform(size=(24, 2)), TRAIN[[0, 6, -7, -1]]])
SETS = {
    "mask": (round_a_hole,),
    "obstacle": (past_an_obstacle,),
    "obstacle on a mesh": (past_an_obstacle, NODES),
    "inflow": (flowing_in,),
    "periodic": (through_the_seam, PLANE, TRAIN, True),
    "stretched": (disc, (STRETCHED, AXIS[::-1])),
    "two fields": (two_fields,),
    "mesh": (disc, NODES),
    "scattered": (disc, PLANE, SCATTERED),
    "line": (lambda x, t, c: disc(x, 0.45, t, c), (np.linspace(0, 1, 120),)),
    "volume": (puff, (AXIS[::2],) * 3),
}


@pytest.mark.long
@pytest.mark.parametrize("name", SETS)
def test_every_geometry_beats_the_spline_fivefold(name):
    fit = Fit(*SETS[name])
    part, weights = fit.found.part, fit.found.regressor(TEST[:1])
    elsewhere = Scatter(part.grid.points[::7].copy(), part.grid.periods)

    assert fit.error() < fit.spline_error() / 5
    assert fit.error(fit.params[::5]) < 1e-5
    np.testing.assert_allclose(
        reopened(part).evaluate(weights, elsewhere),
        part.evaluate(weights, part.grid)[..., ::7],
        atol=1e-8,
    )
    if part.grid.dimensions == 2:
        assert_derivatives_match_differences(fit, TEST[:1])


@pytest.mark.long
def test_finer_snapshots_take_over_the_motion(fit):
    fine = (np.linspace(AXIS[0], AXIS[-1], 90),) * 2
    grid, scaling = Grid(fine, (0.0, 0.0)), fit.known.scaling
    u, truth = (
        (sampled(disc, fine, p).reshape(len(p), 1, -1) - scaling.levels) / scaling.heights
        for p in (TRAIN[fit.known.order], TEST)
    )
    part = fit.found.part.with_snapshots(Level.of(grid, u), fit.found.part.grid)

    found = reopened(part).evaluate(fit.found.regressor(TEST), grid)

    assert np.linalg.norm(found - truth) < 0.01 * np.linalg.norm(truth)


@pytest.mark.long
def test_a_sharp_rotating_shape_improves_with_resolution():
    def slotted(x, y, t):
        shifts = (np.arange(3) - 1) / 3 * (x[1, 0] - x[0, 0])
        offsets = (shifts[:, None] + 1j * shifts).reshape(-1, 1, 1)
        z = (x - 0.5 + 1j * (y - 0.5) + offsets) * np.exp(-2j * t)
        return ((abs(z - 0.22) < 0.16) & ((abs(z.imag) > 0.03) | (z.real > 0.3))).mean(0)

    times = np.linspace(0, 1, 9)[:, None]
    coarse, fine = (
        Fit(slotted, (np.linspace(0, 1, n),) * 2, times).error(TEST[:, :1]) for n in (40, 120)
    )

    assert fine < 0.7 * coarse < 0.07


@pytest.mark.long
def test_a_sample_of_the_points_tells_a_true_bound_from_a_false_one(monkeypatch):
    model = rom.fit(PLANE, TRAIN, sampled(disc, PLANE, TRAIN))
    sizes, evaluate = [], fitted_model.evaluate_all

    def counted(parts, coefficients, space):
        sizes.append(space.size)
        return evaluate(parts, coefficients, space)

    monkeypatch.setattr(fitted_model, "evaluate_all", counted)
    monkeypatch.setattr(fitted_model, "_MOST_PROBED", 3200)
    low = model._invariants.bounds[0, 0]
    model._invariants = Invariants(np.array([[low], [0.5]]), np.zeros((2, 1)))
    model._confirm_invariants()

    assert sum(sizes) == 3200
    assert abs(low) < 0.01
    assert model._invariants.bounds[:, 0].tolist() == [low, NO_BOUND]


@pytest.mark.long
def test_fit_chooses_registration_for_a_puff(tmp_path):
    axes = (AXIS[::2],) * 3
    model = rom.fit(axes, TRAIN, sampled(puff, axes, TRAIN))
    rom.save(model, tmp_path / "puff.nwr")
    truth = sampled(puff, axes, TEST)

    assert model.method == "registration"
    assert np.linalg.norm(model(TEST) - truth) < 0.02 * np.linalg.norm(truth)
    np.testing.assert_array_equal(rom.load(tmp_path / "puff.nwr")(TEST), model(TEST))
