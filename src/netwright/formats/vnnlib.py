"""Read properties in VNN-LIB 1.0. A file describes the unsafe set; its decimals are exact."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import webencodings

from netwright.errors import InputError
from netwright.formats.assertions import Clauses, Condition, all_of, check_size, clauses_of
from netwright.formats.s_expressions import Node, parse
from netwright.rigor.interval import LARGEST

__all__ = ["Case", "Condition", "Property", "read_property"]

MAX_BYTES = 32 * 2**20

_NAME = re.compile(r"[XY]_(?:0|[1-9][0-9]{0,8})")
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
    """The property holds if no case has an unsafe point. There may be no cases."""

    inputs: int
    outputs: int
    cases: tuple[Case, ...]


def read_property(path: str | os.PathLike[str]) -> Property:
    """Read a VNN-LIB file over inputs X_0, X_1, … and outputs Y_0, Y_1, ….

    Raises
    ------
    InputError
        If the file is malformed, too large or nonlinear, or leaves an input unbounded.
    """
    try:
        with open(path, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
        if data.startswith(b"\x1f\x8b"):
            raise InputError("it is compressed; unpack it with gunzip")
        return _property(parse(webencodings.decode(data, "utf-8", errors="replace")[0]))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _property(commands: Iterable[Node]) -> Property:
    lines: dict[str, int] = {}  # where each name is declared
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
        elif node.head in ("declare-const", "declare-fun"):
            lines[_declared(node, lines)] = node.line
        elif node.head == "assert" and len(node.items) == 2:
            last = node
            clauses = clauses_of(node.items[1], lines)
            if len(clauses) == 1:
                common += clauses[0]
            else:
                choices = all_of(node, [choices, clauses])
        elif node.head in ("vnnlib-version", "declare-network"):
            raise node.error("this is VNN-LIB 2; write version 1.0, with (declare-const X_0 Real)")
        elif node.head not in _IGNORED:
            raise node.error(
                f"expected (declare-const NAME Real) or (assert CONDITION), not {node.shown}"
            )
    inputs, outputs = _count(lines, "X"), _count(lines, "Y")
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
        box = _box(_tightest([*shared_ends.items(), *own_ends]), inputs, lines)
        clauses = cases.setdefault(box, [])
        if all(lo <= hi for lo, hi in box):
            clauses += [shared + rest for rest in group]
    return Property(inputs, outputs, tuple(Case(box, tuple(c)) for box, c in cases.items()))


def _declared(node: Node, lines: Mapping[str, int]) -> str:
    words = [item.word for item in node.items[1:]]
    if node.head == "declare-fun" and len(words) == 3 and node.items[2][1:] == ("", ()):
        del words[1]
    if len(words) != 2 or words[1] != "Real":
        raise node.error("a declaration must read (declare-const NAME Real)")
    if not _NAME.fullmatch(name := words[0]):
        raise node.error(
            f"{node.items[1].shown} is neither an input X_0, X_1, ... nor an output Y_0, Y_1, ..."
        )
    if name in lines:
        raise node.error(f"{name} is already declared on line {lines[name]}")
    return name


def _count(lines: Mapping[str, int], letter: str) -> int:
    indices = sorted(int(name[2:]) for name in lines if name[0] == letter)
    for expected, index in enumerate(indices):
        if index != expected:
            raise Node(lines[f"{letter}_{index}"]).error(
                f"{letter}_{index} is declared but {letter}_{expected} is not; number them from 0"
            )
    return len(indices)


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


def _box(ends: _Ends, inputs: int, lines: Mapping[str, int]) -> _Box:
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
            raise Node(lines[f"X_{index}"]).error(
                f"X_{index} is unbounded: it needs a finite {side} bound in every alternative, "
                f"as in (assert ({sign} X_{index} 0.5))"
            )
    return tuple(box)
