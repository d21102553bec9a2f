"""`netwright.compile`: check the request, choose a path, and have the checker judge the result."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from netwright.arguments import check_count, listed_tolerances
from netwright.arrays import Floats
from netwright.checker.claim import Claim, check_claim
from netwright.checker.intervals import Interval
from netwright.checker.untrusted import BadFile, Rejected
from netwright.compiler.extensions import check_jumps, with_extensions
from netwright.compiler.refusals import advisable, obstacle, refusal
from netwright.compiler.relative.compile import compile_relative
from netwright.compiler.request import (
    Activation,
    Objective,
    Path,
    Request,
    checked_request,
)
from netwright.compiler.result import Compiled, EstimatedErrors, Unmet
from netwright.compiler.search import search
from netwright.compiler.sides import compile_sided
from netwright.compiler.smooth.runtime import with_assumptions
from netwright.errors import UndecidedError, UnreachableError
from netwright.formula.extension.extend import extend
from netwright.formula.parser import deep_recursion, output_names, parse_all
from netwright.formula.sources import Untraceable, formula_texts
from netwright.network.certificate import Certificate, Evidence
from netwright.network.network import Network
from netwright.progress import silent

# The share by which claims are wider than what was shown, so that a checker which rounds otherwise
# accepts them too.
_ROOM = 2.0**-24
_NOTABLE = 0.1  # if compiling fails, a jump that takes this share of the tolerance is blamed


def compile(
    formula: object,
    domain: Mapping[Any, Any],
    tol: float | Sequence[float] | None = None,
    *,
    where: object = (),
    rtol: float | None = None,
    side: Literal["upper", "lower"] | None = None,
    activation: Activation = "relu",
    dtype: DTypeLike = "float64",
    depth: int | None = None,
    width: int | None = None,
    minimize: Objective = "units",
    progress: Callable[[str], None] = silent,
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
        The largest absolute error allowed in any output, or a list with one for each output.
    where
        Conditions such as "p1 >= p2", as text, SymPy inequalities or functions. The formula need
        be defined, and the bound holds, only on the part of the box where all of them hold.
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
    progress
        Called with a few words before each step that may be slow.

    Raises
    ------
    InputError
        If the request is malformed, the domain is empty, or the formula is undefined on it.
    UnreachableError
        If no network is found that meets it; the message says what can be met.
    UndecidedError
        If the formula can be proved neither defined nor undefined.
    """
    request = checked_request(
        domain,
        tol,
        where=where,
        rtol=rtol,
        side=side,
        activation=activation,
        dtype=dtype,
        depth=depth,
        width=width,
        minimize=minimize,
    )
    request = replace(request, progress=progress)
    progress("reading the formulas")
    try:
        texts = formula_texts(formula, list(request.ranges.box))
    except Untraceable:
        texts = []
    count = len(listed_tolerances(tol))
    if texts:
        check_count(count, len(texts))
    network = _from_formulas(texts, request) if texts else _from_samples(formula, request, count)
    return network if activation == "relu" else with_assumptions(network)


def _absolute_path(request: Request) -> Path:
    if request.activation == "relu":
        return search
    from netwright.compiler.smooth.compile import compile_smooth

    return compile_smooth


def _from_formulas(texts: list[str], request: Request) -> Network:
    formulas = parse_all(texts, request.ranges.whole)
    output_names(texts)  # refuses before the work is done
    reduction = compile_relative if request.rtol else compile_sided
    with deep_recursion(), np.errstate(all="ignore"):
        extensions = [extend(f, request.ranges, is_relative=bool(request.rtol)) for f in formulas]
        request = replace(request, roots=[each.root for each in extensions], texts=tuple(texts))
        request = replace(request, advisable=partial(advisable, request))
        check_jumps(extensions, request)
        request.progress("planning the network")
        try:
            compiled = reduction(request, _absolute_path(request))
        except Unmet as failure:
            check_jumps(extensions, request, _NOTABLE)
            raise refusal(failure, request, obstacle(request)) from None
        except UndecidedError:
            if not (found := obstacle(request)):
                raise
            raise refusal(Unmet(request.dtype), request, found) from None
        compiled = with_extensions(compiled, extensions, request)
        clamped = [quote for each in extensions for quote in each.clamped]
        limits = [place for each in extensions for place in each.singularities]
        compiled = _checked(compiled, request, bool(clamped), bool(limits))
        return _certified(compiled, request, texts, clamped, singularities=limits)


