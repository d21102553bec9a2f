"""Nodes, volumes, masks, complex fields and scalars, in memory and in files."""

from dataclasses import replace
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
import zarr
from scipy.spatial import ConvexHull, Delaunay
from waves import CUBE, MU, PARAMS, U2, T, U, X, Y, assert_wave, wave

from netwright import InputError, rom
from netwright.rom.predictions.writing import write_predictions
from netwright.rom.snapshots.cells import lattice
from netwright.rom.snapshots.gather import gather
from netwright.rom.snapshots.mesh import Mesh
from netwright.rom.snapshots.reading import read_snapshots
from netwright.rom.snapshots.snapshots import loaded

pytestmark = pytest.mark.usefixtures("in_a_folder")
either_way = pytest.mark.usefixtures("either_way")

NODES = np.random.default_rng(0).random((60, 2))
TRIANGLES = Delaunay(NODES).simplices
Z = np.linspace(1, 2, 4)
BOX = np.stack(np.meshgrid(X, Y, Z, indexing="ij"), -1)
COLUMNS = {"t": PARAMS[:, 0], "mu": PARAMS[:, 1]}
ROWS = {name: ("n", column) for name, column in COLUMNS.items()}


def field(points, params=PARAMS):
    """Of shape (snapshots, *places), with no symmetry between the coordinates."""
    phase = points @ np.array([1.0, 2.3, 0.4])[: points.shape[-1]]
    return np.array([np.sin(phase - mu * t) + mu for t, mu in params])


V = field(NODES)


def assert_field(data, count):
    assert data.u.shape[0] == 6
    assert len(data.points) == count
    np.testing.assert_allclose(next(iter(data.fields.values())), field(data.points, data.params))


# Nodes and volumes


@pytest.mark.parametrize("x", [NODES, NODES.T, tuple(NODES.T), NODES.tolist()], ids=range(4))
def test_nodes_in_any_form(x):
    for u in (V, V.T):
        np.testing.assert_array_equal((data := gather(x, PARAMS, u)).mesh.nodes, NODES)
        assert_field(data, 60)


@pytest.mark.parametrize("cells", [TRIANGLES, TRIANGLES.T, TRIANGLES + 1.0], ids=range(3))
def test_values_lie_on_nodes_or_on_cells(cells):
    on_cells = gather(NODES, PARAMS, field(NODES[TRIANGLES].mean(1)), cells=cells)

    np.testing.assert_array_equal(gather(NODES, PARAMS, V, cells=cells).mesh.cells[0][1], TRIANGLES)
    assert_field(on_cells, len(TRIANGLES))


def test_four_corners_in_space_are_a_solid_or_a_surface():
    points = np.random.default_rng(1).random((60, 3))
    sheet = gather(np.meshgrid(X, Y + 0) + 0.1 * np.meshgrid(X, Y)[0], PARAMS, U2.swapaxes(1, 2))
    bent = np.column_stack([sheet.points, sheet.points[:, 0] ** 2])

    assert gather(points, PARAMS, V, cells=Delaunay(points).simplices).mesh.cells[0][0] == "tetra"
    assert gather(bent, PARAMS, field(bent), cells=sheet.mesh.cells[0][1]).mesh.dimension == 2


def test_padded_cells_of_several_kinds_keep_their_values():
    nodes = np.array([(0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1), (0, 2), (1, 2), (2, 2.0)])
    cells = [(0, 1, 4, 3), (1, 2, 5, -1), (3, 4, 7, 6), (1, 5, 4, -1), (4, 5, 8, 7)]
    centres = np.array([nodes[[k for k in cell if k >= 0]].mean(0) for cell in cells])

    assert_field(data := gather(nodes, PARAMS, field(centres), cells=cells), 5)
    np.testing.assert_allclose(data.mesh.sizes[data.places], [1, 0.5, 1, 0.5, 1])


@either_way
def test_three_axes():
    u, meshed = field(BOX), np.meshgrid(X, Y, Z)

    assert_field(gather((X, Y, Z), PARAMS, u.T), 160)
    assert_field(gather((X, Y, Z), PARAMS, u.reshape(6, -1)), 160)
    assert_field(gather(meshed, PARAMS, u.swapaxes(1, 2).reshape(6, -1)), 160)
    assert_field(
        gather((X, Y, Z), PARAMS, u.transpose(0, 3, 1, 2).reshape(6, -1), layout="n,zxy"), 160
    )


