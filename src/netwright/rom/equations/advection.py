"""u_t + c·u_x = 0, and u_t + (c·u)_x = 0, along their characteristics.

With S(x; t, μ) the foot of the characteristic, u = u₀(S), times ∂S/∂x if it is conserved.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.errors import InputError
from netwright.rom.chebyshev.cross import Unresolved, approximate
from netwright.rom.chebyshev.train import Train
from netwright.rom.equations.base import (
    Curve,
    OutOfReach,
    Singularity,
    singularities_of,
)
from netwright.rom.equations.characteristics import follow
from netwright.rom.equations.costs import front_accuracy, slope_norm
from netwright.rom.equations.profile import Profile
from netwright.rom.equations.setting import Field

_CHECKS, _CHECK_POINTS = 120, 160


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
        feet = self.feet.along(x, params) if self.feet else x[:1]
        u = self.profile(feet, self.passed(params, x), params)
        if self.squeeze:
            u = u * self.squeeze.along(x, params)
        return np.broadcast_to(u, (len(params), len(x)))

    def singularities(self, params: Floats) -> list[Singularity]:
        starts, step = self.profile.places(params), 1e-5 * self.speed.setting.length
        if not starts.size:
            return []
        rows = np.repeat(params, starts.shape[1], 0)
        right, left = (
            follow(self.speed, starts.ravel() + side, rows, 1e-5 * step, back=False)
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
        shift = _shift_accuracy(self.profile, self.tol / 4, self.is_conserved)
        forward = approximate(
            lambda p: follow(self.speed, p[:, 0], p[:, 1:], shift, back=False),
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


def solve_advection(
    speed: Field, initial: Field, is_conserved: bool, tol: float
) -> tuple[Advection, float]:
    """The solution, and its largest L² error at fresh parameters."""
    setting = speed.setting
    if speed.steps:
        raise InputError(f"{speed.role} has a step; only the initial data may jump")
    speed.check(setting.interval)
    params, x = setting.probes(200), np.linspace(*setting.interval, 33)
    rows = np.repeat(params, len(x), 0)
    feet = follow(speed, np.resize(x, len(rows)), rows, 1e-7 * setting.length, back=True)
    span = (float(feet.min()), float(feet.max()))
    speed.check((min(span[0], x[0]), max(span[1], x[-1])))
    profile = Profile.of(initial, span, tol)
    gain = np.diff(feet.reshape(-1, len(x))).max() / (x[1] - x[0]) if is_conserved else 1

    accuracy = front_accuracy(profile, tol / 2, gain)
    try:
        fronts = tuple(_front(speed, start, accuracy) for start in profile.breaks)
    except Unresolved as failure:
        raise OutOfReach("the path of a jump", tol * np.sqrt(failure.error / accuracy)) from None
    shift, error = _shift_accuracy(profile, tol / 3, is_conserved), np.inf
    for _ in range(4):
        try:
            inverse = None if profile.is_flat.all() and not is_conserved else _feet(speed, shift)
        except Unresolved as failure:
            raise OutOfReach("the transport map", min(error, tol * failure.error / shift)) from None
        solution = Advection(speed, profile, is_conserved, fronts, inverse, tol)
        if (error := _largest_error(solution, accuracy, shift)) <= 0.8 * tol:
            return solution, error
        shift *= min(0.4 * tol / error, 0.3)
    raise OutOfReach("the transport map", error / 0.8)


def _shift_accuracy(profile: Profile, tol: float, is_conserved: bool) -> float:
    setting = profile.field.setting
    cost = slope_norm(profile)
    if is_conserved:  # an error in S shows in its derivative, times about its degree
        values = profile.outline(
            [np.linspace(0, 1, 257)] * len(profile.pieces), setting.probes(24)
        )[1]
        cost += 20 * np.abs(values).max() / np.sqrt(setting.length)
    return min(tol / (cost + 1e-300), 1e-2 * setting.length)


def _front(speed: Field, start: Train, accuracy: float) -> Train:
    def place(params: Floats) -> Floats:
        return follow(speed, start(params), params, accuracy, back=False)

    return approximate(place, speed.setting.ranges, accuracy)


def _feet(speed: Field, accuracy: float) -> Train:
    def foot(points: Floats) -> Floats:
        return follow(speed, points[:, 0], points[:, 1:], accuracy, back=True)

    return approximate(foot, speed.setting.box(speed.setting.interval), accuracy)


def _largest_error(solution: Advection, accuracy: float, shift: float) -> float:
    """Against characteristics solved again, more finely, at parameters that no fit has seen."""
    speed, profile, setting = solution.speed, solution.profile, solution.speed.setting
    params, (low, high) = setting.probes(_CHECKS, seed=1), setting.interval
    energies = np.zeros(len(params))
    for each, start in zip(solution.fronts, profile.breaks, strict=True):
        exact = follow(speed, start(params), params, accuracy / 100, back=False)
        speed.check((min(exact.min(), low), max(exact.max(), high)))
        near = exact.clip(low, high)[:, None] + (1e-9 * setting.length + 2 * accuracy) * np.array(
            [-1, 1]
        )
        heights = [np.ptp(solution(row[None], x)) for row, x in zip(params, near, strict=True)]
        energies += np.square(heights) * np.abs(
            each(params).clip(low, high) - exact.clip(low, high)
        )
    if solution.feet:
        x = low + setting.length * (np.arange(_CHECK_POINTS) + 0.5) / _CHECK_POINTS
        rows, step = np.repeat(params, len(x), 0), 3e-6 * setting.length

        def exact_feet(offsets: list[float]) -> Floats:
            # Neighbours share the solver's steps, so that their difference keeps its digits.
            starts = (np.resize(x, len(rows))[:, None] + offsets).ravel()
            found = follow(speed, starts, np.repeat(rows, len(offsets), 0), shift / 100, back=True)
            return found.reshape(len(params), len(x), -1)

        feet = exact_feet([-step, step] if solution.is_conserved else [0])
        exact = profile(feet.mean(2), solution.passed(params, x), params)
        if solution.is_conserved:
            exact = exact * np.diff(feet)[..., 0] / (2 * step)
        energies += ((solution(params, x) - exact) ** 2).mean(1) * setting.length
    return float(np.sqrt(energies.max()))
