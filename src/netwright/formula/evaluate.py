"""Evaluate an expression graph on floats, on intervals, or on Taylor jets.

All three see the same total function: an argument past the edge of its function's domain is
clamped to that edge. Enclosures hold wherever the expression is defined.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from netwright.arrays import Floats
from netwright.formula.expr import Expr, walk
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import quiet

T = TypeVar("T")


def evaluate(
    roots: Sequence[Expr], given: Mapping[Expr, T], step: Callable[[Expr, list[T]], T]
) -> list[T]:
    """Apply `step` up the graph from the `given` nodes, dropping each value after its last use."""
    order = walk(roots, given)
    uses = Counter(arg for node in order for arg in node.args)
    uses.update(roots)
    values: dict[Expr, T] = {}
    for node in order:
        values[node] = step(node, [given[a] if a in given else values[a] for a in node.args])
        for arg in node.args:
            uses[arg] -= 1
            if not uses[arg]:
                values.pop(arg, None)
    return [given[root] if root in given else values[root] for root in roots]


def sample(root: Expr, given: Mapping[Expr, Floats]) -> Floats:
    """Values in plain floating point: for planning, never for proof."""
    return evaluate([root], given, sample_step)[0]


def enclose(root: Expr, given: Mapping[Expr, Interval]) -> Interval:
    return evaluate([root], given, enclose_step)[0]


def expand(root: Expr, given: Mapping[Expr, Jet]) -> Jet:
    order = next(iter(given.values())).order
    return evaluate([root], given, lambda node, args: _expand_step(node, args, order))[0]


@quiet
def sample_step(node: Expr, args: list[Floats]) -> Floats:
    return node.operator.sample(*node.numbers, *args)


def enclose_step(node: Expr, args: list[Interval]) -> Interval:
    return node.operator.enclose(*node.numbers, *args)


def _expand_step(node: Expr, args: list[Jet], order: int) -> Jet:
    if not node.variables:
        return Jet([enclose_step(node, [arg[0] for arg in args])], order)
    return node.operator.expand(*node.numbers, *args)