@either_way
def test_places_lead_back_to_the_order_and_shape_given():
    listed = np.random.default_rng(2).permutation(BOX.reshape(-1, 3))
    curved = BOX[:, :, 0, :2] + 0.1 * BOX[:, :, 0, 1::-1] ** 2

    for x, u, axes in (
        (listed, field(listed), 3),
        (np.moveaxis(curved, 2, 0), field(curved), 0),
        (np.moveaxis(curved, 2, 0), field(curved).swapaxes(1, 2), 0),
    ):
        assert_field(data := gather(x, PARAMS, u), u[0].size)
        np.testing.assert_array_equal(data.fields["u"][:, data.places], u)
        assert len(data.axes) == axes


@either_way
@pytest.mark.parametrize(("axis", "form"), [(1, 1), (2, -1)], ids=["blocks", "interleaved"])
def test_stacked_fields_are_told_apart_by_their_smoothness(axis, form):
    data = gather(NODES, PARAMS, np.stack([V, 1e3 * V**2, 0 * V], axis).reshape(6, -1))

    assert_field(data, 60)
    np.testing.assert_array_equal(data.fields["u2"], 1e3 * V**2)
    assert (data.form.axis, data.is_stacked) == (form, True)


def test_a_line_stacks_fields_only_if_the_layout_says_so():
    assert_wave(gather(X, PARAMS, np.hstack([U, -U]).T, layout="fx,n"))
    with pytest.raises(InputError, match="disagree"):
        gather(X, PARAMS, np.hstack([U, -U]))


def test_steps_without_times_are_counted(caplog):
    speeds = np.random.default_rng(3).random(20)
    u = np.array([field(NODES, [(k / 50, mu) for k in range(20)]) for mu in speeds])

    for stored in (u, u.swapaxes(0, 1)):
        data = gather(NODES, speeds, stored)
        np.testing.assert_allclose(data.u[:, 0], field(NODES, data.params / [50, 1]))
    assert "taken as t = 0, 1, 2" in caplog.text


@either_way
@pytest.mark.parametrize(
    "params", [{"t": T, "mu": MU}, {"time": T, "Re": MU}, PARAMS, PARAMS[[0, 3, 1, 4, 2, 5]]]
)
def test_every_order_of_a_layout(params):
    u, names = np.stack([U2, -U2], -1).reshape(2, 3, 8, 5, 2), ["mu", "t", "x", "y", "f"]

    for order in list(permutations(range(5)))[::7]:
        layout = ",".join(names[k] for k in order)
        assert_wave(
            loaded(gather((X, Y), params, u.transpose(order), layout=layout), 1), axes=(X, Y)
        )
    assert_wave(loaded(gather(X, params, CUBE.swapaxes(1, 2), layout="mu,x,t"), 1))


# Masks, complex numbers and vectors

HOLE = np.hypot(*(NODES - 0.5).T) < 0.25


def with_value(u, index, value):
    u = u.copy()
    u[index] = value
    return u


@either_way
def test_points_that_are_always_missing_are_a_mask():
    u = np.where(HOLE, np.nan, V)

    for given in (u, np.ma.masked_array(V, np.isnan(u)), {"a": u, "b": 1j * u}):
        np.testing.assert_array_equal((data := gather(NODES, PARAMS, given)).mask, HOLE)
        np.testing.assert_array_equal(loaded(data, 1).u[:, 0], u)
        assert np.isnan(loaded(data, 1).u[..., HOLE]).all()


@either_way
@pytest.mark.parametrize(
    ("index", "value", "cause"),
    [
        ((1, HOLE.argmax()), 0, "the mask moves: snapshot 1 .* has a value at x = "),
        ((1, HOLE.argmin()), np.nan, r"snapshot 1 .*\n.*a mask that moves"),
        ((0, HOLE.argmin()), np.nan, r"snapshot 0 .*\n.*a mask that moves"),
        (0, np.nan, "snapshot 0 .* is not finite"),
        ((), np.nan, "snapshot 0 .* is not finite"),
    ],
)
def test_a_mask_that_moves_is_named(index, value, cause):
    with pytest.raises(InputError, match=cause):
        loaded(gather(NODES, PARAMS, with_value(np.where(HOLE, np.nan, V), index, value)), 1)


