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
LOWERED = str.maketrans(_RAISED + "⁻", "0123456789-")  # from superscripts to plain digits
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
NAME, EXPONENT = rf"[^\W\d{_RAISED}][^\W{_RAISED}]*", f"⁻?[{_RAISED}]+"
_DOTTED = r"norm\.(?:cdf|pdf|ppf|sf)\b"  # as in scipy.stats
_TOKEN = re.compile(rf"{_NUMBER}|{_DOTTED}|{NAME}|{EXPONENT}|\*\*|&&|\|\||[<>=!~]=|\S")
# The inverses: arcsin and arcsinh, and arsinh for the hyperbolic ones alone.
_INVERSE = re.compile("^(arc(?=(sin|cos|tan|cot|sec|csc)h?$)|ar(?=(sin|cos|tan|cot|sec|csc)h$))")
_SYMBOLS = {"**": "^", "−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/"}
_SYMBOLS |= {"≤": "<=", "≥": ">=", "≠": "!=", "~=": "!=", "&&": "&", "||": "|", "!": "~"}
_CONNECTIVES = ("<", "<=", ">", ">=", "==", "!=", "&", "|", "?", ":")
_WORDS = ("if", "else", "and", "or")  # only where an operator can stand; elsewhere they are names
_OPERATORS = ("*", "/", "^", *_CONNECTIVES)
_UNFINISHED = ("=", ",", "+", "-", *_OPERATORS, *_WORDS)
_ALIASES = {"if": "where", "ifelse": "where", "clamp": "clip", "sgn": "sign", "expit": "sigmoid"}
_ALIASES |= {"ndtr": "normcdf", "norm.cdf": "normcdf", "norm.pdf": "normpdf", "arctan2": "atan2"}
_ALIASES |= {"ndtri": "norminv", "norm.ppf": "norminv", "gammaln": "lgamma", "loggamma": "lgamma"}
_ALIASES |= {f"{kind}v": f"bessel{kind}" for kind in "jyik"}
# Each is written in x, and in y and z if it has further arguments.
_SHORTHANDS = {
    "sqr": "x^2",
    "cbrt": "max(x, 0)^(1/3) - max(-x, 0)^(1/3)",
    "exp2": "2^x",
    "clip": "min(max(x, y), z)",
    "step": "x > 0",
    "sign": "1 if x > 0 else -1 if x < 0 else 0",
    "heaviside": "1 if x > 0 else 0 if x < 0 else y",
    "softplus": "max(x, 0) + log(1 + exp(-abs(x)))",
    "logaddexp": "max(x, y) + log(1 + exp(-abs(x - y)))",
    "normcdf": "erfc(-x/sqrt(2))/2",
    "norm.sf": "normcdf(-x)",
    "norminv": "sqrt(2)*erfinv(2*x - 1)",
    "normpdf": "exp(-x^2/2)/sqrt(2*pi)",
    "relu": "max(x, 0)",
    "ln": "log(x)",
    "log2": "log(x)/log(2)",
    "log10": "log(x)/log(10)",
    "log1p": "log(x + 1)",
    "expm1": "exp(x) - 1",
    "exprel": "expm1(x)/x",
    "logit": "log(x/(1 - x))",
    "xlogy": "x*log(y)",
    "entr": "-(x*log(x))",
    "erfcinv": "erfinv(1 - x)",
    "factorial": "gamma(x + 1)",
    **{f"{kind}{n}": f"bessel{kind}({n}, x)" for kind in "jyik" for n in (0, 1)},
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


def tokens(text: str) -> list[tuple[str, int, int]]:
    """Each word of a text, a symbol in its plainest spelling, with its start and its end."""
    return [(_SYMBOLS.get(match[0], match[0]), *match.span()) for match in _TOKEN.finditer(text)]


def with_semicolons(text: str) -> str:
    """Blank out comments, and put ; for each line break that ends a step. Positions stay.

    A line goes on from the last inside parentheses, after a backslash, after or before an operator,
    and before a sign or a word such as `else` if it is indented further than its step. Text with no
    named step is one expression.
    """
    text = re.sub(r"#[^\n]*|\\[ \t\r]*\n", lambda skipped: " " * len(skipped[0]), text)
    parts, depth, last, indent, has_steps = [], 0, ";", 0, False
    for line in text.split("\n") if "=" in text else [text]:
        words, own = [word for word, _, _ in tokens(line)], len(line) - len(line.lstrip())
        is_open = depth > 0 or last in _UNFINISHED or not words or words[0] in _OPERATORS
        goes_on = last != ";" and (is_open or (words[0] in (*_WORDS, "+", "-") and own > indent))
        parts += ["\n" if goes_on else ";", line]
        for last in words:
            depth += (last == "(") - (last == ")")
            has_steps |= last == "=" and not depth
        indent = indent if goes_on else own
    return "".join(parts[1:]) if has_steps else text


def parse(graph: Graph, text: str, names: Mapping[str, Node]) -> Node:
    """Read a formula by recursive descent. Numbers are exact, and `names` hide the constants.

    Its value is that of its last step. A step may give its value a name, for the steps after it.
    """
    steps = [step for step in with_semicolons(text).split(";") if step.strip()] or [""]
    known = dict(names)
    spend(len(known) / 10)
    for count, step in enumerate(steps, start=1):
        words, name = [word for word, _, _ in tokens(step)], ""
        if words[1:2] == ["="] and re.fullmatch(NAME, words[0]):
            name, _, *words = words
        elif count < len(steps):
            raise BadFile("a formula has a step with no name before its last")
        parser = _Parser(graph, words, known)
        known[name] = parser.value()
        parser.expect("")
    return known[name]


def parse_condition(graph: Graph, text: str, names: Mapping[str, Node]) -> list[Node]:
    """Nodes that are all ≥ 0 wherever the comparisons in `text`, joined by `and`, hold.

    A strict comparison is taken as its closure. Lemma: if where(c, t, 0) is 1 then c > 0 and t is
    1, and if where(c, 0, t) is 1 then −c ≥ 0 and t is 1.
    """
    node, zero, found = parse(graph, text, names), graph.constant(0), list[Node]()
    while node is not graph.one:
        if node.op != "where" or zero not in node.args[1:]:
            raise BadFile(f"the condition {text!r:.60} is not inequalities joined by `and`")
        switch, above, otherwise = node.args
        terms = switch.terms if switch.op == "add" else [(switch, fmpq(1))]
        found.append(switch if otherwise is zero else graph.add((x, -c) for x, c in terms))
        node = above if otherwise is zero else otherwise
    return list(dict.fromkeys(found))


Items = list[Node | str]  # sums, with the words between them


def _split(items: Items, *words: str) -> tuple[list[Items], list[str]]:
    """The runs between `words`, and those words as they come."""
    runs, found = list[Items]([[]]), []
    for item in items:
        if isinstance(item, str) and item in words:
            runs.append([])
            found.append(item)
        else:
            runs[-1].append(item)
    return runs, found


class _Logic:
    """Comparisons and choices. A condition is a tree of "where" nodes with the leaves 1 and 0."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.true, self.false = graph, graph.one, graph.constant(0)

    def where(self, switch: Node, above: Node, otherwise: Node) -> Node:
        if switch.op == "const":
            return above if switch.numbers[0] > 0 else otherwise
        return self.graph.call("where", switch, above, otherwise)

    def choose(self, condition: Node, if_true: Node, if_false: Node) -> Node:
        """The condition's tree with these values at its leaves."""
        done, stack = {self.true: if_true, self.false: if_false}, [condition]
        while stack:
            if (node := stack[-1]) in done:
                stack.pop()
            elif node.op != "where":
                raise BadFile("a formula has a condition that is not a comparison")
            elif waiting := [arg for arg in node.args[1:] if arg not in done]:
                stack += waiting
            else:
                done[node] = self.where(node.args[0], done[node.args[1]], done[node.args[2]])
        return done[condition]

    def join(self, word: str, conditions: list[Node]) -> Node:
        result = self.true if word == "and" else self.false
        for condition in reversed(conditions):
            leaves = (result, self.false) if word == "and" else (self.true, result)
            result = self.choose(condition, *leaves)
        return result

    def compare(self, left: Node, relation: str, right: Node) -> Node:
        def exceeds(u: Node, v: Node, yes: Node, no: Node) -> Node:
            terms = [(x, sign) for x, sign in ((u, 1), (v, -1)) if x is not self.false]
            return self.where(self.graph.add(terms), yes, no)

        is_strict = relation in ("<", ">", "!=")
        yes, no = (self.true, self.false) if is_strict else (self.false, self.true)
        if relation in ("==", "!="):
            return exceeds(left, right, yes, exceeds(right, left, yes, no))
        u, v = (left, right) if relation in (">", "<=") else (right, left)
        return exceeds(u, v, yes, no)

    def choice(self, items: Items) -> Node:
        """A chain of `a if c else` and `c ? a :`, and the value that ends it."""
        runs, words = _split(items, "if", "else", "?", ":")
        parts = [self.condition(run) for run in runs]
        while words:
            if words[-2:] not in (["if", "else"], ["?", ":"]):
                raise BadFile("a formula has a choice with a part missing")
            first, second, rest = parts[-3:]
            condition, value = (first, second) if words[-1] == ":" else (second, first)
            parts[-3:], words[-2:] = [self.choose(condition, value, rest)], []
        return parts[0]

    def condition(self, items: Items) -> Node:
        """`or` binds least, then `and`, then `not`, then a chain of comparisons."""
        for word, symbol in (("or", "|"), ("and", "&")):
            runs, _ = _split(items, word, symbol)
            if runs[1:]:
                return self.join(word, [self.condition(run) for run in runs])
        (*negations, chain), _ = _split(items, "not")
        if any(negations):
            raise BadFile("a formula has `not` inside a comparison")
        sums = [item for item in chain if isinstance(item, Node)]
        relations = [item for item in chain if isinstance(item, str)]
        links = list(map(self.compare, sums, relations, sums[1:]))
        node = self.join("and", links) if links else sums[0]
        for _ in negations:
            node = self.choose(node, self.false, self.true)
        return node


class _Parser:
    """It takes three calls for a level of nesting, so that the deepest formula fits the stack."""

    def __init__(self, graph: Graph, words: list[str], names: dict[str, Node]) -> None:
        self.graph, self.names, self.e = graph, names, graph.call("exp", graph.one)
        self.tokens, self.logic = ["", *reversed(words)], _Logic(graph)

    def take(self, *wanted: str) -> str:
        return self.tokens.pop().lower() if self.tokens[-1].lower() in wanted else ""

    def expect(self, wanted: str) -> None:
        if (found := self.tokens.pop()) != wanted:
            raise BadFile(f"a formula has {found!r:.40} where {wanted or 'its end'} should be")

    def value(self) -> Node:
        items: Items = []
        while not items or items[-1]:
            while self.tokens[-1] not in self.names and self.take("not"):
                items.append("not")
            items += [self.sum(), self.take(*_CONNECTIVES, *_WORDS)]
        return self.logic.choice(items[:-1])

    def sum(self) -> Node:
        terms, sign = [], "+"
        while sign:
            factors = [(self.signed(), 1)]
            while word := self.take("*", "/"):
                factors.append((self.signed(), 1 if word == "*" else -1))
            terms.append((self.graph.multiply(factors), 1 if sign == "+" else -1))
            sign = self.take("+", "-")
        return self.graph.add(terms)

    def signed(self) -> Node:
        """A power with its signs: -x^2 is -(x^2), and a^b^c is a^(b^c). ~ binds as a sign does."""
        sign, negations = 1, 0
        while word := self.take("+", "-"):
            sign *= 1 if word == "+" else -1
        while self.take("~"):
            negations += 1
        if (word := self.tokens.pop()) == "(":
            node = self.value()
            self.expect(")")
        elif not word or not self.take("("):
            node = self.leaf(word)
        elif word.lower() == "solve":
            node = self.solve()
        else:
            args = [self.value()]
            while self.take(","):
                args.append(self.value())
            self.expect(")")
            node = self.function(word.lower(), args)
        if self.take("^"):
            node = self.function("pow", [node, self.signed()])
        elif re.fullmatch(EXPONENT, self.tokens[-1]):
            digits = self.tokens.pop().translate(LOWERED)
            node = self.function("pow", [node, self.leaf(digits)])
        for _ in range(negations):
            node = self.logic.choose(node, self.logic.false, self.logic.true)
        return self.graph.add([(node, sign)])

    def solve(self) -> Node:
        """The rest of solve(LEFT = RIGHT, s, LO, HI). The name s is bound in the equation alone."""
        depth, place = 0, len(self.tokens) - 1
        while place > 0 and (depth or self.tokens[place] != ","):
            depth += (self.tokens[place] == "(") - (self.tokens[place] == ")")
            place -= 1
        spend(len(self.tokens) - place + len(self.names) / 10)
        if not place or not re.fullmatch(NAME, name := self.tokens[place - 1]):
            raise BadFile("a formula has a solve that does not name its unknown")
        outer, unknown = self.names, self.graph.unknown()
        self.names = outer | {name: unknown}
        left = self.sum()
        right = self.sum() if self.take("=", "==") else self.logic.false
        self.names, ends = outer, []
        self.expect(",")
        self.expect(name)
        for _ in range(2):
            self.expect(",")
            ends.append(self.value())
        self.expect(")")
        return self.graph.solve(self.graph.add([(left, 1), (right, -1)]), unknown, *ends)

    def leaf(self, word: str) -> Node:
        if re.match(r"-?\.?[0-9]", word):
            if not Decimal(word.lower().partition("e")[0]):
                return self.graph.constant(0)
            if not 0 < abs(float(word)) < np.inf:
                raise BadFile(f"the number {word:.40} is outside the range of float64")
            return self.graph.constant(Decimal(word))
        if word in self.names and re.fullmatch(NAME, word):
            return self.names[word]
        if word not in ("e", "pi", "Pi", "PI", "π"):
            raise BadFile(f"a formula has {word!r:.40} where a number or a variable should be")
        return self.e if word == "e" else self.graph.pi

    def function(self, name: str, args: list[Node]) -> Node:
        graph, name = self.graph, _INVERSE.sub("a", _ALIASES.get(name, name))
        if name == "heaviside" and len(args) == 1:
            args = [*args, graph.constant(fmpq(1, 2))]
        if name in _SHORTHANDS and len(args) == len({*re.findall(r"\b[xyz]\b", _SHORTHANDS[name])}):
            return parse(graph, _SHORTHANDS[name], dict(zip("xyz", args, strict=False)))
        if name == "where" and len(args) == 3:
            return self.logic.choose(*args)
        if name in ("and", "or") and len(args) > 1:
            return self.logic.join(name, args)
        if name == "log" and len(args) == 2:
            return parse(graph, "log(x)/log(b)", {"x": args[0], "b": args[1]})
        if name == "logsumexp" and len(args) > 1:
            return graph.call("log", graph.add((graph.call("exp", x), 1) for x in args))
        if name.startswith("bessel"):
            if len(args) != 2 or args[0].op != "const":
                raise BadFile(f"{name:.40} takes a rational order and one argument")
            return graph.call(name, args[1], numbers=args[0].numbers)
        if name == "bspline":
            if any(arg.op != "const" for arg in args[:-1]):
                raise BadFile("bspline takes rational numbers and one argument")
            return graph.call(name, args[-1], numbers=[arg.numbers[0] for arg in args[:-1]])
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
        if name in ("wave", "step", "xlogx", *remainders.FAMILIES):
            raise BadFile(f"a formula names the function {name}, which is for proofs alone")
        return graph.call(name, *args)

    def largest(self, args: list[Node]) -> Node:
        if not (half := len(args) // 2):
            return args[0]
        return self.graph.call("max", self.largest(args[:half]), self.largest(args[half:]))
