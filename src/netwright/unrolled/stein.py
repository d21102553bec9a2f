"""Stein variational gradient descent on one level or many (Venturi 2021, section 5.4.1)."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import positive_number, whole_number
from netwright.arrays import Floats, finite_array, finite_matrix, frozen_array, real_array
from netwright.errors import InputError, UnreachableError
from netwright.unrolled.stein_discrepancy import moment_error
from netwright.unrolled.stein_steps import (
    MAX_PARTICLES,
    Affine,
    Interpolation,
    SteinMap,
    Step,
    Stepper,
)

Gradient: TypeAlias = Callable[[Floats], ArrayLike]

_LARGEST = 1e100  # squares, and sums of them, must stay finite
_NEAR_REST, _AT_REST = 1e-2, 1e-3  # residuals at which the fit is judged, and a poor one given up


@dataclass(frozen=True, eq=False)
class Transport:
    """Particles that stand for the last level's density, and the map that took them there.

    Attributes
    ----------
    map
        Takes the initial particles to `particles`, and pushes new samples of their distribution.
    steps
        By level: the steps, each of which calls the gradient once, on all the particles.
    residuals
        By level: the size of the field at each step, in standard deviations of the particles.
    moment_error
        An estimate, from Stein's identities at the last step, of the largest error in a mean or a
        variance, in the particles' own deviations. It is inf if there are too few to tell.
    converged
        Whether that is at most `moment_tol`, and the last level's residual fell to `tol`. Both
        are about the particles: pushed samples also carry the sampling error of `initial`.
    """

    particles: Floats = field(repr=False)
    map: SteinMap
    steps: tuple[int, ...]
    residuals: tuple[Floats, ...] = field(repr=False)
    moment_error: float
    converged: bool


def svgd(
    gradients: Gradient | Iterable[Gradient],
    initial: ArrayLike,
    *,
    steps: int | Iterable[int] = 1000,
    tol: float = 1e-3,
    moment_tol: float = 0.05,
    bandwidth: float = 1.0,
) -> Transport:
    """Move the particles `initial` (n, dimension) to a density, through coarser ones if given.

    `gradients` is the gradient of a log-density, or a list of them from coarse to fine. Each maps
    all the particles to an array of their shape. In one dimension that may be (n,). There must be
    more particles than dimensions, such as draws from the prior.

    A level ends when its residual is at most `tol`, or after `steps`, which is one limit or one
    for each level. If the particles near rest with an estimated error in their moments above
    `moment_tol`, the level goes on with a kernel that reaches the tails. `bandwidth` multiplies
    the kernel's width: lower it for fine structure.
    Nothing is random. On a Gaussian the particles' mean and covariance (over n, not n - 1)
    converge to the exact ones.

    Raises
    ------
    InputError
        If an argument is malformed, or a gradient is not finite; that names the level and step.
    UnreachableError
        If the particles run off to infinity, or collapse.
    """
    levels, limits = _checked_levels(gradients, steps)
    tol = positive_number(tol, "`tol`", or_zero=True)
    moment_tol = positive_number(moment_tol, "`moment_tol`")
    bandwidth = positive_number(bandwidth, "`bandwidth`")
    if not 1e-3 <= bandwidth <= 1e3:
        raise InputError(f"`bandwidth` must be from 0.001 to 1000, not {bandwidth}")
    given = finite_array(initial, "initial")
    rows = given[:, None] if given.ndim == 1 else given
    start = finite_matrix(rows, "initial", "particles, dimension")
    centre, whiten, colour = _first_frame(start)
    points: Floats = (start - centre) @ whiten
    stepper = Stepper(points, bandwidth)
    taken: list[Step | Interpolation] = []
    wide_axes: list[Floats] = []
    narrow_end = points  # where the steps that are `taken` leave the particles
    residuals: list[list[float]] = []
    for level, (gradient, limit) in enumerate(zip(levels, limits, strict=True)):
        stepper.change_level()
        residuals.append(history := [])
        error, is_judged, is_widened = math.inf, False, False
        for number in range(limit):
            where = f"level {level}, step {number} (both from 0)"
            scores = _scores(gradient, colour(points).reshape(given.shape), where)
            with np.errstate(over="ignore", invalid="ignore"):
                scores = scores.reshape(points.shape) @ colour.matrix.T
            if not max(abs(scores).max(), abs(np.vstack(colour)).max()) < _LARGEST:
                raise UnreachableError(
                    f"the particles diverge at {where}; check that the density has a finite "
                    f"integral, and that the gradient is of log p, not of -log p"
                )
            step, residual = stepper(points, scores)
            is_done, is_narrow = residual <= tol, not wide_axes
            # The fit is judged once on the way, since the residual may level off above `tol`.
            is_due = not is_judged and residual <= _NEAR_REST
            if is_done or is_due or number == limit - 1:
                error, is_judged = moment_error(points, scores), True
                if moment_tol < error < math.inf:
                    is_done = is_widened and residual <= min(tol, _AT_REST)
                    if not is_widened:
                        wide_axes.append(stepper.widen(points, scores))
                        is_widened = True
            step, colour = _whitened(step, step(points), colour)
            points = step(points)
            if is_narrow:
                taken.append(step)
                narrow_end = points
            history.append(residual)
            if is_done:
                break
    if points is not narrow_end:
        taken.append(Interpolation(narrow_end, points, np.hstack(wide_axes)))
    return Transport(
        particles=frozen_array(colour(points).reshape(given.shape)),
        map=SteinMap(centre, whiten, tuple(taken), colour),
        steps=tuple(map(len, residuals)),
        residuals=tuple(frozen_array(np.array(history)) for history in residuals),
        moment_error=error,
        converged=error <= moment_tol and residuals[-1][-1] <= tol,
    )


def _checked_levels(
    gradients: Gradient | Iterable[Gradient], steps: int | Iterable[int]
) -> tuple[list[Gradient], list[int]]:
    many = isinstance(gradients, Iterable) and not callable(gradients)
    levels: list[Gradient] = list(gradients) if many else [gradients]  # type: ignore[arg-type, list-item]
    if not levels or not all(map(callable, levels)):
        raise InputError("`gradients` must be a function, or a list of them from coarse to fine")
    limits = list(steps) if np.iterable(steps) else [steps] * len(levels)
    if len(limits) != len(levels):
        raise InputError(
            f"`steps` must be one limit or {len(levels)}, one a level, not {len(limits)}"
        )
    return levels, [whole_number(limit, "`steps`") for limit in limits]


def _first_frame(start: Floats) -> tuple[Floats, Floats, Affine]:
    """The centre and matrix that give the particles mean 0 and covariance I, and the way back."""
    count, dimension = start.shape
    if not dimension < count <= MAX_PARTICLES:
        raise InputError(
            f"`initial` must have more rows (particles) than columns (dimensions), and "
            f"{MAX_PARTICLES:,} at most, not shape {start.shape}"
        )
    if abs(start).max() >= _LARGEST:
        raise InputError("`initial` must be below 1e100 in size; rescale the problem")
    centre, spans = start.mean(axis=0), np.ptp(start, axis=0)
    if spans.min() > 1 / _LARGEST:
        _, values, axes = np.linalg.svd((start - centre) / spans / count**0.5, full_matrices=False)
        if values[-1] > 1e-12 * values[0]:
            whiten = axes.T / values / spans[:, None]
            return centre, whiten, Affine(values[:, None] * axes * spans, centre)
    raise InputError(
        "`initial` must spread in every direction; draw it at random, as from the prior"
    )


def _scores(gradient: Gradient, particles: Floats, where: str) -> Floats:
    scores = real_array(gradient(particles.copy()), f"gradients' value at {where}")
    if scores.shape != particles.shape:
        raise InputError(
            f"`gradients` must give the particles' shape {particles.shape}, not {scores.shape}, "
            f"at {where}"
        )
    if len(bad := np.argwhere(~np.isfinite(scores))):
        point = np.array2string(particles[bad[0, 0]], precision=4, threshold=6, max_line_width=200)
        raise InputError(
            f"`gradients` gave a non-finite value at {where}, for particle {bad[0, 0]} at {point}; "
            f"the log-density must be smooth everywhere, so transform bounded parameters"
        )
    return scores.astype(np.float64)


def _whitened(step: Step, moved: Floats, colour: Affine) -> tuple[Step, Affine]:
    """Make `step` end at mean 0 and covariance I again, and `colour` make up for it.

    The square root is the symmetric one, so that directions compare from step to step. No frame
    is ever inverted, so the target's scales may differ by many orders.
    """
    centre = moved.mean(axis=0)
    variances, axes = np.linalg.eigh((moved - centre).T @ (moved - centre) / len(moved))
    root = np.sqrt(np.maximum(variances, 1e-12))
    whiten = (axes / root) @ axes.T
    affine = Affine(step.affine.matrix @ whiten, (step.affine.shift - centre) @ whiten)
    colour = Affine((axes * root) @ axes.T @ colour.matrix, colour(centre))
    return step._replace(affine=affine), colour
