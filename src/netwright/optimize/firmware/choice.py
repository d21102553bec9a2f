"""Choose a table for a network of one input: the smallest that keeps the network's claim.

There is a table only if it is faster than the layers and no larger, by counts that
benchmarks/firmware.py calibrates. Then one of three things must be proved of its code:

- A certificate with formulas holds unchanged; see `proof`.
- A certificate without formulas holds once the code's distance from the network is added to its
  bounds, and that leaves them the same to four digits, so that they still meet their tolerances.
  An estimated bound may grow by a sixteenth, where nothing narrower than the dtype is stored.
- Without a certificate, that distance is as small as the rounding of the layers may be.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.formats.c_source import layer_bytes, terms_of
from netwright.network.certificate import Certificate, Evidence
from netwright.network.network import Network
from netwright.optimize.breakpoints import MAX_PIECES, bends, claimed_errors, exact_segments
from netwright.optimize.firmware.proof import formulas_of, keeps_claim
from netwright.optimize.firmware.table import SHORT, Table, stored
from netwright.optimize.firmware.vertices import Vertices, chain_of, floats, on_grid
from netwright.rigor.decimals import rounded_up
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import ceil_to, quiet, unit_roundoff
from netwright.verify.request import is_smooth

MIN_TERMS = 16  # weights and units; straight-line code with fewer is as fast as a search

_SHARE = 1 / 16  # of a claimed error: as far as a table may be from its network
_THINNING = 1 / 64  # of a claimed error: as far as leaving out a knot may move a table
_ROUNDINGS = 256  # of the size of its terms: as far from a network that has no certificate

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
# The types of the knots and of the values.
_NARROWED: dict[np.dtype[Any], list[tuple[np.dtype[Any], np.dtype[Any]]]] = {
    _SINGLE: [(SHORT, _SINGLE)],
    _DOUBLE: [(_SINGLE, _SINGLE), (_DOUBLE, _SINGLE), (_SINGLE, _DOUBLE)],
}


@dataclass(frozen=True)
class Choice:
    """The code of `table` keeps `claim`, and is within `distance` of the network on `span`."""

    table: Table
    claim: Certificate | None
    distance: float
    span: tuple[float, float]


@quiet
def choose_table(network: Network) -> Choice | None:
    """The table for a network; None if it should keep its layers."""
    if len(network.inputs) != 1 or is_smooth(network) or terms_of(network) < MIN_TERMS:
        return None
    claim, budget = network.certificate, layer_bytes(network)
    if (exact := _vertices(network, budget)) is None:
        return None
    is_proved = claim is not None and claim.evidence is not Evidence.ESTIMATED
    roots = formulas_of(claim) if claim and is_proved else None
    dtype, span = network.dtype, (float(exact.x[0]), float(exact.x[-1]))
    for table in _tables(network, exact, budget):
        distances = table.distance(exact)
        if claim is None:
            kept, is_good = None, bool((distances <= _layer_noise(network, table.x)).all())
        elif roots is None:
            is_narrowed = dtype != table.knot_type or dtype != table.value_type
            kept = _widened(claim, distances.max(axis=0), may_grow=not (is_proved or is_narrowed))
            is_good = kept is not None
        else:
            is_close = (distances <= _SHARE * np.array(claim.error_bounds)).all()
            kept, is_good = claim, bool(is_close) and keeps_claim(table, claim, roots)
        if is_good:
            return Choice(table, kept, float(distances.max()), span)
    return None


def _vertices(network: Network, budget: int) -> Vertices | None:
    """The network on its box, or else well past its outermost kinks; None if that is too much.

    A knot takes 6 bytes or more, so a piece for each byte leaves room for the kinks that rounded
    weights have split into several.
    """
    chain, most = chain_of(network), min(budget, MAX_PIECES)
    ceil = partial(ceil_to, dtype=network.dtype)
    try:
        if network.certificate:
            ((lo, hi),) = network.certificate.domain.values()
        else:
            batches = exact_segments(chain, -math.inf, math.inf, most)
            kinks = np.concatenate([batch.lo.near for batch in batches])[1:]
            lo, hi = 2 * kinks.min(initial=-0.5), 2 * kinks.max(initial=0.5)
        lo, hi = -float(ceil(-lo)), float(ceil(hi))  # outward, as an input may be rounded
        return on_grid(chain, lo, hi, ceil, most) if 0 < hi - lo < math.inf else None
    except UnreachableError:
        return None


def _tables(network: Network, exact: Vertices, budget: int) -> Iterator[Table]:
    """Tables within the budget, narrowest first. A certificate may leave room for half widths."""
    dtype, y = network.dtype, floats(exact.y)
    if not np.isfinite(y).all():
        return
    # A knot is left out if that moves the curve about as far as rounding x or y would.
    slopes = abs(floats(exact.slopes))
    gentler = np.minimum(np.vstack([slopes[:1], slopes]), np.vstack([slopes, slopes[-1:]]))
    slack = 2 * unit_roundoff(dtype) * (abs(y) + abs(exact.x[:, None]) * gentler)
    types = [(dtype, dtype)]
    if claim := network.certificate:
        slack = np.maximum(slack, 4 * unit_roundoff(dtype) * abs(y).max(axis=0))
        slack = np.minimum(slack, _THINNING * claimed_errors(claim, y))
        types = [*_NARROWED[dtype], *types]
    knots = exact.x[bends(exact.x, y, slack)]
    for knot_type, value_type in types:
        table = stored(exact, knots, dtype, knot_type, value_type)
        if table is not None and table.size <= budget:
            yield table


def _widened(claim: Certificate, distances: Floats, *, may_grow: bool) -> Certificate | None:
    if claim.side or claim.rtol is not None:
        return None
    bounds = (Interval(np.array(claim.error_bounds)) + Interval(distances)).hi
    ceilings = [float(rounded_up(math.nextafter(bound, 0))) for bound in claim.error_bounds]
    if may_grow:
        ceilings = [bound * (1 + _SHARE) for bound in claim.error_bounds]
    return replace(claim, error_bounds=tuple(bounds)) if (bounds <= ceilings).all() else None


def _layer_noise(network: Network, knots: Floats) -> Floats:
    """A multiple of the rounding of the layers' terms, where they are least on each piece."""
    sizes = abs(np.clip(0.0, knots[:-1], knots[1:]))[:, None]
    for layer in network.layers:
        sizes = (sizes @ abs(layer.weight.T) + abs(layer.bias)) * np.maximum(abs(layer.slopes), 1)
    noise: Floats = _ROUNDINGS * unit_roundoff(network.dtype) * sizes
    return noise
