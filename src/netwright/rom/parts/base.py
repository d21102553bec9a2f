"""What every part of a fitted model can do."""

from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np

from netwright.arrays import Floats
from netwright.rom.parts.grid import Grid, Scatter


class Part(Protocol):
    """A field that depends on k coefficients.

    Its arrays are affine in them: along the first axis come the constant term, then k slopes.
    """

    def draw(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        """(n, k) to (n, fields, size)."""

    def differentiate(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        """(n, k) to (n, fields, size, k)."""

    def through(self, lift: Floats) -> Self:
        """The same part in new coefficients c, the old ones being `affine(c, lift)`."""


def affine(coefficients: Floats, terms: Floats) -> Floats:
    flat = coefficients @ terms[1:].reshape(len(terms) - 1, terms[0].size)
    flat += terms[0].ravel()
    return flat.reshape(len(coefficients), *terms.shape[1:])


def composed(lift: Floats, terms: Floats) -> Floats:
    result = np.tensordot(lift, terms[1:], 1)
    result[0] += terms[0]
    return result


def draw_all(parts: Sequence[Part], coefficients: Floats, grid: Grid | Scatter) -> Floats:
    total = parts[0].draw(coefficients, grid)
    for part in parts[1:]:
        total += part.draw(coefficients, grid)
    return total
