"""The first hidden layer: ‖u‖² as a sum of broken lines q(u_i), for u = r·θ with θ uniform.

Write e = q - u². Given r, the e(u_i) are correlated by at most 3/(d² - 1), so that

    E[(Σ e(u_i))² | r] <= d·(1 + 3/(d + 1))·E[e² | r] + d²·E[e | r]².

Values at the knots are set so that e has nearly no mean on any cell. The error then grows like
√d, where that of chords grows like d.
"""

import math
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.rigor.interval import round_up
from netwright.separation.families.laws import Law, sphere_density
from netwright.separation.families.wave_error import BrokenLine

_MAX_KNOTS = 50_000
_GROWTH = 0.12  # of a cell, as a share of its distance from 0
_POWER = 0.18  # widths like density^(-1/5) give the least error; gentler ones, a sharper proof


@dataclass(frozen=True)
class Shells:
    """The radius r lies between `edges[i]` and `edges[i + 1]` with at most `masses[i]`.

    Unless `is_whole`, it may also lie past the last edge, where the output has to be 0.
    """

    d: int
    edges: Floats
    masses: Floats
    is_whole: bool

    @classmethod
    def of(cls, d: int, law: Law, radii: Floats, *, is_whole: bool) -> "Shells":
        """Join the bins of `law`, whose edges have these `radii`, into shells 2% thick."""
        levels = np.floor(50 * np.log(np.maximum(radii[:-1], 1e-3 * radii[-1])))
        starts = np.flatnonzero(np.diff(levels, prepend=-np.inf))
        masses = np.add.reduceat(law.masses, starts)
        masses[[0, -1]] += sum(mass for _, _, mass in law.atoms)
        return cls(d, np.r_[0, radii[starts[1:]], radii[-1]], masses, is_whole)

    def marginal(self, u: Floats) -> Floats:
        """Bounds (shells - 1, len(u)) on a coordinate's density from u on, past the first shell."""
        inner, outer = self.edges[1:-1, None], self.edges[2:, None]
        gap = 1 - np.square(u / outer) + 1e-14
        return np.where(gap > 0, sphere_density(max(self.d, 3), gap.clip(0)) / inner, 0.0)

    def slopes(self, line: BrokenLine, floor: float, share: float) -> Floats:
        """The steepest that `line` is within floor + share·r² of r², in each shell."""
        squares, slopes = np.square(self.edges), abs(line.slopes[:, 0])
        starts = np.searchsorted(line.knots, squares[:-1] * (1 - share) - floor)
        stops = np.searchsorted(line.knots, squares[1:] * (1 + share) + floor, side="right")
        return np.array([slopes[a : b + 1].max() for a, b in zip(starts, stops, strict=True)])


def fit_square(shells: Shells, outer: BrokenLine, tol: float) -> tuple[BrokenLine, float]:
    """q on [0, largest radius], and a bound of at most `tol` on ‖outer(Σq(|u_i|)) - outer(r²)‖."""
    end = float(shells.edges[-1])
    u = np.r_[0, np.geomspace(1e-4 * end, end, 600)]
    weights = shells.masses * np.square(shells.slopes(outer, 0, 0.02))
    density = weights[1:] @ shells.marginal(u) + 1e-300
    shape = density[0] ** _POWER / density**_POWER
    spread = 2 * shells.d * density[0] * float(np.trapezoid(1 / shape, u)) / 180
    width, best = min((tol**2 / spread) ** 0.25, end / 4), None
    for attempt in range(40):
        line = _square_line(u, width * shape)
        error = square_error(shells, outer, line)
        if error <= tol and (best is None or len(line.knots) < len(best[0].knots)):
            best = line, error
        if best and (0.97 * tol < error <= tol or attempt >= 4):
            return best
        factor = math.sqrt(0.99 * tol / error) * (0.95 if attempt >= 4 else 1)
        width = min(width * min(max(factor, 0.5), 2), end / 4)
    raise UnreachableError(
        f"the first layer cannot be proved within {tol:.3g}; raise the tolerance"
    )


def _square_line(u: Floats, wanted: Floats) -> BrokenLine:
    pace = 1 / np.minimum(wanted, wanted[0] + _GROWTH * u)
    steps = np.r_[0, np.cumsum(np.diff(u) * (pace[1:] + pace[:-1]) / 2)]
    if steps[-1] > _MAX_KNOTS:
        raise UnreachableError(
            f"the first layer needs about {2 * steps[-1]:,.0f} units for each coordinate, and the "
            f"limit is {2 * _MAX_KNOTS:,}; raise the tolerance"
        )
    knots = np.interp(np.linspace(0, steps[-1], math.ceil(steps[-1]) + 1), steps, u)
    sags = np.pad(np.square(np.diff(knots)), 1, mode="edge")
    # The second term keeps the line convex where a wide cell meets a narrow one.
    drops = np.minimum((sags[:-1] + sags[1:]) / 12, np.minimum(sags[:-1], sags[1:]) / 2)
    return BrokenLine(knots, (knots * knots - drops)[:, None])


def square_error(shells: Shells, outer: BrokenLine, line: BrokenLine) -> float:
    """Bound the L² change in `outer` when Σ line(|u_i|) stands for r²; infinite if it cannot."""
    d, knots, widths = shells.d, line.knots, np.diff(line.knots)
    # On a cell, e is width²·(t - t² - 1/6) plus a line from `left` to `right`, for t in [0, 1].
    offsets, sag = line.values[:, 0] - knots * knots, widths * widths / 6
    left, right = offsets[:-1] + sag, offsets[1:] + sag
    slip = 2.0**-48 * (knots[1:] * knots[1:])
    tilt = np.maximum(abs(left), abs(right)) + slip
    peaks = sag + tilt
    floor = float(peaks[0]) * 2
    share = float(((peaks[1:] - floor) / np.square(knots[1:-1])).max(initial=0)) + 1e-9
    is_convex = (np.diff(line.slopes[:-1, 0]) >= 0).all()
    is_open = shells.edges[-1] ** 2 * (1 - share) - d * floor > outer.knots[-1] * (1 + 1e-6)
    if not is_convex or not (is_open or shells.is_whole):
        return math.inf
    reached = np.searchsorted(knots[:-1], shells.edges[1:], side="right") - 1
    squares = np.square(d * np.maximum.accumulate(peaks)[reached])
    if d >= 3:  # the density of a coordinate falls away from 0
        density = 2 * shells.marginal(knots[:-1])
        second = density @ (widths * (sag * sag / 5 + tilt * tilt))
        drift = abs(np.r_[0, np.cumsum(widths * (left + right) / 2)[:-1]])
        drift += np.cumsum(widths * (slip + 1e-10 * tilt))
        primitive = np.maximum.accumulate(drift + widths * (0.0963 * sag + tilt))  # >= |∫e|
        mean = density @ np.diff(primitive, prepend=0)
        sums = d * (1 + 3 / (d + 1)) * second + d * d * np.minimum(mean * mean, second)
        squares[1:] = np.minimum(squares[1:], sums)
    slopes = shells.slopes(outer, d * floor * (1 + 1e-9), share)
    return round_up(math.sqrt(shells.masses @ (slopes * slopes * squares))) + 1e-150
