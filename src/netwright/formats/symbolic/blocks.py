"""Blocks of units that may read any earlier units, and their arrangement as a chain of layers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyder, polyroots, polyval

from netwright.arrays import Floats, Ints
from netwright.formats.symbolic.allowance import Allowance
from netwright.network.layer import Layer, shared_coefficients
from netwright.network.source import Radii
from netwright.rigor.midpoint_radius import Ball
from netwright.rigor.roundoff import round_up

_OBJECT_BYTES = 1024  # about what a block or a term takes beyond its numbers
_MAX_NARROW_CANCELLATION = 2.0**8


class Term(NamedTuple):
    """For each unit i of a block, Σⱼ `weight[i, j]` × the unit numbered `sources[i, j]`."""

    sources: Ints  # one row, if all units read the same
    weight: Ball

    def at(self, rows: Ints) -> "Term":
        """Keep the units in `rows`."""
        if np.array_equal(rows, np.arange(len(self.weight.middle))):
            return self
        return Term(
            self.sources[rows] if len(self.sources) > 1 else self.sources, self.weight.at(rows)
        )


class Block(NamedTuple):
    """Units of one activation, whose terms read only units of lower levels."""

    terms: list[Term]
    bias: Ball
    level: int  # the layer that computes them, from 1; the inputs are level 0
    name: str = "identity"
    slope: Floats | None = None
    coefficients: Ball | None = None

    @property
    def is_linear(self) -> bool:
        """Whether the units are plain sums."""
        return self.name == "identity" and self.level > 0

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        terms = sum(_bytes(term.weight) + _OBJECT_BYTES for term in self.terms)
        return terms + _bytes(self.bias) + _OBJECT_BYTES


def _bytes(numbers: Ball) -> int:
    """A radius that is one broadcast zero takes none."""
    return numbers.middle.nbytes + numbers.radius.nbytes * any(numbers.radius.strides)


def to_layers(
    blocks: Sequence[Block], outputs: Ints, dtype: np.dtype[Any], allowance: Allowance
) -> tuple[tuple[Layer, ...], tuple[Radii, ...] | None]:
    """Arrange the units that `outputs` depend on; identity units carry values past a layer.

    The layers have `dtype` if it holds every weight exactly, and otherwise float64. Their radii
    are None if nothing was rounded.
    """
    sizes = [len(block.bias.middle) for block in blocks]
    starts = np.cumsum([0, *sizes])
    owners = np.repeat(np.arange(len(blocks)), sizes)
    depth = max(blocks[k].level for k in np.unique(owners[outputs]))
    last_read = np.zeros(len(owners), int)  # the highest level that reads each unit
    last_read[outputs] = depth + 1
    computed = defaultdict(list)
    for k in range(len(blocks) - 1, 0, -1):
        if len(rows := np.flatnonzero(last_read[starts[k] : starts[k + 1]])):
            computed[blocks[k].level].append(starts[k] + rows)
            for term in blocks[k].terms:
                sources = term.sources[rows] if len(term.sources) > 1 else term.sources
                last_read[sources] = np.maximum(last_read[sources], blocks[k].level)

    layers, radii = [], []
    before: Ints = np.arange(sizes[0])
    column = np.zeros(len(owners), int)
    for level in range(1, depth + 1):
        carried = before[last_read[before] > level]
        units = outputs if level == depth else np.concatenate([*computed[level][::-1], carried])
        allowance.spend(len(units) * len(before) * 8)
        column[before] = np.arange(len(before))
        shape = len(units), len(before)
        weight, bias = Ball(np.zeros(shape), np.zeros(shape)), Ball(*np.zeros((2, len(units))))
        names, slopes = np.full(len(units), "identity", object), np.zeros(len(units))
        coefficients, spread = None, np.zeros(1)
        order = np.argsort(owners[units], kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[units[order]])) + 1):
            k = owners[units[places[0]]]
            block, rows = blocks[k], units[places] - starts[k]
            if block.level < level:
                weight.middle[places, column[units[places]]] = 1
                continue
            bias.middle[places], bias.radius[places] = block.bias.at(rows)
            names[places] = block.name
            slopes[places] = 0 if block.slope is None else block.slope[rows]
            if (terms := block.coefficients) is not None:
                coefficients = shared_coefficients(coefficients, tuple(terms.middle.tolist()))
                spread = np.maximum(spread, terms.radius)
            for sources, part in (term.at(rows) for term in block.terms):
                if len(block.terms) == 1 and np.array_equal(sources, before[None]):
                    weight.middle[places] = part.middle
                    if part.radius.any():  # untouched zeros take no memory
                        weight.radius[places] = part.radius
                else:
                    _add_at(weight, (places[:, None], column[sources]), part)
        layers.append(
            Layer(weight.middle, bias.middle, tuple(names), slope=slopes, coefficients=coefficients)
        )
        radii.append(Radii(weight.radius, bias.radius, spread))
        before = units
    if any(each.any() for layer in radii for each in layer):
        return tuple(layers), tuple(radii)
    return _narrowed(layers, dtype), None


def _add_at(total: Ball, index: tuple[Ints, Ints], part: Ball) -> None:
    """Add `part` to those entries of `total`. A column may come up more than once."""
    columns = index[1]
    if len(columns) > 1 or len(np.unique(columns)) == columns.size:
        total.middle[index], total.radius[index] = total.at(index).plus(part)
        return
    # Each of at most n additions to an entry errs by 2^-53 of the sum of its terms' sizes.
    share = columns.size * 2.0**-52
    total.radius[index] += round_up(share * abs(total.middle[index]))
    np.add.at(total.radius, index, round_up(part.radius + share * abs(part.middle.astype(float))))
    np.add.at(total.middle, index, part.middle)
    total.radius[index] = round_up(total.radius[index])


def cancellation(coefficients: Floats) -> float:
    """Roughly by what factor a polynomial's terms can exceed its value, so magnifying rounding.

    It is taken near the zeros and turning points. Values count as no less than z·p′(z), which the
    rounding of z costs anyway, nor than 1 or the largest coefficient, whichever is less.
    """
    if np.count_nonzero(coefficients) < 3:
        return 1.0
    slope, sizes = polyder(coefficients), abs(coefficients)
    try:
        z = np.r_[polyroots(coefficients), polyroots(slope)].real
    except np.linalg.LinAlgError:  # the coefficients' ratios overflow
        return np.inf
    values = np.maximum(abs(polyval(z, coefficients)), abs(z * polyval(z, slope)))
    ratios = polyval(abs(z), sizes) / np.maximum(values, min(1.0, sizes.max()))
    return float(np.fmax.reduce(ratios, initial=1.0))


def _narrowed(layers: list[Layer], dtype: np.dtype[Any]) -> tuple[Layer, ...]:
    narrow = []
    for layer in layers:
        terms = np.array(layer.coefficients or ())
        wide = layer.weight, layer.bias, np.nan_to_num(layer.slopes), terms
        weight, bias, slopes, terms = (array.astype(dtype, copy=False) for array in wide)
        if not all(map(np.array_equal, (weight, bias, slopes, terms), wide)):
            return tuple(layers)
        if cancellation(terms.astype(np.float64)) > _MAX_NARROW_CANCELLATION:
            return tuple(layers)
        narrow.append(replace(layer, weight=weight, bias=bias))
    return tuple(narrow)
