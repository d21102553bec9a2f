"""SymPy expressions as formula text. Importing this module imports SymPy."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import sympy

from netwright.arguments import check_places
from netwright.errors import InputError
from netwright.formula import writing
from netwright.formula.spellings import text_names
from netwright.formula.writing import Binding, Text, call, number, product, quotient, total

_DIGITS = 40  # for constants that the grammar has no name for

# By the name of SymPy's class. Every value in a formula is real wherever it is defined.
_RULES: dict[str, Callable[..., Text]] = {
    **{kind: partial(call, name) for kind, name in text_names(lambda names: names.sympy).items()},
    "Add": total,
    "fma": lambda a, b, c: total(product(a, b), c),
    "re": lambda x: x,
    "im": lambda x: product(Text("0"), x),
    "conjugate": lambda x: x,
    "UnevaluatedExpr": lambda x: x,
}
_REMEDIES = {
    "Piecewise": "write it with Max, Min and Abs",
    "Equality": "give only the right-hand side",
    "ImaginaryUnit": "for a variable named I, use Symbol('I')",
    "atan2": "where x > 0, write atan(y/x)",
    **dict.fromkeys(("Derivative", "Integral", "Sum", "Product", "Limit"), "call .doit() first"),
}


def sympy_texts(source: Any, names: Sequence[str]) -> list[str]:
    """The text of each entry of a SymPy expression, matrix or tuple."""
    known = frozenset(names)
    texts, length = [], 0
    for entry in _entries(source, names):
        texts.append(writing.write(entry, _parts, partial(_combine, known), known))
        writing.check_written(length := length + len(texts[-1]))
    return texts


def _entries(source: Any, names: Sequence[str]) -> Iterator[Any]:
    if isinstance(source, sympy.Lambda | sympy.FunctionClass):
        order = [str(v) for v in source.variables] if isinstance(source, sympy.Lambda) else []
        if not (order and set(order) <= set(names)):
            check_places(order, names, "the argument", "name the arguments after the variables")
            order = list(names)
        if len(order) not in source.nargs:
            raise InputError(
                f"the SymPy function does not take the box's {len(order)} variable(s); "
                "give it one argument for each"
            )
        source = source(*map(sympy.Symbol, order))
    if isinstance(source, sympy.MatrixBase | sympy.Tuple | sympy.NDimArray):
        for item in source:
            yield from _entries(item, names)
    elif isinstance(source, sympy.Basic):
        yield source.as_expr() if source.is_Poly else source
    else:
        raise _unsupported(source)


def _parts(node: Any) -> Sequence[Any]:
    if node.args and _kind(node) not in (*_RULES, "Mul", "Pow"):
        raise _unsupported(node)
    parts: Sequence[Any] = node.args
    return parts


def _kind(node: Any) -> str:
    """The name of a class of SymPy's own; a user's function may be called anything."""
    return type(node).__name__ if str(type(node).__module__).startswith("sympy.") else ""


def _combine(names: frozenset[str], node: Any, done: Mapping[int, Text]) -> Text:
    if not node.args:
        return _leaf(node, names)
    if node.is_Mul or node.is_Pow:
        above, below = [], []
        for factor in node.args if node.is_Mul else [node]:
            # A power that is a named step, or a root, is taken as it is.
            if not factor.is_Pow or (
                factor is not node and done[id(factor)].binding == Binding.ATOM
            ):
                above.append(done[id(factor)])
                continue
            base, exponent = (done[id(arg)] for arg in factor.args)
            if factor.args[1].is_Number and factor.args[1].is_negative:
                below.append(_power(base, writing.negative(exponent)))
            else:
                above.append(_power(base, exponent))
        negated = bool(above) and above[0].words == "-1"
        result = reduce(quotient, below, product(*above[negated:]))
        return writing.negative(result) if negated else result
    return _RULES[_kind(node)](*(done[id(arg)] for arg in node.args))


def _power(base: Text, exponent: Text) -> Text:
    if exponent.words == "1/2":
        return call("sqrt", base)
    if exponent.words.isdigit():
        exponent = Text(exponent.words)
    return base if exponent.words == "1" else writing.power(base, exponent)


def _leaf(node: Any, names: frozenset[str]) -> Text:
    if isinstance(node, sympy.Symbol):
        name = node.name if type(node) is sympy.Symbol else str(node)
        if name not in names:  # the parser would take a stray e or pi for the constant
            raise InputError(f"the variable {name[:60]} has no range; give it one in `domain`")
        return Text(name)
    if node is sympy.pi:
        return writing.pi(names)
    if node is sympy.E:
        return Text("exp(1)")
    if node is sympy.GoldenRatio:
        return Text("(1 + sqrt(5))/2", Binding.PRODUCT)
    if node.is_NumberSymbol:
        node = node.evalf(_DIGITS)
    if node.is_Rational:
        return number(Fraction(int(node.p), int(node.q)))
    if node.is_Float:
        if node and not sys.float_info.min <= abs(node) <= sys.float_info.max:
            raise InputError(f"the number {node!s:.30} is outside the range of float64; rescale it")
        if node.num == float(node):
            return number(float(node))
        return Text(str(node), Binding.PRODUCT if node < 0 else Binding.ATOM)
    raise _unsupported(node)


def _unsupported(node: Any) -> InputError:
    kind = type(node).__name__
    remedy = _REMEDIES.get(kind, "rewrite it with finite real numbers and elementary functions")
    return InputError(f"a formula cannot hold SymPy's {kind}; {remedy}")
