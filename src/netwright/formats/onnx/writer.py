"""Write a network as the plain ONNX that runtimes, solvers and verifiers all accept.

The names of the nodes are fixed, so `read_chain` finds the way back from exactly these nodes.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from itertools import count, takewhile
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from netwright.errors import UnreachableError
from netwright.formats.onnx import metadata
from netwright.formats.onnx.functions import STANDARD
from netwright.network.activations import ACTIVATIONS, Activation, Polynomial
from netwright.network.layer import Layer, activations_of
from netwright.network.network import Network
from netwright.network.softmax import SOFTMAXES

OPSET = 13  # with IR 8; the onnx package's defaults are too new for its consumers
IR_VERSION = 8
_LATER_IR_VERSION = 9  # of opset 20, which Gelu needs
MAX_BYTES = 2**31 - 1  # of one protobuf message

_FRAMING_BYTES = 512  # more than one node takes with the names and shapes of its constants

_IDENTITY, _RELU = ACTIVATIONS["identity"], ACTIVATIONS["relu"]
_MASKED = tuple(name for name, row in ACTIVATIONS.items() if row is not _IDENTITY)
_LENGTH_DELIMITED = 2  # protobuf's wire type of messages and bytes
_FIRST_OPSET = 7  # before it, operators broadcast by other rules


def to_chunks(network: Network) -> list[Any]:
    """The file's bytes, in pieces that share the network's memory.

    Protobuf writes a message's fields in the order of their numbers, and would copy the weights
    three times on the way.
    """
    model, chain = _without_constants(network)
    tensors = []
    for name, values in chain.constants.items():
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        head = onnx.TensorProto(name=name, dims=values.shape, data_type=kind)
        data = np.asarray(values, values.dtype.newbyteorder("<")).ravel().view(np.uint8).data
        tensors.append(_with_field(head, "raw_data", [[data]]))
    graph = _with_field(model.graph, "initializer", tensors)
    return _with_field(model, "graph", [graph])


def _with_field(message: Any, name: str, values: list[list[Any]]) -> list[Any]:
    """The pieces of a message, where one field has these `values`, each in pieces."""
    number = message.DESCRIPTOR.fields_by_name[name].number
    before, after = deepcopy(message), deepcopy(message)
    for field, _ in message.ListFields():
        if field.number >= number:
            before.ClearField(field.name)
        if field.number <= number:
            after.ClearField(field.name)
    pieces = [before.SerializeToString(deterministic=True)]
    for value in values:
        pieces += [_varint(number << 3 | _LENGTH_DELIMITED), _varint(sum(map(len, value))), *value]
    return [*pieces, after.SerializeToString(deterministic=True)]


def _varint(number: int) -> bytes:
    """Seven bits a byte, the lowest first. The top bit says that more follow."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _without_constants(network: Network) -> tuple[onnx.ModelProto, "Chain"]:
    description = metadata.describe(network)
    chain = Chain(network.layers)
    _check_size(chain, len(description))
    opset = max([OPSET, *(row.opset for row in activations_of(network.logits.layers))])
    model = onnx.ModelProto(
        ir_version=IR_VERSION if opset == OPSET else _LATER_IR_VERSION,
        opset_import=[helper.make_opsetid("", opset)],
        producer_name="netwright",
    )
    model.metadata_props.add(key=metadata.KEY, value=description)
    graph = model.graph
    graph.name = "netwright"
    graph.input.append(chain.input)
    graph.output.append(chain.output)
    graph.node.extend(chain.nodes)
    return model, chain


def _check_size(chain: "Chain", description_bytes: int) -> None:
    size = description_bytes + _FRAMING_BYTES * (len(chain.nodes) + 1)
    size += sum(constant.nbytes for constant in chain.constants.values())
    if size > MAX_BYTES:
        raise UnreachableError(
            f"this network takes {size / 2**30:.2f} GiB as ONNX, which stores zero weights too "
            f"and holds 2 GiB at most; loosen the tolerance, allow more depth, or use float32"
        )


