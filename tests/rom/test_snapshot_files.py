"""Binary files of snapshots, written by the libraries that solvers use."""

import pickle
import sys

import click
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
from waves import CUBE, MU, PARAMS, U2, T, U, X, Y, assert_wave, wave

from netwright.cli.rom.options import snapshot_options
from netwright.errors import InputError
from netwright.rom.snapshots.reading import read_params, read_snapshots

pytestmark = pytest.mark.usefixtures("in_a_folder")

LABELLED = xr.Dataset({"h": (("x", "time", "mu"), CUBE.T)}, {"mu": MU, "time": T, "x": X})


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def matlab73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            stored = np.ascontiguousarray(np.atleast_2d(array).T)
            if stored.dtype.kind == "c":
                stored = stored.view([("real", float), ("imag", float)])
            file[name] = stored
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")


WRITERS = {
    "a.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "a.mat": scipy.io.savemat,
    "new.mat": matlab73,
    "a.h5": hdf5,
}


@pytest.mark.parametrize("path", WRITERS)
@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"x": X, "params": PARAMS, "u": U, "t": T, "error": U}, {}),
        ({"X": X, "Time": T, "MU": MU, "usol": CUBE.T + 1e-9j, "other": np.eye(3)}, {}),
        ({"x": X, "t": T, "params": MU, "y": CUBE}, {}),
        ({"s": X, "t": T, "c": MU, "a": CUBE, "b": CUBE}, {"x": "s", "params": "c,t", "u": "a"}),
    ],
)
def test_variables_are_found_or_named(path, arrays, options):
    WRITERS[path](path, arrays)

    assert_wave(read_snapshots(path, **options))


@pytest.mark.parametrize("path", WRITERS)
def test_two_axes_and_two_fields(path):
    WRITERS[path](path, {"x": X, "y": Y, "params": PARAMS, "a": U2, "b": U2.T})

    assert_wave(data := read_snapshots(path, u=("a", "b")), axes=(X, Y))
    assert data.field_names == ("a", "b")
    with pytest.raises(InputError, match="a, b could each be the snapshots"):
        read_snapshots(path)


@pytest.mark.parametrize("path", WRITERS)
def test_a_square_array_needs_a_layout(path):
    WRITERS[path](path, {"x": X, "t": X, "u": wave(X[:, None]).T})

    with pytest.raises(InputError, match=r'ambiguous.*`layout="n,x"` or `layout="x,n"`'):
        read_snapshots(path)
    assert_wave(read_snapshots(path, layout="x,n"), 8)


def test_the_documented_npz_is_never_ambiguous():
    np.savez("a.npz", x=X, params=X, u=wave(X[:, None]))

    assert_wave(read_snapshots("a.npz"), 8)


def test_groups_structures_and_a_dataset_for_each_step():
    times = np.arange(12.0)
    steps = {f"step_{k}/u": u for k, u in enumerate(wave(times[:, None]))}
    hdf5("a.h5", {"mesh/x": X, "t": times, "title": "run", **steps})
    hdf5("b.h5", {"a/x": X, "b/x": Y, "a/params": PARAMS, "a/u": U})
    scipy.io.savemat("a.mat", {"run": {"x": X, "params": PARAMS, "u": U, "title": "run"}})

    assert_wave(read_snapshots("a.h5"), 12)
    assert_wave(read_snapshots("b.h5", x="/a/x"))
    assert_wave(read_snapshots("a.mat", u="run.u"))
    with pytest.raises(InputError, match="a/x and b/x both match x"):
        read_snapshots("b.h5")


def test_a_bare_array_takes_its_grid_and_parameters_from_other_files(tmp_path):
    np.save("u.npy", U.T)
    np.save("grid.npy", X)
    np.savetxt("p.csv", PARAMS[:, ::-1], delimiter=",", header="mu,t")

    assert_wave(read_snapshots("u.npy", x=tmp_path / "grid.npy", params="p.csv"))
    with pytest.raises(InputError, match="`x=FILE`"):
        read_snapshots("u.npy")
    with pytest.raises(InputError, match="neither a variable nor a file"):
        read_snapshots("u.npy", x="absent.npy")


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_netcdf(kind, tmp_path):
    data = LABELLED.copy()
    data["time"].attrs["units"] = "hours since 2020-01-01"
    data.to_netcdf("a.nc", format=kind, engine="netcdf4")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "a.nc").read_bytes()[:-200])

    assert_wave(read_snapshots("a.nc"))
    assert_wave(read_snapshots("a.nc", x="x", params=("mu", "time"), u="H"))
    with pytest.raises(InputError, match="damaged or cut short"):
        read_snapshots("cut.nc")


def test_netcdf_dimensions_settle_a_square_array_in_a_group():
    data = xr.Dataset({"h": (("x", "t"), wave(X[:, None]).T)}, {"t": X, "x": X})
    data.to_netcdf("a.data", group="run", engine="h5netcdf")

    assert_wave(read_snapshots("a.data"), 8)


