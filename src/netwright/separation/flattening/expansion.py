"""Any number of coordinates: expand the layers into cosines (Venturi, Theorems 3.6 and 3.7).

Every unit is carried as a series in θ = rate·t, with a bound on its error and its true range.
"""

import math
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.network.layer import Layer
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import image
from netwright.rigor.roundoff import dot_error, round_up
from netwright.separation.flattening.activations import ProvedActivation, ProvedHinge, by_unit
from netwright.separation.flattening.regions import LEAST_LENGTH, Chart
from netwright.separation.flattening.series import (
    MAX_DEGREE,
    Series,
    TooLarge,
    activation_range,
    chebyshev_terms,
    combine,
    product,
    pruned,
    trigonometric_terms,
)

_LINE = ProvedHinge(1.0)
_WORK = 2e7  # terms merged in one expansion
_MAX_TERMS = 1000  # in a first layer whose powers are to be taken


@dataclass(frozen=True)
class Plan:
    """The first layer's `rate`, and whether outer polynomials are fitted for every θ.

    `share` of the tolerance goes to the layers, and the rest to dropping terms at the end.
    """

    rate: float
    is_wide: bool
    share: float


# Rates are short binary fractions, so that their integer multiples are exact.
PLANS = (
    Plan(1.25, False, 0.95),
    Plan(2.25, True, 0.95),
    Plan(1.75, True, 0.95),
    Plan(1.0, False, 0.95),
    Plan(1.5, False, 0.9),
)
RADIAL_PLANS = tuple(Plan(2.0**-k, False, 0.5) for k in (1, 2, 3, 4, 5, 7, 9))


def expand(
    chart: Chart, plan: Plan, limit: float, effort: float, is_radial: bool
) -> tuple[list[Series], Floats]:
    """Each output as a series, and its proved error.

    If `is_radial`, the first layer squares the inputs of a ball, and the second has one unit,
    with equal weights, whose sum stays in [−1, 1].
    """
    layers, stray, rank = chart.layers, chart.stray, len(chart.rows)
    if (np.count_nonzero(layers[0].weight, axis=1) > 1).any():
        layers = (Layer(np.eye(rank), np.zeros(rank), "identity"), *layers)
    first = len(layers) - len(chart.layers)
    strays = [stray if k == first else np.zeros(len(each.bias)) for k, each in enumerate(layers)]
    spans = _spans(layers, strays, {1: Interval([-1.0], [1.0])} if is_radial else {})
    allowed = _allowances(layers, spans, plan.share * limit)
    if is_radial:
        units, errors = _squares(float(layers[0].weight[0, 0]), stray, plan.rate)
    else:
        is_last = all(layer.activation == "identity" for layer in layers[1:])
        most = np.inf if is_last else max(_MAX_TERMS * effort**0.5, 4 * len(strays[0]))
        units, errors = _first_layer(layers[0], spans[0], strays[0], plan.rate, allowed[0], most)
    composer = _Composer(rank, plan.is_wide, _WORK * effort)
    for layer, span, extra, share in list(zip(layers, spans, strays, allowed, strict=True))[1:]:
        entering, made = round_up(abs(layer.weight) @ errors + extra), []
        for j, activation in enumerate(by_unit(layer)):
            z, lost = composer.add([*units, composer.one], [*layer.weight[j], layer.bias[j]])
            made.append(composer.apply(activation, z, entering[j] + lost, span[j], share[j]))
        units, errors = [unit for unit, _ in made], round_up(np.array([e for _, e in made]))
    return units, errors


def digits(chart: Chart, limit: float) -> float:
    """Roughly log₁₀ of the frequencies in a unit chart's expansion, if none were dropped."""
    layers, degrees = chart.layers, []
    spans = _spans(layers, [np.zeros(len(layer.bias)) for layer in layers], {})
    for layer, span, shares in zip(layers, spans, _allowances(layers, spans, limit), strict=True):
        j = int(np.argmax((span.hi - span.lo) / shares))
        try:
            terms, _ = chebyshev_terms(by_unit(layer)[j], *_about(span[j]), shares[j])
            degrees.append(max(len(terms) - 1, 1))
        except TooLarge:
            degrees.append(MAX_DEGREE)
    rank, n, m = len(chart.rows), degrees[0], min(math.prod(degrees[1:]), 10**9)
    products = (
        math.lgamma(2 * n * rank + m + 1) - math.lgamma(2 * n * rank + 1) - math.lgamma(m + 1)
    )
    return min(products, rank * math.log(2 * n * m + 1)) / math.log(10)


def _about(span: Interval) -> tuple[float, float]:
    centre = float(span.middle)
    return centre, float((span - centre).magnitude) + LEAST_LENGTH


def _spans(
    layers: tuple[Layer, ...], strays: list[Floats], known: dict[int, Interval]
) -> list[Interval]:
    """Enclose every unit's sum."""
    ones = np.ones(layers[0].weight.shape[1])
    values, spans = Interval(-ones, ones), []
    for k, (layer, stray) in enumerate(zip(layers, strays, strict=True)):
        spans.append(span := known.get(k) or image(values, layer.weight, layer.bias).widen(stray))
        if not (span.magnitude < 1e12).all():
            raise TooLarge
        ends = [activation_range(c, *_about(span[j])) for j, c in enumerate(by_unit(layer))]
        values = Interval(*np.array(ends).T)
    return spans


