"""Tables with a row for each snapshot and point: t, mu, x, u."""

import re
from collections.abc import Sequence

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.rom.snapshots.assembly import gather
from netwright.rom.snapshots.labelled import PARAMETER_NAMES
from netwright.rom.snapshots.snapshots import Snapshots

COUNTERS = re.compile(
    r"index|id|i|j|no\.?|row|cell|node|step|iter|iteration|run|case|sample|snapshot|column1",
    re.IGNORECASE,
)


def from_long(
    columns: dict[str, Floats], axes: Sequence[str], params: Sequence[str], u: Sequence[str]
) -> Snapshots:
    """Sort rows in any order into snapshots; unnamed columns are told apart by their values."""
    for name in (*axes, *params):
        _check_finite(columns, name)
    points, at, counts = np.unique(
        _stacked(columns, axes), axis=0, return_inverse=True, return_counts=True
    )
    if counts.min() != counts.max():
        usual = int(np.median(counts))
        odd = np.abs(counts - usual).argmax()
        raise InputError(
            f"the point {_listed(axes, points[odd])} has {counts[odd]} row(s) where others have "
            f"{usual}. Give every snapshot one row for each point of one grid."
        )
    by_point = np.argsort(at.ravel(), kind="stable").reshape(len(points), -1)
    rest = [name for name in columns if name not in (*axes, *params, *u)]
    steady = [name for name in rest if _is_parameter(name, columns[name], by_point)]
    params = params or [name for name in steady if not COUNTERS.fullmatch(name)] or steady[:1]
    u = u or [name for name in rest if name not in steady and not COUNTERS.fullmatch(name)]
    if not params or not u:
        what, option = ("fields", "--u") if params else ("times or parameters", "--params")
        raise InputError(
            f"cannot find the {what}; name them with {option}. "
            f"The columns are {', '.join(list(columns)[:12])}."
        )

    for name in params:
        _check_finite(columns, name)
    keys = [columns[name][by_point] for name in reversed(params)]
    rows = np.take_along_axis(by_point, np.lexsort(keys), axis=1).T  # (snapshots, points)
    rows = rows[np.argsort(rows.min(axis=1))]
    table = _stacked(columns, params)
    if len(uneven := np.flatnonzero((table[rows] != table[rows[:, :1]]).any(axis=(1, 2)))):
        raise InputError(
            f"the snapshot near {_listed(params, table[rows[uneven[0], 0]])} does not have one "
            f"row for each point. Write its parameters alike in every row, on the common grid."
        )
    fields = {name: columns[name][rows] for name in u}
    return gather(
        tuple(points.T),
        {name: columns[name][rows[:, 0]] for name in params},
        fields if len(u) > 1 else fields[u[0]],
    )


def _is_parameter(name: str, column: Floats, by_point: Ints) -> bool:
    """Recognise a parameter by its name, or by taking the same values at every point."""
    if name != "T" and PARAMETER_NAMES.fullmatch(name):
        return True
    values = np.sort(column[by_point], axis=1)
    return name.casefold() != "u" and bool((values == values[0]).all())


def _check_finite(columns: dict[str, Floats], name: str) -> None:
    if len(rows := np.flatnonzero(~np.isfinite(columns[name]))):
        raise InputError(
            f"{name} is {columns[name][rows[0]]} in row {rows[0] + 1} of the data. Correct it."
        )


def _stacked(columns: dict[str, Floats], names: Sequence[str]) -> Floats:
    return np.column_stack([columns[name] for name in names])


def _listed(names: Sequence[str], values: Floats) -> str:
    return ", ".join(f"{name} = {value:.9g}" for name, value in zip(names, values, strict=True))
