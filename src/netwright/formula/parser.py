"""Formula text to an expression graph, by recursive descent. Nothing is ever executed."""

import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from netwright.checker import parser as checker_parser
from netwright.checker.parser import EXPONENT, LOWERED, MAX_CHARACTERS, tokens, with_semicolons
from netwright.errors import InputError
from netwright.formula import comparisons, implicit
from netwright.formula.expr import PI, ZERO, E, Expr, add, constant, multiply, variable, walk
from netwright.formula.spellings import (
    SHORT_NAMES,
    SPELLINGS,
    Spelling,
    negate,
    power,
    unknown_function,
)

MAX_NESTING = 200
MAX_DEPTH = 1000  # of the graph, which named steps can make deeper than any nesting

NAME = re.compile(checker_parser.NAME)
_KIND = re.compile(rf"(?P<number>\.?[0-9])|(?P<name>{NAME.pattern})|(?P<superscript>{EXPONENT})")
_NAMED_STEP = re.compile(rf"\s*({NAME.pattern})\s*=(?!=)")
CONSTANTS = {"pi": PI, "Pi": PI, "PI": PI, "π": PI, "e": E}
_SOLVE = "solve(LEFT = RIGHT, s, LO, HI)"

_limits: list[int] = []
_limit_lock = threading.Lock()


@dataclass(frozen=True)
class Formula:
    """One parsed formula."""

    text: str
    root: Expr
    spans: dict[Expr, slice]

    @staticmethod
    def parse(text: str, box: Mapping[str, tuple[float, float]]) -> "Formula":
        """Read `text`. A variable whose range has zero width is that constant."""
        if text.startswith("<") and text.endswith(">"):  # as a certificate names such a source
            raise InputError(
                f"there is no formula to check: {text:.70} is a Python function or a table, "
                "known only by its values; give a formula to compare with"
            )
        return Formula(text, *parse(text, _inputs(box)))

    def quote(self, node: Expr) -> str:
        """A subexpression as it was written, shortened to fit in a message."""
        words = " ".join(self.text[self.spans[node]].split())
        return words if len(words) <= 100 else f"{words[:60]} ... {words[-30:]}"


def _inputs(box: Mapping[str, tuple[float, float]]) -> dict[str, Expr]:
    return {k: constant(lo) if lo == hi else variable(k) for k, (lo, hi) in box.items()}


def parse_condition(text: str, box: Mapping[str, tuple[float, float]]) -> list[Formula]:
    """Formulas that are all ≥ 0 wherever the comparisons in `text`, joined by `and`, hold.

    A strict comparison is taken as its closure, so x > 0 means x >= 0. A comparison of rational
    constants gives no formula if it is true, and is refused if it is false.
    """
    if re.fullmatch(r"[^;\n<>=!~]*=[^;\n<>=]*", text.strip()):  # an equation, not a named step
        text = text.replace("=", "==")
    root, spans = parse(text, _inputs(box))
    try:
        with deep_recursion():
            found = comparisons.inequalities(root)
    except InputError as error:
        raise InputError(f"in the condition {text!r:.100}, {error}") from None
    spans = {node: spans[switch] for node, switch in found.items()} | spans
    return [Formula(text, node, spans) for node in found]


def output_name(text: str) -> str | None:
    """The name that a formula's last step gives its value, if any."""
    steps = [step for step in with_semicolons(text).split(";") if step.strip()]
    return (named := _NAMED_STEP.match("".join(steps[-1:]))) and named[1]


def output_names(texts: Sequence[str]) -> tuple[str, ...]:
    """What the formulas call their outputs; nothing, for the usual names, if none of them does."""
    names = [output_name(text) for text in texts]
    filled = tuple(name or f"output{k}" for k, name in enumerate(names, start=1))
    if len(set(filled)) < len(filled):
        raise InputError("two outputs have the same name; rename one")
    return filled if any(names) else ()


