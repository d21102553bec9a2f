"""The table of breakpoints of a network of one input, as modelling languages take it."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.formats.atomic import write_atomically
from netwright.formats.tables.reader import csv_chunks
from netwright.formula.box import make_box
from netwright.network.network import Network, check_network
from netwright.network.runtime.table import Dyadic
from netwright.verify.line.chain import Chain, along
from netwright.verify.line.integers import nearest, wide
from netwright.verify.line.sweep import Segments, sweep
from netwright.verify.points import is_smooth

MAX_PIECES = 200_000
_MAX_WORK = 2**24  # segments times units, summed over the layers
_QUICK_WORK = 2**17  # past this, a forecast is worth its cost
_SLACK = 2.0**-48  # of an output's largest size; a smaller bend comes from rounded weights


def breakpoints(network: Network, domain: Any = None) -> tuple[Floats, Floats]:
    """The vertices (x, y) of a piecewise-linear network of one input, of any depth.

    x increases strictly from one end of `domain` to the other. That is `(low, high)` or
    `{name: (low, high)}`, and defaults to the certificate's. y has shape (n,) for one output and
    (n, outputs) for more. Both are the nearest float64 to exact values.

    Raises
    ------
    InputError
        If the network has several inputs, is not continuous and piecewise linear, or has no range.
    UnreachableError
        If it has more than `MAX_PIECES` pieces.
    """
    lo, hi = _range(network, domain)
    chain = along(network, np.zeros(1), np.ones(1), range(len(network.outputs)))
    batches, pieces, work = [], 0, 0
    for batch, final in sweep(chain, lo, hi):
        before, work = work, work + batch.lines[0].size
        pieces += len(batch) * final
        hopeless = before <= _QUICK_WORK < work and _is_hopeless(chain, lo, hi)
        if hopeless or pieces > MAX_PIECES or work > _MAX_WORK:
            raise UnreachableError(
                f"the network has too many pieces for a table, which holds {MAX_PIECES:,} at most; "
                f"compile it with --depth 1 for the fewest, loosen the tolerance, or export a MILP"
            )
        if final:
            batches.append(batch)
    x = np.unique(np.concatenate([*(batch.lo.near for batch in batches), [hi]]))
    y = _values(batches, x, chain.scale)
    if not np.isfinite(y).all():
        raise UnreachableError("the network's values overflow float64 there; narrow the range")
    kept = _bends(x, y)
    return x[kept], y[kept, 0] if len(network.outputs) == 1 else y[kept]


def write_breakpoints(network: Network, path: str | os.PathLike[str], domain: Any = None) -> None:
    """Write `breakpoints` as CSV under the network's names."""
    x, y = breakpoints(network, domain)
    write_atomically(path, csv_chunks([*network.inputs, *network.outputs], np.column_stack([x, y])))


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
    if domain is None and network.certificate:
        domain = network.certificate.domain
    if domain is None:
        raise InputError(f"the network carries no range; give one, as in --on {name}=0:1")
    if isinstance(domain, Mapping) and list(domain) != [name]:
        raise InputError(f"give a range for the network's input, {name}, and for nothing else")
    lo, hi = make_box({"x": domain[name] if isinstance(domain, Mapping) else domain})["x"]
    if lo == hi:
        raise InputError(f"the range of {name} is the single point {lo}; give a wider one")
    return lo, hi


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


def _values(batches: list[Segments], x: Floats, scale: int) -> Floats:
    """The outputs at the floats x, each on the segment that holds it exactly."""
    tops = np.concatenate([wide(batch.lo.top) for batch in batches])
    bottoms = np.concatenate([wide(batch.lo.bottom) for batch in batches])
    near = np.concatenate([batch.lo.near for batch in batches])
    exact = Dyadic.of(near)
    early = exact.digits * bottoms < tops << exact.power
    segment = np.searchsorted(np.where(early, np.nextafter(near, np.inf), near), x, "right") - 1
    slopes, offsets = np.concatenate([wide(batch.lines) for batch in batches], axis=1)[:, segment]
    digits, power = Dyadic.of(x[:, None])
    return nearest(slopes * digits + (offsets << power), scale << power)


def _bends(x: Floats, y: Floats) -> list[int]:
    """The vertices to keep, so that the chords between them pass every other within the slack.

    Rounded weights split a kink into several a few last places apart, which solvers take badly.
    """
    xs, ys, slack = x.tolist(), y.tolist(), (_SLACK * abs(y).max(axis=0)).tolist()
    kept, cones = [0], [(-math.inf, math.inf)] * len(slack)
    for i in range(1, len(xs)):
        run, base = xs[i] - xs[kept[-1]], ys[kept[-1]]
        chords = zip(cones, ys[i], base, strict=True)
        if not all(low <= (end - start) / run <= high for (low, high), end, start in chords):
            kept.append(i - 1)
            run, base, cones = xs[i] - xs[i - 1], ys[i - 1], [(-math.inf, math.inf)] * len(slack)
        cones = [
            (max(low, (end - start - room) / run), min(high, (end - start + room) / run))
            for (low, high), end, start, room in zip(cones, ys[i], base, slack, strict=True)
        ]
    return [*kept, len(xs) - 1]
