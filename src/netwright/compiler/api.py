"""`netwright.compile`: check the request, choose a path, and attach the certificate."""

import math
import numbers
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netwright.compiler.search import Request, search
from netwright.errors import InputError
from netwright.formula.box import make_box
from netwright.formula.definedness import check_defined
from netwright.formula.formula import parse_all
from netwright.formula.parser import deep_recursion
from netwright.formula.ranges import Ranges
from netwright.formula.sources import formula_texts
from netwright.network.certificate import Certificate, Evidence
from netwright.network.network import Network


def compile(
    formula: object,
    domain: Mapping[Any, Any],
    tol: float,
    *,
    dtype: DTypeLike = "float64",
    depth: int | None = None,
) -> Network:
    """Build a ReLU network that is proved to stay within `tol` of `formula` on a box.

    Parameters
    ----------
    formula
        Text, a SymPy expression, or a function written with NumPy ufuncs. A list of them gives
        one network with an output for each.
    domain
        Each variable's (lo, hi), in the order of the network's inputs.
    tol
        The largest absolute error allowed in any output.
    dtype
        "float64" or "float32". The bound covers the rounding of weights and of evaluation.
    depth
        The most hidden layers allowed. With 1, a formula of one variable gets the fewest linear
        pieces possible.

    Raises
    ------
    InputError
        If the request is malformed, or the formula is undefined somewhere on the box.
    UnreachableError
        If no network is found that meets it; the message says what can be met.
    UndecidedError
        If the formula can be proved neither defined nor undefined.
    """
    box = make_box(domain)
    kind = _checked_dtype(dtype)
    if isinstance(tol, bool) or not isinstance(tol, numbers.Real) or not 0 < float(tol) < math.inf:
        raise InputError(f"the tolerance must be a positive, finite number, not {tol!r:.40}")
    if depth is not None and (not isinstance(depth, numbers.Integral) or depth < 1):
        raise InputError(f"the depth must be a whole number from 1 up, not {depth!r:.40}")
    formulas = parse_all(formula_texts(formula, list(box)), box)
    roots = [each.root for each in formulas]
    ranges = Ranges(box)
    with deep_recursion(), np.errstate(all="ignore"):
        clamped = [quote for each in formulas for quote in check_defined(each, ranges)]
        compiled = search(Request(roots, ranges, float(tol), kind, depth))
    certificate = Certificate(
        formulas=tuple(each.text for each in formulas),
        domain=box,
        error_bounds=compiled.error_bounds,
        evidence=Evidence.PROVED,
        clamped=tuple(dict.fromkeys(clamped)),
        unit_bounds=compiled.unit_bounds,
    )
    return Network(compiled.layers, certificate=certificate)


def _checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError, ValueError):
        if (kind := np.dtype(dtype)) in (np.float64, np.float32):
            return kind
    raise InputError(f"the dtype must be float64 or float32, not {dtype!r:.40}")
