"""The solution of each equation as one network of ReLU and step units.

The linear equations follow Venturi, Proposition 2.5. For Burgers' equation, the entropy solution
u minimises the action U(x - t·w) + t·w²/2 over w, where U' = u₀. Its local minima are where
u₀(x - t·w) - w falls through 0. A row of step units brackets each of them, bisection closes in,
and the least action wins. No shock has to be tracked, so they may form and merge.
"""

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.wiring import Signal, fixed, total
from netwright.errors import UnreachableError
from netwright.formula.expr import Expr, call, constant, multiply, variable
from netwright.rom.equations.advection import Advection
from netwright.rom.equations.burgers import Burgers
from netwright.rom.equations.solution import front_accuracy, slope_norm
from netwright.rom.equations.wave import Wave
from netwright.rom.exporting.blocks import Blocks, Integral

_BRACKETS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192)


def advection(blocks: Blocks, solution: Advection, tol: float) -> Signal:
    """Step units compare x with each front, and gate the data at the foot of the characteristic."""
    profile, setting = solution.profile, blocks.setting
    pointwise, gain = tol / (4 * np.sqrt(setting.length)), 1.0
    if solution.compression:
        compressions = solution.compression.along(
            np.linspace(*setting.interval, 200), setting.probes(500)
        )
        gain = float(compressions.max())
    accuracy = front_accuracy(profile, 0.55 * tol, gain)
    passed = blocks.passed(
        profile, blocks.x, [blocks.train(f, accuracy) for f in solution.fronts], accuracy
    )
    feet = fixed(0)
    if solution.feet and not profile.is_flat.all():
        feet = blocks.train(solution.feet, tol / (2 * slope_norm(profile) * np.sqrt(gain)))
    u = blocks.data(profile, feet, passed, pointwise / gain)
    if solution.compression is None:
        return u
    compression = blocks.train(solution.compression, pointwise / (max(-u.low, u.high) + 1e-100))
    return blocks.product(u, blocks.wiring.clamp(compression, 0, 1.2 * gain), pointwise)


def wave(blocks: Blocks, solution: Wave, tol: float) -> Signal:
    profile, velocity, setting = solution.profile, solution.velocity, blocks.setting
    pointwise = tol / (5 * np.sqrt(setting.length))
    speeds = solution.speeds(setting.probes(1000))
    speed: Expr = solution.speed.formula.root
    if velocity:
        speed = call("max", call("abs", speed), constant(solution.slowest))
    accuracy = min(front_accuracy(profile, tol / 2), tol / (4 * slope_norm(profile) + 1e-100))
    if velocity:
        size = np.abs(velocity.outline(solution.shares, setting.probes(24))[1]).max() + 1e-100
        accuracy = min(accuracy, pointwise * speeds.min() / size)
        integral = Integral(blocks, velocity, pointwise * speeds.min())
        marks = [blocks.train(each, accuracy) for each in velocity.breaks]
    shift = blocks.formula(multiply([(speed, 1), (variable("t"), 1)]), accuracy / 2)
    places = [blocks.train(each, accuracy / 2) for each in profile.breaks]
    halves, ends = [], []
    for feet in (blocks.x - shift, blocks.x + shift):
        halves.append(
            blocks.data(profile, feet, blocks.passed(profile, feet, places, accuracy), pointwise)
        )
        if velocity:
            ends.append(integral(feet, blocks.passed(velocity, feet, marks)))
    if velocity:
        reach = 2.1 * size * speeds.max() * np.abs(setting.ranges[0]).max()
        mass = blocks.wiring.clamp(ends[1] - ends[0], -reach, reach)
        halves.append(
            blocks.formula(multiply([(variable("w#"), 1), (speed, -1)]), pointwise, {"w#": mass})
        )
    return total(halves) * 0.5


