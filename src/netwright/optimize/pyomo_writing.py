"""Pyomo's two libraries of components, and a program as the variables and rows of either."""

import math
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from itertools import pairwise
from typing import Any

from netwright.errors import optional_module
from netwright.optimize.milp.program import Program

_CIRCULAR = ("sin", "cos", "tan", "asin", "acos", "atan")
FUNCTIONS = ("exp", "log", *_CIRCULAR, *(f"{name}h" for name in _CIRCULAR))  # as Pyomo names them


def library() -> Any:
    return optional_module("pyomo.environ", "working with a Pyomo model")


def kernel() -> Any:
    return import_module("pyomo.kernel")


def is_kernel(model: Any) -> bool:
    from pyomo.core.kernel.block import IBlock

    return isinstance(model, IBlock)


def block_for(model: Any) -> Any:
    """An empty block that `model` can hold."""
    return kernel().block() if is_kernel(model) else library().Block(concrete=True)


def add_rows(block: Any, rows: Iterable[Any]) -> None:
    """Make `block.rows` from `relations`."""
    kept = [row for row in rows if row is not None]
    if is_kernel(block):
        block.rows = kernel().constraint_list(map(kernel().constraint, kept))
    else:
        block.rows = library().Constraint(range(len(kept)))
        for index, row in enumerate(kept):
            block.rows[index] = row


def add_columns(block: Any, program: Program, start: int) -> list[Any]:
    """Make `block.hidden`, with a variable for each column from `start` on."""
    pyo, places = library(), range(len(program.integer) - start)
    if is_kernel(block):
        block.hidden = kernel().variable_list(kernel().variable() for _ in places)
    else:
        block.hidden = pyo.Var(places)
    columns = [block.hidden[k] for k in places]
    kinds = zip(program.bounds[start:].tolist(), program.integer[start:], strict=True)
    for column, (ends, is_integer) in zip(columns, kinds, strict=True):
        if is_integer:
            column.domain = pyo.Binary if ends == [0, 1] else pyo.Integers
        column.bounds = tuple(map(finite, ends))
    return columns


def finite(end: float) -> float | None:
    return end if math.isfinite(end) else None


def relations(program: Program, columns: Sequence[Any]) -> Iterator[Any]:
    """Each row as Pyomo's constraints take it, or None if it says nothing."""
    from pyomo.core.expr.numeric_expr import LinearExpression, MonomialTermExpression

    matrix = program.matrix
    entries = list(zip(matrix.data.tolist(), matrix.indices.tolist(), strict=True))
    for (start, stop), (lo, hi) in zip(
        pairwise(matrix.indptr), program.sides.tolist(), strict=True
    ):
        if (start == stop and lo <= 0 <= hi) or (lo, hi) == (-math.inf, math.inf):
            yield None
            continue
        own = entries[start:stop] or [(0.0, len(columns) - 1)]
        body = LinearExpression([MonomialTermExpression((a, columns[k])) for a, k in own])
        yield body == hi if lo == hi else (finite(lo), body, finite(hi))
