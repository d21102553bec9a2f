"""`valley`: a test problem for optimisers."""

import math
import numbers
import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from flint import arb
from scipy.sparse.linalg import LinearOperator, eigsh

from netwright.arguments import whole_number
from netwright.arrays import Floats, frozen_array
from netwright.checker.intervals import precision
from netwright.errors import InputError, UnreachableError
from netwright.formats.atomic import write_atomically, write_folder
from netwright.formats.files import save
from netwright.formats.tables.reader import csv_chunks
from netwright.landscape.activation import ParsedActivation, read_activation
from netwright.landscape.valleys.construction import Construction, Units
from netwright.landscape.valleys.kinks import cornered_valley, kinked_valley
from netwright.landscape.valleys.powers import power_valley, quadratic_valley
from netwright.landscape.valleys.smooth import smooth_valley
from netwright.landscape.verdicts import MAX_SIZE, check, widest
from netwright.network.activations import ACTIVATIONS, Smooth, Step
from netwright.network.layer import Layer
from netwright.network.network import Network

_MAX_WIDTH = 3_000  # the better network is a least-squares fit, whose cost is cubic
_SLIGHT_LEAK = 0.05  # past it, a polygon's units are too large away from their corners
_EXTREME = 1e100  # of a barrier, and of its inverse
_EXTREME_COEFFICIENT = 1e30
_MARGIN = 1e-3  # above the barrier that is asked for, so that rounding takes nothing from it


