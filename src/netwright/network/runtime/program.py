"""Lay a network out for the kernel: the steps of its layers in order, and their memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.jit import compiled
from netwright.network.runtime import kernel
from netwright.network.runtime.slices import Worker, aligned_zeros
from netwright.network.runtime.steps import Sums


@dataclass(frozen=True)
class Program:
    """Steps `slot <- activation(bias + Σ weight × slot)` over a scratch array of tiles.

    A slot is the offset of a tile in the scratch array. The inputs fill the first tiles. In a
    group only the first step has terms, and each is `relu(bias + factor × Σ)` with a factor of
    ±1. A step in no group has a group size of 0. A leaky ReLU is one, and its factor is its slope.
    """

    steps: Ints  # (steps, 4): end of its terms, slot written, activation code, size of its group
    biases: Floats  # (steps,)
    factors: Floats  # (steps,)
    sources: Ints  # (terms,): the slot that each term reads
    weights: Floats  # (terms,)
    polynomials: Ints  # (steps, 2): the places of its first and last coefficient; empty if none has
    coefficients: Floats
    outputs: Ints  # (outputs,): their slots
    scratch_size: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.weights.dtype

    @property
    def tile(self) -> int:
        return kernel.TILE_BYTES // self.weights.itemsize

    @property
    def cost(self) -> int:
        return len(self.weights) + len(self.biases)

    def worker(self) -> Worker:
        tables = self.steps, self.biases, self.factors, self.sources, self.weights
        rest = self.polynomials, self.coefficients, self.outputs
        scratch = aligned_zeros(self.scratch_size, self.dtype)
        return lambda points, values: kernel.run(*tables, *rest, scratch, points, values)


def lay_out(sums: Sums) -> Program:
    """Order the steps and give them memory, in time about linear in their size."""
    inputs, steps, values = sums
    number = inputs + len(steps.turns)
    order = np.argsort(steps.turns, kind="stable")
    lengths = steps.lengths[order]
    ends = np.cumsum(lengths)
    terms = np.repeat(np.cumsum(steps.lengths)[order] - ends, lengths) + np.arange(lengths.sum())
    sources = steps.sources[terms]
    reads = np.bincount(np.concatenate([sources, values]), minlength=number)
    slots = np.arange(number)
    tiles = _allocate(order + inputs, ends, sources, reads, slots, np.empty_like(slots))

    lanes = kernel.TILE_BYTES // steps.weights.itemsize
    if max(tiles * lanes, len(terms)) >= 2**32:
        raise InputError(f"a network with {len(terms):,} weights is too large to evaluate")
    slots *= lanes
    table = np.zeros((len(order), 4), np.uint32)
    table[:, 0], table[:, 1], table[:, 2] = ends, slots[order + inputs], steps.codes[order]
    leaders = np.flatnonzero(~steps.follows[order])
    table[leaders, 3] = np.diff(leaders, append=len(order)) * steps.late[order][leaders]
    wanted = order if len(steps.coefficients) else order[:0]
    first = steps.polynomials[wanted]
    return Program(
        steps=table,
        biases=steps.biases[order],
        factors=steps.factors[order],
        sources=slots[sources].astype(np.uint32),
        weights=steps.weights[terms],
        polynomials=np.column_stack([first, first + steps.degrees[wanted]]).astype(np.uint32),
        coefficients=steps.coefficients,
        outputs=slots[values].astype(np.uint32),
        scratch_size=tiles * lanes,
    )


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
