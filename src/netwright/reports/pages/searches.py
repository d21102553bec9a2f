"""The searches for what a page's subject is compared with, to be run by `until_deadline`.

No compilation has a limit on its time, and a formula in a file can be as hard as it likes. The
process that runs them imports this module on the clock, so it is kept apart from the drawing.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import netwright
from netwright.compiler.lower.result import LowerBound
from netwright.formula.box import Box


def growing_frontier(
    formulas: Sequence[str], domain: Box, where: Sequence[str], tol: float, dtype: str
) -> Iterator[tuple[LowerBound, dict[int, int]]]:
    """The lower bound, with the units built at each depth: at none, at one, and then at all."""
    bound = netwright.lower_bound(formulas, domain, tol, where=where)
    yield bound, {}
    smallest = netwright.compile(formulas, domain, tol, where=where, dtype=dtype)
    yield bound, {max(smallest.depth, 1): smallest.units}
    found = netwright.frontier(formulas, domain, tol, where=where, dtype=dtype)
    yield bound, {point.depth: point.units for point in found.points if point.units is not None}


def model_sizes(tolerances: list[float], **problem: Any) -> Iterator[tuple[int, float]]:
    """The numbers stored and the estimated error of an equation's model at each tolerance."""
    for tol in tolerances:
        model = netwright.rom.build(tol=tol, **problem)
        yield model.numbers, model.estimated_error
