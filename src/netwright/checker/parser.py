"""Formula text to a graph, by recursive descent."""

import re
from collections.abc import Mapping
from decimal import Decimal

import numpy as np
from flint import fmpq

from . import remainders
from .formulas import Graph, Node
from .untrusted import BadFile, spend

MAX_CHARACTERS = 100_000  # in all the formulas of a claim

_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_NAME, _EXPONENT = rf"[^\W\d{_RAISED}][^\W{_RAISED}]*", f"⁻?[{_RAISED}]+"
_TOKEN = re.compile(rf"{_NUMBER}|{_NAME}|{_EXPONENT}|\*\*|\S")
# The inverses: arcsin and arcsinh, and arsinh for the hyperbolic ones alone.
_INVERSE = re.compile("^(arc(?=(sin|cos|tan|cot|sec|csc)h?$)|ar(?=(sin|cos|tan|cot|sec|csc)h$))")
_SYMBOLS = {"**": "^", "−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/"}
_SIGNS, _OPERATORS = "+-−–", "*/^×·⋅÷"
# Each is written in x, and in y and z if it has further arguments.
_SHORTHANDS = {
    "sqr": "x^2",
    "cbrt": "max(x, 0)^(1/3) - max(-x, 0)^(1/3)",
    "exp2": "2^x",
    "clip": "min(max(x, y), z)",
    "softplus": "max(x, 0) + log(1 + exp(-abs(x)))",
    "logaddexp": "max(x, y) + log(1 + exp(-abs(x - y)))",
    "normcdf": "(1 + erf(x/sqrt(2)))/2",
    "normpdf": "exp(-x^2/2)/sqrt(2*pi)",
    "relu": "max(x, 0)",
    "ln": "log(x)",
    "log2": "log(x)/log(2)",
    "log10": "log(x)/log(10)",
    "log1p": "log(x + 1)",
    "expm1": "exp(x) - 1",
    "erfc": "1 - erf(x)",
    "tan": "sin(x)/cos(x)",
    "cot": "cos(x)/sin(x)",
    "coth": "1/tanh(x)",
    "sec": "1/cos(x)",
    "sech": "1/cosh(x)",
    "csc": "1/sin(x)",
    "csch": "1/sinh(x)",
    "acot": "atan(1/x)",
    "acoth": "atanh(1/x)",
    "asec": "acos(1/x)",
    "asech": "acosh(1/x)",
    "acsc": "asin(1/x)",
    "acsch": "asinh(1/x)",
}


def with_semicolons(text: str) -> str:
    """Blank out comments, and put ; for each line break that ends a step. Positions stay.

    A line goes on from the last inside parentheses, after or before an operator, and before a sign
    if it is indented further than its step. Text with no named step is one expression.
    """
    text = re.sub(r"#[^\n]*", lambda comment: " " * len(comment[0]), text)
    parts, depth, last, indent = [], 0, ";", 0
    for line in text.split("\n") if "=" in text else [text]:
        words, own = line.strip(), len(line) - len(line.lstrip())
        is_open = depth > 0 or last in f"=,{_SIGNS}{_OPERATORS}" or words[:1] in _OPERATORS
        goes_on = last != ";" and (is_open or (words[0] in _SIGNS and own > indent))
        parts += ["\n" if goes_on else ";", line]
        depth, last = depth + line.count("(") - line.count(")"), words[-1:] or last
        indent = indent if goes_on else own
    return "".join(parts[1:])


def parse(graph: Graph, text: str, names: Mapping[str, Node]) -> Node:
    """Read a formula by recursive descent. Numbers are exact, and `names` hide the constants.

    Its value is that of its last step. A step may give its value a name that is not yet taken.
    """
    steps = [step for step in with_semicolons(text).split(";") if step.strip()] or [""]
    known = dict(names)
    spend(len(known) / 10)
    for count, step in enumerate(steps, start=1):
        name, _, value = (part.strip() for part in step.rpartition("="))
        is_named = re.fullmatch(_NAME, name) and name not in known
        if not is_named and ("=" in step or count < len(steps)):
            raise BadFile(f"a formula has {name!r:.40} where a new name should be")
        parser = _Parser(graph, value, known)
        known[name] = parser.sum()
        parser.expect("")
    return known[name]


