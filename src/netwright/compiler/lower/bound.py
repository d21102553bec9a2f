"""`netwright.lower_bound`: check the request, and take the best of the arguments that apply."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, get_args

import numpy as np

from netwright.compiler.lower.mean import mean_bounds
from netwright.compiler.lower.result import LowerBound, Norm
from netwright.compiler.lower.sawtooth import sawtooth_bounds
from netwright.compiler.lower.target import Target, guards_of
from netwright.compiler.lower.uniform import uniform_bounds
from netwright.errors import InputError
from netwright.formula.box import Box, checked_tolerance, make_box
from netwright.formula.definedness import check_defined
from netwright.formula.expr import Expr
from netwright.formula.formula import parse_all
from netwright.formula.parser import deep_recursion
from netwright.formula.ranges import Ranges
from netwright.formula.sources import formula_texts
from netwright.network.certificate import Certificate


def lower_bound(
    formula: object, domain: Mapping[Any, Any], tol: float, *, norm: Norm = "sup"
) -> LowerBound:
    """Prove how many linear pieces, and so units, any ReLU network within `tol` must have.

    The effort is fixed, so a bound can be weak, but never wrong. The weakest is one piece.

    Parameters
    ----------
    formula, domain
        As for `compile`.
    tol
        The error allowed in each output.
    norm
        "sup" for the largest error; "l2" for the root mean square or "l1" for the mean absolute
        error, under the uniform probability measure on the box.

    Raises
    ------
    InputError
        If the request is malformed, or the formula is undefined somewhere on the box.
    UndecidedError
        If the formula can be proved neither defined nor undefined.
    """
    box = make_box(domain)
    tol = checked_tolerance(tol)
    if norm not in get_args(Norm):
        raise InputError(f"the norm must be sup, l2 or l1, not {norm!r:.40}")
    formulas = parse_all(formula_texts(formula, list(box)), box)
    ranges = Ranges(box)
    with deep_recursion():
        clamped = [each.root for each in formulas if check_defined(each, ranges)]
    return _best([each.root for each in formulas], clamped, box, tol, norm)


def certified_bound(certificate: Certificate, tol: float) -> LowerBound:
    """The bound in the sup norm for what was just compiled, whose domain needs no second check.

    Running out of a resource gives the trivial bound, so that it never costs a finished network.
    """
    box = dict(certificate.domain)
    with suppress(ArithmeticError, MemoryError, RecursionError, ValueError):
        roots = [each.root for each in parse_all(certificate.formulas, box)]
        return _best(roots, roots if certificate.clamped else [], box, tol, "sup")
    return _trivial(box, tol, "sup")


def _best(
    roots: Sequence[Expr], clamped: Sequence[Expr], box: Box, tol: float, norm: Norm
) -> LowerBound:
    with deep_recursion(), np.errstate(all="ignore"):
        # A certificate speaks only of points where every output is defined.
        guards = guards_of(clamped, box)
        targets = [Target(root, guards) for root in roots]
        bounds = [*sawtooth_bounds(targets, box, tol, norm)]
        if len(bounds) < len(targets) and norm == "sup":
            bounds += uniform_bounds(targets, box, tol)
        elif len(bounds) < len(targets):
            bounds += mean_bounds(targets, box, tol, norm)
    return max(bounds, key=lambda bound: bound.pieces, default=_trivial(box, tol, norm))


def _trivial(box: Box, tol: float, norm: Norm) -> LowerBound:
    start, end = zip(*box.values(), strict=True)
    return LowerBound(1, tol, norm, 0, (start, end))
