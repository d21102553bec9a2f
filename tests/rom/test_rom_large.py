"""Sets that are read in parts and thinned. The limits are lowered, so that small sets count."""

import json
from functools import partial

import h5py
import numpy as np
import pytest
import xarray
import zarr
from _transport import CASES, relative_error
from memory import traced
from scipy.interpolate import CubicSpline
from scipy.spatial import Delaunay

from netwright import InputError, UnreachableError, rom
from netwright.rom.fitting.thinning import kept_rows, thinned
from netwright.rom.snapshots import lazy
from netwright.rom.snapshots.gather import gather
from netwright.rom.snapshots.snapshots import Stored, loaded, scan

pytestmark = pytest.mark.filterwarnings("ignore:A large set", "ignore:Consolidated metadata")

T, MU = np.linspace(0, 0.5, 6), np.linspace(0.6, 1, 4)
X, Y = np.linspace(0, 1, 11), np.linspace(0, 1, 9)
PARAMS = np.array([(t, mu) for mu in MU for t in T])
U = np.random.default_rng(0).normal(size=(4, 6, 11, 9))
DATASET = xarray.Dataset(
    {"u": (("mu", "t", "x", "y"), U), "v": (("y", "t", "x", "mu"), 2 * U.transpose(3, 1, 2, 0))},
    {"mu": MU, "t": T, "x": X, "y": Y},
)


@pytest.fixture(autouse=True)
def _low_limits(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("netwright.rom.snapshots.lazy.MOST_HELD", 1000)
    monkeypatch.setattr("netwright.rom.snapshots.lazy._BLOCK", 2**14)
    monkeypatch.setattr("netwright.rom.fitting.thinning._MOST_SNAPSHOTS", (50, 50))
    monkeypatch.setattr("netwright.rom.fitting.thinning._MOST_POINTS", (128, 1300))
    monkeypatch.setattr("netwright.rom.fitting.large_sets._TIMES", (8, 25))


def write(kind, chunks):
    flat = U.reshape(24, 11, 9)
    encoding = {"chunks" if "zarr" in kind else "chunksizes": chunks}
    if kind.startswith("zarr"):
        DATASET.to_zarr("set", zarr_format=int(kind[-1]), encoding={"u": encoding, "v": encoding})
    elif kind == "netcdf4":
        DATASET.to_netcdf("set", engine="h5netcdf", encoding={"u": encoding | {"zlib": True}})
    elif kind == "netcdf3":
        DATASET.to_netcdf("set", engine="scipy")
    elif kind == "plain zarr":
        group = zarr.create_group("set")
        for name, array in {"x": X, "y": Y, "params": PARAMS}.items():
            group.create_array(name, data=array)
        group.create_array("u", data=flat.T.copy(), chunks=chunks[1:])
    elif kind == "hdf5":
        with h5py.File("set", "w") as file:
            file.update({"x": X, "y": Y, "params": PARAMS})
            file.create_dataset("u", data=flat, chunks=chunks[1:], compression="gzip")
    else:
        with open("set", "wb") as file:
            np.savez_compressed(file, x=X, y=Y, params=PARAMS, u=np.asfortranarray(flat))


@pytest.mark.long
@pytest.mark.parametrize("chunks", [(1, 1, 9, 4), (4, 6, 2, 3)])
@pytest.mark.parametrize(
    "kind", ["zarr2", "zarr3", "plain zarr", "netcdf4", "netcdf3", "hdf5", "npz"]
)
def test_parts_add_up_to_the_array(kind, chunks, monkeypatch):
    monkeypatch.setattr("netwright.rom.snapshots.lazy._BLOCK", 400)
    monkeypatch.setattr("netwright.rom.snapshots.reading.datasets._LARGEST_READ_WHOLE", 1000)
    write(kind, chunks)
    data = rom.read_snapshots("set", u=("u", "v") if kind == "netcdf3" else ())
    u = loaded(data, 1).u

    assert isinstance(data.u, Stored)
    assert np.array_equal(data.params, PARAMS)
    assert np.array_equal(u[:, 0], U.reshape(24, 11, 9))
    assert u.shape[1] == 1 or np.array_equal(u[:, 1], 2 * u[:, 0])


def test_a_small_store_is_read_whole(monkeypatch):
    monkeypatch.setattr("netwright.rom.snapshots.lazy.MOST_HELD", 10**6)
    write("zarr3", (1, 1, 9, 4))

    assert np.array_equal(rom.read_snapshots("set").u[:, 0], U.reshape(24, 11, 9))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "sizes", "methods", "error"),
    [
        ("uneven", {"nx": 1501, "trajectories": 9, "times": 30}, None, 5e-3),
        ("periodic crossing", {"nx": 700, "trajectories": 6, "times": 8}, None, 0.2),
        (
            "standing shock",
            {"nx": 2000, "trajectories": 8, "times": 6},
            ("pod", "interpolation"),
            1e-2,
        ),
        # Its layer is thinner than the cells that are kept, and the estimate has to show it.
        ("steady", {"nx": 1000, "samples": 300}, None, 2e-2),
        (
            "periodic 2-D",
            {"nx": 100, "ny": 64, "trajectories": 7, "times": 7},
            ("transport",),
            2e-2,
        ),
    ],
)
def test_the_error_is_that_on_the_whole_grid(name, sizes, methods, error, monkeypatch):
    monkeypatch.setattr("netwright.rom.snapshots.lazy._BLOCK", 4000 if "2-D" in name else 600)
    case = CASES[name](**sizes)
    with pytest.warns(UserWarning, match=f"of {len(case.params)} snapshots"):
        model = rom.fit(case.x, case.params, case.u, values=case.values, periodic=case.periodic)
    rom.save(model, "model.nwr")
    found = relative_error(rom.load("model.nwr")(case.test_params), case.test_u)

    assert methods is None or model.method in methods
    assert found < error
    assert found / 3 < model.estimated_error < 4 * found


