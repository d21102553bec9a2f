"""Choose a spline's family and its number of pieces, for the least cost in all."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from netwright.compiler.gadgets.knots import Survey, survey
from netwright.compiler.gadgets.pieces import (
    LINEAR,
    QUADRATIC,
    QUINTIC,
    RATIONAL,
    Fit,
    Function,
    relax,
)
from netwright.compiler.style import IMPOSSIBLE, Size, Style
from netwright.constructions.spline import Spline

_SAFETY = 1.03  # the proved error of a fit lies about this far above its sampled one
MOST_STRAIGHT = 50_000  # pieces, where nothing but one layer will do
WORTH_TWO_TERMS = 30  # pieces, below which a second squarer never pays

Radices = list[tuple[int, ...]]


def squarers(
    spline: Spline, spare: float, style: Style, shrink: float = 1.0
) -> tuple[Radices, Size]:
    """Radices for each bend, to err by `spare` together, and the size of all past the hinges.

    `shrink` predicts the same for a spline with that many times more pieces.
    """
    has_hinges = len(spline.knots) > 2 or shrink > 1
    if not spare > 0 or style.layers < has_hinges:
        return [], IMPOSSIBLE
    count = len(spline.bends)
    radices, units, layers = [], 0.0, 0.0
    for k, bend in enumerate(spline.bends):
        # A divisor that spans many decades is lost in the rounding of its largest values.
        if bend.scales.min() < 1e4 * len(spline.knots) * style.epsilon:
            return [], IMPOSSIBLE
        carries = 1 + bend.is_rational + bend.is_mixed + 1 / count
        size, reserved = bend.size * 1.001 / shrink**2, has_hinges + bend.is_mixed
        levels = style.radices(size, spare / (count - k), carries, reserved=reserved, sharers=count)
        if levels is None:
            return [], IMPOSSIBLE
        spare -= size / math.prod(levels) ** 2
        radices.append(levels)
        units += style.size(levels, carries).units + bend.is_mixed * (1 + style.carry_price)
        layers = max(layers, len(levels) + bend.is_mixed)
    return radices, Size(units, layers + has_hinges)


class Designer:
    """Splines for `f` on [lo, hi], of at most `most` curved pieces."""

    def __init__(self, f: Function, lo: float, hi: float, most: int) -> None:
        self.f, self.lo, self.hi, self._most = f, lo, hi, most
        self._start = list(np.linspace(lo, hi, 8))
        self._surveys: dict[int, tuple[float, Survey | None]] = {}

    def look_at(self, point: float) -> None:
        """Make sure that later designs notice a feature at `point`."""
        near = (self.hi - self.lo) * np.geomspace(1e-15, 0.1, 30)
        self._start += list(np.clip([point, *(point - near), *(point + near)], self.lo, self.hi))
        self._surveys.clear()

    def _limit(self, order: int) -> int:
        return MOST_STRAIGHT if order == LINEAR else self._most

    def survey(self, order: int, error: float) -> Survey | None:
        if order not in self._surveys or not 1 / 30 < self._surveys[order][0] / error < 3:
            most = self._limit(order) * (4 if order == LINEAR else 1)
            self._surveys[order] = error, survey(self.f, self._start, order, error / 2, most)
        return self._surveys[order][1]

    def design(self, error: float, reach: tuple[float, float], style: Style) -> Spline | None:
        """The cheapest spline found that covers `reach` and, with its squarers, meets `error`."""
        rational = self.survey(RATIONAL, error)
        if rational is None:
            return None
        pieces, straight = rational.pieces(error), rational.straight_pieces(error)
        # No family beats the best so far unless its knots alone do.
        least = {RATIONAL: 0.0, QUINTIC: 0.0 if pieces > WORTH_TWO_TERMS else math.inf}
        least |= {QUADRATIC: math.sqrt(pieces * straight) / 3, LINEAR: straight}
        best: tuple[float, Spline | None] = (math.inf, None)
        for order, knots in least.items():
            is_open = order <= style.order and 0.9 * knots < min(best[0], self._limit(order))
            if is_open and (found := self.survey(order, error)):
                with suppress(ValueError):  # the function overflows, or knots meet
                    options = self._options(found, error, reach, style, best[0])
                    best = min([best, *options], key=lambda option: option[0])
        return best[1]

    def _options(
        self, found: Survey, error: float, reach: tuple[float, float], style: Style, limit: float
    ) -> list[tuple[float, Spline]]:
        """Splines of one family with their costs: the fewest pieces, then the most promising."""
        order, most = found.order, min(limit, self._limit(found.order))
        options: list[tuple[float, Spline]] = []

        def cost(spline: Spline, missed: float, shrink: float = 1.0) -> float:
            pieces = (len(spline.knots) - 1) * shrink
            spare = error * (1 if not spline.bends else 0.99) - missed / shrink**order
            return style.worth(squarers(spline, spare, style, shrink)[1]) + pieces * (pieces > 1)

        def attempt(count: int) -> tuple[Sequence[Spline], float]:
            fitted = self._fit(found, count, error, reach)
            missed = _SAFETY * float(fitted.errors.max())
            splines = [fitted.spline()]
            if any(bend.is_mixed for bend in splines[0].bends):
                splines.append(fitted.parted().spline())
            options.extend((cost(spline, missed), spline) for spline in splines)
            return splines, missed

        count = max(1, math.floor(min(found.pieces(error), 2 * most)))
        for _ in range(12):
            if count > most:
                return options
            splines, missed = attempt(count)
            if missed < error * (1 if order == LINEAR else 1.5 if count > 20 else 0.97):
                break
            count = max(count + 1, math.floor(count * min((missed / error) ** (1 / order), 2.0)))
        if order == LINEAR:
            return options
        # More pieces leave more of the error to the squarers, and less for them to do.
        steps = np.geomspace(1, count if style.layers == math.inf else most, 40).astype(int)
        counts = [count + step for step in dict.fromkeys(steps.tolist()) if count + step <= most]
        predicted = {n: min(cost(spline, missed, n / count) for spline in splines) for n in counts}
        for n in sorted(counts, key=predicted.__getitem__)[: 3 if count < 60 else 2]:
            if predicted[n] < min(limit, *(option[0] for option in options)) + 2:
                attempt(n)
        return options

    def _fit(self, found: Survey, count: int, error: float, reach: tuple[float, float]) -> Fit:
        """An end piece stretches to `reach` if that is near; otherwise a flat piece is added."""
        lengths = np.diff(found.knots)
        ends = (
            reach[0] if 0 < self.lo - reach[0] <= lengths[0] / 8 else self.lo,
            reach[1] if 0 < reach[1] - self.hi <= lengths[-1] / 8 else self.hi,
        )
        fitted = found.place(self.f, count, ends, rounds=10 if count < 100 else 5)
        return relax(self.f, fitted, max(float(fitted.errors.max()), 0.02 * error)).padded(*reach)
