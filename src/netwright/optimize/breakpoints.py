"""The table of breakpoints of a network of one input, as modelling languages take it."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.formats.atomic import write_atomically
from netwright.formats.tables.reader import csv_chunks
from netwright.formula.box import make_box, region_of, restricted
from netwright.network.certificate import Certificate
from netwright.network.network import Network, check_network
from netwright.network.runtime.table import Dyadic
from netwright.network.summary import where_words
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import EPSILON, quiet
from netwright.verify.line.chain import Chain, along, nearest, wide
from netwright.verify.line.sweep import Segments, sweep
from netwright.verify.request import is_smooth

MAX_PIECES = 200_000
_PROBES = 4097  # of the range, for a warning that it leaves the domain
_MAX_WORK = 2**24  # segments times units, summed over the layers
_QUICK_WORK = 2**17  # past this, a forecast is worth its cost
_SLACK = 2.0**-48  # of an output's largest size; a smaller bend comes from rounded weights
_SLIVER = 2.0**-36  # of an output's range; a kink gets a second vertex to avoid a larger error
_SHARE = 2.0**-10  # of a certified error, which neither of these may pass
_ROUNDING = 2.0**-50  # of an output's largest size: eight roundings, more than any figure here has


@dataclass(frozen=True)
class Polyline:
    """Vertices x (n,) and y (n, outputs), within `loss` (outputs,) of a network at every real x."""

    x: Floats
    y: Floats
    loss: Floats

    @quiet
    def swing(self, step: float) -> Floats:
        """A bound on how far each output moves while x moves by `step`."""
        rises = abs(np.diff(self.y, axis=0))
        by_slope = (rises * (step / np.diff(self.x))[:, None]).max(axis=0)
        # The variation is monotone, so its greatest change has a vertex at one end.
        variation = np.cumsum(np.vstack([np.zeros(self.y.shape[1]), rises]), axis=0)
        near = np.nextafter(self.x + np.array([[-step], [step]]), [[-np.inf], [np.inf]])
        by_variation = [abs(np.interp(near, self.x, each) - each).max() for each in variation.T]
        drift = len(self.x) * _ROUNDING * variation[-1]
        least = np.fmin(by_slope, by_variation + drift)
        most: Floats = np.fmin(least, np.ptp(self.y, axis=0))
        return most


def breakpoints(network: Network, domain: Any = None) -> tuple[Floats, Floats]:
    """The vertices (x, y) of a piecewise-linear network of one input, of any depth.

    x increases strictly from one end of `domain` to the other. That is `(low, high)` or
    `{name: (low, high)}`, and defaults to the ends of the certificate's. y has shape (n,) for one
    output and (n, outputs) for more. Each y is the nearest float64 to the exact value at its x. A
    kink that is too sharp for one float64 gets a vertex on each side.

    Raises
    ------
    InputError
        If the network has several inputs, is not continuous and piecewise linear, or has no range.
    UnreachableError
        If it has more than `MAX_PIECES` pieces.
    """
    lo, hi = _range(network, domain)
    line = polyline(network, np.zeros(1), 0, lo, hi)
    return line.x, line.y[:, 0] if len(network.outputs) == 1 else line.y


@quiet
def polyline(network: Network, point: Floats, axis: int, lo: float, hi: float) -> Polyline:
    """The network while input `axis` runs from `lo` to a greater `hi`, and the rest are `point`."""
    chosen = np.arange(len(point)) == axis
    origin, target = np.where(chosen, 0.0, point), np.where(chosen, 1.0, point)
    chain = along(network, origin, target, range(len(network.outputs)))
    kinks = _Kinks(exact_segments(chain, lo, hi), chain.scale)
    x = np.unique(np.append(kinks.near, hi))
    y = kinks.values_at(x)
    if not np.isfinite(y).all() or not np.isfinite(np.ptp(y, axis=0)).all():
        raise UnreachableError("the network's values overflow float64 there; narrow the range")
    ceiling = _SHARE * _certified(network.certificate, y)
    allowed = np.minimum(_SLIVER * np.ptp(y, axis=0), ceiling)[np.searchsorted(x, kinks.near)]
    # A vertex that rounding puts on the steep side of its kink would tilt the whole other piece.
    missed = kinks.missed(x, y)
    if (sharp := (missed > allowed + _ROUNDING * abs(kinks.values)).any(axis=1)).any():
        beyond = np.nextafter(kinks.near, np.copysign(np.inf, kinks.past))
        x = np.unique(np.append(x, beyond[sharp & (kinks.past != 0)]))
        y = kinks.values_at(x)
        missed, ceiling = kinks.missed(x, y), _SHARE * _certified(network.certificate, y)
    size = abs(y).max(axis=0)
    slack = np.minimum(_SLACK * size, ceiling)
    kept = bends(x, y, slack)
    return Polyline(x[kept], y[kept], missed.max(axis=0) + slack.max(axis=0) + 2 * _ROUNDING * size)


def claimed_errors(claim: Certificate, values: Floats) -> Floats:
    """About the error that is claimed where the outputs have these values (n, outputs)."""
    errors = np.broadcast_to(claim.error_bounds, values.shape)
    if claim.rtol is None:
        return errors
    least: Floats = np.minimum(errors, np.array(claim.atols) + claim.rtol * abs(values))
    return least


def _certified(claim: Certificate | None, y: Floats) -> Floats:
    """The error that is claimed at each value, where float64 could tell a share of it."""
    if claim is None:
        return np.full(y.shape, np.inf)
    told: Floats = np.maximum(claimed_errors(claim, y), EPSILON / _SHARE * abs(y))
    return told


def exact_segments(chain: Chain, lo: float, hi: float, most: int = MAX_PIECES) -> list[Segments]:
    """The segments of the outputs, in order. Raises `UnreachableError` past `most` of them."""
    batches, pieces, work = [], 0, 0
    for batch, final in sweep(chain, lo, hi):
        before, work = work, work + batch.lines[0].size
        pieces += len(batch) * final
        is_due = before <= _QUICK_WORK < work and math.isfinite(hi - lo)
        hopeless = is_due and _is_hopeless(chain, lo, hi)
        if hopeless or pieces > most or work > _MAX_WORK:
            raise UnreachableError(
                f"the network has too many pieces for a table, which holds {most:,} at most; "
                f"compile it with `depth=1` for the fewest, loosen the tolerance, or export a MILP"
            )
        if final:
            batches.append(batch)
    return batches


def write_breakpoints(network: Network, path: str | os.PathLike[str], domain: Any = None) -> None:
    """Write `breakpoints` as CSV under the network's names."""
    x, y = breakpoints(network, domain)
    write_atomically(path, csv_chunks([*network.inputs, *network.outputs], np.column_stack([x, y])))


