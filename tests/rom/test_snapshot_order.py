"""Each value stays with its point and its parameters, however a solver lists them."""

import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr
from waves import CUBE, MU, PARAMS, T, U, X, Y, assert_wave, wave

from netwright.errors import InputError
from netwright.rom.snapshots.gather import gather
from netwright.rom.snapshots.reading import read_snapshots
from netwright.rom.snapshots.snapshots import loaded

pytestmark = pytest.mark.usefixtures("in_a_folder")


@pytest.fixture
def read(either_way):
    return lambda path, **options: loaded(read_snapshots(path, **options), 1)


def matlab73(path, arrays):
    """Cells, and the fields of a structure array, refer to members of the group #refs#."""

    def put(group, name, value):
        value = np.atleast_2d(value)
        if value.dtype.names:
            node = group.create_group(name)
            for field in value.dtype.names:
                put(node, field, value[field])
        elif value.dtype == object:
            node = group.create_dataset(name, value.shape[::-1], h5py.ref_dtype)
            cells = group.file.require_group("#refs#")
            for index in np.ndindex(value.shape):
                node[index[::-1]] = put(cells, str(len(cells)), value[index]).ref
        else:
            node = group.create_dataset(name, data=value.T)
        node.attrs["MATLAB_class"] = {"V": "struct", "O": "cell"}.get(value.dtype.kind, "double")
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in arrays.items():
            put(file, name, value)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")


def matlab7(path, arrays):
    scipy.io.savemat(path, arrays)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 5.0 MAT-file, Platform: GLNXA64".ljust(116))


@pytest.fixture(params=[matlab7, matlab73], ids=["version 7", "version 7.3"])
def save(request):
    return lambda **arrays: request.param("a.mat", arrays)


def on_mesh(x, y, order):
    """A column for each snapshot."""
    return np.column_stack([((np.sin(x - mu * t) + mu) * (2 + y)).ravel(order) for t, mu in PARAMS])


@pytest.mark.parametrize("indexing", ["xy", "ij"], ids=["meshgrid", "ndgrid"])
@pytest.mark.parametrize("y", [Y, X / 2], ids=["oblong", "square"])
def test_matlab_flattens_a_mesh_by_columns(save, read, indexing, y):
    mesh = np.meshgrid(X, y, indexing=indexing)
    save(X=mesh[0], Y=mesh[1], params=PARAMS, u=on_mesh(*mesh, "F"))

    assert_wave(read("a.mat"), axes=(X, y))


def test_a_matlab_file_flattened_by_rows_needs_its_layout(save):
    mesh = np.meshgrid(X, Y)
    save(X=mesh[0], Y=mesh[1], params=PARAMS, u=on_mesh(*mesh, "C"))

    with pytest.raises(InputError, match='smooth with `layout="yx,n"`'):
        read_snapshots("a.mat")
    assert_wave(read_snapshots("a.mat", layout="yx,n"), axes=(X, Y))


@pytest.mark.parametrize("indexing", ["xy", "ij"])
@pytest.mark.parametrize("order", "CF")
def test_scipy_may_flatten_either_way(read, indexing, order):
    def save(y):
        mesh = np.meshgrid(X, y, indexing=indexing)
        u = on_mesh(*mesh, order)
        scipy.io.savemat("a.mat", {"X": mesh[0], "Y": mesh[1], "params": PARAMS, "u": u})

    save(Y)
    assert_wave(read("a.mat"), axes=(X, Y))
    save(X / 2)
    with pytest.raises(InputError, match='`layout="xy,n"` or `layout="yx,n"`'):
        read("a.mat")
    layout = "xy,n" if (indexing, order) in [("ij", "C"), ("xy", "F")] else "yx,n"
    assert_wave(read("a.mat", layout=layout), axes=(X, X / 2))


def test_a_jump_across_a_narrow_grid_does_not_decide_for_the_wrong_order():
    x, y = np.meshgrid(X, np.linspace(0, 1, 64), indexing="ij")
    u = np.array([(x > 0.4 + t).ravel() * mu for t, mu in PARAMS])
    scipy.io.savemat("a.mat", {"X": x, "Y": y, "params": PARAMS, "u": u})

    with pytest.raises(InputError, match="ambiguous"):
        read_snapshots("a.mat")


def test_vectors_do_not_say_how_matlab_flattened_a_square_grid(save):
    save(x=X, y=X / 2, params=PARAMS, u=on_mesh(*np.meshgrid(X, X / 2), "F"))

    with pytest.raises(InputError, match='`layout="xy,n"` or `layout="yx,n"`'):
        read_snapshots("a.mat")


