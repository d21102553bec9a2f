"""The ONNX operators that reduce axes: sums, means and extremes."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from netwright.arrays import Ints
from netwright.formats.onnx.arithmetic import absolute, folded, maximum, negated
from netwright.formats.onnx.node import Node, Operator
from netwright.formats.symbolic.signals import SIGNAL, Tensor, is_signal
from netwright.rigor.midpoint_radius import reciprocal

ABSENT = -1  # in a window, a place that holds nothing


def largest(node: Node, x: Tensor, windows: Ints, axis: int) -> Tensor:
    """Put along `axis` the maximum of each row of `windows`, which lists positions on that axis.

    It is a knockout tournament: k values take k - 1 ReLUs in ⌈log₂ k⌉ layers. A match that
    several windows share is played once.
    """
    while windows.shape[1] > 1:
        padding = ((0, 0), (0, windows.shape[1] % 2))
        pairs = np.pad(windows, padding, constant_values=ABSENT).reshape(len(windows), -1, 2)
        is_played, length = pairs.min(axis=2) != ABSENT, x.shape[axis]
        matches, which = np.unique(pairs[is_played] @ [length, 1], return_inverse=True)
        windows = pairs.max(axis=2)  # a value without an opponent goes on as it is
        windows[is_played] = length + which
        if len(matches):
            node.wiring.allowance.check([x.size // length, 3 * len(matches)], SIGNAL.itemsize)
            a, b = (np.take(x, side, axis) for side in np.divmod(matches, length))
            x = np.concatenate([x, maximum(node, a, b)], axis)
    return np.take(x, windows[:, 0], axis)


def _sum(node: Node, rows: Tensor) -> Tensor:
    return node.wiring.grouped(rows[..., None, :], np.ones((1, 1, rows.shape[-1])))[..., 0, 0]


def _mean(node: Node, rows: Tensor) -> Tensor:
    return node.wiring.affine(_sum(node, rows), reciprocal(rows.shape[-1]))


def _max(node: Node, rows: Tensor) -> Tensor:
    whole = np.arange(rows.shape[-1])[None]
    return node.wiring.select(rows, lambda z: largest(node, z, whole, -1)[..., 0])


def _min(node: Node, rows: Tensor) -> Tensor:
    return node.wiring.select(rows, lambda z: negated(node, _max(node, negated(node, z))))


# How each is taken of constants, and of signals along their last axis.
_KINDS: Mapping[str, tuple[Callable[..., Tensor], Callable[[Node, Tensor], Tensor] | None]] = {
    "max": (np.max, _max),
    "mean": (np.mean, _mean),
    "min": (np.min, _min),
    "prod": (np.prod, None),
    "sum": (np.sum, _sum),
}


def _reduced(node: Node, kind: str, x: Tensor, over: tuple[int, ...]) -> Tensor:
    of_constants, of_signals = _KINDS[kind]
    if not is_signal(x):
        return folded(node, partial(of_constants, axis=over), x).astype(x.dtype)
    moved, kept = np.moveaxis(x, over, range(-len(over), 0)), x.ndim - len(over)
    rows = moved.reshape(*moved.shape[:kept], math.prod(moved.shape[kept:]))
    if not rows.size:
        raise ValueError("its operand is empty")
    if rows.shape[-1] == 1:
        return rows[..., 0]
    return of_signals(node, rows) if of_signals else folded(node, of_constants, x)  # refuses it


def _reduce(node: Node, kind: str, *, of_sizes: bool = False) -> Tensor:
    x, axes = absolute(node, node[0]) if of_sizes else node[0], node.integers(1, "axes")
    if not axes and node.attributes.get("noop_with_empty_axes"):
        return x
    over = tuple(axes or range(x.ndim))
    y = _reduced(node, kind, x, over)
    return np.expand_dims(y, over) if node.attributes.get("keepdims", 1) else y


def _global_pool(node: Node, kind: str) -> Tensor:
    over = tuple(range(2, node[0].ndim))
    return np.expand_dims(_reduced(node, kind, node[0], over), over)


OPERATORS: Mapping[str, Operator] = {
    "GlobalAveragePool": partial(_global_pool, kind="mean"),
    "GlobalMaxPool": partial(_global_pool, kind="max"),
    "ReduceL1": partial(_reduce, kind="sum", of_sizes=True),
    "ReduceMax": partial(_reduce, kind="max"),
    "ReduceMean": partial(_reduce, kind="mean"),
    "ReduceMin": partial(_reduce, kind="min"),
    "ReduceProd": partial(_reduce, kind="prod"),
    "ReduceSum": partial(_reduce, kind="sum"),
}
