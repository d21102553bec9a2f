"""Put approximants in the place of a chain's functions, and prove the network that results.

A stage takes exact values y to arguments s ≈ W·y + b, and each argument to a value f(s). In the
network, a value is ŷ = offset + Σ weight·(computed unit), and an argument is ŝ = W·ŷ + b. Neither
is ever computed: their weights are multiplied into the next layer's. By induction,

    |ŝ − s| ≤ |W|·|ŷ − y| + slip,
    |ŷ − y| ≤ |ŷ − g(ŝ)| + |g(ŝ) − g(s)| + |g(s) − f(s)| ≤ noise + slope·|ŝ − s| + gap.

The noise is that of storing the weights, of summing, and of the runtime's activation. A function f
is only ever read at exact arguments, so nothing need keep ŝ inside its domain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.circuit.chain import input_stray
from netwright.circuit.schedule import Stage
from netwright.compiler.result import Compiled
from netwright.compiler.smooth.prove import Approximant, steepest
from netwright.compiler.smooth.runtime import accuracy
from netwright.network.activations import ACTIVATIONS
from netwright.network.layer import Layer
from netwright.network.rounding import layer_rounding, storable
from netwright.rigor.elementary import TANH_ERROR, tanh
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import EPSILON, TINY, quiet, round_up

_ENTRIES = 2**17  # weights in one pass


@dataclass(frozen=True)
class _Values:
    """ŷ[j] = offsets[j] + Σ weights[i]·unit i over owners[i] = j, within strays[j] of y[j]."""

    owners: Ints
    weights: Floats
    offsets: Floats
    units: Interval
    strays: Floats


@quiet
def assemble(
    box: Interval,
    stages: Sequence[Stage],
    approximants: Sequence[Sequence[Approximant]],
    activation: str,
    dtype: np.dtype[Any],
) -> Compiled:
    """A hidden layer for each stage but the last, whose arguments are the outputs.

    Raises
    ------
    OverflowError
        If a weight or a sum may pass the range of the dtype.
    """
    count = len(box.lo)
    strays = np.zeros(count) + input_stray(box, dtype)
    values = _Values(np.arange(count), np.ones(count), np.zeros(count), box.widen(strays), strays)
    layers, unit_bounds = [], []
    for stage, row in zip(stages[:-1], approximants, strict=True):
        layer, entering, values = _hidden(values, stage, row, activation, dtype)
        layers.append(layer)
        unit_bounds.append(np.column_stack([entering.lo, entering.hi]))
    count = len(stages[-1].bias)
    weight, bias, noise = _sums(
        values, stages[-1], np.arange(count), np.ones(count), np.zeros(count), dtype
    )
    errors = round_up(_strays(values, stages[-1]) + noise)
    if not np.isfinite(errors).all():
        raise OverflowError
    layers.append(Layer(weight, bias, "identity"))
    return Compiled(tuple(layers), tuple(errors.tolist()), tuple(unit_bounds))


def _strays(values: _Values, stage: Stage) -> Floats:
    return round_up(abs(stage.weight) @ values.strays + stage.slips)


def _hidden(
    values: _Values, stage: Stage, row: Sequence[Approximant], activation: str, dtype: np.dtype[Any]
) -> tuple[Layer, Interval, _Values]:
    sizes = np.array([len(each.ridges) for each in row])
    owners = np.repeat(np.arange(len(row)), sizes)
    rates = np.concatenate([each.ridges.rates for each in row])
    centres = np.concatenate([each.ridges.centres for each in row])
    weights = np.concatenate([each.ridges.weights for each in row])
    offsets = np.array([each.ridges.offset for each in row])
    errors = np.array([each.gap for each in row])
    if activation == "sigmoid":  # tanh z = 2·sigmoid(2z) − 1
        errors = errors + sizes * EPSILON * (abs(offsets) + np.bincount(owners, abs(weights)))
        offsets = offsets - np.bincount(owners, weights)
        rates, weights = 2 * rates, 2 * weights

    weight, bias, noise = _sums(values, stage, owners, rates, centres, dtype)
    strays = _strays(values, stage)
    arguments = stage.spans.widen(strays)
    entering = ((arguments[owners] - Interval(centres)) * Interval(rates)).widen(noise)
    if not np.isfinite(entering.magnitude).all():
        raise OverflowError
    if activation != "relu":
        noise = noise * ACTIVATIONS[activation].lipschitz + accuracy(dtype)
    slopes = [
        each.slope if each.reach[0] <= lo and hi <= each.reach[1] else steepest(each.ridges)
        for each, lo, hi in zip(row, arguments.lo, arguments.hi, strict=True)
    ]
    strays = round_up(np.bincount(owners, abs(weights) * noise) + strays * slopes + errors)
    units = _activated(entering, activation, dtype)
    return (
        Layer(weight, bias, activation),
        entering,
        _Values(owners, weights, offsets, units, strays),
    )


def _activated(z: Interval, activation: str, dtype: np.dtype[Any]) -> Interval:
    if activation == "relu":
        return z.clip(0.0, np.inf)
    scale = 0.5 if activation == "sigmoid" else 1.0
    image = Interval(tanh(z.lo * scale), tanh(z.hi * scale)).widen(TANH_ERROR)
    return (image * scale + (1 - scale)).widen(accuracy(dtype))


def _sums(
    values: _Values,
    stage: Stage,
    owners: Ints,
    rates: Floats,
    centres: Floats,
    dtype: np.dtype[Any],
) -> tuple[Floats, Floats, Floats]:
    """Weights and biases for rates·(ŝ[owners] − centres), and how far the computed sums stray."""
    terms = np.count_nonzero(stage.weight, axis=1)
    sizes = abs(stage.weight) @ abs(values.offsets)
    constants = Interval(stage.weight @ values.offsets).widen(
        round_up((terms + 1) * (EPSILON / 2 * sizes + TINY))
    )
    intended = ((constants + Interval(stage.bias))[owners] - Interval(centres)) * Interval(rates)
    bias = _stored(intended.middle, dtype)
    noise = (intended - Interval(bias)).magnitude

    weight = np.empty((len(owners), len(values.owners)), dtype)
    step = max(_ENTRIES // len(values.owners), 1)
    for start in range(0, len(owners), step):
        some = slice(start, start + step)
        near = stage.weight[owners[some]][:, values.owners] * values.weights * rates[some, None]
        weight[some] = stored = _stored(near, dtype)
        # `near` has been rounded twice, and either product may have underflowed.
        slips = abs(stored - near) + EPSILON * abs(near) + TINY * (1 + abs(rates[some, None]))
        rows, columns = np.nonzero(stored)
        rounding = layer_rounding(rows, stored[rows, columns], values.units[columns], bias[some])
        noise[some] += slips @ values.units.magnitude + rounding.before
    return weight, bias, round_up(noise)


def _stored(numbers: Floats, dtype: np.dtype[Any]) -> Floats:
    stored = storable(numbers, dtype)
    if not np.isfinite(stored).all():
        raise OverflowError
    return stored
