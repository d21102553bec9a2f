"""One hidden layer in which each unit reads one input, with a weight of ± a power of two.

Each output is then a polyline in one input, whose values at its knots are summed exactly.

A unit has an exact product and one rounded addition. Rounding is monotone, so on a piece where m
units are on, the others are exactly zero. Write P and N for the output's positive and negative
terms, which are linear on the piece, and u for the unit roundoff. Two bounds on the rounding hold:

- each term is rounded at most m + 2 times, which gives γ(m + 2)·(P + N) at each point;
- or units and products give γ(2)·(P + N − |bias|), and each addition half an ulp of max(P, N).

Underflow may move a unit of weight w by |w| + 2 least normal numbers, whether it is on or off.
That counts twice, since adding such a term may round by as much again.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .formulas import Node, walk
from .gaps import Gap
from .identities import Facts
from .intervals import ENTIRE, ZERO, Interval, quiet, round_up
from .rounding import Dense, Layer, gamma, half_ulp
from .taylor import Jet
from .untrusted import Floats, require, spend

_EITHER_WAY = Interval(-1.0, 1.0)


@quiet
def as_computed(values: Interval, dtype: np.dtype[Any]) -> Interval:
    """Enclose values that are rounded to `dtype`, and may be flushed to zero if subnormal."""
    ends = np.array([-values.lo, values.hi])
    near, tiny = ends.astype(dtype), float(np.finfo(dtype).tiny)
    ends = np.where(near < ends, np.nextafter(near, dtype.type(np.inf)), near).astype(np.float64)
    ends = np.where((-tiny < ends) & (ends < 0), 0.0, ends)
    return Interval(0.0 - ends[0], ends[1])


@quiet
def hinge_bounds(layer: Layer, box: Interval) -> Interval:
    """Enclose the computed sums of a layer of hinges."""
    dtype, scales = layer.bias.dtype, layer.weights
    require(np.array_equal(layer.rows, np.arange(len(layer.bias))), "a unit is not a hinge")
    require(abs(np.frexp(scales)[0]) == 0.5, "a unit is not a hinge")
    inputs = as_computed(box, dtype)
    require(np.isfinite(inputs.magnitude), "an input may overflow")
    # A product by a power of two is exact if it can be undone.
    x = inputs[layer.columns]
    a, b = x.lo * scales, x.hi * scales
    is_exact = (a / scales == x.lo) & (b / scales == x.hi)
    products = Interval(a).hull(Interval(b)).where(is_exact, x * scales)
    sums = as_computed(as_computed(products, dtype) + layer.bias, dtype)
    require(np.isfinite(sums.magnitude), "a sum may overflow")
    return sums


class Polyline:
    """bias + Σ weights[j]·(scales[j]·x + offsets[j])₊ for x in `span`, in the dtype of `bias` (1,).

    Attributes
    ----------
    knots, values
        The ends of its pieces, which cover the span, and enclosures of its exact values there.
    pointwise, uniform
        Each has the values (2, pieces) at the ends of each piece of a line that bounds all rounding
        on it, that of the input included. The first is small where the terms are.
    """

    @quiet
    def __init__(
        self, scales: Floats, offsets: Floats, weights: Floats, bias: Floats, span: Interval
    ) -> None:
        spend(20 * len(weights) + 2000)
        dtype, places, ends = bias.dtype, -offsets / scales, as_computed(span, bias.dtype)
        is_exact = (places * scales == -offsets) & (places.astype(dtype) == places)
        require(is_exact.all() and np.isfinite(ends.magnitude), "a knot is no number of the dtype")
        inner = places[(ends.lo < places) & (places < ends.hi)]
        self.knots = np.concatenate([[ends.lo], np.unique(inner), [ends.hi]])
        self.values, positive, negative = _sum_at_knots(self.knots, places, scales, weights, bias)

        # On each piece: m, and at its two ends P + N without the bias, P + N, and max(P, N).
        counts = np.searchsorted(np.sort(places[scales > 0]), self.knots[:-1], "right")
        counts += np.searchsorted(np.sort(-places[scales < 0]), -self.knots[1:], "right")
        constant = float(bias[0])
        products = _by_piece(round_up(positive + negative))
        sizes = round_up(products + abs(constant))
        peaks = _by_piece(np.maximum(positive + max(constant, 0), negative + max(-constant, 0)))

        growth = gamma(counts + 2, dtype)
        underflow = self.underflow(scales, weights, dtype) * (1 + growth.max())
        largest = round_up(peaks.max(axis=0) * (1 + growth) + underflow)
        require(largest < float(np.finfo(dtype).max) / 2, "a sum may overflow")
        additions = counts * half_ulp(largest, dtype)
        pointwise = growth * sizes + underflow
        uniform = gamma(2, dtype) * products.max(axis=0) + additions + underflow

        if dtype != np.float64:
            # The input is rounded too. It stays on its piece, as the knots are in the dtype.
            info, reach = np.finfo(dtype), _by_piece(abs(self.knots))
            slope = self._slopes((self.values[1:] - self.values[:-1]).magnitude)
            climb = self._slopes(sizes.max(axis=0))  # of P + N, which is never negative
            moves = float(info.eps) / 2 * reach + float(info.tiny)
            pointwise += (slope + growth * climb) * moves
            uniform += slope * half_ulp(reach.max(axis=0), dtype)
        self.pointwise, self.uniform = round_up(pointwise), round_up(np.array([uniform, uniform]))

    def _slopes(self, rises: Floats) -> Floats:
        """Bound rise/width on each piece. On a piece of no width, nothing moves."""
        widths = np.diff(self.knots)
        return np.where(widths > 0, round_up(rises / widths), 0.0)

    @staticmethod
    def underflow(scales: Floats, weights: Floats, dtype: np.dtype[Any]) -> float:
        tiny = float(np.finfo(dtype).tiny)
        moved = (abs(weights) * round_up((abs(scales) + 2) * tiny)).sum()
        return float(round_up(2 * moved + (2 * len(weights) + 2) * tiny))

    def gap(self, facts: Facts, node: Node, column: int, band: tuple[float, float] | None) -> Gap:
        """Computed output minus `node`; as a share of atol + rtol·|node| if a `band` is given."""
        rounding, known = (self.pointwise, facts.of(node)) if band else (self.uniform, ENTIRE)
        knots, values = self.knots, self.values

        def difference(x: Jet, value: Jet, piece: Any) -> Jet:
            # Each line starts from the end at which the output is smaller, and rounds less.
            end = (values[piece + 1].magnitude < values[piece].magnitude).astype(np.intp)
            near, far = piece + end, piece + 1 - end
            t: Jet = (x - knots[near]) / (Interval(knots[far]) - knots[near])
            error: Jet = t * (values[far] - values[near]) + (-value + values[near])
            spread = Jet([Interval(rounding[end, piece])], x.order)
            if band is None:
                return error + spread * _EITHER_WAY
            spread += t * (Interval(rounding[1 - end, piece]) - spread[0])
            size = value if known.lo >= 0 else -value if known.hi <= 0 else abs(value)
            allowed: Jet = size * band[1] + band[0]
            return (error + spread * _EITHER_WAY) / allowed

        return Gap(node, facts.graph.variables[column], facts.box[column], knots, difference, 6, 3)


def polyline(layers: Sequence[Dense], box: Interval, output: int, column: int) -> Polyline:
    """An output that reads only the input `column`, through one hidden layer of hinges or none."""
    weights, bias = layers[-1][0][output].astype(np.float64), layers[-1][1][output : output + 1]
    used = np.flatnonzero(weights)
    spend(len(weights) / 100 + len(used) * len(box.lo) / 100)
    if len(layers) == 1:  # w·x is computed as w·x₊ − w·(−x)₊ is, since one of those is zero
        require(np.isfinite(as_computed(box, bias.dtype).magnitude), "an input may overflow")
        require(used == column, "an output reads two inputs")
        signs = np.array([1.0, -1.0])[: 2 * len(used)]
        return Polyline(signs, 0 * signs, weights[column] * signs, bias, box[column])
    scales, offsets = (each[used].astype(np.float64) for each in layers[0])
    require(scales[:, column] != 0, "an output reads two inputs")
    return Polyline(scales[:, column], offsets, weights[used], bias, box[column])


def at_ends(gap: Gap) -> Interval:
    """For a node with f(c·x) = c·f(x) for all c ≥ 0, which is linear on each side of 0.

    A quotient of linear functions is monotone, so its values at 0 and at the knots enclose it.
    """
    scaling = {gap.base}
    for node in walk([gap.node], scaling):
        factors = [(arg, p) for arg, p in node.terms if arg.inputs] if node.op == "mul" else []
        if (
            (node.op in ("add", "max", "abs") and scaling.issuperset(node.args))
            or (len(factors) == 1 and factors[0][0] in scaling and factors[0][1] == 1)
            or (node.op == "const" and node.numbers[0] == 0)
        ):
            scaling.add(node)
    cells, piece = gap.pieces()
    require(gap.node in scaling, "a formula is not two rays from the origin")
    points = np.hstack([cells.lo[0], ZERO.clip(cells).lo[0], cells.hi[0]])
    values = gap.enclose(Interval(points), np.tile(piece, 3))[0]
    return Interval(values.lo.min(), values.hi.max())


def _by_piece(at_knots: Floats) -> Floats:
    return np.array([at_knots[:-1], at_knots[1:]])


def _sum_at_knots(
    knots: Floats, places: Floats, scales: Floats, weights: Floats, bias: Floats
) -> tuple[Interval, Floats, Floats]:
    """Enclose the polyline at each knot, and bound the sums of its positive and negative hinges.

    A term is weight·|scale|·(±(x − place))₊. The sums are exact, in Python's integers. The bias
    is written as bias·1·1, so that it has the same power of two as the terms.
    """
    one = np.ones(1)
    (x, at, unit_length), length_power = _integers(knots, places, one)
    (stretches, unit_stretch), stretch_power = _integers(abs(scales), one)
    (sizes, constant), weight_power = _integers(abs(weights), bias)
    slopes, power = sizes * stretches, length_power + stretch_power + weight_power

    def hinges(is_chosen: Any, facing: int) -> Any:
        """Σ slope·(x − place) over the hinges that are on, from two running sums."""
        chosen = np.flatnonzero(is_chosen & (scales * facing > 0))
        chosen = chosen[np.argsort(facing * places[chosen])]
        on = np.searchsorted(facing * places[chosen], facing * knots, "right")
        slope = np.cumsum(np.append(0, slopes[chosen]))[on]
        moment = np.cumsum(np.append(0, slopes[chosen] * at[chosen]))[on]
        return (slope * x - moment) * facing

    positive = hinges(weights > 0, 1) + hinges(weights > 0, -1)
    negative = hinges(weights < 0, 1) + hinges(weights < 0, -1)
    values = positive - negative + constant * unit_stretch * unit_length
    return _enclosed(values, power), _enclosed(positive, power).hi, _enclosed(negative, power).hi


def _integers(*arrays: Floats) -> tuple[list[Any], int]:
    """Arrays of floats as arrays of Python's integers, each times 2 to one `power`."""
    fractions, exponents = np.frexp(np.concatenate(arrays).astype(np.float64))
    least = int(exponents[fractions != 0].min(initial=1024))
    digits = np.ldexp(fractions, 53).astype(np.int64).astype(object)
    digits <<= np.maximum(exponents - least, 0).astype(object)
    return np.split(digits, np.cumsum([len(array) for array in arrays[:-1]])), least - 53


def _enclosed(digits: Any, power: int) -> Interval:
    """Enclose digits·2^power. Python divides integers with correct rounding."""
    nearest = ((digits << max(power, 0)) / (1 << max(-power, 0))).astype(np.float64)
    return Interval(np.nextafter(nearest, -np.inf), np.nextafter(nearest, np.inf))
