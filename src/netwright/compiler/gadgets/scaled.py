"""Offer a node with its badly scaled sums rewritten, and floors under the terms that may be zero.

`compiler.scaling` has the rewrites, and `checker.gadgets.floors` bounds what a floor changes.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from netwright.checker.gadgets import floors
from netwright.checker.gadgets.circuit import Signal
from netwright.checker.steps import constant_gains
from netwright.checker.untrusted import Record, Rejected
from netwright.compiler.algebra import Algebra, Pair
from netwright.compiler.gadgets.base import Estimate, Gadget, Style
from netwright.compiler.gadgets.exact import Alias
from netwright.compiler.scaling import Rescaler
from netwright.compiler.witness import Witness
from netwright.formula.expr import Expr, add, call, constant, multiply, substitute, walk
from netwright.rigor.interval import Interval

_MAX_FLOORS = 32
_GUARD_BITS = 6  # an exponent is bounded where its base is below about 2⁻⁶ of its largest value
_SHARE = 1 / 16  # of the error that a node is planned for, which its floors may take together


class Floor(NamedTuple):
    """In `written`, the `part` is kept above 2^−`bits`.

    Each of the `guards` is the larger of 2^`scale` times the part, and an exponent of that part.
    """

    written: Expr
    part: Expr
    bits: int
    scale: int
    guards: list[Expr]

    @property
    def raised(self) -> Expr:
        return call("max", self.part, constant(2.0**-self.bits))

    @property
    def result(self) -> Expr:
        return substitute(self.written, {self.part: self.raised})


class Floored(Gadget):
    """A node as `near`, to which floors lead, with `equations` before, between and after them."""

    is_exact = is_affine = True  # but for the floors, which count as rounding does
    gains = staticmethod(constant_gains([np.ones(())]))

    def __init__(
        self, node: Expr, near: Expr, steps: list[Floor], equations: list[Pair], algebra: Algebra
    ) -> None:
        super().__init__(node, [near], algebra.ranges)
        self._steps, self.equations = steps, tuple(equations)
        self.mentions = tuple(node for step in steps for node in (step.written, *step.guards))

    def estimate(self, error: float, style: Style) -> Estimate:
        return Estimate(0, 0)

    def spans(self) -> list[Interval]:
        return []

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        rows = [[witness.row(s.written), witness.row(s.part), s.bits, s.scale] for s in self._steps]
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
        if (step := floor_under(near, zero, algebra, allowed)) is None:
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


def floor_under(root: Expr, zero: Expr, algebra: Algebra, allowed: float) -> Floor | None:
    """About the highest floor under |zero| that moves `root` by no more than is `allowed`."""
    part = zero
    if not algebra.ranges.of(zero).lo >= 0:
        part, root = call("abs", zero), with_sizes(root, zero, algebra)
    largest = algebra.ranges.seen(part)[1]
    if part not in walk([root]) or not 0 < largest < math.inf:
        return None
    scale = _GUARD_BITS - math.frexp(largest)[1]
    powers = [node for node in walk([root]) if node.op == "pow" and node.args[0] is part]
    guards = [
        call("max", power.args[1], add([(part, Fraction(2) ** scale)]))
        for power in powers
        if algebra.ranges.tight(power.args[1]).lo <= 0
    ]
    for guard in guards:
        algebra.ranges.tight(guard)
    try:
        witness = Witness(algebra.ranges, [root], guards)
        nodes = witness.node(root), witness.node(part)
        bits = _least(
            lambda k: floors.floored(witness.facts, *nodes, k, scale)[1] <= allowed,
            4 - math.frexp(largest)[1],
        )
    except Rejected:
        return None
    return None if bits is None else Floor(root, part, bits, scale, guards)


def _least(suffices: Callable[[int], bool], start: int) -> int | None:
    """Within 1 of the least number of bits above `start` that suffices, by bisection."""
    lo, hi = start, start + 16
    while abs(hi) <= floors.MAX_BITS and not suffices(hi):
        lo, hi = hi, 2 * hi - start
    if abs(hi) > floors.MAX_BITS:
        return None
    while hi - lo > 2:
        middle = (lo + hi) // 2
        lo, hi = (lo, middle) if suffices(middle) else (middle, hi)
    return hi


def with_sizes(root: Expr, base: Expr, algebra: Algebra) -> Expr:
    """An equal node with |base| in every even power of `base`."""
    done: dict[Expr, Expr] = {}
    for node in walk([root]):
        result = changed = algebra.why.with_args(node, [done[arg] for arg in node.args])
        factors = algebra.factors(changed) if node.op == "mul" else {}
        if factors.get(base, 1) % 2 == 0:
            result = multiply((call("abs", a) if a is base else a, p) for a, p in factors.items())
        done[node] = algebra.why.chain(node, changed, result)
    return done[root]
