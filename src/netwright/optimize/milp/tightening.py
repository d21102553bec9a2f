"""Bounds on a certified network's units, from what its certificate already knows.

The search for tight bounds is that of `bound_units`, with a head start. The certificate bounds the
hidden units, and the formulas bound the outputs to within the certified error. Cells are then cut
only for bounds that enter a program, and only while those are wider than samples show they must be.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula import evaluate
from netwright.formula.expr import Expr, variable, walk
from netwright.formula.parser import parse_all
from netwright.formula.ranges import mean_value
from netwright.network.certificate import Evidence
from netwright.network.network import Network
from netwright.optimize.milp.bounds import certified_bounds, entering_bounds, is_certified, met
from netwright.optimize.milp.program import NEGLIGIBLE
from netwright.rigor.bisection import halve
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet
from netwright.verify.bounds.relaxation import RelaxedLayer, relaxed_layers
from netwright.verify.bounds.substitution import MAX_INPUTS, Cost, cost, enclose, subdivide
from netwright.verify.bounds.unit_bounds import on_whole_box

# Of a sampled range; a bound this near is left alone. Most of a certificate's are within 1.6%.
_UNIT_EXCESS, _OUTPUT_EXCESS = 2e-2, 1e-3
_THRIFT = 25  # less work than `bound_units` does; the rest would narrow a big M by about 1%
_DOUBTED = 30  # how much more urgent a unit is if it only seems to switch
_FIRST_SAMPLES, _SAMPLES = 1024, 4  # on the whole box, and on each cell
_CELLS = 64  # a formula's bounds on a box are the hull of those on about this many cells
_MAX_NODES = 400  # in the formulas
_FORMULA_COST = Cost(call=1e8, cell=1e7)  # which allows about ten rounds and fifty cuts


class _Samples:
    """The least and greatest values seen to enter each unit, from the second layer on.

    They say where to cut and when to stop, and are no part of any bound.
    """

    def __init__(self, layers: Sequence[RelaxedLayer], box: Interval) -> None:
        self._layers, self._random = layers, np.random.default_rng(0)
        self.lows = np.full(sum(len(layer.bias) for layer in layers[1:]), np.inf)
        self.highs = -self.lows
        self.take(box, _FIRST_SAMPLES)

    def take(self, cells: Interval, count: int) -> None:
        shares = self._random.uniform(-0.5, 1.5, (count, *cells.lo.shape)).clip(0, 1)  # faces too
        values = (cells.lo * (1 - shares) + cells.hi * shares).reshape(-1, cells.lo.shape[1])
        lows, highs = [], []
        for layer in self._layers:
            z = values @ layer.weight.T + layer.bias
            lows.append(z.min(axis=0))
            highs.append(z.max(axis=0))
            values = layer.sample(z)
        self.lows = np.fmin(self.lows, np.concatenate(lows[1:]))
        self.highs = np.fmax(self.highs, np.concatenate(highs[1:]))

    def excess(self, z: Interval) -> Floats:
        """By what share of their sampled ranges the bounds on the last units reach beyond those."""
        lows, highs = self.lows[-z.lo.shape[1] :], self.highs[-z.lo.shape[1] :]
        scale = highs - lows + 1e-9 * np.maximum(abs(lows), abs(highs)) + 1e-100
        shares: Floats = np.nan_to_num(np.maximum(lows - z.lo, z.hi - highs) / scale)
        return shares


@quiet
def tight_bounds(network: Network, limits: Interval) -> list[Interval]:
    """As `entering_bounds`, tightened."""
    is_small = 0 < np.count_nonzero(limits.hi > limits.lo) <= MAX_INPUTS
    if certified_bounds(network, limits) is None or not network.depth or not is_small:
        return entering_bounds(network, limits, tighten=True)
    layers, box = relaxed_layers(network), limits[None]
    known = [z[None] for z in met(network, limits, [z[0] for z in on_whole_box(layers, box)])]
    samples = _Samples(layers, box)
    if samples.excess(known[-1]).max() > _OUTPUT_EXCESS:
        known[-1] = _by_formulas(network, box, known[-1], samples)
    whole, outputs = Interval.concatenate(known[1:]), len(network.outputs)
    kinked = np.concatenate([layer.kinked for layer in layers[1:]])
    is_output = np.arange(len(kinked)) >= len(kinked) - outputs
    least = NEGLIGIBLE * (whole.hi - whole.lo)  # a kink nearer than this to an end gets no binary
    is_used = is_output | kinked & (np.minimum(whole.hi, -whole.lo) > least)

    def on_cells(cells: Interval) -> Interval:
        samples.take(cells, _SAMPLES)
        found = Interval.concatenate([step.z for step in enclose(layers, cells, known).steps[1:]])
        return Interval(np.fmax(found.lo, whole.lo), np.fmin(found.hi, whole.hi))

    def urgency(z: Interval) -> Floats:
        excess = samples.excess(z) / np.where(is_output, _OUTPUT_EXCESS, _UNIT_EXCESS)
        seems_linear = kinked & ((samples.lows > -least) | (samples.highs < least))
        is_doubted = seems_linear & (np.minimum(z.hi, -z.lo) > least)
        scores = np.where(is_doubted, _DOUBTED * excess + 2, excess)
        most: Floats = np.where(is_used, scores, 0).max(axis=1) - 1
        return most

    price = Cost(*(_THRIFT * each for each in cost(layers)))
    found = subdivide(box, whole, on_cells, urgency, price)[0]
    edges = np.cumsum([0, *(len(layer.bias) for layer in layers[1:])])
    return met(network, limits, [known[0][0], *(found[a:b] for a, b in pairwise(edges))])


def _by_formulas(network: Network, box: Interval, outputs: Interval, samples: _Samples) -> Interval:
    """Narrow the bounds on the `outputs` (1, outputs) to the formulas' ranges and their errors."""
    if (roots := certified_roots(network, box[0])) is None:
        return outputs
    assert network.certificate is not None
    errors, inputs = np.array(network.certificate.error_bounds), list(map(variable, network.inputs))

    def on_cells(cells: Interval) -> Interval:
        samples.take(cells, _CELLS)
        return enclose_formulas(roots, inputs, cells).widen(errors)

    def urgency(z: Interval) -> Floats:
        # No cut takes a bound nearer to the network than twice its error.
        inner = Interval(z.lo + 2 * errors, z.hi - 2 * errors)
        excess = np.minimum(samples.excess(z), 10 * samples.excess(inner))
        most: Floats = excess.max(axis=1) - _OUTPUT_EXCESS
        return most

    found = subdivide(box, on_cells(box), on_cells, urgency, _FORMULA_COST)
    count = len(errors)
    # A claim that the samples refute must cut nothing off the network's graph.
    is_borne_out = (found.lo <= samples.lows[-count:]) & (samples.highs[-count:] <= found.hi)
    return Interval.where(is_borne_out, outputs.clip(found.lo, found.hi), outputs)


