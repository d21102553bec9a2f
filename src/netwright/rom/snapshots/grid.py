"""The axes of a rectilinear grid, from vectors, mesh arrays or a list of points."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.rom.snapshots.values import MISSING, floats

MIN_POINTS = 4
_NOT_RECTILINEAR = "Interpolate the snapshots onto a rectilinear grid."


@dataclass(frozen=True)
class Grid:
    """Points or cell edges: only the shape of the snapshots tells which."""

    axes: tuple[Floats, ...]
    mesh: str | None = None  # "xy" or "yx", the order of the axes of mesh arrays
    order: Ints | None = None  # sorts a list of points by x, then y
    is_fortran: bool = False  # whether the mesh arrays are stored by columns


def read_grid(x: Any) -> Grid:
    parts = [floats(part, name) for part, name in zip(_parts(x), "xy", strict=False)]
    for part, name in zip(parts, "xy", strict=False):
        if not np.isfinite(part).all():
            where = np.isfinite(part).argmin()
            cause = f", so it is {MISSING}" if np.isnan(part.flat[where]) else ""
            raise InputError(
                f"{name} is {part.flat[where]} at index {where}{cause}. Correct the grid."
            )
    parts = [part.ravel() if np.squeeze(part).ndim < 2 else part for part in parts]
    if all(part.ndim == 1 for part in parts):
        grid = _from_points(parts) or Grid(tuple(parts))
    elif len(parts) == 2 and parts[0].ndim == 2 and parts[0].shape == parts[1].shape:
        grid = _from_mesh(*parts)
    else:
        shapes = " and ".join(str(part.shape) for part in parts)
        raise InputError(
            f"The grid has shape {shapes}. Give a vector x, or x and y as two vectors or as "
            f"two mesh arrays."
        )
    for axis, name in zip(grid.axes, "xy", strict=False):
        _check_order(axis, name)
    return grid


def _parts(x: Any) -> list[Any]:
    if isinstance(x, tuple | list) and 0 < len(x) <= 3 and all(hasattr(a, "__len__") for a in x):
        if len(x) == 3:
            raise InputError("The grid has three axes. Give one or two, such as a slice of it.")
        return list(x)
    array = floats(x, "x")
    if array.ndim in (2, 3) and len(array) == 2 and array[0].size > 1:
        return list(array)
    return list(array.T) if array.ndim == 2 and array.shape[1] == 2 < len(array) else [array]


def _from_mesh(x: Floats, y: Floats) -> Grid:
    for mesh, (a, b) in {"xy": (x, y), "yx": (x.T, y.T)}.items():
        if _rows_are_constant(a) and _rows_are_constant(b.T):
            is_fortran = 0 < abs(x.strides[0]) < abs(x.strides[1])
            return Grid((a[:, 0].copy(), b[0].copy()), mesh, is_fortran=is_fortran)
    raise InputError(f"The mesh is curved: x or y varies along both its axes. {_NOT_RECTILINEAR}")


def _rows_are_constant(array: Floats) -> bool:
    return bool(array.size and np.ptp(array, axis=1).max() <= 1e-9 * np.ptp(array))


def _from_points(parts: list[Floats]) -> Grid | None:
    """Recognise x and y that list every point of a grid once, in any order."""
    if len(parts) != 2 or len(parts[0]) != len(parts[1]):
        return None
    (x, i), (y, j) = (np.unique(part, return_inverse=True) for part in parts)
    if max(len(x), len(y)) * 2 > len(i) or not len(i):
        return None
    if len(x) * len(y) != len(i) or np.bincount(i * len(y) + j).max() > 1:
        raise InputError(
            f"The {len(i)} points have {len(x)} values of x and {len(y)} of y, but not each "
            f"pair once. {_NOT_RECTILINEAR}"
        )
    return Grid((x, y), order=np.lexsort((j, i)))


def _check_order(axis: Floats, name: str) -> None:
    check_length(axis, name)
    rises, falls = axis[1:] > axis[:-1], axis[1:] < axis[:-1]
    ordered = rises if rises.sum() >= falls.sum() else falls
    if not ordered.all():
        k = ordered.argmin()
        remedy = "Remove the repeated point" if axis[k] == axis[k + 1] else "Sort the points"
        raise InputError(
            f"The grid is out of order: {name}[{k}] = {axis[k]:.9g} is followed by "
            f"{name}[{k + 1}] = {axis[k + 1]:.9g}. {remedy}, in the snapshots too, so that "
            f"{name} is strictly increasing or strictly decreasing."
        )


def check_length(axis: Floats, name: str) -> None:
    if len(axis) < MIN_POINTS:
        raise InputError(
            f"The grid has {len(axis)} point(s) in {name}, too few. Give at least {MIN_POINTS}."
        )
