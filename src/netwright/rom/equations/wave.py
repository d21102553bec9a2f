"""u_tt = c²·u_xx by d'Alembert's formula: two frames that move apart (Venturi, Example 8)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.jit import compiled
from netwright.rom.equations.profile import Profile
from netwright.rom.equations.setting import Field
from netwright.rom.equations.solution import (
    OutOfReach,
    Polylines,
    Singularity,
    break_energies,
    front_accuracy,
    halved,
    singularities_of,
    slope_norm,
)


@dataclass(frozen=True)
class Wave:
    """u = (u₀(x - ct) + u₀(x + ct))/2 + (W(x + ct) - W(x - ct))/(2c), where W' is the velocity."""

    speed: Field
    profile: Profile
    velocity: Profile | None
    shares: list[Floats]  # the nodes on which the velocity is integrated
    tol: float

    def speeds(self, params: Floats) -> Floats:
        """|c|, kept just off 0, where the velocity's term has the limit t·W'(x)."""
        return np.maximum(np.abs(self.speed(np.zeros(1), params)), self.slowest)

    @cached_property
    def slowest(self) -> float:
        if self.velocity is None:
            return 0.0
        setting = self.speed.setting
        duration = np.abs(setting.ranges[0]).max() + 1e-100
        # Averaging the velocity over a further distance r costs what moving it by r does.
        allowed = self.tol / (4 * duration)
        reach = min(
            front_accuracy(self.velocity, allowed), allowed / (slope_norm(self.velocity) + 1e-100)
        )
        return float(max(reach, 1e-10 * setting.length) / duration)

    def __call__(self, params: Floats, x: Floats) -> Floats:
        speeds, places = self.speeds(params)[:, None], self.profile.places(params)
        u = np.zeros((len(params), len(x)))
        table = self.velocity.integrated(self.shares, params) if self.velocity else None
        for side in (-1, 1):
            feet = x + side * speeds * params[:, :1]
            passed = [self.profile.is_past(feet, places[:, [j]], j) for j in range(places.shape[1])]
            u += self.profile(feet, passed, params)
            if table:
                u += side * integral_at(*table, feet) / speeds
        return u / 2

    def singularities(self, params: Floats) -> list[Singularity]:
        speeds, found = self.speeds(params)[:, None], []
        for shift in (speeds * params[:, :1], -speeds * params[:, :1]):
            places = self.profile.places(params) + shift
            found += singularities_of(self.profile, params, places, 0.5, 1.0)
        return found

    def curves(self, params: Floats) -> list[Polylines]:
        """With a velocity, two more frames hold its integral."""
        speeds = self.speeds(params)[:, None]
        shifts = speeds * params[:, :1]
        starts, values = self.profile.outline(self._nodes[0], params)
        curves = [(starts + side * shifts, values / 2) for side in (-1, 1)]
        if self.velocity:
            starts, _, integrals = self.velocity.integrated(self._nodes[1], params)
            curves += [
                (starts + side * shifts, -side * integrals / (2 * speeds)) for side in (-1, 1)
            ]
        most = max(places.shape[1] for places, _ in curves)

        def padded(nodes: Floats) -> Floats:
            return np.pad(nodes, ((0, 0), (0, most - nodes.shape[1])), "edge")

        return [(padded(places), padded(values)) for places, values in curves]

    @cached_property
    def _nodes(self) -> list[list[Floats]]:
        setting = self.speed.setting
        accuracy = self.tol / (4 * np.sqrt(setting.length))
        nodes = [self.profile.shares(accuracy)]
        if self.velocity:
            params = setting.probes(24)
            # A chord of the integral errs by Δx·Δv/8 over 2c, and by no more than t·Δv.
            times, speeds = np.abs(params[:, :1]), self.speeds(params)[:, None]
            nodes.append([])
            for j, own in enumerate(self.shares):
                places, values = self.velocity.on_piece(j, own, params)
                rises = np.abs(np.diff(values)) / accuracy
                counts = np.minimum(np.sqrt(rises * np.diff(places) / (16 * speeds)), times * rises)
                running = np.append(0, np.cumsum(counts.max(0) + 1e-9))
                count = int(running[-1]) + 2
                nodes[1].append(np.interp(np.linspace(0, running[-1], count), running, own))
        return nodes


def solve_wave(
    speed: Field, initial: Field, velocity: Field | None, tol: float
) -> tuple[Wave, float]:
    """The solution, and its largest L² error at fresh parameters."""
    setting = speed.setting
    if speed.steps or speed.variables & {"x", "t"}:
        raise InputError(
            "the wave equation's speed may depend on the parameters only, without a step: "
            "in a varying medium waves reflect, which transport maps cannot follow"
        )
    speed.check(setting.interval)
    params = setting.probes(1000)
    reach = float(np.abs(speed(np.zeros(1), params)).max() * np.abs(setting.ranges[0]).max())
    span = (setting.interval[0] - reach, setting.interval[1] + reach)
    profile, params = Profile.of(initial, span, tol), setting.probes(60, seed=1)
    energies = break_energies(profile, params)
    if velocity is None:
        solution = Wave(speed, profile, None, [], tol)
    else:
        duration = np.abs(setting.ranges[0]).max() + 1e-100
        pieces = Profile.of(velocity, span, tol / duration)
        shares = pieces.shares(tol / (2 * duration * np.sqrt(setting.length)))
        solution = Wave(speed, profile, pieces, shares, tol)
        x, finer = (
            np.linspace(*setting.interval, 2000),
            Wave(speed, profile, pieces, halved(halved(shares)), tol / 4),
        )
        energies += ((solution(params, x) - finer(params, x)) ** 2).mean(1) * setting.length
    if (error := float(np.sqrt(energies.max()))) > tol:
        raise OutOfReach("the place of a jump, or the velocity's integral", error)
    return solution, error


@compiled
def integral_at(starts: Floats, values: Floats, integrals: Floats, x: Floats) -> Floats:
    """The integral at x (n, m), increasing along each row, by Hermite's cubic between the nodes."""
    out = np.empty(x.shape)
    for i in range(len(x)):
        k = 0
        for j in range(x.shape[1]):
            while k < starts.shape[1] - 2 and starts[i, k + 1] <= x[i, j]:
                k += 1
            a, b, width = values[i, k], values[i, k + 1], starts[i, k + 1] - starts[i, k]
            run = x[i, j] - starts[i, k]
            s = min(max(run / width, 0.0), 1.0) if width > 0 else 0.0
            defect = integrals[i, k + 1] - integrals[i, k] - width * (a + b) / 2
            out[i, j] = integrals[i, k] + run * (a + s * (b - a) / 2) + s * s * (3 - 2 * s) * defect
    return out
