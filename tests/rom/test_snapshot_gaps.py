"""Packed values are unpacked, and a value that a format marks as missing is never data."""

import dask.array
import h5netcdf
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from long_run import quick_then_long

from netwright.errors import InputError
from netwright.rom.snapshots.gather import gather
from netwright.rom.snapshots.reading import read_snapshots
from netwright.rom.snapshots.snapshots import loaded

pytestmark = [
    pytest.mark.usefixtures("in_a_folder"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
]

X, T = np.arange(6.0), np.arange(5.0)
COUNTS = np.arange(30).reshape(5, 6)  # holds a true zero
DIMS = {"x": ("x",), "t": ("t",), "u": ("t", "x")}
NETCDF = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"]
KINDS = [*NETCDF, "hdf5", "zarr2", "zarr3", "plain zarr2", "xarray"]
GAP = r"snapshot 3 .* missing"


def read(source="set"):
    return loaded(read_snapshots(source) if isinstance(source, str) else gather(source), 1)


def write(kind, name, stored, attrs=None, fill=None):
    """Store `name` as it is given. If that is short of rows, the last are never written."""
    arrays = {"x": X, "t": T, "u": COUNTS.astype(float), name: stored}
    shapes = {"x": X.shape, "t": T.shape, "u": COUNTS.shape}
    attrs = {key: dict(attrs or {}) if key == name else {} for key in arrays}
    if kind == "xarray":
        return xr.Dataset({key: (DIMS[key], arrays[key], attrs[key]) for key in arrays})
    if kind in NETCDF:
        with netCDF4.Dataset("set", "w", format=kind) as file:
            file.createDimension("t", None)
            file.createDimension("x", len(X))
            for key, values in arrays.items():
                own = attrs[key].pop("_FillValue", fill if key == name else None)
                variable = file.createVariable(key, values.dtype, DIMS[key], fill_value=own)
                variable.set_auto_maskandscale(False)
                variable.setncatts(attrs[key])
                variable[: len(values)] = values
    elif kind == "hdf5":
        with h5py.File("set", "w") as file:
            for key, values in arrays.items():
                own, chunks = fill if key == name else None, (1, *shapes[key][1:])
                file.create_dataset(key, shapes[key], values.dtype, chunks=chunks, fillvalue=own)
                file[key][: len(values)] = values
                file[key].attrs.update(attrs[key])
    else:
        group = zarr.create_group("set", zarr_format=int(kind[-1]), overwrite=True)
        for key, values in arrays.items():
            options = {"attributes": {k: np.asarray(v).tolist() for k, v in attrs[key].items()}}
            if kind == "zarr2":
                options["attributes"]["_ARRAY_DIMENSIONS"] = DIMS[key]
            elif kind == "zarr3":
                options["dimension_names"] = DIMS[key]
            if key == name and fill is not None:
                options["fill_value"] = fill
            chunks = (3, 6) if key == "u" else shapes[key]
            array = group.create_array(
                key, shape=shapes[key], dtype=values.dtype, chunks=chunks, **options
            )
            array[: len(values)] = values
    return "set"


def holding(value, dtype, index=(3, 2), values=COUNTS):
    stored = values.astype(dtype)
    stored[index] = value
    return stored


PACKINGS = {
    "plain zero": (COUNTS.astype("f4"), {}, COUNTS),
    "integers": (
        COUNTS.astype("i2"),
        {"scale_factor": np.int16(2000), "add_offset": np.int16(3)},
        2000 * COUNTS + 3,
    ),
    "unsigned": (
        (8 * COUNTS).astype("i1"),
        {"_Unsigned": "true", "scale_factor": -0.5, "valid_range": np.array([0, -24], "i1")},
        -4 * COUNTS,
    ),
    "on the limit": ((COUNTS / 290).astype("f4"), {"valid_max": 0.1}, (COUNTS / 290).astype("f4")),
    "unpacked range": (
        COUNTS.astype("i2"),
        {"scale_factor": 0.5, "add_offset": 100.0, "valid_range": [100, 114.5]},
        100 + COUNTS / 2,
    ),
}
MARKS = {
    "_FillValue of 0": (holding(0, "f8", values=COUNTS + 1), {"_FillValue": 0.0}),
    "wider missing_value": (holding(1e20, "f4"), {"missing_value": 1e20}),
    "second missing_value": (holding(-2, "i2"), {"missing_value": np.array([-1, -2], "i2")}),
    "packed valid_range": (
        holding(40, "i2"),
        {"valid_range": np.array([0, 29], "i2"), "scale_factor": 0.1},
    ),
    "valid_min": (holding(-1, "f8"), {"valid_min": 0.0}),
    "unsigned valid_max": (holding(-5, "i1"), {"_Unsigned": "true", "valid_max": np.int8(100)}),
    "unsigned _FillValue": (holding(-1, "i2"), {"_Unsigned": "true", "_FillValue": np.int16(-1)}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("stored", "attrs", "expected"), PACKINGS.values(), ids=PACKINGS)
def test_values_are_unpacked(kind, stored, attrs, expected):
    np.testing.assert_array_equal(read(write(kind, "u", stored, attrs)).u[:, 0], expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("stored", "attrs"), MARKS.values(), ids=MARKS)
def test_marked_values_are_gaps(kind, stored, attrs):
    with pytest.raises(InputError, match=f"{GAP} .* x = 2"):
        read(write(kind, "u", stored, attrs))


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4", "hdf5", "zarr3", "xarray"])
def test_coordinates_and_parameters_are_decoded_too(kind):
    for name, values in (("x", X), ("t", T)):
        data = read(write(kind, name, values.astype("i2"), {"scale_factor": 0.25}))
        found = data.axes[0] if name == "x" else data.params[:, 0]

        np.testing.assert_array_equal(found, values / 4)
        with pytest.raises(InputError, match=r"(x is nan at index|snapshot) 4.* missing"):
            read(write(kind, name, values, {"valid_max": 3.0}))


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("kind", "dtype", "fill"),
    [
        *((kind, dtype, None) for kind in NETCDF for dtype in ("i1", "i2", "f4")),
        ("NETCDF4", "i2", False),
        ("hdf5", "f8", None),
        *((kind, "i2", -9999) for kind in ("hdf5", "zarr2", "zarr3", "plain zarr2")),
    ],
)
def test_what_was_never_written_is_a_gap(kind, dtype, fill):
    write(kind, "u", COUNTS[:3].astype(dtype), {"scale_factor": 0.5}, fill)

    with pytest.raises(InputError, match=GAP):
        read()


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4", "hdf5"])
def test_an_unwritten_time_is_a_gap(kind):
    with pytest.raises(InputError, match=r"parameters of snapshot 4 .* missing"):
        read(write(kind, "t", T[:4] + 1))


def test_an_unwritten_contiguous_dataset_and_a_virtual_one_without_its_source():
    with h5py.File("set", "w") as file, h5py.File("part", "w") as part:
        file.update({"x": X, "t": T})
        file.create_dataset("unwritten", COUNTS.shape, float)
        part["u"] = COUNTS
        for name, source in (("whole", "part"), ("broken", "absent")):
            layout = h5py.VirtualLayout(COUNTS.shape, COUNTS.dtype)
            layout[:] = h5py.VirtualSource(source, "u", COUNTS.shape)
            file.create_virtual_dataset(name, layout)

    np.testing.assert_array_equal(read_snapshots("set", u="whole").u[:, 0], COUNTS)
    for name in ("unwritten", "broken"):
        with pytest.raises(InputError, match="missing"):
            read_snapshots("set", u=name)


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        ("NETCDF4", holding(255, "u1")),
        ("hdf5", holding(-32767, "i2")),
        ("xarray", holding(65535, "u2")),
        ("zarr2", holding(0, "f8", slice(3))),
        ("zarr3", holding(0, "i2", slice(3))),
    ],
)
def test_values_that_only_look_like_fill_values_stay(kind, stored):
    np.testing.assert_array_equal(read(write(kind, "u", stored)).u[:, 0], stored)


