"""The lower bound on shallow networks that a curved profile gives."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from netwright.arrays import Floats
from netwright.rom.kolmogorov.result import Law

_STENCILS = 5  # a jump or a kink spoils at most two second differences in a row
_STRIDES = (1, 2, 4)  # a model may be a polyline, whose curvature shows only at longer steps
_MARGIN = 30  # the ripples of a model's own error give a constant of a few times that error


def curvature_law(u: Floats, error: float) -> Law:
    """Error ≳ (∫|u''|^(2/5) dx)^(5/2) / (√720·N²), for rows `u` of values times √spacing.

    At fixed (t, μ) the network has N + 1 affine pieces in x. On a short piece of length h the
    best one errs by u''²·h⁵/720 in square, and the sum is least for h ∝ |u''|^(-2/5). `error`
    is the L² error of `u`.

    References
    ----------
    Venturi (2021), Corollary A.6 and Proposition A.9, give the weaker N^(-15/2) and N^(-7/2).
    """
    constant = max(_constant(u[:, ::stride] * stride**0.5) for stride in _STRIDES)
    if constant <= _MARGIN * error:
        reason = "the profiles show no curvature in x beyond the model's own error"
        return Law("shallow", "curvature", None, None, reason)
    return Law("shallow", "curvature", 2.0, constant, "the profiles are curved in x")


def _constant(u: Floats) -> float:
    windows = sliding_window_view(np.diff(u, 2), _STENCILS, 1)
    least = np.maximum(windows.min(2), -windows.max(2))
    least[least < 1e-12 * np.abs(u).max()] = 0
    return float((least**0.4).sum(1).max() ** 2.5 / np.sqrt(720))
