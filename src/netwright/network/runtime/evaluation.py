"""Choose how to evaluate a network: by its table, by code generated for it, or by the kernel.

Whether a network has a table depends on its layers alone, and generated code does the kernel's
arithmetic in the kernel's order. So the choices made here, by cost, never change a value.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats
from netwright.network.activations import ACTIVATIONS
from netwright.network.layer import Layer
from netwright.network.runtime.slices import Routine, run_in_slices
from netwright.network.runtime.steps import Sums, sums_of
from netwright.network.runtime.table import Table, tabulate

# A network that has been given this many points, over all its calls, is likely to get more.
_POINTS_FOR_CODE = 500_000
_POINTS_FOR_LOOKUP = 20_000

# A size counts terms and steps. Generating code takes time in proportion to it.
_MAX_SIZE = 4000
_FIXED_SIZE = 100  # the time that any piece of code takes, as a size
_MAX_MEAN_TERMS = 8  # on longer sums the kernel is as fast

_VECTOR_CODES = [ACTIVATIONS[name].code for name in ("identity", "relu", "leaky_relu")]


class Evaluator:
    """Evaluates one chain of layers, and owns whatever is compiled for it."""

    # Loading Numba takes longer than generating this much code, so even small batches get
    # generated code until the process has spent it or has loaded the kernel anyway.
    _allowance: ClassVar[int] = _MAX_SIZE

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
        return size if suits and np.isin(steps.codes, _VECTOR_CODES).all() else None

    def _generate(self) -> Routine:
        from netwright.network.runtime import generated, lookup

        if isinstance(self._form, Table):
            return lookup.Lookup(self._form)
        return generated.generate(self._form)

    def _general(self) -> Routine:
        if isinstance(self._form, Table):
            return self._form
        from netwright.network.runtime.program import lay_out

        Evaluator._allowance = 0
        return lay_out(self._form)
