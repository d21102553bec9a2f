"""The files of `rom predict`, read back by VTK, meshio, xarray and pandas."""

import json
import os
from functools import cache
from pathlib import Path

import meshio
import numpy as np
import pandas as pd
import pytest
import pyvista as pv
import skfem
import xarray as xr

from netwright import InputError, rom
from netwright.rom.snapshots.mesh import Mesh

DATA = Path(__file__).parents[1] / "data"
SUFFIXES = [".npz", ".csv", ".nc", ".xdmf", ".pvd"]
TIMES, QUERIES = np.linspace(0, 1, 5), np.array([0.1, 0.3, 0.45, 0.8])
AXES = np.arange(4.0), np.arange(5.0) / 2, np.arange(6.0)[::-1] / 7
_MESH = skfem.MeshTri().refined(2)
TRIANGLES = Mesh(_MESH.p.T, (("triangle", _MESH.t.T),))
_STRIP = np.array([[x, y] for x in range(5) for y in range(2)], float)
_MIXED = (
    ("quad", np.array([[0, 2, 3, 1], [4, 6, 7, 5]])),
    ("triangle", np.array([[2, 4, 5], [2, 5, 3], [6, 8, 9], [6, 9, 7]])),
)
GEOMETRIES = {
    "line": AXES[2],
    "plane": AXES[:2],
    "volume": AXES,
    "averages": (np.arange(5.0) ** 2, np.arange(7.0) / 3),
    "shuffled": np.random.default_rng(0).permutation(np.indices((4, 5)).reshape(2, -1).T / 3),
    "triangles": TRIANGLES,
    "cells": Mesh(_STRIP, _MIXED, on_cells=True),
    "cloud": np.random.default_rng(0).uniform(size=(20, 3)),
    "scalars": None,
}


def exact(points, t):
    """Linear in t, so that any method fits it. No two axes can be swapped."""
    x, y, z = np.pad(points, ((0, 0), (0, 3 - points.shape[1]))).T
    return 2 + np.sin(x + 2 * y + 3 * z) + (1 + x) * np.reshape(t, (-1, 1))


@cache
def model_on(name):
    x = GEOMETRIES[name]
    if name == "line" or isinstance(x, tuple):
        axes = [(a[1:] + a[:-1]) / 2 for a in x] if name == "averages" else x
        grid = np.stack(np.meshgrid(*([x] if name == "line" else axes), indexing="ij"), -1)
    else:
        grid = np.empty(0) if x is None else getattr(x, "points", x)
    u = exact(grid.reshape(-1, grid.shape[-1]) if grid.size else np.empty((1, 0)), TIMES)
    return rom.fit(x, {"t": TIMES}, {"heat": u.reshape(len(TIMES), *grid.shape[:-1])})


def through_vtk(path):
    """The time and the data set of each step."""
    reader = pv.get_reader(path)
    for time in reader.time_values:
        reader.set_active_time_value(time)
        data = reader.read()
        yield time, data[0] if isinstance(data, pv.MultiBlock) else data


def rows_of(path, name):
    """The time, the point (with three coordinates) and the value of each number in a file."""
    if path.endswith((".xdmf", ".pvd")):
        frames = []
        for time, data in through_vtk(path):
            points = (data.cell_centers() if name in data.cell_data else data).points
            frames.append(
                pd.DataFrame(points, columns=[*"xyz"]).assign(t=time, **{name: data[name]})
            )
        table = pd.concat(frames)
    elif path.endswith(".nc"):
        with xr.open_dataset(path) as data:
            table = data[name].to_dataframe().reset_index().rename(columns={"time": "t"})
    else:
        table = pd.read_csv(path)
    return table.reindex(columns=["t", *"xyz", name], fill_value=0).to_numpy()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("q.npy", QUERIES)


def predict(cli, model, output, *words):
    rom.save(model, "m.nwr")
    return cli("rom", "predict", "m.nwr", "q.npy", "-o", output, *words)


def old_model():
    return rom.load(DATA / "version1_sheet.nwr")


@pytest.mark.long
@pytest.mark.parametrize("suffix", SUFFIXES[1:])
@pytest.mark.parametrize("name", GEOMETRIES)
def test_each_value_lies_at_its_time_and_place(name, suffix):
    (path, *_) = rom.write_predictions(model := model_on(name), QUERIES, "out" + suffix)
    rows = rows_of(path, "heat")

    assert len(rows) == model(QUERIES)["heat"].size
    for t in QUERIES:
        own = rows[np.isclose(rows[:, 0], t)]
        assert len(own) * len(QUERIES) == len(rows)
        np.testing.assert_allclose(own[:, 4], exact(own[:, 1:4], t)[0], 1e-3)


