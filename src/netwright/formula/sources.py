"""Whatever a user may pass as a formula, turned into the text that goes in the certificate."""

from collections.abc import Iterator, Sequence

import numpy as np

from netwright.errors import InputError
from netwright.formula.tracing import Untraceable, trace
from netwright.formula.writing import check_written, is_number, number

__all__ = ["Untraceable", "formula_texts", "parts_of"]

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
    packages = {str(kind.__module__).partition(".")[0] for kind in type(source).__mro__}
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
