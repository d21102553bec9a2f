"""Max–min strings as networks. Venturi (2021), Theorem 5.2, after Hanin and Sellke.

max(g, ℓ) = ℓ + (g − ℓ)₊ and min(g, ℓ) = ℓ − (ℓ − g)₊, and ℓ can be read off the carried inputs. So
each step is one unit beside them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright.compiler.narrow.chain import Frame, Link, power_of_two, store
from netwright.compiler.narrow.patches import cover
from netwright.compiler.narrow.peeling import Peeling, String
from netwright.compiler.result import Compiled
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval

_MISS = 0.12  # of the tolerance, left to the planes that stand for the formula
_MAX_PATCHES = 60_000


def strings(
    roots: Sequence[Expr],
    ranges: Ranges,
    frame: Frame,
    tol: float,
    dtype: np.dtype[Any],
    work: float,
    most: int,
) -> Compiled | None:
    """Within `tol` before rounding, if found in `most` steps and `work`, as `Peeling` counts it."""
    variables, found = [ranges.variables[column] for column in frame.columns], []
    for root in roots:
        if not (patches := cover(root, variables, frame, _MISS * tol, _MAX_PATCHES)):
            return None
        peeling = Peeling(*patches, tol, work)
        if not (best := peeling.string((1, -1), most)):
            return None
        spent, work = work - peeling.work, peeling.work
        for sign in (1, -1):  # a convex or concave formula needs steps of one kind only
            peeling.work = spent
            best = peeling.string((sign,), len(best.signs) - 1) or best
        found.append(best)
    scales = [power_of_two(float(np.ptp(ranges.samples(root)))) for root in roots]
    return store(_links(found, scales, frame), frame.box, np.full(len(roots), tol), dtype)


def _links(found: list[String], scales: list[float], frame: Frame) -> list[Link]:
    """The strings run side by side. A shorter one repeats its last step, which changes nothing."""
    size, count = len(frame.columns), len(found)
    depth = max(len(string.signs) for string in found)
    matrices = np.zeros((2, depth, size + count, size + count + 1))
    matrices[:, :, range(size), range(size)] = 1
    sums = np.zeros((2, depth, size + count))
    sums[1, :, :size] = 1
    last = np.zeros((2, count, size + count + 1))
    places = [*range(size), -1]
    for k, (string, scale) in enumerate(zip(found, scales, strict=True)):
        steps = np.minimum(np.arange(depth), len(string.signs) - 1)
        planes, signs = Interval(string.planes[steps]) * (1 / scale), string.signs[steps]
        rows = (planes[:-1] - planes[1:]) * signs[1:, None]
        matrices[:, 1:, size + k, places] = rows.lo, rows.hi
        matrices[:, 1:, size + k, size + k] = signs[1:] * signs[:-1]
        reach = sum((planes[:, i] * Interval(0.0, 1.0) for i in range(size)), planes[:, -1])
        values = np.array([reach.lo, reach.hi]).T
        for n in range(1, depth):
            values[n] = (np.maximum if signs[n] > 0 else np.minimum)(values[n], values[n - 1])
        inner = (Interval(*values.T)[:-1] - reach[1:]) * signs[1:]
        sums[:, 1:, size + k] = inner.lo, inner.hi
        last[:, k, places], last[:, k, size + k] = string.planes[-1], signs[-1] * scale
    links = [frame.first_link()]
    for matrix, span in zip(
        [*matrices.swapaxes(0, 1)[1:], last], [*sums.swapaxes(0, 1)[1:], last[..., 0]], strict=True
    ):
        # The first layer holds the inputs alone.
        columns = places if len(links) == 1 else slice(None)
        links.append(Link(Interval(*matrix[..., columns]), Interval(*span)))
    return links
