"""Functions with bounded derivatives of order k, in about ε^(-d/k) units."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from flint import fmpq_mat

from netwright.arguments import checked_tolerance, positive_number, whole_number
from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import Circuit
from netwright.circuit.assembly import Assembly, assemble
from netwright.constructions.classic import refusing_overflow
from netwright.constructions.sobolev_cells import Axis, Index, Ledger, blend, cut_box
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box, make_box
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import enclose, expand
from netwright.formula.expr import Expr, variable
from netwright.formula.parser import Formula, deep_recursion
from netwright.formula.ranges import Ranges
from netwright.formula.sources import Untraceable, formula_texts
from netwright.network.certificate import Certificate, Evidence, label
from netwright.network.network import Network
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import round_up

_MAX_VARIABLES, _MAX_ORDER = 6, 12


@refusing_overflow()
def sobolev(
    function: object,
    domain: Mapping[Any, Any],
    tol: float,
    *,
    order: int,
    bound: float,
    derivatives: bool = False,
    accuracy: float | None = None,
) -> Network:
    """Approximate f by its Taylor polynomials of degree `order` - 1 on a partition of unity.

    The error is proved to be at most `tol`, given that f's partial derivatives below `order` are
    continuous and those of that order are at most `bound` in size throughout the box. The
    certificate lists that among its assumptions. With cells that reach rᵢ from their centres, the
    remainder is at most bound·(Σrᵢ)^order/order!, so d variables take O(tol^(-d/order)) cells.

    Parameters
    ----------
    function
        One formula, or a function that can be traced. With `derivatives`, a Python function such
        that `function((1, 0), x, y)` is ∂f/∂x, and so on for every multi-index below `order`.
    accuracy
        With `derivatives`, how far each value may be from the true one; `tol`/1000 by default.
        This is a second assumption.

    References
    ----------
    Wu (2024), Deep Neural Networks, Theorem 6, after Yarotsky (2017).
    """
    box = make_box(domain)
    tol, bound = checked_tolerance(tol), positive_number(bound, "bound", or_zero=True)
    order = whole_number(order, "order", 1, _MAX_ORDER)
    if len(box) > _MAX_VARIABLES or not all(0 < hi - lo < math.inf for lo, hi in box.values()):
        raise InputError(f"give up to {_MAX_VARIABLES} variables, each with a range that has width")
    if accuracy is not None and not derivatives:
        raise InputError("accuracy describes supplied derivatives; pass derivatives=True with it")
    axes = cut_box(box, order, bound, tol)
    shape = [len(axis.centres) for axis in axes]
    centres = np.stack(np.meshgrid(*(a.centres for a in axes), indexing="ij"), -1)
    centres = centres.reshape(-1, len(axes))
    ranges = Ranges(box)
    assumptions = [
        f"on the box, every partial derivative of order {order} is at most {bound!r} in size, "
        "and those of lower orders are continuous"
    ]
    with deep_recursion(), np.errstate(all="ignore"):
        if derivatives:
            if not callable(function):
                raise InputError("with derivatives=True, give a function of (alpha, x, y, ...)")
            accuracy = tol / 1000 if accuracy is None else accuracy
            accuracy = positive_number(accuracy, "accuracy", or_zero=True)
            assumptions.append(f"the values and derivatives supplied are within {accuracy!r}")
            text, clamped = label(function), []
            taylor = from_user(function, centres, order, accuracy)
            (probed,) = from_user(function, ranges.points.T, 1, accuracy).values()
        else:
            formula = _formula(function, box)
            text, clamped = formula.text, list(check_defined(formula, ranges))
            taylor = from_formula(formula.root, list(box), centres, order)
            check_bound(taylor, centres, order, bound)
            probes = zip(ranges.variables, map(Interval, ranges.points), strict=True)
            probed = enclose(formula.root, dict(probes))

        coefficients: dict[Index, Floats] = {}
        misses: Floats = np.zeros(len(centres))
        for alpha in (alpha for alpha in taylor if sum(alpha) < order):
            scale = math.prod(Fraction(a.radius) ** p for a, p in zip(axes, alpha, strict=True))
            scaled = taylor[alpha] * Fraction(scale)
            coefficients[alpha] = scaled.middle.reshape(shape)
            misses = round_up(misses + (scaled - Interval(scaled.middle)).magnitude)
        reach = sum(Fraction(axis.radius) for axis in axes)
        remainder = Interval.of(Fraction(bound) * reach**order / math.factorial(order))
        ideal = round_up(float(remainder.hi) + float(misses.max()))
        if not ideal < 0.95 * tol:
            raise UnreachableError(
                f"the Taylor coefficients are known only to {misses.max():.2g}, which leaves no "
                f"room in a tolerance of {tol:g}; raise it, or supply more accurate derivatives"
            )
        assembly, error = _build(box, axes, coefficients, ideal, tol)
    certificate = Certificate(
        formulas=(text,),
        domain=box,
        error_bounds=(error,),
        evidence=Evidence.PROVED,
        clamped=tuple(clamped),
        assumptions=tuple(assumptions),
        unit_bounds=assembly.unit_bounds,
    )
    network = Network(assembly.layers(), certificate=certificate)
    gaps = (probed - Interval(network(ranges.points.T)[:, 0])).clearance
    if gaps.max() > error:  # which the assumptions rule out
        point = tuple(ranges.points[:, gaps.argmax()].tolist())
        raise InputError(
            f"the network errs by {gaps.max():.2g} at {point}, "
            f"so it is false that {'; and '.join(assumptions)}"
        )
    return network


def _build(
    box: Box, axes: list[Axis], coefficients: dict[Index, Floats], ideal: float, tol: float
) -> tuple[Assembly, float]:
    """Products get what the `ideal` blend leaves of the tolerance, less some for rounding."""
    slip, error = (tol - ideal) / len(coefficients), math.inf
    for _ in range(12):
        ledger = Ledger(Circuit(box.values(), np.dtype(np.float64)), slip, room=tol)
        result = blend(ledger, axes, coefficients)
        exact = ledger.distance(result, np.zeros(ledger.circuit.count))
        if not exact <= (allowed := (tol - ideal) * (0.7 if error == math.inf else 0.1)):
            slip *= max(0.9 * allowed / exact, 0.01)
            continue
        assembly = assemble(ledger.circuit, [result.part.form])
        built = ledger.distance(result, assembly.unit_errors) + float(assembly.output_errors[0])
        error = round_up(ideal + built)
        if error <= tol:
            return assembly, error
        if not built - exact < 0.9 * (tol - ideal):
            break
    raise UnreachableError(
        f"rounding in float64 leaves no room for a tolerance of {tol:g} on these cells; "
        "raise the tolerance, or the order so that they are fewer"
    )


def _formula(function: object, box: Box) -> Formula:
    try:
        texts = formula_texts(function, list(box))
    except Untraceable as refusal:
        raise InputError(f"{refusal}. Or supply its derivatives, with derivatives=True") from None
    if len(texts) != 1:
        raise InputError(f"sobolev takes one function, not {len(texts)}")
    return Formula.parse(texts[0], box)


# Taylor coefficients at many points: from the user's derivatives, or from a formula's jets.

Derivative = Callable[..., Any]


def indices(variables: int, degree: int) -> list[Index]:
    """The multi-indices of one total degree."""
    choices = itertools.combinations_with_replacement(range(variables), degree)
    return [tuple(map(choice.count, range(variables))) for choice in choices]


def factorial(alpha: Index) -> int:
    return math.prod(map(math.factorial, alpha))


def from_user(
    derivative: Derivative, points: Floats, order: int, accuracy: float
) -> dict[Index, Interval]:
    """Enclose Dᵅf/α! for |α| < `order` at points (n, d), given values within `accuracy`."""
    found = {}
    for degree in range(order):
        for alpha in indices(points.shape[1], degree):
            values = np.array([_value(derivative, alpha, point) for point in points.tolist()])
            found[alpha] = Interval(values).widen(accuracy) * Fraction(1, factorial(alpha))
    return found


def _value(derivative: Derivative, alpha: Index, point: list[float]) -> float:
    where = f"the derivative {alpha} at {tuple(point)}"
    try:
        result = derivative(alpha, *point)
        value = math.nan if np.iscomplexobj(result) else float(result)
    except Exception as error:
        raise InputError(f"{where} raised {type(error).__name__}: {error!s:.200}") from error
    if not math.isfinite(value):
        raise InputError(f"{where} is {result!s:.40}; it must be a finite real number")
    return value


def from_formula(root: Expr, names: list[str], points: Floats, order: int) -> dict[Index, Interval]:
    """Enclose Dᵅf/α! for |α| ≤ `order` at points (n, d).

    Along a direction v, the jet's coefficient j is Σ vᵅ·Dᵅf/α! over |α| = j. The directions with
    whole entries that sum to `order` determine those terms, by an exact left inverse.
    """
    directions = indices(len(names), order)
    slopes = np.array(directions, np.float64).T[:, :, None]
    given = {
        variable(name): Jet([Interval(x), Interval(slope)], order)
        for name, x, slope in zip(names, points.T, slopes, strict=True)
    }
    jet, found = expand(root, given), {}
    for degree in range(order + 1):
        alphas = indices(len(names), degree)
        along = jet[degree].broadcast((len(directions), len(points)))
        powers = fmpq_mat([[math.prod(map(pow, v, a)) for a in alphas] for v in directions])
        inverse = (powers.transpose() * powers).solve(powers.transpose())
        for alpha, row in zip(alphas, inverse.tolist(), strict=True):
            terms = (along[i] * Fraction(int(w.p), int(w.q)) for i, w in enumerate(row) if w)
            found[alpha] = sum(terms, Interval(np.zeros(len(points))))
    return found


def check_bound(taylor: dict[Index, Interval], centres: Floats, order: int, bound: float) -> None:
    """Refuse an assumption that is seen to fail at a centre."""
    for alpha, values in taylor.items():
        if sum(alpha) < order and not np.isfinite(values.magnitude).all():
            point = tuple(centres[values.magnitude.argmax()].tolist())
            raise InputError(
                f"the formula has no derivative {alpha} at {point}, or it overflows; lower the "
                "order, or rescale the formula"
            )
        sizes = (values * factorial(alpha)).clearance
        if sum(alpha) == order and sizes.max() > bound:
            raise InputError(
                f"the bound {bound:g} is false: the derivative {alpha} reaches {sizes.max():.6g} "
                f"at {tuple(centres[sizes.argmax()].tolist())}"
            )
