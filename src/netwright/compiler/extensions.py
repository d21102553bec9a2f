"""What the compiler does with an extended formula: refuse its jumps, and write its proof."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netwright.compiler.request import Request
from netwright.compiler.result import Compiled
from netwright.compiler.witness import Witness
from netwright.errors import UnreachableError
from netwright.formula.definedness import at_point
from netwright.formula.expr import walk
from netwright.formula.extension import Extension
from netwright.formula.jumps import across, tidied
from netwright.rigor.decimals import rounded_up

_ROOM = 1.1  # a tolerance this many times a jump's share leaves enough for the rest


def check_jumps(extensions: Sequence[Extension], request: Request) -> None:
    """Refuse a jump that the bands on its two sides do not span, since a network is continuous."""
    ranges, reach = request.ranges, float(request.reach)
    for k, extension in enumerate(extensions):
        tol, worst, message = request.tols[k], 1.0, ""
        for step in (node for node in walk([extension.root]) if node.op == "step"):
            points, sides = across(extension.root, step.args[0], ranges)
            jumps, sizes = abs(sides[0] - sides[1]), abs(sides).sum(axis=0)
            shares = np.nan_to_num(jumps / (reach * (2 * tol + request.rtol * sizes)))
            if shares.max(initial=0.0) > worst:
                worst, at = shares.max(), shares.argmax()
                would_do = f"`tol={rounded_up(_ROOM * jumps.max() / (2 * reach))}`"
                if request.rtol and (rtol := _ROOM * (jumps / sizes).max() / reach) < 0.9:
                    would_do = f"`rtol={rounded_up(rtol)}`"
                place = tidied(points[:, at], ranges.variables, ranges)
                name = "the formula" if len(extensions) == 1 else f"formula {k + 1}"
                message = (
                    f"{name} jumps by {jumps[at]:.3g}"
                    f"{at_point(ranges.variables, place, ranges)}, more "
                    f"than the tolerance can absorb, and a network is continuous; {would_do} would "
                    "do, or compile each side of the jump by itself"
                )
        if message:
            raise UnreachableError(message)


def with_extensions(
    compiled: Compiled, extensions: Sequence[Extension], request: Request
) -> Compiled:
    """Add to a network's proof how each formula is extended, with the ranges that this needs."""
    steps = [step for extension in extensions for step in extension.steps]
    if compiled.proof is None or not steps:
        return compiled
    witness = Witness(request.ranges, [])
    for step in steps:
        for node in walk(step.obligations):
            if node in request.ranges.partitions or node.op == "pow":
                witness.row(node)
    rows = [
        [[step.rule, *map(witness.row, step.nodes)] for step in extension.steps]
        for extension in extensions
    ]
    record = {key: value for key, value in witness.record.items() if value or key == "ranges"}
    return replace(compiled, proof=compiled.proof.updated(extensions=record | {"steps": rows}))
