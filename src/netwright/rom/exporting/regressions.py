"""Each kind of regression of a fitted model as ONNX nodes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.rom.exporting.graph import Value, joined, total
from netwright.rom.regression.interpolation import Interpolant, Polyharmonics, Splines
from netwright.rom.regression.kernels import POWER, Ensemble, Kernel, Regression, Regressor


def regressed(regression: Regression, points: Value) -> Value:
    """(n, p) to (n, k). Neighbouring rows with equal parameters are regressed once."""
    previous = points.apply("Pad", [1, 0, 0, 0], np.nan).columns(0, -1, axis=0)
    starts = points.apply("Equal", previous).apply("Not").floats().sum(1).apply("Greater", 0.0)
    distinct = points.apply("Compress", starts, axis=0)
    runs = starts.integers().apply("CumSum", 0) - 1
    return runs.pick(REGRESSIONS[type(regression)](regression, distinct))


def _kernels(regressor: Regressor, points: Value) -> Value:
    groups = regressor.groups()
    blocks = [
        _kernel(kernel, points, regressor.centres).affine(
            np.pad(regressor.weights[:, columns], ((1, 0), (0, 0)))
        )
        for kernel, columns in groups.items()
    ]
    order = np.argsort(np.concatenate(list(groups.values())))
    return joined(blocks).apply("Gather", order, axis=1)


def _ensemble(ensemble: Ensemble, points: Value) -> Value:
    return total([_kernels(member, points) for member in ensemble.members])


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


def _interpolant(interpolant: Interpolant, points: Value) -> Value:
    product = None
    for factor in interpolant.factors:
        x = points.apply("Gather", factor.columns, axis=1).clip(*factor.limits)
        basis = _b_splines(factor, x) if isinstance(factor, Splines) else _polyharmonics(factor, x)
        product = (product.shaped(-1, 1) * basis.shaped(1, -1)).shaped(-1) if product else basis
    assert product
    return product.affine(np.pad(interpolant.weights, ((1, 0), (0, 0))))


def _b_splines(factor: Splines, x: Value) -> Value:
    """By the recurrence of Cox and de Boor. The first and the last piece go on outward."""
    knots, degree = factor.basis.t, factor.basis.k
    bounds = knots.copy()
    bounds[: degree + 1], bounds[-degree - 1 :] = -np.inf, np.inf
    is_past = x.apply("GreaterOrEqual", bounds).floats()
    basis = is_past.columns(0, -1) - is_past.columns(1, len(knots))
    for order in range(1, degree + 1):
        spans = knots[order:] - knots[:-order]
        rising = basis * (x - knots[:-order]) / np.where(spans > 0, spans, 1)
        basis = rising.columns(0, -1) + (basis - rising).columns(1, len(knots))
    return basis


def _polyharmonics(factor: Polyharmonics, x: Value) -> Value:
    offsets = [x.columns(k) - sites for k, sites in enumerate(factor.sites.T)]
    squares = total([offset * offset for offset in offsets])
    return joined([squares * squares.apply("Sqrt"), x.apply("Pad", [0, 1, 0, 0], 1.0)])


REGRESSIONS: dict[type[Regression], Callable[[Any, Value], Value]] = {
    Regressor: _kernels,
    Ensemble: _ensemble,
    Interpolant: _interpolant,
}