def given_range(name: str, domain: Any) -> tuple[float, float]:
    """The ends of a `domain` of the one input `name`: `(low, high)` or `{name: (low, high)}`."""
    if isinstance(domain, Mapping) and list(domain) != [name]:
        raise InputError(f"give a range for the network's input, {name}, and for nothing else")
    return make_box({"x": domain[name] if isinstance(domain, Mapping) else domain})["x"]


def _range(network: Network, domain: Any) -> tuple[float, float]:
    check_network(network)
    if len(network.inputs) != 1:
        raise InputError(
            f"a table of breakpoints needs a network of one input, not {len(network.inputs)}; "
            f"export a MILP instead, as .mps or .lp"
        )
    if is_smooth(network):
        raise InputError(
            "a table of breakpoints needs ReLU, leaky ReLU or identity units, but this network "
            "has smooth or step units; export it as .c or .pt2 instead"
        )
    (name,) = network.inputs
    claim = network.certificate
    if domain is None and claim:
        domain = claim.domain
        if claim.where:  # the samples include the ends of the domain
            points = restricted(claim.domain, claim.where).points
            domain = float(points.min()), float(points.max())
    if domain is None:
        raise InputError(f"the network carries no range for {name}; give one with `domain`")
    lo, hi = given_range(name, domain)
    if lo == hi:
        raise InputError(f"the range of {name} is the single point {lo}; give a wider one")
    if claim and _leaves_domain(claim, lo, hi):
        warnings.warn(
            f"the table reaches outside the certificate's domain{where_words(claim.where)}; "
            "its error bound does not hold there",
            stacklevel=2,
        )
    return lo, hi


