"""Design the networks with two hidden layers, as two broken lines, before any matrix exists.

The first layer computes one sum z >= about 0. Unit j of the second is relu(knot_j - z), so every
unit is off, and the output exactly 0, far out in the tails.

References
----------
Venturi (2021), Theorem 3.5; Wu (2024), Theorems 7 and 9.
"""

import math
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.network.certificate import Evidence
from netwright.network.network import Layer, Network
from netwright.rigor.interval import round_up
from netwright.separation.families import laws
from netwright.separation.families.rounding import output_rounding
from netwright.separation.families.squares import Shells, fit_square
from netwright.separation.families.targets import HardTarget, cutoff, radial_scale
from netwright.separation.families.wave_error import BrokenLine, Wave, wave_error
from netwright.separation.families.waves import fit_wave

_MOST_ROUNDING = 0.2  # of the tolerance; past it, rounding is estimated instead of bounded
# The oscillatory bound is sharp, and much of the error comes from rare points. This margin lets
# a sample of modest size confirm the tolerance.
_ONLY_SHARE = 0.93


@dataclass(frozen=True)
class Design:
    """The network outer(Σ inner(|u_i|)), or outer(Σ relu(x_i)) without `inner`."""

    target: HardTarget
    inner: BrokenLine | None
    outer: BrokenLine
    error: float
    evidence: Evidence

    @property
    def widths(self) -> tuple[int, int]:
        return _first_width(self.target.dim, self.inner), len(self.outer.knots)

    def __call__(self, points: Floats) -> Floats:
        """What the network computes, without its matrices."""
        d = self.target.dim
        if self.inner is None:
            return self.outer(np.maximum(points, 0).sum(axis=1))
        u = _scale(self.target) * points.reshape(len(points), -1, d).sum(axis=1)
        return self.outer(self.inner(abs(u).ravel()).reshape(-1, d).sum(axis=1))

    def network(self) -> Network:
        d, (first, second) = self.target.dim, self.widths
        if self.inner is None:
            weight, bias, row, offset = np.eye(d, self.target.inputs), np.zeros(d), np.ones(d), 0.0
        else:
            knots, bends = self.inner.knots[:-1], np.diff(self.inner.slopes[:-1, 0])
            mix = _scale(self.target) * np.tile(np.eye(d), self.target.inputs // d)
            weight = np.repeat(np.vstack([mix, -mix]), len(knots), axis=0) + 0.0
            bias, row = np.tile(0.0 - knots, 2 * d), np.tile(bends, 2 * d)
            offset = d * self.inner.values[0, 0]
        outputs = self.outer.values.shape[1]
        layers = (
            Layer(weight, bias),
            Layer(np.broadcast_to(-row, (second, first)), self.outer.knots - offset),
            Layer(np.diff(self.outer.slopes, axis=0).T, np.zeros(outputs), "identity"),
        )
        letters = "xy"[: self.target.inputs // d]
        return Network(
            layers,
            inputs=tuple(f"{letter}{k + 1}" for letter in letters for k in range(d)),
            outputs=("real", "imaginary") if outputs == 2 else (),
        )


def rough_widths(target: HardTarget, tol: float) -> tuple[float, float]:
    """The widths of the hidden layers from their scaling laws, to within a small factor."""
    d, fine = target.dim, 1 / math.sqrt(tol)
    if tol >= 1:
        return d, 1
    if target.family == "oscillatory":
        return d, d * d * fine * (1.2 * math.sqrt(d) + 0.5 * (d * fine) ** (1 / 3))
    if target.family == "inner-product":
        return 3.4 * d**2.25 * fine, 2.5 * d**2.5 * fine
    return 12 * d**1.25 * fine, 0.7 * cutoff(d) * fine


def design(target: HardTarget, tol: float) -> Design:
    """Share `tol` between the two layers and float64, for the fewest units."""
    d = target.dim
    zero = BrokenLine(np.zeros(1), np.zeros((1, 1 + (target.family == "oscillatory"))))
    if tol >= 1:  # no target is larger
        return Design(target, None, zero, 1.0, Evidence.PROVED)
    wave, law, shells = _setting(target, tol)
    if shells and tol > 0.6 and (size := wave_error(wave, law, zero)) <= tol:
        return Design(target, None, zero, size, Evidence.PROVED)
    share, reserve, found = 0.5 if shells else _ONLY_SHARE, 1e-3 * tol, []
    for attempt in range(5):
        outer, error = fit_wave(wave, law, share * (tol - reserve))
        inner = None
        if shells and outer.values.any():
            inner, added = fit_square(shells, outer, (tol - reserve - error) * (1 - 1e-6))
            error += added
        first, evidence = _first_width(d, inner), Evidence.PROVED
        rounding, likely = output_rounding(outer, inner, law, first, d)
        if rounding > _MOST_ROUNDING * tol:
            rounding, evidence = likely, Evidence.ESTIMATED
        if (error := round_up(error + rounding)) <= tol:
            found.append(Design(target, inner, outer, error, evidence))
        if found and (attempt or inner is None):
            break
        if (reserve := max(1.3 * rounding, 1e-3 * tol)) > tol / 2:
            break
        if inner is not None:  # each width goes like the inverse square root of its error
            ratio = (first / len(outer.knots) * math.sqrt(1 / share - 1)) ** (2 / 3)
            share = min(max(1 / (1 + ratio), 0.2), 0.8)
    if not found:
        raise UnreachableError(
            f"rounding in float64 may take {rounding:.2g} of the tolerance {tol:g} here; "
            f"raise the tolerance or lower the dimension"
        )
    return min(found, key=lambda each: (each.evidence != Evidence.PROVED, sum(each.widths)))


def _setting(target: HardTarget, tol: float) -> tuple[Wave, laws.Law, Shells | None]:
    d = target.dim
    if target.family == "oscillatory":
        return Wave(d * d, is_circle=True), laws.oscillatory_law(d, tol), None
    if target.family == "inner-product":  # t = ‖x + y‖²/2 = 1 + ⟨x, y⟩ on the spheres
        law = laws.inner_product_law(d)
        return Wave(d**3 / 2, d % 2 / 2), law, Shells.of(d, law, np.sqrt(law.edges), is_whole=True)
    end = cutoff(d)
    law = laws.radial_law(d, 1.05 * end)
    ramp = min(0.25, 0.1 * (tol * end) ** 2 / d)  # so that the jump takes little of the tolerance
    wave = Wave(2 / math.pi, 0.25, is_squared=True, end=end, ramp=ramp)
    return wave, law, Shells.of(d, law, law.edges, is_whole=False)


def _scale(target: HardTarget) -> float:
    return radial_scale(target.dim) if target.family == "radial" else math.sqrt(0.5)


def _first_width(d: int, inner: BrokenLine | None) -> int:
    return d if inner is None else 2 * d * (len(inner.knots) - 1)
