"""Refuse snapshots that no model can be fitted to, and say which."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netwright.errors import InputError
from netwright.rom.snapshots.decoding import FLOAT_FILL
from netwright.rom.snapshots.grid import check_length
from netwright.rom.snapshots.snapshots import Snapshots
from netwright.rom.snapshots.stored import Stored
from netwright.rom.snapshots.values import MISSING, Array

MIN_SNAPSHOTS = 4


def checked(data: Snapshots) -> Snapshots:
    """Check `data`, and drop the snapshots that repeat an earlier one."""
    for axis, name in zip(data.axes, "xy", strict=False):
        check_length(axis, name)
    _check_finite(data)
    data = _without_repeats(data)
    if len(data.params) < MIN_SNAPSHOTS:
        raise InputError(
            f"Too few snapshots: there are {len(data.params)} with distinct parameters. "
            f"Give at least {MIN_SNAPSHOTS}."
        )
    return data


def _check_finite(data: Snapshots) -> None:
    if len(rows := np.flatnonzero(~np.isfinite(data.params).all(axis=1))):
        raise InputError(
            f"The parameters of snapshot {described(data, rows[0])} hold a value that is infinite, "
            f"{MISSING}. Correct them or remove that snapshot."
        )
    if isinstance(data.u, Stored):
        return
    within = tuple(range(1, data.u.ndim))
    if len(rows := np.flatnonzero(is_faulty(data.u.min(axis=within), data.u.max(axis=within)))):
        snapshot = data.u[rows[0]]
        field, *point = np.argwhere(is_faulty(snapshot, snapshot))[0]
        place = (described(data, rows[0]), field, point)
        raise not_finite(data, *place, snapshot[field, *point], len(rows) - 1)


def is_faulty(lows: Array, highs: Array) -> Array:
    """Which of some ranges of values hold one that is not finite, or was never written."""
    return np.asarray(~np.isfinite(lows) | ~np.isfinite(highs) | (highs == FLOAT_FILL))


def not_finite(
    data: Snapshots, snapshot: str, field: int, point: Sequence[Any], value: float, later: int
) -> InputError:
    what = MISSING if np.isnan(value) or value == FLOAT_FILL else value
    where = [f"{name} = {a[k]:.6g}" for name, a, k in zip("xy", data.axes, point, strict=False)]
    if data.u.shape[1] > 1:
        where.append(f"in field {data.field_names[field] if data.field_names else field}")
    others = f"; so are values in {later} later snapshot(s)" if later else ""
    return InputError(
        f"Snapshot {snapshot} is not finite: it is {what} at "
        f"{', '.join(where)}{others}. Remove or recompute what is affected."
    )


def repeated(first: int, second: str, detail: str = "") -> InputError:
    return InputError(
        f"Repeated parameters: snapshots {first} and {second} have the same ones but different "
        f"data{detail}. Add the parameter that tells them apart, or remove one."
    )


def _without_repeats(data: Snapshots) -> Snapshots:
    _, firsts, groups = np.unique(data.params, axis=0, return_index=True, return_inverse=True)
    if len(firsts) == len(data.params):
        return data
    originals, kept = firsts[groups.ravel()], np.sort(firsts)
    repeats = np.flatnonzero(originals != np.arange(len(originals)))
    if isinstance(data.u, Stored):
        u = replace(data.u, rows=kept, repeats=(repeats, originals[repeats]))
        return replace(data, params=data.params[kept], u=u)
    for row in repeats.tolist():
        if not np.array_equal(first := data.u[originals[row]], data.u[row]):
            gap = np.abs(first - data.u[row]).max()
            raise repeated(originals[row], described(data, row), f", by up to {gap:.3g}")
    return replace(data, params=data.params[kept], u=data.u[kept])


def described(data: Snapshots, row: int, number: int | None = None) -> str:
    """`number` is its place in the file, if repeats before it have been dropped."""
    values = [f"{value:.6g}" for value in data.params[row]]
    if data.param_names:
        values = [f"{n} = {value}" for n, value in zip(data.param_names, values, strict=True)]
    row = row if number is None else number
    return f"{row} (counted from 0; {'' if data.param_names else 'params '}{', '.join(values)})"