def _leaves_domain(claim: Certificate, lo: float, hi: float) -> bool:
    ((first, last),) = claim.domain.values()
    if lo < first or last < hi:
        return True
    probes = Interval(np.linspace(lo, hi, _PROBES)[None])
    return bool(claim.where and region_of(claim.domain, claim.where).excludes(probes).any())


def _is_hopeless(chain: Chain, lo: float, hi: float) -> bool:
    """Whether most of a few short stretches hold twice their share of the limit. A heuristic."""
    share = 16
    length = (hi - lo) * share / MAX_PIECES

    def is_crowded(start: float) -> bool:
        pieces = 0
        for batch, final in sweep(chain, start, max(start + length, math.nextafter(start, hi))):
            pieces += len(batch) * final
            if pieces > 2 * share or len(batch) > 64 * share:
                return True
        return False

    return sum(map(is_crowded, np.linspace(lo, hi, 9)[1:-1].tolist())) > 4


class _Kinks:
    """Where each exact segment begins: the nearest floats, how far `past` them, and the values."""

    def __init__(self, batches: list[Segments], scale: int) -> None:
        tops = np.concatenate([wide(batch.lo.top) for batch in batches])
        bottoms = np.concatenate([wide(batch.lo.bottom) for batch in batches])
        self._lines = np.concatenate([wide(batch.lines) for batch in batches], axis=1)
        self._scale = scale
        self.near = np.concatenate([batch.lo.near for batch in batches])
        digits, power = Dyadic.of(self.near)
        excess = (tops << power) - digits * bottoms
        self.past = nearest(excess, bottoms << power)
        self._firsts = np.where(excess > 0, np.nextafter(self.near, np.inf), self.near)
        slopes, offsets = self._lines
        tops, bottoms = tops[:, None], bottoms[:, None]
        self.values = nearest(slopes * tops + offsets * bottoms, bottoms * scale)

    def values_at(self, x: Floats) -> Floats:
        """The outputs at the floats x, each on the segment that holds it exactly."""
        slopes, offsets = self._lines[:, np.searchsorted(self._firsts, x, "right") - 1]
        digits, power = Dyadic.of(x[:, None])
        return nearest(slopes * digits + (offsets << power), self._scale << power)

    def missed(self, x: Floats, y: Floats) -> Floats:
        """How far each kink lies from the polyline (x, y), which has all of `near` for vertices."""
        own = np.searchsorted(x, self.near)
        other = np.clip(own + np.where(self.past < 0, -1, 1), 0, len(x) - 1)
        shares = np.nan_to_num(self.past / (x[other] - x[own]))[:, None]
        return abs(self.values - y[own] - shares * (y[other] - y[own]))


def bends(x: Floats, y: Floats, slack: Floats) -> list[int]:
    """The vertices to keep, so that the chords between them pass every other within the slack.

    Rounded weights split a kink into several a few last places apart, which solvers take badly.
    """
    xs, ys, rooms = x.tolist(), y.tolist(), slack.tolist()
    whole = [(-math.inf, math.inf)] * y.shape[1]
    kept, cones = [0], whole
    for i in range(1, len(xs)):
        run, base = xs[i] - xs[kept[-1]], ys[kept[-1]]
        chords = zip(cones, ys[i], base, strict=True)
        if not all(low <= (end - start) / run <= high for (low, high), end, start in chords):
            kept.append(i - 1)
            run, base, cones = xs[i] - xs[i - 1], ys[i - 1], whole
        cones = [
            (max(low, (end - start - room) / run), min(high, (end - start + room) / run))
            for (low, high), end, start, room in zip(cones, ys[i], base, rooms[i], strict=True)
        ]
    return [*kept, len(xs) - 1]
