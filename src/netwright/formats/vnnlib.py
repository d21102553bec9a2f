"""Read properties in VNN-LIB 1.0. A file describes the unsafe set; its decimals are exact.

There are three stages, in the order of this file. The text is split into the parenthesised lists
of SMT-LIB. Each assertion of linear real arithmetic is brought, exactly, to an "or" of "and"s. The
conditions that bound single inputs then become boxes, and the alternatives are grouped by box.
"""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, pairwise, product
from typing import NamedTuple, TypeAlias

import webencodings

from netwright.errors import InputError
from netwright.rigor.roundoff import LARGEST

MAX_NESTING = 100

_TOKEN = re.compile(r""";[^\r\n]*|\r\n?|[\n()]|"[^"]*"|\|[^|]*\||[^\s();"|]+|["|]""")

MAX_CLAUSES = 100_000
MAX_CONDITIONS = 5_000_000
_MAX_BITS = 8192

_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE]([+-]?[0-9]+))?")
_COMPARISONS = {">=": (1, False), ">": (1, True), "<=": (-1, False), "<": (-1, True)}

MAX_BYTES = 32 * 2**20

_NAME = re.compile(r"[XY]_(?:0|[1-9][0-9]{0,8})")
_IGNORED = ("set-logic", "set-info", "set-option", "get-model", "get-value")

_Box: TypeAlias = tuple[tuple[Fraction, Fraction], ...]
_Ends: TypeAlias = dict[tuple[int, bool], Fraction]  # by input, and whether it is the upper end


class Node(NamedTuple):
    """A word, or else a list of `items`."""

    line: int
    word: str = ""
    items: tuple["Node", ...] = ()

    @property
    def head(self) -> str:
        """The word that opens a list, if one does."""
        return self.items[0].word if self.items else ""

    @property
    def shown(self) -> str:
        return repr(self.word[:40] or f"({self.head[:40]} ...)")

    def error(self, cause: str) -> InputError:
        return InputError(f"line {self.line}: {cause}")


def _parse(text: str) -> Iterator[Node]:
    """The outermost expressions of `text`, in order."""
    line = 1
    unclosed: list[tuple[int, list[Node]]] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] in "\r\n":
            line += 1
            continue
        if token[0] == ";":
            continue
        if token in ('"', "|"):
            raise Node(line).error(f"this {token} is never closed; the file may be cut short")
        if token == "(":
            if len(unclosed) == MAX_NESTING:
                raise Node(line).error(
                    f"parentheses nest more than {MAX_NESTING} deep; flatten them"
                )
            unclosed.append((line, []))
            continue
        if token != ")":
            node = Node(line, token)
            line += token.count("\n")
        elif unclosed:
            start, items = unclosed.pop()
            node = Node(start, "", tuple(items))
        else:
            raise Node(line).error("this ) closes nothing; remove it")
        if unclosed:
            unclosed[-1][1].append(node)
        else:
            yield node
    if unclosed:
        raise Node(unclosed[0][0]).error("this ( is never closed; the file may be cut short")


@dataclass(frozen=True)
class Condition:
    """Σ outputs[j]·Y_j + Σ inputs[i]·X_i + constant ≥ 0, or > 0 if `strict`."""

    outputs: Mapping[int, Fraction]
    inputs: Mapping[int, Fraction]
    constant: Fraction
    strict: bool


_Clauses: TypeAlias = list[tuple[Condition, ...]]  # true where all of some clause's conditions are
_Sum: TypeAlias = dict[str, Fraction]  # coefficients by name; the constant's name is ""


def _clauses_of(node: Node, names: Mapping[str, int], negated: bool = False) -> _Clauses:
    """Expand an assertion over the declared `names`, which are X_i and Y_j."""
    head, arguments = node.head, node.items[1:]
    if node.word in ("true", "false"):
        return [()] if (node.word == "true") != negated else []
    if head == "not" and len(arguments) == 1:
        return _clauses_of(arguments[0], names, not negated)
    if head in ("and", "or"):
        parts = []
        for argument in arguments:
            parts.append(_clauses_of(argument, names, negated))
            if len(parts[-1]) > 1:  # refuse before expanding the rest
                _check_size(node, sum(len(part) - 1 for part in parts), 0)
        return _all_of(node, parts) if (head == "and") != negated else _any_of(node, parts)
    if (head in _COMPARISONS or head == "=") and len(arguments) >= 2:
        parts = []
        for left, right in pairwise(_term(argument, names) for argument in arguments):
            for sign, strict in [(1, False), (-1, False)] if head == "=" else [_COMPARISONS[head]]:
                ahead, behind = (left, right) if (sign > 0) != negated else (right, left)
                parts.append(_compare(node, ahead, behind, strict != negated))
        return _any_of(node, parts) if negated else _all_of(node, parts)
    raise node.error(
        f"{node.shown} is not a condition; use and, or, not of one condition, "
        "or <=, >=, <, >, = of two or more terms"
    )


