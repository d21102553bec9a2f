"""u_t + u·u_x = 0, through and past its shocks: the entropy solution.

The transport map T(ξ) = ξ + t·u₀(ξ) is exact. Where it folds, Hopf and Lax's formula picks the
branch.
"""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.jit import compiled
from netwright.rom.equations.profile import Profile
from netwright.rom.equations.setting import Field
from netwright.rom.equations.solution import (
    OutOfReach,
    Polylines,
    Singularity,
    break_energies,
    halved,
)

_FARTHEST = 1000  # lengths of the interval, from which a characteristic may come


@dataclass(frozen=True)
class Burgers:
    profile: Profile
    shares: list[Floats]  # the nodes of the polyline that stands for the data

    def __call__(self, params: Floats, x: Floats) -> Floats:
        return self.with_action(params, x)[0]

    def with_action(self, params: Floats, x: Floats) -> tuple[Floats, Floats]:
        times = np.maximum(params[:, 0], 0)
        return entropy_solution(times, *self.profile.integrated(self.shares, params), np.array(x))

    def singularities(self, params: Floats) -> list[Singularity]:
        return []  # shocks are born and merge, so none is one curve over the whole box

    def curves(self, params: Floats) -> list[Polylines]:
        """Each node moves with its value until a shock takes it, and then with the shock."""
        starts, values, integrals = self.profile.integrated(self.shares, params)
        times = np.maximum(params[:, 0], 0)
        places = starts + times[:, None] * values
        for i in np.flatnonzero((np.diff(places) < 0).any(1)):
            table = (times[[i]], starts[[i]], values[[i]], integrals[[i]])
            places[i], values[i] = _behind_shocks(table, places[i], values[i])
        return [(np.maximum.accumulate(places, 1), values)]


def _behind_shocks(
    table: tuple[Floats, Floats, Floats, Floats], places: Floats, values: Floats
) -> tuple[Floats, Floats]:
    """Move the nodes that shocks have taken onto them, with the states on either side."""
    (t,), (starts,) = table[:2]

    def solution(x: Floats) -> Floats:
        order, u = np.argsort(x), np.empty(len(x))
        u[order] = entropy_solution(*table, x[order])[0][0]
        return u

    # A node is at the x where the foot x - t·u(x), which never falls, passes its start.
    low, high = np.full(len(places), places.min()), np.full(len(places), places.max())
    scale = np.abs(values).max()
    taken = np.abs(solution(places) - values) > 1e-9 * scale
    low, high, starts = low[taken], high[taken], starts[taken]
    for _ in range(48):
        middle = (low + high) / 2
        is_short = middle - t * solution(middle) < starts
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    left, right = solution(low), solution(high)
    places, values = places.copy(), values.copy()
    places[taken] = low
    rows = np.flatnonzero(taken)
    is_first = np.append(True, (np.diff(rows) > 1) | (np.diff(low) > 0))
    values[taken] = np.where(is_first[: len(rows)], left, right)
    return places, values


def solve_burgers(initial: Field, tol: float) -> tuple[Burgers, float]:
    """The solution, and its largest L² error at fresh parameters."""
    setting = initial.setting
    if setting.ranges[0, 0] < 0:
        raise InputError("Burgers' equation cannot be solved backwards; start the range of t at 0")
    initial.check(setting.interval)
    profile = Profile.of(initial, _span(initial), tol)
    params, x = setting.probes(100, seed=1), np.linspace(*setting.interval, 4000)
    accuracy, error = tol / np.sqrt(setting.length), np.inf
    for _ in range(6):
        solution = Burgers(profile, shares := profile.shares(accuracy))
        finer = Burgers(profile, halved(halved(shares)))
        if sum(map(len, shares)) > 100_000:
            break
        energies = break_energies(profile, params)
        for rows in np.array_split(np.arange(len(params)), 10):
            energies[rows] += _energies(solution, finer, params[rows], x)
        if (error := float(np.sqrt(energies.max()))) <= 0.7 * tol:
            return solution, error
        accuracy *= np.clip(0.5 * tol / error, 0.05, 0.4)
    raise OutOfReach("the place of a shock", error / 0.7)


def _energies(solution: Burgers, finer: Burgers, params: Floats, x: Floats) -> Floats:
    """Squared L² distances. Errors a and b in the action on the two sides of a shock of height h
    move it by |a - b| / h, which costs h·|a - b|: no grid has to be fine enough to see that.
    """
    (u, action), (exact, exact_action) = (s.with_action(params, x) for s in (solution, finer))
    drops = np.maximum(-np.diff(exact), 0)
    shocks = (drops * np.abs(np.diff(action - exact_action))).sum(1)
    squares = np.sort((u - exact) ** 2)[:, :-1]  # less a point that fell between the two shocks
    return np.asarray(squares.mean(1) * (x[-1] - x[0]) + shocks)


def _span(initial: Field) -> tuple[float, float]:
    """The starts of all characteristics that can reach the interval, or cross it."""
    setting = initial.setting
    (low, high), params = setting.interval, setting.probes(200)[:, None]
    distances = setting.length * np.sinh(np.linspace(0, np.arcsinh(_FARTHEST), 20_000))
    ends = []
    for edge, side in ((low, -1), (high, 1)):
        speeds = np.nan_to_num(-side * initial(edge + side * distances, params)).max(0)
        arrives = np.flatnonzero(np.minimum(speeds, 1e300) * setting.ranges[0, 1] >= distances)
        if (last := arrives.max(initial=-1) + 1) == len(distances):
            raise UnreachableError(
                f"{initial.role} grows so fast that characteristics arrive from infinitely far; "
                "shorten the range of t, or bound the data"
            )
        ends.append(float(edge + side * distances[last]))
    return ends[0], ends[1]


@compiled
def entropy_solution(
    times: Floats, starts: Floats, values: Floats, integrals: Floats, x: Floats
) -> tuple[Floats, Floats]:
    """Burgers' equation by the Hopf-Lax formula: of the characteristics that reach a point, the
    one of least action holds. Returns u and that action, each (n, len(x)); the action's slope is u.
    """
    u, least = np.empty((len(times), len(x))), np.full((len(times), len(x)), np.inf)
    for i, t in enumerate(times):
        u[i], j = values[i, 0], 0
        for k in range(starts.shape[1] - 1):
            a, b = values[i, k], values[i, k + 1]
            low, high = starts[i, k] + t * a, starts[i, k + 1] + t * b
            if not high > low:
                continue
            action = integrals[i, k] + t * a * a / 2
            defect = integrals[i, k + 1] + t * b * b / 2 - action - (high - low) * (a + b) / 2
            while j > 0 and x[j - 1] >= low:
                j -= 1
            while j < len(x) and (x[j] <= high or k == starts.shape[1] - 2):
                s = min((x[j] - low) / (high - low), 1.0)
                cost = action + (x[j] - low) * (a + s * (b - a) / 2) + s * s * (3 - 2 * s) * defect
                if s >= 0 and cost < least[i, j]:
                    least[i, j], u[i, j] = cost, a + s * (b - a)
                j += 1
    return u, least