def _slopes(layer: Layer, span: Interval) -> Floats:
    return np.array([c.bound(1, s) for c, s in zip(by_unit(layer), span.magnitude, strict=True)])


def _allowances(layers: tuple[Layer, ...], spans: list[Interval], budget: float) -> list[Floats]:
    """An error for each unit, such that every layer adds about the same to the outputs."""
    budget /= 1 + sum(layer.activation != "identity" for layer in layers[1:])
    gains, allowed = np.eye(len(layers[-1].bias)), []
    for layer, span in zip(layers[::-1], spans[::-1], strict=True):
        shape = 1 / np.sqrt(gains.max(axis=0) + 1e-9 * gains.max() + LEAST_LENGTH)
        allowed.append(np.minimum(budget * shape / ((gains @ shape).max() + LEAST_LENGTH), 1e12))
        gains = (gains * _slopes(layer, span)) @ abs(layer.weight)
    return allowed[::-1]


def _first_layer(
    layer: Layer, span: Interval, stray: Floats, rate: float, allowed: Floats, most: float
) -> tuple[list[Series], Floats]:
    """Units that each depend on one coordinate, with `most` terms in all."""
    units, gaps = [], []
    for row, bias, activation, share in zip(
        layer.weight, layer.bias, by_unit(layer), allowed, strict=True
    ):
        axis = int(abs(row).argmax())
        terms, gap = trigonometric_terms(activation, bias, abs(row[axis]), rate, share)
        keys = np.zeros((len(terms), len(row)), np.int16)
        keys[:, axis] = np.arange(len(terms)) * (1 if row[axis] >= 0 else -1)
        units.append(Series(keys, terms))
        gaps.append(gap)
        if (most := most - len(terms)) < 0:
            raise TooLarge
    return units, round_up(gaps + _slopes(layer, span) * stray)


def _squares(scale: float, stray: Floats, rate: float) -> tuple[list[Series], Floats]:
    """(scale·tⱼ)² from 1 − cos(rate·tⱼ), with errors that hold only for their sum.

    That errs by at most scale²·rate²·Σtⱼ⁴/12, and Σtⱼ⁴ ≤ 1 on the ball whatever its dimension.
    """
    count, height = len(stray), 2 * (scale / rate) ** 2
    axes = np.eye(count, dtype=np.int16)
    units = [Series(np.array([0 * axis, axis]), np.array([height, -height + 0j])) for axis in axes]
    shared = scale * scale * (rate * rate / 12 + dot_error(0)) / count
    return units, round_up(shared + stray * (2 * scale + stray))


class _Composer:
    """Applies activations to series, within a limit on work."""

    def __init__(self, rank: int, is_wide: bool, work: float) -> None:
        self.one, self.is_wide, self.work = Series.constant(1.0, rank), is_wide, work

    def add(self, parts: list[Series], factors: list[float]) -> tuple[Series, float]:
        self.work -= 300 + sum(len(p.values) + p.keys.size / 64 for p in parts)
        if self.work < 0:
            raise TooLarge
        return combine(parts, factors)

    def apply(
        self, activation: ProvedActivation, z: Series, error: float, span: Interval, allowed: float
    ) -> tuple[Series, float]:
        """Activate a sum that lies in `span` and within `error` of z; give the new error too."""
        if activation == _LINE:
            return z, error
        if not error < 1e12:
            raise TooLarge
        if self.is_wide:
            mean = float(z.values[~z.keys.any(axis=1)].real.sum())
            span = span.hull(Interval(mean).widen(max(z.mass - abs(mean), 0.0)))
        spare = 2.0**-36 * (z.mass + float(span.magnitude))
        centre, radius = _about(span.widen(round_up(error + spare)))
        t, lost = self.add([z, self.one], [1 / radius, -centre / radius])
        lost = round_up(lost * radius + dot_error(0) * (z.mass + abs(centre)))
        if not lost <= spare:  # or else t might leave [−1, 1]
            raise TooLarge
        terms, gap = chebyshev_terms(activation, centre, radius, 0.7 * allowed)
        series, dropped = self._clenshaw(terms, t, max(allowed - gap, 0.1 * allowed))
        slope = float(activation.bound(1, round_up(abs(centre) + radius)))
        return series, slope * (error + lost) + gap + dropped

    def _clenshaw(self, terms: Floats, t: Series, allowed: float) -> tuple[Series, float]:
        """Σ terms[k]·Tₖ(t). An error in step k acts as one in terms[k], and |Tₖ| ≤ 1."""
        total = 0.0
        current = previous = Series(t.keys[:0], t.values[:0])
        for k in reversed(range(len(terms))):
            # The last steps have the most terms, so they get the most of what is left.
            factor, share = 2.0 if k else 1.0, max(allowed - total, 0.0) / (1 + k) ** 1.3
            times, skipped = product(current, t, 0.6 * share / factor, self.work / 2)
            step, lost = self.add([times, previous, self.one], [factor, -1.0, terms[k]])
            previous, (current, dropped) = current, pruned(step, 0.4 * share)
            total += factor * skipped + lost + dropped
        return current, round_up(total)
