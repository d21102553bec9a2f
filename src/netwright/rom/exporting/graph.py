"""Write ONNX nodes as arithmetic on float64 tensors.

onnxruntime's optimiser reads some constants of one element as float32: it drops a sum with 1e-50,
and rounds a factor beside a MatMul. So products of matrices are Gemm nodes, and numbers that may
be tiny, or nearly 1, travel in vectors or inside a Gemm.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper

from netwright.arrays import Floats


class Graph:
    """Nodes in the order of their making. All names start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self._prefix = prefix
        self._small: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def __call__(self, operator: str, *inputs: "Operand", **attributes: Any) -> "Value":
        name = f"{self._prefix}{operator.lower()}{len(self.nodes)}"
        names = [v.name if isinstance(v, Value) else self._constant(v) for v in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"{name}_out"], name, **attributes))
        return Value(self, f"{name}_out")

    def _constant(self, values: ArrayLike) -> str:
        """Integers are stored as int64 and the rest as float64, so 2 and 2.0 differ."""
        array = np.asarray(values)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float64, copy=False)
        name = f"{self._prefix}constant{len(self.constants)}"
        if array.size <= 4:
            name = self._small.setdefault((array.dtype.str, array.shape, array.tobytes()), name)
        self.constants[name] = array
        return name


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Its first axis runs over the rows of a batch."""

    graph: Graph
    name: str

    def apply(self, operator: str, *others: "Operand", **attributes: Any) -> "Value":
        return self.graph(operator, self, *others, **attributes)

    def __add__(self, other: "Operand") -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.apply("Sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.graph("Sub", other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.apply("Div", other)

    def clip(self, low: "Operand", high: "Operand") -> "Value":
        return self.apply("Max", low).apply("Min", high)

    def columns(self, start: int, stop: int | None = None, axis: int = 1) -> "Value":
        """Without `stop`, one column, which keeps its axis."""
        return self.apply("Slice", [start], [start + 1 if stop is None else stop], [axis])

    def shaped(self, *tail: int) -> "Value":
        """Reshape each row."""
        return self.apply("Reshape", [0, *tail])

    def sum(self, axis: int, *, keep: bool = False) -> "Value":
        return self.apply("ReduceSum", [axis], keepdims=int(keep))

    def floats(self) -> "Value":
        return self.apply("Cast", to=onnx.TensorProto.DOUBLE)

    def integers(self) -> "Value":
        return self.apply("Cast", to=onnx.TensorProto.INT64)

    def pick(self, table: "Operand") -> "Value":
        """The rows of `table` at these indices."""
        return self.graph("Gather", table, self)

    def affine(self, terms: Floats) -> "Value":
        """(n, k) to (n, ...), where `terms` (1 + k, ...) holds a constant and k slopes."""
        flat = terms.reshape(len(terms), -1)
        result = self.apply("Gemm", flat[1:], flat[0], alpha=1.0, beta=1.0, transB=0)
        return result if terms.ndim == 2 else result.shaped(*terms.shape[1:])


Operand = Value | ArrayLike


def joined(values: list[Value], axis: int = 1) -> Value:
    return values[0].apply("Concat", *values[1:], axis=axis) if len(values) > 1 else values[0]


def total(values: list[Value]) -> Value:
    return sum(values[1:], values[0])
