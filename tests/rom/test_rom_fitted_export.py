"""A fitted model as ONNX: onnxruntime must give what the model gives."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from netwright import rom
from netwright.errors import UnreachableError
from netwright.formats.onnx import metadata, writer as onnx_writer
from netwright.rom.exporting.fitted import fitted_onnx
from netwright.rom.fitting.model import Errors, FittedModel, Layout
from netwright.rom.fitting.moving_mesh import MovingMesh
from netwright.rom.fitting.parts import PodModes
from netwright.rom.fitting.warped_spline import Chart, WarpedSpline
from netwright.rom.grid import Scaling, edges_around
from netwright.rom.queries import Parameters
from netwright.rom.regression import FAMILIES, Kernel, Regressor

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


def random_model(kinds, periods, *, cells=False, fields=2, unit=1.0, sway=0.002, names=None):
    """On an uneven grid whose first axis decreases; the second of three parameters is constant."""
    rng, dimensions = np.random.default_rng(0), len(periods)
    origins, lengths = unit * np.array([[3.0, -1.0], [-2.0, 2.0]])[:, :dimensions]
    axes = []
    for k, count in enumerate((19, 6)[:dimensions]):
        steps = np.cumsum(rng.uniform(0.3, 1, count))
        ends = edges_around(steps)
        scaled = (steps - ends[0]) / np.ptp(ends) * (periods[k] or 1)
        axes.append(origins[k] + lengths[k] * scaled)
    layout = Layout(tuple(axes), edges_around(axes[0]) if cells else None, None, -1)
    scaling = Scaling(origins, lengths, periods, *unit * rng.uniform(1, 2, (2, fields)))
    grid = scaling.grid(layout.axes, layout.edges)
    return FittedModel(
        "transport",
        tuple(random_part(kind, rng, grid, fields, sway) for kind in kinds),
        Regressor(rng.random((11, 2)), 0.3 * rng.normal(size=(11, len(KERNELS))), KERNELS),
        Parameters(unit * np.array([0, 5.0, -2]), unit * np.array([0.5, 5, 7]), names),
        scaling,
        layout,
        Errors(1e-3, 1e-4, 0.1, 0.0, 4, 2, (), ()),
    )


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
    axes = model._layout.axes
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def assert_agrees(model, params, tolerance=1e-10):
    """On the training grid and, unless the values are averages, far around it."""
    run, points = runner(model), grid_points(model)
    cases = [(points, model(params))]
    if model._layout.edges is None:
        shares = np.random.default_rng(2).uniform(-1.5, 2.5, (200, points.shape[1]))
        around = points[0] + shares * (points[-1] - points[0])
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


def test_a_model_too_large_for_onnx_is_refused(monkeypatch):
    monkeypatch.setattr("netwright.rom.exporting.fitted.MAX_BYTES", 1000)
    with pytest.raises(UnreachableError, match="coarser grid"):
        fitted_onnx(random_model(("still",), (0.0,)))