@pytest.mark.long
@either_way
def test_a_part_of_the_grid_that_was_never_written_is_no_mask():
    with h5py.File("a.h5", "w") as file:
        file.update(x=X, params=PARAMS)
        file.create_dataset("u", U.shape, float, chunks=(6, 4), fillvalue=np.nan)[:, :4] = U[:, :4]
    group = zarr.create_group("a.zarr")
    group["x"], group["params"] = X, PARAMS
    group.create_array("u", shape=U.shape, dtype=float, chunks=(6, 4), fill_value=np.nan)
    group["u"][:, :4] = U[:, :4]
    with netCDF4.Dataset("a.nc", "w", format="NETCDF3_CLASSIC") as file:
        for name, values in {"t": np.arange(6.0), "x": X}.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        file.createVariable("u", "f4", ("t", "x"))[:, :4] = U[:, :4]
        file.createVariable("v", "f4", ("t", "x"), fill_value=-9)[:, :4] = U[:, :4]

    for path in ("a.h5", "a.zarr", "a.nc"):
        with pytest.raises(InputError, match=r"x = 1\b.* missing|missing .* x = 1\b"):
            loaded(read_snapshots(path, u="u"), 1)
    np.testing.assert_array_equal(read_snapshots("a.nc", u="v").mask, X >= 1)


@either_way
def test_complex_and_vector_fields_keep_their_form():
    late = with_value(V + 0j, (1, 7), 1j)
    fields = {"p": V + 1e-9j, "psi": late, "v": np.stack([V, 1j * V, -V], -1)}
    data = gather(NODES, PARAMS, fields)

    assert data.u.shape == (6, 9, 60)
    assert data.fields["p"].dtype == float
    for name in ("psi", "v"):
        np.testing.assert_array_equal(data.fields[name], fields[name])


# Scalars


@pytest.mark.parametrize(
    ("x", "u"),
    [
        (None, U[:, 0]),
        (None, U),
        ([0.5], U[:, :1]),
        (X[:3], U[:, :3]),
        (None, {"lift": U[:, 0], "force": U[:, 1:4]}),
        (None, pd.DataFrame({"lift": U[:, 0], "drag": U[:, 1]})),
    ],
    ids=range(6),
)
def test_scalars(x, u):
    data = gather(x, PARAMS, u)
    restored = data.form.restored(data.u[..., 0], 0)

    assert (data.axes, data.mesh, data.u.shape[2]) == ((), None, 1)
    np.testing.assert_equal(restored, {k: np.array(u[k]) for k in u} if data.form.is_named else u)


def test_files_of_scalars():
    outputs = {"lift": U[:, 0], "drag": U[:, 1]}
    frame = pd.DataFrame(COLUMNS | outputs)
    frame.to_csv("a.csv")
    frame.rename(columns={"t": "x", "mu": "Re"}).to_csv("named.csv")
    scipy.io.savemat("a.mat", COLUMNS | outputs)
    np.savez("a.npz", params=PARAMS, **outputs)
    frame.set_index(["mu", "t"]).to_xarray().to_netcdf("a.nc")
    frame.to_xarray().to_netcdf("rows.nc")

    for path in ("a.csv", "named.csv", "a.mat", "a.npz", "a.nc", "rows.nc"):
        data = read_snapshots(path, params="x,Re" if path == "named.csv" else ())
        np.testing.assert_array_equal(data.params, PARAMS)
        np.testing.assert_allclose(data.u[..., 0], U[:, :2])
        assert data.field_names == ("lift", "drag")


@pytest.mark.parametrize(
    ("given", "cells", "cause"),
    [
        ((NODES[1:], V), None, r"u has shape \(6, 60\), but x has 59 nodes"),
        ((NODES[:30], V), None, "nodes do not match u"),
        ((NODES, np.hstack([V, V])[:, ::-1]), None, "nodes do not match u"),
        ((np.stack([NODES] * 6), V), None, "mesh changes between snapshots"),
        ((with_value(NODES, (3, 1), np.nan), V), None, "y is nan at index 3"),
        ((0 * NODES + [1, 2], V), None, "at one point"),
        (((V, V**2), V), None, "mesh changes between snapshots"),
        ((NODES, V), TRIANGLES + 2, "cells do not match the 60 nodes"),
        ((NODES, V), TRIANGLES[:, 0], "cells has shape"),
        ((X, U), TRIANGLES, "`cells` needs nodes"),
        ((NODES, {"a": V, "b": np.where(HOLE, np.nan, V)}), None, "mask differs .* b is missing"),
        ((None, np.tile(V, 2)), None, "64 scalars, or give its grid"),
        ((None, with_value(U, np.s_[:, 2], np.nan)), None, "snapshot 0 .* in field u3"),
        ((X[:3], U[:, :2]), None, "x has 3 points"),
    ],
    ids=range(14),
)
def test_bad_data_names_its_cause(given, cells, cause):
    with pytest.raises(InputError, match=cause):
        gather(given[0], PARAMS, given[1], cells=cells)


