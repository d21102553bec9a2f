"""Prove a certificate's whole claim afresh, for a table's code and against the formulas.

A compiled network uses nearly all of its tolerance, so adding the table's distance from it to its
bound would pass the tolerance. But part of that bound pays for rounding in the layers, and a table
rounds less. So the table T is compared with the formula f itself.

Let r bound the code's rounding on a cell. In float32 the claim is about every real x, which the
code gets rounded to nearest. The knots are floats, so that stays on the piece of x, and r also has
the piece's slope times half a last place of x. Then every claim is some inequalities of one form:

    sign·(T − f) − rtol·σ·f ≤ limit − r.

The error bound has both signs and no rtol, and a side has one sign and the limit 0. A relative
claim has `atol` for its limit and σ = ±1, either of which will do since σ·f ≤ |f|. Taylor's theorem
bounds the left side on a cell, and cells are halved until all pass. In float64 they need only cover
the floats. The effort is limited by counts, so the answer never depends on the machine.
"""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.errors import NetwrightError
from netwright.formula.box import make_box, region_of, restricted
from netwright.formula.evaluate import expand
from netwright.formula.expr import Expr, variable
from netwright.formula.extension.extend import extend
from netwright.formula.parser import deep_recursion, parse_all
from netwright.network.certificate import Certificate
from netwright.optimize.breakpoints import claimed_errors
from netwright.optimize.firmware.table import Table
from netwright.rigor.gap import taylor_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import quiet, round_up, unit_roundoff

_ORDER = 3
_MAX_HALVINGS = 160
_CELLS, _CELLS_A_PIECE = 20_000, 100
_BATCH = 2**12  # cells at a time


@dataclass(frozen=True)
class _Inequality:
    sign: int
    limit: float
    rtol: float = 0.0


@quiet
def formulas_of(claim: Certificate) -> list[Expr] | None:
    """The formulas with their branches and limits written out; None if one is only a label."""
    try:
        with deep_recursion():
            box = make_box(claim.domain)
            ranges = restricted(box, claim.where)
            parsed = parse_all(claim.formulas, box)
            return [
                extend(each, ranges, is_relative=claim.rtol is not None).root for each in parsed
            ]
    except NetwrightError:
        return None


@quiet
def keeps_claim(table: Table, claim: Certificate, roots: list[Expr]) -> bool:
    """Whether the table's code is proved to keep the claim. False refutes nothing."""
    with deep_recursion():
        return all(_Output(table, claim, k, root).is_proved() for k, root in enumerate(roots))


class _Output:
    def __init__(self, table: Table, claim: Certificate, output: int, root: Expr) -> None:
        self._table, self._root = table, root
        ((name, self._range),) = claim.domain.items()
        self._variable, self._region = variable(name), region_of(claim.domain, claim.where)
        self._values, self._rounding = table.y[:, output], table.rounding[:, output]
        self._slopes = round_up(abs(np.diff(self._values)) / np.diff(table.x))
        self._is_rounded = table.dtype != np.float64
        errors = claimed_errors(claim, table.y)[:, output]
        self._errors = np.maximum(errors[1:], errors[:-1])
        self._inequalities = []
        for sign in (1, -1):
            if claim.side and claim.side.sign != sign:
                self._inequalities.append(_Inequality(sign, 0.0))
                continue
            self._inequalities.append(_Inequality(sign, claim.error_bounds[output]))
            if claim.rtol is not None:
                self._inequalities.append(_Inequality(sign, claim.atols[output], claim.rtol))

    def is_proved(self) -> bool:
        x, (first, last) = self._table.x, self._range
        if first < x[0] or x[-1] < last:
            return False
        lo, hi = np.maximum(x[:-1], first), np.minimum(x[1:], last)
        piece, spare = np.arange(len(lo)), _CELLS + _CELLS_A_PIECE * len(lo)
        for _ in range(_MAX_HALVINGS):
            is_open = lo <= hi
            if self._region.conditions:
                is_open &= ~self._region.excludes(Interval(lo[None], hi[None]))
            lo, hi, piece = lo[is_open], hi[is_open], piece[is_open]
            if not len(piece) or (spare := spare - len(piece)) < 0:
                break
            passed = np.zeros(len(piece), bool)
            for start in range(0, len(piece), _BATCH):
                some = slice(start, start + _BATCH)
                passed[some], fails = self._judge(Interval(lo[some], hi[some]), piece[some])
                if fails:
                    return False
            lo, hi, piece = lo[~passed], hi[~passed], piece[~passed]
            if (lo == hi).any():
                return False
            cut = np.clip(lo / 2 + hi / 2, np.nextafter(lo, hi), hi)
            below = cut if self._is_rounded else np.nextafter(cut, lo)
            lo, hi, piece = np.append(lo, cut), np.append(below, hi), np.tile(piece, 2)
        return not len(piece)

    def _judge(self, cells: Interval, piece: Ints) -> tuple[Bools, bool]:
        """The cells on which every inequality holds, and whether one seems to fail for good."""
        jets: list[Jet] = []

        def difference(x: Jet, piece: Ints) -> Jet:
            if not jets:  # every inequality asks about the same x
                formula = expand(self._root, {self._variable: x})
                jets.extend([formula, self._line(x, piece) - formula])
            formula, gap = jets
            side = gap if each.sign > 0 else -gap
            if each.rtol:
                side = side - formula * Interval(np.tile(each.rtol * signs, 2))
            return side - Interval.concatenate([centre, centre])

        signs = np.sign(np.interp(cells.middle, self._table.x, self._values))
        passed, fails = np.ones(len(piece), bool), np.zeros(len(piece), bool)
        moved = self._input_error(cells.magnitude, piece)
        rounding = Interval(self._rounding[piece]) + Interval(moved)
        relief = moved - self._input_error(abs(cells.middle), piece)  # that halving would bring
        for each in self._inequalities:
            # To lie within any radius of (limit − r − radius) is to lie below limit − r.
            radius = 2 * np.maximum(each.limit, self._errors[piece])
            centre = Interval(each.limit) - rounding - Interval(radius)
            middle, there, bound = taylor_bounds(difference, cells, piece, _ORDER, rescale=True)
            passed &= bound <= radius
            fails |= there.lo > radius + relief
        if self._region.conditions:
            fails &= self._region.contains(Interval(middle[None]))
        return passed, bool(fails.any())

    def _input_error(self, sizes: Floats, piece: Ints) -> Floats:
        """How far T moves on these pieces when an input no larger than `sizes` is rounded."""
        if not self._is_rounded:
            return np.zeros(len(piece))
        # A power of two is not moved, so it counts with the numbers below it.
        dtype = self._table.dtype
        normal = np.maximum(np.nextafter(sizes, 0), float(np.finfo(dtype).tiny))
        half_place = np.ldexp(unit_roundoff(dtype), np.frexp(normal)[1] - 1)
        moved: Floats = round_up(self._slopes[piece] * half_place)
        return moved

    def _line(self, x: Jet, piece: Ints) -> Jet:
        left, low = Interval(self._table.x[piece]), Interval(self._values[piece])
        width = Interval(self._table.x[piece + 1]) - left
        rise = Interval(self._values[piece + 1]) - low
        return Jet([low + rise * ((x[0] - left) / width), rise * (x[1] / width)], x.order)
