"""Gradient descent and stochastic gradient descent on the mean squared error (thesis 1.6).

`step_bound` says how many steps they need to reach a point where the gradient is short.
"""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import positive_number, whole_number
from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.landscape.data import checked_data
from netwright.landscape.wide.networks import (
    Weights,
    backward,
    forward,
    kinks,
    weights_of,
    with_weights,
)
from netwright.network.network import Network

MAX_STEPS = 10_000_000
_HALVINGS = 60  # of the step, in search of one that descends enough
_RELAX = 0.9  # lets the searched step grow again


@dataclass(frozen=True, eq=False)
class Training:
    """A run of k steps.

    Attributes
    ----------
    losses, gradient_norms
        On all the data, at the k + 1 iterates.
    step_sizes
        The k steps. On a smooth loss, a step η that GD chose lowers it by at least η‖∇L‖²/2.
    smoothness
        ν for `step_bound`. For a linear output layer trained alone, the Lipschitz constant of the
        gradient. Otherwise 1 over the shortest step that GD's search took, which serves for this
        run only; None with SGD, a given step, no steps, or units that have a kink.
    stop
        "tol", "steps", or "stalled" where rounding hides any further descent.
    """

    network: Network
    losses: Floats
    gradient_norms: Floats
    step_sizes: Floats
    smoothness: float | None
    stop: Literal["tol", "steps", "stalled"]


@dataclass(frozen=True)
class Objective:
    """L = mean over rows of ‖Φ(x) − y‖², as a function of the weights."""

    network: Network
    x: Floats
    y: Floats

    @property
    def is_smooth(self) -> bool:
        return not any(kinks(layer).any() for layer in self.network.layers)

    def loss(self, weights: Weights, held: list[Floats] | None = None) -> float:
        residual = forward(self.network, weights, self.x, held)[0][-1] - self.y
        return float(np.vdot(residual, residual)) / len(residual)

    def loss_and_gradient(self, weights: Weights) -> tuple[float, Weights]:
        values, sums = forward(self.network, weights, self.x)
        residual = values[-1] - self.y
        layers = backward(self.network, weights, sums, 2 / len(residual) * residual)
        gradient: Weights = [(slopes.T @ values[k], slopes.sum(axis=0)) for k, slopes in layers]
        return float(np.vdot(residual, residual)) / len(residual), gradient[::-1]


def check_loss(loss: float, taken: int) -> None:
    if not loss < 1e250:
        remedy = "use a smaller `step`" if taken else "scale the data or the weights down"
        raise UnreachableError(f"the loss overflows after {taken:,} steps; {remedy}")