# Files


@either_way
def test_meshes_in_files_of_arrays():
    np.savez("a.npz", nodes=NODES, triangles=TRIANGLES, params=PARAMS, pressure=V)
    scipy.io.savemat(
        "a.mat", {"x": NODES[:, 0], "y": NODES[:, 1], "elements": TRIANGLES + 1, "u": V.T} | COLUMNS
    )
    np.savez("b.npz", x=NODES.T, params=PARAMS, u=V)
    np.save("cells.npy", TRIANGLES)

    for data in (
        *map(read_snapshots, ("a.npz", "a.mat")),
        read_snapshots("b.npz", cells="cells.npy"),
    ):
        assert_field(data, 60)
        np.testing.assert_array_equal(data.mesh.cells[0][1], TRIANGLES)


def test_long_tables_of_nodes_and_of_volumes():
    for points in (NODES, NODES[np.argsort(NODES[:, 0])], BOX.reshape(-1, 3)):
        rows = [[*row, *point] for row in PARAMS for point in points]
        frame = pd.DataFrame(rows, columns=["t", "mu", *"xyz"[: points.shape[1]]])
        frame.assign(p=field(points).ravel()).to_csv("a.csv", index=False)

        assert_field(data := read_snapshots("a.csv"), len(points))
        np.testing.assert_allclose(data.points, points)


def test_the_one_vector_that_can_be_the_time():
    times = np.linspace(0, 1, 6)
    arrays = {"x": X, "uu": U.T, "tt": times, "energy": 2 - times, "y": X**2}
    scipy.io.savemat("a.mat", arrays)
    np.savez(
        "b.npz",
        x=X,
        tau=Z,
        mu=MU,
        u=np.stack([wave(np.column_stack([Z, 0 * Z + mu])) for mu in MU]),
    )
    np.savez("c.npz", **arrays, mass=times**2)

    np.testing.assert_array_equal(read_snapshots("a.mat").params[:, 0], times)
    np.testing.assert_array_equal(read_snapshots("a.mat").axes, [X])
    assert_wave(read_snapshots("b.npz"), 8)
    with pytest.raises(InputError, match="tt, mass could each be the time"):
        read_snapshots("c.npz")


def on_nodes(points, dim, **others):
    own = {name: (dim, column) for name, column in zip("xyz", points.T, strict=False)}
    return xr.Dataset({"p": ((dim, "n"), field(points).T)} | others, own | ROWS)


CURVED = BOX[:, :, 0, :2] + 0.1 * BOX[:, :, 0, 1::-1] ** 2
FINE = np.reshape(np.meshgrid(*[np.linspace(0, 1, 12)] * 2), (2, -1)).T
UGRID = {
    "mesh": ((), 0, {"cf_role": "mesh_topology", "face_node_connectivity": "corners"}),
    "corners": (("face", "three"), TRIANGLES + 1, {"start_index": 1}),
    "mesh_node_x": ("node", NODES[:, 0]),
    "mesh_node_y": ("node", NODES[:, 1]),
}
DATASETS = {
    "stacked": (on_nodes(BOX[:, :, 0, :2].reshape(-1, 2), "z"), 40),
    "counted": (on_nodes(NODES, "z").assign_coords(z=np.arange(60)), 60),
    "counted grid": (on_nodes(FINE, "z").assign_coords(z=np.arange(144.0)), 144),
    "solid": (on_nodes(np.random.default_rng(4).random((60, 3)), "z"), 60),
    "vectors": (on_nodes(NODES, "i", v=(("n", "i", "component"), np.stack([V, V], -1))), 60),
    "nodes": (xr.Dataset({"p": (("n", "i"), V), "points": (("i", "d"), NODES)}, ROWS), 60),
    "UGRID": (xr.Dataset({"p": (("n", "node"), V)} | UGRID, ROWS), 60),
    "faces": (
        xr.Dataset({"p": (("n", "face"), field(NODES[TRIANGLES].mean(1)))} | UGRID, ROWS),
        len(TRIANGLES),
    ),
    "curved": (
        xr.Dataset(
            {"p": (("n", "i", "j"), field(CURVED))},
            {"lon_rho": (("i", "j"), CURVED[..., 0]), "lat_rho": (("j", "i"), CURVED[..., 1].T)}
            | ROWS,
        ),
        40,
    ),
    "bed": (
        xr.Dataset(
            {"p": (list("nxy"), field(BOX[:, :, 0, :2])), "z": (list("xy"), U2[0])},
            {"x": X, "y": Y} | ROWS,
        ),
        40,
    ),
    "volume": (
        xr.Dataset({"p": (list("zyxn"), field(BOX).T)}, {"x": X, "y": Y, "z": Z} | ROWS),
        160,
    ),
}


