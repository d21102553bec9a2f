"""Whatever a user may pass as a formula, turned into the text that goes in the certificate."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from netwright.errors import InputError
from netwright.formula.implicit import bracketed_root
from netwright.formula.tracer import TRACE, Untraceable
from netwright.formula.tracing import trace, traced_root
from netwright.formula.writing import check_written, is_number, number

__all__ = ["Untraceable", "condition_texts", "formula_texts", "parts_of", "root"]

_MAX_LIST_NESTING = 32


def formula_texts(source: object, names: Sequence[str]) -> list[str]:
    """One formula text for each output of `source`, whose variables are `names`.

    A source is a string, a SymPy expression or matrix, a function written with NumPy ufuncs, a
    number, or a list or tuple of these. Matrices and arrays are read row by row. Strings pass
    through unread. A function that cannot be followed raises `Untraceable`.
    """
    texts, written = [], 0
    for part in parts_of(source):
        if isinstance(part, str):
            texts.append(str(part))
            continue
        for text in _write(part, names):
            check_written(written := written + len(text))
            texts.append(text)
    if not texts:
        raise InputError("there is no formula; give at least one")
    return texts


def condition_texts(source: object, names: Sequence[str]) -> list[str]:
    """One text for each condition of `source`, for `parse_condition` to read.

    A source is a string, a SymPy relational, a function such as `lambda p1, p2: p1 >= p2`, or a
    list or tuple of these. None is no condition.
    """
    texts = []
    for part in () if source is None else parts_of(source):
        if not (isinstance(part, str) or callable(part) or _packages(part) & {"sympy", "pyomo"}):
            raise InputError(
                'a condition is a string such as "p1 >= p2", a SymPy inequality, a function that '
                f"compares its arguments, or a list of these, not {type(part).__name__}"
            )
        try:
            texts += formula_texts(part, names)
        except Untraceable as refusal:  # which a caller would answer by sampling the formula
            raise InputError(f"a condition must be a formula, and netwright {refusal}") from None
    return texts


def root(function: Callable[[Any], Any], lo: Any, hi: Any) -> Any:
    """The s between `lo` and `hi` at which `function(s)` is 0.

    Inside a function that is compiled, and with SymPy symbols, this is the formula
    `solve(function(s) = 0, s, lo, hi)`, whose root is proved to exist and to be unique. On numbers
    and arrays it is the root in float64, or NaN where the signs at the ends agree.

    Parameters
    ----------
    function
        Of one argument. It may use the variables of the function around it.
    lo, hi
        The ends of the range, at which `function` must have opposite signs.
    """
    if (state := TRACE.get(None)) is not None:
        return traced_root(state, function, lo, hi)
    is_symbolic = "sympy" in _packages(lo) | _packages(hi)
    with np.errstate(all="ignore"):
        is_symbolic = is_symbolic or "sympy" in _packages(function((lo + hi) / 2))
    if is_symbolic:
        from netwright.formula.from_sympy import sympy_root  # SymPy is optional, and slow to load

        return sympy_root(function, lo, hi)
    return bracketed_root(function, lo, hi)


def _packages(value: object) -> set[str]:
    return {str(kind.__module__).partition(".")[0] for kind in type(value).__mro__}


def parts_of(source: object, levels: int = _MAX_LIST_NESTING) -> Iterator[object]:
    """The sources in nested lists."""
    if isinstance(source, np.ndarray):
        source = list(source.flat)
    if not isinstance(source, list | tuple):
        yield source
    elif not levels:
        raise InputError("the lists of formulas are nested too deeply; give one flat list")
    else:
        for item in source:
            yield from parts_of(item, levels - 1)


def _write(source: object, names: Sequence[str]) -> list[str]:
    packages = _packages(source)
    if "pyomo" in packages:
        raise InputError(
            "a Pyomo expression is not a formula; write it as text in plain variables, compile "
            "that, and put the network in the model with add_to_pyomo"
        )
    if "sympy" in packages:
        from netwright.formula.from_sympy import sympy_texts  # SymPy is optional, and slow to load

        return sympy_texts(source, names)
    if is_number(source):
        return [number(source).words]
    if callable(source):
        return trace(source, names)
    raise InputError(
        "a formula is a string, a SymPy expression, a function written with NumPy, a number, "
        f"or a list of these, not {type(source).__name__}"
    )
