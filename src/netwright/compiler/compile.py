"""`netwright.compile`: check the request, choose a path, and attach the certificate."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from netwright.arguments import whole_number
from netwright.compiler.band import checked_band
from netwright.compiler.options import Activation, Objective, check_activation, checked_dtype
from netwright.compiler.refusals import obstacle, refusal
from netwright.compiler.relative.compile import compile_relative
from netwright.compiler.result import Compiled, Unmet
from netwright.compiler.search import Request, search
from netwright.compiler.sides import Builder, compile_sided
from netwright.compiler.smooth.runtime import with_assumptions
from netwright.errors import InputError, UndecidedError, UnreachableError
from netwright.formula.box import make_box
from netwright.formula.definedness import check_defined
from netwright.formula.expr import Expr
from netwright.formula.formula import parse_all
from netwright.formula.parser import deep_recursion
from netwright.formula.ranges import Ranges
from netwright.formula.sources import Untraceable, formula_texts
from netwright.network.certificate import Certificate, Evidence
from netwright.network.network import Network


def compile(
    formula: object,
    domain: Mapping[Any, Any],
    tol: float | None = None,
    *,
    rtol: float | None = None,
    side: Literal["upper", "lower"] | None = None,
    activation: Activation = "relu",
    dtype: DTypeLike = "float64",
    depth: int | None = None,
    width: int | None = None,
    minimize: Objective = "units",
) -> Network:
    """Build a network that is proved to stay within `tol` of `formula` on a box.

    Parameters
    ----------
    formula
        Text, a SymPy expression, or a function written with NumPy ufuncs. A list of them gives
        one network with an output for each. Any other function of up to four variables is
        sampled, and the bound is then estimated, not proved.
    domain
        Each variable's (lo, hi), in the order of the network's inputs.
    tol
        The largest absolute error allowed in any output.
    rtol
        A relative error: output and formula f may differ by `tol` + `rtol`·|f| at each point.
        `tol` may then be left out, unless f has a zero on the box.
    side
        "upper" for a network that is never below the formula, "lower" for one never above it.
        All of the error allowed lies on that side.
    activation
        "relu", "tanh" or "sigmoid", for every hidden unit.
    dtype
        "float64" or "float32". The bound covers the rounding of weights and of evaluation.
    depth, width
        The most hidden layers, and the most units in one, that are allowed. At depth 1 a formula
        of one variable gets the fewest linear pieces possible.
    minimize
        "units", "switching" (the units that a MILP needs a binary for) or "depth".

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
    kind = checked_dtype(dtype)
    band = checked_band(tol, rtol, side)
    for name, limit in (("depth", depth), ("width", width)):
        if limit is not None:
            whole_number(limit, f"the {name}", 1)
    if minimize not in get_args(Objective):
        raise InputError(f"minimize must be units, switching or depth, not {minimize!r:.40}")

    smooth = _smooth_builder(activation, minimize)

    def build(roots: list[Expr], ranges: Ranges, allowed: float, share: float = 1.0) -> Compiled:
        request = Request(roots, ranges, allowed, kind, depth, width, minimize, share)
        return compile_sided(request, band.side, smooth or search)

    try:
        texts = formula_texts(formula, list(box))
    except Untraceable:
        texts = []
    if not texts:
        from netwright.compiler.surrogate.compile import compile_sampled

        try:
            return with_assumptions(compile_sampled(formula, box, band, build))
        except Unmet as failure:
            request = Request([], Ranges(box), band.tol, kind, depth, width, minimize)
            raise UnreachableError(refusal(failure, request, band, activation, None)) from None
    formulas = parse_all(texts, box)
    roots = [each.root for each in formulas]
    ranges = Ranges(box)
    with deep_recursion(), np.errstate(all="ignore"):
        clamped = [quote for each in formulas for quote in check_defined(each, ranges)]
        request = Request(roots, ranges, band.tol, kind, depth, width, minimize)
        try:
            if band.rtol:
                compiled, band = compile_relative(request, band, texts, smooth)
            else:
                compiled = build(roots, ranges, band.tol)
        except Unmet as failure:
            found = obstacle(request, band, activation)
            raise UnreachableError(refusal(failure, request, band, activation, found)) from None
        except UndecidedError:
            if not (found := obstacle(request, band, activation)):
                raise
            raise UnreachableError(refusal(Unmet(kind), request, band, activation, found)) from None
    certificate = Certificate(
        formulas=tuple(each.text for each in formulas),
        domain=box,
        error_bounds=compiled.error_bounds,
        evidence=Evidence.PROVED,
        clamped=tuple(dict.fromkeys(clamped)),
        side=band.side,
        rtol=band.rtol or None,
        atol=band.tol if band.rtol else 0.0,
        unit_bounds=compiled.unit_bounds,
    )
    network = Network(compiled.layers, certificate=certificate)
    return with_assumptions(network) if smooth else network


def _smooth_builder(activation: Activation, minimize: Objective) -> Builder | None:
    check_activation(activation)
    if activation == "relu":
        return None
    if minimize == "switching":
        raise InputError(f"{activation} units do not switch; minimize units or depth instead")
    from netwright.compiler.smooth.compile import compile_smooth

    return lambda request: compile_smooth(request, activation)
