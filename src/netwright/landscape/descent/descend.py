"""Check a network, a data set and a loss, and choose the construction that they allow."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.landscape.data import check_entries, checked_data, checked_inputs, checked_targets
from netwright.landscape.descent.linear import descend_linear
from netwright.landscape.descent.losses import CrossEntropy, SquareLoss
from netwright.landscape.descent.output_layer import complete_basis, fit_output_layer
from netwright.landscape.descent.path import DescentPath, PathBuilder, Problem
from netwright.landscape.descent.quadratic import reach_best_form
from netwright.landscape.dimensions import powers, upper_dimension, whitening
from netwright.network.network import Network

_UNKNOWN = "The end goes as far as the output layer allows, and is not known to be global"


def descent_path(
    network: Network, x: ArrayLike, y: ArrayLike, *, loss: str = "square", bias: bool | None = None
) -> DescentPath:
    """A continuous path of weights from `network`, along which the loss on (x, y) never rises.

    It ends at a global minimum for one hidden layer at or above the intrinsic dimension, for
    linear networks of any depth and widths with square loss, and for quadratic networks with one
    output from width 2d + 1, where biases add one to d. Otherwise it ends at the best output
    layer. Venturi (2021), Theorems 4.5, 4.8 and 4.9, and Proposition 4.13.

    Parameters
    ----------
    x, y
        Shapes (rows, inputs) and (rows, outputs); one column may be flat.
    loss
        "square", the mean of the squared distance, or "cross-entropy". For the latter the outputs
        are logits, and y holds classes from 0 or probabilities.
    bias
        Whether biases may move. By default they do, unless they are all 0 and a quadratic network
        is wide enough only without them.
    """
    problem = _checked_problem(network, x, y, loss, bias)
    if bias is None and _is_quadratic(problem) and not _has_biases(network):
        without = replace(problem, bias=False)
        if (
            _quadratic_width(without)
            <= network.width
            < min(_safe_width(problem), _quadratic_width(problem))
        ):
            problem = without
    route = PathBuilder(problem.start)
    is_global, reason = _descend(problem, route)
    # A start that is already best has nowhere to go, and moving it would only add rounding.
    end_loss = problem.loss(problem.outputs(route.end))
    if end_loss >= problem.start_loss * (1 - 1e-12) or _is_exact(problem, problem.start_loss):
        route.stages.clear()
    if not is_global and _is_exact(problem, min(end_loss, problem.start_loss)):
        is_global, reason = True, "The loss is 0, up to rounding."
    if not problem.bias:
        reason += " Biases stay 0."
    return DescentPath(is_global, reason, problem.bias, problem, tuple(route.stages))


def _descend(problem: Problem, route: PathBuilder) -> tuple[bool, str]:
    network, loss = problem.network, problem.loss
    if not network.depth or not min(map(len, problem.start)):
        fit = fit_output_layer(problem, route)
        cause = (
            "A layer without units leaves a constant, so"
            if network.depth
            else "Without hidden layers"
        )
        return _ending(fit.is_attained, f"{cause} the loss is convex.", fit.is_reached)
    if _is_linear(network) and isinstance(loss, SquareLoss):
        descend_linear(problem, route, loss.y)
        return True, "A linear network has no spurious valleys (Theorem 4.8)."
    hidden = network.layers[0]
    if network.depth > 1 or len(hidden.names) > 1 or isinstance(hidden.slope, np.ndarray):
        fit_output_layer(problem, route)
        return False, f"{_UNKNOWN}: no theorem covers these layers with this loss."
    safe, width = _safe_width(problem), network.width
    if safe <= width:
        complete_basis(problem, route, safe + problem.bias)
        fit = fit_output_layer(problem, route)
        if (rank := fit.rank) < safe + problem.bias:
            return False, (
                f"{_UNKNOWN}: the width is enough, but in float64 its features reach only rank "
                f"{rank:,} of {safe + problem.bias:,}."
            )
        reason = f"The units span all {rank:,} dimensions that any can on this data (Theorem 4.5)."
        return _ending(fit.is_attained, reason, fit.is_reached)
    if _is_quadratic(problem):
        if (enough := _quadratic_width(problem)) <= width:
            is_attained = reach_best_form(problem, route)
            reason = (
                f"A quadratic network has no spurious valleys from width {enough:,} (Theorem 4.9)."
            )
            return _ending(is_attained, reason)
        safe = min(safe, enough)
    fit_output_layer(problem, route)
    return False, f"{_UNKNOWN}: the width is {width:,}, and that takes {safe:,} (Proposition 4.13)."


def _ending(is_attained: bool, reason: str, is_reached: bool = True) -> tuple[bool, str]:
    if not is_reached:
        return False, f"{_UNKNOWN}: rounding in float64 keeps it from the minimum; rescale x."
    if is_attained:
        return True, reason
    return False, (
        "No minimum exists, because some rows can be classed with certainty. The end is within "
        "about 1e-10 of the infimum."
    )


def _safe_width(problem: Problem) -> int:
    """The output's bias is one of the dimensions."""
    hidden, x, bias = problem.network.layers[0], problem.x, problem.bias
    degrees, most = powers(hidden), problem.network.width + 1
    dimension = upper_dimension(hidden, x, bias, most)
    if degrees is not None and dimension > most:  # not counted to the end, so as for any data
        size = x.shape[1] + bias
        counts = [math.comb(size + k - 1, k) for k in (degrees[-1:] if bias else degrees)]
        dimension = min(sum(counts), len(x))
    return dimension - bias


