"""Compile sources among which is a function that cannot be traced."""

import math
from collections.abc import Callable

import numpy as np

from netwright.compiler.result import Compiled
from netwright.compiler.surrogate.fit import MAX_AXES, fit
from netwright.compiler.surrogate.sampler import Sampler
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box
from netwright.formula.definedness import check_defined
from netwright.formula.expr import Expr
from netwright.formula.formula import parse_all
from netwright.formula.parser import deep_recursion
from netwright.formula.ranges import Ranges
from netwright.formula.sources import Untraceable, formula_texts, parts_of
from netwright.network.certificate import Certificate, Evidence, label
from netwright.network.network import Network

Search = Callable[[list[Expr], Ranges, float], Compiled]


def compile_sampled(source: object, box: Box, tol: float, search: Search) -> Network:
    """A network whose estimated bound is the surrogates' error plus what `search` proves.

    Parts of `source` that are formulas, or can be traced, are not sampled.
    """
    ranges = Ranges(box)
    outputs: list[tuple[str, Expr, float]] = []
    clamped: list[str] = []
    methods: list[str] = []
    with deep_recursion(), np.errstate(all="ignore"):
        for part in parts_of(source):
            try:
                formulas = parse_all(formula_texts(part, list(box)), box)
            except Untraceable as refusal:
                surrogate = fit(_sampler(part, box, refusal), tol)
                names = [label(part)] * len(surrogate.roots)
                outputs += zip(names, surrogate.roots, surrogate.errors, strict=True)
                methods.append(f"{label(part)}: {surrogate.method}")
            else:
                clamped += [quote for each in formulas for quote in check_defined(each, ranges)]
                outputs += [(each.text, each.root, 0.0) for each in formulas]
        texts, roots, errors = zip(*outputs, strict=True)
        left = (tol - max(errors)) * (1 - 1e-9)
        try:
            compiled = search(list(roots), ranges, left)
        except UnreachableError as error:
            raise UnreachableError(
                f"sampling leaves the network {left / tol:.0%} of the tolerance, and {error}"
            ) from None
    bounds = zip(errors, compiled.error_bounds, strict=True)
    methods.append(f"the network is proved within {max(compiled.error_bounds):.2g} of that")
    certificate = Certificate(
        formulas=texts,
        domain=box,
        error_bounds=tuple(math.nextafter(a + b, math.inf) for a, b in bounds),
        evidence=Evidence.ESTIMATED,
        clamped=tuple(dict.fromkeys(clamped)),
        method="; ".join(methods),
        unit_bounds=compiled.unit_bounds,
    )
    return Network(compiled.layers, certificate=certificate)


def _sampler(function: object, box: Box, refusal: Untraceable) -> Sampler:
    assert callable(function)
    sampler = Sampler(function, box)
    if len(sampler.names) > MAX_AXES:
        raise InputError(
            f"a function of {len(sampler.names)} variables is not sampled (the limit is "
            f"{MAX_AXES}), and netwright {refusal}"
        ) from None
    return sampler
