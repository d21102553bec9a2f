"""The profile h of an inner-product target h(⟨x, y⟩), and polylines at a proved distance from it.

Polylines here are in t = 1 + z, on [0, 2], as the first hidden layer computes it. The formula is
enclosed once, against a fine interpolant. Any other polyline is then judged by its distance from
that interpolant, which needs no further enclosure.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy.linalg import solveh_banded

from netwright.arrays import Floats, Ints
from netwright.errors import InputError, UnreachableError
from netwright.formula.evaluate import enclose, expand, sample
from netwright.formula.expr import Expr, constant, variable
from netwright.formula.parser import Formula, parse
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import UNIT_ROUNDOFF, dot_error, quiet, round_up
from netwright.separation.families.laws import Law, inner_product_law
from netwright.separation.families.waves import Polyline

DANIELY = "sin(pi*d^3*z)"
LARGEST_VALUE = 1e50
MAX_CELLS = 2**18
_Z = variable("z")
_FIRST_CELLS = 256
_NARROWEST = 2.0**-40  # a cell that is no wider is not cut
_TABLE_SHARE = 0.04  # of the second layer's error, for the interpolant
_TAYLOR_ORDER = 12
_SERIES_TERMS, _SERIES_STEP = 256, 2.0**-15


def parsed(text: str, d: int, name: str, low: float, high: float) -> Expr:
    """A formula in the dimension d and in `name`, proved to be defined from `low` to `high`."""
    from netwright.formula.extension.extend import extend
    from netwright.formula.ranges import Ranges

    try:
        formula = Formula(text, *parse(text, {name: variable(name), "d": constant(d)}))
        return extend(formula, Ranges({name: (low, high)})).root
    except InputError as error:
        cause = str(error).split("; ")[0].removesuffix(" has no range")
        if cause.startswith("the variable"):
            raise InputError(f"{cause} is unknown; write the formula in {name} and d") from None
        if "is undefined" in cause:
            raise InputError(
                f"{cause}; give a formula that is defined for {name} from {low:g} to {high:g}"
            ) from None
        raise


@dataclass(frozen=True)
class Sinusoid:
    """sin(ωz), or cos(ωz) if `is_even`, with ω somewhere in `frequency`."""

    frequency: Interval
    is_even: bool


@dataclass(frozen=True, eq=False)
class Profile:
    """h on [−1, 1], with the law of z = ⟨x, y⟩ in `d` dimensions."""

    root: Expr
    d: int

    @quiet
    def __call__(self, z: Floats) -> Floats:
        return np.broadcast_to(sample(self.root, {_Z: z.clip(-1, 1)}), z.shape) + 0.0

    @cached_property
    def law(self) -> Law:
        return inner_product_law(self.d)

    @cached_property
    @quiet
    def sinusoid(self) -> Sinusoid | None:
        """h, if it is a sinusoid with ω >= 4d. Closed forms then reach any frequency."""
        if self.root.op not in ("sin", "cos"):
            return None
        argument = self.root.args[0]
        jet = expand(argument, {_Z: Jet.variable(Interval(-1.0, 1.0), 2)})
        if jet[2].magnitude or enclose(argument, {_Z: Interval(0.0)}).magnitude:
            return None
        is_fast = 4 * self.d <= jet[1].clearance <= jet[1].magnitude <= LARGEST_VALUE
        is_sharp = jet[1].hi - jet[1].lo <= 1e-14 * jet[1].clearance
        return Sinusoid(jet[1], self.root.op == "cos") if is_fast and is_sharp else None

    @cached_property
    @quiet
    def derivatives(self) -> list[float]:
        """Bounds on |h⁽ᵏ⁾|/k! over [−1, 1]. That for k = 1 is a Lipschitz constant."""
        edges = np.linspace(-1, 1, 65)
        jet = expand(self.root, {_Z: Jet.variable(Interval(edges[:-1], edges[1:]), _TAYLOR_ORDER)})
        return [float(np.max(jet[k].magnitude)) for k in range(_TAYLOR_ORDER + 1)]

    def near_polynomials(self, n: int) -> float:
        """An upper bound on the distance from h to the polynomials of degree below n.

        Interpolation at k Chebyshev points errs by 2^(1−k)·max|h⁽ᵏ⁾|/k! at most. Jackson's theorem
        with Favard's constant gives πL/(2n) for a Lipschitz constant L.
        """
        sizes = self.derivatives[: n + 1]
        smooth = min(size * 2.0 ** (1 - k) for k, size in enumerate(sizes) if k)
        return round_up(min(sizes[0], smooth, math.pi * sizes[1] / (2 * n)))

    def near_series(self, n: int, tol: float) -> float:
        """Another such bound, good to a small part of `tol`: the distance to its Chebyshev series.

        The series is within step²/8 times its second derivative of a polyline, and |Tₖ″| is at most
        k²(k² − 1)/3. The last term covers the rounding in Clenshaw's recurrence.
        """
        fine = self.table.within(_TABLE_SHARE * tol)
        series = chebyshev.Chebyshev.interpolate(self, 4 * _SERIES_TERMS)
        terms = np.asarray(series.coef[: min(n, _SERIES_TERMS)], np.float64)
        t, squares = np.arange(0, 2 + _SERIES_STEP, _SERIES_STEP), np.arange(len(terms)) ** 2.0
        slips = squares * (squares - 1) / 24 * _SERIES_STEP**2 + dot_error(256 * len(terms) ** 2)
        line = Polyline(t, chebyshev.chebval(t - 1, terms)[:, None])
        return round_up(fine.distance(line) + float(abs(terms) @ slips))

    @cached_property
    def table(self) -> "Table":
        return Table(self)


@lru_cache(maxsize=8)
def read_profile(text: str, d: int) -> Profile:
    if text == DANIELY:  # defined everywhere, and read for many d in a row
        return Profile(parse(text, {"z": _Z, "d": constant(d)})[0], d)
    root = parsed(text, d, "z", -1.0, 1.0)
    if not root.variables:
        raise InputError(f"the profile {text!r:.60} is constant; write it in z, the inner product")
    return Profile(root, d)


@dataclass(frozen=True)
class Interpolant:
    """A polyline within `error` of h in L², and an estimate of the standard deviation of h."""

    line: Polyline
    error: float
    spread: float
    law: Law

    def distance(self, other: Polyline) -> float:
        """Bound ‖h − other‖. Between neighbouring knots of either, their difference is straight."""
        cuts = np.unique(np.r_[self.line.knots, other.knots.clip(0, 2), self.law.edges, 0, 2])
        gaps = (self.line(cuts) - other(cuts))[:, 0]
        # Each interpolation rounds six times, on terms of at most twice the largest value.
        slip = 32 * UNIT_ROUNDOFF * (abs(self.line.values).max() + abs(other.values).max())
        squares = np.square(_straight_norm(gaps[:-1], gaps[1:]) + slip)
        total = float(_masses(self.law, cuts[:-1], cuts[1:]) @ squares)
        return round_up(self.error + math.sqrt(total))


class Table:
    """Ever finer interpolants of a profile. Each cuts in four the cells with the most error."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._law = profile, profile.law
        half = 1 + np.sin(np.linspace(0, np.pi / 2, _FIRST_CELLS // 2 + 1))
        self._knots = np.r_[2 - half[:0:-1], half]
        self._squares = self._cell_squares(self._knots[:-1], self._knots[1:])
        self._levels = [self._interpolant()]

    def within(self, error: float, *, per_cell: float = 0.0) -> Interpolant:
        """The first whose error is at most `error` + `per_cell`·spread·cells², or else the last."""
        level = 0
        while True:
            found = self._levels[level]
            allowed = error + per_cell * found.spread * len(found.line.knots) ** 2
            level += 1
            if found.error <= allowed or (level == len(self._levels) and not self._refine()):
                return found

    def _refine(self) -> bool:
        knots, squares = self._knots, self._squares
        worth = np.where(np.diff(knots) > _NARROWEST, squares, 0)
        chosen = np.flatnonzero(worth > worth.sum() / (8 * len(worth)))
        chosen = np.union1d(chosen, np.flatnonzero(np.isinf(worth)))
        chosen = chosen[np.argsort(-worth[chosen], kind="stable")][: (MAX_CELLS - len(worth)) // 3]
        if not len(chosen) or worth.sum() < squares.sum() / 4:
            return False
        left, right = knots[chosen, None], knots[chosen + 1, None]
        cuts = np.hstack([left + (right - left) * np.arange(4) / 4, right])
        starts = np.r_[np.delete(knots[:-1], chosen), cuts[:, :-1].ravel()]
        added = self._cell_squares(cuts[:, :-1].ravel(), cuts[:, 1:].ravel())
        order = np.argsort(starts)
        self._knots = np.r_[starts[order], 2]
        self._squares = np.r_[np.delete(squares, chosen), added][order]
        self._levels.append(self._interpolant())
        return True

    def _values(self, t: Floats) -> Floats:
        values = self._profile(t - 1)
        if not (abs(values) <= LARGEST_VALUE).all():
            raise InputError(f"the profile passes {LARGEST_VALUE:g} on [-1, 1]; scale it down")
        return values

    @quiet
    def _cell_squares(self, left: Floats, right: Floats) -> Floats:
        """Bound ∫(h − line)² on each cell, for the line through the computed values of h.

        h is within |h″/2|·(t − left)·(right − t) of its own chord, and the root mean square of that
        product is width²/√30. It is also within a quarter of the width times the range of its
        slopes, which covers a kink, and within the range of its values, which covers a jump.
        """
        root, ends, count = self._profile.root, np.r_[left, right], len(left)
        slips = (enclose(root, {_Z: _inner(ends, ends)}) - Interval(self._values(ends))).magnitude
        jet, width = expand(root, {_Z: Jet.variable(_inner(left, right), 2)}), right - left
        bow = np.fmin(jet[2].magnitude * width * width / math.sqrt(30), jet[0].hi - jet[0].lo)
        bow = np.fmin(bow, (jet[1].hi - jet[1].lo) * width / 4)
        norms = bow + np.maximum(slips[:count], slips[count:])
        return round_up(np.asarray(_masses(self._law, left, right) * np.square(norms)))

    def _interpolant(self) -> Interpolant:
        knots = self._knots
        values, masses = self._values(knots), _masses(self._law, knots[:-1], knots[1:])
        mean = masses @ values[1:] / masses.sum()
        spread = math.sqrt(masses @ np.square(values[1:] - mean))
        spread += 1e-6 * abs(values).max() + 1e-130  # below this, rounding is all that is left
        error = round_up(math.sqrt(self._squares.sum()))
        return Interpolant(Polyline(knots, values[:, None]), error, spread, self._law)


def _inner(left: Floats, right: Floats) -> Interval:
    """The z of these cells in t."""
    return (Interval(left, right) - 1).clip(-1.0, 1.0)


def _straight_norm(first: Floats, last: Floats) -> Floats:
    """The root mean square of a line with these ends."""
    return np.asarray(np.sqrt(np.square(first + last) / 4 + np.square(first - last) / 12))


def _masses(law: Law, left: Floats, right: Floats) -> Floats:
    """Weights m such that an error e adds at most m·(mean of e² on the cell) to the squared norm.

    The density is monotone on each side of 1. So on a cell that keeps to one side, it is largest
    at one of the ends. An atom counts 4 times, as each bound on e here is nowhere more than twice
    its root mean square.
    """
    last = len(law.density) - 1
    first_bin = (np.searchsorted(law.edges, left, side="right") - 1).clip(0, last)
    last_bin = (np.searchsorted(law.edges, right, side="left") - 1).clip(0, last)
    masses = np.maximum(law.density[first_bin], law.density[last_bin]) * (right - left)
    for place, radius, mass in law.atoms:
        masses += 4 * mass * ((left <= place + radius) & (right >= place - radius))
    return np.asarray(masses)


# The second hidden layer. Its choice is not trusted: `Interpolant.distance` judges the result.


def fit_profile(profile: Profile, tol: float) -> tuple[Polyline, float]:
    """A polyline with few knots, and a bound of at most `tol` on its L² error."""
    fine = profile.table.within(_TABLE_SHARE * tol)
    if not fine.error < 0.8 * tol:
        raise UnreachableError(
            f"{MAX_CELLS:,} cells, none narrower than {_NARROWEST:.0e}, follow this profile only "
            f"within {fine.error:.2g}; raise the tolerance or smooth the profile"
        )
    knots, values = fine.line.knots, fine.line.values[:, 0]
    masses = _masses(fine.law, knots[:-1], knots[1:])
    masses += 1e-12 * np.diff(knots)  # so that every knot's value is determined
    mean = masses @ (values[:-1] + values[1:]) / (2 * masses.sum())
    best = Polyline(np.zeros(1), np.array([[mean]]))
    if (error := fine.distance(best)) <= tol:
        return best, error
    best, order = fine.line, _by_importance(knots, values, masses)
    low, high, error = 1, len(order), fine.distance(best)
    if not error <= tol:
        raise UnreachableError(
            f"the profile reaches {abs(values).max():.2g}, where rounding in float64 may take "
            f"{error:.2g}; raise the tolerance, or subtract a constant from the profile"
        )
    while high > max(low + 1, 1.01 * low):
        count = min(max(math.isqrt(low * high), low + 1), high - 1)
        line = _projection(knots, values, masses, np.sort(order[:count]))
        if (found := fine.distance(line)) <= tol:
            best, error, high = line, found, count
        else:
            low = count
    return best, error


def _by_importance(knots: Floats, values: Floats, masses: Floats) -> Ints:
    """The knots in reverse order of removal, where those that add the least error go first."""
    kept, removed = np.arange(len(knots)), []
    below = np.r_[0, np.cumsum(masses)]
    while len(kept) > 2:
        t, y = knots[kept], values[kept]
        chord = y[:-2] + (y[2:] - y[:-2]) * (t[1:-1] - t[:-2]) / (t[2:] - t[:-2])
        costs = (below[kept[2:]] - below[kept[:-2]]) * np.square(y[1:-1] - chord)
        cheap = np.argsort(costs, kind="stable")[: 1 + len(costs) // 5]
        cheap = cheap[cheap % 2 == cheap[0] % 2] + 1  # never two neighbours at once
        removed.append(kept[cheap])
        kept = np.delete(kept, cheap)
    return np.concatenate([*removed, kept])[::-1]


def _projection(knots: Floats, values: Floats, masses: Floats, kept: Ints) -> Polyline:
    """The nearest polyline in L² on the knots that are `kept`."""
    t, count = knots[kept], len(kept)
    cell = np.repeat(np.arange(count - 1), np.diff(kept))
    bands, moments = np.zeros((2, count)), np.zeros(count)
    for node in (0.5 - math.sqrt(1 / 12), 0.5 + math.sqrt(1 / 12)):
        rising = (knots[:-1] - t[cell] + node * np.diff(knots)) / np.diff(t)[cell]
        falling, wanted = 1 - rising, values[:-1] + node * np.diff(values)
        for shift, hat in enumerate((falling, rising)):
            bands[1] += np.bincount(cell + shift, masses * hat * hat, count)
            moments += np.bincount(cell + shift, masses * hat * wanted, count)
        bands[0] += np.bincount(cell + 1, masses * rising * falling, count)
    return Polyline(t, solveh_banded(bands, moments)[:, None])
