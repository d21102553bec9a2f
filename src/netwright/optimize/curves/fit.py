"""Fit continuous straight pieces to a measured curve."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import checked_tolerance, whole_number
from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.network.certificate import Certificate, Evidence, texts
from netwright.network.layer import Layer
from netwright.network.network import Network
from netwright.optimize.curves.rows import Rows
from netwright.optimize.curves.search import Search
from netwright.piecewise.hinges import Hinges
from netwright.piecewise.two_layers import Stored, store_two_layers
from netwright.rigor.roundoff import FLOOR, UNIT_ROUNDOFF, float_above

_POLISH = 90_000  # rows swept to lower an error that already meets the tolerance
_NARROWINGS = 3  # tries at leaving room for the rounding of two layers
_SNAPPED_BITS = 20


@dataclass(frozen=True)
class CurveFit:
    """A fitted network, with its vertices (`x`, `y`) and a bound on its `error`."""

    network: Network
    x: Floats
    y: Floats
    error: float
    pieces_at_least: int | None  # for the tolerance, were there no rounding

    @property
    def pieces(self) -> int:
        return len(self.x) - 1


def fit(
    x: ArrayLike,
    y: ArrayLike,
    tol: float | None = None,
    *,
    pieces: int | None = None,
    depth: int = 1,
    names: tuple[str, str] = ("x", "output"),
) -> Network:
    """Fit a continuous piecewise-linear function to the rows (x[i], y[i]), as a ReLU network.

    The error is the largest distance from the rows and from the straight lines between neighbouring
    rows. With `tol`, the fit has the fewest pieces whose error is within `tol`. With `pieces`, it
    has the least error that at most so many can have. Breakpoints may lie anywhere, and x may be
    unsorted and may repeat. `names` are those of the network's input and output.

    The network has one hidden layer, of one unit a piece. With `depth=2`, K pieces take 3√K to 4√K
    units in two layers, unless that is no fewer or rounds too much.

    `certificate.error_bound` bounds that error. The true curve is not known between the rows, so
    the certificate's evidence is "estimated".

    Raises
    ------
    InputError
        If the rows are not finite numbers, or not exactly one of `tol` and `pieces` is given.
    UnreachableError
        If rows of equal x lie more than twice `tol` apart, or rounding alone exceeds `tol`.
    """
    return fit_curve(x, y, tol, pieces=pieces, depth=depth, names=names).network


def fit_curve(
    x: ArrayLike,
    y: ArrayLike,
    tol: float | None = None,
    *,
    pieces: int | None = None,
    depth: int = 1,
    names: tuple[str, str] = ("x", "output"),
) -> CurveFit:
    """`fit`, with the vertices beside the network."""
    check_goal(tol, pieces, depth)
    if len(texts(names, "names")) != 2:
        raise InputError(f"names must be two, the input's and the output's, not {len(names)}")
    rows, least = Rows.of(x, y), None
    if tol is not None:
        rows.require_room(float(tol), 0.0)
    if len(rows.x) < 2:
        raise InputError(f"every row has x = {rows.x[0]}, and a curve needs two values of x")
    if tol is not None:
        hinges, error, least = _within(rows, float(tol))
    else:
        hinges = Hinges.through(*Search(rows).closest(min(int(pieces or 1), len(rows.x))))
        error = _error(hinges, rows)
    layers: tuple[Layer, ...] = hinges.layers()
    unit_bounds: tuple[Floats, ...] = (_unit_bounds(hinges),)
    if depth == 2 and (found := _in_two_layers(rows, hinges, math.inf if tol is None else tol)):
        hinges, two, error = found
        layers, unit_bounds = two.layers, two.unit_bounds
    certificate = Certificate(
        formulas=("<measured curve>",),
        domain={names[0]: (rows.x[0], rows.x[-1])},
        error_bounds=(error,),
        evidence=Evidence.ESTIMATED,
        method=f"checked at each of {rows.count:,} measured rows and along the lines between them",
        unit_bounds=unit_bounds,
    )
    network = Network(layers, outputs=names[1:], certificate=certificate)
    return CurveFit(network, hinges.knots, hinges.nearest_values, error, least)


def check_goal(tol: float | None, pieces: int | None, depth: int) -> None:
    whole_number(depth, "the depth", 1, 2)
    if (tol is None) == (pieces is None):
        raise InputError("give either a tolerance (`tol`) or a number of pieces (`pieces`)")
    if tol is not None:
        checked_tolerance(tol)
    else:
        whole_number(pieces, "the number of pieces", 1)


def _within(rows: Rows, tol: float) -> tuple[Hinges, float, int]:
    """Hinges that meet `tol`, their error, and the pieces needed if nothing were rounded."""
    search = Search(rows)
    # One piece meets any larger target, and its error is lowered afterwards.
    target = min(tol, float(rows.high.max() - rows.low.min())) + search.fuzz
    path = search.fewest(target)
    hinges, margin = Hinges.through(*path), 0.0
    least, error = len(hinges.bends), _error(hinges, rows)
    if error > tol and (exact := _error(short := _snapped(hinges, rows), rows)) <= tol:
        hinges, error = short, exact
    while error > tol:  # the path grazes its gates, so narrow them by what rounding adds
        margin = max(2 * margin, 1.25 * (error - target), search.fuzz)
        if not margin < tol:
            raise UnreachableError(
                f"rounding in float64 can move the {len(hinges.bends):,} piece(s) by "
                f"{error - target:.2g}, which leaves no room within {tol!r}; raise the tolerance"
            )
        rows.require_room(tol, margin)
        path = search.fewest(target := tol - margin)
        hinges = Hinges.through(*path)
        error = _error(hinges, rows)
    if (closer := search.closest(len(hinges.bends), path, _POLISH)) is not path:
        polished = Hinges.through(*closer)
        if (smaller := _error(polished, rows)) < error:
            hinges, error = polished, smaller
    return hinges, error, min(least, len(hinges.bends))


def _in_two_layers(rows: Rows, hinges: Hinges, tol: float) -> tuple[Hinges, Stored, float] | None:
    """The pieces, their two layers and the error of those; None if one layer is to be kept.

    If their rounding takes the error past `tol`, the pieces are found again with room for it.
    """
    one_layer, margin = len(hinges.bends), 0.0
    for _ in range(_NARROWINGS):
        x, y = hinges.knots, hinges.nearest_values
        if (two := store_two_layers(x, y, anchor=0)) is None or two.units >= one_layer:
            break
        if (error := _distance(rows, x, y, two.error)) <= tol:
            return hinges, two, error
        if (margin := 2 * max(margin, two.error)) > tol / 2:
            break
        try:
            hinges = _within(rows, tol - margin)[0]
        except UnreachableError:
            break
    return None


def _snapped(hinges: Hinges, rows: Rows) -> Hinges:
    """With short binary numbers, which may meet a tolerance that leaves rounding no room."""
    span, size = float(np.ptp(hinges.knots)), rows.size
    inner = _snap(hinges.knots[1:-1], span).clip(*hinges.knots[[0, -1]])
    knots = np.concatenate([hinges.knots[:1], inner, hinges.knots[-1:]])
    if (np.diff(knots) <= 0).any():
        return hinges
    start = float(_snap(hinges.bias, size)[0])
    return Hinges.rightward(knots, _snap(hinges.bends, size / span), start)


def _unit_bounds(hinges: Hinges) -> Floats:
    sums = (hinges.knots[[0, -1]] - hinges.knots[:-1, None]) * hinges.scale
    return np.where(sums == 0, 0.0, np.nextafter(sums, [-np.inf, np.inf]))


def _error(hinges: Hinges, rows: Rows) -> float:
    """A bound on the distance from the rows and from the straight lines between neighbours.

    Both are piecewise linear, so the distance is largest at a row or at a knot. The bound
    covers evaluation in any order of summation; if that rounds nothing at any row, it is
    the distance of the exact function.
    """
    values = hinges.nearest_values
    terms = hinges.bends * (hinges.knots[-1] - hinges.knots[:-1])
    # No partial sum exceeds that of the positive terms, or that of the negative ones.
    size = float(max(terms[terms > 0].sum(), -terms[terms < 0].sum())) + abs(float(hinges.bias[0]))
    if _is_exact(hinges, rows, size):
        seen = float(rows.misses(np.interp(rows.x, hinges.knots, values)).max())
        return max(seen, _exact_miss(rows, hinges.knots, values))
    # One rounding for each addition; two for each term, whose sizes add up to twice `size`.
    evaluation = (np.count_nonzero(terms) + 4) * UNIT_ROUNDOFF * size * (1 + 2.0**-20)
    return _distance(rows, hinges.knots, values, evaluation)


def _distance(rows: Rows, x: Floats, y: Floats, evaluation: float) -> float:
    """The bound of `_error`, for outputs within `evaluation` of the polyline through (x, y)."""
    seen = float(max(rows.misses(np.interp(rows.x, x, y)).max(), rows.misses_between(x, y).max()))
    interpolation = 16 * UNIT_ROUNDOFF * max(float(abs(y).max()), rows.size)
    return float((seen + evaluation + interpolation + FLOOR) * (1 + 8 * UNIT_ROUNDOFF))


def _is_exact(hinges: Hinges, rows: Rows, size: float) -> bool:
    """Whether every operation is on whole multiples of one step, and so rounds nothing."""
    extent = max(size, rows.size)
    step = math.ldexp(1.0, math.frexp(extent)[1] - 51)

    def fits(numbers: Floats, unit: float) -> bool:
        return bool((np.rint(numbers / unit) * unit == numbers).all())

    if step < 1e-100 or not fits(hinges.bias, step):
        return not extent
    if hinges.bends.any():
        grain = math.ldexp(1.0, math.frexp(np.ptp(hinges.knots))[1] - _SNAPPED_BITS)
        on_grid = fits(hinges.knots, grain) and fits(rows.x, grain)
        if not (on_grid and fits(hinges.bends, step / grain)):
            return False
    return fits(rows.low, step) and fits(rows.high, step)


def _exact_miss(rows: Rows, x: Floats, y: Floats) -> float:
    """The largest of `rows.misses_between`, in exact arithmetic and then rounded up."""
    worst = Fraction(0)
    for at, value, k in zip(x, y, np.searchsorted(rows.x, x).clip(1), strict=True):
        left, right = map(Fraction, rows.x[k - 1 : k + 1])
        share = (Fraction(at) - left) / (right - left)
        for measured in (rows.low, rows.high):
            start, stop = map(Fraction, measured[k - 1 : k + 1])
            worst = max(worst, abs(start + share * (stop - start) - Fraction(value)))
    return float_above(worst)


def _snap(numbers: Floats, size: float) -> Floats:
    step = math.ldexp(1.0, math.frexp(size)[1] - _SNAPPED_BITS)
    return np.asarray(np.rint(numbers / step) * step)
