"""Assertions of linear real arithmetic, brought exactly to an "or" of "and"s."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, pairwise, product
from typing import TypeAlias

from netwright.formats.s_expressions import Node
from netwright.rigor.interval import LARGEST

MAX_CLAUSES = 100_000
MAX_CONDITIONS = 5_000_000
_MAX_BITS = 8192

_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE]([+-]?[0-9]+))?")
_COMPARISONS = {">=": (1, False), ">": (1, True), "<=": (-1, False), "<": (-1, True)}


@dataclass(frozen=True)
class Condition:
    """Σ outputs[j]·Y_j + Σ inputs[i]·X_i + constant ≥ 0, or > 0 if `strict`."""

    outputs: Mapping[int, Fraction]
    inputs: Mapping[int, Fraction]
    constant: Fraction
    strict: bool


Clauses: TypeAlias = list[tuple[Condition, ...]]  # true where all conditions of some clause hold
_Sum: TypeAlias = dict[str, Fraction]  # coefficients by name; the constant's name is ""


def clauses_of(node: Node, names: Mapping[str, int], negated: bool = False) -> Clauses:
    """Expand an assertion over the declared `names`, which are X_i and Y_j."""
    head, arguments = node.head, node.items[1:]
    if node.word in ("true", "false"):
        return [()] if (node.word == "true") != negated else []
    if head == "not" and len(arguments) == 1:
        return clauses_of(arguments[0], names, not negated)
    if head in ("and", "or"):
        parts = []
        for argument in arguments:
            parts.append(clauses_of(argument, names, negated))
            if len(parts[-1]) > 1:  # refuse before expanding the rest
                check_size(node, sum(len(part) - 1 for part in parts), 0)
        return all_of(node, parts) if (head == "and") != negated else _any_of(node, parts)
    if (head in _COMPARISONS or head == "=") and len(arguments) >= 2:
        parts = []
        for left, right in pairwise(_term(argument, names) for argument in arguments):
            for sign, strict in [(1, False), (-1, False)] if head == "=" else [_COMPARISONS[head]]:
                ahead, behind = (left, right) if (sign > 0) != negated else (right, left)
                parts.append(_compare(node, ahead, behind, strict != negated))
        return _any_of(node, parts) if negated else all_of(node, parts)
    raise node.error(
        f"{node.shown} is not a condition; use and, or, not of one condition, "
        "or <=, >=, <, >, = of two or more terms"
    )


def all_of(node: Node, parts: Sequence[Clauses]) -> Clauses:
    if not all(parts):
        return []
    count = 1
    for part in parts:
        check_size(node, count := count * len(part), 0)
    check_size(node, count, sum(sum(map(len, part)) * count // len(part) for part in parts))
    return [tuple(chain.from_iterable(choice)) for choice in product(*parts)]


def check_size(node: Node, clauses: int, conditions: int) -> None:
    if clauses > MAX_CLAUSES or conditions > MAX_CONDITIONS:
        raise node.error(
            f"multiplied out, the property has more than {MAX_CLAUSES:,} alternatives or "
            f"{MAX_CONDITIONS:,} conditions; split it into several files"
        )


def _any_of(node: Node, parts: Sequence[Clauses]) -> Clauses:
    clauses = list(chain.from_iterable(parts))
    check_size(node, len(clauses), sum(map(len, clauses)))
    return clauses


def _compare(node: Node, ahead: _Sum, behind: _Sum, strict: bool) -> Clauses:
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
            raise node.error("this term divides by zero")
        first = _scaled(node, first, factor if node.head == "*" else 1 / factor)
    return first


def _number(node: Node) -> Fraction:
    if not (match := _NUMBER.fullmatch(node.word)):
        if node.word[0] in "+-.0123456789" or node.word.lower() in ("inf", "infinity", "nan"):
            raise node.error(f"{node.shown} is not a finite decimal number")
        raise node.error(f"{node.shown} is not declared; add (declare-const NAME Real) before it")
    if len(node.word) > 1200 or math.fabs(float(match[1] or 0)) > 1000:
        raise node.error(f"{node.shown} has too many digits or too large an exponent")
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
