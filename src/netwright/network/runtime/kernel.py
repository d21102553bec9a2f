"""The compiled loop that runs a program over tiles of points.

A tile holds one unit's value at `TILE_BYTES / itemsize` points. It is a plain LLVM vector,
which LLVM splits into whatever registers the processor has, so a sum stays in registers from
its bias to its activation.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from netwright.arrays import Floats, Ints
from netwright.jit import compiled
from netwright.network.activations import ACTIVATIONS
from netwright.network.runtime.slices import ALIGNMENT

# Eight AVX2 registers: enough independent sums to hide the latency of a multiply-add.
TILE_BYTES = 256

_IDENTITY = ACTIVATIONS["identity"].code
_RELU = ACTIVATIONS["relu"].code
_LEAKY_RELU = ACTIVATIONS["leaky_relu"].code
_STEP = ACTIVATIONS["step"].code
_TANH = ACTIVATIONS["tanh"].code
_SQUARE = ACTIVATIONS["square"].code
_COS = ACTIVATIONS["cos"].code
_SIN = ACTIVATIONS["sin"].code
_POLYNOMIAL = ACTIVATIONS["polynomial"].code


class _Tile(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = TILE_BYTES * 8 // dtype.bitwidth
        super().__init__(name=f"Tile({dtype})")


class _TileModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, tile: _Tile) -> None:
        element = manager.lookup(tile.dtype).get_value_type()
        super().__init__(manager, tile, ir.VectorType(element, tile.lanes))


register_model(_Tile)(_TileModel)


def _operation(typer: Any) -> Any:
    """Make a function that returns a signature and emits LLVM IR callable from compiled code."""
    return intrinsic(typer)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, args[0]).data
    vector = context.get_value_type(_Tile(array.dtype))
    offset = context.cast(builder, args[1], signature.args[1], types.uintp)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


@_operation
def _load(_: Any, scratch: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=ALIGNMENT)

    return _Tile(scratch.dtype)(scratch, offset), emit


@_operation
def _store(_: Any, scratch: Any, offset: Any, tile: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=ALIGNMENT)
        return context.get_dummy_value()

    return types.none(scratch, offset, tile), emit


@_operation
def _broadcast(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        first = builder.insert_element(vector(ir.Undefined), args[0], ir.IntType(32)(0))
        zeros = ir.VectorType(ir.IntType(32), vector.count)(None)
        return builder.shuffle_vector(first, first, zeros)

    return _Tile(number)(number), emit


@_operation
def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0].type
        name = f"llvm.fmuladd.v{a.lanes}f{a.dtype.bitwidth}"
        kind = ir.FunctionType(vector, [vector] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return a(a, b, c), emit


@_operation
def _relu(_: Any, tile: Any) -> Any:
    """max(tile, 0), keeping NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = args[0].type(None)
        return builder.select(builder.fcmp_ordered("<", args[0], zero), zero, args[0])

    return tile(tile), emit


@_operation
def _leaky_relu(_: Any, tile: Any, slope: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        negative = builder.fcmp_ordered("<", args[0], args[0].type(None))
        return builder.select(negative, builder.fmul(*args), args[0])

    return tile(tile, slope), emit


@_operation
def _step(_: Any, tile: Any) -> Any:
    """1 where tile > 0 and 0 where tile ≤ 0, keeping NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero, one = args[0].type(None), args[0].type([1.0] * tile.lanes)
        rest = builder.select(builder.fcmp_ordered("<=", args[0], zero), zero, args[0])
        return builder.select(builder.fcmp_ordered(">", args[0], zero), one, rest)

    return tile(tile), emit


@compiled
def _smooth(z: float, code: int) -> float:
    """tanh, cos, sin or the sigmoid, by the C library in float64."""
    if code == _TANH:
        return math.tanh(z)
    if code == _COS:
        return math.cos(z)
    if code == _SIN:
        return math.sin(z)
    small = math.exp(-abs(z))
    return (small if z < 0 else 1.0) / (1.0 + small)


@compiled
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
                if code == _RELU:
                    _store(scratch, target, _relu(total))
                elif code == _IDENTITY:
                    _store(scratch, target, total)
                elif code == _LEAKY_RELU:
                    _store(scratch, target, _leaky_relu(total, _broadcast(factors[step])))
                elif code == _STEP:
                    _store(scratch, target, _step(total))
                elif code == _SQUARE:
                    _store(scratch, target, _multiply_add(total, total, _broadcast(zero)))
                elif code == _POLYNOMIAL:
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