def pulse(params, x):
    t, c = np.transpose(params)[..., None]
    return np.exp(-(((x - 0.25 - c * t) / 0.05) ** 2))


def test_detail_that_thinning_hides_counts_as_error():
    x = np.linspace(0, 1, 4096)
    ripple = 0.02 * np.sin(2 * np.pi * (np.arange(4096) / 32 + 7.3 * PARAMS.sum(1)[:, None]))
    u = pulse(PARAMS, x) + ripple
    model = rom.fit(x, PARAMS, u)

    assert model.estimated_error == pytest.approx(relative_error(model(PARAMS), u), rel=0.1)
    assert model.reduction_error > 0.05
    with pytest.raises(UnreachableError, match="thinned"):
        rom.fit(x, PARAMS, u, tol=0.02)


def test_what_happens_between_the_times_kept_is_interpolated_or_counts_as_error(monkeypatch):
    x, t = np.linspace(0, 1, 40), np.linspace(0, 1, 49 * 12 + 1)

    def solution(t):
        return (2 + np.cos(2 * np.pi * 49 * t))[:, None] * np.sin(3 * x)  # equal at the times kept

    between = t[:-1] + 0.3 * np.diff(t)
    spline = relative_error(CubicSpline(t, solution(t))(between), solution(between))
    model = rom.fit(x, t, solution(t))
    monkeypatch.setattr("netwright.rom.fitting.large_sets._MOST_ROWS", 50)
    short = rom.fit(x, t, solution(t))

    assert relative_error(model(between), solution(between)) < 1.1 * spline
    assert spline / 2 < model.estimated_error < 2 * spline
    assert short.estimated_error == pytest.approx(relative_error(short(t), solution(t)), rel=0.4)


def test_detail_that_thinning_hides_is_left_to_a_spline_through_whole_snapshots():
    x, t = np.linspace(0, 1, 4096), np.linspace(0, 1, 21)

    def solution(t):
        ripple = np.sin(2 * np.pi * (np.arange(4096) / 32 + t[:, None]))  # 0 in every average
        return 1 + np.outer(t, x) + 0.1 * ripple

    between = t[:-1] + 0.3 * np.diff(t)
    spline = relative_error(CubicSpline(t, solution(t))(between), solution(between))

    assert relative_error(rom.fit(x, t, solution(t))(between), solution(between)) < 1.1 * spline


