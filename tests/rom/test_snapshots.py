"""Snapshots in memory: every container gives the same data, and bad data names its cause."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from waves import CUBE, MU, PARAMS, U2, T, U, X, Y, assert_wave, wave

from netwright.errors import InputError
from netwright.rom.snapshots.gather import gather
from netwright.rom.snapshots.lazy import as_lazy

COLUMNS = {"mu": PARAMS[:, 1], "t": PARAMS[:, 0]}
LABELLED = xr.DataArray(CUBE, {"mu": MU, "time": T, "x": X})


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


LINES = {
    "lists": (X.tolist(), PARAMS.tolist(), U.tolist()),
    "transposed": (X[None], PARAMS.T, U.T),
    "column grid": (X[:, None], PARAMS, U),
    "mapping": (X, COLUMNS, U),
    "frames": (pd.Series(X), pd.DataFrame(COLUMNS), pd.DataFrame(U)),
    "records": (X, [{"mu": mu, "t": t} for t, mu in PARAMS], U),
    "product": (X, {"t": T, "mu": MU}, CUBE),
    "product reversed": (X, {"t": T[None], "mu": MU}, CUBE.T),
    "own times": (X, {"t": PARAMS[:, 0].reshape(2, 3), "mu": MU}, CUBE),
    "meshed": (X, dict(zip(("mu", "t"), np.meshgrid(MU, T), strict=True)), CUBE.swapaxes(0, 1)),
    "complex": (X, PARAMS, U + 1e-8j),
    "unmasked": (X, PARAMS, np.ma.masked_invalid(U)),
    "repeats": (X, PARAMS[[0, 1, 0, 2, 3, 4, 5]], U[[0, 1, 0, 2, 3, 4, 5]]),
    "xarray": (LABELLED.transpose("x", "mu", "time"),),
    "stacked": (LABELLED.stack(n=("mu", "time")),),
    "runs": (LABELLED.rename(mu="run").assign_coords(run=[0, 1], speed=("run", MU)),),
    "durations": (LABELLED.assign_coords(time=pd.to_timedelta(T, "s")),),
    "dates": (LABELLED.assign_coords(time=pd.Timestamp(2020, 1, 1) + pd.to_timedelta(T, "s")),),
    "other axis": (LABELLED.rename(x="s"),),
    "table": (xr.Dataset({"u": (("n", "x"), U), "params": (("n", "p"), PARAMS)}, {"x": X}),),
}


@pytest.mark.parametrize("given", LINES.values(), ids=LINES)
def test_every_container_gives_the_same_snapshots(given):
    assert_wave(gather(*given))


MESH = np.meshgrid(X, Y)
PLANES = {
    "axes": ((X, Y), PARAMS, U2),
    "reversed": ((X, Y), PARAMS, U2.T),
    "flat": ((X, Y), PARAMS, U2.reshape(6, -1)),
    "mesh": (MESH, PARAMS, U2.swapaxes(1, 2)),
    "flat mesh": (MESH, PARAMS, U2.swapaxes(1, 2).reshape(6, -1)),
    "points": (np.reshape(MESH, (2, -1)).T, PARAMS, U2.swapaxes(1, 2).reshape(6, -1)),
    "xarray": (xr.DataArray(U2.reshape(2, 3, 8, 5), {"mu": MU, "t": T, "x": X, "y": Y}).T,),
}


@pytest.mark.parametrize("given", PLANES.values(), ids=PLANES)
def test_grids_of_two_axes(given):
    assert_wave(gather(*given), axes=(X, Y))


def test_a_square_mesh_says_which_axis_is_x():
    u = wave(PARAMS, X, X / 2)

    assert_wave(gather(np.meshgrid(X, X / 2), PARAMS, u.swapaxes(1, 2)), axes=(X, X / 2))
    assert_wave(gather((X, X / 2), PARAMS, u), axes=(X, X / 2))


def test_a_square_array_is_read_as_documented_unless_told_otherwise():
    u = wave(X[:, None])

    assert_wave(gather(X, X, u), 8)
    assert_wave(gather(X, X, u.T, layout="x,n"), 8)
    assert_wave(gather(X, X, xr.DataArray(u.T, dims=("x", "time"))), 8)


def test_edges_and_decreasing_grids():
    edges = np.append(X - 0.125, X[-1] + 0.125)

    assert_wave(data := gather(edges, PARAMS, U))
    np.testing.assert_array_equal(data.edges[0], edges)
    assert_wave(gather(X[::-1], PARAMS, U[:, ::-1]), axes=(X[::-1],))


@pytest.mark.parametrize(
    ("given", "names", "axis"),
    [
        ((X, PARAMS, {"a": U, "b": -U.T}), ("a", "b"), None),
        ((X, PARAMS, np.stack([U, -U], 1)), None, 1),
        ((X, PARAMS, np.stack([U, -U], -1)), None, -1),
        (
            (xr.Dataset({"a": LABELLED, "b": -LABELLED.T, "c": LABELLED.sum("x")}),),
            ("a", "b"),
            None,
        ),
        ((xr.Dataset({"a": LABELLED, "b": -LABELLED}).to_dataarray(),), ("a", "b"), None),
        ((xr.concat([LABELLED, -LABELLED], pd.Index(["a", "b"], name="k")),), ("a", "b"), None),
    ],
)
def test_several_fields(given, names, axis):
    data = gather(*given)

    assert_wave(data)
    np.testing.assert_array_equal(data.u[:, 1], -data.u[:, 0])
    assert (data.field_names, data.form.axis) == (names, axis)


@pytest.mark.parametrize("most_held", [10, 10**6], ids=["large", "small"])
@pytest.mark.parametrize(("axes", "u"), [((X,), U), ((X, Y), U2)], ids=["line", "plane"])
def test_points_and_fields_have_one_form_on_any_grid(axes, u, most_held, monkeypatch):
    monkeypatch.setattr("netwright.rom.snapshots.lazy.MOST_HELD", most_held)
    meshes = np.meshgrid(*axes, indexing="ij")
    data = gather(axes, PARAMS, {"h": u, "place": np.broadcast_to(meshes[-1], u.shape)})

    assert data.points.shape == (u[0].size, len(axes))
    np.testing.assert_array_equal(data.points[:, 0], meshes[0].ravel())
    np.testing.assert_array_equal(data.fields["place"], np.tile(data.points[:, -1], (6, 1)))
    np.testing.assert_array_equal(data.fields["h"], u.reshape(6, -1))
    assert list(gather(axes, PARAMS, u).fields) == ["u"]
    assert list(gather(axes, PARAMS, np.stack([u, u], 1)).fields) == ["u1", "u2"]


@pytest.mark.parametrize("most_held", [10, 10**6], ids=["large", "small"])
def test_only_one_of_two_fields_may_be_flat(most_held, monkeypatch):
    monkeypatch.setattr("netwright.rom.snapshots.lazy.MOST_HELD", most_held)
    meshed = U2.swapaxes(1, 2)

    for field in gather(MESH, PARAMS, {"a": meshed, "b": meshed.reshape(6, -1)}).fields.values():
        np.testing.assert_array_equal(field, U2.reshape(6, -1))


def test_xarray_rearranges_a_lazy_array_without_reading_it():
    values, reads = np.arange(120.0).reshape(2, 3, 4, 5), []

    def prepare(array):
        return lambda block: reads.append(block) or array[block]

    def rearranged(data):
        variable = xr.Variable(tuple("abcd"), data, fastpath=True)
        return variable.transpose("d", ...).isel(b=1).stack(n=("c", "a"), m=("d",))

    lazy = rearranged(as_lazy(values, prepare))

    assert (lazy.shape, reads) == ((8, 5), [])
    np.testing.assert_array_equal(lazy.values, rearranged(values).values)
    assert len(reads) == 1


def test_pymor_arrays_know_their_orientation():
    from pymor.parameters.base import Mu
    from pymor.vectorarrays.block import BlockVectorSpace
    from pymor.vectorarrays.numpy import NumpyVectorSpace

    params = np.column_stack([X, 1 + X])
    mus = [Mu(t=t, speed=mu) for t, mu in params]
    vectors = NumpyVectorSpace.from_numpy(wave(params).T)

    assert_wave(data := gather(X, mus, vectors), 8)
    assert data.param_names == ("t", "speed")
    assert gather(X, mus, BlockVectorSpace.make_array([vectors, vectors])).u.shape == (8, 2, 8)


def test_data_in_order_is_not_copied_and_other_types_are_widened():
    data = gather(X, PARAMS, U)

    assert np.shares_memory(data.u, U)
    assert gather(data) is data
    assert_wave(gather(X, PARAMS, U.astype(np.float32)), rtol=1e-6)
    assert gather(np.arange(8), np.arange(6), U.astype(np.uint8)).u.dtype == np.float64


REFUSED = [
    ((X, COLUMNS, changed(U, (4, 2), np.nan)), r"snapshot 4 .*t = 0.25, mu = 2.5.*NaN.*x = 0.5"),
    ((X, PARAMS, changed(U, (1, 0), -np.inf)), "snapshot 1 .* -inf"),
    ((X, PARAMS, changed(U + 0j, (1, 0), np.nan)), "snapshot 1 .* NaN"),
    ((X, PARAMS, np.ma.masked_equal(changed(U, (2, 0), -999), -999)), "snapshot 2 .* masked"),
    ((X, changed(PARAMS, (3, 0), np.nan), U), "parameters of snapshot 3"),
    ((X + 1j, PARAMS, U), "x is complex"),
    ((X[:-1], PARAMS, U), r"disagree: u has shape \(6, 8\), but x has 7 points"),
    ((X, PARAMS[:5], U), "params has 5 row"),
    ((X, PARAMS, {"a": U, "b": U[:, :7]}), "disagree: the field b"),
    ((X, T, CUBE), "disagree"),
    ((X, changed(PARAMS, 5, PARAMS[1]), U), "snapshots 1 and 5 .* different data"),
    ((changed(X, 3, 0.1), PARAMS, U), r"out of order: x\[2\] = 0.5 is followed by x\[3\] = 0.1"),
    (((X, changed(Y, 1, -1)), PARAMS, U2), r"y\[0\].*repeated point"),
    ((changed(X, 3, np.nan), PARAMS, U), "x is nan at index 3"),
    ((X, PARAMS[[0, 1, 2, 2]], U[[0, 1, 2, 2]]), "too few snapshots: there are 3"),
    ((X, PARAMS[:1], U[0]), "too few snapshots: there are 1"),
    ((X, PARAMS[:0], U[:0]), "too few snapshots: there are 0"),
    (((X[:3], Y), PARAMS, U2[:, :3]), "3 point"),
    ((X, PARAMS, [[1, 2], [3]]), "not an array of numbers"),
    ((X, list("abcdef"), U), "params holds text"),
    ((X, PARAMS), "u is missing"),
    ((U,), "or an xarray object"),
    ((LABELLED.drop_vars("mu"),), "along the dimension mu"),
    ((LABELLED.drop_vars("x"),), "no coordinate"),
]


@pytest.mark.parametrize(("given", "cause"), REFUSED, ids=[cause[:20] for _, cause in REFUSED])
def test_bad_data_names_its_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        gather(*given)
