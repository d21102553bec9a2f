"""u_t + c·u_x = 0, and u_t + (c·u)_x = 0, along their characteristics.

With S(x; t, μ) the foot of the characteristic, u = u₀(S), times ∂S/∂x if it is conserved.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.rom.chebyshev.cross import approximate
from netwright.rom.chebyshev.train import Train
from netwright.rom.equations.base import (
    Curve,
    Singularity,
    singularities_of,
)
from netwright.rom.equations.characteristics import Flow
from netwright.rom.equations.costs import shift_accuracy
from netwright.rom.equations.profile import Profile
from netwright.rom.equations.setting import Field


@dataclass(frozen=True)
class Advection:
    speed: Field
    profile: Profile
    is_conserved: bool
    fronts: tuple[Train, ...]  # where each break is, as a function of the parameters
    feet: Train | None  # S; data that are flat between their jumps need none, unless conserved
    tol: float

    @cached_property
    def squeeze(self) -> Train | None:
        return self.feet.derivative() if self.feet and self.is_conserved else None

    def places(self, params: Floats) -> Floats:
        return np.array([front(params) for front in self.fronts]).reshape(-1, len(params)).T

    def passed(self, params: Floats, x: Floats) -> list[Bools]:
        places = self.places(params)
        return [self.profile.is_past(x, places[:, j, None], j) for j in range(len(self.fronts))]

    def __call__(self, params: Floats, x: Floats) -> Floats:
        if self.feet is None:  # runs of equal values
            ends = np.full((len(params), len(self.fronts) + 2), len(x))
            ends[:, 0] = 0
            for j, front in enumerate(self.fronts):
                found = x.searchsorted(front(params) + self.profile.slack(j), "right")
                ends[:, j + 1] = np.maximum(found, ends[:, j])
            runs = (ends[:, 1:] - ends[:, :-1]).ravel()
            return self.profile.levels(params).repeat(runs).reshape(len(params), len(x))
        u = self.profile(self.feet.along(x, params), self.passed(params, x), params)
        return u * self.squeeze.along(x, params) if self.squeeze else np.array(u)

    def singularities(self, params: Floats) -> list[Singularity]:
        starts, step = self.profile.places(params), 1e-5 * self.speed.setting.length
        if not starts.size:
            return []
        rows = np.repeat(params, starts.shape[1], 0)
        right, left = (
            Flow(self.speed).forward(starts.ravel() + side, rows, 1e-5 * step)
            for side in (step, -step)
        )
        squeezes = (2 * step / (right - left)).reshape(starts.shape)
        gains = squeezes if self.is_conserved else 1.0
        return singularities_of(self.profile, params, self.places(params), gains, squeezes)

    def curves(self, params: Floats) -> list[Curve]:
        (low, high), (shares, forward) = self.speed.setting.interval, self._forward
        starts, values = self.profile.outline(shares, params)
        fronts = self.places(params)
        ends = np.column_stack([fronts.min(1, initial=low), fronts, fronts.max(1, initial=high)])
        if forward:
            points = np.column_stack([starts.ravel(), np.repeat(params, starts.shape[1], 0)])
            places = forward(points).reshape(starts.shape)
            if self.is_conserved:
                values = values / forward.derivative()(points).reshape(starts.shape)
            ends[:, 0], ends[:, -1] = np.minimum(places[:, 0], low), np.maximum(places[:, -1], high)
        else:
            places = np.zeros(starts.shape)
        # Pin each piece to its fronts, which are known far better than the map.
        pieces = np.split(places, np.cumsum([len(s) for s in shares])[:-1], 1)
        for j, (piece, s) in enumerate(zip(pieces, shares, strict=True)):
            piece += np.outer(ends[:, j] - piece[:, 0], 1 - s) + np.outer(
                ends[:, j + 1] - piece[:, -1], s
            )
            piece[:, 0], piece[:, -1] = ends[:, j], ends[:, j + 1]
        return [(np.maximum.accumulate(places, 1), values)]

    @cached_property
    def _forward(self) -> tuple[list[Floats], Train | None]:
        """Nodes for a polyline, and the map T from time 0, which is the inverse of S."""
        setting = self.speed.setting
        accuracy = self.tol / (4 * np.sqrt(setting.length))
        shares = self.profile.shares(accuracy)
        if self.feet is None:
            return shares, None
        shift = shift_accuracy(self.profile, self.tol / 4, self.is_conserved)
        flow = Flow(self.speed)
        forward = approximate(
            lambda p: flow.forward(p[:, 0], p[:, 1:], shift),
            setting.box(self.profile.span),
            shift,
        )
        params, x = setting.probes(24), np.linspace(*self.profile.span, 513)
        stretches = forward.derivative().along(x, params)
        bends = np.abs(np.diff(stretches) / stretches[:, 1:]).max() / (x[1] - x[0])
        for j, own in enumerate(shares):
            places, values = self.profile.on_piece(j, own, params)
            gaps = np.diff(places).max(0)
            errors = np.abs(np.diff(values)).max(0) * bends * gaps / 8  # T is not straight
            if self.is_conserved:
                curvature = np.abs(np.diff(1 / stretches, 2)).max() / (x[1] - x[0]) ** 2
                errors = errors / stretches.min() + np.abs(values).max() * curvature * gaps**2 / 8
            counts = np.ceil(np.sqrt(errors / (4 * accuracy)) + 1e-9).astype(int)
            shares[j] = np.interp(np.arange(counts.sum() + 1), np.append(0, counts.cumsum()), own)
        return shares, forward