@pytest.mark.long
@pytest.mark.parametrize("name", ["plane", "volume", "triangles", "cells", "cloud"])
def test_meshio_reads_the_same(name):
    model = model_on(name)
    u = model(QUERIES)["heat"].reshape(len(QUERIES), -1)
    rom.write_predictions(model, QUERIES, "out.xdmf")
    rom.write_predictions(model, QUERIES[2], "one.vtu")
    single = meshio.read("one.vtu")
    with meshio.xdmf.TimeSeriesReader("out.xdmf") as reader:
        nodes, cells = reader.read_points_cells()
        time, on_nodes, on_cells = reader.read_data(2)

    assert time == single.field_data["t"] == QUERIES[2]
    np.testing.assert_array_equal(nodes, single.points)
    for one, other in zip(cells, single.cells, strict=True):
        np.testing.assert_array_equal(one.data, other.data)
    for arrays in (on_nodes | on_cells, single.point_data | single.cell_data):
        np.testing.assert_allclose(np.hstack(arrays["heat"]), u[2], 1e-12)


@pytest.mark.long
@pytest.mark.parametrize("suffix", [".npz", ".nc", ".xdmf", ".pvd"])
@pytest.mark.parametrize("name", ["volume", "averages", "triangles"])
def test_predictions_are_snapshots(name, suffix):
    rom.write_predictions(model_on(name), QUERIES, "out" + suffix)
    data = rom.read_snapshots("out" + suffix, u="heat")

    np.testing.assert_array_equal(data.params, QUERIES[:, None])
    np.testing.assert_allclose(*data.fields.values(), exact(data.points, QUERIES), 1e-3)


@pytest.mark.long
def test_paraviews_readers_of_netcdf():
    from vtkmodules.vtkIONetCDF import vtkNetCDFCFReader, vtkNetCDFUGRIDReader

    for name, reader in [("volume", vtkNetCDFCFReader()), ("triangles", vtkNetCDFUGRIDReader())]:
        rom.write_predictions(model_on(name), QUERIES, f"{name}.nc")
        reader.SetFileName(f"{name}.nc")
        reader.UpdateTimeStep(QUERIES[2])
        data = pv.wrap(reader.GetOutputDataObject(0))

        np.testing.assert_allclose(data["heat"], exact(data.points, QUERIES[2])[0], 1e-3)


@pytest.mark.long
def test_vectors_complex_fields_masks_and_odd_names():
    u = exact(TRIANGLES.nodes, TIMES)
    u[:, 7] = np.nan
    odd, time = '=1+1/<b>"é"&\x07', "@t;x"
    fields = {"flow": u[..., None] * [1, -2], "wave": u * (1 + 3j), odd: u, "x": -u}
    fields["stress"] = u[..., None] * np.arange(6)
    model = rom.fit(TRIANGLES, {time: TIMES}, fields)
    u = model(QUERIES)
    for suffix in SUFFIXES:
        rom.write_predictions(model, QUERIES, "out & in" + suffix)

    for suffix in (".pvd", ".xdmf"):
        _, data = list(through_vtk("out & in" + suffix))[1]
        np.testing.assert_array_equal(data["flow"], u["flow"][1][:, [0, 1, 1]] * [1, 1, 0])
        np.testing.assert_array_equal(data["wave_real"] + 1j * data["wave_imag"], u["wave"][1])
        last = data["stress_6"] if suffix == ".xdmf" else data["stress"][:, 5]
        np.testing.assert_array_equal(last, u["stress"][1, :, 5])
        assert np.flatnonzero(np.isnan(data[odd[:-1] + "_"])).tolist() == [7]
    table = pd.read_csv("out & in.csv")
    assert [*table][:9] == [
        "'" + time,
        "x",
        "y",
        "flow_1",
        "flow_2",
        "wave_real",
        "wave_imag",
        "'" + odd,
        "field_x",
    ]
    np.testing.assert_allclose(table["wave_imag"], u["wave"].imag.ravel())
    with xr.open_dataset("out & in.nc") as data:
        np.testing.assert_array_equal(data["flow_2"], u["flow"][..., 1])
        assert len(data.filter_by_attrs(long_name=odd[:-1] + "_")) == 1
    with np.load("out & in.npz") as arrays:
        np.testing.assert_array_equal(arrays["wave"], u["wave"])
        np.testing.assert_array_equal(arrays["u"][:, 1], u["flow"][..., 1])
        np.testing.assert_array_equal(arrays["triangle_cells"], _MESH.t.T)


