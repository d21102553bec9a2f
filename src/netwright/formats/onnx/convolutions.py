"""The ONNX operators that slide a window over an image of any dimension, and padding.

Each output of a convolution or an average is one unit, whose weights are zero outside its window.
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from netwright.arrays import Bools, Ints
from netwright.errors import InputError
from netwright.formats.onnx.arithmetic import add, divide
from netwright.formats.onnx.node import Node, Operator
from netwright.formats.onnx.reductions import ABSENT, largest
from netwright.formats.symbolic.signals import SIGNAL, Tensor, filled, is_signal

_EXPLICIT = "which runtimes compute in different ways; export the model with explicit pads"


class _Axis(NamedTuple):
    """How windows lie along one axis of `length` values, with padding `before` and `after` it."""

    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    windows: int

    @property
    def taps(self) -> Ints:
        """The positions that each window reads, (windows, kernel); the first value is at 0."""
        starts = np.arange(self.windows) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    @property
    def is_inside(self) -> Bools:
        """Which of the `taps` are values, and not padding."""
        return (self.taps >= 0) & (self.taps < self.length)


def _axes(node: Node, kernel: list[int]) -> list[_Axis]:
    """Lay out the windows of a node over its operand (batch, channels, …)."""
    lengths, get = node[0].shape[2:], node.attributes.get
    rank, mode = len(lengths), get("auto_pad", b"NOTSET").decode() or "NOTSET"
    strides, dilations = (get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = get("pads") or [0] * (2 * rank)
    if not rank or not node[0].size or {len(kernel), len(strides), len(dilations)} != {rank}:
        raise ValueError(f"a kernel of shape {kernel} does not fit a value {node[0].shape}")
    if len(pads) != 2 * rank or min(pads) < 0 or min(*kernel, *strides, *dilations) < 1:
        raise ValueError("its pads, strides, dilations or kernel are impossible")
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"its auto_pad is {mode!r:.40}")
    if mode != "NOTSET" and any(pads):
        raise InputError(f"it has both pads and auto_pad, {_EXPLICIT} alone")
    axes = []
    for length, size, stride, dilation, before, after in zip(
        lengths, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        span = (size - 1) * dilation + 1
        if mode.startswith("SAME"):
            total = (length - 1) // stride * stride + span - length
            if total < -1:
                raise InputError(f"its auto_pad {mode} asks for negative padding, {_EXPLICIT}")
            total = max(total, 0)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        room = before + length + after - span
        windows = room // stride + 1
        if get("ceil_mode") and room % stride and windows * stride < before + length:
            if mode != "NOTSET":
                raise InputError(f"it has ceil_mode with auto_pad {mode}, {_EXPLICIT}")
            windows += 1  # one that overhangs, but starts before the values end
        if windows < 1:
            raise ValueError(f"its window of {span} is longer than its padded input")
        axes.append(_Axis(length, size, stride, dilation, before, after, windows))
    return axes


def _patches(node: Node, axes: list[_Axis], channels: int) -> Tensor:
    """Each window's values, (batch, *windows, input channels, taps), with zeros as padding.

    `channels` is how many units each window will make.
    """
    x, places = node[0], math.prod(axis.windows for axis in axes)
    taps = math.prod(axis.kernel for axis in axes)
    if is_signal(x):
        read = math.prod(min(axis.length, axis.windows * axis.kernel) for axis in axes)
        node.wiring.allowance.foresee(places * channels * x.shape[1] * read)
    node.wiring.allowance.check([*x.shape[:2], places, taps], 3 * SIGNAL.itemsize)
    index, is_inside = np.zeros((), int), np.ones((), bool)
    for axis in axes:
        index = np.add.outer(index * axis.length, axis.taps.clip(0, axis.length - 1))
        is_inside = np.logical_and.outer(is_inside, axis.is_inside)
    order = [*range(0, index.ndim, 2), *range(1, index.ndim, 2)]  # windows first, then taps
    shape = [*(axis.windows for axis in axes), taps]
    index, is_inside = (table.transpose(order).reshape(shape) for table in (index, is_inside))
    patches = filled(np.take(x.reshape(*x.shape[:2], -1), index, axis=2), ~is_inside, 0)
    node.wiring.is_rewritten |= places > 1  # a runtime may use an FFT, or running sums
    return np.moveaxis(patches, 1, -2)


def _conv(node: Node) -> Tensor:
    x, weight, groups = node[0], node.constant(1), node.attributes.get("group", 1)
    axes, units = _axes(node, list(weight.shape[2:])), len(weight)
    if tuple(node.attributes.get("kernel_shape") or weight.shape[2:]) != weight.shape[2:]:
        raise ValueError(f"its kernel_shape is not that of its weights {weight.shape}")
    if not units or x.shape[1] != groups * weight.shape[1] or units % groups:
        raise ValueError(f"weights {weight.shape} in {groups} groups do not fit a value {x.shape}")
    patches = _patches(node, axes, units)
    places = patches.shape[:-2]
    y = node.wiring.grouped(
        patches.reshape(*places, groups, -1), weight.reshape(groups, units // groups, -1)
    ).reshape(*places, units)
    return np.moveaxis(add(node, y, node[2].reshape(units)) if node.has(2) else y, -1, 1)


def _pool_axes(node: Node) -> list[_Axis]:
    axes = _axes(node, node.attributes["kernel_shape"])
    is_same = node.attributes.get("auto_pad", b"").startswith(b"SAME")
    for axis in axes:
        if is_same and min(axis.dilation, axis.kernel) > 1:
            raise InputError(f"it has dilations with auto_pad SAME, {_EXPLICIT}")
        node.wiring.allowance.check([axis.windows, axis.kernel], 64)
        if not axis.is_inside.any(axis=1).all():
            raise InputError("one of its windows holds nothing but padding; use smaller pads")
    return axes


def _average_pool(node: Node) -> Tensor:
    """Padding counts if the node says so, but never what ceil_mode adds beyond it."""
    axes = _pool_axes(node)
    patches = _patches(node, axes, node[0].shape[1])
    ones = np.ones((1, 1, patches.shape[-1]))
    sums = np.moveaxis(node.wiring.grouped(patches[..., None, :], ones)[..., 0, 0], -1, 1)
    counts_pads = node.attributes.get("count_include_pad")
    counted = (a.taps < a.length + a.after if counts_pads else a.is_inside for a in axes)
    counts = reduce(np.multiply.outer, (each.sum(axis=1) for each in counted))
    return divide(node, sums, counts.astype(np.float64 if is_signal(sums) else sums.dtype))


def _max_pool(node: Node) -> Tensor:
    """One axis after the other, so that windows which overlap share their units."""
    axes = _pool_axes(node)

    def pooled(x: Tensor) -> Tensor:
        for k, axis in enumerate(axes, start=2):
            x = largest(node, x, np.where(axis.is_inside, axis.taps, ABSENT), k)
        return x

    return node.wiring.select(node[0], pooled) if is_signal(node[0]) else pooled(node[0])


def _pad(node: Node) -> Tensor:
    """Negative pads crop, before anything is added."""
    x, mode = node[0], node.attributes.get("mode", b"constant").decode()
    if node.opset < 2:  # its text and its example order the pads differently
        raise InputError("it is ambiguous in opset 1; export the model with a later opset")
    pads = node.integers(1, "pads") or []
    chosen = node.integers(3, "axes")
    chosen = list(range(x.ndim)) if chosen is None else chosen
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ValueError(f"its mode is {mode!r:.40}")
    if len(pads) != 2 * len(chosen) or len({range(x.ndim)[k] for k in chosen}) < len(chosen):
        raise ValueError(f"its pads {pads!s:.60} do not fit a value {x.shape}")
    is_given = mode == "constant" and node.has(2) and node[2].size
    value = node.constant(2).reshape(()) if is_given else node.attributes.get("value", 0)
    if not np.isfinite(value):
        raise InputError(f"it pads with {value}; pad with a finite number")
    node.wiring.is_rewritten |= is_signal(x) and bool(value)  # its products will be one bias
    for axis, before, after in zip(chosen, pads, pads[len(chosen) :], strict=False):
        if not (before or after):
            continue
        kept = np.arange(max(-before, 0), x.shape[axis] + min(after, 0))
        widths = max(before, 0), max(after, 0)
        if not len(kept):
            raise InputError("it crops a whole axis away; check its pads")
        node.wiring.allowance.check(
            [x.size // x.shape[axis], len(kept) + sum(widths)], 2 * SIGNAL.itemsize
        )
        x = np.take(x, np.pad(kept, widths, "edge" if mode == "constant" else mode), axis)
        if mode == "constant":
            is_new = np.pad(np.zeros(len(kept), bool), widths, constant_values=True)
            x = np.moveaxis(filled(np.moveaxis(x, axis, -1), is_new, value), -1, axis)
    return x


OPERATORS: Mapping[str, Operator] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "MaxPool": _max_pool,
    "Pad": _pad,
}