def test_a_mesh_in_fortran_order_does_not_say_how_it_was_flattened():
    x, y = map(np.asfortranarray, np.meshgrid(X, X / 2))
    u = on_mesh(x, y, "F").T
    np.savez("a.npz", x=x, y=y, params=PARAMS, u=u)

    with pytest.raises(InputError, match="ambiguous"):
        read_snapshots("a.npz")
    with pytest.raises(InputError, match="ambiguous"):
        gather((x, y), PARAMS, u)
    assert_wave(gather((x, y), PARAMS, u, layout="n,xy"), axes=(X, X / 2))
    assert_wave(gather((x, y), PARAMS, wave(PARAMS, X, X / 2).swapaxes(1, 2)), axes=(X, X / 2))


def test_values_that_contradict_the_documented_flattening_are_refused():
    u = on_mesh(*np.meshgrid(X, Y, indexing="ij"), "F").T

    with pytest.raises(InputError, match='smooth with `layout="n,yx"`'):
        gather((X, Y), PARAMS, u)


def cells_of(t, mu):
    cells = np.empty(t.shape, object)
    for index in np.ndindex(t.shape):
        cells[index] = wave(np.array([[t[index], mu[index]]])).T
    return cells


@pytest.mark.parametrize("indexing", ["xy", "ij"], ids=["meshgrid", "ndgrid"])
@pytest.mark.parametrize("speeds", [MU, T + 1], ids=["oblong", "square"])
def test_cells_and_structures_go_by_columns(save, read, indexing, speeds):
    t, mu = np.meshgrid(T, speeds, indexing=indexing)
    u, params = cells_of(t, mu), np.column_stack([t.ravel("F"), mu.ravel("F")])
    runs = np.empty(t.shape, [("u", object), ("t", object), ("mu", object)])
    runs["u"], runs["t"], runs["mu"] = u, t, mu

    for arrays in (
        {"u": u, "params": params},
        {"u": u, "T": t, "MU": mu},
        {"runs": runs},
        {"runs": runs[["u"]].astype([("u", object)]), "params": params},
    ):
        save(x=X, **arrays)
        assert_wave(read("a.mat"), t.size)


def test_cells_follow_parameters_that_fit_them_in_only_one_way(save, read):
    t, mu = np.meshgrid(T, MU, indexing="ij")

    for params in ({"params": np.column_stack([t.ravel(), mu.ravel()])}, {"t": T, "mu": MU}):
        save(x=X, u=cells_of(t, mu), **params)
        assert_wave(read("a.mat"))


def test_cells_by_rows_where_one_side_divides_the_other(save):
    t, mu = np.meshgrid(T[:2], [1.0, 1.5, 2, 2.5], indexing="ij")
    save(x=X, u=cells_of(t, mu), params=np.column_stack([t.ravel(), mu.ravel()]))

    assert_wave(read_snapshots("a.mat", layout="n,x"), 8)


@pytest.mark.parametrize("order", "CF")
def test_square_cells_from_scipy_need_their_parameters_as_meshes(order):
    def saved(t, mu, **params):
        params = params or {"params": np.column_stack([t.ravel(order), mu.ravel(order)])}
        scipy.io.savemat("a.mat", {"x": X, "u": cells_of(t, mu), **params})
        return read_snapshots("a.mat")

    t, mu = np.meshgrid(T, T + 1, indexing="ij")

    assert_wave(saved(*np.meshgrid(T, MU, indexing="ij")))
    with pytest.raises(InputError, match=r"cells of u is ambiguous.*shape \(3, 3\)"):
        saved(t, mu)
    assert_wave(saved(t, mu, T=t, MU=mu), 9)


def test_an_empty_cell_is_named():
    u = cells_of(*PARAMS.T)
    u[4] = np.empty((0, 0))
    scipy.io.savemat("a.mat", {"x": X, "params": PARAMS, "u": u, "error": U})

    with pytest.raises(InputError, match="element 5 of u is empty"):
        read_snapshots("a.mat")


def test_runs_may_have_time_last():
    square = wave(np.array([(t, mu) for mu in MU for t in X])).reshape(2, 8, 8).swapaxes(1, 2)
    np.savez("a.npz", x=X, t=X, mu=MU, u=square)

    assert_wave(gather(X, {"t": T, "mu": MU}, CUBE.swapaxes(1, 2)))
    with pytest.raises(InputError, match='`layout="mu,t,x"` or `layout="mu,x,t"`'):
        read_snapshots("a.npz")
    assert_wave(read_snapshots("a.npz", layout="mu,x,t"), 16)


def test_mesh_arrays_of_parameters_other_than_time():
    a, b = np.meshgrid(T, MU)

    assert_wave(gather(X, {"a": a, "b": b}, CUBE))


def test_dimensions_tell_parameters_of_one_length_apart():
    u = wave(np.array([(t, mu) for t in T for mu in T + 1])).reshape(3, 3, -1)

    assert_wave(gather(X, {"t": T, "mu": T + 1}, xr.DataArray(u, dims=("t", "mu", "x"))), 9)


