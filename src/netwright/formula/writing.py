"""Write formula text in the parser's grammar, with no more parentheses than it needs."""

import math
import numbers
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import IntEnum
from fractions import Fraction
from itertools import count
from typing import Any

import numpy as np

from netwright.checker.parser import MAX_CHARACTERS
from netwright.errors import InputError

_ASSOCIATIVE = ("max", "min", "hypot")
_SHORT = 40  # characters; a part up to this long is written out wherever it is used


class Binding(IntEnum):
    """How tightly a piece of text holds together. A leading minus binds as a product does."""

    OR = 0
    AND = 1
    COMPARISON = 2
    SUM = 3
    PRODUCT = 4
    POWER = 5
    ATOM = 6


class Text:
    """Formula text that is within the limit on length."""

    __slots__ = ("binding", "words")

    def __init__(self, words: str, binding: Binding = Binding.ATOM) -> None:
        check_written(len(words))
        self.words, self.binding = words, binding

    def bound(self, binding: Binding) -> str:
        return self.words if self.binding >= binding else f"({self.words})"


def check_written(length: int) -> None:
    if length > MAX_CHARACTERS:
        raise InputError(
            f"written out, the formula passes the limit of {MAX_CHARACTERS:,} characters; "
            "shorten it"
        )


def write(
    root: Any,
    parts_of: Callable[[Any], Sequence[Any]],
    combine: Callable[[Any, Mapping[int, Text]], Text],
    names: Container[str],
    unknown_of: Callable[[Any], Hashable | None],
) -> str:
    """The text of a graph, in which a long part that is used twice is a named step.

    `combine` writes one node from the texts of those below it, by their `id`. Steps take none of
    the `names`. `unknown_of` gives the unknown that a leaf is, or that another node solves for.
    A part that holds an unknown cannot be a step, since that stands outside its equation.
    """
    order, uses, stack = [], Counter[int](), [(root, False)]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            order.append(node)
            continue
        uses[id(node)] += 1
        if uses[id(node)] == 1:
            stack += [(node, True), *((part, False) for part in reversed(parts_of(node)))]
    done, steps, length = dict[int, Text](), list[str](), 0
    fresh, unknowns = fresh_names("t", names), dict[int, set[Hashable]]()
    for node in order:
        text = combine(node, done)
        own, below = {unknown_of(node)} - {None}, [unknowns[id(part)] for part in parts_of(node)]
        unknowns[id(node)] = set[Hashable]().union(*below) - own if below else own
        if uses[id(node)] > 1 and len(text.words) > _SHORT and not unknowns[id(node)]:
            steps.append(f"{(name := next(fresh))} = {text.words}")
            check_written(length := length + len(steps[-1]))
            text = Text(name)
        done[id(node)] = text
    if stray := unknowns[id(root)]:
        raise InputError(
            f"the variable {min(map(str, stray)):.60} has no range; give it one in `domain`"
        )
    return _joined("; ", [*steps, done[id(root)].words])


def fresh_names(stem: str, taken: Container[str]) -> Iterator[str]:
    return (name for k in count(1) if (name := f"{stem}{k}") not in taken)


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Number | np.bool_)


def number(value: object) -> Text:
    """A real number: a float by its `repr`, an integer or a fraction exactly."""
    if isinstance(value, numbers.Rational):
        exact = Fraction(int(value.numerator), int(value.denominator))
        if max(exact.numerator.bit_length(), exact.denominator.bit_length()) > 1024:
            raise InputError(
                "a whole number in the formula is outside the range of float64; rescale it"
            )
        words = str(exact)
    elif isinstance(value, Decimal) and value.is_finite():
        words = str(value)
    elif isinstance(value, numbers.Real | np.bool_) and math.isfinite(value):
        words = repr(float(value) + 0.0)
    else:
        raise InputError(f"{value!r:.60} is not a finite real number; leave it out of the formula")
    return Text(words, Binding.PRODUCT if words[0] == "-" or "/" in words else Binding.ATOM)


def pi(names: Container[str]) -> Text:
    """π, in a spelling that no variable has taken."""
    return Text(next((word for word in ("pi", "Pi", "PI", "π") if word not in names), "acos(-1)"))


def negative(x: Text) -> Text:
    words = x.bound(Binding.PRODUCT)
    return Text(words[1:] if words[0] == "-" else f"-{words}", Binding.PRODUCT)


def total(*terms: Text) -> Text:
    """A sum, which stays flat when a term is itself a sum."""
    kept = [term for term in terms if term.words not in ("0", "0.0", "-0", "-0.0")]
    if len(kept) < 2:
        return kept[0] if kept else Text("0")
    first, *others = (term.bound(Binding.SUM) for term in kept)
    rest = (f" - {words[1:]}" if words[0] == "-" else f" + {words}" for words in others)
    return Text(first + _joined("", rest), Binding.SUM)


def difference(a: Text, b: Text) -> Text:
    return total(a, negative(b))


def product(*factors: Text) -> Text:
    """A product, which stays flat when a factor is itself a product."""
    kept = [factor for factor in factors if factor.words not in ("1", "1.0")]
    if len(kept) < 2:
        return kept[0] if kept else Text("1")
    if len(kept) == 2 and kept[0].words == kept[1].words:
        return power(kept[0], Text("2"))
    return Text(_joined("*", (factor.bound(Binding.PRODUCT) for factor in kept)), Binding.PRODUCT)


def quotient(a: Text, b: Text) -> Text:
    return Text(f"{a.bound(Binding.PRODUCT)}/{b.bound(Binding.POWER)}", Binding.PRODUCT)


def power(base: Text, exponent: Text) -> Text:
    return Text(f"{base.bound(Binding.ATOM)}^{exponent.bound(Binding.ATOM)}", Binding.POWER)


def call(name: str, *args: Text) -> Text:
    """A function of its arguments. The max of a max is one call, so that loops do not nest."""

    def argument(arg: Text) -> str:
        if name in _ASSOCIATIVE and arg.binding == Binding.ATOM:
            head, bracket, rest = arg.words.partition("(")
            if head == name and bracket:
                return rest[:-1]
        return arg.words

    return Text(f"{name}({_joined(', ', map(argument, args))})")


def comparison(relation: str, left: Text, right: Text) -> Text:
    words = f"{left.bound(Binding.SUM)} {relation} {right.bound(Binding.SUM)}"
    return Text(words, Binding.COMPARISON)


def all_of(*conditions: Text) -> Text:
    return Text(_joined(" and ", (each.bound(Binding.AND) for each in conditions)), Binding.AND)


def any_of(*conditions: Text) -> Text:
    return Text(_joined(" or ", (each.words for each in conditions)), Binding.OR)


def negation(condition: Text) -> Text:
    """Written with ~, since a variable may be named `not`."""
    return Text(f"~{condition.bound(Binding.ATOM)}", Binding.COMPARISON)


def beta(a: Text, b: Text) -> Text:
    return quotient(product(call("gamma", a), call("gamma", b)), call("gamma", total(a, b)))


def solve(residual: Text, unknown: Text, lo: Text, hi: Text) -> Text:
    return call("solve", Text(f"{residual.bound(Binding.SUM)} = 0"), unknown, lo, hi)


def _joined(separator: str, parts: Iterable[str]) -> str:
    """Join, giving up as soon as the result is too long."""
    kept, length = [], 0
    for part in parts:
        check_written(length := length + len(part))
        kept.append(part)
    return separator.join(kept)