def parse_all(texts: Sequence[str], box: Mapping[str, tuple[float, float]]) -> list[Formula]:
    """The formulas of one network, which share the limit on length."""
    if not texts:
        raise InputError("there is no formula; give at least one")
    check_length(sum(map(len, texts)))
    return [Formula.parse(text, box) for text in texts]


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room to recurse through a formula nested to the limit."""
    with _limit_lock:
        _limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_limits[0], 100 * MAX_NESTING))
    try:
        yield
    finally:
        with _limit_lock:  # the limit is shared by threads, so only the last to leave restores it
            before = _limits.pop()
            if not _limits:
                sys.setrecursionlimit(before)


def check_length(length: int) -> None:
    if length > MAX_CHARACTERS:
        raise InputError(
            f"the formula has {length:,} characters and the limit is {MAX_CHARACTERS:,}; shorten it"
        )


def parse(
    text: str, names: Mapping[str, Expr], functions: Mapping[str, Spelling] = SPELLINGS
) -> tuple[Expr, dict[Expr, slice]]:
    """The graph of `text` given what `names` stand for, and where in the text each node stands."""
    check_length(len(text))
    parser = _Parser(text, names, functions)
    with deep_recursion():
        return parser.steps(), parser.spans


def _check_depth(root: Expr) -> None:
    depths: dict[Expr, int] = {}
    for node in walk([root]):
        depths[node] = 1 + max((depths[arg] for arg in node.args), default=0)
    if depths[root] > MAX_DEPTH:
        raise InputError(
            f"the formula is a chain of {depths[root]:,} operations and the limit is "
            f"{MAX_DEPTH:,}; take fewer steps"
        )


class _Token(NamedTuple):
    kind: str  # "number", "name", "superscript", "end", or the symbol itself
    text: str
    start: int
    end: int


def _tokens(text: str) -> Iterator[_Token]:
    for word, start, end in tokens(with_semicolons(text)):
        kind = str(match.lastgroup) if (match := _KIND.match(word)) else word
        yield _Token(kind, text[start:end], start, end)
    yield _Token("end", "", len(text), len(text))


class _Parser:
    def __init__(
        self, text: str, names: Mapping[str, Expr], functions: Mapping[str, Spelling]
    ) -> None:
        self.text, self.inputs, self.names, self.functions = text, names, dict(names), functions
        self.token, *later = _tokens(text)
        self.previous, self.later = self.token, later[::-1]
        self.used: set[str] = set()  # the names that were read since they got their values
        self.spans: dict[Expr, slice] = {}
        self.nesting = 0

    def take(self) -> _Token:
        self.previous, self.token = self.token, self.later.pop()
        return self.previous

    def takes(self, *words: str) -> bool:
        """Take the next token if it is one of these symbols, or one of these words in any case."""
        word = self.token.text.lower() if self.token.kind == "name" else self.token.kind
        return word in words and bool(self.take())

    def expect(self, word: str, hint: str = "") -> None:
        if not self.takes(word):
            raise self.unexpected(repr(word), hint)

    def built(self, token: _Token, build: Callable[..., Expr], *args: Expr) -> Expr:
        """The node that `build` makes of `args`, or its refusal placed at `token`."""
        try:
            return self.mark(build(*args), token.start)
        except InputError as error:
            raise self.error(token, str(error)) from None

    def error(self, token: _Token, problem: str) -> InputError:
        around = " ".join(self.text[max(0, token.start - 30) : token.start + 30].split())
        return InputError(f"{problem} (position {token.start + 1}, in {around!r})")

    def unexpected(self, wanted: str, hint: str = "") -> InputError:
        token = self.token
        found = "the end of the formula" if token.kind == "end" else repr(token.text[:30])
        if hint:
            hint = f"; {hint}"
        elif token.kind in ("name", "number", "(") and self.previous.kind in (
            "name",
            "number",
            ")",
        ):
            hint = "; write a product with *"
        elif token.kind == "=":
            hint = "; write == to compare, and only a name before =, as in y = x^2"
        elif token.kind == "|":
            hint = "; write abs(x) for |x|"
        elif token.kind == "%" or token.kind == self.previous.kind == "/":
            hint = "; formulas have no remainder or floor, so write each piece with where(c, a, b)"
        elif token.text == "!":
            hint = "; write factorial(n) for n!"
        elif token.kind == ",":
            hint = "; write decimals with a point, and several formulas as separate arguments"
        return self.error(token, f"syntax error: expected {wanted}, found {found}{hint}")

    def mark(self, node: Expr, start: int) -> Expr:
        for part in walk([node], self.spans):
            self.spans[part] = slice(start, self.previous.end)
        return node

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise self.error(
                self.token, f"the formula is nested past {MAX_NESTING} levels; flatten it"
            )
        yield
        self.nesting -= 1

    def steps(self) -> Expr:
        """The value of the last step. Every other one must give its value a name."""
        name, is_last = None, False
        while not is_last:
            self.skip_semicolons()
            before, name = name, None
            if self.token.kind == "name" and self.later[-1].kind == "=":
                name = self.take()
                self.take()
            first = self.token
            node = self.choice()
            if self.token.kind not in (";", "end"):
                raise self.unexpected("an operator")
            self.skip_semicolons()
            is_last = self.token.kind == "end"
            if not name and not is_last:
                raise self.error(
                    first,
                    "this step has no name and is not the last; write NAME = before it, or indent "
                    "a line that goes on from the one before",
                )
            if before and not name and first.kind in ("+", "-") and before.text not in self.used:
                raise self.error(
                    first,
                    f"this starts a new step, so {before.text:.60} is never used; indent the line "
                    "if it goes on from the one before, or put it in parentheses",
                )
            if name:
                self.assign(name, node, is_last=is_last)
        _check_depth(node)
        return node

    def assign(self, token: _Token, node: Expr, *, is_last: bool) -> None:
        """A name may get a new value, but an input must be read first and names no output."""
        name = token.text
        is_unread = self.names.get(name) is self.inputs.get(name) and name not in self.used
        if name in self.inputs and (is_last or is_unread):
            raise self.error(
                token,
                f"{name:.60} already has a value, as an input; choose a new name, or give only "
                "the right-hand side",
            )
        self.names[name] = node
        self.used.discard(name)

    def skip_semicolons(self) -> None:
        while self.token.kind == ";":
            self.take()

    def choice(self) -> Expr:
        """A chain of `a if c else` and `c ? a :`, and the value that ends it."""
        cases = []
        while True:
            start, node = self.token, self.disjunction()
            if self.takes("if"):
                cases.append((start, self.disjunction(), node))
                self.expect("else", "write a if c else b")
            elif self.takes("?"):
                cases.append((start, node, self.disjunction()))
                self.expect(":", "write c ? a : b, with parentheses around a choice in a")
            else:
                break
        for start, condition, value in reversed(cases):
            node = self.built(start, comparisons.choose, condition, value, node)
        return node

    def disjunction(self) -> Expr:
        start, parts = self.token, [self.conjunction()]
        while self.takes("or", "|"):
            parts.append(self.conjunction())
        return self.built(start, comparisons.any_of, *parts) if parts[1:] else parts[0]

    def conjunction(self) -> Expr:
        start, parts = self.token, [self.comparison()]
        while self.takes("and", "&"):
            parts.append(self.comparison())
        return self.built(start, comparisons.all_of, *parts) if parts[1:] else parts[0]

    def comparison(self) -> Expr:
        """A chain such as 0 < x <= 1, with any `not` before it."""
        negations, links = [], []
        while self.token.text not in self.names and self.takes("not"):
            negations.append(self.previous)
        first = start = self.token
        node = self.sum()
        while self.token.kind in comparisons.RELATIONS:
            relation, left, next_start = self.take().kind, node, self.token
            node = self.sum()
            links.append(self.mark(comparisons.compare(left, relation, node), start.start))
            start = next_start
        if links:
            node = self.built(first, comparisons.all_of, *links)
        for token in reversed(negations):
            node = self.built(token, comparisons.negation, node)
        return node

    def sum(self) -> Expr:
        start = self.token.start
        terms = [(self.product(), 1)]
        while self.token.kind in ("+", "-"):
            sign = 1 if self.take().kind == "+" else -1
            terms.append((self.product(), sign))
        return self.mark(add(terms), start) if terms[1:] else terms[0][0]

    def product(self) -> Expr:
        start = self.token.start
        factors = [(self.signed(), 1)]
        while self.token.kind in ("*", "/"):
            exponent = 1 if self.take().kind == "*" else -1
            factors.append((self.signed(), exponent))
        return self.mark(multiply(factors), start) if factors[1:] else factors[0][0]

    def signed(self, *, raised: bool = False) -> Expr:
        """A power with its signs: -x^2 is -(x^2), and a^b^c is a^(b^c). ~ binds as a sign does.

        An exponent is `raised`, which is one level of nesting with or without parentheses.
        """
        start, negative = self.token.start, False
        while self.token.kind in ("+", "-"):
            negative ^= self.take().kind == "-"
        negations = []
        while self.token.kind == "~":
            negations.append(self.take())
        base_start = self.token.start
        node = self.atom(counted=raised)
        if self.token.kind == "superscript":
            token = self.take()
            exponent = self.number(token._replace(text=token.text.translate(LOWERED)))
            node = self.mark(power(node, exponent), base_start)
        elif self.token.kind == "^":
            self.take()
            with self.nested():
                node = self.mark(power(node, self.signed(raised=True)), base_start)
        for token in reversed(negations):
            node = self.built(token, comparisons.negation, node)
        return self.mark(negate(node), start) if negative else node

    def atom(self, *, counted: bool) -> Expr:
        if self.token.kind not in ("number", "name", "("):
            raise self.unexpected("a number, a name or '('")
        token = self.take()
        if token.kind == "(":
            with nullcontext() if counted else self.nested():
                node = self.choice()
            self.expect(")")
        elif token.kind == "number":
            node = self.number(token)
        elif self.token.kind == "(":
            node = self.solve(token) if token.text.lower() == "solve" else self.function(token)
        else:
            node = self.name(token)
        return self.mark(node, token.start)

    def number(self, token: _Token) -> Expr:
        mantissa, _, _ = token.text.lower().partition("e")
        if not Decimal(mantissa):
            return constant(0)
        if not 0 < abs(float(token.text)) < float("inf"):
            raise self.error(
                token, f"the number {token.text[:30]} is outside the range of float64; rescale it"
            )
        return constant(Fraction(Decimal(token.text)))

    def name(self, token: _Token) -> Expr:
        name = token.text
        if name in self.names:
            self.used.add(name)
            return self.names[name]
        if name in CONSTANTS:
            return CONSTANTS[name]
        if self.token.kind == ".":
            raise self.error(token, f"syntax error: leave out '{name[:60]}.', as in sin(x) and pi")
        problem = f"the variable {name[:60]} has no range; give it one in `domain`"
        if name.lower() == "if":
            problem = "syntax error: write if(c, a, b), or a if c else b"
        elif name.lower() in self.functions:
            problem += f", or write {name}(...) for the function"
        raise self.error(token, problem)

    def function(self, token: _Token) -> Expr:
        spelling = self.functions.get(token.text.lower())
        is_value = token.text in self.names or token.text in CONSTANTS
        if is_value and (spelling is None or token.text.lower() in SHORT_NAMES):
            raise self.unexpected("an operator")
        if spelling is None:
            raise self.error(token, unknown_function(token.text, self.functions))
        args: list[Expr] = []
        with self.nested():
            while not args or self.token.kind == ",":
                self.take()
                args.append(self.choice())
        self.expect(")")
        if len(args) < spelling.least or len(args) > (spelling.most or len(args)):
            counts = {spelling.least: "", None: " or more"}.get(
                spelling.most, f" or {spelling.most}"
            )
            raise self.error(
                token, f"{token.text} takes {spelling.least}{counts} argument(s), not {len(args)}"
            )
        return self.built(token, spelling.build, *args)

    def solve(self, token: _Token) -> Expr:
        """The root s of solve(LEFT = RIGHT, s, LO, HI). The name is bound in the equation alone."""
        hint, name, unknown = f"write {_SOLVE}", self.unknown_of(token), implicit.unknown()
        outer, was_used = self.names, self.used & {name.text}
        self.spans[unknown] = slice(name.start, name.end)
        self.take()
        with self.nested():
            self.names, start = outer | {name.text: unknown}, self.token.start
            left = self.sum()
            right = self.sum() if self.takes("=", "==") else ZERO
            residual = self.mark(add([(left, 1), (right, -1)]), start)
            self.names, self.used, ends = outer, self.used - {name.text} | was_used, []
            self.expect(",", hint)
            self.take()
            for _ in range(2):
                self.expect(",", hint)
                ends.append(self.choice())
        self.expect(")", hint)
        return self.built(token, partial(implicit.solve, name=name.text), residual, unknown, *ends)

    def unknown_of(self, solve: _Token) -> _Token:
        """Look ahead for the name that follows the equation."""
        depth = 0
        for token, following in pairwise(reversed(self.later)):
            depth += (token.kind == "(") - (token.kind == ")")
            if depth < 0 or (depth == 0 and token.kind == ","):
                if depth == 0 and following.kind == "name":
                    return following
                break
        raise self.error(solve, f"solve needs the name of its unknown and a range; write {_SOLVE}")
