"""Compile sources among which is a function that cannot be traced."""

import math
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from netwright.compiler.algebra import signed_range
from netwright.compiler.request import Path, Request
from netwright.compiler.result import Compiled, EstimatedErrors
from netwright.compiler.sides import compile_sided, shifted
from netwright.compiler.surrogate.fit import LEAST_LEFT, MAX_AXES, fit
from netwright.compiler.surrogate.sampler import Sampler
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box
from netwright.formula.expr import Expr
from netwright.formula.extension import Extension, extend
from netwright.formula.parser import deep_recursion, parse_all
from netwright.formula.ranges import Ranges
from netwright.formula.sources import Untraceable, formula_texts, parts_of
from netwright.network.certificate import label
from netwright.rigor.interval import Interval

_ROUNDS = 4


@dataclass(frozen=True)
class Sampled:
    """`compiled` is proved against surrogates. Against the functions, `errors` is an estimate."""

    compiled: Compiled
    errors: EstimatedErrors
    texts: tuple[str, ...]
    clamped: list[str]
    singularities: list[str]


def compile_sampled(source: object, request: Request, path: Path) -> Sampled:
    """A network whose estimated bound is the surrogates' error plus what `path` proves.

    Parts of `source` that are formulas, or can be traced, are not sampled. Each surrogate is
    first moved to the request's side by its own error.
    """
    ranges, box = request.ranges, dict(request.ranges.box)
    extensions: list[Extension] = []
    parts: list[tuple[str, Expr | Sampler]] = []
    with deep_recursion(), np.errstate(all="ignore"):
        for part in parts_of(source):
            try:
                formulas = parse_all(formula_texts(part, list(box)), box)
            except Untraceable as refusal:
                parts.append((label(part), _sampler(part, box, refusal)))
            else:
                for formula in formulas:
                    extensions.append(extend(formula, ranges))
                    parts.append((formula.text, extensions[-1].root))
        tol, outputs, methods = _fitted(parts, request)
        texts, roots, errors = zip(*outputs, strict=True)
        if request.side:
            roots = tuple(shifted(f, request.side.sign * error) for _, f, error in outputs)
            errors = tuple(2 * error for error in errors)
        left = (tol - max(errors)) * (1 - 1e-9)
        # A looser tolerance gets a coarser surrogate, so advice counts on the least share left.
        share = min(left / tol, LEAST_LEFT)
        inner = replace(request.absolute(left), roots=list(roots), share=share)
        compiled = compile_sided(inner, path)
    bounds = zip(errors, compiled.error_bounds, strict=True)
    methods.append(f"the network is proved within {max(compiled.error_bounds):.2g} of that")
    totals = tuple(math.nextafter(a + b, math.inf) for a, b in bounds)
    clamped = [quote for each in extensions for quote in each.clamped]
    limits = [place for each in extensions for place in each.singularities]
    return Sampled(compiled, EstimatedErrors(totals, "; ".join(methods)), texts, clamped, limits)


def _fitted(
    parts: list[tuple[str, Expr | Sampler]], request: Request
) -> tuple[float, list[tuple[str, Expr, float]], list[str]]:
    """An absolute tolerance inside the band; each output's name, root and error; and the methods.

    A relative band's narrowest place is guessed from samples, and then checked on the surrogates.
    """
    tol, ranges = request.tol, request.ranges
    if request.rtol:
        tol += 0.6 * request.rtol * min(_least_seen(part, ranges) for _, part in parts)
    for _ in range(_ROUNDS):
        if not tol > 0:
            break
        outputs, methods = [], []
        for name, part in parts:
            if isinstance(part, Expr):
                outputs.append((name, part, 0.0))
                continue
            share = float(request.reach)
            surrogate = fit(part, tol * share, share)
            outputs += zip(repeat(name), surrogate.roots, surrogate.errors, strict=False)
            methods.append(f"{name}: {surrogate.method}")
        if tol <= request.tol:
            return tol, outputs, methods
        spans = (signed_range(root, ranges).widen(error) for _, root, error in outputs)
        narrowest = min(float(request.allowed(span).lo) for span in spans)
        if tol <= narrowest:
            return tol, outputs, methods
        tol = max(request.tol, 0.8 * narrowest)
    raise UnreachableError(
        "the function is zero on the box, or its samples do not keep it clear of zero, and there "
        "`rtol` allows no error at all; add `tol` to allow tol + rtol*|f|, or shrink the box"
    )


def _least_seen(part: Expr | Sampler, ranges: Ranges) -> float:
    """The least magnitude among some samples; 0 if they change sign."""
    if isinstance(part, Expr):
        values = ranges.samples(part)[:, None]
    else:
        values = part(ranges.points[[name in part.names for name in ranges.box]].T)
    return float(Interval(values.min(axis=0), values.max(axis=0)).clearance.min())


def _sampler(function: object, box: Box, refusal: Untraceable) -> Sampler:
    assert callable(function)
    sampler = Sampler(function, box)
    if len(sampler.names) > MAX_AXES:
        raise InputError(
            f"a function of {len(sampler.names)} variables is not sampled (the limit is "
            f"{MAX_AXES}), and netwright {refusal}"
        ) from None
    return sampler
