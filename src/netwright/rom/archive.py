"""The container of a model file: a ZIP of .npy arrays with a JSON header, and no pickle."""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.formats.atomic import stream_atomically

FORMAT = "netwright reduced model"
VERSION = 2
_LARGEST = 1e100  # no product of two stored numbers overflows
_MOST_INFLATION = 100

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Indices:
    """An array to be stored as int64. All others but bytes are stored as float64."""

    values: Ints


@dataclass(frozen=True)
class Archive:
    header: dict[str, Any]
    arrays: Mapping[str, Any]

    def array(self, name: str, *shape: int | None, limit: float = _LARGEST) -> Floats:
        """The array, if it has this shape (None for any length above 0) and sane values."""
        array = self.arrays[name]
        if array.dtype != np.float64:
            raise ValueError(f"{name} is not an array of float64")
        _check_shape(name, array, shape)
        if not -limit <= array.min() <= array.max() <= limit:
            raise ValueError(f"{name} holds NaN or huge numbers")
        return np.ascontiguousarray(array)

    def indices(self, name: str, count: int, *shape: int | None) -> Ints:
        """The array, if it has this shape and holds whole numbers from 0 to below `count`."""
        array = self.arrays[name]
        if array.dtype != np.int64 or not ((array >= 0) & (array < count)).all():
            raise ValueError(f"{name} does not hold indices below {count}")
        _check_shape(name, array, shape)
        return np.ascontiguousarray(array)

    def within(self, prefix: str, header: dict[str, Any]) -> "Archive":
        """The arrays whose names start with `prefix`, by the rest of their names."""
        own = {k.removeprefix(prefix): a for k, a in self.arrays.items() if k.startswith(prefix)}
        return Archive(header, own)

    def prefixed(self, prefix: str) -> dict[str, Any]:
        return {prefix + name: array for name, array in self.arrays.items()}

    def names(self, key: str, count: int) -> tuple[str, ...] | None:
        if (names := self.header[key]) is None:
            return None
        if len(names) != count or not all(isinstance(name, str) for name in names):
            raise ValueError(f"{key} does not hold {count} names")
        return tuple(names)


def _check_shape(name: str, array: Any, shape: tuple[int | None, ...]) -> None:
    lengths = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or not array.size or any(n not in (None, m) for n, m in lengths):
        raise ValueError(f"{name} has the shape {array.shape}")


def write_npz(target: BinaryIO, arrays: Mapping[str, Any], header: str) -> None:
    """Any text may name an array, and the same arrays give the same bytes."""
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr(zipfile.ZipInfo("header.json"), header)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)


def _stored(array: Any) -> Any:
    if isinstance(array, Indices):
        return np.asarray(array.values, "<i8")
    return array if getattr(array, "dtype", None) == np.uint8 else np.asarray(array, "<f8")


def write_archive(path: Path, archive: Archive) -> None:
    header = json.dumps({"format": FORMAT, "version": VERSION} | archive.header, indent=1)
    arrays = {name: _stored(array) for name, array in archive.arrays.items()}
    stream_atomically(path, lambda stream: write_npz(stream, arrays, header))


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    """Whatever goes wrong inside the block is reported as damage to the file."""
    try:
        size = os.path.getsize(path)
        stream = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    remedy = "fit or build the model again"
    try:
        with stream, zipfile.ZipFile(stream) as members:
            if sum(member.file_size for member in members.infolist()) > _MOST_INFLATION * size:
                raise ValueError("it declares far more than it holds")
            names = members.namelist()
            header = json.loads(members.read("header.json")) if "header.json" in names else {}
            if header.get("format") != FORMAT:
                raise InputError(f"{path} is not a reduced model; {remedy}")
            if header["version"] not in range(1, VERSION + 1):
                raise InputError(
                    f"{path} has format version {header['version']!r:.20}, and this netwright "
                    f"reads versions up to {VERSION}; upgrade netwright"
                )
            arrays = {
                name.removesuffix(".npy"): _array(members, name)
                for name in names
                if name.endswith(".npy")
            }
        yield Archive(header, arrays)
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and json each have their own
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:120]
        raise InputError(
            f"{path} is damaged, or is not a reduced model ({cause}); {remedy}"
        ) from None


def _array(members: zipfile.ZipFile, name: str) -> Any:
    with members.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read()  # the checksum is compared at the end
    return array


def is_model_file(path: str) -> bool:
    """Whether `load` is the reader to try. It names any damage."""
    if path.lower().endswith(".nwr"):
        return True
    if os.path.isfile(path):  # looking into a pipe would empty it
        with suppress(Exception), zipfile.ZipFile(path) as members:
            return "header.json" in members.namelist()
    return False
