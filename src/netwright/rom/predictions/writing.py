"""`write_predictions`: a model's solutions in a file, whose suffix chooses the format."""

import itertools
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias
from xml.etree.ElementTree import Element

import numpy as np

from netwright.errors import InputError
from netwright.formats.atomic import (
    check_writable,
    stream_atomically,
    write_atomically,
    write_folder,
)
from netwright.formats.tables.reader import csv_chunks
from netwright.rom.equations.model import EquationModel
from netwright.rom.files import Model
from netwright.rom.fitting.model import FittedModel
from netwright.rom.predictions.netcdf import write_netcdf
from netwright.rom.predictions.paraview import (
    pvd_document,
    vtu_documents,
    write_xdmf_arrays,
    xdmf_document,
)
from netwright.rom.predictions.predicted import MAKER, Predicted, distinct

Name: TypeAlias = str | os.PathLike[str]
Writer: TypeAlias = Callable[[Predicted, str], list[str]]

_START = 4096  # bytes, within which a file of ours names its maker


def write_predictions(model: Model, params: Any, path: Name, x: Any = None) -> list[str]:
    """Write `model(params, x)` with its mesh, its fields' names and `params`.

    The suffix of `path` is .npz, .csv, .nc, .xdmf (with an .h5 beside it), .pvd (with a numbered
    .vtu for each query) or .vtu, which for several queries is the same as .pvd. All files are
    written or none. Their names are returned, with the one to open first.

    `x` is a vector on a line, and otherwise a tuple of axes or points (m, d).
    """
    if not isinstance(model, FittedModel | EquationModel):
        raise InputError(f"write_predictions takes a reduced model, not a {type(model).__name__}")
    return writer_of(path)(Predicted.of(model, params, x), os.fspath(path))


def writer_of(path: Name) -> Writer:
    if (writer := FORMATS.get(Path(path).suffix.lower() or ".npz")) is None:
        *others, last = FORMATS
        raise InputError(
            f"cannot write {path}: predictions are saved as {', '.join(others)} or {last}; end the "
            "name so"
        )
    return writer


def stacked_shape(predicted: Predicted) -> tuple[int, ...]:
    """Of `u` in an .npz."""
    return _npz_fields(predicted)["u"][0]


# One file, written as a stream


def _npz(predicted: Predicted, path: str) -> list[str]:
    stream_atomically(path, partial(_write_npz, predicted))
    return [path]


def _npz_space(predicted: Predicted) -> dict[str, Any]:
    arrays: dict[str, Any] = dict(zip("xyz", predicted.axes, strict=False))
    if mesh := predicted.mesh:
        arrays["x"] = mesh.points
        if mesh.on_cells:
            arrays["nodes"] = mesh.nodes
        names = distinct((f"{name}_cells" for name, _ in mesh.cells), prefix="more_")
        arrays |= {name: rows for name, (_, rows) in zip(names, mesh.cells, strict=True)}
    return arrays | {"params": predicted.params}


def _npz_fields(predicted: Predicted) -> dict[str, tuple[tuple[int, ...], Callable[..., Any]]]:
    """The shape of each array, and how a batch of it is made from a batch of the fields."""
    form, count, shape = predicted.form, len(predicted.params), predicted.shape

    def stacked(fields: Mapping[str, Any]) -> Any:
        parts = [values.reshape(len(values), *shape, -1) for values in fields.values()]
        return np.moveaxis(np.concatenate(parts, -1), -1, form.axis or 1)

    arrays: dict[str, tuple[tuple[int, ...], Callable[..., Any]]] = {}
    if form.is_named or form.axis is None:
        names = distinct((field.name for field in form.fields), _npz_space(predicted))
        for name, field in zip(names, form.fields, strict=True):
            own = (count, *shape, *[field.components] * bool(field.components))
            arrays[name] = own, lambda fields, key=field.name: fields[key]
    width = sum(field.components or 1 for field in form.fields)
    whole = (count, *shape, width) if form.axis == -1 else (count, width, *shape)
    arrays.setdefault("u", (whole, stacked))
    return arrays


