"""Activations on large arrays, with proved errors: tables from Arb, then plain arithmetic."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from flint import arb
from numpy.polynomial import polynomial

from netwright.arrays import Bools, Floats
from netwright.network.layer import Layer
from netwright.rigor.balls import at_points
from netwright.rigor.interval import round_up

SLACK = 2.0**-44  # 512 unit roundoffs: room for a few dozen operations on numbers of size 1
_TURN = 2048  # entries for one period of the cosine
_STEP, _FAR = 2.0**-8, 20.0  # of the table of tanh, which is within 1e-17 of ±1 beyond it
_PEAKS = {"tanh": (1.0, 1.0, 0.77, 2.0, 4.09), "sigmoid": (1.0, 0.25, 0.0963, 0.125, 0.128)}


@cache
def _circle() -> tuple[Floats, Floats]:
    cosines = at_points(arb.cos_pi, np.arange(_TURN) * (2 / _TURN)).middle
    return cosines, np.roll(cosines, _TURN // 4)


@cache
def _tanhs() -> Floats:
    return at_points(arb.tanh, np.arange(-_FAR, _FAR + _STEP, _STEP)).middle


def _near_circle(z: Floats) -> tuple[Floats, Floats, Floats]:
    """The cosine and sine at the nearest entry, and z less that entry."""
    step = 2 * math.pi / _TURN
    count = np.rint(z * (1 / step))
    index = count.astype(np.int64) & (_TURN - 1)
    return _circle()[0][index], _circle()[1][index], z - count * step


def _near_tanh(z: Floats) -> tuple[Floats, Floats]:
    count = np.rint(np.clip(z, -_FAR, _FAR) / _STEP)
    return _tanhs()[(count + _FAR / _STEP).astype(np.int64)], z - count * _STEP


def phasor(z: Floats) -> tuple[Floats, Floats]:
    """The cosine and the sine, each within SLACK·(1 + |z|)/4."""
    cos, sin, d = _near_circle(z)
    square = d * d
    even, odd = 1 - square * (0.5 - square / 24), d * (1 - square / 6)
    return cos * even - sin * odd, sin * even + cos * odd


def _tanh(z: Floats) -> Floats:
    near, d = _near_tanh(np.clip(z, -_FAR, _FAR))
    small = d * (1 - d * d * (1 / 3 - d * d * (2 / 15)))
    return (near + small) / (1 + near * small)


@dataclass(frozen=True)
class Curve:
    """One activation: a "hinge" with slope `left` below zero, a "polynomial", or as named."""

    name: str
    left: float = 0.0
    terms: tuple[float, ...] = ()

    def __call__(self, z: Floats) -> Floats:
        """Its values, within `noise`."""
        match self.name:
            case "hinge":
                return np.where(z < 0, self.left * z, z)
            case "polynomial":
                return np.asarray(polynomial.polyval(z, self.terms))
            case "tanh":
                return _tanh(z)
            case "sigmoid":
                return 0.5 + _tanh(z / 2) / 2
        return phasor(z)[self.name == "sin"]

    def bound(self, order: int, size: Floats | float) -> Floats:
        """Bound the derivative of order 0 to 4 where |z| ≤ `size`, away from a kink."""
        size = np.asarray(size)
        if self.name == "polynomial":
            terms = polynomial.polyder(np.abs(self.terms), order)
            return round_up(np.asarray(polynomial.polyval(size, terms)))
        if self.name == "hinge":
            return round_up(max(1, abs(self.left)) * (size, size * 0 + 1, size * 0)[min(order, 2)])
        return np.full(size.shape, _PEAKS[self.name][order] if self.name in _PEAKS else 1.0)

    def noise(self, size: Floats | float) -> Floats:
        """Bound the rounding in a value, or in a line of `linear`, where |z| ≤ `size`."""
        return SLACK * (self.bound(0, size) + size * self.bound(1, size))

    def sag(self, lo: float, hi: float, step: float) -> float:
        """Bound the distance from any chord no longer than `step` within [lo, hi]."""
        if self.name == "hinge":
            return round_up(abs(1 - self.left) * step / 4) if lo < 0 < hi else 0.0
        return round_up(float(self.bound(2, max(-lo, hi))) * step * step / 8)

    def linear(self, centre: Floats, radius: Floats) -> tuple[Floats, Floats, Floats]:
        """(a, b, r) with |curve(centre + δ) − a − bδ| ≤ r for |δ| ≤ radius, but for `noise`."""
        slope: Floats
        if self.name == "hinge":
            ratio = np.clip(centre / radius, -1, 1)
            rest = (1 - self.left) / 4 * radius * (1 - ratio * ratio)
            slope = self.left + (1 - self.left) / 2 * (1 + ratio)
            return slope * centre + rest, slope, abs(rest)
        if self.name == "polynomial":
            slope = np.asarray(polynomial.polyval(centre, polynomial.polyder(self.terms)))
            return self(centre), slope, self.bound(2, abs(centre) + radius) * radius**2 / 2
        if self.name == "sigmoid":
            value, slope, rest = Curve("tanh").linear(centre / 2, radius / 2)
            return 0.5 + value / 2, slope / 4, rest / 2
        # On wide cells the nearest entry of a table will do.
        is_fine = radius.mean() < 0.01 and radius.max() < 1
        if self.name == "tanh":
            value, d = (_tanh(centre), 0 * radius) if is_fine else _near_tanh(centre)
            # |tanh″| ≤ 2(1 − tanh²), which falls away from zero.
            least = _near_tanh(np.maximum(abs(centre) - radius - _STEP, 0.0))[0]
            bend = np.minimum(2 * (1 - least * least) + 2.0**-48, 0.77)
            slope = 1 - value * value
            return value + slope * d, slope, bend / 2 * (radius + abs(d)) ** 2
        cos, sin, d = (*phasor(centre), 0 * radius) if is_fine else _near_circle(centre)
        value, slope = (sin, cos) if self.name == "sin" else (cos, -sin)
        # Past the tangent: −value·(1 − cos δ), which has one sign, and slope·(sin δ − δ).
        far = radius + (0.0 if is_fine else 0.0016)
        half = far * far / 4
        rest = abs(value) * half + abs(slope) * (far**3 / 6)
        return value * (1 - half) + slope * d, slope, rest


def is_smooth(layers: tuple[Layer, ...]) -> bool:
    return not any((np.nan_to_num(layer.slopes, nan=1.0) != 1).any() for layer in layers)


def curves_of(layer: Layer) -> list[Curve]:
    """The activation of each unit. There must be no steps."""
    names = np.broadcast_to(np.array(layer.activation), layer.bias.shape).tolist()
    terms = {"square": (0.0, 0.0, 1.0), "polynomial": layer.coefficients or ()}
    return [
        Curve("polynomial", terms=terms[name])
        if name in terms
        else Curve(name)
        if math.isnan(left)
        else Curve("hinge", left)
        for name, left in zip(names, layer.slopes.tolist(), strict=True)
    ]


def grouped(layer: Layer) -> list[tuple[Curve, Bools | slice]]:
    """Each distinct activation, and the units that have it."""
    curves = curves_of(layer)
    if len(distinct := dict.fromkeys(curves)) == 1:
        return [(curves[0], slice(None))]
    return [(curve, np.array([each == curve for each in curves])) for curve in distinct]
