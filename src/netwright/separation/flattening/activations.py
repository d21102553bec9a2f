"""Activations on large arrays, with proved errors, bounds on derivatives and linear enclosures.

Every hinge and polynomial of the table of activations is covered. A smooth row needs a class here,
since its values must come from rigor/elementary.py, and is refused if it has none.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from netwright.arrays import Bools, Floats
from netwright.errors import InputError
from netwright.network.activations import Activation, Hinge, Polynomial
from netwright.network.layer import Layer, activations_of
from netwright.rigor.elementary import TANH_STEP, nearest_phasor, nearest_tanh, phasor, tanh
from netwright.rigor.roundoff import UNIT_ROUNDOFF, round_up

# Room for a few dozen operations on numbers of size 1. It is four times the error of `phasor`.
SLACK = 512 * UNIT_ROUNDOFF
# Upper bounds on the function and its first four derivatives, over the whole line.
_TANH_PEAKS = (1.0, 1.0, 0.77, 2.0, 4.09)
_SIGMOID_PEAKS = (1.0, 0.25, 0.0963, 0.125, 0.128)
_TO_ENTRY = 0.0016  # above π/2048, the furthest that `nearest_phasor` is from its argument


class ProvedActivation(ABC):
    """The activation σ of one unit, with its slope or coefficients filled in."""

    @abstractmethod
    def __call__(self, z: Floats) -> Floats:
        """Its values, within `noise`."""

    @abstractmethod
    def bound(self, order: int, size: Floats | float) -> Floats:
        """Bound the derivative of order 0 to 4 where |z| ≤ `size`, away from a kink."""

    @abstractmethod
    def linear(self, centre: Floats, radius: Floats) -> tuple[Floats, Floats, Floats]:
        """(a, b, r) with |σ(centre + δ) − a − bδ| ≤ r for |δ| ≤ radius, but for `noise`."""

    def noise(self, size: Floats | float) -> Floats:
        """Bound the rounding in a value, or in a line of `linear`, where |z| ≤ `size`."""
        return SLACK * (self.bound(0, size) + size * self.bound(1, size))

    def sag(self, lo: float, hi: float, step: float) -> float:
        """Bound the distance from any chord no longer than `step` within [lo, hi]."""
        return round_up(float(self.bound(2, max(-lo, hi))) * step * step / 8)


@dataclass(frozen=True)
class ProvedHinge(ProvedActivation):
    left: float  # the slope below zero

    def __call__(self, z: Floats) -> Floats:
        return np.where(z < 0, self.left * z, z)

    def bound(self, order: int, size: Floats | float) -> Floats:
        size = np.asarray(size)
        return round_up(max(1, abs(self.left)) * (size, size * 0 + 1, size * 0)[min(order, 2)])

    def linear(self, centre: Floats, radius: Floats) -> tuple[Floats, Floats, Floats]:
        ratio = np.clip(centre / radius, -1, 1)
        rest = (1 - self.left) / 4 * radius * (1 - ratio * ratio)
        slope = self.left + (1 - self.left) / 2 * (1 + ratio)
        return slope * centre + rest, slope, abs(rest)

    def sag(self, lo: float, hi: float, step: float) -> float:
        return round_up(abs(1 - self.left) * step / 4) if lo < 0 < hi else 0.0


@dataclass(frozen=True)
class ProvedPolynomial(ProvedActivation):
    terms: tuple[float, ...]  # the constant first

    def __call__(self, z: Floats) -> Floats:
        return np.asarray(polynomial.polyval(z, self.terms))

    def bound(self, order: int, size: Floats | float) -> Floats:
        terms = polynomial.polyder(np.abs(self.terms), order)
        return round_up(np.asarray(polynomial.polyval(np.asarray(size), terms)))

    def linear(self, centre: Floats, radius: Floats) -> tuple[Floats, Floats, Floats]:
        slope = np.asarray(polynomial.polyval(centre, polynomial.polyder(self.terms)))
        return self(centre), slope, self.bound(2, abs(centre) + radius) * radius**2 / 2


class _Tanh(ProvedActivation):
    def __call__(self, z: Floats) -> Floats:
        return tanh(z)

    def bound(self, order: int, size: Floats | float) -> Floats:
        return np.full(np.shape(size), _TANH_PEAKS[order])

    def linear(self, centre: Floats, radius: Floats) -> tuple[Floats, Floats, Floats]:
        value, d = (tanh(centre), 0 * radius) if _is_fine(radius) else nearest_tanh(centre)
        # |tanh″| ≤ 2(1 − tanh²), which falls away from zero. 2⁻⁴⁸ covers the rounding of that.
        least = nearest_tanh(np.maximum(abs(centre) - radius - TANH_STEP, 0.0))[0]
        bend = np.minimum(2 * (1 - least * least) + 2.0**-48, _TANH_PEAKS[2])
        slope = 1 - value * value
        return value + slope * d, slope, bend / 2 * (radius + abs(d)) ** 2


class _Sigmoid(ProvedActivation):
    """1/2 + tanh(z/2)/2."""

    def __call__(self, z: Floats) -> Floats:
        return 0.5 + tanh(z / 2) / 2

    def bound(self, order: int, size: Floats | float) -> Floats:
        return np.full(np.shape(size), _SIGMOID_PEAKS[order])

    def linear(self, centre: Floats, radius: Floats) -> tuple[Floats, Floats, Floats]:
        value, slope, rest = _Tanh().linear(centre / 2, radius / 2)
        return 0.5 + value / 2, slope / 4, rest / 2


@dataclass(frozen=True)
class _Sinusoid(ProvedActivation):
    is_sine: bool

    def __call__(self, z: Floats) -> Floats:
        return phasor(z)[self.is_sine]

    def bound(self, order: int, size: Floats | float) -> Floats:
        return np.ones(np.shape(size))

    def linear(self, centre: Floats, radius: Floats) -> tuple[Floats, Floats, Floats]:
        is_fine = _is_fine(radius)
        cos, sin, d = (*phasor(centre), 0 * radius) if is_fine else nearest_phasor(centre)
        value, slope = (sin, cos) if self.is_sine else (cos, -sin)
        # Past the tangent: −value·(1 − cos δ), which has one sign, and slope·(sin δ − δ).
        far = radius + (0.0 if is_fine else _TO_ENTRY)
        half = far * far / 4
        rest = abs(value) * half + abs(slope) * (far**3 / 6)
        return value * (1 - half) + slope * d, slope, rest


def _is_fine(radius: Floats) -> bool:
    """Whether the cells are so narrow that the nearest entry of a table will not do."""
    return bool(radius.mean() < 0.01 and radius.max() < 1)


SMOOTH = {"tanh": _Tanh(), "sigmoid": _Sigmoid(), "cos": _Sinusoid(False), "sin": _Sinusoid(True)}


def check_activations(layers: tuple[Layer, ...]) -> None:
    """Refuse the layers if they have an activation that is not covered here."""
    for row in activations_of(layers):
        if not isinstance(row, Hinge | Polynomial):
            _smooth(row)


def _smooth(row: Activation) -> ProvedActivation:
    if row.name not in SMOOTH:
        raise InputError(
            f"the network has {row.name} units, which cannot be flattened; use piecewise linear "
            f"and continuous units, polynomials, or {', '.join(SMOOTH)}"
        )
    return SMOOTH[row.name]


def is_smooth(layers: tuple[Layer, ...]) -> bool:
    """Whether layers without steps have no kink either."""
    return not any((np.nan_to_num(layer.slopes, nan=1.0) != 1).any() for layer in layers)


def by_unit(layer: Layer) -> list[ProvedActivation]:
    """The activation of each unit."""
    found: dict[int, ProvedActivation] = {}
    slopes = layer.slopes.tolist()
    for row, units, parameter in layer.groups:
        for unit in np.flatnonzero(units).tolist():
            if isinstance(row, Hinge):
                found[unit] = ProvedHinge(slopes[unit])
            elif isinstance(row, Polynomial):
                found[unit] = ProvedPolynomial(row.terms(parameter))
            else:
                found[unit] = _smooth(row)
    return [found[unit] for unit in range(len(slopes))]


def grouped(layer: Layer) -> list[tuple[ProvedActivation, Bools | slice]]:
    """Each distinct activation, and the units that have it."""
    activations = by_unit(layer)
    if len(distinct := dict.fromkeys(activations)) == 1:
        return [(activations[0], slice(None))]
    return [(one, np.array([each == one for each in activations])) for one in distinct]
