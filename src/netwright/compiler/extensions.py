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
from netwright.formula.extension.extend import Extension
from netwright.formula.extension.jumps import across, cost_of_steps, tidied
from netwright.formula.implicit import is_root
from netwright.rigor.decimals import rounded_up

_ROOM = 1.1  # a tolerance this many times a jump's share leaves enough for the rest


def check_jumps(extensions: Sequence[Extension], request: Request, share: float = 1.0) -> None:
    """Refuse a jump that takes more than a `share` of the bands on its two sides."""
    ranges, reach = request.ranges, float(request.reach)
    for k, extension in enumerate(extensions):
        if not (steps := [node for node in walk([extension.root]) if node.op == "step"]):
            continue
        found = [across(extension.root, step.args[0], ranges) for step in steps]
        points, sides = (np.hstack(each) for each in zip(*found, strict=True))
        jumps, sizes = np.nan_to_num(sides[1] - sides[0]), abs(sides).sum(axis=0)
        shares = np.nan_to_num(jumps / (reach * (2 * request.tols[k] + request.rtol * sizes)))
        if shares.max(initial=0.0) > share:
            name = "the formula" if len(extensions) == 1 else f"formula {k + 1}"
            place = tidied(points[:, shares.argmax()], ranges.variables, ranges)
            cost = max(jumps.max() / 2, cost_of_steps(extension.root, steps, ranges))
            enough = rounded_up(_ROOM * max(cost / reach, request.tols[k]))
            raise UnreachableError(
                f"{name} jumps by {jumps[shares.argmax()]:.3g}"
                f"{at_point(ranges.variables, place, ranges)}, more than the tolerance can absorb, "
                f"and a network is continuous; `tol={enough}` would do, or compile each side of "
                "the jump by itself"
            )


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
            if node in request.ranges.partitions or node.op == "pow" or is_root(node):
                witness.row(node)
    rows = [
        [[step.rule, *map(witness.row, step.nodes)] for step in extension.steps]
        for extension in extensions
    ]
    record = {key: value for key, value in witness.record.items() if value or key == "ranges"}
    return replace(compiled, proof=compiled.proof.updated(extensions=record | {"steps": rows}))
