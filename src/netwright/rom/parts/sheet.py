"""A frame in two dimensions: a spline template seen through a polynomial inverse map."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rom.parts import plane
from netwright.rom.parts.base import affine, composed
from netwright.rom.parts.grid import Grid, Scatter

POSE = 3  # a map starts with its centre and its angle


@cache
def exponents(degree: int) -> Ints:
    """The powers (a, b) of the monomials of total degree 1 to `degree`."""
    return np.array([(d - b, b) for d in range(1, degree + 1) for b in range(d + 1)])


@dataclass(frozen=True)
class View:
    """The m points of a grid that one map sends into the template's window."""

    rows: Ints
    monomials: Floats  # (m, terms); the first two are z
    reference: Floats  # (m, 2): S(z)
    rates: Floats  # (m, 2, 2): along each axis of z, the derivative of S


@dataclass(frozen=True)
class Chart:
    """The maps S(z), polynomials in z = R(-angle)(x - centre) / `scale`.

    A map is the row (centre, angle, coefficients (terms, 2)). The frame is 0 unless |z| ≤ 1 and
    S(z) is inside `window`, so that a polynomial that turns back far away draws no second copy.
    """

    scale: float
    degree: int
    window: Floats  # (2, 2): low and high, on each axis

    def view(self, pose: Floats, grid: Grid | Scatter) -> View:
        place = grid.points, np.array(grid.periods, float), pose[:2], self.turn(pose)
        polynomial = exponents(self.degree), pose[POSE:].reshape(-1, 2)
        return View(*plane.mapped(*place, *polynomial, self.window))

    def turn(self, pose: Floats) -> Floats:
        cos, sin = np.cos(pose[2]), np.sin(pose[2])
        return np.asarray(np.array([[cos, -sin], [sin, cos]]) / self.scale)

    def splines(
        self, reference: Floats, shape: tuple[int, ...]
    ) -> list[tuple[Ints, Floats, Floats]]:
        return [
            plane.splines(x.copy(), low, high, count)
            for x, (low, high), count in zip(reference.T, self.window, shape, strict=False)
        ]

    def nodes(self, shape: tuple[int, ...]) -> list[Floats]:
        """On each axis, where a template's B-splines peak."""
        return [
            low + (high - low) * np.arange(-1, count - 1) / (count - 3)
            for (low, high), count in zip(self.window, shape, strict=False)
        ]


@dataclass(frozen=True)
class Sheet:
    """Σ over modes of amplitude × template(S(z))."""

    maps: Floats  # (1 + k, 3 + 2 terms)
    amplitudes: Floats  # (1 + k, modes)
    templates: Floats  # (nodes in x, nodes in y, fields, modes): cubic B-spline coefficients
    chart: Chart

    def draw(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        out = np.zeros((len(coefficients), self.templates.shape[2], grid.size))
        amplitudes = affine(coefficients, self.amplitudes)
        for i, pose in enumerate(affine(coefficients, self.maps)):
            view, table = (
                self.chart.view(pose, grid),
                np.tensordot(self.templates, amplitudes[i], 1),
            )
            (a, across, _), (b, along, _) = self.chart.splines(view.reference, table.shape)
            out[i][:, view.rows] = plane.blended(table, a, across, b, along).T
        return out

    def differentiate(self, coefficients: Floats, grid: Grid | Scatter) -> Floats:
        *shape, fields, modes = self.templates.shape
        out = np.zeros((len(coefficients), fields, grid.size, coefficients.shape[1]))
        amplitudes = affine(coefficients, self.amplitudes)
        rates = np.hstack([self.maps, self.amplitudes])[1:].T
        every_mode = np.ascontiguousarray(self.templates).reshape(*shape, -1)
        for i, pose in enumerate(affine(coefficients, self.maps)):
            view, table = (
                self.chart.view(pose, grid),
                np.tensordot(self.templates, amplitudes[i], 1),
            )
            (a, across, da), (b, along, db) = self.chart.splines(view.reference, table.shape)
            first, second = (
                plane.blended(table, a, da, b, along).T,
                plane.blended(table, a, across, b, db).T,
            )
            du, dv = (first * view.rates[:, k, 0] + second * view.rates[:, k, 1] for k in range(2))
            turn, monomials = self.chart.turn(pose), view.monomials.T
            columns = np.empty((len(rates), fields, len(view.rows)))
            columns[:2] = -turn[:, 0, None, None] * du - turn[:, 1, None, None] * dv
            columns[2] = du * monomials[1] - dv * monomials[0]
            np.multiply(monomials[:, None], first, columns[POSE:-modes:2])
            np.multiply(monomials[:, None], second, columns[POSE + 1 : -modes : 2])
            values = plane.blended(every_mode, a, across, b, along)
            columns[-modes:] = values.reshape(-1, fields, modes).T
            out[i][:, view.rows] = np.tensordot(columns, rates, (0, 0))
        return out

    def through(self, lift: Floats) -> "Sheet":
        maps, amplitudes = composed(lift, self.maps), composed(lift, self.amplitudes)
        return replace(self, maps=maps, amplitudes=amplitudes)