def test_white_noise_on_the_whole_grid_is_counted_and_not_learnt():
    x = np.linspace(0, 1, 4096)
    clean = pulse(PARAMS, x)
    noisy = clean + 0.01 * np.random.default_rng(1).normal(size=clean.shape)
    model, noise = rom.fit(x, PARAMS, noisy), relative_error(noisy, clean)

    assert model.estimated_error == pytest.approx(noise, rel=0.2)
    assert relative_error(model(PARAMS), clean) < noise / 2


def waves(points, t):
    """Three modes, at `points` (..., d)."""
    s, t = points @ [1, 0.7, 0.4][: points.shape[-1]], t.reshape(-1, *[1] * (points.ndim - 1))
    return np.cos(3 * t) * np.sin(4 * s) + np.exp(-t) * s**2 + 2 * t**2


def on_grid(*lengths):
    axes = tuple(np.linspace(0, 1, length) ** 1.2 for length in lengths)
    return axes if axes[1:] else axes[0], np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def kind_of_set(kind):
    """The points as `fit` takes them, and the solution there as a function of the times."""
    x = points = np.random.default_rng(0).random((3000, 3 if kind == "cloud" else 2))
    lengths = {
        "volume": (20, 16, 14),
        "masked line": (900,),
        "masked": (70, 60),
        "pond": (300, 200),
    }
    if kind in lengths:
        x, points = on_grid(*lengths[kind])
    distances = np.linalg.norm(points - 0.4, axis=-1)
    is_masked = distances > 0.1 if kind == "pond" else distances < 0.2 * ("masked" in kind)

    def solution(t):
        u = np.where(is_masked, np.nan, waves(points, t))
        if kind == "vector":
            return np.stack([u, u[:, ::-1]], -1)
        return u * np.exp(1j * t)[:, None] if kind == "complex" else u

    return x, solution


@pytest.mark.parametrize(
    "kind",
    [
        *("mesh", "masked line"),
        *(
            pytest.param(kind, marks=pytest.mark.long)
            for kind in ("cloud", "volume", "masked", "pond", "vector", "complex")
        ),
    ],
)
def test_every_kind_of_set_keeps_up_with_the_spline(kind, monkeypatch):
    monkeypatch.setattr("netwright.rom.snapshots.lazy._BLOCK", 2500)
    (x, solution), t = kind_of_set(kind), np.linspace(0, 1, 16)
    between = t[:-1] + 0.4 * np.diff(t)
    with pytest.warns(UserWarning, match="16 of 16 snapshots, on "):
        rom.save(model := rom.fit(x, t, solution(t)), "model.nwr")
    found, truth = rom.load("model.nwr")(between[:, None]), solution(between)
    spline = CubicSpline(t, np.nan_to_num(solution(t)))(between)

    assert np.array_equal(np.isnan(found), np.isnan(truth))
    error, baseline = (relative_error(*np.nan_to_num([u, truth])) for u in (found, spline))
    assert error < 1.1 * baseline
    assert model.estimated_error < 3 * baseline


