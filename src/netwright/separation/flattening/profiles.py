"""One activation on its range, as a trigonometric or a Chebyshev series with a proved gap."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from netwright.arrays import Floats
from netwright.rigor.interval import round_up
from netwright.separation.flattening.curves import SLACK, Curve, phasor
from netwright.separation.flattening.series import TooLarge

MAX_DEGREE = 160
_MAX_GRID = 2**17


def _degrees() -> Iterator[int]:
    degree = 0
    while degree <= MAX_DEGREE:
        yield degree
        degree += 1 + degree // 4
    raise TooLarge


def _nodes(degree: int) -> Floats:
    return np.cos(np.linspace(0, np.pi, 5 * degree + 41))


def image(curve: Curve, centre: float, radius: float) -> tuple[float, float]:
    """Bound the curve where |z − centre| ≤ radius."""
    values = curve(centre + radius * np.linspace(-1, 1, 1025))
    margin = _between(curve, centre, radius, 2.0**-9)
    return float(values.min()) - margin, float(values.max()) + margin


def _between(curve: Curve, centre: float, radius: float, step: float) -> float:
    """What the curve's values on a grid in [−1, 1] leave out: its sag, and their rounding."""
    sag = curve.sag(centre - radius, centre + radius, radius * step)
    return round_up(sag + 2 * float(curve.noise(abs(centre) + radius)))


def _gap(
    curve: Curve,
    centre: float,
    radius: float,
    series: Callable[[Floats], Floats],
    bend: float,
    allowed: float,
) -> float:
    """Bound |curve(centre + radius·t) − series(t)| on [−1, 1], where |series″| ≤ bend."""

    def unseen(count: int) -> float:
        return _between(curve, centre, radius, 1 / count) + bend / count**2 / 8

    if not unseen(_MAX_GRID) <= allowed:
        raise TooLarge
    count = 64
    while unseen(count) > allowed / 8 and count < _MAX_GRID:
        count *= 2
    t = np.arange(-count, count + 1) / count
    return round_up(float(abs(curve(centre + radius * t) - series(t)).max()) + unseen(count))


def wave_values(terms: NDArray[Any], orders: Floats, angles: Floats) -> Floats:
    """Re Σ terms·exp(i·orders·angle), within SLACK·Σ|terms|·(1 + |orders·angle| + len(terms))."""
    total = np.zeros(len(angles))
    for term, order in zip(terms, orders, strict=True):
        cos, sin = phasor(order * angles)
        total += term.real * cos - term.imag * sin
    return total


def waves(
    curve: Curve, centre: float, radius: float, rate: float, allowed: float
) -> tuple[NDArray[Any], float]:
    """Terms cₖ with Re Σ cₖ·exp(ik·rate·t) near curve(centre + radius·t), and the proved gap."""
    for degree in _degrees():
        t, orders = _nodes(degree), rate * np.arange(degree + 1.0)
        values, angles = curve(centre + radius * t), np.outer(t, orders)
        basis = np.hstack([np.cos(angles), -np.sin(angles[:, 1:])])
        # The ridge keeps the series small off its range, where it still counts in every mass.
        ridge = 0.1 * allowed / (np.ptp(values) + allowed) * math.sqrt(len(t))
        system = np.vstack([basis, ridge * np.eye(2 * degree + 1)[1:]])
        found = np.linalg.lstsq(system, np.concatenate([values, np.zeros(2 * degree)]))[0]
        if abs(basis @ found - values).max() <= 0.9 * allowed:
            break
    terms = found[: degree + 1] + 1j * np.concatenate([[0], found[degree + 1 :]])
    bend = float(abs(terms) @ orders**2)
    gap = _gap(curve, centre, radius, lambda t: wave_values(terms, orders, t), bend, allowed)
    return terms, round_up(gap + SLACK * float(abs(terms) @ (2 + orders + degree)))


def polynomial(curve: Curve, centre: float, radius: float, allowed: float) -> tuple[Floats, float]:
    """Terms aₖ with Σ aₖTₖ(t) near curve(centre + radius·t), and the proved gap."""
    for degree in _degrees():
        t = _nodes(degree)
        terms, error = levelled(chebyshev.chebvander(t, degree), curve(centre + radius * t))
        if error <= 0.9 * allowed:
            break
    k = np.arange(degree + 1.0)
    bend = float(abs(terms) @ (k * k * (k * k - 1) / 3))
    gap = _gap(curve, centre, radius, lambda t: chebyshev.chebval(t, terms), bend, allowed)
    return terms, round_up(gap + SLACK * (degree + 1) ** 2 * float(abs(terms).sum()))


def levelled(basis: Floats, values: Floats) -> tuple[Floats, float]:
    """Nearly the least largest error, by a few of Lawson's steps; and that error."""
    weights = np.ones((len(values), 1))
    for _ in range(4):
        weighted = (basis * weights).T
        terms = np.linalg.solve(weighted @ basis, weighted @ values)
        errors = abs(basis @ terms - values)
        weights *= 0.1 + errors[:, None] / (errors.max() + 1e-300)
    return terms, float(errors.max())
