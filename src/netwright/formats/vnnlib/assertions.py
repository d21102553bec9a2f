"""Bring assertions of linear real arithmetic, exactly, to an "or" of "and"s.

An assertion is first read into a graph, in which whatever `let` names is one shared node. Each node
is then multiplied out at most once for either polarity, so sharing cannot make the work explode.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from itertools import chain, combinations, pairwise, product
from typing import TypeAlias

from netwright.formats.vnnlib.declarations import Constants, Tensors
from netwright.formats.vnnlib.syntax import Node
from netwright.rigor.roundoff import LARGEST

MAX_CLAUSES = 100_000
MAX_CONDITIONS = 5_000_000
MAX_DEPTH = 200  # of conditions within conditions, with every name written out
MAX_COPIES = 500_000  # of terms, that names and `distinct` repeat
_MAX_BITS = 8192

_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE]([+-]?[0-9]+))?")
_ORDERS = {">=": (1, False), ">": (1, True), "<=": (-1, False), "<": (-1, True)}
_EQUAL, _UNEQUAL = ("=", "=="), ("distinct", "!=")
_COMPARISONS = (*_ORDERS, *_EQUAL, *_UNEQUAL)
_CONNECTIVES = ("and", "or", "not", "=>")
_ARITHMETIC = ("+", "-", "*", "/")
_FLOATS = {"float32": (24, 127), "float64": (53, 1023)}  # digits, and the largest exponent


@dataclass(frozen=True)
class Condition:
    """Σ outputs[j]·Y_j + Σ inputs[i]·X_i + constant ≥ 0, or > 0 if `strict`."""

    outputs: Mapping[int, Fraction]
    inputs: Mapping[int, Fraction]
    constant: Fraction
    strict: bool


Clauses: TypeAlias = list[tuple[Condition, ...]]  # true where all of some clause's conditions are
_Sum: TypeAlias = dict[str, Fraction]  # coefficients by name; the constant's name is ""


@dataclass(eq=False)
class _Formula:
    """The "and" of `parts`, each negated or not; or, if it has `terms`, that these are ≥ 0."""

    node: Node
    parts: Sequence[tuple["_Formula", bool]] = ()
    terms: _Sum | None = None
    depth: int = 0
    clauses: dict[bool, Clauses] = field(default_factory=dict)  # by whether it is negated


_Signed: TypeAlias = tuple[_Formula, bool]  # and whether it is negated


class Assertions:
    """Reads the assertions and definitions of one file, over its `variables`."""

    def __init__(self, variables: Constants | Tensors) -> None:
        self._variables = variables
        self._bound: dict[str, _Sum | _Signed] = {}
        self._copies = self._conditions = 0

    def clauses(self, node: Node) -> Clauses:
        return self._expanded(*self._condition(node))

    def define(self, node: Node) -> None:
        """(define-fun NAME () SORT VALUE), which is a `let` for the rest of the file."""
        if len(node.items) != 5 or node.items[2][1:] != ("", ()) or not node.items[1].word:
            raise node.error("a definition must read (define-fun NAME () SORT VALUE)")
        name = node.items[1]
        if name.word in self._bound or self._variables.find(name) or _NUMBER.fullmatch(name.word):
            raise node.error(f"{name.shown} already has a meaning; choose another name")
        self._bound[name.word] = self._value(node.items[4], None)

    def _value(self, node: Node, kind: str | None) -> _Sum | _Signed:
        """A term or a condition. Numbers are of the element type `kind`, if that is known."""
        if node.word in self._bound:
            value = self._bound[node.word]
            if isinstance(value, dict) and not self._variables.has_one_type:
                raise node.error(
                    f"{node.shown} has no element type, as the tensors' differ; write its term out"
                )
            self._copy(node, len(value))
            return value
        if node.head == "let":
            return self._let(node, kind)
        if node.head in _ARITHMETIC or (node.word and node.word not in ("true", "false")):
            return self._arithmetic(node, kind or self._variables.type_of(node))
        if kind is not None and node.head not in (*_CONNECTIVES, *_COMPARISONS):
            raise _not_a_term(node)
        return self._logic(node)

    def _let(self, node: Node, kind: str | None) -> _Sum | _Signed:
        pairs = [pair.items for pair in node.items[1].items] if len(node.items) == 3 else []
        names = [pair[0].word if len(pair) == 2 else "" for pair in pairs]
        if not names or len(set(names) - {""}) < len(names) or any(map(_NUMBER.fullmatch, names)):
            raise node.error("a let must read (let ((NAME VALUE) ...) BODY), with different names")
        values = [self._value(value, kind) for _, value in pairs]  # none sees another's name
        hidden = {name: self._bound[name] for name in names if name in self._bound}
        self._bound.update(zip(names, values, strict=True))
        body = self._value(node.items[2], kind)
        for name in names:
            del self._bound[name]
        self._bound.update(hidden)
        return body

    def _copy(self, node: Node, terms: int) -> None:
        self._copies += terms
        if self._copies > MAX_COPIES:
            raise node.error(
                f"written out, the property repeats more than {MAX_COPIES:,} terms; "
                "split it into several files"
            )

    def _condition(self, node: Node) -> _Signed:
        if isinstance(value := self._value(node, None), dict):
            raise _not_a_condition(node)
        return value

    def _logic(self, node: Node) -> _Signed:
        head, arguments = node.head, node.items[1:]
        if node.word:
            return _Formula(node), node.word == "false"
        if head == "not" and len(arguments) == 1:
            return _negated(self._condition(arguments[0]))
        if head in ("and", "or") or (head == "=>" and len(arguments) >= 2):
            parts = [self._condition(argument) for argument in arguments]
            if head == "and":
                return _every(node, parts)
            premises = parts[:-1] if head == "=>" else []
            return _negated(_every(node, [*premises, *map(_negated, parts[len(premises) :])]))
        if head not in _COMPARISONS or len(arguments) < 2:
            raise _not_a_condition(node)
        kind = self._variables.type_of(node)
        terms = [self._term(argument, kind) for argument in arguments]
        if head in _ORDERS:
            sign, strict = _ORDERS[head]
            ordered = terms if (sign > 0) != strict else terms[::-1]
            return _every(node, [(_at_least(node, a, b), strict) for a, b in pairwise(ordered)])
        if head in _UNEQUAL and len(terms) > 2:
            self._copy(node, len(terms) * (len(terms) + sum(map(len, terms))))
        equalities = [
            _every(node, [(_at_least(node, a, b), False), (_at_least(node, b, a), False)])
            for a, b in (pairwise(terms) if head in _EQUAL else combinations(terms, 2))
        ]
        return _every(node, equalities if head in _EQUAL else list(map(_negated, equalities)))

    def _term(self, node: Node, kind: str) -> _Sum:
        if not isinstance(value := self._value(node, kind), dict):
            raise _not_a_term(node)
        return value

    def _arithmetic(self, node: Node, kind: str) -> _Sum:
        if node.word:
            name = self._variables.find(node)
            return {name: Fraction(1)} if name else {"": self._number(node, kind)}
        if len(node.items) < (3 if node.head == "/" else 2):
            raise _not_a_term(node)
        first, *rest = [self._term(item, kind) for item in node.items[1:]]
        if node.head == "+":
            return _added(node, [first, *rest])
        if node.head == "-":
            taken = _scaled(node, _added(node, rest or [first]), Fraction(-1))
            return _added(node, [first, taken]) if rest else taken
        factor = Fraction(1)
        for other in rest:
            if node.head == "*" and any(other):
                first, other = other, first
            if any(other):  # some name is not the constant's
                raise node.error("this term is nonlinear; multiply and divide by constants only")
            factor = _checked(node, factor * other.get("", 0))
        if node.head == "/" and factor == 0:
            raise node.error("this term divides by zero; correct it")
        return _scaled(node, first, factor if node.head == "*" else 1 / factor)

    def _number(self, node: Node, kind: str) -> Fraction:
        if not (match := _NUMBER.fullmatch(node.word)):
            if node.word[0] in "+-.0123456789" or node.word.lower() in ("inf", "infinity", "nan"):
                raise node.error(f"{node.shown} is not a finite decimal number")
            raise node.error(f"{node.shown} is not declared; {self._variables.remedy}")
        if len(node.word) > 1200 or math.fabs(float(match[1] or 0)) > 1000:
            raise node.error(f"{node.shown} has too many digits or too large an exponent; round it")
        if (value := _element(node.word, kind)) is None:
            raise node.error(f"{node.shown} is beyond the range of {kind}; scale the condition")
        return value

    def _expanded(self, formula: _Formula, negated: bool) -> Clauses:
        if negated in formula.clauses:
            return formula.clauses[negated]
        node = formula.node
        if formula.terms is not None:
            clauses = _comparison(formula.terms, negated)
        else:
            parts = []
            for part, is_negated in dict.fromkeys(formula.parts):
                parts.append(self._expanded(part, is_negated != negated))
                self._conditions += len(parts[-1]) + sum(map(len, parts[-1]))
                check_size(node, 0, self._conditions // 4)  # refuse before expanding the rest
            clauses = _any_of(node, parts) if negated else all_of(node, parts)
        formula.clauses[negated] = clauses
        return clauses


def _not_a_condition(node: Node) -> Exception:
    return node.error(
        f"{node.shown} is not a condition; use and, or, =>, not of one condition, "
        "or <=, >=, <, >, =, != of two or more terms"
    )


def _not_a_term(node: Node) -> Exception:
    return node.error(f"{node.shown} is not a linear term; use +, -, * and / with arguments")


def _negated(formula: _Signed) -> _Signed:
    return formula[0], not formula[1]


def _every(node: Node, parts: Sequence[_Signed]) -> _Signed:
    if len(parts) == 1:
        return parts[0]
    if (depth := 1 + max((part.depth for part, _ in parts), default=0)) > MAX_DEPTH:
        raise node.error(f"written out, conditions nest more than {MAX_DEPTH} deep; flatten them")
    return _Formula(node, parts, depth=depth), False


def _at_least(node: Node, ahead: _Sum, behind: _Sum) -> _Formula:
    terms = _added(node, [ahead, {name: -value for name, value in behind.items()}])
    if any(abs(value) > int(LARGEST) for value in terms.values()):
        raise node.error("a number is beyond the range of float64; scale the condition")
    return _Formula(node, terms=terms)


def _comparison(terms: _Sum, negated: bool) -> Clauses:
    """That the terms' sum is ≥ 0 or, negated, that minus their sum is > 0."""
    terms = {name: -value for name, value in terms.items()} if negated else terms
    constant = terms.get("", Fraction(0))
    if not any(terms):
        return [()] if constant > 0 or (constant == 0 and not negated) else []
    outputs, inputs = (
        {int(name[2:]): value for name, value in terms.items() if name[:1] == letter}
        for letter in "YX"
    )
    return [(Condition(outputs, inputs, constant, negated),)]


