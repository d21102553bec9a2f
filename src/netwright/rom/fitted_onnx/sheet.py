"""A frame in the plane: its polynomial inverse map, then its spline template."""

import numpy as np

from netwright.rom.fitted_onnx.graph import Value, joined
from netwright.rom.parts.sheet import POSE, Sheet, exponents

# The four cubic B-splines on an interval: a column each, a row for each power of t from 0 to 3.
_SPLINES = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


def sheet(part: Sheet, coefficients: Value, place: Value, periods: tuple[float, ...]) -> Value:
    """(n, k) and (n, 2) to (n, fields)."""
    chart, (rows, columns, fields, modes) = part.chart, part.templates.shape
    z = _local(part, coefficients, place, periods)
    is_far = (z * z).sum(1, keep=True).apply("Greater", 1.0)
    monomials = _monomials(z.clip(-1.0, 1.0), chart.degree)
    polynomial = coefficients.affine(part.maps[:, POSE:].reshape(len(part.maps), -1, 2))
    reference = (polynomial * monomials.shaped(-1, 1)).sum(1)

    low, high = chart.window.T
    inside = reference.apply("Greater", low).apply("And", reference.apply("Less", high)).floats()
    is_shown = inside.columns(0) * inside.columns(1) * is_far.apply("Not").floats()

    counts = np.array([rows, columns])
    knots = (reference.clip(low, high) - low) * ((counts - 3) / (high - low))
    firsts = knots.integers().clip(0, counts - 4)
    t = knots - firsts.floats()
    across, along = (_splines(t.columns(k)) for k in range(2))
    weights = (across.shaped(4, 1) * along.shaped(1, 4)).shaped(16, 1, 1)
    block = np.add.outer(columns * np.arange(4), np.arange(4)).ravel()
    indices: Value = firsts.columns(0) * columns + firsts.columns(1) + block
    values = (indices.pick(part.templates.reshape(-1, fields, modes)) * weights).sum(1)
    return (values * coefficients.affine(part.amplitudes[:, None])).sum(2) * is_shown


def _local(part: Sheet, coefficients: Value, place: Value, periods: tuple[float, ...]) -> Value:
    """z = R(-angle)(x - centre) / scale."""
    offsets = place - coefficients.affine(part.maps[:, :2])
    if any(periods):
        lengths = np.array(periods, float)
        offsets = offsets - (offsets / np.where(lengths > 0, lengths, 1)).apply("Round") * lengths
    offsets = offsets / np.full(2, float(part.chart.scale))
    angle = coefficients.affine(part.maps[:, 2:POSE])
    # Older releases of onnxruntime have Sin in float64, but not Cos.
    cos, sin = (angle + np.pi / 2).apply("Sin"), angle.apply("Sin")
    x, y = offsets.columns(0), offsets.columns(1)
    return joined([x * cos + y * sin, y * cos - x * sin])


def _monomials(z: Value, degree: int) -> Value:
    powers = [z]
    while len(powers) < degree:
        powers.append(powers[-1] * z)
    table = joined(powers).apply("Pad", [0, 2, 0, 0], 1.0)  # 1, 1, x, y, x², y², ...
    a, b = exponents(degree).T
    return table.apply("Gather", 2 * a, axis=1) * table.apply("Gather", 2 * b + 1, axis=1)


def _splines(t: Value) -> Value:
    square = t * t
    return joined([t, square, square * t]).affine(_SPLINES)
