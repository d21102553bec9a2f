"""Networks that stay on one side of their formulas.

A network within e of f + c, where e <= c, lies between f and f + c + e. So the shift goes into the
formula, and the ordinary proof covers it along with the rounding of the bias that stores it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from netwright.compiler.result import Compiled
from netwright.compiler.search import Request
from netwright.errors import NetwrightError, UnreachableError
from netwright.formula.expr import ONE, Expr, add
from netwright.formula.interval import float_bounds
from netwright.network.certificate import Side

Builder = Callable[[Request], Compiled]
_ROOMY = 16  # an output that uses less than this part of its shift gets a smaller one


def shifted(root: Expr, amount: float) -> Expr:
    return add([(root, 1), (ONE, Fraction(amount))]) if amount else root


def compile_sided(request: Request, side: Side | None, build: Builder) -> Compiled:
    """As `build(request)`, with every output proved to stay on `side` of its root."""
    if side is None:
        return build(request)
    half = float_bounds(Fraction(request.tol) / 2)[0]

    def attempt(shifts: Sequence[float]) -> Compiled:
        roots = [shifted(f, side.sign * c) for f, c in zip(request.roots, shifts, strict=True)]
        return build(replace(request, roots=roots, tol=half))

    shifts = [half] * len(request.roots)
    try:
        best = attempt(shifts)
    except UnreachableError as error:
        raise UnreachableError(
            f"--side leaves half the tolerance each way, so double each tolerance here: {error}"
        ) from None
    errors = best.error_bounds
    with suppress(NetwrightError):
        for _ in range(3):
            trial = [2 * error if _ROOMY * error < half else half for error in errors]
            if trial == shifts:
                break
            closer = attempt(trial)
            errors = closer.error_bounds
            if all(e <= c for e, c in zip(errors, trial, strict=True)):
                if closer.units <= best.units:
                    best, shifts = closer, trial
                break
    pairs = zip(shifts, best.error_bounds, strict=True)
    bounds = tuple(float_bounds(Fraction(c) + Fraction(e))[1] for c, e in pairs)
    return replace(best, error_bounds=bounds)
