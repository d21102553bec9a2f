"""Read the layers out of an ONNX graph that is a chain of Gemm nodes and activations."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.network.activations import ACTIVATIONS
from netwright.network.network import Layer

_ACTIVATION_OF = {entry.operator: name for name, entry in ACTIVATIONS.items() if entry.operator}
_OPERATORS = ("Gemm", *_ACTIVATION_OF, "Max")
_GEMM_ATTRIBUTES = {"alpha": (1,), "beta": (1,), "transA": (0,), "transB": (0, 1)}

Constants = Mapping[str, onnx.TensorProto]


def read_layers(graph: onnx.GraphProto) -> tuple[Layer, ...]:
    """Follow the chain from the graph's one input to its one output."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    inputs = [value.name for value in graph.input if value.name not in constants]
    for node in graph.node:
        if node.op_type not in _OPERATORS or node.domain not in ("", "ai.onnx"):
            raise InputError(
                f"{_named(node)} is not a supported operator. "
                f"Export the network as a chain of Gemm and Relu nodes."
            )
    if len(inputs) != 1 or len(graph.output) != 1:
        raise InputError(
            f"it has {len(inputs)} input and {len(graph.output)} output tensors, where a network "
            f"has one of each."
        )

    layers: list[Layer] = []
    current = inputs[0]
    for node in graph.node:
        if list(node.input[:1]) != [current] or len(node.output) != 1:
            raise InputError(f"{_named(node)} does not continue the chain from {current!r}.")
        if node.op_type == "Gemm":
            layers.append(_affine(node, constants))
        elif layers and layers[-1].activation == "identity":
            layers[-1] = replace(layers[-1], activation=_activation(node, constants))
        else:
            raise InputError(f"{_named(node)} does not follow a Gemm.")
        current = node.output[0]
    if not layers or current != graph.output[0].name:
        raise InputError("its output is not the end of a chain of Gemm nodes.")
    return tuple(layers)


def _affine(node: onnx.NodeProto, constants: Constants) -> Layer:
    attributes = {}
    for attribute in node.attribute:
        value = None if attribute.ref_attr_name else helper.get_attribute_value(attribute)
        if value not in _GEMM_ATTRIBUTES.get(attribute.name, ()):
            raise InputError(
                f"{_named(node)} has {attribute.name}={value!r:.40}, which is not supported."
            )
        attributes[attribute.name] = value
    weight = _operand(node, 1, constants)
    weight = weight if attributes.get("transB") else weight.T
    has_bias = len(node.input) > 2 and node.input[2]
    bias = _operand(node, 2, constants) if has_bias else np.zeros(weight.shape[:1], weight.dtype)
    try:
        return Layer(weight, bias, "identity")
    except InputError as error:
        raise InputError(f"{_named(node)} is not a valid layer. {error}") from None


def _activation(node: onnx.NodeProto, constants: Constants) -> str | tuple[str, ...]:
    if node.op_type != "Max":
        return _ACTIVATION_OF[node.op_type]
    floor = _operand(node, 1, constants)
    if len(node.input) != 2 or floor.ndim != 1 or not np.isin(floor, (0, -np.inf)).all():
        raise InputError(f"{_named(node)} is supported only with a floor of 0 or -inf a unit.")
    return tuple("relu" if value == 0 else "identity" for value in floor.tolist())


def _operand(node: onnx.NodeProto, position: int, constants: Constants) -> Floats:
    if position >= len(node.input) or node.input[position] not in constants:
        raise InputError(f"{_named(node)} has an operand that is not a stored weight.")
    tensor = constants[node.input[position]]
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise InputError(
            f"the weight {tensor.name!r} is kept in another file. Save the model as one file."
        )
    if tensor.data_type not in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
        raise InputError(f"the weight {tensor.name!r} is neither float32 nor float64.")
    try:
        return numpy_helper.to_array(tensor)
    except ValueError as error:
        raise InputError(f"the weight {tensor.name!r} is damaged ({error}).") from None


def _named(node: onnx.NodeProto) -> str:
    return f"{node.op_type} (node {node.name or next(iter(node.output), '')!r})"
