"""Run a program over a batch of points, a slice at a time, on several threads.

The threads are plain Python threads that live for one call, around a kernel that releases the
GIL. Numba's own pools are left alone: they abort after a fork or under concurrent callers.
"""

from collections import deque
from threading import Thread
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats
from netwright.network import kernel
from netwright.network.program import Program

# A slice takes about a millisecond: worth a thread, yet quick to interrupt and to share out.
_SLICE_TILE_OPERATIONS = 2**19
_SLICE_BYTES = 2**20


def evaluate(program: Program, points: NDArray[Any]) -> Floats:
    """Map real `points` (n, inputs), of any dtype and strides, to values (n, outputs)."""
    dtype = program.weights.dtype
    values = np.empty((len(points), len(program.outputs)), dtype)
    size = _slice_size(program, points.shape[1])
    pending = range(0, len(points), size)
    starts = iter(pending)  # shared: each start goes to one thread
    failures: list[BaseException] = []

    def work() -> None:
        try:
            scratch = _aligned_zeros(program.scratch_size, dtype)
            for start in starts:
                kernel.run(
                    program.steps,
                    program.biases,
                    program.factors,
                    program.sources,
                    program.weights,
                    program.outputs,
                    scratch,
                    _plain(points[start : start + size], dtype),
                    values[start : start + size],
                )
        except BaseException as error:
            failures.append(error)
            deque(starts, maxlen=0)  # leave nothing for the others

    helpers = [Thread(target=work) for _ in range(min(thread_limit(), len(pending)) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
    return values


def thread_limit() -> int:
    try:
        numba.threading_layer()
    except ValueError:  # `set_num_threads` was never called, and asking would start a pool
        return int(numba.config.NUMBA_NUM_THREADS)
    return int(numba.get_num_threads())


def _slice_size(program: Program, inputs: int) -> int:
    lanes = kernel.TILE_BYTES // program.weights.itemsize
    by_time = _SLICE_TILE_OPERATIONS // (len(program.weights) + len(program.biases) + 1)
    by_memory = _SLICE_BYTES // (kernel.TILE_BYTES * max(inputs, 1))
    return lanes * max(min(by_time, by_memory), 1)


def _aligned_zeros(size: int, dtype: np.dtype[Any]) -> Floats:
    memory = np.zeros(size * dtype.itemsize + kernel.ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % kernel.ALIGNMENT
    return memory[start : start + size * dtype.itemsize].view(dtype)


def _plain(points: NDArray[Any], dtype: np.dtype[Any]) -> Floats:
    """Give every slice one array type, so that Numba compiles one kernel for each dtype."""
    if points.dtype != dtype or not (points.flags.c_contiguous and points.flags.aligned):
        with np.errstate(over="ignore"):
            points = np.array(points, dtype, order="C")
    points.flags.writeable = False  # on our own view or copy
    return points
