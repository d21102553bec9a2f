"""Soft thresholding with a penalty that falls geometrically (Venturi 2021, section 5.4)."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import positive_number, whole_number
from netwright.arrays import Floats, frozen_array
from netwright.errors import InputError
from netwright.network.network import Network
from netwright.rigor.roundoff import dot_error
from netwright.unrolled.thresholding import Dictionary, Iteration

# Heuristic: the least eigenvalue of the Gram matrix on a code's support that the default rate
# allows for, where the coherence guarantees nothing.
_CURVATURE = 0.25
_MARGIN = 1e-9  # a contraction nearer to 1 may be 1 but for rounding, as with two equal atoms
_FALL = 1e-8  # steps beyond those that lower the penalty this far go to a slower, safer rate


@dataclass(frozen=True, eq=False)
class Homotopy:
    """A network from signals to codes, with the schedule that it follows.

    Attributes
    ----------
    penalties
        One for each step, for the dictionary with its atoms scaled to length 1.
    step_size
        The step on that dictionary: 1 at most with a guarantee, else 1/‖A‖₂².
    rate
        The factor by which each step multiplies the part of the penalty that is not for noise.
    coherence
        The largest cosine between two atoms, in size.
    contraction
        μ₁(s) + μ₁(s - 1), at most (2s - 1)·coherence. Below 1, it is the best guaranteed rate.
    error_bounds
        Entry k bounds the largest error in the code after k steps, in exact arithmetic. It levels
        off at an allowance for rounding, which is not proved. None where `rate` is below
        `contraction`, and nothing is guaranteed.
    """

    network: Network
    penalties: Floats = field(repr=False)
    step_size: float
    rate: float
    coherence: float
    contraction: float
    error_bounds: Floats | None = field(repr=False)


def homotopy(
    dictionary: ArrayLike,
    sparsity: int,
    steps: int,
    *,
    magnitude: float,
    noise: float = 0.0,
    rate: float | None = None,
) -> Homotopy:
    """Recover z from x = Az + e by soft thresholding with a falling penalty, at a linear rate.

    A is `dictionary`, of shape (signal size, atoms). The code z has at most `sparsity` entries
    that are not zero, none larger than `magnitude`. `noise` bounds the component of e along each
    atom, as ‖e‖₂ does.

    If (2·sparsity - 1)·coherence < 1, or the weaker `contraction` < 1, every `rate` from
    `contraction` up is guaranteed: no wrong atom is ever used, and the error obeys `error_bounds`.
    The default is the fastest whose layers amplify nothing. With a faster one, the code of a
    signal that breaks the assumptions, however slightly, can grow exponentially with depth.

    Otherwise the default is a heuristic, and there is no bound: 1 - 1/(4‖A‖₂²) for atoms of
    length 1, or slower if the penalty then still falls by 1e-8.
    """
    atoms = Dictionary.of(dictionary)
    sparsity = whole_number(sparsity, "`sparsity`", 1, atoms.shape[1])
    steps = atoms.checked_steps(steps)
    magnitude = positive_number(magnitude, "`magnitude`")
    noise = positive_number(noise, "`noise`", or_zero=True)
    if rate is not None and (rate := positive_number(rate, "`rate`")) >= 1:
        raise InputError(f"`rate` must be above 0 and below 1, not {rate}")
    lengths = np.hypot.reduce(abs(atoms.core), axis=0, initial=0)
    if len(lengths) < atoms.shape[1] or lengths.min() < max(1e-280, 1e-100 * lengths.max()):
        raise InputError(
            "`dictionary` has an atom that is zero, or nearly, so that no signal shows its "
            "coefficient; remove that column"
        )
    unit = atoms.core / lengths
    gram = unit.T @ unit
    cosines = -np.sort(-abs(gram - np.diag(np.diag(gram))), axis=1)
    outside, inside = (float(cosines[:, :s].sum(axis=1).max()) for s in (sparsity, sparsity - 1))
    contraction = outside + inside
    bounds: Floats | None = None
    start = magnitude * float(lengths.max())
    if not max(start, noise) / min(float(lengths.min()), 1) < 1e290:
        raise InputError(
            "`magnitude` or `noise` overflows at this dictionary's scale; rescale them"
        )

    curvature = float(np.linalg.norm(unit, 2)) ** 2
    if contraction < 1 - _MARGIN and (rate is None or rate >= contraction):
        step = min(1.0, 2 / curvature)  # up to this, no layer moves two codes further apart
        rate = 1 - step * (1 - contraction) if rate is None else rate
        step = max(step, (1 - rate) / (1 - contraction))
        # Rounding acts as noise. A penalty that fell below it would let wrong atoms in.
        noise += 4 * dot_error(sum(atoms.shape)) * sparsity * (start + noise / (1 - rate))
        powers = rate ** np.arange(steps + 1)
        errors = start * powers + 2 * step * noise * (1 - powers) / (1 - rate)
        penalties = outside * errors[:-1] + noise
        bounds = frozen_array(errors / lengths.min())
    else:
        step = 1 / curvature
        rate = rate or max(1 - _CURVATURE * step, _FALL ** (1 / max(steps, 1)))
        penalties = start * rate ** np.arange(1, steps + 1) + noise

    reader, drive = atoms.carry(step * unit.T / lengths[:, None])
    feedback = np.eye(len(gram)) - step * gram * (lengths / lengths[:, None])
    iterations = [Iteration(feedback, drive, step * each / lengths) for each in penalties]
    network = atoms.unroll(reader, iterations)
    coherence = float(cosines.max())
    return Homotopy(network, frozen_array(penalties), step, rate, coherence, contraction, bounds)