class _Parser:
    def __init__(self, graph: Graph, text: str, names: Mapping[str, Node]) -> None:
        self.graph, self.names, self.e = graph, names, graph.call("exp", graph.one)
        self.tokens = ["", *(_SYMBOLS.get(word, word) for word in reversed(_TOKEN.findall(text)))]

    def take(self, *wanted: str) -> str:
        return self.tokens.pop() if self.tokens[-1] in wanted else ""

    def expect(self, wanted: str) -> None:
        if (found := self.tokens.pop()) != wanted:
            raise BadFile(f"a formula has {found!r:.40} where {wanted or 'its end'} should be")

    def sum(self) -> Node:
        terms = [(self.product(), 1)]
        while sign := self.take("+", "-"):
            terms.append((self.product(), 1 if sign == "+" else -1))
        return self.graph.add(terms)

    def product(self) -> Node:
        factors = [(self.signed(), 1)]
        while sign := self.take("*", "/"):
            factors.append((self.signed(), 1 if sign == "*" else -1))
        return self.graph.multiply(factors)

    def signed(self) -> Node:
        """A power with its signs: -x^2 is -(x^2), and a^b^c is a^(b^c)."""
        sign = 1
        while word := self.take("+", "-"):
            sign *= 1 if word == "+" else -1
        if (word := self.tokens.pop()) == "(":
            node = self.sum()
            self.expect(")")
        elif self.take("("):
            args = [self.sum()]
            while self.take(","):
                args.append(self.sum())
            self.expect(")")
            node = self.function(word.lower(), args)
        else:
            node = self.leaf(word)
        if self.take("^"):
            node = self.function("pow", [node, self.signed()])
        elif re.fullmatch(_EXPONENT, self.tokens[-1]):
            digits = self.tokens.pop().translate(str.maketrans(_RAISED + "⁻", "0123456789-"))
            node = self.function("pow", [node, self.leaf(digits)])
        return self.graph.add([(node, sign)])

    def leaf(self, word: str) -> Node:
        if re.match(r"-?\.?[0-9]", word):
            if not Decimal(word.lower().partition("e")[0]):
                return self.graph.constant(0)
            if not 0 < abs(float(word)) < np.inf:
                raise BadFile(f"the number {word:.40} is outside the range of float64")
            return self.graph.constant(Decimal(word))
        if word in self.names and re.fullmatch(_NAME, word):
            return self.names[word]
        if word not in ("e", "pi", "Pi", "PI", "π"):
            raise BadFile(f"a formula has {word!r:.40} where a number or a variable should be")
        return self.e if word == "e" else self.graph.pi

    def function(self, name: str, args: list[Node]) -> Node:
        graph, name = self.graph, _INVERSE.sub("a", name)
        if name in _SHORTHANDS and len(args) == {"logaddexp": 2, "clip": 3}.get(name, 1):
            return parse(graph, _SHORTHANDS[name], dict(zip("xyz", args, strict=False)))
        if name == "log" and len(args) == 2:
            return parse(graph, "log(x)/log(b)", {"x": args[0], "b": args[1]})
        if name == "sqrt" and len(args) == 1:
            return graph.multiply([(args[0], fmpq(1, 2))])
        if name == "hypot" and len(args) > 1:
            squares = graph.add((graph.multiply([(x, 2)]), 1) for x in args)
            return self.function("sqrt", [squares])
        if name == "min" and len(args) > 1:
            return graph.add([(self.largest([graph.add([(x, -1)]) for x in args]), -1)])
        if name == "max" and len(args) > 1:
            return self.largest(args)
        if name == "pow" and len(args) == 2 and args[0] is self.e:
            return graph.call("exp", args[1])
        if name == "pow" and len(args) == 2 and args[1].op == "const":
            return graph.multiply([(args[0], args[1].numbers[0])])
        if name in ("wave", *remainders.FAMILIES):
            raise BadFile(f"a formula names the function {name}, which is for proofs alone")
        return graph.call(name, *args)

    def largest(self, args: list[Node]) -> Node:
        if not (half := len(args) // 2):
            return args[0]
        return self.graph.call("max", self.largest(args[:half]), self.largest(args[half:]))
