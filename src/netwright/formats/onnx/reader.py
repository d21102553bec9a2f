"""Read a network from an ONNX graph, by running it on signals."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import onnx
from onnx import TensorProto, helper

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formats.onnx import (
    arithmetic,
    convolutions,
    gates,
    machine_learning,
    reductions,
    shapes as onnx_shapes,
    softmax,
)
from netwright.formats.onnx.functions import STANDARD, inline_functions, opset_of
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.tensors import DTYPES, Tensors, type_name
from netwright.formats.symbolic.allowance import Allowance
from netwright.formats.symbolic.signals import MixedPointsError, Tensor, is_signal
from netwright.formats.symbolic.wiring import Direct, ExtremeValuesError, Wiring
from netwright.network.layer import Layer
from netwright.network.network import Batch, Network, with_last
from netwright.network.source import Runtime, Source

_Types: TypeAlias = dict[str, np.dtype[Any]]

_OPERATORS = {
    **onnx_shapes.OPERATORS,
    **arithmetic.OPERATORS,
    **reductions.OPERATORS,
    **convolutions.OPERATORS,
    **gates.OPERATORS,
    **softmax.OPERATORS,
    **machine_learning.OPERATORS,
}
_TAKE_INFINITY = {"Clip", "Max", "Min", *onnx_shapes.OPERATORS}


def read_graph(model: onnx.ModelProto, tensors: Tensors) -> Network:
    """Give the function of one point: all inputs, flat and in order, to all outputs likewise.

    An axis of unknown length has length 1. Without one, a first axis that all inputs share is a
    batch, provided that the graph treats its rows separately and alike.
    """
    with _blamed_on("one of its functions"):
        inline_functions(model, tensors.allowance)
    with _blamed_on("its classifier"):
        machine_learning.keep_scores(model.graph)
    graph = _Graph(model, tensors)
    firsts = {shape[0] if len(shape) > 1 and 0 not in shape else 1 for shape in graph.declared}
    whole = partial(_read_copy, graph, 1, tensors.allowance)
    if len(firsts) == 1 and (rows := firsts.pop()) > 1:
        with suppress(MixedPointsError):
            network = _read_copy(graph, rows, tensors.allowance)
            return replace(network, batch=Batch(network.layers, rows, whole))
    return whole()


def chain_network(layers: tuple[Layer, ...], model: onnx.ModelProto, tensors: Tensors) -> Network:
    """The network of a graph that `save` wrote for these layers.

    In float64 such a graph takes some activations through float32. It then rounds far more than
    the layers do, so it stays their source.
    """
    if not any(node.op_type == "Cast" for node in model.graph.node):
        return Network(layers)
    run = _Graph(model, tensors).run
    return Network(layers, source=Source(layers, None, run, layers[0].bias.dtype))


@np.errstate(all="ignore")  # what is not finite is refused by name
def _read_copy(graph: "_Graph", batch: int, allowance: Allowance) -> Network:
    return copy(graph).read(batch, allowance)


class _Step(NamedTuple):
    """A node, without the protobuf that holds the whole file in memory."""

    operator: str
    label: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class _Graph:
    """The nodes that the outputs need, to be read as a network or run on points."""

    def __init__(self, model: onnx.ModelProto, tensors: Tensors) -> None:
        graph = model.graph
        self._opset = max(opset_of(model), 1)
        self._outputs = [value.name for value in graph.output]
        inputs = [value for value in graph.input if value.name not in tensors.stored]
        if not inputs or not self._outputs:
            raise InputError("its graph has no input or no output; export the model again")
        nodes = _needed_nodes(graph)
        self._softmax, self._ending = softmax.take_ending(nodes, self._outputs)
        local = {(each.domain, each.name) for each in model.functions}
        for node in nodes:
            if _operator(node) not in _OPERATORS or (node.domain, node.op_type) in local:
                raise InputError(
                    f"{_named(node)} is not a supported operator; export the model without "
                    f"it, or with the operators in docs/reference/files.md"
                )
        self._used = {name for node in nodes for name in node.input if name} | {*self._outputs}
        self.declared = [_declared_shape(value) for value in inputs]
        self._types = {value.name: DTYPES[value.type.tensor_type.elem_type] for value in inputs}
        if len(self._types) < len(inputs):
            raise InputError("two of its inputs have the same name; export the model again")
        self._dtype = max(self._types.values(), key=lambda dtype: dtype.itemsize)
        self._shapes = [[length or 1 for length in shape] for shape in self.declared]
        is_table = len(inputs) > 1 and all(math.prod(shape[1:]) == 1 for shape in self._shapes)
        self._columns = tuple(self._types) if model.producer_name == "skl2onnx" and is_table else ()
        self._steps: list[_Step] = []
        self._stored: dict[str, Tensor] = {}
        for node in nodes:
            with _blamed_on(_named(node)):
                self._steps.append(_step(node, tensors))
                self._stored |= {k: tensors.named(k) for k in node.input if k in tensors.stored}
        self._stored |= {k: tensors.named(k) for k in self._outputs if k in tensors.stored}
        self._batch = 1
        self._points_last = [False] * len(self._outputs)  # whether points lie along the last axis

    def read(self, batch: int, allowance: Allowance) -> Network:
        self._batch = batch
        with suppress(ExtremeValuesError):
            return self._read(Wiring(sum(self._sizes), batch, copy(allowance), folds=True))
        return self._read(Wiring(sum(self._sizes), batch, copy(allowance), folds=False))

    @property
    def _sizes(self) -> list[int]:
        """How many elements of each input belong to one point."""
        return [math.prod(shape) // self._batch for shape in self._shapes]

    def _fed(self, rows: Tensor, shapes: list[list[int]]) -> dict[str, Tensor]:
        parts = np.split(rows, np.cumsum(self._sizes[:-1], dtype=int), axis=1)
        return {k: x.reshape(s) for k, x, s in zip(self._types, parts, shapes, strict=True)}

    def _read(self, wiring: Wiring) -> Network:
        values, powers = self._stored | self._fed(wiring.inputs, self._shapes), gates.Gates()
        types = dict(self._types)  # of the signals
        # Inputs of two types round otherwise than the layers, and so do steps after a softmax.
        wiring.is_rewritten = len({*(t.name for t in types.values()), *self._ending[1:]}) > 1
        for step in self._steps:
            with _blamed_on(step.label):
                node, kind = self._node(step, values, types, wiring), step.operator
                _check_finite(step, node)
                is_traced = kind in gates.ELEMENTWISE
                result = powers.apply(kind, node) if is_traced else _OPERATORS[kind](node)
                results = result if isinstance(result, list) else [result]
                if self._used.intersection(step.outputs[len(results) :]):
                    raise InputError("only its first output is supported; export it without more")
                wiring.allowance.spend(sum(tensor.nbytes for tensor in results))
                if any(map(is_signal, results)):
                    types |= dict.fromkeys(step.outputs, _result_type(kind, node))
            values.update(zip(step.outputs, results, strict=False))
        outputs = [_value(name, values) for name in self._outputs]
        self._points_last = [wiring.at_one_point(output)[1] for output in outputs]
        network = wiring.network(outputs, self._dtype, self.run)
        if self._softmax:
            network = with_last(network, self._softmax)
        if len(self._columns) == len(network.inputs):
            network = replace(network, inputs=self._columns)
        if network.source is None:
            return network
        is_single = np.repeat([dtype != self._dtype for dtype in self._types.values()], self._sizes)
        singles = is_single if is_single.any() else None
        ending = (types[self._outputs[0]].name, *self._ending) if self._ending else ()
        return replace(network, source=replace(network.source, singles=singles, ending=ending))

    def run(self, points: Floats, runtime: Runtime) -> Floats:
        """Compute each node as the file says, in its types: (n, inputs) -> (n, outputs)."""
        if len(points) > self._batch and self._takes_any_batch:
            return self._run(points, [[-1, *shape[1:]] for shape in self._shapes], runtime)
        return self._in_declared_batches(points, runtime)

    def _in_declared_batches(self, points: Floats, runtime: Runtime) -> Floats:
        batches = np.resize(points, (-(-len(points) // self._batch), self._batch, points.shape[1]))
        values = [self._run(rows, self._shapes, runtime) for rows in batches]
        return np.vstack(values)[: len(points)]

    @cached_property
    def _takes_any_batch(self) -> bool:
        """Whether the first axis can grow: a few points together give the same bits as alone."""
        fits = (s[:1] == [0] or (len(s) > 1 and s[0] == self._batch) for s in self.declared)
        if self._batch > 1 or not all(fits):
            return False
        points = np.random.default_rng(0).normal(size=(5, sum(self._sizes)))
        runtime, shapes = Runtime("left"), [[-1, *shape[1:]] for shape in self._shapes]
        with suppress(ValueError, LookupError, InputError):
            alone = self._in_declared_batches(points, runtime)
            return np.array_equal(self._run(points, shapes, runtime), alone, equal_nan=True)
        return False

    @np.errstate(all="ignore")
    def _run(self, rows: Floats, shapes: list[list[int]], runtime: Runtime) -> Floats:
        fed = self._fed(rows, shapes)
        values = self._stored | {k: x.astype(self._types[k]) for k, x in fed.items()}
        direct = cast(Wiring, Direct(runtime))
        for step in self._steps:
            result = _OPERATORS[step.operator](self._node(step, values, {}, direct))
            results = result if isinstance(result, list) else [result]
            values.update(zip(step.outputs, results, strict=False))
        outputs = [
            values[name].reshape(-1, len(rows)).T
            if is_last
            else values[name].reshape(len(rows), -1)
            for name, is_last in zip(self._outputs, self._points_last, strict=True)
        ]
        return np.hstack(outputs, dtype=np.float64)

    def _node(self, step: _Step, values: dict[str, Tensor], types: _Types, wiring: Wiring) -> Node:
        operands = [_value(name, values) if name else None for name in step.inputs]
        count = len(step.outputs) if step.operator == "Split" else sum(map(bool, step.outputs))
        own = {k: types.get(name, values[name].dtype) for k, name in enumerate(step.inputs) if name}
        return Node(operands, step.attributes, count, self._opset, own, wiring)


def _result_type(operator: str, node: Node) -> np.dtype[Any]:
    if operator == "Cast":
        return np.dtype(DTYPES[onnx_shapes.cast_code(node)])
    if operator in machine_learning.GIVE_FLOAT32:
        return np.dtype(np.float32)
    if operator == "Greater":
        return np.dtype(bool)
    dtype = node.types[1 if operator in ("CastLike", "Where") else 0]
    if dtype not in (np.float32, np.float64, bool):  # units would neither truncate nor round so
        raise InputError(f"it is not supported in {dtype}; export the model in float32 or float64")
    return dtype


@contextmanager
def _blamed_on(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise InputError(
            f"{label} is malformed ({str(error).strip()}); export the model again"
        ) from None


def _step(node: onnx.NodeProto, tensors: Tensors) -> _Step:
    attributes = {
        attribute.name: tensors.read(attribute.t, node.output[0])
        if attribute.HasField("t")
        else helper.get_attribute_value(attribute)
        for attribute in node.attribute
    }
    return _Step(_operator(node), _named(node), list(node.input), list(node.output), attributes)


def _check_finite(step: _Step, node: Node) -> None:
    for name, operand in zip(step.inputs, node.operands, strict=True):
        if operand is not None and operand.dtype.kind == "f" and not np.isfinite(operand).all():
            if np.isnan(operand).any():
                raise InputError(f"the tensor {name!r} holds NaN; check the model's training")
            if step.operator not in _TAKE_INFINITY:
                raise InputError(f"the tensor {name!r} holds infinity; check the model")


def _value(name: str, values: dict[str, Tensor]) -> Tensor:
    if name not in values:
        raise InputError(f"nothing supported computes the tensor {name!r}; export the model again")
    return values[name]


def _needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, in an order that runs; not every file has one."""
    makers: dict[str, int] = {}
    given = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    for index, node in enumerate(graph.node):
        for name in filter(None, node.output):
            if name in makers or name in given:
                raise InputError(f"{_named(node)} defines {name!r} again; export the model again")
            makers[name] = index
    needs: dict[int, list[int]] = {}
    pending = [makers[value.name] for value in graph.output if value.name in makers]
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = [makers[name] for name in graph.node[index].input if name in makers]
            pending += needs[index]
    try:
        order = list(TopologicalSorter(dict(sorted(needs.items()))).static_order())
    except CycleError as error:
        raise InputError(f"{_named(graph.node[error.args[1][0]])} depends on itself") from None
    return [graph.node[index] for index in order]


def _declared_shape(value: onnx.ValueInfoProto) -> list[int]:
    """The lengths of an input's axes, with 0 for one that is unknown."""
    declared = value.type.tensor_type
    if declared.elem_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise InputError(
            f"its input {value.name!r} has type {type_name(declared.elem_type)}; "
            f"export the model in float32 or float64"
        )
    if not declared.HasField("shape") or len(declared.shape.dim) > 32:
        raise InputError(f"its input {value.name!r} has no usable shape; export it with one")
    return [max(axis.dim_value, 0) for axis in declared.shape.dim]


def _operator(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"


def _named(node: onnx.NodeProto) -> str:
    return f"{_operator(node)} (node {node.name or next(iter(node.output), '')!r})"
