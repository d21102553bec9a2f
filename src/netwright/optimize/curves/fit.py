"""Fit continuous straight pieces to a measured curve."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from netwright.arguments import positive_number, whole_number
from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.network.certificate import Certificate, Evidence, texts
from netwright.network.network import Network
from netwright.optimize.curves.hinges import Hinges
from netwright.optimize.curves.rows import Rows, Search

_POLISH = 90_000  # rows swept to lower an error that already meets the tolerance


@dataclass(frozen=True)
class Curve:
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
    names: tuple[str, str] = ("x", "output"),
) -> Network:
    """Fit a continuous piecewise-linear function to the rows (x[i], y[i]), as a ReLU network.

    The error is the largest distance from the rows and from the straight lines between neighbouring
    rows. With `tol`, the fit has the fewest pieces whose error is within `tol`. With `pieces`, it
    has the least error that at most so many can have. Breakpoints may lie anywhere, and x may be
    unsorted and may repeat. The network has one unit a piece; `names` are those of its input and
    its output.

    `certificate.error_bound` bounds that error. The true curve is not known between the rows, so
    the certificate's evidence is "estimated".

    Raises
    ------
    InputError
        If the rows are not finite numbers, or not exactly one of `tol` and `pieces` is given.
    UnreachableError
        If rows of equal x lie more than twice `tol` apart, or rounding alone exceeds `tol`.
    """
    return fit_curve(x, y, tol, pieces=pieces, names=names).network


def fit_curve(
    x: ArrayLike,
    y: ArrayLike,
    tol: float | None = None,
    *,
    pieces: int | None = None,
    names: tuple[str, str] = ("x", "output"),
) -> Curve:
    """`fit`, with the vertices beside the network."""
    check_goal(tol, pieces)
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
        error = hinges.error(rows)
    certificate = Certificate(
        formulas=("<measured curve>",),
        domain={names[0]: (rows.x[0], rows.x[-1])},
        error_bounds=(error,),
        evidence=Evidence.ESTIMATED,
        method=f"checked at each of {rows.count:,} measured rows and along the lines between them",
        unit_bounds=(hinges.unit_bounds(),),
    )
    network = Network(hinges.layers(), outputs=names[1:], certificate=certificate)
    return Curve(network, hinges.knots, hinges.values(), error, least)


def check_goal(tol: float | None, pieces: int | None) -> None:
    if (tol is None) == (pieces is None):
        raise InputError("give either a tolerance (--tol) or a number of pieces (--pieces)")
    if tol is not None:
        positive_number(tol, "the tolerance")
    else:
        whole_number(pieces, "the number of pieces", 1)


def _within(rows: Rows, tol: float) -> tuple[Hinges, float, int]:
    """Hinges that meet `tol`, their error, and the pieces needed if nothing were rounded."""
    search = Search(rows)
    # One piece meets any larger target, and its error is lowered afterwards.
    target = min(tol, float(rows.high.max() - rows.low.min())) + search.fuzz
    path = search.fewest(target)
    hinges, margin = Hinges.through(*path), 0.0
    least, error = len(hinges.bends), hinges.error(rows)
    if error > tol and (exact := (short := hinges.snapped(rows)).error(rows)) <= tol:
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
        error = hinges.error(rows)
    if (closer := search.closest(len(hinges.bends), path, _POLISH)) is not path:
        polished = Hinges.through(*closer)
        if (smaller := polished.error(rows)) < error:
            hinges, error = polished, smaller
    return hinges, error, min(least, len(hinges.bends))
