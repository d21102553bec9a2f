"""Snapshots of a solver, checked and in one layout."""

from dataclasses import dataclass
from typing import Any

from netwright.arrays import Floats


@dataclass(frozen=True)
class Snapshots:
    """Finite float64 data with no repeated row of parameters.

    In a large set `u` only stands for the values, which are checked when they are read.
    """

    axes: tuple[Floats, ...]  # one or two, each strictly increasing or strictly decreasing
    params: Floats  # (n, p), time first if there is one
    u: Any  # (n, fields, nx) or (n, fields, nx, ny)
    edges: tuple[Floats, ...] | None = None  # if the grid came as cell edges; `axes` has centres
    param_names: tuple[str, ...] | None = None
    field_names: tuple[str, ...] | None = None  # if the fields came as a mapping
    field_axis: int | None = None  # 1 or -1, if they came as an extra axis of one array
