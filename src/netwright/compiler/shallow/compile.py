"""One hidden layer with the fewest pieces, for formulas of one variable each."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.compiler.request import Request
from netwright.compiler.result import MAX_UNITS, Compiled, TooTight
from netwright.compiler.shallow.plan import Curve, SizeEstimate, TubePlanner, estimate_size
from netwright.errors import UndecidedError, UnreachableError
from netwright.formula.evaluate import expand
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.network.network import Layer
from netwright.network.rounding import layer_rounding, storable
from netwright.piecewise.hinges import Hinges
from netwright.rigor.gap import Breaches, find_breaches
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import TINY, quiet, round_up

_QUICK_PIECES = 20_000  # up to here, measuring the rounding is as quick as it is more exact


def compile_shallow(request: Request) -> Compiled:
    """Build a network of at most one hidden layer, proved within `tol` of each root on the box.

    Each root depends on at most one variable. A root of n pieces takes n units, one of them
    always on and shared with the other roots of that variable. If no root takes more than one
    piece, there is no hidden layer, unless only a hidden layer keeps the rounding within `tol`.
    """
    roots, ranges, tol, dtype = request.roots, request.ranges, request.tol, request.dtype
    constants = {root: _constant(root, ranges, dtype) for root in roots}
    flat_from = {root: error for root, (_, error) in constants.items()}
    curves = {
        root: _curve(root, ranges, flat_from[root]) for root in roots if flat_from[root] > tol
    }
    sizes = {root: estimate_size(curve, tol, dtype) for root, curve in curves.items()}
    if (units := sum(size.pieces for size in sizes.values())) > MAX_UNITS:
        raise UnreachableError(
            f"one hidden layer would take about {units:.2g} units, and the limit is "
            f"{MAX_UNITS:,}; allow more depth, or loosen the tolerance to about "
            f"{_tolerance_that_fits(curves, flat_from, tol, dtype) / request.share:.2g}"
        )
    if floors := [min(s.floor, flat_from[r]) for r, s in sizes.items() if _is_hopeless(s, tol)]:
        raise TooTight(max(floors))
    fits = {}
    for root, curve in curves.items():
        try:
            fits[root] = fit_curve(curve, tol, dtype, sizes[root].pieces)
        except TooTight as error:
            raise TooTight(min(error.floor, flat_from[root])) from None

    columns = {root: ranges.variables.index(curve.variable) for root, curve in curves.items()}
    if all(len(fit.hinges.weights) == 1 for fit in fits.values()):
        weight = np.zeros((len(roots), len(ranges.box)), dtype)
        bias, errors = np.zeros(len(roots), dtype), np.zeros(len(roots))
        for row, root in enumerate(roots):
            if root in fits:
                weight[row, columns[root]], bias[row], errors[row] = _line(fits[root])
            else:
                bias[row], errors[row] = constants[root]
        if (errors <= tol).all():
            return Compiled((Layer(weight, bias, "identity"),), tuple(errors.tolist()), ())

    return hinge_network(request, fits, constants, columns)


def hinge_network(
    request: Request,
    fits: Mapping[Expr, Fit],
    constants: Mapping[Expr, tuple[float, float]],
    columns: Mapping[Expr, int],
) -> Compiled:
    """Each root as its fit in the input `columns[root]`, or else as its constant and error."""
    roots, dtype = request.roots, request.dtype
    hidden, unit_bounds, places = _hidden_layer(fits, columns, len(request.ranges.box), dtype)
    weight = np.zeros((len(roots), len(hidden.bias)), dtype)
    bias, errors = np.zeros(len(roots), dtype), np.zeros(len(roots))
    for row, root in enumerate(roots):
        if fit := fits.get(root):
            weight[row, places[root]] = fit.hinges.weights
            bias[row], errors[row] = fit.hinges.bias[0], fit.error_bound
        else:
            bias[row], errors[row] = constants[root]
    layers = hidden, Layer(weight, bias, "identity")
    return Compiled(layers, tuple(errors.tolist()), (unit_bounds,))


@quiet
def _constant(root: Expr, ranges: Ranges, dtype: np.dtype[Any]) -> tuple[float, float]:
    """A constant of `dtype` in the middle of the root's range, and a bound on its error."""
    values = ranges.tight(root) if root.args else ranges.of(root)
    middle = float(values.middle.astype(dtype))
    if not np.finfo(dtype).tiny <= abs(np.float64(middle)) < math.inf:
        middle = 0.0
    return middle, float((values - middle).magnitude)


def _curve(root: Expr, ranges: Ranges, flat_from: float) -> Curve:
    for variable in ranges.inputs_of(root):
        lo, hi = ranges.box[variable.name]
        if lo < hi:
            return Curve(root, variable, lo, hi)
    raise TooTight(flat_from)


def _is_hopeless(size: SizeEstimate, tol: float) -> bool:
    return size.floor > tol * (2 if size.pieces > _QUICK_PIECES else 20)


