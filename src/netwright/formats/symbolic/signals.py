"""Arrays that stand for the tensors which a model computes from its input.

A signal is an array of dtype `SIGNAL`. Each element is `scale × unit + shift`, at one `point` of
the batch; all points share their units. The true scale and shift lie within their radii. NumPy's
own functions reshape, transpose, slice and join signals.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Bools, Ints

_NUMBERS = ("scale", "scale_radius", "shift", "shift_radius")
SIGNAL = np.dtype([("unit", "i4"), ("point", "i4"), *((name, "f8") for name in _NUMBERS)])
Tensor: TypeAlias = NDArray[Any]  # a signal or a constant

EVERY_POINT = -1  # of a constant


class MixedPointsError(Exception):
    """What was taken for a batch is not one: its rows interact, or are treated differently."""


def is_signal(tensor: Tensor) -> bool:
    """Tell a signal from a constant."""
    return bool(tensor.dtype == SIGNAL)


def filled(tensor: Tensor, mask: Bools, value: Any) -> Tensor:
    """Put a constant where `mask` holds. In a signal it is 0 × the old unit + `value`."""
    if not mask.any():
        return tensor
    if not is_signal(tensor):
        return np.where(mask, np.asarray(value, tensor.dtype), tensor)
    result, mask = tensor.copy(), np.broadcast_to(mask, tensor.shape)
    for name, number in zip(("point", *_NUMBERS), (EVERY_POINT, 0, 0, value, 0), strict=True):
        result[name][mask] = number
    return result


def collapsed(arrays: list[Tensor], axes: int) -> list[Tensor]:
    """Cut to length 1 each of the first `axes` axes along which nothing but the point changes."""
    for axis in range(axes):
        first = (slice(None),) * axis + (slice(1),)
        fields = [a[["unit", *_NUMBERS]] if is_signal(a) else a for a in arrays]
        if all((field == field[first]).all() for field in fields):
            arrays = [array[first] for array in arrays]
    return arrays


def common_point(points: Ints) -> Ints:
    """Give the point of what is computed from all of `points` along their first axis."""
    common: Ints = np.asarray(points.max(axis=0))
    if not ((points == common) | (points == EVERY_POINT)).all():
        raise MixedPointsError
    return common


def at_points(signal: Tensor, points: Ints, shape: tuple[int, ...]) -> Tensor:
    """Undo `collapsed`: broadcast `signal` to `shape`, and set its points."""
    spread = np.broadcast_to(signal, shape).copy()
    spread["point"] = points
    return spread