def all_of(node: Node, parts: Sequence[Clauses]) -> Clauses:
    if not all(parts):
        return []
    count = 1
    for part in parts:
        check_size(node, count := count * len(part), 0)
    check_size(node, count, sum(sum(map(len, part)) * count // len(part) for part in parts))
    if count == 1:
        return [tuple({id(c): c for (clause,) in parts for c in clause}.values())]
    return [tuple(chain.from_iterable(choice)) for choice in product(*parts)]


def _any_of(node: Node, parts: Sequence[Clauses]) -> Clauses:
    clauses = list({id(clause): clause for part in parts for clause in part}.values())
    check_size(node, len(clauses), sum(map(len, clauses)))
    return clauses


def check_size(node: Node, clauses: int, conditions: int) -> None:
    if clauses > MAX_CLAUSES or conditions > MAX_CONDITIONS:
        raise node.error(
            f"multiplied out, the property has more than {MAX_CLAUSES:,} alternatives or "
            f"{MAX_CONDITIONS:,} conditions; split it into several files"
        )


@lru_cache(maxsize=1024)
def _element(decimal: str, kind: str) -> Fraction | None:
    """The nearest number of the type, with ties to even; None if that overflows."""
    value = Fraction(decimal)
    if kind not in _FLOATS or not value:
        return value
    digits, most = _FLOATS[kind]
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    spacing = Fraction(2) ** (max(exponent, 1 - most) - digits + 1)
    nearest = round(value / spacing) * spacing
    return nearest if abs(nearest) < 2 ** (most + 1) else None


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