@pytest.mark.parametrize("version", [2, 3])
def test_zero_is_a_gap_where_xarray_declared_it(version):
    data = xr.Dataset({"u": (("t", "x"), holding(np.nan, float, values=COUNTS + 1))})
    data = data.assign_coords(t=T, x=X)
    data.to_zarr("set", zarr_format=version, encoding={"u": {"_FillValue": 0.0}})

    with pytest.raises(InputError, match=GAP):
        read()


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("version", [2, 3])
def test_an_array_without_dimension_names_changes_nothing(version):
    data = xr.Dataset({"u": (("x", "t"), np.arange(25.0).reshape(5, 5) / 4)}, {"x": T, "t": T})
    packing = {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1}
    data.to_zarr("set", zarr_format=version, encoding={"u": packing}, consolidated=False)
    zarr.open_group("set").create_array("notes", data=np.arange(3))

    np.testing.assert_array_equal(read().u[:, 0], data.u.T)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "opened",
    [
        netCDF4.Dataset,
        h5netcdf.File,
        h5py.File,
        xr.open_dataset,
        lambda path: xr.open_dataset(path, decode_cf=False),
        lambda path: xr.open_dataset(path, mask_and_scale=False, chunks={}),
    ],
)
def test_open_arrays_are_decoded_like_files(opened):
    def gathered(stored):
        attrs = {"scale_factor": np.float32(0.5), "add_offset": np.float32(1)}
        write("NETCDF4", "u", stored.astype("i2"), attrs | {"valid_max": np.int16(29)}, None)
        with opened("set") as file:
            return loaded(gather(file["x"], file["t"], file["u"]), 1)

    np.testing.assert_array_equal(gathered(COUNTS).u[:, 0], COUNTS / 2 + 1)
    for stored in (holding(30, int), holding(-32767, int)):
        with pytest.raises(InputError, match=GAP):
            gathered(stored)


