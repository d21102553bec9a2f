"""A network's sums as a list of single operations, in an order that needs few registers.

Every sum keeps the kernel's order and roundings. Equal operations are done once, and so are sums
that differ only in sign, since rounding to nearest is symmetric. That can change the sign of a
zero and nothing else; both here and in the kernel, an output has +0 added to it.
"""

from typing import Literal, NamedTuple

from netwright.network.activations import ACTIVATIONS
from netwright.network.runtime.steps import Sums

Kind = Literal[
    "input",  # column k of the points
    "constant",  # k
    "scale",  # k·a
    "affine",  # k·a + l
    "term",  # k·a + b
    "relu",
    "leaky_relu",  # with slope k
    "spoil",  # a, or NaN if b is NaN
    "output",  # a, to column k of the values
]


class Operation(NamedTuple):
    kind: Kind
    reads: tuple[int, ...] = ()  # a and b, as places in the list
    numbers: tuple[float, ...] = ()  # k and l


class _Graph:
    def __init__(self) -> None:
        self.places: dict[Operation, int] = {}
        self.inputs: list[int] = []  # for each operation, a bit for each input that reaches it

    def add(self, kind: Kind, reads: tuple[int, ...], *numbers: float) -> int:
        place = self.places.setdefault(Operation(kind, reads, numbers), len(self.places))
        if place == len(self.inputs):
            self.inputs.append(1 << int(numbers[0]) if kind == "input" else 0)
            for read in reads:
                self.inputs[place] |= self.inputs[read]
        return place

    def affine(self, value: int, weight: float, bias: float) -> int:
        if bias != 0:
            return self.add("affine", (value,), weight, bias)
        return value if weight == 1 else self.add("scale", (value,), weight)

    def total(self, bias: float, terms: list[tuple[int, float]]) -> int:
        if not terms:
            return self.add("constant", (), bias)
        total = self.affine(*terms[0], bias)
        for value, weight in terms[1:]:
            total = self.add("term", (value, total), weight)
        return total


def operations_of(sums: Sums) -> list[Operation]:
    """The operations of a network whose activations are all piecewise linear."""
    graph, steps = _Graph(), sums.steps
    values = [graph.add("input", (), column) for column in range(sums.inputs)]
    sources, weights = steps.sources.tolist(), steps.weights.tolist()
    end, shared, sign = 0, 0, 1
    for step, length in enumerate(steps.lengths.tolist()):
        terms = [(values[sources[k]], weights[k]) for k in range(end, end + length)]
        end += length
        bias, factor = float(steps.biases[step]), float(steps.factors[step])
        if steps.late[step]:
            if not steps.follows[step]:
                sign = 1 if terms[0][1] > 0 else -1
                shared = graph.total(0.0, [(value, sign * weight) for value, weight in terms])
            value = graph.affine(shared, sign * factor, bias)
        else:
            value = graph.total(bias, terms)
        if steps.codes[step] == ACTIVATIONS["relu"].code:
            value = graph.add("relu", (value,))
        elif steps.codes[step] == ACTIVATIONS["leaky_relu"].code:
            value = graph.add("leaky_relu", (value,), factor)
        values.append(value)

    for column, number in enumerate(sums.outputs.tolist()):
        value = values[number]
        if graph.inputs[value].bit_count() < sums.inputs:  # a NaN might not reach it
            any_nan = values[0]
            for other in values[1 : sums.inputs]:
                any_nan = graph.add("spoil", (any_nan, other))
            value = graph.add("spoil", (value, any_nan))
        graph.add("output", (value,), column)
    return _eager_order(list(graph.places))


def _eager_order(operations: list[Operation]) -> list[Operation]:
    """Add each unit into the sums that read it as soon as it is made.

    A layer then holds only its distinct sums in registers, which in a fold are few.
    """
    readers: list[list[int]] = [[] for _ in operations]
    for place, operation in enumerate(operations):
        for read in operation.reads:
            readers[read].append(place)
    waiting = [len(operation.reads) for operation in operations]
    moved: dict[int, int] = {}
    for first in range(len(operations)):
        ready = [] if first in moved else [first]
        while ready:
            place = ready.pop()
            moved[place] = len(moved)
            is_unit = operations[place].kind in ("relu", "leaky_relu")
            for reader in readers[place]:
                waiting[reader] -= 1
                if not waiting[reader] and (is_unit or operations[reader].kind == "term"):
                    ready.append(reader)
    return [
        operations[place]._replace(reads=tuple(moved[read] for read in operations[place].reads))
        for place in moved
    ]
