"""The variables of a property: the constants of VNN-LIB 1.0, or the tensors of 2.0's network.

Either way, assertions see them as X_0, X_1, … and Y_0, Y_1, …: the elements of the ONNX graph's
inputs and outputs, in the graph's order and row by row.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from netwright.errors import InputError, listed
from netwright.formats.vnnlib.syntax import Node

MAX_ELEMENTS = 2_000_000

_CONSTANT = re.compile(r"[XY]_(?:0|[1-9][0-9]{0,8})")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_INDEXED = re.compile(r"([^[]+)(?:\[\s*((?:[0-9]{1,9}\s*(?:,\s*[0-9]{1,9}\s*){0,31})?)\])?")
_TYPES = ("real", "float32", "float64")
_LETTERS = {"declare-input": "X", "declare-output": "Y"}
_ROLES = {"X": "input", "Y": "output"}


class Port(NamedTuple):
    """An input or output of an ONNX graph. An unknown length is 0, and an unknown shape None."""

    name: str
    type: str
    shape: tuple[int, ...] | None


Signature: TypeAlias = tuple[Sequence[Port], Sequence[Port]]


@dataclass(frozen=True)
class Tensor:
    """A declared input ("X") or output ("Y"), whose elements are numbered from `start`."""

    name: str
    letter: str
    type: str
    shape: tuple[int, ...]
    port: str | None  # its name in the ONNX graph, if that is declared
    line: int
    start: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Constants:
    """The declarations of VNN-LIB 1.0."""

    tensors: tuple[Tensor, ...] = ()
    remedy = "add (declare-const NAME Real) before it"
    has_one_type = True

    def __init__(self) -> None:
        self._lines: dict[str, int] = {}

    def declare(self, node: Node) -> None:
        words = [item.word for item in node.items[1:]]
        if node.head == "declare-fun" and len(words) == 3 and node.items[2][1:] == ("", ()):
            del words[1]
        if len(words) != 2 or words[1] != "Real":
            raise node.error("a declaration must read (declare-const NAME Real)")
        if not _CONSTANT.fullmatch(name := words[0]):
            raise node.error(
                f"{node.items[1].shown} is neither an input X_0, X_1, ... "
                "nor an output Y_0, Y_1, ..."
            )
        if name in self._lines:
            raise node.error(
                f"{name} is already declared on line {self._lines[name]}; declare it once"
            )
        self._lines[name] = node.line

    def find(self, node: Node) -> str | None:
        return node.word if node.word in self._lines else None

    def type_of(self, node: Node) -> str:
        return "real"

    def count(self, letter: str) -> int:
        indices = sorted(int(name[2:]) for name in self._lines if name[0] == letter)
        for expected, index in enumerate(indices):
            if index != expected:
                raise Node(self._lines[f"{letter}_{index}"]).error(
                    f"{letter}_{index} is declared but {letter}_{expected} is not; "
                    "number them from 0"
                )
        return len(indices)

    def input(self, index: int) -> Node:
        """An input as the file spells it, on the line of its declaration."""
        return Node(self._lines[f"X_{index}"], f"X_{index}")


class Tensors:
    """The (declare-network ...) of VNN-LIB 2.0, checked against the `signature` if there is one."""

    remedy = "use the names of declare-input and declare-output, as in X[0,1]"

    def __init__(self, node: Node, signature: Callable[[], Signature] | None) -> None:
        if len(node.items) < 2 or not _NAME.fullmatch(node.items[1].word):
            raise node.error("a network needs a name, as in (declare-network N ...)")
        self._named: dict[str, Tensor] = {}
        for item in node.items[2:]:
            tensor = _tensor(item)
            if self._named.setdefault(tensor.name, tensor) is not tensor:
                raise item.error(
                    f"{tensor.name:.40} is already declared; give each tensor its own name"
                )
        declared = list(self._named.values())
        if sum(tensor.size for tensor in declared) > MAX_ELEMENTS:
            raise node.error(
                f"the tensors have more than {MAX_ELEMENTS:,} elements; check their shapes"
            )
        for letter, ports in zip("XY", signature() if signature else (None, None), strict=True):
            if not (own := [tensor for tensor in declared if tensor.letter == letter]):
                raise node.error(
                    f"the network declares no {_ROLES[letter]}; add (declare-{_ROLES[letter]} ...)"
                )
            own = _in_graph_order(own, ports)
            for tensor, start in zip(
                own, accumulate((t.size for t in own), initial=0), strict=False
            ):
                self._named[tensor.name] = replace(tensor, start=start)
        self.tensors = tuple(self._named.values())
        self._types = {tensor.type.lower() for tensor in declared}

    def find(self, node: Node) -> str | None:
        if (tensor := self._named.get(node.word.partition("[")[0])) is None:
            return None
        _, indices = _indexed(node)
        if len(indices) != len(tensor.shape) or any(map(int.__ge__, indices, tensor.shape)):
            raise node.error(
                f"{node.shown} is not an element of {tensor.name:.40}, whose shape is "
                f"{list(tensor.shape)}; give one index for each axis, counting from 0"
            )
        place = 0
        for index, length in zip(indices, tensor.shape, strict=True):
            place = place * length + index
        return f"{tensor.letter}_{tensor.start + place}"

    @property
    def has_one_type(self) -> bool:
        return len(self._types) == 1

    def type_of(self, node: Node) -> str:
        """The element type of an expression, which its numbers share."""
        if self.has_one_type:
            return next(iter(self._types))
        types, pending = set(), [node]
        while pending:
            pending += (item := pending.pop()).items
            if tensor := self._named.get(item.word.partition("[")[0]):
                types.add(tensor.type.lower())
        if len(types) > 1:
            raise node.error(f"this mixes the types {listed(sorted(types))}; declare them as real")
        return types.pop() if types else "real"

    def count(self, letter: str) -> int:
        return sum(tensor.size for tensor in self.tensors if tensor.letter == letter)

    def input(self, index: int) -> Node:
        """An input as the file spells it, on the line of its declaration."""
        tensor = next(t for t in self.tensors if t.letter == "X" and 0 <= index - t.start < t.size)
        place, indices = index - tensor.start, []
        for length in reversed(tensor.shape):
            place, last = divmod(place, length)
            indices.append(str(last))
        return Node(tensor.line, tensor.name[:40] + f"[{','.join(indices[::-1])}]" * bool(indices))


def check_version(node: Node) -> None:
    match = (
        re.fullmatch(r"<([0-9]+)\.[0-9]+>", node.items[1].word) if len(node.items) == 2 else None
    )
    if not match:
        raise node.error("the version must read (vnnlib-version <2.0>)")
    if match[1] != "2":
        raise node.error(
            f"version {match[0]:.20} is not supported; write <2.0>, or 1.0 without this line"
        )


def several_networks(node: Node) -> InputError:
    return node.error(f"{node.shown} is for several networks; only queries about one are supported")


def _indexed(node: Node) -> tuple[str, tuple[int, ...]]:
    if not (match := _INDEXED.fullmatch(node.word)):
        raise node.error(f"{node.shown} is malformed; put whole numbers and commas between [ and ]")
    return match[1], tuple(map(int, match[2].split(","))) if match[2] else ()


def _tensor(node: Node) -> Tensor:
    if node.head in ("equal-to", "isomorphic-to"):
        raise several_networks(node)
    if node.head == "declare-hidden":
        raise node.error(
            "hidden nodes (declare-hidden) are not supported; export the model with that node "
            "as an output, and use declare-output"
        )
    words = [item.word for item in node.items[1:]]
    if words[2:] == ["initialized"]:
        raise node.error("initialized inputs are not supported; remove the declaration")
    is_named = len(words) == 3 and words[2].startswith('"')
    is_whole = len(words) == 2 + is_named and _NAME.fullmatch(words[0]) and "[" in words[1]
    if node.head not in _LETTERS or not is_whole:
        raise node.error(
            f"expected (declare-input NAME TYPE [SHAPE]) or declare-output, not {node.shown}"
        )
    kind, shape = _indexed(node.items[2])
    if kind.lower() not in _TYPES:
        raise node.error(f"the element type {kind!r:.40} is not supported; use {listed(_TYPES)}")
    if 0 in shape:
        raise node.error(f"{words[0]:.40} has no elements; give each axis a positive length")
    port = words[2][1:-1] if is_named else None
    return Tensor(words[0], _LETTERS[node.head], kind, shape, port, node.line)


def _in_graph_order(tensors: list[Tensor], ports: Sequence[Port] | None) -> list[Tensor]:
    """The inputs, or the outputs. They go by their ONNX names if they have any."""
    first, role = Node(tensors[0].line), _ROLES[tensors[0].letter]
    is_named = any(tensor.port is not None for tensor in tensors)
    if ports is None:
        if is_named and len(tensors) > 1:
            raise first.error(
                f"several {role}s have ONNX names, which only the ONNX file can order; "
                "use verify.check_instance, or declare them in the file's order without names"
            )
        return tensors
    names = [port.name for port in ports]
    named = {tensor.port: tensor for tensor in tensors}
    if len(tensors) != len(ports) or (is_named and named.keys() != set(names)):
        raise first.error(
            f"the declared {role}s are not those of the ONNX file, "
            f"{listed(names, quoted=True)}; declare each of them once"
        )
    tensors = [named[name] for name in names] if is_named else tensors
    for tensor, port in zip(tensors, ports, strict=True):
        if tensor.type.lower() not in ("real", port.type) or not _fits(tensor.shape, port.shape):
            shape = "" if port.shape is None else f" {[length or 1 for length in port.shape]}"
            raise Node(tensor.line).error(
                f"{tensor.name:.40} is {tensor.type} {list(tensor.shape)}, but the ONNX {role} "
                f"{port.name!r:.60} is {port.type}{shape}; declare it so"
            )
    return tensors


def _fits(declared: tuple[int, ...], actual: tuple[int, ...] | None) -> bool:
    """Axes of length 1 and a batch axis may be left out, and either shape may be flat."""
    if actual is None or 0 in actual[1:]:
        return True
    own = [length for length in declared if length > 1]
    for shape in (actual, actual[1:]) if len(actual) > 1 else (actual,):
        axes = [length for length in shape if length > 1]
        if own == axes or (min(len(own), len(axes)) == 1 and math.prod(own) == math.prod(axes)):
            return True
    return False
