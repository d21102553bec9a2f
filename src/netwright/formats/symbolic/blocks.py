"""Blocks of units that may read any earlier units, and their arrangement as a chain of layers."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyder, polyroots, polyval

from netwright.arrays import Floats, Ints
from netwright.formats.symbolic.allowance import Allowance
from netwright.network.layer import Layer, shared_coefficients
from netwright.network.source import Mismatch, Radii
from netwright.rigor.midpoint_radius import Ball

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
    mismatch: Mismatch | None = None

    @property
    def is_linear(self) -> bool:
        """Whether the units are plain sums."""
        return self.name == "identity" and self.level > 0

    def size(self, shared: Container[int]) -> int:
        """The bytes that it holds, less the numbers of the terms whose `id` is in `shared`."""
        own = (term for term in self.terms if id(term) not in shared)
        terms = sum(_bytes(term.weight) for term in own) + _OBJECT_BYTES * len(self.terms)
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

    levels: list[Ints] = [np.arange(sizes[0])]
    weights = 0
    for level in range(1, depth + 1):
        carried = levels[-1][last_read[levels[-1]] > level]
        units = outputs if level == depth else np.concatenate([*computed[level][::-1], carried])
        weights += len(units) * len(levels[-1])
        allowance.check_weights(weights)
        levels.append(units)

    layers, radii = [], []
    column = np.zeros(len(owners), int)
    for level, (before, units) in enumerate(pairwise(levels), start=1):
        column[before] = np.arange(len(before))
        shape = len(units), len(before)
        weight, bias = Ball(np.zeros(shape), np.zeros(shape)), Ball(*np.zeros((2, len(units))))
        names, slopes = np.full(len(units), "identity", object), np.zeros(len(units))
        coefficients, spread, mismatches = None, np.zeros(1), np.zeros((len(units), 3))
        order = np.argsort(owners[units], kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[units[order]])) + 1):
            k = owners[units[places[0]]]
            block, rows = blocks[k], units[places] - starts[k]
            if block.level < level:
                weight.middle[places, column[units[places]]] = 1
                continue
            bias.middle[places], bias.radius[places] = block.bias.at(rows)
            names[places], mismatches[places] = block.name, block.mismatch or 0.0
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
        radii.append(Radii(weight.radius, bias.radius, spread, mismatches))
    if any(own.weight.any() or own.bias.any() or own.coefficients.any() for own in radii):
        return tuple(layers), tuple(radii)
    has_mismatch = any(own.mismatches.any() for own in radii)
    return _narrowed(layers, dtype), tuple(radii) if has_mismatch else None


def _add_at(total: Ball, index: tuple[Ints, Ints], part: Ball) -> None:
    """Add `part` to those entries of `total`. A column may come up more than once."""
    if (np.diff(np.sort(index[1])) != 0).all():
        places, part = index, total.at(index).plus(part)
    else:
        flat = (index[0] * total.middle.shape[1] + index[1]).ravel()
        flat, part = _merged(flat, Ball(*(each.ravel().astype(np.float64) for each in part)))
        places = np.divmod(flat, total.middle.shape[1])
        part = total.at(places).plus(part)
    total.middle[places] = part.middle
    if part.radius.any():  # a radius never shrinks, and untouched zeros take no memory
        total.radius[places] = part.radius


def _merged(keys: Ints, values: Ball) -> tuple[Ints, Ball]:
    """The distinct `keys`, and for each the sum of its `values`, added in pairs."""
    used = np.flatnonzero((values.middle != 0) | (values.radius != 0))
    order = used[np.argsort(keys[used], kind="stable")]
    keys, values = keys[order], values.at(order)
    while (keys[1:] == keys[:-1]).any():
        is_second = (np.arange(len(keys)) - np.searchsorted(keys, keys)) % 2 == 1
        first = np.flatnonzero(is_second) - 1
        values.middle[first], values.radius[first] = values.at(first).plus(values.at(is_second))
        keys, values = keys[~is_second], values.at(~is_second)
    return keys, values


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
