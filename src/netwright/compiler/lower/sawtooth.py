"""Bounds for the sawtooth, whose pieces are too many to visit and have no curvature.

With l levels it has 2^(l-1) teeth of height 1 and width w = 2^(1-l).

Let s be 1 on the middle half of a tooth and -1 on the rest. It is orthogonal to every line, so
where g is linear on the tooth, ∫|f - g| >= ∫(f - g)s = ∫fs = w/4. A function of M pieces has a kink
inside at most M - 1 teeth, and so its L¹ error is at least 1/4 - (M - 1)/2^(l+1).

References
----------
Wu (2024), Deep Neural Networks, Theorem 2; Venturi (2021), Theorem 1.5. Both are after Telgarsky.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction

from netwright.compiler.lower.result import LowerBound, Norm
from netwright.compiler.lower.target import Target
from netwright.errors import InputError
from netwright.formula.box import Box
from netwright.formula.expr import Expr, walk
from netwright.formula.formula import Formula


def sawtooth_bounds(
    targets: Sequence[Target], box: Box, tol: float, norm: Norm
) -> Iterator[LowerBound]:
    """A bound for each output that is 1 - abs(2*abs(... 2*x - 1 ...) - 1) for x in [0, 1]."""
    for output, target in enumerate(targets):
        if len(target.root.variables) != 1 or target.guards:
            continue
        (name,) = target.root.variables
        if box[name] == (0, 1) and (levels := _levels(target.root, name)):
            start = tuple(lo for lo, _ in box.values())
            end = tuple(hi if key == name else lo for key, (lo, hi) in box.items())
            yield LowerBound(_pieces(levels, Fraction(tol), norm), tol, norm, output, (start, end))


def _pieces(levels: int, tol: Fraction, norm: Norm) -> int:
    if norm == "sup":  # each corner sags by 1 between its neighbours, and their signs alternate
        return 1 << levels if 2 * tol < 1 else 1
    # Under a probability measure the L² error is at least the L¹ error.
    return 1 + max(math.ceil((Fraction(1, 4) - tol) * (2 << levels)), 0)


def _levels(root: Expr, name: str) -> int:
    """The levels of the sawtooth that `root` is, or 0."""
    nodes = walk([root])
    levels = sum(node.op == "abs" for node in nodes)
    if any(node.op not in ("abs", "add", "const", "var") for node in nodes):
        return 0
    text = "1 - " + "abs(2*" * levels + name + " - 1)" * levels
    with suppress(InputError):  # nested more deeply than any formula can be
        return levels if Formula.parse(text, {name: (0, 1)}).root is root else 0
    return 0