@pytest.mark.long
@pytest.mark.parametrize("room", [2**27, 2**17])
@pytest.mark.parametrize("is_mesh", [False, True])
def test_registration_gets_as_fine_snapshots_as_there_is_room_for(is_mesh, room, monkeypatch):
    monkeypatch.setattr("netwright.rom.fitting.search.transport_trials", lambda *_: [])
    monkeypatch.setattr("netwright.rom.fitting.full_size._MOST_STORED", (room, room * 3 // 4))
    x, points = on_grid(150, 140)
    if is_mesh:
        x = points = np.random.default_rng(0).random((21_000, 2))

    def solution(t):
        across, along = np.moveaxis(points, -1, 0)
        fronts = [0.2 + 0.5 * time * (1 + 0.3 * np.sin(3 * along)) for time in t]
        return np.where(along < 0.1, np.nan, 1 - np.tanh((across - np.array(fronts)) / 0.02))

    t = np.linspace(0, 1, 10)
    between = t[:-1] + 0.4 * np.diff(t)
    rom.save(model := rom.fit(x, t, solution(t)), "model.nwr")
    found, truth = rom.load("model.nwr")(between[:, None]), solution(between)
    spline = CubicSpline(t, np.nan_to_num(solution(t)))(between)
    error, baseline = (relative_error(*np.nan_to_num([u, truth])) for u in (found, spline))

    assert model.method == "registration"
    assert np.array_equal(np.isnan(found), np.isnan(truth))
    assert error < baseline / 4
    assert error / 3 < model.estimated_error < 3 * error


@pytest.mark.long
@pytest.mark.parametrize("kind", ["mesh", "volume"])
def test_a_front_that_only_the_whole_set_resolves_is_judged_there(kind, monkeypatch):
    monkeypatch.setattr("netwright.rom.fitting.search.transport_trials", lambda *_: [])
    monkeypatch.setattr("netwright.rom.fitting.full_size._PATCHES", (0, 256, 256))
    x, points = on_grid(70, 24, 20)
    if kind == "mesh":
        points = on_grid(150, 150)[1].reshape(-1, 2)
        x = points = points + np.random.default_rng(0).uniform(0, 1e-3, points.shape)

    def solution(t):
        speeds = 0.5 + 0.15 * np.sin(np.pi * points[..., 1:].mean(-1))
        return np.array([1 - np.tanh((points[..., 0] - 0.15 - s * speeds) / 0.03) for s in t])

    t = np.linspace(0, 1, 16)
    between = t[:-1] + 0.4 * np.diff(t)
    model, truth = rom.fit(x, t, solution(t)), solution(between)
    error = relative_error(model(between[:, None]), truth)

    assert model.method == "registration"
    assert error < relative_error(CubicSpline(t, solution(t))(between), truth) / 4
    assert error / 2 < model.estimated_error < 2 * error


def test_a_thinned_mesh_weighs_its_nodes_by_their_cells():
    nodes = np.random.default_rng(0).random((4000, 2)) ** [3, 1]
    nodes = np.vstack([nodes, [[0, 0], [0, 1], [1, 0], [1, 1]]])
    whole = gather(nodes, T, np.outer(1 + T, nodes[:, 0]), cells=Delaunay(nodes).simplices)
    thin = thinned(whole, scan(whole), np.arange(6), whole.mesh.sizes, 400)

    assert thin.snapshots.u.shape == (6, 1, 400)
    assert np.array_equal(thin.snapshots.u[0, 0], thin.snapshots.points[:, 0])
    assert (thin.weights * thin.snapshots.u[0, 0]).mean() == pytest.approx(1 / 2, abs=0.01)


@pytest.mark.long
def test_the_total_and_the_bounds_of_the_whole_set_are_kept():
    edges, t = np.linspace(0, 1, 3001), np.linspace(0, 1, 12)[:, None]
    u = np.diff(np.clip(edges - 0.1 - 0.4 * t**2, 0, 0.3)) * 3000
    found = rom.fit(edges, t, u)(np.linspace(0.03, 0.97, 9)[:, None])

    assert np.allclose(found.mean(1), 0.3, 1e-9, 0)
    assert u.min() <= found.min() <= found.max() <= u.max()


@pytest.mark.long
def test_a_long_series_of_scalars_keeps_every_row():
    t = np.linspace(0, 1, 20_000)
    between = t[:-1:97] + 2e-5
    with pytest.warns(UserWarning, match="20,000 of 20,000 snapshots; the error"):
        model = rom.fit(None, t, np.sin(np.outer(t, [900, 1300])))

    assert np.allclose(model(between[:, None]), np.sin(np.outer(between, [900, 1300])), 0, 1e-6)


def test_a_seam_that_is_listed_twice():
    x, t = np.linspace(0, 1, 1025), np.linspace(0, 1, 40)
    model = rom.fit(x, t, np.exp(np.sin(2 * np.pi * (x - t[:, None]))), periodic=True)

    assert np.abs(model(0.513) - np.exp(np.sin(2 * np.pi * (x - 0.513)))).max() < 3e-3


@pytest.mark.parametrize(("lengths", "count"), [((8,), 2**13 + 1), ((4, 4), 2**14 + 1)])
def test_very_many_short_snapshots_are_thinned_too(lengths, count, monkeypatch):
    monkeypatch.setattr("netwright.rom.snapshots.lazy.MOST_HELD", 2**24)
    (x, points), t = on_grid(*lengths), np.linspace(0, 1, count)
    with pytest.warns(UserWarning, match=f"50 of {count:,} snapshots"):
        model = rom.fit(x, t, np.multiply.outer(1 + t, 1 + points.sum(-1)))

    assert np.allclose(model(0.5), 1.5 * (1 + points.sum(-1)), 1e-5)


def test_trajectories_are_kept_whole_from_first_time_to_last():
    points = np.array([(t, mu) for t in np.linspace(0, 1, 91) for mu in np.linspace(0, 1, 41)])
    kept = points[kept_rows(points, 50, 10)]

    assert np.allclose(np.unique(kept[:, 0]), np.linspace(0, 1, 10))
    assert np.allclose(np.unique(kept[:, 1]), np.linspace(0, 1, 5))
    assert len(kept) == 50


@pytest.mark.long
def test_the_command_holds_little_and_says_what_it_dropped(cli, monkeypatch):
    monkeypatch.setattr("netwright.rom.snapshots.lazy._BLOCK", 2**17)
    x, t = np.linspace(0, 1, 2**14), np.linspace(0, 1, 400)
    u = np.sin(3 * x) + t[:, None] * x**2
    xarray.DataArray(u, {"t": t, "x": x}, name="u").to_zarr("set.zarr")
    status, output, _ = cli("rom", "fit", "set.zarr", "-o", "a.nwr", "--plot", "a.png")
    with traced() as memory:
        facts = json.loads(cli("rom", "fit", "set.zarr", "-o", "b.nwr", "--json")[1])

    assert status == 0
    assert "thinned: fitted to 50 of 400 snapshots, on 128 of 16,384 points" in output
    assert facts["thinned"] == {"snapshots": 50, "grid": [128], "checked": 48 + 192}
    assert memory.peak < u.nbytes / 2
    assert relative_error(rom.load("b.nwr")(t), u) < 1e-6


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(np.nan, r"snapshot 8 .* NaN .* x = 0.3, y = 0.5"), (1.0, "repeated")],
)
def test_faults_are_found_in_every_snapshot(fault, cause):
    u, params = U.reshape(24, 11, 9).astype(type(fault)), PARAMS.copy()
    u[8], params[8] = u[2], params[2]
    same = rom.widths((X, Y), params, u)
    u[8, 3, 4] += fault

    assert same.snapshots == 23
    with pytest.raises(InputError, match=cause):
        rom.fit((X, Y), params, u)