def test_unwritten_netcdf_records_are_reported():
    with netCDF4.Dataset("a.nc", "w") as file:
        for name, values in {"t": T, "mu": MU, "x": X}.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        file.createVariable("u", "f4", ("mu", "t", "x"))[:1] = CUBE[:1]

    with pytest.raises(InputError, match=r"snapshot 3 .*fill value"):
        read_snapshots("a.nc")


@pytest.mark.parametrize("path", WRITERS)
def test_a_file_cut_short_is_refused(path, tmp_path):
    WRITERS[path](path, {"x": X, "params": PARAMS, "u": U})
    whole = (tmp_path / path).read_bytes()

    for length in (0, 3, 100, len(whole) // 2, len(whole) - 9):
        (tmp_path / path).write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"damaged|empty"):
            read_snapshots(path)


def test_a_changed_byte_in_an_archive_is_refused(tmp_path):
    u = wave(PARAMS, x := np.linspace(0, 1, 500))
    np.savez(path := tmp_path / "a.npz", x=x, params=PARAMS, u=u)
    path.write_bytes(path.read_bytes().replace(u[3, 7].tobytes(), bytes(8)))

    with pytest.raises(InputError, match="damaged"):
        read_snapshots(path)


def test_other_files_are_refused_with_their_cause(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(U))
    np.savez("objects.npz", x=X, params=PARAMS, u=U.astype(object))
    np.save("dict.npy", {"u": U})
    np.savez("names.npz", a=X, b=U)
    with h5py.File("huge.h5", "w") as file:
        file.update({"x": X, "params": PARAMS})
        file.create_dataset("u", (10**7, 10**7), float, chunks=(8, 8))
    causes = {
        "absent.npz": "No such file",
        ".": "folder",
        "a.pkl": "pickle",
        "objects.npz": "pickled",
        "dict.npy": "pickled",
        "names.npz": r"holds a \(8,\), b \(6, 8\)",
        "huge.h5": "GiB",
    }

    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_snapshots(path)


@pytest.mark.parametrize(("module", "path"), [("h5py", "a.h5"), ("xarray", "a.nc")])
def test_a_missing_extra_gets_its_install_command(module, path, monkeypatch):
    hdf5(path, {"x": X})
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(InputError, match=f"pip install {module}$"):
        read_snapshots(path)


@pytest.mark.parametrize("path", WRITERS)
def test_arrays_without_named_dimensions_need_no_xarray(path, monkeypatch):
    WRITERS[path](path, {"x": X, "params": PARAMS, "u": U})
    monkeypatch.setitem(sys.modules, "xarray", None)

    assert_wave(read_snapshots(path))


@pytest.mark.parametrize(("name", "shape"), [("burgers", (101, 1, 256)), ("kdv", (201, 1, 512))])
def test_published_matlab_files_need_no_option(name, shape, shared, request):
    folder = request.config.invocation_params.dir / shared
    data = read_snapshots(folder / "public" / "snapshots" / f"pysindy_{name}.mat")

    assert (data.u.shape, data.param_names) == (shape, ("t",))


def test_the_options_are_the_readers_keywords():
    np.savez("a.npz", s=X, t=T, c=MU, a=CUBE)
    command = click.command()(snapshot_options(lambda **given: read_snapshots("a.npz", **given)))
    words = "--x s --params t --params c --u a --layout c,t,x"

    assert_wave(command.main(words.split(), standalone_mode=False))


def test_queries_from_arrays():
    np.save("one.npy", PARAMS[1])
    np.savez("a.npz", params=PARAMS, u=U)

    assert read_params("one.npy", 2, None).shape == (1, 2)
    assert read_params("one.npy", 1, None).shape == (2, 1)
    np.testing.assert_array_equal(read_params("a.npz", 2, ("t", "mu")), PARAMS)
    with pytest.raises(InputError, match="the model has 3 parameter"):
        read_params("a.npz", 3, None)


def test_a_third_axis_does_not_pass_for_fields():
    axes = {name: np.arange(float(n)) for name, n in zip("txyz", (8, 5, 6, 7), strict=True)}
    np.savez("a.npz", u=np.ones((8, 5, 6, 7)), **axes)

    assert read_snapshots("a.npz").u.shape == (8, 1, 5, 6, 7)
    assert read_snapshots("a.npz", layout="n,x,y,f").u.shape == (8, 7, 5, 6)
    np.savez("a.npz", u=np.ones((8, 5, 7)), t=axes["t"], x=axes["x"], y=axes["y"])
    with pytest.raises(InputError, match="y has 6 points"):
        read_snapshots("a.npz")


def test_just_too_many_values_are_told_from_the_limit():
    with h5py.File("a.h5", "w") as file:
        file.update(x=np.arange(2.0**19), t=np.arange(2.0**18 + 1))
        file.create_dataset("u", (2**18 + 1, 2**19), "f4", chunks=(1, 2**16))
    with pytest.raises(InputError, match="137,439,477,760 values; the limit is 137,438,953,472"):
        read_snapshots("a.h5")
