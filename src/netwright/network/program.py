"""Lay a network out as the list of sparse sums that the kernel runs.

Each unit stays a sum of its bias and its weight × value products, which is what a certificate
covers. Three things change the work without leaving that form:

- Zero weights are left out.
- A unit that only repeats a value (weight 1, bias 0, an activation that cannot alter it)
  shares that value's memory.
- A long sum is cut into pieces, one for each `_BAND` of units in the layer that it reads. A
  piece resumes with the exact term 1 × (the sum so far). A band is finished just before the
  pieces that read it, so a layer of millions of units passes through a few kilobytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.errors import InputError
from netwright.network.activations import ACTIVATIONS
from netwright.network.jit import compiled
from netwright.network.kernel import TILE_BYTES
from netwright.network.layer import Layer

_BAND = 64  # tiles; half of a small first-level cache
_SHORT = 16  # a sum of no more terms is never cut


@dataclass(frozen=True)
class Program:
    """Steps `slot <- activation(bias + Σ weight × slot)` over a scratch array of tiles.

    A slot is the offset of a tile in the scratch array. The inputs fill the first tiles.
    """

    steps: Ints  # (steps, 3): where its terms end, the slot it writes, its activation's code
    biases: Floats  # (steps,)
    sources: Ints  # (terms,): the slot that each term reads
    weights: Floats  # (terms,)
    outputs: Ints  # (outputs,): their slots
    scratch_size: int


class _Steps(NamedTuple):
    """Steps that name values by number: the inputs first, then the result of each step."""

    turns: Ints  # steps run in order of turn, then of number
    lengths: Ints
    codes: Ints
    biases: Floats
    sources: Ints
    weights: Floats


def lay_out(layers: Sequence[Layer]) -> Program:
    """Build the program of a valid chain of layers, in time about linear in their size."""
    inputs = layers[0].weight.shape[1]
    values: Ints = np.arange(inputs)
    rectified = np.zeros(len(values), bool)
    parts, number, turn = [], inputs, 0
    for layer in layers:
        next_turn = turn + 2 * (layer.weight.shape[1] // _BAND + 1)
        part, values, rectified = _layer_steps(layer, values, rectified, number, turn, next_turn)
        parts.append(part)
        number, turn = number + len(part.turns), next_turn
    steps = _Steps(*map(np.concatenate, zip(*parts, strict=True)))

    order = np.argsort(steps.turns, kind="stable")
    lengths = steps.lengths[order]
    ends = np.cumsum(lengths)
    terms = np.repeat(np.cumsum(steps.lengths)[order] - ends, lengths) + np.arange(lengths.sum())
    sources = steps.sources[terms]
    reads = np.bincount(np.concatenate([sources, values]), minlength=number)
    slots = np.arange(number)
    tiles = _allocate(order + inputs, ends, sources, reads, slots, np.empty_like(slots))

    lanes = TILE_BYTES // steps.weights.itemsize
    if max(tiles * lanes, len(terms)) >= 2**32:
        raise InputError(f"A network with {len(terms):,} weights is too large to evaluate.")
    slots *= lanes
    table = np.empty((len(order), 3), np.uint32)
    table[:, 0], table[:, 1], table[:, 2] = ends, slots[order + inputs], steps.codes[order]
    return Program(
        steps=table,
        biases=steps.biases[order],
        sources=slots[sources].astype(np.uint32),
        weights=steps.weights[terms],
        outputs=slots[values].astype(np.uint32),
        scratch_size=tiles * lanes,
    )


def _layer_steps(
    layer: Layer, values: Ints, rectified: Bools, number: int, turn: int, next_turn: int
) -> tuple[_Steps, Ints, Bools]:
    """Make a layer's steps, numbering their results from `number`.

    `values` numbers what the layer reads and `rectified` marks what is never negative; both
    are returned for the layer's own units. Band b of what it reads is finished in turn
    `turn + 2b`, and the pieces that read it run in the turn after.
    """
    units = len(layer.bias)
    codes = sum(entry.code * layer.uses(name) for name, entry in ACTIVATIONS.items())
    relu = layer.uses("relu")
    rows, columns = np.divmod(np.flatnonzero(layer.weight != 0), max(len(values), 1))
    weights = layer.weight[rows, columns]
    counts = np.bincount(rows, minlength=units)

    repeats = (counts[rows] == 1) & (weights == 1) & (layer.bias[rows] == 0)
    repeats &= layer.uses("identity")[rows] | (relu[rows] & rectified[columns])
    own_values = np.empty(units, np.intp)
    own_values[rows[repeats]] = values[columns[repeats]]
    own_rectified = relu.copy()
    own_rectified[rows[repeats]] = rectified[columns[repeats]]
    rows, columns, weights = rows[~repeats], columns[~repeats], weights[~repeats]

    bands = np.where(counts[rows] > _SHORT, columns // _BAND, 0)
    starts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(bands, prepend=-1))
    constants = np.flatnonzero(counts == 0)
    unit = np.concatenate([rows[starts], constants])
    band = np.concatenate([bands[starts], np.zeros_like(constants)])
    lengths = np.concatenate([np.diff(starts, append=len(rows)), np.zeros_like(constants)])
    resumes = np.diff(unit, prepend=-1) == 0
    finishes = np.diff(unit, append=-1) != 0
    own_values[unit[finishes]] = number + np.flatnonzero(finishes)

    resumed = np.flatnonzero(resumes)
    steps = _Steps(
        turns=np.where(finishes, next_turn + 2 * (unit // _BAND), turn + 2 * band + 1),
        lengths=lengths + resumes,
        codes=np.where(finishes, np.take(codes, unit), ACTIVATIONS["identity"].code),
        biases=np.where(resumes, 0, layer.bias[unit]),
        sources=np.insert(values[columns], starts[resumed], number + resumed - 1),
        weights=np.insert(weights, starts[resumed], 1),
    )
    return steps, own_values, own_rectified


@compiled
def _allocate(
    results: Ints, ends: Ints, sources: Ints, reads: Ints, slots: Ints, free: Ints
) -> int:
    """Fill `slots` with a tile for each result, reusing tiles after their last read.

    `reads` counts the reads of each value and is used up. Returns the number of tiles.
    """
    tiles = len(slots) - len(results)
    spare = term = 0
    for step in range(len(results)):
        while term < ends[step]:
            source = sources[term]
            reads[source] -= 1
            if reads[source] == 0:
                free[spare] = slots[source]
                spare += 1
            term += 1
        if spare == 0:
            free[0] = tiles
            tiles += 1
            spare = 1
        slots[results[step]] = free[spare - 1]
        if reads[results[step]] > 0:
            spare -= 1
    return tiles
