"""One wide hidden layer, trained lazily or in the mean-field scaling (thesis 4.5.2)."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import positive_number, whole_number
from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.landscape.data import checked_rows, checked_targets
from netwright.landscape.wide.kernels import tangent_kernel
from netwright.landscape.wide.networks import Weights, random_network, weights_of, with_weights
from netwright.landscape.wide.training import MAX_STEPS, Objective, check_loss
from netwright.network.network import Network


@dataclass(frozen=True, eq=False)
class WideTraining:
    """A run of `train_wide`, beside the run of the model linearised at its start.

    Attributes
    ----------
    losses, linearised_losses
        The mean squared error at every iterate.
    movement
        How far the hidden layer's weights and biases moved, over their first norm.
    kernel_change
        The same for the tangent kernel, in the Frobenius norm.
    """

    start: Network
    network: Network
    step: float
    losses: Floats
    linearised_losses: Floats
    movement: float
    kernel_change: float


def train_wide(
    x: ArrayLike,
    y: ArrayLike,
    width: int,
    regime: Literal["lazy", "mean-field"],
    activation: str = "relu",
    *,
    steps: int = 1000,
    step: float | None = None,
    bias: float = 1.0,
    slope: float | None = None,
    coefficients: tuple[float, ...] | None = None,
    seed: int = 0,
) -> WideTraining:
    """Gradient descent on α Σₖ aₖσ(vₖ·x/√d + `bias` × cₖ), from standard normal a, v and c.

    α is 1/√N if "lazy". For "mean-field" it is 1/N, and the step on a, v and c is N × `step`.
    Units start in pairs with opposite a, so for one seed both regimes start at the zero function
    with one tangent kernel. There is an output bias, which moves alike in both. `step` defaults
    to a quarter of the linearised model's 1/ν, which leaves the kernel room to grow; if the loss
    doubles all the same, the run starts again with half the step.
    """
    points = checked_rows(x, "x")
    targets = checked_targets(y, len(points))
    width, steps = whole_number(width, "`width`", 2), whole_number(steps, "`steps`", 0, MAX_STEPS)
    if width % 2:
        raise InputError(f"`width` must be even, because units start in pairs, not {width}")
    if regime not in ("lazy", "mean-field"):
        raise InputError(f"`regime` must be 'lazy' or 'mean-field', not {regime!r:.40}")
    (rows, inputs), outputs = points.shape, targets.shape[1]
    hidden, last = random_network(
        inputs,
        width // 2,
        activation,
        outputs=outputs,
        bias=bias,
        slope=slope,
        coefficients=coefficients,
        seed=seed,
    ).layers
    hidden = replace(hidden, weight=np.tile(hidden.weight, (2, 1)), bias=np.tile(hidden.bias, 2))
    signed = np.hstack([last.weight, -last.weight]) / np.sqrt(2)
    lazy = Network((hidden, replace(last, weight=signed, bias=np.zeros(outputs))))
    first = tangent_kernel(lazy, points, scaled=True, bias=bias).matrix
    values, vectors = np.linalg.eigh(first)
    size = rows / (8 * (values[-1] or 1)) if step is None else positive_number(step, "`step`")

    # In the stored weights, the regimes differ in the output's size and the hidden layer's rate.
    boost = 1 if regime == "lazy" else width
    start = _rescaled(lazy, boost**-0.5)
    rates = np.array([(boost / inputs, boost * bias * bias), (1 / width, bias * bias)])
    objective = Objective(start, points, targets)
    with np.errstate(over="ignore", invalid="ignore"):
        # With y = 0 the loss is rounding alone, and its rises mean nothing.
        may_rise = step is not None or np.mean(targets**2) < 1e-20 * np.mean(first.diagonal())
        while not (run := _descend(objective, size * rates, steps, may_rise=bool(may_rise))):
            size /= 2
        weights, losses = run
        parts, factors = (vectors.T @ targets.ravel()) ** 2, (1 - 2 * size / rows * values) ** 2
        linearised = np.array([parts @ factors**taken / rows for taken in range(steps + 1)])

    end = with_weights(start, weights)
    final = tangent_kernel(_rescaled(end, boost**0.5), points, scaled=True, bias=bias).matrix
    before, after = (np.column_stack(weights_of(network)[0]) for network in (start, end))
    changes = _change(before, after), _change(first, final)
    return WideTraining(start, end, float(size), losses, linearised, *changes)


def _descend(
    objective: Objective, rates: Floats, steps: int, *, may_rise: bool
) -> tuple[Weights, Floats] | None:
    """Each layer has a rate for its weight and one for its bias. None if the loss doubled."""
    weights, losses, lowest = weights_of(objective.network), np.zeros(steps + 1), np.inf
    for taken in range(steps + 1):
        losses[taken], gradient = objective.loss_and_gradient(weights)
        if taken and not may_rise and not losses[taken] <= 2 * lowest + 1e-9 * losses[0]:
            return None
        check_loss(losses[taken], taken)
        lowest = min(lowest, losses[taken])
        if taken < steps:
            weights = [
                (w - a * g, b - c * h)
                for (w, b), (g, h), (a, c) in zip(weights, gradient, rates, strict=True)
            ]
    return weights, losses


def _rescaled(network: Network, factor: float) -> Network:
    hidden, last = network.layers
    return Network((hidden, replace(last, weight=factor * last.weight)))


def _change(before: Floats, after: Floats) -> float:
    return float(np.linalg.norm(after - before) / (np.linalg.norm(before) or 1))