def test_an_undecoded_zarr_store_keeps_its_zeros():
    data = xr.open_zarr(write("zarr2", "u", COUNTS), consolidated=False, decode_cf=False)

    np.testing.assert_array_equal(read(data).u[:, 0], COUNTS)
    assert data.u.attrs["_FillValue"] == 0


MASKED = np.ma.masked_equal(COUNTS, 20)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "given",
    [
        (X, T, MASKED),
        (X, T, [[row] for row in MASKED]),
        (X, T, dask.array.from_array(MASKED, 2)),
        (X, list(MASKED[:, 1:3]), COUNTS),
        (X, {"t": np.ma.masked_array(T.astype("m8[s]"), T == 3)}, COUNTS),
        (list(np.ma.masked_equal(X, 3)), T, COUNTS),
    ],
)
def test_masks_are_kept(given):
    with pytest.raises(InputError, match=r" 3\b.* missing"):
        loaded(gather(*given), 1)


def test_several_scale_factors_are_refused():
    with pytest.raises(InputError, match=r"scale_factor is \[1, 2\]"):
        read(write("hdf5", "u", COUNTS, {"scale_factor": [1, 2]}))


def test_absent_chunks_are_not_read_as_the_offset():
    with pytest.raises(InputError, match="u has missing chunks"):
        read(write("zarr3", "u", COUNTS[:3].astype("i2"), {"add_offset": 273.0, "_FillValue": -1}))


def in_zarr(u, **config):
    """Three runs of five times, in chunks of half a snapshot."""
    group = zarr.create_group("set", overwrite=True)
    for name, values in {"x": X, "t": T, "mu": np.arange(3.0)}.items():
        group.create_array(name, data=values, config=config)
    return group.create_array("u", data=u, chunks=(1, 1, 3), config=config)


def zeroed(index):
    return holding(0, float, index, 1 + np.random.default_rng(0).random((3, 5, 6)) / 4)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "u",
    [
        zeroed(np.s_[:, 0]),
        zeroed(np.s_[1, :3]),
        zeroed(np.s_[0]),
        zeroed(np.s_[:, 2:, 3:]),
        zeroed(()) + (2 * T[:, None] <= X),
    ],
    ids=["from rest", "a late source", "no amplitude", "a patch", "a front that leaves"],
)
def test_zeros_that_zarr_omits_are_read(u, caplog):
    in_zarr(u)

    np.testing.assert_array_equal(read().u.reshape(u.shape), u)
    assert "of the 30 chunks of u are not stored" in caplog.text


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("index", "first"),
    quick_then_long([(np.s_[2, 3:], 13), (np.s_[:, 4], 4), (np.s_[1], 5), (np.s_[1, 2], 7)], 3),
)
def test_snapshots_that_zarr_lacks_are_refused_until_they_are_written(index, first):
    array = in_zarr(u := zeroed(index))

    with pytest.raises(InputError, match=f"snapshot {first} .* missing.*write_empty_chunks"):
        read()
    with pytest.raises(InputError, match=f"snapshot {first} .* missing"):
        loaded(gather(X, {"t": T, "mu": np.arange(3.0)}, array), 1)
    in_zarr(u, write_empty_chunks=True)
    np.testing.assert_array_equal(read().u.reshape(u.shape), u)


def test_a_large_classic_file_that_lacks_its_last_value(monkeypatch, tmp_path):
    monkeypatch.setattr("netwright.rom.snapshots.reading.datasets._LARGEST_READ_WHOLE", 100)
    path = tmp_path / write("NETCDF3_CLASSIC", "u", COUNTS.astype(float))
    path.write_bytes(path.read_bytes()[:-8])

    with pytest.raises(InputError, match="cut short"):
        read()


@pytest.mark.parametrize("kind", NETCDF[:2])
def test_a_classic_file_that_is_mostly_header_is_told_from_one_cut_short(kind, tmp_path):
    path = tmp_path / write(kind, "u", COUNTS.astype(float), {"history": "a" * 3000})

    np.testing.assert_array_equal(read().u[:, 0], COUNTS)
    whole = path.read_bytes()
    for lost in (1, 8, 100, 1000):
        path.write_bytes(whole[:-lost])
        with pytest.raises(InputError, match="cut short"):
            read()
