"""Read the parameters at which a model is to predict."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.cells import is_number
from netwright.formats.layout import matching_columns
from netwright.formats.sheets import read_sheet
from netwright.rom.gathering.values import floats
from netwright.rom.reading.containers import blamed_on, format_of
from netwright.rom.reading.side_files import read_array, without_index


def read_params(path: str | os.PathLike[str], count: int, names: Sequence[str] | None) -> Floats:
    """Read finite parameters of shape (n, `count`) from a table, a .npy, or `params` in a .npz.

    A table's columns go by `names` if its header has them all, and else by position.
    """
    with blamed_on(path):
        if (kind := format_of(Path(path))) == "table":
            values = _from_table(Path(path).read_bytes(), names)
        else:
            values = floats(read_array(Path(path), kind, "params"), "params")
        if values.ndim < 2 or (count == 1 and len(values) == 1 and kind != "table"):
            values = values.reshape((-1, 1) if count == 1 else (1, -1))
        if values.ndim > 2 or values.shape[1] != count or not len(values):
            listed = f" ({', '.join(names)})" if names else ""
            raise InputError(
                f"it holds numbers of shape {values.shape}, but the model has {count} "
                f"parameter(s){listed}. Give a row for each query and a column for each parameter."
            )
        if len(rows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
            raise InputError(f"row {rows[0] + 1} of the data holds NaN or infinity. Correct it.")
    return np.ascontiguousarray(values)


def _from_table(data: bytes, names: Sequence[str] | None) -> Floats:
    sheet = without_index(read_sheet(data, names or ()))
    if any(map(is_number, sheet.header)) and not all(map(is_number, sheet.header)):
        raise InputError("its first row mixes numbers and text. Correct it, or remove it.")
    if not names or not sheet.header:
        return sheet.values
    found = matching_columns(sheet.header, names)
    for name, columns in zip(names, found, strict=True):
        if len(columns) > 1:
            raise InputError(f"two columns match the parameter {name}. Rename one.")
    if all(found):
        return sheet.values[:, [columns[0] for columns in found]]
    if any(columns not in ([], [k]) for k, columns in enumerate(found)):
        missing = [name for name, columns in zip(names, found, strict=True) if not columns]
        raise InputError(
            f"its header lacks {', '.join(missing)} and has the others in another order. "
            f"Name the columns {', '.join(names)}."
        )
    return sheet.values
