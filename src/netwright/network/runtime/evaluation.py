"""Choose an engine for a network, and run it over slices of a batch on several threads.

- The kernel runs any network.
- Generated code runs small sparse networks of hinges, as compiled ones are, about twice as fast.
  It is also ready in a fraction of the time that compiling the kernel takes.
- A table runs one hidden layer of one input, in a time that hardly grows with its width: in
  integers at first, and by a vector look-up once there are enough points to pay for compiling it.

Whether a network has a table depends on its layers alone, and generated code does the kernel's
arithmetic in the kernel's order. So the choices made here, by cost, never change a value.
"""

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats
from netwright.network.layer import Layer
from netwright.network.runtime.steps import LEAKY_RELU, Sums, Worker, sums_of
from netwright.network.runtime.table import Table, tabulate
from netwright.parallel import on_threads, thread_limit

# A network that has been given this many points, over all its calls, is likely to get more.
_POINTS_FOR_CODE = 500_000
_POINTS_FOR_LOOKUP = 20_000

# A size counts terms and steps. Generating code takes time in proportion to it.
_MAX_SIZE = 6000
_KERNEL_SIZE = 4000  # compiling the kernel takes longer than generating this much
_FIXED_SIZE = 100  # the time that any piece of code takes, as a size
_MAX_MEAN_TERMS = 8  # on longer sums the kernel is as fast

# A slice takes about a millisecond: worth a thread, yet quick to interrupt and to share out.
_SLICE_OPERATIONS = 2**24
_SLICE_BYTES = 2**20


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


class Evaluator:
    """Evaluates one chain of layers, and owns whatever is compiled for it."""

    # Even small batches get generated code, until the process has spent this much on it or has
    # loaded the kernel anyway.
    _allowance: ClassVar[int] = _KERNEL_SIZE

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._outputs = len(layers[-1].bias)
        self._points = 0
        self._form: Table | Sums = tabulate(layers) or sums_of(layers)
        self._routine: Routine | None = None
        self._final = False

    def __call__(self, points: NDArray[Any]) -> Floats:
        """Map real `points` (n, inputs), of any dtype and strides, to values (n, outputs)."""
        return run_in_slices(self.routine(len(points)), points, self._outputs)

    def routine(self, count: int) -> Routine:
        """The routine for the next `count` points.

        There is no lock for a fork to catch held. At worst, two threads compile the same code.
        """
        self._points += count
        if not self._final and self._wants_code():
            self._routine = self._generate()
            self._final = True
        if self._routine is None:
            self._routine = self._general()
        return self._routine

    def _wants_code(self) -> bool:
        if isinstance(self._form, Table):
            return self._points >= _POINTS_FOR_LOOKUP
        if self._size is None:
            return False
        if self._size <= Evaluator._allowance:
            Evaluator._allowance -= self._size
            return True
        return self._points >= _POINTS_FOR_CODE

    @cached_property
    def _size(self) -> int | None:
        """The size of the code that the network would get; None if it is to get none."""
        if isinstance(self._form, Table):
            return None
        inputs, steps, outputs = self._form
        terms, count = len(steps.weights), len(steps.codes)
        size = _FIXED_SIZE + terms + count + 8 * (inputs + len(outputs))
        suits = size <= _MAX_SIZE and terms <= _MAX_MEAN_TERMS * count
        return size if suits and (steps.codes <= LEAKY_RELU).all() else None

    def _generate(self) -> Routine:
        from netwright.network.runtime import generated, lookup

        if isinstance(self._form, Table):
            return lookup.Lookup(self._form)
        return generated.generate(self._form)

    def _general(self) -> Routine:
        if isinstance(self._form, Table):
            return self._form
        from netwright.network.runtime.kernel import lay_out

        Evaluator._allowance = 0
        return lay_out(self._form)


def run_in_slices(routine: Routine, points: NDArray[Any], outputs: int) -> Floats:
    """Map real `points` (n, inputs), of any dtype and strides, to values (n, outputs)."""
    dtype = routine.dtype
    values = np.empty((len(points), outputs), dtype)
    by_time = _SLICE_OPERATIONS // (routine.cost + 1)
    by_memory = _SLICE_BYTES // (dtype.itemsize * max(points.shape[1], 1))
    size = routine.tile * max(min(by_time, by_memory) // routine.tile, 1)
    pending = range(0, len(points), size)
    starts = iter(pending)  # shared: each start goes to one thread

    def work() -> None:
        fill = routine.worker()
        for start in starts:
            fill(_plain(points[start : start + size], dtype), values[start : start + size])

    threads = min(thread_limit(), len(pending)) if len(pending) > 1 else 1
    on_threads([work] * threads, stop=lambda: deque(starts, maxlen=0))
    return values


def _plain(points: NDArray[Any], dtype: np.dtype[Any]) -> Floats:
    """Give every slice one array type, so that Numba compiles one kernel for each dtype."""
    if points.dtype != dtype or not (points.flags.c_contiguous and points.flags.aligned):
        with np.errstate(over="ignore"):
            points = np.array(points, dtype, order="C")
    points.flags.writeable = False  # on our own view or copy
    return points
