"""Run a routine over a batch of points, a slice at a time, on several threads.

The threads are plain Python threads that live for one call, around code that releases the GIL.
Numba's own pools are left alone: they abort after a fork or under concurrent callers.
"""

import os
import sys
from collections import deque
from collections.abc import Callable
from threading import Thread
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats

ALIGNMENT = 64

# A slice takes about a millisecond: worth a thread, yet quick to interrupt and to share out.
_SLICE_OPERATIONS = 2**24
_SLICE_BYTES = 2**20

Worker: TypeAlias = Callable[[Floats, Floats], None]


class Routine(Protocol):
    """A way to evaluate one network."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def tile(self) -> int:
        """The number of points that it works on at once."""

    @property
    def cost(self) -> int:
        """The time that a point takes, very roughly, in multiply-adds."""

    def worker(self) -> Worker:
        """A function for one thread that fills values (n, outputs) from points (n, inputs).

        Both are C-contiguous and of the routine's dtype.
        """


def run_in_slices(routine: Routine, points: NDArray[Any], outputs: int) -> Floats:
    """Map real `points` (n, inputs), of any dtype and strides, to values (n, outputs)."""
    dtype = routine.dtype
    values = np.empty((len(points), outputs), dtype)
    by_time = _SLICE_OPERATIONS // (routine.cost + 1)
    by_memory = _SLICE_BYTES // (dtype.itemsize * max(points.shape[1], 1))
    size = routine.tile * max(min(by_time, by_memory) // routine.tile, 1)
    pending = range(0, len(points), size)
    starts = iter(pending)  # shared: each start goes to one thread
    failures: list[BaseException] = []

    def work() -> None:
        try:
            fill = routine.worker()
            for start in starts:
                fill(_plain(points[start : start + size], dtype), values[start : start + size])
        except BaseException as error:
            failures.append(error)
            deque(starts, maxlen=0)  # leave nothing for the others

    threads = min(thread_limit(), len(pending)) if len(pending) > 1 else 1
    helpers = [Thread(target=work) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
    return values


def thread_limit() -> int:
    """The number of threads that Numba would use, found without importing it if nobody has."""
    if "numba" not in sys.modules:
        setting = os.environ.get("NUMBA_NUM_THREADS", "").strip()
        if setting.isdecimal():
            return max(int(setting), 1)
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1

    import numba

    try:
        numba.threading_layer()
    except ValueError:  # `set_num_threads` was never called, and asking would start a pool
        return int(numba.config.NUMBA_NUM_THREADS)
    return int(numba.get_num_threads())


def aligned_zeros(size: int, dtype: np.dtype[Any]) -> Floats:
    memory = np.zeros(size * dtype.itemsize + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size * dtype.itemsize].view(dtype)


def _plain(points: NDArray[Any], dtype: np.dtype[Any]) -> Floats:
    """Give every slice one array type, so that Numba compiles one kernel for each dtype."""
    if points.dtype != dtype or not (points.flags.c_contiguous and points.flags.aligned):
        with np.errstate(over="ignore"):
            points = np.array(points, dtype, order="C")
    points.flags.writeable = False  # on our own view or copy
    return points