def _all_of(node: Node, parts: Sequence[_Clauses]) -> _Clauses:
    if not all(parts):
        return []
    count = 1
    for part in parts:
        _check_size(node, count := count * len(part), 0)
    _check_size(node, count, sum(sum(map(len, part)) * count // len(part) for part in parts))
    return [tuple(chain.from_iterable(choice)) for choice in product(*parts)]


def _check_size(node: Node, clauses: int, conditions: int) -> None:
    if clauses > MAX_CLAUSES or conditions > MAX_CONDITIONS:
        raise node.error(
            f"multiplied out, the property has more than {MAX_CLAUSES:,} alternatives or "
            f"{MAX_CONDITIONS:,} conditions; split it into several files"
        )


def _any_of(node: Node, parts: Sequence[_Clauses]) -> _Clauses:
    clauses = list(chain.from_iterable(parts))
    _check_size(node, len(clauses), sum(map(len, clauses)))
    return clauses


def _compare(node: Node, ahead: _Sum, behind: _Sum, strict: bool) -> _Clauses:
    terms = _added(node, [ahead, _scaled(node, behind, Fraction(-1))])
    if any(abs(value) > int(LARGEST) for value in terms.values()):
        raise node.error("a number is beyond the range of float64; scale the condition")
    constant = terms.pop("", Fraction(0))
    if not terms:
        return [()] if constant > 0 or (constant == 0 and not strict) else []
    outputs, inputs = (
        {int(name[2:]): value for name, value in terms.items() if name[0] == letter}
        for letter in "YX"
    )
    return [(Condition(outputs, inputs, constant, strict),)]


def _term(node: Node, names: Mapping[str, int]) -> _Sum:
    if node.word:
        return {node.word: Fraction(1)} if node.word in names else {"": _number(node)}
    if node.head not in ("+", "-", "*", "/") or len(node.items) < (3 if node.head == "/" else 2):
        raise node.error(f"{node.shown} is not a linear term; use +, -, * and / with arguments")
    first, *rest = (_term(item, names) for item in node.items[1:])
    if node.head == "+":
        return _added(node, [first, *rest])
    if node.head == "-":
        taken = _scaled(node, _added(node, rest or [first]), Fraction(-1))
        return _added(node, [first, taken]) if rest else taken
    for other in rest:
        if node.head == "*" and any(other):
            first, other = other, first
        if any(other):  # some name is not the constant's
            raise node.error("this term is nonlinear; multiply and divide by constants only")
        factor = other.get("", Fraction(0))
        if node.head == "/" and factor == 0:
            raise node.error("this term divides by zero; correct it")
        first = _scaled(node, first, factor if node.head == "*" else 1 / factor)
    return first


def _number(node: Node) -> Fraction:
    if not (match := _NUMBER.fullmatch(node.word)):
        if node.word[0] in "+-.0123456789" or node.word.lower() in ("inf", "infinity", "nan"):
            raise node.error(f"{node.shown} is not a finite decimal number")
        raise node.error(f"{node.shown} is not declared; add (declare-const NAME Real) before it")
    if len(node.word) > 1200 or math.fabs(float(match[1] or 0)) > 1000:
        raise node.error(f"{node.shown} has too many digits or too large an exponent; round it")
    return Fraction(node.word)


def _added(node: Node, parts: Sequence[_Sum]) -> _Sum:
    total: _Sum = {}
    for part in parts:
        for name, value in part.items():
            total[name] = _checked(node, total[name] + value) if name in total else value
    return {name: value for name, value in total.items() if value}


def _scaled(node: Node, terms: _Sum, factor: Fraction) -> _Sum:
    return {name: _checked(node, value * factor) for name, value in terms.items() if factor}


def _checked(node: Node, value: Fraction) -> Fraction:
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > _MAX_BITS:
        raise node.error("this arithmetic gives a number with too many digits; simplify it")
    return value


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
            raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB; split it")
        if data.startswith(b"\x1f\x8b"):
            raise InputError("it is compressed; unpack it with gunzip")
        return _property(_parse(webencodings.decode(data, "utf-8", errors="replace")[0]))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _property(commands: Iterable[Node]) -> Property:
    lines: dict[str, int] = {}  # where each name is declared
    common: list[Condition] = []
    choices: _Clauses = [()]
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
            clauses = _clauses_of(node.items[1], lines)
            if len(clauses) == 1:
                common += clauses[0]
            else:
                choices = _all_of(node, [choices, clauses])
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
    groups: dict[frozenset[tuple[tuple[int, bool], Fraction]], _Clauses] = {}
    for choice in choices:
        ends, rest = _split(choice)
        groups.setdefault(frozenset(ends.items()), []).append(rest)
    own = sum(len(rest) for group in groups.values() for rest in group)
    _check_size(last, len(choices), own + len(choices) * len(shared) + 2 * inputs * len(groups))
    cases: dict[_Box, _Clauses] = {}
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
        raise node.error(f"{name} is already declared on line {lines[name]}; declare it once")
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
