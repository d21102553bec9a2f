"""From scaled parameters to the reduced coefficients."""

import math

import numpy as np

from netwright.arrays import Floats
from netwright.rom.fitted_onnx.graph import Value, joined, total
from netwright.rom.regression.kernels import POWER, Kernel
from netwright.rom.regression.regressor import Regressor


def coefficients(regressor: Regressor, points: Value) -> Value:
    """(n, p) to (n, k). Neighbouring rows with equal parameters are regressed once."""
    previous = points.apply("Pad", [1, 0, 0, 0], np.nan).columns(0, -1, axis=0)
    starts = points.apply("Equal", previous).apply("Not").floats().sum(1).apply("Greater", 0.0)
    distinct = points.apply("Compress", starts, axis=0)

    groups = regressor.groups()
    blocks = [
        _kernel(kernel, distinct, regressor.centres).affine(
            np.pad(regressor.weights[:, columns], ((1, 0), (0, 0)))
        )
        for kernel, columns in groups.items()
    ]
    order = np.argsort(np.concatenate(list(groups.values())))
    runs = starts.integers().apply("CumSum", 0) - 1
    return runs.pick(joined(blocks).apply("Gather", order, axis=1))


def _kernel(kernel: Kernel, points: Value, centres: Floats) -> Value:
    # The weights are large and cancel, so |a - b|² is not expanded into products.
    there = kernel.warped(centres)[0].T
    here = [
        _warped(points.columns(k), length, warp)
        for k, (length, warp) in enumerate(zip(kernel.lengths, kernel.warps, strict=True))
    ]
    if kernel.family == "quadratic":
        root = total([column * there[k : k + 1] for k, column in enumerate(here)]) + 1.0
        return root * root
    offsets = [column - there[k : k + 1] for k, column in enumerate(here)]
    square = total([offset * offset for offset in offsets])
    if kernel.family == "gaussian":
        return square.apply("Neg").apply("Exp")
    if kernel.family == "powered":
        return ((square + 1e-300).apply("Log") * POWER).apply("Exp").apply("Neg").apply("Exp")
    if kernel.family == "multiquadric":
        return (square + 1.0).apply("Sqrt").apply("Reciprocal")
    r = square.apply("Sqrt")
    polynomial = r + 1.0 + square / 3.0 if kernel.family == "matern5" else r + 1.0
    return polynomial * r.apply("Neg").apply("Exp")


def _warped(t: Value, length: int, warp: int) -> Value:
    scale, rate = math.pow(2, -length / 2), 2.0**warp - 1
    if not warp:
        return t * scale
    return t.apply("Sign") * (t.apply("Abs") * rate + 1.0).apply("Log") * (scale / math.log1p(rate))
