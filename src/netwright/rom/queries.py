"""The parameters of a model: their ranges, their names, and the checks on a query."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Bools, Floats, finite_array
from netwright.errors import InputError
from netwright.formats.tables.names import is_time, note_pairing
from netwright.network.summary import shown, shown_list

FARTHEST = 1e6  # ranges outside the box; beyond, the answer is the same


class OutsideRangeWarning(UserWarning):
    """A query lies outside the range that a model was made for, so its error is unknown."""


def finite(answer: Floats) -> Floats:
    """A model's answer, which a damaged file or a query far outside its range can overflow."""
    if not np.isfinite(answer).all():
        raise InputError(
            "the model has no finite value there: the query is far outside its range, or its "
            "file is damaged"
        )
    return answer


def numbered(count: int) -> list[str]:
    """What a message calls the parameters of a model that has no names for them."""
    return [f"parameter {k + 1}" for k in range(count)]


def check_time_is_first(given: Sequence[str]) -> None:
    """Refuse names that contradict the one thing that is known of unnamed parameters."""
    if late := [name for name in given[1:] if is_time(name)]:
        raise InputError(
            f"{late[0]} is not the first column, but this model's parameters have no names and go "
            "by position, time first; put it first, or leave the names out"
        )


@dataclass(frozen=True)
class Parameters:
    lows: Floats
    highs: Floats
    names: tuple[str, ...] | None

    @property
    def varies(self) -> Bools:
        size = np.maximum(np.abs(self.lows), np.abs(self.highs))
        return np.asarray(self.highs - self.lows > 1e-14 * size)

    def scaled(self, rows: Floats) -> Floats:
        """Those that vary, mapped to [0, 1]."""
        lows, highs = self.lows[self.varies], self.highs[self.varies]
        with np.errstate(over="ignore"):
            return np.clip((rows[:, self.varies] - lows) / (highs - lows), -FARTHEST, FARTHEST)

    def rates(self) -> Floats:
        """The derivative of `scaled`."""
        return np.asarray(
            np.eye(len(self.lows))[self.varies] / (self.highs - self.lows)[self.varies, None]
        )

    def checked(self, params: Any, *, warns: bool = True) -> tuple[Floats, bool]:
        """A query as rows (n, p), and whether it was one row without a batch axis."""
        count = len(self.lows)
        # A row of a frame is a Series, which for one parameter is a column instead.
        is_row = count > 1 and hasattr(params, "keys") and getattr(params, "ndim", 2) == 1
        if is_row and any(isinstance(name, str) for name in params.index):
            params = dict(params)
        if (columns := named_columns(params)) is not None:
            params = self._by_name(columns)
        rows = finite_array(params, "params")
        is_single = rows.shape == ((count,) if count > 1 else ())
        if is_single or (count == 1 and rows.ndim == 1):
            rows = rows.reshape(-1, count)
        if rows.ndim != 2 or rows.shape[1] != count:
            named = f" ({', '.join(self.names)})" if self.names else ""
            raise InputError(
                f"params has shape {rows.shape}, and the model takes (n, {count}){named}"
            )
        if warns:
            self._warn_if_outside(rows)
        return rows, is_single

    def _by_name(self, params: Mapping[str, Any]) -> Floats:
        names = self.names or tuple(params)
        if missing := [name for name in names if name not in params]:
            raise InputError(f"params lacks {', '.join(missing)}")
        if not self.names:
            if len(names) != len(self.lows):
                raise InputError(
                    f"params has {len(names)} name(s), and the model takes {len(self.lows)}"
                )
            check_time_is_first(names)
            note_pairing("columns", [*map(repr, names)], numbered(len(names)))
        columns = [finite_array(params[name], name) for name in names]
        if len({column.shape for column in columns} - {()}) > 1:
            raise InputError("the columns of params differ in length")
        table = np.stack(np.broadcast_arrays(*columns), -1)
        return table[..., 0] if len(columns) == 1 else table

    def _warn_if_outside(self, rows: Floats) -> None:
        margin = 1e-6 * (self.highs - self.lows) + 1e-12 * np.abs(self.highs)
        outside = (rows < self.lows - margin) | (rows > self.highs + margin)
        if outside.any():
            row, k = np.argwhere(outside)[0]
            name = self.names[k] if self.names else f"column {k + 1}"
            warnings.warn(
                f"{outside.any(1).sum()} of {len(rows)} queries lie outside the model's range, "
                f"where its error is unknown: {name} is {rows[row, k]:g}, and the range is "
                f"{self.lows[k]:g} to {self.highs[k]:g}",
                OutsideRangeWarning,
                stacklevel=5,
            )


def named_columns(params: Any) -> dict[str, Any] | None:
    """The columns of a mapping, a data frame, a named tuple or array, or a list of records."""
    if _is_record(params) or hasattr(params, "columns"):
        return {str(name): params[name] for name in getattr(params, "columns", params)}
    if hasattr(params, "_asdict"):
        return dict(params._asdict())
    if fields := getattr(getattr(params, "dtype", None), "names", None):
        return {name: params[name] for name in fields}
    if not (isinstance(params, list | tuple) and params and all(map(_is_record, params))):
        return None
    for k, record in enumerate(params):
        if set(record) != set(params[0]):
            raise InputError(
                f"row {k} has the parameters {sorted(record)} but row 0 has {sorted(params[0])}; "
                "give each the same ones"
            )
    return {str(name): [record[name] for record in params] for name in params[0]}


def _is_record(value: Any) -> bool:
    """Recognise a dict or pyMOR's Mu."""
    return hasattr(value, "keys") and not hasattr(value, "ndim")


def parameter_names(parameters: Parameters) -> list[str]:
    return [*(parameters.names or (f"p{k + 1}" for k in range(len(parameters.lows))))]


def range_words(parameters: Parameters) -> str:
    ranges = zip(parameter_names(parameters), parameters.lows, parameters.highs, strict=True)
    return shown_list([f"{shown(name)} ∈ [{lo:.6g}, {hi:.6g}]" for name, lo, hi in ranges], 100)
