"""The last resort under a limit on width."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright.compiler.narrow.chain import MAX_DEPTH, Frame
from netwright.compiler.narrow.ladder import ladder, summands
from netwright.compiler.result import Compiled, TooTight
from netwright.errors import UndecidedError, UnreachableError
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges

_MAX_STRING_INPUTS = 8
_WORK, _BRIEF_WORK = 3e10, 1e9


def below_minimal(roots: Sequence[Expr], width: int | None) -> str:
    """Why `width` is too little at any depth, to follow a refusal; nothing if it is enough."""
    inputs = len(frozenset().union(*(root.variables for root in roots)))
    if width is None or width > inputs:
        return ""
    return (
        f": with {inputs} input(s) the minimal width is {inputs + 1}, since narrower ReLU "
        "networks of any depth have no bounded level set, and fit only special formulas"
    )


class NarrowCompiler:
    """Networks from `least_width` up: a unit for each input in use, and one for each output."""

    def __init__(self, roots: Sequence[Expr], ranges: Ranges, dtype: np.dtype[Any]) -> None:
        self._roots, self._ranges, self._dtype = roots, ranges, dtype
        used = frozenset().union(*(root.variables for root in roots))
        self._frame = Frame(ranges.limits, [k for k, name in enumerate(ranges.box) if name in used])
        self.inputs = len(used)
        self.least_width = len(used) + len(roots)
        self._sums = [parts for parts in map(summands, roots) if parts is not None]
        self._is_ladder = len(self._sums) == len(roots)
        self.is_brief = False  # set where the answer only improves a refusal's advice
        self._known: dict[tuple[float, int], Compiled] = {}
        self._tried: dict[tuple[float, int], int] = {}  # the depth to which each search went

    def within(self, tol: float, width: int, depth: int | None = None) -> Compiled | None:
        if width < self.least_width or not self.inputs:
            return None
        key, depth = (tol, width if self._is_ladder else 0), min(depth or MAX_DEPTH, MAX_DEPTH)
        deepest = depth if self._is_ladder else _draft_depth(depth)
        if key not in self._known and deepest > self._tried.get(key, 0):
            self._tried[key] = deepest
            if built := self._compile(tol, width, deepest):
                self._known[key] = built
        found = self._known.get(key)
        return found if found and found.depth <= depth else None

    def _compile(self, tol: float, width: int, deepest: int) -> Compiled | None:
        """Some of the tolerance is set aside for rounding, and more if that proves too little."""
        reserve = (0.002 if self._dtype == np.float64 else 0.05) * tol
        for _ in range(2):
            try:
                built = self._build(tol - reserve, width, deepest)
            except (TooTight, OverflowError, UnreachableError, UndecidedError):
                return None
            if built is None or (excess := float(np.max(built.error_bounds)) - tol) <= 0:
                return built
            if not (reserve := 2 * (reserve + excess)) <= 0.7 * tol:
                break
        return None

    def _build(self, tol: float, width: int, deepest: int) -> Compiled | None:
        if self._is_ladder:
            pace = width - self.least_width + 1
            most = min(
                _draft_depth(deepest) * pace, MAX_DEPTH // 10 if self.is_brief else MAX_DEPTH
            )
            return ladder(
                self._sums, self._ranges, self._frame, tol, self._dtype, width, deepest, most
            )
        if self.inputs > _MAX_STRING_INPUTS:
            return None
        from netwright.compiler.narrow.strings import strings  # Numba is slow to load

        work = _BRIEF_WORK if self.is_brief else _WORK
        return strings(self._roots, self._ranges, self._frame, tol, self._dtype, work, deepest)


def _draft_depth(depth: int) -> int:
    """A first draft or an estimate can be several times too deep, so a search goes further."""
    return min(4 * depth + 20, MAX_DEPTH)
