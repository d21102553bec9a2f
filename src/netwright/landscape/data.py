"""Check a data set against a network, and the size of the arrays that the two make."""

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats, real_array
from netwright.errors import InputError
from netwright.network.network import Network, check_network

MAX_ENTRIES = 50_000_000  # of the largest array: 400 MB
_LARGEST = 1e100  # squares, and sums of them, must stay finite


def check_entries(entries: int, what: str, remedy: str) -> None:
    if entries > MAX_ENTRIES:
        raise InputError(f"{what} take {entries:,} numbers, over {MAX_ENTRIES:,}; {remedy}")


def checked_rows(values: ArrayLike, name: str) -> Floats:
    """A finite float64 array (rows, columns); a flat one is a single column."""
    array = real_array(values, name).astype(np.float64)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or not array.size:
        raise InputError(
            f"{name} must have shape (rows, columns), with at least one of each, not {array.shape}"
        )
    if len(bad := np.argwhere(~(abs(array) <= _LARGEST))):
        row, column = bad[0]
        raise InputError(
            f"{name} must be finite and below 1e100 in size, but row {row} (from 0) holds "
            f"{array[row, column]}; correct it or remove the row"
        )
    return array


def checked_inputs(network: Network, x: ArrayLike) -> Floats:
    check_network(network)
    points = checked_rows(x, "x")
    if points.shape[1] != len(network.inputs):
        raise InputError(
            f"x has {points.shape[1]} column(s), but the network has {len(network.inputs)} input(s)"
        )
    return points


def checked_targets(y: ArrayLike, rows: int) -> Floats:
    targets = checked_rows(y, "y")
    if len(targets) != rows:
        raise InputError(f"x has {rows:,} row(s), but y has {len(targets):,}")
    return targets


def checked_data(network: Network, x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
    """`x` as (rows, inputs) and `y` as (rows, outputs)."""
    points = checked_inputs(network, x)
    targets = checked_targets(y, len(points))
    if targets.shape[1] != len(network.outputs):
        raise InputError(
            f"y has {targets.shape[1]} column(s), but the network has "
            f"{len(network.outputs)} output(s)"
        )
    return points, targets
