"""Networks that stay on one side of their formulas.

A network within e of f + c, where e <= c, lies between f and f + c + e. So the shift goes into the
formula, and the ordinary proof covers it along with the rounding of the bias that stores it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from netwright.compiler.request import Path, Request
from netwright.compiler.result import Compiled
from netwright.errors import NetwrightError
from netwright.formula.expr import ONE, Expr, add
from netwright.rigor.interval import float_bounds

_ROOMY = 16  # an output that uses less than this part of its shift gets a smaller one


def shifted(root: Expr, amount: float) -> Expr:
    return add([(root, 1), (ONE, Fraction(amount))]) if amount else root


def compile_sided(request: Request, path: Path) -> Compiled:
    """As `path(request)`, with every output proved to stay on the request's side of its root."""
    if (side := request.side) is None:
        return path(request)
    # A tolerance far above the formula's size must not shift it out of the dtype's range.
    most = max(request.largest, float(np.finfo(request.dtype).max) * 2.0**-16)
    halves = [min(float_bounds(Fraction(tol) / 2)[0], most) for tol in request.tols]

    def build_shifted(shifts: Sequence[float]) -> Compiled:
        roots = [shifted(f, side.sign * c) for f, c in zip(request.roots, shifts, strict=True)]
        centred = replace(request, roots=roots, side=None, share=request.share / 2)
        return path(centred.with_tols(halves))

    shifts = halves
    best = build_shifted(shifts)
    errors = best.error_bounds
    with suppress(NetwrightError):
        for _ in range(3):
            trial = [2 * e if _ROOMY * e < c else c for e, c in zip(errors, halves, strict=True)]
            if trial == shifts:
                break
            closer = build_shifted(trial)
            errors = closer.error_bounds
            if all(e <= c for e, c in zip(errors, trial, strict=True)):
                if closer.units <= best.units:
                    best, shifts = closer, trial
                break
    pairs = zip(shifts, best.error_bounds, strict=True)
    bounds = tuple(float_bounds(Fraction(c) + Fraction(e))[1] for c, e in pairs)
    offsets = [str(Fraction(side.sign * c)) for c in shifts]
    return replace(
        best, error_bounds=bounds, proof=best.proof and best.proof.updated(offsets=offsets)
    )
