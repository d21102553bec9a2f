"""How far a node moves when a part u ≥ 0 of it is replaced by max(u, δ), which has a logarithm.

Nothing changes at a point where u ≥ δ. At any other, u and δ both lie in [0, δ]. By induction up
the graph, each node then has an enclosure that holds its old and its new value, and a *move* that
bounds their distance. The move is the least of three bounds:

- The width of the enclosure.
- The node's slope along the segment from its old arguments to its new ones. That segment stays in
  their enclosures, so a jet of order 1 on those bounds the slope.
- For a power with 0 < p ≤ 1, whose slope is unbounded at zero: |aᵖ − bᵖ| ≤ |a − b|ᵖ for a, b ≥ 0.

A node that does not depend on u has its range on the whole domain. The exponent v of a power u^v
may have a narrower one: if max(v, c·u) ≥ m > c·δ everywhere, then v ≥ m wherever u ≤ δ.
"""

from functools import reduce
from typing import Any

import numpy as np
from flint import fmpq

from ..formulas import Node, cost, expand, walk
from ..identities import Facts
from ..intervals import NON_NEGATIVE, ZERO, Interval, exact, quiet, round_up
from ..ranges import Ranges
from ..taylor import Jet
from ..untrusted import Exact, Floats, require, spend, whole

MAX_BITS = 1000
_UNIT, _FROM_ONE = Interval(0.0, 1.0), Interval(1.0, np.inf)


def replay(facts: Facts, first: Node, last: Node, floors: Any) -> float:
    """Bound |first − last|. Each floor is a node equal to the one so far, u, −log₂ δ and log₂ c."""
    node, error = first, 0.0
    for row, part, *powers in floors:
        require(facts.are_equal(node, facts.node(row)), "a floor is put into another node")
        bits, scale = (whole(power, -MAX_BITS, MAX_BITS) for power in powers)
        node, move = floored(facts, facts.node(row), facts.node(part), bits, scale)
        error = float(round_up(error + move))
    require(facts.are_equal(node, last), "floors do not lead to the node that is computed")
    require(error < np.inf, "a floor may move a node without bound")
    return error


@quiet
def floored(ranges: Ranges, root: Node, part: Node, bits: int, scale: int) -> tuple[Node, float]:
    """`root`, which is defined, with its `part` kept above 2^−`bits`; and how far it may move."""
    graph, floor, nodes = ranges.graph, 2.0**-bits, walk([root])
    require(ranges.of(ranges.define(part)).lo >= 0, "a floor is put under what may be negative")
    spend(3 * cost(nodes, 1, 1))
    images = {part: graph.call("max", part, graph.constant(floor))}
    jets = {part: _moving(Interval(0.0, floor), floor)}
    for node in nodes:
        if node not in images and any(arg in images for arg in node.args):
            new = [images.get(arg, arg) for arg in node.args]
            images[node] = graph.rebuild(node.op, new, node.numbers)
            args = [jets[arg] if arg in jets else Jet([ranges.of(arg)], 1) for arg in node.args]
            if node.op == "pow" and node.args[0] is part and node.args[1] not in jets:
                larger = graph.call("max", node.args[1], graph.add([(part, fmpq(2) ** scale)]))
                least = max(float(ranges.of(larger).lo), 0.0)
                if exact(least) > fmpq(2) ** (scale - bits):
                    args[1] = Jet([args[1][0].clip(Interval(least, np.inf))], 1)
            jets[node] = _step(node, args)
    require(root in images, "a floor is put under no part of the node")
    return ranges.define(images[root]), float(jets[root][1].magnitude)


def _moving(value: Interval, move: float) -> Jet:
    """An enclosure, with the move as its slope. An end that overflowed gives no width."""
    width = (value - value).magnitude if np.isfinite(value.magnitude) else np.inf
    return Jet([value, ZERO.widen(np.fmin(move, width))], 1)


def _step(node: Node, args: list[Jet]) -> Jet:
    if node.op == "mul":
        args = list(map(_power, args, node.numbers))
        jet = reduce(Jet.__mul__, args)
    else:
        jet = expand(node, args, 1)
    move = float(jet[1].magnitude)
    if node.op == "pow" and not args[1].terms[1:] and args[1][0].lo >= 0:
        move = min(move, _move_of_power(node, args[0], args[1][0]))
    return _moving(jet[0], move)


def _move_of_power(node: Node, base: Jet, exponent: Interval) -> float:
    """For an exponent v ≥ 0 that stays as it is. Where v ≥ 1, the slope is at most v·bᵛ⁻¹."""
    if not np.isfinite([base[0].hi, base[1].magnitude]).all():
        return np.inf

    def power(b: Floats, v: Interval) -> Interval:
        return expand(node, [Jet([Interval(b)], 0), Jet([v], 0)], 0)[0]

    move, large = base[1].magnitude, exponent.clip(_FROM_ONE)
    if_small = power(move, exponent.clip(_UNIT)).hi
    if_large = (large * power(base[0].hi, large - 1) * Interval(move)).hi
    return float(np.maximum(if_small, if_large if exponent.hi > 1 else 0.0))


def _power(base: Jet, p: Exact) -> Jet:
    power: Jet = base**p
    if not base.terms[1:]:
        return power
    move = float(power[1].magnitude)
    if 0 < p < 1:
        move = min(move, float((Interval(base[1].magnitude).clip(NON_NEGATIVE) ** p).hi))
    return _moving(power[0], move)
