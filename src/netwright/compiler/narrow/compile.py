"""The last resort under a limit on width."""

from dataclasses import replace

import numpy as np

from netwright.circuit.chain import Frame
from netwright.compiler.narrow.ladder import ladder, summands
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled, OverBudget, TooTight
from netwright.errors import UndecidedError, UnreachableError

MAX_DEPTH = 20_000

_MAX_STRING_INPUTS = 8
_WORK, _BRIEF_WORK = 3e10, 1e9


def below_minimal(request: Request) -> str:
    """Why the width is too little at any depth, to follow a refusal; nothing if it is enough."""
    inputs = len(frozenset().union(*(root.variables for root in request.roots)))
    if request.width is None or request.width > inputs:
        return ""
    return (
        f": with {inputs} input(s) the minimal width is {inputs + 1}, since narrower ReLU "
        "networks of any depth have no bounded level set, and fit only special formulas"
    )


class NarrowPath:
    """A `Path` for widths from `least_width` up: a unit for each input in use and each output.

    Requests differ from the first only in tolerance and limits.
    """

    def __init__(self, request: Request) -> None:
        roots, ranges = request.roots, request.ranges
        used = frozenset().union(*(root.variables for root in roots))
        self._frame = Frame(ranges.limits, [k for k, name in enumerate(ranges.box) if name in used])
        self._inputs = len(used)
        self.least_width = len(used) + len(roots)
        self._sums = [parts for parts in map(summands, roots) if parts is not None]
        self._is_ladder = len(self._sums) == len(roots)
        self.is_brief = False  # set where the answer only improves a refusal's advice
        self._known: dict[tuple[float, int], Compiled] = {}
        self._tried: dict[tuple[float, int], int] = {}  # the depth to which each search went

    def __call__(self, request: Request) -> Compiled:
        width, depth = request.width or 0, min(request.depth or MAX_DEPTH, MAX_DEPTH)
        if width < self.least_width or not self._inputs:
            raise OverBudget
        key = request.tol, width if self._is_ladder else 0
        deepest = depth if self._is_ladder else _draft_depth(depth)
        if key not in self._known and deepest > self._tried.get(key, 0):
            self._tried[key] = deepest
            if built := self._compile(request, width, deepest):
                self._known[key] = built
        if key not in self._known or self._known[key].depth > depth:
            raise OverBudget
        return self._known[key]

    def _compile(self, request: Request, width: int, deepest: int) -> Compiled | None:
        """Some of the tolerance is set aside for rounding, and more if that proves too little."""
        tol = request.tol
        reserve = (0.002 if request.dtype == np.float64 else 0.05) * tol
        for _ in range(2):
            try:
                built = self._build(replace(request, tol=tol - reserve), width, deepest)
            except (TooTight, OverflowError, UnreachableError, UndecidedError):
                return None
            if built is None or request.is_met_by(built.error_bounds):
                return built
            excess = float(np.max(built.error_bounds * request.weights)) - tol
            if not (reserve := 2 * (reserve + excess)) <= 0.7 * tol:
                break
        return None

    def _build(self, request: Request, width: int, deepest: int) -> Compiled | None:
        if self._is_ladder:
            pace = width - self.least_width + 1
            most = min(
                _draft_depth(deepest) * pace, MAX_DEPTH // 10 if self.is_brief else MAX_DEPTH
            )
            return ladder(request, self._sums, self._frame, width, deepest, most)
        if self._inputs > _MAX_STRING_INPUTS:
            return None
        from netwright.compiler.narrow.strings import strings  # Numba is slow to load

        return strings(request, self._frame, _BRIEF_WORK if self.is_brief else _WORK, deepest)


def _draft_depth(depth: int) -> int:
    """A first draft or an estimate can be several times too deep, so a search goes further."""
    return min(4 * depth + 20, MAX_DEPTH)