@dataclass(frozen=True, eq=False)
class Valley:
    """A data set, `x` (rows, inputs) and `y` (rows,), and two networks of one shape.

    Losses are mean squared errors. `trapped` is a local minimum, whether or not its biases train.
    For sigmoid and softplus that holds up to far less than the rounding of the loss.

    Attributes
    ----------
    barrier_loss
        With the biases held, every path from `trapped` to a lower loss reaches this level.
    barrier_loss_with_biases
        The same where hidden and output biases move too.
    scale
        The factor c on the targets. Every level is c² times its value without a `barrier`.
    step
        A stable step for gradient descent near `trapped`: 1 over the largest curvature there.
    """

    activation: str
    x: Floats = field(repr=False)
    y: Floats = field(repr=False)
    trapped: Network
    better: Network
    trapped_loss: float
    better_loss: float
    barrier_loss: float
    barrier_loss_with_biases: float
    scale: float
    step: float

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write data.csv, trapped.onnx and better.onnx in `folder`: all three, or none.

        Other files stay. Different files of these names are replaced only with `overwrite`.
        """

        def table(path: Path) -> None:
            rows = np.column_stack([self.x, self.y])
            write_atomically(path, csv_chunks([*self.trapped.inputs, "y"], rows))

        networks = {"trapped.onnx": self.trapped, "better.onnx": self.better}
        writers = {name: partial(save, network) for name, network in networks.items()}
        write_folder(folder, {"data.csv": table, **writers}, overwrite)


def valley(
    activation: str, inputs: int, width: int, barrier: float | None = None, *, seed: int = 0
) -> Valley:
    """Build a data set on which a network with one hidden layer is trapped.

    The trapped network's loss exceeds the better one's by `barrier` at least, and every continuous
    path of weights and biases from it to a lower loss first climbs by as much. Without `barrier`
    the scale is 1, where the square has the levels of λ₁ = −1 and λ₂ = 5/4.

    `activation` is "relu", "leaky_relu", "abs", "sigmoid" or "softplus" at any width, "square"
    below `inputs`, or an even power such as "z^4", whose rows `seed` fixes. The argument, in
    docs/mathematics/landscape.md, is for exact arithmetic; the data are rounded to float64.

    Raises
    ------
    UnreachableError
        If no valley exists, none is known, or it is too large to build. The message names the
        condition of Corollary 4.12 that the activation fails.

    References
    ----------
    Venturi (2021), section 4.4, Theorem 4.10 and Corollary 4.12.
    """
    sigma = read_activation(activation)
    inputs = whole_number(inputs, "`inputs`", 1, MAX_SIZE)
    width = whole_number(width, "`width`", 1, MAX_SIZE)
    is_number = isinstance(barrier, numbers.Real) and not isinstance(barrier, bool)
    if barrier is not None and not (is_number and 1 / _EXTREME <= barrier <= _EXTREME):
        raise InputError(
            f"`barrier` must be a positive number, from {1 / _EXTREME:g} to {_EXTREME:g}, "
            f"not {barrier!r:.40}"
        )
    plan = _construction(sigma, inputs, width, whole_number(seed, "`seed`"))
    floor, lower = plan.loss(sigma, plan.trapped), plan.loss(sigma, plan.better)
    least = min(floor - lower, plan.climb_with_biases)
    if not least > 1e-9 * floor:
        raise UnreachableError(
            f"this valley exists, but for {sigma.text} at width {width} its barrier is lost in "
            "the rounding of the loss; lower the width or the power"
        )
    factor = 1.0 if barrier is None else float(barrier) * (1 + _MARGIN) / least
    scale = math.sqrt(factor)
    trapped, better = (
        balanced(sigma, units, plan.x, plan.shares, scale) for units in (plan.trapped, plan.better)
    )
    return Valley(
        sigma.text,
        frozen_array(np.repeat(plan.x + 0.0, plan.counts, axis=0)),
        frozen_array(np.repeat(plan.y * scale + 0.0, plan.counts)),
        _network(sigma, trapped),
        _network(sigma, better),
        trapped_loss=floor * factor,
        better_loss=lower * factor,
        barrier_loss=(floor + plan.climb) * factor,
        barrier_loss_with_biases=(floor + plan.climb_with_biases) * factor,
        scale=scale,
        step=1 / largest_curvature(sigma, trapped, plan.x, plan.y * scale, plan.shares),
    )


def _construction(sigma: ParsedActivation, inputs: int, width: int, seed: int) -> Construction:
    if (sigma.slope is not None or sigma.unimodal_order) and width > _MAX_WIDTH:
        raise UnreachableError(
            f"this valley exists, but it is built only up to width {_MAX_WIDTH:,}; lower it"
        )
    if sigma.unimodal_order:
        return smooth_valley(sigma, sigma.unimodal_order, inputs, width)
    if sigma.slope is not None:
        if abs(sigma.slope) <= _SLIGHT_LEAK and inputs > 2:
            return cornered_valley(sigma, sigma.slope, inputs, width)
        return kinked_valley(sigma, sigma.slope, inputs, width)
    power = sigma.homogeneity
    remedy = (
        f"{_unmet_condition(sigma)}; valleys are built for {', '.join(_at_any_width())}, square "
        "and even powers such as z^4"
    )
    if sigma.degrees == [power] and power % 2 == 0:
        if not 1 / _EXTREME_COEFFICIENT <= abs(sigma.terms[-1]) <= _EXTREME_COEFFICIENT:
            raise InputError(
                f"activation {sigma.text!r:.60} has an extreme coefficient; bring it nearer to 1"
            )
        if width <= (most := widest(power, inputs)):
            if power == 2:
                return quadratic_valley(sigma, inputs, width)
            return power_valley(sigma, inputs, width, seed)
        remedy = (
            f"with {inputs} inputs they are built up to width {most:,}"
            if most
            else "they are built from 2 inputs up"
        )
    found = check(sigma.text, inputs, width)
    case = f"{sigma.text} with {inputs} input{'s' * (inputs > 1)} at width {width}"
    if found.is_safe:
        raise UnreachableError(f"without biases, {case} has no valley: {found.reason}; {remedy}")
    if found.verdict == "open":
        raise UnreachableError(f"no valley is known for {case}; {remedy}")
    raise UnreachableError(f"valleys exist for {case}, but none is constructed here; {remedy}")


def _at_any_width() -> list[str]:
    rows = [read_activation(name) for name in ACTIVATIONS if name != "polynomial"]
    return [row.name for row in rows if row.slope is not None or row.unimodal_order]


def _unmet_condition(sigma: ParsedActivation) -> str:
    """Why Corollary 4.12 gives no valley for an activation that is no kink."""
    needs = "Corollary 4.12 needs an activation that is"
    if sigma.terms:
        return f"{needs} no polynomial"
    if isinstance(sigma.row, Step):
        return f"{needs} continuous, and {sigma.text} jumps at 0"
    for z in (-1, 1, -2, 2, -4, 4):
        with precision():
            if (value := sigma.row.ball(arb(z))) < 0:
                return f"{needs} never negative, and {sigma.text}({z}) = {float(value):.3g}"
    return "the construction needs a derivative that is never negative and has one peak"


def _network(sigma: ParsedActivation, units: Units) -> Network:
    layers = (
        sigma.layer(units.weight, units.bias),
        Layer(units.output[None], np.zeros(1), "identity"),
    )
    names = tuple(f"x{k + 1}" for k in range(units.weight.shape[1]))
    return Network(layers, inputs=names, outputs=("y",))


# Scale a network so that gradient descent can take long steps, and say how long.

_OVERLAP = 0.75  # even powers resemble one another, so their output weights' curvatures add up


def balanced(
    activation: ParsedActivation, units: Units, x: Floats, shares: Floats, scale: float
) -> Units:
    """`scale` times the function, with each unit's two layers curving the loss alike."""
    if isinstance(activation.row, Smooth):  # no weight can be traded for another
        return Units(units.weight + 0.0, units.bias + 0.0, units.output * scale)
    z, k = x @ units.weight.T + units.bias, activation.homogeneity
    outer = shares @ activation(z) ** 2
    inner = (shares * (1 + np.sum(x**2, axis=1))) @ (units.output * activation(z, 1)) ** 2
    # Stretching a unit by t multiplies them by t²ᵏ and t⁻². An idle unit is left as it is.
    stretch = np.where(inner > 0, inner / outer, 1) ** (1 / (2 * k + 2)) * scale ** (1 / (k + 1))
    stretch *= _OVERLAP if k > 1 else 1
    return Units(
        units.weight * stretch[:, None] + 0.0,
        units.bias * stretch + 0.0,
        units.output * (scale / stretch**k),
    )


def largest_curvature(
    activation: ParsedActivation, units: Units, x: Floats, y: Floats, shares: Floats
) -> float:
    """The largest eigenvalue of the loss's Hessian in all weights and biases, to about 1%."""
    points = np.column_stack([x, np.ones(len(x))])
    z, output = x @ units.weight.T + units.bias, units.output
    values, slopes = activation(z), activation(z, 1)
    residual = (shares * (values @ output - y))[:, None]
    bends = residual * activation(z, 2) * output
    width, columns = len(output), points.shape[1]

    def times(move: Floats) -> Floats:
        constant, outer, inner = np.split(move.ravel(), [1, 1 + width])
        shift = points @ inner.reshape(columns, width)
        turn = slopes * shift
        change = shares * (constant + values @ outer + turn @ output)
        pull = slopes * (change[:, None] * output + residual * outer) + bends * shift
        parts = [change.sum()], change @ values + residual[:, 0] @ turn, (points.T @ pull).ravel()
        return np.asarray(2 * np.concatenate(parts))

    size = 1 + width * (1 + columns)
    start = np.random.default_rng(0).standard_normal(size)
    hessian = LinearOperator((size, size), times, dtype=float)
    return float(eigsh(hessian, 1, v0=start, ncv=min(size, 10), tol=1e-2)[0][0])
