"""Write a network as the plain ONNX that runtimes, solvers and verifiers all accept."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from netwright.errors import UnreachableError
from netwright.formats import metadata
from netwright.network.activations import ACTIVATIONS
from netwright.network.network import Network

OPSET = 13  # with IR 8; the onnx package's defaults are too new for its consumers
IR_VERSION = 8
MAX_BYTES = 2**31 - 1  # of one protobuf message

_FRAMING_BYTES = 1024  # more than the names, shapes and nodes of one layer


def to_model(network: Network) -> onnx.ModelProto:
    """Build a chain of named Gemm and Relu nodes from `input` (n, inputs) to `output`."""
    description = metadata.describe(network)
    _check_size(network, len(description))
    model = onnx.ModelProto(
        ir_version=IR_VERSION,
        opset_import=[helper.make_opsetid("", OPSET)],
        producer_name="netwright",
    )
    model.metadata_props.add(key=metadata.KEY, value=description)
    graph = model.graph
    graph.name = "netwright"
    element = helper.np_dtype_to_tensor_dtype(network.dtype)
    graph.input.append(helper.make_tensor_value_info("input", element, ["n", len(network.inputs)]))
    graph.output.append(
        helper.make_tensor_value_info("output", element, ["n", len(network.outputs)])
    )

    for index, layer in enumerate(network.layers, start=1):
        constants = {f"weight{index}": layer.weight, f"bias{index}": layer.bias}
        _append(graph, "Gemm", index, list(constants), alpha=1.0, beta=1.0, transB=1)
        if not isinstance(layer.activation, str):
            floor = np.where(layer.uses("relu"), 0, -np.inf).astype(network.dtype)
            constants[f"floor{index}"] = floor
            _append(graph, "Max", index, [f"floor{index}"])
        elif operator := ACTIVATIONS[layer.activation].operator:
            _append(graph, operator, index, [])
        graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in constants.items())
    graph.node[-1].output[0] = "output"
    return model


def _append(
    graph: onnx.GraphProto, operator: str, index: int, constants: list[str], **attributes: float
) -> None:
    name = f"{operator.lower()}{index}"
    source = graph.node[-1].output[0] if graph.node else "input"
    node = helper.make_node(operator, [source, *constants], [f"{name}_out"], name)
    node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
    graph.node.append(node)


def _check_size(network: Network, description_bytes: int) -> None:
    size = description_bytes + _FRAMING_BYTES
    for layer in network.layers:
        vectors = 1 if isinstance(layer.activation, str) else 2
        size += layer.weight.nbytes + vectors * layer.bias.nbytes + _FRAMING_BYTES
    if size > MAX_BYTES:
        raise UnreachableError(
            f"This network takes {size / 2**30:.2f} GiB as ONNX, which stores zero weights too "
            f"and holds 2 GiB at most. Loosen the tolerance, allow more depth, or use float32."
        )
