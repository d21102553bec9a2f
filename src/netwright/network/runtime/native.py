"""Compile LLVM IR for this processor, and call it on arrays."""

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats, aligned_zeros
from netwright.jit.machine import host as host, loaded
from netwright.network.runtime.steps import Worker

SCALARS = {4: "float", 8: "double"}


class Function:
    """`void @run(i64 count, ptr, …)` of some IR. Its machine code lives as long as this object.

    No IR pass is run, and no fast-math flag is set, so the arithmetic is what the text says.
    """

    def __init__(self, source: str, pointers: int) -> None:
        machine = host().machine(1)
        # The global context would keep the types and constants for good.
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            code = machine.emit_object(module)
        kind = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * pointers)
        self._run = loaded(code, kind)

    def __call__(self, count: int, *arrays: NDArray[Any]) -> None:
        """Run without the GIL. Nothing is checked."""
        self._run(count, *(array.ctypes.data for array in arrays))


@dataclass(frozen=True)
class Native:
    """A routine that calls `function(count, points, values, scratch, *tables)`.

    The count is always a positive multiple of `tile`.
    """

    function: Function
    tables: Sequence[NDArray[Any]]
    dtype: np.dtype[Any]
    tile: int
    cost: int
    scratch_size: int = 0

    def worker(self) -> Worker:
        rest = aligned_zeros(self.scratch_size, self.dtype), *self.tables

        def fill(points: Floats, values: Floats) -> None:
            whole = len(points) - len(points) % self.tile
            if whole:
                self.function(whole, points, values, *rest)
            if left := len(points) - whole:
                padded = np.zeros((self.tile, points.shape[1]), self.dtype)
                padded[:left] = points[whole:]
                results = np.empty((self.tile, values.shape[1]), self.dtype)
                self.function(self.tile, padded, results, *rest)
                values[whole:] = results[:left]

        return fill


def vector(scalar: str, items: Sequence[object]) -> str:
    """A constant vector, without its type."""
    return "<" + ", ".join(f"{scalar} {item}" for item in items) + ">"


def double(number: float) -> str:
    """An exact literal."""
    return "0x" + struct.pack(">d", number).hex()