@pytest.mark.parametrize(("data", "count"), DATASETS.values(), ids=DATASETS)
def test_datasets_on_any_geometry(data, count):
    data.to_netcdf("a.nc", engine="scipy")

    assert_field(gather(data), count)
    assert_field(read_snapshots("a.nc"), count)


def test_dimensions_that_xarray_has_stacked_or_that_have_names():
    plane = xr.DataArray(U2.reshape(2, 3, 8, 5), {"mu": MU, "t": T, "x": X, "y": Y})
    runs = plane.rename(mu="run").assign_coords(run=["slow", "fast"], speed=("run", MU))

    for data in (plane.stack(z=("y", "x")), plane.stack(run=("mu", "t")), runs):
        assert_wave(gather(data), axes=(X, Y))


def test_a_curve_with_its_own_coordinate_is_a_line():
    track = {"x": ("z", np.cos(X)), "y": ("z", 0 * X), "z": X, "time": np.arange(6.0)}
    xr.Dataset({"p": (("z", "time"), U.T)}, track).to_netcdf("a.nc")

    np.testing.assert_array_equal((data := read_snapshots("a.nc")).axes, [X])
    np.testing.assert_array_equal(data.u[:, 0], U)


def test_a_dataset_whose_nodes_move_is_named():
    with pytest.raises(InputError, match="mesh changes between snapshots: x"):
        gather(on_nodes(NODES, "i").assign_coords(x=(("n", "i"), V), y=(("n", "i"), V)))


def test_dimension_scales_settle_a_square_array():
    with h5py.File("a.h5", "w") as file:
        file.update(s=X, time=X + 1, h=np.arange(64.0).reshape(8, 8))
        for dim, name in zip(file["h"].dims, ("s", "time"), strict=True):
            file[name].make_scale()
            dim.attach_scale(file[name])

    np.testing.assert_array_equal(read_snapshots("a.h5").u[:, 0], np.arange(64).reshape(8, 8).T)


@pytest.mark.long
def test_workbooks_of_several_sheets():
    frame = pd.DataFrame(U, pd.MultiIndex.from_arrays(PARAMS.T, names=("t", "mu")), X)
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame(U).to_excel(book, sheet_name="u")
        pd.DataFrame({"x": X}).to_excel(book, sheet_name="grid", index=False)
        pd.DataFrame({"Re": COLUMNS["mu"], "t": COLUMNS["t"]}).to_excel(book, sheet_name="params")
    with pd.ExcelWriter("b.xlsx") as book:
        frame.reset_index().to_excel(book, sheet_name="Run 1")
        (-frame).reset_index().to_excel(book, sheet_name="Run 2")

    assert_wave(read_snapshots("a.xlsx"))
    assert_wave(read_snapshots("b.xlsx", sheet="run 1"))
    with pytest.raises(InputError, match=r"Run 2.*`sheet`"):
        read_snapshots("b.xlsx")


def test_merged_cells_of_an_outer_index():
    frame = pd.DataFrame(U, pd.MultiIndex.from_arrays(PARAMS.T[::-1], names=("mu", "t")), X)
    frame = frame.rename_axis(columns="x")

    for table in (frame, frame.T, frame.stack().rename("u")):
        table.to_excel("a.xlsx")
        assert_wave(read_snapshots("a.xlsx"))


def test_published_files_load_as_saved(shared, request):
    folder = request.config.invocation_params.dir / shared / "public" / "snapshots"
    x, params, u = (
        folder / f"smithers_{n}.npy" for n in ("coords_airfoil", "params", "snapshots_p_airfoil")
    )

    assert read_snapshots(folder / "pinns_ks.mat").u.shape == (201, 1, 513)
    assert read_snapshots(folder / "pinns_nls.mat").u.shape == (201, 2, 256)
    assert read_snapshots(u, x=x, params=params).u.shape == (100, 1, 448)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("elastic_block", (500, 2, 1346)),
        ("graetz", (200, 1, 5160)),
        ("navier_stokes", (500, 3, 1639)),
        ("termal", (8, 1, 304)),
        ("unsteady_heat", (10_000, 1, 441)),
    ],
)
def test_the_sets_of_smithers_load_as_saved(name, shape):
    if (spec := find_spec("smithers")) is None:
        pytest.skip("smithers is not installed")
    folder = Path(spec.origin).parent / "dataset" / "datasets" / name
    data = read_snapshots(
        folder / "snapshots.npy", x=folder / "coords.npy", params=folder / "params.npy"
    )

    assert (len(data.u), data.u.shape[1], len(data.points)) == shape


