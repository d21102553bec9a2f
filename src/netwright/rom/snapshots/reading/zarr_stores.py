"""Zarr stores of version 2 and 3: groups of plain arrays, or datasets that xarray wrote."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from netwright.errors import InputError
from netwright.rom.snapshots.decoding import extra, zarr_reader
from netwright.rom.snapshots.reading.numpy_files import ARRAY
from netwright.rom.snapshots.reading.variables import Variable, check_memory, damage_reported, leaf

_NUMERIC = "biufcmM"
_MARKS = ("zarr.json", ".zgroup", ".zarray")


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS)


def has_dimensions(path: Path) -> bool:
    """Say whether every array names its dimensions, as xarray requires."""
    arrays = _arrays(path)
    is_named = (_dimensions(array) or not array.shape for array in arrays.values())
    return ARRAY not in arrays and bool(arrays) and all(is_named)


@contextmanager
def open_zarr(path: Path) -> Iterator[dict[str, Variable]]:
    arrays = {name: array for name, array in _arrays(path).items() if array.dtype.kind in _NUMERIC}
    is_declared = _declares_fill_values(arrays)

    def variable(array: Any) -> Variable:
        dims = _dimensions(array)
        is_zero_missing = is_declared and bool(dims) and array.fill_value == 0
        reader = partial(zarr_reader, array, is_zero_missing=is_zero_missing)
        return replace(Variable.of(array, reader), dims=dims)

    # Each chunk in flight takes memory, and each thread address space.
    with extra("zarr", "reading Zarr").config.set({"async.concurrency": 2}):
        yield {name: variable(array) for name, array in arrays.items()}


def zarr_groups(path: Path) -> dict[str, Any]:
    """Describe each group as an xarray dataset, in which zeros stand for the numbers.

    xarray's own reader rejects a _FillValue of version 3 that it has not written itself.
    """
    xarray = extra("xarray", "reading Zarr with named dimensions")
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, array in _arrays(path).items():
        is_text = array.dtype.kind not in _NUMERIC
        if is_text or array.ndim == 1:
            check_memory(array.shape)
        values = array[...] if is_text else np.broadcast_to(np.zeros((), array.dtype), array.shape)
        attrs = {key: array.attrs[key] for key in ("axis", "coordinates") if key in array.attrs}
        groups[f"/{name.rpartition('/')[0]}"][leaf(name)] = (_dimensions(array), values, attrs)
    return {name: xarray.decode_cf(xarray.Dataset(group)) for name, group in groups.items()}


def note_absent_chunks(path: Path) -> None:
    """Nothing in a store tells a chunk of zeros from one that was never written."""
    for name, array in _arrays(path).items():
        if array.ndim > 1 and array.dtype.kind in _NUMERIC and not array.fill_value:
            with damage_reported():
                absent = array.nchunks - array.nchunks_initialized
            if absent > 0:
                logging.getLogger("netwright").warning(
                    "%s: %d of the %d chunks of %s are not stored, which in Zarr means zeros. "
                    "Check that its writer has finished.",
                    *(path, absent, array.nchunks, name),
                )


def _declares_fill_values(arrays: dict[str, Any]) -> bool:
    """Say whether a fill value of 0 is a _FillValue, and not merely Zarr's default.

    In version 2, xarray keeps _FillValue as the fill value, and gives NaN or none to the other
    arrays. The coordinates tell: a writer that leaves the default gives them 0 too.
    """
    vectors = {name: array for name, array in arrays.items() if len(_dimensions(array)) == 1}
    coordinates = [array for name, array in vectors.items() if _dimensions(array) == (leaf(name),)]
    fills = [a.fill_value for a in coordinates or vectors.values() if a.metadata.zarr_format == 2]
    return 0 not in fills and any(fill is None or np.isnan(fill) for fill in fills)


def _arrays(path: Path) -> dict[str, Any]:
    zarr = extra("zarr", "reading Zarr")
    with damage_reported():
        root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
        if isinstance(root, zarr.Array):
            arrays = {ARRAY: root}
        else:
            root = zarr.open_group(root.store, mode="r", use_consolidated=False)
            members = sorted(root.members(max_depth=None), key=lambda member: member[0])
            arrays = {name: node for name, node in members if isinstance(node, zarr.Array)}
    for name, array in arrays.items():
        metadata = array.metadata.to_dict()
        codecs = [metadata.get(key) for key in ("codecs", "filters", "compressor")]
        if "pickle" in repr(codecs).casefold():
            raise InputError(
                f"{name} holds pickled objects, which are never loaded because that can run code. "
                f"Save plain arrays."
            )
    return arrays


def _dimensions(array: Any) -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    is_named = isinstance(names, list | tuple) and len(names) == array.ndim and all(names)
    return tuple(map(str, names or ())) if is_named else ()