def certified_roots(network: Network, limits: Interval) -> list[Expr] | None:
    """The formulas, if their values and the certified errors bound the outputs on any cell."""
    claim = network.certificate
    if claim is None or claim.evidence != Evidence.PROVED or claim.assumptions or claim.clamped:
        return None
    if claim.where or claim.singularities:  # the formulas as written do not bound it on all cells
        return None
    if not is_certified(network, limits) or (network.layers[-1].slopes != 1).any():
        return None
    try:
        roots = [formula.root for formula in parse_all(claim.formulas, claim.domain)]
    except InputError:  # a function that has no formula
        return None
    nodes = walk(roots)
    is_plain = not any(node.operator.is_piecewise for node in nodes)
    return roots if is_plain and len(nodes) <= _MAX_NODES else None


def enclose_formulas(roots: Sequence[Expr], inputs: Sequence[Expr], boxes: Interval) -> Interval:
    """The formulas on `boxes` (boxes, inputs), giving shape (boxes, formulas)."""
    count, cells = len(boxes.lo), boxes.transpose()
    varying = np.flatnonzero(boxes.hi[0] > boxes.lo[0])
    for axis in np.resize(varying, _CELLS.bit_length() - 1):
        cells = halve(cells, int(axis))
    lows, highs = [], []
    for root in roots:
        value = evaluate.enclose(root, {v: cells[k] for k, v in enumerate(inputs)})
        if root.variables:
            sharp = mean_value(root, inputs, cells)
            value = value.clip(sharp.lo, sharp.hi)
        value = value.broadcast(cells.lo.shape[1:])
        lows.append(value.lo.reshape(-1, count).min(axis=0))
        highs.append(value.hi.reshape(-1, count).max(axis=0))
    return Interval(np.column_stack(lows), np.column_stack(highs))
