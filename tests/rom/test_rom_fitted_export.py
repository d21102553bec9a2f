"""A fitted model as ONNX: onnxruntime must give what the model gives."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from long_run import quick_then_long
from report_cases import SHAPES

from netwright import rom
from netwright.errors import UnreachableError
from netwright.formats.onnx import metadata, writer as onnx_writer
from netwright.rom.exporting import fitted, regressions
from netwright.rom.exporting.fitted import fitted_onnx
from netwright.rom.fitting import model_file
from netwright.rom.fitting.estimates import Errors
from netwright.rom.fitting.invariants import NO_BOUND, Invariants, Total
from netwright.rom.fitting.model import FittedModel
from netwright.rom.fitting.moving_mesh import MovingMesh
from netwright.rom.fitting.parts import PodModes
from netwright.rom.fitting.problem import Level
from netwright.rom.fitting.registration.carried import CarriedSnapshots
from netwright.rom.fitting.registration.images import Encoding, Images, Raster, Rounded
from netwright.rom.fitting.registration.neighbours import Neighbours
from netwright.rom.fitting.warped_spline import Chart, WarpedSpline
from netwright.rom.grid import Layout, Scaling, edges_around
from netwright.rom.queries import Parameters
from netwright.rom.regression.interpolation import Interpolant
from netwright.rom.regression.kernels import FAMILIES, Ensemble, Kernel, Regressor
from netwright.rom.snapshots.fields import Field, Form
from netwright.rom.snapshots.mesh import Mesh

pytestmark = pytest.mark.filterwarnings("ignore::netwright.rom.queries.OutsideRangeWarning")

# Every family, with and without warps; the first kernel serves two columns that lie apart.
KERNELS = tuple(
    Kernel(FAMILIES[k], (k - 3, -1), (3 * k % 9, 8 * (k == 1))) for k in (0, 1, 2, 0, 3)
)
TERMS = 1 + len(KERNELS)


def random_part(kind, rng, grid, fields, sway):
    if kind == "still":
        return PodModes(rng.normal(size=(TERMS, fields, grid.size)), grid)
    if kind == "mesh":
        places = sway * rng.normal(size=(TERMS, 24))
        places[0] += np.linspace(0.1, 0.9, 24)
        places[:, 8] = places[:, 7]  # a jump
        return MovingMesh(places, rng.normal(size=(TERMS, fields, 24)))
    maps = 0.05 * rng.normal(size=(TERMS, 3 + 18))
    maps[0, :7] += [0.4, 0.3, 0.7, 1, 0, 0, 1]
    chart = Chart(0.6, 3, np.array([[-0.9, 0.7], [-0.6, 1.1]]))
    return WarpedSpline(
        maps, rng.normal(size=(TERMS, 2)), rng.normal(size=(7, 9, fields, 2)), chart
    )


def random_model(
    kinds, periods, *, cells=False, fields=2, unit=1.0, sway=0.002, names=None, nodes=None
):
    """On `nodes`, or an uneven grid whose first axis decreases. One parameter is constant."""
    rng, dimensions = np.random.default_rng(0), len(periods)
    origins, lengths = unit * np.array([[3.0, -1.0, 0.5], [-2.0, 2.0, 2.0]])[:, :dimensions]
    axes = []
    for k, count in enumerate((19, 6, 3)[:dimensions]):
        steps = np.cumsum(rng.uniform(0.3, 1, count))
        ends = edges_around(steps)
        scaled = (steps - ends[0]) / np.ptp(ends) * (periods[k] or 1)
        axes.append(origins[k] + lengths[k] * scaled)
    form, columns = Form.real(fields, axis=-1), tuple(range(dimensions))
    layout = Layout(tuple(axes), edges_around(axes[0]) if cells else None, form)
    if nodes is not None:
        layout = Layout((), None, form, Mesh(nodes))
        columns = tuple(np.flatnonzero(np.ptp(nodes, axis=0)))
        origins, lengths = nodes.min(0)[list(columns)], np.full(dimensions, np.ptp(nodes, 0).max())
    scaling = Scaling(origins, lengths, periods, *unit * rng.uniform(1, 2, (2, fields)), columns)
    grid = scaling.space(layout)
    return FittedModel(
        "transport",
        tuple(random_part(kind, rng, grid, fields, sway) for kind in kinds),
        Regressor(rng.random((11, 2)), 0.3 * rng.normal(size=(11, len(KERNELS))), KERNELS),
        Parameters(unit * np.array([0, 5.0, -2]), unit * np.array([0.5, 5, 7]), names),
        scaling,
        layout,
        Errors(1e-3, 1e-4, 0.1, 0.0, 4, 2, (), ()),
    )


def masked(model):
    mask = np.random.default_rng(4).random(model._grid.size) < 0.3
    model._layout = replace(model._layout, mask=mask)
    return model


def with_invariants(model):
    """The first field has a total alone, the second a total and two bounds, the third one bound."""
    rng = np.random.default_rng(5)
    kernels = (Kernel("quadratic", (0, 0), (0, 0)),)
    totals = tuple(
        Total(k, 0.1, Regressor(rng.random((3, 2)), 0.02 * rng.normal(size=(3, 1)), kernels), k > 0)
        for k in range(2)
    )
    bounds = np.array([[-NO_BOUND, -0.4, 0.0], [NO_BOUND, 0.5, NO_BOUND]])
    weights = rng.random(model._grid.size)
    model._invariants = Invariants(bounds, rng.random((2, 3)), totals, weights / weights.sum())
    return model


def runner(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(fitted_onnx(model).SerializeToString(), options)
    return lambda rows: session.run(["output"], {"input": rows})[0]


def queries(model, count=5):
    """Parameters up to a fifth of their range outside it."""
    low, high = model.ranges.T
    return low + (high - low) * np.random.default_rng(1).uniform(-0.2, 1.2, (count, len(low)))


def table(points, params):
    return np.hstack([np.tile(points, (len(params), 1)), np.repeat(params, len(points), 0)])


def grid_points(model):
    if not (axes := model._layout.axes):
        return np.empty((1, 0)) if model.x is None else model.x
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def assert_agrees(model, params, tolerance=1e-10):
    """On the training grid and, unless the values are averages, far around it."""
    run, points = runner(model), grid_points(model)
    cases = [(points, model(params))]
    if model._layout.edges is None and points.size:
        shares = np.random.default_rng(2).uniform(-1.5, 2.5, (200, points.shape[1]))
        around = points.min(0) + np.vstack([shares, shares % 1]) * np.ptp(points, axis=0)
        cases.append((around, model(params, around.squeeze())))
    for where, expected in cases:
        rows = table(where, params)
        atol = tolerance * model._scaling.heights.max()
        np.testing.assert_allclose(run(rows), expected.reshape(len(rows), -1), rtol=0, atol=atol)


@pytest.mark.parametrize("kind", ["still", "mesh", "sheet"])
def test_saved_models_agree(kind):
    model = rom.load(Path(__file__).parents[1] / "data" / f"version1_{kind}.nwr")
    assert_agrees(model, np.linspace(0, 1, 7)[:, None], 1e-7)


@pytest.mark.parametrize("period", [0.0, 1.0])
@pytest.mark.parametrize("cells", [False, True])
@pytest.mark.parametrize("kinds", [("still",), ("mesh", "mesh")])
def test_a_line_agrees(kinds, cells, period):
    model = random_model(kinds, (period,), cells=cells)
    assert_agrees(model, queries(model))


@pytest.mark.parametrize("period", [0.0, 1.0])
@pytest.mark.parametrize("cells", [False, True])
@pytest.mark.parametrize("sway", [0.05, 3.0])
def test_maps_that_fold_or_wind_many_times_agree(sway, cells, period):
    model = random_model(("mesh",), (period,), cells=cells, sway=sway)
    assert_agrees(model, queries(model))


@pytest.mark.parametrize("periods", [(0.0, 0.0), (1.0, 0.0), (1.0, 0.6)])
@pytest.mark.parametrize("kinds", [("still",), ("sheet", "sheet")])
def test_a_plane_agrees(kinds, periods):
    model = random_model(kinds, periods)
    assert np.ptp(model(queries(model))) > 1
    assert_agrees(model, queries(model))


@pytest.mark.parametrize("periods", [(0.0,), (1.0, 0.0), (0.0, 0.0, 0.0), (0.0, 1.0, 0.6)])
def test_a_masked_grid_agrees_in_any_dimension(periods):
    model = masked(random_model(("still",), periods))
    assert 0.1 < np.isnan(model(queries(model))).mean() < 0.5
    assert_agrees(model, queries(model))


def cloud(name):
    """Nodes, and how many of their coordinates vary."""
    rng = np.random.default_rng(6)
    a, b, c = rng.random((3, 700))
    lattice = np.stack(np.meshgrid(np.arange(23.0), np.arange(11.0)), -1).reshape(-1, 2)
    nodes = {
        "few": rng.random((5, 2)),
        "lattice": lattice,
        "graded": np.column_stack([np.cos(7 * a), np.sin(7 * a)]) * 100 ** b[:, None],
        "curve": np.column_stack([np.cos(6 * a), 0.1 * np.sin(6 * a)]),
        "line": np.column_stack([0 * a + 2, a]),
        "flat": np.column_stack([a, 0 * a + 2, b]),
        "solid": np.column_stack([a, b, c]) + 1e3,
    }[name]
    return nodes, np.count_nonzero(np.ptp(nodes, axis=0))


@pytest.mark.parametrize("name", ["few", "lattice", "graded", "curve", "line", "flat", "solid"])
def test_a_mesh_agrees_at_its_nodes_between_them_and_outside(name):
    nodes, dimensions = cloud(name)
    kinds = ("still", "sheet") if dimensions == 2 else ("still",)
    model = masked(random_model(kinds, (0.0,) * dimensions, nodes=nodes))
    run, params = runner(model), queries(model, 2)
    np.testing.assert_allclose(run(table(nodes, params)), model(params).reshape(-1, 2), atol=1e-10)
    assert_agrees(model, params, 1e-5)  # far outside, the local fit is ill-conditioned


@pytest.mark.parametrize("counts", [(7, 5), (2, 3), (4, 0), (0, 0)])
def test_splines_through_a_grid_or_scattered_parameters_agree(counts):
    rng, model = np.random.default_rng(7), random_model(("still",), (0.0,))
    model._parameters = Parameters(np.zeros(3), np.ones(3), None)
    points = rng.random((9, 3 - np.count_nonzero(counts)))
    for count in filter(None, counts):
        points = table(np.sort(rng.random((count, 1)), 0), points)
    model._regressor = Interpolant.through(points, rng.normal(size=(len(points), len(KERNELS))))
    params = np.vstack([queries(model, 20), points[:9], [-9, 0.5, 9]])
    assert_agrees(model, params, 1e-11 * abs(model._regressor.weights).max())


def test_scalars_take_the_parameters_alone():
    model = random_model(("still",), (), fields=3)
    assert model(queries(model)).shape == (5, 3)
    assert_agrees(model, queries(model))


def test_vectors_and_complex_numbers_have_a_column_for_each_part():
    model = random_model(("still",), (0.0, 0.0), fields=5)
    form = Form((Field("v", 2), Field("p"), Field("psi", is_complex=True)), is_named=True)
    model._layout, params = replace(model._layout, form=form), queries(model)

    names = json.loads(fitted_onnx(model).metadata_props[0].value)["outputs"]
    got = dict(zip(names, runner(model)(table(grid_points(model), params)).T, strict=True))

    u = model(params)
    np.testing.assert_allclose(got["v_2"], u["v"][..., 1].ravel())
    np.testing.assert_allclose(got["p"], u["p"].ravel())
    np.testing.assert_allclose(got["psi_real"] + 1j * got["psi_imag"], u["psi"].ravel())


@pytest.mark.parametrize(
    ("kinds", "periods", "options"),
    [
        (("mesh",), (1.0,), {"cells": True}),
        (("still", "sheet"), (0.0, 0.0), {}),
        (("still",), (0.0, 0.0), {"nodes": cloud("lattice")[0]}),
    ],
)
def test_bounds_and_totals_are_kept(kinds, periods, options):
    model = with_invariants(random_model(kinds, periods, fields=3, **options))
    onnx.checker.check_model(fitted_onnx(model), full_check=True)
    assert_agrees(model, queries(model), 1e-5 if "nodes" in options else 1e-9)

    run, rows = runner(model), table(grid_points(model), model.ranges.mean(1)[None])
    u = (run(rows) - model._scaling.levels) / model._scaling.heights
    means = [total(np.full((1, 2), 0.5))[0] for total in model._invariants.totals]
    np.testing.assert_allclose(model._invariants.quadrature @ u[:, :2], means, atol=1e-12)
    np.testing.assert_allclose([*u.min(0)[1:], u[:, 1].max()], [-0.4, 0, 0.5], atol=1e-12)

    rows = table(grid_points(model)[:4], queries(model))[::-3].copy()
    expected = np.vstack([run(row[None]) for row in rows])
    rows[2, -1], expected[2] = np.nan, np.nan
    np.testing.assert_allclose(run(rows), expected, atol=1e-11)
    assert run(rows[:0]).shape == (0, 3)


def random_registration(periods, snapshots, **options):
    """Rough snapshots and wild flows, with a mask or a hole that they run into."""
    model, rng = random_model(("still",), periods, **options), np.random.default_rng(8)
    space, fields, points = model._grid, len(model._scaling.levels), rng.random((snapshots, 2))
    weights = 1.0 * (np.linalg.norm(space.points - 0.4, axis=1) > 0.15)
    data = Level(
        space, rng.normal(size=(snapshots, fields, space.size)), np.zeros(fields), True, weights
    )
    raster, margins = Raster.of(data), np.array([0.1, 1e3, 0.3])[:fields]
    velocities = 0.1 * rng.normal(size=(snapshots, len(periods), *(5, 4, 3)[: len(periods)]))
    images = Images.of(data.u, raster, Encoding(snapshots % 2 == 0, margins, 1e-3))
    potentials = Rounded.of(velocities, 1e-4)
    part = CarriedSnapshots(space, Neighbours.of(points), raster.box, potentials, images)
    model._parts, model._regressor = (part,), Interpolant.through(points, np.eye(snapshots))
    return model


@pytest.mark.parametrize(
    ("periods", "snapshots", "options"),
    quick_then_long(
        [
            ((1.0, 0.0), 30, {}),
            ((0.0, 0.0), 6, {"nodes": cloud("flat")[0]}),
            ((0.0,), 31, {"fields": 1}),
            ((0.0, 0.0, 0.6), 20, {}),
        ],
        2,
    ),
)
def test_a_registration_agrees(periods, snapshots, options):
    model = masked(random_registration(periods, snapshots, **options))
    onnx.checker.check_model(fitted_onnx(model), full_check=True)
    assert_agrees(model, queries(model, 3), 1e-5 if "nodes" in options else 1e-8)


def test_a_registration_with_coarser_images_agrees_on_the_whole_mesh():
    model = random_model(("still",), (0.0, 0.0), fields=3, nodes=cloud("flat")[0])
    coarse = random_registration((0.0, 0.0), 6, fields=3)
    model._parts, model._regressor = (
        (replace(coarse._parts[0], grid=model._grid),),
        coarse._regressor,
    )
    assert_agrees(with_invariants(model), queries(model, 2), 1e-8)


def test_an_ensemble_agrees_also_after_saving(tmp_path):
    model = random_model(("still",), (0.0,))
    other = replace(model._regressor, kernels=model._regressor.kernels[::-1])
    model._regressor = Ensemble.of([model._regressor, other], np.array([0.3, 0.7]))
    rom.save(model, tmp_path / "m.nwr")
    loaded = rom.load(tmp_path / "m.nwr")

    np.testing.assert_array_equal(loaded(queries(model)), model(queries(model)))
    assert_agrees(loaded, queries(model))


def test_whatever_a_file_can_hold_has_an_exporter():
    assert set(fitted._FRAMES) == set(model_file.PARTS)
    assert set(regressions.REGRESSIONS) == set(model_file.REGRESSIONS)


def test_a_registration_keeps_its_totals_for_rows_in_any_order():
    model = with_invariants(random_registration((0.0, 0.0), 20, fields=3))
    params, run = queries(model, 3), runner(model)
    rows, expected = table(grid_points(model), params), model(params).reshape(-1, 3)
    order = np.random.default_rng(9).permutation(len(rows))
    for count in (0, 1, len(rows)):
        np.testing.assert_allclose(run(rows[order[:count]]), expected[order[:count]], atol=1e-8)


@pytest.mark.parametrize("unit", [1e-150, 1 + 1e-8])
def test_a_lone_parameter_keeps_its_unit(unit):
    model = random_model(("still",), (), fields=1)
    model._parameters = Parameters(np.array([unit]), np.array([2 * unit]), None)
    knots = np.linspace(0, 1, 9)[:, None]
    model._regressor = Interpolant.through(knots, np.sin(7 * knots + np.arange(len(KERNELS))))
    assert_agrees(model, queries(model))


@pytest.mark.parametrize("unit", [1e-150, 1 + 1e-8, 1e150])
def test_units_survive_the_optimiser(unit):
    model = random_model(("mesh",), (0.0,), fields=1, unit=unit)
    assert_agrees(model, queries(model))


@pytest.mark.parametrize("period", [0.0, 1.0])
def test_cell_averages_are_continuous_in_x(period):
    model = random_model(("mesh",), (period,), cells=True)
    run, params = runner(model), queries(model, 1)

    def largest_step(count):
        u = run(table(np.linspace(0.5, 3.5, count)[:, None], params))
        return np.abs(np.diff(u, axis=0)).max()

    assert largest_step(8000) < largest_step(1000) / 4


def test_any_number_and_order_of_rows_gives_the_same_values():
    model = random_model(("mesh",), (0.0,), cells=True)
    run, rows = runner(model), table(grid_points(model), queries(model, 20))
    expected, order = run(rows), np.random.default_rng(3).permutation(len(rows))
    for count in (0, 1, 127, 128, 129, 257, len(rows)):
        result = run(rows[order[:count]])
        assert result.shape == (count, 2)
        np.testing.assert_allclose(result, expected[order[:count]], rtol=0, atol=1e-11)


@pytest.mark.parametrize(("kind", "dimensions"), [("still", 2), ("mesh", 1), ("sheet", 2)])
def test_a_row_that_is_not_finite_gives_nan_and_harms_no_other(kind, dimensions):
    model = random_model((kind,), (0.0,) * dimensions)
    run, rows = runner(model), table(grid_points(model)[:8], queries(model, 1))
    expected = run(rows)
    rows[1, 0], rows[3, -1], rows[4, 0], rows[6, -1] = np.nan, np.nan, np.inf, -np.inf
    expected[[1, 3, 4, 6]] = np.nan
    np.testing.assert_allclose(run(rows), expected, rtol=0, atol=1e-11)


def test_queries_far_away_agree():
    model = random_model(("mesh",), (0.0,))
    x, params = np.array([-1e12, 2.0, 1e12]), np.array([[1e300, 5, -1e300], [0.2, 5, 1e4]])
    expected = model(params, x).reshape(-1, 2)
    np.testing.assert_allclose(runner(model)(table(x[:, None], params)), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("kind", "options", "inputs", "outputs"),
    [
        ("mesh", {"fields": 1, "names": ("t", "c", "nu")}, ["x", "t", "c", "nu"], ["u"]),
        ("sheet", {}, ["x", "y", "p1", "p2", "p3"], ["u1", "u2"]),
    ],
)
def test_the_file_has_the_form_of_the_other_networks(kind, options, inputs, outputs):
    model = random_model((kind,), (0.0,) * (len(inputs) - 3), **options)
    exported = fitted_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    assert exported.SerializeToString() == fitted_onnx(model).SerializeToString()
    assert exported.ir_version == onnx_writer.IR_VERSION
    assert [(o.domain, o.version) for o in exported.opset_import] == [("", onnx_writer.OPSET)]
    (entry,) = exported.metadata_props
    record = json.loads(entry.value)
    assert (entry.key, record["inputs"], record["outputs"]) == (metadata.KEY, inputs, outputs)


def test_the_command_names_the_columns_of_a_mesh_with_several_fields(cli, tmp_path):
    rom.save(SHAPES["flow"](), source := tmp_path / "flow.nwr")

    status, out, _ = cli("rom", "export", source, "-o", tmp_path / "flow.onnx")

    assert status == 0
    assert "(x, y, t, c) -> (v_1, v_2, p)" in out
    session = onnxruntime.InferenceSession(tmp_path / "flow.onnx")
    (u,) = session.run(None, {"input": np.array([[0.3, 0.6, 0.5, 0.9]])})
    np.testing.assert_allclose(u, [[0.5 * 0.6, 0.9 * 0.3, 1.5 * 0.3 - 0.9 * 0.6]], atol=1e-6)


def test_a_model_too_large_for_onnx_is_refused(monkeypatch):
    monkeypatch.setattr("netwright.rom.exporting.fitted.MAX_BYTES", 1000)
    with pytest.raises(UnreachableError, match="coarser grid"):
        fitted_onnx(random_model(("still",), (0.0,)))
