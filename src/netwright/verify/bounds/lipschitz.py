"""Proved Lipschitz bounds in the Euclidean norm: ‖f(x) - f(y)‖₂ ≤ L·‖x - y‖₂.

Between two points of a cell, each activation changes by a slope from a known interval times the
change in its argument. Every method bounds the products Dₙ Wₙ ⋯ D₁ W₁ over such diagonal D.
A step unit that may jump has no such interval, and makes the bound infinite. So does a
polynomial on all of space. Where a reader rounded the weights, the model's own are covered too.
"""

from collections.abc import Sequence

import numpy as np

from netwright.arrays import Floats
from netwright.network.network import Network
from netwright.rigor.interval import ENTIRE, Interval
from netwright.rigor.matrices import image, spectral_norm
from netwright.rigor.roundoff import FLOOR, quiet, round_up
from netwright.verify.bounds.deviation import folding_deviation
from netwright.verify.bounds.relaxation import Lines, RelaxedLayer, relaxed_layers
from netwright.verify.bounds.substitution import MAX_INPUTS, Chain, Cost, cost, enclose, subdivide

_MAX_WORK = 5e9  # products in one interval Jacobian
_CLOSE = 1.002  # a bound within this factor of a slope that is attained is left alone


def lipschitz_everywhere(network: Network, norms: Sequence[float]) -> float:
    """A bound on all of space, given a bound on each layer's spectral norm."""
    layers = relaxed_layers(network)
    if any(layer.stepped.any() for layer in layers):
        return np.inf
    slopes = [layer.derivative(ENTIRE.broadcast((1, len(layer.bias)))) for layer in layers]
    steepest = [float(slope.magnitude.max(initial=0.0)) for slope in slopes]
    if np.inf in steepest:
        return np.inf
    bound = min(_product([*norms, *steepest]), _by_intervals(layers, slopes))
    return _with_folding(bound, network, slopes, [ENTIRE] * len(layers))


def lipschitz_on_box(network: Network, box: Interval, entering: Sequence[Interval]) -> float:
    """A bound between points of `box`, given proved bounds there on every pre-activation."""
    layers, known = relaxed_layers(network), [z[None] for z in entering]
    if any(layer.jumping(z).any() for layer, z in zip(layers, known, strict=True)):
        return np.inf
    slopes = [layer.derivative(z) for layer, z in zip(layers, known, strict=True)]
    if not all(np.isfinite(slope.magnitude).all() for slope in slopes):
        return np.inf
    return _with_folding(_on_box(network, box, layers, known, slopes), network, slopes, known)


def _with_folding(
    bound: float, network: Network, slopes: Sequence[Interval], sums: Sequence[Interval]
) -> float:
    """Add the norm of the difference between the model's products and the stored ones.

    If Dₖ Wₖ has a norm up to n and is moved by up to r, a difference of e in a product of norm p
    becomes one of n·e + r·(p + e).
    """
    if network.source is None or (radii := network.source.radii) is None:
        return bound
    norm, moved = Interval(1.0), Interval(0.0)
    for layer, own, slope, z in zip(network.layers, radii, slopes, sums, strict=True):
        size, steepest = Interval(0.0, z.magnitude.max()), Interval(0.0, slope.magnitude.max())
        terms = enumerate(own.coefficients[1:].tolist())
        tilt = sum((size**k * radius * (k + 1) for k, radius in terms), Interval(0.0))
        tilt = tilt + Interval(0.0, own.mismatch(z.hi)[1].max(initial=0.0))
        weight, radius = (Interval(0.0, spectral_norm(m)) for m in (layer.weight, own.weight))
        n, r = steepest * weight, steepest * radius + tilt * (weight + radius)
        norm, moved = n * norm, n * moved + r * (norm + moved)
    return float((moved + bound).hi)


