"""Choose a spline's family and its number of pieces, for the fewest units in all."""

import math
from typing import Any

import numpy as np

from netwright.compiler.gadgets import fitting
from netwright.compiler.gadgets.base import pieces_for
from netwright.compiler.gadgets.fitting import LINEAR, QUADRATIC, RATIONAL, Fit, Function, Survey
from netwright.constructions.fold import fold_price, radices_for
from netwright.constructions.spline import Spline

_SAFETY = 1.04  # the proved error of a fit lies about this far above its sampled one


def carries_of(spline: Spline) -> int:
    """The always-active units that each level of its squarer needs."""
    return 2 + spline.is_rational + spline.is_mixed


class Designer:
    """Splines for `f` on [lo, hi], of at most `most` pieces."""

    def __init__(self, f: Function, lo: float, hi: float, most: int) -> None:
        self.f, self.lo, self.hi, self._most = f, lo, hi, most
        self._start = list(np.linspace(lo, hi, 8))
        self._surveys: dict[int, tuple[float, Survey | None]] = {}

    def look_at(self, point: float) -> None:
        """Make sure that later designs notice a feature at `point`."""
        near = (self.hi - self.lo) * np.geomspace(1e-15, 0.1, 30)
        self._start += list(np.clip([point, *(point - near), *(point + near)], self.lo, self.hi))
        self._surveys.clear()

    def survey(self, order: int, error: float) -> Survey | None:
        if order not in self._surveys or not 1 / 30 < self._surveys[order][0] / error < 3:
            found = fitting.survey(self.f, self._start, order, error / 2, self._most)
            self._surveys[order] = error, found
        return self._surveys[order][1]

    def design(
        self, error: float, reach: tuple[float, float], layer_price: float, dtype: np.dtype[Any]
    ) -> Spline | None:
        """The cheapest spline found that covers `reach` and, with its squarer, meets `error`."""
        rational = self.survey(RATIONAL, error)
        if rational is None:
            return None
        best: tuple[float, Spline | None] = (math.inf, None)
        straight = rational.straight_pieces(error)
        for order in (RATIONAL, QUADRATIC, LINEAR):
            # No family beats the best so far unless its knots alone do.
            least = {QUADRATIC: math.sqrt(rational.pieces(error) * straight) / 3, LINEAR: straight}
            if least.get(order, 0) * 0.9 > best[0] or not (found := self.survey(order, error)):
                continue
            count = min(found.pieces(error), 2.0 * self._most)
            # More pieces leave more of the error to the squarer.
            count = max(1, math.floor(count * (1 if count < 30 else 1.03)))
            feasible = 0
            for _ in range(12):
                if count > min(best[0], self._most) or feasible == (
                    1 if order == LINEAR or count > 30 else 3
                ):
                    break
                try:
                    spline, missed = self._attempt(found, count, error, reach)
                except ValueError:  # the function overflows, or knots meet
                    break
                cost = _cost(spline, error - missed, layer_price, dtype)
                if cost < best[0]:
                    best = cost, spline
                feasible += missed < 0.95 * error
                growth = min(max(missed / (0.9 * error), 1.0) ** (1 / order), 2.0)
                count = max(count + 1, math.floor(count * growth))
        return best[1]

    def _attempt(
        self, found: Survey, count: int, error: float, reach: tuple[float, float]
    ) -> tuple[Spline, float]:
        """A spline of `count` pieces and about its error.

        An end piece stretches to `reach` if that is near; otherwise a flat piece is added.
        """
        lengths = np.diff(found.knots)
        ends = (
            reach[0] if 0 < self.lo - reach[0] <= lengths[0] / 8 else self.lo,
            reach[1] if 0 < reach[1] - self.hi <= lengths[-1] / 8 else self.hi,
        )
        fitted = found.place(self.f, count, ends, rounds=10 if count < 100 else 5)
        worst = float(fitted.errors.max())
        if found.order != LINEAR:
            fitted = fitting.relax(self.f, fitted, max(worst, 0.02 * error))
        pad = (int(reach[0] < ends[0]), int(reach[1] > ends[1]))
        fitted = Fit(
            np.pad(fitted.knots, pad, constant_values=reach),
            np.pad(fitted.values, pad, mode="edge"),
            np.pad(fitted.sags, pad),
            np.pad(fitted.growths, pad, constant_values=1.0),
            fitted.errors,
        )
        return fitted.spline(), _SAFETY * float(fitted.errors.max())


def _cost(spline: Spline, spare: float, layer_price: float, dtype: np.dtype[Any]) -> float:
    """Units, with layers at their price; infinite if no error is `spare` for the squarer."""
    pieces = len(spline.signs)
    hinges = pieces + layer_price if pieces > 1 else 0
    if not spare > 0:
        return math.inf
    if spline.is_linear:
        return hinges
    # A divisor that spans many orders of magnitude is lost in the rounding of its largest values.
    if spline.scales.min() < 1e4 * pieces * np.finfo(dtype).eps:
        return math.inf
    carries = carries_of(spline) + layer_price
    radices = radices_for(pieces_for(spline.size * 1.02, spare), carries)
    turn = (2 + layer_price) * spline.is_mixed
    return hinges + fold_price(radices, carries) - 1 + turn