def gradient_descent(
    network: Network,
    x: ArrayLike,
    y: ArrayLike,
    *,
    steps: int = 1000,
    step: float | None = None,
    tol: float = 0.0,
    batch: int | None = None,
    train: Literal["all", "output"] = "all",
    seed: int = 0,
) -> Training:
    """Descend the mean squared error until ‖∇L‖ ≤ `tol`, for at most `steps` steps.

    With `batch`, each step draws so many rows with replacement: SGD. Without `step`, GD on a
    linear output layer alone takes 1/ν. Otherwise the step is halved until the loss, on the batch
    if there is one, falls as Theorem 1.7 of the thesis needs. That search holds units with a kink
    on their present side of it, so their true loss can rise a little.
    """
    points, targets = checked_data(network, x, y)
    steps = whole_number(steps, "`steps`", 0, MAX_STEPS)
    tol = positive_number(tol, "`tol`", or_zero=True)
    step = None if step is None else positive_number(step, "`step`")
    batch = None if batch is None else whole_number(batch, "`batch`", 1, len(points))
    random = np.random.default_rng(whole_number(seed, "`seed`"))
    if train not in ("all", "output"):
        raise InputError(f"`train` must be 'all' or 'output', not {train!r:.40}")

    with np.errstate(over="ignore", invalid="ignore"):
        weights, frozen, model, smoothness = weights_of(network), [], network, None
        check_loss(Objective(network, points, targets).loss(weights), 0)
        if train == "output":
            points = forward(network, weights, points)[0][-2]
            frozen, weights, model = weights[:-1], weights[-1:], Network(network.layers[-1:])
            if model.layers[0].names == {"identity"}:
                design = np.column_stack([points, np.ones(len(points))])
                smoothness = float(2 * np.linalg.norm(design, 2) ** 2 / len(points))
                step = step or (None if batch else 1 / smoothness)
        whole, sizes, history = Objective(model, points, targets), list[float](), []
        stop: Literal["tol", "steps", "stalled"]
        while True:
            objective, (loss, gradient) = whole, whole.loss_and_gradient(weights)
            check_loss(loss, len(sizes))
            history.append((loss, np.sqrt(_square(gradient))))
            if history[-1][1] <= tol or len(sizes) == steps:
                stop = "tol" if history[-1][1] <= tol else "steps"
                break
            if batch:
                rows = random.integers(len(points), size=batch)
                objective = Objective(model, points[rows], targets[rows])
                loss, gradient = objective.loss_and_gradient(weights)
            guess = sizes[-1] / (1 if batch else _RELAX) if sizes else None
            if not (size := step or _search(objective, weights, loss, gradient, guess)):
                stop = "stalled"
                break
            weights = _moved(weights, gradient, size)
            sizes.append(size)
    if smoothness is None and sizes and not (step or batch) and whole.is_smooth:
        smoothness = 1 / min(sizes)
    losses, norms = np.array(history).T
    trained = with_weights(network, frozen + weights)
    return Training(trained, losses, norms, np.array(sizes), smoothness, stop)


def _search(
    objective: Objective, weights: Weights, loss: float, gradient: Weights, guess: float | None
) -> float | None:
    if not (square := _square(gradient)):  # a batch that is fitted already
        return guess or 1.0
    size = min(guess or np.inf, 2 * loss / square)  # a longer step would need a negative loss
    # A search on the loss itself would creep up to a kink and stay there.
    held = None if objective.is_smooth else forward(objective.network, weights, objective.x)[1]
    for _ in range(_HALVINGS):
        lower = objective.loss(_moved(weights, gradient, size), held)
        if lower < loss and lower <= loss - size * square / 2:
            return float(size)
        size /= 2
    return None


def _square(gradient: Weights) -> float:
    return float(sum(np.vdot(part, part) for layer in gradient for part in layer))


def _moved(weights: Weights, gradient: Weights, size: float) -> Weights:
    return [(w - size * g, b - size * h) for (w, b), (g, h) in zip(weights, gradient, strict=True)]


@dataclass(frozen=True)
class StepBound:
    """With the step size `step`, `steps` steps are enough."""

    step: float
    steps: int


def step_bound(smoothness: float, gap: float, tol: float, *, noise: float = 0.0) -> StepBound:
    """Steps to a gradient no longer than ε = `tol`, for any loss with a ν-Lipschitz gradient.

    ν is `smoothness`, and `gap` ≥ L₀ − inf L. Gradient descent with the step 1/ν meets such a
    point within 2ν·gap/ε² steps (thesis, Theorem 1.7, which omits the factor 2).

    `noise` ≥ E‖g − ∇L‖² bounds the variance of unbiased stochastic gradients g. With the step
    η = min(1/ν, ε²/(2ν·noise)), the mean of E‖∇L‖² over the first 4·gap/(ηε²) iterates is at
    most ε². Both statements are about iterates in exact arithmetic.
    """
    nu = Fraction(positive_number(smoothness, "`smoothness`"))
    drop = Fraction(positive_number(gap, "`gap`", or_zero=True))
    square = Fraction(positive_number(tol, "`tol`")) ** 2
    variance = Fraction(positive_number(noise, "`noise`", or_zero=True))
    step = min(1 / nu, square / (2 * nu * variance)) if variance else 1 / nu
    if not 1e-300 < step < 1e300:
        raise UnreachableError(
            "the step is out of float64's range; rescale the loss or raise `tol`"
        )
    return StepBound(float(step), ceil((4 if variance else 2) * drop / (step * square)))
