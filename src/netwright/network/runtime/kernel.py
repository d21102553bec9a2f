"""The general engine: a network's steps laid out in memory, and the compiled loop that runs them.

The loop works on tiles. A tile holds one unit's value at `TILE_BYTES / itemsize` points. It is a
plain LLVM vector, which LLVM splits into whatever registers the processor has, so a sum stays in
registers from its bias to its activation. There is a branch for each kind of activation, and
those for smooth ones are made from the table.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from netwright.arrays import ALIGNMENT, Floats, Ints, aligned_zeros
from netwright.errors import InputError
from netwright.jit import bound, intrinsic, standalone, subroutine
from netwright.jit.simd import call
from netwright.network.activations import ACTIVATIONS, Smooth
from netwright.network.runtime.steps import (
    IDENTITY,
    LEAKY_RELU,
    POLYNOMIAL,
    RELU,
    SMOOTH,
    STEP,
    Sums,
    Worker,
)

# Eight AVX2 registers: enough independent sums to hide the latency of a multiply-add.
TILE_BYTES = 256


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
        return TILE_BYTES // self.weights.itemsize

    @property
    def cost(self) -> int:
        return len(self.weights) + len(self.biases)

    @cached_property
    def _run(self) -> Callable[..., Any]:
        tables = self.steps, self.biases, self.factors, self.sources, self.weights
        return bound(run, *tables, self.polynomials, self.coefficients, self.outputs)

    def worker(self) -> Worker:
        return partial(self._run, aligned_zeros(self.scratch_size, self.dtype))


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

    lanes = TILE_BYTES // steps.weights.itemsize
    if max(tiles * lanes, len(terms)) >= 2**32:
        raise InputError(
            f"a network with {len(terms):,} weights is too large to evaluate; split it by outputs"
        )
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


@standalone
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


def _tile(dtype: Any) -> Any:
    from netwright.jit.lowering import Vector

    return Vector(dtype, TILE_BYTES * 8 // dtype.bitwidth)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    from numba import uintp

    array = signature.args[0]
    data = context.make_array(array)(context, builder, args[0]).data
    vector = context.get_value_type(_tile(array.dtype))
    offset = context.cast(builder, args[1], signature.args[1], uintp)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


@intrinsic
def _load(_: Any, scratch: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=ALIGNMENT)

    return _tile(scratch.dtype)(scratch, offset), emit


@intrinsic
def _store(_: Any, scratch: Any, offset: Any, tile: Any) -> Any:
    from numba import none

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=ALIGNMENT)
        return context.get_dummy_value()

    return none(scratch, offset, tile), emit


@intrinsic
def _broadcast(_: Any, number: Any) -> Any:
    from netwright.jit.lowering import broadcast

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, context.get_value_type(signature.return_type), args[0])

    return _tile(number)(number), emit


@intrinsic
def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, "fmuladd", *args)

    return a(a, b, c), emit


@intrinsic
def _relu(_: Any, tile: Any) -> Any:
    """max(tile, 0), keeping NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = args[0].type(None)
        return builder.select(builder.fcmp_ordered("<", args[0], zero), zero, args[0])

    return tile(tile), emit


@intrinsic
def _leaky_relu(_: Any, tile: Any, slope: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        negative = builder.fcmp_ordered("<", args[0], args[0].type(None))
        return builder.select(negative, builder.fmul(*args), args[0])

    return tile(tile, slope), emit


@intrinsic
def _step(_: Any, tile: Any) -> Any:
    """1 where tile > 0 and 0 where tile ≤ 0, keeping NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero, one = args[0].type(None), args[0].type([1.0] * tile.lanes)
        rest = builder.select(builder.fcmp_ordered("<=", args[0], zero), zero, args[0])
        return builder.select(builder.fcmp_ordered(">", args[0], zero), one, rest)

    return tile(tile), emit


def _branches(rows: Sequence[Smooth]) -> Any:
    """A function of z and a step's code, with one branch for each of `rows`."""
    inlined = partial(subroutine, forceinline=True)
    if not rows:
        return inlined(lambda z, code: z)
    own, value, rest = SMOOTH + rows[0].code, rows[0].scalar or rows[0].numpy, _branches(rows[1:])
    function = value if isinstance(value, np.ufunc) else inlined(value)
    return inlined(lambda z, code: function(z) if code == own else rest(z, code))


# A smooth activation of one float64, for which Numba calls the C library.
_smooth = _branches([row for row in ACTIVATIONS.values() if isinstance(row, Smooth)])


@standalone
def run(
    steps: Ints,
    biases: Floats,
    factors: Floats,
    sources: Ints,
    weights: Floats,
    polynomials: Ints,
    coefficients: Floats,
    outputs: Ints,
    scratch: Floats,
    points: Floats,
    values: Floats,
) -> None:
    """Fill `values` (n, outputs) from `points` (n, inputs); see `Program` for the rest.

    Nothing is checked: `scratch` must start at a multiple of `ALIGNMENT` bytes and hold every
    slot. Indices are unsigned, which spares Numba's test for negative ones.
    """
    index = np.uint64
    zero, one = scratch.dtype.type(0), index(1)
    count, inputs = index(points.shape[0]), index(points.shape[1])
    lanes = index(TILE_BYTES // scratch.itemsize)
    for start in range(index(0), count, lanes):
        first = index(start)
        filled = min(lanes, count - first)
        has_nan = False
        for column in range(inputs):
            for lane in range(filled):
                x = points[first + lane, column]
                scratch[column * lanes + lane] = x
                has_nan |= x != x

        step = term = index(0)
        while step < index(len(biases)):
            end, group = steps[step, 0], steps[step, 3]
            total = _broadcast(biases[step] if group == 0 else zero)
            while term < end:
                weight = _broadcast(weights[term])
                total = _multiply_add(weight, _load(scratch, sources[term]), total)
                term += one
            if group == 0:
                target, code = steps[step, 1], steps[step, 2]
                if code == RELU:
                    _store(scratch, target, _relu(total))
                elif code == IDENTITY:
                    _store(scratch, target, total)
                elif code == LEAKY_RELU:
                    _store(scratch, target, _leaky_relu(total, _broadcast(factors[step])))
                elif code == STEP:
                    _store(scratch, target, _step(total))
                elif code == POLYNOMIAL:
                    place = index(polynomials[step, 1])
                    value = _broadcast(coefficients[place])
                    while place > polynomials[step, 0]:
                        place -= one
                        value = _multiply_add(value, total, _broadcast(coefficients[place]))
                    _store(scratch, target, value)
                else:
                    _store(scratch, target, total)
                    for lane in range(target, target + filled):
                        scratch[lane] = _smooth(np.float64(scratch[lane]), code)
            else:
                for unit in range(step, step + group):
                    sign, bias = _broadcast(factors[unit]), _broadcast(biases[unit])
                    value = _multiply_add(sign, total, bias)
                    _store(scratch, steps[unit, 1], _relu(value))
            step += max(index(group), one)

        for column in range(index(len(outputs))):
            slot = index(outputs[column])
            for lane in range(filled):
                values[first + lane, column] = scratch[slot + lane] + zero  # never -0
        if has_nan:  # skipping zero weights would otherwise hide it from some outputs
            for row in range(first, first + filled):
                for column in range(inputs):
                    if np.isnan(points[row, column]):
                        for output in range(len(outputs)):
                            values[row, output] = np.nan