def test_damage_change_and_lack_of_memory_are_named(tmp_path, monkeypatch):
    write("zarr3", (4, 6, 9, 4))
    data = rom.read_snapshots("set")
    with monkeypatch.context() as patch:
        patch.setattr("netwright.rom.snapshots.lazy.memory_limit", lambda: 10**4)
        with pytest.raises(InputError, match="chunks can only be read whole"):
            rom.fit(data)
        with pytest.raises(InputError, match="fewer snapshots"):
            rom.widths(data)
    (tmp_path / "set/u/c/0/0/0/1").write_bytes(b"torn")
    with pytest.raises(InputError, match="set: it is damaged"):
        rom.fit(data)
    DATASET.isel(t=slice(5)).to_zarr("set", mode="w")
    with pytest.raises(InputError, match="has changed"):
        rom.fit(data)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (None, {"memory.max": 2**30}),
        ("0::/job/step", {"job/memory.max": 2**30, "job/step/memory.max": "max"}),
        ("5:cpu:/a\n4:memory:/docker/b", {"memory/memory.limit_in_bytes": 2**30}),
    ],
)
def test_the_memory_of_a_container_or_a_batch_job_is_the_limit(
    groups, files, tmp_path, monkeypatch
):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(lazy, "cgroup_limits", partial(lazy.cgroup_limits, tmp_path))

    with pytest.raises(InputError, match=r"there is room for 1\.0 GiB"):
        lazy.check_size((2**14, 2**14))
