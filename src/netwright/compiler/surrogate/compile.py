"""Compile sources among which is a function that cannot be traced."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netwright.arguments import check_count
from netwright.arrays import Floats
from netwright.compiler.algebra import signed_range
from netwright.compiler.request import Path, Request
from netwright.compiler.result import Compiled, EstimatedErrors
from netwright.compiler.sides import compile_sided, shifted
from netwright.compiler.surrogate.fit import LEAST_LEFT, MAX_AXES, fit
from netwright.compiler.surrogate.sampler import Sampler
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box
from netwright.formula.expr import Expr
from netwright.formula.extension.extend import Extension, extend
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


def compile_sampled(source: object, request: Request, path: Path, count: int) -> Sampled:
    """A network whose estimated bound is the surrogates' error plus what `path` proves.

    Parts of `source` that are formulas, or can be traced, are not sampled. Each surrogate is
    first moved to the request's side by its own error. The user gave `count` tolerances.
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
        # One call shows how many outputs a function has.
        sizes = [_seen(part, ranges, 1).size if count > 1 else 1 for _, part in parts]
        check_count(count, sum(sizes))
        given = request.proportions or [request.tol] * sum(sizes)
        groups = np.split(np.array(given), np.cumsum(sizes[:-1], dtype=int))
        try:
            fits = [_fitted(*each, request) for each in zip(parts, groups, strict=True)]
        except InputError as error:
            if not ranges.conditions:
                raise
            raise InputError(
                f"a function that has no formula is sampled outside `where` too, and {error}; "
                "extend it to the whole box, or write it as a formula"
            ) from error
        tols = [tol for fitted in fits for tol in fitted.tols]
        outputs = [output for fitted in fits for output in fitted.outputs]
        methods = [fitted.method for fitted in fits if fitted.method]
        texts, roots, errors = zip(*outputs, strict=True)
        if request.side:
            roots = tuple(shifted(f, request.side.sign * error) for _, f, error in outputs)
            errors = tuple(2 * error for error in errors)
        left = [(tol - error) * (1 - 1e-9) for tol, error in zip(tols, errors, strict=True)]
        # A looser tolerance gets a coarser surrogate, so advice counts on the least share left.
        share = min(min(left) / min(tols), LEAST_LEFT)
        inner = replace(request.absolute(*left), roots=list(roots), share=share)
        compiled = compile_sided(inner, path)
    bounds = zip(errors, compiled.error_bounds, strict=True)
    methods.append(f"the network is proved within {max(compiled.error_bounds):.2g} of that")
    totals = tuple(math.nextafter(a + b, math.inf) for a, b in bounds)
    clamped = [quote for each in extensions for quote in each.clamped]
    limits = [place for each in extensions for place in each.singularities]
    return Sampled(compiled, EstimatedErrors(totals, "; ".join(methods)), texts, clamped, limits)


class _Fitted(NamedTuple):
    """For each output of a part: a tolerance inside the band; its name, root and error."""

    tols: list[float]
    outputs: list[tuple[str, Expr, float]]
    method: str


def _fitted(named: tuple[str, Expr | Sampler], given: Floats, request: Request) -> _Fitted:
    """`given` has the absolute tolerance of each of the part's outputs, or one for all.

    A relative band's narrowest place is guessed from samples, and then checked on the surrogate.
    """
    (name, part), ranges, tols = named, request.ranges, given
    if request.rtol:
        values = _seen(part, ranges)
        tols = given + 0.6 * request.rtol * Interval(values.min(0), values.max(0)).clearance
    for _ in range(_ROUNDS):
        if not (tols > 0).all():
            break
        if isinstance(part, Expr):
            outputs, method = [(name, part, 0.0)], ""
        else:
            surrogate = fit(part, float(tols.min() * request.reach), float(request.reach))
            pairs = zip(surrogate.roots, surrogate.errors, strict=True)
            outputs, method = [(name, *pair) for pair in pairs], f"{name}: {surrogate.method}"
        narrowest = given
        if request.rtol:
            spans = [signed_range(root, ranges).widen(error)[None] for _, root, error in outputs]
            narrowest = (abs(Interval.concatenate(spans)) * request.rtol + Interval(given)).lo
        if (tols <= np.maximum(narrowest, given)).all():
            return _Fitted(np.broadcast_to(tols, len(outputs)).tolist(), outputs, method)
        tols = np.maximum(given, 0.8 * narrowest)
    raise UnreachableError(
        "the function is zero on the box, or its samples do not keep it clear of zero, and there "
        "`rtol` allows no error at all; add `tol` to allow tol + rtol*|f|, or shrink the box"
    )


def _seen(part: Expr | Sampler, ranges: Ranges, count: int | None = None) -> Floats:
    """Values (points, outputs) at the first so many sample points."""
    if isinstance(part, Expr):
        return ranges.samples(part)[:count, None]
    return part(ranges.points[[name in part.names for name in ranges.box], :count].T)


def _sampler(function: object, box: Box, refusal: Untraceable) -> Sampler:
    assert callable(function)
    sampler = Sampler(function, box)
    if len(sampler.names) > MAX_AXES:
        raise InputError(
            f"a function of {len(sampler.names)} variables is not sampled (the limit is "
            f"{MAX_AXES}), and netwright {refusal}"
        ) from None
    return sampler