def _is_quadratic(problem: Problem) -> bool:
    network = problem.network
    degrees = powers(network.layers[0]) if network.depth == 1 and network.width else None
    is_square = degrees == [2] or (problem.bias and (degrees or [0])[-1] == 2)
    return is_square and len(network.outputs) == 1


def _quadratic_width(problem: Problem) -> int:
    return 2 * (len(whitening(problem.x, problem.bias)[0].T) + problem.bias) + 1


def _is_exact(problem: Problem, value: float) -> bool:
    """Whether a square loss is that of rounding the outputs."""
    loss = problem.loss
    return isinstance(loss, SquareLoss) and value <= 1e-26 * loss(0 * loss.y)


def _has_biases(network: Network) -> bool:
    return any(layer.bias.any() for layer in network.layers)


def _is_linear(network: Network) -> bool:
    return all(np.all(layer.slopes == 1) for layer in network.layers[:-1])


def _checked_problem(
    network: Network, x: ArrayLike, y: ArrayLike, name: str, bias: bool | None
) -> Problem:
    points: Floats = checked_inputs(network, x)
    kind = name.replace("_", "-") if isinstance(name, str) else name
    if kind not in ("square", "cross-entropy"):
        raise InputError(f"`loss` must be square or cross-entropy, not {name!r:.40}")
    *hidden, last = network.layers
    if len(hidden) > 1 and not _is_linear(network):
        raise InputError(
            f"the network is deep and nonlinear, with {len(hidden)} hidden layers; descent paths "
            "are known for one hidden layer, and for linear networks of any depth"
        )
    is_logistic = kind == "cross-entropy" and last.activation == "sigmoid" and len(last.bias) == 1
    if last.activation != "identity" and not is_logistic:
        raise InputError(
            "the network's output layer has an activation, so the loss is not convex in its "
            "weights; remove it (one sigmoid may stay for cross-entropy)"
        )
    if bias is False and _has_biases(network):
        raise InputError("the network has biases that are not 0, so they cannot be left out")
    columns = max(network.width, points.shape[1])
    check_entries(len(points) * columns, "the features", "use fewer rows")
    loss = (
        SquareLoss(checked_data(network, points, y)[1])
        if kind == "square"
        else CrossEntropy(checked_targets(y, len(points)), len(network.outputs))
    )
    problem = Problem(network, points, loss, bias is not False)
    with np.errstate(over="ignore", invalid="ignore"):
        if not (problem.start_loss < 1e250 and abs(problem.features(problem.start)).max() < 1e125):
            raise InputError("the network's values on x overflow; scale x or the weights down")
    return problem
