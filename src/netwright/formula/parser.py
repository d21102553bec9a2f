"""Formula text to an expression graph, by recursive descent. Nothing is ever executed."""

import difflib
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from netwright.checker.parser import with_semicolons
from netwright.errors import InputError
from netwright.formula.expr import PI, E, Expr, add, constant, multiply, variable, walk
from netwright.formula.spellings import SPELLINGS, Spelling, negate, power

MAX_CHARACTERS = 100_000
MAX_NESTING = 200
MAX_DEPTH = 1000  # of the graph, which named steps can make deeper than any nesting

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
NAME = re.compile(rf"[^\W\d{_SUPERSCRIPTS}][^\W{_SUPERSCRIPTS}]*")
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>{NAME.pattern})"
    rf"|(?P<superscript>⁻?[{_SUPERSCRIPTS}]+)|(?P<symbol>\*\*|\S)"
)
_NAMED_STEP = re.compile(rf"(?:^|;)\s*({NAME.pattern})\s*=")
_SYMBOLS = {"**": "^", "−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/"}
_DIGITS = str.maketrans(_SUPERSCRIPTS + "⁻", "0123456789-")
CONSTANTS = {"pi": PI, "Pi": PI, "PI": PI, "π": PI, "e": E}
_JUMPS = ("step", "heaviside", "sign", "sgn", "floor", "ceil", "round", "mod")
# Functions that formulas lack, whose names are close to those of others.
_MISSING = {
    **dict.fromkeys(("erfinv", "erfi", "erfcx", "sinc"), "formulas do not have it"),
}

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
        names = {k: constant(lo) if lo == hi else variable(k) for k, (lo, hi) in box.items()}
        return Formula(text, *parse(text, names))

    def quote(self, node: Expr) -> str:
        """A subexpression as it was written, shortened to fit in a message."""
        words = " ".join(self.text[self.spans[node]].split())
        return words if len(words) <= 100 else f"{words[:60]} ... {words[-30:]}"


def output_name(text: str) -> str | None:
    """The name that a formula's last step gives its value, if any."""
    steps = [step for step in with_semicolons(text).split(";") if step.strip()]
    return (named := _NAMED_STEP.match("".join(steps[-1:]))) and named[1]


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
    kind: str
    text: str
    start: int
    end: int


def _tokens(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        kind, word = str(match.lastgroup), match.group()
        yield _Token(_SYMBOLS.get(word, word) if kind == "symbol" else kind, word, *match.span())
    yield _Token("end", "", len(text), len(text))


class _Parser:
    def __init__(
        self, text: str, names: Mapping[str, Expr], functions: Mapping[str, Spelling]
    ) -> None:
        self.text, self.names, self.functions = text, dict(names), functions
        self.tokens = _tokens(parted := with_semicolons(text))
        self.named = {match.start(1) for match in _NAMED_STEP.finditer(parted)}
        self.used: set[str] = set()
        self.token = self.previous = next(self.tokens)
        self.spans: dict[Expr, slice] = {}
        self.nesting = 0

    def take(self) -> _Token:
        self.previous, self.token = self.token, next(self.tokens)
        return self.previous

    def error(self, token: _Token, problem: str) -> InputError:
        around = " ".join(self.text[max(0, token.start - 30) : token.start + 30].split())
        return InputError(f"{problem} (position {token.start + 1}, in {around!r})")

    def unexpected(self, wanted: str) -> InputError:
        token = self.token
        found = "the end of the formula" if token.kind == "end" else repr(token.text[:30])
        hint = ""
        if token.kind in ("name", "number", "(") and self.previous.kind in ("name", "number", ")"):
            hint = "; write a product with *"
        elif token.kind == "=":
            hint = "; only a new name can stand before =, as in y = x^2"
        elif token.kind == "|":
            hint = "; write abs(x) for |x|"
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
            before, name, first = (
                name,
                self.take() if self.token.start in self.named else None,
                self.token,
            )
            if name:
                self.take()
            if name and name.text in self.names:
                raise self.error(name, f"{name.text:.60} already has a value; choose a new name")
            node, end = self.sum(), self.token
            if end.kind not in (";", "end"):
                raise self.unexpected("an operator")
            self.skip_semicolons()
            is_last = self.token.kind == "end"
            if not name and not is_last:
                raise self.error(
                    first,
                    "this step has no name and is not the last; write NAME = before it, or indent "
                    "a line that goes on from the one before",
                )
            if before and first.kind in ("+", "-") and before.text not in self.used:
                raise self.error(
                    first,
                    f"this starts a new step, so {before.text:.60} is never used; indent the line "
                    "if it goes on from the one before, or put it in parentheses",
                )
            if name:
                self.names[name.text] = node
        _check_depth(node)
        return node

    def skip_semicolons(self) -> None:
        while self.token.kind == ";":
            self.take()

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
        """A power with its signs: -x^2 is -(x^2), and a^b^c is a^(b^c).

        An exponent is `raised`, which is one level of nesting with or without parentheses.
        """
        start, negative = self.token.start, False
        while self.token.kind in ("+", "-"):
            negative ^= self.take().kind == "-"
        base_start = self.token.start
        node = self.atom(counted=raised)
        if self.token.kind == "superscript":
            token = self.take()
            exponent = self.number(token._replace(text=token.text.translate(_DIGITS)))
            node = self.mark(power(node, exponent), base_start)
        elif self.token.kind == "^":
            self.take()
            with self.nested():
                node = self.mark(power(node, self.signed(raised=True)), base_start)
        return self.mark(negate(node), start) if negative else node

    def atom(self, *, counted: bool) -> Expr:
        if self.token.kind not in ("number", "name", "("):
            raise self.unexpected("a number, a name or '('")
        token = self.take()
        if token.kind == "(":
            with nullcontext() if counted else self.nested():
                node = self.sum()
            self.close()
        elif token.kind == "number":
            node = self.number(token)
        elif self.token.kind == "(":
            node = self.function(token)
        else:
            node = self.name(token)
        return self.mark(node, token.start)

    def close(self) -> None:
        if self.token.kind != ")":
            raise self.unexpected("')'")
        self.take()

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
        if name.lower() in self.functions:
            problem += f", or write {name}(...) for the function"
        raise self.error(token, problem)

    def function(self, token: _Token) -> Expr:
        spelling = self.functions.get(token.text.lower())
        if spelling is None:
            if token.text in self.names or token.text in CONSTANTS:
                raise self.unexpected("an operator")
            near = difflib.get_close_matches(token.text.lower()[:60], self.functions, n=1)
            hint = f"; did you mean {near[0]}?" if near else ""
            if token.text.lower() in _MISSING:
                hint = f"; {_MISSING[token.text.lower()]}"
            elif token.text.lower() in _JUMPS:
                hint = "; it jumps, and only rom build takes a jump, as step(z)"
            raise self.error(token, f"unknown function {token.text[:60]}{hint}")
        args: list[Expr] = []
        with self.nested():
            while not args or self.token.kind == ",":
                self.take()
                args.append(self.sum())
        self.close()
        if len(args) < spelling.least or len(args) > (spelling.most or len(args)):
            counts = {spelling.least: "", None: " or more"}.get(
                spelling.most, f" or {spelling.most}"
            )
            raise self.error(
                token, f"{token.text} takes {spelling.least}{counts} argument(s), not {len(args)}"
            )
        try:
            return spelling.build(*args)
        except InputError as error:
            raise self.error(token, str(error)) from None
