"""A graph's last Softmax or LogSoftmax.

The graph is read, and run, as far as the logits. The network's last layer then gets the softmax.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from netwright.errors import InputError
from netwright.formats.onnx.functions import STANDARD
from netwright.formats.onnx.node import Node, Operator
from netwright.formats.symbolic.signals import Tensor, common_point, is_signal
from netwright.formats.symbolic.wiring import Direct
from netwright.network.softmax import SOFTMAXES

_NAMES = {operator: name for name, operator in SOFTMAXES.items()}
_FLOATS: dict[int, str] = {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.DOUBLE: "float64"}
_KEEP_ORDER = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "ZipMap")


def take_ending(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
) -> tuple[str | None, tuple[str, ...]]:
    """Name the softmax that ends a graph of these needed `nodes`, and refuse any other.

    Also gives the steps from the logits on, as in `Source.ending`. A Log or a Cast among them
    becomes an Identity, and a Log counts in the name.
    """
    found = [node for node in nodes if node.op_type in _NAMES]
    if not found:
        return None, ()
    makers = {name: node for node in nodes for name in node.output}
    last, later = makers.get(outputs[0]), list[str]()
    while last and last.input and last.op_type in (*_KEEP_ORDER, "Log"):
        if step := _step(last):
            later.insert(0, step)
            last.op_type = "Identity"
        last = makers.get(last.input[0])
    logs = later.count("log")
    for node in found:
        if node is not last or len(outputs) > 1 or logs > (node.op_type == "Softmax"):
            raise InputError(
                f"{node.op_type} (node {node.name or node.output[0]!r}) is supported only as the "
                f"last step, of the only output; export the model up to there"
            )
    own = _NAMES[found[0].op_type]
    return "log_softmax" if logs else own, (own, *later)


def _step(node: onnx.NodeProto) -> str | None:
    """The word "log", or the float type of a Cast. A node that changes no value has none."""
    if node.domain not in STANDARD:
        return None
    if node.op_type == "Cast":
        return next((_FLOATS.get(each.i) for each in node.attribute if each.name == "to"), None)
    return "log" if node.op_type == "Log" else None


def _logits(node: Node) -> Tensor:
    """What the softmax is given, if it takes all the values of each point together."""
    x = node[0]
    if isinstance(node.wiring, Direct):
        return x
    axis = range(x.ndim)[node.attributes.get("axis", 1 if node.opset < 13 else -1)]
    classes = math.prod(x.shape[axis:]) if node.opset < 13 else x.shape[axis]
    rows = (x if node.opset < 13 else np.moveaxis(x, axis, -1)).reshape(-1, classes)
    if is_signal(x):
        common_point(rows["point"].T)
    if len(rows) != len(node.wiring.inputs):
        raise InputError(
            f"over axis {axis} of shape {x.shape} it makes several distributions, and only one "
            f"over all the outputs is supported; check its axis, or export it with a batch of 1"
        )
    return node.wiring.activate(x, "identity")


OPERATORS: Mapping[str, Operator] = dict.fromkeys(_NAMES, _logits)