def _tolerance_that_fits(
    curves: Mapping[Expr, Curve], flat_from: Mapping[Expr, float], tol: float, dtype: np.dtype[Any]
) -> float:
    """An estimate, on the safe side. Rounding usually asks for more than the limit on size does."""
    while True:
        sizes = {r: estimate_size(c, tol, dtype) for r, c in curves.items() if flat_from[r] > tol}
        excess = sum(size.pieces for size in sizes.values()) / MAX_UNITS
        floor = max((min(3 * s.floor, flat_from[r]) for r, s in sizes.items()), default=0.0)
        if excess < 0.8 and floor <= tol:
            return 1.06 * tol  # so that two digits, rounded, are no less
        tol = floor if floor > tol else 2 * tol
        tol = min(1.02 * tol, max(flat_from.values()))


@quiet
def _line(fit: Fit) -> tuple[float, float, float]:
    """The slope and intercept of a single piece with no hidden unit, and a bound on its error."""
    hinges, dtype = fit.hinges, fit.hinges.weights.dtype
    slope = float(hinges.weights[0]) * hinges.scale
    stored = storable(np.array([slope, float(hinges.bias[0]) - slope * hinges.knots[0]]), dtype)
    if not np.isfinite(stored).all():
        return 0.0, 0.0, math.inf
    slope, intercept = stored.tolist()
    # Two lines differ most at an end.
    ends = Interval(hinges.knots) * slope + intercept
    shift = (ends - hinges.values).magnitude.max()
    used = np.flatnonzero(stored[:1])
    inputs = Interval(hinges.knots[used], hinges.knots[used + 1])
    rounding = layer_rounding(used, stored[used], inputs, stored[1:]).before[0]
    return slope, intercept, float(round_up(fit.gap + hinges.input_error + shift + rounding))


def _hidden_layer(
    fits: Mapping[Expr, Fit], columns: Mapping[Expr, int], inputs: int, dtype: np.dtype[Any]
) -> tuple[Layer, Floats, dict[Expr, list[int]]]:
    """The layer, the bounds (units, 2) of its pre-activations, and the units of each root."""
    units: dict[tuple[float, ...], int] = {}  # equal units are shared
    places = {}
    for root, fit in fits.items():
        hinges, reach = fit.hinges, fit.hinges.preactivations
        rows = np.array([hinges.hidden_weights, hinges.hidden_biases, reach.lo, reach.hi]).T
        places[root] = [units.setdefault((columns[root], *r), len(units)) for r in rows.tolist()]
    table = np.array(list(units))
    weight = np.zeros((len(units), inputs), dtype)
    weight[np.arange(len(units)), table[:, 0].astype(np.intp)] = table[:, 1]
    return Layer(weight, table[:, 2].astype(dtype)), table[:, 3:] + 0.0, places


# The fewest pieces for one curve: plan them on a polygon, store them, prove them.

_MAX_PROOFS = 12
_ORDER = 3


@dataclass(frozen=True)
class Fit:
    """Proved: `hinges` are within `gap` of the curve, and within `error_bound` as evaluated."""

    hinges: Hinges
    gap: float
    error_bound: float


def fit_curve(curve: Curve, tol: float, dtype: np.dtype[Any], pieces: float) -> Fit:
    """Fit a curve that is expected to take about `pieces`, or raise `TooTight`."""
    planner = TubePlanner(curve, tol, dtype, pieces)
    for attempt in range(_MAX_PROOFS):
        hinges = planner.fewest()
        rounding = hinges.evaluation_error + hinges.input_error
        limit = tol * (1 - 2.0**-26) - rounding - 2 * TINY
        breaches = _prove(curve, hinges, limit, planner.effort)
        if (bound := round_up(breaches.upper + rounding)) <= tol:
            return Fit(hinges, breaches.upper, bound)
        if not planner.learn(hinges, breaches, limit, attempt):
            break
    if breaches.exhausted or not math.isfinite(bound):
        raise UndecidedError(
            "cannot prove the error bound at depth 1 near "
            f"{curve.variable.name}={breaches.points[breaches.bounds.argmax()]:.15g}; "
            "allow more depth, loosen the tolerance, shrink the box or rewrite the formula"
        )
    raise TooTight(max(bound - tol, 1.25 * tol))


def _prove(curve: Curve, hinges: Hinges, limit: float, effort: int) -> Breaches:
    knots, values = Interval(hinges.knots), hinges.values
    widths, rises = knots[1:] - knots[:-1], values[1:] - values[:-1]

    def difference(x: Jet, piece: Ints) -> Jet:
        rise = (x - knots[piece]) / widths[piece] * rises[piece]
        return expand(curve.root, {curve.variable: x}) - values[piece] - rise

    edges = np.clip(hinges.knots, curve.lo, curve.hi)
    return find_breaches(difference, edges, limit, order=_ORDER, spare=effort)