def burgers(blocks: Blocks, solution: Burgers, tol: float) -> Signal:
    profile, wiring, t, setting = solution.profile, blocks.wiring, blocks.t, blocks.setting
    params, pointwise = setting.probes(200), tol / (4 * np.sqrt(setting.length))
    values = profile.outline(solution.shares, params)[1]
    margin = 0.01 * np.ptp(values) + 4 * pointwise
    levels, minima = _brackets(solution, values.min() - margin, values.max() + margin, tol)
    gap, height = float(levels[1] - levels[0]), float(np.ptp(levels))
    # An error a in the action costs √(a·h) at a shock of height h.
    action = tol**2 / (8 * height)
    places = [blocks.train(each, min(action / height, pointwise)) for each in profile.breaks]
    # In a fan the action has a corner at its minimum, so there w must be as good as the action.
    has_fans = minima > 1 and (profile.jumps(params)[0] > pointwise).any()
    fine = min(pointwise, action / (height * t.high + 1e-100)) if has_fans else pointwise

    def is_short(w: Signal, foot: Signal) -> Signal:
        return wiring.step(
            blocks.data(profile, foot, blocks.passed(profile, foot, places), pointwise / 2) - w
        )

    below = [is_short(fixed(w), blocks.x - t * w) for w in levels[1:-1].tolist()]
    bits, count, counts = [fixed(1), *below, fixed(0)], fixed(0), []
    for k in range(len(levels) - 1):
        counts.append(count := count + wiring.relu(bits[k] - bits[k + 1]))
    feet_range = (blocks.x - t * float(levels[-1])).low, (blocks.x - t * float(levels[0])).high

    def candidate(number: int) -> tuple[Signal, Signal]:
        """w and x - t·w at the minimum of this number, counted from 1."""
        earlier = [wiring.step(fixed(number - 0.5) - each) for each in counts[:-1]]
        w = total(earlier) * gap + float(levels[0])
        foot = (
            blocks.x - t * float(levels[0]) - total([wiring.gate(bit, t) for bit in earlier]) * gap
        )
        width = gap
        while True:
            w, foot = (
                wiring.kept(w.within(levels[0], levels[-1])),
                wiring.kept(foot.within(*feet_range)),
            )
            width /= 2
            if width <= fine:
                return w + width, foot - t * width
            bit = is_short(w + width, foot - t * width)
            w, foot = w + bit * width, foot - wiring.gate(bit, t) * width

    best, foot = candidate(1)
    if minima == 1:
        return best
    integral = Integral(blocks, profile, action / 2)
    kinetic = multiply([(variable("t"), 1), (variable("w#"), 2)])

    def cost(w: Signal, foot: Signal) -> Signal:
        potential = integral(foot, blocks.passed(profile, foot, places))
        return wiring.kept(potential + blocks.formula(kinetic, action, {"w#": w}) * 0.5)

    least, found = cost(best, foot), wiring.kept(count)
    for number in range(2, minima + 1):
        w, foot = candidate(number)
        own = cost(w, foot)
        wins = wiring.relu(wiring.step(least - own) + wiring.step(found - (number - 0.5)) - 1)
        best = wiring.kept((best + wiring.gate(wins, w - best)).within(w.low, w.high))
        least = wiring.kept((least + wiring.gate(wins, own - least)).within(own.low, own.high))
    return best


def _brackets(solution: Burgers, low: float, high: float, tol: float) -> tuple[Floats, int]:
    """Levels close enough that each true minimum has its own bracket, and the most brackets hit."""
    profile, setting = solution.profile, solution.profile.field.setting
    params, x = setting.probes(48), np.linspace(*setting.interval, 1000)
    exact = solution(params, x)
    for count in _BRACKETS:
        levels, worst, minima = np.linspace(low, high, count + 1), 0.0, 1
        for row, u in zip(params, exact, strict=True):

            def is_short(w: Floats, row: Floats = row) -> Floats:
                return 1.0 * (profile.field(np.clip(x - row[0] * w, *profile.span), row) > w)

            bits = is_short(levels[:, None])
            minima = max(minima, int((np.diff(bits, axis=0) < 0).sum(0).max()))
            cell = np.clip(np.searchsorted(levels, u) - 1, 0, count - 1)
            w, width = levels[cell], levels[1] - levels[0]
            is_hit = is_short(w) > is_short(w + width)
            for _ in range(30):
                w = w + (width := width / 2) * is_short(w + width)
            is_near = np.abs(levels[:, None] - u).min(0) < 2 * tol / np.sqrt(setting.length)
            misses = np.where(is_hit, np.abs(w - u), high - low) * ~is_near
            worst = max(worst, float(np.sort(misses)[-1]))
        if worst < 8 * tol / np.sqrt(setting.length):
            return levels, minima
    raise UnreachableError("the data have features too narrow for its brackets")
