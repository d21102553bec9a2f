"""Read the parameters at which a model is to predict."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.tables.layout import Wanted
from netwright.formats.tables.names import bare_name
from netwright.formats.tables.reader import Table, without_options
from netwright.rom.queries import check_time_is_first, numbered
from netwright.rom.snapshots.reading.containers import blamed_on, format_of
from netwright.rom.snapshots.reading.side_files import read_array
from netwright.rom.snapshots.values import floats


def read_params(path: str | os.PathLike[str], count: int, names: Sequence[str] | None) -> Floats:
    """Read finite parameters of shape (n, `count`) from a table, a .npy, or `params` in a .npz.

    A table's columns go by `names` if its header has them all, and by position if it has none.
    """
    with blamed_on(path):
        if (kind := format_of(Path(path))) == "table":
            values = _from_table(Path(path).read_bytes(), count, names)
        else:
            values = floats(read_array(Path(path), kind, "params"), "params")
        if not values.size:
            raise InputError("there are no rows of numbers. Give a row for each query.")
        if values.ndim < 2 or (count == 1 and len(values) == 1 and kind != "table"):
            values = values.reshape((-1, 1) if count == 1 else (1, -1))
        if values.ndim > 2 or values.shape[1] != count:
            listed = f" ({', '.join(names)})" if names else ""
            raise InputError(
                f"it holds numbers of shape {values.shape}, but the model has {count} "
                f"parameter(s){listed}. Give a row for each query and a column for each parameter."
            )
        if len(rows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
            raise InputError(f"row {rows[0] + 1} of the data holds NaN or infinity. Correct it.")
    return np.ascontiguousarray(values)


def _from_table(data: bytes, count: int, names: Sequence[str] | None) -> Floats:
    with without_options():
        table = Table.of(data, Wanted(names or (), () if names else ("t",), count))
        if names:
            return table.finite_values(table.columns_for(names))
        columns = table.number_columns(count)
        table.require_columns(columns, count, f"give the model's {count} parameter(s) in order")
        check_time_is_first([bare_name(table.heading(k)) for k in columns])
        table.note_positions(columns, numbered(count))
        return table.finite_values(columns)
