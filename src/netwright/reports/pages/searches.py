"""The searches for what a page's subject is compared with, to be run by `until_deadline`.

No compilation has a limit on its time, and a formula in a file can be as hard as it likes. The
process that runs them imports this module on the clock, so it is kept apart from the drawing.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import netwright
from netwright.compiler.lower.result import LowerBound
from netwright.errors import UndecidedError, UnreachableError
from netwright.formula.box import Box
from netwright.network.network import Network

_DEPTH_RATIO = 0.7  # of each depth to the last
_CHEAP_UNITS, _MOST_GROWTH = 500, 4  # the search ends past both; the second times the first network
_MOST_KNOTS = 20_000


def growing_frontier(
    formulas: Sequence[str], domain: Box, where: Sequence[str], tol: float, dtype: str
) -> Iterator[tuple[LowerBound, dict[int, int]]]:
    """The lower bound, with the units built by depth, again after each network.

    Deep networks are the smallest and the quickest to build, so they come first. Unlike
    `netwright.frontier` it skips depths, and stops where the units soar, as the time then does.
    """
    bound = netwright.lower_bound(formulas, domain, tol, where=where)
    yield bound, {}
    build = partial(netwright.compile, formulas, domain, tol, where=where, dtype=dtype)
    built = [build()]
    yield bound, _fewest_units(built)
    most = max(_CHEAP_UNITS, _MOST_GROWTH * built[0].units)
    with suppress(UnreachableError, UndecidedError):
        while built[-1].depth > 1 and built[-1].units <= most:
            built.append(build(depth=int(_DEPTH_RATIO * built[-1].depth)))
            yield bound, _fewest_units(built)
    # In one variable, one layer is a plain interpolant.
    if built[-1].depth > 1 and len(domain) == 1 and bound.units_at_least(1) <= _MOST_KNOTS:
        with suppress(UnreachableError, UndecidedError):
            yield bound, _fewest_units([*built, build(depth=1)])


def _fewest_units(built: Sequence[Network]) -> dict[int, int]:
    """Within each depth that was built."""
    depths = {max(network.depth, 1) for network in built}
    return {depth: min(each.units for each in built if each.depth <= depth) for depth in depths}


def model_sizes(tolerances: list[float], **problem: Any) -> Iterator[tuple[int, float]]:
    """The numbers stored and the estimated error of an equation's model at each tolerance."""
    for tol in tolerances:
        model = netwright.rom.build(tol=tol, **problem)
        yield model.numbers, model.estimated_error