@pytest.mark.long
def test_an_equation_with_queries_in_any_order(cli):
    model = rom.build("sin(x)", {"x": (0, 1), "t": (0, 1), "c": (1, 2)}, 1e-3, speed="c")
    np.save("q.npy", params := np.array([[0.5, 1], [0.5, 2], [0.2, 1.5]]))
    status, out, _ = predict(cli, model, "out.vtu", "--points", 9)
    predict(cli, model, "out.nc")

    assert (status, "counted from 0" in out) == (0, True)
    for k, (time, data) in enumerate(through_vtk("out.pvd")):
        assert [time, *data.field_data["t"], *data.field_data["c"]] == [k, *params[k]]
        np.testing.assert_allclose(
            data["u"], np.sin(data.points[:, 0] - params[k].prod()), atol=2e-3
        )
    with xr.open_dataset("out.nc") as data:
        assert abs(data.u - np.sin(data.x - data.c * data.t)).max() < 2e-3


@pytest.mark.long
@pytest.mark.parametrize(("name", "cause"), [("triangles", "no axes"), ("scalars", "no point")])
def test_points_need_axes(cli, name, cause):
    status, _, err = predict(cli, model_on(name), "out.vtu", "--points", 9)

    assert (status, cause in err, "leave out --points" in err) == (2, True, True)


@pytest.mark.long
def test_the_command_names_its_files_and_the_largest_error(cli):
    status, out, _ = predict(cli, model := old_model(), "out.vtu", "--json")
    facts = json.loads(out)

    assert (status, facts["file"]) == (0, "out.pvd")
    assert facts["files"][1:] == [f"out_{k}.vtu" for k in range(4)]
    assert facts["largest_error"] == max(facts["errors"]) == model.error_at(QUERIES).max()
    assert "wrote out.pvd and out_0.vtu to out_3.vtu: u for 4" in predict(cli, model, "out.vtu")[1]
    assert ".xdmf" in predict(cli, model, "out.vtk")[2]
    assert "fewer points" in predict(cli, model, "out.nc", "--points", 10**7)[2]


def test_scattered_points_become_vertices():
    points = np.random.default_rng(0).uniform(size=(7, 2))
    rom.write_predictions(model := old_model(), 0.5, "out.vtu", points)
    data = pv.read("out.vtu")

    np.testing.assert_array_equal(data["u"], model(0.5, points))
    assert data.n_cells == 7
    with pytest.raises(InputError, match="x must be"):
        rom.write_predictions(model, 0.5, "out.vtu", points[:, 0])


@pytest.mark.long
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_batches_give_the_same_file_and_one_warning(suffix, monkeypatch):
    def written():
        with pytest.warns(rom.OutsideRangeWarning) as caught:
            files = rom.write_predictions(old_model(), QUERIES + 0.5, "out" + suffix)
        assert sum(each.category is rom.OutsideRangeWarning for each in caught) == 1
        return [Path(file).read_bytes() for file in files]

    def values():
        return np.load("out.npz")["u"] if suffix == ".npz" else rows_of("out" + suffix, "u")

    assert written() == written()
    whole = values()
    monkeypatch.setattr("netwright.rom.predictions.predicted._BATCH", 3 * 24**2)
    written()

    np.testing.assert_allclose(values(), whole, atol=1e-12)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_changes_no_file(suffix, monkeypatch):
    rom.write_predictions(model := old_model(), QUERIES, "out" + suffix)
    before, call = {path: path.read_bytes() for path in Path().iterdir()}, type(model).__call__

    def failing(self, params, x):
        if params.max() > 0.8:
            raise KeyboardInterrupt
        return call(self, params, x)

    monkeypatch.setattr("netwright.rom.predictions.predicted._BATCH", 1)
    monkeypatch.setattr(type(model), "__call__", failing)
    with pytest.raises(KeyboardInterrupt):
        rom.write_predictions(model, QUERIES + 0.1, "out" + suffix)

    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("output", "other"), [("a.xdmf", "a.h5"), ("a.vtu", "a.pvd"), ("a.pvd", "a_2.vtu")]
)
def test_a_file_that_was_not_asked_for_is_not_replaced(cli, output, other):
    Path(other).write_text("a solver's")
    status, _, err = predict(cli, old_model(), output)

    assert (status, f"{other} would go with it" in err) == (2, True)
    os.replace("m.nwr", other)
    assert "also uses that file" in cli("rom", "predict", other, "q.npy", "-o", output)[2]
    assert sorted(os.listdir()) == sorted([other, "q.npy"])
