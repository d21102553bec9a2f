"""Refuse snapshots that no model can be fitted to, and say which."""

from dataclasses import replace

import numpy as np

from netwright.errors import InputError
from netwright.rom.gathering.grid import check_length
from netwright.rom.snapshots import Snapshots

MIN_SNAPSHOTS = 4
_UNWRITTEN = 9.969209968386869e36  # NetCDF's default fill value, in both widths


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
            f"The parameters of snapshot {_described(data, rows[0])} hold NaN or infinity. "
            f"Correct them or remove that snapshot."
        )
    within = tuple(range(1, data.u.ndim))
    lows, highs = data.u.min(axis=within), data.u.max(axis=within)
    if not len(rows := np.flatnonzero(~np.isfinite([lows, highs]).all(0) | (highs == _UNWRITTEN))):
        return
    snapshot = data.u[rows[0]]
    field, *point = np.argwhere(~np.isfinite(snapshot) | (snapshot == _UNWRITTEN))[0]
    value = snapshot[field, *point]
    what = "NaN or a masked value" if np.isnan(value) else value
    what = "NetCDF's fill value" if value == _UNWRITTEN else what
    where = [f"{name} = {a[k]:.6g}" for name, a, k in zip("xy", data.axes, point, strict=False)]
    if len(snapshot) > 1:
        where.append(f"in field {data.field_names[field] if data.field_names else field}")
    others = f"; so are values in {len(rows) - 1} later snapshot(s)" if len(rows) > 1 else ""
    raise InputError(
        f"Snapshot {_described(data, rows[0])} is not finite: it holds {what} at "
        f"{', '.join(where)}{others}. Remove or recompute what is affected."
    )


def _without_repeats(data: Snapshots) -> Snapshots:
    _, firsts, groups = np.unique(data.params, axis=0, return_index=True, return_inverse=True)
    if len(firsts) == len(data.params):
        return data
    originals = firsts[groups.ravel()]
    for row in np.flatnonzero(originals != np.arange(len(originals))).tolist():
        if not np.array_equal(first := data.u[originals[row]], data.u[row]):
            raise InputError(
                f"Repeated parameters: snapshots {originals[row]} and {_described(data, row)} "
                f"have the same ones but different data, by up to "
                f"{np.abs(first - data.u[row]).max():.3g}. Add the parameter that tells them "
                f"apart, or remove one."
            )
    kept = np.sort(firsts)
    return replace(data, params=data.params[kept], u=data.u[kept])


def _described(data: Snapshots, row: int) -> str:
    values = [f"{value:.6g}" for value in data.params[row]]
    if data.param_names:
        values = [f"{n} = {value}" for n, value in zip(data.param_names, values, strict=True)]
    return f"{row} (counted from 0; {'' if data.param_names else 'params '}{', '.join(values)})"
