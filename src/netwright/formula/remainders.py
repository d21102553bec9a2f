"""Floating-point values of the functions in `checker.remainders`: for planning, never for proof."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from flint import fmpq

from netwright.arrays import Floats
from netwright.checker.remainders import BOUNDED, SERIES, TERMS, coefficients, radius


def sample_remainder(
    rows: Mapping[str, Any], series: Fraction, k: Fraction, order: Fraction, z: Floats
) -> Floats:
    name, numbers = SERIES[int(series)], (order,) * SERIES[int(series)].startswith("bessel")
    terms = np.array([float(c) for c in coefficients(name, fmpq(int(order)))])
    value = np.log1p(np.maximum(z, -1.0)) if name == "log" else rows[name].sample(*numbers, z)
    value = value * (np.sqrt(np.pi) / 2 if name == "erf" else 1.0)
    for c in terms[: int(k)]:
        value = (value - c) / z
    near = np.polynomial.polynomial.polyval(z, terms[int(k) : int(k) + TERMS])
    return np.where(abs(z) <= radius(name), near, value)


def sample_at_infinity(rows: Mapping[str, Any], which: Fraction, side: Fraction, z: Floats) -> Any:
    return rows[BOUNDED[int(which)]].sample(int(side) / (np.maximum(z, 0.0) + 0.0))