def write(kind, arrays):
    if kind == "npz":
        with open("set", "wb") as file:
            np.savez(file, **arrays)
    elif kind == "hdf5":
        with h5py.File("set", "w") as file:
            file.update(arrays)
    else:
        group = zarr.create_group("set")
        for name, array in arrays.items():
            group.create_array(name, data=array)


def steps(names, times):
    return dict(zip(names, wave(np.array(times, float)[:, None]), strict=True))


TIMES = np.array([-1.5, -0.25, 0, 1e-5, 0.25, 2, 10.5])
NAMES = {
    "DOLFINx": lambda t: "Function/u/" + f"{t:.17g}".replace(".", "_"),
    "fixed": "u/{:.5f}".format,
    "shortest": "u/{:g}".format,
    "exponent": "u/{:+.2e}".format,
    "Fortran": lambda t: f"u/{t:.2E}".replace("E", "D"),
    "p": lambda t: f"u/t{t:g}".replace(".", "p"),
    "groups": "t={:g}/u".format,
    "deep groups": "t_{:g}s/fields/u".format,
    "no group": "u_{:g}".format,
}


@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
@pytest.mark.parametrize("order", [slice(None), [3, 0, 6, 1, 5, 2, 4]], ids=["rising", "shuffled"])
def test_steps_named_by_time_go_with_their_times(name, order, read):
    write("hdf5", {"x": X, "t": TIMES[order], **steps(map(name, TIMES), TIMES)})

    assert_wave(read("set"), 7)


@pytest.mark.parametrize("kind", ["npz", "zarr"])
def test_steps_in_other_containers(kind, read):
    write(kind, {"x": X, "t": TIMES, **steps(map(NAMES["no group"], TIMES), TIMES)})

    assert_wave(read("set"), 7)


@pytest.mark.parametrize(
    ("names", "times"),
    [
        ("u/0 u/1 u/2 u/3", [3, 1, 2, 0]),
        ("u/step-5 u/step-10 u/step-20 u/step-100", [0.1, 0.2, 0.4, 2]),
        ("u/t-0.4 u/t-0.3 u/t-0.2 u/t-0.1", [-0.4, -0.3, -0.2, -0.1]),
        ("u/run1_0 u/run1_5 u/run1_10 u/run1_15", [0, 1, 2, 3]),
        ("u/300 u/200 u/100 u/0", [300, 200, 100, 0]),
        ("u/1.00 u/0.67 u/0.33 u/0.00", [1, 2 / 3, 1 / 3, 0]),
    ],
)
def test_other_numberings(names, times):
    write("hdf5", {"x": X, "t": times, **steps(names.split(), times)})

    assert_wave(read_snapshots("set"), 4)


def test_fields_that_share_a_group_stay_apart():
    times = np.arange(5.0)
    u, v = (steps([f"out/{name}_{k}" for k in range(5)], times) for name in "uv")
    write("hdf5", {"x": X, "t": times, **u, **{name: -values for name, values in v.items()}})

    assert_wave(data := read_snapshots("set", u="u,v"), 5)
    np.testing.assert_array_equal(data.u[:, 1], -data.u[:, 0])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("u/0.1 u/0.2 u/0.20 u/0.3", "u/0.2 and u/0.20 have the same number"),
        ("u/0_5 u/0_15 u/0_25 u/0_35", "the values of no parameter"),
        ("u/0 u/1 u/2 u/3 v/1 v/2 v/3 v/4", "u/0 would go with v/1"),
    ],
)
def test_steps_in_doubt_are_refused(names, cause):
    names = names.split()
    write("hdf5", {"x": X, "t": np.arange(4.0), **steps(names, range(len(names)))})

    with pytest.raises(InputError, match=cause):
        read_snapshots("set", u=sorted({name[0] for name in names}))


def test_numbered_arrays_that_are_no_steps_keep_their_meaning():
    run = {"x": X, "params": PARAMS, "u": U}
    scipy.io.savemat("a.mat", {f"run{k}": run for k in range(4)})
    np.savez("a.npz", x=X, params=PARAMS, solution=U, **{f"u{k}": -U[k] for k in range(6)})

    assert_wave(read_snapshots("a.mat", x="run1.x", params="run1.params", u="run1.u"))
    assert_wave(read_snapshots("a.npz"))


def test_one_of_two_like_netcdf_groups_is_never_guessed(tmp_path):
    path, grid = tmp_path / "runs.nc", {"t": np.arange(5.0), "x": np.arange(6.0)}
    for k, mode in enumerate("wa"):
        data = xr.Dataset({"u": (("t", "x"), np.arange(30.0).reshape(5, 6) + k)}, grid)
        data.to_netcdf(path, mode=mode, group=f"run{k}", engine="h5netcdf")

    assert read_snapshots(path, u="run1/u").u.min() == 1
    with pytest.raises(InputError, match=r'groups /run0, /run1.*`u="run0/u"`'):
        read_snapshots(path)
