"""Read properties in VNN-LIB 1.0 and 2.0. A file describes the unsafe set.

Its assertions are brought to an "or" of "and"s. The conditions that bound single inputs then become
boxes, and the alternatives are grouped by box.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from typing import TypeAlias

import webencodings

from netwright.errors import InputError
from netwright.formats.reading import blamed_on, read_limited
from netwright.formats.vnnlib.assertions import Assertions, Clauses, Condition, all_of, check_size
from netwright.formats.vnnlib.declarations import (
    Constants,
    Signature,
    Tensor,
    Tensors,
    check_version,
    several_networks,
)
from netwright.formats.vnnlib.syntax import Node, parse
from netwright.rigor.roundoff import LARGEST

MAX_BYTES = 32 * 2**20

_IGNORED = ("set-logic", "set-info", "set-option", "get-model", "get-value")

_Box: TypeAlias = tuple[tuple[Fraction, Fraction], ...]
_Ends: TypeAlias = dict[tuple[int, bool], Fraction]  # by input, and whether it is the upper end


@dataclass(frozen=True)
class Case:
    """A point of the closed `box` is unsafe if all conditions of some clause hold there.

    A clause without conditions holds everywhere. A strict bound on an input is both an end of the
    box and a condition. An empty box has a range with lo > hi, and no clauses.
    """

    box: _Box
    clauses: tuple[tuple[Condition, ...], ...]


@dataclass(frozen=True)
class Property:
    """The property holds if no case has an unsafe point. There may be no cases.

    `tensors` are the declarations of a file in VNN-LIB 2.0.
    """

    inputs: int
    outputs: int
    cases: tuple[Case, ...]
    tensors: tuple[Tensor, ...] = ()


def read_property(
    path: str | os.PathLike[str], signature: Callable[[], Signature] | None = None
) -> Property:
    """Read a VNN-LIB file, which may be compressed with gzip.

    `signature` gives the inputs and outputs of the ONNX file, which 2.0's declarations must match.

    Raises
    ------
    InputError
        If the file is malformed, too large or nonlinear, or leaves an input unbounded.
    """
    with blamed_on(path, "cannot read"):
        data = read_limited(path, MAX_BYTES, "split it")
        commands = parse(webencodings.decode(data, "utf-8", errors="replace")[0])
        return _property(*_variables(commands, signature))


def _variables(
    commands: Iterator[Node], signature: Callable[[], Signature] | None
) -> tuple[Constants | Tensors, Iterator[Node]]:
    """Read the version and the network, if the file has them. Also gives the other commands."""
    if (node := next(commands, None)) is None:
        return Constants(), commands
    if node.head == "vnnlib-version":
        check_version(node)
        if (node := next(commands, node)).head != "declare-network":
            raise node.error("(declare-network ...) must follow the version; add it")
    if node.head == "declare-network":
        return Tensors(node, signature), commands
    return Constants(), chain([node], commands)


def _property(variables: Constants | Tensors, commands: Iterable[Node]) -> Property:
    assertions = Assertions(variables)
    common: list[Condition] = []
    choices: Clauses = [()]
    last = asked = None
    for node in commands:
        if node.head == "exit":
            break
        if node.head == "check-sat":
            asked = node
        elif node.head == "assert" and asked:
            raise node.error(
                f"this assertion follows the (check-sat) on line {asked.line}, so the file asks "
                f"more than one question; move (check-sat) to the end, or remove what follows it"
            )
        elif node.head in ("declare-const", "declare-fun") and isinstance(variables, Constants):
            variables.declare(node)
        elif node.head == "define-fun":
            assertions.define(node)
        elif node.head == "assert" and len(node.items) == 2:
            last = node
            clauses = assertions.clauses(node.items[1])
            if len(clauses) == 1:
                common += clauses[0]
                check_size(node, 1, len(common))
            else:
                choices = all_of(node, [choices, clauses])
        elif node.head == "declare-network" and variables.tensors:
            raise several_networks(node)
        elif node.head in ("vnnlib-version", "declare-network", "declare-const", "declare-fun"):
            raise node.error(
                f"{node.shown} is out of place; begin with the version and the network as in "
                "VNN-LIB 2.0, or declare constants alone as in 1.0"
            )
        elif node.head not in _IGNORED:
            raise node.error(f"expected a declaration or (assert CONDITION), not {node.shown}")
    inputs, outputs = variables.count("X"), variables.count("Y")
    if not inputs or last is None:
        raise InputError("it needs inputs, as in (declare-const X_0 Real), and assertions")

    shared_ends, shared = _split(common)
    groups: dict[frozenset[tuple[tuple[int, bool], Fraction]], Clauses] = {}
    for choice in choices:
        ends, rest = _split(choice)
        groups.setdefault(frozenset(ends.items()), []).append(rest)
    own = sum(len(rest) for group in groups.values() for rest in group)
    check_size(last, len(choices), own + len(choices) * len(shared) + 2 * inputs * len(groups))
    cases: dict[_Box, Clauses] = {}
    for own_ends, group in groups.items():
        box = _box(_tightest([*shared_ends.items(), *own_ends]), inputs, variables)
        clauses = cases.setdefault(box, [])
        if all(lo <= hi for lo, hi in box):
            clauses += [shared + rest for rest in group]
    grouped = tuple(Case(box, tuple(clauses)) for box, clauses in cases.items())
    return Property(inputs, outputs, grouped, variables.tensors)


def _split(conditions: Iterable[Condition]) -> tuple[_Ends, tuple[Condition, ...]]:
    """The ends of a closed box, and the conditions that it does not express."""
    ends, rest = [], []
    for condition in conditions:
        is_end = not condition.outputs and len(condition.inputs) == 1
        if is_end:
            ((index, factor),) = condition.inputs.items()
            ends.append(((index, factor < 0), -condition.constant / factor))
        if condition.strict or not is_end:
            rest.append(condition)
    return _tightest(ends), tuple(rest)


def _tightest(ends: Iterable[tuple[tuple[int, bool], Fraction]]) -> _Ends:
    best: _Ends = {}
    for key, value in ends:
        best[key] = (min if key[1] else max)(best[key], value) if key in best else value
    return best


def _box(ends: _Ends, inputs: int, variables: Constants | Tensors) -> _Box:
    pairs = [(ends.get((i, False)), ends.get((i, True))) for i in range(inputs)]
    is_empty = any(lo is not None and hi is not None and lo > hi for lo, hi in pairs)
    box = []
    for index, (lo, hi) in enumerate(pairs):
        if lo is not None and hi is not None and max(abs(lo), abs(hi)) <= int(LARGEST):
            box.append((lo, hi))
        elif is_empty:
            box.append((Fraction(1), Fraction(0)))
        else:
            side, sign = ("lower", ">=") if lo is None or abs(lo) > LARGEST else ("upper", "<=")
            name = variables.input(index)
            raise name.error(
                f"{name.word} is unbounded: it needs a finite {side} bound in every alternative, "
                f"as in (assert ({sign} {name.word} 0.5))"
            )
    return tuple(box)