@pytest.mark.long
@pytest.mark.parametrize("suffix", ["nc", "csv"])
@pytest.mark.parametrize(
    ("x", "u", "cells"),
    [
        (NODES, V, TRIANGLES),
        (NODES, field(NODES[TRIANGLES].mean(1)), TRIANGLES),
        ((X, Y, Z), field(BOX), None),
        (None, {"lift": V[:, 0], "drag": V[:, 1]}, None),
    ],
    ids=["nodes", "cells", "volume", "scalars"],
)
def test_predictions_are_read_back(x, u, cells, suffix):
    params = {"t": COLUMNS["t"], "mu" if x is None else "Re": COLUMNS["mu"]}
    model = rom.fit(given := gather(x, params, u, cells=cells))
    write_predictions(model, PARAMS, f"a.{suffix}")
    data = read_snapshots(f"a.{suffix}")

    assert data.param_names == given.param_names
    np.testing.assert_allclose(data.params, PARAMS)
    np.testing.assert_allclose(data.points, given.points)
    np.testing.assert_allclose(data.u, gather(x, params, model(PARAMS), cells=cells).u)


# Widths


def test_widths_use_the_sizes_of_cells_and_leave_out_the_mask():
    sides = NODES[TRIANGLES[:, 1:]] - NODES[TRIANGLES[:, :1]]
    areas, u = np.abs(np.linalg.det(sides)) / 2, field(NODES[TRIANGLES].mean(1))
    u[:, :9], areas[:9] = np.nan, 0
    spread = np.sqrt((np.nan_to_num(u - u.mean(0)) ** 2 @ areas).max())
    widths = rom.widths(NODES, PARAMS, u, cells=TRIANGLES)

    assert widths.spread == pytest.approx(spread)
    assert widths.upper[2] < 1e-6 < widths.lower[1]  # a sine, a cosine and a constant
    assert np.isfinite(widths.continuum_upper).all()


@pytest.mark.parametrize(
    ("x", "u"), [(None, V[:, :5]), (NODES, 1j * V), ((X, Y, Z), field(BOX))], ids=range(3)
)
def test_widths_of_scalars_complex_nodes_and_volumes(x, u):
    widths = rom.widths(x, PARAMS, u)

    assert widths.upper[2] < 1e-6 < widths.lower[1]


# What a file or a table of cells leaves unsaid

SQUARES = Mesh(BOX[:, :, 0, :2].reshape(-1, 2), lattice(BOX.shape[:2], "C"))
CUBES = Mesh(BOX.reshape(-1, 3) @ [[1, 0, 0], [0.3, 1, 0], [0, 0, 9]], lattice(BOX.shape[:3], "C"))
SHEET = replace(SQUARES, nodes=np.column_stack([SQUARES.nodes, SQUARES.nodes[:, 0] ** 2]))


@pytest.mark.parametrize(
    ("mesh", "order"),
    [
        (SQUARES, [0, 1, 3, 2]),
        (SHEET, [0, 1, 3, 2]),
        (SHEET, [3, 2, 1, 0]),
        (CUBES, [0, 1, 3, 2, 4, 5, 7, 6]),
        (CUBES, [0, 4, 3, 1, 7, 5, 2, 6]),  # as in scikit-fem
        (CUBES, [4, 5, 6, 7, 0, 1, 2, 3]),
    ],
    ids=range(6),
)
def test_corners_in_the_order_of_another_library_keep_the_cells_sizes(mesh, order):
    data = gather(mesh.nodes, PARAMS, field(mesh.nodes), cells=mesh.cells[0][1][:, order])

    np.testing.assert_allclose(data.mesh.sizes, mesh.sizes)


def test_middles_may_face_their_corners():
    corners = NODES[TRIANGLES]
    middles = (corners.sum(1, keepdims=True) - corners) / 2
    nodes = np.hstack([corners, middles]).reshape(-1, 2)

    data = gather(nodes, PARAMS, field(nodes), cells=np.arange(len(nodes)).reshape(-1, 6))

    assert data.mesh.cells[0][0] == "triangle6"
    assert data.mesh.sizes.sum() == pytest.approx(ConvexHull(NODES).volume)


