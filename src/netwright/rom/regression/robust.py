"""Least squares that stray rows cannot bend."""

import numpy as np

from netwright.arrays import Bools, Floats


def robust_fit(design: Floats, data: Floats, least: float) -> tuple[Floats, Bools]:
    """Coefficients for `data` (n, k), and the stray rows. A miss below `least` is never stray.

    Reweighting tends to the least sum of distances first, and then lets far rows go.
    """
    weights = np.ones(len(data))
    for sweep in range(24):
        fit = np.linalg.lstsq(design * weights[:, None], data * weights[:, None])[0]
        misses = np.linalg.norm(design @ fit - data, axis=1)
        scale = max(float(np.median(misses)), least / 4)
        weights = 1 / np.sqrt(misses + scale / 4 if sweep < 12 else 1 + (misses / (2 * scale)) ** 4)
    return fit, misses > 4 * scale
