"""Fit the fronts and the transport map of an advection problem, and measure the result."""

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.rom.chebyshev.cross import Unresolved, approximate
from netwright.rom.chebyshev.train import Train
from netwright.rom.equations.advection import Advection
from netwright.rom.equations.base import (
    OutOfReach,
)
from netwright.rom.equations.characteristics import Flow
from netwright.rom.equations.costs import front_accuracy, shift_accuracy
from netwright.rom.equations.profile import Profile
from netwright.rom.equations.setting import Field

_CHECKS, _CHECK_POINTS = 120, 160


def solve_advection(
    speed: Field, initial: Field, is_conserved: bool, tol: float
) -> tuple[Advection, float]:
    """The solution, and its largest L² error at fresh parameters."""
    setting, flow = speed.setting, Flow(speed)
    if speed.steps:
        raise InputError(f"{speed.role} has a step; only the initial data may jump")
    speed.check(setting.interval)
    params, x = setting.probes(200), np.linspace(*setting.interval, 33)
    rows = np.repeat(params, len(x), 0)
    feet = flow.back(np.resize(x, len(rows)), rows, 1e-5 * setting.length)
    span = (float(feet.min()), float(feet.max()))
    speed.check((min(span[0], x[0]), max(span[1], x[-1])))
    profile = Profile.of(initial, span, tol)
    gain = np.diff(feet.reshape(-1, len(x))).max() / (x[1] - x[0]) if is_conserved else 1

    accuracy = front_accuracy(profile, tol / 3, gain)
    accuracy = min(accuracy, shift_accuracy(profile, tol / 20, is_conserved))  # kinks count too
    try:
        fronts = tuple(_front(flow, profile, j, accuracy) for j in range(len(profile.breaks)))
    except Unresolved as failure:
        raise OutOfReach("the path of a jump", tol * np.sqrt(failure.error / accuracy)) from None
    shift, error = shift_accuracy(profile, tol / 3, is_conserved), np.inf
    for _ in range(4):
        try:
            inverse = None if profile.is_flat.all() and not is_conserved else _feet(flow, shift)
        except Unresolved as failure:
            raise OutOfReach("the transport map", min(error, tol * failure.error / shift)) from None
        solution = Advection(speed, profile, is_conserved, fronts, inverse, tol)
        if (error := _largest_error(solution, accuracy, shift)) <= 0.8 * tol:
            return solution, error
        shift *= min(0.4 * tol / error, 0.3)
    raise OutOfReach("the transport map", error / 0.8)


def _front(flow: Flow, profile: Profile, j: int, accuracy: float) -> Train:
    def place(params: Floats) -> Floats:
        return (
            flow.forward(profile.breaks[j](params), params, accuracy) + profile.lean(j) * accuracy
        )

    return approximate(place, flow.speed.setting.ranges, accuracy)


def _feet(flow: Flow, accuracy: float) -> Train:
    def foot(points: Floats) -> Floats:
        return flow.back(points[:, 0], points[:, 1:], accuracy)

    return approximate(foot, flow.speed.setting.box(flow.speed.setting.interval), accuracy)


def _largest_error(solution: Advection, accuracy: float, shift: float) -> float:
    """Against characteristics solved again, more finely, at parameters that no fit has seen."""
    speed, profile, setting = solution.speed, solution.profile, solution.speed.setting
    params, (low, high) = setting.probes(_CHECKS, seed=1), setting.interval
    energies, flow = np.zeros(len(params)), Flow(speed)
    for each, start in zip(solution.fronts, profile.breaks, strict=True):
        exact = flow.forward(start(params), params, accuracy / 100)
        speed.check((min(exact.min(), low), max(exact.max(), high)))
        near = exact.clip(low, high)[:, None] + (1e-9 * setting.length + 3 * accuracy) * np.array(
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
            found = flow.back(starts, np.repeat(rows, len(offsets), 0), shift / 100)
            return found.reshape(len(params), len(x), -1)

        feet = exact_feet([-step, step] if solution.is_conserved else [0])
        exact = profile(feet.mean(2), solution.passed(params, x), params)
        if solution.is_conserved:
            exact = exact * np.diff(feet)[..., 0] / (2 * step)
        energies += ((solution(params, x) - exact) ** 2).mean(1) * setting.length
    return float(np.sqrt(energies.max()))
