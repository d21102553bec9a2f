"""u_t + c·u_x = 0, and u_t + (c·u)_x = 0, along their characteristics.

With S(x; t, μ) the foot of the characteristic, u = u₀(S), times ∂S/∂x if it is conserved.
`solve_advection` fits tensor trains to S and to the fronts, and measures the result. The
characteristics dx/dt = c(x, t, μ) are followed many at once, by Dormand and Prince's method of
order 8.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.integrate import DOP853

from netwright.arrays import Bools, Floats
from netwright.errors import InputError, UnreachableError
from netwright.numerics.tensor_train import TensorTrain, Unresolved, approximate
from netwright.rom.equations.profile import Profile
from netwright.rom.equations.setting import Field
from netwright.rom.equations.solution import (
    OutOfReach,
    Polylines,
    Singularity,
    front_accuracy,
    shift_accuracy,
    singularities_of,
)

_CHUNK = 4096
_MOST_STEPS = 2000  # along one characteristic
_MOST_WORK = 60_000_000  # steps, over all characteristics of one flow

_CHECKS, _CHECK_POINTS = 120, 160


class Flow:
    def __init__(self, speed: Field) -> None:
        self.speed, self._work = speed, 0

    def forward(self, x: Floats, params: Floats, accuracy: float) -> Floats:
        """Where each x (n,) at time 0 is at the time params[:, 0]."""
        return self._follow(x, params, accuracy, False)

    def back(self, x: Floats, params: Floats, accuracy: float) -> Floats:
        """Where each x at the time params[:, 0] was at time 0."""
        return self._follow(x, params, accuracy, True)

    def _follow(self, x: Floats, params: Floats, accuracy: float, back: bool) -> Floats:
        chunks = (slice(start, start + _CHUNK) for start in range(0, len(x), _CHUNK))
        return np.concatenate([self._chunk(x[c], params[c], accuracy, back) for c in chunks])

    def _chunk(self, x: Floats, params: Floats, accuracy: float, back: bool) -> Floats:
        now, times = np.array(params, order="F"), params[:, 0]
        rate = -times if back else times

        def slope(share: float, moved: Floats) -> Floats:
            now[:, 0] = times * (1 - share if back else share)
            return np.asarray(self.speed(x + moved, now) * rate)

        # The solver controls the root mean square over the chunk, not the largest error.
        with np.errstate(all="ignore"):
            solver = DOP853(slope, 0, np.zeros(len(x)), 1, rtol=2.3e-14, atol=accuracy / 300)
            for _ in range(_MOST_STEPS):
                if solver.status != "running" or not np.isfinite(solver.f).all():
                    break
                solver.step()
                self._work += len(x)
        if self._work > _MOST_WORK:
            raise UnreachableError(
                f"the characteristics take more than {_MOST_WORK:,} steps: {self.speed.role} is "
                "stiff or rough, or has too many parameters; raise the tolerance"
            )
        if solver.status != "finished":
            worst = int(np.nan_to_num(np.abs(solver.f), nan=np.inf).argmax())
            raise UnreachableError(
                f"the characteristic through x={x[worst]:.6g} cannot be followed past "
                f"x={x[worst] + solver.y[worst]:.3g}, t={now[worst, 0]:.3g}: {self.speed.role} is "
                "too large or too rough there; shorten the range of t"
            )
        return np.asarray(x + solver.y)


@dataclass(frozen=True)
class Advection:
    speed: Field
    profile: Profile
    is_conserved: bool
    fronts: tuple[TensorTrain, ...]  # where each break is, as a function of the parameters
    feet: TensorTrain | None  # S; data that are flat between jumps need none, unless conserved
    tol: float

    @cached_property
    def compression(self) -> TensorTrain | None:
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
        return u * self.compression.along(x, params) if self.compression else np.array(u)

    def singularities(self, params: Floats) -> list[Singularity]:
        starts, step = self.profile.places(params), 1e-5 * self.speed.setting.length
        if not starts.size:
            return []
        rows = np.repeat(params, starts.shape[1], 0)
        right, left = (
            Flow(self.speed).forward(starts.ravel() + side, rows, 1e-5 * step)
            for side in (step, -step)
        )
        compressions = (2 * step / (right - left)).reshape(starts.shape)
        gains = compressions if self.is_conserved else 1.0
        return singularities_of(self.profile, params, self.places(params), gains, compressions)

    def curves(self, params: Floats) -> list[Polylines]:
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
    def _forward(self) -> tuple[list[Floats], TensorTrain | None]:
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


def _front(flow: Flow, profile: Profile, j: int, accuracy: float) -> TensorTrain:
    def place(params: Floats) -> Floats:
        return (
            flow.forward(profile.breaks[j](params), params, accuracy) + profile.lean(j) * accuracy
        )

    return approximate(place, flow.speed.setting.ranges, accuracy)


def _feet(flow: Flow, accuracy: float) -> TensorTrain:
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