def _write_npz(predicted: Predicted, stream: BinaryIO) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in _npz_space(predicted).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array))
        for name, (shape, made) in _npz_fields(predicted).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                for rows, fields in predicted.batches():
                    values = made(fields)
                    if not rows.start:
                        header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
                        np.lib.format.write_array_header_1_0(member, header)
                    member.write(values.tobytes())


def _csv(predicted: Predicted, path: str) -> list[str]:
    write_atomically(path, _csv_chunks(predicted))
    return [path]


def _csv_chunks(predicted: Predicted) -> Iterator[bytes]:
    """A row for each query and point."""
    points, axes = predicted.points, [*"xyz"[: predicted.points.shape[1]]]
    names = [*distinct(predicted.param_names, axes, "param_"), *axes]
    names += distinct(predicted.form.labels, names)
    for rows, values in predicted.real_batches():
        params = predicted.params[rows]
        table = np.column_stack([
            np.repeat(params, len(points), 0),
            np.tile(points, (len(params), 1)),
            values.reshape(-1, values.shape[-1]),
        ])  # fmt: skip
        yield from itertools.islice(csv_chunks(names, table), 1 if rows.start else 0, None)


def _vtu(predicted: Predicted, path: str) -> list[str]:
    if len(predicted.params) > 1:
        return _pvd(predicted, path)
    write_atomically(path, vtu_documents(predicted))
    return [path]


# Files that go together, or that a library writes


def _pvd(predicted: Predicted, path: str) -> list[str]:
    stem, suffix = os.path.splitext(os.path.basename(path))
    count, documents = len(predicted.params), vtu_documents(predicted)
    names = [f"{stem}_{k:0{len(str(count - 1))}}.vtu" for k in range(count)]
    index = stem + (suffix if suffix.lower() == ".pvd" else ".pvd")
    writers = dict.fromkeys(names, partial(_write_next, documents))
    writers[index] = partial(_write_next, iter([pvd_document(predicted.times, names)]))
    return _write_together(path, writers)


def _write_next(documents: Iterator[bytes], file: Path) -> None:
    write_atomically(file, [next(documents)])


def _xdmf(predicted: Predicted, path: str) -> list[str]:
    name, found = os.path.basename(path), list[Element]()
    if ":" in name or name != name.strip():
        raise InputError(
            f"cannot write {path}: XDMF cannot refer to a name with a colon or an outer blank; "
            "choose another"
        )
    writers: dict[str, Callable[[Path], None]] = {
        f"{Path(name).stem}.h5": lambda file: found.append(write_xdmf_arrays(predicted, file)),
        name: lambda file: write_atomically(file, [xdmf_document(found[0])]),
    }
    return _write_together(path, writers)


def _netcdf(predicted: Predicted, path: str) -> list[str]:
    return _write_together(path, {os.path.basename(path): partial(write_netcdf, predicted)})


def _write_together(path: str, writers: Mapping[str, Callable[[Path], None]]) -> list[str]:
    """The last is the one to open. A file that was not asked for replaces only one of ours."""
    folder, asked = os.path.split(path)
    if any(not name.isprintable() for name in writers):
        raise InputError(f"cannot write {path!r}: its name is not printable; choose another")
    files = [os.path.join(folder, name) for name in writers]
    for name, file in zip(writers, files, strict=True):
        check_writable(file)
        if name != asked and os.path.exists(file) and not _is_ours(file):
            raise InputError(
                f"cannot write {path}: {file} would go with it, and holds something else; choose "
                "another name, or remove that file"
            )
    try:
        write_folder(folder or os.curdir, writers, overwrite=True)
    except RuntimeError as error:  # as the HDF5 library reports a full disk
        raise InputError(f"cannot write {path}: {error}; check that the disk has room") from None
    return [files[-1], *files[:-1]]


def _is_ours(file: str) -> bool:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return False
    with open(file, "rb") as stream:
        return MAKER.encode() in stream.read(_START)


FORMATS: dict[str, Writer] = {
    ".npz": _npz,
    ".csv": _csv,
    ".nc": _netcdf,
    ".xdmf": _xdmf,
    ".pvd": _pvd,
    ".vtu": _vtu,
}