def test_cells_that_are_tangled_or_belong_to_another_numbering_are_refused():
    renumbered = np.random.default_rng(0).permutation(60)[TRIANGLES]
    twisted = CUBES.cells[0][1][:, [0, 1, 2, 3, 5, 4, 6, 7]]

    with pytest.raises(InputError, match="do not match the 60 nodes: they overlap"):
        gather(NODES, PARAMS, V, cells=renumbered)
    with pytest.raises(InputError, match="tangled"):
        gather(CUBES.nodes, PARAMS, field(CUBES.nodes), cells=twisted)


def test_the_blocks_of_meshio_are_cells():
    mesh = pytest.importorskip("meshio").Mesh(NODES, [("triangle", TRIANGLES)])

    for cells in (mesh.cells, mesh.cells_dict):
        data = gather(mesh.points, PARAMS, V, cells=cells)
        assert data.mesh.sizes.sum() == pytest.approx(ConvexHull(NODES).volume)
    with pytest.raises(InputError, match="give its `points`"):
        gather(mesh, PARAMS, V)


def test_snapshots_of_different_lengths_name_the_changing_mesh():
    with pytest.raises(InputError, match=r"\(60,\) and \(59,\).*mesh changes"):
        gather(NODES, PARAMS, [*V[:5], V[5, 1:]])


def test_a_large_smooth_block_does_not_make_a_rough_one_pass_for_interleaved():
    nodes = np.reshape(np.meshgrid(*[np.linspace(0, 1, 40)] * 2), (2, -1)).T
    nodes = nodes + 0.003 * np.random.default_rng(0).standard_normal(nodes.shape)

    with pytest.raises(InputError, match="no clear order"):
        gather(nodes, PARAMS, np.hstack([field(12 * nodes), 1e5 + field(nodes)]))


@pytest.mark.parametrize("layers", [2, 3])
def test_a_volume_of_few_layers_is_a_mesh(layers):
    u, edges = field(BOX[:, :, :layers]), (X, Y, Z[: layers + 1])
    centres = np.stack(np.meshgrid(*((a[1:] + a[:-1]) / 2 for a in edges), indexing="ij"), -1)

    assert_field(data := gather((X, Y, Z[:layers]), PARAMS, u.T), 40 * layers)
    np.testing.assert_array_equal(data.fields["u"][:, data.places], u.transpose(0, 3, 2, 1))
    assert_field(gather(edges, PARAMS, field(centres)), 28 * layers)


@pytest.mark.parametrize(
    ("names", "attrs"), [(("lon", "lat", "depth"), {}), (("x", "y", "s"), {"positive": "up"})]
)
def test_a_vertical_coordinate_is_the_third_axis(names, attrs):
    axes = dict(zip(names, (X, Y, (names[2], Z, attrs)), strict=True))

    assert_field(gather(xr.Dataset({"p": (("n", *names), field(BOX))}, axes | ROWS)), 160)


def test_a_profile_whose_position_wavers_is_a_line():
    z, (x, y) = np.linspace(-9, 0, 60), NODES.T
    counted = ("z", np.arange(60.0), {"units": "m"})

    for own in (z, counted):
        coords = {"z": own, "x": ("z", x), "y": ("z", y)} | ROWS
        data = gather(dataset := xr.Dataset({"p": (("z", "n"), V.T)}, coords))
        np.testing.assert_array_equal(data.axes, [dataset.z])


@pytest.mark.parametrize("names", ["x hours T", "xx tt uu", "z t C", "r t T"])
def test_a_grid_a_time_and_a_field_under_any_names(names):
    times = np.linspace(0, 1, 6)
    scipy.io.savemat("a.mat", dict(zip(names.split(), (X, times, U.T), strict=True)))

    data = read_snapshots("a.mat")

    np.testing.assert_array_equal(data.axes, [X])
    np.testing.assert_array_equal(data.params[:, 0], times)
    np.testing.assert_array_equal(data.fields["u"], U)


def test_a_time_is_not_taken_for_a_missing_grid():
    np.savez("a.npz", mu=MU, tspan=np.linspace(0, 1, 6), u=np.stack([U, 2 * U]))

    with pytest.raises(InputError, match="cannot find the grid"):
        read_snapshots("a.npz")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_empty_cells_of_a_table_may_be_a_mask(suffix):
    u = np.where(X[2] == X, np.nan, U)
    wide = pd.DataFrame(u, pd.MultiIndex.from_frame(pd.DataFrame(COLUMNS)), pd.Index(X, name="x"))

    for table in (wide, wide.melt(ignore_index=False, value_name="u")):
        write = getattr(table.reset_index(), "to_csv" if suffix == "csv" else "to_excel")
        write(f"a.{suffix}", index=False)
        np.testing.assert_allclose(read_snapshots(f"a.{suffix}").fields["u"], u)


