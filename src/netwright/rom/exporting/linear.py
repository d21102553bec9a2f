"""The linear equations as one network of ReLU and step units (Venturi, Proposition 2.5)."""

import numpy as np

from netwright.formula.expr import Expr, call, constant, multiply, variable
from netwright.rom.equations.advection import Advection
from netwright.rom.equations.costs import front_accuracy, slope_norm
from netwright.rom.equations.wave import Wave
from netwright.rom.exporting.blocks import Blocks
from netwright.rom.exporting.integrals import Integral
from netwright.rom.exporting.wiring import Signal, fixed, total


def advection(blocks: Blocks, solution: Advection, tol: float) -> Signal:
    """Step units compare x with each front, and gate the data at the foot of the characteristic."""
    profile, setting = solution.profile, blocks.setting
    pointwise, gain = tol / (4 * np.sqrt(setting.length)), 1.0
    if solution.squeeze:
        squeezes = solution.squeeze.along(np.linspace(*setting.interval, 200), setting.probes(500))
        gain = float(squeezes.max())
    accuracy = front_accuracy(profile, 0.55 * tol, gain)
    passed = blocks.passed(
        profile, blocks.x, [blocks.train(f, accuracy) for f in solution.fronts], accuracy
    )
    feet = fixed(0)
    if solution.feet and not profile.is_flat.all():
        feet = blocks.train(solution.feet, tol / (2 * slope_norm(profile) * np.sqrt(gain)))
    u = blocks.data(profile, feet, passed, pointwise / gain)
    if solution.squeeze is None:
        return u
    squeeze = blocks.train(solution.squeeze, pointwise / (max(-u.low, u.high) + 1e-100))
    return blocks.product(u, blocks.wiring.clamp(squeeze, 0, 1.2 * gain), pointwise)


def wave(blocks: Blocks, solution: Wave, tol: float) -> Signal:
    profile, pushes, setting = solution.profile, solution.velocity, blocks.setting
    pointwise = tol / (5 * np.sqrt(setting.length))
    speeds = solution.speeds(setting.probes(1000))
    speed: Expr = solution.speed.formula.root
    if pushes:
        speed = call("max", call("abs", speed), constant(solution.slowest))
    accuracy = min(front_accuracy(profile, tol / 2), tol / (4 * slope_norm(profile) + 1e-100))
    if pushes:
        size = np.abs(pushes.outline(solution.shares, setting.probes(24))[1]).max() + 1e-100
        accuracy = min(accuracy, pointwise * speeds.min() / size)
        integral = Integral(blocks, pushes, pointwise * speeds.min())
        marks = [blocks.train(each, accuracy) for each in pushes.breaks]
    shift = blocks.formula(multiply([(speed, 1), (variable("t"), 1)]), accuracy / 2)
    places = [blocks.train(each, accuracy / 2) for each in profile.breaks]
    halves, ends = [], []
    for feet in (blocks.x - shift, blocks.x + shift):
        halves.append(
            blocks.data(profile, feet, blocks.passed(profile, feet, places, accuracy), pointwise)
        )
        if pushes:
            ends.append(integral(feet, blocks.passed(pushes, feet, marks)))
    if pushes:
        reach = 2.1 * size * speeds.max() * np.abs(setting.ranges[0]).max()
        mass = blocks.wiring.clamp(ends[1] - ends[0], -reach, reach)
        halves.append(
            blocks.formula(multiply([(variable("w#"), 1), (speed, -1)]), pointwise, {"w#": mass})
        )
    return total(halves) * 0.5