def _checked(compiled: Compiled, request: Request, is_clamped: bool, has_limits: bool) -> Compiled:
    """Layers that come with a proof, with the bounds that the checker finds in place of theirs."""
    if compiled.proof is None:
        return compiled
    limits = [math.inf] * len(request.texts) if request.rtol else request.tols
    claim = Claim(
        formulas=request.texts,
        box=dict(request.ranges.whole),
        where=request.where,
        error_bounds=limits,
        is_conditional=is_clamped,
        has_limits=has_limits,
        side=request.side.sign if request.side else 0,
        band=(_atols(compiled, request), request.rtol) if request.rtol else None,
    )
    layers = [(layer.weight, layer.bias) for layer in compiled.layers]
    request.progress(f"checking the proof of {compiled.units:,} units")
    try:
        shown = check_claim(layers, claim, compiled.proof.text)
    except Rejected as failure:
        raise UndecidedError(
            f"the checker rejects the network that was built: {failure}; please report this bug"
        ) from None
    except BadFile as failure:
        raise UnreachableError(
            f"the network cannot be checked: {failure}; raise the tolerance or split the formula"
        ) from None
    errors = tuple(map(min, (float(each.magnitude) * (1 + _ROOM) for each in shown.errors), limits))
    return replace(
        compiled, error_bounds=errors, unit_bounds=tuple(map(_widened, shown.unit_bounds))
    )


def _atols(compiled: Compiled, request: Request) -> tuple[float, ...]:
    """The absolute part of each output's relative claim."""
    tols = request.proportions or [request.tol] * len(compiled.error_bounds)
    return tuple(max(tol, compiled.atol) for tol in tols)


def _widened(bounds: Interval) -> Floats:
    """Unit bounds (units, 2) with some room, but not so that a unit would seem to switch."""
    lo, hi = bounds.lo - _ROOM * bounds.magnitude, bounds.hi + _ROOM * bounds.magnitude
    return np.column_stack(
        [np.where(bounds.lo >= 0, lo.clip(0), lo), np.where(bounds.hi <= 0, hi.clip(None, 0), hi)]
    )


def _from_samples(source: object, request: Request, count: int) -> Network:
    from netwright.compiler.surrogate.compile import compile_sampled

    request.progress("sampling the function")
    try:
        sampled = compile_sampled(source, request, _absolute_path(request), count)
    except Unmet as failure:
        raise refusal(failure, request, None) from None
    return _certified(
        sampled.compiled,
        request,
        sampled.texts,
        sampled.clamped,
        sampled.errors,
        sampled.singularities,
    )


def _certified(
    compiled: Compiled,
    request: Request,
    texts: Sequence[str],
    clamped: Sequence[str],
    estimate: EstimatedErrors | None = None,
    singularities: Sequence[str] = (),
) -> Network:
    """With an `estimate`, `compiled` is proved only against surrogates of what `texts` name."""
    certificate = Certificate(
        formulas=tuple(texts),
        domain=request.ranges.whole,
        where=request.where,
        error_bounds=estimate.errors if estimate else compiled.error_bounds,
        evidence=Evidence.ESTIMATED if estimate else Evidence.PROVED,
        method=estimate.method if estimate else "",
        clamped=tuple(dict.fromkeys(clamped)),
        singularities=tuple(dict.fromkeys(singularities)),
        side=request.side,
        rtol=request.rtol or None,
        atol=_atols(compiled, request) if request.rtol else 0.0,
        unit_bounds=compiled.unit_bounds,
        proof=compiled.proof.text if compiled.proof and not estimate else None,
    )
    return Network(compiled.layers, certificate=certificate, outputs=output_names(texts))
