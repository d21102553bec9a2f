"""SymPy expressions as formula text. Importing this module imports SymPy."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from netwright.arguments import check_places
from netwright.errors import InputError
from netwright.formula import writing
from netwright.formula.spellings import text_names
from netwright.formula.writing import Binding, Text, call, number, product, quotient, total

_DIGITS = 40  # for constants that the grammar has no name for
# A refusal quotes this, with its comment.
_UNDEFINED = Text("sqrt(-1 # a Piecewise has no value here\n)")
_RELATIONS = {"StrictLessThan": "<", "LessThan": "<=", "Equality": "==", "Unequality": "!="}
_RELATIONS |= {"StrictGreaterThan": ">", "GreaterThan": ">="}

# By the name of SymPy's class. Every value in a formula is real wherever it is defined.
_RULES: dict[str, Callable[..., Text]] = {
    **{kind: partial(call, name) for kind, name in text_names(lambda names: names.sympy).items()},
    "Add": total,
    "fma": lambda a, b, c: total(product(a, b), c),
    "re": lambda x: x,
    "im": lambda x: product(Text("0"), x),
    "conjugate": lambda x: x,
    "UnevaluatedExpr": lambda x: x,
    "sinc": lambda x: quotient(call("sin", x), x),
    "beta": lambda a, b=None: writing.beta(a, b or a),
    "Not": writing.negation,
    "And": writing.all_of,
    "Or": writing.any_of,
    "ITE": partial(call, "where"),
    **{kind: partial(writing.comparison, relation) for kind, relation in _RELATIONS.items()},
}
_REMEDIES = {
    "ImaginaryUnit": "for a variable named I, use Symbol('I')",
    "LambertW": "formulas have only its principal branch, so write another with netwright.root",
    **dict.fromkeys(("floor", "ceiling", "Mod", "frac"), "write its pieces with Piecewise"),
    **dict.fromkeys(("Derivative", "Integral", "Sum", "Product", "Limit"), "call .doit() first"),
}


def sympy_texts(source: Any, names: Sequence[str]) -> list[str]:
    """The text of each entry of a SymPy expression, matrix or tuple."""
    known = frozenset(names)
    texts, length = [], 0
    for entry in _entries(source, names):
        if isinstance(entry, sympy.Equality):
            raise InputError(
                "SymPy's Equality is neither a formula nor a domain; give only the right-hand "
                "side, or an inequality"
            )
        unknowns = defaultdict[Any, str](writing.fresh_names("s", known).__next__)
        combine, unknown_of = partial(_combine, known, unknowns), partial(_unknown_of, known)
        texts.append(writing.write(entry, _parts, combine, known, unknown_of))
        writing.check_written(length := length + len(texts[-1]))
    return texts


def sympy_root(function: Callable[[Any], Any], lo: Any, hi: Any) -> Any:
    """The root of `function` between `lo` and `hi`, as an expression that `sympy_texts` reads."""
    unknown = sympy.Dummy("s", real=True)
    return sympy.Function("solve")(function(unknown), unknown, lo, hi)


def _is_solve(node: Any) -> bool:
    is_named = isinstance(node, AppliedUndef) and node.name == "solve"
    return is_named and len(node.args) == 4 and node.args[1].is_Symbol


def _name(symbol: Any) -> str:
    return str(symbol.name if type(symbol) is sympy.Symbol else symbol)


def _unknown_of(names: frozenset[str], node: Any) -> Any:
    """Any symbol without a range counts as an unknown, and is refused if nothing solves for it."""
    if _is_solve(node):
        if _name(node.args[1]) in names:
            raise InputError(f"the unknown {node.args[1]!s:.60} is an input; give it a new name")
        return node.args[1]
    return node if isinstance(node, sympy.Symbol) and _name(node) not in names else None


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
    if _kind(node) == "Piecewise":
        return [part for case in node.args for part in case.args if part is not sympy.nan]
    if _has_no_limit(node):
        return [side for side in node.args if not side.is_infinite]
    if _kind(node) == "LambertW" and node.args[1:]:
        raise _unsupported(node)
    if node.args and _kind(node) not in (*_RULES, "Mul", "Pow") and not _is_solve(node):
        raise _unsupported(node)
    if _is_solve(node) and isinstance(node.args[0], sympy.Equality):
        return [*node.args[0].args, *node.args[1:]]
    parts: Sequence[Any] = node.args
    return parts


def _has_no_limit(node: Any) -> bool:
    """Whether it compares with an infinity, as x < oo does."""
    return _kind(node) in _RELATIONS and any(side in (sympy.oo, -sympy.oo) for side in node.args)


def _kind(node: Any) -> str:
    """The name of a class of SymPy's own; a user's function may be called anything."""
    return type(node).__name__ if str(type(node).__module__).startswith("sympy.") else ""


def _combine(
    names: frozenset[str], unknowns: Mapping[Any, str], node: Any, done: Mapping[int, Text]
) -> Text:
    if isinstance(node, sympy.Symbol):
        return Text(_name(node) if _name(node) in names else unknowns[node])
    if not node.args:
        return _leaf(node, names)
    if _is_solve(node):
        *sides, unknown, lo, hi = (done[id(part)] for part in _parts(node))
        return writing.solve(reduce(writing.difference, sides), unknown, lo, hi)
    if _kind(node) == "Piecewise":
        return _piecewise(node, done)
    if _has_no_limit(node):
        return _leaf(node.func(*(side if side.is_infinite else 0 for side in node.args)), names)
    if _kind(node) == "Equality" and isinstance(node.lhs, sympy.im) and node.rhs == 0:
        return Text("1")  # as real_root asks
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


def _piecewise(node: Any, done: Mapping[int, Text]) -> Text:
    """The first case that holds gives the value.

    Where the cases fill one interval, the last is not tested, so that no branch between two cases
    is left without a value.
    """
    values = [_UNDEFINED if case.expr is sympy.nan else done[id(case.expr)] for case in node.args]
    tests, limits = [done[id(case.cond)] for case in node.args], _interval_of(node, done)
    rest = _UNDEFINED if limits is None else values[-1]
    for value, test in reversed(list(zip(values, tests, strict=True))):
        rest = value if test.words == "1" or value is rest else call("where", test, value, rest)
    return call("where", writing.all_of(*limits), rest, _UNDEFINED) if limits else rest


def _interval_of(node: Any, done: Mapping[int, Text]) -> list[Text] | None:
    """The limits of the interval that the cases fill, if they compare one quantity with numbers."""
    if node.args[-1].cond is sympy.true:
        return None
    either = sympy.Or(*(case.cond for case in node.args))
    pairs = [each.args for case in node.args for each in _comparisons(case.cond)]
    quantities = {side for pair in pairs for side in pair if not side.is_Number}
    if len(quantities) != 1 or not all(a.is_Number or b.is_Number for a, b in pairs):
        return None
    (quantity,) = quantities
    filled = either.xreplace({quantity: sympy.Dummy(real=True)}).as_set()
    if filled is sympy.S.UniversalSet:
        return []
    if not isinstance(filled, sympy.Interval):
        return None
    ends = (filled.start, ">", filled.left_open), (filled.end, "<", filled.right_open)
    return [
        writing.comparison(sign + "=" * (not is_open), done[id(quantity)], _leaf(end, frozenset()))
        for end, sign, is_open in ends
        if end.is_finite
    ]


def _comparisons(condition: Any) -> Iterator[Any]:
    if condition.is_Relational:
        yield condition
    else:
        for part in condition.args:
            yield from _comparisons(part)


def _power(base: Text, exponent: Text) -> Text:
    if exponent.words == "1/2":
        return call("sqrt", base)
    if exponent.words.isdigit():
        exponent = Text(exponent.words)
    return base if exponent.words == "1" else writing.power(base, exponent)


def _leaf(node: Any, names: frozenset[str]) -> Text:
    if node is sympy.true or node is sympy.false:
        return Text("1" if node else "0")
    if not isinstance(node, sympy.Expr):
        raise _unsupported(node)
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