def test_a_mask_in_a_table_from_r_with_trailing_commas():
    table = long_table(NODES, "xy")
    table.loc[2::60, "p"] = np.nan
    Path("a.csv").write_text(table.to_csv(index=False, na_rep="NA", lineterminator=",\n"))
    table.drop(index=2).to_csv("b.csv", index=False)

    assert np.flatnonzero(read_snapshots("a.csv").mask).tolist() == [2]
    with pytest.raises(InputError, match=r"are a mask, then the point .* has 5 row"):
        read_snapshots("b.csv")


def test_a_table_from_paraview():
    points = np.column_stack([NODES, NODES[:, 0] * NODES[:, 1]])
    columns = [*np.repeat(PARAMS, 60, 0).T, *np.tile(points, (6, 1)).T, field(points).ravel()]
    names = ["Time", "mu", "Points:0", "Points:1", "Points:2", "p"]
    pd.DataFrame(dict(zip(names, columns, strict=True))).to_csv("a.csv", index=False)

    assert_field(read_snapshots("a.csv"), 60)


@pytest.mark.parametrize("suffix", ["npz", "nc", pytest.param("xdmf", marks=pytest.mark.long)])
def test_a_masked_vector_on_cells_is_read_back_with_its_cells(suffix):
    u = np.stack([own := field(NODES[TRIANGLES].mean(1)), -own], -1)
    u[:, :3] = np.nan
    model = rom.fit(NODES, COLUMNS, {"u": u}, cells=TRIANGLES, tol=0.5)

    write_predictions(model, PARAMS, f"a.{suffix}")

    data = read_snapshots(f"a.{suffix}", params=["t", "mu"] * (suffix == "xdmf"))
    np.testing.assert_array_equal(data.mesh.cells[0][1], TRIANGLES)
    np.testing.assert_array_equal(data.u[:, :2], model(PARAMS)["u"].swapaxes(1, 2))


def long_table(points, names):
    columns = [*np.repeat(PARAMS, len(points), 0).T, *np.tile(points, (6, 1)).T]
    table = pd.DataFrame(dict(zip(["t", "mu", *names], columns, strict=True)))
    return table.assign(p=field(points[:, :2]).ravel())


def test_x_and_z_span_a_plane():
    for points in (SQUARES.nodes, NODES):
        long_table(points, "xz").assign(node_id=[*range(len(points))] * 6).to_csv("a.csv")
        np.savez("a.npz", x=points[:, 0], z=points[:, 1], params=PARAMS, u=field(points))
        assert_field(read_snapshots("a.csv"), len(points))
        assert_field(read_snapshots("a.npz"), len(points))
    np.savez("a.npz", x=X, z=Y, params=PARAMS, u=field(BOX[:, :, 0, :2]))
    assert_field(read_snapshots("a.npz"), 40)


def test_a_height_over_a_line_or_a_grid_is_no_coordinate():
    heights = np.random.default_rng(0).random(40)
    np.savez("a.npz", x=X, z=heights[:8], params=PARAMS, u=U)
    long_table(np.column_stack([SQUARES.nodes, heights]), "xyz").to_csv("a.csv")

    assert_wave(read_snapshots("a.npz"))
    assert (len((data := read_snapshots("a.csv")).axes), data.field_names) == (2, ("z", "p"))
    assert read_snapshots("a.csv", z="z").points.shape == (40, 3)
    long_table(np.column_stack([X, heights[:8]]), "xz").to_csv("a.csv")
    assert read_snapshots("a.csv").field_names == ("z", "p")


def test_a_mesh_that_is_saved_with_every_step_must_not_change():
    with h5py.File("a.h5", "w") as file:
        file["params"] = PARAMS
        for k, u in enumerate(V):
            file.update({f"{k}/nodes": NODES, f"{k}/cells": TRIANGLES, f"{k}/u": u})
    assert_field(data := read_snapshots("a.h5"), 60)
    assert data.mesh.cells

    with h5py.File("a.h5", "r+") as file:
        file["4/nodes"][7] += 0.1
    arrays = {name: (("n", "i"), V + k) for k, name in enumerate("xyp")}
    xr.Dataset(arrays, ROWS).to_netcdf("a.nc", engine="scipy")
    for name in ("a.h5", "a.nc"):
        with pytest.raises(InputError, match="mesh changes between snapshots"):
            read_snapshots(name)