class Chain:
    """The `nodes` and `constants` that lead from `input` through `layers` to `output`."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        element = helper.np_dtype_to_tensor_dtype(layers[0].weight.dtype)
        inputs, outputs = layers[0].weight.shape[1], len(layers[-1].bias)
        self.input = helper.make_tensor_value_info("input", element, ["n", inputs])
        self.output = helper.make_tensor_value_info("output", element, ["n", outputs])
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}
        value = "input"
        for index, layer in enumerate(layers, start=1):
            self._index, self._dtype = index, layer.bias.dtype
            operands = self._constant("weight", layer.weight), self._constant("bias", layer.bias)
            sums = self._node("Gemm", value, *operands, alpha=1.0, beta=1.0, transB=1)
            value = self._activations(layer, sums)
        self.nodes[-1].output[0] = "output"

    def _activations(self, layer: Layer, sums: str) -> str:
        if layer.softmax:
            return self._node(SOFTMAXES[layer.softmax], sums, stem=layer.softmax, axis=1)
        rows = activations_of([layer])
        if len(rows) == 1:
            return self._activation(rows[0], layer, sums)
        if rows == [_IDENTITY, _RELU]:
            floor = np.where(layer.slopes == 0, 0, -np.inf).astype(layer.bias.dtype)
            return self._node("Max", sums, self._constant("floor", floor))
        value = sums
        for row, units, _ in layer.groups:
            if row is not _IDENTITY:
                mask = self._constant(f"is_{row.name}", units)
                applied = self._activation(row, layer, sums)
                value = self._node("Where", mask, applied, value, stem=f"where_{row.name}")
        return value

    def _activation(self, row: Activation, layer: Layer, sums: str) -> str:
        node = partial(self._node, stem=row.name)
        if row.onnx_float64 is not None and layer.bias.dtype == np.float64:
            return row.onnx_float64(node, sums)
        if row.onnx is not None:
            return node(row.onnx, sums) if isinstance(row.onnx, str) else row.onnx(node, sums)
        if isinstance(row, Polynomial):
            return self._horner(np.array(row.terms(layer.coefficients), layer.bias.dtype), sums)
        return sums if row is _IDENTITY else self._leaky(layer, sums)

    def _leaky(self, layer: Layer, sums: str) -> str:
        dtype = layer.bias.dtype
        slopes = 0.0 if layer.slope is None else layer.slope  # None in a layer without units
        if dtype == np.float32 and isinstance(slopes, float):
            return self._node("LeakyRelu", sums, alpha=slopes)
        slope = self._constant("slope", np.asarray(slopes, dtype))
        if dtype == np.float32:
            return self._node("PRelu", sums, slope)
        # At this opset onnxruntime has neither of those two in float64.
        negative = self._node("Min", sums, self._constant("zero", np.zeros((), dtype)))
        positive = self._node("Relu", sums, stem="positive")
        return self._node("Add", positive, self._node("Mul", negative, slope))

    def _horner(self, coefficients: NDArray[Any], sums: str) -> str:
        terms = [self._constant(f"a{k}_", np.asarray(a)) for k, a in enumerate(coefficients)]
        if len(terms) == 1:  # a constant still needs the shape of z
            terms.append(self._constant("zero", np.zeros((), coefficients.dtype)))
        value = terms.pop()
        for k in reversed(range(len(terms))):
            product = self._node("Mul", value, sums, stem=f"times{k}_")
            value = self._node("Add", product, terms[k], stem=f"plus{k}_" if k else "polynomial")
        return value

    def _constant(self, stem: str, values: NDArray[Any]) -> str:
        self.constants[f"{stem}{self._index}"] = values
        return f"{stem}{self._index}"

    def _node(self, operator: str, *inputs: str | float, stem: str = "", **attributes: Any) -> str:
        name = f"{stem or operator.lower()}{self._index}"
        operands = [
            x if isinstance(x, str) else self._constant(f"{stem}_number", np.array(x, self._dtype))
            for x in inputs
        ]
        node = helper.make_node(operator, operands, [f"{name}_out"], name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self.nodes.append(node)
        return f"{name}_out"


def read_chain(
    model: onnx.ModelProto, read: Callable[[str], NDArray[Any]]
) -> tuple[Layer, ...] | None:
    """Give the layers whose `Chain` is the graph, or None if there are none.

    This keeps what a graph's function does not determine, such as the order of mixed units. The
    layers are guessed from names, and the guess is checked by writing it out again.
    """
    graph = model.graph
    opsets = [each.version for each in model.opset_import if each.domain in STANDARD]
    if model.functions or min(opsets, default=0) < _FIRST_OPSET:
        return None
    nodes = {node.name: node for node in graph.node}
    names = {tensor.name for tensor in graph.initializer}
    layers: list[Layer] = []
    try:
        while f"gemm{len(layers) + 1}" in nodes:
            layers.append(_guess(len(layers) + 1, nodes, names, read))
        chain = Chain(layers)
        same = (
            list(graph.node) == chain.nodes
            and (list(graph.input), list(graph.output)) == ([chain.input], [chain.output])
            and all(
                read(name) is values or np.array_equal(read(name), values)
                for name, values in chain.constants.items()
            )
        )
    except (ValueError, TypeError, LookupError):
        return None
    return tuple(layers) if same else None


def _guess(
    index: int,
    nodes: dict[str, onnx.NodeProto],
    names: set[str],
    read: Callable[[str], NDArray[Any]],
) -> Layer:
    weight, bias = read(f"weight{index}"), read(f"bias{index}")
    slope: Any = None
    if f"slope{index}" in names:
        slope = read(f"slope{index}")
    elif f"leakyrelu{index}" in nodes:
        slope = nodes[f"leakyrelu{index}"].attribute[0].f
    stored = takewhile(names.__contains__, (f"a{k}_{index}" for k in count()))
    terms = tuple(read(name).item() for name in stored)
    masks = {name: read(f"is_{name}{index}") for name in _MASKED if f"is_{name}{index}" in names}
    if f"floor{index}" in names:
        masks["relu"] = read(f"floor{index}") == 0
    if masks:
        mixed = np.select(list(masks.values()), list(masks), "identity")
        return Layer(weight, bias, tuple(mixed.tolist()), slope=slope, coefficients=terms)
    plain = next((k for k in (*_MASKED, *SOFTMAXES) if f"{k}{index}" in nodes), "identity")
    name = plain if slope is None else "leaky_relu"
    return Layer(weight, bias, name, slope=slope, coefficients=terms)