def _on_box(
    network: Network,
    box: Interval,
    layers: Sequence[RelaxedLayer],
    known: list[Interval],
    slopes: Sequence[Interval],
) -> float:
    bound = min(_by_norms(layers, slopes), _by_intervals(layers, slopes))
    if not 0 < (inputs := len(network.inputs)) <= MAX_INPUTS:
        return bound

    deviation = folding_deviation(network, box)

    def on_cells(cells: Interval) -> Interval:
        sums = [step.z for step in enclose(layers, cells, known).steps]
        if deviation:
            sums = [z.widen(moved) for z, moved in zip(sums, deviation.entering, strict=True)]
        return _by_substitution(
            layers, [a.derivative(z) for a, z in zip(layers, sums, strict=True)]
        )

    call, cell = cost(layers)
    # Slopes at a few points tell when to stop, and are no part of the bound.
    shares = np.random.default_rng(0).random((int(np.clip(5e7 / cell, 1, 32)), inputs))
    points = np.clip(box.lo * (1 - shares) + box.hi * shares, box.lo, box.hi)
    attained = float(on_cells(Interval(points)).lo.max())
    if bound <= _CLOSE * attained:
        return bound

    def urgency(norms: Interval) -> Floats:
        scores: Floats = norms.hi[:, 0] - _CLOSE * min(max(float(norms.lo.max()), attained), 1e300)
        return scores

    whole = _by_substitution(layers, slopes)
    found = subdivide(box[None], whole, on_cells, urgency, Cost(2 * call, (1 + inputs) * cell))
    return min(bound, float(found.hi[0, 0]))


def _product(factors: Sequence[float]) -> float:
    result = Interval(1.0)
    for factor in factors:
        result = result * Interval(0.0, factor)
    return float(result.hi)


@quiet
def _by_norms(layers: Sequence[RelaxedLayer], slopes: Sequence[Interval]) -> float:
    """The product of spectral norms, each row scaled by its steepest slope, without dead units."""
    factors, alive = [], np.ones(layers[0].weight.shape[1], bool)
    for layer, slope in zip(layers, slopes, strict=True):
        steepest = slope.magnitude[0]
        weight, alive = layer.weight[steepest > 0][:, alive], steepest > 0
        scaled = steepest[alive, None] * weight
        # Rounding moved each entry by at most 2^-53 of itself, or else by an underflow.
        factors.append(float(round_up(spectral_norm(scaled))))
    return _product(factors)


def _by_intervals(layers: Sequence[RelaxedLayer], slopes: Sequence[Interval]) -> float:
    """The norm of an interval Jacobian, multiplied up from each end of the chain."""
    bound, work = np.inf, sum(layer.weight.size + 100 * len(layer.bias) for layer in layers)
    pairs = list(zip(layers, slopes, strict=True))
    if (inputs := layers[0].weight.shape[1]) * work <= _MAX_WORK / 10:
        columns = Interval(np.eye(inputs))
        for layer, slope in pairs:
            columns = image(columns, layer.weight) * slope
        bound = float(_norm(columns)[1])
    if (outputs := len(layers[-1].bias)) * work <= _MAX_WORK:
        rows = Interval(np.eye(outputs))
        for layer, slope in reversed(pairs):
            rows = image(rows * slope, layer.weight.T)
        bound = min(bound, float(_norm(rows)[1]))
    return bound


@quiet
def _by_substitution(layers: Sequence[RelaxedLayer], slopes: Sequence[Interval]) -> Interval:
    """The Jacobian's norm on each cell, a column at a time.

    A column passes through the chain as a value would, so back-substitution bounds it, and keeps
    the cancellation between units whose slopes are known. The result, of shape (cells, 2), holds
    [0, a bound] and [an estimate from below, ∞]. They are kept apart because the estimate may pass
    the bound, and a partition drops a cell whose enclosure is empty.
    """
    cells, inputs = len(slopes[0].lo), layers[0].weight.shape[1]
    chain = Chain(Interval(np.tile(np.eye(inputs), (cells, 1))))
    for layer, slope in zip(layers, slopes, strict=True):
        slope = slope[np.repeat(np.arange(cells), inputs)]
        zero, middle = np.zeros_like(layer.bias), slope.middle
        change = chain.entering(layer.weight, zero)
        gap = round_up(np.maximum(slope.hi - middle, middle - slope.lo) * change.magnitude)
        gap = np.where(slope.lo == slope.hi, 0.0, gap + FLOOR)
        chain.append(layer.weight, zero, change, Lines(middle, -gap, middle, gap), change * slope)
    shape = (cells, inputs, len(layers[-1].bias))
    least, most = _norm(Interval(chain.values.lo.reshape(shape), chain.values.hi.reshape(shape)))
    return Interval(
        np.column_stack([np.zeros(cells), least]), np.column_stack([most, np.full(cells, np.inf)])
    )


@quiet
def _norm(matrix: Interval) -> tuple[Floats, Floats]:
    """An estimate of the least spectral norm within `matrix`, and a bound on the greatest."""
    middle = matrix.middle
    centre, radius = spectral_norm(middle), spectral_norm((matrix - Interval(middle)).magnitude)
    upper = np.minimum(round_up(centre + radius), spectral_norm(matrix.magnitude))
    return np.where(np.isfinite(upper), np.fmax(centre - radius, 0.0), 0.0), upper
