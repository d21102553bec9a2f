"""The ONNX operators that make constants, or move values without changing them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto

from netwright.errors import InputError
from netwright.formats.onnx.node import Node, Operator
from netwright.formats.onnx.tensors import DTYPES, type_name
from netwright.formats.symbolic.signals import SIGNAL, Tensor, is_signal

_REAL_TYPES = (np.float32, np.float64)
_CONSTANT_TYPES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def _constant(node: Node) -> Tensor:
    ((name, value),) = node.attributes.items()
    if name not in _CONSTANT_TYPES:
        raise InputError(f"its {name} is not supported; store it as a dense tensor of numbers")
    return np.asarray(value, _CONSTANT_TYPES[name])


def _constant_of_shape(node: Node) -> Tensor:
    value = np.reshape(node.attributes.get("value", np.float32(0)), ())
    return np.broadcast_to(value, node.constant(0).tolist())


def cast_code(node: Node) -> int:
    """The element type that a Cast gives, which the first opsets name in words."""
    to = node.attributes["to"]
    return int(TensorProto.DataType.Value(to.decode()) if isinstance(to, bytes) else to)


def _cast(node: Node) -> Tensor:
    code = cast_code(node)
    if code not in ((TensorProto.FLOAT, TensorProto.DOUBLE) if is_signal(node[0]) else DTYPES):
        raise InputError(
            f"a cast to {type_name(code)} is not supported; export the model in float32 or float64"
        )
    return _converted(node, DTYPES[code])


def _cast_like(node: Node) -> Tensor:
    if is_signal(node[0]) and node.types[1] not in _REAL_TYPES:
        node.constant(0)  # refuses it
    return _converted(node, node.types[1])


def _converted(node: Node, dtype: np.dtype[Any]) -> Tensor:
    """In exact arithmetic a cast changes no signal; when the graph is run, it rounds."""
    if not is_signal(node[0]):
        return node[0].astype(dtype)
    node.wiring.is_rewritten |= dtype != node.types[0]
    return node[0]


def _dropout(node: Node) -> Tensor:
    training = node.opset < 7 and not node.attributes.get("is_test")
    if training or (node.has(2) and node.constant(2).any()):
        raise InputError("it is in training mode; export the model in evaluation mode")
    return node[0]


def _shape(node: Node) -> Tensor:
    axes = slice(node.attributes.get("start"), node.attributes.get("end"))
    return np.array(node[0].shape[axes], np.int64)


def _reshape(node: Node) -> Tensor:
    shape = node.integers(1, "shape") or []
    if not node.attributes.get("allowzero"):
        shape = [length or node[0].shape[axis] for axis, length in enumerate(shape)]
    return node[0].reshape(shape)


def _flatten(node: Node) -> Tensor:
    shape, axis = node[0].shape, node.attributes.get("axis", 1)
    return node[0].reshape(math.prod(shape[:axis]), math.prod(shape[axis:]))


def _squeeze(node: Node) -> Tensor:
    axes = node.integers(1, "axes")
    return node[0].squeeze(tuple(axes) if axes else None)


def _expand(node: Node) -> Tensor:
    return np.broadcast_to(node[0], np.broadcast_shapes(node[0].shape, node.constant(1).tolist()))


def _gather(node: Node) -> Tensor:
    x, indices, axis = node[0], node.constant(1), node.attributes.get("axis", 0)
    node.wiring.allowance.check([x.size // max(x.shape[axis], 1), indices.size], x.itemsize)
    return np.asarray(np.take(x, indices, axis))


def _slice(node: Node) -> Tensor:
    x = node[0]
    starts, ends = node.integers(1, "starts") or [], node.integers(2, "ends") or []
    axes = node.integers(3, "axes") or range(len(starts))
    steps = node.integers(4, "steps") or [1] * len(starts)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Stepping back from before the first element gives it in ONNX, and nothing in Python.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _split(node: Node) -> list[Tensor]:
    axis = node.attributes.get("axis", 0)
    length = node[0].shape[axis]
    sizes = node.integers(1, "split")
    if sizes and (sum(sizes) != length or min(sizes) < 0):
        raise ValueError(f"cannot split {length} values into {sizes}")
    sizes = sizes or [-(-length // node.outputs)] * node.outputs
    return list(np.split(node[0], np.cumsum(sizes[:-1], dtype=int), axis))


def _alike(node: Node, tensors: list[Tensor]) -> list[Tensor]:
    """All constants, or all signals."""
    return list(map(node.wiring.signal, tensors)) if any(map(is_signal, tensors)) else tensors


def _concat(node: Node) -> Tensor:
    itemsize = max(part.itemsize for part in node.all)
    node.wiring.allowance.check([sum(part.size for part in node.all)], itemsize)
    return np.concatenate(_alike(node, node.all), node.attributes.get("axis", 1))


def _where(node: Node) -> Tensor:
    node.wiring.allowance.check(np.broadcast_shapes(*(x.shape for x in node.all)), SIGNAL.itemsize)
    chosen, other = _alike(node, [node[1], node[2]])
    return np.where(node.constant(0), chosen, other)


OPERATORS: Mapping[str, Operator] = {
    "Cast": _cast,
    "CastLike": _cast_like,
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Identity": lambda node: node[0],
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": lambda node: node[0].transpose(node.attributes.get("perm")),
    "Unsqueeze": lambda node: np.expand_dims(node[0], node.integers(1, "axes") or []),
    "Where": _where,
}
