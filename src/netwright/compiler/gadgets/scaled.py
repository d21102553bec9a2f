"""Offer a node with its badly scaled sums rewritten, and floors under the terms that may be zero.

`compiler.scaling` has the rewrites, and `checker.floors` bounds what a floor changes.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netwright.checker import floors
from netwright.checker.circuit import Signal
from netwright.checker.untrusted import Record, Rejected
from netwright.compiler.algebra import Algebra, Pair
from netwright.compiler.gadgets.base import Gadget, Style
from netwright.compiler.gadgets.exact import Alias
from netwright.compiler.scaling import Rescaler
from netwright.compiler.witness import Witness
from netwright.formula.expr import Expr, call, constant, multiply, substitute, walk

_MAX_FLOORS = 32
_SHARE = 1 / 16  # of the error that a node is planned for, which its floors may take together
_TRIES = 12  # to find the height of one floor


class Floor(NamedTuple):
    """In `written`, the `part` is kept above 2^−`bits`."""

    written: Expr
    part: Expr
    bits: int

    @property
    def raised(self) -> Expr:
        return call("max", self.part, constant(2.0**-self.bits))

    @property
    def result(self) -> Expr:
        return substitute(self.written, {self.part: self.raised})


class Floored(Alias):
    """A node as `near`, to which floors lead, with `equations` before, between and after them."""

    def __init__(
        self, node: Expr, near: Expr, steps: list[Floor], equations: Sequence[Pair], algebra: Algebra
    ) -> None:
        super().__init__(node, near, algebra.ranges)
        self._steps, self.equations = steps, tuple(equations)

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        rows = [[witness.row(step.written), witness.row(step.part), step.bits] for step in self._steps]
        return {"rule": "floor", "floors": rows}


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    """An output is offered with all its parts rewritten, so that their ranges come out tight."""
    rescaler = Rescaler(algebra)
    if not (rescaler.is_due(node) or node in algebra.outputs):
        return
    start, normal, steps, equations = node, node, list[Floor](), list[Pair]()
    near, refused = rescaler.rewrite(node), set[Expr]()
    while len(steps) < _MAX_FLOORS and rescaler.zeros:
        if (zero := rescaler.zeros.pop(0)) in refused:
            continue
        allowed = error * _SHARE / ((len(steps) + 1) * (len(steps) + 2))  # these shares add up to 1
        if (step := _floor(near, zero, algebra, allowed)) is None:
            refused.add(zero)
            continue
        steps.append(step)
        equations.append((start, algebra.why.chain(start, normal, near, step.written)))
        start = step.result
        normal, rescaler = algebra.replace(start, step.raised, step.raised), Rescaler(algebra)
        near = rescaler.rewrite(normal)
    if steps:
        equations.append((start, algebra.why.chain(start, normal, near)))
        yield Floored(node, near, steps, equations, algebra)
    elif near is not node:
        yield Alias(node, near, algebra.ranges)


def _floor(root: Expr, zero: Expr, algebra: Algebra, allowed: float) -> Floor | None:
    """About the highest floor under |zero| that moves `root` by no more than is `allowed`."""
    part = zero
    if not algebra.ranges.of(zero).lo >= 0:
        part, root = call("abs", zero), _with_sizes(root, zero, algebra)
    largest = algebra.ranges.seen(part)[1]
    if part not in walk([root]) or not 0 < largest < math.inf:
        return None
    bits, before = 6 - math.frexp(largest)[1], None
    try:
        witness = Witness(algebra.ranges, [root])
        for _ in range(_TRIES):
            if abs(bits) > floors.MAX_BITS:
                break
            move = floors.floored(witness.facts, witness.node(root), witness.node(part), bits)[1]
            if move <= allowed:
                return Floor(root, part, bits)
            # The move is about a power of the floor, so its logarithm is extrapolated.
            excess = math.log2(move) - math.log2(allowed)
            slope = (before[1] - excess) / (bits - before[0]) if before else 0.0
            step = math.ceil(min(excess / slope, 200)) if 0 < slope < math.inf else 4
            before, bits = (bits, excess), bits + max(step, 1)
    except Rejected:
        pass
    return None


def _with_sizes(root: Expr, base: Expr, algebra: Algebra) -> Expr:
    """An equal node with |base| in every even power of `base`."""
    done: dict[Expr, Expr] = {}
    for node in walk([root]):
        result = changed = algebra.why.with_args(node, [done[arg] for arg in node.args])
        factors = algebra.factors(changed) if node.op == "mul" else {}
        if factors.get(base, 1) % 2 == 0:
            result = multiply((call("abs", a) if a is base else a, p) for a, p in factors.items())
        done[node] = algebra.why.chain(node, changed, result)
    return done[root]
